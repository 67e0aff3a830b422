/* A record takes its room in the log with one atomic, and is written with plain stores. So the passes and the emitters
 * see only what any kernel might do.
 *
 * Assertions often guard the accesses that follow them, and no operation ends a program. So a truth value, which a
 * failure clears, is carried through the kernel: it masks each access and ends each `while`. */
#include "frontend/log.h"

#include "ir/builder.h"
#include "runtime/log_format.h"

#include <string.h>

enum { WORD_BYTES = 8 };

typedef struct {
    Builder builder;
    Text *texts;
    Value *log;
    bool has_prints, has_checks;
} Lowering;

static Value *word(Builder *builder, int64_t number) {
    return ir_integer(builder, ELEMENT_I64, number);
}

/* Returns what the log's word held before. */
static Value *add_to_word(Lowering *lowering, int position, int64_t amount, Value *mask) {
    Builder *builder = &lowering->builder;
    Value *address = ir_offset(builder, lowering->log, word(builder, position), WORD_BYTES);
    return ir_value(builder, OP_ATOMIC, type_scalar(ELEMENT_I64), OPERANDS(address, word(builder, amount), mask),
                    ATTRIBUTES(ATOMIC_ADD, true));
}

/* The positions have the shape of the values. */
static void store_words(Lowering *lowering, Value *positions, Value *values, Value *mask) {
    Builder *builder = &lowering->builder;
    Value *addresses = ir_offset(builder, ir_splat(builder, lowering->log, values->type), positions, WORD_BYTES);
    mask = ir_binary(builder, OP_AND, ir_binary_with(builder, OP_LT, positions, LOG_WORDS), mask);
    ir_op(builder, OP_STORE, OPERANDS(addresses, ir_cast(builder, values, ELEMENT_I64), mask));
}

/* All of a record but its elements. */
static void store_heading(Lowering *lowering, Value *start, const char *text, int format, Type type, Value *mask) {
    Builder *builder = &lowering->builder;
    Value *words[RECORD_EXTENTS + IR_MAX_RANK] = {[RECORD_TEXT_START] = word(builder, (int64_t)lowering->texts->length),
                                                  [RECORD_TEXT_LENGTH] = word(builder, (int64_t)strlen(text)),
                                                  [RECORD_FORMAT] = word(builder, format),
                                                  [RECORD_RANK] = word(builder, type.rank)};
    text_append(builder->context, lowering->texts, text, strlen(text));
    for (int axis = 0; axis < GRID_AXES; axis++)
        words[RECORD_PROGRAM + axis] =
            ir_value(builder, OP_PROGRAM_ID, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(axis));
    for (int axis = 0; axis < type.rank; axis++)
        words[RECORD_EXTENTS + axis] = word(builder, type.shape[axis]);
    for (int i = 0; i < RECORD_EXTENTS + type.rank; i++)
        store_words(lowering, ir_binary_with(builder, OP_ADD, start, i), words[i], mask);
}

/* Makes the tile integers, and returns how those are to be shown. */
static int convert(Builder *builder, Value **tile, bool as_hex) {
    const Element element = (*tile)->type.element;
    const int bits = ir_elements[element].bits;
    if (as_hex || element == ELEMENT_PTR) {
        if (element != ELEMENT_PTR && element != ELEMENT_I1)
            *tile = ir_bitcast(builder, *tile, element_integer(bits, false));
        return FORMAT_HEX + (bits + 3) / 4;
    }
    if (!element_is_float(element))
        return element_is_signed(element) ? FORMAT_SIGNED : FORMAT_UNSIGNED;
    *tile = element == ELEMENT_F64 ? ir_bitcast(builder, *tile, ELEMENT_I64)
                                   : ir_bitcast(builder, ir_cast(builder, *tile, ELEMENT_F32), ELEMENT_U32);
    return element == ELEMENT_F64 ? FORMAT_DOUBLE : FORMAT_FLOAT;
}

/* Only warnings have a condition, and only the interpreter is given those. */
static void lower_print(Lowering *lowering, const Op *op, Value *is_alive) {
    Builder *builder = &lowering->builder;
    Value *tile = op->operand_count > 1 ? op->operands[1] : NULL;
    const Type type = op->operands[0]->type;
    const int format = tile ? convert(builder, &tile, op->attributes[0]) : FORMAT_NONE;
    const int heading = RECORD_EXTENTS + type.rank;
    Value *start = add_to_word(lowering, LOG_ASKED, heading + (tile ? type_count(type) : 0), is_alive);
    start = ir_binary_with(builder, OP_ADD, start, LOG_HEAD_WORDS);
    store_heading(lowering, start, op->text, format, type, is_alive);
    if (!tile)
        return;
    Value *index = ir_i32(builder, 0);
    for (int axis = 0; axis < type.rank; axis++)
        index = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, index, type.shape[axis]),
                          ir_coordinates(builder, type, axis));
    index = ir_cast(builder, ir_binary_with(builder, OP_ADD, index, heading), ELEMENT_I64);
    store_words(lowering, ir_binary(builder, OP_ADD, start, index), tile, is_alive);
}

