/* What the parts of a lone thread's dot share: panels.c packs its operands, blocks.c multiplies them, and fetches.c
 * asks for the next. A word is what one step along K takes of a row of A or a column of B: one element, or as many as
 * fill 4 bytes. */
#ifndef TILEC_PASSES_LANES_ALONE_PANELS_H
#define TILEC_PASSES_LANES_ALONE_PANELS_H

#include "passes/common/dots.h"
#include "passes/lanes/alone/alone.h"

/* A lies in rows of words. B lies in panels as wide as a block, each with a row of words for each step. */
typedef struct {
    Value *start;
    int64_t pitch_bytes; /* from one row of A, or one panel of B, to the next */
    int64_t bytes;
    Value *is_packed; /* i1: it is there already */
    Value *keeps;     /* NULL, or an i1: each multiplication's operand has a place of its own */
} Packed;

typedef struct {
    Lanes *lanes;
    const Op *op;
    DotSizes sizes;
    const Op *loop; /* the `for` whose body it stands in, or NULL */
    bool gathers;   /* that loop only adds to its sums, so it can multiply the operands of several iterations at once */

    Element element, word; /* of packed operands */
    int per_word;
    bool on_unit; /* blocks go to block_multiply */
    int depth;    /* the words of K that there is room for */
    int width;    /* the columns of a vector of sums... */
    int columns;  /* ...and of a block */

    const Bound *zeros[2]; /* NULL, or where along K each operand becomes zero */
    Value *needed[2];      /* the rows and the columns of the result that are */
    Packed packed[2];
    At at; /* has the batch's coordinate */
} Panels;

/* An operand's axis along K. */
static inline int depth_axis(const Panels *panels, int side) {
    return (int)panels->at.rank - 1 - side;
}

/* How many of the loop's iterations one multiplication takes, at least. */
static inline int64_t iterations_at_once(const Panels *panels) {
    return panels->gathers ? (int64_t)panels->depth * panels->per_word / panels->sizes.k : 1;
}

/* An i32 that starts at zero. */
static inline Value *variable(Lanes *lanes) {
    Value *array = lanes_array(lanes, type_scalar(ELEMENT_I32), 1);
    array_set(lanes, array, ir_i32(lanes->builder, 0), ir_i32(lanes->builder, 0));
    return array;
}

static inline Value *value_of(Lanes *lanes, Value *variable) {
    return array_get(lanes, variable, ir_i32(lanes->builder, 0));
}

static inline void assign(Lanes *lanes, Value *variable, Value *value) {
    array_set(lanes, variable, ir_i32(lanes->builder, 0), value);
}

static inline Value *index_of(const Op *loop) {
    return loop->regions[0]->parameters.items[0];
}

/* panels.c */

/* Gives an operand its memory. With a loop, the cursor is just before that. */
void reserve_panels(Panels *panels, int side);
/* Packs `words` steps of an operand, from step `first` of the memory at `start`. If that is NULL it packs
 * the whole operand, needed or not. */
void pack_panels(Panels *panels, int side, Value *start, Value *first, Value *words);
/* Makes zero fewer than BLOCK_SIDE steps of both operands, from step `first`. */
void pad_panels(const Panels *panels, Value *const starts[2], Value *first, Value *words);

/* fetches.c */

typedef struct Fetches Fetches;

/* For the loop's multiplication with this number, in blocks of so many rows. */
const Fetches *plan_fetches(const Panels *panels, int block_rows, Value *place, Value *is_last);
/* A block takes one turn on the unit, and otherwise one for every PIECE_STEPS steps. NULL does nothing. */
enum { PIECE_STEPS = 16 };
void take_fetching_turn(const Fetches *fetches);

#endif
