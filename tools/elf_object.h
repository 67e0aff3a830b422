/* Wraps bytes as an object file, so that a bundle links into a program with no assembler or C compiler at hand. */
#ifndef TILEC_TOOLS_ELF_OBJECT_H
#define TILEC_TOOLS_ELF_OBJECT_H

#include "compiler/files.h"

/* A relocatable x86-64 ELF file with one read-only symbol: the contents' length as a uint64_t, and then the contents.
 */
Text elf_object_write(Context *context, const char *symbol, Bytes contents);

#endif
