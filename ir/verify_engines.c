/* The rules of the operations that drive a core's matrix and copy engines, and that synchronise with them: fragments,
 * crews, signals, boxes and barriers. The limits are those of the PTX ISA, sections 5.5, 9.7.13 and 9.7.15. */
#include "ir/verify_internal.h"

enum {
    FRAGMENT_LANES = 32,
    WORD_BITS = 32,
    CHUNK_BYTES = 16, /* the unit of swizzles and of operands' offsets */
    LAST_BARRIER_NAME = 15,
    MAX_PRODUCT_COLUMNS = 256,
    OPERAND_REACH_BYTES = 1 << 18,
    MIN_CREW_REGISTERS = 24,
    MAX_CREW_REGISTERS = 256,
    SIGNAL_LIMIT = 1 << 20, /* of arrivals and of bytes */
    MAX_BOX_ROWS = 256,
};

static void expect_cluster(const Verifier *verifier) {
    REQUIRE(verifier->function->cluster > 1, "it needs a cluster");
}

static void verify_barrier(const Verifier *verifier, const Op *op) {
    const Function *function = verifier->function;
    const int64_t *attributes = op->attributes;
    const int64_t threads = attributes[BARRIER_THREADS], name = attributes[BARRIER_NAME];
    REQUIRE(!!attributes[BARRIER_SUBGROUP] + !!attributes[BARRIER_CLUSTER] + !!threads <= 1,
            "it has at most one of `subgroup`, `cluster` and `threads`");
    if (attributes[BARRIER_CLUSTER])
        expect_cluster(verifier);
    if (!threads) {
        REQUIRE(!name && !attributes[BARRIER_ARRIVE], "`name` and `arrive` need `threads`");
        return;
    }
    REQUIRE(name >= 1 && name <= LAST_BARRIER_NAME, "its name is from 1 to %d", LAST_BARRIER_NAME);
    REQUIRE(threads > 0 && threads <= function->threads && threads % function->subgroup_size == 0,
            "its threads are whole subgroups of the block");
}

static void expect_fragment_lanes(const Verifier *verifier) {
    REQUIRE(verifier->function->subgroup_size == FRAGMENT_LANES, "it needs subgroups of %d", FRAGMENT_LANES);
}

static void expect_crews(const Verifier *verifier) {
    expect_fragment_lanes(verifier);
    REQUIRE(verifier->function->threads >= CREW_SUBGROUPS * FRAGMENT_LANES, "the block is smaller than a crew");
}

static Element expect_factor(const Verifier *verifier, int64_t element) {
    REQUIRE(element == ELEMENT_I8 || element == ELEMENT_U8 || (element >= ELEMENT_F8E4 && element <= ELEMENT_F32),
            "it multiplies i8, u8 and floats of at most 32 bits");
    return (Element)element;
}

/* Only 8-bit types mix. Returns the element type of the sums. */
static Element expect_factors(const Verifier *verifier, Element a, Element b) {
    REQUIRE(a == b || (element_bytes(a) == 1 && element_bytes(b) == 1 && element_is_float(a) == element_is_float(b)),
            "it cannot multiply %s by %s", ir_elements[a].name, ir_elements[b].name);
    return element_is_float(b) ? ELEMENT_F32 : ELEMENT_I32;
}

static void verify_fragment(const Verifier *verifier, const Op *op) {
    const Type words = type_vector(ELEMENT_U32, 4);
    expect_fragment_lanes(verifier);
    if (op->opcode == OP_FRAGMENT_MULTIPLY) {
        const Element a = expect_factor(verifier, op->attributes[0]), b = expect_factor(verifier, op->attributes[1]);
        const Type sums = type_vector(expect_factors(verifier, a, b), 4);
        expect_operand(verifier, op, 0, words);
        expect_operand(verifier, op, 1, type_vector(ELEMENT_U32, 2));
        expect_operand(verifier, op, 2, sums);
        expect_result(verifier, op, sums);
        return;
    }
    expect_scalar(verifier, op, 0, ELEMENT_SPTR);
    if (op->opcode == OP_FRAGMENT_READ)
        expect_result(verifier, op, words);
    else
        expect_operand(verifier, op, 1, words);
}

static void expect_swizzle(const Verifier *verifier, int64_t bytes) {
    REQUIRE(bytes == 32 || bytes == 64 || bytes == 128, "a swizzle is of 32, 64 or 128 bytes");
}

static bool is_operand_distance(int64_t bytes) {
    return bytes >= 0 && bytes < OPERAND_REACH_BYTES && bytes % CHUNK_BYTES == 0;
}

