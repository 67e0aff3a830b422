/* Independent pieces of work on several threads. */
#ifndef TILEC_COMPILER_PARALLEL_H
#define TILEC_COMPILER_PARALLEL_H

/* How many cores this process may use. */
int parallel_cores(void);

/* Calls work(data, index) for each index below `count`, and returns when all are done and no thread is left. The
 * calling thread takes part, and does everything if no other can be started. */
void parallel_run(int threads, int count, void (*work)(void *data, int index), void *data);

#endif
