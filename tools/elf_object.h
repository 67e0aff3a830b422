/* Wraps bytes as an object file, so that a bundle links into a program with no assembler or C compiler at hand. */
#ifndef TILEC_TOOLS_ELF_OBJECT_H
#define TILEC_TOOLS_ELF_OBJECT_H

#include "base/containers.h"

/* A relocatable ELF file with one read-only symbol: the contents' length as a uint64_t, and then the contents.
 * `machine` is one of <elf.h> that is 64-bit and little-endian. */
Text elf_object_write(Context *context, uint16_t machine, const char *symbol, Text contents);

#endif
