/* Fragments (ldmatrix, stmatrix and mma) and crews (wgmma) in PTX.
 *
 * A crew's product works on registers behind LLVM's back. So the product, its fence and its wait each take the arrays'
 * words and give them back in the same registers, and no other use can move across one of them. */
#include "codegen/ptx_internal.h"

enum { WORD_BYTES = 4, FRAGMENT_WORDS = 4, PRODUCT_K_BYTES = 32 };

static const char *operand_name(Element element) {
    static const char *const names[ELEMENT_COUNT] = {
        [ELEMENT_I8] = "s8",   [ELEMENT_U8] = "u8",     [ELEMENT_F8E4] = "e4m3", [ELEMENT_F8E5] = "e5m2",
        [ELEMENT_F16] = "f16", [ELEMENT_BF16] = "bf16", [ELEMENT_F32] = "tf32"};
    return names[element];
}

static const char *sum_name(Element element) {
    return element_is_float(element) ? "f32" : "s32";
}

/* As in "{$2, $3}". */
static const char *register_list(Context *context, int first, int count) {
    Text text = {0};
    for (int i = 0; i < count; i++)
        text_printf(context, &text, "%s$%d%s", i ? ", " : "{", first + i, i == count - 1 ? "}" : "");
    return text.bytes;
}

/* Writes the elements of an operand, and returns their end. */
static LLVMValueRef *take_apart(LlvmEmitter *emitter, const Op *op, int operand, LLVMValueRef *elements) {
    for (int i = 0; i < op->operands[operand]->type.shape[0]; i++)
        *elements++ =
            LLVMBuildExtractElement(emitter->builder, llvm_operand(emitter, op, operand), ptx_i32(emitter, i), "");
    return elements;
}

static LLVMValueRef put_together(LlvmEmitter *emitter, Type type, LLVMValueRef *elements) {
    LLVMValueRef vector = LLVMGetPoison(llvm_type(emitter, type));
    for (int i = 0; i < type.shape[0]; i++)
        vector = LLVMBuildInsertElement(emitter->builder, vector, elements[i], ptx_i32(emitter, i), "");
    return vector;
}

/* Fragments. */

static LLVMValueRef read_fragments(LlvmEmitter *emitter, const Op *op) {
    const char *text =
        context_format(emitter->context, "ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 {$0, $1, $2, $3}, [$4];",
                       op->attributes[0] ? ".trans" : "");
    LLVMValueRef words[FRAGMENT_WORDS];
    ptx_instruction(emitter, (Instruction){text, FRAGMENT_WORDS, ELEMENT_U32, false},
                    VALUES(llvm_operand(emitter, op, 0)), words);
    return put_together(emitter, op->results[0]->type, words);
}

static void write_fragments(LlvmEmitter *emitter, const Op *op) {
    LLVMValueRef x[1 + FRAGMENT_WORDS] = {llvm_operand(emitter, op, 0)};
    take_apart(emitter, op, 1, x + 1);
    ptx_do(emitter, COUNT_OF(x), x, "stmatrix.sync.aligned.m8n8.x4%s.shared.b16 [$0], {$1, $2, $3, $4};",
           op->attributes[0] ? ".trans" : "");
}

static LLVMValueRef multiply_fragments(LlvmEmitter *emitter, const Op *op) {
    const Element a = (Element)op->attributes[0], b = (Element)op->attributes[1], c = op->results[0]->type.element;
    LLVMValueRef x[4 + 2 + 4];
    take_apart(emitter, op, 2, take_apart(emitter, op, 1, take_apart(emitter, op, 0, x)));
    const char *text =
        context_format(emitter->context,
                       "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s "
                       "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};",
                       PRODUCT_K_BYTES / element_bytes(a), sum_name(c), operand_name(a), operand_name(b), sum_name(c));
    ptx_instruction(emitter, (Instruction){text, FRAGMENT_WORDS, c, false}, COUNT_OF(x), x, x);
    return put_together(emitter, op->results[0]->type, x);
}

/* Arrays, word by word. LLVM would keep two f32 that are accessed together in one register of 64 bits. */

typedef struct {
    LLVMValueRef *addresses, *values;
    int count;
} Words;

static int word_count(Type array) {
    return array.items * (int)type_count(array) * element_bytes(array.element) / WORD_BYTES;
}

/* With room for that many values. */
static Words new_words(const LlvmEmitter *emitter, int capacity) {
    return (Words){NEW_ARRAY(emitter->context, LLVMValueRef, capacity),
                   NEW_ARRAY(emitter->context, LLVMValueRef, capacity), 0};
}

static LLVMTypeRef word_type(const LlvmEmitter *emitter, const Value *array) {
    return llvm_type(emitter, type_scalar(array->type.element == ELEMENT_F32 ? ELEMENT_F32 : ELEMENT_U32));
}

