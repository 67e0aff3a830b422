/* Masks only at edges. A comparison of a coordinate with a bound is true up to some point of a row and false from
 * there, so the loop along a row becomes three: where all such comparisons hold, where some may, and where none does.
 * In the first and the last they are constants, and what is masked off folds away or leaves the loop.
 *
 * Every loop also ends where its tile is no longer needed (demand.h). */
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/lanes/alone/alone.h"
#include "passes/mapped/layouts.h"

typedef enum { INSIDE, EDGE, OUTSIDE, STRETCH_COUNT } Stretch;

typedef struct {
    const Value *tile;
    int axis;
    At at;        /* where the row starts */
    Value *count; /* of the elements that it holds of */
} Comparison;

struct Stretches {
    int axis, width;
    VEC(Comparison) comparisons;
    Value *ends[STRETCH_COUNT]; /* in chunks; NULL for one that is left out */
    Prefetches prefetches;
    Value *streams; /* NULL, or whether whole vectors inside bypass the caches */

    Stretch stretch; /* the one being built */
    Value *first, *repeat;
};

static void note_operation(Op *op, void *data) {
    Lanes *lanes = data;
    lanes->alone->has_dots |= op->opcode == OP_DOT;
    if (writes_memory(op))
        *map_slot(lanes->job->context, &lanes->alone->written, &lanes->facts[op->operands[0]->id].base, sizeof(int)) =
            op;
}

void lanes_begin_alone(Lanes *lanes, Function *mapped) {
    Context *context = lanes->job->context;
    Alone *alone = lanes->alone = NEW(context, Alone);
    alone->affines = (Affines){.context = context, .facts = lanes->facts};
    alone->demands = lanes->job->options->level >= OPTIMISE_VECTORS ? find_demands(&alone->affines, mapped)
                                                                    : NEW_ARRAY(context, Demand, mapped->value_count);
    alone->uses = ir_count_uses(context, mapped);
    ir_walk(mapped->body, note_operation, lanes);
}

bool is_overwritten(const Lanes *lanes, const Op *load) {
    for (int base = BASE_UNKNOWN; base < lanes->mapped->body->parameters.count; base++)
        if (map_find(&lanes->alone->written, &base, sizeof base) &&
            may_alias(lanes->mapped, base, lanes->facts[load->operands[LOAD_POINTER]->id].base))
            return true;
    return false;
}

Value *lanes_limit(Lanes *lanes, const Bound *limit, int64_t most) {
    if (!limit)
        return NULL;
    Moment now = {.lanes = lanes};
    Bound bound = *limit;
    if (!terms_at(&now, &bound.remaining) || (bound.origin.known && !terms_at(&now, &bound.origin)))
        return NULL;
    return ir_cast(lanes->builder, known_within(lanes->builder, bound_build(lanes->builder, bound), most), ELEMENT_I32);
}

static Value *divide(Builder *builder, Value *value, int64_t divisor) {
    if (divisor == power_of_two_above(divisor))
        return ir_binary_with(builder, OP_SHR, value, trailing_zeros((uint64_t)divisor));
    return ir_binary_with(builder, OP_DIV, value, divisor);
}

Value *lanes_divide_up(Lanes *lanes, Value *value, int64_t divisor) {
    return divide(lanes->builder, ir_binary_with(lanes->builder, OP_ADD, value, divisor - 1), divisor);
}

static void limit_walk(Walk *walk, Demand demand) {
    for (int axis = 0; axis < walk->type.rank; axis++)
        walk->limits[axis] = lanes_limit(walk->lanes, demand.limits[axis], IR_MAX_TILE_ELEMENTS);
}

void walk_serves(Walk *walk, const Op *op) {
    Alone *alone = walk->lanes->alone;
    if (!alone)
        return;
    walk->op = op;
    if (!is_view(op)) {
        walk->reads = op->operands;
        walk->read_count = op->operand_count;
    }
    const bool makes_it = op->opcode != OP_STORE && op->opcode != OP_REDUCE;
    limit_walk(walk,
               makes_it ? alone->demands[op->results[0]->id] : demand_of_operands(&alone->affines, alone->demands, op));
}

void walk_fills(Walk *walk, const Value *tile, Value *const *source) {
    if (!walk->lanes->alone)
        return;
    walk->reads = source;
    walk->read_count = 1;
    limit_walk(walk, walk->lanes->alone->demands[tile->id]);
}

