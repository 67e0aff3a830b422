/* The rules that the builder applies to each value before it makes an operation for it. */
#ifndef TILEC_IR_FOLD_H
#define TILEC_IR_FOLD_H

#include "ir/builder.h"

/* An operation that is about to be built. */
typedef struct {
    Opcode opcode;
    Type type;
    int count;
    Value *const *operands;
    const int64_t *attributes;
} Request;

/* A simpler value with the same meaning, built if need be, or NULL. */
Value *ir_fold(Builder *builder, const Request *request);

#endif
