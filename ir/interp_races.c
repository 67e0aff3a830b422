/* Finds races among the threads of one block, whatever order they happen to run in.
 *
 * Each granule of memory has a shadow cell that sums up its latest writes and the reads since. Time grows at each
 * barrier, and an earlier access is ordered before the present one if the same thread made both, or if a barrier that
 * both threads took part in came between them. Unordered accesses race unless both read, both are atomic, or the write
 * leaves the bytes as they were. Cells are never cleared: a new block starts later than all of them. */
#include "ir/interp_machine.h"

#include <string.h>

typedef enum { BY_THREAD, BY_SUBGROUP, BY_BLOCK } Spread;

/* Accesses that are not ordered among themselves: the latest of them, and how far apart their threads lie. */
typedef struct {
    uint32_t time, step;
    uint16_t thread;
    uint8_t spread;
    bool atomic; /* all of them */
} Mark;

typedef struct {
    Mark write, read;
    /* A thread may read back what it wrote, even if others wrote the same. Those threads, as bits by writer_bit. */
    uint64_t writers;
    uint32_t copies; /* in flight to these bytes, if `write` is of this block */
} Cell;

enum { PAGE_CELLS = 256, BUCKETS = 4096 };

/* Of device memory, only the pages that this block has touched have cells. */
typedef struct Page {
    struct Page *next_in_bucket, *next_in_list;
    uint64_t number;
    Cell cells[PAGE_CELLS];
} Page;

struct Shadow {
    int shifts[SPACE_COUNT]; /* from an address to its granule's number */
    Cell *shared;
    Page *buckets[BUCKETS], *used, *spare;
    uint32_t block_start;
};

void races_create(Machine *machine) {
    bool copies = false;
    for (int i = 0; i < machine->program.steps.count; i++)
        copies |= machine->program.steps.items[i].op->opcode == OP_COPY_START;
    if (machine->thread_count == 1 && !copies)
        return;
    Shadow *shadow = machine->shadow = NEW(machine->context, Shadow);
    for (Space space = 0; space < SPACE_COUNT; space++)
        shadow->shifts[space] = __builtin_ctz((unsigned)machine->program.granules[space]);
    shadow->shared = NEW_ARRAY(machine->context, Cell,
                               (SHARED_BASE + machine->kernel->shared_bytes) >> shadow->shifts[SPACE_SHARED]);
}

void races_start_block(Machine *machine) {
    Shadow *shadow = machine->shadow;
    while (shadow->used) {
        Page *page = shadow->used;
        shadow->used = page->next_in_list;
        shadow->buckets[page->number % BUCKETS] = NULL;
        page->next_in_list = shadow->spare;
        shadow->spare = page;
    }
    shadow->block_start = ++machine->time;
    for (Space space = 0; space < SPACE_COUNT; space++)
        machine->block.synchronised[space] = machine->time;
}

static Page *add_page(Machine *machine, uint64_t number) {
    Shadow *shadow = machine->shadow;
    Page *page = shadow->spare ? shadow->spare : NEW(machine->context, Page);
    shadow->spare = page->next_in_list;
    page->number = number;
    page->next_in_list = shadow->used;
    page->next_in_bucket = shadow->buckets[number % BUCKETS];
    return shadow->used = shadow->buckets[number % BUCKETS] = page;
}

static inline Cell *cell_at(Machine *machine, Space space, uint64_t address) {
    Shadow *shadow = machine->shadow;
    const uint64_t granule = address >> shadow->shifts[space];
    if (space == SPACE_SHARED)
        return &shadow->shared[granule];
    Page *page = shadow->buckets[granule / PAGE_CELLS % BUCKETS];
    while (page && page->number != granule / PAGE_CELLS)
        page = page->next_in_bucket;
    return &(page ? page : add_page(machine, granule / PAGE_CELLS))->cells[granule % PAGE_CELLS];
}

static Mark mark_of(const Machine *machine, const Access *access) {
    const Opcode opcode = access->step->op->opcode;
    const bool together = (opcode == OP_MATRIX_READ || opcode == OP_MATRIX_WRITE) && machine->subgroup_size > 1;
    return (Mark){machine->time, (uint32_t)(access->step - machine->program.steps.items),
                  (uint16_t)machine->thread->index, together ? BY_SUBGROUP : BY_THREAD, opcode == OP_UPDATE};
}

/* The modulus is a prime, so that lanes or warps a power of two apart do not share a bit. */
static uint64_t writer_bit(Mark mark) {
    return mark.spread == BY_THREAD ? (uint64_t)1 << mark.thread % 61 : 0;
}

static inline bool in_one_subgroup(const Machine *machine, Mark earlier, Mark now) {
    return earlier.spread != BY_BLOCK && (earlier.thread ^ now.thread) < machine->subgroup_size;
}

