/* The steps of the tile and mapped levels, which work on whole tiles. Homes and layouts change no result, so they are
 * ignored, except for what a partial reduction groups and for the rules of rings. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

/* A row-major tile as [outer, length, inner] around one axis. */
typedef struct {
    int64_t outer, length, inner;
} Split;

static Split split_at(Type type, int64_t axis) {
    Split split = {1, type.rank ? type.shape[axis] : 1, 1};
    for (int i = 0; i < type.rank; i++)
        if (i != axis)
            *(i < axis ? &split.outer : &split.inner) *= type.shape[i];
    return split;
}

/* Fills the result's axes from `axis` on, and returns where it has got to. */
static Scalar *spread(const Type *type, const int64_t *strides, int axis, const Scalar *from, Scalar *to) {
    const int64_t extent = type->shape[axis], stride = strides[axis];
    for (int64_t i = 0; i < extent; i++)
        if (axis + 1 < type->rank)
            to = spread(type, strides, axis + 1, from + i * stride, to);
        else
            *to++ = from[i * stride];
    return to;
}

const Step *step_broadcast(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    const Op *op = step->op;
    const Type *from = &op->operands[0]->type;
    int64_t strides[IR_MAX_RANK] = {0};
    int64_t count = 1;
    for (int axis = from->rank - 1; axis >= 0; axis--) {
        if (op->attributes[axis] >= 0)
            strides[op->attributes[axis]] = count;
        count *= from->shape[axis];
    }
    if (count > 1)
        spread(&op->results[0]->type, strides, 0, registers + step->operands[0], registers + step->result);
    else
        for (uint32_t i = 0; i < step->count; i++)
            registers[step->result + i] = registers[step->operands[0]];
    return step + 1;
}

const Step *step_slice(Machine *machine, Scalar *registers, const Step *step) {
    const Op *op = step->op;
    const Split from = split_at(op->operands[0]->type, op->attributes[0]);
    const int64_t start = (int64_t)registers[step->operands[1]], length = op->results[0]->type.shape[op->attributes[0]];
    if (start < 0 || start + length > from.length)
        interp_fail(machine, step, "out of range: this `slice` takes %" PRId64 " from index %" PRId64 " of %" PRId64,
                    length, start, from.length);
    for (int64_t outer = 0; outer < from.outer; outer++)
        memcpy(registers + step->result + outer * length * from.inner,
               registers + step->operands[0] + (outer * from.length + start) * from.inner,
               (size_t)(length * from.inner) * sizeof(Scalar));
    return step + 1;
}

const Step *step_gather(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    const Op *op = step->op;
    const Split from = split_at(op->operands[0]->type, op->attributes[0]);
    const int64_t block = op->results[0]->type.shape[op->attributes[0]] * from.inner;
    for (int64_t i = 0; i < step->count; i++) {
        const int64_t index = MIN(MAX((int64_t)registers[step->operands[1] + i], 0), from.length - 1);
        registers[step->result + i] =
            registers[step->operands[0] + (i / block * from.length + index) * from.inner + i % from.inner];
    }
    return step + 1;
}

/* Each side is one element of every operand. The result replaces the left one. */
static void combine(Machine *machine, Scalar *registers, const Step *step, Scalar *left, const Scalar *right) {
    const Region *region = step->op->regions[0];
    const int count = step->op->operand_count;
    for (int i = 0; i < count; i++) {
        *interp_value(machine, registers, region->parameters.items[i]) = left[i];
        *interp_value(machine, registers, region->parameters.items[count + i]) = right[i];
    }
    interp_steps(machine, registers, step + 1);
    for (int i = 0; i < count; i++)
        left[i] = *interp_value(machine, registers, region->last->operands[i]);
}

static void take_elements(const Machine *machine, Scalar *registers, const Op *op, int64_t at, Scalar *elements) {
    for (int i = 0; i < op->operand_count; i++)
        elements[i] = interp_value(machine, registers, op->operands[i])[at];
}

static void give_elements(const Machine *machine, Scalar *registers, const Op *op, int64_t at, const Scalar *elements) {
    for (int i = 0; i < op->result_count; i++)
        interp_value(machine, registers, op->results[i])[at] = elements[i];
}

/* Adds in pairs, which keeps a long sum accurate. */
static void reduce_work(Machine *machine, Scalar *registers, const Step *step, int64_t length) {
    const int64_t count = step->op->operand_count;
    Scalar *work = machine->work;
    for (int64_t gap = 1; gap < length; gap *= 2)
        for (int64_t i = 0; i + gap < length; i += 2 * gap)
            combine(machine, registers, step, work + i * count, work + (i + gap) * count);
}

