/* Evaluates expressions. */
#include "frontend/control.h"
#include "frontend/host.h"
#include "frontend/modules.h"
#include "frontend/tensor.h"

#include <string.h>

static Object *remember(const Node *node, Object *object) {
    return ((Node *)node)->memo = object;
}

static Object *find_name(Evaluator *evaluator, const Node *node) {
    const char *name = node->name;
    for (const Scope *scope = evaluator->frame->scope; scope; scope = scope->outer) {
        Object *object = scope_get(scope, name);
        if (object && object->kind != OBJECT_DECLARATION)
            return object;
        if (object && object->integer)
            break;
    }
    if (node->memo)
        return node->memo;
    Object *object = module_global(evaluator, evaluator->frame->module, name);
    if (!object && (!strcmp(name, "__name__") || !strcmp(name, "__file__")))
        return module_attribute(evaluator, evaluator->frame->module, name);
    if (!object)
        object = module_builtin(evaluator, name);
    /* The library's globals never change. */
    return evaluator->frame->in_library ? remember(node, object) : object;
}

static Object *evaluate_name(Evaluator *evaluator, const Node *node) {
    const char *name = node->name;
    Object *object = find_name(evaluator, node);
    if (!object)
        evaluator_raise(evaluator, "NameError", "the name '%s' is not defined", name);
    if (object->kind == OBJECT_POISON)
        evaluator_refuse(evaluator, "'%s' cannot be read here: %s", name, object->text);
    return object;
}

static Object *evaluate_format(Evaluator *evaluator, const Node *node) {
    Object **pieces = NEW_ARRAY(evaluator->context, Object *, node->items.count);
    for (int i = 0; i < node->items.count; i++)
        pieces[i] = evaluate(evaluator, node->items.items[i]);
    return object_concatenate(evaluator, node->items.count, pieces);
}

static Object *evaluate_field(Evaluator *evaluator, const Node *node) {
    Object *value = evaluate(evaluator, node->a);
    if (node->variant)
        value = object_show(evaluator, value, node->variant != 's');
    return node->b ? object_format(evaluator, value, evaluate(evaluator, node->b)->text)
                   : object_show(evaluator, value, false);
}

/* In a kernel a list is a tuple. */
static Object *new_collection(Evaluator *evaluator, NodeKind kind) {
    if (kind == NODE_DICT || kind == NODE_SET)
        return object_new(evaluator, kind == NODE_DICT ? OBJECT_DICT : OBJECT_SET);
    return object_new(evaluator, kind == NODE_LIST && !evaluator->frame->jit ? OBJECT_LIST : OBJECT_TUPLE);
}

static Object *evaluate_mapping(Evaluator *evaluator, const Node *node) {
    Object *mapping = evaluate(evaluator, node);
    if (mapping->kind != OBJECT_DICT)
        evaluator_raise(evaluator, "TypeError", "'**' needs a dict, not %s", object_describe(evaluator, mapping));
    return mapping;
}

static void add_item(Evaluator *evaluator, Object *collection, const Node *item) {
    if (item->kind == NODE_PAIR) {
        Object *key = evaluate(evaluator, item->a);
        collection_set(evaluator, collection, key, evaluate(evaluator, item->b));
    } else if (item->kind == NODE_DOUBLE_STAR) {
        const Objects pairs = evaluate_mapping(evaluator, item->a)->items;
        for (int i = 0; i < pairs.count; i += 2)
            collection_set(evaluator, collection, pairs.items[i], pairs.items[i + 1]);
    } else if (item->kind == NODE_STAR) {
        const Objects items = collection_items(evaluator, evaluate(evaluator, item->a));
        for (int i = 0; i < items.count; i++)
            collection_add(evaluator, collection, items.items[i]);
    } else {
        collection_add(evaluator, collection, evaluate(evaluator, item));
    }
}

static Object *evaluate_display(Evaluator *evaluator, const Node *node) {
    Object *collection = new_collection(evaluator, node->kind);
    collection->items = (Objects){NEW_ARRAY(evaluator->context, Object *, node->items.count), 0, node->items.count};
    for (int i = 0; i < node->items.count; i++)
        add_item(evaluator, collection, node->items.items[i]);
    return collection;
}

