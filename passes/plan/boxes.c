/* A box's valid columns are its width less its first column, and only the column may differ between programs. So the
 * width is the tile's own, plus what the mask's bound leaves over a multiple of 16 bytes, and a program that has fewer
 * columns left starts further right in a box that starts further left. */
#include "passes/plan/boxes.h"

#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"

enum { BOX_ZEROS = 4, PITCH_BITS = 40 };

typedef struct {
    const Job *job;
    Builder builder;
    Affines affines;
    Liveness liveness;
    BoxSizes sizes;
} Boxing;

static int64_t least_pitch(const Target *target) {
    return target->patches ? 2 * PATCH_LINE_BYTES : 0;
}

static int64_t pitch_limit(const Target *target) {
    return target->patches ? PATCH_LARGEST_SIZE : (int64_t)1 << PITCH_BITS;
}

const Op *box_behind(const Value *tile, int axis) {
    for (; ir_made_by(tile, OP_BROADCAST); tile = tile->op->operands[0]) {
        if (type_count(tile->type) != type_count(tile->op->operands[0]->type))
            return NULL;
        axis = source_axis(tile->op, axis);
    }
    const Op *load = ir_made_by(tile, OP_LOAD);
    return load && is_box(load) && load->attributes[ACCESS_AXIS] == axis ? load : NULL;
}

static const Value *parameter_of(const Value *factor) {
    while (ir_made_by(factor, OP_ASSUME))
        factor = factor->op->operands[0];
    return !factor->op && !factor->region->owner && element_is_signed(factor->type.element) ? factor : NULL;
}

static bool is_of_parameters(Affine sum) {
    for (int i = 0; i < sum.terms.count; i++)
        for (int f = 0; f < sum.terms.items[i].count; f++)
            if (!parameter_of(sum.terms.items[i].factors[f]))
                return false;
    return true;
}

static Value *size_value(Boxing *boxing, BoxSize size) {
    Builder *builder = &boxing->builder;
    const Element element = size.modulus ? ELEMENT_I32 : ELEMENT_I64;
    int64_t number;
    if (affine_is_constant(size.sum, &number))
        return ir_integer(builder, element, size.base + (number & (size.modulus - 1)));
    for (int i = 0; i < boxing->sizes.count; i++) {
        const BoxSize *old = &boxing->sizes.items[i];
        if (old->base == size.base && old->modulus == size.modulus &&
            !affine_add(&boxing->affines, old->sum, -1, size.sum).terms.count)
            return old->parameter;
    }
    size.parameter =
        ir_add_parameter(builder->context, builder->function, builder->function->body, type_scalar(element));
    VEC_PUSH(builder->context, &boxing->sizes, size);
    return size.parameter;
}

/* The terms that are not multiples of 2^zeros. */
static Affine unaligned_part(Boxing *boxing, Affine sum, int zeros) {
    Affine part = {.known = true};
    for (int i = 0; i < sum.terms.count; i++)
        if (term_zeros(&boxing->affines, &sum.terms.items[i]) < zeros)
            VEC_PUSH(boxing->job->context, &part.terms, sum.terms.items[i]);
    return part;
}

typedef struct {
    int rows, columns; /* axes */
    Affine start, pitch, tail;
    MaskBounds mask;
} Box;

static bool find_axes(Boxing *boxing, Type type, Affine address, Box *box) {
    int long_axes = 0;
    box->rows = box->columns = NO_AXIS;
    for (int axis = type.rank - 1; axis >= 0; axis--) {
        int64_t step;
        if (type.shape[axis] == 1)
            continue;
        long_axes++;
        const bool consecutive = affine_is_constant(affine_along(&boxing->affines, address, axis), &step) &&
                                 step == element_bytes(type.element);
        *(consecutive && box->columns == NO_AXIS ? &box->columns : &box->rows) = axis;
    }
    return long_axes == 2 && box->columns != NO_AXIS;
}