const Step *step_reduce(Machine *machine, Scalar *registers, const Step *step) {
    const Op *op = step->op;
    const Split split = split_at(op->operands[0]->type, op->attributes[REDUCE_AXIS]);
    const AxisLayout *layout = op->attributes[REDUCE_PARTIAL] ? &op->layout->axes[op->attributes[REDUCE_AXIS]] : NULL;
    const int64_t warps = layout ? layout->warps : 1;
    const int64_t parts = layout ? op->results[0]->type.shape[op->attributes[REDUCE_AXIS]] : 1;
    const int64_t run = layout ? axis_stretch(layout) : split.length;
    for (int64_t at = 0; at < step->count; at++) {
        const int64_t outer = at / split.inner / parts, part = at / split.inner % parts, inner = at % split.inner;
        int64_t length = 0;
        for (int64_t start = part * run; start < split.length; start += warps * run)
            for (int64_t i = start; i < MIN(start + run, split.length); i++)
                take_elements(machine, registers, op, (outer * split.length + i) * split.inner + inner,
                              machine->work + length++ * op->operand_count);
        reduce_work(machine, registers, step, length);
        give_elements(machine, registers, op, at, machine->work);
    }
    return step + step->jump;
}

const Step *step_scan(Machine *machine, Scalar *registers, const Step *step) {
    const Op *op = step->op;
    const Split split = split_at(op->operands[0]->type, op->attributes[0]);
    Scalar *scanned = machine->work, *next = scanned + op->operand_count;
    for (int64_t line = 0; line < split.outer * split.inner; line++)
        for (int64_t i = 0; i < split.length; i++) {
            const int64_t index = op->attributes[1] ? split.length - 1 - i : i;
            const int64_t at = (line / split.inner * split.length + index) * split.inner + line % split.inner;
            take_elements(machine, registers, op, at, i ? next : scanned);
            if (i)
                combine(machine, registers, step, scanned, next);
            give_elements(machine, registers, op, at, scanned);
        }
    return step + step->jump;
}

const Step *step_dot(Machine *machine, Scalar *registers, const Step *step) {
    const size_t a_count = (size_t)type_count(step->op->operands[0]->type);
    const size_t b_count = (size_t)type_count(step->op->operands[1]->type);
    Scalar *a = memcpy(machine->work, registers + step->operands[0], a_count * sizeof(Scalar));
    Scalar *b = memcpy(a + a_count, registers + step->operands[1], b_count * sizeof(Scalar));
    Scalar *c = memcpy(registers + step->result, registers + step->operands[2], step->count * sizeof(Scalar));
    interp_product(step->op, a, b, c);
    return step + 1;
}

static _Noreturn void refute(const Machine *machine, const Step *step, int64_t element, const char *claim) {
    interp_fail(machine, step, "this `%s` claims runs of %" PRId64 " elements %s, which is false from element %s",
                ir_ops[step->op->opcode].name, step->op->attributes[ACCESS_RUN], claim,
                interp_coordinates(machine, step->op->operands[0]->type, element));
}

/* Walks one run from its last element back to its first. Addresses that are all masked off may be anything. */
static void check_run(const Machine *machine, const Scalar *registers, const Step *step, const Scalar *mask,
                      int64_t first, int64_t last, int64_t stride) {
    const int64_t *attributes = step->op->attributes;
    const Scalar *pointers = registers + step->operands[0], *whole = registers + step->operands[ACCESS_WHOLE];
    const uint64_t size = (uint64_t)element_bytes(step->element);
    bool reached = false, uniform = true, consecutive = true;
    for (int64_t at = last; at >= first; at -= stride) {
        reached |= mask[at];
        uniform &= mask[at] == mask[last];
        consecutive &= at == last || pointers[at] + size == pointers[at + stride];
        if (whole[at] && attributes[ACCESS_UNIFORM] && !uniform)
            refute(machine, step, at, "with one mask value");
        if (whole[at] && reached && !consecutive)
            refute(machine, step, at, "at consecutive addresses");
    }
    if (whole[first] && reached && attributes[ACCESS_ALIGN] && pointers[first] % (uint64_t)attributes[ACCESS_ALIGN])
        refute(machine, step, first,
               context_format(machine->context, "aligned to %" PRId64 " bytes", attributes[ACCESS_ALIGN]));
}

static void check_claims(const Machine *machine, const Scalar *registers, const Step *step, const Scalar *mask) {
    const Op *op = step->op;
    if (op->operand_count <= ACCESS_WHOLE)
        return;
    const Split split = split_at(op->operands[0]->type, op->attributes[ACCESS_AXIS]);
    const int64_t run = MIN(op->attributes[ACCESS_RUN], split.length);
    for (int64_t outer = 0; outer < split.outer; outer++)
        for (int64_t start = 0; start < split.length; start += run)
            for (int64_t inner = 0; inner < split.inner; inner++) {
                const int64_t first = (outer * split.length + start) * split.inner + inner;
                const int64_t last = first + (MIN(run, split.length - start) - 1) * split.inner;
                check_run(machine, registers, step, mask, first, last, split.inner);
            }
}

static uint8_t *locate_element(Machine *machine, const Scalar *registers, const Step *step, uint32_t index) {
    const int size = element_bytes(step->element);
    const Access access = {step, SPACE_DEVICE, registers[step->operands[0] + index], size, size, (int32_t)index};
    return interp_locate(machine, &access);
}

