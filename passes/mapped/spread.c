/* It is legal when all tiles are rows of one length that are only loaded, stored, computed on and reduced, so that
 * blocks exchange nothing but partial results; and when no reduction is in a loop, so that each has a place of its own.
 */
#include "passes/mapped/spread.h"

#include "passes/common/editing.h"
#include "passes/common/liveness.h"

enum { WIDEST_IN_ONE_BLOCK = 16384, FEWEST_WARPS = 4, MOST_WARPS = 16, MOST_SHARE = 64 };

typedef struct {
    int length, reductions;
    bool legal;
} Survey;

static void survey_op(Op *op, void *data) {
    Survey *survey = data;
    for (int i = 0; i < op->result_count; i++) {
        const Type type = op->results[i]->type;
        survey->legal &= is_scalar_or_row(type, &survey->length);
        survey->legal &= op->opcode != OP_REDUCE || element_bytes(type.element) >= 4;
    }
    survey->legal &= op->opcode != OP_SCAN && op->opcode != OP_ATOMIC && !pins_program(op) &&
                     (!is_view(op) || op->operands[0]->type.rank == 0);
    survey->reductions += op->opcode == OP_REDUCE;
    survey->legal &= op->opcode != OP_REDUCE || !is_in_loop(op);
}

Spread find_spread(const Job *job, Function *kernel) {
    const Target *target = job->target;
    if (target->max_cluster < 2 || job->options->level < OPTIMISE_SCHEDULES || job->knobs.cluster == KNOB_OFF)
        return (Spread){0};
    Survey survey = {.legal = true};
    ir_walk(kernel->body, survey_op, &survey);
    /* Small blocks let a core hold several, which load while the others wait for their clusters. */
    const int blocks =
        (int)MIN(job->knobs.cluster ? power_of_two_above(job->knobs.cluster) : INT32_MAX, target->max_cluster);
    const int64_t needed = divide_up(survey.length, (int64_t)blocks * target->subgroup_size * MOST_SHARE);
    const int warps =
        (int)power_of_two_above(job->knobs.warps ? job->knobs.warps : MIN(MAX(needed, FEWEST_WARPS), MOST_WARPS));
    const int threads = warps * target->subgroup_size;
    const bool pays = job->knobs.cluster || (survey.length > WIDEST_IN_ONE_BLOCK && needed <= MOST_WARPS);
    if (!survey.legal || !survey.reductions || survey.reductions > MOST_SPREAD_REDUCTIONS || !pays ||
        threads > target->max_threads)
        return (Spread){0};
    return (Spread){blocks, threads};
}
