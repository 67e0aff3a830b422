/* The intermediate representation: structured SSA, with one set of structures for all levels.
 *
 * A function is a region, a region is a list of operations that ends with a yield, and control operations own regions
 * and carry values through them. ops.def defines the operations. A kernel descends through three levels:
 *
 *   tile    whole-tile values of one logical program: the meaning of the source
 *   mapped  the same, with a home for each tile, a layout for each loop over one, barriers and asynchronous copies
 *   lane    one thread's scalars and vectors, which the emitters translate
 *
 * A launcher is a function at a fourth level, host. Values have dense ids, so an analysis is an array indexed by id. */
#ifndef TILEC_IR_IR_H
#define TILEC_IR_IR_H

#include "base/containers.h"
#include "ir/type.h"

typedef enum {
#define OP(name, ...) OP_##name,
#include "ir/ops.def"
#undef OP
    OP_COUNT
} Opcode;

typedef enum {
    LEVEL_TILE = 1,
    LEVEL_MAPPED = 2,
    LEVEL_LANE = 4,
    LEVEL_HOST = 8,
    LEVEL_TILES = LEVEL_TILE | LEVEL_MAPPED,
    LEVEL_KERNEL = LEVEL_TILES | LEVEL_LANE,
    LEVEL_ALL = LEVEL_KERNEL | LEVEL_HOST,
} Level;

/* How an operation's types relate. All but OWN are elementwise. */
typedef enum {
    RULE_SAME,
    RULE_INTEGER,
    RULE_FLOAT,
    RULE_COMPARE,
    RULE_SELECT,
    RULE_CAST,
    RULE_BITCAST,
    RULE_OFFSET,
    RULE_OWN,
} TypeRule;

typedef enum {
    EFFECT_PURE,       /* may be moved, merged and dropped */
    EFFECT_READ,       /* may be dropped */
    EFFECT_CONVERGENT, /* may be dropped; needs its whole subgroup */
    EFFECT_WRITE,      /* stays */
    EFFECT_REGIONS,    /* whatever its regions hold */
} Effect;

enum { MANY = -1, IR_MAX_ATTRIBUTES = IR_MAX_RANK };

typedef struct {
    const char *name;
    int operands, results, regions;
    TypeRule rule;
    Effect effect;
    Level levels;
    const char *attributes; /* names, separated by spaces */
} OpInfo;

extern const OpInfo ir_ops[OP_COUNT];