static bool find_box(Boxing *boxing, const Op *access, Box *box) {
    Affines *affines = &boxing->affines;
    const Type type = access_type(access);
    const Affine address = affine_of(affines, access->operands[0]);
    box->mask = mask_bounds(affines, access_mask(access));
    if (!address.known || !box->mask.exact || !find_axes(boxing, type, address, box))
        return false;
    box->start = affine_along(affines, address, NO_AXIS);
    box->pitch = affine_along(affines, address, box->rows);
    box->tail = affine_constant(affines, 0);
    const int zeros = BOX_ZEROS - trailing_zeros((uint64_t)element_bytes(type.element));
    for (int i = 0, seen = 0; i < box->mask.bounds.count; i++) {
        if (box->mask.bounds.items[i].axis != box->columns)
            continue;
        const Affine tail = unaligned_part(boxing, box->mask.bounds.items[i].remaining, zeros);
        if (seen++ && affine_add(affines, tail, -1, box->tail).terms.count)
            return false;
        box->tail = tail;
    }
    const Target *target = boxing->job->target;
    const bool may_have_tail = access->opcode == OP_LOAD && target->box_copies;
    int64_t pitch;
    return is_of_parameters(box->pitch) && is_of_parameters(box->tail) && (may_have_tail || !box->tail.terms.count) &&
           !(affine_is_constant(box->pitch, &pitch) && (pitch < least_pitch(target) || pitch >= pitch_limit(target))) &&
           MIN(affine_zeros(affines, box->start), affine_zeros(affines, box->pitch)) >= BOX_ZEROS &&
           trailing_zeros((uint64_t)type.shape[box->columns]) >= zeros;
}

/* How many elements along the axis are not masked off, held between the two limits. */
static Value *remaining(Builder *builder, const Box *box, int axis, Value *least, Value *most) {
    Value *count = most;
    for (int i = 0; i < box->mask.bounds.count; i++)
        if (box->mask.bounds.items[i].axis == axis)
            count =
                ir_binary(builder, OP_MIN, count, saturate(builder, bound_build(builder, box->mask.bounds.items[i])));
    return ir_binary(builder, OP_MAX, count, least);
}

static void mark_box(Boxing *boxing, Op *access) {
    Builder *builder = &boxing->builder;
    Box box;
    if (!find_box(boxing, access, &box))
        return;
    ir_build_before(builder, access);
    builder->location = access->location;
    const Type type = access_type(access);
    const int bytes = element_bytes(type.element);
    const int64_t run = (1 << BOX_ZEROS) / bytes;
    Value *pitch = size_value(boxing, (BoxSize){.sum = box.pitch,
                                                .least = least_pitch(boxing->job->target),
                                                .limit = pitch_limit(boxing->job->target)});
    Value *width = size_value(boxing, (BoxSize){.sum = box.tail, .base = type.shape[box.columns], .modulus = run});
    Value *none = ir_binary_with(builder, OP_SUB, width, type.shape[box.columns] + run);
    Value *column = ir_binary(builder, OP_SUB, width, remaining(builder, &box, box.columns, none, width));
    Value *height = remaining(builder, &box, box.rows, ir_i32(builder, 0), ir_i32(builder, type.shape[box.rows]));
    for (int i = 0; i < box.mask.conditions.count; i++)
        height = ir_ternary(builder, OP_SELECT, box.mask.conditions.items[i], height, ir_i32(builder, 0));
    Value *start = ir_offset(builder, affine_build(builder, box.start), ir_unary(builder, OP_NEG, column), bytes);

    Value *const operands[] = {ir_splat(builder, ir_bool(builder, true), type), start, pitch, width, column, height};
    access->operand_count = ACCESS_WHOLE; /* packing may have raised it already */
    for (int i = 0; i < COUNT_OF(operands); i++)
        ir_add_operand(builder->context, access, operands[i]);
    access->attributes[ACCESS_AXIS] = box.columns;
    access->attributes[ACCESS_RUN] = 1;
}

/* A box store is not ordered with the program's other accesses, so none that comes later may depend on it, and it may
 * follow no other store to the same place. */
