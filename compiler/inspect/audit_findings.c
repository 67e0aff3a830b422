/* Words the audit's findings. Each kind is reported once for a place in the source, with a count of the rest. */
#include "compiler/inspect/audit_internal.h"

#include "compiler/inspect/report.h"
#include "passes/common/runs.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_FINDINGS = 100 };

typedef enum { HARM_NONE, HARM_WRONG, HARM_UNSAFE } Harm;

static const Trial *trial_of(const Ledger *ledger) {
    return ledger->audit->trial;
}

/* Counts the finding, and says whether it is the first of its kind at this place. */
static bool is_news(Ledger *ledger, const char *kind, Location where) {
    char key[64] = {0};
    const uint32_t place[] = {where.line, where.column, (uint32_t)(where.source ? where.source->length : 0)};
    memcpy(key, place, sizeof place);
    memcpy(key + sizeof place, kind, strlen(kind) + 1);
    void **slot = map_slot(ledger->context, &ledger->findings_by_place, key, sizeof key);
    if (*slot) {
        json_integer_set(*slot, json_integer_value(*slot) + 1);
        return false;
    }
    *slot = ledger->latest_count = scope_json(ledger->context, json_integer(1));
    return json_array_size(ledger->audit->findings) < MOST_FINDINGS;
}

/* In the array's own axes if the address is one of its elements, and otherwise as a count from its start. */
static json_t *array_index(const Array *array, uint64_t address, int bytes) {
    const Tensor *tensor = array->tensor;
    const int64_t offset = (int64_t)(address - array->span.begin);
    if (tensor && tensor_is_packed(tensor) && address >= array->span.begin && address < array->span.end)
        return report_index(tensor->view.ndim, tensor->shape, offset / tile_dtype_bytes(tensor_dtype(tensor)));
    return json_pack("[I]", (json_int_t)((offset - (offset < 0 ? bytes - 1 : 0)) / bytes));
}

static const char *array_name(const Ledger *ledger, const Spot *spot) {
    const Array *array = &trial_of(ledger)->arrays.items[spot->array];
    const int launch = ledger->stretches.items[spot->stretch].launch;
    return launch < 0 ? array->name : launch_array_name(&trial_of(ledger)->launches.items[launch], array);
}

/* Such as "x[3, 17]". */
static const char *element_name(const Ledger *ledger, const Spot *spot) {
    const Array *array = &trial_of(ledger)->arrays.items[spot->array];
    const json_t *index = scope_json(ledger->context, array_index(array, spot->address, spot->bytes));
    return context_format(ledger->context, "%s%s", array_name(ledger, spot), report_index_text(ledger->context, index));
}

static const char *program_name(const Ledger *ledger, uint32_t stretch) {
    const uint32_t *id = ledger->stretches.items[stretch].id;
    return context_format(ledger->context, "program (%u, %u, %u)", id[0], id[1], id[2]);
}

/* Follows is_news. A spot without a stretch belongs to no program. */
static json_t *add_finding(Ledger *ledger, const char *kind, Harm harm, Location where, const Spot *spot,
                           const char *message) {
    Context *context = ledger->context;
    const char *severity = harm ? "error" : "warning";
    json_t *finding = report_place(context, where);
    json_object_set_new(finding, "kind", json_string(kind));
    json_object_set_new(finding, "severity", json_string(severity));
    json_object_set(finding, "count", ledger->latest_count);
    if (spot->array >= 0) {
        const Array *array = &trial_of(ledger)->arrays.items[spot->array];
        json_object_set_new(finding, "buffer", scope_json_string(context, array_name(ledger, spot)));
        json_object_set_new(finding, "index", array_index(array, spot->address, spot->bytes));
    }
    if (spot->stretch) {
        const Stretch *stretch = &ledger->stretches.items[spot->stretch];
        const char *kernel = trial_of(ledger)->launches.items[stretch->launch].kernel->name, *element = "";
        const Type tile =
            spot->element < 0 ? (Type){0} : (spot->op->result_count ? spot->op->results : spot->op->operands)[0]->type;
        if (tile.rank) {
            json_object_set_new(finding, "element", report_tile_index(tile, spot->element));
            element = context_format(context, ", element %s",
                                     report_index_text(context, json_object_get(finding, "element")));
        }
        json_object_set_new(finding, "kernel", scope_json_string(context, kernel));
        json_object_set_new(finding, "program", report_triple(stretch->id));
        message =
            context_format(context, "%s (in %s, %s%s)", message, kernel, program_name(ledger, spot->stretch), element);
    }
    report_set_message(context, finding, where, severity, message);
    json_array_append(ledger->audit->findings, finding);
    ledger->audit->error_count += harm != HARM_NONE;
    ledger->audit->is_unsafe |= harm == HARM_UNSAFE;
    return finding;
}

