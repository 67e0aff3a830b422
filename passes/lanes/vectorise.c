/* From the mapped level to the lane level (see lanes.h). This file has the order of operations and the control flow.
 *
 * A loop or a branch carries only scalars. A tile stays in its place, and is copied there before the region ends. */
#include "passes/lanes/lanes.h"

#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/mapped/channels.h"
#include "passes/plan/boxes.h"

/* Stores the tiles among `sources` where the operation's results live, and returns the scalars. */
static Values hand_over(Lanes *lanes, const Op *owner, Value *const *sources) {
    Values scalars = {0};
    lanes->elements = (Map){0};
    for (int i = 0; i < owner->result_count; i++) {
        const Value *carried = owner->results[i];
        const bool in_place = carried->home == HOME_SHARED
                                  ? carried->placement == sources[i]->placement
                                  : lanes->storage[carried->id] == lanes->storage[sources[i]->id];
        if (!carried->type.rank)
            VEC_PUSH(lanes->builder->context, &scalars, rewrite_get(&lanes->scalars, sources[i]));
        else if (lanes->storage[carried->id] && !in_place)
            lanes_fill(lanes, carried, sources[i]);
    }
    return scalars;
}

/* Lets `names`, the parameters or results of `owner`, stand for what it carries. */
static void receive(Lanes *lanes, const Op *owner, Value *const *names, Value **scalars) {
    for (int i = 0; i < owner->result_count; i++) {
        lanes->storage[names[i]->id] = lanes->storage[owner->results[i]->id];
        if (!names[i]->type.rank)
            rewrite_set(&lanes->scalars, names[i], *scalars++);
    }
}

static Values lower_body(Lanes *lanes, const Op *owner, const Region *region) {
    lower_region(lanes, region);
    return hand_over(lanes, owner, region->last->operands);
}

static Op *lower_for(Lanes *lanes, const Op *op) {
    const Region *body = op->regions[0];
    Values values = hand_over(lanes, op, op->operands + 1);
    exchange_carried_sums(lanes, op, true);
    Op *loop = ir_for(lanes->builder, rewrite_get(&lanes->scalars, op->operands[0]), values.count, values.items);
    /* The source has chosen how much an iteration does. */
    loop->attributes[FOR_ROLLED] = true;
    Value **parameters = loop->regions[0]->parameters.items;
    rewrite_set(&lanes->scalars, body->parameters.items[0], parameters[0]);
    receive(lanes, op, body->parameters.items + 1, parameters + 1);
    values = lower_body(lanes, op, body);
    ir_end(lanes->builder, loop, values.count, values.items);
    exchange_carried_sums(lanes, op, false);
    return loop;
}

static Op *lower_while(Lanes *lanes, const Op *op) {
    Builder *builder = lanes->builder;
    Values values = hand_over(lanes, op, op->operands);
    Op *loop = ir_op(builder, OP_WHILE, values.count, values.items);
    for (int r = 0; r < 2; r++) {
        Region *region = ir_add_region(builder->context, loop);
        for (int i = 0; i < values.count; i++)
            ir_add_parameter(builder->context, builder->function, region, values.items[i]->type);
        ir_build_in(builder, region);
        receive(lanes, op, op->regions[r]->parameters.items, region->parameters.items);
        lower_region(lanes, op->regions[r]);
        if (r == 0)
            ir_yield(builder, OPERANDS(rewrite_get(&lanes->scalars, op->regions[0]->last->operands[0])));
    }
    values = hand_over(lanes, op, op->regions[1]->last->operands);
    ir_end(builder, loop, values.count, values.items);
    return loop;
}

static Op *lower_if(Lanes *lanes, const Op *op) {
    Op *branch = ir_if(lanes->builder, rewrite_get(&lanes->scalars, op->operands[0]));
    Values values = lower_body(lanes, op, op->regions[0]);
    ir_else(lanes->builder, branch, values.count, values.items);
    values = lower_body(lanes, op, op->regions[1]);
    ir_end(lanes->builder, branch, values.count, values.items);
    return branch;
}