static Value *all_true(Builder *builder, Value *truths) {
    if (!truths->type.rank)
        return truths;
    const Type scalar = type_scalar(ELEMENT_I32);
    Value *numbers = ir_cast(builder, truths, ELEMENT_I32);
    while (numbers->type.rank) {
        Type reduced = numbers->type;
        reduced.shape[--reduced.rank] = 0;
        Op *op = ir_op(builder, OP_REDUCE, OPERANDS(numbers));
        op->attributes[0] = reduced.rank;
        Region *region = ir_add_region(builder->context, op);
        Value *left = ir_add_parameter(builder->context, builder->function, region, scalar);
        Value *right = ir_add_parameter(builder->context, builder->function, region, scalar);
        ir_build_in(builder, region);
        ir_yield(builder, OPERANDS(ir_binary(builder, OP_MIN, left, right)));
        ir_build_after(builder, op);
        numbers = ir_result(builder, op, reduced);
    }
    return ir_binary_with(builder, OP_NE, numbers, 0);
}

static Value *lower_check(Lowering *lowering, const Op *op, Value *is_alive) {
    Builder *builder = &lowering->builder;
    Value *holds = all_true(builder, op->operands[0]);
    Value *fails = ir_binary(builder, OP_AND, is_alive, ir_not(builder, holds));
    const Location where = op->location.source ? op->location : builder->function->location;
    const char *text = context_format(builder->context, "%s:%u:%u: error: %s", where.source ? where.source->path : "",
                                      where.line, where.column, op->text);
    Op *branch = ir_if(builder, fails);
    Value *earlier = add_to_word(lowering, LOG_FAILURES, 1, ir_bool(builder, true));
    store_heading(lowering, word(builder, LOG_FAILURE), text, FORMAT_NONE, holds->type,
                  ir_binary_with(builder, OP_EQ, earlier, 0));
    ir_end(builder, branch, 0, NULL);
    return ir_binary(builder, OP_AND, is_alive, holds);
}

static Value *lower_region(Lowering *lowering, Region *region, Value *is_alive);

static Value *lower_control(Lowering *lowering, Op *op, Value *is_alive) {
    Builder *builder = &lowering->builder;
    const bool is_carried = lowering->has_checks && op->opcode != OP_IF;
    if (is_carried)
        ir_add_operand(builder->context, op, is_alive);
    for (int i = 0; i < op->region_count; i++) {
        Region *region = op->regions[i];
        Value *inner =
            is_carried ? ir_add_parameter(builder->context, builder->function, region, is_alive->type) : is_alive;
        inner = lower_region(lowering, region, inner);
        if (op->opcode == OP_WHILE && i == 0)
            region->last->operands[0] = ir_binary(builder, OP_AND, region->last->operands[0], inner);
        else if (lowering->has_checks)
            ir_add_operand(builder->context, region->last, inner);
    }
    return lowering->has_checks ? ir_result(builder, op, is_alive->type) : is_alive;
}

/* Returns whether the program is alive at the region's end, and leaves the cursor before its yield. */
static Value *lower_region(Lowering *lowering, Region *region, Value *is_alive) {
    Builder *builder = &lowering->builder;
    IR_EACH_OP (op, region) {
        ir_build_before(builder, op);
        builder->location = op->location;
        if (op->opcode == OP_PRINT) {
            lower_print(lowering, op, is_alive);
            ir_remove(op);
        } else if (op->opcode == OP_CHECK) {
            is_alive = lower_check(lowering, op, is_alive);
            ir_remove(op);
        } else if (op->opcode == OP_LOAD || op->opcode == OP_STORE || op->opcode == OP_ATOMIC) {
            Value **mask = &op->operands[op->opcode == OP_LOAD ? 1 : 2];
            *mask = ir_binary(builder, OP_AND, *mask, is_alive);
        } else if (ir_ops[op->opcode].effect == EFFECT_REGIONS) {
            is_alive = lower_control(lowering, op, is_alive);
        }
    }
    return is_alive;
}

static void survey(Op *op, void *data) {
    Lowering *lowering = data;
    lowering->has_prints |= op->opcode == OP_PRINT;
    lowering->has_checks |= op->opcode == OP_CHECK;
}

bool log_lower(Context *context, Function *kernel, Text *texts) {
    Lowering lowering = {ir_builder(context, kernel), .texts = texts};
    ir_walk(kernel->body, survey, &lowering);
    if (!lowering.has_prints && !lowering.has_checks)
        return false;
    lowering.log = ir_add_parameter(context, kernel, kernel->body, type_scalar(ELEMENT_PTR));
    ir_build_before(&lowering.builder, kernel->body->first);
    lower_region(&lowering, kernel->body, ir_bool(&lowering.builder, true));
    return true;
}

static void give_texts(Op *op, void *texts) {
    if (op->opcode == OP_LOG_ADDRESS)
        op->text = texts;
}

void log_finish(Function *host, const Text *texts) {
    ir_walk(host->body, give_texts, texts->bytes ? texts->bytes : "");
}