static void run_clauses(Evaluator *evaluator, const Node *node, int first, Object *collection) {
    for (; first < node->items.count && node->items.items[first]->kind != NODE_CLAUSE; first++)
        if (!operate_truth(evaluator, evaluate(evaluator, node->items.items[first])))
            return;
    if (first == node->items.count) {
        add_item(evaluator, collection, node->a);
        return;
    }
    evaluator_descend(evaluator);
    const Objects items = collection_items(evaluator, evaluate(evaluator, node->items.items[first]->b));
    for (int i = 0; i < items.count; i++) {
        execute_assignment(evaluator, node->items.items[first]->a, items.items[i]);
        run_clauses(evaluator, node, first + 1, collection);
    }
    evaluator->depth--;
}

static void run_comprehension(Evaluator *evaluator, void *data) {
    const Node *node = data;
    evaluator->frame->exit.result = new_collection(evaluator, (NodeKind)node->variant);
    run_clauses(evaluator, node, 0, evaluator->frame->exit.result);
}

/* A generator expression is evaluated at once, as a list. */
static Object *evaluate_comprehension(Evaluator *evaluator, const Node *node) {
    Scope *scope = scope_open(evaluator, evaluator->frame->scope);
    Frame frame = {.module = evaluator->frame->module, .scope = scope, .statement = -1, .jit = evaluator->frame->jit};
    execute_in(evaluator, &frame, run_comprehension, (void *)node);
    scope_release(evaluator, scope);
    return frame.exit.result;
}

static Object *evaluate_chain(Evaluator *evaluator, const Node *node) {
    Object *left = evaluate(evaluator, node->items.items[0]->a);
    Object *result = NULL;
    for (int i = 0; i < node->items.count; i++) {
        if (result && result->kind != OBJECT_TENSOR && !operate_truth(evaluator, result))
            return object_bool(evaluator, false);
        Object *right = evaluate(evaluator, node->items.items[i]->b);
        Object *link = operate(evaluator, (Operator)node->items.items[i]->variant, left, right);
        result = result && result->kind == OBJECT_TENSOR ? operate(evaluator, OPERATOR_AND, result, link) : link;
        left = right;
    }
    return result;
}

/* Tensors combine per element, with no short circuit. A constant either settles the outcome or drops out. */
static Object *evaluate_logical(Evaluator *evaluator, const Node *node) {
    const bool settling = node->kind == NODE_OR;
    Object *a = evaluate(evaluator, node->a);
    if (a->kind != OBJECT_TENSOR) {
        if (operate_truth(evaluator, a) != settling)
            return evaluate(evaluator, node->b);
        return a->kind == OBJECT_NUMBER && a->value->type.element == ELEMENT_I1 ? object_bool(evaluator, settling) : a;
    }
    Object *b = evaluate(evaluator, node->b);
    if (b->kind != OBJECT_TENSOR)
        return operate_truth(evaluator, b) == settling ? b : a;
    tensor_check_logical(evaluator, a, settling ? "or" : "and");
    tensor_check_logical(evaluator, b, settling ? "or" : "and");
    return operate(evaluator, settling ? OPERATOR_OR : OPERATOR_AND, a, b);
}

static Object *evaluate_conditional(Evaluator *evaluator, const Node *node) {
    Object *condition = evaluate(evaluator, node->a);
    if (condition->kind == OBJECT_TENSOR && evaluator->frame->jit)
        return control_choose(evaluator, condition, node->b, node->c);
    return evaluate(evaluator, operate_truth(evaluator, condition) ? node->b : node->c);
}

static Object *evaluate_attribute(Evaluator *evaluator, const Node *node) {
    Object *owner = evaluate(evaluator, node->a);
    if (owner != node->a->memo || owner->kind != OBJECT_MODULE || !module_in_library(owner->module))
        return attribute_get(evaluator, owner, node->name);
    return node->memo ? node->memo : remember(node, attribute_get(evaluator, owner, node->name));
}

