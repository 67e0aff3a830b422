/* The frame of a specialised kernel. The consumers' threads come first in the block and the producers' crew last, each
 * side with its own share of the registers. Blocks are persistent: each side loops over the block's programs, so the
 * producers load the next program's tiles while the consumers store the last one's result. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/lanes/lanes.h"
#include "passes/mapped/channels.h"
#include "passes/mapped/layouts.h"

enum { REGISTER_STEP = 8, FEWEST_PRODUCER_REGISTERS = 56, WORKING_REGISTERS = 56, ELEMENTWISE_STORE_REGISTERS = 16 };
enum { NAME_CONSUMERS = 1, NAME_FIRST_TURN };
/* Programs of uneven length are taken longest first if each block has fewer than so many; or if so many that run at
 * once would still be of one row of the grid, and share what they read. Otherwise they go in pairs, long and short. */
enum { FEWEST_TO_PAIR = 4, FEWEST_SHARING = 3, LONGEST_SORTED_ROW = 1 << 20 };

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

static Value *as_u32(Lanes *lanes, Value *number) {
    return ir_cast(lanes->builder, number, ELEMENT_U32);
}

static Value *grid_size(Lanes *lanes, int axis) {
    return as_u32(lanes,
                  ir_value(lanes->builder, OP_PROGRAM_COUNT, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(axis)));
}

/* A place in the grid, as three u32. Past the end, the last is too large. */
typedef struct {
    Value *axes[GRID_AXES];
} Place;

static Place step_on(Lanes *lanes, Place place, Value *steps) {
    Builder *builder = lanes->builder;
    const bool by_one = ir_is_integer(steps, 1);
    for (int axis = 0; axis + 1 < GRID_AXES; axis++) {
        Value *size = grid_size(lanes, axis);
        Value *sum = ir_binary(builder, OP_ADD, place.axes[axis], steps);
        steps = as_u32(lanes, ir_binary(builder, by_one ? OP_EQ : OP_DIV, sum, size));
        place.axes[axis] = ir_binary(builder, OP_SUB, sum, ir_binary(builder, OP_MUL, steps, size));
    }
    place.axes[GRID_AXES - 1] = ir_binary(builder, OP_ADD, place.axes[GRID_AXES - 1], steps);
    return place;
}

static Value *is_in_grid(Lanes *lanes, Place place) {
    return ir_binary(lanes->builder, OP_LT, place.axes[GRID_AXES - 1], grid_size(lanes, GRID_AXES - 1));
}

static void choose_ids(Builder *builder, Value *condition, Place when_true, Place when_false, Value **ids) {
    for (int axis = 0; axis < GRID_AXES; axis++)
        ids[axis] =
            ir_cast(builder, ir_ternary(builder, OP_SELECT, condition, when_true.axes[axis], when_false.axes[axis]),
                    ELEMENT_I32);
}

/* A pair runs the programs at this place and the next. If there is no next, both run the first, and one stores. */
static void take_pair(Lanes *lanes, Place first) {
    Builder *builder = lanes->builder;
    const Place second = step_on(lanes, first, ir_integer(builder, ELEMENT_U32, 1));
    Value *both = is_in_grid(lanes, second);
    Value *leads = ir_binary_with(builder, OP_EQ, lanes_source(lanes, OP_BLOCK_RANK), 0);
    choose_ids(builder, ir_binary(builder, OP_AND, both, ir_not(builder, leads)), second, first, lanes->program);
    choose_ids(builder, ir_binary(builder, OP_AND, both, leads), second, first, lanes->partner);
    lanes->stores = ir_binary(builder, OP_OR, both, leads);
}

/* A row of the grid is taken from its two ends in turn, starting with the last. */
static Place from_both_ends(Lanes *lanes, Place place) {
    Builder *builder = lanes->builder;
    Value *odd = ir_binary_with(builder, OP_NE, ir_binary_with(builder, OP_AND, place.axes[0], 1), 0);
    Value *half = ir_binary_with(builder, OP_SHR, place.axes[0], 1);
    place.axes[0] =
        ir_ternary(builder, OP_SELECT, odd, half,
                   ir_binary(builder, OP_SUB, ir_binary_with(builder, OP_SUB, grid_size(lanes, 0), 1), half));
    return place;
}

