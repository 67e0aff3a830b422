/* Each variant is lowered and emitted in a context of its own, which is destroyed at once, so memory grows with the
 * number of threads and not of variants. What the bundle needs is copied to a context that each thread keeps.
 *
 * Between lowering and emitting, tasks pass a turnstile in their own order and look for an earlier one with the same
 * IR. So it is always the first of several equal kernels that is emitted. */
#include "compiler/variants.h"

#include "compiler/code_cache.h"
#include "compiler/interp_driver.h"
#include "compiler/parallel.h"
#include "compiler/scope.h"
#include "ir/print.h"

#include <pthread.h>
#include <string.h>

/* LLVM takes some tens of megabytes on each thread. */
enum { DEFAULT_THREAD_LIMIT = 8 };

typedef struct {
    Digest digest;
    int original;      /* the first task with this digest */
    const char *error; /* NULL unless it failed */
} Outcome;

typedef struct {
    const VariantTask *tasks;
    Outcome *outcomes;
    int count;
    const EmitOptions *options;
    const char *assembler; /* the path of ptxas, or NULL */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t turned;
    int next_task, next_turn, done;
    bool failed;
} Queue;

typedef struct {
    Queue *queue;
    Context *kept, *scratch;

    int index; /* the task in hand */
    bool has_turned;
    Function *lowered;
    Code code;
} Worker;

static const char *assembler_for(const VariantTask *task, const Queue *queue) {
    return task->destination->is_fallback ? NULL : queue->assembler;
}

static Code emit(Context *context, Function *kernel, const VariantTask *task, const Queue *queue) {
    const CodeForm form = queue->options->form;
    const Target *target = task->destination->target;
    if (destination_is_interpreted(task->destination))
        return emit_interp(context, kernel);
    if (!strcmp(target->name, "cpu"))
        return emit_cpu(context, kernel, target, task->options->level, form);
    if (!strcmp(target->name, "cuda"))
        return emit_ptx(context, kernel, target, form, assembler_for(task, queue));
    return emit_spirv(context, kernel, target, !strcmp(target->name, "vulkan") ? SPIRV_SHADER : SPIRV_KERNEL,
                      task->options->verify);
}

/* Covers all that `emit` reads. */
static Digest identify(Context *context, Function *kernel, const VariantTask *task, const Queue *queue) {
    const unsigned locations =
        destination_is_interpreted(task->destination) || kernel->keeps_lines ? PRINT_LOCATIONS : 0;
    const char *text = ir_print_with(context, kernel, PRINT_WITHOUT_LATE_VALUES | locations);
    const char *assembler = assembler_for(task, queue);
    const Target *target = task->destination->target;
    const bool is_native = !destination_is_interpreted(task->destination) && !strcmp(target->name, "cpu");
    const char *chip = is_native ? emit_cpu_chip(kernel, target) : destination_name(context, task->destination);
    const char *settings = context_format(context, "%s %d %d %s", chip, task->options->level, queue->options->form,
                                          assembler ? assembler : "");
    const Digest parts[] = {digest_of(text, strlen(text)), digest_of(settings, strlen(settings))};
    return digest_of(parts, sizeof parts);
}

/* Waits for all earlier tasks to come here, and finds the first whose digest is this one's. */
static void take_turn(Worker *worker) {
    Queue *queue = worker->queue;
    Outcome *outcome = &queue->outcomes[worker->index];
    pthread_mutex_lock(&queue->lock);
    while (queue->next_turn != worker->index)
        pthread_cond_wait(&queue->turned, &queue->lock);
    while (!digest_equal(queue->outcomes[outcome->original].digest, outcome->digest))
        outcome->original++;
    queue->next_turn++;
    pthread_cond_broadcast(&queue->turned);
    pthread_mutex_unlock(&queue->lock);
    worker->has_turned = true;
}

static void lower_and_emit(Context *context, void *data) {
    Worker *worker = data;
    const EmitOptions *options = worker->queue->options;
    const VariantTask *task = &worker->queue->tasks[worker->index];
    Outcome *outcome = &worker->queue->outcomes[worker->index];

    worker->lowered = passes_lower(context, task->variant, task->destination->target, task->options);
    worker->lowered->keeps_lines = options->keeps_lines;
    outcome->digest = identify(context, worker->lowered, task, worker->queue);
    take_turn(worker);
    if (outcome->original != worker->index)
        return;

    const char *cache =
        destination_is_interpreted(task->destination) || options->keeps_lines ? NULL : options->cache_folder;
    if (cache && code_cache_find(context, cache, outcome->digest, &worker->code))
        return;
    worker->code = emit(context, worker->lowered, task, worker->queue);
    if (cache)
        code_cache_store(context, cache, outcome->digest, worker->code);
}

