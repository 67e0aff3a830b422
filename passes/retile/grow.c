/* Changes the size of the result tile of a kernel's largest dot: fuses neighbouring programs where the source's tiles
 * are too small for the chip, and cuts them where they are too few.
 *
 * This is legal along a dimension that nothing sums over, if the kernel cannot tell the next program from the elements
 * one tile further on: it uses its place only as place * extent + coordinate. The place is a program_id, or is folded
 * into the first one by a quotient and a remainder, perhaps in bands. Elements past the last program must be masked off
 * already, unless there are none. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/plan/estimate.h"
#include "passes/retile/dimension.h"
#include "passes/retile/distinct.h"
#include "passes/retile/retile.h"

enum {
    PLACES = 4,
    FOLDED = 3,
    BAND = 8,
    DEEPEST = 200,
    SMALLEST = 16,
    LARGEST = 256,
    MOST_REDUCED_ROWS = 128,
    MOST_TILES = 1 << 27
};

/* The new extents of the rows and columns, in halves of the old. The knob counts them from 2. */
static const int shapes[][2] = {{4, 2}, {2, 4}, {4, 4}, {3, 2}, {4, 8}, {2, 1}, {1, 2}, {1, 1}};
enum { SHAPES = COUNT_OF(shapes), LARGER_SHAPES = 5, SAME = 2 };

/* The number of a program's tile along some dimension: coarse * band + fine. */
typedef struct {
    Value *fine, *coarse;
    int64_t band;
    Value *count; /* in the plan */
} Place;

/* One place for each axis of the grid, and one more if the first holds two. */
typedef struct {
    Sizes sizes;
    Place places[PLACES];
    Value *holds; /* in the plan: the grid has each combination of them once */
} Order;

static const Value *uncast(const Value *value) {
    while (ir_made_by(value, OP_CAST) && element_is_signed(value->op->operands[0]->type.element) &&
           ir_elements[value->type.element].bits >= 32)
        value = value->op->operands[0];
    return value;
}

/* The scalar a / b or a % b, where b may be NULL for any. */
static Op *find_division(const Ops *ops, Opcode opcode, const Value *a, const Value *b) {
    for (int i = 0; i < ops->count; i++) {
        Op *op = ops->items[i];
        if (op->opcode == opcode && element_is_signed(op->results[0]->type.element) && uncast(op->operands[0]) == a &&
            (!b || op->operands[1] == b))
            return op;
    }
    return NULL;
}

/* Whether `height` is min(rows - group * band, band), with the rows fixed. */
static bool find_band(Sizes *sizes, const Value *height, Value *group, Place *rows) {
    const Op *min = ir_made_by(height, OP_MIN);
    const int last = min && ir_made_by(min->operands[1], OP_CONSTANT);
    if (!min || !affine_is_constant(affine_of(&sizes->affines, min->operands[last]), &rows->band) || rows->band < 1)
        return false;
    const Affine all = affine_add(&sizes->affines, affine_of(&sizes->affines, min->operands[!last]), rows->band,
                                  affine_of(&sizes->affines, group));
    if (terms_where(sizes, all, false).terms.count)
        return false;
    rows->count = fixed_sum(sizes, all);
    return true;
}

static void unfold(Order *order, const Ops *ops) {
    Sizes *sizes = &order->sizes;
    Builder *host = sizes->host;
    const Value *id = order->places[0].fine;
    const Op *group = id ? find_division(ops, OP_DIV, id, NULL) : NULL;
    const Op *within =
        group && is_fixed(group->operands[1]) ? find_division(ops, OP_REM, id, group->operands[1]) : NULL;
    if (!within)
        return;
    Value *columns = fixed_size(sizes, group->operands[1]);
    Place rows = {group->results[0],
                  .count = ir_unary(host, OP_FLOOR, ir_binary(host, OP_DIV, grid_size(sizes, 0), columns))};
    Value *column = within->results[0];
    const Op *across = find_division(ops, OP_DIV, column, NULL);
    if (across) {
        const Op *down = find_division(ops, OP_REM, column, across->operands[1]);
        down = down ? down : find_division(ops, OP_REM, id, across->operands[1]);
        if (!down || !find_band(sizes, across->operands[1], group->results[0], &rows))
            return;
        rows = (Place){down->results[0], group->results[0], rows.band, rows.count};
        column = across->results[0];
        columns = ir_binary_with(host, OP_DIV, columns, rows.band);
    }
    order->places[0] = rows;
    order->places[FOLDED] = (Place){column, .count = columns};
    order->holds = ir_binary(host, OP_AND, ir_binary(host, OP_EQ, ir_unary(host, OP_FLOOR, columns), columns),
                             ir_binary(host, OP_EQ, ir_binary(host, OP_MUL, rows.count, columns), grid_size(sizes, 0)));
}

