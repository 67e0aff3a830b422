/* Channels and boxes.
 *
 * Each slot has two signals. The producers wait for `empty`, copy, and arrive on `full`; each consumer warp waits for
 * `full`, and arrives on `empty` when it has done. Each side counts its way round the slots twice, which gives it the
 * parity to wait for.
 *
 * The blocks of a pair go through their receives in step, and a slot is empty only when it is so in both. Where both
 * want the same box, each loads half of it for the two of them. */
#include "passes/mapped/channels.h"
#include "passes/common/dots.h"
#include "passes/common/runs.h"
#include "passes/lanes/lanes.h"
#include "passes/plan/boxes.h"

enum { MOST_BOX_ROWS = 256 };
enum { CURSOR_NEXT, CURSOR_OLDEST, CURSORS };
typedef enum { FULL, EMPTY } Signal;

/* A scalar, as the other block of the pair computes it. */
static Value *for_partner(Lanes *lanes, Value *scalar) {
    const Op *op = scalar->op;
    if (!program_axes(scalar))
        return rewrite_get(&lanes->scalars, scalar);
    if (op->opcode == OP_PROGRAM_ID)
        return lanes->partner[op->attributes[0]];
    Value *operands[3];
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = for_partner(lanes, op->operands[i]);
    return lanes_elementwise(lanes, op, scalar->type, operands);
}

/* Whether that is surely the same. Only what comes from outside all loops is compared, so it is decided once. */
static Value *same_for_partner(Lanes *lanes, Value *scalar) {
    Builder *builder = lanes->builder;
    Value *same = ir_bool(builder, true);
    if (!program_axes(scalar))
        return same;
    if (!scalar->region->owner)
        return ir_binary(builder, OP_EQ, rewrite_get(&lanes->scalars, scalar), for_partner(lanes, scalar));
    for (int i = 0; i < scalar->op->operand_count; i++)
        same = ir_binary(builder, OP_AND, same, same_for_partner(lanes, scalar->op->operands[i]));
    return same;
}

Box lanes_box(Lanes *lanes, const Op *access) {
    Value **x = rewrite_operands(&lanes->scalars, access);
    return (Box){x[ACCESS_START],  x[ACCESS_PITCH],  x[ACCESS_WIDTH],
                 x[ACCESS_COLUMN], x[ACCESS_HEIGHT], element_bytes(access_type(access).element)};
}

Box box_part(Lanes *lanes, Box box, Value *row, Value *column) {
    Builder *builder = lanes->builder;
    box.start =
        ir_offset(builder, box.start, ir_binary(builder, OP_MUL, ir_cast(builder, row, ELEMENT_I64), box.pitch), 1);
    box.height = ir_binary(builder, OP_SUB, box.height, row);
    box.column = ir_binary(builder, OP_ADD, box.column, column);
    return box;
}

Op *copy_box(Lanes *lanes, Box box, Value *shared, int rows, int swizzle, Value *signal) {
    Op *copy = ir_op(lanes->builder, signal ? OP_BOX_LOAD : OP_BOX_STORE,
                     OPERANDS(shared, box.start, box.pitch, box.width, box.column, box.height));
    if (signal)
        ir_add_operand(lanes->builder->context, copy, signal);
    copy->attributes[BOX_ROWS] = rows;
    copy->attributes[BOX_SWIZZLE] = swizzle;
    copy->attributes[BOX_SIZE] = box.element_bytes;
    return copy;
}

static Value *signal_of(Lanes *lanes, const Op *channel, Signal signal, Value *slot) {
    const int64_t first =
        channel->attributes[CHANNEL_SIGNALS] + signal * channel->attributes[CHANNEL_SLOTS] * SIGNAL_BYTES;
    return ir_offset(lanes->builder, placement_memory(lanes, &(Placement){.offset_bytes = (int32_t)first}), slot,
                     SIGNAL_BYTES);
}

/* One lane can release a slot for its subgroup. But ptxas drops their barrier where they are in step anyway, and
 * compute-sanitizer then takes the others' own reads of gathered tiles for races. */
static bool is_released_by_all(const Lanes *lanes, const Op *channel) {
    return channel->attributes[CHANNEL_GATHERS] && !lanes->mapped->cluster && !lanes->has_crews;
}

