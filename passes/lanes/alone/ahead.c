/* Prefetching. A program first waits for its loads, then computes, and then stores, so memory and arithmetic would take
 * turns. Instead the loop with the most arithmetic asks for the rows that the next iteration, or the next program, will
 * load. Their addresses come from evaluating the kernel's own scalars for that moment. */
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/lanes/alone/alone.h"
#include "passes/mapped/layouts.h"

/* Small tiles are asked for several programs early. */
enum { LEAST_DISTANCE_BYTES = 2048, DEEPEST_SCALAR = 64, SLOW_OPERATION = 8 };
/* The processor follows a longer row by itself. */
enum { MOST_GATHERED_BYTES = 64 << 10, LONGEST_GATHERED_ROW_BYTES = 512 };

Value *later_program(Lanes *lanes, int64_t count) {
    Builder *builder = lanes->builder;
    Value *id = lanes_source(lanes, OP_PROGRAM_ID);
    Value *left = ir_binary(builder, OP_SUB, lanes_source(lanes, OP_PROGRAM_COUNT), id);
    return ir_binary(builder, OP_ADD, id,
                     ir_binary_with(builder, OP_MIN, ir_binary_with(builder, OP_ADD, left, -1), count));
}

typedef struct {
    Value *value; /* NULL if there is no telling */
    bool moved;
    bool guessed; /* it rests on memory, or on a value that is only taken to stay as it is */
} Foreseen;

static Foreseen foresee(Moment *moment, Value *scalar, int depth);

/* An index that every program loads can be loaded early, if its address is certain. */
static bool can_load_early(const Op *op) {
    return op->opcode == OP_LOAD && !op->parent->owner && ir_is_integer(op->operands[LOAD_MASK], 1) &&
           !op->attributes[ACCESS_VOLATILE];
}

static Foreseen foresee_operation(Moment *moment, Value *scalar, int depth) {
    Lanes *lanes = moment->lanes;
    const Op *op = scalar->op;
    Foreseen result = {0};
    Value *operands[3] = {0};
    if (depth > DEEPEST_SCALAR || (!ir_is_elementwise(op->opcode) && !can_load_early(op)))
        return (Foreseen){.guessed = true};
    for (int i = 0; i < (op->opcode == OP_LOAD ? 1 : op->operand_count); i++) {
        const Foreseen operand = foresee(moment, op->operands[i], depth + 1);
        if (!operand.value)
            return (Foreseen){.guessed = true};
        operands[i] = operand.value;
        result.moved |= operand.moved;
        result.guessed |= operand.guessed;
    }
    if (op->opcode != OP_LOAD)
        result.value = lanes_elementwise(lanes, op, scalar->type, operands);
    else if (result.moved && !result.guessed)
        result.value = ir_value(lanes->builder, OP_READ, scalar->type, 1, operands,
                                ATTRIBUTES(element_bytes(scalar->type.element)));
    result.guessed |= op->opcode == OP_LOAD;
    return result;
}

static Foreseen foresee(Moment *moment, Value *scalar, int depth) {
    Lanes *lanes = moment->lanes;
    const Op *op = scalar->op;
    Value *now = lanes->scalars.map[scalar->id];
    if (now && !moment->program && !moment->loop)
        return (Foreseen){.value = now};
    if (moment->loop && scalar == moment->loop->regions[0]->parameters.items[0])
        return (Foreseen){.value = moment->index, .moved = true};
    if (!op)
        return (Foreseen){.value = now, .guessed = scalar->region->owner != NULL};
    if (op->opcode == OP_PROGRAM_ID && !op->attributes[0] && moment->program)
        return (Foreseen){.value = moment->program, .moved = true};
    if (!op->operand_count)
        return (Foreseen){.value = ir_value(lanes->builder, op->opcode, scalar->type, 0, NULL, op->attributes)};
    Foreseen *found = map_find(&moment->values, &scalar->id, sizeof scalar->id);
    if (!found) {
        found = NEW(lanes->job->context, Foreseen);
        *found = foresee_operation(moment, scalar, depth);
        if (!found->moved && now)
            found->value = now;
        *map_slot(lanes->job->context, &moment->values, &scalar->id, sizeof scalar->id) = found;
    }
    return *found;
}

bool scalar_at(Moment *moment, Value **scalar) {
    const Foreseen foreseen = foresee(moment, *scalar, 0);
    moment->moved |= foreseen.moved;
    *scalar = foreseen.value;
    return foreseen.value != NULL;
}

