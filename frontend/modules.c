/* Runs modules' top-level statements. Reading a global runs the last one that binds it, then those that may change it.
 * A statement keeps its own bindings and sees only earlier statements, so the order of evaluation never shows. */
#include "frontend/modules_internal.h"

#include <limits.h>
#include <string.h>

int modules_mark(const Evaluator *evaluator) {
    return evaluator->modules->changes.count;
}

void modules_rewind(Evaluator *evaluator, int mark) {
    evaluator->modules->epoch++;
    while (evaluator->modules->changes.count > mark) {
        const Change *change = &evaluator->modules->changes.items[--evaluator->modules->changes.count];
        if (change->statement)
            change->statement->done = false;
        else if (change->assigned.name)
            evaluator->modules->assignments--;
    }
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

bool module_conditions_hold(Evaluator *evaluator, Site site) {
    const Statement *statement = site_statement(site);
    if (statement->guard < 0)
        return true;
    evaluator_descend(evaluator);
    const Statement *guard = module_reach(evaluator, (Site){site.module, statement->guard});
    evaluator->depth--;
    return guard && guard->outcome == statement->wanted;
}

const Statement *module_reach(Evaluator *evaluator, Site site) {
    Statement *statement = site_statement(site);
    if (statement->done)
        return statement;
    if (!module_conditions_hold(evaluator, site))
        return NULL;

    Builder *kernel = evaluator->kernel;
    evaluator->kernel = NULL;
    statement->scope = (Scope){0};
    execute_in(evaluator, &(Frame){.module = site.module, .scope = &statement->scope, .statement = site.position},
               run_statement, statement);
    evaluator->kernel = kernel;
    statement->done = true;
    if (!site.module->in_library)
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
        const Statement *star =
            position > after && position < before ? module_reach(evaluator, (Site){module, position}) : NULL;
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
        const Statement *statement = position < horizon ? module_reach(evaluator, (Site){module, position}) : NULL;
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

int module_horizon(const Evaluator *evaluator, const Module *module) {
    const Frame *running = running_frame(evaluator, module);
    return running ? running->statement : INT_MAX;
}

static void run_trial(Evaluator *evaluator, void *data) {
    module_reach(evaluator, *(const Site *)data);
}

bool module_try(Evaluator *evaluator, Site site) {
    Statement *statement = site_statement(site);
    if (statement->done)
        return true;
    const bool on_trial = evaluator->on_trial;
    evaluator->on_trial = true;
    if (statement->failed_in != evaluator->modules->epoch && !evaluator_attempt(evaluator, run_trial, &site))
        statement->failed_in = evaluator->modules->epoch;
    evaluator->on_trial = on_trial;
    return statement->done;
}

static Object *find_global(Evaluator *evaluator, Module *module, const char *name, int horizon) {
    const Uses *uses = map_find(&module->uses, (const void *)&name, sizeof name);
    const int binder = uses ? find_binder(evaluator, module, uses, name, horizon) : -1;
    Object *found = starred_global(evaluator, module, name, binder, horizon);
    if (!found && binder >= 0)
        found = scope_get(&module->statements.items[binder].scope, name);
    timeline_catch_up(evaluator, (Global){module, name, false}, binder, found);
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
    if (module_is_primitives(module))
        return find_primitive(evaluator, name);
    module_load(evaluator, module);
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
    const Positions *binders = &module_uses(evaluator, module, definition->name)->binders;
    for (int i = 0; i < binders->count; i++) {
        const Site binder = {module, binders->items[i]};
        if (site_statement(binder)->node == definition) {
            const Statement *statement = module_reach(evaluator, binder);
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
        return found->kind == OBJECT_MODULE && module_is_primitives(found->module) && !evaluator->frame->in_library
                   ? NULL
                   : found;
    Module *child = module_child(evaluator, module, name);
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
