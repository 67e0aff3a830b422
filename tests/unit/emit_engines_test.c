/* Boxes, signals, fragments, crews and clusters: hand-written kernels whose results are worked out here. Without a GPU
 * their PTX is assembled and their legal IR interpreted, so the interpreter and the hardware answer to one reference.
 */
#include "tests/unit/emit_harness.h"
#include "tests/unit/ir_harness.h"

#include "ir/scalar.h"

#include <string.h>

/* Two matrices of SIDE rows, one after the other. */
enum { SIDE = 64, PITCH = 272, MATRIX_BYTES = SIDE * PITCH, STEP_BYTES = 32 };

typedef struct {
    Context *context;
    Text text;
} Listing;

#define LINE(listing, ...)                                                                                             \
    (text_printf((listing)->context, &(listing)->text, __VA_ARGS__),                                                   \
     text_append((listing)->context, &(listing)->text, "\n", 1))

/* Gives the numbers up to 16 as %0 and so on, and a lane's g and q. */
static Listing begin(Context *context, const char *properties, const char *parameters) {
    Listing listing = {context, {0}};
    LINE(&listing, "function lane \"k\" subgroup_size=32 shared_bytes=32768 %s (%%in: ptr, %%out: ptr%s) {", properties,
         parameters);
    for (int i = 0; i <= 16; i++)
        LINE(&listing, "%%%d: i32 = constant %d", i, i);
    LINE(&listing,
         "%%31: i32 = constant 31\n %%side: i32 = constant %d\n %%yes: i1 = constant 1\n %%no: i1 = constant 0", SIDE);
    LINE(&listing, "%%t: i32 = thread\n %%w: i32 = subgroup\n %%lane: i32 = and %%t, %%31\n %%first: i1 = eq %%t, %%0");
    LINE(&listing, "%%g: i32 = shr %%lane, %%2\n %%q: i32 = and %%lane, %%3");
    LINE(&listing,
         "%%a: sptr = shared\n %%b: sptr = offset %%a, %%1 scale=8192\n %%signal: sptr = offset %%a, %%2 scale=8192");
    LINE(&listing, "%%second: ptr = offset %%in, %%1 scale=%d", MATRIX_BYTES);
    return listing;
}

static char *make_matrices(Context *context, Element element) {
    char *memory = context_allocate(context, 2, MATRIX_BYTES);
    uint64_t seed = 1;
    for (int at = 0; at < 2 * MATRIX_BYTES; at += element_bytes(element))
        scalar_write(element, memory + at, scalar_from_integer(element, (int64_t)(bench_random(&seed) % 7) - 3));
    return memory;
}

static double number_at(const char *matrix, Element element, int row, int column) {
    const Scalar bits =
        scalar_read(element, matrix + (ptrdiff_t)row * PITCH + (ptrdiff_t)column * element_bytes(element));
    return element_is_float(element) ? scalar_to_double(element, bits) : (double)(int64_t)bits;
}

/* Returns the output, which has the size and the pitch of the input. */
static char *run_listing(Listing *listing, const Platform *platform, char *in, const Scalar *scalars,
                         uint32_t programs) {
    LINE(listing, "yield }");
    char *out = context_allocate(listing->context, 2, MATRIX_BYTES);
    const size_t bytes = (size_t)2 * MATRIX_BYTES;
    bench_run(listing->context, platform, harness_parse(listing->context, listing->text.bytes),
              (Run){{in, bytes}, {out, bytes}, scalars, {programs}, 3});
    return out;
}

static bool is_cuda(const Platform *platform) {
    return !strcmp(platform->target->name, "cuda");
}

static bool is_hopper(const Platform *platform) {
    return is_cuda(platform) && !strcmp(platform->target->chip, "sm_90a");
}

/* Boxes. */

typedef struct {
    int swizzle, size, column, width, height, stored_width, stored_height;
} BoxCase;

