/* tilec merge: joins files of tuning results, or puts them into a bundle that keeps its candidates. */
#include "compiler/files.h"
#include "compiler/launcher.h"
#include "tools/commands.h"

#include <stdio.h>

static void write_bundle(Context *context, const char *from, const Winners *winners, const char *path) {
    const tile_bundle *bundle = advice_list_bundle(context, from);
    if (!advice_keeps_candidates(bundle))
        context_fail(context, NOWHERE, "%s has no candidates to choose from; compile it with --keep-candidates", from);
    const Text bytes = advice_retune(context, bundle, winners, NULL);
    file_write_all(context, &(OutputFile){.path = path, .body = {bytes.bytes, bytes.length}}, 1);
}

void command_merge(Context *context, CommandLine *line) {
    const bool has_bundle = launcher_is_bundle(line->arguments.items[0]);
    if (!line->output || launcher_is_bundle(line->output) != has_bundle)
        command_line_fail(context, line, "-o must name the output, which is a .tilebin just if the first FILE is");
    Winners winners = {0};
    for (int i = has_bundle; i < line->arguments.count; i++)
        winners_read(context, &winners, line->arguments.items[i], KEEP_BETTER);
    if (has_bundle)
        write_bundle(context, line->arguments.items[0], &winners, line->output);
    else
        winners_store(context, &winners, line->output, KEEP_LATER);
    if (line->json)
        command_print_json(
            context, scope_json(context, json_pack("{s:o, s:i}", "output", scope_json_string(context, line->output),
                                                   "winners", winners.count)));
}
