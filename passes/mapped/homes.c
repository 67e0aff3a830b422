/* A tile is computed unless that would repeat real work. So a chain of elementwise operations runs inside the loop of
 * the store or reduction that reads it, and index arithmetic takes whatever layout each reader has.
 *
 * A load can be deferred to its readers too, if nothing is written in between that it might see. That fuses it into a
 * CPU's loop, sends a dot operand straight to shared memory, and lets a row that is too long for the registers be read
 * again in each loop over it. */
#include "passes/mapped/homes.h"

#include "ir/builder.h"
#include "passes/common/dots.h"
#include "passes/common/facts.h"
#include "passes/common/liveness.h"
#include "passes/mapped/layouts.h"

/* Costs count simple operations for each element. */
enum { SLOW_OPERATION = 8, WORTH_STORING = 8, LONGEST_CHAIN = 128 };

/* The ways in which a staged tile serves dots: as DOT_A, as DOT_B, or as either and in either order. */
enum { WAY_ANY = DOT_B + 1, WAYS };

/* How a tile is read, if it is left computed. */
typedef struct {
    const Op *reader; /* an operation that stands in its own place and reads it */
    bool several;     /* and there are others */
    bool computed_on; /* some reader does more than stage it for a dot */
    int uses;
    bool repeated;  /* a reader needs each element many times: it stretches the tile, or is in a deeper loop */
    bool scattered; /* a reader takes it in another order */
    bool displaced; /* a reader takes it at coordinates that it works out */
    int depth;      /* operations between it and a reader */
} Reading;

typedef struct {
    const Job *job;
    Function *function;
    Builder builder;
    int64_t spare_bytes; /* shared memory that no single dot needs */
    bool whole_rows;
    int *dot_uses[WAYS]; /* by id */
    Map hoisted;         /* staged operands */
    bool *data;
    int *costs;
    Reading *readings;
} Homes;

static bool in_deeper_loop(const Region *use, const Region *definition) {
    for (; use != definition; use = use->owner->parent)
        if (use->owner->opcode != OP_IF)
            return true;
    return false;
}

/* Whether the tile is computed, element by element, from the result of a dot that is held in fragments. */
static bool comes_from_fragments(const Homes *homes, const Value *tile, int *budget) {
    Value *sources[2];
    if (--*budget < 0 || !tile->type.rank)
        return false;
    if (flowing_into(tile, sources))
        return comes_from_fragments(homes, sources[1], budget);
    bool found = dot_is_open(homes->job, tile->op);
    for (int i = 0; !found && ir_is_elementwise(tile->op->opcode) && i < tile->op->operand_count; i++)
        found = comes_from_fragments(homes, tile->op->operands[i], budget);
    return found;
}

/* One dot's result is already arranged as the next one's A, if warps hold whole rows of both. */
static const Layout *layout_to_keep_a(const Homes *homes, const Op *dot) {
    const Job *job = homes->job;
    const Value *a = dot->operands[DOT_A];
    const MatrixShape *matrix = dot_matrix(job, dot);
    if (!dot_is_open(job, dot) || element_bytes(matrix->operands) != 2 ||
        (matrix->unit == UNIT_COLUMNS && matrix->n != matrix->k))
        return NULL;
    const WarpGrid grid = dot_warps(job, homes->function, dot, homes->whole_rows);
    const Layout *layout = layout_of_fragments(job->context, matrix, a->type, (WarpGrid){grid.rows, 1});
    if (dot_holds_a(job, dot))
        return layout;
    if (!comes_from_fragments(homes, a, &(int){LONGEST_CHAIN}))
        return NULL;
    return grid.columns == 1 && !layout_is_rolled(job->target, homes->function, layout) ? layout : NULL;
}