static void expect_box(Context *context, const Platform *platform, BoxCase box) {
    Listing k = begin(context, "threads=32", ", %pitch: i64, %width: i32, %height: i32, %stored_height: i32");
    LINE(&k, "%%column: i32 = constant %d\n %%stored_width: i32 = constant %d", box.column, box.stored_width);
    LINE(&k, "%%one: i1 = elect\n if %%one { signal_init %%signal count=1\n yield } { yield }\n barrier");
    LINE(&k, "if %%one { signal_arrive %%signal bytes=%d", SIDE * box.swizzle);
    LINE(&k, "box_load %%a, %%in, %%pitch, %%width, %%column, %%height, %%signal rows=%d swizzle=%d size=%d", SIDE,
         box.swizzle, box.size);
    LINE(&k, "signal_wait %%signal, %%0");
    LINE(&k, "box_store %%a, %%out, %%pitch, %%stored_width, %%column, %%stored_height rows=%d swizzle=%d size=%d",
         SIDE, box.swizzle, box.size);
    LINE(&k, "box_commit\n box_wait\n yield } { yield }");
    char *in = make_matrices(context, ELEMENT_I8);
    const Scalar scalars[] = {PITCH, (Scalar)box.width, (Scalar)box.height, (Scalar)box.stored_height};
    const char *out = run_listing(&k, platform, in, scalars, 1);
    for (int at = 0; at < 2 * MATRIX_BYTES; at++) {
        const int row = at / PITCH, column = at % PITCH / box.size;
        const bool is_copied = row < MIN(SIDE, MIN(box.height, box.stored_height)) && column >= box.column &&
                               column < MIN(box.column + box.swizzle / box.size, MIN(box.width, box.stored_width));
        if (out[at] != (is_copied ? in[at] : 0))
            fail_msg("swizzle %d, width %d, height %d: [%d, %d] is wrong", box.swizzle, box.width, box.height, row,
                     column);
    }
}

static void boxes_are_cut_at_their_bounds(void **state) {
    static const BoxCase cases[] = {
        {128, 2, 0, 128, 64, 128, 64}, {128, 2, 64, 101, 1000, 128, 64}, {64, 1, 16, 77, 13, 256, 64},
        {32, 4, 8, 64, 64, 12, 5},     {128, 8, 2, 9, 63, 32, 70},       {64, 2, 0, 3, -5, 64, 64},
        {64, 2, 64, 8, 64, 128, 0},
    };
    const Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        for (int i = 0; is_hopper(platform) && i < COUNT_OF(cases); i++)
            expect_box(bench->context, platform, cases[i]);
    }
}

/* Products. */

typedef struct {
    Element element;
    int swizzle; /* also the bytes of K */
    bool a_transposed, b_transposed, a_in_registers;
} ProductCase;

static Element sum_of(Element element) {
    return element_is_float(element) ? ELEMENT_F32 : ELEMENT_I32;
}

static void expect_sums(const char *in, const char *out, ProductCase test, int rows, int columns) {
    const Element element = test.element;
    for (int m = 0; m < rows; m++)
        for (int n = 0; n < columns; n++) {
            double sum = 0;
            for (int i = 0; i < test.swizzle / element_bytes(element); i++)
                sum += number_at(in, element, test.a_transposed ? i : m, test.a_transposed ? m : i) *
                       number_at(in + MATRIX_BYTES, element, test.b_transposed ? i : n, test.b_transposed ? n : i);
            if (number_at(out, sum_of(element), m, n) != sum)
                fail_msg("%s, swizzle %d, %d%d%d: [%d, %d] is %g and should be %g", ir_elements[element].name,
                         test.swizzle, test.a_transposed, test.b_transposed, test.a_in_registers, m, n,
                         number_at(out, sum_of(element), m, n), sum);
        }
}

static void load_operand(Listing *k, const char *name, const char *from, ProductCase test, bool transposed) {
    const int size = element_bytes(test.element), rows = transposed ? test.swizzle / size : SIDE;
    for (int slab = 0; slab < SIDE / rows; slab++) {
        LINE(k, "%%%s_slab%d: sptr = offset %%%s, %%%d scale=%d", name, slab, name, slab, rows * test.swizzle);
        LINE(k, "%%%s_column%d: i32 = constant %d", name, slab, slab * test.swizzle / size);
        LINE(k,
             "box_load %%%s_slab%d, %%%s, %%pitch, %%width, %%%s_column%d, %%side, %%signal rows=%d swizzle=%d size=%d",
             name, slab, from, name, slab, rows, test.swizzle, size);
    }
}

