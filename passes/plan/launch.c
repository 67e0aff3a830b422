/* Turns a launch into guards and dispatches.
 *
 * The kernel first takes in what the launcher proves: arguments that are constants, or equal to each other, or fresh
 * allocations. For all calls, there is then one variant for each likely order of the operands in memory, with every
 * wish granted, and a general one behind them that takes nothing for granted. For an example there is the one variant
 * whose wishes the example grants, and a call that grants fewer or more misses. */
#include "ir/scalar.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/facts.h"
#include "passes/plan/guards.h"
#include "passes/plan/intervals.h"
#include "passes/retile/retile.h"

enum { ALLOCATION_ZEROS = 4, TURNED_STRIDES = 2 };

/* The rewrites that replace a variant, and do not add one. */
enum { ALWAYS_ALLOWED = MAY(CROWD) | MAY(CHUNK) | MAY(NARROW) | MAY(SLICE) | MAY(MERGE) };

typedef VEC(Guard *) GuardSets;

/* A kernel with its constant and repeated arguments bound. */
typedef struct {
    Function *kernel, *with_small_divisions;
    bool *accessed, *written;
    GuardSets fast; /* for all calls; the likeliest first */
} Prepared;

typedef struct {
    Prepared *prepared;
    Value **operands, **arguments;
    int count;
    Knobs knobs;
    const char *config;
    Value *apart;    /* whether the arguments are disjoint */
    Value *disjoint; /* the same, or false if that is not worth a variant */
    Value *small;    /* the guard on its divisions, or NULL */
} Launch;

typedef struct {
    const Launch *launch;
    const Guard *guards;
    bool disjoint, small;
    bool general;     /* it has nothing to fall back on */
    bool mends;       /* it grants no wishes, and is there for its rewrites */
    unsigned allowed; /* rewrites */
    int next;         /* in `fast` */
} Case;

static Guard *no_guards(Planner *planner, int count) {
    return NEW_ARRAY(planner->job.context, Guard, count);
}

/* Fills in what each parameter is bound to: itself, an earlier parameter, or -1 and a constant. */
static void find_bindings(const Function *kernel, Value *const *arguments, int64_t (*bindings)[2]) {
    Value *const *parameters = kernel->body->parameters.items;
    for (int i = 0; i < kernel->body->parameters.count; i++) {
        Scalar bits;
        int same = 0;
        while (arguments[same] != arguments[i] || parameters[same]->type.element != parameters[i]->type.element)
            same++;
        bindings[i][0] = same;
        if (ir_constant_of(arguments[i], &bits) && parameters[i]->type.element != ELEMENT_PTR) {
            bindings[i][0] = -1;
            bindings[i][1] =
                (int64_t)scalar_apply(OP_CAST, parameters[i]->type.element, arguments[i]->type.element, 0, &bits);
        }
    }
}

static Function *bind_arguments(Context *context, Function *source, int64_t (*bindings)[2]) {
    Rewriter rewriter = rewrite_function(context, source, false);
    Value **parameters = rewriter.builder.function->body->parameters.items;
    for (int i = 0; i < source->body->parameters.count; i++)
        rewrite_set(&rewriter, source->body->parameters.items[i],
                    bindings[i][0] < 0
                        ? ir_constant(&rewriter.builder, parameters[i]->type.element, (Scalar)bindings[i][1])
                        : parameters[bindings[i][0]]);
    return rewrite_finish(&rewriter, source);
}

static Function *with_small_divisions(const Job *job, const Function *kernel) {
    Function *copy = copy_kernel(job->context, kernel, 0, NULL);
    mark_small_divisions(job->context, copy);
    return unwrap(job, copy);
}

