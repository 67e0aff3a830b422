/* A strided matrix is found from the address as a sum of products: the strides are what the coordinates are multiplied
 * by, the masks' edges give the tile's origin, and what is left over must be fixed. A gathered one is found by taking
 * the address apart as far as the products of a tile and the row's length. */
#include "passes/retile/matrix.h"

#include "passes/common/editing.h"
#include "passes/common/runs.h"

enum { DEEPEST = 32 };

static bool is_same_sum(Affines *affines, Affine a, Affine b) {
    return !affine_add(affines, a, -1, b).terms.count;
}

/* The terms that have the factor, without it. */
static Affine coefficient_of(Context *context, Affine sum, const Value *factor) {
    Affine found = {.known = true};
    for (int t = 0; t < sum.terms.count; t++) {
        const Term *term = &sum.terms.items[t];
        Term rest = {term->coefficient, term->axis, .count = 0};
        for (int i = 0; i < term->count; i++)
            if (term->factors[i] != factor || rest.count < i)
                rest.factors[rest.count++] = term->factors[i];
        if (rest.count < term->count)
            VEC_PUSH(context, &found.terms, rest);
    }
    return found;
}

/* In the plan, how many values a program_id or a loop's index takes; NULL for any other scalar. */
static Value *range_of(Sizes *sizes, const Value *scalar) {
    const Op *loop = !scalar->op && scalar->index == 0 ? scalar->region->owner : NULL;
    if (loop && loop->opcode == OP_FOR && is_fixed(loop->operands[0]))
        return fixed_size(sizes, loop->operands[0]);
    return ir_made_by(scalar, OP_PROGRAM_ID) ? grid_size(sizes, (int)scalar->op->attributes[0]) : NULL;
}

/* Without an edge, the side is as long as the tiles that a counter steps through; or it is one tile. */
static void find_side(Sizes *sizes, const Op *load, int axis, Affine start, Affine stride, Side *side) {
    Affines *affines = &sizes->affines;
    const int32_t extent = load->results[0]->type.shape[axis];
    const Affine nothing = affine_constant(affines, 0);
    *side = (Side){nothing, size_number(sizes->host, extent), fixed_sum(sizes, stride)};
    Edge edge;
    if (find_edge(sizes, load->operands[LOAD_MASK], axis, &edge)) {
        side->origin = edge.origin;
        side->length = fixed_sum(sizes, edge.limit);
        return;
    }
    for (int t = 0; t < start.terms.count; t++) {
        for (int i = 0; i < start.terms.items[t].count; i++) {
            Value *counter = start.terms.items[t].factors[i];
            if (is_same_sum(affines, coefficient_of(affines->context, start, counter),
                            affine_add(affines, nothing, extent, stride)) &&
                range_of(sizes, counter)) {
                side->origin = affine_add(affines, nothing, extent, affine_of(affines, counter));
                side->length = size_times(sizes->host, range_of(sizes, counter), extent);
                return;
            }
        }
    }
}

/* Takes the part that follows one program_id out of `rest`. */
static void find_batch(Sizes *sizes, Affine *rest, Side *batch) {
    Affines *affines = &sizes->affines;
    *batch = (Side){affine_constant(affines, 0), size_number(sizes->host, 1), size_number(sizes->host, 0)};
    const Affine moving = terms_where(sizes, *rest, false);
    for (int i = 0; moving.terms.count && i < moving.terms.items[0].count; i++) {
        Value *id = moving.terms.items[0].factors[i];
        const Affine stride = coefficient_of(affines->context, moving, id);
        if (!ir_made_by(id, OP_PROGRAM_ID) || terms_where(sizes, stride, false).terms.count)
            continue;
        *batch = (Side){affine_of(affines, id), range_of(sizes, id), fixed_sum(sizes, stride)};
        *rest = affine_add(affines, *rest, -1, affine_multiply(affines, batch->origin, stride));
        return;
    }
}

