/* The pieces that the reports of `verify` and `profile` are made of. Each JSON value here is a new reference. */
#ifndef TILEC_COMPILER_INSPECT_REPORT_H
#define TILEC_COMPILER_INSPECT_REPORT_H

#include "compiler/scope.h"
#include "ir/type.h"

/* JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf". */
json_t *report_number(double number);
/* Rounded to an integer, if one can hold it. */
json_t *report_count(double count);
json_t *report_numbers(const double *numbers, int count);
/* An object with the "file", "line" and "column", which the context owns. */
json_t *report_place(Context *context, Location where);
/* Sets "message", and as "text" the same with its place, its severity and the source line, as an error is shown. */
void report_set_message(Context *context, json_t *object, Location where, const char *severity, const char *message);

/* The coordinates of the element at this row-major position, as an array and as in "[3, 17]". */
json_t *report_index(int rank, const int64_t *shape, int64_t position);
const char *report_index_text(Context *context, const json_t *index);
json_t *report_tile_index(Type type, int64_t position);
json_t *report_triple(const uint32_t numbers[3]);

/* The line without its end. */
const char *report_source_line(Context *context, Location where);

#endif