static bool stands_alone(const Boxing *boxing, int position) {
    const Position *positions = boxing->liveness.positions.items;
    const Fact *facts = boxing->affines.facts;
    const int base = facts[positions[position].op->operands[0]->id].base;
    for (int parent = positions[position].parent; parent >= 0; parent = positions[parent].parent)
        if (positions[parent].op->opcode != OP_IF)
            return false;
    for (int at = 0; at < boxing->liveness.positions.count; at++) {
        const Op *op = positions[at].op;
        if (op->opcode == OP_ATOMIC || op->opcode == OP_BARRIER)
            return false;
        if ((op->opcode == OP_STORE ? at != position : op->opcode == OP_LOAD && at > position) &&
            may_alias(boxing->builder.function, base, facts[op->operands[0]->id].base))
            return false;
    }
    return true;
}

static bool reads_zeros_outside(const Op *load) {
    Scalar other;
    return ir_is_integer(load->operands[LOAD_MASK], 1) ||
           (ir_constant_of(load->operands[LOAD_OTHER], &other) && !other);
}

static bool is_open_operand(const Boxing *boxing, const Op *load) {
    for (int at = 0; at < boxing->liveness.positions.count; at++) {
        const Op *op = boxing->liveness.positions.items[at].op;
        for (int side = DOT_A; dot_is_open(boxing->job, op) && side <= DOT_B; side++)
            if (load_behind(op->operands[side]) == load &&
                op->operands[side]->type.element == dot_staged_element(boxing->job, op))
                return true;
    }
    return false;
}

BoxSizes find_boxes(const Job *job, Function *kernel) {
    Context *context = job->context;
    const KernelSizes sizes = kernel_sizes(job, kernel);
    const bool any = job->target->box_copies;
    if (!(any || sizes.open_matrix) || job->options->level < OPTIMISE_SCHEDULES ||
        job->options->last_level == LEVEL_TILE || !sizes.count)
        return (BoxSizes){0};
    Boxing boxing = {job,
                     ir_builder(context, kernel),
                     {.context = context, .facts = find_facts(context, kernel)},
                     .liveness = find_liveness(context, kernel)};
    for (int at = 0; at < boxing.liveness.positions.count; at++) {
        Op *op = boxing.liveness.positions.items[at].op;
        if (op->opcode == OP_LOAD && !op->attributes[ACCESS_VOLATILE] && reads_zeros_outside(op) &&
            (any || is_open_operand(&boxing, op)))
            mark_box(&boxing, op);
        if (op->opcode == OP_STORE && (any || job->target->patches) && op->operands[0]->type.rank == 2 &&
            stands_alone(&boxing, at))
            mark_box(&boxing, op);
    }
    return boxing.sizes;
}

Value *pass_box_sizes(Builder *host, const BoxSizes *sizes, Values *operands) {
    Value *possible = ir_bool(host, true);
    for (const BoxSize *size = sizes->items; size && size < sizes->items + sizes->count; size++) {
        Value *sum = ir_integer(host, ELEMENT_I64, 0);
        for (const Term *term = size->sum.terms.items; term < size->sum.terms.items + size->sum.terms.count; term++) {
            Value *product = ir_integer(host, ELEMENT_I64, term->coefficient);
            for (int f = 0; f < term->count; f++) {
                Value *argument = operands->items[GRID_AXES + parameter_of(term->factors[f])->index];
                product = ir_binary(host, OP_MUL, product, ir_cast(host, argument, ELEMENT_I64));
            }
            sum = ir_binary(host, OP_ADD, sum, product);
        }
        if (size->modulus)
            sum = ir_binary_with(host, OP_ADD, ir_binary_with(host, OP_AND, sum, size->modulus - 1), size->base);
        else
            possible = ir_binary(host, OP_AND, possible,
                                 ir_binary(host, OP_AND,
                                           ir_binary(host, OP_LE, ir_integer(host, ELEMENT_I64, size->least), sum),
                                           ir_binary_with(host, OP_LT, sum, size->limit)));
        VEC_PUSH(host->context, operands, sum);
    }
    return possible;
}
