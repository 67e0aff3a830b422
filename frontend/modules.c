/* A module is a list of top-level statements, with the bodies of its `if`s laid out flat, and an index from each name
 * to the statements that may bind it. Reading a global runs the last one that binds it, then those that may
 * change it. A statement keeps its own bindings and sees only earlier statements, so the order of evaluation never
 * shows. What other modules do to a global is found on a timeline, which lists the statements of the opened file and
 * of all that it imports in the order in which Python would run them.
 *
 * library/modules/NAME.tile is the module NAME, and library/NAME.tile is tilec.NAME. They hide installed packages.
 * library/packages/PATH.tile replaces an installed PATH.py, which asks the machine what only the target can answer. */
#include "frontend/modules.h"

#include "frontend/changes.h"
#include "frontend/library.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const Node *node; /* of an `if`, its condition */
    int guard;        /* the condition that it stands under, or -1 */
    bool wanted;      /* of that condition */
    bool is_condition, done, outcome;
    Scope scope;
    Object *origin; /* of an `import *` */
    Globals changed;
    bool is_summarised, is_examined; /* whether `changed` is known, and whether it is being looked through */
    int failed_in;                   /* the epoch in which running it on trial failed */
    int time;                        /* on the timeline, from 1; or 0 */
} Statement;

typedef VEC(int) Positions;

typedef struct {
    Positions binders;
    bool is_changed; /* somewhere in the module it is declared global, or a part of it is changed */
} Uses;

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
    Sites importers; /* on the timeline */
    Object object;
};

/* Either a statement that has run, or what a function has assigned to a global. */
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
    int time;        /* the length of the timeline, once it has been made */
};

static Uses *uses_of(Evaluator *evaluator, Module *module, const char *name) {
    void **slot = map_slot(evaluator->context, &module->uses, (const void *)&name, sizeof name);
    if (!*slot)
        *slot = NEW(evaluator->context, Uses);
    return *slot;
}

static void index_statement(Evaluator *evaluator, Module *module, const Node *node, int guard, bool wanted) {
    if (node->kind == NODE_BLOCK) {
        for (int i = 0; i < node->items.count; i++)
            index_statement(evaluator, module, node->items.items[i], guard, wanted);
        return;
    }
    const int position = module->statements.count;
    const bool is_condition = node->kind == NODE_IF;
    const Statement statement = {is_condition ? node->a : node, guard, wanted, .is_condition = is_condition};
    Names names = {0};
    syntax_bound_names(evaluator->context, statement.node, &names);
    for (int i = 0; i < names.count; i++) {
        Uses *uses = uses_of(evaluator, module, names.items[i]);
        VEC_PUSH(evaluator->context, &uses->binders, position);
    }
    if (node->kind == NODE_IMPORT_FROM && !node->a)
        VEC_PUSH(evaluator->context, &module->stars, position);
    VEC_PUSH(evaluator->context, &module->statements, statement);
    if (is_condition)
        index_statement(evaluator, module, node->b, position, true);
    if (is_condition && node->c)
        index_statement(evaluator, module, node->c, position, false);
}

static const Source *replacement_of(Evaluator *evaluator, const char *path) {
    static const char folder[] = "packages/";
    for (const Source *source = library_sources; source->path; source++) {
        if (strncmp(source->path, folder, strlen(folder)) != 0)
            continue;
        const char *inner = source->path + strlen(folder);
        const char *end = context_format(evaluator->context, "/%.*s.py", (int)strcspn(inner, "."), inner);
        if (strlen(path) > strlen(end) && !strcmp(path + strlen(path) - strlen(end), end))
            return source;
    }
    return NULL;
}

static void load(Evaluator *evaluator, Module *module) {
    if (module->syntax || (!module->source && !module->path))
        return;
    if (!module->source)
        module->source = replacement_of(evaluator, module->path);
    if (!module->source) {
        module->source = syntax_read(evaluator->context, module->path, evaluator->where);
        VEC_PUSH(evaluator->context, &evaluator->modules->sources, module->source);
    }
    module->syntax = syntax_parse_module(evaluator->context, &evaluator->names, module->source, module->in_library);
    index_statement(evaluator, module, module->syntax, -1, false);
    Names changed = {0};
    changes_named_in(evaluator->context, module->syntax, &changed);
    for (int i = 0; i < changed.count; i++)
        uses_of(evaluator, module, changed.items[i])->is_changed = true;
}

static Module *new_module(Evaluator *evaluator, const char *name) {
    Module *module = NEW(evaluator->context, Module);
    module->name = evaluator_name(evaluator, name);
    module->object = (Object){OBJECT_MODULE, .module = module};
    return module;
}

