/* Signals, and the transfers that count on them (PTX ISA, "mbarrier").
 *
 * A wait knows its phase only by parity, and an arrival not at all. So which phase each one meets must not depend on
 * timing, and that is checked from what the threads know, in whichever order they ran:
 *   - whatever counts on a phase, and whoever waits for it, comes after the end of the phase before;
 *   - a phase ends after all the waits for the phase before, and with nothing on its way to it. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

/* A signal's memory holds this plus its number in its block, so that a write over it is noticed. */
#define SIGNAL_TAG UINT64_C(0x5161A15161A10000)

typedef struct {
    const Step *step; /* NULL if there has been none */
    Time time;
} Event;

struct Signal {
    Block *block;
    int number; /* in the cluster */
    Access access;
    int64_t count, phase;
    int64_t arrivals, announced, landed; /* in this phase; the last two are bytes */
    int in_flight;
    Event last_sent;
    Time ended_at[2];  /* the latest phase, and the one before */
    Gathering present; /* what this phase will pass on */
    Gathering ended, ended_for_cluster;
    Threads waiting;
    Event *waits; /* by thread: its last wait, if that passed during this phase */
};

struct Signals {
    Signal all[MAX_SIGNALS];
    int count;
    Event *visits; /* by thread of the cluster: its last arrival here with a rank */
};

void signals_start(Machine *machine, Block *block) {
    if (!machine->program.uses[OP_SIGNAL_INIT])
        return;
    if (!block->signals) {
        block->signals = NEW(machine->context, Signals);
        block->signals->visits = NEW_ARRAY(machine->context, Event, machine->thread_count);
    }
    block->signals->count = 0;
    memset(block->signals->visits, 0, (size_t)machine->thread_count * sizeof(Event));
}

static int agent_of(const Machine *machine, const Signal *signal) {
    return order_agent(&machine->order, AGENT_SIGNAL, signal->number);
}

static const char *signal_name(const Machine *machine, const Signal *signal) {
    return context_format(machine->context, "the signal at %s", interp_describe(machine, &signal->access));
}

void signals_finish(Machine *machine, Block *block) {
    const Signals *signals = block->signals;
    if (!signals)
        return;
    Gathering all = {0};
    for (int i = 0; i < machine->block_threads; i++)
        order_release(&machine->order, &block->threads[i].knowledge, ONLY_ORDER, &all);
    for (const Signal *signal = signals->all; signal < signals->all + signals->count; signal++)
        if (signal->last_sent.step && order_gathered(&all, agent_of(machine, signal)) <= signal->last_sent.time)
            interp_fail(machine, signal->last_sent.step,
                        "a block ends without waiting for this `%s`, which counts on %s",
                        step_name(signal->last_sent.step), signal_name(machine, signal));
    for (int t = 0; t < machine->thread_count; t++)
        if (signals->visits[t].step && order_gathered(&all, t) <= signals->visits[t].time) {
            machine->thread = &machine->threads[t];
            interp_fail(machine, signals->visits[t].step, "rank %d may have ended when this `signal_arrive` reaches it",
                        block->rank);
        }
    order_clear(&machine->order, &all);
}

static Access signal_access(const Step *step, const Block *block, Scalar sptr) {
    return (Access){step, SPACE_SHARED, cluster_address(block, sptr), SIGNAL_BYTES, SIGNAL_BYTES, -1};
}

static Signal *signal_in(const Block *block, const Access *access, const uint8_t *memory) {
    const uint64_t index = scalar_read(ELEMENT_U64, memory) - SIGNAL_TAG;
    Signals *signals = block->signals;
    return signals && index < (uint64_t)signals->count && signals->all[index].access.address == access->address
               ? &signals->all[index]
               : NULL;
}

const Step *step_signal_init(Machine *machine, Scalar *registers, const Step *step) {
    Block *block = machine->thread->block;
    Signals *signals = block->signals;
    const Actor actor = actor_for(machine->thread, AGENT_THREAD);
    const Access access = signal_access(step, block, registers[step->operands[0]]);
    uint8_t *memory = races_write(machine, &actor, &access, NULL);
    if (signal_in(block, &access, memory))
        interp_fail(machine, step, "there is already a signal at %s", interp_describe(machine, &access));
    if (signals->count == MAX_SIGNALS)
        interp_fail(machine, step, "the interpreter cannot run a block with more than %d signals", MAX_SIGNALS);
    scalar_write(ELEMENT_U64, memory, SIGNAL_TAG + (uint64_t)signals->count);
    Signal *signal = &signals->all[signals->count];
    order_clear(&machine->order, &signal->present);
    order_clear(&machine->order, &signal->ended);
    order_clear(&machine->order, &signal->ended_for_cluster);
    Event *waits = signal->waits ? signal->waits : NEW_ARRAY(machine->context, Event, machine->block_threads);
    *signal = (Signal){.block = block,
                       .number = block->rank * MAX_SIGNALS + signals->count++,
                       .access = access,
                       .count = step->op->attributes[0],
                       .waiting = signal->waiting,
                       .waits = memset(waits, 0, (size_t)machine->block_threads * sizeof(Event))};
    return step + 1;
}

