#include "compiler/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* A driver's compiler recurses deeply. */
enum { MOST_THREADS = 256, STACK_BYTES = 16 << 20 };

typedef struct {
    void (*work)(void *data, int index);
    void *data;
    int count;
    atomic_int next;
} Queue;

int parallel_cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

static void *serve(void *data) {
    Queue *queue = data;
    for (int index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;)
        queue->work(queue->data, index);
    return NULL;
}

void parallel_run(int threads, int count, void (*work)(void *data, int index), void *data) {
    Queue queue = {work, data, count, 0};
    pthread_t others[MOST_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int started = 0;
    while (started + 1 < threads && started + 1 < count && started < MOST_THREADS &&
           pthread_create(&others[started], &attributes, serve, &queue) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    serve(&queue);
    for (int i = 0; i < started; i++)
        pthread_join(others[i], NULL);
}
