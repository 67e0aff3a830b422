/* Rewrites a few things with others.
 *
 * A scan becomes log2(n) steps, each of which combines every element with the one a power of two before it; on a GPU a
 * long one is first halved. A scalar atomic becomes one on a tile of one element, whose result then reaches all threads
 * as any tile's would. And loops carry truth values as integers: NVIDIA's compiler (driver 580) crashes on some that
 * carry them as they are. */
#include "ir/rewrite.h"
#include "passes/common/combine.h"
#include "passes/common/editing.h"
#include "passes/pass.h"

enum { SCAN_AXIS, SCAN_REVERSE };

/* A GPU's threads exchange every element in every step, so a tile of more than this first combines pairs. That costs
 * two exchanges, and saves nothing along a short axis. */
enum { LARGEST_PLAIN_SCAN = 128, SHORTEST_HALVED_AXIS = 8 };

typedef struct {
    Rewriter *rewriter;
    const Op *op;
    int axis;
    int back; /* the step toward the elements that have been scanned */
} Scan;

static Value **gather_all(const Scan *scan, Value *const *tiles, Value *indices) {
    Builder *builder = &scan->rewriter->builder;
    Value **found = NEW_ARRAY(builder->context, Value *, scan->op->operand_count);
    for (int i = 0; i < scan->op->operand_count; i++)
        found[i] = ir_value(builder, OP_GATHER, type_with_element(indices->type, tiles[i]->type.element),
                            OPERANDS(tiles[i], indices), ATTRIBUTES(scan->axis));
    return found;
}

/* Combines each element with `earlier`, unless the place `there` is outside the tile. */
static void take_in(const Scan *scan, Value **tiles, Value **earlier, Value *there) {
    Builder *builder = &scan->rewriter->builder;
    Value *outside = ir_binary(builder, OP_OR, ir_binary_with(builder, OP_LT, there, 0),
                               ir_not(builder, ir_binary_with(builder, OP_LT, there, there->type.shape[scan->axis])));
    Value **combined = combine(scan->rewriter, scan->op->regions[0], earlier, tiles);
    for (int i = 0; i < scan->op->operand_count; i++)
        tiles[i] = ir_ternary(builder, OP_SELECT, outside, tiles[i], combined[i]);
}

static void scan_in_steps(const Scan *scan, Value **tiles) {
    Builder *builder = &scan->rewriter->builder;
    const Type type = tiles[0]->type;
    Value *here = ir_coordinates(builder, type, scan->axis);
    for (int64_t distance = 1; distance < type.shape[scan->axis]; distance *= 2) {
        Value *there = ir_binary_with(builder, OP_ADD, here, scan->back * distance);
        take_in(scan, tiles, gather_all(scan, tiles, there), there);
    }
}

/* The scan of the pairs has the result at the later element of each, and all that comes before the earlier one. */
static void scan_in_pairs(const Scan *scan, Value **tiles) {
    Builder *builder = &scan->rewriter->builder;
    const Type type = tiles[0]->type;
    if (type_count(type) <= LARGEST_PLAIN_SCAN || type.shape[scan->axis] % SHORTEST_HALVED_AXIS) {
        scan_in_steps(scan, tiles);
        return;
    }
    Type half = type;
    half.shape[scan->axis] /= 2;
    const int later = scan->back < 0;
    Value *start = ir_binary_with(builder, OP_MUL, ir_coordinates(builder, half, scan->axis), 2);
    Value **first = gather_all(scan, tiles, ir_binary_with(builder, OP_ADD, start, !later));
    Value **second = gather_all(scan, tiles, ir_binary_with(builder, OP_ADD, start, later));
    Value **pairs = combine(scan->rewriter, scan->op->regions[0], first, second);
    scan_in_pairs(scan, pairs);

    Value *here = ir_coordinates(builder, type, scan->axis);
    Value *there = ir_binary_with(builder, OP_ADD, here, scan->back);
    Value **scanned = gather_all(scan, pairs, ir_binary_with(builder, OP_SHR, there, 1));
    take_in(scan, tiles, scanned, there);
    Value *is_later = ir_binary_with(builder, OP_EQ, ir_binary_with(builder, OP_AND, here, 1), later);
    for (int i = 0; i < scan->op->operand_count; i++)
        tiles[i] = ir_ternary(builder, OP_SELECT, is_later, scanned[i], tiles[i]);
}

static void expand_scan(Rewriter *rewriter, const Op *op) {
    const Target *target = rewriter->data;
    const Scan scan = {rewriter, op, (int)op->attributes[SCAN_AXIS], op->attributes[SCAN_REVERSE] ? 1 : -1};
    Value **tiles = rewrite_operands(rewriter, op);
    (target->max_threads > 1 ? scan_in_pairs : scan_in_steps)(&scan, tiles);
    for (int i = 0; i < op->operand_count; i++)
        rewrite_set(rewriter, op->results[i], tiles[i]);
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
    rewriter.data = (void *)job->target;
    function = rewrite_finish(&rewriter, function);
    Builder builder = ir_builder(job->context, function);
    ir_walk(function->body, carry_integers, &builder);
    return function;
}
