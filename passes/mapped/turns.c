/* A loop that starts several dots at once and then works on their results leaves the matrix unit idle meanwhile. If the
 * crews take turns at starting them, one crew's work hides behind the other's dots. */
#include "ir/builder.h"
#include "passes/common/dots.h"
#include "passes/mapped/channels.h"

typedef struct {
    const Job *job;
    Builder builder;
} Alternating;

static void alternate(Op *loop, void *data) {
    Alternating *alternating = data;
    Op *first = NULL;
    Op *last = NULL;
    for (Op *op = loop->opcode == OP_FOR ? loop->regions[0]->first : NULL; op; op = op->next) {
        if (first &&
            (op->opcode == OP_FINISH || op->opcode == OP_BARRIER || op->opcode == OP_RELEASE || op->region_count))
            break;
        if (dot_is_on_crews(alternating->job, op)) {
            last = op;
            first = first ? first : op;
        }
    }
    if (!last || last == first || last->attributes[DOT_IN_PLACE])
        return;
    Builder *builder = &alternating->builder;
    builder->location = loop->location;
    ir_build_before(builder, first);
    ir_op(builder, OP_TURN, 0, NULL);
    ir_build_after(builder, last);
    ir_op(builder, OP_TURN, 0, NULL)->attributes[0] = true;
}

Function *take_turns(const Job *job, Function *function) {
    if (has_producers(function) && function->threads == 2 * crew_threads(function) && job->knobs.turns != KNOB_OFF)
        ir_walk(function->body, alternate, &(Alternating){job, .builder = ir_builder(job->context, function)});
    return function;
}