static bool find_strided(Sizes *sizes, Affine address, Matrix *matrix) {
    Affines *affines = &sizes->affines;
    const Affine start = affine_along(affines, address, NO_AXIS);
    Affine rest = start;
    for (int axis = 0; axis < 2; axis++) {
        const Affine stride = affine_along(affines, address, axis);
        int64_t step;
        if (terms_where(sizes, stride, false).terms.count)
            return false;
        if (affine_is_constant(stride, &step) && step == matrix->size)
            matrix->consecutive = axis;
        find_side(sizes, matrix->load, axis, start, stride, &matrix->sides[axis]);
        rest = affine_add(affines, rest, -1, affine_multiply(affines, matrix->sides[axis].origin, stride));
    }
    find_batch(sizes, &rest, &matrix->batch);
    matrix->base = parameter_behind(address.pointer);
    if (!rest.known || terms_where(sizes, rest, false).terms.count || matrix->base < 0)
        return false;
    matrix->offset_bytes = fixed_sum(sizes, rest);
    if (matrix->consecutive != NO_AXIS)
        matrix->zeros = MIN(affine_zeros(affines, start),
                            affine_zeros(affines, affine_along(affines, address, !matrix->consecutive)));
    return true;
}

typedef struct {
    Affines *affines;
    Matrix *matrix;
    Affine length; /* of a row */
    Affine sum;    /* of all but the row numbers; in bytes, as are their scales at first */
} Gathering;

static void add_sum(Gathering *gathering, Affine part, int64_t scale, const int *axes) {
    part = affine_add(gathering->affines, part, 0, part);
    for (int t = 0; t < part.terms.count; t++)
        if (part.terms.items[t].axis != NO_AXIS)
            part.terms.items[t].axis = axes[part.terms.items[t].axis];
    gathering->sum = affine_add(gathering->affines, gathering->sum, scale, part);
    if (part.pointer)
        gathering->sum.pointer = part.pointer;
}

static void axes_before(const Op *broadcast, const int *axes, int *inner) {
    for (int axis = 0; axis < broadcast->operands[0]->type.rank; axis++)
        inner[axis] = broadcast->attributes[axis] < 0 ? NO_AXIS : axes[broadcast->attributes[axis]];
}

static bool take_apart(Gathering *gathering, Value *value, int64_t scale, const int *axes, int depth) {
    const Affine known = affine_of(gathering->affines, value);
    const Op *op = value->op;
    if (known.known) {
        add_sum(gathering, known, scale, axes);
        return true;
    }
    if (!op || depth > DEEPEST || (value->type.element != ELEMENT_I64 && value->type.element != ELEMENT_PTR))
        return false;
    RowNumbers numbers = {.scale = scale};
    if (op->opcode == OP_BROADCAST) {
        axes_before(op, axes, numbers.axes);
        return take_apart(gathering, op->operands[0], scale, numbers.axes, depth + 1);
    }
    if (op->opcode == OP_ADD || op->opcode == OP_OFFSET)
        return take_apart(gathering, op->operands[0], scale, axes, depth + 1) &&
               take_apart(gathering, op->operands[1], op->opcode == OP_ADD ? scale : op->attributes[0], axes,
                          depth + 1);
    for (int i = 0; op->opcode == OP_MUL && i < 2; i++) {
        const Affine factor = affine_of(gathering->affines, op->operands[i]);
        if (!factor.known || !is_same_sum(gathering->affines, factor, gathering->length))
            continue;
        numbers.tile = op->operands[!i];
        for (int axis = 0; axis < value->type.rank; axis++)
            numbers.axes[axis] = axes[axis];
        VEC_PUSH(gathering->affines->context, &gathering->matrix->numbers, numbers);
        return true;
    }
    return false;
}