Task preview_launch(Planner *planner, const Op *launch) {
    Context *context = planner->job.context;
    PassOptions quiet = *planner->job.options;
    quiet.print = NULL;
    const Job job = {context, planner->job.target, .options = &quiet};
    Value **operands = rewrite_operands(&planner->rewriter, launch);
    int64_t (*bindings)[2] = context_allocate(context, (size_t)launch->operand_count, sizeof *bindings);
    find_bindings(launch->kernel, operands + GRID_AXES, bindings);
    Function *kernel =
        with_small_divisions(&job, prepare_kernel(&job, bind_arguments(context, launch->kernel, bindings)));
    kernel->disjoint = true;
    return (Task){kernel, operands, quiet.knobs, .allowed = quiet.level >= OPTIMISE_SCHEDULES ? MAY_ANY : 0};
}

static Prepared *prepare(Planner *planner, Function *source, Value *const *arguments) {
    Context *context = planner->job.context;
    const int count = source->body->parameters.count;
    int64_t (*key)[2] = context_allocate(context, (size_t)count + 1, sizeof *key);
    find_bindings(source, arguments, key);
    key[count][0] = (int64_t)(intptr_t)source;
    void **slot = map_slot(context, &planner->prepared, key, ((size_t)count + 1) * sizeof *key);
    if (*slot)
        return *slot;

    Prepared *prepared = *slot = NEW(context, Prepared);
    prepared->kernel = unwrap(&planner->job, prepare_kernel(&planner->job, bind_arguments(context, source, key)));
    prepared->with_small_divisions = with_small_divisions(&planner->job, prepared->kernel);
    prepared->accessed = NEW_ARRAY(context, bool, count);
    prepared->written = NEW_ARRAY(context, bool, count);
    find_accessed(&planner->job, prepared->kernel, prepared->accessed, prepared->written);
    return prepared;
}

static Value *test_disjoint(Builder *builder, const Launch *launch) {
    const Prepared *prepared = launch->prepared;
    Value *disjoint = ir_bool(builder, true);
    for (int i = 0; i < launch->count; i++) {
        for (int j = 0; j < i && prepared->accessed[i]; j++) {
            if (!prepared->accessed[j] || !(prepared->written[i] || prepared->written[j]))
                continue;
            Value *a = storage_of(launch->arguments[i]);
            Value *b = storage_of(launch->arguments[j]);
            if (a == b || !a || !b)
                return ir_bool(builder, false);
            if (ir_made_by(a, OP_ARGUMENT) && ir_made_by(b, OP_ARGUMENT))
                disjoint =
                    ir_binary(builder, OP_AND, disjoint,
                              ir_not(builder, ir_value(builder, OP_OVERLAP, disjoint->type, OPERANDS(a, b), NULL)));
        }
    }
    return disjoint;
}

static Value *is_multiple(Builder *builder, Value *value, int zeros) {
    if (zeros <= 0 || (ir_made_by(value, OP_ALLOCATE) && zeros <= ALLOCATION_ZEROS))
        return ir_bool(builder, true);
    Value *low_bits = ir_binary_with(builder, OP_AND, ir_cast(builder, value, ELEMENT_I64), ((int64_t)1 << zeros) - 1);
    return ir_binary_with(builder, OP_EQ, low_bits, 0);
}

static Value *is_one(Builder *builder, Value *value) {
    return ir_binary_with(builder, OP_EQ, ir_cast(builder, value, ELEMENT_I64), 1);
}

static Value *test_guards(Builder *builder, const Launch *launch, const Guard *guards) {
    Value *all = ir_bool(builder, true);
    for (int i = 0; i < launch->count; i++) {
        Value *argument = launch->arguments[i];
        all = ir_binary(builder, OP_AND, all,
                        guards[i].is_one ? is_one(builder, argument) : is_multiple(builder, argument, guards[i].zeros));
    }
    return all;
}

static Planning dispatch_general;