void start_signals(Lanes *lanes) {
    Builder *builder = lanes->builder;
    const Function *function = lanes->mapped;
    const int warps = function->threads / function->subgroup_size;
    EACH_CHANNEL (channel, function) {
        /* Each gathering thread's copies arrive by themselves, and each warp once for what else it has written. */
        const int64_t counts[] = {
            [FULL] = channel->attributes[CHANNEL_GATHERS] ? CREW_SUBGROUPS * (function->subgroup_size + 1) : 1,
            [EMPTY] =
                is_released_by_all(lanes, channel) ? function->threads : (int64_t)warps * MAX(function->cluster, 1)};
        for (Signal signal = FULL; signal <= EMPTY; signal++)
            for (int64_t slot = 0; slot < channel->attributes[CHANNEL_SLOTS]; slot++)
                ir_op(builder, OP_SIGNAL_INIT, OPERANDS(signal_of(lanes, channel, signal, ir_i32(builder, slot))))
                    ->attributes[0] = counts[signal];
    }
}

void start_cursors(Lanes *lanes) {
    Builder *builder = lanes->builder;
    EACH_CHANNEL (channel, lanes->mapped) {
        Value *cursors = lanes->storage[channel->results[0]->id] =
            lanes_array(lanes, type_scalar(ELEMENT_I32), CURSORS);
        for (int i = 0; i < CURSORS; i++)
            array_set(lanes, cursors, ir_i32(builder, i), ir_i32(builder, 0));
    }
}

/* Returns the cursor, and moves it on by the i1 `step`, back to zero at `end`. */
static Value *advance(Lanes *lanes, const Value *channel, int which, Value *step, int64_t end) {
    Builder *builder = lanes->builder;
    Value *cursors = lanes->storage[channel->id];
    Value *now = array_get(lanes, cursors, ir_i32(builder, which));
    Value *next = ir_binary(builder, OP_ADD, now, ir_cast(builder, step, ELEMENT_I32));
    array_set(lanes, cursors, ir_i32(builder, which),
              ir_ternary(builder, OP_SELECT, ir_binary_with(builder, OP_EQ, next, end), ir_i32(builder, 0), next));
    return now;
}

/* Waits for the next slot's signal, lets the receive's tiles stand for that slot, and returns its `full` signal. */
static Value *take_slot(Lanes *lanes, const Op *receive, Signal awaited) {
    Builder *builder = lanes->builder;
    const Op *channel = receive->operands[0]->op;
    const int64_t slots = channel->attributes[CHANNEL_SLOTS];
    Value *place = advance(lanes, receive->operands[0], CURSOR_NEXT, ir_bool(builder, true), 2 * slots);
    Value *round = ir_cast(builder, ir_binary(builder, OP_LE, ir_i32(builder, slots), place), ELEMENT_I32);
    Value *slot = ir_binary(builder, OP_SUB, place, ir_binary_with(builder, OP_MUL, round, slots));
    /* The producers' first round finds every slot empty. */
    ir_op(builder, OP_SIGNAL_WAIT,
          OPERANDS(signal_of(lanes, channel, awaited, slot), ir_binary_with(builder, OP_XOR, round, awaited == EMPTY)));
    for (int i = 0; i < receive->result_count; i++) {
        const Value *tile = receive->results[i];
        lanes->storage[tile->id] =
            ir_offset(builder, placement_memory(lanes, tile->placement), slot, channel->attributes[CHANNEL_BYTES]);
    }
    return signal_of(lanes, channel, FULL, slot);
}

/* Loads `count` of the tile's rows from `first`. */
static void load_rows(Lanes *lanes, const Value *tile, Box box, Value *first, int count, Value *signal,
                      bool multicast) {
    Builder *builder = lanes->builder;
    const int swizzle = tile->placement->swizzle;
    const int columns = tile->type.shape[tile->placement->strides[1] == 1];
    int rows = count;
    while (rows > MOST_BOX_ROWS || count % rows)
        rows -= SWIZZLE_ROWS;
    for (int down = 0; down < count; down += rows) {
        Value *row = ir_binary_with(builder, OP_ADD, first, down);
        Value *start = ir_offset(builder, lanes->storage[tile->id], row, swizzle);
        for (int slab = 0; slab < columns * box.element_bytes / swizzle; slab++)
            copy_box(lanes, box_part(lanes, box, row, ir_i32(builder, slab * swizzle / box.element_bytes)),
                     ir_offset(builder, start, ir_i32(builder, slab), slab_bytes(tile)), rows, swizzle, signal)
                ->attributes[BOX_MULTICAST] = multicast;
    }
}