bool has_step(Affines *affines, Value *tile, int axis, int64_t wanted) {
    int64_t step;
    if (!wanted && ir_made_by(tile, OP_BROADCAST) && source_axis(tile->op, axis) < 0)
        return true;
    return affine_is_constant(affine_along(affines, affine_of(affines, tile), axis), &step) && step == wanted;
}

static bool is_bound(Affines *affines, const Op *op, int axis) {
    const Element element = op->operand_count ? op->operands[0]->type.element : ELEMENT_I1;
    return (op->opcode == OP_LT || op->opcode == OP_LE) && element_is_integer(element) && element != ELEMENT_U64 &&
           has_step(affines, op->operands[0], axis, 1) && has_step(affines, op->operands[1], axis, 0);
}

static void find_comparisons(Lanes *lanes, Stretches *stretches, Map *seen, Value *tile, const At *at, int axis) {
    Context *context = lanes->job->context;
    const uint32_t key[] = {tile->id, (uint32_t)axis};
    if (axis < 0 || !tile->op || !is_deferred(tile->op) || map_find(seen, key, sizeof key))
        return;
    *map_slot(context, seen, key, sizeof key) = tile;
    const Op *op = tile->op;
    if (is_bound(&lanes->alone->affines, op, axis)) {
        VEC_PUSH(context, &stretches->comparisons, (Comparison){tile, axis, *at, NULL});
    } else if (op->opcode == OP_BROADCAST) {
        const At source = at_source_of(lanes, op, at);
        /* What is the same all along the row is computed here, where the loops will find it. */
        if (source_axis(op, axis) < 0)
            lanes_read(lanes, op->operands[0], &source);
        find_comparisons(lanes, stretches, seen, op->operands[0], &source, source_axis(op, axis));
    } else {
        for (int i = 0; !is_view(op) && i < op->operand_count; i++)
            find_comparisons(lanes, stretches, seen, op->operands[i], at, axis);
    }
}

/* Of how many of the row's first elements the comparison holds. */
static Value *count_true(Lanes *lanes, const Comparison *comparison) {
    Builder *builder = lanes->builder;
    const Op *op = comparison->tile->op;
    Value *start = ir_cast(builder, lanes_read(lanes, op->operands[0], &comparison->at), ELEMENT_I64);
    Value *bound = ir_cast(builder, lanes_read(lanes, op->operands[1], &comparison->at), ELEMENT_I64);
    Value *room = ir_cast(builder, ir_binary(builder, OP_SUB, bound, start), ELEMENT_U64);
    room = ir_cast(builder, ir_binary_with(builder, OP_MIN, room, IR_MAX_TILE_ELEMENTS), ELEMENT_I32);
    return ir_ternary(builder, OP_SELECT, ir_binary(builder, op->opcode, start, bound),
                      ir_binary_with(builder, OP_ADD, room, op->opcode == OP_LE), ir_i32(builder, 0));
}

static void cut_row(const Walk *walk, Stretches *stretches) {
    Lanes *lanes = walk->lanes;
    Builder *builder = lanes->builder;
    At start = walk->at;
    start.axes[stretches->axis] = (Coordinate){.index = ir_i32(builder, 0), .width = 1};
    Map seen = {0};
    for (int i = 0; i < walk->read_count; i++)
        find_comparisons(lanes, stretches, &seen, walk->reads[i], &start, stretches->axis);
    Value *fewest = NULL;
    Value *most = NULL;
    for (int i = 0; i < stretches->comparisons.count; i++) {
        Value *count = stretches->comparisons.items[i].count = count_true(lanes, &stretches->comparisons.items[i]);
        fewest = fewest ? ir_binary(builder, OP_MIN, fewest, count) : count;
        most = most ? ir_binary(builder, OP_MAX, most, count) : count;
    }
    if (!most)
        return;
    Value *end = stretches->ends[OUTSIDE] = stretches->ends[INSIDE];
    stretches->ends[INSIDE] = ir_binary(builder, OP_MIN, divide(builder, fewest, stretches->width), end);
    stretches->ends[EDGE] = ir_binary(builder, OP_MIN, lanes_divide_up(lanes, most, stretches->width), end);
}

