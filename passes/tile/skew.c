/* In a loop where one dot's result, after other work, feeds a second that accumulates, the matrix unit and the threads
 * would only wait for each other. Skewing carries the second dot's A and C into the next iteration, and starts it there
 * just after the first dot. It then runs while the threads work on the first one's result.
 *
 * The first iteration's head and the last one's tail are copies outside the loop. To keep that code small, a kernel has
 * only its shortest such loops skewed: where there are several, the others handle edges. */
#include "ir/rewrite.h"
#include "passes/common/dots.h"
#include "passes/mapped/channels.h"

/* Of a thread: both dots' sums, and the A in between. */
enum { MOST_LIVE_REGISTERS = 176 };

typedef struct {
    const Job *job;
    Function *function;
    const int *uses;
    int shortest; /* operations on tiles of floats in the body */
} Skewing;

typedef struct {
    const Op *loop;
    Op *first, *second;
    int sum;    /* which carried value the second dot accumulates */
    int length; /* of the body */
    bool *tail; /* by id: what the second dot's B is made from */
} Skew;

/* Returns whether B follows from the loop's index alone. */
static bool mark_tail(const Skewing *skewing, Skew *skew) {
    const Region *body = skew->loop->regions[0];
    skew->tail = NEW_ARRAY(skewing->job->context, bool, skewing->function->value_count);
    skew->tail[skew->second->operands[DOT_B]->id] = true;
    IR_EACH_OP_BACKWARD (op, body) {
        bool needed = false;
        for (int i = 0; i < op->result_count; i++)
            needed |= skew->tail[op->results[i]->id];
        if (needed && (op->region_count || op->opcode == OP_DOT))
            return false;
        for (int i = 0; needed && i < op->operand_count; i++)
            skew->tail[op->operands[i]->id] = true;
    }
    for (int i = 1; i < body->parameters.count; i++)
        if (skew->tail[body->parameters.items[i]->id])
            return false;
    return true;
}

static bool is_used_by(const Op *first, const Op *last, const Value *value) {
    for (const Op *op = first; op != last->next; op = op->next)
        for (int i = 0; i < op->operand_count; i++)
            if (op->operands[i] == value)
                return true;
    return false;
}

static int share_of(const Job *job, const Op *dot, Type type) {
    const MatrixShape *shape = dot_matrix(job, dot);
    const bool two_crews = type.shape[0] > shape->m && job->knobs.warps != CREW_SUBGROUPS;
    return fragment_share(shape, type, two_crews ? MOST_FRAGMENT_WARPS : CREW_SUBGROUPS);
}

static bool fits_registers(const Job *job, const Skew *skew) {
    const Op *second = skew->second;
    const Type a = second->operands[DOT_A]->type;
    return element_bytes(a.element) == 2 && type_same_shape(a, skew->first->results[0]->type) &&
           share_of(job, second, a) * 3 / 2 + share_of(job, second, second->results[0]->type) <= MOST_LIVE_REGISTERS;
}

static bool find_skew(const Skewing *skewing, const Op *loop, Skew *skew) {
    if (loop->opcode != OP_FOR)
        return false;
    const Region *body = loop->regions[0];
    *skew = (Skew){loop, .sum = -1};
    IR_EACH_OP (op, body) {
        const Effect effect = ir_ops[op->opcode].effect;
        if (op->opcode == OP_DOT ? skew->second || !dot_is_on_crews(skewing->job, op)
                                 : effect != EFFECT_PURE && op->opcode != OP_YIELD &&
                                       (op->opcode != OP_LOAD || op->attributes[ACCESS_VOLATILE]))
            return false;
        if (op->opcode == OP_DOT)
            *(skew->first ? &skew->second : &skew->first) = op;
        skew->length += op->result_count && op->results[0]->type.rank && element_is_float(op->results[0]->type.element);
    }
    for (int i = 0; skew->second && i < loop->result_count; i++)
        if (body->last->operands[i] == skew->second->results[0])
            skew->sum = i;
    return skew->sum >= 0 && skewing->uses[skew->second->results[0]->id] == 1 && fits_registers(skewing->job, skew) &&
           !is_used_by(body->first, skew->first, body->parameters.items[skew->sum + 1]) && mark_tail(skewing, skew);
}

/* What the loop carries once it is skewed: its own values, with C in the place of the sum, and then A. */
typedef Value **State;

