/* A site is a launch that has configs to choose from. The front end describes one in JSON:
 *
 *   kernel, meaning, types       its name, the hash of its source, and the types of its tensors
 *   sizes, key_count             the names of its run-time integers, of which the first so many are in its `key`;
 *                                the last is a hash of the entry's own
 *   constants, other_constants   its other arguments by name: those in the key, and the rest with the entry's meaning
 *   own                          the configs that the source allows here: {} if it has none, and none if the kernel
 *                                lacks constexprs that only tuning gives it
 *   field, swept                 the configs to try, and the names in them that a sweep has set
 *   is_autotuned                 whether the source has `autotune`
 *
 * A winner among the source's own configs also serves the sizes near its own, but for those that outgrow a value
 * which covered them. Any other is known to be right only for the call that it was checked on. */
#ifndef TILEC_COMPILER_SITE_H
#define TILEC_COMPILER_SITE_H

#include "compiler/winners.h"
#include "runtime/table.h"

typedef struct {
    json_t *json;
    const char *target, *kernel, *meaning, *types;
    json_t *sizes, *constants, *other_constants, *own, *field, *swept;
    int key_count;
    bool is_autotuned;
} TuningSite;

/* A config, as a JSON object, and the knobs to compile it with. */
typedef struct {
    json_t *config;
    Knobs knobs;
} Pick;

typedef VEC(Pick) Picks;

/* The index of an equal pick, or -1. */
int site_find_pick(const Picks *picks, Pick pick);
/* Appends the pick unless it is there, and returns its index. */
int site_add_pick(Context *context, Picks *picks, Pick pick);

/* The JSON must live as long as the result, and have been given a "target". */
TuningSite site_parse(Context *context, json_t *json);

/* Whether the config is one of the site's own, leaving the hints aside. */
bool site_owns(const TuningSite *site, json_t *config);
bool site_is_swept(const TuningSite *site, const char *name);
/* The config's num_warps and num_stages as knobs: all, or only those that a sweep has set. */
Knobs site_hints(const TuningSite *site, json_t *config, bool only_swept);

/* The values of the site's key. Without `sizes`, only its constants. */
json_t *site_key(Context *context, const TuningSite *site, const int64_t *sizes);
/* Those of its other arguments, as a winner's `only` holds them. */
json_t *site_only(Context *context, const TuningSite *site, const int64_t *sizes);
/* The record of a winner at these sizes, or at all if they are NULL. `is_exact` keeps it from neighbours in any case.
 */
json_t *site_record(Context *context, const TuningSite *site, const int64_t *sizes, const char *model, Pick pick,
                    bool is_exact);

/* Whether the winner is for this target and a kernel of this name, and whether for the kernel as it now is. */
bool site_is_named_by(const TuningSite *site, const Winner *winner);
bool site_is_meant_by(const TuningSite *site, const Winner *winner);
/* Whether its config may still be launched for some call: it is among the site's own, or was checked by a sweep. */
bool site_allows(const TuningSite *site, const Winner *winner);

/* The site's dispatch table, whose choices count `picks` from 1. A winner that is not among them is added if
 * `may_add`, and else left out. Those measured on `model`, which may be NULL, displace all others. */
DispatchTable site_table(Context *context, const TuningSite *site, const Winners *winners, const char *model,
                         Picks *picks, bool may_add);

#endif
