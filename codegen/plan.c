/* Writes a launch plan's bytecode.
 *
 * Registers are handed out like a stack: a region's are free again when it ends, so a plan with a thousand variants
 * needs no more than its deepest path does. Constants take the lowest registers, whose number is known only at the end;
 * until then the others are counted from TEMPORARY, and the words that name them are listed for a last adjustment.
 * A kernel's late constants become constant operands of its dispatches. */
#include "codegen/plan.h"

#include "runtime/plan_code.h"
#include "runtime/plan_fields.h"

#include <string.h>

enum { TEMPORARY = 1 << 30 };

typedef struct {
    Context *context;
    const BundlePlan *plan;
    const PlanTables *tables;
    PlanCode code;
    uint32_t *registers; /* by value id */
    int *uses;           /* by value id */
    bool *is_seen_whole; /* by value id: some use is not an `and` that keeps only an address's low bits */
    Map constants;       /* from bits to a register's number */
    VEC(int) temporary_words;
    uint32_t live_count, most_live;
} Encoder;

/* An operation's instruction for integers and for doubles. PLAN_END, which is zero, stands for none. */
static const struct {
    PlanOp integer, real;
    bool on_bools; /* whether the integer one is right for i1 too */
} arithmetic[OP_COUNT] = {
    [OP_ADD] = {PLAN_ADD, PLAN_FLOAT_ADD, false}, [OP_SUB] = {PLAN_SUB, PLAN_FLOAT_SUB, false},
    [OP_MUL] = {PLAN_MUL, PLAN_FLOAT_MUL, true},  [OP_DIV] = {PLAN_DIV, PLAN_FLOAT_DIV, false},
    [OP_REM] = {PLAN_REM, PLAN_FLOAT_REM, false}, [OP_MIN] = {PLAN_MIN, PLAN_FLOAT_MIN, true},
    [OP_MAX] = {PLAN_MAX, PLAN_FLOAT_MAX, true},  [OP_NEG] = {PLAN_NEG, PLAN_FLOAT_NEG, false},
    [OP_ABS] = {PLAN_ABS, PLAN_FLOAT_ABS, true},  [OP_AND] = {PLAN_AND, PLAN_END, true},
    [OP_OR] = {PLAN_OR, PLAN_END, true},          [OP_XOR] = {PLAN_XOR, PLAN_END, true},
    [OP_SHL] = {PLAN_SHL, PLAN_END, false},       [OP_SHR] = {PLAN_SHR, PLAN_END, false},
    [OP_CLZ] = {PLAN_CLZ, PLAN_END, false},       [OP_SQRT] = {PLAN_END, PLAN_SQRT, false},
    [OP_FLOOR] = {PLAN_END, PLAN_FLOOR, false},   [OP_CEIL] = {PLAN_END, PLAN_CEIL, false},
    [OP_TRUNC] = {PLAN_END, PLAN_TRUNC, false},   [OP_ROUND] = {PLAN_END, PLAN_ROUND, false},
    [OP_EQ] = {PLAN_EQ, PLAN_FLOAT_EQ, true},     [OP_NE] = {PLAN_NE, PLAN_FLOAT_NE, true},
    [OP_LT] = {PLAN_LT, PLAN_FLOAT_LT, true},     [OP_LE] = {PLAN_LE, PLAN_FLOAT_LE, true},
};

static _Noreturn void refuse(const Encoder *encoder, const Op *op, Element element) {
    context_fail(encoder->context, op->location, "a launch plan cannot hold '%s' on %s", ir_ops[op->opcode].name,
                 ir_elements[element].name);
}

static uint32_t position(const Encoder *encoder) {
    return (uint32_t)encoder->code.words.count;
}

/* An opcode, a register or any other operand: only a temporary register is as large as TEMPORARY. */
static void put(Encoder *encoder, uint32_t word) {
    if (word >= TEMPORARY)
        VEC_PUSH(encoder->context, &encoder->temporary_words, encoder->code.words.count);
    VEC_PUSH(encoder->context, &encoder->code.words, word);
}

static void put_all(Encoder *encoder, int count, const uint32_t *words) {
    for (int i = 0; i < count; i++)
        put(encoder, words[i]);
}

#define PUT(encoder, ...) put_all(encoder, COUNT_OF(((const uint32_t[]){__VA_ARGS__})), (const uint32_t[]){__VA_ARGS__})

