/* Printing and assertions for devices other than the tile-level interpreter. */
#ifndef TILEC_FRONTEND_LOG_H
#define TILEC_FRONTEND_LOG_H

#include "ir/ir.h"

/* Writes a kernel's `print` and `check` operations as accesses to the call's log (runtime/log_format.h), and appends
 * their texts to `texts`. Returns whether it had any. If so, the log is its new last parameter. */
bool log_lower(Context *context, Function *kernel, Text *texts);

/* Gives all the texts to each of the host function's `log` operations. */
void log_finish(Function *host, const Text *texts);

#endif
