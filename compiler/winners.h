/* The winners of tuning, and the .tuned.json files that store them. docs/command.md shows the format. */
#ifndef TILEC_COMPILER_WINNERS_H
#define TILEC_COMPILER_WINNERS_H

#include "compiler/destination.h"
#include "passes/passes.h"

typedef struct {
    const char *target; /* a destination's name */
    TunedChoice choice;
    const char *device; /* where it was measured; this and the time are for the reader */
    double seconds;
} Winner;

typedef VEC(Winner) Winners;
typedef VEC(TunedChoice) TunedChoices;

/* The file that goes with a source, which need not exist. */
const char *winners_default_path(Context *context, const char *source_path);

/* Whether two choices are for the same kernel and key. */
bool winners_same_place(const TunedChoice *a, const TunedChoice *b);
/* Adds the winner, in place of any for the same target, kernel and key. */
void winners_put(Context *context, Winners *winners, Winner winner);
TunedChoices winners_for(Context *context, const Winners *winners, const Destination *destination);

/* Puts each of the file's winners. */
void winners_read(Context *context, Winners *winners, const char *path);
/* Merges the winners into the file, if it exists. Other processes may be doing the same. */
void winners_store(Context *context, const Winners *winners, const char *path);

#endif
