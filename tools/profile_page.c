/* Plots are inline SVG or coloured table cells. Every text from a report passes through `escape`. */
#include "tools/profile_page.h"

#include "compiler/files.h"
#include "tools/commands.h"
#include "tools/fields.h"

#include <math.h>
#include <string.h>

enum { PLOT_WIDTH = 760, PLOT_HEIGHT = 300, PLOT_LEFT = 90, PLOT_BOTTOM = 44, PLOT_MARGIN = 24, LANE_HEIGHT = 26 };

static const char style[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1000px;margin:2em auto;padding:0 "
    "1em}"
    "h1{font-size:1.5em;margin:0}h2{font-size:1.15em;margin:1.6em 0 .4em;border-bottom:1px solid #d5dae1}"
    "h3{font-size:1em;margin:1.1em 0 .2em}p{margin:.3em 0}.verdict{font-size:1.15em;font-weight:600}"
    ".note{color:#5a6575;font-size:.9em}table{border-collapse:collapse;width:100%}"
    "th,td{text-align:left;padding:2px 10px 2px 0;vertical-align:top}.number{text-align:right;white-space:nowrap}"
    ".source td{font:13px/1.4 ui-monospace,monospace;padding:0 8px}.source .code{white-space:pre-wrap;width:100%}"
    ".source .line{color:#5a6575}.gap td{border-top:1px dashed #b6bec9}"
    ".heat{display:flex;height:20px;border:1px solid #d5dae1}.heat i{flex:1}.wide{width:65%}"
    ".bar{height:14px;margin-top:4px;background:#2f6fb7}.bar.own{background:#d9531e}"
    "svg{max-width:100%}svg text{font-size:12px;fill:#1c2430}";

typedef struct {
    Context *context;
    Text text;
    const json_t *report;
    const OtherRun *others;
    int other_count;
} Page;

#define PUT(page, ...) text_printf((page)->context, &(page)->text, __VA_ARGS__)

static const char *escape(const Page *page, const char *text) {
    Text safe = {0};
    for (const char *at = text; *at; at++)
        text_printf(page->context, &safe, strchr("&<>\"'", *at) ? "&#%d;" : "%c", *at);
    return safe.bytes ? safe.bytes : "";
}

static const char *safe_field(const Page *page, const json_t *object, const char *name) {
    return escape(page, field_text(object, name));
}

static const char *place_of(const Page *page, const json_t *object) {
    return context_format(page->context, "%s:%.0f", escape(page, file_name(field_text(object, "file"))),
                          field_number(object, "line"));
}

static void put_advice(Page *page) {
    const json_t *fault = json_object_get(page->report, "fault");
    if (fault)
        PUT(page, "<p><b>%s</b> %s</p>", place_of(page, fault), safe_field(page, fault, "message"));
    if (field_count(page->report, "advice"))
        PUT(page, "<h2>Advice</h2>");
    EACH_ITEM (advice, page->report, "advice")
        PUT(page, "<p class=advice><b>%s</b> %s</p>", place_of(page, advice), safe_field(page, advice, "message"));
}

/* Both axes are in powers of ten. */
typedef struct {
    double low[2], high[2];
} Axes;

static double plot_x(const Axes *axes, double power) {
    return PLOT_LEFT + (power - axes->low[0]) / (axes->high[0] - axes->low[0]) * (PLOT_WIDTH - PLOT_LEFT - PLOT_MARGIN);
}

static double plot_y(const Axes *axes, double power) {
    return PLOT_MARGIN +
           (axes->high[1] - power) / (axes->high[1] - axes->low[1]) * (PLOT_HEIGHT - PLOT_MARGIN - PLOT_BOTTOM);
}

/* Returns whether the run has a place on the roofline. */
static bool point_of(const json_t *report, double point[2]) {
    point[0] = log10(field_number(report, "flops") / field_number(report, "bytes"));
    point[1] = log10(field_number(report, "flops") / field_number(report, "seconds"));
    return fabs(point[0]) < 20 && fabs(point[1]) < 20;
}

static void put_grid(Page *page, const Axes *axes) {
    for (int power = (int)axes->low[0]; power <= (int)axes->high[0]; power++)
        PUT(page, "<path d='M%.1f %dV%d' stroke='#e3e7ec'/><text x='%.1f' y='%d' text-anchor='middle'>%g</text>",
            plot_x(axes, power), PLOT_MARGIN, PLOT_HEIGHT - PLOT_BOTTOM, plot_x(axes, power),
            PLOT_HEIGHT - PLOT_BOTTOM + 16, pow(10, power));
    for (int power = (int)axes->low[1]; power <= (int)axes->high[1]; power++)
        PUT(page, "<path d='M%d %.1fH%d' stroke='#e3e7ec'/><text x='%d' y='%.1f' text-anchor='end'>%s</text>",
            PLOT_LEFT, plot_y(axes, power), PLOT_WIDTH - PLOT_MARGIN, PLOT_LEFT - 4, plot_y(axes, power) + 4,
            profile_amount(page->context, pow(10, power), "FLOP/s"));
    PUT(page, "<text x='%d' y='%d' text-anchor='middle'>flops for each byte</text>", (PLOT_LEFT + PLOT_WIDTH) / 2,
        PLOT_HEIGHT - 6);
}

static const json_t *run_at(const Page *page, int index) {
    return index < page->other_count ? page->others[index].report : page->report;
}

static const char *run_name(const Page *page, int index) {
    return index < page->other_count ? escape(page, page->others[index].name) : "this run";
}

static void put_roofline(Page *page) {
    const json_t *peaks = json_object_get(page->report, "peaks");
    if (!peaks)
        return;
    const double bandwidth = log10(MAX(field_number(peaks, "read_bandwidth"), field_number(peaks, "copy_bandwidth")));
    const double top = log10(field_number(peaks, "dot_flops")), ridge = top - bandwidth;
    Axes axes = {{floor(ridge) - 1, floor(top) - 1}, {ceil(ridge) + 1, ceil(top + 0.1)}};
    double point[2];
    for (int i = 0; i <= page->other_count; i++)
        for (int axis = 0; axis < 2 && point_of(run_at(page, i), point); axis++) {
            axes.low[axis] = MIN(axes.low[axis], floor(point[axis] - 0.1));
            axes.high[axis] = MAX(axes.high[axis], ceil(point[axis] + 0.4 * !axis));
        }
    axes.low[1] = MIN(axes.low[1], floor(axes.low[0] + bandwidth));
    PUT(page, "<h2>Roofline</h2><svg id=roofline width=%d height=%d viewBox='0 0 %d %d'>", PLOT_WIDTH, PLOT_HEIGHT,
        PLOT_WIDTH, PLOT_HEIGHT);
    put_grid(page, &axes);
    PUT(page, "<path d='M%d %.1fL%.1f %.1fH%d' fill='none' stroke='#1c2430' stroke-width='2'/>", PLOT_LEFT,
        plot_y(&axes, axes.low[0] + bandwidth), plot_x(&axes, ridge), plot_y(&axes, top), PLOT_WIDTH - PLOT_MARGIN);
    for (int i = 0; i <= page->other_count; i++)
        if (point_of(run_at(page, i), point))
            PUT(page, "<circle cx='%.1f' cy='%.1f' r='5' fill='%s'/><text x='%.1f' y='%.1f'>%s</text>",
                plot_x(&axes, point[0]), plot_y(&axes, point[1]), i < page->other_count ? "#2f6fb7" : "#d9531e",
                plot_x(&axes, point[0]) + 8, plot_y(&axes, point[1]) + 14, run_name(page, i));
    PUT(page, "</svg><p class=note>The roof is this device's measured bandwidth and arithmetic rate.</p>");
}

static void put_bar(Page *page, const char *label, double seconds, double longest, bool is_marked) {
    PUT(page, "<tr><td>%s<td class=number>%s<td style='width:40%%'><div class='bar%s' style='width:%.1f%%'></div>",
        label, seconds > 0 ? command_format_seconds(page->context, seconds) : "not timed", is_marked ? " own" : "",
        seconds > 0 ? 100 * seconds / longest : 0);
}

static void put_runs(Page *page) {
    double longest = 0;
    int profiles = 0;
    for (int i = 0; i <= page->other_count; i++)
        if (json_object_get(run_at(page, i), "lines")) {
            longest = MAX(longest, field_number(run_at(page, i), "seconds"));
            profiles++;
        }
    if (profiles < 2)
        return;
    PUT(page, "<h2>Runs</h2><table id=runs>");
    for (int i = 0; i <= page->other_count; i++) {
        const json_t *run = run_at(page, i);
        if (json_object_get(run, "lines"))
            put_bar(page,
                    context_format(page->context, "%s <span class=note>%s on %s, %s bound</span>", run_name(page, i),
                                   safe_field(page, run, "name"), safe_field(page, run, "device"),
                                   safe_field(page, run, "bound")),
                    field_number(run, "seconds"), longest, i == page->other_count);
    }
    PUT(page, "</table>");
}

/* Its config and any knobs, as in "BLOCK=128 num_warps=4". */
static const char *config_of(const Page *page, const json_t *object) {
    static const char *const parts[] = {"config", "knobs"};
    Text text = {0};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        json_t *settings = json_object_get(object, parts[i]);
        for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at))
            text_printf(page->context, &text, " %s=%s", json_object_iter_key(at),
                        scope_json_text(page->context, json_object_iter_value(at), JSON_ENCODE_ANY));
    }
    return text.length ? escape(page, text.bytes) : "";
}

