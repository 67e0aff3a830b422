/* libFuzzer's way into the bundle reader. An input is opened as it is, and again with its length and checksum put
 * right, so that changes get past those. All that an open bundle lists is read. Nothing is run: a bundle is code. */
#include "runtime/bundle.h"
#include "runtime/bundle_format.h"
#include "tests/fuzz/fuzzer.h"

#include <stdlib.h>
#include <string.h>

static void expect(bool holds) {
    if (!holds)
        abort();
}

static void read_entries(const tile_bundle *bundle, size_t length) {
    const tile_entry *entry, *found;
    for (int i = 0; (entry = tile_bundle_entry(bundle, i)); i++) {
        expect(tile_bundle_find(bundle, entry->name, &found) == TILE_OK && strlen(entry->notes) < length);
        for (int j = 0; j < entry->parameter_count; j++) {
            const tile_value *value = &entry->parameters[j].default_value;
            expect(strlen(entry->parameters[j].name) < length);
            expect(value->kind != TILE_STRING || strlen(value->string) < length);
            expect(value->kind != TILE_DTYPE || tile_dtype_name(value->dtype));
        }
    }
}

static void read_bundle(const void *bytes, size_t length) {
    tile_bundle *bundle;
    const tile_status status = tile_bundle_open(NULL, bytes, length, &bundle);
    expect(status == TILE_OK || (status == TILE_BAD_BUNDLE && strstr(tile_error(), "bundle")));
    if (status != TILE_OK)
        return;
    read_entries(bundle, length);
    const tile_section *section;
    for (int i = 0; (section = tile_bundle_section(bundle, i)); i++)
        expect(strlen(section->target) < length && strlen(section->chip) < length);
    for (uint32_t i = 0; i < bundle->image_count; i++) {
        void *image = malloc(bundle->images[i].bytes);
        expect(image);
        const tile_status decoded = tile_image_decode(&bundle->images[i], image);
        expect(decoded == TILE_OK || decoded == TILE_BAD_BUNDLE);
        free(image);
    }
    tile_bundle_close(bundle);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    read_bundle(bytes, length);
    if (length < sizeof(BundleHeader))
        return 0;
    BundleHeader *sealed = malloc(length);
    expect(sealed);
    memcpy(sealed, bytes, length);
    sealed->length = (uint32_t)length;
    sealed->checksum = bundle_checksum(sealed, length);
    read_bundle(sealed, length);
    free(sealed);
    return 0;
}