/* Positions in op->operands and op->attributes, where an operation has several. */
enum { LOAD_POINTER, LOAD_MASK, LOAD_OTHER };
enum { STORE_POINTER, STORE_VALUE, STORE_MASK };
enum { ACCESS_WHOLE = 3, ATOMIC_EXPECTED = 3 };
enum { ACCESS_START = ACCESS_WHOLE + 1, ACCESS_PITCH, ACCESS_WIDTH, ACCESS_COLUMN, ACCESS_HEIGHT, BOXED_OPERANDS };
enum { ACCESS_AXIS, ACCESS_RUN, ACCESS_ALIGN, ACCESS_UNIFORM, ACCESS_VOLATILE, STORE_STRIPS = ACCESS_VOLATILE };
enum { DOT_ALLOW_TF32, DOT_IN_PLACE };
enum { CHANNEL_SLOTS, CHANNEL_BYTES, CHANNEL_SIGNALS, CHANNEL_GATHERS };
enum { MEMORY_ALIGN, MEMORY_COHERENT, MEMORY_VOLATILE, MEMORY_STREAMING };
enum { DIVISION_EXACT, DIVISION_SMALL };
enum { ASSEMBLY_OUTPUT, ASSEMBLY_PURE };
enum { COPY_HELD };
enum { UPDATED_FLOATS = 4 };
enum { PREFETCH_NEAR };
enum { FOR_UNROLL, FOR_ROLLED };
enum { BARRIER_GLOBAL, BARRIER_SUBGROUP, BARRIER_CLUSTER, BARRIER_NAME, BARRIER_THREADS, BARRIER_ARRIVE };
enum { OPERAND_ELEMENT, OPERAND_SWIZZLE, OPERAND_TRANSPOSED, OPERAND_SLAB, OPERAND_OFFSET };
enum { PRODUCT_C, PRODUCT_A, PRODUCT_B, PRODUCT_ACCUMULATE };
enum { PRODUCT_N, PRODUCT_FIRST, PRODUCT_PITCH, PRODUCT_A_FIRST, PRODUCT_A_PITCH };
enum { BOX_SHARED, BOX_POINTER, BOX_PITCH, BOX_WIDTH, BOX_COLUMN, BOX_HEIGHT, BOX_SIGNAL };
enum { BOX_ROWS, BOX_SWIZZLE, BOX_SIZE, BOX_MULTICAST };
enum { CREW_SUBGROUPS = 4, SIGNAL_BYTES = 8, SMALLEST_COPY_BYTES = 4 };
enum { BLOCK_ELEMENT, BLOCK_ROWS, BLOCK_COLUMNS, BLOCK_A_PITCH, BLOCK_C_PITCH };
enum { BLOCK_SIDE = 16, BLOCK_ROW_BYTES = 4 * BLOCK_SIDE };
enum { MATRIX_PITCH, MATRIX_TRANSPOSED, MATRIX_PACKED };
enum { PATCH_POINTER, PATCH_WIDTH, PATCH_HEIGHT, PATCH_PITCH, PATCH_BYTE, PATCH_ROW, PATCH_ARRAY };
enum { PATCH_ROWS, PATCH_TRANSPOSED };
enum { PATCH_LINE_BYTES = 64, PATCH_PITCH_BYTES = 16, PATCH_LARGEST_SIZE = 1 << 24, PATCH_WRITTEN_ROWS = 8 };
enum { REDUCE_AXIS, REDUCE_PARTIAL };
enum { GRID_AXES = 3 };

/* On floats there are only add, exchange and cas; the front end writes min and max with integers. */
typedef enum {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_EXCHANGE,
    ATOMIC_CAS,
} AtomicKind;

/* A scalar's bits. Integers are extended to 64 by their signedness; floats are in their own format, zero-extended. */
typedef uint64_t Scalar;

typedef struct Op Op;
typedef struct Region Region;
typedef struct Function Function;

/* Mapped level: where a tile whose home is SHARED lies. */
typedef struct {
    int32_t offset_bytes, bytes;  /* of a ring, those of its first slot */
    int32_t strides[IR_MAX_RANK]; /* in elements; an i1 takes a byte */
    bool in_scratch;              /* in device memory, for want of shared memory */
    /* Above zero, a tile of two axes is cut into slabs that many bytes wide, one after the other and each swizzled as
     * ops.def says. The strides are those within a slab. */
    int32_t swizzle;
    /* Or into plain slabs strides[0] elements wide, in which groups of strides[1] rows are interleaved. */
    bool in_slabs;
} Placement;

typedef struct {
    uint32_t id;
    Type type;
    Op *op;         /* NULL for a region's parameter */
    Region *region; /* where it is defined */
    int index;      /* among its operation's results or its region's parameters */

    /* Mapped level. */
    Home home;
    const Layout *layout;       /* of REGISTERS, MATRICES and FLIGHT; of SHARED, how it is written */
    const Placement *placement; /* of SHARED */

    /* Host level: its value in the call that the plan is being specialised for. The builder propagates it. */
    bool has_example;
    Scalar example;
} Value;

struct Op {
    Opcode opcode;
    int operand_count, result_count, region_count;
    Value **operands, **results;
    Region **regions;
    int64_t attributes[IR_MAX_ATTRIBUTES];
    const Layout *layout; /* mapped store, atomic and reduce: how the threads walk the operand */
    const char *text;     /* require: the message; choice: the kernel's name */
    Function *kernel;     /* launch */
    Location location;
    Region *parent;
    Op *previous, *next;
};

typedef VEC(Value *) Values;

struct Region {
    Values parameters;
    Op *first, *last;
    Op *owner; /* NULL for a function's body */
    int depth;
    const char *label; /* in a choice: the config, as a JSON object of its constexprs, num_warps and num_stages */
};

