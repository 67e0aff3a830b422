/* Types, control flow, vectors and memory in LLVM IR. Loops are written as LLVM's passes would leave them, with a guard
 * before and the test at the end, so that few passes are needed. */
#include "codegen/llvm.h"

#include "codegen/arguments.h"

#include <llvm-c/DebugInfo.h>
#include <string.h>

enum { MAX_ARRAY_ALIGN = 64 };

static LLVMTypeRef scalar_type(const LlvmEmitter *emitter, Element element) {
    switch (element) {
    case ELEMENT_F16: return LLVMHalfTypeInContext(emitter->llvm);
    case ELEMENT_F32: return LLVMFloatTypeInContext(emitter->llvm);
    case ELEMENT_F64: return LLVMDoubleTypeInContext(emitter->llvm);
    case ELEMENT_PTR: return LLVMPointerTypeInContext(emitter->llvm, emitter->device_space);
    case ELEMENT_SPTR: return LLVMPointerTypeInContext(emitter->llvm, emitter->shared_space);
    default: return LLVMIntTypeInContext(emitter->llvm, (unsigned)ir_elements[element].bits);
    }
}

LLVMTypeRef llvm_type(const LlvmEmitter *emitter, Type type) {
    LLVMTypeRef item = scalar_type(emitter, type.element);
    if (type.rank)
        item = LLVMVectorType(item, (unsigned)type.shape[0]);
    return type.items ? LLVMArrayType2(item, (uint64_t)type.items) : item;
}

LLVMValueRef llvm_constant(const LlvmEmitter *emitter, Type type, Scalar bits) {
    const int width = ir_elements[type.element].bits;
    LLVMValueRef integer =
        LLVMConstInt(LLVMIntTypeInContext(emitter->llvm, (unsigned)width), bits & UINT64_MAX >> (64 - width), false);
    LLVMTypeRef wanted = scalar_type(emitter, type.element);
    LLVMValueRef scalar = ir_elements[type.element].class == CLASS_POINTER ? LLVMConstIntToPtr(integer, wanted)
                                                                           : LLVMConstBitCast(integer, wanted);
    if (!type.rank)
        return scalar;
    LLVMValueRef *copies = NEW_ARRAY(emitter->context, LLVMValueRef, type.shape[0]);
    for (int i = 0; i < type.shape[0]; i++)
        copies[i] = scalar;
    return LLVMConstVector(copies, (unsigned)type.shape[0]);
}

static LLVMValueRef index_constant(const LlvmEmitter *emitter, int index) {
    return llvm_constant(emitter, type_scalar(ELEMENT_I32), (Scalar)index);
}

LLVMBasicBlockRef llvm_block(const LlvmEmitter *emitter) {
    return LLVMAppendBasicBlockInContext(emitter->llvm, emitter->function, "");
}

LLVMAttributeRef llvm_attribute(const LlvmEmitter *emitter, const char *name, uint64_t value) {
    return LLVMCreateEnumAttribute(emitter->llvm, LLVMGetEnumAttributeKindForName(name, strlen(name)), value);
}

LLVMValueRef llvm_argument(const LlvmEmitter *emitter, LLVMValueRef block, size_t offset, Element element) {
    LLVMTypeRef byte = LLVMInt8TypeInContext(emitter->llvm);
    LLVMTypeRef type = llvm_type(emitter, type_scalar(element));
    LLVMValueRef index = llvm_constant(emitter, type_scalar(ELEMENT_U64), offset);
    LLVMValueRef pointer = LLVMBuildInBoundsGEP2(emitter->builder, byte, block, &index, 1, "");
    LLVMValueRef value = LLVMBuildLoad2(emitter->builder, element == ELEMENT_I1 ? byte : type, pointer, "");
    return element == ELEMENT_I1 ? LLVMBuildTrunc(emitter->builder, value, type, "") : value;
}

