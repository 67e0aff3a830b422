/* Packs what is live of several iterations' K into one product, when masks leave most of each iteration's empty, as a
 * convolution over three channels does.
 *
 * Element j of the new K stands for element j % width of iteration j / width. So the operands are computed again with
 * the loop's index as a tile along K, and their loads become gathers. Sums keep what varies along K apart from what
 * does not, so that an address costs one addition for each element.
 *
 * This is legal when the loop only adds one dot to its result, and both operands are loads that give zero past an edge
 * along K. For an example, the sizes that K's length follows from become constants. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"
#include "passes/plan/estimate.h"
#include "passes/retile/dimension.h"
#include "passes/retile/retile.h"

#include <string.h>

enum {
    PACKED_K = 64,
    PIECE_K = 32,
    LONGEST_UNROLLED_K = 256,
    LONGEST_K = 1 << 30,
    SHORTEST_VECTOR = 4,
    MOST_COLUMNS = 64,
    DEEPEST = 200
};

typedef struct {
    Op *loop, *dot;
    Affine limits[2]; /* of the operands along K */
} Product;

static bool find_product(Sizes *sizes, Op *loop, Product *product) {
    const Region *body = loop->regions[0];
    Op *dot = loop->opcode == OP_FOR && loop->result_count == 1 ? ir_made_by(body->last->operands[0], OP_DOT) : NULL;
    if (!dot || dot->operands[DOT_C] != body->parameters.items[1] || dot->results[0]->type.rank != 2)
        return false;
    *product = (Product){loop, .dot = dot};
    for (const Op *op = body->first; op != body->last; op = op->next) {
        const bool plain = ir_is_elementwise(op->opcode) || op->opcode == OP_BROADCAST ||
                           (op->opcode == OP_LOAD && !op->attributes[ACCESS_VOLATILE]);
        if (op != dot && !plain)
            return false;
    }
    for (int i = DOT_A; i <= DOT_B; i++) {
        int axis = 1 - i;
        const Op *load = source_load(dot->operands[i], &axis);
        Edge edge;
        if (!load || load->parent != body || !is_zero(load->operands[LOAD_OTHER]) ||
            !find_edge(sizes, load->operands[LOAD_MASK], axis, &edge))
            return false;
        product->limits[i] = edge.limit;
    }
    return true;
}

/* A value as a tile of the operand's two axes, with extent 1 where it does not vary; or a scalar. An i64 or a pointer
 * may be a sum: `rest` is then the part that varies along K, for a pointer in bytes. */
typedef struct {
    Value *value, *rest;
} Packed;

typedef struct {
    Builder builder;
    Affines *affines;
    const Region *body;
    const Op *dot;
    const bool *is_index;
    bool has_vectors;
    Value *width, *total;
    Value *iteration, *element, *exists; /* along the piece of the new K that is in hand */

    /* Of the operand in hand. */
    int k_axis;
    Map made;
    int depth;
    bool failed;
} Packer;

static Value *along_k(Packer *packer, Value *tile) {
    Type type = type_tile(tile->type.element, 2, (int32_t[]){1, 1});
    type.shape[packer->k_axis] = tile->type.shape[0];
    return ir_broadcast(&packer->builder, tile, type, &packer->k_axis);
}

static bool varies_along_k(const Packer *packer, const Value *value) {
    return value->type.rank && value->type.shape[packer->k_axis] > 1;
}

/* Stretches the values to one shape. */
static Type stretch(Packer *packer, int count, Value **values) {
    Type type = type_scalar(ELEMENT_I1);
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < values[i]->type.rank; axis++) {
            type.rank = 2;
            type.shape[axis] = MAX(type.shape[axis], values[i]->type.shape[axis]);
        }
    for (int i = 0; i < count; i++)
        values[i] = ir_broadcast(&packer->builder, values[i], type, (int[IR_MAX_RANK]){0, 1});
    return type;
}

static Value *apply(Packer *packer, Opcode opcode, Value *a, Value *b) {
    Value *both[] = {a, b};
    stretch(packer, 2, both);
    return opcode == OP_OFFSET ? ir_offset(&packer->builder, both[0], both[1], 1)
                               : ir_binary(&packer->builder, opcode, both[0], both[1]);
}

