/* Keeps a ledger of who has written and read each element of device memory.
 *
 * Two programs of one launch race if one changes what the other reads or writes. Programs may also hand memory on under
 * a lock or a flag, so accesses are taken to be in order if the earlier program went on to an atomic, and the later one
 * has looked at the result of one or of a volatile load.
 *
 * After a launch of which only some programs ran, what the others may have written is unknown. A later program that
 * reads any of that stops there, as if it had not been chosen. */
#include "compiler/inspect/audit_internal.h"

#include "compiler/scope.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"

#include <string.h>

/* Some seconds; the price of a page holds the ledger to about 256 MiB. */
static const double work_budget = 4e9, page_work = 6e4;
/* An operation in a `while` loop counts as at least this, since each atomic of a spinning program leaves a record. */
static const double least_loop_work = 256;

const Cell *ledger_cell(const Ledger *ledger, int array, uint64_t address) {
    const uint64_t granule = (address - ledger->sheets[array]->span.begin) >> ledger->shift;
    const Cell *page = ledger->sheets[array]->pages[granule / PAGE_CELLS];
    return page ? &page[granule % PAGE_CELLS] : NULL;
}

static Cell *touch_cell(Ledger *ledger, int array, uint64_t address) {
    const uint64_t granule = (address - ledger->sheets[array]->span.begin) >> ledger->shift;
    Cell **page = &ledger->sheets[array]->pages[granule / PAGE_CELLS];
    if (!*page) {
        *page = NEW_ARRAY(ledger->context, Cell, PAGE_CELLS);
        ledger->sampler.work += page_work;
    }
    return &(*page)[granule % PAGE_CELLS];
}

static bool is_atomic(const Ledger *ledger, uint32_t site) {
    return ledger->sites.items[site].op->opcode == OP_ATOMIC;
}

static bool ledger_knows(const Ledger *ledger, int array, const Cell *cell) {
    const int partial = ledger->sheets[array]->partial_launch;
    if (partial < 0)
        return true;
    if (!cell || !cell->writer || is_atomic(ledger, cell->write_site))
        return false;
    const int launch = ledger->stretches.items[cell->writer].launch;
    return launch > partial || (launch == partial && !ledger->coordinates[launch]);
}

static uint32_t running(const Ledger *ledger) {
    return (uint32_t)ledger->stretches.count - 1;
}

static bool is_of_this_launch(const Ledger *ledger, uint32_t stretch) {
    return ledger->stretches.items[stretch].launch == ledger->launch;
}

static bool races_with(const Ledger *ledger, uint32_t number) {
    const Stretch *earlier = &ledger->stretches.items[number];
    return is_of_this_launch(ledger, number) && earlier->program != ledger->stretches.items[running(ledger)].program &&
           !(earlier->is_released && ledger->has_acquired);
}

static uint32_t site_of(Ledger *ledger, const Op *op) {
    void **slot = map_slot(ledger->context, &ledger->site_numbers, (const void *)&op, sizeof(const Op *));
    if (!*slot) {
        *slot = context_copy(ledger->context, &ledger->sites.count, sizeof(int));
        VEC_PUSH(ledger->context, &ledger->sites, (Site){.op = op});
    }
    return (uint32_t)*(const int *)*slot;
}

static void note_reader(const Ledger *ledger, Cell *cell, uint32_t stretch, uint32_t site) {
    if (is_of_this_launch(ledger, cell->reader))
        return;
    cell->reader = stretch;
    cell->read_site = site;
}

/* Returns whether the bytes are known. */
static bool note_read(Ledger *ledger, const Spot *spot, Cell *cell, uint32_t site) {
    const bool is_plain = spot->op->opcode == OP_LOAD && !spot->op->attributes[ACCESS_VOLATILE];
    if (!ledger_knows(ledger, spot->array, cell))
        return false;
    const bool another_may_write = ledger->sampler.is_scattering && ledger->coordinates[ledger->launch];
    if (!cell->writer && !ledger->sheets[spot->array]->is_argument && !another_may_write) {
        found_unwritten_read(ledger, spot);
        ledger->has_read_unwritten = true;
    }
    if (!is_plain)
        return true;
    if (cell->has_changed && races_with(ledger, cell->writer))
        found_race(ledger, spot, cell->writer, cell->write_site);
    note_reader(ledger, cell, running(ledger), site);
    return true;
}