static void dispatch(Planner *planner, const void *data) {
    const Case *chosen = data;
    const Launch *launch = chosen->launch;
    const PassOptions *options = planner->job.options;
    Function *kernel = chosen->small ? launch->prepared->with_small_divisions : launch->prepared->kernel;
    Task task = {assume_guards(&planner->job, kernel, chosen->guards, chosen->disjoint),
                 launch->operands,
                 launch->knobs,
                 launch->config,
                 .apart = launch->apart,
                 .only_rewritten = chosen->mends && planner->fallback.region,
                 .general = chosen->general ? NULL : dispatch_general,
                 .launch = launch};
    if (launch->disjoint == launch->apart)
        task.apart = ir_bool(&planner->rewriter.builder, chosen->disjoint);
    if (options->level >= OPTIMISE_SCHEDULES && options->last_level != LEVEL_TILE)
        task.allowed = (chosen->allowed & ~planner->config.withheld) | ALWAYS_ALLOWED;
    plan_task(planner, &task);
}

static void dispatch_by_overlap(Planner *planner, const void *data) {
    const Case *overlapping = data;
    Case disjoint = *overlapping;
    Case rare = *overlapping;
    disjoint.disjoint = true;
    if (!planner->by_example && !ir_made_by(rare.launch->disjoint, OP_CONSTANT))
        rare.allowed = 0;
    plan_branch(planner, disjoint.launch->disjoint, dispatch, &disjoint, dispatch, &rare);
}

/* Misaligned sizes are common, and misaligned addresses are not. */
static bool guards_only_addresses(const Launch *launch) {
    const Guard *guards = launch->prepared->fast.items[0];
    for (int i = 0; i < launch->count; i++)
        if (launch->arguments[i]->type.element != ELEMENT_PTR && (guards[i].is_one || guards[i].zeros))
            return false;
    return !launch->small;
}

static void dispatch_general(Planner *planner, const void *data) {
    const Launch *launch = data;
    if (planner->fallback.region) {
        plan_config(planner, planner->fallback, (Config){0});
        return;
    }
    dispatch(planner, &(Case){launch, no_guards(planner, launch->count), .disjoint = ir_is_integer(launch->disjoint, 1),
                              .general = true});
}

/* Tries the fast cases in turn, then one more, and then the general. With dots whose sizes or strides may be wrong, the
 * one more grants no wishes, and mends the operands instead. Otherwise it is the likeliest without its guard on
 * divisions, if it has one. */
static void dispatch_first_granted(Planner *planner, const void *data) {
    Builder *builder = &planner->rewriter.builder;
    const Case *from = data;
    const Launch *launch = from->launch;
    const GuardSets *fast = &launch->prepared->fast;
    const bool has_dots = kernel_sizes(&planner->job, launch->prepared->kernel).count > 0;
    if (from->next == fast->count + (has_dots ? !guards_only_addresses(launch) : launch->small != NULL)) {
        dispatch_general(planner, launch);
        return;
    }
    Case granted = {launch, fast->items[from->next % fast->count],
                    .small = launch->small && (from->next < fast->count || has_dots)};
    if (from->next == fast->count && has_dots) {
        granted.guards = no_guards(planner, launch->count);
        granted.allowed = MAY(PACK) | MAY(REPACK);
        granted.mends = true;
    } else if (from->next < fast->count) {
        /* The second operand is the likelier to be transposed. */
        granted.allowed = from->next % 2 ? 0 : MAY(REPACK) | MAY(GROW) | MAY(SPLIT);
    }
    Value *holds = test_guards(builder, launch, granted.guards);
    plan_branch(planner, granted.small ? ir_binary(builder, OP_AND, holds, launch->small) : holds, dispatch_by_overlap,
                &granted, dispatch_first_granted, &(Case){launch, .next = from->next + 1});
}

static int count_units(const Guard *guards, int count) {
    int units = 0;
    for (int i = 0; i < count; i++)
        units += guards[i].is_one;
    return units;
}

