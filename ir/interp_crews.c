/* Crews: their asynchronous products, and their shares of the block's registers.
 *
 * A product may do its work at any time up to its wait. So it is done at once, and until then it is a fault to touch
 * its arrays' items or to change its operands in shared memory. A crew's threads meet at each of these steps, so one
 * record of the items serves them all, and any one of them can release what the crew has finished reading. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <string.h>

enum {
    CREW_THREADS = CREW_SUBGROUPS * FRAGMENT_LANES,
    PRODUCT_ROWS = 64,
    MAX_COLUMNS = 256,
    COLUMN_STEP = 8,
    QUAD = 4,
    CORE_REGISTERS = 1 << 16, /* of a multiprocessor, which gives a thread up to 256 in steps of 8 */
    MAX_REGISTERS = 256,
    REGISTER_STEP = 8,
};

typedef struct {
    const Step *product; /* the latest to take it since a fence, or that has it in flight */
    Time started;        /* while in flight; otherwise 0 */
    const Step *touched; /* the latest `get` or `set` since a fence */
    bool fenced;         /* ever */
    int64_t fences;      /* how many the crew had passed at its latest use */
} Item;

typedef struct {
    Thread *threads;
    Item *items;
    Batches batches;
    Time finished; /* the products from before it */
    int registers; /* of each thread */
    int64_t fences;
    const Step *request; /* for registers, while it waits */
} Crew;

struct Crews {
    Crew *all;
    int count;
    int spare_registers; /* for each thread of one crew */
    /* A product's operands: rows of bytes along K; then a's by row, and b's by k. */
    uint8_t rows[MAX_COLUMNS][PRODUCT_ROW_BYTES];
    double a[PRODUCT_ROWS][PRODUCT_ROW_BYTES], b[PRODUCT_ROW_BYTES][MAX_COLUMNS];
};

static void create_crews(Machine *machine, Block *block) {
    Crews *crews = block->crews = NEW(machine->context, Crews);
    crews->count = (int)divide_up(machine->block_threads, CREW_THREADS);
    crews->all = NEW_ARRAY(machine->context, Crew, crews->count);
    for (int i = 0; i < crews->count; i++)
        crews->all[i] = (Crew){.threads = block->threads + (ptrdiff_t)i * CREW_THREADS,
                               .items = NEW_ARRAY(machine->context, Item, machine->program.crew_item_count + 1)};
}

void crews_start(Machine *machine, Block *block) {
    const bool *uses = machine->program.uses;
    if (!uses[OP_CREW_MULTIPLY] && !uses[OP_CREW_FENCE] && !uses[OP_CREW_COMMIT] && !uses[OP_CREW_WAIT] &&
        !uses[OP_CREW_REGISTERS])
        return;
    if (!block->crews)
        create_crews(machine, block);
    const int share = CORE_REGISTERS / machine->block_threads / MAX(machine->kernel->resident_blocks, 1);
    block->crews->spare_registers = 0;
    for (Crew *crew = block->crews->all; crew < block->crews->all + block->crews->count; crew++) {
        memset(crew->items, 0, (size_t)machine->program.crew_item_count * sizeof(Item));
        crew->batches.count = 0;
        crew->finished = 0;
        crew->fences = 0;
        crew->registers = MIN(share / REGISTER_STEP * REGISTER_STEP, MAX_REGISTERS);
    }
}

void crews_finish(Machine *machine, Block *block) {
    for (int c = 0; block->crews && c < block->crews->count; c++) {
        const Crew *crew = &block->crews->all[c];
        for (const Item *item = crew->items; item < crew->items + machine->program.crew_item_count; item++)
            if (item->started && item->started >= crew->finished) {
                machine->thread = crew->threads;
                interp_fail(machine, item->product, "the block ends, and this product has not been waited for");
            }
    }
}

static Crew *crew_of(const Thread *thread) {
    return &thread->block->crews->all[thread->index / CREW_THREADS];
}

/* NULL if no product takes the array. */
static Item *items_of(const Machine *machine, const Crew *crew, const Value *array) {
    const int32_t first = machine->program.crew_items[array->id];
    return first && crew->items ? &crew->items[first - 1] : NULL;
}

static _Noreturn void report_in_flight(const Machine *machine, const Step *step, const Item *item, int64_t index) {
    const bool finished = item->started < crew_of(machine->thread)->finished;
    interp_fail(machine, step, "this `%s` touches item %" PRId64 " of an array, which is in flight in %s%s",
                step_name(step), index, interp_step_name(machine, item->product),
                finished ? ", as no `crew_wait` since has named it" : "");
}