/* All rows' last programs come first. Rounds are dealt to the blocks forwards and backwards in turn, the last forwards.
 */
static Place longest_first(Lanes *lanes, Place place, Value *blocks) {
    Builder *builder = lanes->builder;
    Value *rows = ir_binary(builder, OP_MUL, grid_size(lanes, 1), grid_size(lanes, 2));
    Value *row =
        ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, place.axes[2], grid_size(lanes, 1)), place.axes[1]);
    Value *number = ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, row, grid_size(lanes, 0)), place.axes[0]);
    Value *block = as_u32(lanes, lanes_source(lanes, OP_BLOCK_ID));
    Value *first = ir_binary(builder, OP_SUB, number, block);
    Value *last = ir_binary_with(builder, OP_SUB, ir_binary(builder, OP_MUL, rows, grid_size(lanes, 0)), 1);
    Value *rounds_left = ir_binary(builder, OP_DIV, ir_binary(builder, OP_SUB, last, first), blocks);
    Value *backwards = ir_binary(builder, OP_SUB, ir_binary(builder, OP_ADD, first, blocks),
                                 ir_binary_with(builder, OP_ADD, block, 1));
    number =
        ir_ternary(builder, OP_SELECT, ir_cast(builder, ir_binary_with(builder, OP_AND, rounds_left, 1), ELEMENT_I1),
                   backwards, number);
    row = ir_binary(builder, OP_REM, number, rows);
    return (Place){{ir_binary(builder, OP_DIV, ir_binary(builder, OP_SUB, last, number), rows),
                    ir_binary(builder, OP_REM, row, grid_size(lanes, 1)),
                    ir_binary(builder, OP_DIV, row, grid_size(lanes, 1))}};
}

/* The product of the grid's sizes from this axis on, or `most` if that is less. */
static Value *count_up_to(Lanes *lanes, int first_axis, Value *most) {
    Builder *builder = lanes->builder;
    Value *count = ir_integer(builder, ELEMENT_U32, 1);
    for (int axis = first_axis; axis < GRID_AXES; axis++)
        count = ir_binary(builder, OP_MIN,
                          ir_binary(builder, OP_MUL, count, ir_binary(builder, OP_MIN, grid_size(lanes, axis), most)),
                          most);
    return count;
}

/* Whether a block takes two neighbouring places at a time. */
static Value *takes_two(Lanes *lanes, Value *blocks) {
    Builder *builder = lanes->builder;
    Value *enough = ir_binary_with(builder, OP_MUL, blocks, FEWEST_TO_PAIR);
    Value *shares =
        ir_binary(builder, OP_AND,
                  ir_binary(builder, OP_LE,
                            ir_binary_with(builder, OP_MUL, count_up_to(lanes, 1, blocks), FEWEST_SHARING), blocks),
                  ir_binary_with(builder, OP_LE, grid_size(lanes, 0), LONGEST_SORTED_ROW));
    return ir_binary(builder, OP_AND, ir_binary(builder, OP_EQ, count_up_to(lanes, 0, enough), enough),
                     ir_not(builder, shares));
}

/* Moves the cursor into a new region of the `while`, and returns the place that it carries. */
static Place enter(Builder *builder, Op *loop) {
    Region *region = ir_add_region(builder->context, loop);
    Place place;
    for (int i = 0; i < loop->operand_count; i++)
        ir_add_parameter(builder->context, builder->function, region, loop->operands[i]->type);
    for (int axis = 0; axis < GRID_AXES; axis++)
        place.axes[axis] = region->parameters.items[axis];
    ir_build_in(builder, region);
    return place;
}

/* Runs the body for each of the block's programs. It takes every so-manyth, so that those that run at once are
 * neighbours in the grid. */
