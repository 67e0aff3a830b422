/* What the interpreter's files share.
 *
 * A kernel is decoded into a flat list of steps over a file of registers, each of which holds one Scalar. A tile or a
 * vector takes a run of registers, in row-major order; a matrix is dealt out to its subgroup in equal runs. Control
 * operations become jumps, so a thread is only its registers and its next step, and can stop anywhere. The tile and
 * mapped levels have a single thread for each block. The blocks of one cluster run at a time. */
#ifndef TILEC_IR_INTERP_MACHINE_H
#define TILEC_IR_INTERP_MACHINE_H

#include "ir/interp.h"
#include "ir/interp_order.h"

typedef struct Step Step;

/* Returns the next step, or NULL if the thread has finished, must wait, or has reached a combining region's end. */
typedef const Step *StepFunction(Machine *machine, Scalar *registers, const Step *step);

enum { STEP_OPERANDS = 4, ANY_BUFFER = -1 };

struct Step {
    StepFunction *run;
    uint32_t count;                   /* registers in the result, or else in the value that is stored or copied */
    uint32_t result;                  /* first registers */
    uint32_t operands[STEP_OPERANDS]; /* the rest are found through interp_value */
    int32_t jump;                     /* a distance in steps */
    Element element, source;          /* of the value that `count` measures, and of the first operand */
    int32_t buffer;                   /* of an access: the parameter that its pointer comes from, or ANY_BUFFER */
    const Op *op;
};

typedef enum { SPACE_SHARED, SPACE_DEVICE, SPACE_COUNT } Space;

typedef struct {
    VEC(Step) steps;
    uint32_t *places; /* by id: the value's first register */
    uint32_t register_count;
    int64_t largest_work;      /* the most elements that one step needs beside its registers */
    int granules[SPACE_COUNT]; /* lane level: a power of two of bytes that divides every access's address and size */
    bool uses[OP_COUNT];
    int32_t *crew_items; /* by id, of an array that products take: 1 + its first item's number among all such */
    int32_t crew_item_count;
} Program;

/* The times at which batches of asynchronous work were closed, oldest first, as far as they may be unfinished. */
typedef VEC(Time) Batches;

typedef struct Block Block;

typedef struct {
    int index; /* in its block */
    Block *block;
    Scalar *registers;
    const Step *next; /* where it waits or will go on; NULL once it has finished */
    bool waiting;
    Knowledge knowledge;
    Batches copies, stores;
    const Step *last_store;
    Time last_store_time;
} Thread;

typedef VEC(Thread *) Threads;

/* These are private to the files that run them. */
typedef struct Crews Crews;
typedef struct Meetings Meetings;
typedef struct Signals Signals;
typedef struct Signal Signal;
typedef struct Shadow Shadow;

struct Block {
    int rank;
    Thread *threads;
    int unfinished; /* threads */
    uint8_t *shared, *scratch;
    Crews *crews;
    Signals *signals;
};

/* Work that ends by counting on a signal, at a moment drawn like a thread's turn. */
typedef struct Transfer {
    void (*land)(Machine *machine, const struct Transfer *transfer); /* moves the bytes; may be NULL */
    const Step *step;
    Thread *thread;
    Signal *signal;
    int64_t bytes;               /* without any, it is an arrival */
    Scalar operands[BOX_SIGNAL]; /* for `land`; the first is a cluster address */
} Transfer;

struct Machine {
    Context *context;
    const Function *kernel;
    const InterpLaunch *launch;
    Program program;
    uint32_t program_id[GRID_AXES];
    uint32_t first_block, launched_blocks; /* of a persistent function */
    InterpFault *fault;                    /* the latest */
    bool follows;                          /* see ops.def */
    uint64_t random;
    Scalar *work;          /* of program.largest_work elements */
    uint64_t idle_turns;   /* of `while` loops, since anything last changed */
    InterpBuffer *reaches; /* by parameter: the buffer that it points into, or an empty one */

    Block *blocks; /* of the running cluster */
    int block_count;
    Thread *threads, *thread; /* all of the cluster's, and the running one */
    int thread_count, block_threads, subgroup_size, elected_lane;
    Threads runnable;
    VEC(Transfer) transfers;
    Meetings *meetings;
    Order order;

    uint32_t shared_base;          /* where `shared` points */
    Shadow *shadow;                /* NULL where there can be no race */
    float *decoded[ELEMENT_COUNT]; /* by their bits: the values of narrow floats that products have met, or 0 */
    Scalar copies_started;         /* mapped level */
    Map warned;                    /* by place */
};