static void verify_crew_operand(const Verifier *verifier, const Op *op) {
    const int64_t *attributes = op->attributes;
    const Element element = expect_factor(verifier, attributes[OPERAND_ELEMENT]);
    expect_scalar(verifier, op, 0, ELEMENT_SPTR);
    expect_result(verifier, op, type_scalar(ELEMENT_U64));
    expect_swizzle(verifier, attributes[OPERAND_SWIZZLE]);
    REQUIRE(!attributes[OPERAND_TRANSPOSED] || element_bytes(element) == 2, "only 16-bit elements may be transposed");
    REQUIRE(is_operand_distance(attributes[OPERAND_SLAB]) && is_operand_distance(attributes[OPERAND_OFFSET]),
            "`slab` and `offset` are multiples of %d below %d", CHUNK_BYTES, OPERAND_REACH_BYTES);
}

static Element operand_element(const Verifier *verifier, const Op *op, int index) {
    const Op *maker = ir_made_by(op->operands[index], OP_CREW_OPERAND);
    REQUIRE(maker, "operand %d is not a `crew_operand`", index);
    return (Element)maker->attributes[OPERAND_ELEMENT];
}

/* Two runs of `length` items, the second `pitch` after the first. */
static void expect_items(const Verifier *verifier, const char *what, Type array, int64_t first, int64_t pitch,
                         int64_t length) {
    REQUIRE(first >= 0 && first <= array.items && pitch >= length && pitch <= array.items - first - length,
            "its items of %s overlap or lie outside the array", what);
}

static void verify_crew_multiply(const Verifier *verifier, const Op *op) {
    const int64_t *attributes = op->attributes;
    const int64_t n = attributes[PRODUCT_N];
    const Type a = operand(op, PRODUCT_A), c = operand(op, PRODUCT_C);
    const Element b = operand_element(verifier, op, PRODUCT_B);
    const Element sum = expect_factors(verifier, a.items ? b : operand_element(verifier, op, PRODUCT_A), b);
    expect_crews(verifier);
    expect_scalar(verifier, op, PRODUCT_ACCUMULATE, ELEMENT_I1);
    REQUIRE(n > 0 && n <= MAX_PRODUCT_COLUMNS && n % 8 == 0, "`n` is a multiple of 8 up to %d", MAX_PRODUCT_COLUMNS);
    REQUIRE(sum == ELEMENT_F32 || n <= 32 || n % 16 == 0, "for integers, an `n` above 32 is a multiple of 16");
    REQUIRE(c.items && c.element == sum && c.rank == 1 && c.shape[0] == 2, "operand 0 is an array of %s[2]",
            ir_elements[sum].name);
    expect_items(verifier, "c", c, attributes[PRODUCT_FIRST], attributes[PRODUCT_PITCH], n / 8);
    if (!a.items)
        return;
    REQUIRE(type_count(a) * ir_elements[a.element].bits == WORD_BITS && !a.matrix, "the items of a are one word each");
    expect_items(verifier, "a", a, attributes[PRODUCT_A_FIRST], attributes[PRODUCT_A_PITCH], 2);
}

static void verify_crew_step(const Verifier *verifier, const Op *op) {
    const int64_t number = op->attributes[0];
    expect_crews(verifier);
    for (int i = 0; i < op->operand_count; i++)
        REQUIRE(operand(op, i).items, "operand %d is not an array", i);
    if (op->opcode == OP_CREW_WAIT)
        REQUIRE(number >= 0, "`pending` is negative");
    if (op->opcode == OP_CREW_REGISTERS)
        REQUIRE(number >= MIN_CREW_REGISTERS && number <= MAX_CREW_REGISTERS && number % 8 == 0,
                "`count` is a multiple of 8 from %d to %d", MIN_CREW_REGISTERS, MAX_CREW_REGISTERS);
}

static void verify_signal(const Verifier *verifier, const Op *op) {
    const int64_t number = op->attributes[0];
    expect_scalar(verifier, op, 0, ELEMENT_SPTR);
    expect_operand_count(verifier, op, 1, 2);
    if (op->operand_count == 2)
        expect_scalar(verifier, op, 1, ELEMENT_I32);
    if (op->opcode == OP_SIGNAL_INIT)
        REQUIRE(number > 0 && number < SIGNAL_LIMIT, "`count` is above 0 and below %d", SIGNAL_LIMIT);
    if (op->opcode != OP_SIGNAL_ARRIVE)
        return;
    REQUIRE(number >= 0 && number < SIGNAL_LIMIT, "`bytes` is from 0 and below %d", SIGNAL_LIMIT);
    if (op->operand_count == 2) {
        expect_cluster(verifier);
        REQUIRE(!number, "an arrival with a rank announces no bytes");
    }
}

