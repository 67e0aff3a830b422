/* The winners of tuning, and the .tuned.json files that store them. docs/tuning.md shows the format. */
#ifndef TILEC_COMPILER_WINNERS_H
#define TILEC_COMPILER_WINNERS_H

#include "base/containers.h"
#include "passes/knobs.h"

#include <jansson.h>

/* A checked view of one record. What a record that was written by hand leaves out is "" or NULL, and matches all. */
typedef struct {
    json_t *json;
    const char *target, *device; /* a destination's name, and the model on which it was measured */
    const char *kernel, *meaning, *types;
    json_t *key;
    json_t *only;   /* if set, it holds for no other key, nor for other values of these arguments */
    json_t *config; /* NULL leaves the choice to the cost model */
    Knobs knobs;
    double seconds, default_seconds;
} Winner;

/* In the order of the file, with one winner for each place: target, kernel, types, key and device. */
typedef VEC(Winner) Winners;

/* The file that goes with a source or a bundle, which need not exist. */
const char *winners_default_path(Context *context, const char *source_path);

/* The record must live as long as the result. `origin` names it in errors. */
Winner winners_parse(Context *context, json_t *record, const char *origin);
/* Knobs as a record holds them, without those that are zero. */
json_t *winners_knobs_json(Context *context, Knobs knobs);

/* What happens when two winners have the same place. */
typedef enum {
    KEEP_LATER,
    KEEP_BETTER, /* the one that gains more over its own default, unless their meanings differ */
} Preference;

void winners_put(Context *context, Winners *winners, Winner winner, Preference preference);
/* Puts each record of a JSON array, or of a file. */
void winners_put_all(Context *context, Winners *winners, json_t *records, const char *origin, Preference preference);
void winners_read(Context *context, Winners *winners, const char *path, Preference preference);
/* Merges the winners into the file, which need not exist. Other processes may be doing the same. */
void winners_store(Context *context, const Winners *winners, const char *path, Preference preference);

#endif
