/* Types, and the layouts that spread a tile over the threads of a block. Both are small values, copied freely. */
#ifndef TILEC_IR_TYPE_H
#define TILEC_IR_TYPE_H

#include "base/containers.h"
#include "base/context.h"

enum { IR_MAX_RANK = 6, IR_MAX_TILE_ELEMENTS = 1 << 20 };

typedef enum { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT, CLASS_POINTER } ElementClass;

/* X(name, text, class, bits, stored mantissa bits). A `ptr` addresses device memory, an `sptr` the block's shared
 * memory; neither knows what it points to. f8e4 is OCP E4M3 (no infinities) and f8e5 is E5M2. */
#define IR_ELEMENTS(X)                                                                                                 \
    X(I1, "i1", CLASS_BOOL, 1, 0)                                                                                      \
    X(I8, "i8", CLASS_SIGNED, 8, 0)                                                                                    \
    X(I16, "i16", CLASS_SIGNED, 16, 0)                                                                                 \
    X(I32, "i32", CLASS_SIGNED, 32, 0)                                                                                 \
    X(I64, "i64", CLASS_SIGNED, 64, 0)                                                                                 \
    X(U8, "u8", CLASS_UNSIGNED, 8, 0)                                                                                  \
    X(U16, "u16", CLASS_UNSIGNED, 16, 0)                                                                               \
    X(U32, "u32", CLASS_UNSIGNED, 32, 0)                                                                               \
    X(U64, "u64", CLASS_UNSIGNED, 64, 0)                                                                               \
    X(F8E4, "f8e4", CLASS_FLOAT, 8, 3)                                                                                 \
    X(F8E5, "f8e5", CLASS_FLOAT, 8, 2)                                                                                 \
    X(F16, "f16", CLASS_FLOAT, 16, 10)                                                                                 \
    X(BF16, "bf16", CLASS_FLOAT, 16, 7)                                                                                \
    X(F32, "f32", CLASS_FLOAT, 32, 23)                                                                                 \
    X(F64, "f64", CLASS_FLOAT, 64, 52)                                                                                 \
    X(PTR, "ptr", CLASS_POINTER, 64, 0)                                                                                \
    X(SPTR, "sptr", CLASS_POINTER, 32, 0)

typedef enum {
#define X(name, ...) ELEMENT_##name,
    IR_ELEMENTS(X)
#undef X
        ELEMENT_COUNT
} Element;

typedef struct {
    const char *name;
    ElementClass class;
    int bits, mantissa_bits;
} ElementInfo;

extern const ElementInfo ir_elements[ELEMENT_COUNT];

/* Of a float's exponent. */
static inline int element_bias(Element element) {
    return (1 << (ir_elements[element].bits - ir_elements[element].mantissa_bits - 2)) - 1;
}

static inline int element_bytes(Element element) {
    return (ir_elements[element].bits + 7) / 8;
}

static inline bool element_is_float(Element element) {
    return ir_elements[element].class == CLASS_FLOAT;
}

static inline bool element_is_signed(Element element) {
    return ir_elements[element].class == CLASS_SIGNED;
}

/* True of i1 too, which counts as a one-bit unsigned integer. */
static inline bool element_is_integer(Element element) {
    return ir_elements[element].class <= CLASS_UNSIGNED;
}

Element element_integer(int bits, bool is_signed);

/* A lane-level matrix is held by a whole subgroup, in an arrangement that only the device knows. */
typedef enum { MATRIX_NONE, MATRIX_A, MATRIX_B, MATRIX_ACCUMULATOR } MatrixRole;

/* Rank 0 is a scalar. At the lane level rank 1 is one thread's vector and rank 2 a matrix.
 * Extents past the rank are zero, so that equal types have equal bytes. */
typedef struct {
    Element element;
    MatrixRole matrix;
    int32_t items; /* lane level: above zero, a thread's private array of that many values of the rest of this type */
    int32_t rank;
    int32_t shape[IR_MAX_RANK];
} Type;

Type type_scalar(Element element);
/* A scalar if the width is 1. */
Type type_vector(Element element, int width);
Type type_tile(Element element, int rank, const int32_t *shape);
Type type_with_element(Type type, Element element);
Type type_without_axis(Type type, int axis);
int64_t type_count(Type type);
bool type_equal(Type a, Type b);
bool type_same_shape(Type a, Type b);

/* How one axis of a tile is dealt out. All but `repeats` are powers of two. A coordinate is a mixed-radix number:
 *
 *     ((repeat * warps + warp_digit) * lanes + lane_digit) * vector + element
 *
 * where lane_digit = lane / lane_stride % lanes and warp_digit = warp / warp_stride % warps. Bits of the lane and warp
 * numbers that no axis uses hold copies, and coordinates past the extent are padding. The repeat's `adjacent_bits`
 * lowest bits come below the warp's digit instead, so that a warp has that stretch of the axis to itself. */
typedef struct {
    int32_t vector, lanes, lane_stride, warps, warp_stride, repeats, adjacent_bits;
} AxisLayout;

/* The elements that one warp holds at a stretch. */
static inline int64_t axis_stretch(const AxisLayout *axis) {
    return (int64_t)axis->lanes * axis->vector << axis->adjacent_bits;
}

/* The warps that hold more than padding. */
static inline int32_t axis_busy_warps(const AxisLayout *axis, int32_t extent) {
    return (int32_t)MIN(axis->warps, divide_up(extent, axis_stretch(axis)));
}

/* At most one axis has a vector above 1. One thread's share at one repeat of each axis is a chunk. */
typedef struct {
    int32_t rank;
    AxisLayout axes[IR_MAX_RANK];
} Layout;

/* Where the elements of a mapped tile are. Only time depends on it, never a result. */
#define IR_HOMES(X)                                                                                                    \
    X(COMPUTED, "computed")   /* nowhere: each use computes the elements that it needs from the operands */            \
    X(REGISTERS, "registers") /* with the threads, by its layout */                                                    \
    X(MATRICES, "matrices")   /* with the subgroups, a chunk of its layout to each accumulator matrix */               \
    X(SHARED, "shared")       /* in memory that the whole block reaches */                                             \
    X(FLIGHT, "flight")       /* on its way to shared memory: a token that only `await` may use */

typedef enum {
#define X(name, text) HOME_##name,
    IR_HOMES(X)
#undef X
        HOME_COUNT
} Home;

#endif
