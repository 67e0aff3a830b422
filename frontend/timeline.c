/* Runs the statements that may change a global without binding it. Those of other modules are found on a timeline,
 * which lists the statements of the opened file, of the packages around it and of all that they import, in the order in
 * which Python would run them. It lists every import that might run. Whether one does is asked only when that matters.
 */
#include "frontend/modules_internal.h"

#include <limits.h>
#include <string.h>

/* Learns the effects of the module's statements before `end`. */
static void summarise(Evaluator *evaluator, Module *module, int end) {
    while (module->summarised < end) {
        const int position = module->summarised++;
        Statement *statement = &module->statements.items[position];
        statement->effects = changes_of_statement(evaluator, &evaluator->modules->summaries, module, statement->node);
        const Globals *changed = &statement->effects.changed;
        if (changed->count)
            VEC_PUSH(evaluator->context, &module->changers, position);
        for (const Global *global = changed->items; changed->count && global < changed->items + changed->count;
             global++) {
            if (!global->name)
                global->module->is_handed_out = true;
            else if (global->is_assigned)
                module_uses(evaluator, global->module, global->name)->is_changed = true;
        }
    }
}

typedef struct {
    Evaluator *evaluator;
    Module *module;
    int end;
} Survey;

static void survey(Context *context, void *data) {
    (void)context;
    const Survey *asked = data;
    module_load(asked->evaluator, asked->module);
    summarise(asked->evaluator, asked->module, asked->end);
}

/* What leads into a file that cannot be parsed changes nothing, for Python could not run it either. */
static void try_survey(Evaluator *evaluator, Module *module, int end) {
    Frame *const frame = evaluator->frame;
    const int depth = evaluator->depth;
    if (context_protect(evaluator->context, survey, &(Survey){evaluator, module, end}))
        return;
    if (evaluator->throwing) /* a limit */
        evaluator_throw(evaluator, evaluator->raised);
    evaluator->frame = frame;
    evaluator->depth = depth;
}

static bool is_for_type_checkers(Site site) {
    const Statement *statement = site_statement(site);
    return statement->guard >= 0 && statement->wanted &&
           !strcmp(syntax_last_name(site.module->statements.items[statement->guard].node), "TYPE_CHECKING");
}

static void add_to_timeline(Evaluator *evaluator, Module *module);

/* `importer` has no module if it is no statement. */
static void add_import(Evaluator *evaluator, Site importer, Module *module) {
    if (module->in_library)
        return;
    const Site last = module->importers.count ? module->importers.items[module->importers.count - 1] : (Site){0};
    if (importer.module && (last.module != importer.module || last.position != importer.position))
        VEC_PUSH(evaluator->context, &module->importers, importer);
    add_to_timeline(evaluator, module);
}

static void add_statement(Evaluator *evaluator, Site site) {
    Modules *modules = evaluator->modules;
    Statement *statement = site_statement(site);
    const Location where = evaluator->where;
    evaluator->where = statement->node->where;
    try_survey(evaluator, site.module, site.position + 1);
    evaluator->where = where;
    const Effects *effects = &statement->effects;
    /* A package's decorators may import any of it, so those are left out. */
    const bool is_definition = statement->node->kind == NODE_FUNCTION || statement->node->kind == NODE_CLASS;
    for (int i = 0; !is_definition && i < effects->imported.count; i++)
        add_import(evaluator, site, effects->imported.items[i]);
    if (!is_definition && effects->imports_by_name) /* only running it shows what it imports */
        module_try(evaluator, site);
    statement->time = ++modules->time;
    if (effects->changed.count)
        VEC_PUSH(evaluator->context, &modules->changers, site);
}

static void add_to_timeline(Evaluator *evaluator, Module *module) {
    if (module->is_listed)
        return;
    module->is_listed = true;
    const int64_t steps = evaluator->steps; /* each module has the whole limit, and costs the entry nothing */
    evaluator->steps = 0;
    evaluator_descend(evaluator);
    try_survey(evaluator, module, 0);
    for (int i = 0; i < module->statements.count; i++)
        if (!is_for_type_checkers((Site){module, i}))
            add_statement(evaluator, (Site){module, i});
    evaluator->depth--;
    evaluator->steps = steps;
}

