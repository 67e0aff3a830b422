/* IR as text, which ir_parse reads back. docs/ir.md describes the form.
 *
 * Values are numbered in order of appearance, so functions that differ only in their ids print alike. Broken IR prints
 * too: an operand that has not been defined by then appears as %?ID. */
#ifndef TILEC_IR_PRINT_H
#define TILEC_IR_PRINT_H

#include "ir/ir.h"

typedef enum {
    PRINT_PLAIN = 0,
    PRINT_LOCATIONS = 1,           /* each operation's place, and the source lines that those lie on */
    PRINT_WITHOUT_LATE_VALUES = 2, /* late constants as zeros, so that kernels with the same code print alike */
} PrintFlags;

/* Ends with a newline. */
const char *ir_print(Context *context, Function *function);
/* `flags` is a sum of PrintFlags. */
const char *ir_print_with(Context *context, Function *function, unsigned flags);

/* One operation as ir_print would show it, without its regions or a newline. Takes as long as ir_print. */
const char *ir_print_op(Context *context, Function *function, const Op *op);
const char *ir_print_type(Context *context, Type type);
/* In the fewest digits that give the same bits back; a NaN or a pointer as its bits in hexadecimal. */
const char *ir_print_scalar(Context *context, Element element, Scalar bits);

/* The words that the printer and the parser share. Each function returns NULL where there is none. */
const char *ir_level_word(Level level);
const char *ir_home_word(Home home);
const char *ir_matrix_word(MatrixRole role);
/* For an attribute that holds an enumeration, whose values count from zero. */
const char *ir_attribute_word(Opcode opcode, int index, int64_t value);
/* Not terminated: it is *length bytes long. */
const char *ir_attribute_name(Opcode opcode, int index, int *length);

#endif
