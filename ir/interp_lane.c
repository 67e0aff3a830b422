/* The steps of the lane level: one thread's vectors and memory, and what a subgroup does together. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

const Step *step_thread(Machine *machine, Scalar *registers, const Step *step) {
    registers[step->result] = (Scalar)machine->thread->index;
    return step + 1;
}

const Step *step_memory(Machine *machine, Scalar *registers, const Step *step) {
    registers[step->result] =
        step->op->opcode == OP_SHARED ? machine->shared_base : (uintptr_t)machine->thread->block->scratch;
    return step + 1;
}

const Step *step_vector(Machine *machine, Scalar *registers, const Step *step) {
    for (uint32_t i = 0; i < step->count; i++)
        registers[step->result + i] = *interp_value(machine, registers, step->op->operands[i]);
    return step + 1;
}

/* Operand 1, which counts among this many elements or items. */
static size_t checked_index(const Machine *machine, const Scalar *registers, const Step *step, int32_t count) {
    const Scalar index = registers[step->operands[1]];
    if (index >= (Scalar)count)
        interp_fail(machine, step, "out of range: this `%s` takes index %" PRId64 " of %d",
                    ir_ops[step->op->opcode].name, (int64_t)index, count);
    return index;
}

const Step *step_extract(Machine *machine, Scalar *registers, const Step *step) {
    const size_t index = checked_index(machine, registers, step, step->op->operands[0]->type.shape[0]);
    registers[step->result] = registers[step->operands[0] + index];
    return step + 1;
}

const Step *step_insert(Machine *machine, Scalar *registers, const Step *step) {
    const size_t index = checked_index(machine, registers, step, (int32_t)step->count);
    step_copy(machine, registers, step);
    registers[step->result + index] = registers[step->operands[2]];
    return step + 1;
}

/* Combines the first `count` elements of the work area in pairs. */
static Scalar fold_work(Machine *machine, const Step *step, int count) {
    Scalar *work = machine->work;
    for (int gap = 1; gap < count; gap *= 2)
        for (int i = 0; i + gap < count; i += 2 * gap)
            work[i] = scalar_apply((Opcode)step->op->attributes[0], step->element, step->element, 0,
                                   (Scalar[]){work[i], work[i + gap]});
    return work[0];
}

const Step *step_fold(Machine *machine, Scalar *registers, const Step *step) {
    const int count = step->op->operands[0]->type.shape[0];
    memcpy(machine->work, registers + step->operands[0], (size_t)count * sizeof(Scalar));
    registers[step->result] = fold_work(machine, step, count);
    return step + 1;
}

const Step *step_array(Machine *machine, Scalar *registers, const Step *step) {
    Scalar *items = registers + step->result;
    const size_t count = (size_t)step->count * (size_t)step->op->results[0]->type.items;
    interp_junk(machine, items, count * sizeof(Scalar));
    for (size_t i = 0; i < count; i++)
        items[i] = scalar_read(step->element, &items[i]);
    return step + 1;
}

static Scalar *array_item(const Machine *machine, Scalar *registers, const Step *step) {
    const size_t index = checked_index(machine, registers, step, step->op->operands[0]->type.items);
    return registers + step->operands[0] + index * step->count;
}

const Step *step_get(Machine *machine, Scalar *registers, const Step *step) {
    const Scalar *item = array_item(machine, registers, step);
    for (uint32_t i = 0; i < step->count; i++)
        registers[step->result + i] = item[i];
    return step + 1;
}

const Step *step_set(Machine *machine, Scalar *registers, const Step *step) {
    Scalar *item = array_item(machine, registers, step);
    const Scalar *value = registers + step->operands[2];
    if (machine->idle_turns && memcmp(item, value, step->count * sizeof(Scalar)) != 0)
        machine->idle_turns = 0;
    for (uint32_t i = 0; i < step->count; i++)
        item[i] = value[i];
    return step + 1;
}

/* Of `count` elements, through the step's first operand. */
static Access access_at(const Machine *machine, const Step *step, Scalar pointer, int64_t count, int64_t align) {
    const int64_t bytes = count * element_bytes(step->element);
    if (step->source == ELEMENT_SPTR)
        return (Access){step, SPACE_SHARED, cluster_address(machine->thread->block, pointer), bytes, align, -1};
    return (Access){step, SPACE_DEVICE, pointer, bytes, align, -1};
}

