/* The tuner's child processes. Whatever ends one, be it a kernel or the compiler itself, costs only a candidate. */
#ifndef TILEC_TOOLS_TUNE_CHILDREN_H
#define TILEC_TOOLS_TUNE_CHILDREN_H

#include "tools/tune/channel.h"

#include <sys/types.h>

typedef struct {
    pid_t process; /* zero if there is none */
    int socket;
} Child;

/* The process must have no other thread. The child runs `body` and ends, as it also does when its parent ends. It
 * leaves no core, and what it prints on standard output goes nowhere. */
Child child_start(Context *context, void (*body)(int socket, void *data), void *data);
/* Kills the child if there is one. Returns its status, as waitpid gives it. */
int child_stop(Child *child);
/* As in "Segmentation fault". */
const char *child_ending(Context *context, int status);

typedef struct {
    /* Runs in a child. If it fails, the reply is MESSAGE_FAILED. */
    Message (*work)(Context *context, void *data, int index);
    /* Runs in the parent. The reply's bytes last only until it returns. */
    void (*collect)(void *data, int index, const Message *reply);
    void *data;
    int count, at_once;
} Chores;

/* Does each chore in a child of its own. */
void children_run(Context *context, const Chores *chores);

#endif
