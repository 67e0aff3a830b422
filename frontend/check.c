/* What does not depend on a function's parameters is evaluated, as compiling it would. The rest is unknown, so both
 * sides of a branch on it are visited, and a call with it is only matched with the callee's parameters. */
#include "frontend/check.h"

#include "frontend/modules.h"

#include <string.h>

typedef struct {
    Map visited;        /* closures */
    const Scope *known; /* around a nested kernel: what is imported or is a jit function */
    Names unknown;      /* and the other variables there */
} Tour;

typedef enum {
    LOCAL_UNSET,       /* no path to here assigns it */
    LOCAL_SET,         /* some path may */
    LOCAL_LEFT_BEHIND, /* only run-time loops that have ended do */
} LocalState;

typedef struct {
    LocalState state;
} Local;

typedef VEC(Local *) Locals;

typedef struct {
    Tour *tour;
    const Node *function;
    Map locals;
    Locals assigned; /* those that are set, in the order in which they became so */
    int deferred;    /* how many functions lie around the node, which may run at any later time */
} Checker;

static Local *local_named(const Checker *checker, const char *name) {
    return map_find(&checker->locals, (const void *)&name, sizeof name);
}

static void assign(Context *context, Checker *checker, Local *local) {
    if (local && local->state != LOCAL_SET) {
        local->state = LOCAL_SET;
        VEC_PUSH(context, &checker->assigned, local);
    }
}

static void assign_names(Context *context, Checker *checker, Names names) {
    for (int i = 0; i < names.count; i++)
        assign(context, checker, local_named(checker, names.items[i]));
}

static void assign_bound(Context *context, Checker *checker, const Node *statement) {
    Names names = {0};
    syntax_bound_names(context, statement, &names);
    assign_names(context, checker, names);
}

/* Gives the state to those that were set after the first `kept`, and returns them. */
static Locals unassign(Context *context, Checker *checker, int kept, LocalState state) {
    Locals dropped = {0};
    while (checker->assigned.count > kept) {
        Local *local = checker->assigned.items[--checker->assigned.count];
        local->state = state;
        VEC_PUSH(context, &dropped, local);
    }
    return dropped;
}

static void find_locals(Context *context, const Node *node, Names *names) {
    if (!node)
        return;
    if (node->kind == NODE_PARAMETER)
        VEC_PUSH(context, names, node->name);
    if (node->kind == NODE_COMPREHENSION)
        for (int i = 0; i < node->items.count; i++)
            if (node->items.items[i]->kind == NODE_CLAUSE)
                syntax_bound_names(context, &(Node){NODE_FOR, .a = node->items.items[i]}, names);
    if (node->kind == NODE_FUNCTION)
        syntax_bound_names(context, node->a, names);
    for (int i = 0; i < node->items.count; i++)
        find_locals(context, node->items.items[i], names);
    find_locals(context, node->a, names);
    find_locals(context, node->b, names);
    find_locals(context, node->c, names);
}

static bool is_closed(const Checker *checker, const Node *node) {
    if (!node || node->kind == NODE_NAME)
        return !node || !local_named(checker, node->name);
    for (int i = 0; i < node->items.count; i++)
        if (!is_closed(checker, node->items.items[i]))
            return false;
    return is_closed(checker, node->a) && is_closed(checker, node->b) && is_closed(checker, node->c);
}

/* Whether it is a global, or an attribute of one. */
static bool is_path(const Checker *checker, const Node *node) {
    while (node->kind == NODE_ATTRIBUTE)
        node = node->a;
    return node->kind == NODE_NAME && is_closed(checker, node);
}

typedef struct {
    const Node *node;
    bool outcome;
} Condition;

static void decide(Evaluator *evaluator, void *data) {
    Condition *condition = data;
    condition->outcome = operate_truth(evaluator, evaluate(evaluator, condition->node));
}

/* Whether the condition has this outcome whatever the arguments. One that needs a kernel to run in has none. */
static bool is_always(Evaluator *evaluator, const Checker *checker, const Node *node, bool outcome) {
    if (node->kind == (outcome ? NODE_OR : NODE_AND))
        return is_always(evaluator, checker, node->a, outcome) || is_always(evaluator, checker, node->b, outcome);
    Condition condition = {node, false};
    return is_closed(checker, node) && evaluator_attempt(evaluator, decide, &condition) && condition.outcome == outcome;
}

