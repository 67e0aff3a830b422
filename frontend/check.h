/* Judges kernels without types, from their syntax and the globals that they name. */
#ifndef TILEC_FRONTEND_CHECK_H
#define TILEC_FRONTEND_CHECK_H

#include "frontend/evaluator.h"

typedef struct FoundKernel {
    const Node *node;
    const char *name;                 /* as in "Outer.kernel" */
    const struct FoundKernel *around; /* the function or the class that it is defined in, or NULL */
} FoundKernel;

typedef VEC(FoundKernel) FoundKernels;

/* The module's jit functions that can be launched: they return nothing, and are not only called by others. */
FoundKernels check_find_kernels(Evaluator *evaluator, Module *module);

/* Raises at the first name, call or construct that no types could make compile, in the function or in those it calls.
 */
void check_function(Evaluator *evaluator, const Object *function);
/* The same for a kernel inside a function or a class, which is not run. So its decorators are not looked at, and the
 * variables around it may hold anything. */
void check_nested(Evaluator *evaluator, Module *module, const FoundKernel *kernel);

#endif
