/* Asynchronous copies between device and shared memory: a thread's small ones, and boxes.
 *
 * A copy may do its work at any time up to its wait, and until then it is a race to touch its destination or to change
 * its source. That holds whenever the bytes really move: a box load's as it lands on its signal, the others' at once.
 */
#include "ir/interp_machine.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_SWIZZLE = 128, PITCH_BITS = 40 };

void batches_commit(Machine *machine, Batches *batches, Knowledge *thread) {
    VEC_PUSH(machine->context, batches, order_tick(&machine->order, thread));
}

Time batches_wait(Batches *batches, int64_t pending) {
    if (batches->count <= pending)
        return 0;
    const int64_t finished = batches->count - pending;
    const Time time = batches->items[finished - 1];
    memmove(batches->items, batches->items + finished, (size_t)pending * sizeof(Time));
    batches->count = (int)pending;
    return time;
}

const Step *step_copy_start(Machine *machine, Scalar *registers, const Step *step) {
    const Actor actor = actor_for(machine->thread, AGENT_COPIES);
    const int64_t bytes = step->op->attributes[0];
    const uint64_t address = cluster_address(machine->thread->block, registers[step->operands[0]]);
    const Access to = {step, SPACE_SHARED, address, bytes, bytes, -1};
    const Access from = {step, SPACE_DEVICE, registers[step->operands[1]], bytes, bytes, -1};
    const bool reads = registers[step->operands[2]];
    races_write(machine, &actor, &to,
                reads ? races_read(machine, &actor, &from) : memset(machine->work, 0, (size_t)bytes));
    return step + 1;
}

const Step *step_copy_commit(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    batches_commit(machine, &machine->thread->copies, &machine->thread->knowledge);
    return step + 1;
}

const Step *step_copy_wait(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    View *views = machine->thread->knowledge.views;
    const Time finished = batches_wait(&machine->thread->copies, step->op->attributes[0]);
    for (Topic topic = 0; finished && topic < TOPIC_COUNT; topic++)
        if (topic != TOPIC_PUBLISHED)
            views[topic].own[AGENT_COPIES] = finished;
    return step + 1;
}

/* The arrival brings the thread's copies, and none of its plain writes. */
const Step *step_copy_signal(Machine *machine, Scalar *registers, const Step *step) {
    Thread *thread = machine->thread;
    Order *order = &machine->order;
    Signal *signal = signals_open(machine, step, thread->block, registers[step->operands[0]]);
    order_note(order, signals_gathering(signal), ALL_TOPICS & ~(1u << TOPIC_PUBLISHED),
               order_agent(order, AGENT_COPIES, thread->knowledge.number), order_tick(order, &thread->knowledge));
    signals_send(machine, (Transfer){.step = step, .thread = thread, .signal = signal});
    return step + 1;
}

const Step *step_publish(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    order_publish(&machine->order, &machine->thread->knowledge);
    return step + 1;
}

typedef struct {
    Access shared;    /* all of it */
    Access first_row; /* the valid elements, in device memory */
    int64_t rows, valid_rows, pitch, swizzle;
} Box;

static Box box_of(const Step *step, const Scalar operands[BOX_SIGNAL]) {
    const int64_t *attributes = step->op->attributes;
    const int64_t rows = attributes[BOX_ROWS], swizzle = attributes[BOX_SWIZZLE], size = attributes[BOX_SIZE];
    const int64_t column = (int64_t)operands[BOX_COLUMN];
    const int64_t row_bytes = MIN(((int64_t)operands[BOX_WIDTH] - column) * size, swizzle);
    return (Box){.shared = {step, SPACE_SHARED, operands[BOX_SHARED], rows * swizzle, SWIZZLE_ROWS * swizzle, -1},
                 .first_row = {step, SPACE_DEVICE, operands[BOX_POINTER] + (Scalar)(column * size), row_bytes, 1, -1},
                 .rows = rows,
                 .valid_rows = row_bytes > 0 ? MIN((int64_t)operands[BOX_HEIGHT], rows) : 0,
                 .pitch = (int64_t)operands[BOX_PITCH],
                 .swizzle = swizzle};
}

static Access box_row(const Box *box, int64_t row) {
    Access access = box->first_row;
    access.address += (uint64_t)(row * box->pitch);
    return access;
}

/* Where a chunk of a row lies, from the box's start. */
static size_t chunk_offset(const Box *box, int64_t row, int64_t at) {
    return swizzled((uint64_t)(row * box->swizzle + at), box->swizzle);
}

static void expect_aligned(const Machine *machine, const Step *step, const char *what, Scalar bytes) {
    if (bytes % SWIZZLE_CHUNK)
        interp_fail(machine, step, "misaligned: the %s of this `%s` is %d bytes past a multiple of %d", what,
                    step_name(step), (int)(bytes % SWIZZLE_CHUNK), SWIZZLE_CHUNK);
}

