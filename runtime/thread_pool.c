/* The CPU's worker threads.
 *
 * A job's items are claimed in runs from one atomic counter, and the runs shrink toward the end, so uneven items and
 * uneven cores still finish together. The caller works too, and waits only for workers that joined in, never for one
 * that is still waking. A thread with nothing to do spins for a moment, since launches come in bursts, then sleeps. */
#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define SPIN_SECONDS 100e-6

enum { CACHE_LINE_BYTES = 64, RUNS_PER_THREAD = 8, WORKER_STACK_BYTES = 16 << 20 };

typedef struct {
    ThreadPool *pool;
    pthread_t thread;
    LocalMemory local;
} Worker;

struct ThreadPool {
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t next; /* the first unclaimed item */

    _Alignas(CACHE_LINE_BYTES) atomic_uint posts; /* of jobs, and of the order to stop */
    atomic_int joined;                            /* workers inside the job, or looking for it */
    _Atomic(const PoolJob *) job;                 /* NULL once no more may join */
    atomic_bool stopping;

    pthread_mutex_t turn;       /* held through a job */
    pthread_mutex_t sleep_lock; /* for the two conditions */
    pthread_cond_t posted, all_left;
    pid_t process;
    int worker_count;
    Worker workers[];
};

tile_status tile_local_reserve(LocalMemory *local, size_t bytes) {
    if (bytes <= local->capacity)
        return TILE_OK;
    bytes = align_up(bytes, CACHE_LINE_BYTES);
    void *old = local->bytes, *grown = aligned_alloc(CACHE_LINE_BYTES, bytes);
    if (!grown)
        return OUT_OF_MEMORY();
    *local = (LocalMemory){grown, bytes};
    free(old);
    return TILE_OK;
}

/* Returns how many items this thread did. */
static uint64_t work(ThreadPool *pool, const PoolJob *job, void *local) {
    uint64_t threads = (uint64_t)pool->worker_count + 1, done = 0;
    uint64_t longest = (job->end - job->first) / (RUNS_PER_THREAD * threads);
    for (uint64_t first = pool->next; first < job->end;) {
        uint64_t count = larger(smaller(longest, (job->end - first) / (2 * threads)), 1);
        if (!atomic_compare_exchange_weak(&pool->next, &first, first + count))
            continue;
        job->run(job->data, local, first, first + count);
        done += count;
        first = pool->next;
    }
    return done;
}

static bool has_new_post(const ThreadPool *pool, unsigned seen) {
    return pool->posts != seen;
}

static bool have_all_left(const ThreadPool *pool, unsigned unused) {
    (void)unused;
    return pool->joined == 0;
}

static void wait_until(ThreadPool *pool, pthread_cond_t *condition, bool (*holds)(const ThreadPool *, unsigned),
                       unsigned argument) {
    for (double start = tile_host_seconds(); tile_host_seconds() - start < SPIN_SECONDS; sched_yield())
        if (holds(pool, argument))
            return;
    pthread_mutex_lock(&pool->sleep_lock);
    while (!holds(pool, argument))
        pthread_cond_wait(condition, &pool->sleep_lock);
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void wake(ThreadPool *pool, pthread_cond_t *condition) {
    pthread_mutex_lock(&pool->sleep_lock);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&pool->sleep_lock);
}

static void *serve(void *argument) {
    Worker *worker = argument;
    ThreadPool *pool = worker->pool;
    for (unsigned seen = 0;;) {
        wait_until(pool, &pool->posted, has_new_post, seen);
        seen = pool->posts;
        if (pool->stopping)
            return NULL;
        /* Joining comes before looking, and the caller withdraws the job before it counts: one sees the other. */
        pool->joined++;
        const PoolJob *job = pool->job;
        if (job)
            work(pool, job, worker->local.bytes);
        if (--pool->joined == 0)
            wake(pool, &pool->all_left);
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
        *worker = (Worker){.pool = pool};
        if (pthread_create(&worker->thread, &attributes, serve, worker) != 0)
            break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

tile_status tile_pool_create(int threads, ThreadPool **pool) {
    size_t bytes = align_up(sizeof(ThreadPool) + ((size_t)threads * sizeof(Worker)), CACHE_LINE_BYTES);
    *pool = aligned_alloc(CACHE_LINE_BYTES, bytes);
    if (!*pool)
        return OUT_OF_MEMORY();
    **pool = (ThreadPool){.turn = PTHREAD_MUTEX_INITIALIZER,
                          .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
                          .posted = PTHREAD_COND_INITIALIZER,
                          .all_left = PTHREAD_COND_INITIALIZER,
                          .process = getpid()};
    start_workers(*pool, threads - 1);
    return TILE_OK;
}

bool tile_pool_is_inherited(const ThreadPool *pool) {
    return pool->process != getpid();
}

void tile_pool_destroy(ThreadPool *pool) {
    if (!pool)
        return;
    if (!tile_pool_is_inherited(pool)) {
        pool->stopping = true;
        pool->posts++;
        wake(pool, &pool->posted);
        for (int i = 0; i < pool->worker_count; i++)
            pthread_join(pool->workers[i].thread, NULL);
    }
    for (int i = 0; i < pool->worker_count; i++)
        free(pool->workers[i].local.bytes);
    free(pool);
}

static tile_status run_in_turn(ThreadPool *pool, const PoolJob *job, void *local, double *item_seconds) {
    for (int i = 0; i < pool->worker_count; i++)
        TRY(tile_local_reserve(&pool->workers[i].local, job->local_bytes));
    pool->next = job->first;
    pool->job = job;
    pool->posts++;
    wake(pool, &pool->posted);
    double start = tile_host_seconds();
    uint64_t done = work(pool, job, local);
    if (done > 0)
        *item_seconds = (tile_host_seconds() - start) / (double)done;
    pool->job = NULL;
    wait_until(pool, &pool->all_left, have_all_left, 0);
    return TILE_OK;
}

tile_status tile_pool_run(ThreadPool *pool, const PoolJob *job, void *local, double *item_seconds) {
    pthread_mutex_lock(&pool->turn);
    tile_status status = run_in_turn(pool, job, local, item_seconds);
    pthread_mutex_unlock(&pool->turn);
    return status;
}
