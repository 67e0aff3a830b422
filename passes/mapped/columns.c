/* Feeds a matrix unit that gives each lane a column of its sums.
 *
 * Where the device has patches, an operand that is a box goes from device memory straight to the registers of each
 * subgroup that needs it, so a loop of such dots has no barrier. Any other operand waits in shared memory, laid out so
 * that one access reads a whole matrix as the unit takes it: A by rows, and B with a word of K for each column. */
#include "passes/mapped/columns.h"

#include "passes/common/liveness.h"
#include "passes/plan/boxes.h"

enum { WORD_BYTES = 4 };

bool dot_is_in_columns(const Job *job, const Op *op) {
    return dot_is_open(job, op) && dot_matrix(job, op)->unit == UNIT_COLUMNS;
}

bool is_crowded_by_columns(const Job *job, const KernelSizes *sizes) {
    return sizes->count > 1 && sizes->open_matrix && sizes->open_matrix->unit == UNIT_COLUMNS && !job->target->patches;
}

const Target *target_for_kernel(const Job *job, Function *kernel) {
    const Target *offered = job->target;
    if (!offered->subgroup_sizes)
        return offered;
    const MatrixShape *matrix = kernel_sizes(job, kernel).open_matrix;
    Target *target = context_copy(job->context, offered, sizeof *offered);
    if (matrix)
        target->subgroup_size = matrix->n;
    else if (job->knobs.lanes & offered->subgroup_sizes && job->knobs.lanes == power_of_two_above(job->knobs.lanes))
        target->subgroup_size = job->knobs.lanes;
    target->max_threads = MIN(offered->max_threads, offered->max_subgroups * target->subgroup_size);
    /* Wider subgroups divide the same registers among more lanes. */
    if (!matrix && target->subgroup_size > offered->subgroup_size)
        target->thread_registers /= target->subgroup_size / offered->subgroup_size;
    target->doubles_registers &= job->knobs.registers ? job->knobs.registers != KNOB_OFF : matrix != NULL;
    target->thread_registers <<= target->doubles_registers;
    return target;
}

/* A patch of A has rows along K. B's may run either way. */
static bool suits_patches(int side, int axis) {
    return side == DOT_B || axis == 1;
}

Placement placement_for_columns(const Target *target, const MatrixShape *matrix, Type type, int side, int axis) {
    if (side == DOT_B && axis == 0)
        return placement_for(target, type, axis, 1);
    const int bytes = element_bytes(type.element);
    Placement placement = {.strides = {side == DOT_A ? matrix->k : matrix->n, side == DOT_A ? 1 : WORD_BYTES / bytes},
                           .in_slabs = true};
    placement.bytes = (int32_t)round_up(type.shape[1] / placement.strides[0] * plain_slab_bytes(&placement, type),
                                        PLACEMENT_ALIGN_BYTES);
    return placement;
}

/* Gives each thread whole words of B's columns, if it has whole rows to spare. */
static void pair_rows(const Job *job, Value *staged) {
    const Layout *layout = staged->layout;
    const int rows = WORD_BYTES / element_bytes(staged->type.element);
    AxisLayout along = layout->axes[0];
    if (!load_behind(staged->op->operands[0]) || layout->axes[1].vector == 1 || along.lanes > 1 ||
        along.repeats % rows || axis_is_padded(&along, staged->type.shape[0]))
        return;
    along.adjacent_bits = trailing_zeros((uint64_t)rows);
    staged->layout = layout_with_axis(job->context, layout, 0, along);
}

/* The view of a box that the dot at this position can read in place of its staged operand, or NULL. */
static Value *patches_for(Function *function, const Fact *facts, const Liveness *liveness, int at, int side) {
    const Op *dot = liveness->positions.items[at].op;
    const Op *move = dot->operands[side]->op;
    const Op *load = load_behind(move->operands[0]);
    if (!load || move->parent != dot->parent)
        return NULL;
    Span span = liveness->spans[load->results[0]->id];
    span.last = MAX(span.last, at);
    for (int axis = 0; axis < 2; axis++)
        if (box_behind(move->operands[0], axis) && suits_patches(side, axis) &&
            !load_may_change(function, facts, liveness, load, span))
            return move->operands[0];
    return NULL;
}

Function *feed_columns(const Job *job, Function *function) {
    const MatrixShape *matrix = kernel_sizes(job, function).open_matrix;
    if (!matrix || matrix->unit != UNIT_COLUMNS)
        return function;
    const Fact *facts = find_facts(job->context, function);
    const Liveness liveness = find_liveness(job->context, function);
    for (int at = 0; at < liveness.positions.count; at++) {
        Op *dot = liveness.positions.items[at].op;
        for (int side = DOT_A; dot_is_in_columns(job, dot) && side <= DOT_B; side++) {
            if (dot->operands[side]->home != HOME_SHARED)
                continue;
            Value *view = job->target->patches ? patches_for(function, facts, &liveness, at, side) : NULL;
            if (view)
                dot->operands[side] = view;
            else if (side == DOT_B)
                pair_rows(job, dot->operands[side]);
        }
    }
    remove_dead_code(job->context, function);
    return function;
}