void llvm_read_parameters(LlvmEmitter *emitter, LLVMValueRef block) {
    const Values *parameters = &emitter->kernel->body->parameters;
    const uint32_t *offsets = argument_offsets(emitter->context, emitter->kernel);
    for (int i = 0; i < parameters->count; i++)
        emitter->values[parameters->items[i]->id] =
            llvm_argument(emitter, block, offsets[i], parameters->items[i]->type.element);
}

/* Control flow. */

/* Makes a phi for each value at the start of a block that is still empty. */
static void make_phis(LlvmEmitter *emitter, LLVMBasicBlockRef block, int count, Value *const *values) {
    LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
    LLVMPositionBuilderAtEnd(emitter->builder, block);
    for (int i = 0; i < count; i++)
        emitter->values[values[i]->id] = LLVMBuildPhi(emitter->builder, llvm_type(emitter, values[i]->type), "");
    LLVMPositionBuilderAtEnd(emitter->builder, current);
}

static void feed_phi(LlvmEmitter *emitter, const Value *phi, LLVMValueRef value) {
    LLVMBasicBlockRef from = LLVMGetInsertBlock(emitter->builder);
    LLVMAddIncoming(emitter->values[phi->id], &value, &from, 1);
}

/* Gives the phis their values on the edge from the current block. */
static void feed_phis(LlvmEmitter *emitter, int count, Value *const *phis, Value *const *values) {
    for (int i = 0; i < count; i++)
        feed_phi(emitter, phis[i], emitter->values[values[i]->id]);
}

/* Keeps the blocks in the order of the source, which the first layout of the code follows. */
static void continue_in(LlvmEmitter *emitter, LLVMBasicBlockRef block) {
    LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(emitter->builder));
    LLVMPositionBuilderAtEnd(emitter->builder, block);
}

static void translate_if(LlvmEmitter *emitter, const Op *op) {
    LLVMBasicBlockRef arms[2];
    for (int i = 0; i < 2; i++)
        arms[i] = llvm_block(emitter);
    LLVMBasicBlockRef after = llvm_block(emitter);
    make_phis(emitter, after, op->result_count, op->results);
    LLVMBuildCondBr(emitter->builder, llvm_operand(emitter, op, 0), arms[0], arms[1]);
    for (int i = 0; i < 2; i++) {
        continue_in(emitter, arms[i]);
        llvm_translate(emitter, op->regions[i]);
        feed_phis(emitter, op->result_count, op->results, op->regions[i]->last->operands);
        LLVMBuildBr(emitter->builder, after);
    }
    continue_in(emitter, after);
}

/* Runs the body with this index and these carried values if the index is below the count, and otherwise leaves. */
static void iterate(LlvmEmitter *emitter, const Op *op, LLVMValueRef index, Value *const *carried,
                    LLVMBasicBlockRef body, LLVMBasicBlockRef after) {
    Value *const *parameters = op->regions[0]->parameters.items;
    feed_phi(emitter, parameters[0], index);
    feed_phis(emitter, op->result_count, parameters + 1, carried);
    feed_phis(emitter, op->result_count, op->results, carried);
    LLVMValueRef goes_on = LLVMBuildICmp(emitter->builder, LLVMIntSLT, index, llvm_operand(emitter, op, 0), "");
    LLVMBuildCondBr(emitter->builder, goes_on, body, after);
}

/* A loop's metadata starts with a reference to itself. */
static void forbid_unrolling(LlvmEmitter *emitter, LLVMValueRef back_edge) {
    const char kind[] = "llvm.loop", name[] = "llvm.loop.unroll.disable";
    LLVMMetadataRef text = LLVMMDStringInContext2(emitter->llvm, name, strlen(name));
    LLVMMetadataRef items[] = {LLVMTemporaryMDNode(emitter->llvm, NULL, 0),
                               LLVMMDNodeInContext2(emitter->llvm, &text, 1)};
    LLVMMetadataRef loop = LLVMMDNodeInContext2(emitter->llvm, items, COUNT_OF(items));
    LLVMMetadataReplaceAllUsesWith(items[0], loop);
    LLVMSetMetadata(back_edge, LLVMGetMDKindIDInContext(emitter->llvm, kind, strlen(kind)),
                    LLVMMetadataAsValue(emitter->llvm, loop));
}