static inline bool is_ordered(const Machine *machine, Space space, Mark earlier, Mark now) {
    if (earlier.time < machine->block.synchronised[space])
        return true;
    if (earlier.thread == now.thread && earlier.spread == BY_THREAD && now.spread == BY_THREAD)
        return true;
    return in_one_subgroup(machine, earlier, now) &&
           earlier.time <
               machine->subgroups[now.thread >> __builtin_ctz((unsigned)machine->subgroup_size)].synchronised[space];
}

static inline Mark merge(const Machine *machine, Space space, Mark earlier, Mark now) {
    if (!is_ordered(machine, space, earlier, now)) {
        now.spread = in_one_subgroup(machine, earlier, now) ? BY_SUBGROUP : BY_BLOCK;
        now.atomic &= earlier.atomic;
    }
    return now;
}

static const Op *op_of(const Machine *machine, Mark mark) {
    return machine->program.steps.items[mark.step].op;
}

static _Noreturn void report(const Machine *machine, const Access *access, uint64_t address, Mark earlier,
                             const char *fault) {
    Access granule = *access;
    granule.address = address;
    const Op *other = op_of(machine, earlier);
    interp_fail(machine, access->step, "race at %s: this `%s` follows the `%s` of line %u by thread %d%s, %s",
                interp_describe(machine, &granule), ir_ops[access->step->op->opcode].name, ir_ops[other->opcode].name,
                other->location.line, earlier.thread, earlier.spread == BY_THREAD ? "" : " and others", fault);
}

static const char *missing_barrier(Space space) {
    return space == SPACE_SHARED ? "with no barrier between" : "with no global barrier between";
}

static inline void check_not_in_flight(const Machine *machine, const Access *access, uint64_t address,
                                       const Cell *cell) {
    if (cell->copies && cell->write.time >= machine->shadow->block_start)
        report(machine, access, address, cell->write, "which has not been waited for");
}

static bool lacks_coherent(const Op *op) {
    return (op->opcode == OP_READ || op->opcode == OP_WRITE) && !op->attributes[MEMORY_COHERENT];
}

/* A barrier does not bring device memory from one thread to another unless both accesses say that it must. */
static void check_coherent(const Machine *machine, const Access *access, uint64_t address, const Cell *cell, Mark now) {
    if (cell->write.time >= machine->shadow->block_start && !(cell->writers & writer_bit(now)) &&
        (lacks_coherent(access->step->op) || lacks_coherent(op_of(machine, cell->write))))
        report(machine, access, address, cell->write, "and they are not both coherent");
}

#define EACH_GRANULE(address, machine, access)                                                                         \
    for (uint64_t address = (access)->address; address < (access)->address + (uint64_t)(access)->bytes;                \
         address += (uint64_t)(machine)->program.granules[(access)->space])

void races_read(Machine *machine, const Access *access) {
    const Op *op = access->step->op;
    if (op->opcode == OP_READ && op->attributes[MEMORY_VOLATILE])
        return;
    const Space space = access->space;
    const Mark now = mark_of(machine, access);
    EACH_GRANULE(address, machine, access) {
        Cell *cell = cell_at(machine, space, address);
        check_not_in_flight(machine, access, address, cell);
        if (!is_ordered(machine, space, cell->write, now) && !(cell->writers & writer_bit(now)))
            report(machine, access, address, cell->write, missing_barrier(space));
        if (space == SPACE_DEVICE)
            check_coherent(machine, access, address, cell, now);
        cell->read = merge(machine, space, cell->read, now);
    }
}

void races_write(Machine *machine, const Access *access, const uint8_t *memory, const uint8_t *bytes) {
    const Space space = access->space;
    const bool is_copy = access->step->op->opcode == OP_COPY_START; /* several threads may copy the same bytes */
    const Mark now = mark_of(machine, access);
    EACH_GRANULE(address, machine, access) {
        Cell *cell = cell_at(machine, space, address);
        const uint64_t at = address - access->address;
        const bool changes = !bytes || memcmp(memory + at, bytes + at, (size_t)machine->program.granules[space]) != 0;
        const bool ordered = is_ordered(machine, space, cell->write, now);
        if (cell->write.time < machine->shadow->block_start)
            cell->copies = 0;
        if (changes || !is_copy)
            check_not_in_flight(machine, access, address, cell);
        cell->copies += is_copy;
        if (changes && !ordered && !(now.atomic && cell->write.atomic))
            report(machine, access, address, cell->write, missing_barrier(space));
        if (changes && !is_ordered(machine, space, cell->read, now))
            report(machine, access, address, cell->read, missing_barrier(space));
        cell->writers = ordered ? writer_bit(now) : now.atomic ? 0 : cell->writers | writer_bit(now);
        cell->write = merge(machine, space, cell->write, now);
    }
}

void races_land_copy(Machine *machine, const Access *access) {
    EACH_GRANULE(address, machine, access) {
        Cell *cell = cell_at(machine, access->space, address);
        cell->copies--;
        cell->write.time = machine->time;
    }
}
