/* Marks what the operations with effects need, then sweeps. The parameters, result, initial value and yielded value
 * that make up one carried value live and die together. */
#include "passes/common/facts.h"
#include "passes/pass.h"

typedef struct {
    Context *context;
    bool *live;
    Values pending;
} Marks;

static void mark(Marks *marks, Value *value) {
    if (marks->live[value->id])
        return;
    marks->live[value->id] = true;
    VEC_PUSH(marks->context, &marks->pending, value);
}

static bool is_control(const Op *op) {
    return op->opcode == OP_FOR || op->opcode == OP_WHILE || op->opcode == OP_IF;
}

/* Marks what an operation needs in order to run, apart from the values that it carries. */
static void mark_inputs(Marks *marks, const Op *op) {
    if (op->opcode == OP_WHILE) {
        mark(marks, op->regions[0]->last->operands[0]);
        return;
    }
    for (int i = 0; i < (is_control(op) ? 1 : op->operand_count); i++)
        mark(marks, op->operands[i]);
    for (int r = 0; !is_control(op) && r < op->region_count; r++)
        mark_inputs(marks, op->regions[r]->last);
}

/* A `while` may be waiting for another program. */
static bool has_effect(const Op *op) {
    if (op->opcode == OP_WHILE || (ir_ops[op->opcode].effect == EFFECT_WRITE && op->opcode != OP_YIELD))
        return true;
    for (int r = 0; r < op->region_count; r++)
        IR_EACH_OP (inner, op->regions[r])
            if (has_effect(inner))
                return true;
    return false;
}

static void mark_effects(Op *op, void *marks) {
    if (has_effect(op))
        mark_inputs(marks, op);
}

static void follow(Marks *marks, Value *value) {
    const Op *op = value->op ? value->op : value->region->owner;
    if (!op)
        return;
    mark_inputs(marks, op);
    Value *sources[2];
    if (!flowing_into(value, sources))
        return;
    mark(marks, sources[0]);
    mark(marks, sources[1]);
    mark(marks, op->results[value->index - (op->opcode == OP_FOR && !value->op)]);
}

/* Keeps the first `fixed` items, and of the others those that belong to a live result. Returns the new count. */
static int compact(const Marks *marks, const Op *op, Value **items, int fixed, bool renumber) {
    int count = fixed;
    for (int i = 0; i < op->result_count; i++) {
        if (!marks->live[op->results[i]->id])
            continue;
        items[count] = items[fixed + i];
        if (renumber)
            items[count]->index = count;
        count++;
    }
    return count;
}

static void drop_dead_results(const Marks *marks, Op *op) {
    const int fixed = op->opcode == OP_FOR;
    for (int r = 0; r < op->region_count; r++) {
        Region *region = op->regions[r];
        if (op->opcode != OP_IF)
            region->parameters.count = compact(marks, op, region->parameters.items, fixed, true);
        if (op->opcode != OP_WHILE || r == 1)
            region->last->operand_count = compact(marks, op, region->last->operands, 0, false);
    }
    if (op->opcode != OP_IF)
        op->operand_count = compact(marks, op, op->operands, fixed, false);
    op->result_count = compact(marks, op, op->results, 0, true);
}

static void sweep(const Marks *marks, Region *region) {
    IR_EACH_OP (op, region) {
        bool needed = op->opcode == OP_YIELD || has_effect(op);
        for (int i = 0; i < op->result_count; i++)
            needed |= marks->live[op->results[i]->id];
        if (!needed) {
            ir_remove(op);
            continue;
        }
        if (is_control(op))
            drop_dead_results(marks, op);
        for (int r = 0; r < op->region_count; r++)
            sweep(marks, op->regions[r]);
    }
}

void remove_dead_code(Context *context, Function *function) {
    Marks marks = {.context = context, .live = NEW_ARRAY(context, bool, function->value_count)};
    ir_walk(function->body, mark_effects, &marks);
    while (marks.pending.count)
        follow(&marks, marks.pending.items[--marks.pending.count]);
    sweep(&marks, function->body);
}
