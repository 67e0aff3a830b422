/* The worker: the only process of `tilec tune` that opens a device or runs a kernel. A kernel that faults may end it or
 * spoil its driver, and one that hangs can be stopped only with it. */
#ifndef TILEC_TOOLS_TUNE_WORKER_H
#define TILEC_TOOLS_TUNE_WORKER_H

#include "tools/tune/calls.h"

/* For a child: answers the requests of channel.h until the socket is closed. */
void worker_serve(int socket, const CommandLine *line, TunedCalls calls);

#endif
