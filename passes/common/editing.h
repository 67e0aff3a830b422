/* Small tools for the passes: questions about operations, and ways to change a kernel in place. */
#ifndef TILEC_PASSES_COMMON_EDITING_H
#define TILEC_PASSES_COMMON_EDITING_H

#include "ir/builder.h"

typedef VEC(Op *) Ops;

/* The operations in and beneath the region that pass the test, or all of them if it is NULL, in the order of ir_walk.
 */
Ops find_ops(Context *context, Region *region, bool (*test)(const Op *));

bool is_load_or_store(const Op *op);
/* One of those, or an atomic. */
bool is_access(const Op *op);
/* Whether running it again, or in another block, might be noticed other than through an access. */
bool pins_program(const Op *op);
bool is_loop(const Op *op);
/* Whether it may run at least so often in one program. */
bool repeats(const Op *op, int64_t times);
bool is_in_loop(const Op *op);
/* Directly, with no other region between. */
bool is_in_for(const Op *op);
/* Whether it is a scalar, or a row of `*length` elements. The first tile sets a length of zero. */
bool is_scalar_or_row(Type type, int *length);
bool is_dot(const Op *op);
/* A program_id or a program_count of the grid's first axis. */
bool reads_first_axis(const Op *op);

/* Copies a kernel for changing it in place. The values are replaced by their copies. */
Function *copy_kernel(Context *context, const Function *kernel, int count, Value **values);
/* With the cursor before the kernel's first operation. */
Builder build_at_start(Context *context, Function *kernel);

/* A new last parameter of the builder's kernel, which is a multiple of `multiple`. */
Value *new_parameter(Builder *builder, Element element, int64_t multiple);
/* A program_id or a program_count. */
Value *grid_value(Builder *builder, Opcode opcode, int axis);
/* A div or a rem of integers that lie in [0, 2^31). */
Value *small_division(Builder *builder, Opcode opcode, Value *a, Value *b);
/* The integer, which lies in [0, high], in a form whose facts show it. */
Value *known_within(Builder *builder, Value *integer, int64_t high);
/* The i32 nearest to an i64, without the wide comparisons that take a GPU several instructions each. */
Value *saturate(Builder *builder, Value *wide);
/* Reduces along the axis by one operation that `combines_by` knows. */
Value *reduce_by(Builder *builder, Opcode opcode, Value *tile, int axis);

/* The load that a tile is, but for casts and the order of its axes; or NULL. `axis` becomes the load's. */
Op *source_load(const Value *tile, int *axis);
bool is_zero(const Value *value);

#endif