static LLVMValueRef word_address(LlvmEmitter *emitter, const Value *array, LLVMValueRef index) {
    return LLVMBuildInBoundsGEP2(emitter->builder, word_type(emitter, array), emitter->values[array->id], &index, 1,
                                 "");
}

static void load_word(LlvmEmitter *emitter, Words *words, const Value *array, int64_t index) {
    LLVMValueRef address = words->addresses[words->count] = word_address(emitter, array, ptx_i32(emitter, index));
    words->values[words->count++] = LLVMBuildLoad2(emitter->builder, word_type(emitter, array), address, "");
}

static void store_words(LlvmEmitter *emitter, Words words, int count) {
    for (int i = 0; i < count; i++)
        LLVMBuildStore(emitter->builder, words.values[i], words.addresses[i]);
}

/* Runs an instruction that changes the first `count` words, and reads the others. */
static void change_words(LlvmEmitter *emitter, Words words, int count, const char *text) {
    ptx_instruction(emitter, (Instruction){.text = text, .result_count = count, .is_tied = true}, words.count,
                    words.values, words.values);
    store_words(emitter, words, count);
}

/* Likewise, but what the first words held is of no account. */
static void replace_words(LlvmEmitter *emitter, Words words, int count, Element element, const char *text) {
    ptx_instruction(emitter, (Instruction){text, count, element, false}, words.count - count, words.values + count,
                    words.values);
    store_words(emitter, words, count);
}

/* A get or a set of an accumulator's item. */
static LLVMValueRef access_pair(LlvmEmitter *emitter, const Op *op) {
    LLVMBuilderRef builder = emitter->builder;
    const Value *array = op->operands[0];
    LLVMValueRef first = LLVMBuildMul(builder, llvm_operand(emitter, op, 1), ptx_i32(emitter, 2), "");
    LLVMValueRef pair[2] = {0};
    if (op->opcode == OP_SET)
        take_apart(emitter, op, 2, pair);
    for (int i = 0; i < 2; i++) {
        LLVMValueRef address = word_address(emitter, array, LLVMBuildAdd(builder, first, ptx_i32(emitter, i), ""));
        pair[i] = op->opcode == OP_SET ? LLVMBuildStore(builder, pair[i], address)
                                       : LLVMBuildLoad2(builder, word_type(emitter, array), address, "");
    }
    return op->opcode == OP_SET ? NULL : put_together(emitter, op->results[0]->type, pair);
}

/* Crews. */

static void pass_arrays(LlvmEmitter *emitter, const Op *op, const char *text) {
    int count = 0;
    for (int i = 0; i < op->operand_count; i++)
        count += word_count(op->operands[i]->type);
    Words words = new_words(emitter, count);
    for (int i = 0; i < op->operand_count; i++)
        for (int j = 0; j < word_count(op->operands[i]->type); j++)
            load_word(emitter, &words, op->operands[i], j);
    change_words(emitter, words, count, text);
}

/* "Matrix Descriptor Format". Operands that differ by a constant share all but one addition. */
static LLVMValueRef describe_operand(LlvmEmitter *emitter, const Op *op) {
    enum { UNIT_BITS = 4, ADDRESS_MASK = 0x3FFFF, LEADING_SHIFT = 16, SWIZZLE_SHIFT = 30, GROUP_ROWS = 8 };
    LLVMBuilderRef builder = emitter->builder;
    const int64_t swizzle = op->attributes[OPERAND_SWIZZLE];
    const int64_t leading = op->attributes[OPERAND_TRANSPOSED] ? op->attributes[OPERAND_SLAB] >> UNIT_BITS : 1;
    const int64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
    int64_t offset = op->attributes[OPERAND_OFFSET];
    const Value *base = op->operands[0];
    for (Scalar index; ir_made_by(base, OP_OFFSET) && ir_constant_of(base->op->operands[1], &index);) {
        const int64_t bytes = (int64_t)index * base->op->attributes[0];
        if (bytes < 0 || bytes % (1 << UNIT_BITS))
            break;
        offset += bytes;
        base = base->op->operands[0];
    }
    LLVMValueRef low =
        LLVMBuildPtrToInt(builder, emitter->values[base->id], llvm_type(emitter, type_scalar(ELEMENT_U32)), "");
    low = LLVMBuildLShr(builder, LLVMBuildAnd(builder, low, ptx_i32(emitter, ADDRESS_MASK), ""),
                        ptx_i32(emitter, UNIT_BITS), "");
    LLVMValueRef halves[] = {
        LLVMBuildAdd(builder, low, ptx_i32(emitter, (offset >> UNIT_BITS) + (leading << LEADING_SHIFT)), ""),
        ptx_i32(emitter, (GROUP_ROWS * swizzle >> UNIT_BITS) + (mode << SWIZZLE_SHIFT))};
    return LLVMBuildBitCast(builder, put_together(emitter, type_vector(ELEMENT_U32, 2), halves),
                            llvm_type(emitter, type_scalar(ELEMENT_U64)), "");
}

