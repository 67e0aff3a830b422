/* Run-time branches. Both sides are run from the same variables, and what they leave different becomes a result of the
 * `if`. Leaving early is no jump: it sets the frame's flags, which are joined like variables, and the statements that
 * follow run under a branch on them. */
#include "frontend/control.h"
#include "frontend/tensor.h"

typedef struct {
    Action action;
    void *data;
    Scope *scope; /* as the action left it, with the exit */
    Exit exit;
} Side;

typedef struct {
    Evaluator *evaluator;
    Value *condition;
    Op *op;          /* NULL if the sides are computed in line and selected from */
    Builder before;  /* where both sides can see what is built */
    Value *flags[2]; /* false and true */
    Values yields[2];
} Join;

Value *control_condition(Evaluator *evaluator, Object *operand) {
    Object *tensor = tensor_from(evaluator, operand);
    const Type type = tensor->value->type;
    if (type_count(type) != 1)
        evaluator_raise(evaluator, "TypeError", "a condition must be a scalar, not %s; use tl.where, or reduce it",
                        object_describe(evaluator, tensor));
    Value *flag = tensor_cast(evaluator, tensor, object_dtype(evaluator, ELEMENT_I1), false)->value;
    return ir_reshape(tensor_builder(evaluator), flag, type_scalar(ELEMENT_I1));
}

/* Either value may be NULL, if it is never read. */
static Value *join_values(Join *join, Value *a, Value *b) {
    Value *either = a ? a : b;
    if (a == b || ((!a || !b) && (!join->op || either->region->owner != join->op)))
        return either;
    if (a == join->flags[true] && b == join->flags[false])
        return join->condition;
    if (!join->op)
        return ir_ternary(tensor_builder(join->evaluator), OP_SELECT, join->condition, a, b);
    for (int i = 0; i < join->yields[0].count; i++)
        if (join->yields[0].items[i] == a && join->yields[1].items[i] == b)
            return join->op->results[i];
    VEC_PUSH(join->evaluator->context, &join->yields[0], a ? a : structure_filler(&join->before, either->type));
    VEC_PUSH(join->evaluator->context, &join->yields[1], b ? b : structure_filler(&join->before, either->type));
    return ir_result(&join->before, join->op, either->type);
}

/* They match, unless one is NULL. */
static Object *join_objects(Join *join, Object *a, Object *b) {
    if (a == b)
        return a;
    Values left = {0};
    Values right = {0};
    structure_flatten(join->evaluator, a, &left);
    structure_flatten(join->evaluator, b, &right);
    Values *joined = a ? &left : &right;
    for (int i = 0; i < joined->count; i++)
        joined->items[i] = join_values(join, a ? left.items[i] : NULL, b ? right.items[i] : NULL);
    return structure_rebuild(join->evaluator, a ? a : b, &(Value *const *){joined->items});
}

static Value *flag_value(const Join *join, const Object *flag) {
    return flag->kind == OBJECT_BOOL ? join->flags[flag->integer] : flag->value;
}

static Object *join_flags(Join *join, Object *a, Object *b) {
    return a == b ? a
                  : object_tensor(join->evaluator, join_values(join, flag_value(join, a), flag_value(join, b)), NULL);
}

static Object *join_results(Join *join, Object *a, Object *b) {
    Evaluator *evaluator = join->evaluator;
    if (!a || !b || structure_matches(evaluator, a, b))
        return join_objects(join, a, b);
    if (a->kind == OBJECT_POISON || b->kind == OBJECT_POISON)
        return a->kind == OBJECT_POISON ? a : b;
    return object_poison(evaluator, "it is %s on one run-time path and %s on another", object_describe(evaluator, a),
                         object_describe(evaluator, b));
}

/* What a name holds at the end of one side. It is NULL if the side has left and so will not read it. */
static Object *value_on(const Side *side, const char *name, bool *undefined) {
    if (object_is_bool(side->exit.returned, true))
        return NULL;
    Object *value = scope_get(side->scope, name);
    const bool has_left = object_is_bool(side->exit.left, true);
    if (has_left && value && value->kind == OBJECT_POISON)
        return NULL;
    *undefined |= !value && !has_left;
    return value;
}

static bool holds_tensors(const Object *object) {
    return object && (object->kind == OBJECT_TENSOR || structure_part_count(object));
}

/* A tensor that changes type is an error at once. Any other difference is one only if the name is read. */
static Object *join_variable(Join *join, const Side sides[2], const char *name, Object *old) {
    Evaluator *evaluator = join->evaluator;
    bool undefined = false;
    Object *a = value_on(&sides[0], name, &undefined);
    Object *b = value_on(&sides[1], name, &undefined);
    if (undefined)
        return object_poison(evaluator, "only one side of the run-time 'if' on line %u sets it", evaluator->where.line);
    if (!a && !b)
        return old;
    const bool has_left = object_is_bool(sides[0].exit.left, true) || object_is_bool(sides[1].exit.left, true);
    if (!a || !b || has_left || !holds_tensors(old) || !holds_tensors(a) || !holds_tensors(b) ||
        structure_matches(evaluator, a, b))
        return join_results(join, a, b);
    evaluator_refuse(evaluator, "'%s' is %s on one side of this 'if' and %s on the other; both need one type and shape",
                     name, object_describe(evaluator, a), object_describe(evaluator, b));
}