const Step *step_touch_item(Machine *machine, Scalar *registers, const Step *step) {
    const Value *array = step->op->operands[0];
    const Scalar index = registers[step->operands[0]];
    if (index >= (Scalar)array->type.items) /* which the next step reports */
        return step + 1;
    Item *item = items_of(machine, crew_of(machine->thread), array) + index;
    if (item->started)
        report_in_flight(machine, step, item, (int64_t)index);
    item->touched = step;
    item->fences = crew_of(machine->thread)->fences;
    return step + 1;
}

const Step *step_crew_operand(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    registers[step->result] = (uint32_t)(registers[step->operands[0]] + (Scalar)step->op->attributes[OPERAND_OFFSET]);
    return step + 1;
}

static bool same_accumulator(const Step *one, const Step *other) {
    const int64_t *a = one->op->attributes, *b = other->op->attributes;
    return a[PRODUCT_N] == b[PRODUCT_N] && a[PRODUCT_FIRST] == b[PRODUCT_FIRST] && a[PRODUCT_PITCH] == b[PRODUCT_PITCH];
}

static void fence_item(Item *item) {
    item->product = item->started ? item->product : NULL;
    item->touched = NULL;
    item->fenced = true;
}

/* Puts in flight the two runs of items that the product takes of c or of a. Any fence serves what it overwrites. */
static void take_items(Machine *machine, Crew *crew, const Step *step, int operand, bool overwrites) {
    const int64_t *attributes = step->op->attributes;
    const bool is_c = operand == PRODUCT_C;
    const int64_t first = attributes[is_c ? PRODUCT_FIRST : PRODUCT_A_FIRST];
    const int64_t pitch = attributes[is_c ? PRODUCT_PITCH : PRODUCT_A_PITCH];
    const int64_t length = is_c ? attributes[PRODUCT_N] / COLUMN_STEP : 2;
    Item *items = items_of(machine, crew, step->op->operands[operand]);
    for (int64_t i = 0; i < 2 * length; i++) {
        const int64_t index = first + i / length * pitch + i % length;
        Item *item = &items[index];
        if (overwrites && item->fences < crew->fences)
            fence_item(item);
        const bool other_shape = is_c && item->product && !same_accumulator(item->product, step);
        if (other_shape && item->started)
            report_in_flight(machine, step, item, index);
        const Step *use = other_shape ? item->product : item->touched;
        if (use || !item->fenced)
            interp_fail(machine, step,
                        "this `crew_multiply` takes item %" PRId64 " of %s, with no `crew_fence` of it %s%s", index,
                        is_c ? "c" : "a", use ? "since " : "before", use ? interp_step_name(machine, use) : "");
        item->product = step;
        item->started = machine->order.now;
        item->fences = crew->fences;
    }
}

static Scalar uniform_operand(const Machine *machine, const Crew *crew, const Step *step, int operand) {
    const Scalar value = crew->threads->registers[step->operands[operand]];
    for (const Thread *thread = crew->threads; thread < crew->threads + CREW_THREADS; thread++)
        if (thread->registers[step->operands[operand]] != value)
            interp_fail(machine, step,
                        "threads diverge: threads %d and %d give this `crew_multiply` a different operand %d",
                        crew->threads->index, thread->index, operand);
    return value;
}

static void check_operand_start(const Machine *machine, const Access *start, const int64_t *attributes, int count) {
    const int64_t swizzle = attributes[OPERAND_SWIZZLE], within = (int64_t)(start->address % (uint64_t)swizzle);
    const bool transposed = attributes[OPERAND_TRANSPOSED];
    const int64_t along_row = transposed ? 2 * count : PRODUCT_ROW_BYTES;
    const char *fault = NULL;
    if (start->address % (uint64_t)(SWIZZLE_ROWS * swizzle) >= (uint64_t)swizzle || within % SWIZZLE_CHUNK)
        fault = "not at a multiple of 16 bytes in the first of 8 aligned rows";
    else if (within && within + along_row > swizzle)
        fault = "within a row, and runs past its end";
    else if (along_row > swizzle && (!attributes[OPERAND_SLAB] || attributes[OPERAND_SLAB] % (SWIZZLE_ROWS * swizzle)))
        fault = "and its slabs are not a multiple of 8 rows apart";
    if (fault)
        interp_fail(machine, start->step, "misaligned: an operand of this `crew_multiply` starts at %s, %s",
                    interp_describe(machine, start), fault);
}