static void note_write(Ledger *ledger, const Spot *spot, Cell *cell, uint32_t site, bool changes) {
    const Sheet *sheet = ledger->sheets[spot->array];
    /* What has never been written is zero only here. */
    changes |= !cell->writer && !sheet->is_argument && sheet->partial_launch < 0;
    const bool both_atomic = cell->writer && is_atomic(ledger, site) && is_atomic(ledger, cell->write_site);
    if (changes && !both_atomic && races_with(ledger, cell->writer))
        found_race(ledger, spot, cell->writer, cell->write_site);
    else if (changes && races_with(ledger, cell->reader))
        found_race(ledger, spot, cell->reader, cell->read_site);
    /* A plain store still races with the atomics of other programs, as a read would, after one has taken its place. */
    if (is_atomic(ledger, site) && !both_atomic && is_of_this_launch(ledger, cell->writer))
        note_reader(ledger, cell, cell->writer, cell->write_site);
    /* So does one with later changes, after another program has stored the same value. */
    if (!changes && races_with(ledger, cell->writer))
        note_reader(ledger, cell, cell->writer, cell->write_site);
    const bool had_changed = is_of_this_launch(ledger, cell->writer) && cell->has_changed;
    cell->has_changed = changes || had_changed;
    cell->writer = running(ledger);
    cell->write_site = site;
}

static bool holds(InterpBuffer span, uint64_t address) {
    return span.begin <= address && address < span.end;
}

/* Points the spot to the next active element that lies in an array. The interpreter reports the others. */
static bool next_spot(const Ledger *ledger, const TileAccess *access, Spot *spot) {
    const Trial *trial = ledger->audit->trial;
    while (++spot->element < access->count) {
        if (!access->mask[spot->element])
            continue;
        spot->address = access->pointers[spot->element];
        if (spot->array < 0 || !holds(trial->arrays.items[spot->array].span, spot->address))
            spot->array = trial_array_at(trial, spot->address);
        if (spot->array >= 0 && trial->arrays.items[spot->array].span.end - spot->address >= (uint64_t)access->bytes)
            return true;
    }
    return false;
}

static InterpBuffer joined(InterpBuffer a, InterpBuffer b) {
    return (InterpBuffer){MIN(a.begin, b.begin), MAX(a.end, b.end)};
}

/* Of several that hold the kernel's argument, the longest that starts there, or else the first. */
int ledger_array_of(const Ledger *ledger, const Op *access) {
    const Trial *trial = ledger->audit->trial;
    const int base = ledger->facts[access->operands[0]->id].base;
    if (base == BASE_UNKNOWN)
        return -1;
    const uint64_t address = trial->launches.items[ledger->launch].launch.arguments[base];
    int found = trial_array_at(trial, address);
    for (int i = found + 1; found >= 0 && i < trial->arrays.count; i++) {
        const InterpBuffer span = trial->arrays.items[i].span, best = trial->arrays.items[found].span;
        if (span.begin == address && span.end > (best.begin == address ? best.end : address))
            found = i;
    }
    return found;
}

static Spot first_spot(const Ledger *ledger, const Op *op, const TileAccess *access) {
    return (Spot){op, running(ledger), -1, ledger_array_of(ledger, op), 0, access->bytes};
}

/* Whether an element strays from the buffers that its pointer came from, which the interpreter is about to report. */
static bool strays(const Ledger *ledger, const Op *op, const TileAccess *access) {
    const Trial *trial = ledger->audit->trial;
    const InterpLaunch *launch = &trial->launches.items[ledger->launch].launch;
    const int base = ledger->facts[op->operands[0]->id].base;
    InterpBuffer reach = {UINT64_MAX, 0};
    for (int b = 0; base != BASE_UNKNOWN && b < launch->buffer_count; b++)
        if (holds(launch->buffers[b], launch->arguments[base]))
            reach = joined(reach, launch->buffers[b]);
    for (int64_t i = 0; reach.end && i < access->count; i++)
        if (access->mask[i] && !holds(reach, access->pointers[i]))
            return true;
    return false;
}

