/* Places shared tiles, largest first, each at the lowest offset that is free for as long as it lives. What does not
 * fit goes to the block's scratch memory on the device, where it is slower and still right. Swizzled operands cannot go
 * there, so they come before all else, with the lasting ones first; earlier passes have left room for them. If
 * rings leave gaps that spoil that, they go above the other lasting ones. What earlier passes have placed themselves
 * lies below the function's shared_bytes.
 *
 * All the names of a carried tile share one place. What a loop yields is made in that place too, when the tile that it
 * replaces is no longer needed. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/mapped/layouts.h"
#include "passes/mapped/squares.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    Placement *placement;
    int64_t bytes;
    Span span;
    int order, priority;
    bool lasts; /* it is an operand that outlives one run of one dot */
    bool is_ring;
} Buffer;

typedef struct {
    const Job *job;
    Function *function;
    Liveness liveness;
    VEC(Buffer *) buffers;
    bool on_squares;
    Buffer **of;  /* by id */
    bool *turned; /* by id: some reader takes vectors across its rows */
    bool *viewed; /* by id: some reader takes its elements at other coordinates */
} Allocating;

static void assign(Allocating *allocating, Value *value, Buffer *buffer) {
    const Span span = allocating->liveness.spans[value->id];
    allocating->of[value->id] = buffer;
    value->placement = buffer->placement;
    buffer->span = (Span){MIN(buffer->span.first, span.first), MAX(buffer->span.last, span.last)};
}

static Buffer *new_buffer(Allocating *allocating, Placement placement, int64_t slots) {
    Context *context = allocating->job->context;
    Buffer *buffer = NEW(context, Buffer);
    *buffer = (Buffer){context_copy(context, &placement, sizeof placement),
                       placement.bytes * slots,
                       {INT32_MAX, 0},
                       .order = allocating->buffers.count};
    VEC_PUSH(context, &allocating->buffers, buffer);
    return buffer;
}

static void place_dot_operand(Allocating *allocating, const Op *dot, int operand) {
    Value *tile = stored_operand(dot, operand);
    const Op *await = ir_made_by(tile, OP_AWAIT);
    Value *owner = await ? await->operands[1] : tile;
    if (tile->home != HOME_SHARED || ir_made_by(tile, OP_RECEIVE))
        return;
    if (allocating->of[owner->id]) {
        allocating->of[owner->id]->lasts = true;
        return;
    }
    const Placement placement = dot_operand_placement(allocating->job, dot, operand, layout_fast_axis(tile->layout));
    assign(allocating, owner, new_buffer(allocating, placement, await ? owner->op->attributes[0] : 1));
    allocating->of[owner->id]->lasts = owner->region != dot->parent;
    allocating->of[owner->id]->is_ring = await != NULL;
}

/* Each subgroup passes one matrix at a time through a strip of its own. */
static void place_strips(Allocating *allocating, const Op *move, int at) {
    const Function *function = allocating->function;
    Value *tile = move->results[0];
    const AxisLayout *axes = tile->layout->axes;
    const int32_t shape[] = {function->threads / function->subgroup_size * axes[0].lanes,
                             axes[1].lanes * axes[1].vector};
    Buffer *buffer = new_buffer(
        allocating, placement_for(allocating->job->target, type_tile(tile->type.element, 2, shape), 1, 1), 1);
    buffer->span = (Span){at, at};
    tile->placement = buffer->placement;
}

static bool needs_strips(const Op *op) {
    return op->opcode == OP_MOVE && !ir_splat_of(op->operands[0]) &&
           (op->results[0]->home == HOME_MATRICES || op->operands[0]->home == HOME_MATRICES);
}

static void place_carried(Allocating *allocating, const Op *op, int index) {
    Buffer *buffer = allocating->of[op->results[index]->id];
    for (int r = 0; op->opcode != OP_IF && r < op->region_count; r++)
        assign(allocating, op->regions[r]->parameters.items[index + (op->opcode == OP_FOR)], buffer);
    if (op->opcode != OP_FOR)
        return;
    const Value *old = op->regions[0]->parameters.items[index + 1];
    Value *next = op->regions[0]->last->operands[index];
    const Span *spans = allocating->liveness.spans;
    /* The operation that makes it may still read the old tile, if it reads each chunk just before it writes that chunk.
     */
    const bool in_step = !allocating->viewed[old->id] && next->op && next->op->result_count == 1;
    if (next->region == old->region && !allocating->of[next->id] &&
        spans[old->id].last + !in_step <= spans[next->id].first)
        assign(allocating, next, buffer);
}

static void note_turned(Allocating *allocating, const Op *op) {
    const Layout *layout = op->layout ? op->layout : op->result_count ? op->results[0]->layout : NULL;
    for (int i = 0; layout && layout->rank == 2 && layout_vector(layout) > 1 && !is_view(op) && i < op->operand_count;
         i++) {
        const Value *tile = op->operands[i];
        allocating->turned[tile->id] |= tile->home == HOME_SHARED && tile->type.rank == 2 &&
                                        ir_made_by(tile, OP_MOVE) &&
                                        layout_fast_axis(tile->layout) != layout_fast_axis(layout);
    }
}

static Placement place_plainly(const Allocating *allocating, const Value *tile) {
    const int axis = layout_fast_axis(tile->layout);
    return allocating->turned[tile->id] && allocating->job->target->max_threads > 1
               ? placement_for_turning(tile->type, axis)
               : placement_for(allocating->job->target, tile->type, axis, 1);
}

