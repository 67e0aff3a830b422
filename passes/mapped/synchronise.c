/* A program's accesses take effect in source order, though different threads make them. This walks the kernel with
 * the accesses made since the last barrier, and puts a barrier before any operation that might touch the same bytes
 * when either of the two writes. A loop is walked again with what its own end leaves pending. */
#include "ir/builder.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/facts.h"
#include "passes/common/liveness.h"
#include "passes/mapped/channels.h"
#include "passes/mapped/squares.h"
#include "passes/pass.h"

typedef enum { SPACE_SHARED, SPACE_SCRATCH, SPACE_GLOBAL, SPACE_FENCE } Space;

typedef struct {
    Space space; /* a fence orders all of device memory, for other programs' sake */
    bool writes;
    int64_t start, end;
    int base;
    const Value *ring; /* set while the slot's place in the ring is known to turn with the loop */
} Touch;

typedef VEC(Touch) Touches;

typedef struct {
    const Job *job;
    Function *function;
    const Fact *facts;
    const Op **visited;     /* by id: the last operation whose reads took this value in */
    Map touches, loop_ends; /* by operation */
    bool on_squares;
} Ordering;

static bool same_touch(const Touch *a, const Touch *b) {
    return a->space == b->space && a->writes == b->writes && a->start == b->start && a->end == b->end &&
           a->base == b->base && a->ring == b->ring;
}

/* Returns whether it was new. */
static bool add(Ordering *ordering, Touches *touches, Touch touch) {
    for (int i = 0; i < touches->count; i++)
        if (same_touch(&touches->items[i], &touch))
            return false;
    VEC_PUSH(ordering->job->context, touches, touch);
    return true;
}

static bool add_all(Ordering *ordering, Touches *touches, const Touches *more) {
    bool grew = false;
    for (int i = 0; i < more->count; i++)
        grew |= add(ordering, touches, more->items[i]);
    return grew;
}

static Touch touch_tile(const Value *tile, bool writes) {
    const Placement *placement = tile->placement;
    const Value *ring = ir_made_by(tile, OP_AWAIT) ? tile->op->operands[1] : ir_made_by(tile, OP_RING) ? tile : NULL;
    const int64_t slots = ring ? ring->op->attributes[0] : 1;
    return (Touch){placement->in_scratch ? SPACE_SCRATCH : SPACE_SHARED, writes, placement->offset_bytes,
                   placement->offset_bytes + placement->bytes * slots, .ring = slots > 1 ? ring : NULL};
}

static Touch touch_global(const Ordering *ordering, const Op *access) {
    const bool fences = access->opcode == OP_ATOMIC && !access->attributes[1];
    return (Touch){fences ? SPACE_FENCE : SPACE_GLOBAL, writes_memory(access),
                   .base = ordering->facts[access->operands[0]->id].base};
}

static void collect_reads(Ordering *ordering, const Op *reader, const Value *value, Touches *touches) {
    if (!value->type.rank || ordering->visited[value->id] == reader)
        return;
    ordering->visited[value->id] = reader;
    if (value->home == HOME_SHARED && !ir_made_by(value, OP_RING))
        add(ordering, touches, touch_tile(value, false));
    if (value->home != HOME_COMPUTED)
        return;
    if (value->op->opcode == OP_LOAD)
        add(ordering, touches, touch_global(ordering, value->op));
    for (int i = 0; i < value->op->operand_count; i++)
        collect_reads(ordering, reader, value->op->operands[i], touches);
}

static const Touches *touches_of(Ordering *ordering, const Op *op) {
    void **slot = map_slot(ordering->job->context, &ordering->touches, (const void *)&op, sizeof op);
    if (*slot)
        return *slot;
    Touches *touches = *slot = NEW(ordering->job->context, Touches);
    for (int i = 0; i < op->operand_count; i++)
        collect_reads(ordering, op, op->operands[i], touches);
    if (is_access(op))
        add(ordering, touches, touch_global(ordering, op));
    if (ordering->on_squares && has_strips(op))
        add(ordering, touches, (Touch){SPACE_SHARED, true, 0, all_strips_bytes(ordering->function), .base = 0});
    for (int i = 0; i < op->result_count && op->opcode != OP_RING; i++)
        if (op->results[i]->placement)
            add(ordering, touches, touch_tile(op->results[i], true));
    return touches;
}

static bool conflict(const Ordering *ordering, const Touch *earlier, const Touch *later) {
    /* A spread kernel's shared tiles are ordered by their signals. */
    if ((!earlier->writes && !later->writes) || (ordering->function->spread && later->space == SPACE_SHARED))
        return false;
    if (earlier->space >= SPACE_GLOBAL && later->space >= SPACE_GLOBAL)
        return earlier->space == SPACE_FENCE || later->space == SPACE_FENCE ||
               may_alias(ordering->function, earlier->base, later->base);
    /* An await fills the slot after the one last read, and a barrier has passed since that slot's own last read. */
    if (later->writes && later->ring && later->ring == earlier->ring)
        return false;
    return earlier->space == later->space && earlier->start < later->end && later->start < earlier->end;
}

