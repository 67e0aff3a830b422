/* Takes a kernel's image out of its pack. A compressed pack is decoded only as far as the image's end. */
#include "runtime/bundle.h"
#include "runtime/bundle_format.h"

#include <lzma.h>
#include <string.h>

enum { LARGEST_DECODER_BYTES = 65 << 20 };

/* Overwrites `to` with the stream's next bytes. */
static lzma_ret decode(lzma_stream *stream, void *to, size_t bytes) {
    stream->next_out = to;
    stream->avail_out = bytes;
    const lzma_ret result = lzma_code(stream, LZMA_RUN);
    if (result != LZMA_OK && result != LZMA_STREAM_END)
        return result;
    return stream->avail_out ? LZMA_DATA_ERROR : LZMA_OK;
}

static tile_status unpack(const Image *image, void *to) {
    const Pack *pack = image->pack;
    if (!pack->is_compressed) {
        memcpy(to, pack->stored + image->offset, image->bytes);
        return TILE_OK;
    }
    lzma_stream stream = {.next_in = pack->stored, .avail_in = pack->stored_bytes};
    lzma_ret result = lzma_alone_decoder(&stream, LARGEST_DECODER_BYTES);
    for (size_t skipped = 0; result == LZMA_OK && skipped < image->offset; skipped += image->bytes)
        result = decode(&stream, to, smaller(image->bytes, image->offset - skipped));
    if (result == LZMA_OK)
        result = decode(&stream, to, image->bytes);
    lzma_end(&stream);
    if (result == LZMA_MEM_ERROR)
        return OUT_OF_MEMORY();
    return result == LZMA_OK ? TILE_OK
                             : FAIL(TILE_BAD_BUNDLE, "the bundle is malformed: its code cannot be decompressed");
}

tile_status tile_image_decode(const Image *image, void *to) {
    TRY(unpack(image, to));
    bundle_difference(to, to, image->bytes, 1);
    return TILE_OK;
}