Module *module_library(Evaluator *evaluator, const char *name) {
    Module *module = map_find(&evaluator->modules->by_name, name, strlen(name));
    if (module)
        return module;
    const char *own = context_format(evaluator->context, "%s.tile", strncmp(name, "tilec.", 6) ? "" : name + 6);
    const char *other = context_format(evaluator->context, "modules/%s.tile", name);
    const Source *source = NULL;
    for (int i = 0; i < library_source_count; i++)
        if (!strcmp(library_sources[i].path, own) || !strcmp(library_sources[i].path, other))
            source = &library_sources[i];
    if (!source && strcmp(name, "tilec.primitives") != 0)
        return NULL;
    module = new_module(evaluator, name);
    module->source = source;
    module->in_library = true;
    return *map_slot(evaluator->context, &evaluator->modules->by_name, name, strlen(name)) = module;
}

/* The path without links and dots, or NULL if it names nothing of this type. */
static const char *resolve(Evaluator *evaluator, const char *path, mode_t type) {
    void **known = map_slot(evaluator->context, &evaluator->modules->resolved[type == S_IFDIR], path, strlen(path) + 1);
    struct stat status;
    char resolved[PATH_MAX];
    if (!*known && !stat(path, &status) && (status.st_mode & S_IFMT) == type && realpath(path, resolved))
        *known = context_copy(evaluator->context, resolved, strlen(resolved));
    else if (!*known)
        *known = evaluator;
    return *known == evaluator ? NULL : *known;
}

static const char *folder_of(Evaluator *evaluator, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? context_copy(evaluator->context, path, (size_t)MAX(slash - path, 1)) : ".";
}

/* The .py or .tile file with this path and stem. */
static const char *source_file(Evaluator *evaluator, const char *folder, const char *stem) {
    const char *path = resolve(evaluator, context_format(evaluator->context, "%s/%s.py", folder, stem), S_IFREG);
    return path ? path : resolve(evaluator, context_format(evaluator->context, "%s/%s.tile", folder, stem), S_IFREG);
}

static Module *module_at(Evaluator *evaluator, const char *name, const char *path, const char *folder) {
    const char *key = path ? path : folder;
    Module *module = map_find(&evaluator->modules->by_path, key, strlen(key));
    if (module)
        return module;
    module = new_module(evaluator, name);
    module->path = path;
    module->folder = folder;
    return *map_slot(evaluator->context, &evaluator->modules->by_path, key, strlen(key)) = module;
}

static Module *module_in_folder(Evaluator *evaluator, const char *folder, const char *stem, const char *name) {
    const char *package = resolve(evaluator, context_format(evaluator->context, "%s/%s", folder, stem), S_IFDIR);
    const char *path = package ? source_file(evaluator, package, "__init__") : NULL;
    if (path)
        return module_at(evaluator, name, path, package);
    path = source_file(evaluator, folder, stem);
    return path || package ? module_at(evaluator, name, path, path ? NULL : package) : NULL;
}

/* tilec.primitives trusts its callers with what signatures cannot say, so only the library reaches it. */
static bool is_primitives(const Module *module) {
    return module->in_library && !module->source;
}

static Module *submodule(Evaluator *evaluator, const Module *parent, const char *stem) {
    const char *name = context_format(evaluator->context, "%s.%s", parent->name, stem);
    if (!parent->in_library)
        return parent->folder ? module_in_folder(evaluator, parent->folder, stem, name) : NULL;
    Module *module = module_library(evaluator, name);
    return module && (!is_primitives(module) || evaluator->frame->in_library) ? module : NULL;
}

static Module *top_module(Evaluator *evaluator, const char *name) {
    Module *found = module_library(evaluator, name);
    for (int i = 0; i < evaluator->modules->roots.count && !(found && (found->path || found->in_library)); i++) {
        Module *module = module_in_folder(evaluator, evaluator->modules->roots.items[i], name, name);
        if (module && (!found || module->path))
            found = module;
    }
    /* A package that encloses the opened file need not have an __init__ at each level. */
    const char *path = evaluator->modules->main->path;
    const char *own = found ? NULL : strstr(path, context_format(evaluator->context, "/%s/", name));
    return own ? module_in_folder(evaluator, context_copy(evaluator->context, path, (size_t)(own - path)), name, name)
               : found;
}

