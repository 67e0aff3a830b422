/* Loads, stores, atomics and asynchronous copies of device memory.
 *
 * A chunk is cut into the runs that raising found. A run that is whole and unmasked is one vector access. One that is
 * not whole, or partly masked, is one masked access if the target has those. Otherwise it goes element by element: in
 * a real loop, to keep the code small, unless every row has such runs. */
#include "passes/common/dots.h"
#include "passes/common/runs.h"
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"

enum { DEEPEST_MASK = 6, MOST_KEPT_CHUNKS = 16, MOST_CHUNKS_AWAITED = 32 };

static int run_in(const Op *access, const At *at) {
    const bool along = access->attributes[ACCESS_RUN] && access->attributes[ACCESS_AXIS] == at_vector_axis(at);
    return along ? MIN((int)access->attributes[ACCESS_RUN], at_width(at)) : 1;
}

/* One run of an access. */
typedef struct {
    Value *address;
    Value *as_vector; /* it can be moved as one vector */
    Value *skipped;   /* if it cannot: all of it is masked off */
    int64_t align;
    Value *whole, *mask; /* if the target can move it under this vector mask wherever it is whole; else NULL */
} Run;

/* Moves into *all the conditions that the whole vector shares. Returns the others, or NULL if there are none. */
static Value *without_splats(Builder *builder, Value *mask, Value **all, int depth) {
    if (ir_splat_of(mask)) {
        *all = ir_binary(builder, OP_AND, *all, ir_splat_of(mask));
        return NULL;
    }
    if (!depth || !ir_made_by(mask, OP_AND))
        return mask;
    Value *left = without_splats(builder, mask->op->operands[0], all, depth - 1);
    Value *right = without_splats(builder, mask->op->operands[1], all, depth - 1);
    return left && right ? ir_binary(builder, OP_AND, left, right) : left ? left : right;
}

static Run examine(Lanes *lanes, const Op *access, const At *at) {
    Builder *builder = lanes->builder;
    const int width = at_width(at);
    const int bytes = element_bytes(access_type(access).element);
    const At first = at_part(lanes, at, ir_i32(builder, 0), 1);
    Value *address = lanes_read(lanes, access->operands[0], &first);
    if (width == 1)
        return (Run){address, lanes_read(lanes, access_mask(access), at), ir_bool(builder, true), .align = bytes};
    Value *whole = lanes_read(lanes, access->operands[ACCESS_WHOLE], &first);
    Run run = {address, .skipped = whole, .align = MIN(access->attributes[ACCESS_ALIGN], (int64_t)width * bytes)};
    if (access->attributes[ACCESS_UNIFORM]) {
        run.as_vector = ir_binary(builder, OP_AND, whole, lanes_read(lanes, access_mask(access), &first));
        return run;
    }
    Value *mask = lanes_read(lanes, access_mask(access), at);
    Value *all = ir_bool(builder, true);
    Value *rest = lanes->alone ? without_splats(builder, mask, &all, DEEPEST_MASK) : mask;
    run.as_vector = ir_binary(builder, OP_AND, whole, all);
    run.skipped = ir_not(builder, all);
    if (!rest) {
        run.skipped = ir_binary(builder, OP_OR, whole, run.skipped);
        return run;
    }
    if (lanes->job->target->masked_vectors) {
        run.whole = whole;
        run.mask = rest;
    }
    /* A masked read costs less than finding out that it is not needed. */
    if (run.mask && access->opcode == OP_LOAD) {
        run.as_vector = ir_bool(builder, false);
        return run;
    }
    Value *every = ir_value(builder, OP_FOLD, whole->type, OPERANDS(rest), ATTRIBUTES(OP_AND));
    Value *any = ir_value(builder, OP_FOLD, whole->type, OPERANDS(rest), ATTRIBUTES(OP_OR));
    run.as_vector = ir_binary(builder, OP_AND, run.as_vector, every);
    run.skipped = ir_binary(builder, OP_OR, run.skipped, ir_not(builder, any));
    return run;
}

/* `for (Loop each = each_element(...); loop_next(&each);)` with at_part(at, each.index, 1). */
static Loop each_element(Lanes *lanes, const At *at, bool rare, Value **carried) {
    const bool rolled = rare || lanes->job->target->vector_arithmetic;
    return (Loop){lanes, at_width(at), rolled, carried != NULL, carried, .rare = rare};
}

