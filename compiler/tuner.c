#include "compiler/tuner.h"

#include "compiler/compare.h"
#include "compiler/launcher.h"
#include "compiler/scope.h"
#include "compiler/staging.h"

#include <string.h>

enum { ROUNDS = 3 };

static const double seconds_for_each_round = 0.02;

/* What a call leaves behind in one of its arguments or results. */
typedef struct {
    const char *name;
    const Tensor *tensor; /* packed, on the host */
} Trace;

typedef VEC(Trace) Traces;

typedef struct {
    const TuningTask *task;
    CompileOptions options;
    EntryRequest request; /* whose arguments are the copies */
    const Staging *staging;

    Traces reference;
    bool has_reference;
} Tuner;

/* One config, or the call as written. */
typedef struct {
    Tuner *tuner;
    const CompileOptions *options;
    const EntryRequest *request;
    Context *keeper; /* receives the reference if this is the first trial to run */

    tile_bundle *bundle;
    bool warms_up;
    int rounds;
    double seconds[ROUNDS];
} Trial;

static void close_trial(void *trial) {
    tile_bundle_close(((Trial *)trial)->bundle);
}

static Trial *create_trial(Context *context, Tuner *tuner, const CompileOptions *options, const EntryRequest *request) {
    Trial *trial = NEW(context, Trial);
    *trial = (Trial){.tuner = tuner, .options = options, .request = request, .keeper = context};
    context_defer(context, close_trial, trial);
    return trial;
}

static void add_trace(Context *context, Traces *traces, const Device *device, const char *name, const Tensor *tensor) {
    VEC_PUSH(context, traces, (Trace){name, tensor_fetch(context, device, tensor, tensor_dtype(tensor))});
}

static Traces collect_traces(Context *context, const Tuner *tuner, const Call *call) {
    Traces traces = {0};
    for (int i = 0; i < tuner->request.argument_count; i++) {
        const NamedValue *argument = &tuner->request.arguments[i];
        if (argument->value.kind == TILE_TENSOR)
            add_trace(context, &traces, call->device, argument->name, (const Tensor *)argument->value.tensor);
    }
    for (int i = 0; i < call->results.count; i++) {
        if (call->results.items[i].kind != TILE_TENSOR)
            continue;
        Tensor *result = NEW(context, Tensor);
        call_result(call, i, result);
        add_trace(context, &traces, call->device, context_format(context, "result%d", i), result);
    }
    return traces;
}

typedef struct {
    Tuner *tuner;
    Traces traces;
} Reference;

static void keep_reference(Context *keeper, void *data) {
    const Reference *reference = data;
    for (int i = 0; i < reference->traces.count; i++) {
        const Trace *trace = &reference->traces.items[i];
        const Tensor *copy =
            tensor_create(keeper, tensor_dtype(trace->tensor), trace->tensor->view.ndim, trace->tensor->shape);
        tensor_convert(copy, trace->tensor);
        VEC_PUSH(keeper, &reference->tuner->reference, (Trace){trace->name, copy});
    }
    reference->tuner->has_reference = true;
}

static void check_traces(Context *context, const Trial *trial, Traces traces) {
    Tuner *tuner = trial->tuner;
    if (!tuner->has_reference) {
        if (!context_protect(trial->keeper, keep_reference, &(Reference){tuner, traces}))
            context_fail_again(context, context_error(trial->keeper));
        return;
    }
    if (traces.count != tuner->reference.count)
        context_fail(context, NOWHERE, "it returns another number of arrays than the reference");
    for (int i = 0; i < traces.count; i++) {
        const char *difference = compare_tensors(context, traces.items[i].tensor, tuner->reference.items[i].tensor);
        if (difference)
            context_fail(context, NOWHERE, "%s%s", traces.items[i].name, difference);
    }
}

