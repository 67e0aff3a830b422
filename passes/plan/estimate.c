/* One pass through a region takes a time that is known when compiling: the longer of its products' and of its loads'
 * from cache, plus its waits. The plan multiplies by loop counts and by the rounds of programs over the cores, and
 * takes the time that the operands need to come from memory if that is longer. */
#include "passes/plan/estimate.h"

#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/mapped/squares.h"

enum {
    GUESSED_ITERATIONS = 16,
    GUESSED_DISTANCE = 1024,
    BYTES_IN_FLIGHT = 64 << 10,         /* for a core to keep its share of the memory busy */
    ELEMENT_BYTES_IN_FLIGHT = 32 << 10, /* of a core whose threads load single elements */
    MOST_RESIDENT = 8,
    PACKING_COST = 8,
    LOWEST_BLOCK = 4, /* the rows that a lone thread multiplies at once, at least */
    LINE_BYTES = 128,
    BURST_BYTES = 64,
    WITHOUT_MATRIX_UNIT = 8, /* how much slower a dot is then */
    /* Each step along K has a fixed cost, of so much more K. It is high if the threads must wait for each other. */
    STEP_COST = 32,
    SMALL_STEP_COST = 4,
};

/* How much faster than its share of the memory's speed one core can read. */
static const double core_headroom = 1.3;
static const double gather_cost = 2;
/* Where each of a CPU's threads has one program, none can make up for one that is late or slow. */
static const double one_round_cost = 1.125;
/* The part of a wait for memory that a reduction between two dots takes. */
static const double reduction_waits = 0.3;

/* On squares: the cost of rows shorter than a cache line, and the part of a wait that a lone block's barriers take. */
static const double short_row_cost = 1.25, barrier_waits = 0.2;

static double crowding(const Job *job, Function *kernel) {
    const Target *target = job->target;
    const KernelSizes sizes = kernel_sizes(job, kernel);
    if (!sizes.largest || target->max_threads == 1)
        return 1;
    /* Two dots with a reduction between them hold both results. */
    const Ops dots = find_ops(job->context, kernel->body, is_dot);
    const int at_once = MIN(dots.count, 1 + sizes.reduces);
    int64_t results = 0;
    for (int i = 0; i < at_once; i++)
        results += type_count(dots.items[dots.count - 1 - i]->results[0]->type);
    results = MAX(results, type_count(sizes.largest->results[0]->type));
    /* On squares, the results take no detour through shared memory, and an operand made of them takes none of it. */
    const bool squares = has_squares(&sizes);
    const double room = target->crews ? target->block_registers * 9.0 / 16
                        : squares
                            ? target->block_registers * (at_once > 1 ? 3.0 : 4.0) / 8
                            : MIN(target->block_registers / 4.0, target->max_threads * target->thread_registers / 2.0);
    /* In columns, what is reduced from rows takes many registers, and so does staging without patches. */
    const bool by_rows = at_once > 1 && sizes.open_matrix && sizes.open_matrix->unit == UNIT_COLUMNS;
    const double registers = (double)results / room * (!by_rows ? 1 : target->patches ? 4.0 / 3 : 2);
    return MAX(registers * registers, 1) * (sizes.most_bytes * (squares ? 1 : at_once) > target->shared_bytes ? 2 : 1);
}

bool estimate_fits(const Job *job, Function *kernel) {
    const Op *dot = kernel_sizes(job, kernel).largest;
    return crowding(job, kernel) == 1 && type_count(dot->results[0]->type) * kernel->resident_blocks <= RESIDENT_SUMS;
}

typedef struct {
    double products, product_ns, bytes;

    double k; /* of its longest dot */
    bool reduces;
} Pass;

/* A lone thread's work on each step along K, in multiplications. It packs each operand first. */
static double lone_work(double m, double n) {
    return m * n + PACKING_COST * (n + 2 * m);
}

static void add_dot(const Job *job, const Op *dot, Pass *pass) {
    const DotSizes sizes = dot_sizes(dot);
    const double products = (double)(sizes.batch * sizes.m * sizes.n * sizes.k);
    double speed = job->target->speeds.products * 2 / element_bytes(dot->operands[DOT_A]->type.element);
    if (job->target->crews && !dot_is_on_crews(job, dot))
        speed /= 2;
    if (job->target->matrix_count && !dot_matrix(job, dot))
        speed /= WITHOUT_MATRIX_UNIT;
    if (job->target->max_threads == 1)
        speed /= lone_work((double)sizes.m, (double)sizes.n) / (double)(sizes.m * sizes.n);
    pass->products += products;
    pass->product_ns += products / speed;
    pass->k = MAX(pass->k, (double)sizes.k);
}

