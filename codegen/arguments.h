/* Where a kernel's parameters lie in the argument block of runtime/kernel_abi.h. */
#ifndef TILEC_CODEGEN_ARGUMENTS_H
#define TILEC_CODEGEN_ARGUMENTS_H

#include "ir/ir.h"
#include "runtime/kernel_abi.h"

/* The offset in bytes of each parameter, and after those the size of the block. */
static inline uint32_t *argument_offsets(Context *context, const Function *kernel) {
    const Values *parameters = &kernel->body->parameters;
    uint32_t *offsets = NEW_ARRAY(context, uint32_t, parameters->count + 1);
    uint32_t end = sizeof(KernelHeader);
    for (int i = 0; i < parameters->count; i++) {
        const int bytes = element_bytes(parameters->items[i]->type.element);
        offsets[i] = (uint32_t)round_up(end, bytes);
        end = offsets[i] + (uint32_t)bytes;
    }
    offsets[parameters->count] = end;
    return offsets;
}

#endif