/* Points the jump that ends just before `after_jump` at the next instruction. */
static void land(Encoder *encoder, uint32_t after_jump) {
    encoder->code.words.items[after_jump - 1] = position(encoder);
}

static uint32_t constant(Encoder *encoder, uint64_t bits) {
    void **slot = map_slot(encoder->context, &encoder->constants, &bits, sizeof bits);
    if (!*slot) {
        *slot = context_copy(encoder->context, &(uint32_t){(uint32_t)encoder->code.constants.count}, sizeof(uint32_t));
        VEC_PUSH(encoder->context, &encoder->code.constants, bits);
    }
    return *(const uint32_t *)*slot;
}

static uint32_t temporary(Encoder *encoder) {
    encoder->most_live = MAX(encoder->most_live, encoder->live_count + 1);
    return TEMPORARY + encoder->live_count++;
}

static uint32_t use(Encoder *encoder, const Value *value) {
    const Op *op = ir_made_by(value, OP_CONSTANT);
    return op ? constant(encoder, (uint64_t)op->attributes[0]) : encoder->registers[value->id];
}

static uint32_t define(Encoder *encoder, const Value *value) {
    return encoder->registers[value->id] = temporary(encoder);
}

static uint32_t apply(Encoder *encoder, PlanOp instruction, uint32_t operand) {
    uint32_t result = temporary(encoder);
    PUT(encoder, instruction, result, operand);
    return result;
}

/* A register with the value as an i1, i64, f64 or ptr. */
static uint32_t use_as(Encoder *encoder, const Value *value, Element element) {
    Element source = value->type.element;
    uint32_t held = use(encoder, value);
    if (source == element)
        return held;
    if (source == ELEMENT_PTR)
        held = apply(encoder, PLAN_ADDRESS, held);
    if (element == ELEMENT_I1) {
        uint32_t result = temporary(encoder);
        PUT(encoder, source == ELEMENT_F64 ? PLAN_FLOAT_NE : PLAN_NE, result, held, constant(encoder, 0));
        return result;
    }
    if (element == ELEMENT_F64)
        return apply(encoder, PLAN_TO_FLOAT, held);
    if (source == ELEMENT_F64)
        held = apply(encoder, PLAN_TO_INTEGER, held);
    return element == ELEMENT_PTR ? apply(encoder, PLAN_TO_POINTER, held) : held;
}

/* An instruction that takes the operation's result and operands as they are. */
static void encode_plainly(Encoder *encoder, PlanOp instruction, const Op *op) {
    PUT(encoder, instruction, define(encoder, op->results[0]));
    for (int i = 0; i < op->operand_count; i++)
        put(encoder, use(encoder, op->operands[i]));
}

static void encode_arithmetic(Encoder *encoder, const Op *op) {
    Element element = op->operand_count ? op->operands[0]->type.element : ELEMENT_I64;
    PlanOp instruction = element == ELEMENT_F64 ? arithmetic[op->opcode].real : arithmetic[op->opcode].integer;
    if (instruction == PLAN_END || (element == ELEMENT_I1 && !arithmetic[op->opcode].on_bools) ||
        (element == ELEMENT_PTR && ir_ops[op->opcode].rule != RULE_COMPARE))
        refuse(encoder, op, element);
    if (element != ELEMENT_PTR) {
        encode_plainly(encoder, instruction, op);
        return;
    }
    uint32_t a = use_as(encoder, op->operands[0], ELEMENT_I64), b = use_as(encoder, op->operands[1], ELEMENT_I64);
    PUT(encoder, instruction, define(encoder, op->results[0]), a, b);
}

static uint32_t string(const Encoder *encoder, const char *text, size_t length) {
    return encoder->tables->string(encoder->tables->data, text, length);
}

static void encode_argument(Encoder *encoder, const Op *op) {
    static const PlanOp instructions[] = {
        [FIELD_KIND] = PLAN_KIND,     [FIELD_INTEGER] = PLAN_INTEGER, [FIELD_FLOAT] = PLAN_FLOAT,
        [FIELD_STRING] = PLAN_STRING, [FIELD_DTYPE] = PLAN_DTYPE,     [FIELD_RANK] = PLAN_RANK,
        [FIELD_SIZE] = PLAN_SIZE,     [FIELD_STRIDE] = PLAN_STRIDE,   [FIELD_DATA] = PLAN_DATA};
    ArgumentField field = (ArgumentField)op->attributes[1];
    PUT(encoder, instructions[field], define(encoder, op->results[0]), (uint32_t)op->attributes[0]);
    if (field == FIELD_STRING)
        put(encoder, string(encoder, op->text, strlen(op->text)));
    else if (field == FIELD_SIZE || field == FIELD_STRIDE)
        put(encoder, (uint32_t)op->attributes[2]);
}