Value *lanes_insert(Lanes *lanes, Value *vector, Value *index, Value *element) {
    if (!vector->type.rank)
        return element;
    /* A register has no instruction for inserting at a computed place. */
    if (lanes->job->target->vector_arithmetic)
        return ir_ternary(lanes->builder, OP_SELECT,
                          ir_binary(lanes->builder, OP_EQ, ir_iota(lanes->builder, vector->type.shape[0]), index),
                          element, vector);
    return ir_value(lanes->builder, OP_INSERT, vector->type, OPERANDS(vector, index, element), NULL);
}

static Value *zeros(Lanes *lanes, Element element, const At *at) {
    return ir_splat(lanes->builder, ir_integer(lanes->builder, element, 0), type_vector(element, at_width(at)));
}

static Value *load_run(Lanes *lanes, const Op *load, const At *at);

static Value *load_elements(Lanes *lanes, const Op *load, const At *at) {
    Value *vector = zeros(lanes, load->results[0]->type.element, at);
    for (Loop each = each_element(lanes, at, !lanes->mapped->tests_alignment, &vector); loop_next(&each);) {
        const At one = at_part(lanes, at, each.index, 1);
        vector = lanes_insert(lanes, vector, each.index, load_run(lanes, load, &one));
    }
    return vector;
}

static Value *load_partly(Lanes *lanes, const Op *load, const At *at, const Run *run, Value *other) {
    Builder *builder = lanes->builder;
    if (!run->mask)
        return load_elements(lanes, load, at);
    Op *whole = ir_if(builder, run->whole);
    Value *value = ir_value(builder, OP_READ, other->type, OPERANDS(run->address, run->mask), ATTRIBUTES(run->align));
    ir_else(builder, whole, OPERANDS(ir_ternary(builder, OP_SELECT, run->mask, value, other)));
    value = load_elements(lanes, load, at);
    ir_end(builder, whole, 1, &value);
    return whole->results[0];
}

/* Opens an `if` that reads the run as a vector where it can, and leaves the cursor in its second region. */
static Op *load_as_vector(Lanes *lanes, const Op *load, const Run *run, Type type) {
    Op *fast = ir_if(lanes->builder, run->as_vector);
    Value *value = ir_value(lanes->builder, OP_READ, type, OPERANDS(run->address),
                            ATTRIBUTES(run->align, lanes->orders_memory, load->attributes[ACCESS_VOLATILE]));
    if (type.rank ||
        (load->results[0]->layout ? layout_vector(load->results[0]->layout) == 1 : !load->results[0]->type.rank))
        prefetch_later(lanes, load, run->address);
    ir_else(lanes->builder, fast, 1, &value);
    return fast;
}

static Value *load_run(Lanes *lanes, const Op *load, const At *at) {
    Builder *builder = lanes->builder;
    const Run run = examine(lanes, load, at);
    Value *other = lanes_read(lanes, load->operands[LOAD_OTHER], at);
    if (ir_is_integer(run.as_vector, 0) && ir_is_integer(run.skipped, 1))
        return other;
    Op *fast = load_as_vector(lanes, load, &run, other->type);
    if (!ir_is_integer(run.skipped, 1)) {
        Op *skip = ir_if(builder, run.skipped);
        ir_else(builder, skip, 1, &other);
        Value *value = load_partly(lanes, load, at, &run, other);
        ir_end(builder, skip, 1, &value);
        other = skip->results[0];
    }
    ir_end(builder, fast, 1, &other);
    return fast->results[0];
}

bool has_broken_runs(const Lanes *lanes, const Op *op) {
    if (op->opcode != OP_LOAD || op->results[0]->home != HOME_REGISTERS || op->attributes[ACCESS_RUN] < 2)
        return false;
    const Layout *layout = op->results[0]->layout;
    const int vector = layout->axes[op->attributes[ACCESS_AXIS]].vector;
    return vector > 1 && vector <= op->attributes[ACCESS_RUN] && layout_chunks(layout) > 1 &&
           !lanes_rolled(lanes, layout) &&
           !(op->attributes[ACCESS_UNIFORM] && ir_is_integer(op->operands[ACCESS_WHOLE], 1));
}

static Op *if_broken(Builder *builder, const Run *run) {
    return ir_if(builder, ir_not(builder, ir_binary(builder, OP_OR, run->as_vector, run->skipped)));
}

