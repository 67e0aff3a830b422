/* Every elementwise operation and cast, on every element type and target, against scalar_apply. One kernel for each
 * type reads three operands and writes a row of results for each operation. */
#include "tests/unit/emit_harness.h"

#include "ir/builder.h"
#include "ir/print.h"
#include "ir/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { CASES = 4096, OPERAND_COUNT = 3, SLOT_BYTES = 8, ROW_BYTES = CASES * SLOT_BYTES };

typedef struct {
    Opcode opcode;
    Element result;
    int64_t attribute;
    bool has_constant; /* in place of the second operand */
    Scalar constant;
} Row;

typedef VEC(Row) Rows;
typedef VEC(Scalar) Scalars;

static bool applies(Opcode opcode, Element element) {
    switch (ir_ops[opcode].rule) {
    case RULE_SAME: return ir_ops[opcode].effect == EFFECT_PURE && opcode != OP_ASSUME;
    case RULE_INTEGER: return element_is_integer(element);
    case RULE_FLOAT:
        return element_is_float(element) && opcode != OP_LIBM && opcode != OP_SCALE &&
               (opcode != OP_EXP2 || element == ELEMENT_F32);
    case RULE_COMPARE:
    case RULE_SELECT: return true;
    default: return false;
    }
}

static Rows list_rows(Context *context, Element element) {
    static const int64_t constants[] = {-1, 0, 7, 64};
    Rows rows = {0};
    for (Opcode opcode = 0; opcode < OP_COUNT; opcode++) {
        if (!applies(opcode, element))
            continue;
        VEC_PUSH(context, &rows,
                 (Row){.opcode = opcode, .result = ir_ops[opcode].rule == RULE_COMPARE ? ELEMENT_I1 : element});
        if (element_is_float(element) && (opcode == OP_DIV || opcode == OP_SQRT))
            VEC_PUSH(context, &rows, (Row){.opcode = opcode, .result = element, .attribute = true});
        if (element_is_integer(element) &&
            (opcode == OP_DIV || opcode == OP_REM || opcode == OP_SHL || opcode == OP_SHR))
            for (int i = 0; i < COUNT_OF(constants); i++)
                VEC_PUSH(context, &rows, (Row){opcode, element, 0, true, scalar_from_integer(element, constants[i])});
    }
    for (Element to = 0; to < ELEMENT_PTR; to++) {
        VEC_PUSH(context, &rows, (Row){.opcode = OP_CAST, .result = to});
        if (element_is_float(element) && element_is_float(to) && ir_elements[to].bits <= ir_elements[element].bits)
            VEC_PUSH(context, &rows, (Row){.opcode = OP_CAST, .result = to, .attribute = true});
    }
    return rows;
}

static Scalar wrapped(Element element, uint64_t bits) {
    return scalar_read(element, &(uint64_t){element == ELEMENT_I1 ? bits & 1 : bits});
}

static Scalars list_edges(Context *context, Element element) {
    static const double reals[] = {0,      0.5,    1,       1.5,     2.5,      3,          6,       127,    128,
                                   255.5,  448,    464,     57344,   61440,    65504,      65520,   0x1p31, 0x1p32,
                                   0x1p63, 0x1p64, 0x1p-14, 0x1p-25, 0x1p-126, 0x1.ffp127, INFINITY};
    static const int64_t integers[] = {0,
                                       1,
                                       2,
                                       3,
                                       7,
                                       8,
                                       15,
                                       16,
                                       31,
                                       32,
                                       63,
                                       64,
                                       127,
                                       128,
                                       255,
                                       2049,
                                       32767,
                                       32768,
                                       65520,
                                       0x1010001,
                                       0x40C00001,
                                       INT32_MAX,
                                       0x80000000,
                                       UINT32_MAX,
                                       0x100000000,
                                       0x4040000000000001,
                                       0x4000004000000001,
                                       INT64_MAX};
    Scalars edges = {0};
    if (element_is_integer(element)) {
        for (int i = 0; i < COUNT_OF(integers); i++) {
            VEC_PUSH(context, &edges, wrapped(element, (uint64_t)integers[i]));
            VEC_PUSH(context, &edges, wrapped(element, ~(uint64_t)integers[i]));
        }
        return edges;
    }
    for (int i = 0; i < COUNT_OF(reals); i++) {
        VEC_PUSH(context, &edges, scalar_from_double(element, reals[i]));
        VEC_PUSH(context, &edges, scalar_from_double(element, -reals[i]));
    }
    VEC_PUSH(context, &edges, scalar_from_double(element, NAN));
    VEC_PUSH(context, &edges, 1);
    VEC_PUSH(context, &edges, scalar_from_double(element, INFINITY) - 1);
    return edges;
}

