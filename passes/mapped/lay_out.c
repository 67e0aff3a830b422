/* From the tile level to the mapped level.
 *
 * After homes and groups are chosen, one walk gives each operation its layout and makes its operands fit. A tile in
 * registers, or computed from one, is bound: it can be read only in its own layout. Any other tile can be read at any
 * coordinates. So the one way to change a layout is a move to shared memory. During the walk, a computed tile has a
 * layout exactly if it is bound. */
#include "ir/rewrite.h"
#include "passes/common/editing.h"
#include "passes/common/facts.h"
#include "passes/common/liveness.h"
#include "passes/mapped/columns.h"
#include "passes/mapped/groups.h"
#include "passes/mapped/homes.h"
#include "passes/mapped/layouts.h"
#include "passes/mapped/residents.h"
#include "passes/mapped/spread.h"
#include "passes/mapped/squares.h"
#include "passes/plan/boxes.h"

/* Elements of the largest dot's result for each thread, and the fewest warps that hide its waits. */
enum { DOT_SHARE = 64, DOT_WARPS = 4, LEAST_DOT_SHARE = 8 };
enum { LOOP_SHARE = 8, WAITING_SHARE = 4, WAITING_THREADS = 128, MOST_WAITING_THREADS = 256 };

/* In columns, a lone dot of two boxes needs few registers for addresses, and a subgroup with more sums reads less for
 * each. */
static bool has_registers_to_spare(const KernelSizes *sizes) {
    bool spare = sizes->count == 1 && sizes->open_matrix && sizes->open_matrix->unit == UNIT_COLUMNS;
    for (int side = DOT_A; spare && side <= DOT_B; side++)
        spare = box_behind(sizes->largest->operands[side], 0) || box_behind(sizes->largest->operands[side], 1);
    return spare;
}

/* Without dots. */
static int64_t threads_for_tiles(const Function *function, const KernelSizes *sizes) {
    const int64_t threads = sizes->largest_tile / thread_share(sizes);
    /* More threads end the last programs sooner, and leave fewer rows in the caches for a second pass. */
    if (streams_a_row(function, sizes))
        return MAX(threads, MIN(sizes->largest_tile / LOOP_SHARE, LOOP_THREADS));
    /* Each single element takes a register of its own until it has come, which leaves a core few such threads. */
    if (sizes->reduces && !sizes->reduces_rows && sizes->loads_elements && threads <= LOOP_THREADS)
        return 2 * threads;
    /* A thread with several rows uses what is broadcast along them several times. */
    if (sizes->loop_reduces && sizes->reduces_rows && threads > WAITING_THREADS)
        return threads / 2;
    /* A search or an update is a chain of waits, which only other warps hide. */
    return sizes->waits ? MAX(threads, MIN(sizes->largest_tile / WAITING_SHARE, MOST_WAITING_THREADS)) : threads;
}

static int choose_threads(const Job *job, const Function *function, const KernelSizes *sizes) {
    const Target *target = job->target;
    int64_t threads = threads_for_tiles(function, sizes);
    /* The largest blocks leave a thread few registers, and a core no other block to run. */
    if (threads == target->max_threads && !sizes->reduces)
        threads /= 2;
    if (sizes->largest) {
        const bool has_few_warps = has_registers_to_spare(sizes) || squares_residents(job, sizes) > 1;
        const int share = MIN(has_few_warps ? MOST_FRAGMENT_SHARE : DOT_SHARE, (target->thread_registers + 1) / 2);
        const int64_t sums = type_count(sizes->largest->results[0]->type);
        /* Threads that multiply by themselves must have enough sums to use each element that they read a few times. */
        const int64_t most_useful =
            dot_matrix(job, sizes->largest) ? INT32_MAX : MAX(sums / LEAST_DOT_SHARE, threads / 2);
        threads = MAX(sums / share, MIN((int64_t)DOT_WARPS * target->subgroup_size, most_useful));
        threads = MIN(threads, target->block_registers / target->thread_registers);
        /* Where several dots' sums are in columns, a subgroup gets the fewest rows, and fewer sums if it stages. */
        if (sizes->count > 1 && dot_is_in_columns(job, sizes->largest))
            threads = MAX(threads << !target->patches,
                          dot_sizes(sizes->largest).m / sizes->open_matrix->m * target->subgroup_size);
        /* A second crew multiplies while the first is busy with other work. */
        const MatrixShape *matrix = dot_matrix(job, sizes->largest);
        if (dot_is_on_crews(job, sizes->largest) && dot_sizes(sizes->largest).m > matrix->m)
            threads = (int64_t)MOST_FRAGMENT_WARPS * target->subgroup_size;
    }
    if (job->knobs.warps)
        threads = (int64_t)job->knobs.warps * target->subgroup_size;
    if (sizes->fragment_warps)
        threads = MIN(MAX(threads, (int64_t)sizes->fragment_warps * target->subgroup_size),
                      (int64_t)most_warps(sizes->open_matrix) * target->subgroup_size);
    /* Where the device's subgroups may be larger than the target's, a block must still fill one. */
    const int fewest = target->exact_subgroups ? target->subgroup_size : 64;
    return (int)MIN(power_of_two_above(MAX(threads, fewest)), target->max_threads);
}

