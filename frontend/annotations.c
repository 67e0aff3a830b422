#include "frontend/annotations.h"

#include <string.h>

/* A string that starts like "fp32[": a word that ends in digits, or "bool". A misspelt type is then an error. */
static bool is_array(const Node *annotation) {
    if (!annotation || annotation->kind != NODE_STRING || !strchr(annotation->name, '['))
        return false;
    const char *text = annotation->name + strspn(annotation->name, " ");
    const char *after_letters = text + strspn(text, "abcdefghijklmnopqrstuvwxyz");
    return (after_letters > text && *after_letters >= '0' && *after_letters <= '9') || !strncmp(text, "bool", 4);
}

static bool is_subscript_of(const Node *annotation, const char *name) {
    return annotation->kind == NODE_SUBSCRIPT && !strcmp(syntax_last_name(annotation->a), name);
}

/* The X of `Optional[X]` or `X | None`, or NULL. */
static const Node *optional_part(const Node *annotation) {
    if (is_subscript_of(annotation, "Optional"))
        return annotation->b;
    if (annotation->kind != NODE_BINARY || annotation->variant != OPERATOR_OR)
        return NULL;
    return annotation->b->kind == NODE_NONE ? annotation->a : annotation->a->kind == NODE_NONE ? annotation->b : NULL;
}

static Object *pair(Evaluator *evaluator, const char *head, Object *payload) {
    return object_sequence(evaluator, OBJECT_TUPLE, OBJECTS(object_string(evaluator, head), payload));
}

Object *annotation_read(Evaluator *evaluator, const Closure *function, const Node *annotation) {
    if (!annotation)
        return evaluator->none;
    if (is_array(annotation))
        return pair(evaluator, "array", object_string(evaluator, annotation->name));
    if (optional_part(annotation))
        return pair(evaluator, "optional", annotation_read(evaluator, function, optional_part(annotation)));
    if (!is_subscript_of(annotation, "Literal"))
        return pair(evaluator, "name", object_string(evaluator, syntax_last_name(annotation)));
    Object *values = evaluate_in(evaluator, function->module, &(Scope){.outer = function->outer}, annotation->b);
    return pair(evaluator, "literal",
                values->kind == OBJECT_TUPLE ? values : object_sequence(evaluator, OBJECT_TUPLE, 1, &values));
}

static bool is_scalar(const Node *annotation) {
    const char *name = syntax_last_name(annotation);
    return !strcmp(name, "int") || !strcmp(name, "float") || !strcmp(name, "bool") ||
           (annotation && is_subscript_of(annotation, "Literal"));
}

static bool launches(const Node *node) {
    if (!node || (node->kind == NODE_CALL && node->a->kind == NODE_SUBSCRIPT))
        return node != NULL;
    for (int i = 0; i < node->items.count; i++)
        if (launches(node->items.items[i]))
            return true;
    return launches(node->a) || launches(node->b) || launches(node->c);
}

bool annotation_marks_launcher(const Node *statement) {
    if (statement->kind != NODE_FUNCTION || *statement->name == '_' || syntax_decorator(statement, "jit"))
        return false;
    bool all_scalar = statement->items.count > 0;
    for (int i = 0; i < statement->items.count; i++) {
        if (is_array(statement->items.items[i]->a))
            return true;
        all_scalar &= is_scalar(statement->items.items[i]->a);
    }
    return all_scalar && launches(statement->a);
}
