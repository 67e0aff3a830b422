/* Matrices whose arrangement is known, and patches. A subgroup has met before any of this runs.
 *
 * The interpreter deals a matrix out to its lanes in equal runs, which is neither of the known arrangements. So code
 * that reaches a matrix's elements in any other way than through these operations gives wrong results here. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>

/* The register that holds an element of one of an array's matrices, or of a lone one. */
static Scalar *element_in(const Machine *machine, Thread *lanes, const Value *matrix, int item, int row, int column) {
    const int64_t share = type_count(matrix->type) / machine->subgroup_size;
    const int64_t at = (int64_t)row * matrix->type.shape[1] + column;
    return interp_value(machine, lanes[at / share].registers, matrix) + item * share + at % share;
}

static Scalar *element_of_lane(const Machine *machine, Thread *lanes, const Value *matrix, int lane, int index) {
    if (matrix->type.shape[1] == machine->subgroup_size)
        return element_in(machine, lanes, matrix, 0, index, lane);
    return element_in(machine, lanes, matrix, 0, lane / 4 + 8 * (index / 4),
                      2 * (lane % 4) + index % 2 + 8 * (index / 2 % 2));
}

void patches_arrange(Machine *machine, Thread *lanes, const Step *step) {
    const Op *op = step->op;
    for (int lane = 0; lane < machine->subgroup_size; lane++) {
        Scalar *registers = lanes[lane].registers;
        if (op->opcode == OP_MATRIX_ELEMENT)
            registers[step->result] = *element_of_lane(machine, lanes, op->operands[0], lane, (int)op->attributes[0]);
        for (int i = 0; op->opcode == OP_MATRIX_OF && i < op->operand_count; i++)
            *element_of_lane(machine, lanes, op->results[0], lane, i) =
                scalar_read(step->element, interp_value(machine, registers, op->operands[i]));
    }
}

typedef struct {
    const Step *step;
    Actor actor;
    int64_t operands[PATCH_ARRAY];
} Patch;

static Patch open_patch(Machine *machine, Thread *lanes, const Step *step) {
    Patch patch = {step, actor_together(machine, lanes, machine->subgroup_size), {0}};
    int64_t *x = patch.operands;
    for (int i = 0; i < PATCH_ARRAY; i++) {
        x[i] = (int64_t)*interp_value(machine, lanes[0].registers, step->op->operands[i]);
        for (int lane = 1; lane < machine->subgroup_size; lane++)
            if ((int64_t)*interp_value(machine, lanes[lane].registers, step->op->operands[i]) != x[i])
                interp_fail(machine, step, "threads diverge: threads %d and %d give this `%s` different surfaces",
                            lanes[0].index, lanes[lane].index, step_name(step));
    }
    if (x[PATCH_POINTER] % PATCH_LINE_BYTES || x[PATCH_WIDTH] < PATCH_LINE_BYTES || x[PATCH_WIDTH] % WORD_BYTES ||
        x[PATCH_PITCH] < x[PATCH_WIDTH] || x[PATCH_PITCH] > PATCH_LARGEST_SIZE || x[PATCH_PITCH] % PATCH_PITCH_BYTES ||
        x[PATCH_HEIGHT] < 1 || x[PATCH_HEIGHT] > PATCH_LARGEST_SIZE || x[PATCH_BYTE] % WORD_BYTES)
        interp_fail(machine, step,
                    "no patch has this surface: it starts %" PRId64 " bytes into a line, has width %" PRId64
                    ", height %" PRId64 " and pitch %" PRId64 ", and is taken from byte %" PRId64,
                    x[PATCH_POINTER] & (PATCH_LINE_BYTES - 1), x[PATCH_WIDTH], x[PATCH_HEIGHT], x[PATCH_PITCH],
                    x[PATCH_BYTE]);
    return patch;
}

/* Of an element of the patch. It has no bytes if it lies outside the surface. */
static Access access_in(const Patch *patch, int64_t row, int64_t column, int64_t size) {
    const int64_t *x = patch->operands;
    const int64_t byte = x[PATCH_BYTE] + column * size;
    row += x[PATCH_ROW];
    const bool inside = row >= 0 && row < x[PATCH_HEIGHT] && byte >= 0 && byte < x[PATCH_WIDTH];
    return (Access){
        patch->step,       SPACE_DEVICE, (uint64_t)x[PATCH_POINTER] + (uint64_t)(row * x[PATCH_PITCH] + byte),
        inside ? size : 0, size,         -1};
}

static void read_patch(Machine *machine, Thread *lanes, const Patch *patch) {
    const Op *op = patch->step->op;
    const Value *array = op->operands[PATCH_ARRAY];
    const bool transposed = op->attributes[PATCH_TRANSPOSED];
    const int height = array->type.shape[transposed], width = array->type.shape[!transposed];
    const int down = (int)op->attributes[PATCH_ROWS] / height;
    for (int item = 0; item < array->type.items; item++) {
        for (int i = 0; i < height * width; i++) {
            const int row = i / width, column = i % width;
            const Access access = access_in(patch, item % down * height + row, item / down * width + column,
                                            element_bytes(array->type.element));
            *element_in(machine, lanes, array, item, transposed ? column : row, transposed ? row : column) =
                access.bytes ? scalar_read(array->type.element, races_read(machine, &patch->actor, &access)) : 0;
        }
    }
}

static void write_patch(Machine *machine, Thread *lanes, const Patch *patch) {
    const Value *array = patch->step->op->operands[PATCH_ARRAY];
    for (int row = 0; row < array->type.items; row++) {
        for (int lane = 0; lane < machine->subgroup_size; lane++) {
            const Access access = access_in(patch, row, lane, element_bytes(array->type.element));
            uint8_t bytes[sizeof(Scalar)];
            scalar_write(array->type.element, bytes, interp_value(machine, lanes[lane].registers, array)[row]);
            if (access.bytes)
                races_write(machine, &patch->actor, &access, bytes);
        }
    }
}

/* A prefetch changes nothing, but a device may fault on one outside its memory. A line lies within one page, so it may
 * start before its buffer does. */
static void prefetch_patch(Machine *machine, const Patch *patch) {
    for (int row = 0; row < patch->step->op->attributes[PATCH_ROWS]; row++) {
        const Access last = access_in(patch, row, PATCH_LINE_BYTES / WORD_BYTES - 1, WORD_BYTES);
        if (last.bytes)
            interp_locate(machine, &last);
    }
}

void patches_access(Machine *machine, Thread *lanes, const Step *step) {
    const Patch patch = open_patch(machine, lanes, step);
    switch (step->op->opcode) {
    case OP_PATCH_READ: read_patch(machine, lanes, &patch); break;
    case OP_PATCH_WRITE: write_patch(machine, lanes, &patch); break;
    default: prefetch_patch(machine, &patch); break;
    }
}