static void translate_for(LlvmEmitter *emitter, const Op *op) {
    const Region *region = op->regions[0];
    const Value *index = region->parameters.items[0];
    LLVMBasicBlockRef body = llvm_block(emitter);
    LLVMBasicBlockRef after = llvm_block(emitter);
    make_phis(emitter, body, region->parameters.count, region->parameters.items);
    make_phis(emitter, after, op->result_count, op->results);
    iterate(emitter, op, llvm_constant(emitter, index->type, 0), op->operands + 1, body, after);
    continue_in(emitter, body);
    llvm_translate(emitter, region);
    LLVMValueRef next =
        LLVMBuildNSWAdd(emitter->builder, emitter->values[index->id], llvm_constant(emitter, index->type, 1), "");
    LLVMSetNUW(next, true);
    iterate(emitter, op, next, region->last->operands, body, after);
    if (op->attributes[FOR_ROLLED])
        forbid_unrolling(emitter, LLVMGetBasicBlockTerminator(LLVMGetInsertBlock(emitter->builder)));
    continue_in(emitter, after);
}

static void translate_while(LlvmEmitter *emitter, const Op *op) {
    LLVMBasicBlockRef test = llvm_block(emitter);
    LLVMBasicBlockRef body = llvm_block(emitter);
    LLVMBasicBlockRef after = llvm_block(emitter);
    make_phis(emitter, test, op->result_count, op->results);
    for (int i = 0; i < op->result_count; i++)
        for (int j = 0; j < 2; j++)
            emitter->values[op->regions[j]->parameters.items[i]->id] = emitter->values[op->results[i]->id];
    feed_phis(emitter, op->result_count, op->results, op->operands);
    LLVMBuildBr(emitter->builder, test);
    continue_in(emitter, test);
    llvm_translate(emitter, op->regions[0]);
    LLVMBuildCondBr(emitter->builder, llvm_operand(emitter, op->regions[0]->last, 0), body, after);
    continue_in(emitter, body);
    llvm_translate(emitter, op->regions[1]);
    feed_phis(emitter, op->result_count, op->results, op->regions[1]->last->operands);
    LLVMBuildBr(emitter->builder, test);
    continue_in(emitter, after);
}

/* Vectors. */

/* NULL unless the elements come from fixed places of two vectors like the result. LLVM would find the shuffle itself,
 * but slowly, and in a chain of them only in pieces. */
static LLVMValueRef shuffle(LlvmEmitter *emitter, const Op *op) {
    const Value *sources[2] = {0};
    LLVMValueRef *places = NEW_ARRAY(emitter->context, LLVMValueRef, op->operand_count);
    for (int i = 0; i < op->operand_count; i++) {
        const Op *extract = ir_made_by(op->operands[i], OP_EXTRACT);
        Scalar place;
        if (!extract || !ir_constant_of(extract->operands[1], &place) ||
            !type_equal(extract->operands[0]->type, op->results[0]->type))
            return NULL;
        const int which = sources[0] && sources[0] != extract->operands[0];
        if (sources[which] && sources[which] != extract->operands[0])
            return NULL;
        sources[which] = extract->operands[0];
        places[i] = index_constant(emitter, which * op->operand_count + (int)place);
    }
    return sources[1] ? LLVMBuildShuffleVector(emitter->builder, emitter->values[sources[0]->id],
                                               emitter->values[sources[1]->id],
                                               LLVMConstVector(places, (unsigned)op->operand_count), "")
                      : NULL;
}