/* A matrix unit reads 16-bit elements in either order, so one staged tile serves for a tile and for its transpose. */
static Value *tile_to_stage(const Homes *homes, const Op *dot, int side, int *way) {
    Value *operand = dot->operands[side];
    const bool any_way = homes->job->target->box_copies && dot_is_open(homes->job, dot) &&
                         element_bytes(dot_staged_element(homes->job, dot)) == 2 && can_swizzle(operand->type, 0) &&
                         can_swizzle(operand->type, 1);
    *way = any_way ? WAY_ANY : side;
    return any_way && transpose_of(operand) ? transpose_of(operand) : operand;
}

static void count_dot_uses(Op *op, void *data) {
    const Homes *homes = data;
    for (int side = DOT_A, way; op->opcode == OP_DOT && side <= DOT_B; side++) {
        const Value *tile = tile_to_stage(homes, op, side, &way);
        homes->dot_uses[way][tile->id]++;
    }
}

static Value *stage(Homes *homes, const Op *dot, Value *tile, Op *before, const Layout *kept) {
    Builder *builder = &homes->builder;
    ir_build_before(builder, before);
    builder->location = dot->location;
    Value *staged = ir_unary(builder, OP_MOVE, ir_cast(builder, tile, dot_staged_element(homes->job, dot)));
    staged->home = kept ? HOME_REGISTERS : HOME_SHARED;
    staged->layout = kept;
    return staged;
}

/* The operation in the tile's own region that is, or holds, the dot. */
static Op *around(Op *dot, const Value *tile) {
    while (dot->parent != tile->region)
        dot = dot->parent->owner;
    return dot;
}

/* Puts A in registers ahead of the dot's loop, once for all the dots that take it so. */
static Value *hold(Homes *homes, Op *dot, const Layout *layout) {
    Value *a = dot->operands[DOT_A];
    const intptr_t key[] = {a->id, layout->axes[0].warps, dot_staged_element(homes->job, dot)};
    Value *held = map_find(&homes->hoisted, key, sizeof key);
    if (!held)
        held = *map_slot(homes->job->context, &homes->hoisted, key, sizeof key) =
            stage(homes, dot, a, around(dot, a), layout);
    return held;
}

/* If there is room to keep it, an operand is staged before any loop that does not change it, and once for all the dots
 * that read it in the same way. */
static Value *stage_operand(Homes *homes, Op *dot, int side) {
    Builder *builder = &homes->builder;
    Value *operand = dot->operands[side];
    const Layout *kept = side == DOT_A ? layout_to_keep_a(homes, dot) : NULL;
    if (kept && dot_holds_a(homes->job, dot))
        return hold(homes, dot, kept);
    int way;
    Value *tile = tile_to_stage(homes, dot, side, &way);
    const bool shared = homes->dot_uses[way][tile->id] > 1 && dot_matrix(homes->job, dot);
    if (kept || (!shared && !in_deeper_loop(dot->parent, operand->region)))
        return stage(homes, dot, operand, dot, kept);
    tile = shared ? tile : operand;
    const intptr_t key[] = {tile->id, way, dot_staged_element(homes->job, dot),
                            way == WAY_ANY ? 0 : (intptr_t)dot_matrix(homes->job, dot)};
    Value *staged = map_find(&homes->hoisted, key, sizeof key);
    if (!staged) {
        const int64_t bytes = dot_operand_bytes(homes->job, dot, side, dot_sizes(dot).k);
        if (bytes > homes->spare_bytes)
            return stage(homes, dot, operand, dot, NULL);
        homes->spare_bytes -= bytes;
        staged = *map_slot(builder->context, &homes->hoisted, key, sizeof key) =
            stage(homes, dot, tile, around(dot, tile), NULL);
    }
    ir_build_before(builder, dot);
    return tile == operand ? staged : ir_broadcast(builder, staged, operand->type, (const int[]){1, 0});
}