static void run_programs(Lanes *lanes, bool uneven) {
    Builder *builder = lanes->builder;
    const bool paired = lanes->mapped->cluster > 1;
    Value *zero = ir_integer(builder, ELEMENT_U32, 0);
    Value *blocks = as_u32(lanes, lanes_source(lanes, OP_BLOCK_COUNT));
    Value *block = ir_binary_with(builder, OP_AND, as_u32(lanes, lanes_source(lanes, OP_BLOCK_ID)), paired ? -2 : -1);
    Value *in_twos = uneven ? takes_two(lanes, blocks) : ir_bool(builder, false);
    Value *two = as_u32(lanes, in_twos);
    Value *far = ir_binary(builder, OP_SUB, ir_binary(builder, OP_SHL, blocks, two), two);
    Place place = step_on(lanes, (Place){{zero, zero, zero}}, ir_binary(builder, OP_SHL, block, two));

    Op *loop = ir_op(builder, OP_WHILE, OPERANDS(place.axes[0], place.axes[1], place.axes[2], two));
    place = enter(builder, loop);
    ir_yield(builder, OPERANDS(is_in_grid(lanes, place)));
    place = enter(builder, loop);
    Value *stays_near = uneven ? loop->regions[1]->parameters.items[GRID_AXES] : zero;
    if (paired)
        take_pair(lanes, place);
    else if (uneven)
        choose_ids(builder, in_twos, from_both_ends(lanes, place), longest_first(lanes, place, blocks), lanes->program);
    else
        choose_ids(builder, in_twos, place, place, lanes->program);
    lower_region(lanes, lanes->mapped->body);
    place = step_on(lanes, place,
                    ir_ternary(builder, OP_SELECT, ir_binary_with(builder, OP_NE, stays_near, 0), stays_near, far));
    ir_end(builder, loop,
           OPERANDS(place.axes[0], place.axes[1], place.axes[2], ir_binary(builder, OP_XOR, stays_near, two)));
}

typedef struct {
    int64_t registers; /* of a consumer, at most */
    bool turns;
} Demand;

static void note_demand(Op *op, void *data) {
    Demand *demand = data;
    demand->turns |= op->opcode == OP_TURN;
    if (op->opcode == OP_STORE && op->attributes[STORE_STRIPS] && op->attributes[ACCESS_RUN] == 1)
        demand->registers += ELEMENTWISE_STORE_REGISTERS;
    if (op->opcode == OP_DOT)
        demand->registers += layout_chunks(op->results[0]->layout) * layout_vector(op->results[0]->layout) +
                             (op->attributes[DOT_IN_PLACE] ? 0 : WORKING_REGISTERS);
}

static void set_registers(Lanes *lanes, int64_t count, bool more) {
    Op *op = ir_op(lanes->builder, OP_CREW_REGISTERS, 0, NULL);
    op->attributes[0] = count;
    op->attributes[1] = more;
}

typedef struct {
    int64_t producer, consumer; /* zero if all may keep what they start with */
} Registers;

static Registers share_registers(const Lanes *lanes, int64_t wanted) {
    const Target *target = lanes->job->target;
    const Function *block = lanes->builder->function;
    const int64_t crews = lanes->mapped->threads / crew_threads(lanes->mapped);
    const int64_t at_start =
        target->block_registers / block->threads / block->resident_blocks / REGISTER_STEP * REGISTER_STEP;
    const int64_t all = at_start * (crews + 1);
    const int64_t most = (all - FEWEST_PRODUCER_REGISTERS) / crews / REGISTER_STEP * REGISTER_STEP;
    const int64_t consumer = MIN(most, round_up(wanted, REGISTER_STEP));
    if (at_start > target->thread_registers || consumer <= at_start)
        return (Registers){0};
    return (Registers){all - crews * consumer, consumer};
}

static void meet_all(Lanes *lanes) {
    ir_op(lanes->builder, OP_BARRIER, 0, NULL)->attributes[BARRIER_CLUSTER] = lanes->mapped->cluster > 1;
}

static bool needs_all_producers(const Op *op) {
    return op->opcode == OP_REDUCE || (op->opcode == OP_CHANNEL && op->attributes[CHANNEL_GATHERS]);
}

static void produce(Lanes *consumers, bool uneven) {
    Function *part = producers_part(consumers->job, consumers->mapped);
    const bool gathers = find_ops(consumers->job->context, part->body, needs_all_producers).count;
    Lanes lanes = {0};
    lanes_begin(&lanes, consumers->job, part, consumers->builder);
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
    Demand demand = {.registers = WORKING_REGISTERS};
    ir_walk(mapped->body, note_demand, &demand);

    const Registers registers = share_registers(lanes, demand.registers);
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
    produce(lanes, uneven);
    ir_end(builder, consumes, 0, NULL);
    if (mapped->cluster)
        meet_all(lanes);
}
