/* Copies code through a builder, which is how most passes work: the copy is folded as it is made, and a hook may build
 * something else in place of any operation. */
#ifndef TILEC_IR_REWRITE_H
#define TILEC_IR_REWRITE_H

#include "ir/builder.h"

typedef struct Rewriter Rewriter;

struct Rewriter {
    Builder builder;
    Value **map; /* what each old value has become, by id; a value with no entry stands for itself */
    uint32_t map_count;
    /* Optional. Returns whether it has built the operation's replacement and mapped its results. */
    bool (*hook)(Rewriter *rewriter, Op *op);
    void *data;
};

/* For copying operations of `source`, as it is now, to the builder's cursor. */
Rewriter rewrite_into(Builder builder, const Function *source);
/* For copying `source` into a new function, which starts with its properties and parameters. With `merge`, equal pure
 * operations become one and leave the loops that they do not depend on. The source may belong to another context. */
Rewriter rewrite_function(Context *context, const Function *source, bool merge);
/* Copies the whole of `source` and returns the new function. */
Function *rewrite_finish(Rewriter *rewriter, const Function *source);

Value *rewrite_get(const Rewriter *rewriter, Value *old);
void rewrite_set(Rewriter *rewriter, const Value *old, Value *replacement);
/* What the operation's operands have become. */
Value **rewrite_operands(Rewriter *rewriter, const Op *op);

/* Copies the operation without asking the hook about it. An `if` on a constant becomes one of its regions. */
void rewrite_copy(Rewriter *rewriter, Op *op);
/* Copies a region's operations to the cursor, with `arguments` for its parameters, and returns what it yields.
 * With NULL for `arguments` the parameters keep what they are mapped to. */
Value **rewrite_inline(Rewriter *rewriter, const Region *region, Value *const *arguments);

#endif