static Value *build_tail(Rewriter *rewriter, const Skewing *skewing, const Skew *skew, Value *index, State state) {
    const Region *body = skew->loop->regions[0];
    Rewriter tail = rewrite_into(rewriter->builder, skewing->function);
    for (uint32_t id = 0; id < tail.map_count; id++)
        tail.map[id] = rewriter->map[id];
    rewrite_set(&tail, body->parameters.items[0], index);
    IR_EACH_OP (op, body) {
        tail.builder.location = op->location;
        if (op->result_count && skew->tail[op->results[0]->id])
            rewrite_copy(&tail, op);
    }
    const Op *dot = skew->second;
    tail.builder.location = dot->location;
    return ir_value(
        &tail.builder, OP_DOT, dot->results[0]->type,
        OPERANDS(state[skew->loop->result_count], rewrite_get(&tail, dot->operands[DOT_B]), state[skew->sum]),
        dot->attributes);
}

/* One iteration up to its second dot. With `earlier`, the index before it, that one's tail is part of it. */
static State build_head(Rewriter *rewriter, const Skewing *skewing, const Skew *skew, Value *earlier, State state) {
    Builder *builder = &rewriter->builder;
    const Region *body = skew->loop->regions[0];
    Value *const *parameters = body->parameters.items;
    const int count = skew->loop->result_count;
    rewrite_set(rewriter, parameters[0],
                earlier ? ir_binary_with(builder, OP_ADD, earlier, 1)
                        : ir_integer(builder, parameters[0]->type.element, 0));
    for (int i = 0; i < count; i++)
        rewrite_set(rewriter, parameters[i + 1], state[i]);
    for (Op *op = body->first; op != body->last; op = op->next) {
        builder->location = op->location;
        if (op != skew->second)
            rewrite_copy(rewriter, op);
        if (op == skew->first && earlier)
            rewrite_set(rewriter, parameters[skew->sum + 1], build_tail(rewriter, skewing, skew, earlier, state));
    }
    State next = NEW_ARRAY(builder->context, Value *, count + 1);
    for (int i = 0; i < count; i++)
        next[i] = rewrite_get(rewriter, i == skew->sum ? skew->second->operands[DOT_C] : body->last->operands[i]);
    next[count] = rewrite_get(rewriter, skew->second->operands[DOT_A]);
    return next;
}

static bool skew_loop(Rewriter *rewriter, Op *op) {
    const Skewing *skewing = rewriter->data;
    Builder *builder = &rewriter->builder;
    Skew skew;
    if (!find_skew(skewing, op, &skew) || skew.length > skewing->shortest)
        return false;
    const int count = op->result_count;
    Value **operands = rewrite_operands(rewriter, op);
    Op *runs =
        ir_if(builder, ir_binary(builder, OP_LT, ir_integer(builder, operands[0]->type.element, 0), operands[0]));
    Value *last = ir_binary_with(builder, OP_SUB, operands[0], 1);
    Op *loop = ir_for(builder, last, count + 1, build_head(rewriter, skewing, &skew, NULL, operands + 1));
    Value **parameters = loop->regions[0]->parameters.items;
    ir_end(builder, loop, count + 1, build_head(rewriter, skewing, &skew, parameters[0], parameters + 1));
    State results = context_copy(builder->context, (void *)loop->results, (size_t)count * sizeof(Value *));
    results[skew.sum] = build_tail(rewriter, skewing, &skew, last, loop->results);
    ir_else(builder, runs, count, results);
    ir_end(builder, runs, count, operands + 1);
    for (int i = 0; i < count; i++)
        rewrite_set(rewriter, op->results[i], runs->results[i]);
    return true;
}

static void note_length(Op *op, void *data) {
    Skewing *skewing = data;
    Skew skew;
    if (find_skew(skewing, op, &skew))
        skewing->shortest = MIN(skewing->shortest, skew.length);
}

Function *skew(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES || job->knobs.skew == KNOB_OFF || !may_have_producers(job, function))
        return function;
    Skewing skewing = {job, function, ir_count_uses(job->context, function), INT32_MAX};
    ir_walk(function->body, note_length, &skewing);
    if (skewing.shortest == INT32_MAX)
        return function;
    Rewriter rewriter = rewrite_function(job->context, function, false);
    rewriter.hook = skew_loop;
    rewriter.data = &skewing;
    return simplify(job, rewrite_finish(&rewriter, function));
}