static void add_root(Evaluator *evaluator, Module *module) {
    module->is_root = true;
    add_to_timeline(evaluator, module);
}

void modules_survey(Evaluator *evaluator) {
    Modules *modules = evaluator->modules;
    if (modules->is_surveyed)
        return;
    modules->is_surveyed = modules->main->is_root = true;
    const ModuleList packages = modules_around_main(evaluator);
    for (int i = 0; i < packages.count; i++)
        add_root(evaluator, packages.items[i]);
    add_root(evaluator, modules->main);
}

/* The innermost top-level statement of the user's that is running. It has no module if there is none. */
static Site running_site(const Evaluator *evaluator) {
    for (const Frame *frame = evaluator->frame; frame; frame = frame->caller)
        if (frame->statement >= 0 && !frame->module->in_library)
            return (Site){frame->module, frame->statement};
    return (Site){0};
}

void timeline_note_import(Evaluator *evaluator, Module *module) {
    VEC_PUSH(evaluator->context, &evaluator->modules->changes, (Change){.module = module});
    if (evaluator->modules->is_surveyed)
        add_import(evaluator, running_site(evaluator), module);
}

static bool has_been_imported(const Modules *modules, const Module *module) {
    for (int i = 0; i < modules->changes.count; i++)
        if (modules->changes.items[i].module == module && !modules->changes.items[i].assigned.name)
            return true;
    return false;
}

static bool is_import(const Node *node) {
    return node->kind == NODE_IMPORT || node->kind == NODE_IMPORT_FROM;
}

static bool is_imported(Evaluator *evaluator, Module *module, Map *asked);

/* An import that lies inside a statement, or in what that calls, is noted when it runs. */
static bool imports(Evaluator *evaluator, Site site, const Module *module, Map *asked) {
    const bool is_plain = is_import(site_statement(site)->node);
    if (!is_imported(evaluator, site.module, asked) || !module_conditions_hold(evaluator, site))
        return false;
    if (!is_plain && site.position < module_horizon(evaluator, site.module))
        module_reach(evaluator, site);
    return is_plain || has_been_imported(evaluator->modules, module);
}

/* Whether some import of the module runs. `asked` leads from each module that has been tried to it, if so. */
static bool is_imported(Evaluator *evaluator, Module *module, Map *asked) {
    const void *known = map_find(asked, (const void *)&module, sizeof module);
    if (module->is_root || known)
        return module->is_root || known == module;
    *map_slot(evaluator->context, asked, (const void *)&module, sizeof module) = asked;
    evaluator_descend(evaluator);
    bool found = has_been_imported(evaluator->modules, module);
    for (int plain = 1; plain >= 0; plain--) /* first those that need no running */
        for (int i = 0; !found && i < module->importers.count; i++)
            found = is_import(site_statement(module->importers.items[i])->node) == plain &&
                    imports(evaluator, module->importers.items[i], module, asked);
    evaluator->depth--;
    if (found)
        *map_slot(evaluator->context, asked, (const void *)&module, sizeof module) = module;
    return found;
}

/* What the global was last bound to before the horizon, or NULL if that cannot be had. */
static const Object *bound_value(Evaluator *evaluator, Global global, int horizon) {
    module_load(evaluator, global.module);
    const Uses *uses = map_find(&global.module->uses, (const void *)&global.name, sizeof global.name);
    for (int i = uses ? uses->binders.count - 1 : -1; i >= 0; i--) {
        const Site binder = {global.module, uses->binders.items[i]};
        if (binder.position < horizon && module_try(evaluator, binder))
            return scope_get(&site_statement(binder)->scope, global.name);
    }
    return NULL;
}