/* Where each row may have a broken run, the cache is asked for those too. */
void load_whole_runs_first(Lanes *lanes, const Op *load) {
    Builder *builder = lanes->builder;
    const Value *tile = load->results[0];
    lanes_reserve(lanes, tile);
    for (Walk walk = walk_over(lanes, tile->layout, tile->type, -1); walk_next(&walk);) {
        const Run run = examine(lanes, load, &walk.at);
        Value *other = lanes_read(lanes, load->operands[LOAD_OTHER], &walk.at);
        Op *fast = load_as_vector(lanes, load, &run, other->type);
        ir_end(builder, fast, 1, &other);
        lanes_write(lanes, tile, &walk.at, fast->results[0]);
        if (lanes->job->target->prefetches && tile->type.rank > 1) {
            Op *broken = if_broken(builder, &run);
            ir_op(builder, OP_PREFETCH, OPERANDS(run.address));
            ir_end(builder, broken, 0, NULL);
        }
    }
    for (Walk walk = walk_over(lanes, tile->layout, tile->type, -1); walk_next(&walk);) {
        const Run run = examine(lanes, load, &walk.at);
        Op *broken = if_broken(builder, &run);
        lanes_write(lanes, tile, &walk.at, load_elements(lanes, load, &walk.at));
        ir_end(builder, broken, 0, NULL);
    }
}

Value *load_chunk(Lanes *lanes, const Op *load, const At *at) {
    const int run = run_in(load, at);
    const int count = at_width(at) / run;
    if (count > 1 && run == 1 && lanes->job->target->vector_arithmetic) {
        if (lanes->job->options->level < OPTIMISE_SCHEDULES || load->attributes[ACCESS_VOLATILE])
            return load_elements(lanes, load, at);
        if (!ir_is_integer(lanes_read(lanes, access_mask(load), at), 1))
            return load_scattered(lanes, load, at);
    }
    Value **parts = NEW_ARRAY(lanes->builder->context, Value *, count);
    for (int i = 0; i < count; i++) {
        const At part = count == 1 ? *at : at_part(lanes, at, ir_i32(lanes->builder, (int64_t)i * run), run);
        parts[i] = load_run(lanes, load, &part);
    }
    return lanes_join(lanes, count, parts);
}

static void store_elements(Lanes *lanes, const Op *store, const At *at, Value *value, Value *owns, bool rare) {
    for (Loop each = each_element(lanes, at, rare, NULL); loop_next(&each);) {
        const At one = at_part(lanes, at, each.index, 1);
        store_run(lanes, store, &one, lanes_extract(lanes, value, each.index), owns);
    }
}

void store_run(Lanes *lanes, const Op *store, const At *at, Value *value, Value *owns) {
    Builder *builder = lanes->builder;
    const Run run = examine(lanes, store, at);
    Op *fast = ir_if(builder, ir_binary(builder, OP_AND, run.as_vector, owns));
    Op *streamed = stream_vector(lanes, run.address, value);
    Op *write = ir_op(builder, OP_WRITE, OPERANDS(run.address, value));
    write->attributes[MEMORY_ALIGN] = run.align;
    write->attributes[MEMORY_COHERENT] = lanes->orders_memory;
    if (streamed)
        ir_end(builder, streamed, 0, NULL);
    ir_else(builder, fast, 0, NULL);
    if (!ir_is_integer(run.skipped, 1)) {
        Op *slow = ir_if(builder, ir_binary(builder, OP_AND, ir_not(builder, run.skipped), owns));
        Op *whole = run.mask ? ir_if(builder, run.whole) : NULL;
        if (whole) {
            ir_op(builder, OP_WRITE, OPERANDS(run.address, value, run.mask))->attributes[MEMORY_ALIGN] = run.align;
            ir_else(builder, whole, 0, NULL);
        }
        store_elements(lanes, store, at, value, ir_bool(builder, true), !lanes->mapped->tests_alignment);
        if (whole)
            ir_end(builder, whole, 0, NULL);
        ir_end(builder, slow, 0, NULL);
    }
    ir_end(builder, fast, 0, NULL);
}

Value *may_store(Lanes *lanes, const Layout *layout, const At *at) {
    Value *owns = owns_chunk(lanes, layout, at);
    return lanes->stores ? ir_binary(lanes->builder, OP_AND, owns, lanes->stores) : owns;
}