static void stage_operands(Op *op, void *homes) {
    if (op->opcode != OP_DOT)
        return;
    Value *a = stage_operand(homes, op, DOT_A);
    op->operands[DOT_B] = stage_operand(homes, op, DOT_B);
    op->operands[DOT_A] = a;
}

static bool is_pure_tile(const Op *op) {
    return is_deferred(op) && op->opcode != OP_LOAD;
}

static bool stretches(const Op *op) {
    return op->opcode == OP_BROADCAST && type_count(op->results[0]->type) > type_count(op->operands[0]->type);
}

static bool reorders(const Op *op) {
    for (int axis = 0, before = -1; op->opcode == OP_BROADCAST && axis < op->operands[0]->type.rank; axis++) {
        if (op->attributes[axis] >= 0 && op->attributes[axis] < before)
            return true;
        before = MAX(before, (int)op->attributes[axis]);
    }
    return op->opcode == OP_RESHAPE || op->opcode == OP_GATHER;
}

static int own_cost(const Op *op) {
    switch (op->opcode) {
    case OP_DIV:
    case OP_REM:
    case OP_EXP2:
    case OP_SQRT:
    case OP_RSQRT:
    case OP_GATHER: return SLOW_OPERATION;
    default: return ir_is_elementwise(op->opcode);
    }
}

static void weigh(Op *op, void *data) {
    Homes *homes = data;
    for (int r = 0; r < op->region_count; r++)
        for (int i = 0; i < op->regions[r]->parameters.count; i++) {
            Value *parameter = op->regions[r]->parameters.items[i];
            homes->data[parameter->id] = parameter->type.rank > 0;
            parameter->home = parameter->type.rank ? plain_home(homes->job->target) : HOME_COMPUTED;
        }
    for (int r = 0; r < op->result_count; r++) {
        const Value *result = op->results[r];
        homes->data[result->id] = result->type.rank && !is_pure_tile(op);
        if (!is_pure_tile(op))
            continue;
        int cost = own_cost(op);
        for (int i = 0; i < op->operand_count; i++) {
            homes->data[result->id] |= homes->data[op->operands[i]->id];
            cost += stretches(op) ? 0 : homes->costs[op->operands[i]->id];
        }
        homes->costs[result->id] = MIN(cost, WORTH_STORING);
    }
}

static bool is_oversized(const Homes *homes, const Value *tile) {
    const Function *function = homes->function;
    return function->threads > 1 &&
           exceeds_registers(homes->job->target, function, type_count(tile->type) / function->threads);
}

/* Whether the reader stores the tile with its runs along another axis. */
static bool is_transposed_by(const Op *reader, const Op *load) {
    return reader->opcode == OP_STORE && reader->attributes[ACCESS_RUN] && load->attributes[ACCESS_RUN] > 1 &&
           reader->attributes[ACCESS_AXIS] != load->attributes[ACCESS_AXIS];
}

static bool should_defer_load(const Homes *homes, const Op *load, Reading reading) {
    if (homes->job->options->level < OPTIMISE_VECTORS || load->attributes[ACCESS_VOLATILE] || !reading.reader)
        return false;
    if (is_oversized(homes, load->results[0]) ||
        (!reading.computed_on && (!reading.several || homes->job->target->async_copies)))
        return true;
    return homes->job->target->max_threads == 1 && !reading.repeated && !reading.scattered &&
           !is_transposed_by(reading.reader, load) && (!reading.several || load->attributes[ACCESS_RUN] > 1);
}

static bool should_store(const Homes *homes, const Op *op, Reading reading) {
    const Value *tile = op->results[0];
    /* A tile that is read both in place and displaced would double the code of all that it is computed from. */
    if (reading.depth > LONGEST_CHAIN ||
        (reading.displaced && reading.uses > 1 && homes->costs[tile->id] >= WORTH_STORING))
        return true;
    if (op->opcode == OP_LOAD)
        return !should_defer_load(homes, op, reading);
    if (homes->costs[tile->id] < WORTH_STORING || tile->type.element == ELEMENT_PTR || is_oversized(homes, tile) ||
        (is_view(op) && op->opcode != OP_GATHER))
        return false;
    /* In unrolled code, repeated index arithmetic is merged and hoisted later, and costs no layout. */
    if (!homes->data[tile->id])
        return homes->job->target->max_threads == 1 && reading.repeated;
    return reading.several || reading.repeated || reading.scattered;
}