static bool is_whole_rows(Matrix *matrix) {
    bool whole = true;
    for (int t = 0; t < matrix->rows.terms.count; t++) {
        whole &= matrix->rows.terms.items[t].coefficient % matrix->size == 0;
        matrix->rows.terms.items[t].coefficient /= matrix->size;
    }
    for (int i = 0; i < matrix->numbers.count; i++) {
        whole &= matrix->numbers.items[i].scale % matrix->size == 0;
        matrix->numbers.items[i].scale /= matrix->size;
    }
    return whole;
}

/* The edge along the axis is the row's length, and is one scalar. */
static bool find_gathered(Sizes *sizes, int axis, Matrix *matrix) {
    Affines *affines = &sizes->affines;
    Builder *host = sizes->host;
    Edge edge;
    if (!find_edge(sizes, matrix->load->operands[LOAD_MASK], axis, &edge) || edge.limit.terms.count != 1)
        return false;
    const Term *length = edge.limit.terms.items;
    Gathering gathering = {affines, matrix, edge.limit, affine_constant(affines, 0)};
    if (length->count != 1 || length->coefficient != 1 ||
        !take_apart(&gathering, matrix->load->operands[LOAD_POINTER], 1, (int[IR_MAX_RANK]){0, 1}, 0))
        return false;
    Affine column = affine_constant(affines, 1);
    column.terms.items[0].axis = axis;
    const Affine rest = affine_add(affines, gathering.sum, -matrix->size, affine_add(affines, column, 1, edge.origin));
    matrix->rows = coefficient_of(affines->context, rest, length->factors[0]);
    matrix->base = parameter_behind(rest.pointer);
    if (matrix->rows.terms.count != rest.terms.count || matrix->base < 0 || !is_whole_rows(matrix))
        return false;
    matrix->is_gathered = true;
    matrix->consecutive = axis;
    matrix->zeros = MIN(affines->facts[rest.pointer->id].zeros,
                        term_zeros(affines, length) + trailing_zeros((uint64_t)matrix->size));
    matrix->offset_bytes = size_number(host, 0);
    matrix->sides[axis] = (Side){edge.origin, fixed_sum(sizes, edge.limit), size_number(host, matrix->size)};
    matrix->sides[!axis].stride_bytes = size_times(host, matrix->sides[axis].length, matrix->size);
    matrix->batch = (Side){affine_constant(affines, 0), size_number(host, 1), size_number(host, 0)};
    return true;
}

bool find_matrix(Sizes *sizes, Op *load, Matrix *matrix) {
    const Matrix blank = {load, element_bytes(load->results[0]->type.element), .consecutive = NO_AXIS};
    const Affine address = affine_of(&sizes->affines, load->operands[LOAD_POINTER]);
    *matrix = blank;
    if (address.known && find_strided(sizes, address, matrix))
        return true;
    for (int axis = 1; axis >= 0; axis--) {
        *matrix = blank;
        if (find_gathered(sizes, axis, matrix))
            return true;
    }
    return false;
}

static Value *wide_coordinates(Builder *builder, Type type, int axis) {
    return ir_broadcast(builder, ir_cast(builder, ir_iota(builder, type.shape[axis]), ELEMENT_I64), type, &axis);
}

