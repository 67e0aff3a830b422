/* Memory in SPIR-V: private arrays, reads, writes, atomics and barriers.
 *
 * Addresses are integers until the access, which makes a typed pointer. A shader cannot cast a pointer to shared
 * memory, so there each type has its own array, and all of them alias (SPV_KHR_workgroup_memory_explicit_layout).
 *
 * In Vulkan's memory model an access is private to its thread unless it says otherwise. Only those to shared memory
 * and those marked coherent do, which leaves the driver free to cache and reorder all the others. */
#include "codegen/spirv_internal.h"

enum { QUAD_BYTES = 16, SHARED_ALIGN = 64, MAX_ACCESS_WORDS = 8 };

static int64_t type_bytes(Type type) {
    return type_count(type) * element_bytes(type.element);
}

static bool is_shared(const Value *pointer) {
    return pointer->type.element == ELEMENT_SPTR;
}

static void decorate(SpirvModule *module, int count, const uint32_t *words) {
    spirv_put(module, SECTION_DECORATIONS, SpvOpDecorate, count, words);
}

/* A Block whose one member is an array of `length` items, or of any number if that is 0. */
static uint32_t block_of_array(SpirvModule *module, Type item, uint32_t length) {
    const uint32_t item_type = spirv_type(module, item);
    const uint32_t length_id = length ? spirv_u32(module, length) : 0;
    uint32_t *block = spirv_remembered(module, WORDS(SpvOpTypeStruct, item_type, length));
    if (*block)
        return *block;
    /* Not spirv_declare_type: a private array of the same items may not have a stride. */
    const uint32_t array = spirv_id(module);
    *block = spirv_id(module);
    spirv_put(module, SECTION_GLOBALS, length ? SpvOpTypeArray : SpvOpTypeRuntimeArray, length ? 3 : 2,
              (uint32_t[]){array, item_type, length_id});
    spirv_put(module, SECTION_GLOBALS, SpvOpTypeStruct, WORDS(*block, array));
    decorate(module, WORDS(array, SpvDecorationArrayStride, (uint32_t)type_bytes(item)));
    decorate(module, WORDS(*block, SpvDecorationBlock));
    spirv_put(module, SECTION_DECORATIONS, SpvOpMemberDecorate, WORDS(*block, 0, SpvDecorationOffset, 0));
    return *block;
}

static uint32_t shared_length(const SpirvEmitter *emitter, int64_t item_bytes) {
    return (uint32_t)(round_up(MAX(emitter->kernel->shared_bytes, 1), QUAD_BYTES) / item_bytes);
}

static uint32_t shared_view(SpirvEmitter *emitter, Type item) {
    SpirvModule *module = &emitter->module;
    const uint32_t block = block_of_array(module, item, shared_length(emitter, type_bytes(item)));
    uint32_t *view = spirv_remembered(module, WORDS(SpvOpVariable, SpvStorageClassWorkgroup, block));
    if (*view)
        return *view;
    spirv_extension(module, "SPV_KHR_workgroup_memory_explicit_layout");
    spirv_capability(module, SpvCapabilityWorkgroupMemoryExplicitLayoutKHR);
    if (element_bytes(item.element) < 4)
        spirv_capability(module, element_bytes(item.element) == 1
                                     ? SpvCapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR
                                     : SpvCapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR);
    *view = spirv_variable(module, SpvStorageClassWorkgroup, block);
    decorate(module, WORDS(*view, SpvDecorationAliased));
    return *view;
}

/* The pointer's index in a view, less what is added to *constant; 0 for none. Offsets of whole items are added after
 * the division, since a driver cannot take them back through it to put them in the instruction's immediate. */