static Order find_order(Builder *host, Function *kernel, Value *const *operands) {
    Order order = {sizes_of(host, kernel, operands), .holds = ir_bool(host, true)};
    const Ops ops = find_ops(host->context, kernel->body, NULL);
    for (int i = 0; i < ops.count; i++)
        if (ops.items[i]->opcode == OP_PROGRAM_ID)
            order.places[ops.items[i]->attributes[0]] =
                (Place){ops.items[i]->results[0], .count = grid_size(&order.sizes, (int)ops.items[i]->attributes[0])};
    unfold(&order, &ops);
    return order;
}

/* Asks whether values stay as they are when a place goes up by one and a dimension's coordinates down by its extent. */
typedef struct {
    Order *order;
    const Place *place;
    const Dimension *dimension;
    Map answers;
    int depth;
} Shift;

static bool stays(Shift *shift, Value *value, int axis);

static bool sum_stays(Shift *shift, Affine sum, int axis) {
    Affines *affines = &shift->order->sizes.affines;
    const Place *place = shift->place;
    Affine changes[2] = {{.known = true}, {.known = true}};
    if (sum.pointer && !stays(shift, sum.pointer, NO_AXIS))
        return false;
    for (int t = 0; t < sum.terms.count; t++) {
        const Term *term = &sum.terms.items[t];
        Term rest = {term->coefficient, term->axis, .count = 0};
        const Value *moving = NULL;
        for (int i = 0; i < term->count; i++) {
            Value *factor = term->factors[i];
            if (!moving && (factor == place->fine || factor == place->coarse))
                moving = factor;
            else if (stays(shift, factor, NO_AXIS))
                rest.factors[rest.count++] = factor;
            else
                return false;
        }
        if (moving)
            VEC_PUSH(affines->context, &changes[moving == place->coarse].terms, rest);
    }
    const Affine step = axis == NO_AXIS ? affine_constant(affines, 0) : affine_along(affines, sum, axis);
    const int64_t extent = shift->dimension->extent;
    return !affine_add(affines, changes[0], -extent, step).terms.count &&
           !affine_add(affines, changes[1], -extent * place->band, step).terms.count;
}

static bool is_place(const Order *order, const Value *value) {
    bool found = false;
    for (int i = 0; i < PLACES; i++)
        found |= value == order->places[i].fine || value == order->places[i].coarse;
    return found;
}

static bool operation_stays(Shift *shift, const Op *op, int axis) {
    Affines *affines = &shift->order->sizes.affines;
    Value *value = op->results[0];
    if (is_place(shift->order, value))
        return value != shift->place->fine && value != shift->place->coarse;
    if (op->opcode == OP_PROGRAM_ID || op->opcode == OP_PROGRAM_COUNT)
        return false;
    Affine sum = affine_of(affines, value);
    if (ir_ops[op->opcode].rule == RULE_COMPARE && element_is_signed(op->operands[0]->type.element))
        sum = affine_add(affines, affine_of(affines, op->operands[0]), -1, affine_of(affines, op->operands[1]));
    bool is_itself = sum.pointer == value;
    for (int t = 0; t < sum.terms.count; t++)
        is_itself |= sum.terms.items[t].factors[0] == value;
    if (sum.known && !is_itself)
        return sum_stays(shift, sum, axis);
    bool all = true;
    for (int i = 0; all && i < op->operand_count; i++)
        all = stays(shift, op->operands[i], op->opcode == OP_BROADCAST ? source_axis(op, axis) : axis);
    return all;
}