static Value *whole(Packer *packer, Packed packed) {
    if (!packed.rest)
        return packed.value;
    return apply(packer, packed.value->type.element == ELEMENT_PTR ? OP_OFFSET : OP_ADD, packed.value, packed.rest);
}

static Packed as_sum(Packer *packer, Packed packed) {
    Value *zero = ir_integer(&packer->builder, ELEMENT_I64, 0);
    if (packed.rest)
        return packed;
    return varies_along_k(packer, packed.value) && packed.value->type.element != ELEMENT_PTR
               ? (Packed){zero, packed.value}
               : (Packed){packed.value, zero};
}

static Packed sum_of(Value *value, Value *rest) {
    return (Packed){value, ir_is_integer(rest, 0) ? NULL : rest};
}

static Packed scaled(Packer *packer, Packed packed, Value *factor) {
    packed = as_sum(packer, packed);
    return sum_of(apply(packer, OP_MUL, packed.value, factor), apply(packer, OP_MUL, packed.rest, factor));
}

static Packed added(Packer *packer, Opcode opcode, Packed a, Packed b) {
    a = as_sum(packer, a);
    b = as_sum(packer, b);
    Value *value = ir_is_integer(b.value, 0) ? a.value : apply(packer, opcode, a.value, b.value);
    return sum_of(value, apply(packer, opcode == OP_OFFSET ? OP_ADD : opcode, a.rest, b.rest));
}

