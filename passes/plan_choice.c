/* Chooses among a kernel's autotune configs: the stored winner where there is one, and otherwise by a cost model.
 *
 * An untuned plan keeps two configs at most. One is the best for a problem that fills the device. The other has the
 * smallest result tile, and runs when the first would leave cores idle or compute mostly padding. */
#include "passes/dots.h"
#include "passes/plan.h"

#include <string.h>

enum { BEST_PLAIN_TILE = 4096, STEP_COST = 32 };

static void note_launch(Op *op, void *found) {
    if (op->opcode == OP_LAUNCH)
        *(Op **)found = op;
}

static const Op *launch_in(Region *region) {
    Op *launch = NULL;
    ir_walk(region, note_launch, (void *)&launch);
    return launch;
}

static double nearness(double a, double b) {
    return MIN(a / b, b / a);
}

/* In proportion to the speed that the kernel should reach on a large problem. */
static double merit(const Job *job, Function *kernel) {
    const Target *target = job->target;
    const KernelSizes sizes = kernel_sizes(job, kernel);
    if (!sizes.largest)
        return nearness((double)sizes.largest_tile, BEST_PLAIN_TILE);
    const DotSizes dot = dot_sizes(sizes.largest);
    /* Each step along K has a fixed cost: a wait for memory on a GPU, a pass over the result on a CPU. */
    const double speed =
        (double)(dot.m * dot.n) / (double)(dot.m + dot.n) * (double)dot.k / (double)(dot.k + STEP_COST);
    if (target->max_threads == 1)
        return speed;
    /* The results should leave most of a core's registers free, and the operands must fit without being cut. */
    const int64_t at_once = MIN(sizes.count, 2);
    const double registers = (double)(dot.m * dot.n * at_once) /
                             MIN(target->block_registers / 4.0, target->max_threads * target->thread_registers / 2.0);
    return speed / MAX(registers * registers, 1) / (sizes.most_bytes * at_once > target->shared_bytes ? 2 : 1);
}

static int64_t result_elements(const Job *job, Region *region) {
    const Op *launch = launch_in(region);
    const Op *dot = launch ? kernel_sizes(job, launch->kernel).largest : NULL;
    return dot ? type_count(dot->results[0]->type) : INT64_MAX;
}

static void plan_config(Planner *planner, const void *region) {
    rewrite_inline(&planner->rewriter, region, NULL);
}

static void plan_rival(Planner *planner, const void *data) {
    const Region *const *rival_and_best = (const Region *const *)data;
    planner->fallback = rival_and_best[1];
    plan_config(planner, rival_and_best[0]);
    planner->fallback = NULL;
}

static void plan_winner(Planner *planner, const void *region) {
    planner->tuned = true;
    plan_config(planner, region);
    planner->tuned = false;
}

/* Whether a config does nothing but compute, check and launch once. */
static bool only_launches(const Region *region) {
    int launches = 0;
    for (const Op *op = region->first; op != region->last; op = op->next) {
        launches += op->opcode == OP_LAUNCH;
        if (ir_ops[op->opcode].effect > EFFECT_READ && op->opcode != OP_REQUIRE && op->opcode != OP_LAUNCH)
            return false;
    }
    return launches == 1;
}

/* An f64 in proportion to a config's time: its rounds over the cores, times a program's results, over its speed. */
static Value *estimate_time(Planner *planner, Region *region) {
    const Job *job = &planner->job;
    const Op *launch = launch_in(region);
    Rewriter *rewriter = &planner->rewriter;
    Builder *builder = &rewriter->builder;

    for (Op *op = region->first; op != launch; op = op->next)
        if (op->result_count)
            rewrite_copy(rewriter, op);
    Value *programs = ir_float(builder, ELEMENT_F64, 1);
    for (int axis = 0; axis < GRID_AXES; axis++)
        programs = ir_binary(builder, OP_MUL, programs,
                             ir_cast(builder, rewrite_get(rewriter, launch->operands[axis]), ELEMENT_F64));
    Value *rounds = ir_unary(builder, OP_CEIL, ir_binary_with(builder, OP_DIV, programs, job->target->cores));
    return ir_binary(builder, OP_MUL, rounds,
                     ir_float(builder, ELEMENT_F64, (double)result_elements(job, region) / merit(job, launch->kernel)));
}

static void plan_untuned(Planner *planner, const Op *choice) {
    const Job *job = &planner->job;
    Region *best = choice->regions[0];
    Region *smallest = best;
    double best_merit = 0;
    for (int r = 0; r < choice->region_count; r++) {
        Region *region = choice->regions[r];
        const Op *launch = launch_in(region);
        const double its_merit = launch ? merit(job, launch->kernel) : 0;
        if (its_merit > best_merit) {
            best = region;
            best_merit = its_merit;
        }
        if (result_elements(job, region) < result_elements(job, smallest))
            smallest = region;
    }
    if (result_elements(job, smallest) == result_elements(job, best) || job->options->level < LEVEL_VECTORS ||
        !only_launches(best) || !only_launches(smallest)) {
        plan_config(planner, best);
        return;
    }
    Value *quicker =
        ir_binary(&planner->rewriter.builder, OP_LT, estimate_time(planner, smallest), estimate_time(planner, best));
    plan_branch(planner, quicker, plan_rival, (const Region *[]){smallest, best}, plan_config, best);
}

/* Whether the call has keys for which this config is the stored winner. */
static Value *has_won(Planner *planner, const Op *choice, const Region *region) {
    Builder *builder = &planner->rewriter.builder;
    const PassOptions *options = planner->job.options;
    Value *any = ir_bool(builder, false);
    for (int t = 0; t < options->tuned_count; t++) {
        const TunedChoice *tuned = &options->tuned[t];
        if (strcmp(tuned->kernel, choice->text) != 0 || strcmp(tuned->label, region->label) != 0 ||
            (tuned->key_count && tuned->key_count != choice->operand_count))
            continue;
        Value *all = ir_bool(builder, true);
        for (int k = 0; k < tuned->key_count; k++)
            all = ir_binary(
                builder, OP_AND, all,
                ir_binary_with(builder, OP_EQ, rewrite_get(&planner->rewriter, choice->operands[k]), tuned->keys[k]));
        any = ir_binary(builder, OP_OR, any, all);
    }
    return any;
}

typedef struct {
    const Op *choice;
    int first;
} Remaining;

static void plan_remaining(Planner *planner, const void *data) {
    const Remaining *remaining = data;
    const Op *choice = remaining->choice;
    for (int r = remaining->first; r < choice->region_count; r++) {
        Value *won = has_won(planner, choice, choice->regions[r]);
        if (!ir_is_integer(won, 0)) {
            plan_branch(planner, won, plan_winner, choice->regions[r], plan_remaining, &(Remaining){choice, r + 1});
            return;
        }
    }
    plan_untuned(planner, choice);
}

void plan_choice(Planner *planner, const Op *choice) {
    plan_remaining(planner, &(Remaining){choice, 0});
}
