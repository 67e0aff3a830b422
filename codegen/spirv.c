/* Lane IR to SPIR-V: the walk over regions, which become structured control flow with a phi for each carried value. */
#include "codegen/spirv_internal.h"

static void emit_region(SpirvEmitter *emitter, const Region *region);

static void put(SpirvEmitter *emitter, SpvOp opcode, int count, const uint32_t *words) {
    spirv_put(&emitter->module, SECTION_BODY, opcode, count, words);
}

static void start_block(SpirvEmitter *emitter, uint32_t label) {
    put(emitter, SpvOpLabel, WORDS(label));
    emitter->block = label;
    emitter->module.blocks++;
}

static void emit_if(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const uint32_t merge = spirv_id(module);
    uint32_t starts[2];
    uint32_t ends[2];
    for (int i = 0; i < 2; i++) {
        const bool is_empty = op->regions[i]->first == op->regions[i]->last;
        starts[i] = i == 1 && is_empty ? merge : spirv_id(module);
        ends[i] = emitter->block;
    }
    put(emitter, SpvOpSelectionMerge, WORDS(merge, SpvSelectionControlMaskNone));
    put(emitter, SpvOpBranchConditional, WORDS(spirv_operand(emitter, op, 0), starts[0], starts[1]));
    for (int i = 0; i < 2 && starts[i] != merge; i++) {
        start_block(emitter, starts[i]);
        emit_region(emitter, op->regions[i]);
        ends[i] = emitter->block;
        put(emitter, SpvOpBranch, WORDS(merge));
    }
    start_block(emitter, merge);
    for (int i = 0; i < op->result_count; i++)
        emitter->ids[op->results[i]->id] =
            spirv_compute(module, SpvOpPhi, spirv_type(module, op->results[i]->type),
                          WORDS(spirv_operand(emitter, op->regions[0]->last, i), ends[0],
                                spirv_operand(emitter, op->regions[1]->last, i), ends[1]));
}

typedef struct {
    uint32_t header, test, body, latch, merge;
    int *next_values; /* for each phi, the word of the body that takes its value from the latch */
} Loop;

/* Writes the header. Its phis are the parameters of every region, and the results. */
static Loop open_loop(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const bool is_counted = op->opcode == OP_FOR;
    const uint32_t before = emitter->block;
    const uint32_t first = module->last_id + 1;
    const Loop loop = {first,     first + 1, first + 2,
                       first + 3, first + 4, NEW_ARRAY(module->context, int, op->operand_count)};
    module->last_id = loop.merge;
    put(emitter, SpvOpBranch, WORDS(loop.header));
    start_block(emitter, loop.header);
    for (int i = 0; i < op->operand_count; i++) {
        const Type type = op->operands[i]->type;
        const uint32_t initial =
            i < is_counted ? spirv_constant(module, type.element, 0) : spirv_operand(emitter, op, i);
        const uint32_t phi =
            spirv_compute(module, SpvOpPhi, spirv_type(module, type), WORDS(initial, before, 0, loop.latch));
        loop.next_values[i] = module->sections[SECTION_BODY].count - 2;
        for (int j = 0; j < op->region_count; j++)
            emitter->ids[op->regions[j]->parameters.items[i]->id] = phi;
        if (i >= is_counted)
            emitter->ids[op->results[i - is_counted]->id] = phi;
    }
    const bool is_rolled =
        (op->attributes[FOR_ROLLED] && !op->attributes[FOR_UNROLL]) || emitter->target->unrolls_slowly;
    const SpvLoopControlMask control = is_rolled                    ? SpvLoopControlDontUnrollMask
                                       : op->attributes[FOR_UNROLL] ? SpvLoopControlUnrollMask
                                                                    : SpvLoopControlMaskNone;
    put(emitter, SpvOpLoopMerge, WORDS(loop.merge, loop.latch, control));
    put(emitter, SpvOpBranch, WORDS(loop.test));
    start_block(emitter, loop.test);
    return loop;
}

static void emit_loop(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const bool is_counted = op->opcode == OP_FOR;
    const Region *body = op->regions[op->region_count - 1];
    const Loop loop = open_loop(emitter, op);
    const Value *index = is_counted ? body->parameters.items[0] : NULL;
    uint32_t goes_on;
    if (index) {
        goes_on = spirv_scalar(emitter, SpvOpSLessThan, ELEMENT_I1,
                               WORDS(emitter->ids[index->id], spirv_operand(emitter, op, 0)));
    } else {
        emit_region(emitter, op->regions[0]);
        goes_on = spirv_operand(emitter, op->regions[0]->last, 0);
    }
    put(emitter, SpvOpBranchConditional, WORDS(goes_on, loop.body, loop.merge));

    start_block(emitter, loop.body);
    emit_region(emitter, body);
    put(emitter, SpvOpBranch, WORDS(loop.latch));
    start_block(emitter, loop.latch);
    for (int i = 0; i < op->operand_count; i++) {
        const uint32_t next =
            index && i == 0
                ? spirv_scalar(emitter, SpvOpIAdd, index->type.element,
                               WORDS(emitter->ids[index->id], spirv_constant(module, index->type.element, 1)))
                : spirv_operand(emitter, body->last, i - is_counted);
        module->sections[SECTION_BODY].items[loop.next_values[i]] = next;
    }
    put(emitter, SpvOpBranch, WORDS(loop.header));
    start_block(emitter, loop.merge);
}