static void join_sides(Join *join, const Side sides[2], const Scope *before) {
    Evaluator *evaluator = join->evaluator;
    Scope *joined = scope_copy(evaluator, before);
    for (int i = 0; i < before->bindings.count; i++) { /* these keep their places on both sides */
        Binding *binding = &joined->bindings.items[i];
        if (sides[0].scope->bindings.items[i].object != binding->object ||
            sides[1].scope->bindings.items[i].object != binding->object)
            binding->object = join_variable(join, sides, binding->name, binding->object);
    }
    for (int side = 0; side < 2; side++) {
        for (int i = before->bindings.count; i < sides[side].scope->bindings.count; i++) {
            const Binding *binding = &sides[side].scope->bindings.items[i];
            if (binding->object && !scope_find(joined, binding->name))
                scope_set(evaluator, joined, binding->name, join_variable(join, sides, binding->name, NULL));
        }
    }
    *evaluator->frame->scope = *joined;
    Exit *exit = &evaluator->frame->exit;
    exit->left = join_flags(join, sides[0].exit.left, sides[1].exit.left);
    exit->broke = join_flags(join, sides[0].exit.broke, sides[1].exit.broke);
    exit->returned = join_flags(join, sides[0].exit.returned, sides[1].exit.returned);
    exit->result = join_results(join, sides[0].exit.result, sides[1].exit.result);
}

static void branch(Evaluator *evaluator, Value *condition, Side sides[2]) {
    Builder *builder = tensor_builder(evaluator);
    Join join = {evaluator, condition, .flags = {ir_bool(builder, false), ir_bool(builder, true)}};
    if (!evaluator->combining) {
        join.op = ir_if(builder, condition);
        join.before = *builder;
        ir_build_before(&join.before, join.op);
    }
    Frame *frame = evaluator->frame;
    const Scope *before = scope_copy(evaluator, frame->scope);
    const Exit exit = frame->exit;
    for (int i = 0; i < 2; i++) {
        if (join.op)
            ir_build_in(builder, join.op->regions[i]);
        *frame->scope = *scope_copy(evaluator, before);
        frame->exit = exit;
        evaluator_descend(evaluator);
        sides[i].action(evaluator, sides[i].data);
        evaluator->depth--;
        sides[i].scope = scope_copy(evaluator, frame->scope);
        sides[i].exit = frame->exit;
    }
    join_sides(&join, sides, before);
    for (int i = 0; i < 2 && join.op; i++) {
        ir_build_in(builder, join.op->regions[i]);
        ir_yield(builder, join.yields[i].count, join.yields[i].items);
        ir_build_after(builder, join.op);
    }
}

void control_if(Evaluator *evaluator, Object *condition, const Node *then, const Node *otherwise) {
    branch(evaluator, control_condition(evaluator, condition),
           (Side[]){{execute_node, .data = (void *)then}, {execute_node, .data = (void *)otherwise}});
}

static void evaluate_as_result(Evaluator *evaluator, void *data) {
    evaluator->frame->exit.result = tensor_materialise(evaluator, evaluate(evaluator, data));
}

Object *control_choose(Evaluator *evaluator, Object *condition, const Node *then, const Node *otherwise) {
    Object *pending = evaluator->frame->exit.result;
    Side sides[] = {{evaluate_as_result, .data = (void *)then}, {evaluate_as_result, .data = (void *)otherwise}};
    branch(evaluator, control_condition(evaluator, condition), sides);
    Object *chosen = evaluator->frame->exit.result;
    evaluator->frame->exit.result = pending;
    if (chosen->kind == OBJECT_POISON)
        evaluator_raise(evaluator, "TypeError", "the two sides of this 'if' need one type and shape, but are %s and %s",
                        object_describe(evaluator, sides[0].exit.result),
                        object_describe(evaluator, sides[1].exit.result));
    return chosen;
}

static void stay_out(Evaluator *evaluator, void *data) {
    (void)data;
    Exit *exit = &evaluator->frame->exit;
    Object *yes = object_bool(evaluator, true);
    if (object_identical(exit->returned, exit->left))
        exit->returned = yes;
    if (object_identical(exit->broke, exit->left))
        exit->broke = yes;
    exit->left = yes;
}

static void go_on(Evaluator *evaluator, void *data) {
    const Side *side = data;
    Object *no = object_bool(evaluator, false);
    evaluator->frame->exit = (Exit){no, no, no, NULL};
    side->action(evaluator, side->data);
}

void control_unless_left(Evaluator *evaluator, Action action, void *data) {
    const Object *left = evaluator->frame->exit.left;
    if (left->kind == OBJECT_TENSOR)
        branch(evaluator, left->value,
               (Side[]){{stay_out, .data = NULL}, {go_on, .data = &(Side){action, .data = data}}});
    else if (!left->integer)
        action(evaluator, data);
}

void control_end_iteration(Evaluator *evaluator) {
    Exit *exit = &evaluator->frame->exit;
    if (object_is_bool(exit->broke, false) || object_is_bool(exit->returned, true))
        exit->left = exit->returned;
    else if (object_is_bool(exit->returned, false) || object_is_bool(exit->broke, true))
        exit->left = exit->broke;
    else
        exit->left = operate(evaluator, OPERATOR_OR, exit->broke, exit->returned);
}