Stretches *plan_stretches(const Walk *walk, int axis, bool innermost) {
    Lanes *lanes = walk->lanes;
    const AxisLayout *along = &walk->layout->axes[axis];
    const int level = lanes->job->options->level;
    innermost &= axis == layout_fast_axis(walk->layout) && (!walk->op || walk->skipped < 0 || walk->skipped == axis);
    if (!lanes->alone || (along->repeats == 1 && !innermost) || level < OPTIMISE_VECTORS)
        return NULL;
    Stretches *stretches = NEW(lanes->job->context, Stretches);
    *stretches = (Stretches){axis, along->vector, .first = ir_i32(lanes->builder, 0)};
    Value *end = ir_i32(lanes->builder, 1);
    if (along->repeats > 1)
        end = lanes_late_constant(lanes, &along->repeats, sizeof along->repeats, along->repeats);
    if (along->repeats > 1 && walk->limits[axis])
        end = ir_binary(lanes->builder, OP_MIN, end, lanes_divide_up(lanes, walk->limits[axis], along->vector));
    stretches->ends[INSIDE] = end;
    if (!innermost)
        return stretches;
    cut_row(walk, stretches);
    if (level >= OPTIMISE_SCHEDULES) {
        if (along->repeats > 1)
            stretches->streams = streams_directly(walk, axis, stretches->ends[INSIDE],
                                                  stretches->ends[stretches->ends[EDGE] ? EDGE : INSIDE]);
        stretches->prefetches = plan_prefetches(walk, axis, stretches->streams);
    }
    /* One chunk is not worth three copies. */
    if (along->repeats == 1 && stretches->ends[EDGE]) {
        stretches->stretch = EDGE;
        stretches->ends[EDGE] = end;
        stretches->ends[OUTSIDE] = NULL;
    }
    return stretches;
}

static void prefetch_chunk(Lanes *lanes, const Stretches *stretches) {
    Builder *builder = lanes->builder;
    for (int i = 0; i < stretches->prefetches.count; i++) {
        const Prefetch *row = &stretches->prefetches.items[i];
        const int64_t bytes = (int64_t)stretches->width * row->element_bytes;
        Op *wanted = ir_if(builder, row->wanted);
        /* A masked read waits for all the lines under its vector, whichever elements it takes. */
        (stretches->stretch == EDGE ? prefetch_span : prefetch_bytes)(
            lanes, ir_offset(builder, row->start, stretches->repeat, bytes), bytes);
        ir_end(builder, wanted, 0, NULL);
    }
}

bool stretch_next(Loop *loop) {
    Lanes *lanes = loop->lanes;
    Builder *builder = lanes->builder;
    Stretches *stretches = loop->stretches;
    lanes->alone->stretches = NULL;
    if (loop->op) {
        loop_close(loop);
        stretches->first = stretches->ends[stretches->stretch++];
        if (stretches->stretch == STRETCH_COUNT || !stretches->ends[stretches->stretch])
            return false;
    }
    loop_open(loop, ir_binary(builder, OP_SUB, stretches->ends[stretches->stretch], stretches->first));
    stretches->repeat = loop->index = ir_binary(builder, OP_ADD, loop->index, stretches->first);
    lanes->alone->stretches = stretches;
    if (stretches->stretch != OUTSIDE)
        prefetch_chunk(lanes, stretches);
    return true;
}

Value *stretch_decide(Lanes *lanes, const Value *tile, const At *at) {
    const Stretches *stretches = lanes->alone ? lanes->alone->stretches : NULL;
    for (int i = 0; stretches && i < stretches->comparisons.count; i++) {
        const Comparison *comparison = &stretches->comparisons.items[i];
        bool applies = comparison->tile == tile && at->axes[comparison->axis].width == at_width(at);
        for (int axis = 0; applies && axis < at->rank; axis++)
            applies = axis == comparison->axis ? at->axes[axis].repeat == stretches->repeat
                                               : at->axes[axis].index == comparison->at.axes[axis].index;
        if (applies && stretches->stretch == EDGE)
            return ir_binary(lanes->builder, OP_LT,
                             at_width(at) > 1 ? ir_iota(lanes->builder, at_width(at)) : ir_i32(lanes->builder, 0),
                             ir_binary(lanes->builder, OP_SUB, comparison->count, at->axes[comparison->axis].index));
        if (applies)
            return ir_splat(lanes->builder, ir_bool(lanes->builder, stretches->stretch == INSIDE),
                            type_vector(ELEMENT_I1, at_width(at)));
    }
    return NULL;
}

Value *stretch_streams(const Lanes *lanes, int width) {
    const Stretches *stretches = lanes->alone ? lanes->alone->stretches : NULL;
    return stretches && stretches->stretch == INSIDE && width == stretches->width ? stretches->streams : NULL;
}
