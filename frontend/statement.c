/* Runs statements. Where a kernel's condition or bounds are known only at run time, control.h takes over. */
#include "frontend/control.h"
#include "frontend/host.h"
#include "frontend/modules.h"
#include "frontend/tensor.h"

#include <string.h>

void execute_node(Evaluator *evaluator, void *data) {
    if (data)
        execute(evaluator, data);
}

void execute_in(Evaluator *evaluator, Frame *frame, Action action, void *data) {
    Object *no = object_bool(evaluator, false);
    frame->caller = evaluator->frame;
    frame->in_library = module_in_library(frame->module);
    frame->exit = (Exit){no, no, no, NULL};
    evaluator->frame = frame;
    evaluator_descend(evaluator);
    action(evaluator, data);
    evaluator->depth--;
    evaluator->frame = frame->caller;
}

static void assign_name(Evaluator *evaluator, const char *name, Object *value) {
    Scope *scope = evaluator->frame->scope;
    const Object *old = scope_get(scope, name);
    if (old && old->kind == OBJECT_DECLARATION && old->integer) {
        module_assign(evaluator, evaluator->frame->module, name, value);
        return;
    }
    while (scope->outer && old && old->kind == OBJECT_DECLARATION)
        do
            old = scope_get(scope = scope->outer, name);
        while (!old && scope->outer);
    scope_set(evaluator, scope, name, value);
}

static void unpack(Evaluator *evaluator, const Node *target, Object *value) {
    const Objects items = collection_items(evaluator, value);
    int star = -1;
    for (int i = 0; i < target->items.count; i++)
        if (target->items.items[i]->kind == NODE_STAR)
            star = i;
    const int spare = items.count - target->items.count;
    if (star < 0 ? spare != 0 : spare < -1)
        evaluator_raise(evaluator, "ValueError", "%d values cannot be unpacked into %d names", items.count,
                        target->items.count);
    for (int i = 0; i < target->items.count; i++) {
        if (i == star)
            execute_assignment(evaluator, target->items.items[i]->a,
                               object_sequence(evaluator, evaluator->frame->jit ? OBJECT_TUPLE : OBJECT_LIST, spare + 1,
                                               items.items + i));
        else
            execute_assignment(evaluator, target->items.items[i], items.items[i > star ? i + spare : i]);
    }
}

void execute_assignment(Evaluator *evaluator, const Node *target, Object *value) {
    if (target->kind == NODE_NAME) {
        assign_name(evaluator, target->name, value);
    } else if (target->kind == NODE_ATTRIBUTE || target->kind == NODE_SUBSCRIPT) {
        if (evaluator->frame->jit)
            evaluator_refuse(evaluator,
                             "a kernel's values cannot be changed in place; assign a new one, as from tl.where");
        Object *owner = evaluate(evaluator, target->a);
        if (target->kind == NODE_ATTRIBUTE)
            attribute_set(evaluator, owner, target->name, value);
        else
            collection_set(evaluator, owner, evaluate(evaluator, target->b), value);
    } else if (target->kind == NODE_STAR) {
        evaluator_refuse(evaluator, "only one name can have a star, and only in a tuple or a list");
    } else if (value) {
        unpack(evaluator, target, value);
    } else {
        for (int i = 0; i < target->items.count; i++)
            execute_assignment(evaluator, target->items.items[i], NULL);
    }
}

/* In a kernel, plain assignment ends constness. */
static Object *stored(Evaluator *evaluator, Object *value) {
    return evaluator->frame->jit ? tensor_materialise(evaluator, value) : value;
}

static void execute_annotated(Evaluator *evaluator, const Node *node) {
    if (!node->b)
        return;
    Object *value = evaluate(evaluator, node->b);
    execute_assignment(evaluator, node->a,
                       strcmp(syntax_last_name(node->c), "constexpr") ? stored(evaluator, value) : value);
}

