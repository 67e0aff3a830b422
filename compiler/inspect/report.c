#include "compiler/inspect/report.h"

#include "base/containers.h"

#include <math.h>
#include <string.h>

json_t *report_number(double number) {
    return isfinite(number) ? json_real(number) : json_string(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
}

json_t *report_count(double count) {
    return count < 0x1p62 ? json_integer(llround(count)) : report_number(count);
}

json_t *report_numbers(const double *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, report_number(numbers[i]));
    return list;
}

json_t *report_place(Context *context, Location where) {
    return scope_json(context, json_pack("{s:o, s:I, s:I}", "file",
                                         scope_json_string(context, where.source ? where.source->path : ""), "line",
                                         (json_int_t)where.line, "column", (json_int_t)where.column));
}

void report_set_message(Context *context, json_t *object, Location where, const char *severity, const char *message) {
    json_object_set_new(object, "message", scope_json_string(context, message));
    json_object_set_new(object, "text",
                        scope_json_string(context, context_describe(context, where, severity, message)));
}

json_t *report_index(int rank, const int64_t *shape, int64_t position) {
    json_t *index = json_array();
    for (int axis = rank - 1; axis >= 0; axis--) {
        json_array_insert_new(index, 0, json_integer(axis ? position % shape[axis] : position));
        position /= shape[axis];
    }
    return index;
}

const char *report_index_text(Context *context, const json_t *index) {
    Text text = {0};
    text_printf(context, &text, "[");
    for (size_t i = 0; i < json_array_size(index); i++)
        text_printf(context, &text, "%s%lld", i ? ", " : "", (long long)json_integer_value(json_array_get(index, i)));
    text_printf(context, &text, "]");
    return text.bytes;
}

json_t *report_tile_index(Type type, int64_t position) {
    int64_t shape[IR_MAX_RANK];
    for (int axis = 0; axis < IR_MAX_RANK; axis++)
        shape[axis] = type.shape[axis];
    return report_index(MIN(MAX(type.rank, 0), IR_MAX_RANK), shape, position);
}

json_t *report_triple(const uint32_t numbers[3]) {
    return json_pack("[I, I, I]", (json_int_t)numbers[0], (json_int_t)numbers[1], (json_int_t)numbers[2]);
}

const char *report_source_line(Context *context, Location where) {
    if (!where.source)
        return "";
    const char *start = where.source->text, *limit = start + where.source->length;
    for (uint32_t line = 1; line < where.line && start < limit; start++)
        line += *start == '\n';
    const char *end = memchr(start, '\n', (size_t)(limit - start));
    return context_copy(context, start, (size_t)((end ? end : limit) - start));
}
