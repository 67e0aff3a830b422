/* The C header that goes with an embedded bundle. docs/c-api.md describes what it declares. */
#ifndef TILEC_TOOLS_C_HEADER_H
#define TILEC_TOOLS_C_HEADER_H

#include "frontend/frontend.h"

/* The symbol that the header expects, as elf_object_write lays it out. The prefix is an identifier. */
const char *c_header_symbol(Context *context, const char *prefix);

typedef struct {
    const char *prefix;      /* of all that the header declares; an identifier */
    bool prefix_is_function; /* there is one entry, and its function has no more to its name */
} HeaderNames;

/* The entries are in the bundle's order. */
Text c_header_write(Context *context, HeaderNames names, const Entry *entries, int count);

#endif