static Packed pack_operation(Packer *packer, const Op *op, Packed *x) {
    Builder *builder = &packer->builder;
    const Element element = op->results[0]->type.element;
    builder->location = op->location;
    if (op->opcode == OP_OFFSET) {
        if (x[1].value->type.element != ELEMENT_I64)
            x[1].value = ir_cast(builder, x[1].value, ELEMENT_I64);
        return added(packer, OP_OFFSET, x[0],
                     scaled(packer, x[1], ir_integer(builder, ELEMENT_I64, op->attributes[0])));
    }
    if (element == ELEMENT_I64 && (op->opcode == OP_ADD || op->opcode == OP_SUB))
        return added(packer, op->opcode, x[0], x[1]);
    for (int i = 0; element == ELEMENT_I64 && op->opcode == OP_MUL && i < 2; i++)
        if (!x[i].rest && !x[i].value->type.rank)
            return scaled(packer, x[!i], x[i].value);
    if (op->opcode == OP_ASSUME)
        return x[0];
    Value **operands = NEW_ARRAY(builder->context, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = whole(packer, x[i]);
    if (op->opcode == OP_LOAD)
        operands[LOAD_MASK] = apply(packer, OP_AND, operands[LOAD_MASK], along_k(packer, packer->exists));
    const Type type = type_with_element(stretch(packer, op->operand_count, operands), element);
    return (Packed){ir_value(builder, op->opcode, type, op->operand_count, operands, op->attributes), NULL};
}

static Packed pack(Packer *packer, Value *value, const int *axes);

static Packed pack_anew(Packer *packer, Value *value, const int *axes) {
    const Op *op = value->op;
    bool has_k = false;
    Type type = type_tile(value->type.element, 2, (int32_t[]){1, 1});
    for (int axis = 0; axis < value->type.rank; axis++) {
        has_k |= axes[axis] == packer->k_axis;
        if (axes[axis] != NO_AXIS)
            type.shape[axes[axis]] = value->type.shape[axis];
    }
    if (value == packer->body->parameters.items[0])
        return (Packed){along_k(packer, ir_cast(&packer->builder, packer->iteration, value->type.element)), NULL};
    if (ir_made_by(value, OP_BROADCAST)) {
        int inner[IR_MAX_RANK] = {0};
        for (int axis = 0; axis < op->operands[0]->type.rank; axis++)
            inner[axis] = op->attributes[axis] < 0 ? NO_AXIS : axes[op->attributes[axis]];
        return pack(packer, op->operands[0], inner);
    }
    if (value->region != packer->body && !has_k)
        return (Packed){value->type.rank ? ir_broadcast(&packer->builder, value, type, axes) : value, NULL};
    packer->failed |= !op || (value->region != packer->body && !packer->is_index[value->id]) || packer->depth > DEEPEST;
    if (packer->failed || op->opcode == OP_IOTA)
        return (Packed){along_k(packer, ir_cast(&packer->builder, packer->element, value->type.element)), NULL};
    Packed *x = NEW_ARRAY(packer->builder.context, Packed, op->operand_count);
    for (int i = 0; i < op->operand_count && !packer->failed; i++)
        x[i] = pack(packer, op->operands[i], axes);
    return packer->failed ? x[0] : pack_operation(packer, op, x);
}

/* The value's axis i is the operand's axes[i]. */
static Packed pack(Packer *packer, Value *value, const int *axes) {
    Context *context = packer->builder.context;
    int key[IR_MAX_RANK + 1] = {(int)value->id};
    memcpy(key + 1, axes, (size_t)value->type.rank * sizeof *axes);
    const Packed *found = map_find(&packer->made, key, sizeof key);
    if (found)
        return *found;
    packer->depth++;
    const Packed packed = pack_anew(packer, value, axes);
    packer->depth--;
    *map_slot(context, &packer->made, key, sizeof key) = context_copy(context, &packed, sizeof packed);
    return packed;
}

static Value *packed_operand(Packer *packer, const Op *dot, int operand) {
    packer->k_axis = 1 - operand;
    packer->made = (Map){0};
    Value *tile = whole(packer, pack(packer, dot->operands[operand], (int[IR_MAX_RANK]){0, 1}));
    Type type = dot->operands[operand]->type;
    type.shape[packer->k_axis] = packer->element->type.shape[0];
    return packer->failed ? NULL : ir_broadcast(&packer->builder, tile, type, (int[IR_MAX_RANK]){0, 1});
}

/* Says along which axis neighbouring threads should lie, where the width leaves the operand no vectors. Rows that are
 * gathered go one to a thread, which then finds its row once and has the same K as its neighbours. */
static void deal_out(Builder builder, Affines *affines, const Value *old, const Value *packed, int k_axis) {
    int axis = k_axis;
    const Op *source = source_load(old, &axis);
    const Affine address = affine_of(affines, source->operands[LOAD_POINTER]);
    const bool along_k = address.known && affine_is_constant(affine_along(affines, address, axis), &(int64_t){0});
    axis = along_k ? k_axis : !k_axis;
    Op *load = source_load(packed, &axis);
    if (!load)
        return;
    ir_build_before(&builder, load);
    ir_add_operand(builder.context, load, ir_splat(&builder, ir_bool(&builder, true), load->results[0]->type));
    load->attributes[ACCESS_AXIS] = axis;
    load->attributes[ACCESS_RUN] = load->attributes[ACCESS_UNIFORM] = 1;
    load->attributes[ACCESS_ALIGN] = element_bytes(load->results[0]->type.element);
}

/* The sum, plus the product over `length` elements of the packed K from `start`; or NULL. */
static Value *add_piece(Packer *packer, Value *sum, Value *start, int32_t length) {
    Builder *builder = &packer->builder;
    const Op *dot = packer->dot;
    Value *place = ir_binary(builder, OP_ADD, ir_iota(builder, length), start);
    packer->iteration = small_division(builder, OP_DIV, place, packer->width);
    packer->element = small_division(builder, OP_REM, place, packer->width);
    packer->exists = ir_binary(builder, OP_LT, place, packer->total);
    Value *operands[] = {[DOT_C] = sum};
    for (int i = DOT_A; i <= DOT_B; i++) {
        operands[i] = packed_operand(packer, dot, i);
        if (!operands[i])
            return NULL;
        if (!packer->has_vectors)
            deal_out(*builder, packer->affines, dot->operands[i], operands[i], 1 - i);
    }
    builder->location = dot->location;
    return ir_value(builder, OP_DOT, sum->type, COUNT_OF(operands), operands, dot->attributes);
}

static Value *add_in_loop(Packer *packer, Value *sum) {
    Builder *builder = &packer->builder;
    Value *count =
        ir_binary_with(builder, OP_DIV, ir_binary_with(builder, OP_ADD, packer->total, PACKED_K - 1), PACKED_K);
    Op *loop = ir_for(builder, count, 1, &sum);
    Value *const *parameters = loop->regions[0]->parameters.items;
    sum = add_piece(packer, parameters[1], ir_binary_with(builder, OP_MUL, parameters[0], PACKED_K), PACKED_K);
    if (!sum)
        return NULL;
    ir_end(builder, loop, 1, &sum);
    return loop->results[0];
}

/* In place. The plan has checked that the packed K is at most LONGEST_K. If its length is given, it is written out in
 * pieces with no loop, so that where each element comes from is a constant. */
static bool pack_loop(Sizes *sizes, const Product *product, int32_t length, bool has_vectors) {
    Context *context = sizes->affines.context;
    Op *loop = product->loop;
    Packer packer = {
        ir_builder(context, sizes->kernel),       &sizes->affines,           loop->regions[0], product->dot,
        find_index_tiles(context, sizes->kernel), .has_vectors = has_vectors};
    Builder *builder = &packer.builder;
    ir_build_before(builder, loop);
    builder->location = loop->location;
    Value *width =
        ir_binary(builder, OP_MAX, build_fixed(builder, product->limits[0]), build_fixed(builder, product->limits[1]));
    width = ir_binary_with(builder, OP_MAX, ir_binary_with(builder, OP_MIN, width, dot_sizes(product->dot).k), 1);
    packer.width = ir_cast(builder, width, ELEMENT_I32);
    Value *count = ir_cast(builder, loop->operands[0], ELEMENT_I32);
    packer.total = known_within(builder, ir_binary(builder, OP_MUL, count, packer.width), LONGEST_K);
    Value *sum = length ? loop->operands[1] : add_in_loop(&packer, loop->operands[1]);
    for (int32_t start = 0; sum && start < length; start += PIECE_K)
        sum = add_piece(&packer, sum, ir_i32(builder, start), PIECE_K);
    /* With no loop to load ahead in, one block multiplies while another gathers. */
    if (length && type_count(loop->results[0]->type) <= RESIDENT_SUMS / 2)
        sizes->kernel->resident_blocks = 2;
    if (sum)
        ir_replace_uses(loop->parent, loop->results[0], sum);
    return sum != NULL;
}

static bool find_first_product(Sizes *sizes, Product *product) {
    const Ops loops = find_ops(sizes->affines.context, sizes->kernel->body, is_loop);
    for (int i = 0; i < loops.count; i++)
        if (find_product(sizes, loops.items[i], product) && is_fixed(loops.items[i]->operands[0]))
            return true;
    return false;
}

/* Makes constants of the parameters that a fixed scalar follows from. Calls with other values miss. */
static void pin(Planner *planner, const Task *task, Builder *builder, const Value *scalar) {
    for (int i = 0; scalar->op && i < scalar->op->operand_count; i++)
        pin(planner, task, builder, scalar->op->operands[i]);
    Value *argument = scalar->op ? NULL : task->operands[GRID_AXES + scalar->index];
    if (!argument || argument->type.element != ELEMENT_I64 || !argument->has_example)
        return;
    plan_expect(planner, ir_binary_with(&planner->rewriter.builder, OP_EQ, argument, (int64_t)argument->example));
    Value *constant = ir_integer(builder, scalar->type.element, (int64_t)argument->example);
    const Ops ops = find_ops(builder->context, builder->function->body, NULL);
    for (int i = 0; i < ops.count; i++)
        if (ops.items[i]->opcode == OP_ASSUME && ops.items[i]->operands[0] == scalar)
            ir_replace_uses(builder->function->body, ops.items[i]->results[0], constant);
    ir_replace_uses(builder->function->body, scalar, constant);
}

typedef struct {
    const Task *task;
    Value *width, *total; /* in the plan: what is live of one iteration, and of them all */
} Packing;

static void plan_packed(Planner *planner, const void *data) {
    const Packing *packing = data;
    const Task *task = packing->task;
    Context *context = planner->job.context;
    Sizes sizes = sizes_of(&planner->rewriter.builder, copy_kernel(context, task->kernel, 0, NULL), task->operands);
    Product product;
    const bool has_vectors =
        plan_knows(planner, packing->width) && (int64_t)size_example(packing->width) % SHORTEST_VECTOR == 0;
    int32_t length = 0;
    if (!has_vectors && plan_knows(planner, packing->total) && size_example(packing->total) <= LONGEST_UNROLLED_K) {
        length = (int32_t)size_example(packing->total);
        plan_expect_within(planner, packing->total, length - 1, length);
    }
    if (!find_first_product(&sizes, &product) || !pack_loop(&sizes, &product, length, has_vectors)) {
        plan_task(planner, task);
        return;
    }
    Builder builder = build_at_start(context, sizes.kernel);
    if (planner->by_example)
        pin(planner, task, &builder, product.loop->operands[0]);
    for (int i = 0; planner->by_example && i < 2; i++)
        for (int t = 0; t < product.limits[i].terms.count; t++)
            for (int f = 0; f < product.limits[i].terms.items[t].count; f++)
                pin(planner, task, &builder, product.limits[i].terms.items[t].factors[f]);
    Task rewritten = task_rewritten(planner, task, simplify(&planner->job, sizes.kernel), 0, NULL);
    /* Those who gather for a loop keep several numbers for each row, and have no registers for more rows. */
    rewritten.keeps_rows = !length && !task->knobs.grow;
    plan_task(planner, &rewritten);
}

/* Repacking gives vectors, after which packing is considered again. Single elements are faster only if vectors would be
 * half empty, there is no loop, and one narrow tile has all the columns, so that each row is gathered once. */
static Value *beats_repacking(Sizes *sizes, const Product *product, const Packing *packing) {
    Builder *host = sizes->host;
    Value *has_vectors =
        ir_binary_with(host, OP_EQ, ir_binary_with(host, OP_REM, packing->width, 2 * SHORTEST_VECTOR), 0);
    Value *is_small = ir_binary(host, OP_AND, ir_binary_with(host, OP_LE, packing->width, SHORTEST_VECTOR),
                                ir_binary_with(host, OP_LE, packing->total, LONGEST_UNROLLED_K));
    int axis = 1;
    const Op *load = source_load(product->dot->operands[DOT_B], &axis);
    Edge columns;
    if (load && find_edge(sizes, load->operands[LOAD_MASK], axis, &columns))
        is_small = ir_binary(host, OP_AND, is_small,
                             ir_binary_with(host, OP_LE, fixed_sum(sizes, columns.limit), MOST_COLUMNS));
    return ir_binary(host, OP_OR, has_vectors, is_small);
}

void plan_packing(Planner *planner, const Task *task) {
    Builder *host = &planner->rewriter.builder;
    Sizes sizes = task_sizes(planner, task);
    Product product;
    if (!skips_padding(planner, task->knobs.pack) || !find_first_product(&sizes, &product)) {
        plan_task(planner, task);
        return;
    }
    const double k = (double)dot_sizes(product.dot).k;
    Value *width = ir_binary(host, OP_MAX, fixed_sum(&sizes, product.limits[0]), fixed_sum(&sizes, product.limits[1]));
    width = ir_binary_with(host, OP_MAX, ir_binary(host, OP_MIN, width, size_number(host, k)), 1);
    Value *count = fixed_size(&sizes, product.loop->operands[0]);
    const Packing packing = {task, width, ir_binary(host, OP_MUL, count, width)};
    Value *pays = ir_binary(host, OP_AND, ir_binary(host, OP_LE, size_number(host, task->knobs.pack ? 1 : 2), count),
                            ir_binary_with(host, OP_LE, packing.total, LONGEST_K));
    if (!task->knobs.pack)
        pays = ir_binary(host, OP_AND, pays, ir_binary(host, OP_LE, width, size_number(host, k * 3 / 4)));
    if (!task->knobs.pack && planner->by_example && task->allowed & MAY(REPACK))
        pays = ir_binary(host, OP_AND, pays, beats_repacking(&sizes, &product, &packing));
    plan_branch(planner, ir_binary(host, OP_AND, pays, sizes.exact), plan_packed, &packing, plan_task, task);
}