static double row_cost(const Job *job, Type tile) {
    const bool on_squares = job->target->matrix_count && job->target->matrices->unit == UNIT_SQUARES;
    return on_squares && tile.rank == 2 && tile.shape[1] * element_bytes(tile.element) < LINE_BYTES ? short_row_cost
                                                                                                    : 1;
}

/* A copy engine moves a box for nothing, but threads must compute where the rows of a gather are. */
static double access_cost(const Job *job, Affines *affines, const Op *access) {
    const bool gathers = access_type(access).rank > 1 && !affine_of(affines, access->operands[0]).known;
    return job->target->box_copies && gathers ? gather_cost : row_cost(job, access_type(access));
}

/* Leaves out the loops within. */
static void add_region(const Job *job, Affines *affines, const Region *region, Pass *pass) {
    IR_EACH_OP (op, region) {
        if (is_load_or_store(op))
            pass->bytes += (double)(type_count(access_type(op)) * element_bytes(access_type(op).element)) *
                           access_cost(job, affines, op);

        pass->reduces |= op->opcode == OP_REDUCE;
        if (op->opcode == OP_DOT)
            add_dot(job, op, pass);
        for (int r = 0; op->opcode == OP_IF && r < op->region_count; r++)
            add_region(job, affines, op->regions[r], pass);
    }
}

static Pass pass_through(const Job *job, Affines *affines, const Region *region) {
    Pass pass = {0};
    add_region(job, affines, region, &pass);
    return pass;
}

/* Loads pass through the threads that multiply, and start only one step early. The core's blocks take turns. */
static double step_on_squares(const Speeds *speeds, Pass pass, int residents) {
    const double busy_ns = pass.product_ns + pass.bytes / speeds->cache_bytes;
    return MAX(residents * busy_ns, speeds->wait_ns) + (residents == 1 ? speeds->wait_ns * barrier_waits : 0);
}

/* A loop loads a dot's operands ahead of time, unless its blocks share a core, and waits for anything else. */
static double time_of(const Job *job, Function *kernel, Affines *affines, const Region *region) {
    const Speeds *speeds = &job->target->speeds;
    const Pass pass = pass_through(job, affines, region);
    const int sharing = MAX(kernel->resident_blocks, 1);
    const double busy_ns = MAX(pass.product_ns, pass.bytes / speeds->cache_bytes) * sharing;
    if (!pass.products || !region->owner)
        return busy_ns + (pass.bytes ? speeds->wait_ns : 0);
    const double waits =
        (pass.reduces ? reduction_waits : 0) + (sharing > 1 ? pass.bytes * sharing / ELEMENT_BYTES_IN_FLIGHT : 0);
    const KernelSizes sizes = kernel_sizes(job, kernel);
    if (has_squares(&sizes))
        return waits * speeds->wait_ns +
               step_on_squares(speeds, pass, squares_residents(job, &sizes)) * crowding(job, kernel);
    return waits * speeds->wait_ns +
           busy_ns *
               (1 + (job->target->crews || job->target->max_threads == 1 ? SMALL_STEP_COST : STEP_COST) / pass.k) *
               crowding(job, kernel);
}

double estimate_speed(const Job *job, Function *kernel) {
    Affines *affines = &(Affines){.context = job->context, .facts = find_facts(job->context, kernel)};
    const KernelSizes sizes = kernel_sizes(job, kernel);
    const Region *region = sizes.largest->parent;
    while (region->owner && region->owner->opcode == OP_IF)
        region = region->owner->parent;
    const Pass pass = pass_through(job, affines, region);
    return squares_residents(job, &sizes) * pass.products / time_of(job, kernel, affines, region);
}

/* A count is usually a distance divided by the step, and configs differ in their steps. */
static double guessed_iterations(const Op *loop) {
    const Op *op = loop->opcode == OP_FOR ? loop->operands[0]->op : NULL;
    while (op && (op->opcode == OP_CAST || op->opcode == OP_ADD || op->opcode == OP_SELECT))
        op = op->operands[op->opcode == OP_SELECT]->op;
    Scalar step;
    const bool steps =
        op && op->opcode == OP_DIV && ir_constant_of(op->operands[1], &step) && step >= GUESSED_ITERATIONS;
    return steps ? MAX(GUESSED_DISTANCE / (double)step, 1) : GUESSED_ITERATIONS;
}

Value *estimate_iterations(Sizes *sizes, const Op *loop) {
    Value *count = loop->opcode == OP_FOR ? typical_size(sizes, loop->operands[0]) : NULL;
    return count ? ir_binary_with(sizes->host, OP_MAX, count, 0) : size_number(sizes->host, guessed_iterations(loop));
}

