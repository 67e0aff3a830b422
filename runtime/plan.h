/* Running a launch plan.
 *
 * A run launches nothing and needs no device memory. It makes the launcher's checks and leaves a list of allocations,
 * results and dispatches, in which a pointer is a storage's number and an offset. The caller then gives the allocations
 * their addresses and launches. So a call that fails a check has done nothing, and describing a call is half of making
 * it. */
#ifndef TILE_PLAN_H
#define TILE_PLAN_H

#include "runtime/bundle.h"
#include "runtime/plan_code.h"
#include "tile/tuning.h"

/* A pointer has its storage's number in the low bits, and a signed offset in bytes above them. */
enum { POINTER_STORAGE_BITS = 12 };
/* No tensor, allocation or offset is larger. */
#define PLAN_MAX_BYTES ((uint64_t)1 << 50)

_Static_assert(1 + PLAN_MAX_PARAMETERS + PLAN_MAX_ALLOCATIONS <= 1 << POINTER_STORAGE_BITS, "too many storages");

static inline uint32_t pointer_storage(uint64_t pointer) {
    return pointer & ((1 << POINTER_STORAGE_BITS) - 1);
}

static inline int64_t pointer_offset(uint64_t pointer) {
    return (int64_t)pointer >> POINTER_STORAGE_BITS;
}

/* Number 0 is at address zero, for null and for pointers made from integers. Then come one for each parameter, and one
 * for each allocation. */
typedef struct {
    uint64_t address;
    const tile_value *value; /* a parameter's */
    tile_dtype dtype;        /* a tensor argument's */
    int owner;               /* an allocation's: the result whose storage it is, or -1 if it lies in the workspace */
    uint64_t bytes;          /* an allocation's */
} Storage;

typedef struct {
    Kernel *kernel;
    uint32_t grid[3];     /* not empty */
    uint64_t arguments[]; /* pointers as above; the rest in their parameter's format */
} Dispatch;

static inline size_t dispatch_bytes(const Kernel *kernel) {
    return sizeof(Dispatch) + ((size_t)kernel->info.parameter_count * sizeof(uint64_t));
}

/* Empty when zeroed. Its memory serves one call after another. */
typedef struct {
    const Entry *entry;
    tile_results *results;
    const tile_tracer *tracer; /* or NULL */
    bool is_frugal;            /* the workspace was too small for an earlier run of this call */

    Buffer registers;
    Buffer storages, spans; /* a Storage and a tile_span by number, and room for one more span */
    uint32_t first_allocation, storage_count;
    Buffer dispatches;
    size_t dispatch_count, dispatches_bytes;
    uint64_t log; /* the storage in which kernels print, or zero */
    const char *log_texts;

    /* Allocations below this number have their true addresses, and the rest have stand-ins that are well aligned. */
    uint32_t placed_count;
    bool saw_allocation_address; /* then the run holds only if the addresses that it saw are the true ones */
    bool saw_whole_address;      /* of anything, and not only its low bits */
} PlanRun;

/* Checks that running the plan cannot leave its code, its registers or the bundle's tables. */
tile_status tile_plan_check(const Plan *plan, const Section *section, const Entry *entry);

/* Checks the arguments and readies the run for them. They and `results` must last as long as it is in use. */
tile_status tile_plan_begin(PlanRun *run, const Entry *entry, const tile_value *arguments, int argument_count,
                            tile_results *results);
/* Runs the plan from its start, dropping what an earlier run left. It does not set results->workspace_bytes. */
tile_status tile_plan_run(PlanRun *run);
/* The same, from memory if the bundle has seen such a call. */
tile_status tile_plan_recall_or_run(PlanRun *run);
void tile_plan_run_free(PlanRun *run);

/* The instructions that leave something behind, with their operands as plan_code.h lists them. */
tile_status tile_plan_allocate(PlanRun *run, int64_t bytes, uint64_t *pointer);
tile_status tile_plan_open_log(PlanRun *run, uint32_t texts, uint64_t *pointer);
tile_status tile_plan_dispatch(PlanRun *run, const uint32_t *operands);
tile_status tile_plan_return_tensor(PlanRun *run, const uint32_t *operands);
/* Result `index`, now of this kind and otherwise blank. */
tile_result *tile_plan_return(PlanRun *run, uint32_t index, tile_kind kind);
/* Finds the owner of each result's storage, once all results are known. */
void tile_plan_finish(PlanRun *run);

/* Reports what no compiled plan does: checked bytecode can still misuse a register or an argument. */
tile_status tile_plan_malformed(const char *what);

#endif
