/* Gives full-width vectors to rows that start at odd addresses.
 *
 * A kernel whose tiles all have one axis of one length, and that only loads, stores, computes and reduces them, cannot
 * tell in which order the elements lie. So every coordinate is rotated by the distance from the row's start to its
 * first aligned address. Any rotation is right. This one aligns all runs of the accesses that share the row's
 * misalignment, but for the run in which the row's end meets its start; raising then tests each run's address. */
#include "ir/rewrite.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/pass.h"

/* In a shorter row, the runs at its ends are too large a part. Single elements are too slow for a longer one. */
enum { SHORTEST_ROW = 1024, LONGEST_PLAIN_ROW = 16384, DEEPEST = 64 };

typedef struct {
    const Job *job;
    Builder builder;
    const Fact *facts;
    int length;
    bool legal;
    const Op *access; /* the first whose runs could be much longer if they were aligned */
} Survey;

/* Whether the value follows from arguments, the grid, coordinates and loop indices. */
static bool is_known_early(const Value *value, int *budget) {
    Value *sources[2];
    if (!value->op)
        return !flowing_into(value, sources);
    bool known = --*budget > 0 && ir_ops[value->op->opcode].effect == EFFECT_PURE && !value->op->region_count;
    for (int i = 0; known && i < value->op->operand_count; i++)
        known = is_known_early(value->op->operands[i], budget);
    return known;
}

static bool gains_by_aligning(Survey *survey, Op *access) {
    const Type type = access_type(access);
    ir_build_before(&survey->builder, access);
    Runs runs = {&survey->builder, survey->facts, .length = longest_run(survey->job->target, type, 0)};
    const Step step = runs_step(&runs, access->operands[0], 0);
    const int64_t aligned_bytes = (int64_t)1 << runs_zeros(&runs, access->operands[0], 0);
    return step.known && step.step == element_bytes(type.element) && runs.units.count == 0 &&
           MAX(aligned_bytes, step.step) * 4 <= runs.length * step.step &&
           is_known_early(access->operands[0], &(int){DEEPEST});
}

static bool is_aligned(Survey *survey, Op *access) {
    const Type type = access_type(access);
    Runs runs = {&survey->builder, survey->facts, .length = longest_run(survey->job->target, type, 0)};
    return (int64_t)1 << runs_zeros(&runs, access->operands[0], 0) >=
           (int64_t)runs.length * element_bytes(type.element);
}

static void survey_op(Op *op, void *data) {
    Survey *survey = data;
    for (int i = 0; i < op->result_count; i++)
        survey->legal &= is_scalar_or_row(op->results[i]->type, &survey->length);
    survey->legal &= op->opcode != OP_SCAN && (!is_view(op) || op->operands[0]->type.rank == 0);
    const bool moves_row = is_load_or_store(op) && access_type(op).rank == 1;
    /* What is aligned now, such as a row of weights, would then go element by element with a test for each run. */
    if (survey->legal && moves_row && survey->length >= SHORTEST_ROW && survey->length <= LONGEST_PLAIN_ROW &&
        is_aligned(survey, op))
        survey->legal = false;
    if (survey->legal && !survey->access && moves_row && survey->length >= SHORTEST_ROW &&
        gains_by_aligning(survey, op))
        survey->access = op;
}

/* The value's first element in the first iteration of every loop, built at the cursor. */
static Value *first_element(Rewriter *rewriter, Value *value) {
    Builder *builder = &rewriter->builder;
    const Op *op = value->op;
    if (!op && !value->region->owner)
        return rewrite_get(rewriter, value);
    if (!op || op->opcode == OP_IOTA)
        return ir_integer(builder, value->type.element, 0);
    Value *operands[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = first_element(rewriter, op->operands[i]);
    if (op->opcode == OP_BROADCAST || op->opcode == OP_ASSUME)
        return operands[0];
    return ir_value(builder, op->opcode, type_scalar(value->type.element), op->operand_count, operands, op->attributes);
}

static bool rotate_op(Rewriter *rewriter, Op *op) {
    if (op->opcode == OP_IOTA)
        rewrite_set(rewriter, op->results[0], rewriter->data);
    return op->opcode == OP_IOTA;
}

Function *rotate(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES || !job->target->aligned_vectors)
        return function;
    Survey survey = {job, ir_builder(job->context, function), find_facts(job->context, function), .legal = true};
    ir_walk(function->body, survey_op, &survey);
    if (!survey.legal || !survey.access)
        return function;

    Rewriter rewriter = rewrite_function(job->context, function, true);
    Builder *builder = &rewriter.builder;
    builder->location = survey.access->location;
    const Type type = access_type(survey.access);
    Value *start = ir_cast(builder, ir_cast(builder, first_element(&rewriter, survey.access->operands[0]), ELEMENT_I64),
                           ELEMENT_I32);
    Value *behind = ir_binary_with(builder, OP_SHR, start, trailing_zeros((uint64_t)element_bytes(type.element)));
    Value *shift =
        ir_binary_with(builder, OP_AND, ir_unary(builder, OP_NEG, behind), longest_run(job->target, type, 0) - 1);
    Value *shifted = ir_binary(builder, OP_ADD, ir_iota(builder, survey.length), shift);
    rewriter.data = survey.length == power_of_two_above(survey.length)
                        ? ir_binary_with(builder, OP_AND, shifted, survey.length - 1)
                        : small_division(builder, OP_REM, shifted, ir_i32(builder, survey.length));
    rewriter.hook = rotate_op;
    builder->function->tests_alignment = true;
    return rewrite_finish(&rewriter, function);
}
