/* A statement or a definition is summarised as a whole, without regard to order or branches, and a call takes on the
 * summaries of all that its callee's name may stand for. Erring toward "changes" only runs a statement needlessly. */
#include "frontend/changes.h"

#include <string.h>

enum { MAX_ALIAS_DEPTH = 4 };

typedef struct {
    Effects effects;
    Globals returned;
    bool changes_arguments, changes_receiver, calls_arguments;
    bool is_missing; /* it comes from a module that is not there, and may do anything */
} Summary;

typedef struct {
    Evaluator *evaluator;
    Map *summaries;
    Module *module;
    Summary *summary;
    Names parameters, locals, declared;
    int depth;                  /* of functions */
    VEC(const Node *) bindings; /* assignments and clauses, through which one name may stand for another's value */
    Map aliases;                /* from a name that those bind to the Summary of calling it */
    Nodes imports;
} Unit;

static bool is_part(const Node *node) {
    return node->kind == NODE_ATTRIBUTE || node->kind == NODE_SUBSCRIPT;
}

static const Node *root_of(const Node *node) {
    while (is_part(node))
        node = node->a;
    return node;
}

static bool is_among(const char *name, const char *words) {
    const size_t length = strlen(name);
    for (const char *at = words; length && (at = strstr(at, name)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

/* Of which the node changes a part, or NULL. Naming a method counts, since it may be kept and called later. */
static const Node *changed_part(const Node *node) {
    static const char methods[] = " append extend insert update add setdefault pop popitem remove discard clear sort "
                                  "reverse difference_update intersection_update symmetric_difference_update "
                                  "move_to_end __setitem__ __delitem__ __setattr__ __iadd__ __ior__ ";
    if (node->kind == NODE_AUGMENTED ||
        ((node->kind == NODE_DELETE || node->kind == NODE_ANNOTATED) && is_part(node->a)))
        return node->a;
    if (node->kind == NODE_ATTRIBUTE)
        return is_among(node->name, methods) ? node : NULL;
    if (node->kind != NODE_CALL || !node->items.count)
        return NULL;
    const bool is_unbound = node->a->kind == NODE_ATTRIBUTE && is_among(node->a->name, methods) &&
                            is_among(syntax_last_name(node->a->a), " list set dict object ");
    return is_unbound || is_among(syntax_last_name(node->a), " setattr delattr setitem delitem ") ? node->items.items[0]
                                                                                                  : NULL;
}

static void add_stored_names(Context *context, const Node *target, Names *names) {
    if (is_part(target) && root_of(target)->kind == NODE_NAME)
        VEC_PUSH(context, names, root_of(target)->name);
    for (int i = 0; !is_part(target) && i < target->items.count; i++)
        add_stored_names(context, target->items.items[i], names);
}

void changes_named_in(Context *context, const Node *node, Names *names) {
    if (!node)
        return;
    const Node *part = changed_part(node);
    if (part && root_of(part)->kind == NODE_NAME)
        VEC_PUSH(context, names, root_of(part)->name);
    for (int i = 0; i < node->items.count; i++) {
        if (node->kind == NODE_GLOBAL)
            VEC_PUSH(context, names, node->items.items[i]->name);
        if (node->kind == NODE_ASSIGN)
            add_stored_names(context, node->items.items[i], names);
        changes_named_in(context, node->items.items[i], names);
    }
    changes_named_in(context, node->a, names);
    changes_named_in(context, node->b, names);
    changes_named_in(context, node->c, names);
}

static void add_global(Context *context, Globals *globals, Global global) {
    for (int i = 0; i < globals->count; i++) {
        if (globals->items[i].module == global.module && globals->items[i].name == global.name) {
            globals->items[i].is_assigned |= global.is_assigned;
            return;
        }
    }
    VEC_PUSH(context, globals, global);
}

static void add_globals(Context *context, Globals *globals, Globals more) {
    for (int i = 0; i < more.count; i++)
        add_global(context, globals, more.items[i]);
}

static void add_modules(Context *context, ModuleList *modules, ModuleList more) {
    for (int i = 0; i < more.count; i++) {
        int place = 0;
        while (place < modules->count && modules->items[place] != more.items[i])
            place++;
        if (place == modules->count)
            VEC_PUSH(context, modules, more.items[i]);
    }
}

static void add_effects(Context *context, Effects *effects, const Effects *more) {
    add_globals(context, &effects->changed, more->changed);
    add_modules(context, &effects->imported, more->imported);
    effects->imports_by_name |= more->imports_by_name;
}

static void absorb(Context *context, Summary *summary, const Summary *other) {
    add_effects(context, &summary->effects, &other->effects);
    add_globals(context, &summary->returned, other->returned);
    summary->changes_arguments |= other->changes_arguments;
    summary->changes_receiver |= other->changes_receiver;
    summary->calls_arguments |= other->calls_arguments;
    summary->is_missing |= other->is_missing;
}

/* The module's statements that may bind the name, and in the unit's own module the unit's imports too. */
static Nodes binders_of(const Unit *unit, Module *module, const char *name) {
    Nodes binders = module_binders(unit->evaluator, module, name);
    evaluator_spend(unit->evaluator, binders.count / 8);
    for (int i = 0; module == unit->module && i < unit->imports.count; i++) {
        const Node *import = unit->imports.items[i];
        if ((import->a ? import->a : import->items.items[0])->name == name)
            VEC_PUSH(unit->evaluator->context, &binders, import);
    }
    return binders;
}

static Module *named_module(const Unit *unit, Module *module, const Node *node, int depth);

static Module *bound_module(const Unit *unit, Module *module, const char *name, int depth) {
    const Nodes binders = binders_of(unit, module, name);
    for (int i = 0; i < binders.count; i++) {
        const Node *binder = binders.items[i];
        const char *member = NULL;
        Module *origin = NULL;
        if (binder->kind == NODE_IMPORT && !binder->a)
            origin = module_find(unit->evaluator, name);
        else if (binder->kind == NODE_IMPORT || (binder->kind == NODE_IMPORT_FROM && binder->a))
            origin = module_import_origin(unit->evaluator, module, binder, &member);
        else if (binder->kind == NODE_ASSIGN && binders.count <= MAX_ALIAS_DEPTH && depth < MAX_ALIAS_DEPTH)
            origin = named_module(unit, module, binder->b, depth + 1);
        if (origin && member && !module_in_library(origin) && depth < MAX_ALIAS_DEPTH)
            origin = bound_module(unit, origin, member, depth + 1);
        if (origin && !module_in_library(origin))
            return origin;
    }
    return NULL;
}

/* As in `sys.modules[name]`. */
static Module *module_by_name(const Unit *unit, Module *module, const Node *name) {
    if (name->kind == NODE_NAME && !strcmp(name->name, "__name__"))
        return module;
    Module *found = name->kind == NODE_STRING && *name->name ? module_find(unit->evaluator, name->name) : NULL;
    return found && !module_in_library(found) ? found : NULL;
}

/* The user's module that an expression in `module` stands for, or whose dict of globals it is; or NULL. */
static Module *named_module(const Unit *unit, Module *module, const Node *node, int depth) {
    if (module_in_library(module))
        return NULL;
    const char *first = syntax_last_name(node->a);
    if (node->kind == NODE_NAME)
        return bound_module(unit, module, node->name, depth);
    if (node->kind == NODE_SUBSCRIPT && !strcmp(first, "modules"))
        return module_by_name(unit, module, node->b);
    if (node->kind == NODE_CALL && node->items.count && is_among(first, " import_module __import__ "))
        return module_by_name(unit, module, node->items.items[0]);
    if (node->kind == NODE_CALL && node->items.count && !strcmp(first, "vars"))
        return named_module(unit, module, node->items.items[0], depth);
    if (node->kind == NODE_CALL)
        return is_among(first, unit->depth ? " globals " : " globals locals vars ") ? module : NULL;
    Module *parent = node->kind == NODE_ATTRIBUTE ? named_module(unit, module, node->a, depth) : NULL;
    if (!parent || !strcmp(node->name, "__dict__"))
        return parent;
    Module *bound = bound_module(unit, parent, node->name, depth);
    return bound || module_binders(unit->evaluator, parent, node->name).count
               ? bound
               : module_child(unit->evaluator, parent, node->name);
}

static const Summary *summarise(const Unit *outer, Module *module, const Node *node);

/* Whether the import is of a well-known module, of which this function leaves its arguments as they are. */
static bool only_reads(const Node *import, const char *function) {
    static const char modules[] = " numpy scipy pandas matplotlib pytest unittest argparse json re time tabulate ";
    return !import->variant && is_among(import->items.items[0]->name, modules) && !is_among(function, " shuffle ");
}

/* Adds what calling the module's global may do. If that is a module, `member` is what is called. */
static void add_callee(const Unit *unit, Module *module, const char *name, const char *member, Summary *summary) {
    Evaluator *evaluator = unit->evaluator;
    if (module_binders(evaluator, module_library(evaluator, "tilec.wrappers"), name)
            .count) /* which is run in its place */
        return;
    const Nodes binders = binders_of(unit, module, name);
    evaluator_descend(evaluator);
    for (int i = 0; i < binders.count; i++) {
        const Node *binder = binders.items[i];
        if (binder->kind != NODE_IMPORT && binder->kind != NODE_IMPORT_FROM) {
            absorb(evaluator->context, summary, summarise(unit, module, binder));
            continue;
        }
        const char *inner = NULL;
        Module *origin = module_import_origin(evaluator, module, binder, &inner);
        const void *key[] = {binder, name, member};
        void **visiting = map_slot(evaluator->context, unit->summaries, (const void *)key, sizeof key);
        summary->is_missing |= !origin && (binder->a || binder->kind == NODE_IMPORT) &&
                               !only_reads(binder, member         ? member
                                                   : binder->name ? binder->name
                                                                  : name);
        if (!origin || *visiting || module_in_library(origin))
            continue;
        *visiting = origin;
        if (binder->kind == NODE_IMPORT_FROM && !binder->a)
            add_callee(unit, origin, name, member, summary);
        else if (inner || member)
            add_callee(unit, origin, inner ? inner : member, inner ? member : NULL, summary);
        *map_slot(evaluator->context, unit->summaries, (const void *)key, sizeof key) = NULL;
    }
    evaluator->depth--;
}

/* Adds what calling the expression's value, or a part of it, may do. */
static void add_callees(const Unit *unit, const Node *callee, Summary *summary) {
    if (!callee || module_in_library(unit->module))
        return;
    const Node *root = root_of(callee);
    while (root->kind == NODE_CALL)
        root = root_of(root->a);
    if (root->kind == NODE_LAMBDA) {
        absorb(unit->evaluator->context, summary, summarise(unit, unit->module, root));
    } else if (root->kind == NODE_NAME) {
        const Summary *alias = map_find(&unit->aliases, (const void *)&root->name, sizeof root->name);
        if (alias && alias != summary)
            absorb(unit->evaluator->context, summary, alias);
        add_callee(unit, unit->module, root->name, callee->kind == NODE_ATTRIBUTE ? callee->name : NULL, summary);
    } else if (root->kind != NODE_BINARY && root->kind != NODE_CHAIN && root->kind != NODE_FORMAT) {
        for (int i = 0; root->kind != NODE_COMPREHENSION && i < root->items.count; i++)
            add_callees(unit, root->items.items[i], summary);
        add_callees(unit, root->a, summary);
        add_callees(unit, root->b, summary);
        add_callees(unit, root->c, summary);
    }
}

static Summary callee_summary(const Unit *unit, const Node *callee) {
    Summary summary = {0};
    add_callees(unit, callee, &summary);
    return summary;
}

/* A name that a function imports is none of its module's globals, but stands for the one that it came from. */
static void add_imported(const Unit *unit, const char *name, Globals *globals) {
    for (int i = 0; i < unit->imports.count; i++) {
        const Node *import = unit->imports.items[i];
        const char *member = NULL;
        Module *origin = import->name && import->a->name == name
                             ? module_import_origin(unit->evaluator, unit->module, import, &member)
                             : NULL;
        if (origin && member && !module_in_library(origin))
            add_global(unit->evaluator->context, globals, (Global){origin, member, false});
    }
}

/* Adds the globals whose values the expression may give, whole or in part. */
static void add_sources(const Unit *unit, const Node *node, Globals *globals) {
    Context *context = unit->evaluator->context;
    if (!node)
        return;
    Module *whole = named_module(unit, unit->module, node, 0);
    Module *owner = !whole && node->kind == NODE_ATTRIBUTE ? named_module(unit, unit->module, node->a, 0) : NULL;
    /* A method of the dict of globals is none of them. */
    if (whole || (owner && changed_part(node) && !module_binders(unit->evaluator, owner, node->name).count)) {
        add_global(context, globals, (Global){whole ? whole : owner, NULL, true});
    } else if (owner) {
        add_global(context, globals, (Global){owner, node->name, false});
    } else if (node->kind == NODE_NAME) {
        add_global(context, globals, (Global){unit->module, node->name, false});
        add_imported(unit, node->name, globals);
    } else if (is_part(node)) {
        add_sources(unit, node->a, globals);
    } else if (node->kind == NODE_CALL) {
        const bool is_view = is_among(syntax_last_name(node->a),
                                      " get setdefault items values enumerate zip reversed iter next getattr vars ");
        add_globals(context, globals, callee_summary(unit, node->a).returned);
        add_sources(unit, is_view && node->a->kind != NODE_NAME ? node->a : NULL, globals);
        for (int i = 0; is_view && i < node->items.count; i++)
            add_sources(unit, node->items.items[i], globals);
    } else if (node->kind != NODE_BINARY && node->kind != NODE_COMPREHENSION && node->kind != NODE_LAMBDA) {
        for (int i = 0; i < node->items.count; i++)
            add_sources(unit, node->items.items[i], globals);
        add_sources(unit, node->a, globals);
        add_sources(unit, node->b, globals);
        add_sources(unit, node->c, globals);
    }
}

/* `call` is NULL for a decorator. Returns whether the callee may call a function that it is given. */
static bool note_call(Unit *unit, const Node *callee, const Node *call) {
    Context *context = unit->evaluator->context;
    const Summary called = callee_summary(unit, callee);
    const char *name = syntax_last_name(callee);
    const bool may_call = called.is_missing || called.calls_arguments || is_among(name, " map filter reduce ");
    Effects *effects = &unit->summary->effects;
    add_effects(context, effects, &called.effects);
    effects->imports_by_name |= is_among(name, " import_module __import__ ");
    if (called.changes_receiver)
        add_sources(unit, callee->kind == NODE_CALL ? callee->a : callee, &effects->changed);
    if (callee->kind == NODE_NAME && !unit->depth && call && call->items.count == 1 && !strcmp(name, "exec"))
        add_global(context, &effects->changed, (Global){unit->module, NULL, true});
    for (int i = 0; call && i < call->items.count; i++) {
        const Node *item = call->items.items[i];
        const Summary given = may_call ? callee_summary(unit, item) : (Summary){0};
        add_effects(context, effects, &given.effects);
        if (called.changes_arguments || called.is_missing || given.changes_receiver || (i && !strcmp(name, "exec")))
            add_sources(unit, item, &effects->changed);
    }
    return may_call;
}

/* The target is assigned or deleted. */
static void note_store(Unit *unit, const Node *target) {
    Globals *changed = &unit->summary->effects.changed;
    Module *owner = target->kind == NODE_ATTRIBUTE ? named_module(unit, unit->module, target->a, 0) : NULL;
    if (owner)
        add_global(unit->evaluator->context, changed, (Global){owner, target->name, true});
    else if (is_part(target))
        add_sources(unit, target->a, changed);
    for (int i = 0; !is_part(target) && i < target->items.count; i++)
        note_store(unit, target->items.items[i]);
}

static Names names_of(const Unit *unit, const Node *binding) {
    Names names = {0};
    syntax_bound_names(unit->evaluator->context,
                       binding->kind == NODE_CLAUSE ? &(Node){NODE_FOR, .a = (Node *)binding} : binding, &names);
    return names;
}

static void note_binding(Unit *unit, const Node *binding) {
    Context *context = unit->evaluator->context;
    VEC_PUSH(context, &unit->bindings, binding);
    const Names names = names_of(unit, binding);
    for (int i = 0; (unit->depth || binding->kind == NODE_CLAUSE) && i < names.count; i++) {
        void **slot = map_slot(context, &unit->aliases, (const void *)&names.items[i], sizeof *names.items);
        if (!*slot)
            *slot = NEW(context, Summary);
        add_callees(unit, binding->b, *slot);
    }
}

/* What the node does itself, apart from those beneath it. */
static void note_own(Unit *unit, const Node *node) {
    Context *context = unit->evaluator->context;
    Effects *effects = &unit->summary->effects;
    const Node *part = changed_part(node);
    add_sources(unit, part, &effects->changed);
    if (part && part == node->a)
        note_store(unit, part);
    if (node->kind == NODE_CALL) {
        note_call(unit, node->a, node);
        const Node *root = root_of(node->a);
        unit->summary->calls_arguments |= unit->depth == 1 && root->kind == NODE_NAME &&
                                          !is_among(root->name, " self cls ") &&
                                          syntax_names_hold(&unit->parameters, root->name);
    } else if (node->kind == NODE_RETURN) {
        add_sources(unit, node->a, &unit->summary->returned);
    } else if (node->kind == NODE_ASSIGN || node->kind == NODE_CLAUSE || node->kind == NODE_ANNOTATED) {
        note_binding(unit, node);
    } else if (node->kind == NODE_IMPORT || node->kind == NODE_IMPORT_FROM) {
        add_modules(context, &effects->imported, module_import_path(unit->evaluator, unit->module, node));
        if (unit->depth && (node->a || node->kind == NODE_IMPORT))
            VEC_PUSH(context, &unit->imports, node);
    }
    for (int i = 0; node->kind == NODE_ASSIGN && i < node->items.count; i++)
        note_store(unit, node->items.items[i]);
    for (int i = 0; node->kind == NODE_GLOBAL && i < node->items.count; i++) {
        VEC_PUSH(context, &unit->declared, node->items.items[i]->name);
        add_global(context, &effects->changed, (Global){unit->module, node->items.items[i]->name, true});
    }
}

/* Unless `is_called`, the functions that the node defines are only defined. */
static void note(Unit *unit, const Node *node, bool is_called) {
    if (!node)
        return;
    Context *context = unit->evaluator->context;
    const bool is_function = node->kind == NODE_FUNCTION || node->kind == NODE_LAMBDA;
    note_own(unit, node);
    for (int i = 0; (is_function || node->kind == NODE_CLASS) && node->b && i < node->b->items.count; i++)
        if (note_call(unit, node->b->items.items[i], NULL) && !is_called)
            add_effects(context, &unit->summary->effects, &summarise(unit, unit->module, node)->effects);
    for (int i = 0; i < node->items.count; i++) {
        const Node *item = node->items.items[i];
        if (node->kind == NODE_CLASS && is_called) /* its bases' methods are its own */
            add_callee(unit, unit->module, syntax_last_name(item), NULL, unit->summary);
        if (is_function && is_called)
            VEC_PUSH(context, &unit->parameters, item->name);
        note(unit, item, is_called);
    }
    const bool runs = !is_function || (is_called && !syntax_decorator(node, "jit"));
    if (is_function && runs)
        syntax_bound_names(context, node->a, &unit->locals);
    unit->depth += is_function;
    note(unit, runs ? node->a : NULL, is_called);
    unit->depth -= is_function;
    note(unit, node->b, is_called);
    note(unit, node->c, is_called);
}

static bool binds_one_of(const Unit *unit, const Node *binding, const Globals *globals) {
    const Names names = names_of(unit, binding);
    for (int i = 0; i < globals->count; i++)
        if (globals->items[i].module == unit->module && syntax_names_hold(&names, globals->items[i].name))
            return true;
    return false;
}

/* The items of a copy, or of a sum of lists, are those of the originals. */
static void add_item_sources(const Unit *unit, const Node *node, Globals *globals) {
    const bool is_copy =
        node->kind == NODE_CALL && node->items.count && is_among(syntax_last_name(node->a), " list tuple sorted ");
    add_sources(unit, node, globals);
    if (is_copy || node->kind == NODE_BINARY)
        add_item_sources(unit, is_copy ? node->items.items[0] : node->a, globals);
    if (node->kind == NODE_BINARY)
        add_item_sources(unit, node->b, globals);
}

/* Follows the unit's own names to what they were given. */
static void follow_bindings(const Unit *unit, Globals *globals) {
    for (int known = 0; known < globals->count;) {
        known = globals->count;
        for (int i = unit->bindings.count - 1; i >= 0; i--)
            if (binds_one_of(unit, unit->bindings.items[i], globals))
                (unit->bindings.items[i]->kind == NODE_CLAUSE ? add_item_sources
                                                              : add_sources)(unit, unit->bindings.items[i]->b, globals);
    }
}

static bool is_local(const Unit *unit, Global global) {
    return global.module == unit->module && !syntax_names_hold(&unit->declared, global.name) &&
           (syntax_names_hold(&unit->locals, global.name) || syntax_names_hold(&unit->parameters, global.name));
}

static void drop_locals(const Unit *unit, Globals *globals) {
    int kept = 0;
    for (int i = 0; i < globals->count; i++)
        if (!is_local(unit, globals->items[i]))
            globals->items[kept++] = globals->items[i];
    globals->count = kept;
}

/* What calling the thing that the statement binds may do. A recursive call sees the part that is known so far. */
static const Summary *summarise(const Unit *outer, Module *module, const Node *node) {
    Context *context = outer->evaluator->context;
    void **slot = map_slot(context, outer->summaries, (const void *)&node, sizeof node);
    if (*slot)
        return *slot;
    Summary *summary = *slot = NEW(context, Summary);
    Unit unit = {outer->evaluator, outer->summaries, module, .summary = summary};
    note(&unit, node, true);
    if (node->kind == NODE_ASSIGN || node->kind == NODE_ANNOTATED) { /* an alias, an instance or a closure */
        const Summary made = callee_summary(&unit, node->b);
        absorb(context, summary, &made);
    }
    follow_bindings(&unit, &summary->effects.changed);
    follow_bindings(&unit, &summary->returned);
    for (int i = 0; i < summary->effects.changed.count; i++) {
        const Global global = summary->effects.changed.items[i];
        if (is_local(&unit, global) && syntax_names_hold(&unit.parameters, global.name))
            *(is_among(global.name, " self cls ") ? &summary->changes_receiver : &summary->changes_arguments) = true;
    }
    drop_locals(&unit, &summary->effects.changed);
    drop_locals(&unit, &summary->returned);
    return summary;
}

Effects changes_of_statement(Evaluator *evaluator, Map *summaries, Module *module, const Node *statement) {
    Summary summary = {0};
    Unit unit = {evaluator, summaries, module, .summary = &summary};
    note(&unit, statement, false);
    follow_bindings(&unit, &summary.effects.changed);
    return summary.effects;
}

bool changes_can_affect(const Object *object) {
    if (!object)
        return false;
    for (int i = 0; object->kind == OBJECT_TUPLE && i < object->items.count; i++)
        if (object->items.items[i]->kind == OBJECT_TUPLE || changes_can_affect(object->items.items[i]))
            return true;
    if (object->kind == OBJECT_INSTANCE || object->kind == OBJECT_CLASS)
        return object->kind == OBJECT_INSTANCE || !object->class->in_library;
    return object->kind >= OBJECT_LIST && object->kind <= OBJECT_DICT;
}

static bool is_container(const Object *object) {
    return object && (attribute_scope(object) || (object->kind >= OBJECT_TUPLE && object->kind <= OBJECT_DICT));
}

/* Gives the mark to all that the whole holds, and stops with true if that includes `part`. It passes by what has a mark
 * of `seen` or above. It is asked often, so it allocates nothing. */
static bool search(Evaluator *evaluator, const Object *whole, const Object *part, uint32_t seen, uint32_t mark) {
    Objects *pending = &evaluator->unsearched;
    pending->count = 0;
    VEC_PUSH(evaluator->context, pending, (Object *)whole);
    while (pending->count) {
        Object *object = pending->items[--pending->count];
        if (object == part)
            return true;
        if (object->mark >= seen)
            continue;
        object->mark = mark;
        const Scope *scope = attribute_scope(object);
        for (int i = 0; i < (scope ? scope->bindings.count : object->items.count); i++) {
            Object *inner = scope ? scope->bindings.items[i].object : object->items.items[i];
            if (is_container(inner))
                VEC_PUSH(evaluator->context, pending, inner);
        }
    }
    return false;
}

/* The value's parts have one mark, and what is known not to hold the value the next. */
bool changes_overlap(Evaluator *evaluator, Overlaps *overlaps, const Object *other) {
    if (!is_container(other))
        return false;
    if (!overlaps->mark || overlaps->mark != evaluator->last_mark || overlaps->moment != modules_mark(evaluator)) {
        overlaps->mark = evaluator->last_mark += 2;
        overlaps->moment = modules_mark(evaluator);
        search(evaluator, overlaps->value, NULL, overlaps->mark, overlaps->mark);
    }
    if (other->mark != overlaps->mark && !search(evaluator, other, overlaps->value, overlaps->mark, overlaps->mark + 1))
        return false;
    overlaps->mark = 0;
    return true;
}
