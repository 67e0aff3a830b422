/* A kernel's run-time control flow, as structured operations that carry its variables. */
#ifndef TILEC_FRONTEND_CONTROL_H
#define TILEC_FRONTEND_CONTROL_H

#include "frontend/evaluator.h"

/* branches.c. `otherwise` may be NULL. */
void control_if(Evaluator *evaluator, Object *condition, const Node *then, const Node *otherwise);
/* `then if condition else otherwise` */
Object *control_choose(Evaluator *evaluator, Object *condition, const Node *then, const Node *otherwise);
/* Runs the action on the paths that have not left by `return`, `break` or `continue`. */
void control_unless_left(Evaluator *evaluator, Action action, void *data);
/* Lets the paths that left by `continue` go on. */
void control_end_iteration(Evaluator *evaluator);
/* The scalar int1 that says whether the operand is not zero. */
Value *control_condition(Evaluator *evaluator, Object *operand);

/* loops.c. A `for` over the range, or with NULL a `while`. Its `else` is left to the caller. */
void control_loop(Evaluator *evaluator, const Node *node, Object *range);

/* structure.c. A variable holds a tensor, a constant, or a tuple or an instance of such. */
int structure_part_count(const Object *object);
Object **structure_part(const Object *object, int index);
/* Whether they differ in nothing but their tensors' values. */
bool structure_matches(Evaluator *evaluator, Object *a, Object *b);
/* Appends the values of its tensors. */
void structure_flatten(Evaluator *evaluator, const Object *object, Values *values);
/* A copy whose tensors take the next values, in the same order. */
Object *structure_rebuild(Evaluator *evaluator, Object *object, Value *const **next);
/* A value of the type, for a path on which it is never read. */
Value *structure_filler(Builder *builder, Type type);

#endif
