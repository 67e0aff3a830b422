/* Each rule finds a part of the call's time that a change would shorten, and by what factor. The gain follows from
 * those two, and cannot take the call past its limit. It is an estimate. */
#include "compiler/inspect/profile_internal.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONG_LOOP = 16, NARROW_TILE = 8, GOOD_DOT_SIDE = 64, CROWDED_UPDATES = 64, USUAL_TILE = 1024, SPILL_FACTOR = 2 };

static const double least_gain = 1.1, greatest_gain = 1000;

typedef struct {
    const char *kind;
    Location where;
    const char *argument; /* or NULL */
    double share, factor;
    const char *message;
} Tip;

typedef struct {
    const Profile *profile;
    Context *context;
    const Kernel *kernel;
    VEC(Tip) all;
} Coach;

/* A tip of one kind on one argument or line is given once, for all that it would shorten. */
static void add_tip(Coach *coach, Tip tip) {
    for (int i = 0; i < coach->all.count; i++) {
        Tip *earlier = &coach->all.items[i];
        if (!strcmp(earlier->kind, tip.kind) &&
            (tip.argument ? earlier->argument == tip.argument : earlier->where.line == tip.where.line)) {
            const double share = earlier->share + tip.share;
            *earlier = tip.share > earlier->share ? tip : *earlier;
            earlier->share = share;
            return;
        }
    }
    VEC_PUSH(coach->context, &coach->all, tip);
}

static double share_within(const Coach *coach, const Region *region) {
    double share = 0;
    EACH_TALLY (tally, coach->kernel)
        share += ir_encloses(region, tally->op->parent) ? costs_share_of(coach->profile, tally) : 0;
    return share;
}

static double programs_of(const Kernel *kernel) {
    return (double)launch_program_count(kernel->counts->launch);
}

/* A loop that takes one element, or a handful, at each of many steps. Samples on the loop's own line are its too. */
static void coach_loop(Op *loop, void *data) {
    Coach *coach = data;
    if (!is_loop(loop))
        return;
    const Region *body = loop->regions[loop->region_count - 1];
    double steps = 0, widest = 0;
    EACH_TALLY (tally, coach->kernel) {
        const Op *op = tally->op;
        if (!ir_encloses(body, op->parent) || !op->operand_count)
            continue;
        steps = MAX(steps, tally->runs / programs_of(coach->kernel));
        if (is_access(op) || op->opcode == OP_DOT)
            widest = MAX(widest, (double)type_count(op->operands[0]->type));
    }
    EACH_TALLY (tally, coach->kernel)
        if (!widest && ir_encloses(body, tally->op->parent) && tally->op->result_count &&
            type_count(tally->op->results[0]->type) >= NARROW_TILE)
            return;
    if (steps < LONG_LOOP || widest >= NARROW_TILE)
        return;
    const double share = share_within(coach, body) + costs_share_unclaimed(coach->profile, loop->location);
    add_tip(coach,
            (Tip){"scalar-loop", loop->location, NULL, share, MIN(costs_core_width(coach->profile), steps),
                  context_format(coach->context,
                                 "this loop takes %.0f steps of %s; work on a tile of them at once, with tl.arange and "
                                 "tl.where or a reduction, or load the one element that is needed",
                                 steps, widest > 1 ? "a few elements" : "one element")});
}

static void coach_guard(Coach *coach, const Tally *tally, int parameter, double share) {
    const Kernel *kernel = coach->kernel;
    const Launch *launch = kernel->counts->launch;
    const Movement *movement = schedule_find(&kernel->movements, tally->op);
    const char *guard = kernels_describe_guard(coach->profile, kernel, parameter);
    const char *name = launch_parameter_name(launch, parameter);
    if (!kernel->failed[parameter].zeros) {
        add_tip(coach,
                (Tip){"strided-access", tally->op->location, name, share, tally->sector_bytes / tally->bytes,
                      context_format(coach->context,
                                     "%s, so this access uses %.0f%% of the memory that it moves; make that axis "
                                     "contiguous, or let the tile run along the other",
                                     guard, 100 * tally->bytes / tally->sector_bytes)});
        return;
    }
    const bool is_pointer = launch->kernel->body->parameters.items[parameter]->type.element == ELEMENT_PTR;
    const int64_t padded =
        round_up((int64_t)launch->launch.arguments[parameter], (int64_t)1 << kernel->failed[parameter].zeros);
    /* Narrow accesses cost instructions and not bytes, so the loss grows more slowly than the width falls. */
    const double factor = sqrt((double)coach->profile->target->vector_bytes / (double)movement->width_bytes);
    add_tip(coach,
            (Tip){"misaligned", tally->op->location, name, share, factor,
                  context_format(coach->context, "%s, so this access moves %d bytes at a time and not %d; %s", guard,
                                 (int)movement->width_bytes, coach->profile->target->vector_bytes,
                                 is_pointer ? "align it"
                                            : context_format(coach->context, "pad it to %lld", (long long)padded))});
}