bool terms_at(Moment *moment, Affine *sum) {
    Affines *affines = &moment->lanes->alone->affines;
    *sum = affine_add(affines, *sum, 0, affine_constant(affines, 0));
    bool known = sum->known && (!sum->pointer || scalar_at(moment, &sum->pointer));
    for (int t = 0; t < sum->terms.count; t++)
        for (int i = 0; known && i < sum->terms.items[t].count; i++)
            known = scalar_at(moment, &sum->terms.items[t].factors[i]);
    return known;
}

Value *sum_at(Moment *moment, Affine sum) {
    return terms_at(moment, &sum) ? affine_build(moment->lanes->builder, sum) : NULL;
}

void prefetch_bytes(Lanes *lanes, Value *address, int64_t bytes) {
    Builder *builder = lanes->builder;
    for (int64_t offset = 0; offset < bytes; offset += CACHE_LINE_BYTES)
        ir_op(builder, OP_PREFETCH, OPERANDS(ir_offset(builder, address, ir_i32(builder, offset), 1)));
}

void prefetch_span(Lanes *lanes, Value *address, int64_t bytes) {
    prefetch_bytes(lanes, address, bytes);
    prefetch_bytes(lanes, ir_offset(lanes->builder, address, ir_i32(lanes->builder, bytes - 1), 1), 1);
}

bool prefetches_rows(const Lanes *lanes, const Op *op) {
    if (!lanes->alone || op->opcode != OP_LOAD || lanes->job->options->level < OPTIMISE_SCHEDULES)
        return false;
    Value *pointers = op->operands[LOAD_POINTER];
    const Type type = access_type(op);
    return type.rank == 2 && op->attributes[ACCESS_RUN] > 1 &&
           type_count(type) * element_bytes(type.element) <= MOST_GATHERED_BYTES &&
           lanes->facts[pointers->id].from_memory && !affine_of(&lanes->alone->affines, pointers).known;
}

void prefetch_rows(Lanes *lanes, const Op *load) {
    Builder *builder = lanes->builder;
    Value *pointers = load->operands[LOAD_POINTER];
    const Type type = access_type(load);
    const int axis = (int)load->attributes[ACCESS_AXIS];
    const int bytes = element_bytes(type.element);
    for (Loop row = {lanes, type.shape[1 - axis], .rolled = true}; loop_next(&row);) {
        At at = at_plain(ir_i32(builder, 0), ir_i32(builder, 0), 1);
        at.axes[1 - axis].index = row.index;
        Op *wanted = ir_if(builder, lanes_read(lanes, access_mask(load), &at));
        Value *start = lanes_read(lanes, pointers, &at);
        prefetch_span(lanes, start, MIN((int64_t)type.shape[axis] * bytes, LONGEST_GATHERED_ROW_BYTES));
        ir_end(builder, wanted, 0, NULL);
    }
}

/* The arithmetic for each element that an operation's walk does. */
static int work_in(Context *context, const Op *op, Map *seen) {
    int work = op->opcode == OP_EXP2 ? 2 * SLOW_OPERATION : op->opcode == OP_DIV ? SLOW_OPERATION : 1;
    for (int i = 0; i < op->operand_count; i++) {
        Value *tile = op->operands[i];
        if (!tile->op || !is_deferred(tile->op) || !element_is_float(tile->type.element) ||
            map_find(seen, &tile->id, sizeof tile->id))
            continue;
        *map_slot(context, seen, &tile->id, sizeof tile->id) = tile;
        work += work_in(context, tile->op, seen);
    }
    return work;
}

bool does_much_work(const Lanes *lanes, const Op *op) {
    return work_in(lanes->job->context, op, &(Map){0}) > 2 * SLOW_OPERATION;
}

static Op *find_busiest(Context *context, const Region *region) {
    Op *busiest = NULL;
    int64_t most = 0;
    IR_EACH_OP (op, region) {
        if (op->opcode == OP_DOT)
            return region->last;
        if (is_deferred(op) || !op->operand_count || !op->operands[0]->type.rank || op->opcode == OP_YIELD)
            continue;
        const int64_t work = type_count(op->operands[0]->type) * work_in(context, op, &(Map){0});
        if (work > most) {
            most = work;
            busiest = op;
        }
    }
    return busiest;
}

/* Where the access's row at the walk's coordinates starts at that moment, or NULL. */
static Value *row_start(Moment *moment, const Walk *walk, const Op *access, int axis) {
    Lanes *lanes = walk->lanes;
    Affines *affines = &lanes->alone->affines;
    const Affine pointer = affine_of(affines, access->operands[0]);
    Value *start = sum_at(moment, affine_along(affines, pointer, NO_AXIS));
    for (int other = 0; start && other < walk->type.rank; other++) {
        if (other == axis)
            continue;
        Value *stride = sum_at(moment, affine_along(affines, pointer, other));
        Value *index = ir_cast(lanes->builder, walk->at.axes[other].index, ELEMENT_I64);
        start = stride ? ir_offset(lanes->builder, start, ir_binary(lanes->builder, OP_MUL, stride, index), 1) : NULL;
    }
    return start;
}