static void pass_barrier(Touches *pending, const Op *barrier) {
    int kept = 0;
    for (int i = 0; i < pending->count; i++)
        if (pending->items[i].space != SPACE_SHARED && !barrier->attributes[BARRIER_GLOBAL])
            pending->items[kept++] = pending->items[i];
    pending->count = kept;
}

static void order_after(Ordering *ordering, Touches *pending, Op *op, const Touch *touch) {
    for (int i = 0; i < pending->count; i++) {
        if (!conflict(ordering, &pending->items[i], touch))
            continue;
        Op *barrier = op->previous;
        if (!barrier || barrier->opcode != OP_BARRIER) {
            Builder builder = ir_builder(ordering->job->context, ordering->function);
            builder.location = op->location;
            ir_build_before(&builder, op);
            barrier = ir_op(&builder, OP_BARRIER, 0, NULL);
        }
        barrier->attributes[BARRIER_GLOBAL] |= touch->space != SPACE_SHARED;
        pass_barrier(pending, barrier);
        return;
    }
}

static void order_op(Ordering *ordering, Touches *pending, Op *op) {
    const Touches *touches = touches_of(ordering, op);
    const bool async = ordering->job->target->async_copies;
    /* An asynchronous copy writes when it starts; its await only makes that visible to the thread that started it. A
     * copy through registers starts behind the same barrier, which keeps the device's compiler from loading the next
     * tile while the last one still fills the registers. */
    if (op->opcode == OP_COPY_ASYNC) {
        Touch slot = touch_tile(op->operands[1], true);
        slot.ring = NULL;
        order_after(ordering, pending, op, &slot);
    }
    for (int i = 0; i < touches->count && !(async && op->opcode == OP_AWAIT); i++)
        order_after(ordering, pending, op, &touches->items[i]);
    add_all(ordering, pending, touches);
}

static void order_region(Ordering *ordering, Touches *pending, const Region *region);

typedef struct {
    Ordering *ordering;
    Touches *pending;
    Op *loop;
} Entering;

/* One barrier before a loop saves one in each iteration. The rings' own are left to the loop. The loop reads its
 * initial values after that barrier, so those reads stay pending. */
static void order_before_loop(Op *op, void *data) {
    const Entering *entering = data;
    if (op->opcode != OP_DOT)
        return;
    for (int side = DOT_A; side <= DOT_B; side++) {
        const Value *tile = stored_operand(op, side);
        if (tile->home != HOME_SHARED || ir_encloses(entering->loop->regions[0], tile->region))
            continue;
        const Touch read = touch_tile(tile, false);
        order_after(entering->ordering, entering->pending, entering->loop, &read);
    }
}

static void order_loop(Ordering *ordering, Touches *pending, Op *loop) {

    void **slot = map_slot(ordering->job->context, &ordering->loop_ends, (const void *)&loop, sizeof loop);
    Touches *at_end = *slot = *slot ? *slot : NEW(ordering->job->context, Touches);
    for (bool grew = true; grew;) {
        Touches inside = {0};
        add_all(ordering, &inside, pending);
        add_all(ordering, &inside, at_end);
        grew = false;
        for (int r = 0; r < loop->region_count; r++) {
            order_region(ordering, &inside, loop->regions[r]);
            grew |= add_all(ordering, at_end, &inside);
        }
    }
    add_all(ordering, pending, at_end);
    for (int i = 0; i < pending->count; i++)
        pending->items[i].ring = NULL;
}

static void order_region(Ordering *ordering, Touches *pending, const Region *region) {
    IR_EACH_OP (op, region) {
        if (op->opcode == OP_FOR)
            ir_walk(op->regions[0], order_before_loop, &(Entering){ordering, pending, op});
        if (op->opcode == OP_BARRIER)
            pass_barrier(pending, op);
        else if (!is_deferred(op) && op->opcode != OP_RECEIVE)
            order_op(ordering, pending, op);
        if (is_loop(op)) {
            order_loop(ordering, pending, op);
        } else if (op->opcode == OP_IF) {
            Touches other = {0};
            add_all(ordering, &other, pending);
            order_region(ordering, pending, op->regions[0]);
            order_region(ordering, &other, op->regions[1]);
            add_all(ordering, pending, &other);
        }
    }
}

Function *synchronise(const Job *job, Function *function) {
    if (function->threads == 1)
        return function;
    Ordering ordering = {job, function, find_facts(job->context, function),
                         .visited = NEW_ARRAY(job->context, const Op *, function->value_count)};
    const KernelSizes sizes = kernel_sizes(job, function);
    ordering.on_squares = has_squares(&sizes);
    Touches pending = {0};
    order_region(&ordering, &pending, function->body);
    if (has_producers(function)) {
        /* The block goes on to another program, with the same shared and scratch memory. */
        Touches own = {0};
        for (int i = 0; i < pending.count; i++)
            if (pending.items[i].space < SPACE_GLOBAL)
                add(&ordering, &own, pending.items[i]);
        order_region(&ordering, &own, function->body);
    }
    return function;
}
