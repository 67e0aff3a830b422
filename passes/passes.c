/* The order of the passes over a kernel. */
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "passes/legalise/legalise.h"
#include "passes/mapped/columns.h"
#include "passes/pass.h"

#include <string.h>

static Function *legalise_lanes(const Job *job, Function *function) {
    return simplify(job, legalise(job->context, function, job->target));
}

/* X(name, function, the earliest `last_level` that runs it). Planning runs between the two lists. */
#define BEFORE_PLANNING(X)                                                                                             \
    X("simplify", simplify, LEVEL_TILE)                                                                                \
    X("widen", widen, LEVEL_TILE)                                                                                      \
    X("induction", close_inductions, LEVEL_TILE)
#define AFTER_PLANNING(X)                                                                                              \
    X("reciprocals", share_reciprocals, LEVEL_MAPPED)                                                                  \
    X("halves", narrow_products, LEVEL_MAPPED)                                                                         \
    X("rotate", rotate, LEVEL_MAPPED)                                                                                  \
    X("expand", expand, LEVEL_MAPPED)                                                                                  \
    X("products", adapt_products, LEVEL_MAPPED)                                                                        \
    X("raise", raise_accesses, LEVEL_MAPPED)                                                                           \
    X("separate", separate, LEVEL_MAPPED)                                                                              \
    X("rebase", rebase, LEVEL_MAPPED)                                                                                  \
    X("split-dots", split_dots, LEVEL_MAPPED)                                                                          \
    X("skew", skew, LEVEL_MAPPED)                                                                                      \
    X("lay-out", lay_out, LEVEL_MAPPED)                                                                                \
    X("columns", feed_columns, LEVEL_MAPPED)                                                                           \
    X("specialise", specialise_crews, LEVEL_MAPPED)                                                                    \
    X("pipeline", pipeline, LEVEL_MAPPED)                                                                              \
    X("overlap", overlap, LEVEL_MAPPED)                                                                                \
    X("allocate", allocate, LEVEL_MAPPED)                                                                              \
    X("synchronise", synchronise, LEVEL_MAPPED)                                                                        \
    X("turns", take_turns, LEVEL_MAPPED)                                                                               \
    X("vectorise", vectorise, LEVEL_LANE)                                                                              \
    X("unroll", unroll_reading, LEVEL_LANE)                                                                            \
    X("legalise", legalise_lanes, LEVEL_LANE)

#define NAME(name, ...) name,
const char *const passes_names[] = {"parse", BEFORE_PLANNING(NAME) "plan", AFTER_PLANNING(NAME) NULL};

Function *pass_done(const Job *job, const char *name, Function *function) {
    const PassOptions *options = job->options;
    if (options->print && options->print_after &&
        (!strcmp(options->print_after, name) || !strcmp(options->print_after, "all")))
        options->print(options->print_data, name, ir_print(job->context, function));
    if (options->verify)
        ir_verify(job->context, function, name);
    return function;
}

#define RUN(name, pass, level)                                                                                         \
    if ((level) <= job->options->last_level)                                                                           \
        function = pass_done(job, name, pass(job, function));

Function *prepare_kernel(const Job *job, Function *function) {
    pass_done(job, "parse", function);
    BEFORE_PLANNING(RUN)
    return function;
}

/* Until the kernel is laid out, a pass may bring its dots to a matrix unit. */
#define FIT_AND_RUN(name, pass, last)                                                                                  \
    if (function->level == LEVEL_TILE)                                                                                 \
        job->target = target_for_kernel(&offered, function);                                                           \
    RUN(name, pass, last)

Function *passes_lower(Context *context, const Variant *variant, const Target *target, const PassOptions *options) {
    const Job offered = {context, target, options, variant->knobs};
    Job *job = &(Job){context, target, options, variant->knobs};
    Function *function = pass_done(job, "plan", simplify(job, variant->kernel));
    AFTER_PLANNING(FIT_AND_RUN)
    return function;
}
