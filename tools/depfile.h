/* The file that tells a build system when to compile again. */
#ifndef TILEC_TOOLS_DEPFILE_H
#define TILEC_TOOLS_DEPFILE_H

#include "base/containers.h"

/* A rule in make's syntax, by which the output depends on the inputs. Each input but the first also gets an empty rule,
 * so that removing it makes the output stale, and does not stop the build. */
Text depfile_write(Context *context, const char *output, const char *const *inputs, int count);

#endif
