/* Modules, whose top-level statements run only when a name that they bind is needed. */
#ifndef TILEC_FRONTEND_MODULES_H
#define TILEC_FRONTEND_MODULES_H

#include "frontend/evaluator.h"

/* Reads the file that the entries are in, and notes where its imports are to be found. */
void modules_open(Evaluator *evaluator, const char *path);
Module *modules_main(const Evaluator *evaluator);
const Source *const *modules_sources(const Evaluator *evaluator, int *count);
/* A file that the source opens, which joins those sources; NULL if there is none. It must lie where imports do. */
const Source *modules_read_data(Evaluator *evaluator, const char *path);

/* Rewinding forgets what the user's modules have evaluated since the mark, which is zero at first. */
int modules_mark(const Evaluator *evaluator);
void modules_rewind(Evaluator *evaluator, int mark);

const char *module_name(const Module *module);
const Node *module_syntax(const Module *module);
bool module_in_library(const Module *module);

/* These take interned names, and return NULL for one that is not there. */
Object *module_global(Evaluator *evaluator, Module *module, const char *name);
Object *module_builtin(Evaluator *evaluator, const char *name);
/* What a top-level definition binds, whatever later statements do with its name; NULL if it is not reached. */
Object *module_definition(Evaluator *evaluator, Module *module, const Node *definition);
/* A global or a submodule. */
Object *module_attribute(Evaluator *evaluator, Module *module, const char *name);
/* As a function's `global` statement allows. */
void module_assign(Evaluator *evaluator, Module *module, const char *name, Object *value);

Module *module_library(Evaluator *evaluator, const char *name);
Object *module_library_get(Evaluator *evaluator, const char *module, const char *name);

/* By its dotted name. Raises ModuleNotFoundError. */
Object *module_import(Evaluator *evaluator, const char *name);
/* Runs an import statement, and returns what it binds. */
Object *module_import_statement(Evaluator *evaluator, const Node *import);

/* The next three read syntax, and run none of the user's statements. */
/* The top-level definitions, assignments and imports that may bind the name. */
Nodes module_binders(Evaluator *evaluator, Module *module, const char *name);
/* The module that an import of `module` binds, or takes `*member` from; NULL if it is missing. */
Module *module_import_origin(Evaluator *evaluator, Module *module, const Node *import, const char **member);
/* The user's module that a name or a dotted path in `module` stands for, or NULL. */
Module *module_named(Evaluator *evaluator, Module *module, const Node *path);

/* The value that -D gives this name, or NULL. */
Object *module_define(Evaluator *evaluator, const char *name);

#endif