/* Reads `count` rows along K, a chunk at a time, and returns their element type. */
static Element read_operand(Machine *machine, Crew *crew, const Step *step, const Actor *actor, int operand,
                            int count) {
    enum { HALF = 2, DEPTH = PRODUCT_ROW_BYTES / HALF, CHUNK_HALVES = SWIZZLE_CHUNK / HALF };
    const Block *block = crew->threads->block;
    const int64_t *attributes = step->op->operands[operand]->op->attributes;
    const int64_t swizzle = attributes[OPERAND_SWIZZLE];
    const Scalar start = uniform_operand(machine, crew, step, operand);
    Access chunk = {step, SPACE_SHARED, cluster_address(block, start), SWIZZLE_CHUNK, SWIZZLE_CHUNK, -1};
    check_operand_start(machine, &chunk, attributes, count);
    for (int64_t i = 0; i < (int64_t)count * PRODUCT_ROW_BYTES / SWIZZLE_CHUNK; i++) {
        const int64_t k = i % DEPTH, first = i / DEPTH * CHUNK_HALVES; /* if transposed */
        const int64_t offset = attributes[OPERAND_TRANSPOSED] ? first * HALF / swizzle * attributes[OPERAND_SLAB] +
                                                                    k * swizzle + first * HALF % swizzle
                                                              : i / 2 * swizzle + i % 2 * SWIZZLE_CHUNK;
        chunk.address = cluster_address(block, swizzled(start + (Scalar)offset, swizzle));
        const uint8_t *bytes = races_read(machine, actor, &chunk);
        if (attributes[OPERAND_TRANSPOSED])
            for (int64_t j = 0; j < CHUNK_HALVES; j++)
                memcpy(block->crews->rows[first + j] + k * HALF, bytes + j * HALF, HALF);
        else
            memcpy(block->crews->rows[i / 2] + i % 2 * SWIZZLE_CHUNK, bytes, SWIZZLE_CHUNK);
    }
    return (Element)attributes[OPERAND_ELEMENT];
}

/* The first of the four threads that hold a row of a product. It is their second row if row / 8 is odd. */
static Thread *quad_of(const Crew *crew, int row) {
    return crew->threads + (ptrdiff_t)(row / 16 * FRAGMENT_LANES + row % 8 * QUAD);
}

static void gather_rows(const Crew *crew, const Step *step) {
    const int64_t *attributes = step->op->attributes;
    const Type type = step->op->operands[PRODUCT_A]->type;
    const int64_t length = type_count(type), size = element_bytes(type.element);
    for (int row = 0; row < PRODUCT_ROWS; row++)
        for (int64_t word = 0; word < PRODUCT_ROW_BYTES / WORD_BYTES; word++) {
            const int64_t item = attributes[PRODUCT_A_FIRST] + row / 8 % 2 * attributes[PRODUCT_A_PITCH] + word / QUAD;
            const Scalar *elements = quad_of(crew, row)[word % QUAD].registers + step->operands[PRODUCT_A];
            for (int64_t i = 0; i < length; i++)
                scalar_write(type.element, crew->threads->block->crews->rows[row] + word * WORD_BYTES + i * size,
                             elements[item * length + i]);
        }
}

static void add_products(const Crew *crew, const Step *step, int depth, bool accumulates) {
    const Crews *crews = crew->threads->block->crews;
    const int64_t *attributes = step->op->attributes;
    for (int row = 0; row < PRODUCT_ROWS; row++)
        for (int64_t j = 0; j < attributes[PRODUCT_N] / COLUMN_STEP; j++) {
            double sums[COLUMN_STEP] = {0};
            for (int k = 0; k < depth; k++)
                for (int i = 0; i < COLUMN_STEP; i++)
                    sums[i] += crews->a[row][k] * crews->b[k][j * COLUMN_STEP + i];
            const int64_t item = attributes[PRODUCT_FIRST] + row / 8 % 2 * attributes[PRODUCT_PITCH] + j;
            for (int i = 0; i < COLUMN_STEP; i++) {
                Scalar *c = quad_of(crew, row)[i / 2].registers + step->operands[PRODUCT_C] + 2 * item + i % 2;
                *c = products_accumulate(step->source, accumulates ? *c : 0, sums[i]);
            }
        }
}

static int crew_number(const Crew *crew) {
    return crew->threads->knowledge.number / FRAGMENT_LANES;
}

