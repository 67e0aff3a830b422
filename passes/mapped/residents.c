#include "passes/mapped/residents.h"

#include "passes/common/liveness.h"
#include "passes/mapped/layouts.h"

/* Of a thread's tiles in registers. */
enum { TINY_BYTES = 32, SMALL_BYTES = 160, MODEST_BYTES = 192 };
enum { FEW_OPERATIONS = 20, MOST_BLOCKS = 3 };

bool streams_a_row(const Function *function, const KernelSizes *sizes) {
    return (sizes->loop_reduces || sizes->loop_loads) && sizes->reduces && !sizes->reduces_rows &&
           !function->tests_alignment;
}

typedef struct {
    int64_t all, at_once;
} Held;

static Held held_bytes(Context *context, Function *function) {
    const Liveness liveness = find_liveness(context, function);
    int64_t *ending = NEW_ARRAY(context, int64_t, liveness.positions.count);
    Held held = {0};
    int64_t now = 0;
    for (int at = 0; at < liveness.positions.count; at++) {
        const Op *op = liveness.positions.items[at].op;
        for (int i = 0; i < op->result_count; i++) {
            const Value *tile = op->results[i];
            if (tile->home != HOME_REGISTERS)
                continue;
            const int64_t bytes =
                layout_chunks(tile->layout) * layout_vector(tile->layout) * element_bytes(tile->type.element);
            held.all += bytes;
            now += bytes;
            ending[MAX(liveness.spans[tile->id].last, at)] += bytes;
        }
        held.at_once = MAX(held.at_once, now);
        now -= ending[at];
    }
    return held;
}

/* A large block that holds little should share its core with others, which load while it reduces. Left alone, the
 * device's compiler would spend the registers on starting all of its loads at once. */
static void bound_reduction(const Job *job, Function *function, const KernelSizes *sizes, int64_t bytes) {
    const int blocks = job->target->max_threads / function->threads;
    if (bytes <= MODEST_BYTES && (blocks == 2 || blocks == 4))
        function->resident_blocks = sizes->loop_loads && bytes <= SMALL_BYTES ? blocks : MIN(blocks, MOST_BLOCKS);
    /* One that only streams, and holds and computes next to nothing, does best with as many threads as a core can have.
     */
    if (streams_a_row(function, sizes) && bytes <= TINY_BYTES && sizes->operations <= FEW_OPERATIONS &&
        function->threads == LOOP_THREADS && job->target->prefetches)
        function->resident_blocks = 2 * blocks;
}

/* A lone warp's chain of small dots waits for shared memory at every step, and only other warps can hide that. */
static void bound_small_dots(const Job *job, Function *function, int64_t bytes) {
    const int registers = (job->target->thread_registers + 1) / 2;
    if (job->target->schedules_reads && bytes / REGISTER_BYTES <= registers * 3 / 4)
        function->resident_blocks = job->target->block_registers / registers / function->threads;
}

void keep_others_resident(const Job *job, Function *function, const KernelSizes *sizes) {
    if (!sizes->count && sizes->reduces && !function->spread)
        bound_reduction(job, function, sizes, held_bytes(job->context, function).all);
    if (sizes->count > 1 && !sizes->fragment_warps && function->threads == function->subgroup_size)
        bound_small_dots(job, function, held_bytes(job->context, function).at_once);
}