enum { BARRIER_NAMES = 16, MAX_SIGNALS = 128 /* in a block */, SWIZZLE_CHUNK = 16, SWIZZLE_ROWS = 8 };

/* An address in the shared memory of any block of the cluster. */
static inline uint64_t cluster_address(const Block *block, Scalar sptr) {
    return (uint64_t)block->rank << 32 | (uint32_t)sptr;
}

static inline uint64_t swizzled(uint64_t address, int64_t swizzle) {
    return address ^ (address >> 3 & (uint64_t)(swizzle - SWIZZLE_CHUNK));
}

static inline const char *step_name(const Step *step) {
    return ir_ops[step->op->opcode].name;
}

/* interp.c */
_Noreturn void interp_fail(const Machine *machine, const Step *step, const char *format, ...) PRINTF_LIKE(3, 4);
/* Runs the running thread from this step until a step returns NULL. */
void interp_steps(Machine *machine, Scalar *registers, const Step *step);
/* Fills with NaNs and large numbers. */
void interp_junk(Machine *machine, void *memory, size_t bytes);
/* Stops the running thread at this step, until interp_release. Returns NULL. */
const Step *interp_wait(Machine *machine, const Step *step);
/* Lets waiting threads go on to their next step. */
void interp_release(Machine *machine, Thread *threads, int count);
/* Such as "thread 5", or in a cluster "thread 5 of rank 1". The number counts through the cluster. */
const char *interp_thread_name(const Machine *machine, int number);
/* Such as "the `read` of line 7". */
const char *interp_step_name(const Machine *machine, const Step *step);
StepFunction step_block, step_observe_before, step_observe_after;
StepFunction step_copy, step_jump, step_unless, step_for_enter, step_for_again, step_while_carry, step_while_again;
StepFunction step_while_exit, step_return, step_finish, step_constant, step_iota, step_program, step_assume;

static inline Scalar *interp_value(const Machine *machine, Scalar *registers, const Value *value) {
    return registers + machine->program.places[value->id];
}

/* interp_decode.c */
Program interp_decode(Context *context, const Function *kernel, bool is_observed);

/* interp_arithmetic.c */
StepFunction *interp_elementwise(const Op *op);
/* Adds a[m, k] b[k, n] to c[m, n], summing in double or in 64 bits. Overwrites a and b. */
void interp_product(const Op *op, Scalar *a, Scalar *b, Scalar *c);

/* interp_tile.c. A token or an awaited tile is followed by a ticket: the number of its copy, counting from 1, and the
 * register where its slot's record starts. A ring has such a record for each slot: the number of the copy that last
 * wrote to it, and that of the copy in flight to it, or 0. */
enum { TICKET_COPY, TICKET_SLOT, TICKET_REGISTERS, SLOT_IN_FLIGHT = TICKET_SLOT };

StepFunction step_check;
StepFunction step_broadcast, step_slice, step_gather, step_reduce, step_scan, step_dot, step_load, step_store;
StepFunction step_atomic, step_ring, step_copy_async, step_await, step_still_in_slot, step_receive, step_nothing;

/* interp_print.c */
StepFunction step_print, step_assembly;

/* interp_lane.c */
StepFunction step_thread, step_memory, step_vector, step_extract, step_insert, step_fold, step_array, step_get;
StepFunction step_set, step_read, step_write, step_update, step_subgroup;

/* interp_meetings.c */
void meetings_create(Machine *machine);
void meetings_start(Machine *machine);
/* Makes the running thread wait at the step. If it is the last of its subgroup to do so, returns the first of them. */
Thread *meetings_join_subgroup(Machine *machine, const Step *step);
Thread *meetings_join_crew(Machine *machine, const Step *step);
/* Lets threads that have met learn from each other, on these topics, and from the gathering, which is cleared. */
void meetings_exchange(Machine *machine, Thread *threads, int count, unsigned topics, Gathering *gathering);
/* Fails if a thread still waits. */
void meetings_check_deadlock(Machine *machine);
StepFunction step_barrier;

/* interp_products.c. A row of a product's operand is 32 bytes along K. */
enum { FRAGMENT_LANES = 32, PRODUCT_ROW_BYTES = 32, WORD_BYTES = 4 };

