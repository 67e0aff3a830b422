/* What Intel's GPUs do in hardware, written from the texts of cl_intel_subgroup_matrix_multiply_accumulate 1.1
 * and cl_intel_subgroup_2d_block_io 1.1, with the SPIR-V extensions of the same names for the order of elements; and
 * block reads of local memory. The test driver links these to every module that imports a function.
 *
 * Only shapes and signatures that those texts list are defined, so any other fails to link. Where they say that the
 * behaviour is undefined, the process ends. */
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define FUNCTION __attribute__((overloadable))
#define ROLLED _Pragma("nounroll")

static void expect(bool condition) {
    if (!condition)
        *(volatile global int *)0 = 0;
}

static bool is_uniform(uint value) {
    return value == sub_group_broadcast(value, 0);
}

/* Of elements packed into a word, the lower-numbered are in the lower bits. */
static float f16_in(uint word, int index) {
    return as_half((ushort)(word >> 16 * index));
}

static float bf16_in(uint word, int index) {
    return as_float(word >> 16 * index << 16);
}

static int i8_in(uint word, int index) {
    return (char)(word >> 8 * index);
}

/* Each lane has some consecutive columns of A, and one column of B and of the sums. A component is a row. */
#define PRODUCT(type, depth, lanes, A, Sum)                                                                            \
    FUNCTION Sum##8 intel_sub_group_##type##_##type##_matrix_mad_k##depth(A##8 a, int8 b, Sum##8 sums) {               \
        expect(get_sub_group_size() == lanes);                                                                         \
        ROLLED for (int k = 0; k < depth; k++) {                                                                       \
            const Sum right = type##_in(b[k / (depth / 8)], k % (depth / 8));                                          \
            for (int row = 0; row < 8; row++)                                                                          \
                sums[row] += type##_in(sub_group_broadcast((uint)a[row], k / (depth / lanes)), k % (depth / lanes)) * right; \
        }                                                                                                              \
        return sums;                                                                                                   \
    }
#define PRODUCTS(type, depth, Sum) PRODUCT(type, depth, 8, int, Sum) PRODUCT(type, depth, 16, short, Sum)

PRODUCTS(f16, 16, float)
PRODUCTS(bf16, 16, float)
PRODUCTS(i8, 32, int)

/* Component i of lane l is item i * lanes + l. */
#define LOCAL_READ(name, Item)                                                                                         \
    FUNCTION Item##8 name(const local Item *first) {                                                                   \
        expect((size_t)first % 16 == 0 && is_uniform((size_t)first));                                                  \
        Item##8 items;                                                                                                 \
        for (int i = 0; i < 8; i++)                                                                                    \
            items[i] = first[i * get_sub_group_size() + get_sub_group_local_id()];                                     \
        return items;                                                                                                  \
    }

LOCAL_READ(intel_sub_group_block_read8, uint)
LOCAL_READ(intel_sub_group_block_read_us8, ushort)

#define SURFACE global void *base, int width, int height, int pitch, int2 at
#define ON_SURFACE base, width, height, pitch, at

static void expect_surface(SURFACE, int bytes) {
    expect(get_sub_group_size() == 16 && at.x * bytes % 4 == 0 && (size_t)base % 64 == 0);
    expect(width >= 64 && width <= 1 << 24 && width % 4 == 0 && height > 0 && height <= 1 << 24);
    expect(pitch >= width && pitch % 16 == 0);
    expect(is_uniform((size_t)base) & is_uniform(width) & is_uniform(height) & is_uniform(pitch) & is_uniform(at.x) &
           is_uniform(at.y));
}

/* Where an element of the block is, or NULL if that is out of bounds. */
static global uchar *element_at(SURFACE, int bytes, int row, int column) {
    const long y = at.y + row, x = (long)(at.x + column) * bytes;
    return y >= 0 && y < height && x >= 0 && x < width ? (global uchar *)base + y * pitch + x : 0;
}

/* `count` elements, each `step` columns and rows after the last, with the first in the lowest bits. */
static uint gather(SURFACE, int bytes, int row, int column, int count, int2 step) {
    uint bits = 0;
    ROLLED for (int i = 0; i < count * bytes; i++) {
        const global uchar *element =
            element_at(ON_SURFACE, bytes, row + i / bytes * step.y, column + i / bytes * step.x);
        bits |= element ? (uint)element[i % bytes] << 8 * i : 0;
    }
    return bits;
}

/* Blocks lie side by side, and a lane gets all of its part of one before the next. */
#define READ(bits, rows, columns, count)                                                                               \
    FUNCTION void intel_sub_group_2d_block_read_##bits##b_##rows##r##columns##x##count##c(SURFACE, private ushort *to) { \
        expect_surface(ON_SURFACE, bits / 8);                                                                          \
        ROLLED for (int i = 0; i < count * rows; i++)                                                                  \
            to[i] = gather(ON_SURFACE, bits / 8, i % rows, i / rows * columns + get_sub_group_local_id() * columns / 16, \
                           columns / 16, (int2)(1, 0));                                                                \
    }
#define READ_TRANSFORMED(bits, rows, count)                                                                            \
    FUNCTION void intel_sub_group_2d_block_read_transform_##bits##b_##rows##r16x##count##c(SURFACE, private uint *to) { \
        const int packed = 32 / bits, words = rows / packed;                                                           \
        expect_surface(ON_SURFACE, bits / 8);                                                                          \
        ROLLED for (int i = 0; i < count * words; i++)                                                                 \
            to[i] = gather(ON_SURFACE, bits / 8, i % words * packed, i / words * 16 + get_sub_group_local_id(), packed, \
                           (int2)(0, 1));                                                                              \
    }
#define READS(count)                                                                                                   \
    READ(8, 8, 32, count) READ(8, 16, 32, count) READ(8, 32, 32, count)                                                \
    READ(16, 8, 16, count) READ(16, 16, 16, count) READ(16, 32, 16, count)                                             \
    READ_TRANSFORMED(8, 32, count) READ_TRANSFORMED(16, 16, count) READ_TRANSFORMED(16, 32, count)

READS(1)
READS(2)

FUNCTION void intel_sub_group_2d_block_read_transpose_32b_16r8x1c(SURFACE, private uint *to) {
    expect_surface(ON_SURFACE, 4);
    ROLLED for (int i = 0; i < 8; i++)
        to[i] = gather(ON_SURFACE, 4, get_sub_group_local_id(), i, 1, (int2)0);
}

#define WRITE(bits, Item)                                                                                              \
    FUNCTION void intel_sub_group_2d_block_write_##bits##b_8r16x1c(SURFACE, private Item *from) {                      \
        expect_surface(ON_SURFACE, bits / 8);                                                                          \
        ROLLED for (int row = 0; row < 8; row++) {                                                                     \
            global Item *element = (global Item *)element_at(ON_SURFACE, bits / 8, row, get_sub_group_local_id());     \
            if (element)                                                                                               \
                *element = from[row];                                                                                  \
        }                                                                                                              \
    }

WRITE(8, uchar)
WRITE(16, ushort)
WRITE(32, uint)

#define PREFETCH(rows)                                                                                                 \
    FUNCTION void intel_sub_group_2d_block_prefetch_16b_##rows##r16x2c(SURFACE) {                                      \
        expect_surface(ON_SURFACE, 2);                                                                                 \
    }

PREFETCH(4)
PREFETCH(8)
PREFETCH(16)
PREFETCH(32)