void modules_open(Evaluator *evaluator, const char *path) {
    Modules *modules = evaluator->modules = NEW(evaluator->context, Modules);
    const char *resolved = resolve(evaluator, path, S_IFREG);
    const char *folder = folder_of(evaluator, resolved ? resolved : path);
    const char *file_name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *stem = context_copy(evaluator->context, file_name, strcspn(file_name, "."));
    modules->epoch = 1;
    modules->builtins = module_library(evaluator, "builtins");
    modules->main = module_at(evaluator, stem, resolved ? resolved : path, strcmp(stem, "__init__") ? NULL : folder);
    modules->main->source = syntax_read(evaluator->context, path, NOWHERE);
    VEC_PUSH(evaluator->context, &modules->sources, modules->main->source);
    load(evaluator, modules->main);

    const char *above = folder;
    /* A folder inside a package needs no __init__ of its own. */
    while (strlen(above) > 1 && (source_file(evaluator, above, "__init__") ||
                                 source_file(evaluator, folder_of(evaluator, above), "__init__")))
        above = folder_of(evaluator, above);
    VEC_PUSH(evaluator->context, &modules->roots, above);
    if (above != folder)
        VEC_PUSH(evaluator->context, &modules->roots, folder);
    for (int i = 0; i < evaluator->options.folder_count; i++)
        VEC_PUSH(evaluator->context, &modules->roots, evaluator->options.folders[i]);
}

Module *modules_main(const Evaluator *evaluator) {
    return evaluator->modules->main;
}

const Source *const *modules_sources(const Evaluator *evaluator, int *count) {
    *count = evaluator->modules->sources.count;
    return evaluator->modules->sources.items;
}

static bool lies_in(const char *path, const char *folder) {
    return folder && !strncmp(path, folder, strlen(folder)) && path[strlen(folder)] == '/';
}

const Source *modules_read_data(Evaluator *evaluator, const char *path) {
    Modules *modules = evaluator->modules;
    if (*path != '/')
        evaluator_refuse(evaluator, "'%s' is relative, and there is no current folder here; start from __file__", path);
    const char *resolved = resolve(evaluator, path, S_IFREG);
    if (!resolved)
        return NULL;
    for (int i = 0; i < modules->sources.count; i++)
        if (!strcmp(modules->sources.items[i]->path, resolved))
            return modules->sources.items[i];
    for (int i = 0; i < modules->roots.count; i++) {
        if (!lies_in(resolved, resolve(evaluator, modules->roots.items[i], S_IFDIR)))
            continue;
        const Source *source = syntax_read(evaluator->context, resolved, evaluator->where);
        VEC_PUSH(evaluator->context, &modules->sources, source);
        return source;
    }
    evaluator_refuse(evaluator, "%s lies outside the folders of the sources; name its own with -I", path);
}

int modules_mark(const Evaluator *evaluator) {
    return evaluator->modules->changes.count;
}

void modules_rewind(Evaluator *evaluator, int mark) {
    evaluator->modules->epoch++;
    while (evaluator->modules->changes.count > mark) {
        const Change *change = &evaluator->modules->changes.items[--evaluator->modules->changes.count];
        if (change->statement)
            change->statement->done = false;
        else
            evaluator->modules->assignments--;
    }
}

const char *module_name(const Module *module) {
    return module->name;
}

const Node *module_syntax(const Module *module) {
    return module->syntax;
}

bool module_in_library(const Module *module) {
    return module->in_library;
}

static void run_statement(Evaluator *evaluator, void *data) {
    Statement *statement = data;
    const Node *node = statement->node;
    if (statement->is_condition)
        statement->outcome = operate_truth(evaluator, evaluate(evaluator, node));
    else if (node->kind == NODE_IMPORT_FROM && !node->a)
        statement->origin = module_import_statement(evaluator, node);
    else
        execute(evaluator, node);
}

static const Statement *reach(Evaluator *evaluator, Module *module, int position);

static bool conditions_hold(Evaluator *evaluator, Module *module, int position) {
    const Statement *statement = &module->statements.items[position];
    if (statement->guard < 0)
        return true;
    evaluator_descend(evaluator);
    const Statement *guard = reach(evaluator, module, statement->guard);
    evaluator->depth--;
    return guard && guard->outcome == statement->wanted;
}

/* Runs the statement, once, and returns NULL if its conditions do not hold. */
static const Statement *reach(Evaluator *evaluator, Module *module, int position) {
    Statement *statement = &module->statements.items[position];
    if (statement->done)
        return statement;
    if (!conditions_hold(evaluator, module, position))
        return NULL;

    Builder *kernel = evaluator->kernel;
    evaluator->kernel = NULL;
    statement->scope = (Scope){0};
    execute_in(evaluator, &(Frame){.module = module, .scope = &statement->scope, .statement = position}, run_statement,
               statement);
    evaluator->kernel = kernel;
    statement->done = true;
    if (!module->in_library)
        VEC_PUSH(evaluator->context, &evaluator->modules->changes, (Change){.statement = statement});
    return statement;
}

