/* Reads the text that ir_print writes. Value names may be any word, and # starts a comment. */
#ifndef TILEC_IR_PARSE_H
#define TILEC_IR_PARSE_H

#include "ir/ir.h"

enum { IR_MAX_TEXT_DEPTH = 1000 }; /* of regions */

/* Fails the context, with a place in the text, if that is malformed. It checks only the syntax and that names are
 * defined: ir_verify does the rest. If the text was printed without locations, each operation's location is its place
 * in the text, so `source` must outlive the function. */
Function *ir_parse(Context *context, const Source *source);

#endif