typedef struct {
    const Job *job;
    Function *function;
    Builder builder;
    Groups *groups;
    Map moves;            /* by a value's id and a home, its copy there */
    uint32_t value_count; /* before the walk */
    bool borrows_strips;  /* they have no memory of their own, and take what the loops have left */
    bool uses_strips;
} Mapping;

static bool is_bound(const Value *value) {
    return value->layout && value->home != HOME_SHARED;
}

static Value *move(Mapping *mapping, Value *tile, Home home, const Layout *layout) {
    Value *moved = ir_unary(&mapping->builder, OP_MOVE, tile);
    moved->home = home;
    moved->layout = layout;
    return moved;
}

/* The tile's one copy in another home, made as soon as the tile exists. */
static Value *copy_in(Mapping *mapping, Value *tile, Home home) {
    const uint32_t key[] = {tile->id, home};
    void **copy = map_slot(mapping->job->context, &mapping->moves, key, sizeof key);
    if (!*copy) {
        ir_build_before(&mapping->builder, tile->op ? tile->op->next : tile->region->first);
        *copy = move(mapping, tile, home, tile->layout);
    }
    return *copy;
}

/* The tile in a form that can be read in the layout or, if that is NULL, anywhere. */
static Value *readable(Mapping *mapping, Value *tile, const Layout *layout) {
    if (tile->home == HOME_MATRICES)
        tile = copy_in(mapping, tile, HOME_REGISTERS);
    if (!is_bound(tile) || (layout && layout_equal(layout, tile->layout)))
        return tile;
    return copy_in(mapping, tile, HOME_SHARED);
}

static void fit_operands(Mapping *mapping, Op *op, const Layout *layout) {
    for (int i = 0; i < op->operand_count; i++)
        op->operands[i] = readable(mapping, op->operands[i], layout);
}

/* Makes an operand ready to be stored where `like` is. With `fresh` it is stored first in a place of its own, so that
 * what a loop yields cannot be overwritten while it is still being computed. */
static void fit_to(Mapping *mapping, Op *op, int operand, const Value *like, bool fresh) {
    Value *tile = op->operands[operand];
    if (!like->type.rank)
        return;
    const bool same =
        tile->home == like->home && (like->home == HOME_SHARED || layout_equal(tile->layout, like->layout));
    if (same && (!fresh || tile->op))
        return;
    tile = readable(mapping, tile, like->layout);
    ir_build_before(&mapping->builder, op);
    op->operands[operand] = fresh || like->home == HOME_MATRICES ? move(mapping, tile, like->home, like->layout) : tile;
}

static void settle(Op *op, const Layout *layout) {
    Value *result = op->results[0];
    bool bound = false;
    for (int i = 0; i < op->operand_count; i++)
        bound |= is_bound(op->operands[i]);
    if (result->type.rank && (bound || result->home != HOME_COMPUTED))
        result->layout = layout;
}

/* Whether several warps would each load the same few elements one by one. It is quicker to load each once, and to hand
 * them round in shared memory. */
static bool is_gathered_by_many(const Function *function, const Op *op, const Layout *layout) {
    return op->opcode == OP_LOAD && !is_deferred(op) && op->attributes[ACCESS_RUN] < 2 && layout_vector(layout) > 2 &&
           layout_copy_bits(function, layout) >= function->subgroup_size &&
           type_count(op->results[0]->type) <= function->threads && is_in_loop(op);
}

/* An access walks its group's layout, unless that would scatter its neighbouring addresses. */
static const Layout *layout_to_access(Mapping *mapping, const Op *op, const Layout *group) {
    const Type type = op->operands[0]->type;
    const int axis = (int)op->attributes[ACCESS_AXIS];
    const bool crosswise =
        op->attributes[ACCESS_RUN] && layout_fast_axis(group) != axis && type_count(type) > type.shape[axis];
    if (is_gathered_by_many(mapping->function, op, group))
        return layout_blocked(mapping->job->context, mapping->function, type, layout_fast_axis(group), 1);
    return crosswise && !is_deferred(op) ? access_layout(mapping->groups, op) : group;
}