static Object *evaluate_slice(Evaluator *evaluator, const Node *node) {
    const Node *const parts[] = {node->a, node->b, node->c};
    Object *slice = object_new(evaluator, OBJECT_SLICE);
    for (int i = 0; i < COUNT_OF(parts); i++)
        object_append(evaluator, slice, parts[i] ? evaluate(evaluator, parts[i]) : evaluator->none);
    return slice;
}

static void add_named(Evaluator *evaluator, Arguments *arguments, const char *name, Object *value) {
    if (scope_find(&(Scope){.bindings = arguments->named}, name))
        evaluator_raise(evaluator, "TypeError", "the argument '%s' is given twice", name);
    VEC_PUSH(evaluator->context, &arguments->named, (Binding){name, value});
}

static void add_argument(Evaluator *evaluator, Arguments *arguments, const Node *item) {
    if (item->kind == NODE_KEYWORD) {
        add_named(evaluator, arguments, item->name, evaluate(evaluator, item->a));
    } else if (item->kind == NODE_DOUBLE_STAR) {
        const Objects pairs = evaluate_mapping(evaluator, item->a)->items;
        for (int i = 0; i < pairs.count; i += 2) {
            if (pairs.items[i]->kind != OBJECT_STRING)
                evaluator_raise(evaluator, "TypeError", "an argument's name is a string, not %s",
                                object_describe(evaluator, pairs.items[i]));
            add_named(evaluator, arguments, evaluator_name(evaluator, pairs.items[i]->text), pairs.items[i + 1]);
        }
    } else if (item->kind == NODE_STAR) {
        const Objects items = collection_items(evaluator, evaluate(evaluator, item->a));
        for (int i = 0; i < items.count; i++)
            VEC_PUSH(evaluator->context, &arguments->positional, items.items[i]);
    } else {
        Object *value = evaluate(evaluator, item);
        VEC_PUSH(evaluator->context, &arguments->positional, value);
    }
}

Object *evaluate_call(Evaluator *evaluator, Object *callee, const Node *node) {
    Object *room[8];
    Arguments arguments = {.positional = {room, 0, COUNT_OF(room)}};
    for (int i = 0; i < node->items.count; i++)
        add_argument(evaluator, &arguments, node->items.items[i]);
    return call(evaluator, callee, &arguments);
}

static Object *evaluate_yield(Evaluator *evaluator, const Node *node) {
    const Consumer *consumer = evaluator->frame->consumer;
    if (!consumer)
        evaluator_refuse(evaluator, "'yield' belongs in a plain function");
    consumer->receive(evaluator, node->a ? evaluate(evaluator, node->a) : evaluator->none, consumer->data);
    return evaluator->none;
}

Object *evaluate_closure(Evaluator *evaluator, const Node *node) {
    Closure *closure = NEW(evaluator->context, Closure);
    closure->node = node;
    closure->module = evaluator->frame->module;
    /* A top-level statement's own bindings are globals, which later statements may replace. */
    closure->outer = evaluator->frame->statement >= 0 ? NULL
                     : evaluator->frame->is_class     ? evaluator->frame->scope->outer
                                                      : evaluator->frame->scope;
    scope_capture(closure->outer);
    closure->defaults = NEW_ARRAY(evaluator->context, Object *, node->items.count);
    for (int i = 0; i < node->items.count; i++)
        if (node->items.items[i]->b)
            closure->defaults[i] = evaluate(evaluator, node->items.items[i]->b);
    Object *function = object_new(evaluator, OBJECT_FUNCTION);
    function->closure = closure;
    return function;
}