static bool before_access(void *data, const Machine *machine, const Op *op) {
    Ledger *ledger = data;
    const TileAccess access = tile_access(machine, op);
    const uint32_t site = site_of(ledger, op);
    if (strays(ledger, op, &access))
        return true;
    for (Spot spot = first_spot(ledger, op, &access); next_spot(ledger, &access, &spot);) {
        Sheet *sheet = ledger->sheets[spot.array];
        const bool changes = op->opcode == OP_ATOMIC ||
                             (op->opcode == OP_STORE &&
                              access.values[spot.element] != scalar_read(access.element, host_memory(spot.address)));
        for (int at = 0; at < access.bytes; at += 1 << ledger->shift) {
            Cell *cell = touch_cell(ledger, spot.array, spot.address + (uint64_t)at);
            if (op->opcode != OP_STORE && !note_read(ledger, &spot, cell, site)) {
                ledger->is_partial = true;
                return false;
            }
            if (op->opcode != OP_LOAD)
                note_write(ledger, &spot, cell, site, changes);
        }
        sheet->was_read |= op->opcode != OP_STORE;
        sheet->last_site = op->opcode == OP_LOAD ? sheet->last_site : site;
    }
    return true;
}

/* Whether an atomic sum was finite before this element, and is not now. */
static bool overflows(const Machine *machine, const Op *op, int64_t element, Scalar left) {
    const Value *old = op->opcode == OP_ATOMIC && op->attributes[0] == ATOMIC_ADD ? op->results[0] : NULL;
    return old && !origins_is_finite(old->type.element, left) &&
           origins_is_finite(old->type.element, interp_elements(machine, old)[element]);
}

static void after_write(Ledger *ledger, const Machine *machine, const Op *op) {
    const TileAccess access = tile_access(machine, op);
    Origin *origin = &ledger->sites.items[site_of(ledger, op)].origin;
    for (Spot spot = first_spot(ledger, op, &access); next_spot(ledger, &access, &spot);) {
        const Scalar value = access.values[spot.element], left = scalar_read(access.element, host_memory(spot.address));
        if (op->opcode == OP_STORE && left != value)
            found_clash(ledger, &spot);
        if (origin->op || ledger->has_read_unwritten)
            continue;
        if (!origins_is_finite(access.element, value))
            *origin = origins_of(ledger->origins, op->operands[STORE_VALUE], spot.element);
        else if (overflows(machine, op, spot.element, left))
            *origin = (Origin){op, NULL, (int32_t)spot.element, running(ledger)};
    }
}

static Origin origin_in_memory(void *data, uint64_t address) {
    const Ledger *ledger = data;
    const int array = trial_array_at(ledger->audit->trial, address);
    const Cell *cell = array < 0 ? NULL : ledger_cell(ledger, array, address);
    return cell && cell->writer ? ledger->sites.items[cell->write_site].origin : (Origin){0};
}

static void start_stretch(Ledger *ledger, Stretch stretch) {
    VEC_PUSH(ledger->context, &ledger->stretches, stretch);
}

static void count_terms(Ledger *ledger, const Op *op) {
    const Type first = op->operands[0]->type;
    double *terms = &ledger->terms[op->results[0]->id];
    if (op->opcode == OP_ATOMIC)
        *terms = (double)ledger->sampler.total;
    else if (op->opcode == OP_ADD)
        ++*terms;
    else
        *terms += first.shape[op->opcode == OP_DOT ? first.rank - 1 : op->attributes[REDUCE_AXIS]];
    ledger->audit->longest_sum = MAX(ledger->audit->longest_sum, *terms);
}

static void at_fault(void *data, const InterpFault *fault) {
    Ledger *ledger = data;
    ledger->is_partial = true;
    /* It may wait for a program that was left out. */
    if (fault->op->opcode != OP_WHILE || !ledger->sampler.is_scattering)
        found_fault(ledger, fault, running(ledger));
}

/* Returns whether the program may go on. The interpreter itself notices only a loop that changes nothing. */
static bool charge(Ledger *ledger, const Op *op) {
    const double before = ledger->sampler.work;
    sampler_charge(&ledger->sampler, op);
    const Op *loop = op;
    while (loop && loop->opcode != OP_WHILE)
        loop = loop->parent->owner;
    if (!loop || ledger->sampler.limit == UINT64_MAX)
        return true;
    ledger->loop_work += MAX(ledger->sampler.work - before, least_loop_work);
    if (ledger->loop_work <= work_budget)
        return true;
    at_fault(ledger, &(InterpFault){.op = loop,
                                    .message = "this loop has not ended within the limit on a program's steps, and may "
                                               "never end; --programs all lifts the limit"});
    return false;
}

