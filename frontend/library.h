/* The files of frontend/library/, which the build embeds. A path is relative to that folder: "modules/torch.tile". */
#ifndef TILEC_FRONTEND_LIBRARY_H
#define TILEC_FRONTEND_LIBRARY_H

#include "base/context.h"

extern const Source library_sources[];
extern const int library_source_count;

#endif
