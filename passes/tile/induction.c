/* `p += step` in a loop makes p a carried tile, which hides its form and would have to be stored. If the step is the
 * same in every iteration, p is initial + index * step. If it changes but is one scalar for the whole tile, only the
 * scalar sum of the steps is carried. Integers wrap alike either way. */
#include "ir/builder.h"
#include "passes/pass.h"

enum { MOST_STEPS = 8 };

/* The operations that lead from a carried value to its next one: adds, subtracts, or offsets of one scale. */
typedef struct {
    Op *ops[MOST_STEPS];
    Value *steps[MOST_STEPS];
    int count;
    bool invariant, uniform;
} Advance;

static bool leads_to(const Value *value, const Value *parameter, int depth) {
    const Op *op = value->op;
    if (value == parameter || !op || depth == 0)
        return value == parameter;
    if (op->opcode == OP_ADD && leads_to(op->operands[1], parameter, depth - 1))
        return true;
    return (op->opcode == OP_ADD || op->opcode == OP_SUB || op->opcode == OP_OFFSET) &&
           leads_to(op->operands[0], parameter, depth - 1);
}

static bool find_advance(const Region *body, int carried, Advance *advance) {
    const Value *parameter = body->parameters.items[carried + 1];
    Value *value = body->last->operands[carried];
    *advance = (Advance){.invariant = true, .uniform = true};
    if (element_is_float(value->type.element) || value->type.element == ELEMENT_I1 ||
        !leads_to(value, parameter, MOST_STEPS))
        return false;
    while (value != parameter) {
        Op *op = value->op;
        const int along = !leads_to(op->operands[0], parameter, MOST_STEPS - advance->count - 1);
        Value *step = op->operands[1 - along];
        if (advance->count && op->attributes[0] != advance->ops[0]->attributes[0])
            return false;
        advance->invariant &= !ir_encloses(body, step->region);
        advance->uniform &= ir_splat_of(step) != NULL;
        advance->ops[advance->count] = op;
        advance->steps[advance->count++] = step;
        value = op->operands[along];
    }
    return advance->count && (advance->invariant || (advance->uniform && parameter->type.rank));
}

static Element distance_element(const Value *value) {
    return value->type.element == ELEMENT_PTR ? ELEMENT_I64 : value->type.element;
}

static Value *total_step(Builder *builder, const Advance *advance, Element element) {
    Value *total = ir_integer(builder, element, 0);
    for (int i = 0; i < advance->count; i++) {
        Value *step = advance->uniform ? ir_splat_of(advance->steps[i]) : advance->steps[i];
        total = ir_binary(builder, advance->ops[i]->opcode == OP_SUB ? OP_SUB : OP_ADD, total,
                          ir_cast(builder, step, element));
    }
    return total;
}

static Value *advanced(Builder *builder, const Advance *advance, Value *initial, Value *distance) {
    if (initial->type.element == ELEMENT_PTR)
        return ir_offset(builder, initial, distance, advance->ops[0]->attributes[0]);
    return ir_binary(builder, OP_ADD, initial, distance);
}

static void close_one(Builder *builder, Op *loop, int carried, const Advance *advance) {
    Region *body = loop->regions[0];
    Value *initial = loop->operands[carried + 1];
    const Element element = distance_element(initial);
    Value *so_far;
    Value *in_all;
    ir_build_before(builder, loop);
    if (advance->invariant) {
        Value *step = total_step(builder, advance, element);
        Value *count = ir_binary_with(builder, OP_MAX, loop->operands[0], 0);
        in_all = ir_binary(builder, OP_MUL, ir_cast(builder, count, element), step);
        ir_build_before(builder, body->first);
        so_far = ir_binary(builder, OP_MUL, ir_cast(builder, body->parameters.items[0], element), step);
    } else {
        Op *first = body->first;
        ir_add_operand(builder->context, loop, ir_integer(builder, element, 0));
        so_far = ir_add_parameter(builder->context, builder->function, body, type_scalar(element));
        in_all = ir_result(builder, loop, so_far->type);
        ir_build_before(builder, body->last);
        Value *next = ir_binary(builder, OP_ADD, so_far, total_step(builder, advance, element));
        ir_add_operand(builder->context, body->last, next);
        ir_build_before(builder, first);
    }
    ir_replace_uses(body, body->parameters.items[carried + 1], advanced(builder, advance, initial, so_far));
    ir_build_after(builder, loop);
    ir_replace_uses(loop->parent, loop->results[carried], advanced(builder, advance, initial, in_all));
}

/* Inner loops first, so that what they leave can be closed in the outer ones. */
static void close_region(Builder *builder, Region *region) {
    IR_EACH_OP (op, region) {
        for (int r = 0; r < op->region_count; r++)
            close_region(builder, op->regions[r]);
        builder->location = op->location;
        Advance advance;
        for (int i = 0, count = op->opcode == OP_FOR ? op->result_count : 0; i < count; i++)
            if (find_advance(op->regions[0], i, &advance))
                close_one(builder, op, i, &advance);
    }
}

Function *close_inductions(const Job *job, Function *function) {
    Builder builder = ir_builder(job->context, function);
    close_region(&builder, function->body);
    return simplify(job, function);
}