/* Any bits; a small number; or a few leading digits and then a tie, or nearly one, for some narrower float. */
static Scalar random_operand(Element element, uint64_t *seed) {
    const uint64_t choice = bench_random(seed);
    const uint64_t bits = bench_random(seed);
    if (choice % 4 == 0)
        return wrapped(element, bits);
    if (element_is_integer(element))
        return wrapped(element, (uint64_t)((int64_t)bits >> (choice >> 8) % 64));
    const Scalar real = scalar_from_double(element, ldexp((double)(int64_t)bits, (int)((choice >> 8) % 48) - 91));
    if (choice % 4 == 1)
        return real;
    const uint64_t dropped = (choice >> 16) % (uint64_t)ir_elements[element].mantissa_bits;
    return wrapped(element, (real >> dropped << dropped) + (choice >> 32) % 3 - 1);
}

/* All pairs of edge values, then random ones. Signalling NaNs are left out: min and max need not skip them. */
static char *make_operands(Context *context, Element element) {
    const Scalars edges = list_edges(context, element);
    char *memory = context_allocate(context, OPERAND_COUNT, ROW_BYTES);
    uint64_t seed = element;
    for (int i = 0; i < CASES; i++) {
        const int picks[OPERAND_COUNT] = {i % edges.count, i / edges.count,
                                          (int)(bench_random(&seed) % (uint64_t)edges.count)};
        for (int j = 0; j < OPERAND_COUNT; j++) {
            Scalar bits = i < edges.count * edges.count ? edges.items[picks[j]] : random_operand(element, &seed);
            if (isnan(scalar_to_double(element, bits)))
                bits |= (Scalar)1 << (ir_elements[element].mantissa_bits - 1);
            scalar_write(element, memory + (ptrdiff_t)j * ROW_BYTES + (ptrdiff_t)i * element_bytes(element), bits);
        }
    }
    return memory;
}

static Scalar read_case(const char *memory, int row, Element element, int index) {
    return scalar_read(element, memory + (ptrdiff_t)row * ROW_BYTES + (ptrdiff_t)index * element_bytes(element));
}

static Element stored_as(Element element) {
    return element == ELEMENT_I1 ? ELEMENT_U8 : element;
}

static Value *address_of(Builder *builder, Value *base, int row, Value *first, Element element) {
    return ir_offset(builder, ir_offset(builder, base, first, element_bytes(element)), ir_i32(builder, row), ROW_BYTES);
}

static Value *apply_row(Builder *builder, const Row *row, Value *const *operands) {
    const Type type = operands[0]->type;
    Value *x[OPERAND_COUNT] = {operands[0], operands[1], operands[2]};
    if (row->has_constant)
        x[1] = ir_splat(builder, ir_constant(builder, type.element, row->constant), type);
    if (row->opcode == OP_SELECT)
        x[0] = ir_cast(builder, x[0], ELEMENT_I1);
    return ir_value(builder, row->opcode, type_with_element(type, row->result), ir_ops[row->opcode].operands, x,
                    ATTRIBUTES(row->attribute));
}