static void execute_augmented(Evaluator *evaluator, const Node *node) {
    Object *old = evaluate(evaluator, node->a);
    Object *operand = evaluate(evaluator, node->b);
    if (old->kind == OBJECT_LIST && node->variant == OPERATOR_ADD && !evaluator->frame->jit) {
        const Objects items = collection_items(evaluator, operand);
        for (int i = 0; i < items.count; i++)
            object_append(evaluator, old, items.items[i]);
        return;
    }
    const char *method = syntax_operators[node->variant].method;
    Object *result =
        old->kind == OBJECT_INSTANCE || old->kind == OBJECT_DICT
            ? call_special(evaluator, old, context_format(evaluator->context, "__i%s__", method), OBJECTS(operand))
            : NULL;
    execute_assignment(evaluator, node->a,
                       result ? result : stored(evaluator, operate(evaluator, (Operator)node->variant, old, operand)));
}

typedef struct {
    const Node *block;
    int first;
} Rest;

static void execute_rest(Evaluator *evaluator, void *data) {
    const Rest *rest = data;
    for (int i = rest->first; i < rest->block->items.count; i++) {
        if (!object_is_bool(evaluator->frame->exit.left, false)) {
            control_unless_left(evaluator, execute_rest, &(Rest){rest->block, i});
            return;
        }
        execute(evaluator, rest->block->items.items[i]);
    }
}

static void execute_if(Evaluator *evaluator, const Node *node) {
    Object *condition = evaluate(evaluator, node->a);
    if (condition->kind == OBJECT_TENSOR && evaluator->frame->jit)
        control_if(evaluator, condition, node->b, node->c);
    else
        execute_node(evaluator, operate_truth(evaluator, condition) ? node->b : node->c);
}

typedef struct {
    const Node *loop;
    Object *item;
} Iteration;

static void execute_iteration(Evaluator *evaluator, void *data) {
    const Iteration *iteration = data;
    if (iteration->item)
        execute_assignment(evaluator, iteration->loop->a->a, iteration->item);
    execute(evaluator, iteration->loop->b);
}

/* Returns whether the loop may go on. */
static bool iterate(Evaluator *evaluator, const Node *loop, Object *item) {
    control_unless_left(evaluator, execute_iteration, &(Iteration){loop, item});
    control_end_iteration(evaluator);
    return !object_is_bool(evaluator->frame->exit.left, true);
}

static void execute_loop(Evaluator *evaluator, const Node *node) {
    Object *source = node->kind == NODE_FOR ? evaluate(evaluator, node->a->b) : NULL;
    if (evaluator->frame->jit && (!source || source->kind == OBJECT_RANGE)) {
        control_loop(evaluator, node, source);
    } else if (source) {
        const Objects items = collection_items(evaluator, source);
        if (evaluator->frame->jit && items.count > MAX_UNROLLED)
            evaluator_refuse(evaluator,
                             "this loop would be unrolled %d times, past the limit of %d; use range or tl.range",
                             items.count, MAX_UNROLLED);
        for (int i = 0; i < items.count && iterate(evaluator, node, items.items[i]); i++) {
        }
    } else {
        while (operate_truth(evaluator, evaluate(evaluator, node->a)) && iterate(evaluator, node, NULL)) {
        }
    }
    Exit *exit = &evaluator->frame->exit;
    Object *broke = exit->broke;
    exit->broke = object_bool(evaluator, false);
    exit->left = exit->returned;
    if (node->c && broke->kind == OBJECT_TENSOR)
        control_if(evaluator, broke, NULL, node->c);
    else if (node->c && object_is_bool(broke, false))
        execute(evaluator, node->c);
}

static void leave(Evaluator *evaluator, Object **flag) {
    evaluator->frame->exit.left = *flag = object_bool(evaluator, true);
}

