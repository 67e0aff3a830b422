/* Finds a module's kernels from its syntax, wherever they are defined. */
#include "frontend/check.h"

#include "frontend/modules.h"

#include <string.h>

typedef struct {
    Context *context;
    Map called, subscripted; /* by name */
    Map wrappings;           /* from `f` to the node `jit(f)` */
    FoundKernels functions;
} Survey;

static void note_name(Survey *survey, Map *names, const char *name, const Node *node) {
    *map_slot(survey->context, names, (const void *)&name, sizeof name) = (void *)node;
}

static const Node *noted(const Map *names, const char *name) {
    return map_find(names, (const void *)&name, sizeof name);
}

/* `around` is the innermost function or class. */
static void survey_node(Survey *survey, const Node *node, const FoundKernel *around) {
    if (!node)
        return;
    if (node->kind == NODE_SUBSCRIPT)
        note_name(survey, &survey->subscripted, syntax_last_name(node->a), node);
    if (node->kind == NODE_CALL && node->a->kind == NODE_NAME)
        note_name(survey, &survey->called, node->a->name, node);
    if (node->kind == NODE_CALL && node->items.count && !strcmp(syntax_last_name(node->a), "jit"))
        note_name(survey, &survey->wrappings, syntax_last_name(node->items.items[0]), node);
    if (node->kind == NODE_FUNCTION || node->kind == NODE_CLASS) {
        const char *name = around ? context_format(survey->context, "%s.%s", around->name, node->name) : node->name;
        const FoundKernel found = {node, name, around};
        if (node->kind == NODE_FUNCTION)
            VEC_PUSH(survey->context, &survey->functions, found);
        around = context_copy(survey->context, &found, sizeof found);
    }
    for (int i = 0; i < node->items.count; i++)
        survey_node(survey, node->items.items[i], around);
    survey_node(survey, node->a, around);
    survey_node(survey, node->b, around);
    survey_node(survey, node->c, around);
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
static bool is_foreign(Evaluator *evaluator, Module *module, const FoundKernel *function, const Node *decorator) {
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
    return function->around && !binders.count;
}

static bool is_method(const FoundKernel *function) {
    const Node *first = function->node->items.count ? function->node->items.items[0] : NULL;
    return function->around && first && (!strcmp(first->name, "self") || !strcmp(first->name, "cls"));
}

FoundKernels check_find_kernels(Evaluator *evaluator, Module *module) {
    Survey survey = {.context = evaluator->context};
    survey_node(&survey, module_syntax(module), NULL);
    FoundKernels kernels = {0};
    for (int i = 0; i < survey.functions.count; i++) {
        const FoundKernel *function = &survey.functions.items[i];
        const char *name = function->node->name;
        const Node *jit = syntax_decorator(function->node, "jit");
        jit = jit ? jit : noted(&survey.wrappings, name);
        if (!jit || is_method(function) || is_foreign(evaluator, module, function, jit))
            continue;
        if (noted(&survey.subscripted, name) || (!returns_value(function->node->a) && !noted(&survey.called, name)))
            VEC_PUSH(evaluator->context, &kernels, *function);
    }
    return kernels;
}
