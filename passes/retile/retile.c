#include "passes/retile/retile.h"

#include "ir/print.h"
#include "passes/common/editing.h"
#include "passes/plan/boxes.h"

#include <assert.h>

Sizes task_sizes(Planner *planner, const Task *task) {
    return sizes_of(&planner->rewriter.builder, task->kernel, task->operands);
}

bool plan_knows(const Planner *planner, const Value *value) {
    return ir_made_by(value, OP_CONSTANT) || (planner->by_example && value->has_example);
}

void plan_expect_within(Planner *planner, Value *size, int64_t low, int64_t high) {
    Builder *host = &planner->rewriter.builder;
    plan_expect(planner, ir_binary(host, OP_AND, ir_not(host, ir_binary_with(host, OP_LE, size, low)),
                                   ir_binary_with(host, OP_LE, size, high)));
}

Value *storage_of(Value *pointer) {
    while (ir_made_by(pointer, OP_OFFSET))
        pointer = pointer->op->operands[0];
    return ir_made_by(pointer, OP_ALLOCATE) || ir_made_by(pointer, OP_ARGUMENT) ? pointer : NULL;
}

Value *plan_unless_frugal(Planner *planner, Value *condition) {
    Builder *host = &planner->rewriter.builder;
    if (planner->by_example || ir_is_integer(condition, 0))
        return condition;
    return ir_binary(host, OP_AND, condition, ir_not(host, ir_value(host, OP_FRUGAL, condition->type, 0, NULL, NULL)));
}

Value *plan_allocate(Planner *planner, Value *bytes) {
    Builder *host = &planner->rewriter.builder;
    bytes = ir_cast(host, bytes, ELEMENT_I64);
    for (int i = 0; i < planner->workspaces.count; i++) {
        Workspace *old = &planner->workspaces.items[i];
        if (old->launch != planner->launch && old->pointer->op->operands[0] == bytes &&
            ir_encloses(old->pointer->region, host->region)) {
            old->launch = planner->launch;
            return old->pointer;
        }
    }
    Value *pointer = ir_value(host, OP_ALLOCATE, type_scalar(ELEMENT_PTR), 1, &bytes, NULL);
    VEC_PUSH(host->context, &planner->workspaces, (Workspace){pointer, planner->launch});
    return pointer;
}

Task task_rewritten(Planner *planner, const Task *task, Function *kernel, int count, Value *const *added) {
    const int kept = GRID_AXES + task->kernel->body->parameters.count;
    Task rewritten = *task;
    rewritten.kernel = simplify(&planner->job, kernel);
    rewritten.only_rewritten = false;
    rewritten.operands = NEW_ARRAY(planner->job.context, Value *, kept + count);
    for (int i = 0; i < kept; i++)
        rewritten.operands[i] = task->operands[i];
    for (int i = 0; i < count; i++)
        rewritten.operands[kept + i] = added[i]->type.element == ELEMENT_F64
                                           ? ir_cast(&planner->rewriter.builder, added[i], ELEMENT_I64)
                                           : added[i];
    if (!planner->by_example)
        rewritten.allowed &= task->knobs.split > KNOB_OFF ? MAY(SPLIT) : 0;
    return rewritten;
}

void task_set_grid(Planner *planner, Task *task, int axis, Value *size) {
    task->operands[axis] = ir_cast(&planner->rewriter.builder, size, ELEMENT_I64);
}

typedef struct {
    const Task *task;
    Function *kernel;
    Values operands;
} Dispatch;

/* Tasks whose kernels print alike share a variant. */
static void emit_dispatch(Planner *planner, const void *data) {
    const Dispatch *dispatch = data;
    const Task *task = dispatch->task;
    Context *context = planner->job.context;
    Text key = {0};
    text_append(context, &key, &task->knobs, sizeof task->knobs);
    text_append(context, &key, &task->kernel->location, sizeof task->kernel->location);
    text_printf(context, &key, "%s", ir_print(context, dispatch->kernel));
    void **slot = map_slot(context, &planner->known_variants, key.bytes, key.length);
    if (!*slot) {
        *slot = context_copy(context, &planner->variants->count, sizeof(int));
        VEC_PUSH(context, planner->variants,
                 (Variant){dispatch->kernel, task->knobs, task->config, task->next ? 0 : task->growth});
    }
    ir_op(&planner->rewriter.builder, OP_DISPATCH, dispatch->operands.count, dispatch->operands.items)->attributes[0] =
        *(int *)*slot;
    if (task->next)
        plan_task(planner, task->next);
}

/* A plan for all calls has no variant to spare for the few whose pitches do not suit boxes. */
static void dispatch_without_boxes(Planner *planner, const void *data) {
    const Dispatch *plain = data;
    if (planner->by_example)
        emit_dispatch(planner, plain);
    else
        plain->task->general(planner, plain->task->launch);
}

static void dispatch(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    if (task->only_rewritten) {
        task->general(planner, task->launch);
        return;
    }
    Dispatch dispatch = {task, .kernel = task->kernel};
    for (int i = 0; i < GRID_AXES + task->kernel->body->parameters.count; i++)
        VEC_PUSH(job->context, &dispatch.operands, task->operands[i]);
    const Dispatch plain = dispatch;
    BoxSizes boxes = {0};
    if (task->general && may_have_boxes(job->target)) {
        dispatch.kernel = copy_kernel(job->context, task->kernel, 0, NULL);
        boxes = find_boxes(job, dispatch.kernel);
    }
    plan_branch(planner, pass_box_sizes(&planner->rewriter.builder, &boxes, &dispatch.operands), emit_dispatch,
                &dispatch, dispatch_without_boxes, &plain);
}

void plan_task(Planner *planner, const void *data) {
    static void (*const rewrites[])(Planner *, const Task *) = {
#define X(name, function) function,
        REWRITES(X)
#undef X
    };
    Task task = *(const Task *)data;
    if (!task.allowed) {
        dispatch(planner, &task);
        return;
    }
    const int next = trailing_zeros(task.allowed);
    assert(next < REWRITE_COUNT);
    task.allowed &= task.allowed - 1;
    rewrites[next](planner, &task);
}