static Function *build_kernel(Context *context, const Target *target, Element element, int width, Rows rows) {
    Function *kernel = ir_function(context, "arithmetic", LEVEL_LANE);
    kernel->threads = kernel->subgroup_size = target->subgroup_size;
    if (!target->exact_subgroups)
        kernel->threads = 64;
    Value *in = ir_add_parameter(context, kernel, kernel->body, type_scalar(ELEMENT_PTR));
    Value *out = ir_add_parameter(context, kernel, kernel->body, type_scalar(ELEMENT_PTR));
    Builder *builder = &(Builder){.context = context, .function = kernel, .region = kernel->body};
    Value *program = ir_value(builder, OP_PROGRAM_ID, type_scalar(ELEMENT_I32), 0, NULL, NULL);
    Value *thread = ir_value(builder, OP_THREAD, type_scalar(ELEMENT_I32), 0, NULL, NULL);
    Value *first = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, program, kernel->threads), thread);
    first = ir_binary_with(builder, OP_MUL, first, width);

    Value *operands[OPERAND_COUNT];
    for (int i = 0; i < OPERAND_COUNT; i++) {
        Value *read = ir_value(builder, OP_READ, type_vector(stored_as(element), width),
                               OPERANDS(address_of(builder, in, i, first, element)),
                               ATTRIBUTES(MIN(16, width * element_bytes(element))));
        operands[i] = ir_cast(builder, read, element);
    }
    for (int i = 0; i < rows.count; i++) {
        const Element result = rows.items[i].result;
        Value *value = ir_cast(builder, apply_row(builder, &rows.items[i], operands), stored_as(result));
        Op *write = ir_op(builder, OP_WRITE, OPERANDS(address_of(builder, out, i, first, result), value));
        write->attributes[MEMORY_ALIGN] = MIN(16, width * element_bytes(result));
    }
    ir_yield(builder, 0, NULL);
    return kernel;
}

/* In the f32 or f64 that it is computed in. */
static bool is_subnormal(Element element, Scalar bits) {
    const double magnitude = fabs(scalar_to_double(element, bits));
    return element_is_float(element) && magnitude > 0 && magnitude < (element == ELEMENT_F64 ? 0x1p-1022 : 0x1p-126);
}

/* How many units in the last place a float may be off. */
static Scalar allowed_error(const Row *row, Element element, const Target *target) {
    switch (row->opcode) {
    case OP_DIV:
    case OP_SQRT:
        return row->attribute || (target->exact_division && !target->quick_division) ? 0
               : element == ELEMENT_F32                                              ? 3
                                                                                     : 1;
    case OP_EXP2: return target->native_exp2 ? 4 : 2;
    case OP_RSQRT: return element_bytes(element) < 4 ? 1 : 2;
    case OP_FMA: return element_bytes(element) < 4;
    default: return 0;
    }
}

/* Vulkan may flush subnormals, except where legalise works on their bits. */
static bool may_flush(const Row *row, Element element, const Target *target, const Scalar *x, Scalar wanted) {
    if (strcmp(target->name, "vulkan") != 0 || (element == ELEMENT_F32 && row->attribute && row->opcode != OP_CAST))
        return false;
    bool is_met = is_subnormal(row->result, wanted);
    for (int i = 0; i < ir_ops[row->opcode].operands; i++)
        is_met |= is_subnormal(element, x[i]);
    return is_met;
}

/* An emulated f64 fma cannot cancel a product that has overflowed. */
static bool overflows_on_the_way(const Row *row, Element element, const Target *target, Scalar got) {
    return (row->opcode == OP_FMA || row->opcode == OP_REM) && element == ELEMENT_F64 && !target->native_fma &&
           isinf(scalar_to_double(element, got));
}