static void execute_raise(Evaluator *evaluator, const Node *node) {
    if (!node->a && evaluator->handled.message)
        evaluator_throw(evaluator, evaluator->handled);
    Object *exception = node->a ? evaluate(evaluator, node->a) : evaluator->none;
    if (exception->kind == OBJECT_CLASS)
        exception = call_with(evaluator, exception, 0, NULL);
    if (exception->kind != OBJECT_INSTANCE)
        evaluator_raise(evaluator, "TypeError", "only an exception can be raised, not %s",
                        object_describe(evaluator, exception));
    Object *message = object_show(evaluator, exception, false);
    if (!message->length)
        message = object_string(evaluator, exception->type->class->name);
    evaluator_throw(evaluator, (Raised){.instance = exception,
                                        .message = message,
                                        .where = evaluator->where,
                                        .ends_path = !evaluator->frame->in_library});
}

/* The line that the statement starts on, from there. */
static Object *source_text(Evaluator *evaluator, Location where) {
    const char *at = where.source->text;
    for (uint32_t line = 1; line < where.line; line++)
        at = strchr(at, '\n') + 1;
    at += strspn(at, " \t");
    return object_string(evaluator, context_format(evaluator->context, "%.*s", (int)strcspn(at, "\n#"), at));
}

static Object *assertion_message(Evaluator *evaluator, const Node *node) {
    if (node->b)
        return object_show(evaluator, evaluate(evaluator, node->b), false);
    return object_concatenate(evaluator,
                              OBJECTS(object_string(evaluator, "failed: "), source_text(evaluator, node->where)));
}

static void execute_assert(Evaluator *evaluator, const Node *node) {
    Object *condition = evaluate(evaluator, node->a);
    if (condition->kind == OBJECT_NUMBER && !evaluator->try_depth)
        host_require(evaluator, condition, assertion_message(evaluator, node));
    else if (condition->kind == OBJECT_TENSOR)
        tensor_claim(evaluator, condition, assertion_message(evaluator, node));
    else if (!operate_truth(evaluator, condition))
        evaluator_reject(evaluator, assertion_message(evaluator, node));
}

typedef struct {
    const Node *node;
    Frame *frame;
} With;

static void execute_with_body(Evaluator *evaluator, Object *value, void *data) {
    const With *with = data;
    Frame *inner = evaluator->frame;
    evaluator->frame = with->frame;
    if (with->node->a)
        execute_assignment(evaluator, with->node->a, value);
    execute(evaluator, with->node->c);
    evaluator->frame = inner;
}

/* contextlib.contextmanager leaves a generator as it is, and the body runs where that yields. */
static void execute_with(Evaluator *evaluator, const Node *node) {
    Object *manager = evaluate(evaluator, node->b);
    With with = {node, evaluator->frame};
    if (manager->kind == OBJECT_GENERATOR) {
        if (!manager->parameters)
            evaluator_raise(evaluator, "RuntimeError", "this context manager has been used; call its function again");
        call_resume(evaluator, manager, &(Consumer){execute_with_body, &with});
        return;
    }
    Object *entered = call_special(evaluator, manager, "__enter__", 0, NULL);
    if (!entered)
        evaluator_raise(evaluator, "TypeError", "'with' needs a context manager, not %s",
                        object_describe(evaluator, manager));
    execute_with_body(evaluator, entered, &with);
    call_special(evaluator, manager, "__exit__", OBJECTS(evaluator->none, evaluator->none, evaluator->none));
}

static void handle_exception(Evaluator *evaluator, const Node *node) {
    const Raised raised = evaluator->raised;
    for (int i = 0; i < node->items.count && !raised.fatal; i++) {
        const Node *handler = node->items.items[i];
        Object *classes =
            handler->b ? evaluate(evaluator, handler->b) : module_library_get(evaluator, "builtins", "BaseException");
        evaluator->raised = raised;
        if (!evaluator_raised_is(evaluator, classes))
            continue;
        evaluator->handled = raised;
        if (handler->a)
            execute_assignment(evaluator, handler->a,
                               raised.instance
                                   ? raised.instance
                                   : call_library(evaluator, "builtins", raised.class_name, OBJECTS(raised.message)));
        execute(evaluator, handler->c);
        return;
    }
    evaluator_throw(evaluator, raised);
}

