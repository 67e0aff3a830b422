#include "ir/rewrite.h"

#include <string.h>

Rewriter rewrite_into(Builder builder, const Function *source) {
    return (Rewriter){.builder = builder,
                      .map = NEW_ARRAY(builder.context, Value *, source->value_count),
                      .map_count = source->value_count};
}

Value *rewrite_get(const Rewriter *rewriter, Value *old) {
    return old->id < rewriter->map_count && rewriter->map[old->id] ? rewriter->map[old->id] : old;
}

void rewrite_set(Rewriter *rewriter, const Value *old, Value *replacement) {
    rewriter->map[old->id] = replacement;
}

Value **rewrite_operands(Rewriter *rewriter, const Op *op) {
    Value **operands = NEW_ARRAY(rewriter->builder.context, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = rewrite_get(rewriter, op->operands[i]);
    return operands;
}

static void adopt(Rewriter *rewriter, const Value *old, Value *copy) {
    copy->home = old->home;
    copy->layout = old->layout;
    copy->placement = old->placement;
    copy->has_example = old->has_example;
    copy->example = old->example;
    rewrite_set(rewriter, old, copy);
}

static void copy_parameters(Rewriter *rewriter, const Region *old, Region *copy) {
    const Builder *builder = &rewriter->builder;
    for (int i = 0; i < old->parameters.count; i++) {
        const Value *parameter = old->parameters.items[i];
        adopt(rewriter, parameter, ir_add_parameter(builder->context, builder->function, copy, parameter->type));
    }
}

static void copy_operations(Rewriter *rewriter, const Region *old, Region *copy) {
    ir_build_in(&rewriter->builder, copy);
    Value **yielded = rewrite_inline(rewriter, old, NULL);
    ir_yield(&rewriter->builder, old->last->operand_count, yielded);
}

Rewriter rewrite_function(Context *context, const Function *source, bool merge) {
    Function *function = NEW(context, Function);
    *function = *source;
    function->body = NEW(context, Region);
    function->value_count = 0;
    Rewriter rewriter = rewrite_into(ir_builder(context, function), source);
    rewriter.builder.known = merge ? NEW(context, Map) : NULL;
    copy_parameters(&rewriter, source->body, function->body);
    return rewriter;
}

Function *rewrite_finish(Rewriter *rewriter, const Function *source) {
    copy_operations(rewriter, source->body, rewriter->builder.function->body);
    return rewriter->builder.function;
}

Value **rewrite_inline(Rewriter *rewriter, const Region *region, Value *const *arguments) {
    for (int i = 0; arguments && i < region->parameters.count; i++)
        rewrite_set(rewriter, region->parameters.items[i], arguments[i]);
    for (Op *op = region->first; op != region->last; op = op->next) {
        rewriter->builder.location = op->location;
        if (!rewriter->hook || !rewriter->hook(rewriter, op))
            rewrite_copy(rewriter, op);
    }
    return rewrite_operands(rewriter, region->last);
}

/* A value that has been given a home is a decision, which folding must not undo. */
static bool may_fold(const Op *op) {
    return ir_ops[op->opcode].effect == EFFECT_PURE && op->result_count == 1 && !op->region_count &&
           op->results[0]->home == HOME_COMPUTED;
}

void rewrite_copy(Rewriter *rewriter, Op *op) {
    Builder *builder = &rewriter->builder;
    Value **operands = rewrite_operands(rewriter, op);
    Scalar condition;
    if (may_fold(op)) {
        rewrite_set(rewriter, op->results[0],
                    ir_value(builder, op->opcode, op->results[0]->type, op->operand_count, operands, op->attributes));
        return;
    }
    if (op->opcode == OP_IF && ir_constant_of(operands[0], &condition)) {
        Value **yielded = rewrite_inline(rewriter, op->regions[condition ? 0 : 1], NULL);
        for (int i = 0; i < op->result_count; i++)
            rewrite_set(rewriter, op->results[i], yielded[i]);
        return;
    }

    Op *copy = ir_op(builder, op->opcode, op->operand_count, operands);
    memcpy(copy->attributes, op->attributes, sizeof op->attributes);
    copy->layout = op->layout;
    copy->text = op->text;
    copy->kernel = op->kernel;
    for (int i = 0; i < op->region_count; i++) {
        Region *region = ir_add_region(builder->context, copy);
        region->label = op->regions[i]->label;
        copy_parameters(rewriter, op->regions[i], region);
        copy_operations(rewriter, op->regions[i], region);
    }
    for (int i = 0; i < op->result_count; i++)
        adopt(rewriter, op->results[i], ir_result(builder, copy, op->results[i]->type));
    ir_build_after(builder, copy);
}