static void note_reading(Homes *homes, const Op *op, const Value *operand) {
    Reading through = {.reader = op,
                       .computed_on =
                           op->opcode != OP_MOVE && (op->opcode != OP_DOT || homes->job->target->max_threads > 1)};
    if (is_deferred(op)) {
        through = homes->readings[op->results[0]->id];
        through.depth++;
    }
    Reading *reading = &homes->readings[operand->id];
    const bool by_parts = op->opcode == OP_SLICE;
    reading->several |= through.several || (reading->reader && reading->reader != through.reader);
    reading->reader = through.reader;
    reading->computed_on |= through.computed_on;
    reading->uses++;
    reading->displaced |=
        through.displaced || (is_view(op) && op->opcode != OP_BROADCAST && operand == op->operands[0]);
    reading->repeated |=
        through.repeated || stretches(op) || (!by_parts && in_deeper_loop(op->parent, operand->region));
    reading->scattered |= through.scattered || reorders(op);
    reading->depth = MAX(reading->depth, through.depth);
}

static void decide(Homes *homes, const Region *region) {
    IR_EACH_OP_BACKWARD (op, region) {
        for (int r = 0; r < op->region_count; r++)
            decide(homes, op->regions[r]);
        const bool stored = !is_deferred(op) || should_store(homes, op, homes->readings[op->results[0]->id]);
        for (int i = 0; stored && i < op->result_count; i++) {
            Value *result = op->results[i];
            const bool unread = op->opcode == OP_ATOMIC && !homes->readings[result->id].reader;
            if (result->type.rank && result->home == HOME_COMPUTED && !unread)
                result->home = plain_home(homes->job->target);
        }
        for (int i = 0; i < op->operand_count; i++)
            note_reading(homes, op, op->operands[i]);
    }
}

static void recall_unsafe_loads(Homes *homes) {
    Context *context = homes->job->context;
    const Fact *facts = find_facts(context, homes->function);
    const Liveness liveness = find_liveness(context, homes->function);
    for (int at = 0; at < liveness.positions.count; at++) {
        const Op *load = liveness.positions.items[at].op;
        if (load->opcode == OP_LOAD && is_deferred(load) &&
            load_may_change(homes->function, facts, &liveness, load, liveness.spans[load->results[0]->id]))
            load->results[0]->home = plain_home(homes->job->target);
    }
}

const bool *choose_homes(const Job *job, Function *function) {
    Context *context = job->context;
    const KernelSizes sizes = kernel_sizes(job, function);
    Homes homes = {job, function, ir_builder(context, function),
                   .spare_bytes = job->target->shared_bytes - function->shared_bytes - sizes.most_bytes,
                   .whole_rows = sizes.reduces_rows};
    for (int way = 0; way < WAYS; way++)
        homes.dot_uses[way] = NEW_ARRAY(context, int, function->value_count);
    ir_walk(function->body, count_dot_uses, &homes);
    /* A lone thread packs operands itself, straight from where they are. */
    if (job->target->max_threads > 1)
        ir_walk(function->body, stage_operands, &homes);
    remove_dead_code(context, function);
    homes.data = NEW_ARRAY(context, bool, function->value_count);
    homes.costs = NEW_ARRAY(context, int, function->value_count);
    homes.readings = NEW_ARRAY(context, Reading, function->value_count);
    ir_walk(function->body, weigh, &homes);
    decide(&homes, function->body);
    recall_unsafe_loads(&homes);
    return homes.data;
}