/* A kernel's parameters are those of its body, all scalars; its body yields nothing. A host function has none. */
struct Function {
    const char *name;
    Level level;
    Region *body;
    uint32_t value_count;
    Location location;
    VEC(const char *) parameter_names; /* in the source, for reports; passes may add parameters that have none */

    /* Nothing that is written through one pointer parameter is reached through another. */
    bool disjoint;
    /* Addresses are likely to be aligned though that cannot be proved, so each vector access tests its own. */
    bool tests_alignment;
    /* What its boxes load will not be read again soon, so caches may drop it first. */
    bool streams;

    /* Mapped and lane levels: the block that runs one program. The subgroup size divides the threads. */
    int threads, subgroup_size;
    int64_t shared_bytes, scratch_bytes;
    /* The device starts only as many blocks as it runs at once, and no more than there are programs (rounded up to
     * whole clusters). They share out the programs themselves. */
    bool persistent;
    /* Above 1, that many consecutive blocks run at once and reach each other's shared memory. No block may end while
     * another can still reach it. Unless they are persistent, they all run one program. */
    int cluster;
    /* Mapped level: above zero, the threads are those of a cluster of that many blocks. */
    int spread;
    /* Above zero, the blocks that are meant to fit on one core, which limits each thread's registers. */
    int resident_blocks;
    /* Lane level: its code is to say which source line each instruction comes from. */
    bool keeps_lines;
    /* It takes twice the usual registers, on a device that offers that. */
    bool doubles_registers;

    /* Lane level: the values of the last parameters, all i32. They are sizes that every dispatch passes alike, kept
     * out of the code so that kernels that differ in nothing else share it. */
    VEC(int32_t) late_constants;
};

/* The body may remove the operation that it is given, and insert before it. */
#define IR_EACH_OP(op, region)                                                                                         \
    for (Op *op = (region)->first, *op##_next; op && (op##_next = op->next, true); op = op##_next)
#define IR_EACH_OP_BACKWARD(op, region)                                                                                \
    for (Op *op = (region)->last, *op##_next; op && (op##_next = op->previous, true); op = op##_next)

Function *ir_function(Context *context, const char *name, Level level);
Value *ir_add_parameter(Context *context, Function *function, Region *region, Type type);
Value *ir_add_result(Context *context, Function *function, Op *op, Type type);
void ir_add_operand(Context *context, Op *op, Value *operand);
Region *ir_add_region(Context *context, Op *op);

/* Links the operation in before `before`, or at the region's end if that is NULL. */
void ir_insert(Region *region, Op *before, Op *op);
void ir_remove(Op *op);

/* Calls visit on every operation in and beneath the region, each before those in its own regions. */
void ir_walk(Region *region, void (*visit)(Op *, void *), void *data);
/* Replaces each operand that has an entry in `replacements`, an array of `count` indexed by id. */
void ir_substitute(Region *region, Value *const *replacements, uint32_t count);
void ir_replace_uses(Region *region, const Value *old, Value *replacement);
/* How often each value is an operand, by id. */
int *ir_count_uses(Context *context, Function *function);

/* Whether `inner` is `outer` or lies beneath it. */
bool ir_encloses(const Region *outer, const Region *inner);

static inline bool ir_is_elementwise(Opcode opcode) {
    return ir_ops[opcode].rule != RULE_OWN;
}

/* The mask of a lane-level read or write, or NULL. */
static inline Value *ir_lane_mask(const Op *access) {
    const int position = access->opcode == OP_READ ? 1 : 2;
    return access->operand_count > position ? access->operands[position] : NULL;
}

/* The operation that makes the value, if it has this opcode. */
static inline Op *ir_made_by(const Value *value, Opcode opcode) {
    return value->op && value->op->opcode == opcode ? value->op : NULL;
}

/* The scalar that fills the value (itself, if it is one), or NULL. */
Value *ir_splat_of(Value *value);
/* Whether the value is a constant or filled with one, and which. */
bool ir_constant_of(const Value *value, Scalar *bits);
/* Whether the value is this integer constant, or filled with it. */
bool ir_is_integer(const Value *value, int64_t integer);

#endif
