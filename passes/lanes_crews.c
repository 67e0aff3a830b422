/* The frame of a specialised kernel. The consumers' threads come first in the block and the producers' crew last, each
 * side with its own share of the registers. Blocks are persistent: each side loops over the block's programs, so the
 * producers load the next program's tiles while the consumers store the last one's result. */
#include "passes/channels.h"
#include "passes/dots.h"
#include "passes/lanes.h"
#include "passes/layouts.h"

enum { REGISTER_STEP = 8, LONE_PRODUCER_REGISTERS = 40, FEWEST_GATHERER_REGISTERS = 56, WORKING_REGISTERS = 64 };
enum { NAME_CONSUMERS = 1, NAME_FIRST_TURN };
/* Programs of uneven length are run in pairs, a long one and a short one, if each block has at least so many. */
enum { FEWEST_TO_BALANCE = 4 };

Value *lanes_leads_producers(Lanes *lanes) {
    const Function *block = lanes->builder->function;
    return ir_binary_with(lanes->builder, OP_EQ, lanes->subgroup,
                          block->threads / block->subgroup_size - CREW_SUBGROUPS);
}

static Op *named_barrier(Lanes *lanes, int name) {
    Op *barrier = ir_op(lanes->builder, OP_BARRIER, 0, NULL);
    barrier->attributes[BARRIER_NAME] = name;
    barrier->attributes[BARRIER_THREADS] = lanes->mapped->threads;
    return barrier;
}

void meet_consumers(Lanes *lanes, bool global) {
    named_barrier(lanes, NAME_CONSUMERS)->attributes[BARRIER_GLOBAL] = global;
}

static Op *if_first_crew(Lanes *lanes) {
    return ir_if(lanes->builder, ir_binary_with(lanes->builder, OP_LT, lanes->subgroup, CREW_SUBGROUPS));
}

/* A crew waits for its turn at its own barrier, and passes the turn on by arriving at the other's. */
void lower_turn(Lanes *lanes, const Op *turn) {
    const bool over = turn->attributes[0];
    Op *first = if_first_crew(lanes);
    named_barrier(lanes, NAME_FIRST_TURN + over)->attributes[BARRIER_ARRIVE] = over;
    ir_else(lanes->builder, first, 0, NULL);
    named_barrier(lanes, NAME_FIRST_TURN + !over)->attributes[BARRIER_ARRIVE] = over;
    ir_end(lanes->builder, first, 0, NULL);
}

/* The first crew is given the first turn, and takes the one that is left over. */
static void bracket_turns(Lanes *lanes, bool opening) {
    Op *first = if_first_crew(lanes);
    if (opening)
        ir_else(lanes->builder, first, 0, NULL);
    named_barrier(lanes, NAME_FIRST_TURN)->attributes[BARRIER_ARRIVE] = opening;
    ir_end(lanes->builder, first, 0, NULL);
}

static Value *wide(Lanes *lanes, Value *number) {
    return ir_cast(lanes->builder, number, ELEMENT_U64);
}

static Value *grid_size(Lanes *lanes, int axis) {
    return wide(lanes, ir_value(lanes->builder, OP_PROGRAM_COUNT, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(axis)));
}

/* The ids of the program at a place in the grid. With `ends_first`, a row of the grid is taken from both ends in turn.
 */
static void find_ids(Lanes *lanes, Value *place, bool ends_first, Value **ids) {
    Builder *builder = lanes->builder;
    for (int axis = 0; axis < GRID_AXES; axis++) {
        ids[axis] = axis + 1 < GRID_AXES ? ir_binary(builder, OP_REM, place, grid_size(lanes, axis)) : place;
        ids[axis] = ir_cast(builder, ids[axis], ELEMENT_I32);
        place = ir_binary(builder, OP_DIV, place, grid_size(lanes, axis));
    }
    if (!ends_first)
        return;
    Value *half = ir_binary_with(builder, OP_SHR, ids[0], 1);
    Value *last = ir_binary_with(builder, OP_SUB, ir_cast(builder, grid_size(lanes, 0), ELEMENT_I32), 1);
    ids[0] = ir_ternary(builder, OP_SELECT, ir_cast(builder, ir_binary_with(builder, OP_AND, ids[0], 1), ELEMENT_I1),
                        half, ir_binary(builder, OP_SUB, last, half));
}

/* Runs the body for each of the block's programs. It takes every so-manyth, so that those that run at once are
 * neighbours in the grid. If a pair has one program left, both blocks run it and the first stores. */
