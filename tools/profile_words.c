/* The sentences that the terminal's summary and the page both use. */
#include "tools/commands.h"
#include "tools/fields.h"
#include "tools/profile_page.h"

#include <string.h>

const char *profile_amount(Context *context, double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int power = 0;
    for (; amount >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
        amount /= 1000;
    return context_format(context, "%.3g %s%s", amount, prefixes[power], unit);
}

const char *profile_verdict(Context *context, const json_t *report) {
    if (!*field_text(report, "bound"))
        return "not timed, since the interpreter stands in for the device";
    const char *limit = field_text(report, "limit");
    const double least = field_number(report, strcmp(limit, "memory") ? "compute_seconds" : "memory_seconds");
    return context_format(context, "%s, %s bound, at %.0f%% of the %s limit (%s)",
                          command_format_seconds(context, field_number(report, "seconds")), field_text(report, "bound"),
                          100 * field_number(report, "share"), limit, command_format_seconds(context, least));
}

static const char *with_rate(Context *context, const json_t *report, const char *name, const char *unit,
                             const char *peak) {
    const double amount = field_number(report, name), seconds = field_number(report, "seconds");
    const char *rate = context_format(context, "%s/s", unit);
    if (!(seconds > 0))
        return profile_amount(context, amount, unit);
    return context_format(context, "%s at %s (peak %s)", profile_amount(context, amount, unit),
                          profile_amount(context, amount / seconds, rate),
                          profile_amount(context, field_number(json_object_get(report, "peaks"), peak), rate));
}

const char *profile_totals(Context *context, const json_t *report) {
    const json_t *peaks = json_object_get(report, "peaks");
    const bool reads_faster = field_number(peaks, "read_bandwidth") > field_number(peaks, "copy_bandwidth");
    const double others = field_number(report, "other_operations");
    return context_format(
        context, "%s, %s%s%s",
        with_rate(context, report, "bytes", "B", reads_faster ? "read_bandwidth" : "copy_bandwidth"),
        with_rate(context, report, "flops", "FLOP", "dot_flops"),
        others > field_number(report, "flops")
            ? context_format(context, ", %s on integers and choices", profile_amount(context, others, "OP"))
            : "",
        json_is_true(json_object_get(report, "sampled")) ? ", counted on a sample of the programs" : "");
}

const char *profile_mechanism(Context *context, const json_t *access) {
    if (!*field_text(access, "mechanism"))
        return "done by another line, or not at all";
    return context_format(context, "%.0f-byte %s", field_number(access, "width_bytes"),
                          field_text(access, "mechanism"));
}

const char *profile_resources(Context *context, const json_t *kernel) {
    static const struct {
        const char *field, *words;
        double above;
    } counts[] = {{"launches", "launches", 1},
                  {"threads", "threads", 1},
                  {"cluster", "blocks in a cluster", 1},
                  {"registers", "registers", 0},
                  {"spill_bytes", "bytes spilled", 0},
                  {"shared_bytes", "bytes shared", 0},
                  {"scratch_bytes", "bytes of scratch", 0},
                  {"stages", "stages", 1}};
    Text text = {0};
    const double programs = field_number(kernel, "programs");
    text_printf(context, &text, "%.0f program%s", programs, programs == 1 ? "" : "s");
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (field_number(kernel, counts[i].field) > counts[i].above)
            text_printf(context, &text, ", %.0f %s", field_number(kernel, counts[i].field), counts[i].words);
    if (json_object_get(kernel, "occupancy"))
        text_printf(context, &text, ", occupancy %s%.0f%%", field_number(kernel, "registers") > 0 ? "" : "up to ",
                    100 * field_number(kernel, "occupancy"));
    EACH_ITEM (conflict, kernel, "bank_conflicts")
        text_printf(context, &text, ", %.0f-way bank conflicts on line %.0f", field_number(conflict, "ways"),
                    field_number(conflict, "line"));
    return text.bytes;
}