static void name_operand(Listing *k, const char *name, ProductCase test, bool transposed, int step) {
    LINE(k, "%%%s%d: u64 = crew_operand %%%s element=%s swizzle=%d transposed=%d slab=%d offset=%d", name, step, name,
         ir_elements[test.element].name, test.swizzle, transposed, transposed * test.swizzle * test.swizzle / 2,
         step * (transposed ? 16 * test.swizzle : STEP_BYTES));
}

/* Into %x, with 8 items to a row. */
static void read_a(Listing *k, ProductCase test) {
    LINE(k, "%%low: i32 = and %%lane, %%15\n %%half: i32 = shr %%lane, %%4\n %%row: i32 = add %%top, %%low");
    LINE(k, "%%swizzle: i32 = constant %d\n %%mask: i32 = constant %d", test.swizzle, test.swizzle - 16);
    LINE(k, "%%start: i32 = mul %%row, %%swizzle\n %%steps: i32 = constant %d", test.swizzle / STEP_BYTES);
    LINE(k, "for %%steps unroll=1 (%%step: i32) {\n %%j: i32 = mul %%step, %%2\n %%piece: i32 = add %%j, %%half");
    LINE(k, "%%within: i32 = mul %%piece, %%16\n %%o: i32 = add %%start, %%within\n %%shifted: i32 = shr %%o, %%3");
    LINE(k, "%%flip: i32 = and %%shifted, %%mask\n %%place: i32 = xor %%o, %%flip\n %%at: sptr = offset %%a, %%place "
            "scale=1");
    LINE(k, "%%words: u32[4] = fragment_read %%at");
    for (int i = 0; i < 4; i++)
        LINE(k, "%%word%d: u32 = extract %%words, %%%d\n %%item%d: i32 = add %%j, %%%d\n set %%x, %%item%d, %%word%d",
             i, i, i, i % 2 * 8 + i / 2, i, i);
    LINE(k, "yield }");
}

static void expect_crew_product(Context *context, const Platform *platform, ProductCase test) {
    const char *sum = ir_elements[sum_of(test.element)].name;
    Listing k = begin(context, "threads=128 resident_blocks=1", ", %pitch: i64, %width: i32");
    LINE(&k, "%%c: 16*%s[2] = array\n %%x: 16*u32 = array\n %%top: i32 = mul %%w, %%16", sum);
    LINE(&k, "if %%first { signal_init %%signal count=1\n yield } { yield }\n barrier");
    LINE(&k, "if %%first { signal_arrive %%signal bytes=%d", 2 * SIDE * test.swizzle);
    load_operand(&k, "a", "in", test, test.a_transposed);
    load_operand(&k, "b", "second", test, test.b_transposed);
    LINE(&k, "yield } { yield }\n signal_wait %%signal, %%0");
    if (test.a_in_registers)
        read_a(&k, test);
    LINE(&k, "crew_fence %%c, %%x");
    for (int step = 0; step < test.swizzle / STEP_BYTES; step++) {
        name_operand(&k, "a", test, test.a_transposed, step);
        name_operand(&k, "b", test, test.b_transposed, step);
        LINE(&k, "crew_multiply %%c, %s, %%b%d, %%%s n=%d pitch=8 %s",
             test.a_in_registers ? "%x" : context_format(context, "%%a%d", step), step, step ? "yes" : "no", SIDE,
             test.a_in_registers ? context_format(context, "a_first=%d a_pitch=8", 2 * step) : "");
    }
    LINE(&k, "crew_commit\n crew_wait %%c, %%x\n %%mine: i32 = add %%top, %%g");
    LINE(&k, "%%line: ptr = offset %%out, %%mine scale=%d\n %%corner: ptr = offset %%line, %%q scale=8", PITCH);
    LINE(&k, "for %%16 unroll=1 (%%i: i32) {\n %%h: i32 = shr %%i, %%3\n %%across: i32 = and %%i, %%7");
    LINE(&k, "%%down: ptr = offset %%corner, %%h scale=%d\n %%to: ptr = offset %%down, %%across scale=32", 8 * PITCH);
    LINE(&k, "%%pair: %s[2] = get %%c, %%i\n write %%to, %%pair align=8\n yield }", sum);
    char *in = make_matrices(context, test.element);
    const Scalar scalars[] = {PITCH, PITCH / element_bytes(test.element)};
    expect_sums(in, run_listing(&k, platform, in, scalars, 1), test, SIDE, SIDE);
}