static void check_closure(Evaluator *evaluator, Tour *tour, const Object *function);

typedef struct {
    const Node *node;
    const Object *function;
    int receivers; /* arguments before the node's own */
} Match;

static void match_call(Evaluator *evaluator, void *data) {
    const Match *match = data;
    Arguments arguments = {0};
    for (int i = 0; i < match->receivers; i++)
        VEC_PUSH(evaluator->context, &arguments.positional, evaluator->none);
    for (int i = 0; i < match->node->items.count; i++) {
        const Node *item = match->node->items.items[i];
        if (item->kind == NODE_STAR || item->kind == NODE_DOUBLE_STAR)
            return;
        if (item->kind == NODE_KEYWORD)
            VEC_PUSH(evaluator->context, &arguments.named, (Binding){item->name, evaluator->none});
        else
            VEC_PUSH(evaluator->context, &arguments.positional, evaluator->none);
    }
    scope_release(evaluator, call_bind(evaluator, match->function->closure, &arguments));
}

static bool is_function(const Object *object) {
    return object->kind == OBJECT_FUNCTION || object->kind == OBJECT_JIT;
}

static void check_call(Evaluator *evaluator, const Node *node, Object *callee) {
    Object *const *answer = call_library(evaluator, "tilec.checks", "function_called", OBJECTS(callee))->items.items;
    if (is_function(answer[0]))
        match_call(evaluator, &(Match){node, answer[0], (int)answer[1]->integer});
}

static bool is_parameter(const Checker *checker, const Node *node) {
    for (int i = 0; node->kind == NODE_NAME && i < checker->function->items.count; i++)
        if (checker->function->items.items[i]->name == node->name)
            return true;
    return false;
}

/* The call must fit the method of some kind of value. If none fits, the first one's error is given. */
static void check_method(Evaluator *evaluator, const Checker *checker, const Node *call) {
    const char *name = call->a->name;
    const Objects methods =
        call_library(evaluator, "tilec.checks", "methods_named", OBJECTS(object_string(evaluator, name)))->items;
    for (int i = 0; i < methods.count; i++)
        if (!is_function(methods.items[i]) ||
            evaluator_attempt(evaluator, match_call, &(Match){call, methods.items[i], 1}))
            return;
    /* A parameter may be an instance of any class. */
    const bool may_be_own = is_parameter(checker, call->a->a) && strcmp(name, "to") != 0;
    if (may_be_own || syntax_defines(module_syntax(evaluator->frame->module), name))
        return;
    if (!methods.count)
        evaluator_raise(evaluator, "AttributeError", "a tensor has no attribute '%s'", name);
    match_call(evaluator, &(Match){call, methods.items[0], 1});
}

static void check_target(Evaluator *evaluator, const Node *target) {
    if (target->kind == NODE_ATTRIBUTE || target->kind == NODE_SUBSCRIPT)
        execute_assignment(evaluator, target, evaluator->none);
    for (int i = 0; i < target->items.count; i++)
        check_target(evaluator, target->items.items[i]);
}

/* What a kernel can never hold is run, for the error that the evaluator has for it. */
static void check_construct(Evaluator *evaluator, const Checker *checker, const Node *node) {
    switch (node->kind) {
    case NODE_TRY:
    case NODE_YIELD:
    case NODE_UNSUPPORTED: execute(evaluator, node); break;
    case NODE_ASSIGN:
        for (int i = 0; i < node->items.count; i++)
            check_target(evaluator, node->items.items[i]);
        break;
    case NODE_AUGMENTED:
    case NODE_ANNOTATED: check_target(evaluator, node->a); break;
    case NODE_IMPORT:
    case NODE_IMPORT_FROM: module_import_statement(evaluator, node); break;
    case NODE_BINARY:
        if (node->variant == OPERATOR_MATRIX)
            evaluator_raise(evaluator, "TypeError", "tensors have no '@'; use tl.dot");
        break;
    case NODE_CALL:
        if (is_path(checker, node->a))
            check_call(evaluator, node, evaluate(evaluator, node->a));
        else if (node->a->kind == NODE_ATTRIBUTE)
            check_method(evaluator, checker, node);
        break;
    default: break;
    }
}

static void check_node(Evaluator *evaluator, Checker *checker, const Node *node);

static void look_up(Evaluator *evaluator, void *node) {
    evaluate(evaluator, node);
}

