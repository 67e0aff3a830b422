/* Lowers and emits a compilation's variants, on several threads. */
#ifndef TILEC_COMPILER_VARIANTS_H
#define TILEC_COMPILER_VARIANTS_H

#include "codegen/bundle.h"
#include "compiler/destination.h"
#include "passes/passes.h"

typedef struct {
    const Variant *variant;
    const Destination *destination;
    const PassOptions *options;
    BundleKernel *kernel; /* receives the result, whose function has parameters and sizes but no operations */
} VariantTask;

typedef struct {
    int threads;              /* zero picks a number */
    CodeForm form;            /* a bundle needs CODE_IMAGE */
    const char *cache_folder; /* or NULL */
    bool keeps_lines;         /* as in Function */
                              /* If set, hears of each task that is done, on any thread but on one at a time. */
    void (*progress)(void *data, int done, int count);
    void *progress_data;
} EmitOptions;

/* Variants that lower to the same IR share one Code. The results live in the context. Neither they nor the error, which
 * is the first task's that fails, depend on how the threads run. */
void variants_compile(Context *context, const VariantTask *tasks, int count, const EmitOptions *options);

#endif
