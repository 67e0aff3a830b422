/* A dot on crews runs behind its threads' backs until a `finish`. This puts each one just before the first operation
 * that needs the result, so that all else in between overlaps with it. A loop whose dots only accumulate keeps one
 * iteration's dots running while it starts the next's. A received tile is released after its last use. */
#include "ir/builder.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"

typedef struct {
    const Job *job;
    Builder builder;
    const int *uses;
    bool *trailed;      /* by id: a received tile that the next iteration releases */
    const Op **visited; /* by id: the last reader for which it was looked at */
} Overlapping;

static bool is_received(const Value *tile) {
    return ir_made_by(tile, OP_RECEIVE);
}

/* Whether other work may go on while it runs: the shared memory of its operands is not needed for anything else. */
static bool may_run_on(const Op *dot) {
    for (int side = DOT_A; side <= DOT_B; side++) {
        const Value *tile = stored_operand(dot, side);
        if (tile->home == HOME_SHARED && tile->region == dot->parent && !is_received(tile))
            return false;
    }
    return true;
}

/* Finishes the oldest dots, at the cursor. */
static void finish(Overlapping *overlapping, Ops *running, int count) {
    Builder *builder = &overlapping->builder;
    /* Sums that a later dot adds to in place are not ready before that one is. */
    for (int i = count; i < running->count && count; i++)
        for (int j = 0; j < count; j++)
            if (running->items[i]->operands[DOT_C] == running->items[j]->results[0])
                count = i + 1;
    if (!count)
        return;
    Op *op = ir_op(builder, OP_FINISH, 0, NULL);
    for (int i = 0; i < count; i++) {
        const Op *dot = running->items[i];
        Value *const tiles[] = {stored_operand(dot, DOT_A), stored_operand(dot, DOT_B), dot->results[0]};
        for (int t = 0; t < COUNT_OF(tiles); t++)
            ir_add_operand(builder->context, op, tiles[t]);
    }
    running->items += count;
    running->capacity -= count;
    op->attributes[0] = running->count -= count;
}

/* How many of the running dots must be finished before the tile is read. */
static int needed_for(Overlapping *overlapping, const Ops *running, const Op *reader, const Value *tile) {
    if (!tile->type.rank || !tile->op || overlapping->visited[tile->id] == reader)
        return 0;
    overlapping->visited[tile->id] = reader;
    int count = 0;
    for (int i = 0; i < running->count; i++)
        count = running->items[i] == tile->op ? i + 1 : count;
    for (int i = 0; is_deferred(tile->op) && i < tile->op->operand_count; i++) {
        const int needed = needed_for(overlapping, running, reader, tile->op->operands[i]);
        count = MAX(count, needed);
    }
    return count;
}

static int64_t slots_of(const Op *receive) {
    return receive->operands[0]->op->attributes[CHANNEL_SLOTS];
}

static bool holds_slot(const Op *dot, const Value *channel) {
    for (int side = DOT_A; side <= DOT_B; side++)
        if (is_received(stored_operand(dot, side)) && stored_operand(dot, side)->op->operands[0] == channel)
            return true;
    return false;
}

static int needed_before(Overlapping *overlapping, const Ops *running, const Op *op) {
    if (op->opcode == OP_YIELD || ir_ops[op->opcode].effect == EFFECT_REGIONS)
        return running->count;
    int count = 0;
    if (op->opcode == OP_RECEIVE) {
        /* One slot of its channel must be free. */
        count = running->count;
        for (int64_t free = slots_of(op);
             count > 0 && (free -= holds_slot(running->items[count - 1], op->operands[0])) > 0;)
            count--;
        return count;
    }
    const bool in_place = op->opcode == OP_DOT && op->attributes[DOT_IN_PLACE];
    for (int i = 0; i < (in_place ? DOT_C : op->operand_count); i++) {
        const int needed = needed_for(overlapping, running, op, op->operands[i]);
        count = MAX(count, needed);
    }
    return count;
}

static bool takes_over(const Overlapping *overlapping, const Op *dot, const Value *sums) {
    return dot_is_on_crews(overlapping->job, dot) && dot->operands[DOT_C] == sums && overlapping->uses[sums->id] == 1 &&
           sums->region == dot->parent && sums->home == HOME_REGISTERS &&
           layout_equal(sums->layout, dot->results[0]->layout);
}

/* If all that the loop does with a carried tile is to add dots to it, marks them and returns how many they are. */
static int accumulate_in_place(const Overlapping *overlapping, const Region *body, int carried) {
    const Value *sums = body->last->operands[carried];
    const Value *last = sums;
    int count = 0;
    for (; overlapping->uses[last->id] == 1 && ir_made_by(sums, OP_DOT) &&
           takes_over(overlapping, sums->op, sums->op->operands[DOT_C]);
         sums = sums->op->operands[DOT_C])
        count++;
    if (sums != body->parameters.items[carried + 1])
        return 0;
    for (; last != sums; last = last->op->operands[DOT_C])
        last->op->attributes[DOT_IN_PLACE] = true;
    return count;
}

/* Whether a loop's dots can run on into the next iteration: they only accumulate, from channels that have room for two
 * iterations or from tiles that the loop keeps. */