static void run_programs(Lanes *lanes, bool uneven) {
    Builder *builder = lanes->builder;
    Value *blocks = wide(lanes, lanes_source(lanes, OP_BLOCK_COUNT));
    Value *block = wide(lanes, lanes_source(lanes, OP_BLOCK_ID));
    Value *total = ir_binary(builder, OP_MUL, ir_binary(builder, OP_MUL, grid_size(lanes, 0), grid_size(lanes, 1)),
                             grid_size(lanes, 2));
    Value *last = ir_binary_with(builder, OP_SUB, total, 1);
    /* 1 to take two programs at a time, else 0. */
    Value *paired = wide(
        lanes, ir_binary(builder, OP_AND, ir_bool(builder, uneven),
                         ir_binary(builder, OP_LE, ir_binary_with(builder, OP_MUL, blocks, FEWEST_TO_BALANCE), total)));
    Value *rounds = ir_binary_with(builder, OP_ADD,
                                   ir_binary(builder, OP_DIV, ir_binary(builder, OP_SHR, last, paired), blocks), 1);
    Op *loop = ir_for(builder, ir_cast(builder, ir_binary(builder, OP_SHL, rounds, paired), ELEMENT_I64), 0, NULL);
    loop->attributes[FOR_ROLLED] = true;
    Value *index = wide(lanes, loop->regions[0]->parameters.items[0]);
    Value *place = ir_binary(builder, OP_MUL, ir_binary(builder, OP_SHR, index, paired), blocks);
    place = ir_binary(builder, OP_ADD, ir_binary(builder, OP_SHL, ir_binary(builder, OP_ADD, place, block), paired),
                      ir_binary(builder, OP_AND, index, paired));
    Op *exists =
        ir_if(builder, ir_binary(builder, OP_LE,
                                 ir_binary_with(builder, OP_AND, place, lanes->mapped->cluster ? -2 : -1), last));
    find_ids(lanes, ir_binary(builder, OP_MIN, place, last), uneven, lanes->program);
    if (lanes->mapped->cluster) {
        find_ids(lanes, ir_binary(builder, OP_MIN, ir_binary_with(builder, OP_XOR, place, 1), last), false,
                 lanes->partner);
        lanes->stores = ir_binary(builder, OP_LE, place, last);
    }
    lower_region(lanes, lanes->mapped->body);
    ir_end(builder, exists, 0, NULL);
    ir_end(builder, loop, 0, NULL);
}

typedef struct {
    int64_t sums; /* that a thread may hold at once */
    bool turns;
} Demand;

static void note_demand(Op *op, void *data) {
    Demand *demand = data;
    demand->turns |= op->opcode == OP_TURN;
    if (op->opcode == OP_DOT)
        demand->sums += layout_chunks(op->results[0]->layout) * layout_vector(op->results[0]->layout);
}

static void set_registers(Lanes *lanes, int64_t count, bool more) {
    Op *op = ir_op(lanes->builder, OP_CREW_REGISTERS, 0, NULL);
    op->attributes[0] = count;
    op->attributes[1] = more;
}

typedef struct {
    int64_t producer, consumer; /* zero if all may keep what they start with */
} Registers;

static Registers share_registers(const Lanes *lanes, int64_t sums, bool gathers) {
    const Target *target = lanes->job->target;
    const Function *block = lanes->builder->function;
    const int64_t crews = lanes->mapped->threads / crew_threads(lanes->mapped);
    const int64_t at_start =
        target->block_registers / block->threads / block->resident_blocks / REGISTER_STEP * REGISTER_STEP;
    const int64_t all = at_start * (crews + 1);
    const int64_t most =
        (all - (gathers ? FEWEST_GATHERER_REGISTERS : LONE_PRODUCER_REGISTERS)) / crews / REGISTER_STEP * REGISTER_STEP;
    const int64_t consumer = gathers ? MIN(most, round_up(sums + WORKING_REGISTERS, REGISTER_STEP)) : most;
    if (at_start > target->thread_registers || consumer <= at_start)
        return (Registers){0};
    return (Registers){all - crews * consumer, consumer};
}

static void meet_all(Lanes *lanes) {
    ir_op(lanes->builder, OP_BARRIER, 0, NULL)->attributes[BARRIER_CLUSTER] = lanes->mapped->cluster > 1;
}

static void produce(Lanes *consumers, bool gathers, bool uneven) {
    Lanes lanes = {0};
    lanes_begin(&lanes, consumers->job, producers_part(consumers->job, consumers->mapped), consumers->builder);
    Builder *builder = lanes.builder;
    lanes.subgroup = consumers->subgroup;
    lanes.role = gathers ? ROLE_PRODUCER : ROLE_LONE_PRODUCER;
    Op *leader =
        gathers ? NULL : ir_if(builder, ir_binary(builder, OP_AND, lanes_leads_producers(&lanes), lanes_elect(&lanes)));
    start_cursors(&lanes);
    run_programs(&lanes, uneven);
    if (leader) {
        ir_end(builder, leader, 0, NULL);
    } else {
        ir_op(builder, OP_COPY_COMMIT, 0, NULL);
        ir_op(builder, OP_COPY_WAIT, 0, NULL);
    }
}

void lower_specialised(Lanes *lanes) {
    Builder *builder = lanes->builder;
    const Function *mapped = lanes->mapped;
    builder->function->threads += crew_threads(lanes->mapped);
    builder->function->persistent = true;
    Demand demand = {0};
    ir_walk(mapped->body, note_demand, &demand);
    bool gathers = false;
    EACH_CHANNEL(channel, mapped)
    gathers |= channel->attributes[CHANNEL_GATHERS];
    const Registers registers = share_registers(lanes, demand.sums, gathers);
    const int axes = control_axes(mapped);
    const bool uneven = axes > 0 && axes & 1;

    Op *first = ir_if(builder, ir_binary_with(builder, OP_EQ, lanes_thread(lanes), 0));
    start_signals(lanes);
    ir_end(builder, first, 0, NULL);
    meet_all(lanes);

    Op *consumes =
        ir_if(builder, ir_binary_with(builder, OP_LT, lanes->subgroup, mapped->threads / mapped->subgroup_size));
    lanes->role = ROLE_CONSUMER;
    if (registers.consumer)
        set_registers(lanes, registers.consumer, true);
    if (demand.turns)
        bracket_turns(lanes, true);
    start_cursors(lanes);
    run_programs(lanes, uneven);
    if (demand.turns)
        bracket_turns(lanes, false);
    if (lanes->stores_boxes)
        await_box_stores(lanes, 0);

    ir_else(builder, consumes, 0, NULL);
    if (registers.producer)
        set_registers(lanes, registers.producer, false);
    produce(lanes, gathers, uneven);
    ir_end(builder, consumes, 0, NULL);
    if (mapped->cluster)
        meet_all(lanes);
}