void lower_store(Lanes *lanes, const Op *store) {
    Walk walk = walk_over(lanes, store->layout, access_type(store), -1);
    walk_serves(&walk, store);
    const Staging staging = plan_staging(lanes, store);
    while (walk_next(&walk)) {
        const At *at = &walk.at;
        Value *value = lanes_read(lanes, store->operands[STORE_VALUE], at);
        Value *owns = may_store(lanes, store->layout, at);
        Op *staged = stage_chunk(lanes, &staging, &walk, value);
        const int run = run_in(store, at);
        if (run == 1)
            store_elements(lanes, store, at, value, owns, false);
        for (int first = 0; run > 1 && first < at_width(at); first += run) {
            Value *offset = ir_i32(lanes->builder, first);
            const At part = at_part(lanes, at, offset, run);
            store_run(lanes, store, &part, lanes_part(lanes, value, offset, run), owns);
        }
        if (staged)
            ir_end(lanes->builder, staged, 0, NULL);
    }
    write_staged(lanes, &staging, walk.type.element);
}

static Value *update(Lanes *lanes, const Op *atomic, const At *at, Value *owns) {
    Builder *builder = lanes->builder;
    const bool compares = atomic->operand_count > ATOMIC_EXPECTED;
    Value *operands[] = {lanes_read(lanes, atomic->operands[STORE_POINTER], at),
                         lanes_read(lanes, atomic->operands[STORE_VALUE], at),
                         compares ? lanes_read(lanes, atomic->operands[ATOMIC_EXPECTED], at) : NULL};
    Value *nothing = zeros(lanes, operands[1]->type.element, at);
    Op *branch = ir_if(builder, ir_binary(builder, OP_AND, lanes_read(lanes, atomic->operands[STORE_MASK], at), owns));
    Value *old = ir_value(builder, OP_UPDATE, nothing->type, 2 + compares, operands, atomic->attributes);
    ir_else(builder, branch, 1, &old);
    ir_end(builder, branch, 1, &nothing);
    return branch->results[0];
}

void lower_atomic(Lanes *lanes, const Op *atomic) {
    const Value *result = atomic->results[0];
    lanes_reserve(lanes, result);
    prefetch_updated(lanes, atomic);
    Walk walk = walk_over(lanes, atomic->layout, result->type, -1);
    while (walk_next(&walk)) {
        Value *owns = owns_chunk(lanes, atomic->layout, &walk.at);
        Op *in_runs = add_in_runs(lanes, atomic, &walk.at);
        Value *old = zeros(lanes, result->type.element, &walk.at);
        for (Loop each = each_element(lanes, &walk.at, false, &old); loop_next(&each);) {
            const At one = at_part(lanes, &walk.at, each.index, 1);
            old = lanes_insert(lanes, old, each.index, update(lanes, atomic, &one, owns));
        }
        lanes_write(lanes, result, &walk.at, old);
        if (in_runs)
            ir_end(lanes->builder, in_runs, 0, NULL);
    }
}

/* Lets `tile` stand for the slot that a copy or an await names. */
static void turn_ring(Lanes *lanes, const Op *op, const Value *tile) {
    const Placement *placement = op->operands[1]->placement;
    Value *slot = rewrite_get(&lanes->scalars, op->operands[2]);
    lanes->storage[tile->id] = ir_offset(lanes->builder, placement_memory(lanes, placement), slot, placement->bytes);
}

/* The load that the chunk is a run of, if the copy engine can move that run into the ring; with its coordinates. */
static const Op *copyable_load(Lanes *lanes, const Value *view, const Value *ring, const At *at, At *source) {
    const Op *op = view->op;
    *source = *at;
    for (; op->opcode != OP_LOAD; op = op->operands[0]->op) {
        if (op->opcode == OP_SLICE && !keeps_vector(lanes, op, source))
            return NULL;
        *source = at_source_of(lanes, op, source);
    }
    Scalar other;
    const int width = at_width(at);
    const bool copyable = width > 1 && run_in(op, source) == width && is_consecutive(ring, at) &&
                          width * element_bytes(ring->type.element) >= SMALLEST_COPY_BYTES &&
                          !ring->placement->in_scratch && ir_constant_of(op->operands[LOAD_OTHER], &other) &&
                          other == 0;
    return copyable ? op : NULL;
}

