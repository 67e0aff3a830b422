/* Distinct bytes are marked in a bitmap of each array. Those of a sample are scaled up like everything else, but only
 * as far as the stretch of the array that the sample spans, since programs often share their inputs. */
#include "compiler/inspect/counts.h"

#include "compiler/inspect/sampler.h"
#include "compiler/scope.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"

static const double work_budget = 1e9;

/* What one launch has read, or has written, of one array. */
typedef struct {
    uint32_t *sectors; /* a bit for each byte */
    uint64_t low, high;
    double distinct_bytes, bytes;
} Footprint;

typedef struct {
    uint64_t sector, run;
} Visit;

typedef struct {
    Context *context, *scratch;
    const Trial *trial;
    Counts *counts;
    LaunchCounts *launch;
    Sampler sampler;
    Map tallies;
    Footprint (*footprints)[2]; /* by array, and whether written */
    Visit *visits;              /* a hash table of the sectors of one run of an access */
    uint64_t visit_capacity, run;
} Counter;

static Tally *tally_of(Counter *counter, const Op *op) {
    void **slot = map_slot(counter->scratch, &counter->tallies, (const void *)&op, sizeof(const Op *));
    if (!*slot) {
        *slot = context_copy(counter->context, &(Tally){.op = op, .array = -1}, sizeof(Tally));
        VEC_PUSH(counter->context, &counter->launch->tallies, *slot);
    }
    return *slot;
}

static bool is_new_sector(Counter *counter, uint64_t sector) {
    const uint64_t mask = counter->visit_capacity - 1;
    uint64_t at = sector * UINT64_C(0x9E3779B97F4A7C15) >> 32 & mask;
    for (; counter->visits[at].run == counter->run; at = (at + 1) & mask)
        if (counter->visits[at].sector == sector)
            return false;
    counter->visits[at] = (Visit){sector, counter->run};
    return true;
}

static void mark(Counter *counter, int array, bool writes, uint64_t address, int bytes) {
    const InterpBuffer span = counter->trial->arrays.items[array].span;
    const uint64_t offset = address - span.begin;
    Footprint *footprint = &counter->footprints[array][writes];
    if (!footprint->sectors)
        *footprint = (Footprint){NEW_ARRAY(counter->scratch, uint32_t, (span.end - span.begin) / SECTOR_BYTES + 1),
                                 offset, offset, 0, 0};
    uint32_t *sector = &footprint->sectors[offset / SECTOR_BYTES];
    const uint32_t bits = ((1u << bytes) - 1) << offset % SECTOR_BYTES;
    footprint->distinct_bytes += bits & ~*sector ? bytes : 0;
    footprint->bytes += bytes;
    *sector |= bits;
    footprint->low = MIN(footprint->low, offset);
    footprint->high = MAX(footprint->high, offset + (uint64_t)bytes);
}

static void count_access(Counter *counter, Tally *tally, const TileAccess *access) {
    if (counter->visit_capacity < 2 * (uint64_t)access->count) {
        counter->visit_capacity = (uint64_t)power_of_two_above(2 * access->count);
        counter->visits = NEW_ARRAY(counter->scratch, Visit, counter->visit_capacity);
    }
    counter->run++;
    tally->most_bytes += (double)(access->count * access->bytes);
    int array = -1;
    InterpBuffer span = {0};
    for (int64_t i = 0; i < access->count; i++) {
        const uint64_t address = access->pointers[i];
        if (!access->mask[i])
            continue;
        if (address < span.begin || address >= span.end) {
            array = trial_array_at(counter->trial, address);
            if (array < 0)
                return;
            span = counter->trial->arrays.items[array].span;
            tally->array = tally->array < 0 ? array : tally->array;
        }
        tally->bytes += access->bytes;
        tally->sector_bytes += is_new_sector(counter, address / SECTOR_BYTES) ? SECTOR_BYTES : 0;
        Reuse *reuse = &counter->counts->reuse[array];
        reuse->times[(address - span.begin) >> reuse->shift] += access->bytes;
        mark(counter, array, tally->op->opcode != OP_LOAD, address, access->bytes);
    }
}