/* The call on fresh data. What an earlier candidate left in the same memory must not pass for this one's work. */
static const Call *prepare_call(Context *context, const Trial *trial) {
    const Device *device = trial->tuner->task->device;
    const tile_entry *entry = tile_bundle_entry(trial->bundle, 0);
    /* An argument that a sweep replaces is no parameter. */
    tile_value *values = NEW_ARRAY(context, tile_value, entry->parameter_count);
    for (int i = 0; i < entry->parameter_count; i++) {
        values[i] = entry->parameters[i].default_value;
        for (int j = 0; j < trial->request->argument_count; j++)
            if (!strcmp(trial->request->arguments[j].name, entry->parameters[i].name))
                values[i] = trial->request->arguments[j].value;
    }
    Call *call = NEW(context, Call);
    context_defer(context, call_release, call);
    scope_check(context, call_describe(call, device, entry, values));
    call_allocate(context, call);
    for (int i = 0; i < call->output_count; i++)
        scope_check(context, tile_fill(device->stream, call->outputs[i].data, 0xFF, call->outputs[i].bytes));
    staging_refresh(context, trial->tuner->staging);
    return call;
}

static void check_trial(Context *context, void *data) {
    Trial *trial = data;
    trial->bundle =
        launcher_compile(context, trial->options, trial->request, trial->tuner->task->device, &(Compilation){0});
    const Call *call = prepare_call(context, trial);
    call_run(context, call);
    check_traces(context, trial, collect_traces(context, trial->tuner, call));
}

static void time_trial(Context *context, void *data) {
    Trial *trial = data;
    const Call *call = prepare_call(context, trial);
    if (trial->warms_up)
        call_warm_up(context, call);
    trial->seconds[trial->rounds++] = call_time(context, call, seconds_for_each_round);
}

static void run_as_written(Context *context, Tuner *tuner, bool may_fail) {
    EntryRequest *request = context_copy(context, &tuner->request, sizeof tuner->request);
    request->sweep_count = 0;
    const char *error = scope_try(context, check_trial, create_trial(context, tuner, &tuner->options, request));
    if (error && !may_fail)
        context_fail_again(context, error);
}

static Winner winner_of(Context *context, const Tuner *tuner, const Candidate *candidate) {
    const Device *device = tuner->task->device;
    return (Winner){destination_name(context, &device->destination), candidate->choice, device->info->name,
                    candidate->seconds};
}

static Winners copy_winners(Context *context, const Winners *winners) {
    Winners copy = {0};
    for (int i = 0; i < winners->count; i++)
        VEC_PUSH(context, &copy, winners->items[i]);
    return copy;
}

static Trial *trial_of(Context *context, Tuner *tuner, const Candidate *candidate) {
    CompileOptions *options = context_copy(context, &tuner->options, sizeof tuner->options);
    options->winners = copy_winners(context, &options->winners);
    winners_put(context, &options->winners, winner_of(context, tuner, candidate));
    return create_trial(context, tuner, options, &tuner->request);
}

/* Drops the candidate if the step fails. */
static void take_step(Context *context, Candidate *candidate, void (*step)(Context *, void *), Trial *trial) {
    const char *error = scope_try(context, step, trial);
    if (error)
        candidate->dropped = context_copy(context, scope_reason(error), strcspn(scope_reason(error), "\n"));
}

/* All are checked before any is timed, because a GPU slows down while the host compiles and compares. Then they are
 * timed in turn, several times over, so that a drift in its speed favours none. */
static void judge(Context *context, Tuner *tuner, Candidate *candidates, int count) {
    Trial **trials = NEW_ARRAY(context, Trial *, count);
    for (int i = 0; i < count; i++) {
        trials[i] = trial_of(context, tuner, &candidates[i]);
        take_step(context, &candidates[i], check_trial, trials[i]);
    }
    bool is_warm = false;
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++) {
            if (candidates[i].dropped)
                continue;
            trials[i]->warms_up = !is_warm;
            take_step(context, &candidates[i], time_trial, trials[i]);
            is_warm = true;
        }
    for (int i = 0; i < count; i++)
        if (!candidates[i].dropped)
            candidates[i].seconds = call_median(trials[i]->seconds, ROUNDS);
}

/* A kernel and key, with the operation whose regions are its configs. */
typedef struct {
    TunedChoice place;
    const Op *op;
} Choice;

typedef VEC(Choice) Choices;

