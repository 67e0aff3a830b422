/* A dispatch table: the winners of tuning for one launch in a plan, as the sizes at which each choice was the fastest.
 * The compiler and a running plan pick a row by the same rule. */
#ifndef TILE_TABLE_H
#define TILE_TABLE_H

#include "tile/tile.h"

#include <math.h>
#include <stdint.h>

/* A choice is a number from here up, whose meaning is the plan's. */
enum { TABLE_NO_WINNER = 0 };

/* How far a call's sizes may lie from a row's. */
typedef enum { REACH_EXACT, REACH_NEAR } RowReach;

enum {
    TABLE_NEAR_RATIO = 4, /* in each size */
    TABLE_ROUND_SIZE = 8, /* sizes that are multiples of this allow other code than those that are not */
};

typedef struct {
    uint32_t choice;
    RowReach reach;
    uint32_t count; /* it speaks of the call's first so many sizes */
    const int64_t *sizes;
    const int64_t *limits; /* for each size, the largest that it serves; NULL if the reach alone says */
} TableRow;

typedef struct {
    const char *note; /* the compiler's, for tuning a bundle where it runs */
    const TableRow *rows;
    uint32_t row_count;
} DispatchTable;

typedef struct {
    const DispatchTable *items;
    uint32_t count;
    const void *front; /* the bundle's bytes before the tables */
    size_t front_bytes;
} BundleTables;

BundleTables tile_bundle_tables(const tile_bundle *bundle);

static inline int64_t table_limit(const TableRow *row, uint32_t index) {
    return row->limits ? row->limits[index] : INT64_MAX;
}

/* The product of the sizes' ratios: 1 for the row's own, and infinite for those out of its reach. */
static inline double table_distance(const TableRow *row, const int64_t *sizes) {
    double distance = 1;
    for (uint32_t i = 0; i < row->count; i++) {
        if (sizes[i] == row->sizes[i])
            continue;
        const double a = fabs((double)sizes[i]) + 1, b = fabs((double)row->sizes[i]) + 1;
        const double ratio = a > b ? a / b : b / a;
        if (row->reach == REACH_EXACT || ratio > TABLE_NEAR_RATIO || sizes[i] > table_limit(row, i))
            return INFINITY;
        const int are_alike = (sizes[i] % TABLE_ROUND_SIZE == 0) == (row->sizes[i] % TABLE_ROUND_SIZE == 0);
        distance *= are_alike ? ratio : 1.5 * ratio;
    }
    return distance;
}

/* The choice of the nearest row, and of several the first. */
static inline uint32_t table_pick(const DispatchTable *table, const int64_t *sizes, uint32_t count) {
    uint32_t choice = TABLE_NO_WINNER;
    double least = INFINITY;
    for (uint32_t i = 0; i < table->row_count && least > 1; i++) {
        const double distance = table->rows[i].count <= count ? table_distance(&table->rows[i], sizes) : INFINITY;
        if (distance < least) {
            least = distance;
            choice = table->rows[i].choice;
        }
    }
    return choice;
}

#endif