static void say_text(Encoder *encoder, const char *text, size_t length) {
    if (length > 0)
        PUT(encoder, PLAN_SAY, string(encoder, text, length));
}

/* Braces that are left when the values run out are text. */
static void encode_message(Encoder *encoder, const Op *op) {
    const char *text = op->text ? op->text : "", *brace = text;
    for (int next = 1; next < op->operand_count && (brace = strchr(brace, '{')); brace++) {
        bool is_dtype = !strncmp(brace, "{dtype}", strlen("{dtype}"));
        if (!is_dtype && brace[1] != '}')
            continue;
        say_text(encoder, text, (size_t)(brace - text));
        const Value *value = op->operands[next++];
        PlanOp instruction = is_dtype ? PLAN_SAY_DTYPE : PLAN_SAY_INTEGER;
        if (value->type.element == ELEMENT_I1)
            instruction = PLAN_SAY_BOOL;
        else if (value->type.element == ELEMENT_F64)
            instruction = PLAN_SAY_FLOAT;
        PUT(encoder, instruction, use(encoder, value));
        text = strchr(brace, '}') + 1;
    }
    say_text(encoder, text, strlen(text));
}

static void encode_require(Encoder *encoder, const Op *op) {
    PUT(encoder, PLAN_JUMP_IF, use(encoder, op->operands[0]), 0);
    uint32_t holds = position(encoder);
    encode_message(encoder, op);
    put(encoder, op->attributes[0] ? PLAN_MISS : PLAN_FAIL);
    land(encoder, holds);
}

static void encode_result(Encoder *encoder, const Op *op) {
    uint32_t index = (uint32_t)op->attributes[0], dtype = (uint32_t)op->attributes[2];
    if (index >= TILE_MAX_RESULTS)
        context_fail(encoder->context, op->location, "a launcher can return at most %d values", TILE_MAX_RESULTS);
    switch ((tile_kind)op->attributes[1]) {
    case TILE_NONE: PUT(encoder, PLAN_RETURN_NONE, index); break;
    case TILE_BOOL: PUT(encoder, PLAN_RETURN_BOOL, index, use(encoder, op->operands[0])); break;
    case TILE_INT: PUT(encoder, PLAN_RETURN_INTEGER, index, use(encoder, op->operands[0])); break;
    case TILE_FLOAT: PUT(encoder, PLAN_RETURN_FLOAT, index, use(encoder, op->operands[0])); break;
    case TILE_DTYPE: PUT(encoder, PLAN_RETURN_DTYPE, index, dtype); break;
    case TILE_STRING: context_fail(encoder->context, op->location, "a launcher cannot return a string");
    case TILE_TENSOR:
        if (op->operand_count > 2 + (2 * TILE_MAX_RANK))
            context_fail(encoder->context, op->location, "a returned tensor can have at most %d dimensions",
                         TILE_MAX_RANK);
        PUT(encoder, PLAN_RETURN_TENSOR, index, dtype, (uint32_t)op->operand_count);
        for (int i = 0; i < op->operand_count; i++)
            put(encoder, use(encoder, op->operands[i]));
        break;
    }
}

/* The plan's type for a kernel's parameter. The runtime narrows it. */
static Element widened(Element element) {
    if (element == ELEMENT_PTR || element == ELEMENT_I1)
        return element;
    return element_is_float(element) ? ELEMENT_F64 : ELEMENT_I64;
}

