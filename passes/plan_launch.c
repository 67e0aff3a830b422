/* Turns a launch into guards and dispatches.
 *
 * The kernel first takes in what the launcher proves: arguments that are constants, or equal to each other, or fresh
 * allocations. For all calls, there is then one variant for each likely order of the operands in memory, with every
 * wish granted, and a general one behind them that takes nothing for granted. For an example there is the one variant
 * whose wishes the example grants, and a call that grants fewer or more misses. */
#include "ir/scalar.h"
#include "passes/boxes.h"
#include "passes/dots.h"
#include "passes/facts.h"
#include "passes/guards.h"
#include "passes/intervals.h"
#include "passes/merge.h"
#include "passes/plan.h"

enum { ALLOCATION_ZEROS = 4, TURNED_STRIDES = 2, BLOCKS_FOR_EACH_CORE = 4 };

typedef VEC(Guard *) GuardSets;

/* A kernel with its constant and repeated arguments bound. */
typedef struct {
    Function *kernel, *with_small_divisions;
    bool *accessed, *written;
    Merging merging;
    GuardSets fast; /* for all calls; the likeliest first */
} Prepared;

typedef struct {
    Prepared *prepared;
    Value **operands, **arguments;
    int count;
    Knobs knobs;
    const char *config;
    Value *disjoint;
    Value *small; /* the guard on its divisions, or NULL */
} Launch;