static void map_atomic(Mapping *mapping, Op *op) {
    Value *old = op->results[0];
    const Layout *group = group_layout(mapping->groups, old);
    /* A thread's vector would have each instruction update a part of every sector. */
    const bool scatters = mapping->function->threads > 1 && layout_vector(group) > 2;
    op->layout = scatters
                     ? layout_blocked(mapping->job->context, mapping->function, old->type, layout_fast_axis(group), 1)
                     : group;
    fit_operands(mapping, op, op->layout);
    if (old->home == HOME_COMPUTED)
        return;
    /* Of the threads that hold an element, only one has done the update. */
    old->layout = op->layout;
    if (scatters ||
        layout_chunks(op->layout) * layout_vector(op->layout) * mapping->function->threads != type_count(old->type) ||
        layout_copy_bits(mapping->function, op->layout))
        old->home = HOME_SHARED;
}

/* Each warp reduces its own part into shared memory, and then every warp reduces those parts. A warp that holds only
 * padding has no part. */
static void split_reduce(Mapping *mapping, Op *op) {
    Context *context = mapping->job->context;
    const int axis = (int)op->attributes[REDUCE_AXIS];
    const AxisLayout along = op->layout->axes[axis];
    ir_build_before(&mapping->builder, op);
    Rewriter rewriter = rewrite_into(mapping->builder, mapping->function);
    rewrite_copy(&rewriter, op);
    Op *partial = op->previous;
    partial->attributes[REDUCE_PARTIAL] = 1;
    for (int i = 0; i < op->operand_count; i++) {
        Value *parts = op->operands[i] = partial->results[i];
        parts->type = partial->operands[i]->type;
        parts->type.shape[axis] = axis_busy_warps(&along, parts->type.shape[axis]);
        parts->home = HOME_SHARED;
        parts->layout =
            layout_with_axis(context, op->layout, axis, (AxisLayout){1, 1, 1, along.warps, along.warp_stride, 1, 0});
    }
    const int lanes = MIN(along.lanes, along.warps);
    op->layout = layout_with_axis(context, op->layout, axis,
                                  (AxisLayout){1, lanes, along.lane_stride, 1, 1, along.warps / lanes, 0});
}

static void map_reduce(Mapping *mapping, Op *op, const Layout *layout) {
    const int axis = (int)op->attributes[REDUCE_AXIS];
    op->layout = layout;
    fit_operands(mapping, op, layout);
    if (layout->axes[axis].warps > 1)
        split_reduce(mapping, op);
    for (int i = 0; i < op->result_count && layout->rank > 1; i++)
        op->results[i]->layout = layout_without_axis(mapping->job->context, layout, axis);
}

static void map_view(Mapping *mapping, Op *op) {
    const Layout *layout = group_layout(mapping->groups, op->results[0]);
    const Layout *source =
        op->opcode == OP_BROADCAST ? layout_before_broadcast(mapping->job->context, layout, op) : NULL;
    op->operands[0] = readable(mapping, op->operands[0], source);
    if (op->opcode == OP_GATHER)
        op->operands[1] = readable(mapping, op->operands[1], layout);
    settle(op, layout);
}

/* Gives dots their homes and layouts, and lets a loop carry in matrices what one of its dots yields in them. */
static void map_carried(Mapping *mapping, const Region *region) {
    IR_EACH_OP (op, region) {
        for (int r = 0; r < op->region_count; r++)
            map_carried(mapping, op->regions[r]);
        if (op->opcode == OP_DOT) {
            op->results[0]->layout = dot_layout(mapping->groups, op);
            if (dot_matrix(mapping->job, op) && !dot_is_open(mapping->job, op))
                op->results[0]->home = HOME_MATRICES;
        }
        for (int i = 0; ir_ops[op->opcode].effect == EFFECT_REGIONS && i < op->result_count; i++) {
            Value *result = op->results[i];
            const Value *yielded = op->regions[op->opcode == OP_WHILE]->last->operands[i];
            if (!result->type.rank)
                continue;
            const bool in_matrices = yielded->home == HOME_MATRICES;
            result->home = in_matrices ? HOME_MATRICES : result->home;
            result->layout = in_matrices ? yielded->layout : group_layout(mapping->groups, result);
            for (int r = 0; op->opcode != OP_IF && r < op->region_count; r++) {
                Value *parameter = op->regions[r]->parameters.items[i + (op->opcode == OP_FOR)];
                parameter->home = result->home;
                parameter->layout = result->layout;
            }
        }
    }
}

static void map_yield(Mapping *mapping, Op *yield) {
    const Op *owner = yield->parent->owner;
    if (!owner || ir_ops[owner->opcode].effect != EFFECT_REGIONS ||
        (owner->opcode == OP_WHILE && yield->parent == owner->regions[0]))
        return;
    for (int i = 0; i < yield->operand_count; i++)
        fit_to(mapping, yield, i, owner->results[i], owner->opcode != OP_IF);
}

