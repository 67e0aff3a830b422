/* The matrix in memory that a load of two axes reads tiles of, and how to make it read a copy of that matrix. */
#ifndef TILEC_PASSES_RETILE_MATRIX_H
#define TILEC_PASSES_RETILE_MATRIX_H

#include "passes/plan/sizes.h"

/* One direction of a matrix. The sizes are the plan's. */
typedef struct {
    Affine origin;
    Value *length, *stride_bytes;
} Side;

/* A tile of row numbers, times `scale`. Its axis i is the load's axes[i]. */
typedef struct {
    Value *tile;
    int64_t scale;
    int axes[IR_MAX_RANK];
} RowNumbers;

typedef struct {
    Op *load;
    int size; /* of an element */
    int base; /* the parameter that points to it */
    Value *offset_bytes;
    Side sides[2];   /* by the load's axes */
    Side batch;      /* its origin is a program_id, or zero */
    int consecutive; /* the axis along which elements are known to be, or NO_AXIS */
    int zeros;       /* every row starts at a multiple of 2^zeros bytes */

    /* If it is gathered, its rows lie end to end from the base, and the kernel works out which ones it reads: the sum
     * of `rows` and `numbers`. How many there are is then unknown, and the length of that side is NULL. */
    bool is_gathered;
    Affine rows;
    VEC(RowNumbers) numbers;
} Matrix;

bool find_matrix(Sizes *sizes, Op *load, Matrix *matrix);

/* Changes the load in place to read a copy whose rows run along that axis and are filled up with zeros. The kernel gets
 * three parameters: the copy; its pitch in elements, which is a multiple of `multiple`; and its number of rows. */
void read_from_copy(Sizes *sizes, const Matrix *matrix, int along, int multiple);

#endif
