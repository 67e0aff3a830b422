/* The types of a kernel's run-time values: promotion, casts, broadcasting and operators, by Triton's rules.
 * An operand may be a constant number wherever it may be a tensor. */
#ifndef TILEC_FRONTEND_TENSOR_H
#define TILEC_FRONTEND_TENSOR_H

#include "frontend/evaluator.h"

/* The kernel's builder, at the place being evaluated. */
Builder *tensor_builder(Evaluator *evaluator);

/* A constant takes the first type that holds it. */
Object *tensor_from(Evaluator *evaluator, Object *operand);
/* The same for each number in a value of any kind, through its tuples. */
Object *tensor_materialise(Evaluator *evaluator, Object *object);
/* A constant goes straight to the dtype, and so is rounded only once. */
Object *tensor_cast(Evaluator *evaluator, Object *operand, Object *dtype, bool toward_zero);

/* Refuses a shape past the limits on rank and size. */
Type tensor_shape(Evaluator *evaluator, Element element, int rank, const int64_t *extents);
Type tensor_common_shape(Evaluator *evaluator, Type a, Type b);
/* To a shape that tensor_common_shape has given. */
Object *tensor_broadcast(Evaluator *evaluator, Object *tensor, Type shape);

typedef enum {
    PROMOTE_EXACTLY,  /* a constant takes its own type first, as in a comparison */
    PROMOTE_ADOPTING, /* a constant adopts the tensor's type, unless it is of a higher kind */
    PROMOTE_DIVIDING, /* the same, for `/`, `//` and `%` */
} Promotion;

/* Makes both operands tensors of one type. Their shapes stay. */
void tensor_promote(Evaluator *evaluator, Object **a, Object **b, Promotion promotion);

/* Has the interpreter check that no element is zero. */
void tensor_claim(Evaluator *evaluator, Object *tensor, Object *message);
/* Has the interpreter give this warning if any element is true. */
void tensor_warn(Evaluator *evaluator, Value *condition, const char *message);

Object *tensor_operate(Evaluator *evaluator, Operator operation, Object *a, Object *b);
Object *tensor_operate_unary(Evaluator *evaluator, int sign, Object *a);
void tensor_check_logical(Evaluator *evaluator, Object *tensor, const char *word);

#endif
