/* Which globals a top-level statement may change without binding them, judged from syntax alone. */
#ifndef TILEC_FRONTEND_CHANGES_H
#define TILEC_FRONTEND_CHANGES_H

#include "frontend/evaluator.h"

typedef struct {
    Module *module;
    const char *name;
} Global;

typedef VEC(Global) Globals;

/* Those that it may assign through `global`, or whose value it may change in place: itself, or in what it calls, in any
 * module. `summaries` keeps what is learnt of functions. */
Globals changes_of_statement(Evaluator *evaluator, Map *summaries, Module *module, const Node *statement);

/* Appends the names that anything in the tree declares global, or changes a part of. */
void changes_named_in(Context *context, const Node *node, Names *names);

/* Whether it is or holds a list, a set, a dict, or a class or an instance of the user's. */
bool changes_can_affect(const Object *object);
/* Whether either is the other, or holds it. */
bool changes_overlap(Context *context, const Object *a, const Object *b);

#endif