static void put_sweep(Page *page, const OtherRun *run) {
    double longest = 0, shortest = INFINITY;
    EACH_ITEM (candidate, run->report, "candidates") {
        const double seconds = field_number(candidate, "seconds");
        longest = MAX(longest, seconds);
        shortest = seconds > 0 ? MIN(shortest, seconds) : shortest;
    }
    PUT(page, "<h2>Tuning: %s</h2><table class=sweep>", escape(page, run->name));
    EACH_ITEM (candidate, run->report, "candidates")
        put_bar(page,
                context_format(page->context, "%s %s <span class=note>%s</span>", safe_field(page, candidate, "kernel"),
                               config_of(page, candidate), safe_field(page, candidate, "reason")),
                field_number(candidate, "seconds"), longest, field_number(candidate, "seconds") == shortest);
    PUT(page, "</table>");
}

static const json_t *cost_of(const Page *page, const json_t *listed) {
    EACH_ITEM (line, page->report, "lines")
        if (field_number(line, "line") == field_number(listed, "line") &&
            !strcmp(field_text(line, "file"), field_text(listed, "file")))
            return line;
    return NULL;
}

static void put_source(Page *page) {
    PUT(page, "<h2>Cost by line</h2><p class=note>%s</p><table class=source>",
        json_is_true(json_object_get(page->report, "lines_measured"))
            ? "Measured by sampling."
            : "Estimated from each line's bytes and operations.");
    const json_t *previous = NULL;
    EACH_ITEM (listed, page->report, "listing") {
        const double share = field_number(cost_of(page, listed), "share"), line = field_number(listed, "line");
        if (!previous || strcmp(field_text(previous, "file"), field_text(listed, "file")) != 0)
            PUT(page, "<tr><th colspan=3>%s", safe_field(page, listed, "file"));
        PUT(page,
            "<tr%s style='background:rgba(217,83,30,%.2f)'><td class=number>%s<td class='number line'>%.0f<td "
            "class=code>%s",
            previous && field_number(previous, "line") + 1 != line ? " class=gap" : "", 0.6 * share,
            share >= 0.0005 ? context_format(page->context, "%.1f%%", 100 * share) : "", line,
            safe_field(page, listed, "source"));
        previous = listed;
    }
    PUT(page, "</table>");
}