/* Until a name is assigned it is the global, if there is one. */
static void check_local(Evaluator *evaluator, const Checker *checker, const Node *node) {
    const LocalState state = local_named(checker, node->name)->state;
    if (state == LOCAL_SET || checker->deferred)
        return;
    if (state == LOCAL_LEFT_BEHIND)
        evaluator_refuse(
            evaluator, "'%s' cannot be read here: it is set only by a loop that has ended; give it a value before that",
            node->name);
    if (!evaluator_attempt(evaluator, look_up, (void *)node))
        evaluator_raise(evaluator, "NameError", "the name '%s' is read before it is assigned", node->name);
}

static void check_branches(Evaluator *evaluator, Checker *checker, const Node *node) {
    check_node(evaluator, checker, node->a);
    const int before = checker->assigned.count;
    if (!is_always(evaluator, checker, node->a, false))
        check_node(evaluator, checker, node->b);
    const Locals first = unassign(evaluator->context, checker, before, LOCAL_UNSET);
    if (!is_always(evaluator, checker, node->a, true))
        check_node(evaluator, checker, node->c);
    for (int i = 0; i < first.count; i++)
        assign(evaluator->context, checker, first.items[i]);
}

/* Only an unrolled loop hands new names on to its next turn, and to what follows it. */
static void check_loop(Evaluator *evaluator, Checker *checker, const Node *node) {
    const Node *source = node->kind == NODE_FOR ? node->a->b : node->a;
    check_node(evaluator, checker, source);
    const bool is_run_time = node->kind == NODE_WHILE || (source->kind == NODE_CALL && is_path(checker, source->a) &&
                                                          !strcmp(syntax_last_name(source->a), "range"));
    const int before = checker->assigned.count;
    assign_bound(evaluator->context, checker, is_run_time ? &(Node){node->kind, .a = node->a} : node);
    check_node(evaluator, checker, node->b);
    if (is_run_time)
        unassign(evaluator->context, checker, before, LOCAL_LEFT_BEHIND);
    check_node(evaluator, checker, node->c);
}

static void check_parts(Evaluator *evaluator, Checker *checker, const Node *node) {
    const bool is_logical = node->kind == NODE_AND || node->kind == NODE_OR;
    check_node(evaluator, checker, node->a);
    for (int i = 0; i < node->items.count; i++)
        check_node(evaluator, checker, node->items.items[i]);
    if (!is_logical || !is_always(evaluator, checker, node->a, node->kind == NODE_OR))
        check_node(evaluator, checker, node->b);
    check_node(evaluator, checker, node->c);
}

static void check_kind(Evaluator *evaluator, Checker *checker, const Node *node) {
    Names inner = {0};
    switch (node->kind) {
    case NODE_NAME: check_local(evaluator, checker, node); break;
    case NODE_IF:
    case NODE_CONDITIONAL: check_branches(evaluator, checker, node); break;
    case NODE_FOR:
    case NODE_WHILE: check_loop(evaluator, checker, node); break;
    case NODE_ASSIGN:
    case NODE_ANNOTATED:
    case NODE_WALRUS:
    case NODE_IMPORT:
    case NODE_IMPORT_FROM:
        check_node(evaluator, checker, node->b);
        assign_bound(evaluator->context, checker, node);
        break;
    case NODE_FUNCTION:
    case NODE_CLASS:
    case NODE_LAMBDA:
        assign_bound(evaluator->context, checker, node);
        checker->deferred++;
        check_parts(evaluator, checker, node);
        checker->deferred--;
        break;
    case NODE_COMPREHENSION: find_locals(evaluator->context, node, &inner); /* fall through */
    case NODE_WITH:
    case NODE_MATCH:
    case NODE_GLOBAL:
    case NODE_NONLOCAL:
        syntax_bound_names(evaluator->context, node, &inner);
        assign_names(evaluator->context, checker, inner); /* fall through */
    default: check_parts(evaluator, checker, node); break;
    }
    if (node->kind == NODE_AUGMENTED) /* of a global */
        assign_bound(evaluator->context, checker, node);
}

static void check_node(Evaluator *evaluator, Checker *checker, const Node *node) {
    if (!node || node->kind == NODE_PARAMETER)
        return;
    evaluator->where = node->where;
    if (is_path(checker, node)) {
        const Object *value = evaluate(evaluator, node);
        if (value->kind == OBJECT_JIT && !module_in_library(value->closure->module))
            check_closure(evaluator, checker->tour, value);
        return;
    }
    check_construct(evaluator, checker, node);
    evaluator_descend(evaluator);
    check_kind(evaluator, checker, node);
    evaluator->depth--;
}

