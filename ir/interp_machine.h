/* What the interpreter's files share.
 *
 * A kernel is decoded into a flat list of steps over a file of registers, each of which holds one Scalar. A tile or a
 * vector takes a run of registers, in row-major order; a matrix is dealt out to its subgroup in equal runs. Control
 * operations become jumps, so a thread is only its registers and its next step, and can stop anywhere. The tile and
 * mapped levels have a single thread. */
#ifndef TILEC_IR_INTERP_MACHINE_H
#define TILEC_IR_INTERP_MACHINE_H

#include "ir/interp.h"

typedef struct Machine Machine;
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
} Program;

/* A copy that a thread has started and not yet waited for. */
typedef struct {
    const Step *step;
    uint64_t to, from;
    bool reads;
    int64_t group;
} Copy;

typedef struct {
    int index;
    Scalar *registers;
    const Step *next; /* where it waits or will go on; NULL once it has finished */
    bool waiting;
    VEC(Copy) copies;
    int64_t copy_groups; /* committed so far */
} Thread;

/* When the threads of a block or a subgroup last met, and how many are waiting to meet again. */
typedef struct {
    uint32_t synchronised[SPACE_COUNT];
    int arrived;
} Meeting;

typedef struct Shadow Shadow;

struct Machine {
    Context *context;
    const Function *kernel;
    const InterpLaunch *launch;
    Program program;
    uint32_t program_id[GRID_AXES];
    uint64_t random;
    Scalar *work;          /* of program.largest_work elements */
    uint64_t idle_turns;   /* of `while` loops, since anything last changed */
    InterpBuffer *reaches; /* by parameter: the buffer that it points into, or an empty one */

    Thread *threads, *thread; /* all, and the running one */
    int thread_count, subgroup_size;
    Thread **runnable;
    int runnable_count;
    Meeting block, *subgroups;
    uint32_t time; /* grows at each barrier */

    uint8_t *shared, *scratch;
    Shadow *shadow;        /* NULL where there can be no race */
    Scalar copies_started; /* mapped level */
};

/* Where `shared` points. It is aligned to 64 and to no more, so that a claim of more is caught. */
enum { SHARED_BASE = 64 };

/* interp.c */
_Noreturn void interp_fail(const Machine *machine, const Step *step, const char *format, ...) PRINTF_LIKE(3, 4);
uint64_t interp_random(Machine *machine);
/* Runs the running thread from this step until a step returns NULL. */
void interp_steps(Machine *machine, Scalar *registers, const Step *step);
/* Fills with NaNs and large numbers. */
void interp_junk(Machine *machine, void *memory, size_t bytes);
/* Stops the running thread at this step, until interp_release. Returns NULL. */
const Step *interp_wait(Machine *machine, const Step *step);
/* Lets waiting threads go on to their next step. */
void interp_release(Machine *machine, Thread *threads, int count);
StepFunction step_copy, step_jump, step_unless, step_for_enter, step_for_again, step_while_carry, step_while_again;
StepFunction step_while_exit, step_return, step_finish, step_constant, step_iota, step_program, step_assume;

static inline Scalar *interp_value(const Machine *machine, Scalar *registers, const Value *value) {
    return registers + machine->program.places[value->id];
}

/* interp_decode.c */
Program interp_decode(Context *context, const Function *kernel);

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

/* interp_lane.c */
StepFunction step_thread, step_memory, step_vector, step_extract, step_insert, step_fold, step_array, step_get;
StepFunction step_set, step_read, step_write, step_update, step_barrier, step_subgroup, step_copy_start;
StepFunction step_copy_commit, step_copy_wait;

/* interp_memory.c */
typedef struct {
    const Step *step;
    Space space;
    uint64_t address;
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

/* interp_races.c. Each function records an access by the running thread (of a matrix: by its subgroup), which has been
 * located, and fails if it races with an earlier one. */
void races_create(Machine *machine);
void races_start_block(Machine *machine);
void races_read(Machine *machine, const Access *access);
/* Is called before `memory` is overwritten with `bytes`. Without `bytes`, it counts as changing them all. */
void races_write(Machine *machine, const Access *access, const uint8_t *memory, const uint8_t *bytes);
/* What `copy_start` writes is out of everyone's reach until this call, and counts as written only now. */
void races_land_copy(Machine *machine, const Access *access);

#endif