static void note_extents(Tally *load, const TileAccess *access) {
    const Type type = load->op->results[0]->type;
    int64_t stride = 1;
    for (int axis = type.rank - 1; axis >= 0; stride *= type.shape[axis--]) {
        int32_t *extent = &load->extents[axis];
        *extent = 0;
        for (int64_t i = access->count - 1; i >= 0 && *extent < type.shape[axis]; i--)
            if (access->mask[i])
                *extent = MAX(*extent, (int32_t)(i / stride % type.shape[axis]) + 1);
    }
}

/* The length of an operand's axis, without the padding that a mask has given it. */
static double unpadded(Counter *counter, const Value *operand, int axis) {
    int axes[] = {axis, axis};
    const Op *load = load_converted_to(operand, axes);
    return load ? tally_of(counter, load)->extents[axes[0]] : operand->type.shape[axis];
}

static double dot_flops(Counter *counter, const Op *dot) {
    const Value *a = dot->operands[DOT_A], *b = dot->operands[DOT_B];
    const int rows = a->type.rank - 2, columns = rows + 1;
    return 2 * (double)dot_sizes(dot).batch * unpadded(counter, a, rows) * unpadded(counter, b, columns) *
           MIN(unpadded(counter, a, columns), unpadded(counter, b, rows));
}

/* A multiply-add is two. Comparisons, selections and conversions are none. */
static double flops_of(Counter *counter, const Op *op) {
    if (!op->result_count)
        return 0;
    const Type type = op->results[0]->type;
    const TypeRule rule = ir_ops[op->opcode].rule;
    if (op->opcode == OP_DOT)
        return dot_flops(counter, op);
    if (!element_is_float(type.element))
        return 0;
    if (op->region_count)
        return (double)(type_count(op->operands[0]->type) * op->operand_count);
    return rule == RULE_SAME || rule == RULE_FLOAT ? (double)type_count(type) * (op->opcode == OP_FMA ? 2 : 1) : 0;
}

static bool after_op(void *data, const Machine *machine, const Op *op) {
    Counter *counter = data;
    Tally *tally = tally_of(counter, op);
    const double work_before = counter->sampler.work;
    sampler_charge(&counter->sampler, op);
    counter->launch->sample.items[counter->launch->sample.count - 1].work += counter->sampler.work - work_before;
    tally->runs++;
    tally->flops += flops_of(counter, op);
    if (is_access(op)) {
        const TileAccess access = tile_access(machine, op);
        count_access(counter, tally, &access);
        if (op->opcode == OP_LOAD)
            note_extents(tally, &access);
    }
    return true;
}

static void at_fault(void *data, const InterpFault *fault) {
    const Counter *counter = data;
    Counts *counts = counter->counts;
    if (counts->stopper || counts->is_sampled || (fault->op->opcode == OP_WHILE && counter->sampler.is_scattering))
        return;
    counts->stopper = fault->op;
    counts->fault = context_format(counter->context, "%s", fault->message);
}

static bool next_program(void *data, uint32_t id[GRID_AXES]) {
    Counter *counter = data;
    if (!sampler_next(&counter->sampler, id))
        return false;
    VEC_PUSH(counter->context, &counter->launch->sample, (ProgramWork){sampler_position(counter->sampler.grid, id), 0});
    return true;
}

static void scale_up(Counter *counter) {
    const double taken = (double)counter->sampler.taken, scale = (double)counter->sampler.total / taken;
    counter->counts->is_sampled |= scale > 1;
    for (int array = 0; array < counter->trial->arrays.count; array++)
        for (int writes = 0; writes < 2; writes++) {
            const InterpBuffer span = counter->trial->arrays.items[array].span;
            Footprint *footprint = &counter->footprints[array][writes];
            const double reach = (double)(footprint->high - footprint->low) * (1 + 2 / taken);
            footprint->distinct_bytes =
                MIN(footprint->distinct_bytes * scale, MIN(reach, (double)(span.end - span.begin)));
            *(writes ? &counter->counts->written_bytes : &counter->counts->read_bytes) += footprint->distinct_bytes;
        }
    for (int i = 0; i < counter->launch->tallies.count; i++) {
        Tally *tally = counter->launch->tallies.items[i];
        const Footprint *footprint =
            tally->array < 0 ? NULL : &counter->footprints[tally->array][tally->op->opcode != OP_LOAD];
        tally->distinct_bytes = footprint ? footprint->distinct_bytes * tally->bytes / footprint->bytes : 0;
        tally->runs *= scale;
        tally->flops *= scale;
        tally->bytes *= scale;
        tally->most_bytes *= scale;
        tally->sector_bytes *= scale;
    }
}