static bool after_op(void *data, const Machine *machine, const Op *op) {
    Ledger *ledger = data;
    origins_follow(ledger->origins, machine, op, running(ledger), origin_in_memory, ledger);
    if (op->opcode == OP_STORE || op->opcode == OP_ATOMIC)
        after_write(ledger, machine, op);
    const bool sums = op->opcode == OP_DOT || op->opcode == OP_ADD || op->opcode == OP_ATOMIC || op->region_count;
    if (sums && element_is_float(op->results[0]->type.element))
        count_terms(ledger, op);
    const bool is_volatile = op->opcode == OP_LOAD && op->attributes[ACCESS_VOLATILE];
    if (is_volatile || (op->opcode == OP_ATOMIC && ledger->uses[op->results[0]->id]))
        ledger->has_acquired = ledger->coordinates[ledger->launch] = true;
    if (op->opcode == OP_ATOMIC) {
        Stretch next = ledger->stretches.items[running(ledger)];
        ledger->stretches.items[running(ledger)].is_released = true;
        start_stretch(ledger, next);
    }
    return charge(ledger, op);
}

static bool next_program(void *data, uint32_t id[GRID_AXES]) {
    Ledger *ledger = data;
    const Launch *launch = &ledger->audit->trial->launches.items[ledger->launch];
    if (ledger->loop_work > work_budget || !sampler_next(&ledger->sampler, id))
        return false;
    start_stretch(ledger, (Stretch){ledger->launch, {id[0], id[1], id[2]}, running(ledger) + 1, false});
    VEC_PUSH(ledger->context, &ledger->audit->programs[ledger->launch], sampler_position(launch->launch.grid, id));
    memset(ledger->terms, 0, launch->kernel->value_count * sizeof(double));
    ledger->has_acquired = false;
    ledger->loop_work = 0;
    return true;
}

static void mark_partial(Op *op, void *data) {
    const Ledger *ledger = data;
    const Trial *trial = ledger->audit->trial;
    if (op->opcode != OP_STORE && op->opcode != OP_ATOMIC)
        return;
    const int target = ledger_array_of(ledger, op);
    for (int i = 0; i < trial->arrays.count; i++)
        if (target < 0 || i == target)
            ledger->sheets[i]->partial_launch = ledger->launch;
}

/* Returns the work that it took. */
static double audit_launch(Ledger *ledger, double budget, uint64_t limit) {
    Context *context = ledger->context;
    const Launch *launch = &ledger->audit->trial->launches.items[ledger->launch];
    ledger->sampler = sampler_create(launch, budget, limit, true);
    ledger->origins = origins_create(context, launch->kernel);
    ledger->site_numbers = (Map){0};
    ledger->terms = NEW_ARRAY(context, double, launch->kernel->value_count);
    ledger->uses = ir_count_uses(context, launch->kernel);
    ledger->facts = find_facts(context, launch->kernel);
    ledger->is_partial = false;
    ledger->loop_work = 0;
    trial_observe(context, launch, &(InterpObserver){next_program, before_access, after_op, at_fault, ledger});
    if (ledger->is_partial || ledger->sampler.taken < ledger->sampler.total)
        ir_walk(launch->kernel->body, mark_partial, ledger);
    return ledger->sampler.work;
}

static void narrow_granule(Op *op, void *shift) {
    if (!is_access(op))
        return;
    *(int *)shift = MIN(*(int *)shift, __builtin_ctz((unsigned)element_bytes(access_type(op).element)));
}

/* Gives one sheet to an array that has none, and to all that overlap it or each other. Arguments come first. */
static void share_sheet(Ledger *ledger, int first) {
    const Trial *trial = ledger->audit->trial;
    const Array *arrays = trial->arrays.items;
    Sheet *sheet = ledger->sheets[first] = NEW(ledger->context, Sheet);
    *sheet = (Sheet){arrays[first].span, .partial_launch = -1, .is_argument = arrays[first].is_argument};
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (int i = first + 1; i < trial->arrays.count; i++)
            if (!ledger->sheets[i] &&
                MAX(arrays[i].span.begin, sheet->span.begin) < MIN(arrays[i].span.end, sheet->span.end)) {
                ledger->sheets[i] = sheet;
                sheet->span = joined(sheet->span, arrays[i].span);
                has_grown = true;
            }
    }
    const uint64_t pages = ((sheet->span.end - sheet->span.begin) >> ledger->shift) / PAGE_CELLS + 1;
    sheet->pages = NEW_ARRAY(ledger->context, Cell *, pages);
}

