/* What the four files behind modules.h share: module_files.c finds and reads modules, modules.c runs their statements,
 * imports.c their imports, and timeline.c those that change a global without binding it. */
#ifndef TILEC_FRONTEND_MODULES_INTERNAL_H
#define TILEC_FRONTEND_MODULES_INTERNAL_H

#include "frontend/changes.h"
#include "frontend/modules.h"

typedef struct {
    const Node *node; /* of an `if`, its condition */
    int guard;        /* the condition that it stands under, or -1 */
    bool wanted;      /* of that condition */
    bool is_condition, done, outcome;
    Scope scope;
    Object *origin; /* of an `import *` */
    Effects effects;
    bool is_examined; /* its effects are being looked through */
    int failed_in;    /* the epoch in which running it on trial failed */
    int time;         /* on the timeline, from 1; or 0 */
} Statement;

typedef VEC(int) Positions;

/* What a read of a global depends on. */
typedef struct {
    const Object *value;
    const Statement *reader;
    int epoch, change_count;
} Moment;

typedef struct {
    Positions binders;
    Nodes binding_nodes; /* what module_binders gives, once it has */
    Moment caught_up;    /* at which nothing was left to run for it */
    bool is_changed;     /* some statement may assign it without binding it, or names it to change a part of it */
} Uses;

/* A top-level statement. */
typedef struct {
    Module *module;
    int position;
} Site;

typedef VEC(Site) Sites;

struct Module {
    const char *name;
    const char *path;   /* NULL for a package that is only a folder */
    const char *folder; /* of a package: where its submodules are */
    const Source *source;
    const Node *syntax;
    bool in_library;
    VEC(Statement) statements;
    Map uses;
    Positions stars;
    Object object;

    bool is_listed;     /* on the timeline */
    bool is_root;       /* it is the opened file, or a package around that */
    bool is_handed_out; /* some statement may assign any of its globals */
    Sites importers;
    Positions changers; /* its statements that may change some global, among the first `summarised` */
    int summarised;
};

/* What a rewind takes back: a statement that has run, what a function has assigned to a global, or else an import. */
typedef struct {
    Statement *statement;
    Module *module;
    Binding assigned;
    int position; /* of the statement that was running then; INT_MAX if none was */
} Change;

struct Modules {
    Map by_name, by_path, summaries;
    Map resolved[2]; /* the paths of files and of folders; the evaluator stands for none */
    int epoch;       /* counts rewinds */
    Module *main, *builtins;
    Names roots;
    VEC(const Source *) sources;
    VEC(Change) changes;
    int assignments; /* among the changes */
    Sites changers;  /* the timeline's statements that may change some global */
    int time;        /* the length of the timeline */
    bool is_surveyed;
};

/* module_files.c. Those that give a module give NULL if there is none, and do not read it. */
void module_load(Evaluator *evaluator, Module *module);
Uses *module_uses(Evaluator *evaluator, Module *module, const char *name);
Module *module_top(Evaluator *evaluator, const char *name);
/* What so many dots lead to in a relative import. */
Module *module_enclosing(Evaluator *evaluator, const Module *module, int dots);
/* The packages around the opened file, the outermost first. */
ModuleList modules_around_main(Evaluator *evaluator);
/* tilec.primitives trusts its callers with what signatures cannot say, so only the library reaches it. */
bool module_is_primitives(const Module *module);

/* modules.c */
bool module_conditions_hold(Evaluator *evaluator, Site site);
/* Runs the statement, once, and returns NULL if its conditions do not hold. */
const Statement *module_reach(Evaluator *evaluator, Site site);
/* Runs a statement that may not be needed, so it may fail and cannot launch. Returns whether it has run. */
bool module_try(Evaluator *evaluator, Site site);
/* The position of its statement that is running, or INT_MAX. */
int module_horizon(const Evaluator *evaluator, const Module *module);

static inline Statement *site_statement(Site site) {
    return &site.module->statements.items[site.position];
}

/* timeline.c */
/* Runs what may change the global between the statement `binder`, which gave it the value, and the present. */
void timeline_catch_up(Evaluator *evaluator, Global global, int binder, const Object *value);
/* Says that the running code imports the module. */
void timeline_note_import(Evaluator *evaluator, Module *module);

#endif