static void multiply(Machine *machine, Crew *crew, const Step *step) {
    Crews *crews = crew->threads->block->crews;
    const int n = (int)step->op->attributes[PRODUCT_N];
    const bool a_in_registers = step->op->operands[PRODUCT_A]->type.items;
    if (n / 2 >= crew->registers)
        interp_fail(machine, step, "too few registers: each thread has %d, and this product's sums alone take %d",
                    crew->registers, n / 2);
    const bool accumulates = uniform_operand(machine, crew, step, PRODUCT_ACCUMULATE);
    take_items(machine, crew, step, PRODUCT_C, !accumulates);
    const Actor actor = {AGENT_CREW, crew_number(crew), 1,
                         actor_together(machine, crew->threads, CREW_THREADS).knowledge};
    const Element b = read_operand(machine, crew, step, &actor, PRODUCT_B, n);
    for (int column = 0; column < n; column++)
        products_decode_row(machine, b, crews->rows[column], (double *)crews->b + column, MAX_COLUMNS);
    if (a_in_registers) {
        take_items(machine, crew, step, PRODUCT_A, false);
        gather_rows(crew, step);
    }
    const Element a = a_in_registers ? b : read_operand(machine, crew, step, &actor, PRODUCT_A, PRODUCT_ROWS);
    for (int row = 0; row < PRODUCT_ROWS; row++)
        products_decode_row(machine, a, crews->rows[row], crews->a[row], 1);
    add_products(crew, step, PRODUCT_ROW_BYTES / element_bytes(b), accumulates);
}

/* A fence or a wait, on the arrays that it names. */
static void settle_items(const Machine *machine, const Crew *crew, const Op *op) {
    for (int i = 0; i < op->operand_count; i++) {
        Item *items = items_of(machine, crew, op->operands[i]);
        for (int32_t j = 0; items && j < op->operands[i]->type.items; j++) {
            Item *item = &items[j];
            if (op->opcode == OP_CREW_FENCE)
                fence_item(item);
            else if (item->started < crew->finished)
                item->started = 0;
        }
    }
}

static void grant_registers(Machine *machine, Crews *crews) {
    for (Crew *crew = crews->all; crew < crews->all + crews->count; crew++) {
        const int more = crew->request ? (int)crew->request->op->attributes[0] - crew->registers : 0;
        if (crew->request && more <= crews->spare_registers) {
            crews->spare_registers -= more;
            crew->registers += more;
            crew->request = NULL;
            interp_release(machine, crew->threads, CREW_THREADS);
        }
    }
}

static void change_registers(Machine *machine, Crew *crew, const Step *step) {
    const int count = (int)step->op->attributes[0];
    const bool more = step->op->attributes[1];
    if (more ? count < crew->registers : count > crew->registers)
        interp_fail(machine, step, "this `crew_registers` asks for %s registers, %d, and each thread has %d",
                    more ? "more" : "fewer", count, crew->registers);
    crew->request = step;
    for (int pass = 0; pass < 2; pass++) /* what one gives up may serve a crew before it */
        grant_registers(machine, crew->threads->block->crews);
}

const char *crews_describe_wait(const Machine *machine, const Thread *thread) {
    const Crew *crew = crew_of(thread);
    return context_format(
        machine->context, "needs %d registers for each thread, which has %d, and other crews have left only %d",
        (int)crew->request->op->attributes[0], crew->registers, thread->block->crews->spare_registers);
}

const Step *step_crew(Machine *machine, Scalar *registers, const Step *step) {
    (void)registers;
    if (!meetings_join_crew(machine, step))
        return NULL;
    Crew *crew = crew_of(machine->thread);
    Order *order = &machine->order;
    Gathering news = {0};
    switch (step->op->opcode) {
    case OP_CREW_REGISTERS: change_registers(machine, crew, step); return NULL;
    case OP_CREW_MULTIPLY: multiply(machine, crew, step); break;
    case OP_CREW_COMMIT: batches_commit(machine, &crew->batches, &crew->threads->knowledge); break;
    case OP_CREW_FENCE:
        crew->fences++;
        settle_items(machine, crew, step->op);
        break;
    default: {
        const Time finished = batches_wait(&crew->batches, step->op->attributes[0]);
        if (finished) {
            crew->finished = finished;
            order_note(order, &news, ONLY_ORDER, order_agent(order, AGENT_CREW, crew_number(crew)), finished);
        }
        settle_items(machine, crew, step->op);
    }
    }
    meetings_exchange(machine, crew->threads, CREW_THREADS, ONLY_ORDER, &news);
    interp_release(machine, crew->threads, CREW_THREADS);
    return NULL;
}
