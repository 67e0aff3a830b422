/* Modules, whose top-level statements run only when a name that they bind is needed. */
#ifndef TILEC_FRONTEND_MODULES_H
#define TILEC_FRONTEND_MODULES_H

#include "frontend/evaluator.h"

typedef VEC(Module *) ModuleList;

/* Reads the file that the entries are in, and notes where its imports are to be found. */
void modules_open(Evaluator *evaluator, const char *path);
/* Reads all that Python would run with that file, its packages' __init__ too, for what may change a global. Without
 * this only a global's own module can change it. Rewind afterwards. */
void modules_survey(Evaluator *evaluator);
Module *modules_main(const Evaluator *evaluator);
const Source *const *modules_sources(const Evaluator *evaluator, int *count);
/* A file that the source opens, which joins those sources; NULL if there is none. It must lie where imports do. */
const Source *modules_read_data(Evaluator *evaluator, const char *path);

/* Rewinding forgets what the user's modules have evaluated since the mark, which is zero at first. */
int modules_mark(const Evaluator *evaluator);
void modules_rewind(Evaluator *evaluator, int mark);

const char *module_name(const Module *module);
Object *module_object(Module *module);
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

/* By its dotted name. Raises ModuleNotFoundError. Unless it `runs`, it is only looked for, and changes no global. */
Object *module_import(Evaluator *evaluator, const char *name, bool runs);
/* Runs an import statement, and returns what it binds. */
Object *module_import_statement(Evaluator *evaluator, const Node *import);

/* The next five read syntax, and run none of the user's statements. */
/* The top-level definitions, assignments and imports that may bind the name. */
Nodes module_binders(Evaluator *evaluator, Module *module, const char *name);
/* The module that an import of `module` binds, or takes `*member` from; NULL if it is missing. */
Module *module_import_origin(Evaluator *evaluator, Module *module, const Node *import, const char **member);
/* The user's modules that an import runs, the outermost first. */
ModuleList module_import_path(Evaluator *evaluator, const Module *importer, const Node *import);
/* These two give NULL if there is none. */
Module *module_find(Evaluator *evaluator, const char *dotted_name);
Module *module_child(Evaluator *evaluator, const Module *parent, const char *stem);

/* For an error: the public global that a mistyped name may have meant, as spelling_hint words it. */
const char *module_spelling_hint(Evaluator *evaluator, const Module *module, const char *typed);

/* The value that -D gives this name, or NULL. */
Object *module_define(Evaluator *evaluator, const char *name);

#endif