static const Op *operand_of(const LlvmEmitter *emitter, const Op *product, int operand) {
    const Op *made = ir_made_by(product->operands[operand], OP_CREW_OPERAND);
    if (!made)
        context_fail(emitter->context, product->location, "a crew's operand must come straight from `crew_operand`");
    return made;
}

/* An `a` in registers has b's element type. */
static void multiply_in_crew(LlvmEmitter *emitter, const Op *op) {
    Context *context = emitter->context;
    const int64_t *attributes = op->attributes;
    const Value *c = op->operands[PRODUCT_C];
    const Op *b = operand_of(emitter, op, PRODUCT_B);
    const Op *a = op->operands[PRODUCT_A]->type.items ? NULL : operand_of(emitter, op, PRODUCT_A);
    const Element element = (Element)b->attributes[OPERAND_ELEMENT];
    const int count = (int)attributes[PRODUCT_N] / 2;

    Words words = new_words(emitter, count + FRAGMENT_WORDS + 2);
    for (int i = 0; i < count; i++)
        load_word(emitter, &words, c,
                  2 * (attributes[PRODUCT_FIRST] + i / 2 % 2 * attributes[PRODUCT_PITCH] + i / 4) + i % 2);
    for (int i = 0; !a && i < FRAGMENT_WORDS; i++)
        load_word(emitter, &words, op->operands[PRODUCT_A],
                  attributes[PRODUCT_A_FIRST] + i % 2 * attributes[PRODUCT_A_PITCH] + i / 2);
    if (a)
        words.values[words.count++] = describe_operand(emitter, a);
    words.values[words.count++] = describe_operand(emitter, b);
    words.values[words.count++] = llvm_operand(emitter, op, PRODUCT_ACCUMULATE);

    Text text = {0};
    text_printf(context, &text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s %s, %s, $%d, $%d", 2 * count,
                PRODUCT_K_BYTES / element_bytes(element), sum_name(c->type.element),
                operand_name(a ? (Element)a->attributes[OPERAND_ELEMENT] : element), operand_name(element),
                register_list(context, 0, count),
                a ? context_format(context, "$%d", count) : register_list(context, count, FRAGMENT_WORDS),
                words.count - 2, words.count - 1);
    if (element_is_float(element))
        text_printf(context, &text, ", 1, 1"); /* neither operand is negated */
    if (element_bytes(element) == 2 && a)
        text_printf(context, &text, ", %d", a->attributes[OPERAND_TRANSPOSED] != 0);
    if (element_bytes(element) == 2)
        text_printf(context, &text, ", %d", b->attributes[OPERAND_TRANSPOSED] != 0);
    text_printf(context, &text, ";");
    if (ir_is_integer(op->operands[PRODUCT_ACCUMULATE], 0))
        replace_words(emitter, words, count, c->type.element, text.bytes);
    else
        change_words(emitter, words, count, text.bytes);
}

bool ptx_matrices(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    const int number = (int)op->attributes[0];
    switch (op->opcode) {
    case OP_FRAGMENT_READ: *result = read_fragments(emitter, op); break;
    case OP_FRAGMENT_WRITE: write_fragments(emitter, op); break;
    case OP_FRAGMENT_MULTIPLY: *result = multiply_fragments(emitter, op); break;
    case OP_GET:
    case OP_SET:
        if (!op->operands[0]->type.rank)
            return false;
        *result = access_pair(emitter, op);
        break;
    case OP_CREW_OPERAND: break; /* each product computes its own, so that none is kept in a register */
    case OP_CREW_MULTIPLY: multiply_in_crew(emitter, op); break;
    case OP_CREW_FENCE: pass_arrays(emitter, op, "wgmma.fence.sync.aligned;"); break;
    case OP_CREW_COMMIT: ptx_do(emitter, 0, NULL, "wgmma.commit_group.sync.aligned;"); break;
    case OP_CREW_WAIT:
        pass_arrays(emitter, op, context_format(emitter->context, "wgmma.wait_group.sync.aligned %d;", number));
        break;
    case OP_CREW_REGISTERS:
        ptx_do(emitter, 0, NULL, "setmaxnreg.%s.sync.aligned.u32 %d;", op->attributes[1] ? "inc" : "dec", number);
        break;
    default: return false;
    }
    return true;
}
