/* What does not depend on a function's parameters is evaluated, as compiling it would. The rest is unknown, so both
 * sides of a branch on it are visited, and a call with it is only matched with the callee's parameters. */
#include "frontend/check.h"

#include "frontend/modules.h"

#include <string.h>

typedef struct {
    Names called, subscripted;
    Nodes functions, wrappings; /* the latter as in `jit(f)` */
} Survey;

static void survey(Context *context, const Node *node, bool in_function, Survey *found) {
    if (!node)
        return;
    if (node->kind == NODE_FUNCTION && !in_function)
        VEC_PUSH(context, &found->functions, node);
    if (node->kind == NODE_SUBSCRIPT && node->a->kind == NODE_NAME)
        VEC_PUSH(context, &found->subscripted, node->a->name);
    if (node->kind == NODE_CALL && node->a->kind == NODE_NAME)
        VEC_PUSH(context, &found->called, node->a->name);
    if (node->kind == NODE_CALL && node->items.count && !strcmp(syntax_last_name(node->a), "jit"))
        VEC_PUSH(context, &found->wrappings, node);
    in_function |= node->kind == NODE_FUNCTION || node->kind == NODE_CLASS;
    for (int i = 0; i < node->items.count; i++)
        survey(context, node->items.items[i], in_function, found);
    survey(context, node->a, in_function, found);
    survey(context, node->b, in_function, found);
    survey(context, node->c, in_function, found);
}

static bool returns_value(const Node *node) {
    if (!node || node->kind == NODE_RETURN)
        return node && node->a && node->a->kind != NODE_NONE;
    for (int i = 0; i < node->items.count; i++)
        if (returns_value(node->items.items[i]))
            return true;
    return node->kind != NODE_LAMBDA && (returns_value(node->a) || returns_value(node->b) || returns_value(node->c));
}

/* Other languages have a `jit` too, and it comes from a module that is not built in. */
static bool is_foreign(Evaluator *evaluator, Module *module, const Node *decorator) {
    while (decorator->kind == NODE_CALL || decorator->kind == NODE_ATTRIBUTE)
        decorator = decorator->a;
    if (decorator->kind != NODE_NAME || !strcmp(decorator->name, "triton"))
        return false;
    const Nodes binders = module_binders(evaluator, module, decorator->name);
    for (int i = 0; i < binders.count; i++) {
        const Node *import = binders.items[i];
        if (import->kind == NODE_IMPORT || (import->kind == NODE_IMPORT_FROM && import->a)) {
            const char *member;
            const Module *origin = module_import_origin(evaluator, module, import, &member);
            return !origin || (!module_in_library(origin) && import->kind == NODE_IMPORT);
        }
    }
    return false;
}

Nodes check_find_kernels(Evaluator *evaluator, Module *module) {
    Context *context = evaluator->context;
    Survey found = {0};
    survey(context, module_syntax(module), false, &found);
    Nodes kernels = {0};
    for (int i = 0; i < found.functions.count; i++) {
        const Node *function = found.functions.items[i];
        const char *name = function->name;
        const Node *jit = syntax_decorator(function, "jit");
        for (int j = 0; !jit && j < found.wrappings.count; j++)
            if (syntax_last_name(found.wrappings.items[j]->items.items[0]) == name)
                jit = found.wrappings.items[j];
        const bool is_jit = jit && !is_foreign(evaluator, module, jit);
        const bool is_helper = returns_value(function->a) || syntax_names_hold(&found.called, name);
        if (is_jit && (!is_helper || syntax_names_hold(&found.subscripted, name)))
            VEC_PUSH(context, &kernels, function);
    }
    return kernels;
}

typedef struct {
    Map *visited; /* closures */
    const Node *function;
    Names locals;
} Checker;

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
        return !node || !syntax_names_hold(&checker->locals, node->name);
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

static void check_closure(Evaluator *evaluator, Map *visited, const Object *function);

