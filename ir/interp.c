/* The interpreter's outer loops: over clusters, over their threads and transfers in a seeded order, and over a thread's
 * steps. Also the steps of control flow, which every level shares. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

/* A `while` loop that changes nothing is waiting for another thread. The chance that one which could run is never
 * drawn in this many turns for each thread is e to the minus that. */
enum { IDLE_TURNS_PER_THREAD = 256 };

/* Few enough that small tests give a block several programs, and odd so that they are shared out unevenly. */
enum { PERSISTENT_CLUSTERS = 3 };

const char *interp_thread_name(const Machine *machine, int number) {
    if (machine->block_count == 1)
        return context_format(machine->context, "thread %d", number);
    return context_format(machine->context, "thread %d of rank %d", number % machine->block_threads,
                          number / machine->block_threads);
}

const char *interp_step_name(const Machine *machine, const Step *step) {
    return context_format(machine->context, "the `%s` of line %u", step_name(step), step->op->location.line);
}

static uint32_t running_block(const Machine *machine) {
    return machine->first_block + (uint32_t)machine->thread->block->rank;
}

void interp_fail(const Machine *machine, const Step *step, const char *format, ...) {
    Context *context = machine->context;
    va_list arguments;
    va_start(arguments, format);
    const char *message = context_vformat(context, format, arguments);
    va_end(arguments);
    machine->fault->op = step->op;
    machine->fault->message = message;
    const uint32_t *id = machine->program_id;
    const char *block =
        machine->kernel->persistent
            ? context_format(context, "block %u of %u", running_block(machine), machine->launched_blocks)
            : context_format(context, "program (%u, %u, %u)", id[0], id[1], id[2]);
    const bool several = machine->thread_count > 1;
    context_fail(context, step->op->location.source ? step->op->location : machine->kernel->location,
                 "%s (in %s, %s%s%s)", message, machine->kernel->name, block, several ? ", " : "",
                 several ? interp_thread_name(machine, machine->thread->knowledge.number) : "");
}

/* Knuth's 64-bit linear congruential generator, of which only the high half is good. */
static uint64_t interp_random(Machine *machine) {
    machine->random = machine->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return machine->random >> 32;
}

/* All ones is a NaN in every float format, which spoils a sum; 0x7B is large in every format, which spoils a max. */
void interp_junk(Machine *machine, void *memory, size_t bytes) {
    enum { RUN = 32 };
    for (size_t at = 0; at < bytes; at += RUN)
        memset((uint8_t *)memory + at, interp_random(machine) % 2 ? 0xFF : 0x7B, MIN(bytes - at, RUN));
}

void interp_steps(Machine *machine, Scalar *registers, const Step *step) {
    while (step)
        step = step->run(machine, registers, step);
}

const Step *interp_wait(Machine *machine, const Step *step) {
    machine->thread->next = step;
    machine->thread->waiting = true;
    return NULL;
}

void interp_release(Machine *machine, Thread *threads, int count) {
    for (int i = 0; i < count; i++) {
        threads[i].next++;
        threads[i].waiting = false;
        VEC_PUSH(machine->context, &machine->runnable, &threads[i]);
    }
}

const Step *step_copy(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    if (step->count == 1)
        registers[step->result] = registers[step->operands[0]];
    else
        memcpy(registers + step->result, registers + step->operands[0], step->count * sizeof(Scalar));
    return step + 1;
}

const Step *step_jump(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine, (void)registers;
    return step + step->jump;
}

const Step *step_unless(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    return step + (registers[step->operands[0]] ? 1 : step->jump);
}

const Step *step_for_enter(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    registers[step->result] = 0;
    return step + ((int64_t)registers[step->operands[0]] > 0 ? 1 : step->jump);
}

const Step *step_for_again(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    return step + (++registers[step->result] < registers[step->operands[0]] ? step->jump : 1);
}

const Step *step_while_carry(Machine *machine, Scalar *registers, const Step *step) {
    if (memcmp(registers + step->result, registers + step->operands[0], step->count * sizeof(Scalar)) != 0)
        machine->idle_turns = 0;
    return step_copy(machine, registers, step);
}

/* Gives the other threads a turn, in case this one is waiting for them. */
const Step *step_while_again(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    if (++machine->idle_turns > (uint64_t)IDLE_TURNS_PER_THREAD * (uint64_t)machine->thread_count)
        interp_fail(machine, step, "deadlock: this loop goes on, and neither its variables nor memory change");
    machine->thread->next = step + step->jump;
    VEC_PUSH(machine->context, &machine->runnable, machine->thread);
    return NULL;
}

const Step *step_while_exit(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    machine->idle_turns = 0;
    return step + 1;
}

const Step *step_return(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine, (void)registers, (void)step;
    return NULL;
}

const Step *step_finish(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers, (void)step;
    Block *block = machine->thread->block;
    machine->thread->next = NULL;
    copies_finish(machine);
    if (!--block->unfinished) {
        crews_finish(machine, block);
        signals_finish(machine, block);
    }
    return NULL;
}