static LLVMValueRef make_vector(LlvmEmitter *emitter, const Op *op) {
    LLVMValueRef shuffled = op->opcode == OP_VECTOR ? shuffle(emitter, op) : NULL;
    if (shuffled)
        return shuffled;
    const Type type = op->results[0]->type;
    LLVMValueRef poison = LLVMGetPoison(llvm_type(emitter, type));
    LLVMValueRef vector = poison;
    for (int i = 0; i < (op->opcode == OP_BROADCAST ? 1 : type.shape[0]); i++) {
        LLVMValueRef index = index_constant(emitter, i);
        vector = LLVMBuildInsertElement(emitter->builder, vector,
                                        op->opcode == OP_IOTA ? index : llvm_operand(emitter, op, i), index, "");
    }
    if (op->opcode != OP_BROADCAST)
        return vector;
    LLVMValueRef zeros = LLVMConstNull(llvm_type(emitter, type_with_element(type, ELEMENT_I32)));
    return LLVMBuildShuffleVector(emitter->builder, vector, poison, zeros, "");
}

/* Memory. */

static unsigned array_alignment(const Value *array) {
    const int64_t item_bytes = array->type.element == ELEMENT_I1
                                   ? divide_up(type_count(array->type), 8)
                                   : type_count(array->type) * element_bytes(array->type.element);
    return (unsigned)MIN(power_of_two_above(item_bytes), MAX_ARRAY_ALIGN);
}

/* Only what the first block allocates has a fixed place in the frame, and can become registers. */
static LLVMValueRef make_array(LlvmEmitter *emitter, const Value *array) {
    LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
    LLVMBasicBlockRef first = LLVMGetEntryBasicBlock(emitter->function);
    LLVMPositionBuilder(emitter->builder, first, LLVMGetFirstInstruction(first));
    LLVMValueRef memory = LLVMBuildAlloca(emitter->builder, llvm_type(emitter, array->type), "");
    LLVMSetAlignment(memory, array_alignment(array));
    LLVMPositionBuilderAtEnd(emitter->builder, current);
    return memory;
}

static LLVMValueRef masked_transfer(LlvmEmitter *emitter, const Op *op) {
    const bool reads = op->opcode == OP_READ;
    const char *name = reads ? "llvm.masked.load" : "llvm.masked.store";
    LLVMValueRef pointer = llvm_operand(emitter, op, 0);
    LLVMValueRef mask = emitter->values[ir_lane_mask(op)->id];
    LLVMValueRef value = reads ? LLVMConstNull(llvm_type(emitter, op->results[0]->type)) : llvm_operand(emitter, op, 1);
    LLVMValueRef callee = LLVMGetIntrinsicDeclaration(emitter->module, LLVMLookupIntrinsicID(name, strlen(name)),
                                                      (LLVMTypeRef[]){LLVMTypeOf(value), LLVMTypeOf(pointer)}, 2);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(callee), callee,
                          reads ? (LLVMValueRef[]){pointer, mask, value} : (LLVMValueRef[]){value, pointer, mask}, 3,
                          "");
}

static LLVMValueRef transfer(LlvmEmitter *emitter, const Op *op) {
    const bool in_array = op->opcode == OP_GET || op->opcode == OP_SET;
    const Value *value = op->result_count ? op->results[0] : op->operands[op->operand_count - 1];
    LLVMTypeRef type = llvm_type(emitter, value->type);
    LLVMValueRef pointer = llvm_operand(emitter, op, 0);
    if (in_array)
        pointer = LLVMBuildInBoundsGEP2(emitter->builder, type, pointer, (LLVMValueRef[]){llvm_operand(emitter, op, 1)},
                                        1, "");
    LLVMValueRef access = op->result_count ? LLVMBuildLoad2(emitter->builder, type, pointer, "")
                                           : LLVMBuildStore(emitter->builder, emitter->values[value->id], pointer);
    LLVMSetAlignment(access, in_array ? array_alignment(op->operands[0]) : (unsigned)op->attributes[MEMORY_ALIGN]);
    LLVMSetVolatile(access, op->attributes[MEMORY_VOLATILE] != 0);
    return access;
}