static void check_call(Evaluator *evaluator, const Node *node, Object *callee) {
    if (callee->kind != OBJECT_FUNCTION && callee->kind != OBJECT_JIT) {
        call_library(evaluator, "tilec.checks", "check_callee", OBJECTS(callee));
        return;
    }
    Arguments arguments = {0};
    for (int i = 0; i < node->items.count; i++) {
        const Node *item = node->items.items[i];
        if (item->kind == NODE_STAR || item->kind == NODE_DOUBLE_STAR)
            return;
        if (item->kind == NODE_KEYWORD)
            VEC_PUSH(evaluator->context, &arguments.named, (Binding){item->name, evaluator->none});
        else
            VEC_PUSH(evaluator->context, &arguments.positional, evaluator->none);
    }
    scope_release(evaluator, call_bind(evaluator, callee->closure, &arguments));
}

static void check_global(Evaluator *evaluator, const Checker *checker, Object *value) {
    if (value->kind == OBJECT_JIT && !module_in_library(value->closure->module))
        check_closure(evaluator, checker->visited, value);
}

static void check_method(Evaluator *evaluator, const Checker *checker, const Node *attribute) {
    /* A parameter may be an instance of any class. */
    for (int i = 0; attribute->a->kind == NODE_NAME && i < checker->function->items.count; i++)
        if (checker->function->items.items[i]->name == attribute->a->name)
            return;
    if (!syntax_defines(module_syntax(evaluator->frame->module), attribute->name))
        call_library(evaluator, "tilec.checks", "check_method", OBJECTS(object_string(evaluator, attribute->name)));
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
        if (is_path(checker, node->a)) {
            Object *callee = evaluate(evaluator, node->a);
            call_library(evaluator, "tilec.checks", "check_available", OBJECTS(callee));
            check_call(evaluator, node, callee);
        } else if (node->a->kind == NODE_ATTRIBUTE) {
            check_method(evaluator, checker, node->a);
        }
        break;
    default: break;
    }
}

static void check_node(Evaluator *evaluator, const Checker *checker, const Node *node) {
    if (!node || node->kind == NODE_PARAMETER)
        return;
    evaluator->where = node->where;
    if (is_path(checker, node)) {
        check_global(evaluator, checker, evaluate(evaluator, node));
        return;
    }
    check_construct(evaluator, checker, node);
    evaluator_descend(evaluator);
    const bool branches = node->kind == NODE_IF || node->kind == NODE_CONDITIONAL;
    const bool skips_b = branches || node->kind == NODE_AND ? is_always(evaluator, checker, node->a, false)
                         : node->kind == NODE_OR            ? is_always(evaluator, checker, node->a, true)
                                                            : false;
    const bool skips_c = node->kind == NODE_ANNOTATED || (branches && is_always(evaluator, checker, node->a, true));
    check_node(evaluator, checker, node->a);
    for (int i = 0; node->kind != NODE_IMPORT && node->kind != NODE_IMPORT_FROM && i < node->items.count; i++)
        check_node(evaluator, checker, node->items.items[i]);
    check_node(evaluator, checker, skips_b ? NULL : node->b);
    check_node(evaluator, checker, skips_c ? NULL : node->c);
    evaluator->depth--;
}

static void check_body(Evaluator *evaluator, void *data) {
    const Checker *checker = data;
    check_node(evaluator, checker, checker->function->a);
}

static void check_closure(Evaluator *evaluator, Map *visited, const Object *function) {
    const Closure *closure = function->closure;
    void **slot = map_slot(evaluator->context, visited, (const void *)&closure, sizeof closure);
    if (*slot)
        return;
    *slot = (void *)closure;
    Checker checker = {visited, closure->node, {0}};
    find_locals(evaluator->context, closure->node, &checker.locals);
    Frame frame = {.module = closure->module, .scope = &(Scope){.outer = closure->outer}, .statement = -1, .jit = true};
    execute_in(evaluator, &frame, check_body, &checker);
}

void check_function(Evaluator *evaluator, const Object *function) {
    check_closure(evaluator, &(Map){0}, function);
}