static void mark_as_data(bool *is_data, Value *const *values, int count) {
    for (int i = 0; i < count; i++)
        is_data[values[i]->id] = true;
}

static bool gives_data(const Op *op, const bool *is_data) {
    for (int i = 0; op && i < op->result_count; i++)
        if (is_data[op->results[i]->id])
            return true;
    return false;
}

static bool is_other_arithmetic(const Op *op) {
    const TypeRule rule = ir_ops[op->opcode].rule;
    return op->opcode == OP_REDUCE || op->opcode == OP_SCAN || op->opcode == OP_GATHER || rule == RULE_SAME ||
           rule == RULE_INTEGER || rule == RULE_COMPARE || rule == RULE_SELECT;
}

/* Data is what may end in a stored value. What serves only addresses and masks is mostly folded away, and is left out.
 */
static void count_other_operations(Counter *counter, const Region *region, bool *is_data) {
    for (const Op *op = region->last; op; op = op->previous) {
        if (op->opcode == OP_STORE || op->opcode == OP_ATOMIC)
            mark_as_data(is_data, &op->operands[STORE_VALUE], 1);
        for (int i = 0; i < op->region_count; i++)
            count_other_operations(counter, op->regions[i], is_data);
        if (is_access(op) || !gives_data(op->opcode == OP_YIELD ? region->owner : op, is_data))
            continue;
        mark_as_data(is_data, op->operands, op->operand_count);
        Tally *tally = map_find(&counter->tallies, (const void *)&op, sizeof(const Op *));
        if (!tally || tally->flops > 0 || !is_other_arithmetic(op))
            continue;
        const Type type = op->operands[op->operand_count - 1]->type;
        if (type.rank && type.element != ELEMENT_PTR)
            tally->operations = tally->runs * (double)type_count(type) * MIN(element_bytes(type.element), 4) / 4;
    }
}

static void count_launch(Context *scratch, void *data) {
    Counter *counter = data;
    counter->scratch = scratch;
    counter->footprints = context_allocate(scratch, (size_t)counter->trial->arrays.count, sizeof *counter->footprints);
    trial_observe(scratch, counter->launch->launch, &(InterpObserver){next_program, NULL, after_op, at_fault, counter});
    scale_up(counter);
    const Function *kernel = counter->launch->launch->kernel;
    count_other_operations(counter, kernel->body, NEW_ARRAY(scratch, bool, kernel->value_count));
}

static Reuse cut_into_parts(InterpBuffer span) {
    const int64_t bytes = (int64_t)(span.end - span.begin);
    const int64_t part_bytes = power_of_two_above(MAX(divide_up(bytes, REUSE_BINS), (int64_t)sizeof(Scalar)));
    return (Reuse){.shift = __builtin_ctzll((uint64_t)part_bytes), .count = (int)divide_up(bytes, part_bytes)};
}

static void divide_by_sizes(Reuse *reuse, InterpBuffer span) {
    for (uint64_t i = 0; i < (uint64_t)reuse->count; i++)
        reuse->times[i] /= (double)MIN((uint64_t)1 << reuse->shift, span.end - span.begin - (i << reuse->shift));
}

Counts counts_take(Context *context, const Trial *trial) {
    Counts counts = {.launches = NEW_ARRAY(context, LaunchCounts, trial->launches.count),
                     .reuse = NEW_ARRAY(context, Reuse, trial->arrays.count)};
    for (int i = 0; i < trial->arrays.count; i++)
        counts.reuse[i] = cut_into_parts(trial->arrays.items[i].span);
    double left = work_budget;
    for (int i = 0; i < trial->launches.count; i++) {
        const Launch *launch = counts.launches[i].launch = &trial->launches.items[i];
        Counter counter = {.context = context,
                           .trial = trial,
                           .counts = &counts,
                           .launch = &counts.launches[i],
                           .sampler = sampler_create(launch, left / (trial->launches.count - i), 0, false)};
        scope_run(context, count_launch, &counter);
        left = MAX(left - counter.sampler.work, 0);
    }
    for (int i = 0; i < trial->arrays.count; i++)
        divide_by_sizes(&counts.reuse[i], trial->arrays.items[i].span);
    return counts;
}
