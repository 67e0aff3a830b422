/* Import statements: running them, and reading from their syntax alone where they lead. */
#include "frontend/modules_internal.h"

#include <string.h>

/* One step along a dotted name. In the library a class may serve as a submodule. */
static Object *import_step(Evaluator *evaluator, Object *parent, const char *stem) {
    Module *module = !parent                         ? module_top(evaluator, stem)
                     : parent->kind == OBJECT_MODULE ? module_child(evaluator, parent->module, stem)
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

Object *module_import(Evaluator *evaluator, const char *name, bool runs) {
    for (Object *found = NULL;; name++) {
        const size_t length = strcspn(name, ".");
        found = import_step(evaluator, found, syntax_intern(evaluator->context, &evaluator->names, name, length));
        if (runs && found->kind == OBJECT_MODULE)
            timeline_note_import(evaluator, found->module);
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
        path->last = &module_enclosing(evaluator, evaluator->frame->module, path->import->variant)->object;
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
    const Frame *frame = evaluator->frame;
    const bool is_plain = frame->statement >= 0 && frame->module->statements.items[frame->statement].node == import;
    const ModuleList modules =
        is_plain || frame->in_library ? (ModuleList){0} : module_import_path(evaluator, frame->module, import);
    for (int i = 0; i < modules.count; i++)
        timeline_note_import(evaluator, modules.items[i]);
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
    module_load(evaluator, module);
    Uses *uses = map_find(&module->uses, (const void *)&name, sizeof name);
    Nodes binders = uses ? uses->binding_nodes : (Nodes){0};
    if (binders.count)
        return binders;
    for (int i = 0; uses && i < uses->binders.count; i++)
        add_binders(evaluator->context, module->statements.items[uses->binders.items[i]].node, name, &binders);
    for (int i = 0; i < module->stars.count; i++)
        VEC_PUSH(evaluator->context, &binders, module->statements.items[module->stars.items[i]].node);
    binders.capacity = binders.count; /* so that a caller who appends gets a copy */
    if (uses)
        uses->binding_nodes = binders;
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
    Module *child = import->name ? module_child(evaluator, path.last->module, import->name) : NULL;
    *member = child && !module_binders(evaluator, path.last->module, import->name).count ? NULL : import->name;
    return child && !*member ? child : path.last->module;
}

ModuleList module_import_path(Evaluator *evaluator, const Module *importer, const Node *import) {
    ModuleList modules = {0};
    Module *module = import->variant ? module_enclosing(evaluator, importer, import->variant) : NULL;
    for (int i = 0; i < import->items.count + (import->name != NULL); i++) {
        const char *stem = i < import->items.count ? import->items.items[i]->name : import->name;
        module = module ? module_child(evaluator, module, stem) : module_top(evaluator, stem);
        if (!module || module->in_library)
            break;
        VEC_PUSH(evaluator->context, &modules, module);
    }
    return modules;
}

Module *module_find(Evaluator *evaluator, const char *name) {
    for (Module *found = NULL;; name++) {
        const char *stem = context_copy(evaluator->context, name, strcspn(name, "."));
        found = found ? module_child(evaluator, found, stem) : module_top(evaluator, stem);
        name += strlen(stem);
        if (!found || !*name)
            return found;
    }
}