static void coach_access(Coach *coach, const Tally *tally) {
    const Op *op = tally->op;
    const double share = costs_share_of(coach->profile, tally), count = (double)type_count(access_type(op));
    const int guard = kernels_guard_of(coach->profile, coach->kernel, tally);
    if (op->opcode == OP_ATOMIC && tally->bytes >= CROWDED_UPDATES * tally->distinct_bytes) {
        const double of_a_program = tally->bytes / programs_of(coach->kernel) / tally->distinct_bytes;
        add_tip(coach,
                (Tip){"crowded-atomic", op->location, NULL, share, MAX(of_a_program, 1),
                      context_format(coach->context,
                                     "each address takes about %.0f of these atomics, one after another; combine them "
                                     "within the program first, as with tl.sum",
                                     tally->bytes / tally->distinct_bytes)});
    } else if (guard >= 0) {
        coach_guard(coach, tally, guard, share);
    } else if (count >= NARROW_TILE && tally->sector_bytes >= 2 * tally->bytes &&
               tally->bytes >= tally->most_bytes / 2) {
        add_tip(coach, (Tip){"strided-access", op->location, NULL, share, tally->sector_bytes / tally->bytes,
                             context_format(
                                 coach->context,
                                 "this access uses %.0f%% of the memory that it moves; let neighbouring elements of "
                                 "the tile lie side by side",
                                 100 * tally->bytes / tally->sector_bytes)});
    }
}

static bool has_doubles_in_memory(const Kernel *kernel) {
    EACH_TALLY (tally, kernel)
        if (tally->array >= 0 && access_type(tally->op).element == ELEMENT_F64)
            return true;
    return false;
}

static void coach_arithmetic(Coach *coach, const Tally *tally, bool needs_doubles) {
    const Op *op = tally->op;
    const Type type = op->results[0]->type;
    const double share = costs_share_of(coach->profile, tally);
    if (op->opcode == OP_DOT && op->parent->owner) {
        const double m = type.shape[type.rank - 2], n = type.shape[type.rank - 1];
        const double factor = GOOD_DOT_SIDE / 2.0 * (m + n) / (m * n);
        const bool has_programs_to_spare = programs_of(coach->kernel) >= factor * factor * coach->profile->cores;
        if (factor >= 2 && has_programs_to_spare)
            add_tip(coach, (Tip){"small-dot", op->location, NULL, share_within(coach, op->parent), factor,
                                 context_format(
                                     coach->context,
                                     "a dot of %.0f x %.0f loads its operands %.0f times as often as one of %d x %d; "
                                     "try larger blocks with `tilec tune --sweep`",
                                     m, n, factor, GOOD_DOT_SIDE, GOOD_DOT_SIDE)});
    } else if (type.element == ELEMENT_F64 && type.rank && !needs_doubles) {
        add_tip(coach,
                (Tip){"double-precision", op->location, NULL, share, 2,
                      "this computes in fp64, though no array of the kernel is; fp32 is at least twice as fast"});
    }
}

/* The tally of the access that moves the most. */
static const Tally *main_access(const Kernel *kernel) {
    const Tally *largest = NULL;
    EACH_TALLY (tally, kernel)
        largest = tally->array >= 0 && (!largest || tally->most_bytes > largest->most_bytes) ? tally : largest;
    return largest;
}

