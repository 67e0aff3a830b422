/* Offsets are computed as if in 64 bits (docs/language.md).
 *
 * A backward walk from each offset and mask marks the signed arithmetic that leads there. Each marked value that might
 * differ from its 64-bit self gets a twin, which only addresses and masks use; every other use keeps the wrapped value.
 * Where ranges show that nothing overflows, there is no twin and no cost. */
#include "ir/builder.h"
#include "passes/common/facts.h"
#include "passes/pass.h"

typedef struct {
    Builder builder;
    const Fact *facts;
    bool *wanted, *differs;
    Value **twins;
    Values pending;
    bool changed, warns;
} Widening;

static bool can_widen(Element element) {
    return element == ELEMENT_I32 || element == ELEMENT_I64;
}

/* `where(x < n, x, y)` is a min or a max by another name. */
static bool is_clamp(const Op *select) {
    const Op *test = select->operands[0]->op;
    for (int i = 0; test && (test->opcode == OP_LT || test->opcode == OP_LE) && i < 2; i++)
        if (test->operands[i] == select->operands[1] || test->operands[i] == select->operands[2])
            return true;
    return false;
}

/* Whether the walk goes on from an operation's result to this operand. */
static bool passes_through(const Widening *widening, const Op *op, int operand) {
    const Value *value = op->operands[operand];
    const Element result = op->results[0]->type.element;
    const bool from_indices = !widening->facts[value->id].from_memory;
    switch (op->opcode) {
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_SLICE:
    case OP_GATHER:
    case OP_ASSUME: return operand == 0;
    case OP_SELECT: return operand > 0 || result == ELEMENT_I1 || is_clamp(op);
    case OP_AND:
    case OP_OR:
    case OP_XOR: return result == ELEMENT_I1;
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE: return can_widen(value->type.element) && from_indices;
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_NEG:
    case OP_MIN:
    case OP_MAX: return can_widen(result);
    case OP_SHL: return can_widen(result) && operand == 0;
    case OP_DIV:
    case OP_REM: return can_widen(result) && from_indices;
    case OP_SHR: return can_widen(result) && from_indices && operand == 0;
    case OP_CAST: return result == ELEMENT_I64 && value->type.element == ELEMENT_I32;
    default: return false;
    }
}

static bool may_overflow(const Widening *widening, const Value *value) {
    const Opcode opcode = value->op->opcode;
    return value->type.element == ELEMENT_I32 && widening->facts[value->id].wraps && opcode != OP_CAST;
}

/* The operand that is an offset or a mask, or -1. */
static int address_operand(const Op *op) {
    switch (op->opcode) {
    case OP_OFFSET: return 1;
    case OP_LOAD: return LOAD_MASK;
    case OP_STORE:
    case OP_ATOMIC: return STORE_MASK;
    default: return -1;
    }
}

static void want(Widening *widening, Value *value) {
    if (widening->wanted[value->id] || (!can_widen(value->type.element) && value->type.element != ELEMENT_I1))
        return;
    widening->wanted[value->id] = true;
    VEC_PUSH(widening->builder.context, &widening->pending, value);
}

static void want_address(Op *op, void *widening) {
    if (address_operand(op) >= 0)
        want(widening, op->operands[address_operand(op)]);
}

/* The result that stands for all the parameters of one carried value; any other value stands for itself. */
static Value *carrier(Value *value) {
    Value *sources[2];
    if (value->op || !flowing_into(value, sources))
        return value;
    const Op *loop = value->region->owner;
    return loop->results[value->index - (loop->opcode == OP_FOR)];
}

static void want_sources(Widening *widening, Value *value) {
    Value *sources[2];
    if (flowing_into(value, sources)) {
        want(widening, sources[0]);
        want(widening, sources[1]);
        want(widening, carrier(value));
        return;
    }
    for (int i = 0; value->op && i < value->op->operand_count; i++)
        if (passes_through(widening, value->op, i))
            want(widening, value->op->operands[i]);
}

static bool differs(const Widening *widening, Value *value) {
    return widening->differs[carrier(value)->id];
}

static void find_differences(Op *op, void *data) {
    Widening *widening = data;
    for (int r = 0; r < op->result_count; r++) {
        const Value *result = op->results[r];
        if (!widening->wanted[result->id] || widening->differs[result->id])
            continue;
        Value *sources[2];
        bool found = may_overflow(widening, result);
        if (flowing_into(result, sources))
            found = differs(widening, sources[0]) || differs(widening, sources[1]);
        for (int i = 0; i < op->operand_count; i++)
            found |= passes_through(widening, op, i) && differs(widening, op->operands[i]);
        widening->differs[result->id] = found;
        widening->changed |= found;
    }
}

