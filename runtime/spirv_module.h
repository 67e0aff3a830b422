/* The look that a driver takes at a SPIR-V module before it hands it on. */
#ifndef TILE_SPIRV_MODULE_H
#define TILE_SPIRV_MODULE_H

#include "runtime/support.h"

#include <spirv/unified1/spirv.h>

/* What a device lacks, and the capability that would need it. */
typedef struct {
    SpvCapability capability;
    const char *feature;
} MissingFeature;

/* Checks that the image is made of whole SPIR-V instructions, and declares none of these capabilities. */
tile_status tile_spirv_check(const void *image, size_t bytes, const MissingFeature *missing, size_t missing_count);

#endif