static Value *next_loaded(const Walk *walk, const Op *load, int axis) {
    Lanes *lanes = walk->lanes;
    const Type type = access_type(load);
    const int64_t distance = MAX(LEAST_DISTANCE_BYTES / (type_count(type) * element_bytes(type.element)), 1);
    Moment moment = {.lanes = lanes, .loop = load->parent->owner};
    while (moment.loop && moment.loop->opcode != OP_FOR)
        moment.loop = moment.loop->parent->owner;
    if (moment.loop)
        moment.index =
            ir_binary_with(lanes->builder, OP_ADD,
                           rewrite_get(&lanes->scalars, moment.loop->regions[0]->parameters.items[0]), distance);
    else
        moment.program = later_program(lanes, distance);
    Value *start = row_start(&moment, walk, load, axis);
    return moment.moved ? start : NULL;
}

static Value *is_misaligned(Builder *builder, Value *start) {
    Value *low_bits = ir_binary_with(builder, OP_AND, ir_cast(builder, start, ELEMENT_I64), CACHE_LINE_BYTES / 2 - 1);
    return ir_binary_with(builder, OP_NE, low_bits, 0);
}

static Value *unless_staged(Lanes *lanes, const Op *store, Value *wanted) {
    Value *staged = plan_staging(lanes, store).wanted;
    return staged ? ir_binary(lanes->builder, OP_AND, wanted, ir_not(lanes->builder, staged)) : wanted;
}

/* The processor's own prefetcher follows a row, but does not see the next one coming. */
static Prefetch next_stored(const Walk *walk, int axis, Value *streams) {
    Builder *builder = walk->lanes->builder;
    const int bytes = element_bytes(walk->type.element);
    Walk later = *walk;
    Coordinate *row = &later.at.axes[1 - axis];
    row->index = ir_binary_with(builder, OP_ADD, row->index,
                                divide_up(LEAST_DISTANCE_BYTES, (int64_t)walk->type.shape[axis] * bytes));
    Prefetch next = {row_start(&(Moment){.lanes = walk->lanes}, &later, walk->op, axis),
                     ir_binary_with(builder, OP_LT, row->index, walk->type.shape[1 - axis]), bytes};
    if (next.start && streams)
        next.wanted =
            ir_binary(builder, OP_AND, next.wanted,
                      ir_binary(builder, OP_OR, ir_not(builder, streams), is_misaligned(builder, next.start)));
    next.wanted = unless_staged(walk->lanes, walk->op, next.wanted);
    return next;
}

Prefetches plan_prefetches(const Walk *walk, int axis, Value *streams) {
    Lanes *lanes = walk->lanes;
    Builder *builder = lanes->builder;
    Context *context = lanes->job->context;
    Prefetches rows = {0};
    if (!walk->op)
        return rows;
    if (walk->op->opcode == OP_STORE && walk->type.rank == 2 && walk->op->attributes[ACCESS_AXIS] == axis &&
        walk->op->attributes[ACCESS_RUN] > 1) {
        const Prefetch row = next_stored(walk, axis, streams);
        if (row.start)
            VEC_PUSH(context, &rows, row);
    }
    const Region *region = walk->op->parent;
    void **busiest = map_slot(context, &lanes->alone->busiest, (const void *)&region, sizeof(const Region *));
    if (!*busiest)
        *busiest = find_busiest(context, region);
    bool is_later = false;
    for (const Op *op = region->first; *busiest == walk->op && op; op = op->next) {
        const bool suits = (op->opcode == OP_LOAD || (op->opcode == OP_STORE && is_later)) &&
                           op->attributes[ACCESS_RUN] > 1 && op->attributes[ACCESS_AXIS] == axis &&
                           type_same_shape(access_type(op), walk->type);
        is_later |= op == walk->op;
        if (!suits)
            continue;
        Prefetch row = {.wanted = ir_bool(builder, true), .element_bytes = element_bytes(access_type(op).element)};
        row.start =
            op->opcode == OP_LOAD ? next_loaded(walk, op, axis) : row_start(&(Moment){.lanes = lanes}, walk, op, axis);
        if (!row.start)
            continue;
        /* A row that starts a line may be streamed, and must then stay out of the caches. */
        if (op->opcode == OP_STORE)
            row.wanted = unless_staged(lanes, op, is_misaligned(builder, row.start));
        VEC_PUSH(context, &rows, row);
    }
    return rows;
}