static void put_accesses(Page *page) {
    PUT(page, "<h2>Loads and stores</h2><table id=accesses><tr><th>Line<th>Access<th>How<th class=number>Bytes<th "
              "class=number>"
              "Sectors used<th class=number>Unmasked<th>Failed guard");
    EACH_ITEM (access, page->report, "accesses")
        PUT(page, "<tr><td>%s<td>%s %s<td>%s<td class=number>%s<td class=number>%.0f%%<td class=number>%.0f%%<td>%s",
            place_of(page, access), safe_field(page, access, "kind"), safe_field(page, access, "buffer"),
            escape(page, profile_mechanism(page->context, access)),
            profile_amount(page->context, field_number(access, "bytes"), "B"), 100 * field_number(access, "sector_use"),
            100 * field_number(access, "unmasked"), safe_field(page, access, "failed_guard"));
    PUT(page, "</table>");
}

static double largest_of(const json_t *object, const char *name) {
    double largest = 0;
    EACH_ITEM (number, object, name)
        largest = MAX(largest, json_number_value(number));
    return largest;
}

static void put_heat(Page *page, const char *label, const json_t *object, const char *name, double darkest) {
    if (!field_count(object, name))
        return;
    PUT(page, "<tr><td>%s<td class=wide><div class=heat>", label);
    EACH_ITEM (number, object, name)
        PUT(page, "<i title='%.3g' style='background:rgba(47,111,183,%.2f)'></i>", json_number_value(number),
            darkest > 0 ? sqrt(json_number_value(number) / darkest) : 0);
    PUT(page, "</div>");
}

static void put_reuse(Page *page) {
    double darkest = 0;
    EACH_ITEM (array, page->report, "reuse")
        darkest = MAX(darkest, largest_of(array, "accesses"));
    PUT(page,
        "<h2>Memory reuse</h2><p class=note>How often each byte is taken, from an array's start to its "
        "end%s.</p><table id=reuse>",
        json_is_true(json_object_get(page->report, "sampled")) ? ", by the sampled programs alone" : "");
    EACH_ITEM (array, page->report, "reuse")
        put_heat(page,
                 context_format(page->context, "%s <span class=note>up to %.3g times</span>",
                                safe_field(page, array, "buffer"), largest_of(array, "accesses")),
                 array, "accesses", darkest);
    PUT(page, "</table>");
}