const Step *step_constant(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    registers[step->result] = (Scalar)step->op->attributes[0];
    return step + 1;
}

const Step *step_iota(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    for (uint32_t i = 0; i < step->count; i++)
        registers[step->result + i] = i;
    return step + 1;
}

const Step *step_program(Machine *machine, Scalar *registers, const Step *step) {
    const uint32_t *numbers = step->op->opcode == OP_PROGRAM_ID ? machine->program_id : machine->launch->grid;
    registers[step->result] = scalar_from_integer(ELEMENT_I32, numbers[step->op->attributes[0]]);
    return step + 1;
}

const Step *step_block(Machine *machine, Scalar *registers, const Step *step) {
    const Opcode opcode = step->op->opcode;
    registers[step->result] = opcode == OP_BLOCK_ID      ? running_block(machine)
                              : opcode == OP_BLOCK_COUNT ? machine->launched_blocks
                                                         : (uint32_t)machine->thread->block->rank;
    return step + 1;
}

int interp_thread_number(const Machine *machine) {
    return machine->thread->knowledge.number;
}

const Scalar *interp_elements(const Machine *machine, const Value *value) {
    return interp_value(machine, machine->thread->registers, value);
}

static const Step *go_on_if(Machine *machine, const Step *step, bool wanted) {
    if (wanted)
        return step + 1;
    machine->fault->op = step->op; /* and no message */
    context_fail(machine->context, NOWHERE, "the observer has ended the program");
}

const Step *step_observe_before(Machine *machine, Scalar *registers, const Step *step) {
    const InterpObserver *observer = machine->launch->observer;
    (void)registers;
    return go_on_if(machine, step, !observer->before || observer->before(observer->data, machine, step->op));
}

const Step *step_observe_after(Machine *machine, Scalar *registers, const Step *step) {
    const InterpObserver *observer = machine->launch->observer;
    (void)registers;
    return go_on_if(machine, step, !observer->after || observer->after(observer->data, machine, step->op));
}

const Step *step_assume(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar value = registers[step->operands[0]];
    const bool negative = element_is_signed(step->element) && (int64_t)value < 0;
    const uint64_t magnitude = negative ? -value : value;
    const uint64_t multiple = (uint64_t)step->op->attributes[0];
    if (magnitude % multiple && element_is_integer(step->element))
        interp_fail(machine, step, "%s%" PRIu64 " is assumed to be a multiple of %" PRIu64 ", and is not",
                    negative ? "-" : "", magnitude, multiple);
    if (magnitude % multiple)
        interp_fail(machine, step,
                    "a pointer is assumed to be a multiple of %" PRIu64 " bytes, and is %" PRIu64 " past one", multiple,
                    magnitude % multiple);
    registers[step->result] = value;
    return step + 1;
}

static void start_block(Machine *machine, Block *block) {
    const Values *parameters = &machine->kernel->body->parameters;
    block->unfinished = machine->block_threads;
    for (Thread *thread = block->threads; thread < block->threads + machine->block_threads; thread++) {
        thread->next = machine->program.steps.items;
        thread->copies.count = thread->stores.count = 0;
        thread->last_store = NULL;
        order_forget(&machine->order, &thread->knowledge);
        for (int i = 0; i < parameters->count; i++)
            *interp_value(machine, thread->registers, parameters->items[i]) = machine->launch->arguments[i];
        VEC_PUSH(machine->context, &machine->runnable, thread);
    }
    if (machine->kernel->level == LEVEL_LANE && !machine->follows) {
        interp_junk(machine, block->shared, (size_t)machine->kernel->shared_bytes);
        interp_junk(machine, block->scratch, (size_t)machine->kernel->scratch_bytes);
    }
    crews_start(machine, block);
    signals_start(machine, block);
}

static void take_turn(Machine *machine, int turn) {
    Threads *runnable = &machine->runnable;
    if (turn < runnable->count) {
        machine->thread = runnable->items[turn];
        runnable->items[turn] = runnable->items[--runnable->count];
        interp_steps(machine, machine->thread->registers, machine->thread->next);
        return;
    }
    Transfer *drawn = &machine->transfers.items[turn - runnable->count];
    const Transfer transfer = *drawn;
    *drawn = machine->transfers.items[--machine->transfers.count];
    machine->thread = transfer.thread;
    signals_land(machine, &transfer);
}

static void run_cluster(Machine *machine) {
    machine->idle_turns = 0;
    machine->order.now = 1;
    for (int rank = 0; rank < machine->block_count; rank++)
        start_block(machine, &machine->blocks[rank]);
    meetings_start(machine);
    races_start(machine);
    for (int choices; (choices = machine->runnable.count + machine->transfers.count);)
        take_turn(machine, (int)(interp_random(machine) * (uint64_t)choices >> 32));
    meetings_check_deadlock(machine);
    machine->follows = machine->program.uses[OP_FOLLOWS];
}

