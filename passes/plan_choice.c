/* Chooses among a kernel's autotune configs: the stored winner where there is one, and otherwise by a cost model.
 *
 * The plan estimates each config's time from the real sizes. For an example, all configs compete. A plan for all calls
 * keeps two: the best for a problem that fills the device, and the one with the smallest result tile. */
#include "passes/dots.h"
#include "passes/estimate.h"
#include "passes/plan.h"

#include <stdlib.h>
#include <string.h>

enum { BEST_PLAIN_TILE = 4096, STEP_COST = 32, MOST_RIVALS = 16 };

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
    return dot ? type_count(dot->results[0]->type) : 0;
}

static void plan_config(Planner *planner, const void *region) {
    rewrite_inline(&planner->rewriter, region, NULL);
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

/* A config that may be chosen. */
typedef struct {
    Region *region;
    double merit;
    Value *rounds; /* over the cores */
    Value *work;   /* of a program */
} Rival;

typedef struct {
    const Rival *rivals;
    int count;
} Rivals;

/* Returns whether the work is known. */
static bool estimate(Planner *planner, Rival *rival) {
    Rewriter *rewriter = &planner->rewriter;
    Builder *builder = &rewriter->builder;
    const Op *launch = launch_in(rival->region);
    for (Op *op = rival->region->first; op != launch; op = op->next)
        if (op->result_count)
            rewrite_copy(rewriter, op);
    Value **operands = rewrite_operands(rewriter, launch);
    Value *programs = ir_float(builder, ELEMENT_F64, 1);
    for (int axis = 0; axis < GRID_AXES; axis++)
        programs = ir_binary(builder, OP_MUL, programs, ir_cast(builder, operands[axis], ELEMENT_F64));
    rival->rounds = ir_unary(builder, OP_CEIL, ir_binary_with(builder, OP_DIV, programs, planner->job.target->cores));
    rival->work = estimate_products(builder, launch->kernel, operands);
    return rival->work != NULL;
}

static Value *time_of(Builder *builder, const Rival *rival) {
    Value *products = ir_binary(builder, OP_MUL, rival->rounds, rival->work);
    return ir_binary(builder, OP_DIV, products, ir_float(builder, ELEMENT_F64, rival->merit));
}

static void plan_last_rival(Planner *planner, const void *data) {
    const Rivals *rivals = data;
    planner->fallback = rivals->rivals[0].region;
    plan_config(planner, rivals->rivals[rivals->count - 1].region);
    planner->fallback = NULL;
}

/* Plans the last rival if it beats all the others, and else goes on without it. The first one has the most merit. */
static void plan_quickest(Planner *planner, const void *data) {
    Builder *builder = &planner->rewriter.builder;
    const Rivals *rivals = data;
    if (rivals->count == 1) {
        plan_config(planner, rivals->rivals[0].region);
        return;
    }
    Value *least = time_of(builder, &rivals->rivals[0]);
    for (int i = 1; i < rivals->count - 1; i++)
        least = ir_binary(builder, OP_MIN, least, time_of(builder, &rivals->rivals[i]));
    Value *wins = ir_binary(builder, OP_LT, time_of(builder, &rivals->rivals[rivals->count - 1]), least);
    plan_branch(planner, wins, plan_last_rival, rivals, plan_quickest, &(Rivals){rivals->rivals, rivals->count - 1});
}

static int by_merit(const void *a, const void *b) {
    const Rival *x = a;
    const Rival *y = b;
    return x->merit != y->merit ? (x->merit < y->merit) - (x->merit > y->merit)
                                : strcmp(x->region->label, y->region->label);
}

static void plan_untuned(Planner *planner, const Op *choice) {
    const Job *job = &planner->job;
    Rival *rivals = NEW_ARRAY(job->context, Rival, choice->region_count);
    bool comparable = job->options->level >= LEVEL_VECTORS;
    for (int r = 0; r < choice->region_count; r++) {
        const Op *launch = launch_in(choice->regions[r]);
        rivals[r] = (Rival){choice->regions[r], .merit = launch ? merit(job, launch->kernel) : 0};
        comparable &= only_launches(choice->regions[r]) && result_elements(job, choice->regions[r]) > 0;
    }
    qsort(rivals, (size_t)choice->region_count, sizeof *rivals, by_merit);
    int count = comparable ? MIN(choice->region_count, MOST_RIVALS) : 1;
    if (!planner->by_example && count > 1) {
        for (int r = 2; r < choice->region_count; r++)
            if (result_elements(job, rivals[r].region) < result_elements(job, rivals[1].region))
                rivals[1] = rivals[r];
        count = 2;
    }
    bool known = true;
    for (int r = 0; count > 1 && r < count; r++)
        known &= estimate(planner, &rivals[r]);
    for (int r = 0; !known && r < count; r++)
        rivals[r].work = ir_integer(&planner->rewriter.builder, ELEMENT_F64, result_elements(job, rivals[r].region));
    plan_quickest(planner, &(Rivals){rivals, count});
}

static bool is_winner_for(const TunedChoice *winner, const Op *choice, const Region *region) {
    return !strcmp(winner->kernel, choice->text) && !strcmp(winner->label, region->label) &&
           (!winner->key_count || winner->key_count == choice->operand_count);
}

static bool same_knobs(const TunedChoice *a, const TunedChoice *b) {
    return !memcmp(&a->knobs, &b->knobs, sizeof a->knobs);
}

/* A config and a stored winner to try it with. */
typedef struct {
    const Op *choice;
    int region, winner;
} Remaining;

/* Whether the call has keys for which this config has won with this winner's knobs. Of several such winners, the first
 * answers for all. */
static Value *has_won(Planner *planner, const Remaining *at) {
    Builder *builder = &planner->rewriter.builder;
    const PassOptions *options = planner->job.options;
    const Op *choice = at->choice;
    Value *any = ir_bool(builder, false);
    for (int t = 0; t < options->tuned_count; t++) {
        const TunedChoice *tuned = &options->tuned[t];
        const bool alike =
            is_winner_for(tuned, choice, choice->regions[at->region]) && same_knobs(tuned, &options->tuned[at->winner]);
        if (alike ? t < at->winner : t == at->winner)
            break;
        Value *all = ir_bool(builder, alike);
        for (int k = 0; alike && k < tuned->key_count; k++)
            all = ir_binary(
                builder, OP_AND, all,
                ir_binary_with(builder, OP_EQ, rewrite_get(&planner->rewriter, choice->operands[k]), tuned->keys[k]));
        any = ir_binary(builder, OP_OR, any, all);
    }
    return any;
}

static void plan_winner(Planner *planner, const void *data) {
    const Remaining *at = data;
    planner->winner = &planner->job.options->tuned[at->winner];
    plan_config(planner, at->choice->regions[at->region]);
    planner->winner = NULL;
}

static void plan_remaining(Planner *planner, const void *data) {
    Remaining at = *(const Remaining *)data;
    for (; at.region < at.choice->region_count; at.region++, at.winner = 0) {
        for (; at.winner < planner->job.options->tuned_count; at.winner++) {
            Value *won = has_won(planner, &at);
            if (!ir_is_integer(won, 0)) {
                plan_branch(planner, won, plan_winner, &at, plan_remaining,
                            &(Remaining){at.choice, at.region, at.winner + 1});
                return;
            }
        }
    }
    plan_untuned(planner, at.choice);
}

void plan_choice(Planner *planner, const Op *choice) {
    plan_remaining(planner, &(Remaining){.choice = choice});
}