static void check_body(Evaluator *evaluator, void *data) {
    Checker *checker = data;
    check_node(evaluator, checker, checker->function->a);
}

static void add_locals(Context *context, Checker *checker, Names names) {
    for (int i = 0; i < names.count; i++)
        *map_slot(context, &checker->locals, (const void *)&names.items[i], sizeof *names.items) = NEW(context, Local);
}

static void check_closure(Evaluator *evaluator, Tour *tour, const Object *function) {
    Context *context = evaluator->context;
    const Closure *closure = function->closure;
    void **slot = map_slot(context, &tour->visited, (const void *)&closure, sizeof closure);
    if (*slot)
        return;
    *slot = (void *)closure;
    Checker checker = {tour, .function = closure->node};
    const Names around = closure->outer == tour->known ? tour->unknown : (Names){0};
    Names own = {0};
    find_locals(context, closure->node, &own);
    add_locals(context, &checker, own);
    add_locals(context, &checker, around);
    assign_names(context, &checker, around);
    for (int i = 0; i < closure->node->items.count; i++)
        assign(context, &checker, local_named(&checker, closure->node->items.items[i]->name));
    Frame frame = {.module = closure->module, .scope = &(Scope){.outer = closure->outer}, .statement = -1, .jit = true};
    execute_in(evaluator, &frame, check_body, &checker);
}

void check_function(Evaluator *evaluator, const Object *function) {
    check_closure(evaluator, &(Tour){.known = NULL}, function);
}

/* As the definition would give it in the present frame, but with no decorator or default evaluated. */
static Object *sketch(Evaluator *evaluator, const Node *node) {
    Object *function = object_new(evaluator, OBJECT_JIT);
    function->closure = NEW(evaluator->context, Closure);
    *function->closure = (Closure){node, evaluator->frame->module, evaluator->frame->scope,
                                   .defaults = NEW_ARRAY(evaluator->context, Object *, node->items.count)};
    for (int i = 0; i < node->items.count; i++)
        function->closure->defaults[i] = node->items.items[i]->b ? evaluator->none : NULL;
    return function;
}

/* Binds what the statements import, and the jit functions that they define. */
static void bind_known(Evaluator *evaluator, const Node *node) {
    if (!node || node->kind < NODE_BLOCK || node->kind == NODE_CLASS)
        return;
    if (node->kind == NODE_IMPORT || node->kind == NODE_IMPORT_FROM) {
        evaluator_attempt(evaluator, execute_node, (void *)node);
    } else if (node->kind == NODE_FUNCTION) {
        if (syntax_decorator(node, "jit"))
            scope_set(evaluator, evaluator->frame->scope, node->name, sketch(evaluator, node));
    } else {
        for (int i = 0; i < node->items.count; i++)
            bind_known(evaluator, node->items.items[i]);
        bind_known(evaluator, node->a);
        bind_known(evaluator, node->b);
        bind_known(evaluator, node->c);
    }
}

static void enter(Evaluator *evaluator, const FoundKernel *around, Names *variables) {
    if (!around)
        return;
    enter(evaluator, around->around, variables);
    if (around->node->kind != NODE_FUNCTION)
        return;
    for (int i = 0; i < around->node->items.count; i++)
        VEC_PUSH(evaluator->context, variables, around->node->items.items[i]->name);
    syntax_bound_names(evaluator->context, around->node->a, variables);
    bind_known(evaluator, around->node->a);
}

static void check_inside(Evaluator *evaluator, void *data) {
    const FoundKernel *kernel = data;
    Tour tour = {.known = evaluator->frame->scope};
    Names variables = {0};
    enter(evaluator, kernel->around, &variables);
    for (int i = 0; i < variables.count; i++)
        if (!scope_find(tour.known, variables.items[i]))
            VEC_PUSH(evaluator->context, &tour.unknown, variables.items[i]);
    check_closure(evaluator, &tour, sketch(evaluator, kernel->node));
}

void check_nested(Evaluator *evaluator, Module *module, const FoundKernel *kernel) {
    Frame frame = {.module = module, .scope = NEW(evaluator->context, Scope), .statement = -1};
    execute_in(evaluator, &frame, check_inside, (void *)kernel);
}