static void encode_dispatch(Encoder *encoder, const Op *op) {
    Context *context = encoder->context;
    int64_t variant = op->attributes[0];
    if (variant < 0 || variant >= encoder->plan->kernel_count)
        context_fail(context, op->location, "a plan dispatches variant %d, which has no kernel", (int)variant);
    const BundleKernel *kernel = &encoder->plan->kernels[variant];
    const Function *function = kernel->function;
    int count = GRID_AXES + function->body->parameters.count;
    if (op->operand_count + function->late_constants.count != count)
        context_fail(context, op->location, "a plan passes the wrong number of values to '%s'", function->name);
    uint32_t *operands = NEW_ARRAY(context, uint32_t, count);
    for (int i = 0; i < op->operand_count; i++) {
        Element element = i < GRID_AXES ? ELEMENT_I64 : function->body->parameters.items[i - GRID_AXES]->type.element;
        operands[i] = use_as(encoder, op->operands[i], widened(element));
    }
    for (int i = op->operand_count; i < count; i++)
        operands[i] = constant(encoder, (uint64_t)(int64_t)function->late_constants.items[i - op->operand_count]);
    PUT(encoder, PLAN_DISPATCH, encoder->tables->kernel(encoder->tables->data, kernel), (uint32_t)count);
    put_all(encoder, count, operands);
}

static void encode_cast(Encoder *encoder, const Op *op) {
    const Value *result = op->results[0];
    if (op->operands[0]->type.element == ELEMENT_PTR && result->type.element == ELEMENT_I64 &&
        !encoder->is_seen_whole[result->id]) {
        encode_plainly(encoder, PLAN_LOW_ADDRESS, op);
        return;
    }
    encoder->registers[op->results[0]->id] = use_as(encoder, op->operands[0], op->results[0]->type.element);
}

