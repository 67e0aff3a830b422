/* The way from the front end's IR to what the emitters and the bundle writer take. */
#ifndef TILEC_PASSES_PASSES_H
#define TILEC_PASSES_PASSES_H

#include "ir/ir.h"
#include "passes/knobs.h"
#include "passes/target.h"

typedef struct {
    int level; /* 0 to 3, as in -O3 */
    bool verify;
    /* Kernels stay at this level: LEVEL_LANE for an emitter, any of the three for the interpreter. */
    Level last_level;
    /* If set, is given the IR as text after each pass whose name is `print_after`, or after all if that is "all". */
    void (*print)(void *data, const char *pass, const char *text);
    void *print_data;
    const char *print_after;
    Knobs knobs; /* for every launch; they outrank a winner's */
} PassOptions;

/* A tile-level kernel that is specialised to what its guards have checked. */
typedef struct {
    Function *kernel;
    Knobs knobs;
    const char *config; /* the label of the config that it was first planned for, or NULL */
    int growth; /* as in Task, but zero for one of several dispatches, since a bundle would not add the others */
} Variant;

typedef VEC(Variant) Variants;

/* Returns the host function with each choice made and each launch turned into guards and dispatches, whose variants
 * are appended to `variants`. Where values have examples only the variant for those is made, and other calls miss. */
Function *passes_plan(Context *context, Function *host, const Target *target, const PassOptions *options,
                      Variants *variants);

/* The cost model's nanoseconds for the example of a host function whose choices have one config each. It counts only
 * those configs that are one launch with a dot, and so may be zero. */
double passes_estimate(Context *context, Function *host, const Target *target, const PassOptions *options);

/* Returns the variant at options->last_level. It only reads the variant, so each may have its own context and thread.
 */
Function *passes_lower(Context *context, const Variant *variant, const Target *target, const PassOptions *options);

/* The names that `print_after` takes, in order, ending with NULL. */
extern const char *const passes_names[];

#endif