static const char *verb_of(const Op *op) {
    return op->opcode == OP_LOAD ? "reads" : op->opcode == OP_STORE ? "writes" : "updates";
}

static void found_bad_access(Ledger *ledger, const InterpFault *fault, Spot *spot) {
    Context *context = ledger->context;
    const Op *op = fault->op;
    spot->element = fault->element;
    spot->address = fault->address;
    spot->bytes = element_bytes(access_type(op).element);
    if (fault->buffer.begin != fault->buffer.end) {
        const int source = ledger_array_of(ledger, op);
        spot->array = source >= 0 ? source : trial_array_at(trial_of(ledger), fault->buffer.begin);
    }
    const bool is_inside = fault->buffer.begin <= fault->address && fault->address < fault->buffer.end &&
                           fault->buffer.end - fault->address >= (uint64_t)spot->bytes;
    const char *kind = is_inside ? "misaligned" : "out-of-bounds", *message = fault->message;
    if (!is_news(ledger, kind, op->location))
        return;
    if (spot->array >= 0 && !is_inside) {
        const InterpBuffer span = trial_of(ledger)->arrays.items[spot->array].span;
        message = context_format(context, "out of bounds: this %s %s, and `%s` has %" PRIu64 " elements", verb_of(op),
                                 element_name(ledger, spot), array_name(ledger, spot),
                                 (span.end - span.begin) / (uint64_t)spot->bytes);
    }
    add_finding(ledger, kind, HARM_UNSAFE, op->location, spot, message);
}

void found_fault(Ledger *ledger, const InterpFault *fault, uint32_t stretch) {
    const Op *op = fault->op;
    Spot spot = {.op = op, .stretch = stretch, .element = -1, .array = -1};
    if (fault->is_access) {
        found_bad_access(ledger, fault, &spot);
        return;
    }
    spot.element = op->opcode == OP_CHECK ? fault->element : -1;
    const bool is_assertion = op->opcode == OP_CHECK && !strncmp(op->text, "assertion", strlen("assertion"));
    const char *kind = is_assertion                                        ? "assertion"
                       : op->opcode == OP_CHECK || op->opcode == OP_ASSUME ? "false-hint"
                       : op->opcode == OP_WHILE                            ? "deadlock"
                                                                           : "fault";
    if (is_news(ledger, kind, op->location))
        add_finding(ledger, kind, HARM_UNSAFE, op->location, &spot, fault->message);
}

void found_race(Ledger *ledger, const Spot *spot, uint32_t other_stretch, uint32_t other_site) {
    const Op *other = ledger->sites.items[other_site].op;
    if (!is_news(ledger, "race", spot->op->location))
        return;
    const char *message = context_format(ledger->context, "race between programs: this %s %s, which %s %s on line %u",
                                         verb_of(spot->op), element_name(ledger, spot),
                                         program_name(ledger, other_stretch), verb_of(other), other->location.line);
    json_t *finding = add_finding(ledger, "race", HARM_UNSAFE, spot->op->location, spot, message);
    json_t *with = report_place(ledger->context, other->location);
    json_object_set_new(with, "program", report_triple(ledger->stretches.items[other_stretch].id));
    json_object_set(finding, "other", with);
}

void found_clash(Ledger *ledger, const Spot *spot) {
    if (is_news(ledger, "race", spot->op->location))
        add_finding(ledger, "race", HARM_UNSAFE, spot->op->location, spot,
                    context_format(ledger->context,
                                   "race within a store: several of its elements write different values to %s",
                                   element_name(ledger, spot)));
}

