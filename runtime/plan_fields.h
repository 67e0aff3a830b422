/* What a launch plan can ask of a call. Bundles store these numbers, so they never change. */
#ifndef TILE_PLAN_FIELDS_H
#define TILE_PLAN_FIELDS_H

/* A plan checks an argument's kind and rank before it reads a field that depends on them. */
typedef enum {
    FIELD_KIND,    /* i64: a tile_kind */
    FIELD_INTEGER, /* i64, of a bool or an int */
    FIELD_FLOAT,   /* f64, of a bool, an int or a float */
    FIELD_STRING,  /* i1: whether a string equals the operation's text */
    FIELD_DTYPE,   /* i64: the tile_dtype of a tensor, or of an argument that is a dtype */
    FIELD_RANK,    /* i64 */
    FIELD_SIZE,    /* i64, along the axis */
    FIELD_STRIDE,  /* i64, in elements, along the axis */
    FIELD_DATA,    /* ptr: the first element */
} ArgumentField;

typedef enum { LIBM_POW, LIBM_EXP, LIBM_LOG, LIBM_LOG2 } LibmFunction;

#endif