static void execute_try(Evaluator *evaluator, const Node *node) {
    if (evaluator->frame->jit)
        evaluator_refuse(evaluator, "a kernel cannot use 'try'");
    evaluator->try_depth++;
    const bool finished = evaluator_attempt(evaluator, execute_node, node->a);
    evaluator->try_depth--;
    if (finished)
        execute_node(evaluator, node->b);
    else
        handle_exception(evaluator, node);
    if (!node->c)
        return;
    const Exit pending = evaluator->frame->exit;
    Object *no = object_bool(evaluator, false);
    evaluator->frame->exit = (Exit){no, no, no, NULL};
    execute(evaluator, node->c);
    if (evaluator->frame->exit.left == no)
        evaluator->frame->exit = pending;
}

static bool matches(Evaluator *evaluator, const Node *pattern, Object *subject) {
    switch (pattern->kind) {
    case NODE_NAME: execute_assignment(evaluator, pattern, subject); return true;
    case NODE_WALRUS: return matches(evaluator, pattern->b, subject) && matches(evaluator, pattern->a, subject);
    case NODE_BINARY:
        if (pattern->variant != OPERATOR_OR)
            break;
        return matches(evaluator, pattern->a, subject) || matches(evaluator, pattern->b, subject);
    case NODE_TUPLE:
    case NODE_LIST:
        if (syntax_contains(pattern, NODE_STAR))
            evaluator_refuse(evaluator, "a pattern with a star cannot be compiled; test the length with 'if'");
        if (!object_is_sequence(subject) || subject->items.count != pattern->items.count)
            return false;
        for (int i = 0; i < pattern->items.count; i++)
            if (!matches(evaluator, pattern->items.items[i], subject->items.items[i]))
                return false;
        return true;
    case NODE_CALL:
    case NODE_DICT:
        evaluator_refuse(evaluator, "a class or mapping pattern cannot be compiled; use 'if' and isinstance");
    default: break;
    }
    const bool by_identity = pattern->kind >= NODE_NONE && pattern->kind <= NODE_FALSE;
    return operate_truth(evaluator, operate(evaluator, by_identity ? OPERATOR_IS : OPERATOR_EQUAL, subject,
                                            evaluate(evaluator, pattern)));
}

static void execute_match(Evaluator *evaluator, const Node *node) {
    Object *subject = evaluate(evaluator, node->a);
    for (int i = 0; i < node->items.count; i++) {
        const Node *arm = node->items.items[i];
        if (matches(evaluator, arm->a, subject) && (!arm->b || operate_truth(evaluator, evaluate(evaluator, arm->b)))) {
            execute(evaluator, arm->c);
            return;
        }
    }
}

/* library/wrappers.tile stands in for the decorators that packages put around Triton's own. */
static Object *evaluate_decorator(Evaluator *evaluator, const Node *decorator) {
    Object *stand_in = NULL;
    if (decorator->kind == NODE_CALL && decorator->a->kind == NODE_NAME)
        stand_in = module_global(evaluator, module_library(evaluator, "tilec.wrappers"), decorator->a->name);
    return stand_in ? evaluate_call(evaluator, stand_in, decorator) : evaluate(evaluator, decorator);
}

typedef struct {
    const Node *node;
    Object *defined, *decorated;
} Decorator;

static void apply_decorator(Evaluator *evaluator, void *data) {
    Decorator *decorator = data;
    Object *function = evaluate_decorator(evaluator, decorator->node);
    decorator->decorated = call_with(evaluator, function, OBJECTS(decorator->defined));
}

/* Configs and heuristics often come from files or from a driver. A kernel is of use without them, given a signature. */
static Object *decorate(Evaluator *evaluator, const Node *node, Object *defined) {
    Decorator decorator = {node, defined, NULL};
    if (evaluator_attempt(evaluator, apply_decorator, &decorator))
        return decorator.decorated;
    const Raised raised = evaluator->raised;
    Object *name = object_string(evaluator, node->kind == NODE_CALL ? syntax_last_name(node->a) : "");
    const char *error = context_error(evaluator->context);
    Object *first_line = object_string(evaluator, context_copy(evaluator->context, error, strcspn(error, "\n")));
    Object *unread = call_library(evaluator, "tilec.kernels", "unread", OBJECTS(defined, name, first_line));
    if (unread == evaluator->none)
        evaluator_throw(evaluator, raised);
    return unread;
}