void found_unwritten_read(Ledger *ledger, const Spot *spot) {
    if (is_news(ledger, "unwritten-read", spot->op->location))
        add_finding(ledger, "unwritten-read", HARM_UNSAFE, spot->op->location, spot,
                    context_format(ledger->context, "this %s %s, which has never been written", verb_of(spot->op),
                                   element_name(ledger, spot)));
}

static void found_unwritten_output(Ledger *ledger, const Spot *spot, int64_t missing) {
    const Trial *trial = trial_of(ledger);
    const Array *array = &trial->arrays.items[spot->array];
    const Sheet *sheet = ledger->sheets[spot->array];
    const Op *store = missing < tensor_count(array->tensor) ? ledger->sites.items[sheet->last_site].op : NULL;
    const Location where = store                   ? store->location
                           : trial->launches.count ? trial->launches.items[trial->launches.count - 1].kernel->location
                                                   : trial->compilation.entries[0].host->location;
    /* The caller may want the rest of an argument as it was. */
    const Harm harm = sheet->is_argument ? HARM_NONE : HARM_WRONG;
    if (is_news(ledger, context_format(ledger->context, "unwritten %d", spot->array), where))
        add_finding(ledger, "unwritten-output", harm, where, spot,
                    context_format(ledger->context,
                                   "%" PRId64 " of the %" PRId64 " elements of `%s` are never written, from %s on%s",
                                   missing, tensor_count(array->tensor), array->name, element_name(ledger, spot),
                                   store ? "; this writes the others" : ""));
}

static void found_non_finite(Ledger *ledger, Spot spot, Origin origin, double value) {
    Context *context = ledger->context;
    const Location where = origin.op->location;
    const bool starts_as_nan = origin.made_nan && origin.made_nan->location.line == where.line;
    const char *kind = starts_as_nan ? "nan" : "infinity";
    if (!is_news(ledger, kind, where))
        return;
    const char *then = origin.made_nan && !starts_as_nan
                           ? context_format(context, ", gives a NaN on line %u", origin.made_nan->location.line)
                           : "";
    const char *message =
        context_format(context, "%s first appears here%s, and leaves %g in %s", starts_as_nan ? "a NaN" : "an infinity",
                       then, isnan(value) ? NAN : value, element_name(ledger, &spot));
    spot.op = origin.op;
    spot.stretch = origin.program;
    spot.element = origin.element;
    add_finding(ledger, kind, HARM_WRONG, where, &spot, message);
}

static void search_output(Ledger *ledger, int number) {
    const Trial *trial = trial_of(ledger);
    const Tensor *tensor = trial->arrays.items[number].tensor;
    const Element element = tensor_element(tensor_dtype(tensor));
    Spot spot = {.element = -1, .array = number, .bytes = element_bytes(element)}, first_missing = spot;
    int64_t missing = 0;
    for (Cursor at = cursor_at(tensor, 0); at.position < at.count; cursor_advance(&at)) {
        const Cell *cell = ledger_cell(ledger, number, at.address);
        spot.address = at.address;
        if (!cell || !cell->writer) {
            first_missing = missing++ ? first_missing : spot;
            continue;
        }
        const Origin origin = ledger->sites.items[cell->write_site].origin;
        const Scalar bits = scalar_read(element, host_memory(at.address));
        if (origin.op && !origins_is_finite(element, bits))
            found_non_finite(ledger, spot, origin, scalar_to_double(element, bits));
    }
    const Sheet *sheet = ledger->sheets[number];
    const bool is_input = sheet->is_argument && (sheet->was_read || missing == tensor_count(tensor));
    if (missing && sheet->partial_launch < 0 && !is_input)
        found_unwritten_output(ledger, &first_missing, missing);
}

void find_in_outputs(Ledger *ledger) {
    const Trial *trial = trial_of(ledger);
    for (int i = 0; i < trial->arrays.count; i++) {
        const Array *array = &trial->arrays.items[i];
        const Sheet *sheet = ledger->sheets[i];
        if (sheet->is_argument ? array->is_argument && sheet->last_site : array->is_result)
            search_output(ledger, i);
    }
}
