#include "passes/plan/plan.h"

void plan_expect(Planner *planner, Value *condition) {
    if (ir_is_integer(condition, 1))
        return;
    Op *require = ir_op(&planner->rewriter.builder, OP_REQUIRE, 1, &condition);
    require->attributes[0] = 1;
    require->text = "the call needs another variant";
}

void plan_branch(Planner *planner, Value *condition, Planning *when_true, const void *true_data, Planning *when_false,
                 const void *false_data) {
    Builder *builder = &planner->rewriter.builder;
    if (ir_made_by(condition, OP_CONSTANT) || (planner->by_example && condition->has_example)) {
        plan_expect(planner, condition->example ? condition : ir_not(builder, condition));
        (condition->example ? when_true : when_false)(planner, condition->example ? true_data : false_data);
        return;
    }
    Op *branch = ir_if(builder, condition);
    when_true(planner, true_data);
    ir_else(builder, branch, 0, NULL);
    when_false(planner, false_data);
    ir_end(builder, branch, 0, NULL);
}

Value *plan_least_of(Planner *planner, int count, Value *const *times) {
    Value *least = times[0];
    for (int i = 1; i < count; i++)
        least = ir_binary(&planner->rewriter.builder, OP_MIN, least, times[i]);
    return least;
}

typedef struct {
    int count;
    Value *const *times;
    OptionPlanning *planning;
    const void *data;
} Race;

static void plan_last(Planner *planner, const void *data) {
    const Race *race = data;
    race->planning(planner, race->data, race->count - 1);
}

static void plan_without_last(Planner *planner, const void *data) {
    const Race *race = data;
    plan_quickest(planner, race->count - 1, race->times, race->planning, race->data);
}

void plan_quickest(Planner *planner, int count, Value *const *times, OptionPlanning *planning, const void *data) {
    const Race race = {count, times, planning, data};
    Builder *builder = &planner->rewriter.builder;
    Value *wins = count == 1 ? ir_bool(builder, true)
                             : ir_binary(builder, OP_LT, times[count - 1], plan_least_of(planner, count - 1, times));
    plan_branch(planner, wins, plan_last, &race, plan_without_last, &race);
}

static bool plan_op(Rewriter *rewriter, Op *op) {
    Planner *planner = rewriter->data;
    if (op->opcode == OP_CHOICE)
        plan_choice(planner, op);
    else if (op->opcode == OP_LAUNCH)
        plan_launch(planner, op);
    else
        return false;
    planner->launch += !planner->config.region;
    return true;
}

static void note_example(Op *op, void *found) {
    *(bool *)found |= op->opcode == OP_ARGUMENT && op->results[0]->has_example;
}

static Function *plan_host(Context *context, Function *host, const Target *target, const PassOptions *options,
                           Variants *variants, double *estimate) {
    Planner planner = {{context, target, options, {0}},
                       rewrite_function(context, host, true),
                       .variants = variants,
                       .estimate = estimate};
    pass_done(&planner.job, "parse", host);
    ir_walk(host->body, note_example, &planner.by_example);
    planner.rewriter.hook = plan_op;
    planner.rewriter.data = &planner;
    Function *planned = rewrite_finish(&planner.rewriter, host);
    remove_dead_code(context, planned);
    return pass_done(&planner.job, "plan", planned);
}

Function *passes_plan(Context *context, Function *host, const Target *target, const PassOptions *options,
                      Variants *variants) {
    return plan_host(context, host, target, options, variants, NULL);
}

double passes_estimate(Context *context, Function *host, const Target *target, const PassOptions *options) {
    double estimate = 0;
    (void)plan_host(context, host, target, options, &(Variants){0}, &estimate);
    return estimate;
}