static void lower_control(Lanes *lanes, const Op *op) {
    for (int i = 0; i < op->result_count; i++)
        lanes_reserve(lanes, op->results[i]);
    const Op *lowered = op->opcode == OP_FOR  ? lower_for(lanes, op)
                        : op->opcode == OP_IF ? lower_if(lanes, op)
                                              : lower_while(lanes, op);
    receive(lanes, op, op->results, lowered->results);
}

static bool divides_outside(const Value *tile, const Region *region, int *steps) {
    const Op *op = tile->op;
    if (!op || !is_deferred(op) || --*steps < 0)
        return false;
    bool found = (op->opcode == OP_DIV || op->opcode == OP_REM) && op->parent != region;
    for (int i = 0; i < op->operand_count && !found; i++)
        found = divides_outside(op->operands[i], region, steps);
    return found;
}

/* Whether a load in a loop has few chunks, whose addresses take divisions that the loop need not repeat. */
static bool keeps_divisions(const Op *load) {
    enum { MOST_CHUNKS = 8, MOST_STEPS = 200 };
    return load->parent->owner && is_loop(load->parent->owner) &&
           layout_chunks(load->results[0]->layout) <= MOST_CHUNKS &&
           divides_outside(load->operands[LOAD_POINTER], load->parent, &(int){MOST_STEPS});
}

static void lower_value(Lanes *lanes, Op *op) {
    const Value *result = op->results[0];
    if (has_broken_runs(lanes, op)) {
        load_whole_runs_first(lanes, op);
    } else if (stages_in_batches(lanes, op)) {
        lanes_reserve(lanes, result);
        copy_tile(lanes, op->operands[0], result);
    } else if (result->type.rank) {
        lanes_reserve(lanes, result);
        lanes->writes_out = op->opcode == OP_LOAD && keeps_divisions(op);
        Walk walk = walk_over(lanes, result->layout, result->type, -1);
        walk_serves(&walk, op);
        while (walk_next(&walk))
            lanes_write(lanes, result, &walk.at, lanes_compute(lanes, op, &walk.at));
        lanes->writes_out = false;
    } else if (op->operand_count) {
        rewrite_set(&lanes->scalars, result, lanes_compute(lanes, op, &(At){0}));
    } else if (op->opcode == OP_PROGRAM_ID && lanes->role != ROLE_ALL) {
        rewrite_set(&lanes->scalars, result, lanes->program[op->attributes[0]]);
    } else {
        rewrite_copy(&lanes->scalars, op);
    }
}

static void meet_block(Lanes *lanes, bool global) {
    Op *barrier = ir_op(lanes->builder, OP_BARRIER, 0, NULL);
    barrier->attributes[BARRIER_GLOBAL] = global;
    barrier->attributes[BARRIER_CLUSTER] = lanes->mapped->spread > 0;
}

static void lower_op(Lanes *lanes, Op *op) {
    switch (op->opcode) {
    case OP_FOR:
    case OP_WHILE:
    case OP_IF: lower_control(lanes, op); break;
    case OP_STORE:
        if (stores_patches(lanes, op))
            lower_patch_store(lanes, op);
        else
            (op->attributes[STORE_STRIPS] ? lower_strip_store : lower_store)(lanes, op);
        break;
    case OP_ATOMIC: lower_atomic(lanes, op); break;
    case OP_REDUCE: lower_reduce(lanes, op); break;
    case OP_DOT:
        (lanes->alone ? lower_lone_dot : dot_is_open(lanes->job, op) ? lower_open_dot : lower_dot)(lanes, op);
        break;
    case OP_FINISH: lower_finish(lanes, op); break;
    case OP_RECEIVE: lower_receive(lanes, op); break;
    case OP_RELEASE: lower_release(lanes, op); break;
    case OP_TURN: lower_turn(lanes, op); break;
    case OP_COPY_ASYNC: lower_copy(lanes, op); break;
    case OP_AWAIT: lower_await(lanes, op); break;
    case OP_RING:
    case OP_CHANNEL:
    case OP_YIELD: break;
    case OP_BARRIER:
        if (lanes->role == ROLE_CONSUMER)
            meet_consumers(lanes, op->attributes[BARRIER_GLOBAL]);
        else if (lanes->mapped->threads > 1)
            meet_block(lanes, op->attributes[BARRIER_GLOBAL]);
        break;
    default:
        if (op->opcode == OP_MOVE &&
            (op->results[0]->home == HOME_MATRICES) != (op->operands[0]->home == HOME_MATRICES))
            lower_matrix_move(lanes, op);
        else
            lower_value(lanes, op);
    }
}

