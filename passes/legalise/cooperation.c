/* Operations between threads. Every device shuffles a 32-bit word and has compare-and-swap on one, so what a target
 * lacks is made of those. */
#include "passes/legalise/internal.h"

static Value *shuffle_word(Builder *builder, Value *word, int64_t lane_xor) {
    return ir_value(builder, OP_SHUFFLE, word->type, OPERANDS(word), ATTRIBUTES(lane_xor));
}

static Value *shuffle(Builder *builder, Value *value, int64_t lane_xor) {
    const Type type = value->type;
    const int count = (int)type_count(type);
    const int bits = count * ir_elements[type.element].bits;
    if (type.element == ELEMENT_SPTR)
        return shuffle_word(builder, value, lane_xor);
    if (type.element == ELEMENT_PTR || type.element == ELEMENT_I1) {
        Value *integer = ir_cast(builder, value, type.element == ELEMENT_PTR ? ELEMENT_U64 : ELEMENT_U32);
        return ir_cast(builder, shuffle(builder, integer, lane_xor), type.element);
    }
    if (bits % 32) {
        Value *wide = shuffle(builder, ir_cast(builder, bits_of(builder, value), ELEMENT_U32), lane_xor);
        return ir_bitcast(builder, ir_cast(builder, wide, unsigned_like(type.element)), type.element);
    }
    Value *words = reinterpret(builder, value, type_vector(ELEMENT_U32, bits / 32));
    Value **moved = NEW_ARRAY(builder->context, Value *, bits / 32);
    for (int i = 0; i < bits / 32; i++)
        moved[i] = shuffle_word(builder, element_at(builder, words, i), lane_xor);
    return reinterpret(builder, vector_of(builder, bits / 32, moved), type);
}

static Value *fold_lanes(Builder *builder, const Target *target, const Op *op, Value *value) {
    const Opcode opcode = (Opcode)op->attributes[0];
    const int64_t lanes = op->attributes[1];
    const Element element = value->type.element;
    /* SPIR-V leaves OpGroupNonUniformFMin and FMax undefined where every lane holds a NaN. */
    const bool has_instruction =
        element == ELEMENT_I32 || element == ELEMENT_U32 || (element == ELEMENT_F32 && opcode == OP_ADD);
    if (has_instruction && lanes > 1 && lanes == target->subgroup_size && target->exact_subgroups)
        return NULL;
    for (int64_t distance = lanes / 2; distance; distance /= 2)
        value = ir_binary(builder, opcode, value, shuffle(builder, value, distance));
    return value;
}

/* An atomic on an element that lies `shift` bits up in the word at `pointer`. */
typedef struct {
    const Op *op;
    Value **operands;
    Value *pointer, *shift;
    Element element, word;
} Field;

static Field field_of(Builder *builder, const Op *op, Value **x) {
    const Element element = x[1]->type.element;
    if (element_bytes(element) >= 4)
        return (Field){op, x, x[0], ir_integer(builder, unsigned_like(element), 0), element, unsigned_like(element)};
    Value *byte =
        ir_binary_with(builder, OP_AND, ir_cast(builder, ir_cast(builder, x[0], ELEMENT_U64), ELEMENT_U32), 3);
    return (Field){op,      x,          ir_offset(builder, x[0], byte, -1), ir_binary_with(builder, OP_MUL, byte, 8),
                   element, ELEMENT_U32};
}

static Value *field_value(Builder *builder, const Field *field, Value *word) {
    Value *bits = ir_cast(builder, ir_binary(builder, OP_SHR, word, field->shift), unsigned_like(field->element));
    return ir_bitcast(builder, bits, field->element);
}

/* What the atomic leaves in place of `old`. */
static Value *updated_value(Builder *builder, const Field *field, Value *old) {
    static const Opcode opcodes[] = {[ATOMIC_ADD] = OP_ADD, [ATOMIC_MIN] = OP_MIN, [ATOMIC_MAX] = OP_MAX,
                                     [ATOMIC_AND] = OP_AND, [ATOMIC_OR] = OP_OR,   [ATOMIC_XOR] = OP_XOR};
    const AtomicKind kind = (AtomicKind)field->op->attributes[0];
    Value **x = field->operands;
    if (kind == ATOMIC_EXCHANGE)
        return x[1];
    if (kind == ATOMIC_CAS)
        return choose(builder, ir_binary(builder, OP_EQ, bits_of(builder, old), bits_of(builder, x[2])), x[1], old);
    return ir_binary(builder, opcodes[kind], old, x[1]);
}

/* The first guess at the word is zero, because a plain read of it would race with other threads' atomics. */
static Value *swap_until_done(Builder *builder, const Op *op, Value **x) {
    const Field field = field_of(builder, op, x);
    Op *loop = ir_op(builder, OP_WHILE, OPERANDS(ir_integer(builder, field.word, 0), ir_bool(builder, true)));
    for (int i = 0; i < 2; i++) {
        Region *region = ir_add_region(builder->context, loop);
        for (int j = 0; j < 2; j++)
            ir_add_parameter(builder->context, builder->function, region, loop->operands[j]->type);
    }
    ir_build_in(builder, loop->regions[0]);
    ir_yield(builder, OPERANDS(loop->regions[0]->parameters.items[1]));

    ir_build_in(builder, loop->regions[1]);
    Value *guess = loop->regions[1]->parameters.items[0];
    Value *old = field_value(builder, &field, guess);
    Value *change =
        ir_binary(builder, OP_XOR, bits_of(builder, old), bits_of(builder, updated_value(builder, &field, old)));
    change = ir_binary(builder, OP_SHL, ir_cast(builder, change, field.word), field.shift);
    Value *wanted = ir_binary(builder, OP_XOR, guess, change);
    Value *seen = ir_value(builder, OP_UPDATE, guess->type, OPERANDS(field.pointer, wanted, guess),
                           ATTRIBUTES(ATOMIC_CAS, op->attributes[1]));
    Value *again = ir_binary(builder, OP_NE, seen, guess);
    ir_end(builder, loop, OPERANDS(seen, again));
    return field_value(builder, &field, loop->results[0]);
}

static bool adds_atomically(const Target *target, Element element) {
    return element == ELEMENT_F32    ? target->atomic_float_add
           : element == ELEMENT_BF16 ? target->atomic_bfloat_add
                                     : (element == ELEMENT_F16 || element == ELEMENT_F64) && target->atomic_half_add;
}

static Value *update(Builder *builder, const Target *target, const Op *op, Value **x) {
    const Element element = x[1]->type.element;
    const AtomicKind kind = (AtomicKind)op->attributes[0];
    if (kind == ATOMIC_ADD && adds_atomically(target, element))
        return NULL;
    if (element_bytes(element) < 4)
        return swap_until_done(builder, op, x);
    if (!element_is_float(element))
        return NULL;
    if (kind == ATOMIC_ADD)
        return swap_until_done(builder, op, x);
    for (int i = 1; i < op->operand_count; i++)
        x[i] = bits_of(builder, x[i]);
    return ir_bitcast(builder, ir_value(builder, OP_UPDATE, x[1]->type, op->operand_count, x, op->attributes), element);
}

Value *legalise_cooperation(Builder *builder, const Target *target, const Op *op, Value **x) {
    switch (op->opcode) {
    case OP_SHUFFLE: return op->attributes[0] ? shuffle(builder, x[0], op->attributes[0]) : x[0];
    case OP_LANE_FOLD: return fold_lanes(builder, target, op, x[0]);
    case OP_UPDATE: return update(builder, target, op, x);
    default: return NULL;
    }
}
