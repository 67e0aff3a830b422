/* A launcher's run-time numbers, and the paths through it.
 *
 * Numbers stay run-time values until the evaluator needs a branch or a constant. If the value has an example, the
 * example decides, and a guard makes other calls miss. If not, the path forks: an `if` is opened, the launcher runs to
 * its end, and is then run again from its start for the other side. That replay builds nothing until it is back at the
 * fork, because the builder finds each pure operation again and the others are kept in a log. */
#ifndef TILEC_FRONTEND_HOST_H
#define TILEC_FRONTEND_HOST_H

#include "frontend/bounds.h"
#include "frontend/evaluator.h"

enum {
    MAX_CONSTEXPR_VALUES = 256, /* that one run-time number may be settled to */
    MAX_PATHS = 8192,           /* through one launcher, counting each config's */
    MAX_FORKS = 100,            /* on one path */
};

typedef struct Exploration Exploration;

struct Host {
    Builder builder;
    Map known;
    Bounds bounds;
    Exploration *exploration; /* the innermost */
    int paths;
    Map labels;     /* from an argument's value to the expression that the user would write for it */
    Text log_texts; /* of all that its kernels print and assert */
    Entry *entry;
    unsigned *result_kinds; /* NULL until a path has returned */
};

/* paths.c */
void host_begin(Evaluator *evaluator, Entry *entry);
/* The host builder, at the place being evaluated. Only pure operations may be built without asking the next. */
Builder *host_builder(Evaluator *evaluator);
bool host_is_replaying(const Evaluator *evaluator);
/* Gives what is not pure its place in the log: in a replay `value` is ignored, and the first run's is returned. */
Value *host_logged(Evaluator *evaluator, Value *value);
/* Runs the action for every outcome of the forks in it, which all end with it. It must change nothing that outlives it.
 * A path that is rejected ends in an error at run time, unless all are. */
void host_explore(Evaluator *evaluator, Action action, void *data);
bool host_decide(Evaluator *evaluator, Object *number);
/* The call fails with the message unless the condition holds. */
void host_require(Evaluator *evaluator, Object *condition, Object *message);
/* The object with constants in place of its run-time numbers. `what` names it in errors. */
Object *host_settle(Evaluator *evaluator, Object *object, const char *what);

/* numbers.c */
/* A constant if the value is one. */
Object *host_number(Evaluator *evaluator, Value *value);
/* A constant or run-time number as an i1, an i64 or an f64; an address stays as it is. */
Value *host_value(Evaluator *evaluator, Object *number, Element element);
/* Of a constant or run-time number. */
Element host_element(Evaluator *evaluator, Object *number);
/* NULL if the operator does not apply. */
Object *host_operate(Evaluator *evaluator, Operator operation, Object *a, Object *b);
/* The values that this one is computed from, itself first. */
Values host_sources(Evaluator *evaluator, int count, Value *const *values);

#endif
