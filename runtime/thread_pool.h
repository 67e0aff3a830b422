/* Threads that share out a range of work with the thread that asks. */
#ifndef TILE_THREAD_POOL_H
#define TILE_THREAD_POOL_H

#include "runtime/support.h"

typedef struct ThreadPool ThreadPool;

typedef struct {
    /* Does the items from `first` up to `end`. `local` is the thread's own local_bytes, aligned to 64, and
     * `follows` says that earlier items of the job have used it. */
    void (*run)(const void *data, void *local, uint64_t first, uint64_t end, bool follows);
    const void *data;
    uint64_t first, end; /* the caller has done those before `first`, with its own memory */
    size_t local_bytes;
} PoolJob;

/* Memory that one thread has to itself. It is empty when zeroed, and `bytes` is given to free. */
typedef Buffer LocalMemory;

/* Keeps none of the contents. */
tile_status tile_local_reserve(LocalMemory *local, size_t bytes);

/* Without `run` it starts threads of its own, counting the caller. If fewer can be started, it has fewer. */
tile_status tile_pool_create(tile_threads threads, ThreadPool **pool);
/* Whether this process is a fork of the pool's, and so has none of its threads. It can then only be destroyed. */
bool tile_pool_is_inherited(const ThreadPool *pool);
void tile_pool_destroy(ThreadPool *pool);

/* Returns when the job is done; jobs from several threads take turns. `local` is the caller's memory. `item_seconds`
 * becomes the caller's mean time for an item, if it did any. */
tile_status tile_pool_run(ThreadPool *pool, const PoolJob *job, void *local, double *item_seconds);

#endif