static Object *evaluate_kind(Evaluator *evaluator, const Node *node) {
    switch (node->kind) {
    case NODE_NAME: return evaluate_name(evaluator, node);
    case NODE_INTEGER: return object_int(evaluator, node->integer);
    case NODE_FLOAT: return object_float(evaluator, node->real);
    case NODE_STRING: return node->memo ? node->memo : remember(node, object_text(evaluator, node->name, node->length));
    case NODE_NONE: return evaluator->none;
    case NODE_TRUE:
    case NODE_FALSE: return object_bool(evaluator, node->kind == NODE_TRUE);
    case NODE_ELLIPSIS: return object_new(evaluator, OBJECT_ELLIPSIS);
    case NODE_FORMAT: return evaluate_format(evaluator, node);
    case NODE_FIELD: return evaluate_field(evaluator, node);
    case NODE_TUPLE:
    case NODE_LIST:
    case NODE_SET:
    case NODE_DICT: return evaluate_display(evaluator, node);
    case NODE_COMPREHENSION: return evaluate_comprehension(evaluator, node);
    case NODE_UNARY: return operate_unary(evaluator, node->variant, evaluate(evaluator, node->a));
    case NODE_BINARY: {
        Object *a = evaluate(evaluator, node->a);
        return operate(evaluator, (Operator)node->variant, a, evaluate(evaluator, node->b));
    }
    case NODE_CHAIN: return evaluate_chain(evaluator, node);
    case NODE_AND:
    case NODE_OR: return evaluate_logical(evaluator, node);
    case NODE_NOT: return operate_not(evaluator, evaluate(evaluator, node->a));
    case NODE_CONDITIONAL: return evaluate_conditional(evaluator, node);
    case NODE_WALRUS: {
        Object *value = evaluate(evaluator, node->b);
        execute_assignment(evaluator, node->a, value);
        return value;
    }
    case NODE_ATTRIBUTE: return evaluate_attribute(evaluator, node);
    case NODE_SUBSCRIPT: {
        Object *collection = evaluate(evaluator, node->a);
        return collection_get(evaluator, collection, evaluate(evaluator, node->b));
    }
    case NODE_SLICE: return evaluate_slice(evaluator, node);
    case NODE_CALL: return evaluate_call(evaluator, evaluate(evaluator, node->a), node);
    case NODE_YIELD: return evaluate_yield(evaluator, node);
    case NODE_LAMBDA: return evaluate_closure(evaluator, node);
    case NODE_UNSUPPORTED: evaluator_refuse(evaluator, "%s cannot be compiled", node->name);
    default: evaluator_refuse(evaluator, "a starred value belongs in a tuple, a list or a call");
    }
}

Object *evaluate(Evaluator *evaluator, const Node *node) {
    const Location outer = evaluator->where;
    if (!evaluator->frame->in_library)
        evaluator->where = node->where;
    evaluator_descend(evaluator);
    Object *result = evaluate_kind(evaluator, node);
    if (result->kind == OBJECT_POISON)
        evaluator_refuse(evaluator, "the result of this call cannot be used: %s", result->text);
    evaluator->depth--;
    evaluator->where = outer;
    return result;
}

static void floor_divisions(Node *node) {
    if (!node)
        return;
    if (node->kind == NODE_BINARY && node->variant == OPERATOR_DIVIDE)
        node->variant = OPERATOR_FLOOR_DIVIDE;
    for (int i = 0; i < node->items.count; i++)
        floor_divisions(node->items.items[i]);
    floor_divisions(node->a);
    floor_divisions(node->b);
    floor_divisions(node->c);
}

static void run_expression(Evaluator *evaluator, void *data) {
    evaluator->frame->exit.result = evaluate(evaluator, data);
}

Object *evaluate_in(Evaluator *evaluator, Module *module, Scope *scope, const Node *node) {
    Frame frame = {.module = module, .scope = scope, .statement = -1};
    execute_in(evaluator, &frame, run_expression, (void *)node);
    return frame.exit.result;
}

Object *evaluate_text(Evaluator *evaluator, const char *origin, const char *text, Scope *scope, bool integer_division) {
    Source *source = NEW(evaluator->context, Source);
    *source = (Source){origin, text, strlen(text)};
    Node *node = syntax_parse_expression(evaluator->context, &evaluator->names, source);
    if (integer_division)
        floor_divisions(node);
    return evaluate_in(evaluator, modules_main(evaluator), scope, node);
}
