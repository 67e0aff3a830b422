/* Children that work on the next few calls while the tuner is busy with one, on cores that would otherwise idle. */
#ifndef TILEC_TOOLS_TUNE_SCOUTS_H
#define TILEC_TOOLS_TUNE_SCOUTS_H

#include "base/context.h"

typedef struct Scouts Scouts;

/* `work` runs in a child, and counts only for what it leaves in the code cache; its failures are ignored. At most
 * `reach` calls are worked on at once, which may be none. The children end with the context. */
typedef void ScoutWork(Context *context, void *data, int call);
Scouts *scouts_open(Context *context, int reach, int call_count, ScoutWork *work, void *data);

/* Calls come in order, but may be passed over. Sends scouts to those after this one, and waits for this one's. */
void scouts_arrive(Scouts *scouts, int call);

#endif
