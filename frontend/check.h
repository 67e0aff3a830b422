/* Judges kernels without types, from their syntax and the globals that they name. */
#ifndef TILEC_FRONTEND_CHECK_H
#define TILEC_FRONTEND_CHECK_H

#include "frontend/evaluator.h"

/* The module's jit functions that can be launched: they return nothing, and are not only called by others. */
Nodes check_find_kernels(Evaluator *evaluator, Module *module);

/* Raises at the first name, call or construct that no types could make compile, in the function or in those it calls.
 */
void check_function(Evaluator *evaluator, const Object *function);

#endif