typedef struct {
    const Launch *launch;
    const Guard *guards;
    bool disjoint, small, merged;
    int next; /* in `fast` */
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

static Prepared *prepare(Planner *planner, Function *source, Value *const *arguments) {
    Context *context = planner->job.context;
    const int count = source->body->parameters.count;
    int64_t (*key)[2] = context_allocate(context, (size_t)count + 1, sizeof *key);
    find_bindings(source, arguments, key);
    key[count][0] = (int64_t)(intptr_t)source;
    void **slot = map_slot(context, &planner->prepared, key, ((size_t)count + 1) * sizeof *key);
    if (*slot)
        return *slot;

    Rewriter rewriter = rewrite_function(context, source, false);
    Value **parameters = rewriter.builder.function->body->parameters.items;
    for (int i = 0; i < count; i++)
        rewrite_set(&rewriter, source->body->parameters.items[i],
                    key[i][0] < 0 ? ir_constant(&rewriter.builder, parameters[i]->type.element, (Scalar)key[i][1])
                                  : parameters[key[i][0]]);
    Prepared *prepared = *slot = NEW(context, Prepared);
    prepared->kernel = unwrap(&planner->job, prepare_kernel(&planner->job, rewrite_finish(&rewriter, source)));
    rewriter = rewrite_function(context, prepared->kernel, false);
    prepared->with_small_divisions = rewrite_finish(&rewriter, prepared->kernel);
    mark_small_divisions(context, prepared->with_small_divisions);
    prepared->with_small_divisions = unwrap(&planner->job, prepared->with_small_divisions);
    prepared->merging = consider_merging(&planner->job, prepared->kernel);
    prepared->accessed = NEW_ARRAY(context, bool, count);
    prepared->written = NEW_ARRAY(context, bool, count);
    find_accessed(&planner->job, prepared->kernel, prepared->accessed, prepared->written);
    return prepared;
}

static Value *storage_of(Value *pointer) {
    while (ir_made_by(pointer, OP_OFFSET))
        pointer = pointer->op->operands[0];
    return pointer;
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
            const bool traced = (ir_made_by(a, OP_ALLOCATE) || ir_made_by(a, OP_ARGUMENT)) &&
                                (ir_made_by(b, OP_ALLOCATE) || ir_made_by(b, OP_ARGUMENT));
            if (a == b || !traced)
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

/* The operands of a dispatch whose blocks each run `factor` programs. */
static Value **merged_operands(Builder *builder, const Launch *launch, int factor) {
    const int count = GRID_AXES + launch->count;
    Value **operands = NEW_ARRAY(builder->context, Value *, count + 1);
    for (int i = 0; i < count; i++)
        operands[i] = launch->operands[i];
    Value *programs = operands[count] = operands[0];
    Value *blocks = ir_binary_with(builder, OP_DIV, ir_binary_with(builder, OP_ADD, programs, factor - 1), factor);
    operands[0] = ir_binary(builder, OP_MIN, blocks, programs); /* a negative grid stays an error */
    return operands;
}

/* A variant, and the sizes that its boxes take as further arguments. */
typedef struct {
    int number;
    BoxSizes sizes;
} Known;

typedef struct {
    int number;
    Values operands;
} Dispatch;

static void emit_dispatch(Planner *planner, const void *data) {
    const Dispatch *dispatch = data;
    ir_op(&planner->rewriter.builder, OP_DISPATCH, dispatch->operands.count, dispatch->operands.items)->attributes[0] =
        dispatch->number;
}

static void dispatch_general(Planner *planner, const void *data);

static void dispatch_variant(Planner *planner, const void *data) {
    const Case *chosen = data;
    const Launch *launch = chosen->launch;
    Context *context = planner->job.context;
    const intptr_t identity[] = {(intptr_t)launch->prepared, chosen->disjoint, chosen->small, chosen->merged};
    const int factor = launch->prepared->merging.factor;
    Text key = {0};
    text_append(context, &key, identity, sizeof identity);
    text_append(context, &key, &launch->knobs, sizeof launch->knobs);
    text_append(context, &key, chosen->guards, (size_t)launch->count * sizeof(Guard));
    void **slot = map_slot(context, &planner->known_variants, key.bytes, key.length);
    if (!*slot) {

        Function *kernel = chosen->small ? launch->prepared->with_small_divisions : launch->prepared->kernel;
        kernel = specialise(&planner->job, kernel, chosen->guards, chosen->disjoint);
        if (chosen->merged)
            kernel = merge_programs(&planner->job, kernel, factor);
        const Known known = {planner->variants->count, find_boxes(&planner->job, kernel)};
        *slot = context_copy(context, &known, sizeof known);
        VEC_PUSH(context, planner->variants, (Variant){kernel, launch->knobs, launch->config});
    }
    Builder *builder = &planner->rewriter.builder;
    Value **operands = chosen->merged ? merged_operands(builder, launch, factor) : launch->operands;
    const Known *known = *slot;
    Dispatch dispatch = {.number = known->number};
    for (int i = 0; i < GRID_AXES + launch->count + chosen->merged; i++)
        VEC_PUSH(context, &dispatch.operands, operands[i]);
    plan_branch(planner, pass_box_sizes(builder, &known->sizes, &dispatch.operands), emit_dispatch, &dispatch,
                dispatch_general, launch);
}

/* Merges programs unless that could leave cores idle, or fill blocks with repeats of a short first axis. */
static void dispatch(Planner *planner, const void *data) {
    Builder *builder = &planner->rewriter.builder;
    const Case *plain = data;
    Value *const *grid = plain->launch->operands;
    const Merging merging = plain->launch->prepared->merging;
    Value *pays = ir_bool(builder, merging.factor > 1 && planner->job.options->last_level != LEVEL_TILE);
    if (merging.loops || !ir_is_integer(grid[1], 1) || !ir_is_integer(grid[2], 1)) {
        const int64_t least =
            (int64_t)merging.factor * (merging.loops ? BLOCKS_FOR_EACH_CORE * planner->job.target->cores : 2);
        pays = ir_binary(builder, OP_AND, pays,
                         ir_binary(builder, OP_LE, ir_integer(builder, ELEMENT_I64, least), grid[0]));
    }
    Case merged = *plain;
    merged.merged = true;
    plan_branch(planner, pays, dispatch_variant, &merged, dispatch_variant, plain);
}

static void dispatch_by_overlap(Planner *planner, const void *data) {
    const Case *overlapping = data;
    Case disjoint = *overlapping;
    disjoint.disjoint = true;
    plan_branch(planner, disjoint.launch->disjoint, dispatch, &disjoint, dispatch, overlapping);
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
    const Region *fallback = planner->fallback;
    if (fallback && launch->prepared->fast.count && guards_only_addresses(launch)) {
        planner->fallback = NULL;
        rewrite_inline(&planner->rewriter, fallback, NULL);
        planner->fallback = fallback;
        return;
    }
    dispatch(planner,
             &(Case){launch, no_guards(planner, launch->count), .disjoint = ir_is_integer(launch->disjoint, 1)});
}

/* Tries the fast cases in turn; then, if they have a guard on divisions, the likeliest without it; then the general. */
static void dispatch_first_granted(Planner *planner, const void *data) {
    Builder *builder = &planner->rewriter.builder;
    const Case *from = data;
    const Launch *launch = from->launch;
    const GuardSets *fast = &launch->prepared->fast;
    if (from->next == fast->count + (launch->small != NULL)) {
        dispatch_general(planner, launch);
        return;
    }
    const Case granted = {launch, fast->items[from->next % fast->count],
                          .small = launch->small && from->next < fast->count};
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
                &(Case){launch, guards, .small = true}, dispatch_by_overlap, &(Case){launch, guards, .small = false});
}

void plan_launch(Planner *planner, const Op *op) {
    const Job *job = &planner->job;
    Builder *builder = &planner->rewriter.builder;
    Launch launch = {.operands = rewrite_operands(&planner->rewriter, op), .count = op->operand_count - GRID_AXES};
    launch.arguments = launch.operands + GRID_AXES;
    launch.prepared = prepare(planner, op->kernel, launch.arguments);
    for (const Region *region = op->parent; region->owner && !launch.config; region = region->owner->parent)
        launch.config = region->label;
    if (planner->winner)
        launch.knobs = knobs_over(planner->winner->knobs, (Knobs){.warps = (int)op->attributes[LAUNCH_WARPS],
                                                                  .stages = (int)op->attributes[LAUNCH_STAGES]});
    launch.knobs = knobs_over(job->options->knobs, launch.knobs);
    if (job->options->level < LEVEL_VECTORS || job->options->last_level == LEVEL_TILE) {
        dispatch(planner, &(Case){&launch, .guards = no_guards(planner, launch.count)});
        return;
    }
    launch.small = test_small_divisions(builder, launch.prepared->kernel, launch.operands);
    launch.disjoint = test_disjoint(builder, &launch);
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
