/* An open bundle, as the rest of libtile sees it. Apart from its loaded kernels and its records it never changes. */
#ifndef TILE_BUNDLE_H
#define TILE_BUNDLE_H

#include "runtime/support.h"
#include "runtime/table.h"

#include <stdatomic.h>

typedef struct {
    const uint8_t *stored;
    size_t stored_bytes;
    size_t bytes;       /* when decoded */
    bool is_compressed; /* as an .lzma stream */
} Pack;

typedef struct {
    const Pack *pack;
    size_t offset, bytes; /* in the decoded pack */
} Image;

typedef struct {
    tile_kernel info;
    const Image *image;
    _Atomic(void *) loaded; /* the driver's, or NULL */
} Kernel;

typedef struct {
    const uint64_t *constants;
    const uint32_t *code;
    uint32_t constant_count, register_count;
    uint32_t length; /* in words; zero if the entry is not compiled for this section */
} Plan;

typedef struct {
    tile_section info;
    Kernel *kernels;
    Plan *plans; /* by entry */
} Section;

typedef struct {
    tile_entry info; /* first, so that a tile_entry leads here */
    const tile_bundle *bundle;
    const Plan *plan; /* in the chosen section */
} Entry;

/* What a plan's run has left behind. It is one piece from malloc. */
typedef struct PlanRecord PlanRecord;
enum { PLAN_MEMO_SLOTS = 64 };

struct tile_bundle {
    const uint8_t *bytes;
    void *owned_bytes;          /* the same, or NULL if the bundle is embedded */
    struct BundlePiece *pieces; /* the memory of all below */
    const char **strings;
    Image *images;
    Entry *entries;
    Section *sections;
    DispatchTable *tables;
    uint32_t string_count, image_count, entry_count, section_count, table_count;
    size_t tables_offset; /* where their chunk starts, or would */

    tile_device *device; /* NULL, with no chosen section, if the bundle is only to be listed */
    Section *chosen;
    _Atomic(PlanRecord *) records[PLAN_MEMO_SLOTS];
    tile_bundle *next_embedded;
};

/* Checks bundle->bytes and fills in the tables, which tile_bundle_free_tables frees whether or not it succeeds.
 * Unless `target` is NULL, other targets' plans are left out. */
tile_status tile_bundle_read(tile_bundle *bundle, size_t length, const char *target);
void tile_bundle_free_tables(tile_bundle *bundle);
/* Writes image->bytes bytes. */
tile_status tile_image_decode(const Image *image, void *to);

/* Has the device's driver load a kernel of the chosen section, unless it has already. */
tile_status tile_bundle_load_kernel(const tile_bundle *bundle, Kernel *kernel);
/* Unloads and frees at once. It leaves the device's references alone. */
void tile_bundle_destroy(tile_bundle *bundle);

#endif
