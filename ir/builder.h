/* Builds operations at a cursor. It folds as it goes, so a call may return a constant or a value that existed.
 * Types are the caller's business; ir_verify checks them. */
#ifndef TILEC_IR_BUILDER_H
#define TILEC_IR_BUILDER_H

#include "ir/ir.h"

typedef struct {
    Context *context;
    Function *function;
    Region *region;
    Op *before;        /* NULL appends to the region */
    Location location; /* given to what is built */
    Map *known;        /* if set, pure operations are merged and hoisted out of loops; the cursor must only append */
} Builder;

/* With the cursor at the end of the function's body. */
Builder ir_builder(Context *context, Function *function);
void ir_build_before(Builder *builder, Op *op);
/* Moves the cursor to the end of the region. */
void ir_build_in(Builder *builder, Region *region);
/* Moves the cursor to just after the operation, as when its regions are done. */
void ir_build_after(Builder *builder, Op *op);

/* Any operation, unfolded, with no results or regions yet. */
Op *ir_op(Builder *builder, Opcode opcode, int count, Value *const *operands);
Value *ir_result(Builder *builder, Op *op, Type type);
/* Any operation with one result and no regions. `attributes` holds IR_MAX_ATTRIBUTES numbers, or is NULL. */
Value *ir_value(Builder *builder, Opcode opcode, Type type, int count, Value *const *operands,
                const int64_t *attributes);

/* The two or one arguments that ir_op and ir_value take for a list. */
#define OPERANDS(...) COUNT_OF(((Value *[]){__VA_ARGS__})), ((Value *[]){__VA_ARGS__})
#define ATTRIBUTES(...) ((const int64_t[IR_MAX_ATTRIBUTES]){__VA_ARGS__})

Value *ir_constant(Builder *builder, Element element, Scalar bits);
/* The number as that element type, whether that is an integer or a float. */
Value *ir_integer(Builder *builder, Element element, int64_t value);
Value *ir_float(Builder *builder, Element element, double value);
Value *ir_i32(Builder *builder, int64_t value);
Value *ir_bool(Builder *builder, bool value);

/* Elementwise operations. A scalar operand beside a tile or vector is splat; other shapes must already agree. */
Value *ir_unary(Builder *builder, Opcode opcode, Value *a);
Value *ir_binary(Builder *builder, Opcode opcode, Value *a, Value *b);
/* The second operand is a number, which takes the first one's element type. */
Value *ir_binary_with(Builder *builder, Opcode opcode, Value *a, int64_t b);
Value *ir_ternary(Builder *builder, Opcode opcode, Value *a, Value *b, Value *c);
Value *ir_not(Builder *builder, Value *a);
Value *ir_cast(Builder *builder, Value *a, Element element);
Value *ir_bitcast(Builder *builder, Value *a, Element element);
Value *ir_offset(Builder *builder, Value *pointer, Value *index, int64_t scale_bytes);

Value *ir_iota(Builder *builder, int32_t length);
/* The scalar in the shape of `like`. A value that is no scalar must have that shape, and is returned. */
Value *ir_splat(Builder *builder, Value *scalar, Type like);
/* The value in the shape of `like`, with its axis i along axes[i]. Entries for axes of extent 1 are ignored. */
Value *ir_broadcast(Builder *builder, Value *value, Type like, const int *axes);
Value *ir_reshape(Builder *builder, Value *value, Type like);
/* An i32 tile in the shape of `like` that holds each element's coordinate along the axis. */
Value *ir_coordinates(Builder *builder, Type like, int axis);

/* Opens a loop, with the cursor in its body. The body's parameters are the index and then the carried values. */
Op *ir_for(Builder *builder, Value *count, int carried_count, Value *const *initial);
/* Opens an `if`, with the cursor in its first region. */
Op *ir_if(Builder *builder, Value *condition);
/* Ends the first region of an `if` with these values, and moves the cursor into the second. */
void ir_else(Builder *builder, Op *op, int count, Value *const *values);
/* Ends a `for` or an `if` with these values, gives it results, and moves the cursor after it. An `if` without values
 * needs no ir_else. */
void ir_end(Builder *builder, Op *op, int count, Value *const *values);
void ir_yield(Builder *builder, int count, Value *const *values);

#endif