/* Whether the statement may change the global: by its name, or by another that leads to its value. */
static bool may_change(Evaluator *evaluator, Site site, Global global, Overlaps *overlaps) {
    const bool is_exposed = changes_can_affect(overlaps->value);
    Statement *statement = site_statement(site);
    if (statement->is_examined)
        return false;
    bool found = false;
    for (int i = 0; i < statement->effects.changed.count && !found; i++) {
        const Global changed = statement->effects.changed.items[i];
        found = changed.module == global.module && (!changed.name || changed.name == global.name);
        if (found || !changed.name || !is_exposed)
            continue;
        const int horizon = changed.module == site.module ? site.position : module_horizon(evaluator, changed.module);
        statement->is_examined = true;
        const Object *other = bound_value(evaluator, changed, horizon);
        statement->is_examined = false;
        found = changes_overlap(evaluator, overlaps, other);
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
static void run_own_changers(Evaluator *evaluator, int first, Global global, const Object *value) {
    Module *module = global.module;
    const int horizon = module_horizon(evaluator, module);
    const bool in_place = changes_can_affect(value);
    summarise(evaluator, module, MIN(horizon, module->statements.count));
    Overlaps overlaps = {.value = value};
    Site reader = {module, first};
    for (int i = 0; i < module->changers.count; i++) {
        const Site site = {module, module->changers.items[i]};
        const Statement *statement = site_statement(site);
        const bool is_due = site.position < horizon && !statement->done;
        const bool is_early = site.position > horizon && statement->done && in_place;
        if (site.position < first || (!is_due && !is_early) || !may_change(evaluator, site, global, &overlaps))
            continue;
        if (is_early)
            evaluator_refuse(evaluator, "'%s' is read here before line %u changes it; finish building it first",
                             global.name, statement->node->where.line);
        for (; in_place && reader.position < site.position; reader.position++)
            if (reads(site_statement(reader)->node, global.name) && !may_change(evaluator, reader, global, &overlaps))
                module_try(evaluator, reader);
        module_reach(evaluator, site);
    }
}

/* Runs other modules' statements that may change the global, up to the present. */
static void run_foreign_changers(Evaluator *evaluator, Global global, const Object *value) {
    const Modules *modules = evaluator->modules;
    const Site running = running_site(evaluator);
    const Statement *reader = running.module ? site_statement(running) : NULL;
    const int now = reader && reader->time ? reader->time : INT_MAX;
    /* An import only names a container, so it cannot see a change too early. */
    const bool only_names = reader && reader->node->kind == NODE_IMPORT_FROM && changes_can_affect(value);
    const bool minds_order = !only_names && !(value && value->kind == OBJECT_CLASS);
    Overlaps overlaps = {.value = value};
    for (int i = 0; i < modules->changers.count; i++) {
        const Site site = modules->changers.items[i];
        const Statement *statement = site_statement(site);
        const bool is_due =
            statement->time < now && !statement->done && site.position < module_horizon(evaluator, site.module);
        const bool is_early = statement->time > now && statement->done && minds_order;
        if (site.module == global.module || (!is_due && !is_early) || !may_change(evaluator, site, global, &overlaps))
            continue;
        if (is_early)
            evaluator_refuse(evaluator, "'%s' is read here before %s:%u changes it; finish building it first",
                             global.name, statement->node->where.source->path, statement->node->where.line);
        if (is_imported(evaluator, site.module, &(Map){0}))
            module_reach(evaluator, site);
    }
}

void timeline_catch_up(Evaluator *evaluator, Global global, int binder, const Object *value) {
    Module *module = global.module;
    if (value && value->kind == OBJECT_MODULE)
        return;
    const bool is_exposed = !module->in_library && changes_can_affect(value);
    Uses *uses = map_find(&module->uses, (const void *)&global.name, sizeof global.name);
    if (!is_exposed && !module->is_handed_out && !(uses && uses->is_changed))
        return;
    const Site running = running_site(evaluator);
    const Moment now = {value, running.module ? site_statement(running) : NULL, evaluator->modules->epoch,
                        evaluator->modules->changes.count};
    if (uses && !memcmp(&uses->caught_up, &now, sizeof now))
        return;
    run_own_changers(evaluator, binder + 1, global, value);
    if (module->in_library)
        return;
    run_foreign_changers(evaluator, global, value);
    if (uses)
        uses->caught_up = now;
}