static LLVMAtomicRMWBinOp atomic_operation(AtomicKind kind, Element element) {
    switch (kind) {
    case ATOMIC_ADD: return element_is_float(element) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd;
    case ATOMIC_MIN: return element_is_signed(element) ? LLVMAtomicRMWBinOpMin : LLVMAtomicRMWBinOpUMin;
    case ATOMIC_MAX: return element_is_signed(element) ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpUMax;
    case ATOMIC_AND: return LLVMAtomicRMWBinOpAnd;
    case ATOMIC_OR: return LLVMAtomicRMWBinOpOr;
    case ATOMIC_XOR: return LLVMAtomicRMWBinOpXor;
    default: return LLVMAtomicRMWBinOpXchg;
    }
}

static LLVMValueRef update(LlvmEmitter *emitter, const Op *op) {
    const AtomicKind kind = (AtomicKind)op->attributes[0];
    const bool is_relaxed = op->attributes[1];
    const LLVMAtomicOrdering order = is_relaxed ? LLVMAtomicOrderingMonotonic : LLVMAtomicOrderingAcquireRelease;
    LLVMValueRef pointer = llvm_operand(emitter, op, 0);
    LLVMValueRef value = llvm_operand(emitter, op, 1);
    if (kind != ATOMIC_CAS)
        return LLVMBuildAtomicRMW(emitter->builder, atomic_operation(kind, op->results[0]->type.element), pointer,
                                  value, order, false);
    LLVMValueRef outcome = LLVMBuildAtomicCmpXchg(emitter->builder, pointer, llvm_operand(emitter, op, 2), value, order,
                                                  is_relaxed ? order : LLVMAtomicOrderingAcquire, false);
    return LLVMBuildExtractValue(emitter->builder, outcome, 0, "");
}

LLVMValueRef llvm_operation(LlvmEmitter *emitter, const Op *op) {
    switch (op->opcode) {
    case OP_CONSTANT: return llvm_constant(emitter, op->results[0]->type, (Scalar)op->attributes[0]);
    case OP_IOTA:
    case OP_BROADCAST:
    case OP_VECTOR: return make_vector(emitter, op);
    case OP_EXTRACT:
        return LLVMBuildExtractElement(emitter->builder, llvm_operand(emitter, op, 0), llvm_operand(emitter, op, 1),
                                       "");
    case OP_INSERT:
        return LLVMBuildInsertElement(emitter->builder, llvm_operand(emitter, op, 0), llvm_operand(emitter, op, 2),
                                      llvm_operand(emitter, op, 1), "");
    case OP_ARRAY: return make_array(emitter, op->results[0]);
    case OP_GET:
    case OP_SET: return transfer(emitter, op);
    case OP_READ:
    case OP_WRITE: return ir_lane_mask(op) ? masked_transfer(emitter, op) : transfer(emitter, op);
    case OP_UPDATE: return update(emitter, op);
    case OP_FOLD: return llvm_arithmetic(emitter, op);
    default:
        if (ir_is_elementwise(op->opcode) && ir_ops[op->opcode].effect == EFFECT_PURE)
            return llvm_arithmetic(emitter, op);
        context_fail(emitter->context, op->location, "this target has no `%s`", ir_ops[op->opcode].name);
    }
}

void llvm_translate(LlvmEmitter *emitter, const Region *region) {
    for (const Op *op = region->first; op != region->last; op = op->next) {
        llvm_set_line(emitter, op->location);
        if (op->opcode == OP_IF) {
            translate_if(emitter, op);
        } else if (op->opcode == OP_FOR) {
            translate_for(emitter, op);
        } else if (op->opcode == OP_WHILE) {
            translate_while(emitter, op);
        } else {
            LLVMValueRef result = NULL;
            if (!emitter->translate_own(emitter, op, &result))
                result = llvm_operation(emitter, op);
            if (op->result_count)
                emitter->values[op->results[0]->id] = result;
        }
    }
}
