/* Rewrites a few things with others.
 *
 * A scan becomes log2(n) steps, each of which combines every element with the one a power of two before it. A scalar
 * atomic becomes one on a tile of one element, whose result then reaches all threads as any tile's would. And loops
 * carry truth values as integers: NVIDIA's compiler (driver 580) crashes on some that carry them as they are. */
#include "ir/rewrite.h"
#include "passes/common/combine.h"
#include "passes/common/editing.h"
#include "passes/pass.h"

enum { SCAN_AXIS, SCAN_REVERSE };

static void expand_scan(Rewriter *rewriter, const Op *scan) {
    Builder *builder = &rewriter->builder;
    const int axis = (int)scan->attributes[SCAN_AXIS];
    const int count = scan->operand_count;
    const Type shape = scan->operands[0]->type;
    Value **tiles = rewrite_operands(rewriter, scan);
    Value **earlier = NEW_ARRAY(builder->context, Value *, count);
    Value *here = ir_coordinates(builder, shape, axis);
    for (int distance = 1; distance < shape.shape[axis]; distance *= 2) {
        Value *there = ir_binary_with(builder, OP_ADD, here, scan->attributes[SCAN_REVERSE] ? distance : -distance);
        Value *outside = ir_binary(builder, OP_OR, ir_binary_with(builder, OP_LT, there, 0),
                                   ir_not(builder, ir_binary_with(builder, OP_LT, there, shape.shape[axis])));
        for (int i = 0; i < count; i++)
            earlier[i] = ir_value(builder, OP_GATHER, tiles[i]->type, OPERANDS(tiles[i], there), ATTRIBUTES(axis));
        Value **combined = combine(rewriter, scan->regions[0], earlier, tiles);
        for (int i = 0; i < count; i++)
            tiles[i] = ir_ternary(builder, OP_SELECT, outside, tiles[i], combined[i]);
    }
    for (int i = 0; i < count; i++)
        rewrite_set(rewriter, scan->results[i], tiles[i]);
}

static void expand_scalar_atomic(Rewriter *rewriter, const Op *atomic) {
    Builder *builder = &rewriter->builder;
    const Type scalar = atomic->results[0]->type;
    const Type single = type_tile(scalar.element, 1, (int32_t[]){1});
    Value **operands = rewrite_operands(rewriter, atomic);
    for (int i = 0; i < atomic->operand_count; i++)
        operands[i] = ir_splat(builder, operands[i], single);
    Value *old = ir_value(builder, OP_ATOMIC, single, atomic->operand_count, operands, atomic->attributes);
    rewrite_set(rewriter, atomic->results[0], ir_reshape(builder, old, scalar));
}

/* Turns a truth value that a loop delivers into an integer, and has its users test that. */
static void receive_integer(Builder *builder, Value *value, Op *before) {
    value->type.element = ELEMENT_I32;
    ir_build_before(builder, before);
    Value *truth = ir_cast(builder, value, ELEMENT_I1);
    ir_replace_uses(value->region, value, truth);
    truth->op->operands[0] = value;
}

static void carry_integers(Op *loop, void *data) {
    Builder *builder = data;
    const int first = loop->opcode == OP_FOR;
    builder->location = loop->location;
    for (int i = 0; is_loop(loop) && i < loop->result_count; i++) {
        if (loop->results[i]->type.element != ELEMENT_I1)
            continue;
        for (int r = 0; r < loop->region_count; r++)
            receive_integer(builder, loop->regions[r]->parameters.items[first + i], loop->regions[r]->first);
        receive_integer(builder, loop->results[i], loop->next);
        Op *yield = loop->regions[loop->region_count - 1]->last;
        ir_build_before(builder, loop);
        loop->operands[first + i] = ir_cast(builder, loop->operands[first + i], ELEMENT_I32);
        ir_build_before(builder, yield);
        yield->operands[i] = ir_cast(builder, yield->operands[i], ELEMENT_I32);
    }
}

static bool expand_op(Rewriter *rewriter, Op *op) {
    if (op->opcode == OP_SCAN)
        expand_scan(rewriter, op);
    else if (op->opcode == OP_ATOMIC && op->results[0]->type.rank == 0)
        expand_scalar_atomic(rewriter, op);
    else
        return false;
    return true;
}

Function *expand(const Job *job, Function *function) {
    Rewriter rewriter = rewrite_function(job->context, function, true);
    rewriter.hook = expand_op;
    function = rewrite_finish(&rewriter, function);
    Builder builder = ir_builder(job->context, function);
    ir_walk(function->body, carry_integers, &builder);
    return function;
}