static void verify_peer_write(const Verifier *verifier, const Op *op) {
    const Type value = operand(op, 1);
    const int64_t bits = type_count(value) * ir_elements[value.element].bits;
    expect_cluster(verifier);
    expect_scalar(verifier, op, 0, ELEMENT_SPTR);
    REQUIRE((bits == 32 || bits == 64) && value.element != ELEMENT_I1 && !value.matrix &&
                ir_elements[value.element].class != CLASS_POINTER,
            "it writes numbers of 4 or 8 bytes in all");
    expect_scalar(verifier, op, 2, ELEMENT_SPTR);
    expect_scalar(verifier, op, 3, ELEMENT_I32);
}

static bool is_known_at_launch(const Verifier *verifier, const Value *value) {
    return value->op ? value->op->opcode == OP_CONSTANT : value->region == verifier->function->body;
}

static void verify_box(const Verifier *verifier, const Op *op) {
    static const Element elements[] = {
        [BOX_SHARED] = ELEMENT_SPTR, [BOX_POINTER] = ELEMENT_PTR, [BOX_PITCH] = ELEMENT_I64,  [BOX_WIDTH] = ELEMENT_I32,
        [BOX_COLUMN] = ELEMENT_I32,  [BOX_HEIGHT] = ELEMENT_I32,  [BOX_SIGNAL] = ELEMENT_SPTR};
    const int64_t *attributes = op->attributes;
    for (int i = 0; i < op->operand_count; i++)
        expect_scalar(verifier, op, i, elements[i]);
    REQUIRE(is_known_at_launch(verifier, op->operands[BOX_PITCH]) &&
                is_known_at_launch(verifier, op->operands[BOX_WIDTH]),
            "its pitch and width are parameters or constants");
    REQUIRE(attributes[BOX_ROWS] > 0 && attributes[BOX_ROWS] <= MAX_BOX_ROWS, "a box has from 1 to %d rows",
            MAX_BOX_ROWS);
    expect_swizzle(verifier, attributes[BOX_SWIZZLE]);
    REQUIRE(is_power_of_two(attributes[BOX_SIZE]) && attributes[BOX_SIZE] <= 8, "`size` is 1, 2, 4 or 8");
    if (attributes[BOX_MULTICAST])
        expect_cluster(verifier);
}

static void verify_pair_multiply(const Verifier *verifier, const Op *op) {
    const int64_t element = op->attributes[0];
    REQUIRE(element == ELEMENT_BF16 || element == ELEMENT_I16, "its words hold bf16 or i16");
    REQUIRE(result(op).rank == 1, "it works on vectors");
    expect_result(verifier, op, type_with_element(result(op), element == ELEMENT_BF16 ? ELEMENT_F32 : ELEMENT_I32));
    for (int i = 0; i < 3; i++)
        expect_operand(verifier, op, i, i == 2 ? result(op) : type_with_element(result(op), ELEMENT_U32));
}

static void verify_block_multiply(const Verifier *verifier, const Op *op) {
    const int64_t *attributes = op->attributes;
    for (int i = 0; i < op->operand_count; i++)
        expect_scalar(verifier, op, i, i < 3 ? ELEMENT_SPTR : ELEMENT_I32);
    REQUIRE(attributes[BLOCK_ELEMENT] == ELEMENT_BF16 || attributes[BLOCK_ELEMENT] == ELEMENT_I8,
            "its words hold bf16 or i8");
    for (int i = BLOCK_ROWS; i <= BLOCK_COLUMNS; i++)
        REQUIRE(attributes[i] == BLOCK_SIDE || attributes[i] == BLOCK_SIDE + BLOCK_SIDE, "its sides are 16 or 32");
}

static void verify_arranged(const Verifier *verifier, const Op *op) {
    enum { SHARE = 8, SQUARE = 16 };
    const bool builds = op->opcode == OP_MATRIX_OF;
    const Type type = builds ? result(op) : operand(op, 0);
    const int lanes = verifier->function->subgroup_size;
    REQUIRE(!type.items && (type.matrix == MATRIX_ACCUMULATOR || (builds && type.matrix == MATRIX_A)) &&
                type_count(type) == (int64_t)SHARE * lanes &&
                (type.shape[1] == lanes || (type.shape[1] == SQUARE && lanes == FRAGMENT_LANES)),
            "its matrix has no known arrangement");
    for (int i = 0; builds && i < op->operand_count; i++)
        REQUIRE(!operand(op, i).rank && !operand(op, i).items &&
                    ir_elements[operand(op, i).element].bits == ir_elements[type.element].bits,
                "its operands are scalars as wide as the matrix's elements");
    if (builds)
        return;
    REQUIRE(op->attributes[0] >= 0 && op->attributes[0] < SHARE, "a lane has %d elements", SHARE);
    expect_result(verifier, op, type_scalar(type.element));
}