/* Each use reads the signal, so it must come after the `signal_init`, and before any other use of the memory. */
static Signal *find_signal(Machine *machine, const Step *step, const Block *block, Scalar sptr) {
    const Actor actor = actor_for(machine->thread, AGENT_THREAD);
    const Access access = signal_access(step, block, sptr);
    if (!block->unfinished)
        interp_fail(machine, step, "rank %d may have ended when this `%s` reaches it", block->rank, step_name(step));
    Signal *signal = signal_in(block, &access, races_read(machine, &actor, &access));
    if (!signal)
        interp_fail(machine, step, "this `%s` finds no signal at %s: no `signal_init` came before it, or a write since",
                    step_name(step), interp_describe(machine, &access));
    return signal;
}

/* The running thread's step is meant for the phase `back` before the present one. */
static void check_after_previous(const Machine *machine, const Step *step, const Signal *signal, int back) {
    if (order_known(&machine->thread->knowledge, agent_of(machine, signal)) < signal->ended_at[back])
        interp_fail(machine, step,
                    "phase overrun: this `%s` meets phase %" PRId64 " of %s, and nothing orders it after the end of "
                    "phase %" PRId64,
                    step_name(step), signal->phase - back, signal_name(machine, signal), signal->phase - back - 1);
}

Signal *signals_open(Machine *machine, const Step *step, Block *block, Scalar sptr) {
    Signal *signal = find_signal(machine, step, block, sptr);
    check_after_previous(machine, step, signal, 0);
    return signal;
}

int signals_number(const Signal *signal) {
    return signal->number;
}

Gathering *signals_gathering(Signal *signal) {
    return &signal->present;
}

static void pass_wait(Machine *machine, Signal *signal, Thread *thread, const Step *step) {
    order_acquire(&machine->order, &thread->knowledge, &signal->ended);
    if (step->op->attributes[0])
        order_acquire(&machine->order, &thread->knowledge, &signal->ended_for_cluster);
    signal->waits[thread->index] = (Event){step, machine->order.now};
}

static void check_waits_are_over(Machine *machine, Signal *signal) {
    for (int i = 0; i < machine->block_threads; i++) {
        Thread *thread = &signal->block->threads[i];
        const Event wait = signal->waits[i];
        signal->waits[i].step = NULL;
        if (!wait.step || order_gathered(&signal->present, thread->knowledge.number) > wait.time)
            continue;
        machine->thread = thread;
        interp_fail(machine, wait.step,
                    "phase overrun: this `signal_wait` passes during phase %" PRId64 " of %s, and nothing keeps that "
                    "phase from ending first; is its parity wrong?",
                    signal->phase, signal_name(machine, signal));
    }
}

static void end_phase_if_complete(Machine *machine, Signal *signal) {
    Order *order = &machine->order;
    if (signal->arrivals < signal->count || signal->landed != signal->announced)
        return;
    if (signal->in_flight)
        interp_fail(machine, signal->last_sent.step,
                    "phase overrun: phase %" PRId64 " of %s ends, with %" PRId64 " arrivals and %" PRId64
                    " bytes, while more is on its way",
                    signal->phase, signal_name(machine, signal), signal->arrivals, signal->announced);
    check_waits_are_over(machine, signal);
    const Time now = ++order->now;
    order_note(order, &signal->present, ALL_TOPICS, agent_of(machine, signal), now);
    if (machine->program.uses[OP_PEER_WRITE]) {
        const int peers = order_agent(order, AGENT_PEERS, signal->number);
        order_note(order, &signal->present, ONLY_ORDER, peers, now);
        order_clear(order, &signal->ended_for_cluster);
        order_note(order, &signal->ended_for_cluster, 1u << TOPIC_SHARED, peers, now);
    }
    order_clear(order, &signal->ended);
    signal->ended = signal->present;
    signal->present = (Gathering){0};
    signal->ended_at[1] = signal->ended_at[0];
    signal->ended_at[0] = now;
    signal->phase++;
    signal->arrivals = signal->announced = signal->landed = 0;
    machine->idle_turns = 0;
    for (int i = 0; i < signal->waiting.count; i++) {
        Thread *thread = signal->waiting.items[i];
        pass_wait(machine, signal, thread, thread->next);
        interp_release(machine, thread, 1);
    }
    signal->waiting.count = 0;
}