/* Whether the result is a scalar or an index tile that is computed from its operands alone. */
static bool is_derived(const Dimension *dimension, const Op *op) {
    return op->result_count == 1 && !op->region_count && ir_ops[op->opcode].effect == EFFECT_PURE &&
           (dimension->is_index[op->results[0]->id] || (!op->results[0]->type.rank && op->opcode != OP_BROADCAST));
}

/* Any other value is answered for where its own operands are. */
static bool stays(Shift *shift, Value *value, int axis) {
    const uint32_t key[] = {value->id, (uint32_t)axis};
    if (!value->op || !is_derived(shift->dimension, value->op) || map_find(&shift->answers, key, sizeof key))
        return true;
    shift->depth++;
    const bool answer = shift->depth < DEEPEST && operation_stays(shift, value->op, axis);
    shift->depth--;
    *map_slot(shift->order->sizes.affines.context, &shift->answers, key, sizeof key) = answer ? value : NULL;
    return answer;
}

static bool is_place_of(Order *order, const Place *place, const Dimension *dimension) {
    Shift shift = {order, place, .dimension = dimension};
    const Ops ops = find_ops(order->sizes.affines.context, dimension->kernel->body, NULL);
    for (int at = 0; at < ops.count; at++) {
        const Op *op = ops.items[at];
        if (op->opcode == OP_ATOMIC && dimension_axis(dimension, op, 0) == NO_AXIS)
            return false;
        for (int i = 0; !is_derived(dimension, op) && i < op->operand_count; i++)
            if (!stays(&shift, op->operands[i], dimension_axis(dimension, op, i)))
                return false;
    }
    return true;
}

/* The place that moves along the dimension, or -1. */
static int find_place(Order *order, const Dimension *dimension) {
    for (int i = 0; dimension->regular && !dimension->combined && i < PLACES; i++)
        if (order->places[i].fine && is_place_of(order, &order->places[i], dimension))
            return i;
    return -1;
}

/* In the plan: whether every access along the dimension is masked off from `end` on. */
static Value *masked_past(Sizes *sizes, const Dimension *dimension, Value *end) {
    Value *all = ir_bool(sizes->host, true);
    for (int i = 0; i < dimension->uses.count; i++) {
        const Use use = dimension->uses.items[i];
        Edge edge;
        if (!is_access(use.op) || use.operand != (use.op->opcode == OP_LOAD ? (int)LOAD_MASK : (int)STORE_MASK))
            continue;
        if (!find_edge(sizes, use.op->operands[use.operand], use.axis, &edge))
            return ir_bool(sizes->host, false);
        all = ir_binary(sizes->host, OP_AND, all, ir_binary(sizes->host, OP_LE, fixed_sum(sizes, edge.limit), end));
    }
    return all;
}

/* What the new programs' places are; a folded pair goes in bands whatever it was. */
static void build_places(Builder *builder, const Order *order, Value **numbers) {
    for (int axis = 0; axis < GRID_AXES; axis++)
        numbers[axis] = grid_value(builder, OP_PROGRAM_ID, axis);
    if (!order->places[FOLDED].fine)
        return;
    Value *rows = new_parameter(builder, ELEMENT_I32, 1);
    Value *each = ir_binary_with(builder, OP_MUL, new_parameter(builder, ELEMENT_I32, 1), BAND);
    Value *top = ir_binary_with(builder, OP_MUL, small_division(builder, OP_DIV, numbers[0], each), BAND);
    Value *within = small_division(builder, OP_REM, numbers[0], each);
    Value *height = ir_binary_with(builder, OP_MIN, ir_binary(builder, OP_SUB, rows, top), BAND);
    numbers[0] = ir_binary(builder, OP_ADD, top, small_division(builder, OP_REM, within, height));
    numbers[FOLDED] = small_division(builder, OP_DIV, within, height);
}

/* The old value's facts must still hold, since they have decided what is computed in 32 bits. */
static void replace_place(Builder *builder, const Order *order, const Value *old, Value *number) {
    const int64_t high = MIN(order->sizes.affines.facts[old->id].high, INT32_MAX);
    ir_replace_uses(builder->function->body, old,
                    ir_cast(builder, known_within(builder, number, high), old->type.element));
}