static void crews_multiply(void **state) {
    static const ProductCase cases[] = {
        {ELEMENT_F16, 128, false, false, false}, {ELEMENT_F16, 64, false, false, true},
        {ELEMENT_BF16, 32, false, false, false}, {ELEMENT_BF16, 128, false, true, true},
        {ELEMENT_F16, 64, true, true, false},    {ELEMENT_F16, 32, false, true, false},
        {ELEMENT_F16, 128, true, false, false},  {ELEMENT_F32, 128, false, false, true},
        {ELEMENT_F8E4, 64, false, false, false}, {ELEMENT_F8E5, 32, false, false, true},
        {ELEMENT_I8, 128, false, false, true},
    };
    const Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        for (int i = 0; is_hopper(platform) && i < COUNT_OF(cases); i++)
            expect_crew_product(bench->context, platform, cases[i]);
    }
}

/* Each lane copies one 16-byte piece of each operand, in the order in which fragment_read wants them. */
static void expect_fragment_product(Context *context, const Platform *platform, ProductCase test) {
    const char *element = ir_elements[test.element].name, *sum = ir_elements[sum_of(test.element)].name;
    Listing k = begin(context, "threads=32", "");
    LINE(&k, "%%row: i32 = and %%lane, %%15\n %%half: i32 = shr %%lane, %%4");
    for (const char *name = "ab"; *name; name++) {
        LINE(&k, "%%%c_row: ptr = offset %%%s, %%row scale=%d", *name, *name == 'a' ? "in" : "second", PITCH);
        LINE(&k, "%%%c_from: ptr = offset %%%c_row, %%half scale=16", *name, *name);
        LINE(&k, "%%%c_at: sptr = offset %%%c, %%lane scale=16", *name, *name);
        LINE(&k, "copy_start %%%c_at, %%%c_from, %%yes bytes=16", *name, *name);
    }
    LINE(&k, "copy_commit\n copy_wait\n barrier subgroup=1\n %%x: u32[4] = fragment_read %%a_at");
    LINE(&k, "%%both: u32[4] = fragment_read %%b_at transposed=%d", test.b_transposed);
    LINE(&k, "%%y0: u32 = extract %%both, %%0\n %%y1: u32 = extract %%both, %%%d", test.b_transposed ? 1 : 2);
    LINE(&k, "%%y: u32[2] = vector %%y0, %%y1\n %%zero: %s = constant 0\n %%zeros: %s[4] = broadcast %%zero", sum, sum);
    LINE(&k, "%%c: %s[4] = fragment_multiply %%x, %%y, %%zeros a=%s b=%s", sum, element, element);
    LINE(&k, "%%line: ptr = offset %%out, %%g scale=%d\n %%corner: ptr = offset %%line, %%q scale=8", PITCH);
    for (int i = 0; i < 4; i++)
        LINE(
            &k,
            "%%c%d: %s = extract %%c, %%%d\n %%to%d: ptr = offset %%corner, %%1 scale=%d\n write %%to%d, %%c%d align=4",
            i, sum, i, i, i / 2 * 8 * PITCH + i % 2 * 4, i, i);
    char *in = make_matrices(context, test.element);
    expect_sums(in, run_listing(&k, platform, in, NULL, 1), test, 16, 8);
}