static void encode_lookup(Encoder *encoder, const Op *op) {
    if (op->operand_count > PLAN_MAX_LOOKUP_SIZES)
        context_fail(encoder->context, op->location, "a tuned kernel can have at most %d integer arguments",
                     PLAN_MAX_LOOKUP_SIZES);
    PUT(encoder, PLAN_LOOKUP, define(encoder, op->results[0]), (uint32_t)op->attributes[0],
        (uint32_t)op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        put(encoder, use(encoder, op->operands[i]));
}

static void encode_region(Encoder *encoder, const Region *region, const Op *owner);

static void encode_if(Encoder *encoder, const Op *op) {
    for (int i = 0; i < op->result_count; i++)
        define(encoder, op->results[i]);
    PUT(encoder, PLAN_JUMP_UNLESS, use(encoder, op->operands[0]), 0);
    uint32_t is_false = position(encoder);
    encode_region(encoder, op->regions[0], op);
    PUT(encoder, PLAN_JUMP, 0);
    uint32_t is_done = position(encoder);
    land(encoder, is_false);
    encode_region(encoder, op->regions[1], op);
    land(encoder, is_done);
}

/* A carried value and the loop's result share a register. */
static void encode_for(Encoder *encoder, const Op *op) {
    Value *const *parameters = op->regions[0]->parameters.items;
    for (int i = 0; i < op->result_count; i++) {
        uint32_t carried = encoder->registers[parameters[1 + i]->id] = define(encoder, op->results[i]);
        PUT(encoder, PLAN_MOVE, carried, use(encoder, op->operands[1 + i]));
    }
    /* The index starts one short, and the first test is the one at the end. */
    uint32_t index = define(encoder, parameters[0]);
    PUT(encoder, PLAN_MOVE, index, constant(encoder, UINT64_MAX), PLAN_JUMP, 0);
    uint32_t body = position(encoder);
    encode_region(encoder, op->regions[0], op);
    land(encoder, body);
    PUT(encoder, PLAN_LOOP, index, use(encoder, op->operands[0]), body);
}

static void encode_yield(Encoder *encoder, const Op *op, const Op *owner) {
    uint32_t *held = NEW_ARRAY(encoder->context, uint32_t, op->operand_count);
    /* A loop's values are all read before any is replaced. */
    for (int i = 0; i < op->operand_count; i++) {
        held[i] = use(encoder, op->operands[i]);
        if (owner->opcode == OP_FOR)
            held[i] = apply(encoder, PLAN_MOVE, held[i]);
    }
    for (int i = 0; i < op->operand_count; i++)
        PUT(encoder, PLAN_MOVE, use(encoder, owner->results[i]), held[i]);
}

static void encode_op(Encoder *encoder, const Op *op) {
    static const PlanOp libm[] = {
        [LIBM_POW] = PLAN_POW, [LIBM_EXP] = PLAN_EXP, [LIBM_LOG] = PLAN_LOG, [LIBM_LOG2] = PLAN_LOG2};
    switch (op->opcode) {
    case OP_CONSTANT: break;
    case OP_SELECT: encode_plainly(encoder, PLAN_SELECT, op); break;
    case OP_CORES: encode_plainly(encoder, PLAN_CORES, op); break;
    case OP_FRUGAL: encode_plainly(encoder, PLAN_FRUGAL, op); break;
    case OP_OVERLAP: encode_plainly(encoder, PLAN_OVERLAP, op); break;
    case OP_ROOM:
        encode_plainly(encoder, PLAN_ROOM, op);
        put(encoder, constant(encoder, op->attributes[0] != 0));
        break;
    case OP_ALLOCATE: encode_plainly(encoder, PLAN_ALLOCATE, op); break;
    case OP_LOG_ADDRESS:
        PUT(encoder, PLAN_OPEN_LOG, define(encoder, op->results[0]), string(encoder, op->text, strlen(op->text)));
        break;
    case OP_LIBM: encode_plainly(encoder, libm[op->attributes[0]], op); break;
    case OP_OFFSET:
        encode_plainly(encoder, PLAN_OFFSET, op);
        put(encoder, constant(encoder, (uint64_t)op->attributes[0]));
        break;
    case OP_CAST: encode_cast(encoder, op); break;
    case OP_ARGUMENT: encode_argument(encoder, op); break;
    case OP_REQUIRE: encode_require(encoder, op); break;
    case OP_RESULT: encode_result(encoder, op); break;
    case OP_LOOKUP: encode_lookup(encoder, op); break;
    case OP_DISPATCH: encode_dispatch(encoder, op); break;
    case OP_IF: encode_if(encoder, op); break;
    case OP_FOR: encode_for(encoder, op); break;
    default: encode_arithmetic(encoder, op); break;
    }
}

static bool is_needed(const Encoder *encoder, const Op *op) {
    Effect effect = ir_ops[op->opcode].effect;
    return (effect != EFFECT_PURE && effect != EFFECT_READ) || encoder->uses[op->results[0]->id] > 0;
}

/* Takes the uses of what is not needed out of the counts, since even an unused sum could overflow. */
static void drop_unused(Encoder *encoder, const Region *region) {
    IR_EACH_OP_BACKWARD (op, region) {
        for (int i = 0; i < op->region_count; i++)
            drop_unused(encoder, op->regions[i]);
        for (int i = 0; i < op->operand_count && !is_needed(encoder, op); i++)
            encoder->uses[op->operands[i]->id]--;
    }
}

static void encode_region(Encoder *encoder, const Region *region, const Op *owner) {
    uint32_t live_before = encoder->live_count;
    IR_EACH_OP (op, region) {
        if (!is_needed(encoder, op))
            continue;
        for (int i = 0; i < op->result_count; i++) {
            Element element = op->results[i]->type.element;
            if (widened(element) != element)
                refuse(encoder, op, element);
        }
        if (op->opcode != OP_YIELD)
            encode_op(encoder, op);
        else if (owner)
            encode_yield(encoder, op, owner);
    }
    encoder->live_count = live_before;
}

static void note_whole_uses(Op *op, void *is_seen_whole) {
    Scalar mask;
    if (op->opcode == OP_AND && ir_constant_of(op->operands[1], &mask) && mask <= PLAN_LOW_ADDRESS_MASK)
        return;
    for (int i = 0; i < op->operand_count; i++)
        ((bool *)is_seen_whole)[op->operands[i]->id] = true;
}

PlanCode plan_encode(Context *context, const BundlePlan *plan, const PlanTables *tables) {
    Function *host = plan->host;
    Encoder encoder = {.context = context,
                       .plan = plan,
                       .tables = tables,
                       .registers = NEW_ARRAY(context, uint32_t, host->value_count),
                       .uses = ir_count_uses(context, host),
                       .is_seen_whole = NEW_ARRAY(context, bool, host->value_count)};
    ir_walk(host->body, note_whole_uses, encoder.is_seen_whole);
    drop_unused(&encoder, host->body);
    encode_region(&encoder, host->body, NULL);
    put(&encoder, PLAN_END);

    uint32_t constant_count = (uint32_t)encoder.code.constants.count;
    for (int i = 0; i < encoder.temporary_words.count; i++)
        encoder.code.words.items[encoder.temporary_words.items[i]] -= TEMPORARY - constant_count;
    encoder.code.register_count = constant_count + encoder.most_live;
    if (encoder.code.register_count > PLAN_MAX_REGISTERS)
        context_fail(context, host->location, "the launch plan of '%s' needs more than %d values at once", host->name,
                     PLAN_MAX_REGISTERS);
    return encoder.code;
}