/* The innermost frame that is running the module's top level. */
static const Frame *running_frame(const Evaluator *evaluator, const Module *module) {
    for (const Frame *frame = evaluator->frame; frame; frame = module->in_library ? NULL : frame->caller)
        if (frame->module == module && frame->statement >= 0)
            return frame;
    return NULL;
}

/* What a `from ... import *` between the two positions gives for the name. */
static Object *starred_global(Evaluator *evaluator, Module *module, const char *name, int after, int before) {
    for (int i = module->stars.count - 1; i >= 0 && *name != '_'; i--) {
        const int position = module->stars.items[i];
        const Statement *star = position > after && position < before ? reach(evaluator, module, position) : NULL;
        Object *origin = star ? star->origin : NULL;
        if (!origin || origin->kind != OBJECT_MODULE)
            continue;
        /* While its origin is searched the module has got this far, which ends a cycle of stars. */
        Frame frame = {
            .caller = evaluator->frame, .module = module, .scope = &(Scope){.outer = NULL}, .statement = position};
        evaluator->frame = &frame;
        evaluator_descend(evaluator);
        Object *found = module_global(evaluator, origin->module, name);
        evaluator->depth--;
        evaluator->frame = frame.caller;
        if (found)
            return found;
    }
    return NULL;
}

/* The last statement before the horizon that binds the name, which has then run; or -1. */
static int find_binder(Evaluator *evaluator, Module *module, const Uses *uses, const char *name, int horizon) {
    for (int i = uses->binders.count - 1; i >= 0; i--) {
        const int position = uses->binders.items[i];
        const Statement *statement = position < horizon ? reach(evaluator, module, position) : NULL;
        if (statement && scope_find(&statement->scope, name))
            return position;
    }
    return -1;
}

/* The last that a function has assigned to the global, while a statement from `first` to `last` ran. */
static const Change *find_assignment(const Evaluator *evaluator, const Module *module, const char *name, int first,
                                     int last) {
    for (int i = evaluator->modules->assignments ? evaluator->modules->changes.count - 1 : -1; i >= 0; i--) {
        const Change *change = &evaluator->modules->changes.items[i];
        if (change->module == module && change->assigned.name == name && change->position >= first &&
            change->position <= last)
            return change;
    }
    return NULL;
}

static int horizon_of(const Evaluator *evaluator, const Module *module) {
    const Frame *running = running_frame(evaluator, module);
    return running ? running->statement : INT_MAX;
}

static void run_trial(Evaluator *evaluator, void *data) {
    const Site *trial = data;
    reach(evaluator, trial->module, trial->position);
}

/* Runs a statement that may not be needed, so it may fail and cannot launch. Returns whether it has run. */
static bool try_statement(Evaluator *evaluator, Module *module, int position) {
    Statement *statement = &module->statements.items[position];
    const bool on_trial = evaluator->on_trial;
    evaluator->on_trial = true;
    if (statement->failed_in != evaluator->modules->epoch &&
        !evaluator_attempt(evaluator, run_trial, &(Site){module, position}))
        statement->failed_in = evaluator->modules->epoch;
    evaluator->on_trial = on_trial;
    return statement->done;
}

/* What the global was last bound to before the horizon, or NULL if that cannot be had. */
static const Object *bound_value(Evaluator *evaluator, Global global, int horizon) {
    const Uses *uses = map_find(&global.module->uses, (const void *)&global.name, sizeof global.name);
    for (int i = uses ? uses->binders.count - 1 : -1; i >= 0; i--) {
        const int position = uses->binders.items[i];
        if (position < horizon && try_statement(evaluator, global.module, position))
            return scope_get(&global.module->statements.items[position].scope, global.name);
    }
    return NULL;
}

static Statement *summarised(Evaluator *evaluator, Module *module, int position) {
    Statement *statement = &module->statements.items[position];
    if (!statement->is_summarised)
        statement->changed = changes_of_statement(evaluator, &evaluator->modules->summaries, module, statement->node);
    statement->is_summarised = true;
    return statement;
}

/* Whether the statement may change the global: by its name, or by another that leads to its value. */
static bool may_change(Evaluator *evaluator, Module *module, int position, Global global, const Object *value) {
    Statement *statement = summarised(evaluator, module, position);
    if (statement->is_examined)
        return false;
    bool found = false;
    for (int i = 0; i < statement->changed.count && !found; i++) {
        const Global changed = statement->changed.items[i];
        found = changed.module == global.module && changed.name == global.name;
        if (found || !value || !changes_can_affect(value))
            continue;
        load(evaluator, changed.module);
        statement->is_examined = true;
        const Object *other = bound_value(evaluator, changed,
                                          changed.module == module ? position : horizon_of(evaluator, changed.module));
        statement->is_examined = false;
        found = other && changes_overlap(evaluator->context, other, value);
    }
    return found;
}