static bool may_trail(const Overlapping *overlapping, const Op *loop) {
    const Region *body = loop->regions[0];
    int in_place = 0;
    for (int i = 0; i < loop->result_count; i++)
        in_place += accumulate_in_place(overlapping, body, i);
    bool may = in_place > 0;
    IR_EACH_OP (op, body) {
        may &= ir_ops[op->opcode].effect != EFFECT_REGIONS;
        if (op->opcode == OP_DOT) {
            in_place--;
            may &= may_run_on(op) && stored_operand(op, DOT_A)->home == HOME_SHARED;
        }
        int receives = 0;
        for (const Op *other = body->first; other && op->opcode == OP_RECEIVE; other = other->next)
            receives += other->opcode == OP_RECEIVE && other->operands[0] == op->operands[0];
        may &= !receives || slots_of(op) >= (int64_t)2 * receives;
    }
    return may && in_place == 0;
}

static void release(Builder *builder, const Op *receive, Value *condition) {
    ir_op(builder, OP_RELEASE, OPERANDS(receive->operands[0], condition));
}

static bool feeds_dot(const Op *receive) {
    for (const Op *op = receive->next; op; op = op->next)
        if (op->opcode == OP_DOT &&
            (stored_operand(op, DOT_A)->op == receive || stored_operand(op, DOT_B)->op == receive))
            return true;
    return false;
}

static void release_iteration(Builder *builder, const Region *body, Value *iterations_before) {
    Value *any = ir_binary(builder, OP_LT, ir_integer(builder, iterations_before->type.element, 0), iterations_before);
    IR_EACH_OP (op, body)
        if (op->opcode == OP_RECEIVE && feeds_dot(op))
            release(builder, op, any);
}

static void trail(Overlapping *overlapping, Op *loop) {
    Builder *builder = &overlapping->builder;
    const Region *body = loop->regions[0];
    ir_build_before(builder, body->last);
    Op *earlier = ir_op(builder, OP_FINISH, 0, NULL);
    release_iteration(builder, body, body->parameters.items[0]);
    ir_build_after(builder, loop);
    Op *last = ir_op(builder, OP_FINISH, 0, NULL);
    release_iteration(builder, body, loop->operands[0]);
    IR_EACH_OP (op, body) {
        earlier->attributes[0] += op->opcode == OP_DOT;
        if (op->opcode == OP_RECEIVE)
            overlapping->trailed[op->results[0]->id] = feeds_dot(op);
        for (int side = DOT_A; op->opcode == OP_DOT && side <= DOT_B; side++)
            if (stored_operand(op, side)->region != body)
                ir_add_operand(builder->context, last, stored_operand(op, side));
    }
    for (int i = 0; i < loop->result_count; i++)
        if (ir_made_by(body->last->operands[i], OP_DOT))
            ir_add_operand(builder->context, last, loop->results[i]);
}

static void release_after_last_uses(Overlapping *overlapping) {
    Builder *builder = &overlapping->builder;
    const Liveness liveness = find_liveness(builder->context, builder->function);
    for (int at = 0; at < liveness.positions.count; at++) {
        const Op *receive = liveness.positions.items[at].op;
        if (receive->opcode != OP_RECEIVE || overlapping->trailed[receive->results[0]->id])
            continue;
        int last = at;
        for (int i = 0; i < receive->result_count; i++)
            last = MAX(last, liveness.spans[receive->results[i]->id].last);
        Op *user = liveness.positions.items[last].op;
        while (user->parent != receive->parent)
            user = user->parent->owner;
        ir_build_after(builder, user);
        builder->location = receive->location;
        release(builder, receive, ir_bool(builder, true));
    }
}

static void overlap_region(Overlapping *overlapping, const Region *region) {
    Builder *builder = &overlapping->builder;
    Ops running = {0};
    IR_EACH_OP (op, region) {
        if (is_deferred(op))
            continue;
        const Value *sums = op->opcode == OP_DOT ? op->operands[DOT_C] : NULL;
        if (sums && sums->op && dot_is_on_crews(overlapping->job, sums->op) && takes_over(overlapping, op, sums))
            op->attributes[DOT_IN_PLACE] = true;
        builder->location = op->location;
        ir_build_before(builder, op);
        finish(overlapping, &running, running.count ? needed_before(overlapping, &running, op) : 0);
        if (op->opcode == OP_FOR && may_trail(overlapping, op))
            trail(overlapping, op);
        else
            for (int r = 0; r < op->region_count; r++)
                overlap_region(overlapping, op->regions[r]);
        if (dot_is_on_crews(overlapping->job, op)) {
            VEC_PUSH(builder->context, &running, op);
            ir_build_after(builder, op);
            finish(overlapping, &running, may_run_on(op) ? 0 : running.count);
        }
    }
}

Function *overlap(const Job *job, Function *function) {
    Context *context = job->context;
    const MatrixShape *matrix = kernel_sizes(job, function).open_matrix;
    if (!matrix || unit_is_arranged(matrix->unit))
        return function;
    Overlapping overlapping = {job, ir_builder(context, function), ir_count_uses(context, function),
                               NEW_ARRAY(context, bool, function->value_count),
                               NEW_ARRAY(context, const Op *, function->value_count)};
    overlap_region(&overlapping, function->body);
    release_after_last_uses(&overlapping);
    return function;
}