static void create_threads(Machine *machine) {
    Context *context = machine->context;
    machine->thread_count = machine->block_count * machine->block_threads;
    machine->threads = NEW_ARRAY(context, Thread, machine->thread_count);
    machine->blocks = NEW_ARRAY(context, Block, machine->block_count);
    for (int t = 0; t < machine->thread_count; t++) {
        const int rank = t / machine->block_threads, index = t % machine->block_threads;
        if (!index)
            machine->blocks[rank] = (Block){.rank = rank, .threads = &machine->threads[t]};
        machine->threads[t] = (Thread){.index = index,
                                       .block = &machine->blocks[rank],
                                       .registers = NEW_ARRAY(context, Scalar, machine->program.register_count),
                                       .knowledge.number = t};
    }
}

static Order create_order(const Machine *machine) {
    const bool *uses = machine->program.uses;
    const int threads = machine->thread_count, signals = machine->block_count * MAX_SIGNALS;
    const int counts[AGENT_KINDS] = {
        [AGENT_THREAD] = threads,
        [AGENT_COPIES] = uses[OP_COPY_START] || uses[OP_COPY_COMMIT] || uses[OP_COPY_SIGNAL] ? threads : 0,
        [AGENT_STORES] = uses[OP_BOX_STORE] || uses[OP_BOX_COMMIT] ? threads : 0,
        [AGENT_CREW] = uses[OP_CREW_MULTIPLY] || uses[OP_CREW_COMMIT] ? threads / FRAGMENT_LANES : 0,
        [AGENT_SIGNAL] = uses[OP_SIGNAL_INIT] ? signals : 0,
        [AGENT_PEERS] = uses[OP_PEER_WRITE] ? signals : 0,
        [AGENT_BARRIER] = machine->block_count * BARRIER_NAMES};
    return order_create(machine->context, counts);
}

static void run_programs(Machine *machine) {
    const InterpLaunch *launch = machine->launch;
    uint32_t *id = machine->program_id;
    for (id[2] = launch->first[2]; id[2] - launch->first[2] < launch->count[2]; id[2]++)
        for (id[1] = launch->first[1]; id[1] - launch->first[1] < launch->count[1]; id[1]++)
            for (id[0] = launch->first[0]; id[0] - launch->first[0] < launch->count[0]; id[0]++)
                run_cluster(machine);
}

/* The blocks do the whole grid, so of a launch in several parts only the first runs them. */
static uint32_t count_persistent_blocks(const Machine *machine) {
    const InterpLaunch *launch = machine->launch;
    const int64_t most = (int64_t)PERSISTENT_CLUSTERS * machine->block_count;
    int64_t blocks = 1;
    for (int axis = 0; axis < GRID_AXES; axis++)
        blocks = launch->first[axis] ? 0 : MIN(blocks * launch->grid[axis], most);
    return (uint32_t)round_up(blocks, machine->block_count);
}

static void run_persistent(Machine *machine) {
    for (; machine->first_block < machine->launched_blocks; machine->first_block += (uint32_t)machine->block_count)
        run_cluster(machine);
}

static void attempt_cluster(Context *context, void *machine) {
    (void)context;
    run_cluster(machine);
}

static void run_observed(Machine *machine) {
    const InterpObserver *observer = machine->launch->observer;
    while (observer->next_program(observer->data, machine->program_id)) {
        *machine->fault = (InterpFault){0};
        if (context_protect(machine->context, attempt_cluster, machine))
            continue;
        if (!machine->fault->op)
            context_fail_again(machine->context, context_error(machine->context));
        if (machine->fault->message && observer->fault)
            observer->fault(observer->data, machine->fault);
    }
}

void interp_run(Context *context, const Function *kernel, const InterpLaunch *launch) {
    const bool has_lanes = kernel->level == LEVEL_LANE;
    Machine machine = {.context = context,
                       .kernel = kernel,
                       .launch = launch,
                       .program = interp_decode(context, kernel, launch->observer),
                       .fault = NEW(context, InterpFault),
                       .random = launch->seed,
                       .block_count = MAX(kernel->cluster, 1),
                       .block_threads = has_lanes ? kernel->threads : 1,
                       .subgroup_size = has_lanes ? kernel->subgroup_size : 1};
    machine.work = NEW_ARRAY(context, Scalar, machine.program.largest_work);
    machine.elected_lane = (int)(launch->seed % (uint64_t)machine.subgroup_size);
    create_threads(&machine);
    machine.order = create_order(&machine);
    meetings_create(&machine);
    interp_memory_create(&machine);
    if (has_lanes)
        races_create(&machine);
    machine.launched_blocks = count_persistent_blocks(&machine);
    if (launch->observer)
        run_observed(&machine);
    else if (kernel->persistent)
        run_persistent(&machine);
    else
        run_programs(&machine);
}