static bool reads(const Node *node, const char *name) {
    if (!node || node->kind == NODE_NAME)
        return node && node->name == name;
    for (int i = 0; i < node->items.count; i++)
        if (reads(node->items.items[i], name))
            return true;
    return (node->kind != NODE_FUNCTION && reads(node->a, name)) || reads(node->b, name) || reads(node->c, name);
}

/* Runs the statements of its own module that may change the global, from `first` up to its horizon. A change in place
 * cannot be taken back, so the statements before it that read the global run first. */
static void run_changers(Evaluator *evaluator, int first, Global global, const Object *value) {
    Module *module = global.module;
    const int horizon = horizon_of(evaluator, module);
    const bool in_place = value && changes_can_affect(value);
    for (int position = first, read = first; position < module->statements.count; position++) {
        const Statement *statement = &module->statements.items[position];
        const bool is_due = position < horizon && !statement->done;
        const bool is_early = position > horizon && statement->done && in_place;
        if ((!is_due && !is_early) || !may_change(evaluator, module, position, global, value))
            continue;
        if (is_early)
            evaluator_refuse(evaluator, "'%s' is read here before line %u changes it; finish building it first",
                             global.name, statement->node->where.line);
        for (; in_place && read < position; read++)
            if (reads(module->statements.items[read].node, global.name) &&
                !may_change(evaluator, module, read, global, value))
                try_statement(evaluator, module, read);
        reach(evaluator, module, position);
    }
}

static void add_to_timeline(Evaluator *evaluator, Module *module);

/* A package's own files do not bring in all that its __init__ imports, which is often the whole package. */
static void note_import(Evaluator *evaluator, Site site, Module *imported) {
    if (imported->in_library || imported == evaluator->modules->main || lies_in(site.module->path, imported->folder))
        return;
    VEC_PUSH(evaluator->context, &imported->importers, site);
    if (imported->importers.count == 1)
        add_to_timeline(evaluator, imported);
}

static Module *enclosing_package(Evaluator *evaluator, const Module *module, int dots) {
    const char *folder = module->path;
    for (int i = 0; i < dots; i++)
        folder = folder_of(evaluator, folder);
    const char *name = strrchr(folder, '/') ? strrchr(folder, '/') + 1 : folder;
    return module_at(evaluator, name, source_file(evaluator, folder, "__init__"), folder);
}

static void note_imports(Evaluator *evaluator, Site site, const Node *node) {
    if (!node || node->kind < NODE_BLOCK || node->kind == NODE_FUNCTION)
        return;
    const bool is_import = node->kind == NODE_IMPORT || node->kind == NODE_IMPORT_FROM;
    Module *module = is_import && node->variant ? enclosing_package(evaluator, site.module, node->variant) : NULL;
    for (int i = 0; is_import && i < node->items.count + (node->name != NULL); i++) {
        const char *stem = i < node->items.count ? node->items.items[i]->name : node->name;
        module = module ? submodule(evaluator, module, stem) : top_module(evaluator, stem);
        if (!module || module->in_library)
            return;
        note_import(evaluator, site, module);
    }
    for (int i = 0; i < node->items.count; i++)
        note_imports(evaluator, site, node->items.items[i]);
    note_imports(evaluator, site, node->a);
    note_imports(evaluator, site, node->b);
    note_imports(evaluator, site, node->c);
}

typedef struct {
    Evaluator *evaluator;
    Site site;
} Survey;

static void survey(Context *context, void *data) {
    const Survey *asked = data;
    const Site site = asked->site;
    if (site.position < 0)
        load(asked->evaluator, site.module);
    else if (summarised(asked->evaluator, site.module, site.position)->changed.count)
        VEC_PUSH(context, &asked->evaluator->modules->changers, site);
}

/* What leads into a file that cannot be parsed changes nothing, for Python could not run it either. */
static void try_survey(Evaluator *evaluator, Site site) {
    const Evaluator before = *evaluator;
    if (context_protect(evaluator->context, survey, &(Survey){evaluator, site}))
        return;
    if (evaluator->throwing) /* a limit */
        evaluator_throw(evaluator, evaluator->raised);
    evaluator->frame = before.frame;
    evaluator->depth = before.depth;
}

static bool is_for_type_checkers(const Module *module, int position) {
    const Statement *statement = &module->statements.items[position];
    return statement->guard >= 0 && statement->wanted &&
           !strcmp(syntax_last_name(module->statements.items[statement->guard].node), "TYPE_CHECKING");
}

