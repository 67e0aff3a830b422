/* The CPU's worker threads.
 *
 * Each thread has an even share of a job's items, since neighbouring programs share data. It claims them in runs that
 * shrink toward the end, and then helps with the others' shares, so uneven items and uneven cores still finish
 * together. The caller works too, and waits only for workers that joined in, never for one that is still waking. A
 * thread with nothing to do spins for a moment, since launches come in bursts, then sleeps. */
#include "runtime/thread_pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SPIN_SECONDS 100e-6

enum { CACHE_LINE_BYTES = 64, RUNS_PER_THREAD = 8, WORKER_STACK_BYTES = 16 << 20 };

typedef struct {
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t next; /* the first unclaimed item of its share */
    uint64_t end;
    ThreadPool *pool;
    pthread_t thread;
    LocalMemory local;
} Worker;

struct ThreadPool {
    _Alignas(CACHE_LINE_BYTES) atomic_uint posts; /* of jobs, and of the order to stop */
    atomic_uint joined;                           /* workers inside the job, or looking for it */
    _Atomic(const PoolJob *) job;                 /* NULL once no more may join */
    atomic_bool stopping;

    pthread_mutex_t turn; /* held through a job */
    pid_t process;
    tile_threads lent; /* if it has `run`, the pool starts none */
    void *callers_local;
    double callers_item_seconds;
    int worker_count;
    Worker workers[]; /* the first is the caller */
};

tile_status tile_local_reserve(LocalMemory *local, size_t bytes) {
    if (bytes <= local->capacity)
        return TILE_OK;
    bytes = align_up(bytes, CACHE_LINE_BYTES);
    void *old = local->bytes, *grown = tile_host_allocate(bytes);
    if (!grown)
        return OUT_OF_MEMORY();
    *local = (LocalMemory){grown, bytes};
    free(old);
    return TILE_OK;
}

static void work(void *data, int number) {
    ThreadPool *pool = data;
    const PoolJob *job = pool->job;
    if (!job)
        return;
    void *local = number ? pool->workers[number].local.bytes : pool->callers_local;
    const bool has_begun = !number && job->first > 0;
    const double start = number ? 0 : tile_host_seconds();
    uint64_t longest = (job->end - job->first) / (RUNS_PER_THREAD * (uint64_t)pool->worker_count), done = 0;
    for (int turn = 0; turn < pool->worker_count; turn++) {
        Worker *owner = &pool->workers[(number + turn) % pool->worker_count];
        for (uint64_t first = owner->next; first < owner->end;) {
            uint64_t count = larger(smaller(longest, (owner->end - first) / 4), 1);
            if (!atomic_compare_exchange_weak(&owner->next, &first, first + count))
                continue;
            job->run(job->data, local, first, first + count, has_begun || done > 0);
            done += count;
            first = owner->next;
        }
    }
    if (!number && done > 0)
        pool->callers_item_seconds = (tile_host_seconds() - start) / (double)done;
}

/* With a condition variable, all that wake would queue for its mutex. */
static void await_change(atomic_uint *word, unsigned seen) {
    for (double start = tile_host_seconds(); *word == seen && tile_host_seconds() - start < SPIN_SECONDS;)
        sched_yield();
    while (*word == seen)
        syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL);
}

static void wake(atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void *serve(void *argument) {
    Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    for (unsigned seen = 0;;) {
        await_change(&pool->posts, seen);
        seen = pool->posts;
        if (pool->stopping)
            return NULL;
        /* Joining comes before looking, and the caller withdraws the job before it counts: one sees the other. */
        pool->joined++;
        work(pool, (int)(worker - pool->workers));
        if (--pool->joined == 0)
            wake(&pool->joined);
    }
}

/* Workers take the caller's affinity, and leave signals to the program's own threads. */
static void start_workers(ThreadPool *pool, int count) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    for (; pool->worker_count < count; pool->worker_count++) {
        Worker *worker = &pool->workers[pool->worker_count];
        if (pthread_create(&worker->thread, &attributes, serve, worker) != 0)
            break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

tile_status tile_pool_create(tile_threads threads, ThreadPool **pool) {
    size_t bytes = align_up(sizeof(ThreadPool) + ((size_t)threads.count * sizeof(Worker)), CACHE_LINE_BYTES);
    *pool = aligned_alloc(CACHE_LINE_BYTES, bytes);
    if (!*pool)
        return OUT_OF_MEMORY();
    **pool = (ThreadPool){.turn = PTHREAD_MUTEX_INITIALIZER,
                          .process = getpid(),
                          .lent = threads,
                          .worker_count = threads.run ? threads.count : 1};
    for (int i = 0; i < threads.count; i++)
        (*pool)->workers[i] = (Worker){.pool = *pool};
    start_workers(*pool, threads.count);
    return TILE_OK;
}

bool tile_pool_is_inherited(const ThreadPool *pool) {
    return pool->process != getpid();
}

void tile_pool_destroy(ThreadPool *pool) {
    if (!pool)
        return;
    if (!pool->lent.run && !tile_pool_is_inherited(pool)) {
        pool->stopping = true;
        pool->posts++;
        wake(&pool->posts);
        for (int i = 1; i < pool->worker_count; i++)
            pthread_join(pool->workers[i].thread, NULL);
    }
    for (int i = 0; i < pool->worker_count; i++)
        free(pool->workers[i].local.bytes);
    free(pool);
}

static tile_status run_in_turn(ThreadPool *pool, const PoolJob *job, void *local, double *item_seconds) {
    const uint64_t threads = (uint64_t)pool->worker_count, items = job->end - job->first;
    uint64_t next = job->first;
    for (uint64_t i = 0; i < threads; i++) {
        Worker *worker = &pool->workers[i];
        TRY(tile_local_reserve(&worker->local, i ? job->local_bytes : 0));
        atomic_store_explicit(&worker->next, next, memory_order_relaxed);
        worker->end = next += items / threads + (i < items % threads);
    }
    pool->callers_local = local;
    pool->callers_item_seconds = *item_seconds;
    pool->job = job;
    if (pool->lent.run) {
        pool->lent.run(pool->lent.data, pool->worker_count, work, pool);
    } else {
        pool->posts++;
        wake(&pool->posts);
        work(pool, 0);
    }
    pool->job = NULL;
    for (unsigned inside = pool->joined; inside; inside = pool->joined)
        await_change(&pool->joined, inside);
    *item_seconds = pool->callers_item_seconds;
    return TILE_OK;
}

tile_status tile_pool_run(ThreadPool *pool, const PoolJob *job, void *local, double *item_seconds) {
    pthread_mutex_lock(&pool->turn);
    tile_status status = run_in_turn(pool, job, local, item_seconds);
    pthread_mutex_unlock(&pool->turn);
    return status;
}
