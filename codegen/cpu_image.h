/* Links one ELF object into an image that runs from any page, so that the runtime only has to map it. */
#ifndef TILEC_CODEGEN_CPU_IMAGE_H
#define TILEC_CODEGEN_CPU_IMAGE_H

#include "codegen/emit.h"

/* `object` is LLVM's output, and is trusted to be well formed. Fails the context at `where` if it has writable data,
 * an absolute address, or a symbol that it does not define. */
Code cpu_image_link(Context *context, const void *object, const char *entry_name, Location where);

/* From the object's .debug_line section, for the function at offset `start` in the image. */
CodeLines cpu_lines_read(Context *context, const void *table, size_t start);

#endif