static bool is_acceptable(const Row *row, Element element, const Target *target, const Scalar *x, Scalar wanted,
                          Scalar got) {
    if (!element_is_float(element))
        return (row->opcode == OP_DIV || row->opcode == OP_REM) && x[1] == 0;
    if (may_flush(row, element, target, x, wanted) || overflows_on_the_way(row, element, target, got))
        return true;
    if (!element_is_float(row->result))
        return false;
    const double wanted_real = scalar_to_double(row->result, wanted);
    const double got_real = scalar_to_double(row->result, got);
    if (isnan(wanted_real) || isnan(got_real))
        return isnan(wanted_real) && isnan(got_real);
    if (row->opcode == OP_MIN || row->opcode == OP_MAX)
        return wanted_real == got_real;
    if (row->opcode == OP_EXP2 && is_subnormal(element, wanted) && got == 0)
        return true;
    return MAX(wanted, got) - MIN(wanted, got) <= allowed_error(row, element, target);
}

static int count_wrong_rows(Context *context, const Target *target, Element element, Rows rows, const char *in,
                            const char *out) {
    int wrong = 0;
    for (int r = 0; r < rows.count; r++) {
        const Row *row = &rows.items[r];
        for (int i = 0; i < CASES; i++) {
            Scalar x[OPERAND_COUNT];
            for (int j = 0; j < OPERAND_COUNT; j++)
                x[j] = j == 1 && row->has_constant ? row->constant : read_case(in, j, element, i);
            const Scalar wanted = row->opcode == OP_SELECT
                                      ? x[scalar_apply(OP_CAST, ELEMENT_I1, element, 0, x) ? 1 : 2]
                                      : scalar_apply(row->opcode, row->result, element, row->attribute, x);
            const Scalar got = read_case(out, r, stored_as(row->result), i);
            if (got == wanted || is_acceptable(row, element, target, x, wanted, got))
                continue;
            print_error("%s %s: %s %s%s of %s, %s, %s gives %s %s and should give %s\n", target->name, target->chip,
                        ir_elements[element].name, ir_ops[row->opcode].name, row->attribute ? " (flagged)" : "",
                        ir_print_scalar(context, element, x[0]), ir_print_scalar(context, element, x[1]),
                        ir_print_scalar(context, element, x[2]), ir_elements[row->result].name,
                        ir_print_scalar(context, row->result, got), ir_print_scalar(context, row->result, wanted));
            wrong++;
            break;
        }
    }
    return wrong;
}

static int count_wrong_on(const Platform *platform, Element element, int width) {
    Context *context = context_create();
    const Rows rows = list_rows(context, element);
    Function *kernel = build_kernel(context, platform->target, element, width, rows);
    char *in = make_operands(context, element);
    char *out = context_allocate(context, (size_t)rows.count, ROW_BYTES);
    bench_run(context, platform, kernel,
              (Run){{in, (size_t)OPERAND_COUNT * ROW_BYTES},
                    {out, (size_t)rows.count * ROW_BYTES},
                    .grid = {(uint32_t)(CASES / width / kernel->threads)},
                    .level = 3});
    const int wrong = count_wrong_rows(context, platform->target, element, rows, in, out);
    context_destroy(context);
    return wrong;
}

static void scalars_match(void **state) {
    const Bench *bench = *state;
    int wrong = 0;
    EACH_PLATFORM(platform, bench) {
        for (Element element = 0; element < ELEMENT_PTR; element++)
            wrong += count_wrong_on(platform, element, 1);
    }
    assert_int_equal(wrong, 0);
}

/* On the other targets vectors become the scalars above. */
static void vectors_match(void **state) {
    const Bench *bench = *state;
    int wrong = 0;
    EACH_PLATFORM(platform, bench) {
        for (Element element = 0; platform->target->vector_arithmetic && element < ELEMENT_PTR; element++)
            wrong += count_wrong_on(platform, element, platform->target->vector_bytes / 4);
    }
    assert_int_equal(wrong, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {BENCH_TEST(scalars_match), BENCH_TEST(vectors_match)};
    return cmocka_run_group_tests(tests, bench_open, bench_close);
}