Value *estimate_runs(Sizes *sizes, const Op *op) {
    Value *runs = size_number(sizes->host, 1);
    for (const Op *owner = op->parent->owner; owner; owner = owner->parent->owner)
        if (is_loop(owner))
            runs = ir_binary(sizes->host, OP_MUL, runs, estimate_iterations(sizes, owner));
    return runs;
}

static Value *add_loops(const Job *job, Sizes *sizes, const Region *region, Value *time) {
    IR_EACH_OP (op, region) {
        if (is_loop(op))
            time = ir_binary(sizes->host, OP_ADD, time, estimate_loop(job, sizes, op));
        for (int r = 0; op->opcode == OP_IF && r < op->region_count; r++)
            time = add_loops(job, sizes, op->regions[r], time);
    }
    return time;
}

/* How much of a store's tile along an axis is within its edge, in the mean, in whole units. */
static Value *mean_extent(const Job *job, Sizes *sizes, const Op *store, int axis) {
    Builder *host = sizes->host;
    const int unit = axis ? job->target->vector_bytes / 4 : LOWEST_BLOCK;
    Value *extent = size_number(host, access_type(store).shape[axis]);
    Sizes roughly = *sizes;
    Edge edge;
    if (find_edge(&roughly, access_mask(store), axis, &edge)) {
        Value *limit = ir_binary_with(host, OP_MAX, fixed_sum(&roughly, edge.limit), 1);
        Value *padded = size_times(host, size_divide_up(host, limit, size_number(host, unit)), unit);
        extent = ir_binary(host, OP_MIN, extent, ir_binary(host, OP_DIV, padded, size_divide_up(host, limit, extent)));
    }
    sizes->affines = roughly.affines;
    return extent;
}

/* A lone thread leaves out the rows and columns that it does not store. This is the share of its work that remains. */
static Value *share_within_edges(const Job *job, Sizes *sizes) {
    Builder *host = sizes->host;
    const Ops stores = find_ops(job->context, sizes->kernel->body, writes_memory);
    const Op *store = stores.count ? stores.items[stores.count - 1] : NULL;
    if (!store || store->opcode != OP_STORE || access_type(store).rank != 2)
        return size_number(host, 1);
    Value *m = mean_extent(job, sizes, store, 0);
    Value *n = mean_extent(job, sizes, store, 1);
    Value *packing =
        ir_binary(host, OP_ADD, size_times(host, m, lone_work(1, 0)), size_times(host, n, lone_work(0, 1)));
    return size_times(host, ir_binary(host, OP_ADD, ir_binary(host, OP_MUL, m, n), packing),
                      1 / lone_work(access_type(store).shape[0], access_type(store).shape[1]));
}

static Value *estimate_region(const Job *job, Sizes *sizes, const Region *region) {
    Value *time = size_number(sizes->host, time_of(job, sizes->kernel, &sizes->affines, region));
    if (job->target->max_threads == 1 && pass_through(job, &sizes->affines, region).products)
        time = ir_binary(sizes->host, OP_MUL, time, share_within_edges(job, sizes));
    return add_loops(job, sizes, region, time);
}

Value *estimate_loop(const Job *job, Sizes *sizes, const Op *loop) {
    return ir_binary(sizes->host, OP_MUL, estimate_iterations(sizes, loop),
                     estimate_region(job, sizes, loop->regions[loop->region_count - 1]));
}

/* Blocks crowd a core because their rows start anywhere, and such a row costs a burst of the memory more. */
static double straddling_cost(Sizes *sizes, const Op *load) {
    const Type tile = access_type(load);
    const Affine address = affine_of(&sizes->affines, load->operands[LOAD_POINTER]);
    int64_t step;
    if (sizes->kernel->resident_blocks < 2 || !address.known)
        return 1;
    const bool by_columns = affine_is_constant(affine_along(&sizes->affines, address, 0), &step);
    return 1 + (double)BURST_BYTES / (tile.shape[!by_columns] * element_bytes(tile.element));
}