static void copy_chunk(Lanes *lanes, Value *view, const Value *ring, const At *at) {
    Builder *builder = lanes->builder;
    At source;
    const Op *load = copyable_load(lanes, view, ring, at, &source);
    Op *branch = NULL;
    if (load) {
        const Run run = examine(lanes, load, &source);
        branch = ir_if(builder, ir_binary(builder, OP_OR, run.as_vector, run.skipped));
        Op *owner = ir_if(builder, owns_chunk(lanes, ring->layout, at));
        ir_op(builder, OP_COPY_START, OPERANDS(shared_address(lanes, ring, at), run.address, run.as_vector))
            ->attributes[0] = (int64_t)at_width(at) * element_bytes(ring->type.element);
        ir_end(builder, owner, 0, NULL);
        ir_else(builder, branch, 0, NULL);
    }
    lanes_write(lanes, ring, at, lanes_read(lanes, view, at));
    if (branch)
        ir_end(builder, branch, 0, NULL);
}

/* Chunks that pass through registers go in batches, as many as a thread can wait for at once. */
static void copy_in_batches(Lanes *lanes, Value *source, const Value *tile) {
    Builder *builder = lanes->builder;
    const int slow = layout_fast_axis(tile->layout) == 0;
    const AxisLayout *axis = &tile->layout->axes[slow];
    int batch = (int)MAX(MOST_CHUNKS_AWAITED * axis->repeats / layout_chunks(tile->layout), 1);
    while (axis->repeats % batch)
        batch--;
    for (Loop batches = {lanes, axis->repeats / batch, .rolled = true, .rare = true}; loop_next(&batches);) {
        for (Loop each = {lanes, .count = batch}; loop_next(&each);) {
            Value *repeat =
                ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, batches.index, batch), each.index);
            for (Walk walk = walk_over(lanes, tile->layout, tile->type, slow); walk_next(&walk);) {
                walk.at.axes[slow] = coordinate_in(lanes, axis, tile->type.shape[slow], repeat);
                copy_chunk(lanes, source, tile, &walk.at);
            }
        }
    }
}

void copy_tile(Lanes *lanes, Value *source, const Value *tile) {
    const int64_t chunks = layout_chunks(tile->layout);
    lanes->builder->location = source->op->location;
    const Op *load = load_behind(source);
    /* Chunks that may have to go element by element are too large to keep anything for. */
    lanes->writes_out = chunks <= MOST_KEPT_CHUNKS && load->attributes[ACCESS_UNIFORM] &&
                        ir_is_integer(load->operands[ACCESS_WHOLE], 1);
    lanes->copies = tile->type.rank == 2;
    if (chunks > MOST_CHUNKS_AWAITED && lanes->copies)
        copy_in_batches(lanes, source, tile);
    else
        for (Walk walk = walk_over(lanes, tile->layout, tile->type, -1); walk_next(&walk);)
            copy_chunk(lanes, source, tile, &walk.at);
    lanes->writes_out = lanes->copies = false;
}

bool stages_in_batches(const Lanes *lanes, const Op *op) {
    const Value *tile = op->results[0];
    return op->opcode == OP_MOVE && tile->home == HOME_SHARED && tile->type.rank == 2 && !lanes->alone &&
           load_behind(op->operands[0]) && layout_vector(tile->layout) == 1 &&
           layout_chunks(tile->layout) > MOST_CHUNKS_AWAITED;
}

void lower_copy(Lanes *lanes, const Op *copy) {
    const Value *token = copy->results[0];
    lanes_reserve(lanes, token);
    if (copy->attributes[COPY_HELD]) {
        (reads_box_in_runs(lanes, token, copy->operands[0]) ? fill_from_box : lanes_fill)(lanes, token,
                                                                                          copy->operands[0]);
        return;
    }
    turn_ring(lanes, copy, copy->operands[1]);
    copy_tile(lanes, copy->operands[0], copy->operands[1]);
    ir_op(lanes->builder, OP_COPY_COMMIT, 0, NULL);
}

void lower_await(Lanes *lanes, const Op *await) {
    turn_ring(lanes, await, await->results[0]);
    if (lanes->job->target->async_copies)
        ir_op(lanes->builder, OP_COPY_WAIT, 0, NULL)->attributes[0] = await->attributes[0];
    else
        lanes_fill(lanes, await->results[0], await->operands[0]);
}