static uint32_t view_index(SpirvEmitter *emitter, const Value *pointer, int64_t item_bytes, uint32_t *constant) {
    const Op *offset = ir_made_by(pointer, OP_OFFSET);
    Scalar steps;
    if (ir_made_by(pointer, OP_SHARED))
        return 0;
    if (offset && ir_constant_of(offset->operands[1], &steps)) {
        const int64_t bytes = (int64_t)(steps * (Scalar)offset->attributes[0]);
        if (bytes % item_bytes == 0) {
            *constant += (uint32_t)(bytes / item_bytes);
            return view_index(emitter, offset->operands[0], item_bytes, constant);
        }
    } else if (offset && offset->attributes[0] % item_bytes == 0) {
        const uint32_t base = view_index(emitter, offset->operands[0], item_bytes, constant);
        const uint32_t index =
            spirv_resize(emitter, spirv_operand(emitter, offset, 1), offset->operands[1]->type.element, ELEMENT_U32);
        return spirv_scaled_sum(emitter, ELEMENT_U32, base, index, offset->attributes[0] / item_bytes);
    }
    const uint32_t shift = spirv_u32(&emitter->module, (uint32_t)__builtin_ctzll((uint64_t)item_bytes));
    return spirv_scalar(emitter, SpvOpShiftRightArithmetic, ELEMENT_U32, WORDS(emitter->ids[pointer->id], shift));
}

static uint32_t shader_shared_pointer(SpirvEmitter *emitter, const Value *pointer, Type item) {
    SpirvModule *module = &emitter->module;
    uint32_t constant = 0;
    uint32_t index = view_index(emitter, pointer, type_bytes(item), &constant);
    if (constant || !index)
        index = spirv_scaled_sum(emitter, ELEMENT_U32, index, spirv_u32(module, constant), 1);
    const uint32_t view = shared_view(emitter, item);
    const uint32_t type = spirv_pointer_type(module, SpvStorageClassWorkgroup, spirv_type(module, item));
    return spirv_compute(module, SpvOpAccessChain, type, WORDS(view, spirv_u32(module, 0), index));
}

static uint32_t kernel_shared_pointer(SpirvEmitter *emitter, const Value *pointer, Type item) {
    SpirvModule *module = &emitter->module;
    const uint32_t byte = spirv_scalar_type(module, ELEMENT_U8);
    uint32_t *bytes = spirv_remembered(module, WORDS(SpvOpVariable, SpvStorageClassWorkgroup));
    if (!*bytes) {
        const Type array = {.element = ELEMENT_U8, .items = (int32_t)shared_length(emitter, 1)};
        *bytes = spirv_variable(module, SpvStorageClassWorkgroup, spirv_type(module, array));
        decorate(module, WORDS(*bytes, SpvDecorationAlignment, SHARED_ALIGN));
    }
    const uint32_t byte_pointer = spirv_pointer_type(module, SpvStorageClassWorkgroup, byte);
    const uint32_t address =
        spirv_compute(module, SpvOpInBoundsAccessChain, byte_pointer, WORDS(*bytes, emitter->ids[pointer->id]));
    const uint32_t type = spirv_pointer_type(module, SpvStorageClassWorkgroup, spirv_type(module, item));
    return type == byte_pointer ? address : spirv_compute(module, SpvOpBitcast, type, WORDS(address));
}

static uint32_t device_pointer(SpirvEmitter *emitter, const Value *pointer, uint32_t pointee) {
    const SpvStorageClass storage =
        spirv_is_shader(emitter) ? SpvStorageClassPhysicalStorageBuffer : SpvStorageClassCrossWorkgroup;
    return spirv_compute(&emitter->module, SpvOpConvertUToPtr, spirv_pointer_type(&emitter->module, storage, pointee),
                         WORDS(emitter->ids[pointer->id]));
}

uint32_t spirv_typed_pointer(SpirvEmitter *emitter, const Value *pointer, Type item) {
    if (is_shared(pointer))
        return (spirv_is_shader(emitter) ? shader_shared_pointer : kernel_shared_pointer)(emitter, pointer, item);
    if (spirv_is_shader(emitter) && element_bytes(item.element) < 4)
        spirv_capability(&emitter->module, element_bytes(item.element) == 1 ? SpvCapabilityStorageBuffer8BitAccess
                                                                            : SpvCapabilityStorageBuffer16BitAccess);
    return device_pointer(emitter, pointer, spirv_type(&emitter->module, item));
}

