#include "tools/tune/runner.h"

#include "tools/commands.h"
#include "tools/tune/children.h"
#include "tools/tune/worker.h"

#include <fcntl.h>
#include <math.h>
#include <sys/file.h>
#include <unistd.h>

/* Without --timeout: for the reference; for a candidate, the least, and as a multiple of the reference's time. */
static const double reference_seconds = 60, least_seconds = 5, slowest_ratio = 50;
/* For what is not a candidate's run, and what a run needs besides the kernels. */
static const double loading_seconds = 600, warming_seconds = 5;

struct Runner {
    const CommandLine *line;
    TunedCalls calls;
    DeviceFacts device;
    int lock;

    Child worker;
    int generation;    /* of the slots: counts workers and calls */
    bool is_beginning; /* the reply to MESSAGE_BEGIN has not been read */
    bool has_reference, is_warm;
    const Runnable *only_run; /* since the reference, or NULL */
    bool has_run_others;

    Context *context; /* of the call in hand */
    int call, slot_count;
    Runnable *reference;
    double reference_seconds;
    bool was_late;
};

/* Returns its status. */
static int stop_worker(Runner *runner) {
    runner->generation++;
    runner->is_beginning = runner->has_reference = runner->is_warm = runner->has_run_others = false;
    return child_stop(&runner->worker);
}

/* Returns NULL, or why there is no reply or the worker's error. Only without a reply is the worker gone. */
static const char *await(Runner *runner, Context *context, Message *reply, double seconds) {
    const ChannelStatus outcome = channel_receive(context, runner->worker.socket, reply, seconds);
    runner->was_late = outcome == CHANNEL_LATE;
    if (outcome == CHANNEL_OK)
        return reply->kind == MESSAGE_DONE ? NULL : reply->bytes.bytes;
    const int status = stop_worker(runner);
    if (runner->was_late)
        return context_format(context, "error: it hangs, or takes more than %.3g s (see --timeout)", seconds);
    return context_format(context, "error: it ends its process: %s", child_ending(context, status));
}

static const char *ask(Runner *runner, Message request, Message *reply, double seconds) {
    (void)channel_send(runner->worker.socket, &request); /* a worker that has gone shows in the reply */
    return await(runner, runner->context, reply, seconds);
}

static void serve(int socket, void *data) {
    const Runner *runner = data;
    worker_serve(socket, runner->line, runner->calls);
}

static DeviceFacts start_worker(Runner *runner, Context *context) {
    runner->worker = child_start(context, serve, runner);
    Message reply;
    const char *failure = await(runner, context, &reply, loading_seconds);
    if (failure && !runner->worker.process)
        context_fail(context, NOWHERE, "cannot open the device: %s", scope_reason(failure));
    if (failure) {
        stop_worker(runner);
        context_fail_again(context, failure);
    }
    DeviceFacts facts;
    int is_gpu;
    json_unpack(scope_json(context, json_loads(reply.bytes.bytes, 0, NULL)), "[s, s, s, b]", &facts.name, &facts.target,
                &facts.model, &is_gpu);
    facts.is_gpu = is_gpu;
    return facts;
}

static void close_runner(void *handle) {
    Runner *runner = handle;
    stop_worker(runner);
    if (runner->lock >= 0)
        close(runner->lock);
}

static void make_folder(Context *context, void *folder) {
    file_make_folder(context, folder, 0700);
}