static void load_box(Lanes *lanes, const Op *receive, int index, Value *signal) {
    Builder *builder = lanes->builder;
    const Value *tile = receive->results[index];
    const Op *load = load_behind(receive->operands[index + 1]);
    builder->location = load->location;
    const Box box = lanes_box(lanes, load);
    const int rows = (int)(slab_bytes(tile) / tile->placement->swizzle);
    Op *shared = NULL;
    if (lanes->mapped->cluster && may_share_box(receive, index) && rows % (2 * SWIZZLE_ROWS) == 0) {
        Value *same = ir_bool(builder, true);
        for (int i = ACCESS_START; i < BOXED_OPERANDS; i++)
            same = ir_binary(builder, OP_AND, same, same_for_partner(lanes, load->operands[i]));
        shared = ir_if(builder, same);
        load_rows(lanes, tile, box, ir_binary_with(builder, OP_MUL, lanes_source(lanes, OP_BLOCK_RANK), rows / 2),
                  rows / 2, signal, true);
        ir_else(builder, shared, 0, NULL);
    }
    load_rows(lanes, tile, box, ir_i32(builder, 0), rows, signal, false);
    if (shared)
        ir_end(builder, shared, 0, NULL);
}

static void arrive(Lanes *lanes, Value *signal, int64_t bytes) {
    ir_op(lanes->builder, OP_SIGNAL_ARRIVE, 1, &signal)->attributes[0] = bytes;
}

static void load_boxes(Lanes *lanes, const Op *receive, Value *signal) {
    int64_t bytes = 0;
    for (int i = 0; i < receive->result_count; i++)
        if (receive->attributes[0] >> i & 1)
            bytes += type_count(receive->results[i]->type) * element_bytes(receive->results[i]->type.element);
    arrive(lanes, signal, bytes);
    for (int i = 0; i < receive->result_count; i++)
        if (receive->attributes[0] >> i & 1)
            load_box(lanes, receive, i, signal);
}

static void send_gathered(Lanes *lanes, const Op *receive) {
    Builder *builder = lanes->builder;
    /* The warps take turns at the boxes. */
    Value *place = array_get(lanes, lanes->storage[receive->operands[0]->id], ir_i32(builder, CURSOR_NEXT));
    Value *turn =
        ir_binary_with(builder, OP_AND, ir_binary(builder, OP_XOR, place, lanes->subgroup), CREW_SUBGROUPS - 1);
    Value *signal = take_slot(lanes, receive, EMPTY);
    for (int i = 0; i < receive->result_count; i++)
        if (!(receive->attributes[0] >> i & 1))
            copy_tile(lanes, receive->operands[i + 1], receive->results[i]);
    ir_op(builder, OP_COPY_SIGNAL, 1, &signal);
    /* The consumers may go on to overwrite, in device memory, what any lane has read. */
    meet_subgroup(lanes, true);
    Op *elected = ir_if(builder, lanes_elect(lanes));
    Op *first = ir_if(builder, ir_binary_with(builder, OP_EQ, turn, 0));
    load_boxes(lanes, receive, signal);
    ir_else(builder, first, 0, NULL);
    arrive(lanes, signal, 0);
    ir_end(builder, first, 0, NULL);
    ir_end(builder, elected, 0, NULL);
}

void lower_receive(Lanes *lanes, const Op *receive) {
    Builder *builder = lanes->builder;
    if (lanes->role == ROLE_CONSUMER) {
        take_slot(lanes, receive, FULL);
    } else if (receive->operands[0]->op->attributes[CHANNEL_GATHERS]) {
        send_gathered(lanes, receive);
    } else {
        Op *leader = lanes->role == ROLE_LONE_PRODUCER
                         ? NULL
                         : ir_if(builder, ir_binary(builder, OP_AND, lanes_leads_producers(lanes), lanes_elect(lanes)));
        load_boxes(lanes, receive, take_slot(lanes, receive, EMPTY));
        if (leader)
            ir_end(builder, leader, 0, NULL);
    }
}

void lower_release(Lanes *lanes, const Op *release) {
    Builder *builder = lanes->builder;
    const Op *channel = release->operands[0]->op;
    const int cluster = lanes->mapped->cluster;
    Value *wanted = rewrite_get(&lanes->scalars, release->operands[1]);
    Value *slot = advance(lanes, release->operands[0], CURSOR_OLDEST, wanted, channel->attributes[CHANNEL_SLOTS]);
    Value *signal = signal_of(lanes, channel, EMPTY, slot);
    Value *lane = lanes_digit(lanes, 1, lanes->mapped->subgroup_size);
    meet_subgroup(lanes, false);
    if (!is_released_by_all(lanes, channel))
        wanted = ir_binary(builder, OP_AND, wanted, ir_binary_with(builder, OP_LT, lane, MAX(cluster, 1)));
    Op *arriving = ir_if(builder, wanted);
    ir_op(builder, OP_SIGNAL_ARRIVE, cluster ? 2 : 1, (Value *[]){signal, lane});
    ir_end(builder, arriving, 0, NULL);
}