static void add_to_timeline(Evaluator *evaluator, Module *module) {
    evaluator_descend(evaluator);
    try_survey(evaluator, (Site){module, -1});
    for (int i = 0; i < module->statements.count; i++) {
        if (is_for_type_checkers(module, i))
            continue;
        note_imports(evaluator, (Site){module, i}, module->statements.items[i].node);
        module->statements.items[i].time = ++evaluator->modules->time;
        try_survey(evaluator, (Site){module, i});
    }
    evaluator->depth--;
}

/* Whether some import of the module runs. `asked` holds the modules that have been tried. */
static bool is_imported(Evaluator *evaluator, Module *module, Map *asked) {
    void **slot = map_slot(evaluator->context, asked, (const void *)&module, sizeof module);
    bool found = module == evaluator->modules->main;
    if (found || *slot)
        return found;
    *slot = module;
    for (int i = 0; !found && i < module->importers.count; i++) {
        const Site site = module->importers.items[i];
        found = conditions_hold(evaluator, site.module, site.position) && is_imported(evaluator, site.module, asked);
    }
    return found;
}

/* The innermost top-level statement of the user's that is running, or NULL. */
static const Statement *running_statement(const Evaluator *evaluator) {
    for (const Frame *frame = evaluator->frame; frame; frame = frame->caller)
        if (frame->statement >= 0 && !frame->module->in_library)
            return &frame->module->statements.items[frame->statement];
    return NULL;
}

/* Runs other modules' statements that may change the global, up to the present. */
static void run_foreign_changers(Evaluator *evaluator, Global global, const Object *value) {
    Modules *modules = evaluator->modules;
    if (!modules->time)
        add_to_timeline(evaluator, modules->main);
    const Statement *reader = running_statement(evaluator);
    const int now = reader && reader->time ? reader->time : INT_MAX;
    /* An import only names a container, so it cannot see a change too early. */
    const bool only_names = reader && reader->node->kind == NODE_IMPORT_FROM && value && changes_can_affect(value);
    const bool minds_order = !only_names && !(value && value->kind == OBJECT_CLASS);
    for (int i = 0; i < modules->changers.count; i++) {
        const Site site = modules->changers.items[i];
        const Statement *statement = &site.module->statements.items[site.position];
        const bool is_due =
            statement->time < now && !statement->done && site.position < horizon_of(evaluator, site.module);
        const bool is_early = statement->time > now && statement->done && minds_order;
        if (site.module == global.module || (!is_due && !is_early) ||
            !may_change(evaluator, site.module, site.position, global, value))
            continue;
        if (is_early)
            evaluator_refuse(evaluator, "'%s' is read here before %s:%u changes it; finish building it first",
                             global.name, statement->node->where.source->path, statement->node->where.line);
        if (is_imported(evaluator, site.module, &(Map){0}))
            reach(evaluator, site.module, site.position);
    }
}

static Object *find_global(Evaluator *evaluator, Module *module, const char *name, int horizon) {
    const Uses *uses = map_find(&module->uses, (const void *)&name, sizeof name);
    const int binder = uses ? find_binder(evaluator, module, uses, name, horizon) : -1;
    Object *found = starred_global(evaluator, module, name, binder, horizon);
    if (!found && binder >= 0)
        found = scope_get(&module->statements.items[binder].scope, name);
    const bool is_exposed = found && !module->in_library && changes_can_affect(found);
    const bool is_module = found && found->kind == OBJECT_MODULE;
    if (is_exposed || (uses && uses->is_changed && !is_module))
        run_changers(evaluator, binder + 1, (Global){module, name}, found);
    if (is_exposed || (!module->in_library && module != evaluator->modules->main && !is_module))
        run_foreign_changers(evaluator, (Global){module, name}, found);
    const Change *assignment = find_assignment(evaluator, module, name, binder + 1, horizon);
    return assignment ? assignment->assigned.object : found;
}

static Object *find_primitive(Evaluator *evaluator, const char *name) {
    static const Primitive *const tables[] = {python_primitives, tensor_primitives, host_primitives,  launch_primitives,
                                              entry_primitives,  data_primitives,   tuning_primitives};
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const Primitive *primitive = tables[i]; primitive->name; primitive++) {
            if (strcmp(primitive->name, name) != 0)
                continue;
            Object *object = object_new(evaluator, OBJECT_PRIMITIVE);
            object->primitive = primitive;
            return object;
        }
    }
    return NULL;
}

