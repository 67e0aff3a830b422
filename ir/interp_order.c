/* Vector clocks that are shared, counted and used again. */
#include "ir/interp_order.h"

#include <string.h>

static size_t clock_bytes(const Order *order) {
    return (size_t)order->first_agents[AGENT_KINDS] * sizeof(Time);
}

/* A copy of `from`, or a clock that knows nothing. It has one user. */
static Clock *new_clock(Order *order, const Clock *from) {
    Clock *clock =
        order->spare ? order->spare : context_allocate(order->context, 1, sizeof(Clock) + clock_bytes(order));
    order->spare = clock->next_spare;
    *clock = (Clock){.serial = ++order->serials, .users = 1};
    if (from)
        memcpy(clock->times, from->times, clock_bytes(order));
    else
        memset(clock->times, 0, clock_bytes(order));
    return clock;
}

static void assign(Order *order, Clock **holder, Clock *clock) {
    Clock *old = *holder;
    *holder = clock;
    if (clock)
        clock->users++;
    if (old && !--old->users) {
        old->serial = 0;
        old->next_spare = order->spare;
        order->spare = old;
    }
}

static void take_later(const Order *order, Time *restrict times, const Time *restrict others) {
    for (int group = 0; group < order->first_agents[AGENT_KINDS]; group += AGENT_GROUP)
        for (int i = 0; i < AGENT_GROUP; i++)
            times[group + i] = MAX(times[group + i], others[group + i]);
}

Order order_create(Context *context, const int agent_counts[AGENT_KINDS]) {
    Order order = {.context = context, .now = 1};
    for (int kind = 0; kind < AGENT_KINDS; kind++)
        order.first_agents[kind + 1] = order.first_agents[kind] + (int)round_up(agent_counts[kind], AGENT_GROUP);
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        order.starts[topic] = new_clock(&order, NULL);
    return order;
}

void order_forget(Order *order, Knowledge *thread) {
    thread->ticked = 0;
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++) {
        View *view = &thread->views[topic];
        assign(order, &view->clock, order->starts[topic]);
        *view = (View){view->clock, {[AGENT_THREAD] = topic == TOPIC_PUBLISHED ? 0 : UINT32_MAX}};
    }
}

Time order_tick(Order *order, Knowledge *thread) {
    return thread->ticked = ++order->now;
}

static void raise_time(Clock *clock, int agent, Time time) {
    clock->times[agent] = MAX(clock->times[agent], time);
}

void order_release(Order *order, Knowledge *thread, unsigned topics, Gathering *gathering) {
    const Time now = order_tick(order, thread);
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++) {
        if (!(topics >> topic & 1))
            continue;
        const View *view = &thread->views[topic];
        Clock **all = &gathering->clocks[topic];
        if (!*all)
            *all = new_clock(order, view->clock);
        else if (view->clock->gathered_into != (*all)->serial)
            take_later(order, (*all)->times, view->clock->times);
        view->clock->gathered_into = (*all)->serial;
        for (AgentKind kind = 0; kind < OWN_AGENTS; kind++)
            if (view->own[kind])
                raise_time(*all, order_agent(order, kind, thread->number), MIN(view->own[kind], now));
    }
}

void order_note(Order *order, Gathering *gathering, unsigned topics, int agent, Time time) {
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++) {
        if (!(topics >> topic & 1))
            continue;
        if (!gathering->clocks[topic])
            gathering->clocks[topic] = new_clock(order, NULL);
        raise_time(gathering->clocks[topic], agent, time);
    }
}

static void join(Order *order, Clock **holder, const Clock *other) {
    Clock *clock = *holder;
    if (clock->joined_with != other->serial || clock->join->serial != clock->join_serial) {
        clock->join = new_clock(order, clock);
        clock->join->users = 0;
        take_later(order, clock->join->times, other->times);
        clock->joined_with = other->serial;
        clock->join_serial = clock->join->serial;
    }
    assign(order, holder, clock->join);
}

void order_acquire(Order *order, Knowledge *thread, const Gathering *gathering) {
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        if (gathering->clocks[topic])
            join(order, &thread->views[topic].clock, gathering->clocks[topic]);
}

void order_adopt(Order *order, Knowledge *thread, const Gathering *gathering) {
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        if (gathering->clocks[topic])
            assign(order, &thread->views[topic].clock, gathering->clocks[topic]);
}

void order_intersect(Order *order, const Knowledge *thread, Gathering *gathering) {
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++) {
        Clock *known = thread->views[topic].clock, **common = &gathering->clocks[topic];
        if (!*common)
            assign(order, common, known);
        if (*common == known || !memcmp((*common)->times, known->times, clock_bytes(order)))
            continue;
        Clock *less = new_clock(order, *common);
        for (int agent = 0; agent < order->first_agents[AGENT_KINDS]; agent++)
            less->times[agent] = MIN(less->times[agent], known->times[agent]);
        assign(order, common, NULL);
        *common = less;
    }
}

void order_clear(Order *order, Gathering *gathering) {
    for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
        assign(order, &gathering->clocks[topic], NULL);
}

void order_publish(Order *order, Knowledge *thread) {
    View *published = &thread->views[TOPIC_PUBLISHED];
    const View *seen = &thread->views[TOPIC_SHARED];
    join(order, &published->clock, seen->clock);
    published->own[AGENT_THREAD] = order_tick(order, thread);
    published->own[AGENT_COPIES] = seen->own[AGENT_COPIES];
}