/* A masked vector is as many accesses as it has elements; any other is one. */
static uint32_t elements_at_once(const Step *step) {
    return ir_lane_mask(step->op) ? 1 : step->count;
}

static Access access_from(const Machine *machine, const Scalar *registers, const Step *step, uint32_t first) {
    const int64_t size = element_bytes(step->element);
    return access_at(machine, step, registers[step->operands[0]] + first * (uint64_t)size, elements_at_once(step),
                     first ? size : step->op->attributes[MEMORY_ALIGN]);
}

const Step *step_read(Machine *machine, Scalar *registers, const Step *step) {
    const Actor actor = actor_for(machine->thread, AGENT_THREAD);
    const size_t size = (size_t)element_bytes(step->element);
    const uint32_t together = elements_at_once(step);
    for (uint32_t first = 0; first < step->count; first += together) {
        const Access access = access_from(machine, registers, step, first);
        const bool masked_off = ir_lane_mask(step->op) && !registers[step->operands[1] + first];
        const uint8_t *memory = masked_off ? NULL : races_read(machine, &actor, &access);
        for (uint32_t i = 0; i < together; i++)
            registers[step->result + first + i] = memory ? scalar_read(step->element, memory + i * size) : 0;
    }
    return step + 1;
}

const Step *step_write(Machine *machine, Scalar *registers, const Step *step) {
    const Actor actor = actor_for(machine->thread, AGENT_THREAD);
    uint8_t *bytes = (uint8_t *)machine->work;
    const size_t size = (size_t)element_bytes(step->element);
    for (uint32_t i = 0; i < step->count; i++)
        scalar_write(step->element, bytes + i * size, registers[step->operands[1] + i]);
    for (uint32_t first = 0; first < step->count; first += elements_at_once(step)) {
        const Access access = access_from(machine, registers, step, first);
        if (!ir_lane_mask(step->op) || registers[step->operands[2] + first])
            races_write(machine, &actor, &access, bytes + first * size);
    }
    return step + 1;
}

const Step *step_update(Machine *machine, Scalar *registers, const Step *step) {
    const Actor actor = actor_for(machine->thread, AGENT_THREAD);
    const uint32_t size = (uint32_t)element_bytes(step->element);
    for (uint32_t i = 0; i < step->count; i++) {
        const Access access =
            access_at(machine, step, registers[step->operands[0]] + (Scalar)i * size, 1, (i ? 1 : step->count) * size);
        uint8_t *memory = races_write(machine, &actor, &access, NULL);
        registers[step->result + i] =
            interp_atomic(machine, step, memory, registers[step->operands[1] + i], registers[step->operands[2]]);
    }
    return step + 1;
}

static void shuffle(const Machine *machine, Thread *lanes, const Step *step) {
    for (int lane = 0; lane < machine->subgroup_size; lane++)
        memcpy(lanes[lane].registers + step->result,
               lanes[lane ^ step->op->attributes[0]].registers + step->operands[0], step->count * sizeof(Scalar));
}

static void fold_lanes(Machine *machine, Thread *lanes, const Step *step) {
    const int count = (int)step->op->attributes[1];
    for (Thread *group = lanes; group < lanes + machine->subgroup_size; group += count) {
        for (int i = 0; i < count; i++)
            machine->work[i] = group[i].registers[step->operands[0]];
        const Scalar result = fold_work(machine, step, count);
        for (int i = 0; i < count; i++)
            group[i].registers[step->result] = result;
    }
}

typedef enum { GATHER, SCATTER } Direction;

/* Moves a matrix between its lanes and a row-major array. Returns the array's end. */
static Scalar *exchange_matrix(const Machine *machine, Thread *lanes, const Value *matrix, Scalar *elements,
                               Direction direction) {
    const int64_t count = type_count(matrix->type), share = divide_up(count, machine->subgroup_size);
    for (int64_t at = 0; at < count; at += share) {
        Scalar *held = interp_value(machine, lanes[at / share].registers, matrix);
        const size_t bytes = (size_t)MIN(share, count - at) * sizeof(Scalar);
        memcpy(direction == GATHER ? elements + at : held, direction == GATHER ? held : elements + at, bytes);
    }
    return elements + count;
}

