/* What a bundle holds, with more about its kernels than libtile's interface tells. */
#ifndef TILEC_COMPILER_CONTENTS_H
#define TILEC_COMPILER_CONTENTS_H

#include "compiler/scope.h"

/* For each section, its "target" and its "variants". It lives as long as the context. */
json_t *contents_sections(Context *context, const tile_bundle *bundle);
/* Whether any of its dispatch tables has a row. */
bool contents_has_winners(const tile_bundle *bundle);

#endif
