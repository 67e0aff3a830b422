#include "tools/tune/scouts.h"

#include "tools/tune/children.h"

#include <math.h>
#include <unistd.h>

/* Each step of niceness takes a fifth off a process's share of a busy core. */
enum { NICENESS_PER_CALL = 4 };

struct Scouts {
    Context *context;
    int reach, call_count;
    ScoutWork *work;
    void *data;
    Child *children; /* by call, modulo reach + 1 */
    int in_hand, next;
};

static void stop_all(void *handle) {
    const Scouts *scouts = handle;
    for (int i = 0; i <= scouts->reach; i++)
        (void)child_stop(&scouts->children[i]);
}

Scouts *scouts_open(Context *context, int reach, int call_count, ScoutWork *work, void *data) {
    Scouts *scouts = NEW(context, Scouts);
    *scouts = (Scouts){context, reach, call_count, work, data, NEW_ARRAY(context, Child, reach + 1), .next = 0};
    context_defer(context, stop_all, scouts);
    return scouts;
}

static void work_on_next(Context *context, void *data) {
    const Scouts *scouts = data;
    scouts->work(context, scouts->data, scouts->next);
}

static void scout(int socket, void *data) {
    Scouts *scouts = data;
    (void)!nice(NICENESS_PER_CALL * (scouts->next - scouts->in_hand));
    Context *context = context_create();
    if (context)
        (void)context_protect(context, work_on_next, scouts);
    (void)channel_send(socket, &(Message){.kind = MESSAGE_DONE});
}

static Child *child_for(const Scouts *scouts, int call) {
    return &scouts->children[call % (scouts->reach + 1)];
}

void scouts_arrive(Scouts *scouts, int call) {
    if (!scouts->reach)
        return;
    scouts->in_hand = call;
    for (scouts->next = MAX(scouts->next, call + 1); scouts->next < MIN(call + scouts->reach + 1, scouts->call_count);
         scouts->next++) {
        (void)child_stop(child_for(scouts, scouts->next)); /* of a call that was passed over */
        *child_for(scouts, scouts->next) = child_start(scouts->context, scout, scouts);
    }
    Child *own = child_for(scouts, call);
    if (own->process)
        (void)channel_receive(scouts->context, own->socket, &(Message){0}, INFINITY);
    (void)child_stop(own);
}