static void move_place(Builder *builder, const Order *order, const Place *place, Value *number) {
    if (place->coarse) {
        replace_place(builder, order, place->coarse,
                      small_division(builder, OP_DIV, number, ir_i32(builder, place->band)));
        number = small_division(builder, OP_REM, number, ir_i32(builder, place->band));
    }
    if (place->fine)
        replace_place(builder, order, place->fine, number);
}

static int count_wrapping(Context *context, Function *kernel) {
    const Fact *facts = find_facts(context, kernel);
    const bool *is_index = find_index_tiles(context, kernel);
    const Ops ops = find_ops(context, kernel->body, NULL);
    int count = 0;
    for (int i = 0; i < ops.count; i++) {
        const Value *value = ops.items[i]->result_count ? ops.items[i]->results[0] : NULL;
        count += value && is_index[value->id] && value->type.element == ELEMENT_I32 && facts[value->id].wraps;
    }
    return count;
}

typedef struct {
    Task task;
    Value *possible; /* in the plan */
} Grown;

static Value *covers(Order *order, const Dimension *dimension, Place *place, int halves) {
    Builder *host = order->sizes.host;
    Value *count = size_times(host, place->count, (double)SAME / halves);
    Value *masked = masked_past(&order->sizes, dimension, size_times(host, place->count, dimension->extent));
    Value *modest = ir_binary(host, OP_AND, ir_binary(host, OP_LE, size_number(host, 1), place->count),
                              ir_binary_with(host, OP_LE, place->count, MOST_TILES));
    place->count = ir_unary(host, OP_CEIL, count);
    return ir_binary(host, OP_AND, modest, ir_binary(host, OP_OR, masked, ir_binary(host, OP_EQ, place->count, count)));
}

static bool grow(Planner *planner, const Task *task, const int *halves, Grown *grown) {
    Context *context = planner->job.context;
    Builder *host = &planner->rewriter.builder;
    Function *kernel = copy_kernel(context, task->kernel, 0, NULL);
    Value *result = kernel_sizes(&planner->job, kernel).largest->results[0];
    Order order = find_order(host, kernel, task->operands);
    int places[2] = {-1, -1};
    grown->possible = order.holds;
    for (int axis = 0; axis < 2; axis++) {
        if (halves[axis] == SAME)
            continue;
        const Dimension dimension = find_dimension(context, kernel, result, axis);
        places[axis] = find_place(&order, &dimension);
        if (places[axis] < 0 || places[0] == places[1] ||
            (halves[axis] % SAME && !may_slice(context, &dimension, BASE_UNKNOWN)))
            return false;
        grown->possible = ir_binary(host, OP_AND, grown->possible,
                                    covers(&order, &dimension, &order.places[places[axis]], halves[axis]));
    }
    grown->possible = ir_binary(host, OP_AND, grown->possible, order.sizes.exact);
    if (halves[0] % SAME || halves[1] % SAME)
        grown->possible =
            ir_binary(host, OP_AND, grown->possible, writes_are_distinct(host, task->kernel, task->operands));

    Builder builder = build_at_start(context, kernel);
    Value *numbers[PLACES] = {0};
    build_places(&builder, &order, numbers);
    for (int axis = 0; axis < 2; axis++) {
        if (places[axis] < 0)
            continue;
        const Dimension dimension = find_dimension(context, kernel, result, axis);
        Value **number = &numbers[places[axis]];
        Value *start = ir_binary_with(&builder, OP_MUL, known_within(&builder, *number, MOST_TILES), halves[axis]);
        Value *coordinates = ir_iota(&builder, dimension.extent / SAME * halves[axis]);
        if (halves[axis] % SAME)
            coordinates = ir_binary(
                &builder, OP_ADD, coordinates,
                ir_binary_with(&builder, OP_MUL, ir_binary_with(&builder, OP_AND, start, 1), dimension.extent / SAME));
        *number = ir_binary_with(&builder, OP_SHR, start, 1);
        resize_dimension(context, &dimension, coordinates);
    }
    for (int i = 0; i < PLACES; i++)
        move_place(&builder, &order, &order.places[i], numbers[i]);

    Value *folded[] = {order.places[0].count, order.places[FOLDED].count};
    grown->task = task_rewritten(planner, task, kernel, folded[1] ? 2 : 0, folded);
    for (int axis = 0; axis < GRID_AXES; axis++)
        if (order.places[axis].fine)
            task_set_grid(planner, &grown->task, axis,
                          axis == 0 && folded[1] ? ir_binary(host, OP_MUL, folded[0], folded[1])
                                                 : order.places[axis].count);
    Value *modest = ir_binary_with(host, OP_LE, grown->task.operands[0], folded[1] ? MOST_TILES : INT32_MAX);
    grown->possible = ir_binary(host, OP_AND, grown->possible, modest);
    /* Simplifying may have shown that, under the variant's guards, no dot is ever run. */
    return kernel_sizes(&planner->job, grown->task.kernel).largest &&
           estimate_fits(&planner->job, grown->task.kernel) &&
           count_wrapping(context, grown->task.kernel) <= count_wrapping(context, task->kernel);
}

