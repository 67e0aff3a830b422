/* Where threads wait for each other: barriers, and the operations of subgroups and crews. The last to arrive does the
 * work for all and lets them go. When nobody can run, this says who waits for what. */
#include "ir/interp_machine.h"

typedef struct {
    Thread *lanes;
    bool waits;
} Member;

/* The meeting in progress at one name of one block. */
typedef struct {
    const Step *first; /* of its arrivals */
    int arrived;
    VEC(Member) members;
    Gathering gathering;
    Time ended_at; /* the one before */
} NamedBarrier;

/* The counts are of threads that wait. */
struct Meetings {
    int cluster, *blocks;
    int *subgroups, *crews; /* both by the number of the first subgroup in the cluster */
    NamedBarrier *named;
};

void meetings_create(Machine *machine) {
    Context *context = machine->context;
    const int subgroups = machine->thread_count / machine->subgroup_size;
    machine->meetings = NEW(context, Meetings);
    *machine->meetings = (Meetings){.blocks = NEW_ARRAY(context, int, machine->block_count),
                                    .subgroups = NEW_ARRAY(context, int, subgroups),
                                    .crews = NEW_ARRAY(context, int, subgroups),
                                    .named = NEW_ARRAY(context, NamedBarrier, machine->block_count * BARRIER_NAMES)};
}

void meetings_start(Machine *machine) {
    for (int i = 0; i < machine->block_count * BARRIER_NAMES; i++) {
        NamedBarrier *barrier = &machine->meetings->named[i];
        if (barrier->arrived)
            order_clear(&machine->order, &barrier->gathering);
        barrier->arrived = 0;
        barrier->ended_at = 0;
    }
}

/* Makes the running thread wait at the step. Returns whether it is the last of these threads to do so. */
static bool arrive(Machine *machine, const Step *step, int *arrived, const Thread *threads, int count) {
    interp_wait(machine, step);
    if (++*arrived < count)
        return false;
    *arrived = 0;
    for (int i = 0; i < count; i++)
        if (threads[i].next != step)
            interp_fail(machine, step, "threads diverge: this `%s` meets %s in %s", step_name(step),
                        interp_step_name(machine, threads[i].next),
                        interp_thread_name(machine, threads[i].knowledge.number));
    return true;
}

/* Of the aligned run of `count` threads in its block. */
static Thread *first_with(Thread *thread, int count) {
    return thread - (thread->index & (count - 1));
}

static int subgroup_number(const Machine *machine, const Thread *thread) {
    return thread->knowledge.number >> __builtin_ctz((unsigned)machine->subgroup_size);
}

Thread *meetings_join_subgroup(Machine *machine, const Step *step) {
    Thread *lanes = first_with(machine->thread, machine->subgroup_size);
    int *arrived = &machine->meetings->subgroups[subgroup_number(machine, lanes)];
    return arrive(machine, step, arrived, lanes, machine->subgroup_size) ? lanes : NULL;
}

Thread *meetings_join_crew(Machine *machine, const Step *step) {
    const int count = CREW_SUBGROUPS * machine->subgroup_size;
    Thread *crew = first_with(machine->thread, count);
    if (crew->index + count > machine->block_threads)
        interp_fail(machine, step, "this `%s` needs a whole crew, and the block ends before it does", step_name(step));
    return arrive(machine, step, &machine->meetings->crews[subgroup_number(machine, crew)], crew, count) ? crew : NULL;
}

void meetings_exchange(Machine *machine, Thread *threads, int count, unsigned topics, Gathering *gathering) {
    for (int i = 0; i < count; i++)
        order_release(&machine->order, &threads[i].knowledge, topics, gathering);
    for (int i = 0; i < count; i++)
        order_adopt(&machine->order, &threads[i].knowledge, gathering);
    order_clear(&machine->order, gathering);
}

static unsigned barrier_topics(const Machine *machine, const Step *step) {
    const unsigned topics = step->op->attributes[BARRIER_GLOBAL] ? ALL_TOPICS : WITHOUT_DEVICE;
    return machine->program.uses[OP_PUBLISH] ? topics : topics & ~(1u << TOPIC_PUBLISHED);
}

