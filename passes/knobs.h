/* The choices that a cost model makes unless it is told. Results depend on them only through the order of rounding. */
#ifndef TILEC_PASSES_KNOBS_H
#define TILEC_PASSES_KNOBS_H

#include "base/context.h"

/* X(name, greatest value, meaning). Zero leaves a knob to the cost model. For a rewrite, 1 rules it out, and more
 * forces it wherever it is legal. */
#define KNOBS(X)                                                                                                       \
    X(warps, 64, "subgroups in a block")                                                                               \
    X(stages, 64, "places in the ring of a pipelined loop's operand")                                                  \
    X(lanes, 32, "threads in a subgroup, where the device offers a choice and no matrix unit fixes it")                \
    X(registers, 2, "2 doubles a thread's registers, where the device offers that")                                    \
    X(specialise, 2, "2 has a crew of producers copy the operands of a loop's dots")                                   \
    X(cluster, 8, "blocks that hold a wide row; 2 also pairs blocks to load a shared operand once")                    \
    X(prefetch, 5, "one more than the iterations by which a loop's loads are asked for early")                         \
    X(unroll, 8, "iterations of a loop that only reads, written out in one")                                           \
    X(skew, 2, "2 moves a loop's second dot into the next iteration")                                                  \
    X(turns, 2, "2 has two crews take turns at starting their dots")                                                   \
    X(merge, 256, "narrow programs in one block")                                                                      \
    X(slice, 256, "blocks that share a program's largest tile")                                                        \
    X(split, 256, "blocks that share a reduction loop")                                                                \
    X(tail, 2, "2 launches the last programs apart, so that only they are split")                                      \
    X(band, 64, "rows of the grid that run together, column by column")                                                \
    X(grow, 9, "2 to 9 pick a new size for the result tile of a dot")                                                  \
    X(narrow, 2, "2 cuts tiles down to what their masks leave")                                                        \
    X(repack, 2, "2 copies a dot's operands to the workspace")                                                         \
    X(pack, 2, "2 packs several iterations' K into one product")                                                       \
    X(stream, 2, "2 has the cache drop first what boxes load")                                                         \
    X(chunk, 64, "thousands of elements in each chunk of a wide row")

enum { KNOB_OFF = 1 };

typedef struct {
#define X(name, ...) int name;
    KNOBS(X)
#undef X
} Knobs;

typedef struct {
    const char *name, *meaning;
    int greatest;
    size_t offset; /* in Knobs */
} KnobInfo;

/* Ends with one that has no name. */
extern const KnobInfo knobs_table[];

static inline int *knobs_value(Knobs *knobs, const KnobInfo *knob) {
    return (int *)((char *)knobs + knob->offset);
}

/* The knob of that name, or NULL. */
const KnobInfo *knobs_find(const char *name);

/* Sets a knob from a user's text. Fails if there is no such knob or value. */
void knobs_set(Context *context, Knobs *knobs, const char *name, const char *value);

/* As in "warps=8 split=2", without those that are zero. */
const char *knobs_text(Context *context, Knobs knobs);
/* Reads that back. The text may be NULL. */
Knobs knobs_read(Context *context, const char *text);

/* `knobs`, with those that are zero taken from `defaults`. */
Knobs knobs_over(Knobs knobs, Knobs defaults);

#endif