static void execute_definition(Evaluator *evaluator, const Node *node) {
    Object *defined = node->kind == NODE_CLASS ? class_define(evaluator, node) : evaluate_closure(evaluator, node);
    for (int i = node->b ? node->b->items.count - 1 : -1; i >= 0; i--) {
        const Node *decorator = node->b->items.items[i];
        if (!evaluator->frame->in_library)
            evaluator->where = decorator->where;
        defined = decorate(evaluator, decorator, defined);
    }
    assign_name(evaluator, node->name, defined);
}

static void execute_declaration(Evaluator *evaluator, const Node *node) {
    Object *declaration = object_new(evaluator, OBJECT_DECLARATION);
    declaration->integer = node->kind == NODE_GLOBAL;
    for (int i = 0; i < node->items.count && evaluator->frame->statement < 0 && !evaluator->frame->is_class; i++)
        scope_set(evaluator, evaluator->frame->scope, node->items.items[i]->name, declaration);
}

static void execute_import(Evaluator *evaluator, const Node *node) {
    if (node->kind == NODE_IMPORT_FROM && !node->a)
        evaluator_refuse(evaluator,
                         "'import *' is followed only at a module's top level or under its 'if'; name what is needed");
    assign_name(evaluator, (node->a ? node->a : node->items.items[0])->name, module_import_statement(evaluator, node));
}

static void execute_kind(Evaluator *evaluator, const Node *node) {
    Exit *exit = &evaluator->frame->exit;
    switch (node->kind) {
    case NODE_BLOCK: execute_rest(evaluator, &(Rest){node, 0}); break;
    case NODE_ASSIGN: {
        Object *value = stored(evaluator, evaluate(evaluator, node->b));
        for (int i = 0; i < node->items.count; i++)
            execute_assignment(evaluator, node->items.items[i], value);
        break;
    }
    case NODE_ANNOTATED: execute_annotated(evaluator, node); break;
    case NODE_AUGMENTED: execute_augmented(evaluator, node); break;
    case NODE_RETURN:
        exit->result = node->a ? stored(evaluator, evaluate(evaluator, node->a)) : evaluator->none;
        leave(evaluator, &exit->returned);
        break;
    case NODE_BREAK: leave(evaluator, &exit->broke); break;
    case NODE_CONTINUE: leave(evaluator, &exit->left); break;
    case NODE_RAISE: execute_raise(evaluator, node); break;
    case NODE_ASSERT: execute_assert(evaluator, node); break;
    case NODE_DELETE: execute_assignment(evaluator, node->a, NULL); break;
    case NODE_GLOBAL:
    case NODE_NONLOCAL: execute_declaration(evaluator, node); break;
    case NODE_IMPORT:
    case NODE_IMPORT_FROM: execute_import(evaluator, node); break;
    case NODE_IF: execute_if(evaluator, node); break;
    case NODE_WHILE:
    case NODE_FOR: execute_loop(evaluator, node); break;
    case NODE_WITH: execute_with(evaluator, node); break;
    case NODE_TRY: execute_try(evaluator, node); break;
    case NODE_MATCH: execute_match(evaluator, node); break;
    case NODE_FUNCTION:
    case NODE_CLASS: execute_definition(evaluator, node); break;
    case NODE_CALL: evaluate_call(evaluator, evaluate(evaluator, node->a), node); break;
    default: evaluate(evaluator, node); break;
    }
}

void execute(Evaluator *evaluator, const Node *statement) {
    const Location outer = evaluator->where;
    if (!evaluator->frame->in_library)
        evaluator->where = statement->where;
    evaluator_descend(evaluator);
    execute_kind(evaluator, statement);
    evaluator->depth--;
    evaluator->where = outer;
}