static void put_span(Page *page, const json_t *span, int row, double scale, const char *colour, size_t step) {
    const double start = json_number_value(json_array_get(span, 0)), end = json_number_value(json_array_get(span, 1));
    PUT(page,
        "<rect x='%.1f' y='%d' width='%.1f' height='%d' fill='%s' stroke='#fff'/><text x='%.1f' y='%d'>%zu</text>",
        PLOT_LEFT + start * scale, row * LANE_HEIGHT, MAX((end - start) * scale, 2), LANE_HEIGHT - 4, colour,
        PLOT_LEFT + start * scale + 3, row * LANE_HEIGHT + 15, step);
}

static void put_timeline(Page *page, const json_t *kernel) {
    const size_t steps = field_count(kernel, "timeline");
    if (!steps)
        return;
    const int slots = (int)MIN(field_number(kernel, "stages"), (double)steps), height = (slots + 1) * LANE_HEIGHT;
    const double scale = (PLOT_WIDTH - PLOT_LEFT) /
                         largest_of(json_array_get(json_object_get(kernel, "timeline"), steps - 1), "compute");
    PUT(page,
        "<p class=note>The main loop's first steps, modelled from its bytes and flops:</p><svg class=timeline width=%d "
        "height=%d viewBox='0 0 %d %d'>",
        PLOT_WIDTH, height, PLOT_WIDTH, height);
    for (int slot = 0; slot <= slots; slot++)
        PUT(page, "<text y='%d'>%s</text>", slot * LANE_HEIGHT + 15,
            slot < slots ? context_format(page->context, "copy to slot %d", slot) : "compute");
    EACH_ITEM (step, kernel, "timeline") {
        put_span(page, json_object_get(step, "copy"), (int)field_number(step, "slot"), scale, "#9cc0ea", step_at);
        put_span(page, json_object_get(step, "compute"), slots, scale, "#f2ab8a", step_at);
    }
    PUT(page, "</svg>");
}

static void put_kernels(Page *page) {
    PUT(page, "<h2>Kernels</h2>");
    EACH_ITEM (kernel, page->report, "kernels") {
        PUT(page, "<h3>%s <span class=note>%.0f%% of the time %s</span></h3><p>%s</p><table>",
            safe_field(page, kernel, "name"), 100 * field_number(kernel, "share"), config_of(page, kernel),
            profile_resources(page->context, kernel));
        put_heat(page, "work of each program, in order", kernel, "work", 1);
        put_heat(page, "load on each core <span class=note>modelled</span>", kernel, "cores", 1);
        put_heat(page, "load on each thread <span class=note>measured</span>", kernel, "threads_busy", 1);
        PUT(page, "</table>");
        put_timeline(page, kernel);
    }
}

static void put_counters(Page *page) {
    json_t *counters = json_object_get(page->report, "counters");
    if (!json_object_size(counters))
        return;
    PUT(page, "<h2>Counters</h2><p class=note>For one call, with warm caches.</p><table style='width:auto'>");
    for (void *at = json_object_iter(counters); at; at = json_object_iter_next(counters, at))
        PUT(page, "<tr><td>%s<td class=number>%.0f", escape(page, json_object_iter_key(at)),
            json_number_value(json_object_iter_value(at)));
    PUT(page, "</table>");
}

Text profile_page(Context *context, const json_t *report, const OtherRun *others, int other_count) {
    Page *page = &(Page){context, {0}, report, others, other_count};
    const char *name = safe_field(page, report, "name");
    PUT(page,
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>"
        "<title>%s: profile</title><style>%s</style><h1>%s</h1>",
        name, style, name);
    PUT(page, "<p class=note>%s (%s), as %s</p><p class=verdict>%s</p><p>%s</p>", safe_field(page, report, "device"),
        safe_field(page, report, "model"), safe_field(page, report, "target"), profile_verdict(context, report),
        profile_totals(context, report));
    put_advice(page);
    put_source(page);
    put_roofline(page);
    put_runs(page);
    for (int i = 0; i < other_count; i++)
        if (field_count(others[i].report, "candidates"))
            put_sweep(page, &others[i]);
    put_accesses(page);
    put_kernels(page);
    put_reuse(page);
    put_counters(page);
    PUT(page, "</html>\n");
    return page->text;
}