Runner *runner_open(Context *context, const CommandLine *line, TunedCalls calls, const char *lock_folder) {
    Runner *runner = NEW(context, Runner);
    *runner = (Runner){line, calls, .lock = -1, .generation = 1};
    context_defer(context, close_runner, runner);
    runner->device = start_worker(runner, context);
    if (lock_folder && context_protect(context, make_folder, (void *)lock_folder))
        runner->lock = open(context_format(context, "%s/%s.lock", lock_folder, runner->device.name),
                            O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return runner;
}

DeviceFacts runner_device(const Runner *runner) {
    return runner->device;
}

static void send_call(Runner *runner) {
    if (!runner->worker.process)
        (void)start_worker(runner, runner->context);
    (void)channel_send(runner->worker.socket, &(Message){MESSAGE_BEGIN, .number = runner->call});
    runner->is_beginning = true;
    runner->has_reference = runner->has_run_others = false;
    runner->only_run = NULL;
    runner->generation++;
}

void runner_begin(Runner *runner, Context *context, int call) {
    Message unwanted;
    if (runner->is_beginning)
        (void)await(runner, context, &unwanted, INFINITY);
    runner->context = context;
    runner->call = call;
    runner->slot_count = 0;
    runner->reference = NULL;
    send_call(runner);
}

static void need_call(Runner *runner) {
    if (!runner->worker.process)
        send_call(runner);
    Message reply;
    const char *failure = runner->is_beginning ? await(runner, runner->context, &reply, INFINITY) : NULL;
    runner->is_beginning = false;
    if (failure)
        context_fail(runner->context, NOWHERE, "cannot make the call's data: %s", scope_reason(failure));
}

const char *runner_add(Runner *runner, Runnable *runnable) {
    need_call(runner);
    if (runnable->generation == runner->generation)
        return NULL;
    runnable->slot = runner->slot_count++;
    Message reply;
    const char *failure =
        ask(runner, (Message){MESSAGE_ADD, runnable->slot, .bytes = {runnable->bytes.bytes, runnable->bytes.length}},
            &reply, loading_seconds);
    if (failure)
        return failure;
    json_int_t low, high;
    json_unpack(scope_json(runner->context, json_loads(reply.bytes.bytes, 0, NULL)), "[I, I, i, o]", &low, &high,
                &runnable->warps, &runnable->lookups);
    runnable->identity = (Digest){(uint64_t)low, (uint64_t)high};
    runnable->generation = runner->generation;
    return NULL;
}

void runner_load(Runner *runner, Runnable *const *runnables, int count) {
    VEC(int) slots = {0};
    for (int i = 0; i < count; i++)
        if (runnables[i]->generation == runner->generation)
            VEC_PUSH(runner->context, &slots, runnables[i]->slot);
    Message reply;
    if (slots.count)
        (void)ask(runner, (Message){MESSAGE_LOAD, .bytes = {slots.items, (size_t)slots.count * sizeof(int)}}, &reply,
                  loading_seconds);
}

void runner_remove(Runner *runner, Runnable *runnable) {
    Message reply;
    if (runnable->generation == runner->generation)
        (void)ask(runner, (Message){MESSAGE_REMOVE, .number = runnable->slot}, &reply, loading_seconds);
    runnable->generation = 0;
}

/* Loads the runnable, which does not count towards its time, and has the worker run it. */
static const char *run(Runner *runner, Runnable *runnable, Message *message, double seconds) {
    const char *failure = runner_add(runner, runnable);
    Message reply;
    if (!failure && message->kind != MESSAGE_TIME)
        failure =
            ask(runner, (Message){MESSAGE_LOAD, .bytes = {&runnable->slot, sizeof(int)}}, &reply, loading_seconds);
    if (!failure) {
        (void)flock(runner->lock, LOCK_EX);
        const double start = call_clock();
        message->number = runnable->slot;
        failure = ask(runner, *message, &reply, seconds);
        if (message->kind == MESSAGE_REFERENCE)
            runner->reference_seconds = call_clock() - start;
        (void)flock(runner->lock, LOCK_UN);
    }
    if (failure)
        stop_worker(runner);
    else
        message->amount = reply.amount;
    return failure;
}

const char *runner_set_reference(Runner *runner, Runnable *runnable) {
    const double seconds = runner->line->tune.timeout ? runner->line->tune.timeout : reference_seconds;
    const char *failure = run(runner, runnable, &(Message){.kind = MESSAGE_REFERENCE}, seconds);
    runner->reference = runnable;
    runner->has_reference = !failure;
    return failure;
}

static const char *run_candidate(Runner *runner, Runnable *runnable, Message *message) {
    const char *failure = runner->has_reference ? NULL : runner_set_reference(runner, runner->reference);
    if (failure)
        context_fail(runner->context, NOWHERE, "the reference fails when it is run again: %s", scope_reason(failure));
    double seconds = runner->line->tune.timeout;
    seconds = seconds ? seconds : least_seconds + slowest_ratio * runner->reference_seconds;
    if (message->kind == MESSAGE_TIME && !runner->is_warm)
        seconds = 5 * seconds + warming_seconds;
    runner->is_warm |= message->kind == MESSAGE_TIME;
    runner->has_run_others |= runner->only_run && runner->only_run != runnable;
    runner->only_run = runnable;
    const bool is_suspect = runner->has_run_others;
    failure = run(runner, runnable, message, seconds);
    /* An earlier candidate may have damaged the worker unseen, so a fault counts only in one that has run no other. */
    return failure && is_suspect && !runner->was_late ? run_candidate(runner, runnable, message) : failure;
}

const char *runner_check(Runner *runner, Runnable *runnable, bool is_thorough) {
    return run_candidate(runner, runnable, &(Message){MESSAGE_CHECK, .amount = is_thorough});
}

const char *runner_time(Runner *runner, Runnable *runnable, double *seconds) {
    Message message = {MESSAGE_TIME, .amount = *seconds};
    const char *failure = run_candidate(runner, runnable, &message);
    *seconds = failure ? INFINITY : message.amount;
    return failure;
}
