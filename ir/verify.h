/* Checks a function against the rules in ir.h, type.h and ops.def. */
#ifndef TILEC_IR_VERIFY_H
#define TILEC_IR_VERIFY_H

#include "ir/ir.h"

/* Fails the context at the first broken rule, quoting the operation and naming `after_pass` as the one to blame.
 * The kernels that a host function launches are checked too. */
void ir_verify(Context *context, Function *function, const char *after_pass);

#endif