static Ledger *create_ledger(Context *context, Audit *audit) {
    const Trial *trial = audit->trial;
    Ledger *ledger = NEW(context, Ledger);
    *ledger = (Ledger){.context = context,
                       .audit = audit,
                       .sheets = NEW_ARRAY(context, Sheet *, trial->arrays.count),
                       .shift = 3,
                       .coordinates = NEW_ARRAY(context, bool, trial->launches.count)};
    for (int i = 0; i < trial->launches.count; i++)
        ir_walk(trial->launches.items[i].kernel->body, narrow_granule, &ledger->shift);
    for (int i = 0; i < trial->arrays.count; i++)
        if (!ledger->sheets[i])
            share_sheet(ledger, i);
    start_stretch(ledger, (Stretch){.launch = -1});
    VEC_PUSH(context, &ledger->sites, (Site){0});
    return ledger;
}

Audit *audit_run(Context *context, Trial *trial, uint64_t limit) {
    Audit *audit = NEW(context, Audit);
    *audit = (Audit){.trial = trial,
                     .findings = scope_json(context, json_array()),
                     .programs = NEW_ARRAY(context, Programs, trial->launches.count)};
    Ledger *ledger = audit->ledger = create_ledger(context, audit);
    /* Later launches need the earlier ones whole, so each may take most of what is left. */
    double left = work_budget;
    for (; ledger->launch < trial->launches.count; ledger->launch++) {
        const double work =
            audit_launch(ledger, ledger->launch + 1 < trial->launches.count ? 0.75 * left : left, limit);
        left = MAX(left - work, 0);
    }
    find_in_outputs(ledger);
    return audit;
}

Cursor cursor_at(const Tensor *tensor, int64_t position) {
    Cursor cursor = {tensor, position, tensor_count(tensor), {0}, (uintptr_t)tensor->view.data};
    for (int axis = tensor->view.ndim - 1; axis >= 0 && cursor.count; axis--) {
        cursor.index[axis] = position % tensor->shape[axis];
        cursor.address +=
            (uint64_t)(cursor.index[axis] * tensor->strides[axis] * tile_dtype_bytes(tensor_dtype(tensor)));
        position /= tensor->shape[axis];
    }
    return cursor;
}

void cursor_advance(Cursor *cursor) {
    const Tensor *tensor = cursor->tensor;
    const int last = tensor->view.ndim - 1;
    cursor->position++;
    if (last >= 0 && ++cursor->index[last] < tensor->shape[last])
        cursor->address += (uint64_t)(tensor->strides[last] * ((tensor->view.dtype.bits + 7) / 8));
    else
        *cursor = cursor_at(tensor, cursor->position);
}

const bool *audit_known(Context *context, const Audit *audit, const Array *array) {
    const int owner = trial_array_at(audit->trial, array->span.begin);
    bool *known = NEW_ARRAY(context, bool, tensor_count(array->tensor));
    for (Cursor at = cursor_at(array->tensor, 0); at.position < at.count; cursor_advance(&at)) {
        const Cell *cell = ledger_cell(audit->ledger, owner, at.address);
        known[at.position] = ledger_knows(audit->ledger, owner, cell) &&
                             (audit->ledger->sheets[owner]->is_argument || (cell && cell->writer));
    }
    return known;
}

bool audit_has_written(const Audit *audit, const Array *array) {
    const int owner = trial_array_at(audit->trial, array->span.begin);
    return owner >= 0 && audit->ledger->sheets[owner]->last_site;
}

Writer audit_writer(const Audit *audit, const Array *array, int64_t position) {
    const Ledger *ledger = audit->ledger;
    const Cell *cell = ledger_cell(ledger, trial_array_at(audit->trial, array->span.begin),
                                   cursor_at(array->tensor, position).address);
    if (!cell || !cell->writer)
        return (Writer){0};
    const Stretch *stretch = &ledger->stretches.items[cell->writer];
    return (Writer){ledger->sites.items[cell->write_site].op,
                    stretch->launch,
                    {stretch->id[0], stretch->id[1], stretch->id[2]},
                    ledger->coordinates[stretch->launch]};
}
