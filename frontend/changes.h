/* Which globals a top-level statement may change without binding them, judged from syntax alone. */
#ifndef TILEC_FRONTEND_CHANGES_H
#define TILEC_FRONTEND_CHANGES_H

#include "frontend/modules.h"

typedef struct {
    Module *module;
    const char *name; /* NULL stands for all that it has */
    bool is_assigned; /* of a change: it may get another value, rather than have its value changed in place */
} Global;

typedef VEC(Global) Globals;

typedef struct {
    Globals changed;      /* without being bound by the statement */
    ModuleList imported;  /* by import statements */
    bool imports_by_name; /* as with importlib */
} Effects;

/* What it may do: itself, or in what it calls, in any module. `summaries` keeps what is learnt of functions. */
Effects changes_of_statement(Evaluator *evaluator, Map *summaries, Module *module, const Node *statement);

/* Appends the names that anything in the tree declares global, or changes a part of. */
void changes_named_in(Context *context, const Node *node, Names *names);

/* Whether it is or holds a list, a set, a dict, an instance, or a class of the user's. It may be NULL. */
bool changes_can_affect(const Object *object);

/* What has been learnt of a value that changes can affect. Start with only `value`. */
typedef struct {
    const Object *value;
    uint32_t mark;
    int moment;
} Overlaps;

/* Whether either of the value and the other object is the other, or holds it. */
bool changes_overlap(Evaluator *evaluator, Overlaps *overlaps, const Object *other);

#endif