static void access_matrix(Machine *machine, Thread *lanes, const Step *step) {
    enum { MATRIX_ALIGN = 16 };
    const Op *op = step->op;
    const bool reads = op->opcode == OP_MATRIX_READ, transposed = op->attributes[1];
    const Value *matrix = reads ? op->results[0] : op->operands[1];
    const int64_t size = element_bytes(step->element), group = op->attributes[MATRIX_PACKED] ? WORD_BYTES / size : 1;
    const int64_t lines = matrix->type.shape[transposed] / group, length = matrix->type.shape[!transposed] * group;
    const uint64_t pointer = lanes[0].registers[step->operands[0]];
    for (int lane = 1; lane < machine->subgroup_size; lane++)
        if (lanes[lane].registers[step->operands[0]] != pointer)
            interp_fail(machine, step, "threads diverge: threads %d and %d give this `%s` different pointers",
                        lanes[0].index, lanes[lane].index, ir_ops[op->opcode].name);
    const Actor actor = actor_together(machine, lanes, machine->subgroup_size);
    if (!reads)
        exchange_matrix(machine, lanes, matrix, machine->work, GATHER);
    for (int64_t line = 0; line < lines; line++) {
        const Access access =
            access_at(machine, step, pointer + (uint64_t)(line * op->attributes[0]), length, MATRIX_ALIGN);
        Scalar *elements = machine->work + (transposed ? line : line * length);
        const int64_t stride = transposed ? lines : 1;
        if (reads) {
            const uint8_t *memory = races_read(machine, &actor, &access);
            for (int64_t i = 0; i < length; i++)
                elements[(i % group * length + i) / group * stride] = scalar_read(step->element, memory + i * size);
        } else {
            uint8_t *bytes = (uint8_t *)(machine->work + lines * length);
            for (int64_t i = 0; i < length; i++)
                scalar_write(step->element, bytes + i * size, elements[i * stride]);
            races_write(machine, &actor, &access, bytes);
        }
    }
    if (reads)
        exchange_matrix(machine, lanes, matrix, machine->work, SCATTER);
}

static void multiply_matrices(Machine *machine, Thread *lanes, const Op *op) {
    Scalar *a = machine->work;
    Scalar *b = exchange_matrix(machine, lanes, op->operands[0], a, GATHER);
    Scalar *c = exchange_matrix(machine, lanes, op->operands[1], b, GATHER);
    exchange_matrix(machine, lanes, op->operands[2], c, GATHER);
    interp_product(op, a, b, c);
    exchange_matrix(machine, lanes, op->results[0], c, SCATTER);
}

static void identify(const Machine *machine, Thread *lanes, const Step *step) {
    const bool elects = step->op->opcode == OP_ELECT;
    for (int lane = 0; lane < machine->subgroup_size; lane++)
        lanes[lane].registers[step->result] =
            (Scalar)(elects ? lane == machine->elected_lane : lanes->index / machine->subgroup_size);
}

const Step *step_subgroup(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    Thread *lanes = meetings_join_subgroup(machine, step);
    if (!lanes)
        return NULL;
    switch (step->op->opcode) {
    case OP_SHUFFLE: shuffle(machine, lanes, step); break;
    case OP_LANE_FOLD: fold_lanes(machine, lanes, step); break;
    case OP_MATRIX_MULTIPLY: multiply_matrices(machine, lanes, step->op); break;
    case OP_MATRIX_OF:
    case OP_MATRIX_ELEMENT: patches_arrange(machine, lanes, step); break;
    case OP_PATCH_READ:
    case OP_PATCH_WRITE:
    case OP_PATCH_PREFETCH: patches_access(machine, lanes, step); break;
    case OP_SUBGROUP:
    case OP_ELECT: identify(machine, lanes, step); break;
    case OP_FRAGMENT_READ:
    case OP_FRAGMENT_WRITE: fragments_access(machine, lanes, step); break;
    case OP_FRAGMENT_MULTIPLY: fragments_multiply(machine, lanes, step); break;
    default: access_matrix(machine, lanes, step); break;
    }
    /* Where there are signals, one lane may then arrive for the reads and waits of all. */
    if (machine->program.uses[OP_SIGNAL_INIT])
        meetings_exchange(machine, lanes, machine->subgroup_size, ONLY_ORDER, &(Gathering){0});
    interp_release(machine, lanes, machine->subgroup_size);
    return NULL;
}
