/* Finds modules and reads them. A module is a list of top-level statements, with the bodies of its `if`s laid out flat,
 * and an index from each name to the statements that may bind it.
 *
 * library/modules/NAME.tile is the module NAME, and library/NAME.tile is tilec.NAME. They hide installed packages.
 * library/packages/PATH.tile replaces an installed PATH.py, which asks the machine what only the target can answer. */
#include "base/spelling.h"
#include "base/text_file.h"
#include "frontend/library.h"
#include "frontend/modules_internal.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

Uses *module_uses(Evaluator *evaluator, Module *module, const char *name) {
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
        Uses *uses = module_uses(evaluator, module, names.items[i]);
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

void module_load(Evaluator *evaluator, Module *module) {
    if (module->syntax || (!module->source && !module->path))
        return;
    if (!module->source)
        module->source = replacement_of(evaluator, module->path);
    if (!module->source) {
        module->source = text_file_read(evaluator->context, module->path, MAX_SOURCE_BYTES, evaluator->where);
        VEC_PUSH(evaluator->context, &evaluator->modules->sources, module->source);
    }
    module->syntax = syntax_parse_module(evaluator->context, &evaluator->names, module->source, module->in_library);
    index_statement(evaluator, module, module->syntax, -1, false);
    Names changed = {0};
    changes_named_in(evaluator->context, module->syntax, &changed);
    for (int i = 0; i < changed.count; i++)
        module_uses(evaluator, module, changed.items[i])->is_changed = true;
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

static bool lies_in(const char *path, const char *folder) {
    return folder && !strncmp(path, folder, strlen(folder)) && path[strlen(folder)] == '/';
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

bool module_is_primitives(const Module *module) {
    return module->in_library && !module->source;
}

Module *module_child(Evaluator *evaluator, const Module *parent, const char *stem) {
    const char *name = context_format(evaluator->context, "%s.%s", parent->name, stem);
    if (!parent->in_library)
        return parent->folder ? module_in_folder(evaluator, parent->folder, stem, name) : NULL;
    Module *module = module_library(evaluator, name);
    return module && (!module_is_primitives(module) || evaluator->frame->in_library) ? module : NULL;
}

Module *module_top(Evaluator *evaluator, const char *name) {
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

Module *module_enclosing(Evaluator *evaluator, const Module *module, int dots) {
    const char *folder = module->path;
    for (int i = 0; i < dots; i++)
        folder = folder_of(evaluator, folder);
    const char *name = strrchr(folder, '/') ? strrchr(folder, '/') + 1 : folder;
    return module_at(evaluator, name, source_file(evaluator, folder, "__init__"), folder);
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
    modules->main->source = text_file_read(evaluator->context, path, MAX_SOURCE_BYTES, NOWHERE);
    VEC_PUSH(evaluator->context, &modules->sources, modules->main->source);
    module_load(evaluator, modules->main);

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

ModuleList modules_around_main(Evaluator *evaluator) {
    const char *folder = evaluator->modules->roots.items[0];
    const char *path = evaluator->modules->main->path;
    ModuleList packages = {0};
    const char *name = "";
    for (const char *rest = lies_in(path, folder) ? path + strlen(folder) + 1 : ""; strchr(rest, '/');
         rest = strchr(rest, '/') + 1) {
        const char *stem = context_copy(evaluator->context, rest, strcspn(rest, "/"));
        name = context_format(evaluator->context, "%s%s%s", name, *name ? "." : "", stem);
        folder = context_format(evaluator->context, "%s/%s", folder, stem);
        Module *package = module_at(evaluator, name, source_file(evaluator, folder, "__init__"), folder);
        VEC_PUSH(evaluator->context, &packages, package);
    }
    return packages;
}

Module *modules_main(const Evaluator *evaluator) {
    return evaluator->modules->main;
}

const Source *const *modules_sources(const Evaluator *evaluator, int *count) {
    *count = evaluator->modules->sources.count;
    return evaluator->modules->sources.items;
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
        const Source *source = text_file_read(evaluator->context, resolved, MAX_SOURCE_BYTES, evaluator->where);
        VEC_PUSH(evaluator->context, &modules->sources, source);
        return source;
    }
    evaluator_refuse(evaluator, "%s lies outside the folders of the sources; name its own with -I", path);
}

const char *module_name(const Module *module) {
    return module->name;
}

Object *module_object(Module *module) {
    return &module->object;
}

const Node *module_syntax(const Module *module) {
    return module->syntax;
}

bool module_in_library(const Module *module) {
    return module->in_library;
}

const char *module_spelling_hint(Evaluator *evaluator, const Module *module, const char *typed) {
    Names names = {0};
    syntax_bound_names(evaluator->context, module->syntax, &names);
    evaluator_spend(evaluator, names.count);
    Spelling spelling = {.typed = typed};
    for (int i = 0; i < names.count; i++)
        if (*names.items[i] != '_' && strcmp(names.items[i], typed) != 0)
            spelling_offer(&spelling, names.items[i]);
    return spelling_hint(evaluator->context, &spelling);
}