static uint32_t construct(SpirvEmitter *emitter, const Op *op) {
    uint32_t *parts = NEW_ARRAY(emitter->module.context, uint32_t, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        parts[i] = spirv_operand(emitter, op, i);
    return spirv_compute(&emitter->module, SpvOpCompositeConstruct, spirv_type(&emitter->module, op->results[0]->type),
                         op->operand_count, parts);
}

static uint32_t multiply_matrices(SpirvEmitter *emitter, const Op *op) {
    uint32_t words[4] = {0};
    for (int i = 0; i < 3; i++) {
        words[i] = spirv_operand(emitter, op, i);
        if (element_is_signed(op->operands[i]->type.element))
            words[3] |= (uint32_t)SpvCooperativeMatrixOperandsMatrixASignedComponentsKHRMask << i;
    }
    if (element_is_signed(op->results[0]->type.element))
        words[3] |= SpvCooperativeMatrixOperandsMatrixResultSignedComponentsKHRMask;
    return spirv_compute(&emitter->module, SpvOpCooperativeMatrixMulAddKHR,
                         spirv_type(&emitter->module, op->results[0]->type), words[3] ? 4 : 3, words);
}

/* A shader can only change a matrix's elements one at a time. */
static uint32_t build_matrix(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Element element = op->results[0]->type.element;
    const uint32_t type = spirv_type(module, op->results[0]->type);
    uint32_t matrix = 0;
    for (int i = 0; i < op->operand_count; i++) {
        uint32_t part = spirv_operand(emitter, op, i);
        if (element == ELEMENT_BF16)
            part = spirv_compute(module, SpvOpBitcast, spirv_component_type(module, element), WORDS(part));
        matrix = i ? spirv_compute(module, SpvOpCompositeInsert, type, WORDS(part, matrix, (uint32_t)i))
                   : spirv_compute(module, SpvOpCompositeConstruct, type, WORDS(part));
    }
    return matrix;
}

static uint32_t emit_operation(SpirvEmitter *emitter, const Op *op) {
    const bool is_shader = spirv_is_shader(emitter);
    switch (op->opcode) {
    case OP_CONSTANT: return spirv_constant(&emitter->module, op->results[0]->type.element, (Scalar)op->attributes[0]);
    case OP_BROADCAST:
    case OP_VECTOR: return construct(emitter, op);
    case OP_EXTRACT:
        return spirv_scalar(emitter, SpvOpCompositeExtract, op->results[0]->type.element,
                            WORDS(spirv_operand(emitter, op, 0), (uint32_t)op->operands[1]->op->attributes[0]));
    case OP_MATRIX_ELEMENT:
        return spirv_scalar(emitter, SpvOpCompositeExtract, op->results[0]->type.element,
                            WORDS(spirv_operand(emitter, op, 0), (uint32_t)op->attributes[0]));
    case OP_MATRIX_OF: return (is_shader ? build_matrix : spirv_intel_operation)(emitter, op);
    case OP_MATRIX_READ: return (is_shader ? spirv_memory_operation : spirv_intel_operation)(emitter, op);
    case OP_MATRIX_MULTIPLY: return (is_shader ? multiply_matrices : spirv_intel_operation)(emitter, op);
    case OP_PATCH_READ:
    case OP_PATCH_WRITE:
    case OP_PATCH_PREFETCH: return spirv_intel_operation(emitter, op);
    case OP_SHUFFLE:
    case OP_LANE_FOLD: return spirv_subgroup_operation(emitter, op);
    case OP_PROGRAM_ID:
    case OP_PROGRAM_COUNT:
    case OP_THREAD:
    case OP_SUBGROUP:
    case OP_SCRATCH: return spirv_launch_value(emitter, op);
    case OP_SHARED:
    case OP_ARRAY:
    case OP_GET:
    case OP_SET:
    case OP_READ:
    case OP_WRITE:
    case OP_UPDATE:
    case OP_MATRIX_WRITE:
    case OP_BARRIER: return spirv_memory_operation(emitter, op);
    default: return spirv_elementwise(emitter, op);
    }
}

static void emit_region(SpirvEmitter *emitter, const Region *region) {
    for (const Op *op = region->first; op != region->last; op = op->next) {
        if (op->opcode == OP_IF) {
            emit_if(emitter, op);
        } else if (op->region_count) {
            emit_loop(emitter, op);
        } else {
            const uint32_t id = emit_operation(emitter, op);
            if (op->result_count)
                emitter->ids[op->results[0]->id] = id;
        }
    }
}

static void note_atomic(Op *op, void *found) {
    *(bool *)found |= op->opcode == OP_UPDATE;
}

Code emit_spirv(Context *context, Function *kernel, const Target *target, SpirvFlavour flavour, bool must_validate) {
    SpirvEmitter emitter = {.module = {.context = context, .flavour = flavour, .subgroup_size = kernel->subgroup_size},
                            .kernel = kernel,
                            .target = target,
                            .ids = NEW_ARRAY(context, uint32_t, kernel->value_count),
                            .holds_computed_half = spirv_find_computed_halves(context, kernel),
                            .uses = ir_count_uses(context, kernel)};
    ir_walk(kernel->body, note_atomic, &emitter.meets_other_blocks);
    const uint32_t function = spirv_begin_entry(&emitter);
    emit_region(&emitter, kernel->body);
    spirv_end_entry(&emitter, function);
    return spirv_finish(&emitter.module, kernel->location, must_validate);
}