/* A matrix's pointer has to point into an array. One of u32x4 tells the driver that every row is aligned. */
static uint32_t matrix_pointer(SpirvEmitter *emitter, const Value *pointer) {
    SpirvModule *module = &emitter->module;
    const Type quad = type_vector(ELEMENT_U32, QUAD_BYTES / 4);
    if (is_shared(pointer) || !spirv_is_shader(emitter))
        return spirv_typed_pointer(emitter, pointer, quad);
    const uint32_t block = device_pointer(emitter, pointer, block_of_array(module, quad, 0));
    const uint32_t type = spirv_pointer_type(module, SpvStorageClassPhysicalStorageBuffer, spirv_type(module, quad));
    const uint32_t zero = spirv_u32(module, 0);
    return spirv_compute(module, SpvOpAccessChain, type, WORDS(block, zero, zero));
}

typedef struct {
    uint32_t words[MAX_ACCESS_WORDS];
    int count;
} Access;

static void add_word(Access *access, uint32_t word) {
    access->words[access->count++] = word;
}

static void add_memory_operands(SpirvEmitter *emitter, Access *access, const Op *op, const int64_t *attributes) {
    const bool in_shared = is_shared(op->operands[0]);
    const bool is_volatile = attributes[MEMORY_VOLATILE];
    const bool is_public = spirv_is_shader(emitter) && (in_shared || is_volatile || attributes[MEMORY_COHERENT]);
    const bool states_alignment = !spirv_is_shader(emitter) || !in_shared;
    const uint32_t publish =
        op->result_count ? SpvMemoryAccessMakePointerVisibleMask : SpvMemoryAccessMakePointerAvailableMask;
    add_word(access, (is_volatile ? SpvMemoryAccessVolatileMask : 0U) |
                         (states_alignment ? SpvMemoryAccessAlignedMask : 0U) |
                         (is_public ? publish | SpvMemoryAccessNonPrivatePointerMask : 0U));
    if (states_alignment)
        add_word(access, (uint32_t)MIN(attributes[MEMORY_ALIGN], QUAD_BYTES));
    const bool leaves_block = !in_shared && (is_volatile || emitter->meets_other_blocks);
    if (is_public)
        add_word(access, spirv_u32(&emitter->module, leaves_block ? SpvScopeQueueFamily : SpvScopeWorkgroup));
}

static uint32_t transfer(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Type type = op->result_count ? op->results[0]->type : op->operands[1]->type;
    Access access = {0};
    add_word(&access, type.matrix ? matrix_pointer(emitter, op->operands[0])
                                  : spirv_typed_pointer(emitter, op->operands[0], type));
    if (!op->result_count)
        add_word(&access, spirv_operand(emitter, op, 1));
    if (type.matrix) {
        add_word(&access, spirv_u32(module, op->attributes[1] ? SpvCooperativeMatrixLayoutColumnMajorKHR
                                                              : SpvCooperativeMatrixLayoutRowMajorKHR));
        add_word(&access, spirv_u32(module, (uint32_t)(op->attributes[0] / QUAD_BYTES)));
        /* A matrix in device memory is staged in scratch, for other threads. */
        add_memory_operands(emitter, &access, op, (int64_t[IR_MAX_ATTRIBUTES]){QUAD_BYTES, [MEMORY_COHERENT] = true});
    } else {
        add_memory_operands(emitter, &access, op, op->attributes);
    }
    if (op->result_count)
        return spirv_compute(module, type.matrix ? SpvOpCooperativeMatrixLoadKHR : SpvOpLoad, spirv_type(module, type),
                             access.count, access.words);
    spirv_put(module, SECTION_BODY, type.matrix ? SpvOpCooperativeMatrixStoreKHR : SpvOpStore, access.count,
              access.words);
    return 0;
}

static uint32_t device_memory_mask(const SpirvEmitter *emitter) {
    return spirv_is_shader(emitter) ? SpvMemorySemanticsUniformMemoryMask : SpvMemorySemanticsCrossWorkgroupMemoryMask;
}

