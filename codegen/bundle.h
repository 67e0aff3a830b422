/* Writes the bundles that libtile reads. docs/bundle-format.md describes the bytes. */
#ifndef TILEC_CODEGEN_BUNDLE_H
#define TILEC_CODEGEN_BUNDLE_H

#include "codegen/emit.h"
#include "runtime/table.h"
#include "tile/tile.h"

typedef struct {
    const Function *function; /* as passes_lower left it; gives the name, the parameters and the block's sizes */
    Code code;                /* any bytes that the section's driver can load */
} BundleKernel;

typedef struct {
    Function *host; /* as passes_plan left it; NULL if the entry is not compiled for this section, so calls miss */
    const BundleKernel *kernels; /* by a dispatch's `variant`; plans may share one array */
    int kernel_count;
} BundlePlan;

typedef struct {
    const char *target, *chip;
    const BundlePlan *plans; /* one for each entry */
} BundleSection;

typedef struct {
    const tile_entry *entries; /* `notes` may be NULL */
    int entry_count;
    const BundleSection *sections;
    int section_count;
    const DispatchTable *tables; /* by a lookup's `table` */
    int table_count;
} Bundle;

/* The same input gives the same bytes. Only kernels that are dispatched are written, and equal ones only once. Fails
 * the context on what a plan cannot hold. */
Text bundle_write(Context *context, const Bundle *bundle);
/* A bundle with other dispatch tables. `bytes` are its bytes up to the chunk of its own. */
Text bundle_replace_tables(Context *context, const void *bytes, size_t length, const DispatchTable *tables, int count);

#endif
