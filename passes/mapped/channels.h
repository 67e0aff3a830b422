/* A specialised kernel is still one program at the mapped level. Its `receive` operations mark what a crew of producers
 * does for the other threads, the consumers; vectorising gives each side its own code. */
#ifndef TILEC_PASSES_MAPPED_CHANNELS_H
#define TILEC_PASSES_MAPPED_CHANNELS_H

#include "passes/pass.h"

/* Whether the target, the knobs and the kernel's control flow allow it. */
bool may_have_producers(const Job *job, Function *function);

static inline int crew_threads(const Function *function) {
    return CREW_SUBGROUPS * function->subgroup_size;
}

/* The channels are a function's first operations. */
#define EACH_CHANNEL(channel, function)                                                                                \
    for (Op *channel = (function)->body->first; channel->opcode == OP_CHANNEL; channel = channel->next)

static inline bool has_producers(const Function *function) {
    return function->body->first->opcode == OP_CHANNEL;
}

/* The count of a `for`, or the condition of a `while` or an `if`. */
Value *control_value(const Op *control);

/* The producers' part: the receives, what they need, and one crew's threads. All its other tiles are computed. */
Function *producers_part(const Job *job, const Function *function);

/* Which of the program's ids the scalar depends on, a bit for each axis; or -1 if it depends on memory, or on what a
 * loop carries. */
int program_axes(const Value *scalar);

/* Whether one of a receive's tiles is a box that can be worked out for another program too. */
bool may_share_box(const Op *receive, int index);

/* The axes of the counts and conditions of all the control flow around receives. */
int control_axes(const Function *function);

#endif