/* The shapes are those of cl_intel_subgroup_2d_block_io that hold whole matrices. */
static void verify_patch(const Verifier *verifier, const Op *op) {
    enum { LANES = 16, MOST_ROWS = 32, MOST_ACROSS = 2, ROW_BYTES = 32 };
    REQUIRE(verifier->function->subgroup_size == LANES, "it needs subgroups of %d", LANES);
    for (int i = 0; i < PATCH_ARRAY; i++)
        expect_scalar(verifier, op, i, i == PATCH_POINTER ? ELEMENT_PTR : ELEMENT_I32);
    const int64_t rows = op->opcode == OP_PATCH_WRITE ? PATCH_WRITTEN_ROWS : op->attributes[PATCH_ROWS];
    REQUIRE(is_power_of_two(rows) && rows <= MOST_ROWS, "its rows are a power of two up to %d", MOST_ROWS);
    if (op->opcode == OP_PATCH_PREFETCH)
        return;
    const Type array = operand(op, PATCH_ARRAY);
    const int bits = ir_elements[array.element].bits;
    if (op->opcode == OP_PATCH_WRITE) {
        REQUIRE(array.items == rows && !array.rank && bits >= 8 && bits <= WORD_BITS,
                "it writes an array of %d scalars of 1, 2 or 4 bytes", PATCH_WRITTEN_ROWS);
        return;
    }
    const bool is_b = array.matrix == MATRIX_B, transposed = op->attributes[PATCH_TRANSPOSED];
    REQUIRE(array.items && (is_b || array.matrix == MATRIX_A) && (bits == 8 || bits == 16) &&
                array.shape[!is_b] * bits == 8 * ROW_BYTES && array.shape[is_b] == (is_b ? LANES : PATCH_WRITTEN_ROWS),
            "it fills an array of a product's operands");
    const int64_t all_rows = (int64_t)array.items * array.shape[transposed];
    REQUIRE(transposed ? is_b && array.items == 1 && rows == all_rows
                       : rows >= array.shape[0] && all_rows % rows == 0 && all_rows / rows <= MOST_ACROSS,
            "no patch holds these matrices");
}

void verify_engine_rule(const Verifier *verifier, const Op *op) {
    switch (op->opcode) {
    case OP_BARRIER: verify_barrier(verifier, op); break;
    case OP_FRAGMENT_READ:
    case OP_FRAGMENT_WRITE:
    case OP_FRAGMENT_MULTIPLY: verify_fragment(verifier, op); break;
    case OP_MATRIX_OF:
    case OP_MATRIX_ELEMENT: verify_arranged(verifier, op); break;
    case OP_PATCH_READ:
    case OP_PATCH_WRITE:
    case OP_PATCH_PREFETCH: verify_patch(verifier, op); break;
    case OP_CREW_OPERAND: verify_crew_operand(verifier, op); break;
    case OP_CREW_MULTIPLY: verify_crew_multiply(verifier, op); break;
    case OP_CREW_FENCE:
    case OP_CREW_COMMIT:
    case OP_CREW_WAIT:
    case OP_CREW_REGISTERS: verify_crew_step(verifier, op); break;
    case OP_SIGNAL_INIT:
    case OP_SIGNAL_ARRIVE:
    case OP_SIGNAL_WAIT:
    case OP_COPY_SIGNAL: verify_signal(verifier, op); break;
    case OP_PREFETCH:
        expect_scalar(verifier, op, 0, operand(op, 0).element == ELEMENT_SPTR ? ELEMENT_SPTR : ELEMENT_PTR);
        break;
    case OP_FOLLOWS: expect_result(verifier, op, type_scalar(ELEMENT_I1)); break;
    case OP_PAIR_MULTIPLY: verify_pair_multiply(verifier, op); break;
    case OP_BLOCK_MULTIPLY: verify_block_multiply(verifier, op); break;
    case OP_PEER_WRITE: verify_peer_write(verifier, op); break;
    case OP_BOX_LOAD:
    case OP_BOX_STORE: verify_box(verifier, op); break;
    default: break;
    }
}