/* Gives the row's elements, `stride` apart, as a matrix engine reads them. */
void products_decode_row(Machine *machine, Element element, const uint8_t *row, double *values, int stride);
/* An f32 or i32 accumulator, plus a sum. */
Scalar products_accumulate(Element element, Scalar old, double sum);
void fragments_access(Machine *machine, Thread *lanes, const Step *step);
void fragments_multiply(Machine *machine, Thread *lanes, const Step *step);

/* interp_blocks.c */
StepFunction step_follows, step_pair_multiply, step_block_multiply;

/* interp_patches.c */
void patches_arrange(Machine *machine, Thread *lanes, const Step *step);
void patches_access(Machine *machine, Thread *lanes, const Step *step);

/* interp_crews.c */
void crews_start(Machine *machine, Block *block);
void crews_finish(Machine *machine, Block *block);
/* Of a thread whose crew waits for registers: how many are missing. */
const char *crews_describe_wait(const Machine *machine, const Thread *thread);
/* step_touch_item comes before each `get` and `set` of an array that products take. */
StepFunction step_crew, step_crew_operand, step_touch_item;

/* interp_signals.c */
void signals_start(Machine *machine, Block *block);
/* Fails if anything may still reach the block, whose last thread has ended. */
void signals_finish(Machine *machine, Block *block);
/* The signal at this sptr in the block, on which the running thread is about to count something. */
Signal *signals_open(Machine *machine, const Step *step, Block *block, Scalar sptr);
/* Among the agents of its kind. */
int signals_number(const Signal *signal);
/* What the present phase will pass on to those who wait for it. */
Gathering *signals_gathering(Signal *signal);
/* The transfer's signal has just been opened. */
void signals_send(Machine *machine, Transfer transfer);
void signals_land(Machine *machine, const Transfer *transfer);
/* Of a thread at a `signal_wait`: what the phase lacks, and whether that is only bytes. */
const char *signals_describe_wait(Machine *machine, const Thread *thread, bool *only_bytes);
StepFunction step_signal_init, step_signal_arrive, step_signal_wait, step_peer_write;

/* interp_copies.c */
void batches_commit(Machine *machine, Batches *batches, Knowledge *thread);
/* Drops all but the latest `pending`. Returns the time before which work is now finished, or 0 if that is no news. */
Time batches_wait(Batches *batches, int64_t pending);
/* Fails if the running thread, which is ending, has a box store that may still read. */
void copies_finish(Machine *machine);
StepFunction step_copy_start, step_copy_commit, step_copy_wait, step_copy_signal, step_publish;
StepFunction step_box_load, step_box_store, step_box_commit, step_box_wait;

/* interp_memory.c */
typedef struct {
    const Step *step;
    Space space;
    uint64_t address; /* in shared memory, a cluster_address */
    int64_t bytes, align;
    int32_t element; /* of a tile: the row-major index, for reports; otherwise -1 */
} Access;

void interp_memory_create(Machine *machine);
/* The host's address of the bytes. Fails if they are out of bounds or misaligned. */
uint8_t *interp_locate(Machine *machine, const Access *access);
/* Such as "byte 16 of shared memory". */
const char *interp_describe(const Machine *machine, const Access *access);
/* Such as "[3, 17]". */
const char *interp_coordinates(const Machine *machine, Type type, int64_t element);
void interp_store(Machine *machine, uint8_t *memory, Element element, Scalar value);
/* Does an `atomic` or an `update` to one element and returns its old value. */
Scalar interp_atomic(Machine *machine, const Step *step, uint8_t *memory, Scalar value, Scalar expected);

/* interp_races.c */
/* Whom an access is put down to, and what they know as it starts. */
typedef struct {
    AgentKind kind;
    int number, count; /* consecutive agents of that kind */
    const Knowledge *knowledge;
} Actor;

static inline Actor actor_for(const Thread *thread, AgentKind kind) {
    return (Actor){kind, thread->knowledge.number, 1, &thread->knowledge};
}

/* Threads that make one access together, which must be in order for each of them. It is valid until the next call. */
Actor actor_together(Machine *machine, const Thread *threads, int count);

void races_create(Machine *machine);
void races_start(Machine *machine);
/* These locate and record an access, fail if it races with an earlier one, and return its bytes. */
uint8_t *races_read(Machine *machine, const Actor *actor, const Access *access);
/* This also overwrites them with `bytes`. Without `bytes`, the caller is taken to change them all. */
uint8_t *races_write(Machine *machine, const Actor *actor, const Access *access, const uint8_t *bytes);

#endif