static void pass_barrier(Machine *machine, const Step *step, Thread *threads, int count) {
    meetings_exchange(machine, threads, count, barrier_topics(machine, step), &(Gathering){0});
    interp_release(machine, threads, count);
}

static NamedBarrier *named_barrier(const Machine *machine, const Thread *thread) {
    const int64_t name = thread->next->op->attributes[BARRIER_NAME];
    return &machine->meetings->named[(int64_t)thread->block->rank * BARRIER_NAMES + name];
}

/* Who meets whom must not depend on timing, so an arrival comes after the whole of the name's last meeting. */
static void check_named_arrival(const Machine *machine, const Thread *lanes, const NamedBarrier *barrier, int agent) {
    const Step *step = lanes->next;
    const int name = (int)step->op->attributes[BARRIER_NAME];
    const int threads = (int)step->op->attributes[BARRIER_THREADS];
    bool in_order = false;
    for (int lane = 0; lane < machine->subgroup_size; lane++)
        in_order |= order_known(&lanes[lane].knowledge, agent) >= barrier->ended_at;
    if (!in_order)
        interp_fail(machine, step,
                    "barrier overrun: nothing orders this `barrier` after the last meeting at name %d, which it could "
                    "have joined",
                    name);
    if (!barrier->arrived)
        return;
    if (barrier->first->op->attributes[BARRIER_THREADS] != threads)
        interp_fail(machine, step, "this `barrier` is for %d threads, and meets %s, which is for %d", threads,
                    interp_step_name(machine, barrier->first), (int)barrier->first->op->attributes[BARRIER_THREADS]);
    for (int i = 0; i < barrier->members.count; i++)
        if (barrier->members.items[i].lanes == lanes)
            interp_fail(machine, step, "barrier overrun: this subgroup arrives twice at one meeting at name %d", name);
}

static void arrive_at_name(Machine *machine, const Step *step, Thread *lanes) {
    Order *order = &machine->order;
    NamedBarrier *barrier = named_barrier(machine, lanes);
    const int agent = order_agent(order, AGENT_BARRIER, (int)(barrier - machine->meetings->named));
    check_named_arrival(machine, lanes, barrier, agent);
    if (!barrier->arrived) {
        barrier->first = step;
        barrier->members.count = 0;
    }
    for (int lane = 0; lane < machine->subgroup_size; lane++)
        order_release(order, &lanes[lane].knowledge, barrier_topics(machine, step), &barrier->gathering);
    const bool waits = !step->op->attributes[BARRIER_ARRIVE];
    VEC_PUSH(machine->context, &barrier->members, (Member){lanes, waits});
    if (!waits)
        interp_release(machine, lanes, machine->subgroup_size);
    barrier->arrived += machine->subgroup_size;
    if (barrier->arrived < step->op->attributes[BARRIER_THREADS])
        return;

    barrier->ended_at = ++order->now;
    order_note(order, &barrier->gathering, ONLY_ORDER, agent, barrier->ended_at);
    for (int i = 0; i < barrier->members.count; i++) {
        const Member member = barrier->members.items[i];
        for (int lane = 0; member.waits && lane < machine->subgroup_size; lane++)
            order_acquire(order, &member.lanes[lane].knowledge, &barrier->gathering);
        if (member.waits)
            interp_release(machine, member.lanes, machine->subgroup_size);
    }
    barrier->arrived = 0;
    order_clear(order, &barrier->gathering);
}

/* A block's threads meet at one barrier. At a cluster's or a name's, only each subgroup's need to. */
const Step *step_barrier(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    const int64_t *attributes = step->op->attributes;
    Meetings *meetings = machine->meetings;
    if (machine->kernel->level != LEVEL_LANE && !attributes[BARRIER_CLUSTER])
        return step + 1;
    if (!attributes[BARRIER_SUBGROUP] && !attributes[BARRIER_CLUSTER] && !attributes[BARRIER_THREADS]) {
        const Block *block = machine->thread->block;
        if (arrive(machine, step, &meetings->blocks[block->rank], block->threads, machine->block_threads))
            pass_barrier(machine, step, block->threads, machine->block_threads);
        return NULL;
    }
    Thread *lanes = meetings_join_subgroup(machine, step);
    if (!lanes)
        return NULL;
    if (attributes[BARRIER_SUBGROUP]) {
        pass_barrier(machine, step, lanes, machine->subgroup_size);
    } else if (attributes[BARRIER_THREADS]) {
        arrive_at_name(machine, step, lanes);
    } else {
        meetings->cluster = (meetings->cluster + machine->subgroup_size) % machine->thread_count;
        if (!meetings->cluster)
            pass_barrier(machine, step, machine->threads, machine->thread_count);
    }
    return NULL;
}