/* The cost model is offered no three halves, and no more rows to reduce than two crews have at once. */
static bool is_worth_trying(const KernelSizes *sizes, const int *halves, bool forced) {
    const Type type = sizes->largest->results[0]->type;
    const bool suits = halves[0] != 3 && !(sizes->reduces_rows && type.shape[0] / SAME * halves[0] > MOST_REDUCED_ROWS);
    bool worth = type.rank == 2 && (forced || suits);
    for (int axis = 0; worth && axis < 2; axis++) {
        const int extent = type.shape[axis] / SAME * halves[axis];
        worth = halves[axis] == SAME || (type.shape[axis] % SAME == 0 && extent >= SMALLEST && extent <= LARGEST);
    }
    return worth;
}

/* The task as it is comes first. A plan for all calls has one more at most: the fastest on a large problem. */
typedef struct {
    Grown options[SHAPES + 1];
    Value *times[SHAPES + 1];
    int count;
} Options;

static Options weigh_growing(Planner *planner, const Task *task, int shape_count) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    const KernelSizes sizes = kernel_sizes(job, task->kernel);
    const int knob = task->knobs.grow;
    Options found = {{{*task, NULL}}, .count = 1};
    found.options[0].task.growth = KNOB_OFF;
    double fastest = sizes.largest ? estimate_speed(job, task->kernel) : 0;
    for (int i = 0; sizes.largest && i < shape_count; i++) {
        Grown grown;
        if ((knob && knob != i + 2) || (task->keeps_rows && shapes[i][0] != SAME) ||
            !is_worth_trying(&sizes, shapes[i], knob) || !grow(planner, task, shapes[i], &grown))
            continue;
        if (!planner->by_example && !knob) {
            const double speed = estimate_speed(job, grown.task.kernel);
            if (speed <= fastest)
                continue;
            fastest = speed;
            found.count = 1;
        }
        grown.task.growth = i + 2;
        found.options[found.count++] = grown;
    }
    /* The source's own shape wins a near tie. */
    found.times[0] = time_with_splitting(planner, task);
    for (int i = 1; i < found.count; i++)
        found.times[i] =
            size_or_never(host, found.options[i].possible,
                          size_times(host, time_with_splitting(planner, &found.options[i].task), knob ? 0 : 1.02));
    return found;
}

/* For the choice of a config, where others are there for smaller tiles. */
Value *time_with_growing(Planner *planner, const Task *task) {
    Task unforced = *task;
    unforced.knobs.grow = task->allowed & MAY(GROW) ? task->knobs.grow == KNOB_OFF : KNOB_OFF;
    const Options found = weigh_growing(planner, &unforced, LARGER_SHAPES);
    return plan_least_of(planner, found.count, found.times);
}

static void plan_option(Planner *planner, const void *data, int chosen) {
    plan_task(planner, &((const Options *)data)->options[chosen].task);
}

void plan_growing(Planner *planner, const Task *task) {
    if (!kernel_sizes(&planner->job, task->kernel).largest) {
        plan_task(planner, task);
        return;
    }
    const Options found = weigh_growing(planner, task, SHAPES);
    plan_quickest(planner, found.count, found.times, plan_option, &found);
}