static void coach_shape(Coach *coach, const Tally *largest) {
    const Profile *profile = coach->profile;
    const Kernel *kernel = coach->kernel;
    const Location head = kernel->counts->launch->kernel->location;
    const double programs = programs_of(kernel), tile = (double)type_count(access_type(largest->op));
    const double elements = tile * largest->runs * largest->bytes / largest->most_bytes;
    if (largest->bytes < largest->most_bytes / 2 && tile >= 4 * costs_core_width(profile))
        add_tip(coach,
                (Tip){"mostly-masked", largest->op->location, NULL, kernel->share,
                      largest->most_bytes / largest->bytes / 2,
                      context_format(coach->context,
                                     "only %.1f%% of this tile's elements are within its mask; use a smaller block",
                                     100 * largest->bytes / largest->most_bytes)});
    if (kernel->lanes && launch_program_count(kernel->lanes) != launch_program_count(kernel->counts->launch))
        return; /* the compiler has chosen other blocks */
    if (elements / programs < costs_core_width(profile) && programs >= USUAL_TILE)
        add_tip(
            coach,
            (Tip){"small-programs", head, NULL, kernel->share, costs_core_width(profile) * programs / elements,
                  context_format(coach->context, "each of %.0f programs takes only %.0f elements; use a larger block",
                                 programs, elements / programs)});
    if (programs < profile->cores && elements / programs >= CROWDED_UPDATES * USUAL_TILE)
        add_tip(coach, (Tip){"few-programs", head, NULL, kernel->share, 1 / kernel->balance,
                             context_format(
                                 coach->context,
                                 "a grid of %.0f leaves some of the %d cores idle; split the work among more programs",
                                 programs, profile->cores)});
    else if (programs >= profile->cores && kernel->counts->sample.count == programs)
        add_tip(coach,
                (Tip){"uneven-load", head, NULL, kernel->share, 1 / kernel->balance,
                      context_format(coach->context,
                                     "the cores are busy for %.0f%% of the time that the last one takes; use more "
                                     "programs, or start the longest first",
                                     100 * kernel->balance)});
}

static void coach_spills(Coach *coach) {
    const Kernel *kernel = coach->kernel;
    if (!kernel->lanes || kernel->variant < 0)
        return;
    const Function *block = kernel->lanes->kernel;
    const int64_t spilled =
        (int64_t)coach->profile->trial->compilation.variants[kernel->variant].kernel->code.spill_bytes * block->threads;
    const double moved = (double)(spilled + block->scratch_bytes),
                 own = main_access(kernel)->bytes / programs_of(kernel);
    if (moved > 0)
        add_tip(coach,
                (Tip){"spills", block->location, NULL, kernel->share * moved / (moved + own), SPILL_FACTOR,
                      context_format(coach->context,
                                     "%.0f bytes of a program's tiles fit neither registers nor shared memory; use a "
                                     "smaller block, in a loop",
                                     moved)});
}

static double gain_of(const Tip *tip) {
    const double share = MIN(tip->share, 1);
    return 1 / (1 - share + share / tip->factor);
}

static int by_gain(const void *first, const void *second) {
    const Tip *a = first, *b = second;
    const double x = gain_of(a), y = gain_of(b);
    return x != y ? (x < y) - (x > y) : (int)a->where.line - (int)b->where.line;
}

static void coach_kernel(Coach *coach) {
    const Kernel *kernel = coach->kernel;
    const bool needs_doubles = has_doubles_in_memory(kernel);
    ir_walk(kernel->counts->launch->kernel->body, coach_loop, coach);
    EACH_TALLY (tally, kernel) {
        if (tally->array >= 0)
            coach_access(coach, tally);
        else if (tally->op->result_count)
            coach_arithmetic(coach, tally, needs_doubles);
    }
    if (main_access(kernel)) {
        coach_shape(coach, main_access(kernel));
        coach_spills(coach);
    }
}

json_t *tips_json(const Profile *profile) {
    Context *context = profile->context;
    Coach coach = {.profile = profile, .context = context};
    EACH_KERNEL (kernel, profile) {
        coach.kernel = kernel;
        coach_kernel(&coach);
    }
    const double least_seconds = profile->limit_seconds + profile->peaks.launch_seconds;
    const double most = profile->is_timed ? MIN(profile->seconds / least_seconds, greatest_gain) : greatest_gain;
    if (coach.all.count)
        qsort(coach.all.items, (size_t)coach.all.count, sizeof(Tip), by_gain);
    json_t *list = json_array();
    for (int i = 0; i < coach.all.count; i++) {
        const Tip *tip = &coach.all.items[i];
        const double gain = MIN(gain_of(tip), most);
        if (!(gain >= least_gain))
            continue;
        json_t *object = report_place(context, tip->where);
        json_object_update_new(
            object, json_pack("{s:s, s:o, s:f}", "kind", tip->kind, "argument",
                              tip->argument ? scope_json_string(context, tip->argument) : json_null(), "gain", gain));
        report_set_message(context, object, tip->where, "advice",
                           context_format(context, "%s (an estimated %.1f times as fast)", tip->message, gain));
        json_array_append(list, object);
    }
    return list;
}
