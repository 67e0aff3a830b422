/* tilec tune */
#include "compiler/files.h"
#include "compiler/tuner.h"
#include "tools/arguments.h"
#include "tools/commands.h"

#include <stdio.h>

static void print_candidate(Context *context, const Candidate *candidate) {
    printf("%10s  %s %s%s%s\n", candidate->dropped ? "dropped" : command_format_seconds(context, candidate->seconds),
           candidate->choice.kernel, candidate->choice.label, candidate->dropped ? ": " : "",
           candidate->dropped ? candidate->dropped : "");
    (void)fflush(stdout);
}

static json_t *config_of(Context *context, const TunedChoice *choice) {
    return scope_json(context, json_loads(choice->label, 0, NULL));
}

static json_t *candidate_json(Context *context, const Candidate *candidate) {
    json_t *json = scope_json(context, json_pack("{s:s, s:O, s:b}", "kernel", candidate->choice.kernel, "config",
                                                 config_of(context, &candidate->choice), "ok", !candidate->dropped));
    if (candidate->dropped)
        json_object_set_new(json, "reason", scope_json_string(context, candidate->dropped));
    else
        json_object_set_new(json, "seconds", json_real(candidate->seconds));
    return json;
}

/* With several kernels, the names in "best" have their kernel's before them, as in a sweep. */
static void report_json(Context *context, const Tuning *tuning, const Device *device, const char *path) {
    json_t *best = scope_json(context, json_object()), *candidates = scope_json(context, json_array());
    for (int i = 0; i < tuning->winners.count; i++) {
        const TunedChoice *choice = &tuning->winners.items[i].choice;
        json_t *config = config_of(context, choice);
        for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
            const char *name = json_object_iter_key(at);
            if (tuning->winners.count > 1)
                name = context_format(context, "%s.%s", choice->kernel, name);
            json_object_set(best, name, json_object_iter_value(at));
        }
    }
    for (int i = 0; i < tuning->candidates.count; i++)
        json_array_append(candidates, candidate_json(context, &tuning->candidates.items[i]));
    json_t *report = json_pack("{s:O, s:f, s:O, s:s, s:o}", "best", best, "seconds",
                               tuning->winners.items[tuning->winners.count - 1].seconds, "candidates", candidates,
                               "device", device->name, "output", scope_json_string(context, path));
    command_print_json(context, scope_json(context, report));
}

void command_tune(Context *context, CommandLine *line) {
    const char *path = line->output ? line->output : winners_default_path(context, line->options.path);
    if (file_exists(path))
        winners_read(context, &(Winners){0}, path); /* a file that cannot be merged into is refused before the work */

    /* Earlier winners are not read, since they would stand in for the candidates and for the reference. */
    TuningTask task = {.options = &line->options,
                       .request = line->request,
                       .device = device_open(context, line->device),
                       .report = line->json ? NULL : print_candidate};
    launcher_set_example(context, &task.request, arguments_read(context, line, &(Words){0}));
    command_expect_kernels();
    const Tuning tuning = tuner_run(context, &task);
    if (!tuning.winners.count)
        context_fail(context, NOWHERE,
                     "%s launches no kernel with autotune configs; give values to try, as in --sweep "
                     "BLOCK=256,512,1024",
                     line->request.name);
    winners_store(context, &tuning.winners, path);

    if (line->json) {
        report_json(context, &tuning, task.device, path);
        return;
    }
    for (int i = 0; i < tuning.winners.count; i++)
        printf("best: %s %s\n", tuning.winners.items[i].choice.kernel, tuning.winners.items[i].choice.label);
    printf("stored in %s for %s\n", path, tuning.winners.items[0].target);
}