static void count_arrival(Machine *machine, const Step *step, Signal *signal) {
    if (signal->arrivals++ == signal->count)
        interp_fail(machine, step, "phase overrun: phase %" PRId64 " of %s already has its %" PRId64 " arrivals",
                    signal->phase, signal_name(machine, signal), signal->count);
    end_phase_if_complete(machine, signal);
}

static Block *ranked_block(const Machine *machine, const Step *step, Scalar rank) {
    if (rank >= (Scalar)machine->block_count)
        interp_fail(machine, step, "out of range: this `%s` takes rank %" PRId64 " of %d", step_name(step),
                    (int64_t)rank, machine->block_count);
    return &machine->blocks[rank];
}

const Step *step_signal_arrive(Machine *machine, Scalar *registers, const Step *step) {
    Thread *thread = machine->thread;
    const bool has_rank = step->op->operand_count > 1;
    Block *block = has_rank ? ranked_block(machine, step, registers[step->operands[1]]) : thread->block;
    Signal *signal = signals_open(machine, step, block, registers[step->operands[0]]);
    if (has_rank)
        block->signals->visits[thread->knowledge.number] = (Event){step, machine->order.now};
    order_release(&machine->order, &thread->knowledge, has_rank ? ONLY_ORDER : ALL_TOPICS, &signal->present);
    signal->announced += step->op->attributes[0];
    count_arrival(machine, step, signal);
    return step + 1;
}

const Step *step_signal_wait(Machine *machine, Scalar *registers, const Step *step) {
    Thread *thread = machine->thread;
    Signal *signal = find_signal(machine, step, thread->block, registers[step->operands[0]]);
    const Scalar parity = registers[step->operands[1]];
    if (parity > 1)
        interp_fail(machine, step, "out of range: this `signal_wait` takes parity %" PRId64, (int64_t)parity);
    const bool has_ended = (Scalar)signal->phase % 2 != parity;
    check_after_previous(machine, step, signal, has_ended);
    if (has_ended) {
        pass_wait(machine, signal, thread, step);
        return step + 1;
    }
    VEC_PUSH(machine->context, &signal->waiting, thread);
    return interp_wait(machine, step);
}

const char *signals_describe_wait(Machine *machine, const Thread *thread, bool *only_bytes) {
    const Access access = signal_access(thread->next, thread->block, thread->registers[thread->next->operands[0]]);
    const Signal *signal = thread->block->signals->all;
    while (signal->access.address != access.address)
        signal++;
    *only_bytes = signal->arrivals == signal->count;
    return context_format(machine->context,
                          "needs the end of phase %" PRId64 " of %s, which has %" PRId64 " of %" PRId64
                          " arrivals and %" PRId64 " bytes of the %" PRId64 " announced",
                          signal->phase, signal_name(machine, signal), signal->arrivals, signal->count, signal->landed,
                          signal->announced);
}

void signals_send(Machine *machine, Transfer transfer) {
    Signal *signal = transfer.signal;
    signal->in_flight++;
    signal->last_sent = (Event){transfer.step, machine->order.now};
    order_release(&machine->order, &transfer.thread->knowledge, ONLY_ORDER, &signal->present);
    VEC_PUSH(machine->context, &machine->transfers, transfer);
}

void signals_land(Machine *machine, const Transfer *transfer) {
    Signal *signal = transfer->signal;
    if (transfer->land)
        transfer->land(machine, transfer);
    signal->in_flight--;
    signal->landed += transfer->bytes;
    if (transfer->bytes)
        end_phase_if_complete(machine, signal);
    else
        count_arrival(machine, transfer->step, signal);
}

static Access peer_access(const Transfer *transfer) {
    return (Access){transfer->step, SPACE_SHARED, transfer->operands[0], transfer->bytes, transfer->bytes, -1};
}

static void land_peer_write(Machine *machine, const Transfer *transfer) {
    const Access access = peer_access(transfer);
    memcpy(interp_locate(machine, &access), &transfer->operands[1], (size_t)transfer->bytes);
}

const Step *step_peer_write(Machine *machine, Scalar *registers, const Step *step) {
    Block *block = ranked_block(machine, step, registers[step->operands[3]]);
    const int64_t size = element_bytes(step->element);
    Transfer transfer = {land_peer_write,    step,
                         machine->thread,    signals_open(machine, step, block, registers[step->operands[2]]),
                         size * step->count, {cluster_address(block, registers[step->operands[0]])}};
    for (uint32_t i = 0; i < step->count; i++)
        scalar_write(step->element, (uint8_t *)&transfer.operands[1] + i * size, registers[step->operands[1] + i]);
    const Access access = peer_access(&transfer);
    races_write(machine, &(Actor){AGENT_PEERS, transfer.signal->number, 1, &machine->thread->knowledge}, &access, NULL);
    signals_send(machine, transfer);
    return step + 1;
}