static void add_choice(Context *context, Choices *choices, const Op *op) {
    int64_t *keys = NEW_ARRAY(context, int64_t, op->operand_count);
    Choice choice = {{op->text, keys, op->operand_count, NULL}, op};
    for (int i = 0; i < op->operand_count; i++) {
        keys[i] = (int64_t)op->operands[i]->example;
        if (!op->operands[i]->has_example)
            choice.place.key_count = 0; /* it changes within the call, so one winner must do for all */
    }
    for (int i = 0; i < choices->count; i++)
        if (winners_same_place(&choices->items[i].place, &choice.place))
            return;
    VEC_PUSH(context, choices, choice);
}

/* Leaves out the branches that the example does not take. */
static void find_choices(Context *context, Choices *choices, const Region *region) {
    for (const Op *op = region->first; op; op = op->next) {
        if (op->opcode == OP_CHOICE)
            add_choice(context, choices, op);
        else if (op->opcode == OP_IF && op->operands[0]->has_example)
            find_choices(context, choices, op->regions[op->operands[0]->example ? 0 : 1]);
        else
            for (int i = 0; i < op->region_count; i++)
                find_choices(context, choices, op->regions[i]);
    }
}

static bool has_winner(Context *context, const Tuner *tuner, const Choice *choice) {
    const TunedChoices stored = winners_for(context, &tuner->options.winners, &tuner->task->device->destination);
    for (int i = 0; i < stored.count; i++)
        if (winners_same_place(&stored.items[i], &choice->place))
            return true;
    return false;
}

static void tune_choice(Context *context, Tuner *tuner, const Choice *choice, Tuning *tuning) {
    const int count = choice->op->region_count;
    Candidate *candidates = NEW_ARRAY(context, Candidate, count);
    for (int i = 0; i < count; i++) {
        candidates[i].choice = choice->place;
        candidates[i].choice.label = choice->op->regions[i]->label;
    }
    judge(context, tuner, candidates, count);

    Candidate best = candidates[0];
    for (int i = 0; i < count; i++) {
        const Candidate candidate = candidates[i];
        VEC_PUSH(context, &tuning->candidates, candidate);
        if (tuner->task->report)
            tuner->task->report(context, &candidate);
        if (!candidate.dropped && (best.dropped || candidate.seconds < best.seconds))
            best = candidate;
    }
    if (best.dropped)
        context_fail(context, NOWHERE, "every config of %s was dropped; of %s: %s", choice->place.kernel,
                     best.choice.label, best.dropped);
    winners_put(context, &tuner->options.winners, winner_of(context, tuner, &best));
    winners_put(context, &tuning->winners, winner_of(context, tuner, &best));
}

static void stage_arguments(Context *context, Tuner *tuner) {
    const int count = tuner->request.argument_count;
    tile_value *values = NEW_ARRAY(context, tile_value, count);
    for (int i = 0; i < count; i++)
        values[i] = tuner->request.arguments[i].value;
    tuner->staging = staging_create(context, tuner->task->device, values, count, STAGE_ALL);
    NamedValue *copies = NEW_ARRAY(context, NamedValue, count);
    for (int i = 0; i < count; i++)
        copies[i] = (NamedValue){tuner->request.arguments[i].name, values[i]};
    tuner->request.arguments = copies;
}

Tuning tuner_run(Context *context, const TuningTask *task) {
    Tuner tuner = {.task = task, .options = *task->options, .request = task->request};
    if (launcher_is_bundle(tuner.options.path))
        context_fail(context, NOWHERE, "%s holds only the configs that were chosen for it; tune its source",
                     tuner.options.path);
    tuner.options.winners = copy_winners(context, &tuner.options.winners);
    stage_arguments(context, &tuner);

    Frontend *frontend = frontend_open(context, tuner.options.path, &tuner.options.frontend);
    const Entry entry =
        compiler_translate(context, &tuner.options, frontend, tuner.request, &task->device->destination);
    Choices choices = {0};
    find_choices(context, &choices, entry.host->body);

    Tuning tuning = {0};
    for (int i = 0; i < choices.count; i++) {
        if (has_winner(context, &tuner, &choices.items[i]))
            continue;
        if (!tuner.has_reference)
            run_as_written(context, &tuner, entry.is_kernel && tuner.request.sweep_count);
        tune_choice(context, &tuner, &choices.items[i], &tuning);
    }
    return tuning;
}
