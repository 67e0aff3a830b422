/* A GPU thread waits for a loop's loads in every iteration, and other blocks hide that only if there are enough of
 * them. So each load also asks the cache for what it will read in a later iteration. That needs no registers and is
 * right whatever the loop stores, and a wrong guess at the address only costs time. */
#include "passes/common/editing.h"
#include "passes/lanes/lanes.h"

enum { MOST_STEPS = 100, MOST_BYTES = 32 << 10 };

/* How much an integer, or a pointer in bytes, grows with each iteration, as an i64; or NULL. */
static Value *growth(Lanes *lanes, const Region *body, Value *value, int *steps) {
    Builder *builder = lanes->builder;
    if (!ir_encloses(body, value->region) || value == body->parameters.items[0])
        return ir_integer(builder, ELEMENT_I64, value->region == body);
    const Op *op = value->op;
    if (!op || !op->operand_count || op->operand_count > 2 || --*steps < 0)
        return NULL;
    Value *a = growth(lanes, body, op->operands[0], steps);
    Value *b = op->operand_count == 2 ? growth(lanes, body, op->operands[1], steps) : a;
    if (!a || !b)
        return NULL;
    switch (op->opcode) {
    case OP_BROADCAST:
    case OP_ASSUME:
    case OP_CAST: return a;
    case OP_ADD:
    case OP_SUB: return ir_binary(builder, op->opcode, a, b);
    case OP_OFFSET: return ir_binary(builder, OP_ADD, a, ir_binary_with(builder, OP_MUL, b, op->attributes[0]));
    case OP_MUL: {
        Value *factor = ir_splat_of(op->operands[ir_is_integer(b, 0)]);
        if (!factor || !(ir_is_integer(a, 0) || ir_is_integer(b, 0)))
            return NULL;
        return ir_binary(builder, OP_MUL, ir_binary(builder, OP_ADD, a, b),
                         ir_cast(builder, rewrite_get(&lanes->scalars, factor), ELEMENT_I64));
    }
    default: return NULL;
    }
}

/* Whether it is worked out from the first of the program's ids. */
static bool varies_by_program(const Value *value, int *steps) {
    const Op *op = value->op;
    if (!op || --*steps < 0)
        return false;
    bool varies = op->opcode == OP_PROGRAM_ID && op->attributes[0] == 0;
    for (int i = 0; i < op->operand_count && !varies; i++)
        varies = varies_by_program(op->operands[i], steps);
    return varies;
}

/* A loop that only reads has few other waits. And if all programs asked for one line, they would queue at the cache. */
static bool pays(const Op *load) {
    const Type type = load->results[0]->type;
    bool stores = false;
    IR_EACH_OP (op, load->parent)
        stores |= op->opcode == OP_STORE;
    return stores && type_count(type) * element_bytes(type.element) <= MOST_BYTES &&
           varies_by_program(load->operands[LOAD_POINTER], &(int){MOST_STEPS});
}

void prefetch_later(Lanes *lanes, const Op *load, Value *address) {
    Builder *builder = lanes->builder;
    const Job *job = lanes->job;
    const Region *body = load->parent;
    if (!job->target->prefetches || job->options->level < OPTIMISE_SCHEDULES || !is_in_for(load) ||
        load->attributes[ACCESS_VOLATILE] || !(job->knobs.prefetch ? job->knobs.prefetch != KNOB_OFF : pays(load)))
        return;
    const int distance = job->knobs.prefetch ? job->knobs.prefetch - 1 : 1;
    Value *step = growth(lanes, body, load->operands[LOAD_POINTER], &(int){MOST_STEPS});
    if (!step || ir_is_integer(step, 0))
        return;
    Value *index = rewrite_get(&lanes->scalars, body->parameters.items[0]);
    Value *end = ir_binary_with(builder, OP_SUB, rewrite_get(&lanes->scalars, body->owner->operands[0]), distance);
    Op *comes = ir_if(builder, ir_binary(builder, OP_LT, index, end));
    ir_op(builder, OP_PREFETCH, OPERANDS(ir_offset(builder, address, step, distance)));
    ir_end(builder, comes, 0, NULL);
}