/* The likeliest strides, and each way of replacing the first few of them by another: transposed operands. */
static void find_fast_cases(Planner *planner, const Launch *launch) {
    const Job *job = &planner->job;
    Prepared *prepared = launch->prepared;
    const bool masks = kernel_sizes(job, prepared->kernel).count > 0;
    for (int turned = 0; turned < 1 << TURNED_STRIDES; turned++) {
        const Guard *likeliest = turned ? prepared->fast.items[0] : NULL;
        bool *never_one = NEW_ARRAY(job->context, bool, launch->count);
        int left = turned;
        for (int i = 0; left && i < launch->count; i++) {
            never_one[i] = likeliest[i].is_one && (left & 1);
            left >>= likeliest[i].is_one;
        }
        Guard *guards = no_guards(planner, launch->count);
        wish_unit_strides(job, prepared->kernel, never_one, guards);
        if (left || (turned && count_units(guards, launch->count) < count_units(likeliest, launch->count)))
            continue;
        wish_alignment(job, prepared->kernel, masks, guards);
        VEC_PUSH(job->context, &prepared->fast, guards);
    }
}

static void dispatch_by_example(Planner *planner, const Launch *launch) {
    const Job *job = &planner->job;
    Builder *builder = &planner->rewriter.builder;
    Function *kernel = launch->prepared->kernel;
    Value *const *arguments = launch->arguments;
    bool *never_one = NEW_ARRAY(job->context, bool, launch->count);
    Guard *likeliest = no_guards(planner, launch->count);
    Guard *guards = no_guards(planner, launch->count);
    wish_unit_strides(job, kernel, never_one, likeliest);
    for (int i = 0; i < launch->count; i++) {
        never_one[i] = !arguments[i]->has_example || arguments[i]->example != 1;
        if (likeliest[i].is_one && never_one[i] && arguments[i]->has_example)
            plan_expect(planner, ir_not(builder, is_one(builder, arguments[i])));
    }
    wish_unit_strides(job, kernel, never_one, guards);
    wish_alignment(job, kernel, true, guards);
    for (int i = 0; i < launch->count; i++) {
        const int wished = guards[i].zeros;
        guards[i].zeros = arguments[i]->has_example ? MIN(wished, trailing_zeros(arguments[i]->example)) : 0;
        if (guards[i].zeros < wished && arguments[i]->has_example)
            plan_expect(planner, ir_not(builder, is_multiple(builder, arguments[i], wished)));
    }
    plan_expect(planner, test_guards(builder, launch, guards));
    plan_branch(planner, launch->small ? launch->small : ir_bool(builder, false), dispatch_by_overlap,
                &(Case){launch, guards, .small = true, .allowed = MAY_ANY}, dispatch_by_overlap,
                &(Case){launch, guards, .allowed = MAY_ANY});
}

void plan_launch(Planner *planner, const Op *op) {
    const Job *job = &planner->job;
    Builder *builder = &planner->rewriter.builder;
    Launch launch = {.operands = rewrite_operands(&planner->rewriter, op), .count = op->operand_count - GRID_AXES};
    launch.arguments = launch.operands + GRID_AXES;
    launch.prepared = prepare(planner, op->kernel, launch.arguments);
    for (const Region *region = op->parent; region->owner && !launch.config; region = region->owner->parent)
        launch.config = region->label;
    launch.knobs = knobs_over(job->options->knobs, knobs_read(job->context, op->text));
    if (job->options->level < OPTIMISE_VECTORS || job->options->last_level == LEVEL_TILE) {
        dispatch(planner, &(Case){&launch, .guards = no_guards(planner, launch.count), .general = true});
        return;
    }
    launch.small = test_small_divisions(builder, launch.prepared->kernel, launch.operands);
    launch.apart = launch.disjoint = test_disjoint(builder, &launch);
    if (!ir_is_integer(launch.disjoint, 1) && !wishes_disjoint(job, launch.prepared->kernel))
        launch.disjoint = ir_bool(builder, false);
    if (planner->by_example) {
        dispatch_by_example(planner, &launch);
        return;
    }
    if (!launch.prepared->fast.count)
        find_fast_cases(planner, &launch);
    dispatch_first_granted(planner, &(Case){&launch, .next = 0});
}