static Type widened(Type type) {
    return type.element == ELEMENT_I32 ? type_with_element(type, ELEMENT_I64) : type;
}

static Value *wide(Widening *widening, Value *value) {
    if (widening->twins[value->id])
        return widening->twins[value->id];
    return ir_cast(&widening->builder, value, widened(value->type).element);
}

static void make_twin(Widening *widening, Op *op) {
    Builder *builder = &widening->builder;
    const bool is_view = !ir_is_elementwise(op->opcode);
    Value *operands[3];
    for (int i = 0; i < op->operand_count; i++) {
        Value *operand = op->operands[i];
        if (passes_through(widening, op, i))
            operands[i] = wide(widening, operand);
        else
            operands[i] = is_view ? operand : ir_cast(builder, operand, widened(operand->type).element);
    }
    widening->twins[op->results[0]->id] =
        ir_value(builder, op->opcode, widened(op->results[0]->type), op->operand_count, operands, op->attributes);
}

static void widen_region(Widening *widening, Region *region);

/* Gives a `for`, `while` or `if` one more result for each one that differs. */
static void carry_twins(Widening *widening, Op *op) {
    Builder *builder = &widening->builder;
    Context *context = builder->context;
    const int fixed = op->opcode == OP_FOR;
    VEC(int) carried = {0};
    for (int i = 0, count = op->result_count; i < count; i++) {
        if (!widening->differs[op->results[i]->id])
            continue;
        VEC_PUSH(context, &carried, i);
        const Type type = widened(op->results[i]->type);
        widening->twins[op->results[i]->id] = ir_result(builder, op, type);
        if (op->opcode == OP_IF)
            continue;
        ir_add_operand(context, op, wide(widening, op->operands[fixed + i]));
        for (int r = 0; r < op->region_count; r++) {
            Value *twin = ir_add_parameter(context, builder->function, op->regions[r], type);
            widening->twins[op->regions[r]->parameters.items[fixed + i]->id] = twin;
        }
    }
    for (int r = 0; r < op->region_count; r++) {
        widen_region(widening, op->regions[r]);
        Op *yield = op->regions[r]->last;
        ir_build_before(builder, yield);
        for (int i = 0; i < carried.count && (op->opcode != OP_WHILE || r == 1); i++)
            ir_add_operand(context, yield, wide(widening, yield->operands[carried.items[i]]));
    }
}

/* Has the interpreter say when a twin differs from Triton's wrapped value. */
static Value *take_twin(Widening *widening, Value *wrapped) {
    Builder *builder = &widening->builder;
    Value *twin = widening->twins[wrapped->id];
    if (!widening->warns)
        return twin;
    Op *warning = ir_op(builder, OP_PRINT,
                        OPERANDS(ir_binary(builder, OP_NE, twin, ir_cast(builder, wrapped, twin->type.element)), twin));
    warning->attributes[1] = true;
    warning->text = twin->type.element == ELEMENT_I1
                        ? "this mask's 32-bit arithmetic overflows; Triton would wrap it, and tilec takes "
                        : "this offset's 32-bit arithmetic overflows; Triton would wrap it, and tilec takes ";
    return twin;
}

static void widen_region(Widening *widening, Region *region) {
    IR_EACH_OP (op, region) {
        ir_build_before(&widening->builder, op);
        widening->builder.location = op->location;
        const int address = address_operand(op);
        if (ir_ops[op->opcode].effect == EFFECT_REGIONS)
            carry_twins(widening, op);
        else if (address >= 0 && widening->twins[op->operands[address]->id])
            op->operands[address] = take_twin(widening, op->operands[address]);
        else if (op->result_count && widening->differs[op->results[0]->id])
            make_twin(widening, op);
    }
}

Function *widen(const Job *job, Function *function) {
    Context *context = job->context;
    const uint32_t count = function->value_count;
    Widening widening = {.builder = ir_builder(context, function),
                         .facts = find_facts(context, function),
                         .wanted = NEW_ARRAY(context, bool, count),
                         .differs = NEW_ARRAY(context, bool, count),
                         .twins = NEW_ARRAY(context, Value *, count),
                         .changed = true,
                         .warns = job->options->last_level == LEVEL_TILE};
    ir_walk(function->body, want_address, &widening);
    while (widening.pending.count)
        want_sources(&widening, widening.pending.items[--widening.pending.count]);
    while (widening.changed) {
        widening.changed = false;
        ir_walk(function->body, find_differences, &widening);
    }
    widen_region(&widening, function->body);
    return simplify(job, function);
}