static void fragments_multiply(void **state) {
    static const Element elements[] = {ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32, ELEMENT_I8};
    const Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        for (int i = 0; is_cuda(platform) && i < COUNT_OF(elements); i++)
            expect_fragment_product(bench->context, platform,
                                    (ProductCase){elements[i], STEP_BYTES, false, i == 1, false});
    }
}

/* Clusters. */

/* Each block of a pair loads half of a tile for both, and sends the other its number. Each thread writes a piece of the
 * tile, through fragments, and that number. */
static void expect_cluster(Context *context, const Platform *platform, bool is_persistent) {
    Listing k =
        begin(context, is_persistent ? "threads=32 cluster=2 persistent=1" : "threads=32 cluster=2", ", %pitch: i64");
    LINE(&k, "%%rank: i32 = block_rank\n %%other: i32 = xor %%rank, %%1");
    LINE(&k, is_persistent ? "%%id: i32 = block_id"
                           : "%%p: i32 = program_id\n %%pair: i32 = mul %%p, %%2\n %%id: i32 = add %%pair, %%rank");
    LINE(&k, "%%mail: sptr = offset %%signal, %%1 scale=8\n %%done: sptr = offset %%signal, %%2 scale=8\n %%letter: "
             "sptr = offset %%signal, %%3 scale=8");
    LINE(&k, "if %%first { signal_init %%signal count=1\n signal_init %%mail count=1\n signal_init %%done count=32\n "
             "yield } { yield }");
    LINE(&k, "barrier cluster=1\n if %%first { signal_arrive %%signal bytes=512\n signal_arrive %%mail bytes=4");
    LINE(&k, "%%half: sptr = offset %%a, %%rank scale=256\n %%from: ptr = offset %%in, %%rank scale=%d", 8 * PITCH);
    LINE(&k, "box_load %%half, %%from, %%pitch, %%side, %%0, %%8, %%signal rows=8 swizzle=32 size=2 multicast=1");
    LINE(&k, "peer_write %%letter, %%id, %%mail, %%other\n yield } { yield }");
    LINE(&k, "signal_wait %%signal, %%0\n signal_wait %%mail, %%0 cluster=1");
    LINE(&k, "%%piece: sptr = offset %%a, %%lane scale=16\n %%copy: sptr = offset %%b, %%lane scale=16");
    LINE(
        &k,
        "%%words: u32[4] = fragment_read %%piece transposed=1\n fragment_write %%copy, %%words transposed=1\n barrier");
    LINE(&k, "%%mine: u32[4] = read %%copy align=16\n %%sender: i32 = read %%letter align=4");
    LINE(&k, "%%block: ptr = offset %%out, %%id scale=1024\n %%to: ptr = offset %%block, %%lane scale=32");
    LINE(&k,
         "write %%to, %%mine align=16\n %%after: ptr = offset %%to, %%1 scale=16\n write %%after, %%sender align=4");
    LINE(&k, "signal_arrive %%done, %%other\n signal_wait %%done, %%0\n barrier cluster=1");
    char *in = make_matrices(context, ELEMENT_I8);
    const int blocks = is_persistent ? 2 : 6;
    const char *out = run_listing(&k, platform, in, &(Scalar){PITCH}, is_persistent ? 2 : 3);
    for (int thread = 0; thread < blocks * 32; thread++, out += 32) {
        const int stored = thread % 32 * 16, place = stored ^ (stored >> 3 & 16);
        assert_memory_equal(out, in + (ptrdiff_t)place / 32 * PITCH + place % 32, 16);
        assert_int_equal(scalar_read(ELEMENT_I32, out + 16), thread / 32 ^ 1);
    }
}

static void clusters_share_boxes_and_values(void **state) {
    const Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        for (int is_persistent = 0; is_hopper(platform) && is_persistent < 2; is_persistent++)
            expect_cluster(bench->context, platform, is_persistent);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BENCH_TEST(fragments_multiply),
        BENCH_TEST(boxes_are_cut_at_their_bounds),
        BENCH_TEST(crews_multiply),
        BENCH_TEST(clusters_share_boxes_and_values),
    };
    return cmocka_run_group_tests(tests, bench_open, bench_close);
}