static void collect(Allocating *allocating) {
    const Liveness *liveness = &allocating->liveness;
    for (int at = liveness->positions.count - 1; at >= 0; at--) {
        const Op *op = liveness->positions.items[at].op;
        for (int i = 0; is_deferred(op) && i < op->operand_count; i++)
            allocating->viewed[op->operands[i]->id] |= allocating->viewed[op->results[0]->id];
        note_turned(allocating, op);
        if (is_view(op))
            allocating->viewed[op->operands[0]->id] = true;
        for (int i = DOT_A; op->opcode == OP_DOT && allocating->job->target->max_threads > 1 && i <= DOT_B; i++)
            place_dot_operand(allocating, op, i);
    }
    for (int at = 0; at < liveness->positions.count; at++) {
        const Op *op = liveness->positions.items[at].op;
        if (needs_strips(op))
            place_strips(allocating, op, at);
        /* Nothing else is swizzled then, so they come to lie at the start. */
        if (allocating->on_squares && has_strips(op)) {
            const Placement strips = {.bytes = (int32_t)all_strips_bytes(allocating->function),
                                      .swizzle = WIDEST_SWIZZLE};
            new_buffer(allocating, strips, 1)->span = (Span){at, at};
        }
        for (int i = 0; i < op->result_count; i++) {
            Value *tile = op->results[i];
            if (tile->home != HOME_SHARED || op->opcode == OP_RECEIVE)
                continue;
            Buffer *buffer = allocating->of[(op->opcode == OP_AWAIT ? op->operands[1] : tile)->id];
            if (!buffer)
                buffer = new_buffer(allocating, place_plainly(allocating, tile), 1);
            assign(allocating, tile, buffer);
            if (allocating->function->spread) /* other blocks write it in their own time */
                buffer->span = (Span){0, liveness->positions.count};
            if (ir_ops[op->opcode].effect == EFFECT_REGIONS)
                place_carried(allocating, op, i);
        }
    }
}

static int priority(const Buffer *buffer, bool rings_above) {
    return buffer->placement->swizzle ? 1 + buffer->lasts + (rings_above && buffer->lasts && !buffer->is_ring) : 0;
}

static int by_size(const void *a, const void *b) {
    const Buffer *x = *(Buffer *const *)a;
    const Buffer *y = *(Buffer *const *)b;
    if (x->priority != y->priority)
        return y->priority - x->priority;
    return x->bytes != y->bytes ? (x->bytes < y->bytes) - (x->bytes > y->bytes) : x->order - y->order;
}

/* The lowest offset at which the buffer meets none of those placed before it. */
static int64_t first_fit(Buffer *const *placed, int count, const Buffer *buffer, int64_t offset, bool in_scratch) {
    for (bool moved = true; moved;) {
        moved = false;
        for (int i = 0; i < count; i++) {
            const Buffer *other = placed[i];
            const int64_t start = other->placement->offset_bytes;
            if (other->placement->in_scratch == in_scratch && other->span.first <= buffer->span.last &&
                buffer->span.first <= other->span.last && start < offset + buffer->bytes &&
                offset < start + other->bytes) {
                offset = start + other->bytes;
                moved = true;
            }
        }
    }
    return offset;
}

/* Returns false, and leaves the function's sizes as they are, if a swizzled buffer does not fit. */
static bool place_all(const Allocating *allocating, bool rings_above) {
    const Job *job = allocating->job;
    Function *function = allocating->function;
    Buffer **buffers = allocating->buffers.items;
    if (!buffers)
        return true;
    for (int i = 0; i < allocating->buffers.count; i++)
        buffers[i]->priority = priority(buffers[i], rings_above);
    qsort((void *)buffers, (size_t)allocating->buffers.count, sizeof *buffers, by_size);
    int64_t shared_bytes = function->shared_bytes, scratch_bytes = function->scratch_bytes;
    for (int i = 0; i < allocating->buffers.count; i++) {
        Placement *placement = buffers[i]->placement;
        int64_t offset = first_fit(buffers, i, buffers[i], function->shared_bytes, false);
        placement->in_scratch = offset + buffers[i]->bytes > job->target->shared_bytes;
        if (placement->in_scratch && placement->swizzle)
            return false;
        if (placement->in_scratch)
            offset = first_fit(buffers, i, buffers[i], 0, true);
        if (offset + buffers[i]->bytes > INT32_MAX / 2 || (placement->in_scratch && job->target->max_threads == 1))
            context_fail(job->context, function->location,
                         "this kernel keeps more than 1 GiB of tiles alive at once; use smaller tiles");
        placement->offset_bytes = (int32_t)offset;
        int64_t *total = placement->in_scratch ? &scratch_bytes : &shared_bytes;
        *total = MAX(*total, offset + buffers[i]->bytes);
    }
    function->shared_bytes = shared_bytes;
    function->scratch_bytes = scratch_bytes;
    return true;
}

static bool try_allocating(const Job *job, Function *function) {
    Context *context = job->context;
    Allocating allocating = {job,
                             function,
                             find_liveness(context, function),
                             .of = NEW_ARRAY(context, Buffer *, function->value_count),
                             .turned = NEW_ARRAY(context, bool, function->value_count),
                             .viewed = NEW_ARRAY(context, bool, function->value_count)};
    const KernelSizes sizes = kernel_sizes(job, function);
    allocating.on_squares = has_squares(&sizes);
    collect(&allocating);
    return place_all(&allocating, false) || place_all(&allocating, true);
}

bool can_allocate(const Job *job, const Function *function) {
    return try_allocating(job, copy_kernel(job->context, function, 0, NULL));
}

Function *allocate(const Job *job, Function *function) {
    const bool fits = try_allocating(job, function);
    assert(fits);
    (void)fits;
    return function;
}