/* The row of each element, in a tile that is one wide along the rows if the source's is. */
static Value *build_rows(Builder *builder, Affines *affines, const Matrix *matrix, int along, Value *height) {
    Type type = matrix->load->results[0]->type;
    if (!matrix->is_gathered) {
        type.shape[along] = 1;
        Value *first = ir_binary(builder, OP_MUL, affine_build(builder, matrix->batch.origin), height);
        first = ir_binary(builder, OP_ADD, first, affine_build(builder, matrix->sides[!along].origin));
        return ir_binary(builder, OP_ADD, wide_coordinates(builder, type, !along), first);
    }
    bool varies = affine_along(affines, matrix->rows, along).terms.count > 0;
    for (int i = 0; i < matrix->numbers.count; i++)
        for (int axis = 0; axis < matrix->numbers.items[i].tile->type.rank; axis++)
            varies |=
                matrix->numbers.items[i].axes[axis] == along && matrix->numbers.items[i].tile->type.shape[axis] > 1;
    type.shape[along] = varies ? type.shape[along] : 1;
    Value *rows = ir_splat(builder, affine_build(builder, affine_along(affines, matrix->rows, NO_AXIS)), type);
    for (int axis = 0; axis < 2; axis++) {
        Value *step = affine_build(builder, affine_along(affines, matrix->rows, axis));
        rows =
            ir_binary(builder, OP_ADD, rows, ir_binary(builder, OP_MUL, wide_coordinates(builder, type, axis), step));
    }
    for (int i = 0; i < matrix->numbers.count; i++) {
        const RowNumbers *numbers = &matrix->numbers.items[i];
        rows = ir_binary(
            builder, OP_ADD, rows,
            ir_broadcast(builder, ir_binary_with(builder, OP_MUL, numbers->tile, numbers->scale), type, numbers->axes));
    }
    return rows;
}

typedef struct {
    Builder *builder;
    Sizes *sizes;
    Edge edge;
    Value *remaining; /* of the copy's row */
} Loosening;

/* The mask, with the edge along the axis moved out to the copy's pitch. */
static Value *loosened(const Loosening *loosening, Value *mask, int axis, int depth) {
    Builder *builder = loosening->builder;
    Affines *affines = &loosening->sizes->affines;
    const Op *op = mask->op;
    Edge edge;
    if (depth > DEEPEST || axis == NO_AXIS || !find_edge(loosening->sizes, mask, axis, &edge))
        return mask;
    if (op->opcode == OP_AND)
        return ir_binary(builder, OP_AND, loosened(loosening, op->operands[0], axis, depth + 1),
                         loosened(loosening, op->operands[1], axis, depth + 1));
    if (op->opcode == OP_BROADCAST) {
        Value *inner = loosened(loosening, op->operands[0], source_axis(op, axis), depth + 1);
        return ir_value(builder, OP_BROADCAST, mask->type, 1, &inner, op->attributes);
    }
    if (!is_same_sum(affines, edge.limit, loosening->edge.limit) ||
        !is_same_sum(affines, edge.origin, loosening->edge.origin))
        return mask;
    return ir_binary(builder, OP_LT, wide_coordinates(builder, mask->type, axis), loosening->remaining);
}

void read_from_copy(Sizes *sizes, const Matrix *matrix, int along, int multiple) {
    Builder first = build_at_start(sizes->affines.context, sizes->kernel);
    Builder *builder = &first;
    Value *copy = new_parameter(builder, ELEMENT_PTR, 16);
    Value *pitch = ir_cast(builder, new_parameter(builder, ELEMENT_I32, multiple), ELEMENT_I64);
    Value *height = ir_cast(builder, new_parameter(builder, ELEMENT_I32, 1), ELEMENT_I64);
    Op *load = matrix->load;
    const Type type = load->results[0]->type;
    ir_build_before(builder, load);
    builder->location = load->location;
    Value *origin = affine_build(builder, matrix->sides[along].origin);
    Value *rows = ir_binary(builder, OP_MUL, build_rows(builder, &sizes->affines, matrix, along, height), pitch);
    Value *starts = ir_broadcast(builder, ir_offset(builder, copy, rows, matrix->size), type, (int[IR_MAX_RANK]){0, 1});
    load->operands[LOAD_POINTER] = ir_offset(
        builder, starts, ir_binary(builder, OP_ADD, wide_coordinates(builder, type, along), origin), matrix->size);

    /* Then no vector is partly masked. */
    Loosening loosening = {builder, sizes, .remaining = ir_binary(builder, OP_SUB, pitch, origin)};
    if (is_zero(load->operands[LOAD_OTHER]) && find_edge(sizes, load->operands[LOAD_MASK], along, &loosening.edge))
        load->operands[LOAD_MASK] = loosened(&loosening, load->operands[LOAD_MASK], along, 0);
}