Object *module_define(Evaluator *evaluator, const char *name) {
    for (int i = evaluator->options.define_count - 1; i >= 0; i--) {
        if (strcmp(evaluator->options.defines[i].name, name) != 0)
            continue;
        for (int same = 0; same <= i; same++)
            evaluator->defines_used[same] |= !strcmp(evaluator->options.defines[same].name, name);
        return call_library(evaluator, "tilec.settings", "read",
                            OBJECTS(object_string(evaluator, evaluator->options.defines[i].value)));
    }
    return NULL;
}

Object *module_global(Evaluator *evaluator, Module *module, const char *name) {
    if (is_primitives(module))
        return find_primitive(evaluator, name);
    load(evaluator, module);
    if (!module->in_library) {
        const bool binds =
            module == evaluator->modules->main || map_find(&module->uses, (const void *)&name, sizeof name);
        Object *defined = binds ? module_define(evaluator, name) : NULL;
        if (defined)
            return defined;
    }
    const Frame *running = running_frame(evaluator, module);
    const Binding *binding = running ? scope_find(running->scope, name) : NULL;
    return binding ? binding->object : find_global(evaluator, module, name, running ? running->statement : INT_MAX);
}

Object *module_definition(Evaluator *evaluator, Module *module, const Node *definition) {
    for (int i = 0; i < module->statements.count; i++) {
        if (module->statements.items[i].node == definition) {
            const Statement *statement = reach(evaluator, module, i);
            return statement ? scope_get(&statement->scope, definition->name) : NULL;
        }
    }
    return module_global(evaluator, module, definition->name);
}

Object *module_builtin(Evaluator *evaluator, const char *name) {
    return *name == '_' && !evaluator->frame->in_library ? NULL
                                                         : module_global(evaluator, evaluator->modules->builtins, name);
}

Object *module_attribute(Evaluator *evaluator, Module *module, const char *name) {
    if (!strcmp(name, "__name__"))
        return object_string(evaluator, module->name);
    if (!strcmp(name, "__file__") && module->path)
        return object_string(evaluator, module->path);
    Object *found = module_global(evaluator, module, name);
    if (found)
        return found->kind == OBJECT_MODULE && is_primitives(found->module) && !evaluator->frame->in_library ? NULL
                                                                                                             : found;
    Module *child = submodule(evaluator, module, name);
    if (child)
        return &child->object;
    Object *fallback = module_global(evaluator, module, evaluator_name(evaluator, "__getattr__"));
    return fallback ? call_with(evaluator, fallback, OBJECTS(object_string(evaluator, name))) : NULL;
}

void module_assign(Evaluator *evaluator, Module *module, const char *name, Object *value) {
    if (module->in_library)
        evaluator_refuse(evaluator, "the module '%s' is built in, and cannot be changed", module->name);
    const Frame *running = running_frame(evaluator, module);
    VEC_PUSH(evaluator->context, &evaluator->modules->changes,
             (Change){NULL, module, {name, value}, running ? running->statement : INT_MAX});
    evaluator->modules->assignments++;
}

Object *module_library_get(Evaluator *evaluator, const char *module, const char *name) {
    return attribute_get(evaluator, &module_library(evaluator, module)->object, evaluator_name(evaluator, name));
}

/* One step along a dotted name. In the library a class may serve as a submodule. */
static Object *import_step(Evaluator *evaluator, Object *parent, const char *stem) {
    Module *module = !parent                         ? top_module(evaluator, stem)
                     : parent->kind == OBJECT_MODULE ? submodule(evaluator, parent->module, stem)
                                                     : NULL;
    Object *found = module ? &module->object : NULL;
    if (!found && parent && (parent->kind != OBJECT_MODULE || parent->module->in_library))
        found = attribute_find(evaluator, parent, stem);
    if (found)
        return found;
    if (parent)
        evaluator_raise(evaluator, "ModuleNotFoundError", "%s has no submodule '%s'",
                        object_describe(evaluator, parent), stem);
    evaluator_raise(evaluator, "ModuleNotFoundError",
                    "there is no module '%s' here; name the folder that holds it with -I", stem);
}

Object *module_import(Evaluator *evaluator, const char *name) {
    for (Object *found = NULL;; name++) {
        const size_t length = strcspn(name, ".");
        found = import_step(evaluator, found, syntax_intern(evaluator->context, &evaluator->names, name, length));
        name += length;
        if (!*name)
            return found;
    }
}

typedef struct {
    const Node *import;
    Object *first, *last;
} Path;

static void follow_path(Evaluator *evaluator, void *data) {
    Path *path = data;
    if (path->import->variant)
        path->last = &enclosing_package(evaluator, evaluator->frame->module, path->import->variant)->object;
    for (int i = 0; i < path->import->items.count; i++) {
        path->last = import_step(evaluator, path->last, path->import->items.items[i]->name);
        if (!i)
            path->first = path->last;
    }
}

