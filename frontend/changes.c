/* A statement or a definition is summarised as a whole, without regard to order or branches, and a call takes on the
 * summaries of all that its callee's name may stand for. Erring toward "changes" only runs a statement needlessly. */
#include "frontend/changes.h"

#include "frontend/modules.h"

#include <string.h>

typedef struct {
    Globals changed, returned;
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

/* Of which the node changes a part, or NULL. */
static const Node *changed_part(const Node *node) {
    static const char methods[] = " append extend insert update add setdefault pop remove clear sort reverse ";
    if (node->kind == NODE_AUGMENTED || (node->kind == NODE_DELETE && is_part(node->a)))
        return node->a;
    if (node->kind == NODE_ANNOTATED && is_part(node->a))
        return node->a;
    if (node->kind != NODE_CALL)
        return NULL;
    if (node->a->kind == NODE_NAME && node->items.count && !strcmp(node->a->name, "setattr"))
        return node->items.items[0];
    return node->a->kind == NODE_ATTRIBUTE && is_among(node->a->name, methods) ? node->a : NULL;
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
    for (int i = 0; i < globals->count; i++)
        if (globals->items[i].module == global.module && globals->items[i].name == global.name)
            return;
    VEC_PUSH(context, globals, global);
}

static void add_globals(Context *context, Globals *globals, Globals more) {
    for (int i = 0; i < more.count; i++)
        add_global(context, globals, more.items[i]);
}

static void absorb(Context *context, Summary *summary, const Summary *other) {
    add_globals(context, &summary->changed, other->changed);
    add_globals(context, &summary->returned, other->returned);
    summary->changes_arguments |= other->changes_arguments;
    summary->changes_receiver |= other->changes_receiver;
    summary->calls_arguments |= other->calls_arguments;
    summary->is_missing |= other->is_missing;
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
    const Nodes binders = module_binders(evaluator, module, name);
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

static Summary callee_summary(const Unit *unit, const Node *callee) {
    Summary summary = {0};
    const Node *root = root_of(callee);
    while (root->kind == NODE_CALL)
        root = root_of(root->a);
    if (root->kind == NODE_NAME && !module_in_library(unit->module))
        add_callee(unit, unit->module, root->name, callee->kind == NODE_ATTRIBUTE ? callee->name : NULL, &summary);
    return summary;
}

/* Adds the names whose values the expression may give, whole or in part. */
static void add_sources(const Unit *unit, const Node *node, Globals *globals) {
    Context *context = unit->evaluator->context;
    if (!node)
        return;
    if (node->kind == NODE_NAME) {
        add_global(context, globals, (Global){unit->module, node->name});
    } else if (is_part(node)) {
        add_sources(unit, node->a, globals);
        Module *origin = node->kind == NODE_ATTRIBUTE ? module_named(unit->evaluator, unit->module, node->a) : NULL;
        if (origin)
            add_global(context, globals, (Global){origin, node->name});
    } else if (node->kind == NODE_CALL) {
        const bool is_view =
            is_among(syntax_last_name(node->a), " get setdefault items values enumerate zip reversed ");
        add_globals(context, globals, callee_summary(unit, node->a).returned);
        add_sources(unit, is_view ? node->a : NULL, globals);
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
    const Summary called = callee_summary(unit, callee);
    const bool may_call =
        called.is_missing || called.calls_arguments || is_among(syntax_last_name(callee), " map filter ");
    Globals *changed = &unit->summary->changed;
    add_globals(unit->evaluator->context, changed, called.changed);
    if (called.changes_receiver)
        add_sources(unit, callee->kind == NODE_CALL ? callee->a : callee, changed);
    for (int i = 0; call && i < call->items.count; i++) {
        const Node *item = call->items.items[i];
        const Node *value = item->kind == NODE_KEYWORD ? item->a : item;
        if (called.changes_arguments || called.is_missing)
            add_sources(unit, item, changed);
        if (may_call && value->kind == NODE_LAMBDA)
            add_globals(unit->evaluator->context, changed, summarise(unit, unit->module, value)->changed);
        else if (may_call && (value->kind == NODE_NAME || value->kind == NODE_ATTRIBUTE))
            add_globals(unit->evaluator->context, changed, callee_summary(unit, value).changed);
    }
    return may_call;
}

static void note_store(Unit *unit, const Node *target) {
    if (is_part(target))
        add_sources(unit, target, &unit->summary->changed);
    for (int i = 0; !is_part(target) && i < target->items.count; i++)
        note_store(unit, target->items.items[i]);
}

/* Unless `is_called`, the functions that the node defines are only defined. */
static void note(Unit *unit, const Node *node, bool is_called) {
    if (!node)
        return;
    Context *context = unit->evaluator->context;
    const bool is_function = node->kind == NODE_FUNCTION || node->kind == NODE_LAMBDA;
    add_sources(unit, changed_part(node), &unit->summary->changed);
    if (node->kind == NODE_CALL)
        note_call(unit, node->a, node);
    if (node->kind == NODE_CALL && node->a->kind == NODE_NAME && unit->depth == 1)
        unit->summary->calls_arguments |= syntax_names_hold(&unit->parameters, node->a->name);
    if (node->kind == NODE_RETURN)
        add_sources(unit, node->a, &unit->summary->returned);
    if (node->kind == NODE_ASSIGN || node->kind == NODE_CLAUSE || node->kind == NODE_ANNOTATED)
        VEC_PUSH(context, &unit->bindings, node);
    for (int i = 0; (is_function || node->kind == NODE_CLASS) && node->b && i < node->b->items.count; i++)
        if (note_call(unit, node->b->items.items[i], NULL) && !is_called)
            add_globals(context, &unit->summary->changed, summarise(unit, unit->module, node)->changed);
    for (int i = 0; i < node->items.count; i++) {
        const Node *item = node->items.items[i];
        if (node->kind == NODE_ASSIGN)
            note_store(unit, item);
        if (node->kind == NODE_GLOBAL) {
            VEC_PUSH(context, &unit->declared, item->name);
            add_sources(unit, item, &unit->summary->changed);
        }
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
    Names names = {0};
    syntax_bound_names(unit->evaluator->context,
                       binding->kind == NODE_CLAUSE ? &(Node){NODE_FOR, .a = (Node *)binding} : binding, &names);
    for (int i = 0; i < globals->count; i++)
        if (globals->items[i].module == unit->module && syntax_names_hold(&names, globals->items[i].name))
            return true;
    return false;
}

/* Follows the unit's own names to what they were given. */
static void follow_bindings(const Unit *unit, Globals *globals) {
    for (int known = 0; known < globals->count;) {
        known = globals->count;
        for (int i = unit->bindings.count - 1; i >= 0; i--)
            if (binds_one_of(unit, unit->bindings.items[i], globals))
                add_sources(unit, unit->bindings.items[i]->b, globals);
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
    if (node->kind == NODE_ASSIGN) { /* an alias, an instance or a closure */
        const Summary made = callee_summary(&unit, node->b);
        absorb(context, summary, &made);
    }
    follow_bindings(&unit, &summary->changed);
    follow_bindings(&unit, &summary->returned);
    for (int i = 0; i < summary->changed.count; i++) {
        const Global global = summary->changed.items[i];
        if (is_local(&unit, global) && syntax_names_hold(&unit.parameters, global.name))
            *(is_among(global.name, " self cls ") ? &summary->changes_receiver : &summary->changes_arguments) = true;
    }
    drop_locals(&unit, &summary->changed);
    drop_locals(&unit, &summary->returned);
    return summary;
}

Globals changes_of_statement(Evaluator *evaluator, Map *summaries, Module *module, const Node *statement) {
    Summary summary = {0};
    Unit unit = {evaluator, summaries, module, .summary = &summary};
    note(&unit, statement, false);
    follow_bindings(&unit, &summary.changed);
    return summary.changed;
}

bool changes_can_affect(const Object *object) {
    for (int i = 0; object->kind == OBJECT_TUPLE && i < object->items.count; i++)
        if (object->items.items[i]->kind == OBJECT_TUPLE || changes_can_affect(object->items.items[i]))
            return true;
    if (object->kind == OBJECT_INSTANCE || object->kind == OBJECT_CLASS)
        return !(object->kind == OBJECT_CLASS ? object : object->type)->class->in_library;
    return object->kind >= OBJECT_LIST && object->kind <= OBJECT_DICT;
}

static bool is_container(const Object *object) {
    return object && (attribute_scope(object) || (object->kind >= OBJECT_TUPLE && object->kind <= OBJECT_DICT));
}

static bool holds(Context *context, const Object *whole, const Object *part) {
    Map seen = {0};
    VEC(const Object *) pending = {0};
    VEC_PUSH(context, &pending, whole);
    while (pending.count) {
        const Object *object = pending.items[--pending.count];
        if (object == part)
            return true;
        void **slot = is_container(object) ? map_slot(context, &seen, (const void *)&object, sizeof object) : NULL;
        if (!slot || *slot)
            continue;
        *slot = (void *)object;
        const Scope *scope = attribute_scope(object);
        for (int i = 0; i < (scope ? scope->bindings.count : object->items.count); i++)
            VEC_PUSH(context, &pending, scope ? scope->bindings.items[i].object : object->items.items[i]);
    }
    return false;
}

bool changes_overlap(Context *context, const Object *a, const Object *b) {
    return is_container(a) && is_container(b) && (holds(context, a, b) || holds(context, b, a));
}
