/* What the parts of the SPIR-V emitter share. They take the legal IR that passes/legalise/legalise.h describes. */
#ifndef TILEC_CODEGEN_SPIRV_INTERNAL_H
#define TILEC_CODEGEN_SPIRV_INTERNAL_H

#include "codegen/spirv_module.h"

typedef struct {
    SpirvModule module;
    Function *kernel;
    const Target *target;
    uint32_t *ids;                                        /* of each value, by its id in the IR */
    uint32_t block;                                       /* the label of the block being written */
    uint32_t math;                                        /* the extended instruction set */
    uint32_t grid[GRID_AXES], origin[GRID_AXES], scratch; /* the KernelHeader */
    const bool *holds_computed_half;                      /* by id in the IR */
    const int *uses;                                      /* likewise */
    bool meets_other_blocks;                              /* through atomics */
} SpirvEmitter;

static inline bool spirv_is_shader(const SpirvEmitter *emitter) {
    return emitter->module.flavour == SPIRV_SHADER;
}

static inline uint32_t spirv_operand(const SpirvEmitter *emitter, const Op *op, int index) {
    return emitter->ids[op->operands[index]->id];
}

/* An instruction whose result is a scalar. */
static inline uint32_t spirv_scalar(SpirvEmitter *emitter, SpvOp opcode, Element result, int count,
                                    const uint32_t *operands) {
    return spirv_compute(&emitter->module, opcode, spirv_scalar_type(&emitter->module, result), count, operands);
}

/* Each returns the id of the operation's result, or 0 if it has none. */
uint32_t spirv_elementwise(SpirvEmitter *emitter, const Op *op);
uint32_t spirv_subgroup_operation(SpirvEmitter *emitter, const Op *op);
uint32_t spirv_memory_operation(SpirvEmitter *emitter, const Op *op);
uint32_t spirv_launch_value(SpirvEmitter *emitter, const Op *op);
uint32_t spirv_intel_operation(SpirvEmitter *emitter, const Op *op);

/* The thread's number in its subgroup. */
uint32_t spirv_lane(SpirvEmitter *emitter);
/* A ptr or an sptr as a pointer to such an item. */
uint32_t spirv_typed_pointer(SpirvEmitter *emitter, const Value *pointer, Type item);

/* An integer, i1 or pointer at the width of `to`, extended by the signedness of `from`. */
uint32_t spirv_resize(SpirvEmitter *emitter, uint32_t id, Element from, Element to);
/* base + index * scale in the integer or pointer type `element`, which both have. A base of 0 is none. */
uint32_t spirv_scaled_sum(SpirvEmitter *emitter, Element element, uint32_t base, uint32_t index, int64_t scale);

/* By id, whether a value may hold the bits of an f16 that the kernel has computed. */
const bool *spirv_find_computed_halves(Context *context, Function *kernel);
/* A u32 zero that a driver's compiler cannot see through. */
uint32_t spirv_hidden_zero(SpirvEmitter *emitter);
/* The cast's operand, in a form whose rounding a driver cannot undo. */
uint32_t spirv_cast_source(SpirvEmitter *emitter, const Op *cast);

/* Starts the function, up to the loads of its arguments. Returns its id. */
uint32_t spirv_begin_entry(SpirvEmitter *emitter);
/* Ends the function and declares it as the entry point. */
void spirv_end_entry(SpirvEmitter *emitter, uint32_t function);

#endif