static SpvOp atomic_instruction(SpirvModule *module, AtomicKind kind, Element element) {
    if (element_is_float(element)) {
        spirv_extension(module, "SPV_EXT_shader_atomic_float_add");
        spirv_capability(module, SpvCapabilityAtomicFloat32AddEXT);
        return SpvOpAtomicFAddEXT;
    }
    if (ir_elements[element].bits == 64)
        spirv_capability(module, SpvCapabilityInt64Atomics);
    switch (kind) {
    case ATOMIC_ADD: return SpvOpAtomicIAdd;
    case ATOMIC_MIN: return element_is_signed(element) ? SpvOpAtomicSMin : SpvOpAtomicUMin;
    case ATOMIC_MAX: return element_is_signed(element) ? SpvOpAtomicSMax : SpvOpAtomicUMax;
    case ATOMIC_AND: return SpvOpAtomicAnd;
    case ATOMIC_OR: return SpvOpAtomicOr;
    case ATOMIC_XOR: return SpvOpAtomicXor;
    case ATOMIC_EXCHANGE: return SpvOpAtomicExchange;
    default: return SpvOpAtomicCompareExchange;
    }
}

static uint32_t update(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Type type = op->results[0]->type;
    const AtomicKind kind = (AtomicKind)op->attributes[0];
    const bool is_relaxed = op->attributes[1];
    const uint32_t memory = device_memory_mask(emitter);
    Access access = {0};
    add_word(&access, spirv_typed_pointer(emitter, op->operands[0], type));
    add_word(&access, spirv_u32(module, spirv_is_shader(emitter) ? SpvScopeQueueFamily : SpvScopeDevice));
    add_word(&access, spirv_u32(module, is_relaxed ? 0 : memory | SpvMemorySemanticsAcquireReleaseMask));
    if (kind == ATOMIC_CAS)
        add_word(&access, spirv_u32(module, is_relaxed ? 0 : memory | SpvMemorySemanticsAcquireMask));
    for (int i = 1; i < op->operand_count; i++)
        add_word(&access, spirv_operand(emitter, op, i));
    return spirv_scalar(emitter, atomic_instruction(module, kind, type.element), type.element, access.count,
                        access.words);
}

static void barrier(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const uint32_t scope = spirv_u32(module, op->attributes[BARRIER_SUBGROUP] ? SpvScopeSubgroup : SpvScopeWorkgroup);
    const uint32_t memory =
        SpvMemorySemanticsWorkgroupMemoryMask | (op->attributes[BARRIER_GLOBAL] ? device_memory_mask(emitter) : 0);
    spirv_put(module, SECTION_BODY, SpvOpControlBarrier,
              WORDS(scope, scope, spirv_u32(module, SpvMemorySemanticsAcquireReleaseMask | memory)));
}

static uint32_t access_array(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const uint32_t type = spirv_type(module, op->result_count ? op->results[0]->type : op->operands[2]->type);
    const uint32_t item =
        spirv_compute(module, SpvOpAccessChain, spirv_pointer_type(module, SpvStorageClassFunction, type),
                      WORDS(spirv_operand(emitter, op, 0), spirv_operand(emitter, op, 1)));
    if (op->result_count)
        return spirv_compute(module, SpvOpLoad, type, WORDS(item));
    spirv_put(module, SECTION_BODY, SpvOpStore, WORDS(item, spirv_operand(emitter, op, 2)));
    return 0;
}

uint32_t spirv_memory_operation(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    switch (op->opcode) {
    case OP_SHARED: return spirv_u32(module, 0);
    case OP_ARRAY: return spirv_variable(module, SpvStorageClassFunction, spirv_type(module, op->results[0]->type));
    case OP_GET:
    case OP_SET: return access_array(emitter, op);
    case OP_UPDATE: return update(emitter, op);
    case OP_BARRIER: barrier(emitter, op); return 0;
    default: return transfer(emitter, op);
    }
}
