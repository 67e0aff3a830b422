/* From a host function, after planning, to the bytecode of runtime/plan_code.h. */
#ifndef TILEC_CODEGEN_PLAN_H
#define TILEC_CODEGEN_PLAN_H

#include "codegen/bundle.h"

/* How a plan's strings and kernels get their numbers in the bundle. */
typedef struct {
    uint32_t (*string)(void *data, const char *text, size_t length);
    uint32_t (*kernel)(void *data, const BundleKernel *kernel);
    void *data;
} PlanTables;

typedef struct {
    VEC(uint64_t) constants;
    VEC(uint32_t) words;
    uint32_t register_count;
} PlanCode;

/* Fails the context, at the operation's place, on what a plan cannot hold. */
PlanCode plan_encode(Context *context, const BundlePlan *plan, const PlanTables *tables);

#endif