const Step *step_load(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar *mask = registers + step->operands[LOAD_MASK], *other = registers + step->operands[LOAD_OTHER];
    check_claims(machine, registers, step, mask);
    for (uint32_t i = 0; i < step->count; i++)
        registers[step->result + i] =
            mask[i] ? scalar_read(step->element, locate_element(machine, registers, step, i)) : other[i];
    return step + 1;
}

const Step *step_store(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar *mask = registers + step->operands[STORE_MASK], *values = registers + step->operands[STORE_VALUE];
    check_claims(machine, registers, step, mask);
    for (uint32_t i = 0; i < step->count; i++)
        if (mask[i])
            interp_store(machine, locate_element(machine, registers, step, i), step->element, values[i]);
    return step + 1;
}

const Step *step_atomic(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar *mask = registers + step->operands[STORE_MASK], *values = registers + step->operands[STORE_VALUE];
    const Scalar *expected =
        step->op->operand_count > ATOMIC_EXPECTED ? registers + step->operands[ATOMIC_EXPECTED] : values;
    for (uint32_t i = 0; i < step->count; i++)
        registers[step->result + i] =
            mask[i] ? interp_atomic(machine, step, locate_element(machine, registers, step, i), values[i], expected[i])
                    : 0;
    return step + 1;
}

const Step *step_check(Machine *machine, Scalar *registers, const Step *step) {
    for (int64_t i = 0; i < type_count(step->op->operands[0]->type); i++)
        if (!registers[step->operands[0] + i]) {
            machine->fault->element = i;
            interp_fail(machine, step, "%s", step->op->text);
        }
    return step + 1;
}

const Step *step_ring(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    memset(registers + step->result, 0, (size_t)step->op->attributes[0] * TICKET_REGISTERS * sizeof(Scalar));
    return step + 1;
}

/* The register of the ticket of the slot that a `copy_async` or an `await` names. */
static Scalar named_slot(const Machine *machine, const Scalar *registers, const Step *step) {
    const int64_t slot = (int64_t)registers[step->operands[2]], slots = step->op->operands[1]->op->attributes[0];
    if (slot < 0 || slot >= slots)
        interp_fail(machine, step, "out of range: this `%s` takes slot %" PRId64 " of %" PRId64,
                    ir_ops[step->op->opcode].name, slot, slots);
    return step->operands[1] + (Scalar)slot * TICKET_REGISTERS;
}

const Step *step_copy_async(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar slot = named_slot(machine, registers, step);
    if (registers[slot + SLOT_IN_FLIGHT])
        interp_fail(machine, step, "slot %" PRIu64 " is filled while a copy to it is in flight",
                    registers[step->operands[2]]);
    Scalar *ticket = registers + step->result + step->count;
    ticket[TICKET_COPY] = registers[slot + SLOT_IN_FLIGHT] = ++machine->copies_started;
    ticket[TICKET_SLOT] = slot;
    if (!step->op->attributes[COPY_HELD])
        registers[slot + TICKET_COPY] = ticket[TICKET_COPY];
    return step_copy(machine, registers, step);
}

const Step *step_await(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar slot = named_slot(machine, registers, step);
    const Scalar *ticket = registers + step->operands[0] + step->count;
    const Scalar later = machine->copies_started - ticket[TICKET_COPY];
    if (ticket[TICKET_SLOT] != slot)
        interp_fail(machine, step, "a token is awaited in slot %" PRIu64 ", and its copy went to another",
                    registers[step->operands[2]]);
    if (ticket[TICKET_COPY] != registers[slot + SLOT_IN_FLIGHT])
        interp_fail(machine, step, "a token is awaited twice");
    if (later < (Scalar)step->op->attributes[0])
        interp_fail(machine, step,
                    "this `await` leaves %" PRId64 " copies pending, and only %" PRIu64 " started after its own",
                    step->op->attributes[0], later);
    registers[slot + SLOT_IN_FLIGHT] = 0;
    registers[slot + TICKET_COPY] = ticket[TICKET_COPY];
    memcpy(registers + step->result, registers + step->operands[0], (step->count + TICKET_REGISTERS) * sizeof(Scalar));
    return step + 1;
}

const Step *step_still_in_slot(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar *ticket = registers + step->operands[0];
    if (registers[ticket[TICKET_SLOT] + TICKET_COPY] != ticket[TICKET_COPY])
        interp_fail(machine, step, "this `%s` uses an awaited tile whose slot has been filled again",
                    ir_ops[step->op->opcode].name);
    return step + 1;
}

const Step *step_receive(Machine *machine, Scalar *registers, const Step *step) {
    const Op *op = step->op;
    for (int i = 0; i < op->result_count; i++)
        memcpy(interp_value(machine, registers, op->results[i]), interp_value(machine, registers, op->operands[i + 1]),
               (size_t)type_count(op->results[i]->type) * sizeof(Scalar));
    return step + 1;
}

const Step *step_nothing(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    (void)registers;
    return step + 1;
}
