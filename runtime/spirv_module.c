/* A driver may crash on a module that asks for more than its device has, so that is found out here first. */
#include "runtime/spirv_module.h"

enum { HEADER_WORDS = 5 }; /* SPIR-V specification, section 2.3 */

tile_status tile_spirv_check(const void *image, size_t bytes, const MissingFeature *missing, size_t missing_count) {
    const uint32_t *words = image;
    size_t count = bytes / sizeof *words;
    if (bytes % sizeof *words || count <= HEADER_WORDS || words[0] != SpvMagicNumber)
        return FAIL(TILE_BAD_BUNDLE, "its code is not SPIR-V");
    for (size_t at = HEADER_WORDS, length; at < count; at += length) {
        length = words[at] >> SpvWordCountShift;
        if (length == 0 || length > count - at)
            return FAIL(TILE_BAD_BUNDLE, "its SPIR-V is malformed");
        if ((words[at] & SpvOpCodeMask) != SpvOpCapability || length < 2)
            continue;
        for (size_t i = 0; i < missing_count; i++)
            if (words[at + 1] == (uint32_t)missing[i].capability)
                return FAIL(TILE_UNSUPPORTED, "it needs %s, which the device lacks", missing[i].feature);
    }
    return TILE_OK;
}
