#include "passes/common/liveness.h"

bool is_deferred(const Op *op) {
    if (op->result_count != 1 || op->results[0]->type.rank == 0 || op->results[0]->home != HOME_COMPUTED)
        return false;
    return ir_is_elementwise(op->opcode) || is_view(op) || op->opcode == OP_IOTA || op->opcode == OP_LOAD;
}

static void number(Context *context, Liveness *liveness, const Region *region, int parent) {
    for (int i = 0; i < region->parameters.count; i++)
        liveness->spans[region->parameters.items[i]->id] = (Span){parent, parent};
    IR_EACH_OP (op, region) {
        const int at = liveness->positions.count;
        VEC_PUSH(context, &liveness->positions, (Position){op, parent, at});
        for (int r = 0; r < op->region_count; r++)
            number(context, liveness, op->regions[r], at);
        const int end = liveness->positions.count - 1;
        liveness->positions.items[at].end = end;
        for (int i = 0; i < op->result_count; i++)
            liveness->spans[op->results[i]->id] = (Span){at, end};
    }
}

Liveness find_liveness(Context *context, Function *function) {
    Liveness liveness = {.spans = NEW_ARRAY(context, Span, function->value_count)};
    number(context, &liveness, function->body, -1);
    const Position *positions = liveness.positions.items;
    for (int at = liveness.positions.count - 1; at >= 0; at--) {
        const Op *op = positions[at].op;
        const int until = is_deferred(op) ? liveness.spans[op->results[0]->id].last : at;
        for (int i = 0; i < op->operand_count; i++) {
            Span *span = &liveness.spans[op->operands[i]->id];
            span->last = MAX(span->last, until);
            for (const Position *user = &positions[at]; user->op->parent != op->operands[i]->region;) {
                user = &positions[user->parent];
                if (user->op->opcode != OP_IF)
                    span->last = MAX(span->last, user->end);
            }
        }
    }
    return liveness;
}

bool load_may_change(const Function *function, const Fact *facts, const Liveness *liveness, const Op *load, Span span) {
    for (int at = span.first; at <= span.last; at++) {
        const Op *op = liveness->positions.items[at].op;
        /* After an atomic or a barrier, what other programs have written may be visible too. */
        if (op->opcode == OP_ATOMIC || op->opcode == OP_BARRIER)
            return true;
        if (op->opcode == OP_STORE &&
            may_alias(function, facts[op->operands[0]->id].base, facts[load->operands[0]->id].base))
            return true;
    }
    return false;
}
