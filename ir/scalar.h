/* The arithmetic of each elementwise operation, defined once for the folder and the interpreter. */
#ifndef TILEC_IR_SCALAR_H
#define TILEC_IR_SCALAR_H

#include "ir/ir.h"

/* Wraps to an integer element, or rounds to a float. */
Scalar scalar_from_integer(Element element, int64_t value);
/* As `cast` does from f64. */
Scalar scalar_from_double(Element element, double value);
double scalar_to_double(Element element, Scalar bits);

/* Converts between a scalar and its element_bytes(element) bytes in memory. */
Scalar scalar_read(Element element, const void *memory);
void scalar_write(Element element, void *memory, Scalar bits);

/* One element of an elementwise operation. `source` is the first operand's element type. */
Scalar scalar_apply(Opcode opcode, Element result, Element source, int64_t attribute, const Scalar *operands);

/* For add, mul, min, max, and, or and xor: the value that leaves the other operand as it is. */
Scalar scalar_identity(Opcode opcode, Element element);

#endif