void lower_region(Lanes *lanes, const Region *region) {
    Batch batch = {0};
    IR_EACH_OP (op, region) {
        lanes->builder->location = op->location;
        lanes->elements = (Map){0};
        batch_reads(lanes, op, &batch);
        if (op == lanes->first_to_meet)
            meet_block(lanes, false);
        if (prefetches_rows(lanes, op))
            prefetch_rows(lanes, op);
        if (!is_deferred(op) && !is_made_by_reduction(lanes, op))
            lower_op(lanes, op);
    }
}

static void survey(Op *op, void *data) {
    Lanes *lanes = data;
    lanes->orders_memory |= op->opcode == OP_ATOMIC || (op->opcode == OP_BARRIER && op->attributes[BARRIER_GLOBAL]);
    lanes->has_crews |= dot_is_on_crews(lanes->job, op);
    lanes->stores_boxes |= op->opcode == OP_STORE && op->attributes[STORE_STRIPS] && is_box(op);

    /* With more axes, sizes reach the code as strides anyway. */
    for (int i = 0; i < op->result_count; i++)
        lanes->shares_code &= op->results[i]->type.rank <= 1;
}

void lanes_begin(Lanes *lanes, const Job *job, Function *mapped, const Builder *cursor) {
    *lanes = (Lanes){job,
                     mapped,
                     find_facts(job->context, mapped),
                     rewrite_into(*cursor, mapped),
                     &lanes->scalars.builder,
                     NEW_ARRAY(job->context, Value *, mapped->value_count),
                     .steady_lengths = NEW_ARRAY(job->context, int, mapped->value_count),
                     .shares_code = true};
    for (int i = 0; i < mapped->body->parameters.count; i++)
        rewrite_set(&lanes->scalars, mapped->body->parameters.items[i], cursor->function->body->parameters.items[i]);
    ir_walk(mapped->body, survey, lanes);
    if (job->target->max_threads == 1)
        lanes_begin_alone(lanes, mapped);
}

Function *vectorise(const Job *job, Function *function) {
    const Builder cursor = rewrite_function(job->context, function, true).builder;
    cursor.function->level = LEVEL_LANE;
    Lanes lanes;
    lanes_begin(&lanes, job, function, &cursor);
    /* Crews' operands are quickest from registers that the device knows to be the same in all lanes. */
    lanes.subgroup = (job->target->crews || job->target->subgroup_sizes) && kernel_sizes(job, function).fragment_warps
                         ? lanes_source(&lanes, OP_SUBGROUP)
                         : ir_binary_with(lanes.builder, OP_SHR, lanes_thread(&lanes),
                                          trailing_zeros((uint64_t)function->subgroup_size));
    if (has_producers(function)) {
        lower_specialised(&lanes);
    } else {
        if (function->spread)
            start_spread(&lanes);
        lower_region(&lanes, function->body);
        if (lanes.stores_boxes)
            await_box_stores(&lanes, 0);
    }
    ir_yield(lanes.builder, 0, NULL);
    return simplify(job, cursor.function);
}
