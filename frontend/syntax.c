/* Questions about syntax trees. */
#include "frontend/syntax.h"

#include <string.h>

const OperatorInfo syntax_operators[OPERATOR_COUNT] = {
#define X(name, text, precedence, method) {text, precedence, method},
    OPERATORS(X)
#undef X
};

const char *syntax_intern(Context *context, Map *names, const char *bytes, size_t length) {
    void **slot = map_slot(context, names, bytes, length);
    if (!*slot)
        *slot = context_copy(context, bytes, length);
    return *slot;
}

bool syntax_names_hold(const Names *names, const char *name) {
    for (int i = 0; i < names->count; i++)
        if (names->items[i] == name)
            return true;
    return false;
}

static void add_targets(Context *context, const Node *target, Names *names) {
    if (!target)
        return;
    if (target->kind == NODE_NAME)
        VEC_PUSH(context, names, target->name);
    else if (target->kind == NODE_STAR)
        add_targets(context, target->a, names);
    else if (target->kind == NODE_TUPLE || target->kind == NODE_LIST)
        for (int i = 0; i < target->items.count; i++)
            add_targets(context, target->items.items[i], names);
}

static void add_bound(Context *context, const Node *statement, Names *names) {
    if (!statement)
        return;
    switch (statement->kind) {
    case NODE_LAMBDA: return;
    case NODE_FUNCTION:
    case NODE_CLASS: VEC_PUSH(context, names, statement->name); return;
    case NODE_IMPORT: add_targets(context, statement->a ? statement->a : statement->items.items[0], names); return;
    case NODE_FOR: add_targets(context, statement->a->a, names); break;
    case NODE_ASSIGN:
        for (int i = 0; i < statement->items.count; i++)
            add_targets(context, statement->items.items[i], names);
        break;
    case NODE_ANNOTATED:
    case NODE_AUGMENTED:
    case NODE_WALRUS:
    case NODE_DELETE:
    case NODE_IMPORT_FROM:
    case NODE_WITH:
    case NODE_HANDLER:
    case NODE_CASE: add_targets(context, statement->a, names); break;
    default: break;
    }
    add_bound(context, statement->a, names);
    add_bound(context, statement->b, names);
    add_bound(context, statement->c, names);
    for (int i = 0; i < statement->items.count; i++)
        add_bound(context, statement->items.items[i], names);
}

void syntax_bound_names(Context *context, const Node *statement, Names *names) {
    enum { FEW = 64 };
    add_bound(context, statement, names);
    Names distinct = {names->items, 0, names->capacity};
    Map seen = {0};
    for (int i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (names->count > FEW)
            map_slot(context, &seen, (const void *)&name, sizeof name);
        if (names->count > FEW ? seen.count > (size_t)distinct.count : !syntax_names_hold(&distinct, name))
            distinct.items[distinct.count++] = name;
    }
    *names = distinct;
}

bool syntax_contains(const Node *statement, NodeKind kind) {
    if (!statement || statement->kind == kind)
        return statement != NULL;
    if (statement->kind == NODE_FUNCTION || statement->kind == NODE_CLASS || statement->kind == NODE_LAMBDA)
        return false;
    if ((statement->kind == NODE_FOR || statement->kind == NODE_WHILE) && (kind == NODE_BREAK || kind == NODE_CONTINUE))
        return syntax_contains(statement->c, kind);
    for (int i = 0; i < statement->items.count; i++)
        if (syntax_contains(statement->items.items[i], kind))
            return true;
    return syntax_contains(statement->a, kind) || syntax_contains(statement->b, kind) ||
           syntax_contains(statement->c, kind);
}

const char *syntax_last_name(const Node *node) {
    if (node && node->kind == NODE_STRING) {
        const char *dot = strrchr(node->name, '.');
        return dot ? dot + 1 : node->name;
    }
    return node && (node->kind == NODE_NAME || node->kind == NODE_ATTRIBUTE) ? node->name : "";
}

bool syntax_defines(const Node *node, const char *name) {
    if (!node || (node->kind == NODE_FUNCTION && node->name == name))
        return node != NULL;
    for (int i = 0; i < node->items.count; i++)
        if (syntax_defines(node->items.items[i], name))
            return true;
    return syntax_defines(node->a, name) || syntax_defines(node->b, name) || syntax_defines(node->c, name);
}

const Node *syntax_decorator(const Node *definition, const char *name) {
    for (int i = 0; definition->b && i < definition->b->items.count; i++) {
        const Node *decorator = definition->b->items.items[i];
        if (!strcmp(syntax_last_name(decorator->kind == NODE_CALL ? decorator->a : decorator), name))
            return decorator;
    }
    return NULL;
}