static void take_member(Evaluator *evaluator, void *data) {
    Path *path = data;
    follow_path(evaluator, path);
    Object *member = attribute_find(evaluator, path->last, path->import->name);
    if (!member)
        evaluator_raise(evaluator, "ImportError", "%s has no '%s' to import", object_describe(evaluator, path->last),
                        path->import->name);
    path->last = member;
}

/* Packages pass Triton on through modules of their own, which may be missing or look for a GPU first. */
static Object *import_member(Evaluator *evaluator, const Node *import) {
    Path path = {.import = import};
    if (evaluator_attempt(evaluator, take_member, &path))
        return path.last;
    const Raised raised = evaluator->raised;
    Object *own = evaluator->try_depth
                      ? NULL
                      : module_global(evaluator, module_library(evaluator, "tilec.passed_on"), import->name);
    if (!own)
        evaluator_throw(evaluator, raised);
    return own;
}

Object *module_import_statement(Evaluator *evaluator, const Node *import) {
    Path path = {.import = import};
    if (import->kind == NODE_IMPORT_FROM && import->a)
        return import_member(evaluator, import);
    if (import->kind == NODE_IMPORT_FROM) /* a missing module only leaves its names undefined */
        return evaluator_attempt(evaluator, follow_path, &path) ? path.last : evaluator->none;
    if (!import->a && !evaluator->try_depth) /* the rest is found when it is used */
        return import_step(evaluator, NULL, import->items.items[0]->name);
    follow_path(evaluator, &path);
    return import->a ? path.last : path.first;
}

static void add_binders(Context *context, const Node *node, const char *name, Nodes *binders) {
    if (!node)
        return;
    if (node->kind == NODE_BLOCK || node->kind == NODE_TRY || node->kind == NODE_HANDLER || node->kind == NODE_IF) {
        for (int i = 0; i < node->items.count; i++)
            add_binders(context, node->items.items[i], name, binders);
        add_binders(context, node->a, name, binders);
        add_binders(context, node->b, name, binders);
        add_binders(context, node->c, name, binders);
        return;
    }
    Names names = {0};
    syntax_bound_names(context, node, &names);
    if (syntax_names_hold(&names, name))
        VEC_PUSH(context, binders, node);
}

Nodes module_binders(Evaluator *evaluator, Module *module, const char *name) {
    load(evaluator, module);
    const Uses *uses = map_find(&module->uses, (const void *)&name, sizeof name);
    Nodes binders = {0};
    for (int i = 0; uses && i < uses->binders.count; i++)
        add_binders(evaluator->context, module->statements.items[uses->binders.items[i]].node, name, &binders);
    for (int i = 0; i < module->stars.count; i++)
        VEC_PUSH(evaluator->context, &binders, module->statements.items[module->stars.items[i]].node);
    return binders;
}

Module *module_import_origin(Evaluator *evaluator, Module *module, const Node *import, const char **member) {
    Frame frame = {.caller = evaluator->frame, .module = module, .scope = &(Scope){.outer = NULL}, .statement = -1};
    Path path = {.import = import};
    evaluator->frame = &frame;
    const bool found = evaluator_attempt(evaluator, follow_path, &path);
    evaluator->frame = frame.caller;
    if (!found || path.last->kind != OBJECT_MODULE)
        return found ? evaluator->modules->builtins : NULL;
    Module *child = import->name ? submodule(evaluator, path.last->module, import->name) : NULL;
    *member = child && !module_binders(evaluator, path.last->module, import->name).count ? NULL : import->name;
    return child && !*member ? child : path.last->module;
}

Module *module_named(Evaluator *evaluator, Module *module, const Node *path) {
    if (path->kind == NODE_ATTRIBUTE)
        module = module_named(evaluator, module, path->a);
    if (!module || module->in_library || (path->kind != NODE_ATTRIBUTE && path->kind != NODE_NAME))
        return NULL;
    const Nodes binders = module_binders(evaluator, module, path->name);
    for (int i = 0; i < binders.count; i++) {
        const Node *binder = binders.items[i];
        const char *member = NULL;
        Module *origin = NULL;
        if (binder->kind == NODE_IMPORT && !binder->a)
            origin = top_module(evaluator, path->name);
        else if (binder->kind == NODE_IMPORT || (binder->kind == NODE_IMPORT_FROM && binder->a))
            origin = module_import_origin(evaluator, module, binder, &member);
        if (origin && !member && !origin->in_library)
            return origin;
    }
    return path->kind == NODE_ATTRIBUTE ? submodule(evaluator, module, path->name) : NULL;
}