/* The function without its operations. */
static Function *copy_outline(Context *context, const Function *function) {
    Function *outline =
        ir_function(context, context_copy(context, function->name, strlen(function->name)), function->level);
    for (int i = 0; i < function->body->parameters.count; i++)
        ir_add_parameter(context, outline, outline->body, function->body->parameters.items[i]->type);
    for (int i = 0; i < function->late_constants.count; i++)
        VEC_PUSH(context, &outline->late_constants, function->late_constants.items[i]);
    outline->location = function->location;
    outline->disjoint = function->disjoint;
    outline->threads = function->threads;
    outline->subgroup_size = function->subgroup_size;
    outline->shared_bytes = function->shared_bytes;
    outline->scratch_bytes = function->scratch_bytes;
    outline->persistent = function->persistent;
    outline->cluster = function->cluster;
    return outline;
}

static void compile_and_keep(Context *kept, void *data) {
    Worker *worker = data;
    if (!worker->scratch)
        context_fail(kept, NOWHERE, "out of memory");
    if (!context_protect(worker->scratch, lower_and_emit, worker))
        context_fail_again(kept, context_error(worker->scratch));
    BundleKernel *kernel = worker->queue->tasks[worker->index].kernel;
    kernel->function = copy_outline(kept, worker->lowered);
    kernel->code = worker->code;
    kernel->code.bytes = context_copy(kept, worker->code.bytes, worker->code.length);
    kernel->code.lines = (CodeLines){0};
    for (int i = 0; i < worker->code.lines.count; i++) {
        CodeLine line = worker->code.lines.items[i];
        line.path = context_copy(kept, line.path, strlen(line.path));
        VEC_PUSH(kept, &kernel->code.lines, line);
    }
}

/* Tasks are handed out in order, so all those before one that fails are still carried out. */
static bool take_task(Worker *worker, bool last_failed) {
    Queue *queue = worker->queue;
    pthread_mutex_lock(&queue->lock);
    queue->failed |= last_failed;
    const bool taken = !queue->failed && queue->next_task < queue->count;
    if (taken)
        worker->index = queue->next_task++;
    pthread_mutex_unlock(&queue->lock);
    return taken;
}

static void count_done(Queue *queue) {
    pthread_mutex_lock(&queue->lock);
    if (queue->options->progress)
        queue->options->progress(queue->options->progress_data, ++queue->done, queue->count);
    pthread_mutex_unlock(&queue->lock);
}

static void work(void *workers, int number) {
    Worker *worker = (Worker *)workers + number;
    for (bool failed = false; take_task(worker, failed);) {
        worker->scratch = context_create();
        worker->has_turned = false;
        worker->code = (Code){0};
        failed = !context_protect(worker->kept, compile_and_keep, worker);
        if (failed)
            worker->queue->outcomes[worker->index].error = context_error(worker->kept);
        if (worker->scratch)
            context_destroy(worker->scratch);
        if (!worker->has_turned)
            take_turn(worker);
        count_done(worker->queue);
    }
}

static const char *find_assembler(Context *context, const VariantTask *tasks, int count) {
    for (int i = 0; i < count; i++)
        if (!strcmp(tasks[i].destination->driver, "cuda"))
            return emit_find_assembler(context);
    return NULL;
}

void variants_compile(Context *context, const VariantTask *tasks, int count, const EmitOptions *options) {
    Queue queue = {.tasks = tasks,
                   .outcomes = NEW_ARRAY(context, Outcome, count),
                   .count = count,
                   .options = options,
                   .assembler = find_assembler(context, tasks, count),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .turned = PTHREAD_COND_INITIALIZER};
    const int threads = MIN(options->threads ? options->threads : MIN(parallel_cores(), DEFAULT_THREAD_LIMIT), count);
    Worker *workers = NEW_ARRAY(context, Worker, threads);
    for (int i = 0; i < threads; i++)
        workers[i] = (Worker){.queue = &queue, .kept = scope_child(context)};
    parallel_run(threads, threads, work, workers);

    for (int i = 0; i < count; i++) {
        if (queue.outcomes[i].error)
            context_fail_again(context, queue.outcomes[i].error);
        tasks[i].kernel->code = tasks[queue.outcomes[i].original].kernel->code;
    }
}