/* Of the loads that have an edge along each axis. */
static Value *bytes_within_edges(const Job *job, Sizes *sizes) {
    Builder *host = sizes->host;
    Sizes roughly = *sizes;
    const Ops accesses = find_ops(job->context, sizes->kernel->body, is_access);
    Value *total = size_number(host, 0);
    for (int i = 0; i < accesses.count; i++) {
        const Op *load = accesses.items[i];
        if (load->opcode != OP_LOAD || load->results[0]->type.rank != 2)
            continue;
        Edge edges[2];
        if (!find_edge(&roughly, access_mask(load), 0, &edges[0]) ||
            !find_edge(&roughly, access_mask(load), 1, &edges[1]))
            continue;
        Value *elements =
            ir_binary(host, OP_MUL, fixed_sum(&roughly, edges[0].limit), fixed_sum(&roughly, edges[1].limit));
        const Type tile = access_type(load);
        total =
            ir_binary(host, OP_ADD, total,
                      size_times(host, elements,
                                 element_bytes(tile.element) * row_cost(job, tile) * straddling_cost(&roughly, load)));
    }
    sizes->affines = roughly.affines;
    /* A lone block on squares asks for nothing while it meets. */
    const KernelSizes kernel = kernel_sizes(job, sizes->kernel);
    return has_squares(&kernel) && squares_residents(job, &kernel) == 1 ? size_times(host, total, 1 + barrier_waits)
                                                                        : total;
}

static int resident_programs(const Job *job, Function *kernel, Affines *affines) {
    const Ops loops = find_ops(job->context, kernel->body, is_loop);
    const KernelSizes sizes = kernel_sizes(job, kernel);
    if (job->target->max_threads == 1 || sizes.count)
        return MAX(kernel->resident_blocks, squares_residents(job, &sizes));
    double bytes = MAX(pass_through(job, affines, kernel->body).bytes, 1);
    for (int i = 0; i < loops.count; i++)
        bytes = MAX(bytes, pass_through(job, affines, loops.items[i]->regions[0]).bytes);
    return (int)MIN(MAX(BYTES_IN_FLIGHT / bytes, 1), MOST_RESIDENT);
}

static bool is_uneven(const Job *job, Function *kernel) {
    const Ops loops = find_ops(job->context, kernel->body, is_loop);
    return loops.count && (loops.items[0]->opcode == OP_WHILE || !is_fixed(loops.items[0]->operands[0]));
}

/* Programs that share a GPU's core hide each other's waits, but not their arithmetic. */
static Value *arithmetic_ns(const Job *job, Sizes *sizes) {
    Builder *host = sizes->host;
    Value *total = size_number(host, 0);
    if (job->target->max_threads == 1 || kernel_sizes(job, sizes->kernel).count)
        return total;
    const Ops loops = find_ops(job->context, sizes->kernel->body, is_loop);
    for (int i = 0; i < loops.count; i++) {
        const Region *body = loops.items[i]->regions[loops.items[i]->region_count - 1];
        double operations = 0;
        IR_EACH_OP (op, body)
            operations +=
                ir_is_elementwise(op->opcode) && op->opcode != OP_OFFSET ? (double)type_count(op->results[0]->type) : 0;
        total = ir_binary(host, OP_ADD, total, size_times(host, estimate_runs(sizes, body->last), operations));
    }
    return size_times(host, ir_binary(host, OP_MUL, total, program_total(sizes)),
                      1 / (job->target->speeds.operations * job->target->cores));
}

Estimate estimate_launch(const Job *job, Sizes *sizes) {
    return (Estimate){program_total(sizes),
                      job->target->cores * resident_programs(job, sizes->kernel, &sizes->affines),
                      estimate_region(job, sizes, sizes->kernel->body),
                      bytes_within_edges(job, sizes),
                      arithmetic_ns(job, sizes),
                      is_uneven(job, sizes->kernel)};
}

Value *estimate_time(const Job *job, Builder *host, Estimate estimate) {
    const Speeds *speeds = &job->target->speeds;
    Value *rounds = size_divide_up(host, estimate.programs, size_number(host, estimate.slots));
    if (estimate.uneven) /* the last to finish may be twice the usual length, and have started late */
        rounds = ir_binary_with(
            host, OP_ADD, ir_binary_with(host, OP_MAX, size_times(host, estimate.programs, 1.0 / estimate.slots), 1),
            1);
    if (job->target->max_threads == 1) {
        Value *taken = ir_binary_with(host, OP_MIN, size_times(host, estimate.programs, 1.0 / estimate.slots), 1);
        rounds = ir_binary(host, OP_MAX, rounds, size_times(host, taken, one_round_cost));
    }
    Value *busy = ir_binary(host, OP_MAX, ir_binary(host, OP_MUL, rounds, estimate.program_ns), estimate.work_ns);
    Value *speed = ir_binary(host, OP_MIN,
                             size_times(host, estimate.programs, core_headroom * speeds->memory_bytes / estimate.slots),
                             size_number(host, speeds->memory_bytes));
    Value *reading = ir_binary(host, OP_DIV, estimate.bytes, speed);
    /* The two overlap, but not fully. */
    return ir_binary(host, OP_ADD, ir_binary(host, OP_MAX, busy, reading),
                     size_times(host, ir_binary(host, OP_MIN, busy, reading), 0.125));
}