/* A thread that gathers whole rows writes them in vectors. That would spill without start_reads (lanes/batches.c). */
static const Layout *with_vectors_along_rows(const Job *job, const Layout *layout, Type type) {
    const int vector = job->target->vector_bytes / element_bytes(type.element);
    if (layout->rank != 2 || layout_vector(layout) > 1 || layout->axes[1].repeats != type.shape[1] ||
        type.shape[1] % vector)
        return layout;
    return layout_with_axis(job->context, layout, 1, (AxisLayout){vector, 1, 1, 1, 1, type.shape[1] / vector, 0});
}

static void map_staging(Mapping *mapping, Op *op) {
    Value *source = op->operands[0];
    const Layout *layout = is_bound(source) ? source->layout : coalesced_layout(mapping->groups, source);
    if (!is_bound(source) && mapping->job->target->schedules_reads)
        layout = with_vectors_along_rows(mapping->job, layout, source->type);
    fit_operands(mapping, op, layout);
    op->results[0]->layout = layout;
}

/* A lane's share of fragments is two elements of a row, so they are stored through strips that make longer runs. */
static void map_store(Mapping *mapping, Op *op) {
    op->layout = layout_to_access(mapping, op, operands_layout(mapping->groups, op));
    fit_operands(mapping, op, op->layout);
    const bool has_room = mapping->function->shared_bytes || (mapping->borrows_strips && !is_in_loop(op));
    if (!has_room || !op->attributes[ACCESS_RUN] || !layout_is_fragments(op->layout) ||
        op->attributes[ACCESS_AXIS] != 1)
        return;
    bool suits = can_swizzle(strip_type(op->layout, op->operands[STORE_VALUE]->type.element), 1);
    for (int i = 0; i < op->operand_count; i++)
        suits &= i == STORE_VALUE || !is_bound(op->operands[i]);
    op->attributes[STORE_STRIPS] = suits;
    mapping->uses_strips |= suits;
}

static void map_op(Op *op, void *data) {
    Mapping *mapping = data;
    Groups *groups = mapping->groups;
    mapping->builder.location = op->location;
    if (op->opcode == OP_MOVE && op->results[0]->layout) {
        if (op->results[0]->id < mapping->value_count)
            fit_operands(mapping, op, op->results[0]->layout);
        return;
    }
    switch (op->opcode) {
    case OP_IF:
    case OP_BARRIER: break;
    case OP_FOR:
    case OP_WHILE:
        for (int i = 0; i < op->result_count; i++)
            fit_to(mapping, op, i + (op->opcode == OP_FOR), op->results[i], false);
        break;
    case OP_YIELD: map_yield(mapping, op); break;
    case OP_DOT: fit_to(mapping, op, DOT_C, op->results[0], false); break;
    case OP_MOVE: map_staging(mapping, op); break;
    case OP_REDUCE: map_reduce(mapping, op, operands_layout(groups, op)); break;
    case OP_ATOMIC: map_atomic(mapping, op); break;
    case OP_STORE: map_store(mapping, op); break;
    default:
        if (is_view(op)) {
            map_view(mapping, op);
        } else if (op->results[0]->type.rank) {
            const Layout *layout = group_layout(groups, op->results[0]);
            layout = op->opcode == OP_LOAD ? layout_to_access(mapping, op, layout) : layout;
            fit_operands(mapping, op, layout);
            settle(op, layout);
        }
    }
}

static void forget_computed_layout(Op *op, void *data) {
    (void)data;
    if (is_deferred(op))
        op->results[0]->layout = NULL;
}

Function *lay_out(const Job *job, Function *function) {
    function->level = LEVEL_MAPPED;
    function->subgroup_size = job->target->subgroup_size;
    function->doubles_registers = job->target->doubles_registers;
    const KernelSizes sizes = kernel_sizes(job, function);
    const Spread spread = find_spread(job, function);
    function->spread = spread.blocks;
    function->threads = spread.blocks ? spread.blocks * spread.threads : choose_threads(job, function, &sizes);
    function->resident_blocks = MIN(function->resident_blocks, RESIDENT_THREADS / function->threads);
    if (sizes.fragment_warps && !unit_is_arranged(sizes.open_matrix->unit) &&
        sizes.most_bytes + all_strips_bytes(function) <= job->target->shared_bytes)
        function->shared_bytes = all_strips_bytes(function);
    Mapping mapping = {job, function, ir_builder(job->context, function),
                       .groups = find_groups(job, function, choose_homes(job, function))};
    mapping.value_count = function->value_count;
    mapping.borrows_strips = has_squares(&sizes);
    map_carried(&mapping, function->body);
    ir_walk(function->body, map_op, &mapping);
    ir_walk(function->body, forget_computed_layout, NULL);
    keep_others_resident(job, function, &sizes);
    if (!mapping.uses_strips)
        function->shared_bytes = spread.blocks ? MOST_SPREAD_REDUCTIONS * SIGNAL_BYTES : 0;
    return function;
}