/* Reads and checks the operands. The first becomes a cluster address. */
static void take_box(const Machine *machine, Scalar *registers, const Step *step, Scalar operands[BOX_SIGNAL]) {
    const Scalar size = (Scalar)step->op->attributes[BOX_SIZE];
    for (int i = 0; i < BOX_SIGNAL; i++)
        operands[i] = *interp_value(machine, registers, step->op->operands[i]);
    operands[BOX_SHARED] = cluster_address(machine->thread->block, operands[BOX_SHARED]);
    if (operands[BOX_PITCH] >> PITCH_BITS || (int64_t)operands[BOX_WIDTH] <= 0 || (int64_t)operands[BOX_COLUMN] < 0)
        interp_fail(
            machine, step, "out of range: this `%s` has pitch %" PRId64 ", width %" PRId64 " and column %" PRId64,
            step_name(step), (int64_t)operands[BOX_PITCH], (int64_t)operands[BOX_WIDTH], (int64_t)operands[BOX_COLUMN]);
    expect_aligned(machine, step, "pointer", operands[BOX_POINTER]);
    expect_aligned(machine, step, "pitch", operands[BOX_PITCH]);
    expect_aligned(machine, step, "column", operands[BOX_COLUMN] * size);
    if (step->op->opcode == OP_BOX_STORE)
        expect_aligned(machine, step, "width", operands[BOX_WIDTH] * size);
}

static void land_box(Machine *machine, const Transfer *transfer) {
    const Box box = box_of(transfer->step, transfer->operands);
    uint8_t *shared = interp_locate(machine, &box.shared);
    for (int64_t row = 0; row < box.rows; row++) {
        uint8_t bytes[MAX_SWIZZLE] = {0};
        const Access from = box_row(&box, row);
        if (row < box.valid_rows)
            memcpy(bytes, interp_locate(machine, &from), (size_t)from.bytes);
        for (int64_t at = 0; at < box.swizzle; at += SWIZZLE_CHUNK)
            memcpy(shared + chunk_offset(&box, row, at), bytes + at, SWIZZLE_CHUNK);
    }
}

const Step *step_box_load(Machine *machine, Scalar *registers, const Step *step) {
    Thread *thread = machine->thread;
    Transfer transfer = {.land = land_box, .step = step, .thread = thread};
    take_box(machine, registers, step, transfer.operands);
    const Scalar signal = *interp_value(machine, registers, step->op->operands[BOX_SIGNAL]);
    for (Block *block = machine->blocks; block < machine->blocks + machine->block_count; block++) {
        if (block != thread->block && !step->op->attributes[BOX_MULTICAST])
            continue;
        transfer.operands[BOX_SHARED] = cluster_address(block, transfer.operands[BOX_SHARED]);
        transfer.signal = signals_open(machine, step, block, signal);
        const Box box = box_of(step, transfer.operands);
        const Actor actor = {AGENT_SIGNAL, signals_number(transfer.signal), 1, &thread->knowledge};
        races_write(machine, &actor, &box.shared, NULL);
        for (int64_t row = 0; row < box.valid_rows && block == thread->block; row++) {
            const Access from = box_row(&box, row);
            races_read(machine, &actor, &from);
        }
        transfer.bytes = box.shared.bytes;
        signals_send(machine, transfer);
    }
    return step + 1;
}

/* Only the valid elements count as read. */
const Step *step_box_store(Machine *machine, Scalar *registers, const Step *step) {
    Thread *thread = machine->thread;
    Scalar operands[BOX_SIGNAL];
    take_box(machine, registers, step, operands);
    const Box box = box_of(step, operands);
    const Actor actor = actor_for(thread, AGENT_STORES);
    interp_locate(machine, &box.shared);
    for (int64_t row = 0; row < box.valid_rows; row++) {
        uint8_t bytes[MAX_SWIZZLE];
        const Access to = box_row(&box, row);
        for (int64_t at = 0; at < to.bytes; at += SWIZZLE_CHUNK) {
            const uint64_t address = box.shared.address + chunk_offset(&box, row, at);
            const Access chunk = {step, SPACE_SHARED, address, SWIZZLE_CHUNK, SWIZZLE_CHUNK, -1};
            memcpy(bytes + at, races_read(machine, &actor, &chunk), SWIZZLE_CHUNK);
        }
        races_write(machine, &actor, &to, bytes);
    }
    thread->last_store = step;
    thread->last_store_time = machine->order.now;
    return step + 1;
}

const Step *step_box_commit(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    batches_commit(machine, &machine->thread->stores, &machine->thread->knowledge);
    return step + 1;
}

const Step *step_box_wait(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    const Time finished = batches_wait(&machine->thread->stores, step->op->attributes[0]);
    if (finished)
        machine->thread->knowledge.views[TOPIC_ORDER].own[AGENT_STORES] = finished;
    return step + 1;
}

void copies_finish(Machine *machine) {
    const Thread *thread = machine->thread;
    if (thread->last_store && thread->last_store_time >= thread->knowledge.views[TOPIC_ORDER].own[AGENT_STORES])
        interp_fail(machine, thread->last_store, "the thread ends, and this `box_store` has not been waited for");
}
