/* The interpreter's outer loops: over programs, over a block's threads in a seeded order, and over a thread's steps.
 * Also the steps of control flow, which every level shares. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

/* A `while` loop that changes nothing is waiting for another thread. The chance that one which could run is never
 * drawn in this many turns for each thread is e to the minus that. */
enum { IDLE_TURNS_PER_THREAD = 256 };

void interp_fail(const Machine *machine, const Step *step, const char *format, ...) {
    Context *context = machine->context;
    va_list arguments;
    va_start(arguments, format);
    const char *message = context_vformat(context, format, arguments);
    va_end(arguments);
    const uint32_t *id = machine->program_id;
    const char *thread =
        machine->thread_count > 1 ? context_format(context, ", thread %d", machine->thread->index) : "";
    context_fail(context, step->op->location.source ? step->op->location : machine->kernel->location,
                 "%s (in %s, program (%u, %u, %u)%s)", message, machine->kernel->name, id[0], id[1], id[2], thread);
}

/* Knuth's 64-bit linear congruential generator, of which only the high half is good. */
uint64_t interp_random(Machine *machine) {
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
        machine->runnable[machine->runnable_count++] = &threads[i];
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
    machine->runnable[machine->runnable_count++] = machine->thread;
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
    machine->thread->next = NULL;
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

static void report_deadlock(Machine *machine, Thread *stuck) {
    const Op *op = stuck->next->op;
    const bool whole_block = op->opcode == OP_BARRIER && !op->attributes[BARRIER_SUBGROUP];
    const Thread *absent = whole_block ? machine->threads : stuck - stuck->index % machine->subgroup_size;
    while (absent->next == stuck->next)
        absent++;
    const char *elsewhere = "has finished";
    if (absent->next)
        elsewhere = context_format(machine->context, "waits at the `%s` of line %u",
                                   ir_ops[absent->next->op->opcode].name, absent->next->op->location.line);
    machine->thread = stuck;
    interp_fail(machine, stuck->next, "deadlock: this `%s` needs thread %d, which %s", ir_ops[op->opcode].name,
                absent->index, elsewhere);
}

static void start_block(Machine *machine) {
    const Values *parameters = &machine->kernel->body->parameters;
    machine->idle_turns = 0;
    machine->runnable_count = machine->thread_count;
    for (int t = 0; t < machine->thread_count; t++) {
        Thread *thread = &machine->threads[t];
        thread->next = machine->program.steps.items;
        thread->copies.count = 0;
        for (int i = 0; i < parameters->count; i++)
            *interp_value(machine, thread->registers, parameters->items[i]) = machine->launch->arguments[i];
        machine->runnable[t] = thread;
    }
    if (machine->kernel->level == LEVEL_LANE) {
        interp_junk(machine, machine->shared, (size_t)machine->kernel->shared_bytes);
        interp_junk(machine, machine->scratch, (size_t)machine->kernel->scratch_bytes);
    }
    if (machine->shadow)
        races_start_block(machine);
}

static void run_block(Machine *machine) {
    start_block(machine);
    while (machine->runnable_count) {
        Thread **drawn = &machine->runnable[interp_random(machine) * (uint64_t)machine->runnable_count >> 32];
        machine->thread = *drawn;
        *drawn = machine->runnable[--machine->runnable_count];
        interp_steps(machine, machine->thread->registers, machine->thread->next);
    }
    for (int t = 0; t < machine->thread_count; t++)
        if (machine->threads[t].waiting)
            report_deadlock(machine, &machine->threads[t]);
}

void interp_run(Context *context, const Function *kernel, const InterpLaunch *launch) {
    const bool has_lanes = kernel->level == LEVEL_LANE;
    Machine machine = {.context = context,
                       .kernel = kernel,
                       .launch = launch,
                       .program = interp_decode(context, kernel),
                       .random = launch->seed,
                       .thread_count = has_lanes ? kernel->threads : 1,
                       .subgroup_size = has_lanes ? kernel->subgroup_size : 1};
    machine.work = NEW_ARRAY(context, Scalar, machine.program.largest_work);
    machine.threads = NEW_ARRAY(context, Thread, machine.thread_count);
    machine.runnable = NEW_ARRAY(context, Thread *, machine.thread_count);
    machine.subgroups = NEW_ARRAY(context, Meeting, machine.thread_count / machine.subgroup_size);
    for (int t = 0; t < machine.thread_count; t++)
        machine.threads[t] =
            (Thread){.index = t, .registers = NEW_ARRAY(context, Scalar, machine.program.register_count)};
    interp_memory_create(&machine);
    if (has_lanes)
        races_create(&machine);

    uint32_t *id = machine.program_id;
    for (id[2] = launch->first[2]; id[2] - launch->first[2] < launch->count[2]; id[2]++)
        for (id[1] = launch->first[1]; id[1] - launch->first[1] < launch->count[1]; id[1]++)
            for (id[0] = launch->first[0]; id[0] - launch->first[0] < launch->count[0]; id[0]++)
                run_block(&machine);
}
