/* Copies of a call's tensors on a device, for tensors that lie elsewhere or that must not be touched.
 *
 * The copies have their originals' strides and alignment, and overlap as those do, so a call behaves and is guarded
 * just as it would be on the originals. */
#ifndef TILEC_COMPILER_STAGING_H
#define TILEC_COMPILER_STAGING_H

#include "compiler/tensor.h"

enum { KEPT_ALIGNMENT = 64 };

typedef struct Staging Staging;

/* Memory that one or more overlapping tensors cover. */
typedef struct {
    Extent original;
    bool on_host;
    char *copy;
} Area;

typedef VEC(Area) Areas;

/* The areas of these values' tensors, with no copies. */
Areas staging_areas(Context *context, const tile_value *values, int count);
/* The index of the area that the tensor lies in, or -1 if it is empty. */
int staging_find_area(Areas areas, const DLTensor *tensor);

typedef enum { STAGE_FOREIGN, STAGE_ALL } StagingMode;

/* Points each tensor value to a copy: all of them, or those in the host's memory if the device does not use that. Here
 * and wherever the tools hold a tile_value, its tensor is the `view` of a Tensor. The copies live as long as the
 * context. Returns NULL, which the functions below accept, if there was nothing to copy. */
Staging *staging_create(Context *context, const Device *device, tile_value *values, int count, StagingMode mode);

/* Carries what a call has changed back to the originals in the host's memory, and writes no other byte. */
void staging_write_back(Context *context, const Staging *staging);

#endif