static bool at_cluster_barrier(const Thread *thread) {
    return thread->next && thread->next->op->opcode == OP_BARRIER && thread->next->op->attributes[BARRIER_CLUSTER];
}

/* A thread that must come to the same step as this one, or to the cluster's barrier, and has not. May be NULL. */
static const Thread *find_absent(const Machine *machine, Thread *thread) {
    const Step *step = thread->next;
    const int64_t *attributes = step->op->attributes;
    const bool whole_block = step->op->opcode == OP_BARRIER && !attributes[BARRIER_SUBGROUP] &&
                             !attributes[BARRIER_CLUSTER] && !attributes[BARRIER_THREADS];
    const int count =
        whole_block ? machine->block_threads : machine->subgroup_size * (step->run == step_crew ? CREW_SUBGROUPS : 1);
    const Thread *first = whole_block ? thread->block->threads : first_with(thread, count);
    for (int i = 0; i < count; i++)
        if (first[i].next != step)
            return &first[i];
    for (int i = 0; at_cluster_barrier(thread) && i < machine->thread_count; i++)
        if (!at_cluster_barrier(&machine->threads[i]))
            return &machine->threads[i];
    return NULL;
}

/* Says what the thread's step needs. A cause is a need that no other waiting thread could meet. */
static const char *describe_wait(Machine *machine, Thread *thread, bool *is_cause) {
    Context *context = machine->context;
    const Op *op = thread->next->op;
    if (op->opcode == OP_SIGNAL_WAIT)
        return signals_describe_wait(machine, thread, is_cause);
    const Thread *absent = find_absent(machine, thread);
    *is_cause = absent ? !absent->next : op->opcode == OP_CREW_REGISTERS;
    if (absent)
        return context_format(context, "needs %s, which %s%s", interp_thread_name(machine, absent->knowledge.number),
                              absent->next ? "waits at " : "has finished",
                              absent->next ? interp_step_name(machine, absent->next) : "");
    if (op->opcode == OP_CREW_REGISTERS)
        return crews_describe_wait(machine, thread);
    return context_format(context, "needs %d threads at name %d, and has %d", (int)op->attributes[BARRIER_THREADS],
                          (int)op->attributes[BARRIER_NAME], named_barrier(machine, thread)->arrived);
}

typedef struct {
    Thread *first;
    int count;
    const char *need;
    bool is_cause;
} Waiters;

void meetings_check_deadlock(Machine *machine) {
    VEC(Waiters) groups = {0};
    int blamed = 0;
    for (Thread *thread = machine->threads; thread < machine->threads + machine->thread_count; thread++) {
        if (!thread->waiting)
            continue;
        int i = 0;
        while (i < groups.count &&
               (groups.items[i].first->next != thread->next || groups.items[i].first->block != thread->block))
            i++;
        if (i == groups.count) {
            Waiters group = {.first = thread};
            group.need = describe_wait(machine, thread, &group.is_cause);
            VEC_PUSH(machine->context, &groups, group);
            blamed = group.is_cause && !groups.items[blamed].is_cause ? i : blamed;
        }
        groups.items[i].count++;
    }
    if (!groups.count)
        return;
    Text others = {0};
    for (int i = 0; i < groups.count; i++) {
        const Waiters *group = &groups.items[i];
        if (i != blamed)
            text_printf(machine->context, &others, "; in %s%s, %s %s",
                        interp_thread_name(machine, group->first->knowledge.number),
                        group->count > 1 ? context_format(machine->context, " and %d more", group->count - 1) : "",
                        interp_step_name(machine, group->first->next), group->need);
    }
    machine->thread = groups.items[blamed].first;
    interp_fail(machine, machine->thread->next, "deadlock: this `%s` %s%s", step_name(machine->thread->next),
                groups.items[blamed].need, others.bytes ? others.bytes : "");
}
