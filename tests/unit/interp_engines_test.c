/* The interpreter's fragments, crews, signals, boxes and clusters: each layout against its formula in the PTX ISA, and
 * planted faults that it must find under every seed. A fault is expected on a line that has the comment `#!`. */
#include "tests/unit/ir_harness.h"

#include "ir/print.h"
#include "ir/scalar.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 4, MEMORY_BYTES = 1 << 15, CREW = 128 };

typedef struct {
    alignas(16) uint8_t in[MEMORY_BYTES];
    alignas(16) uint8_t out[MEMORY_BYTES];
} Memory;

#define WHEN(condition, body) "if " condition " {\n" body "\n yield } { yield }\n"
#define EITHER(condition, body, other) "if " condition " {\n" body "\n yield } {\n" other "\n yield }\n"

/* Each number that the body names, as %N, becomes an i32 constant. */
static const char *kernel_text(Context *context, const char *properties, const char *body) {
    const char *all = context_format(
        context,
        "%%t: i32 = thread\n %%s: sptr = shared\n %%true: i1 = constant 1\n %%rank: i32 = block_rank\n"
        "%%first: i1 = eq %%t, %%0\n %%low: i1 = lt %%t, %%32\n %%peer: i32 = xor %%rank, %%1\n"
        "%%mine: sptr = offset %%s, %%t scale=16\n %%from: ptr = offset %%in, %%t scale=16\n"
        "%%to: ptr = offset %%out, %%t scale=16\n %%pitch: i64 = constant 256\n"
        "%%full: sptr = offset %%s, %%32768 scale=1\n %%empty: sptr = offset %%full, %%8 scale=1\n%s\n yield }",
        body);
    Text text = {0};
    Map seen = {0};
    text_printf(context, &text, "function lane \"k\" subgroup_size=32 shared_bytes=32800 %s (%%in: ptr, %%out: ptr) {",
                properties);
    for (const char *at = all; (at = strchr(at, '%')); at++) {
        const int length = (int)strspn(at + 1, "0123456789");
        void **slot = map_slot(context, &seen, at, (size_t)length + 1);
        if (length && !*slot)
            text_printf(context, &text, " %%%.*s: i32 = constant %.*s\n", length, at + 1, length, at + 1);
        *slot = &seen;
    }
    text_printf(context, &text, "%s", all);
    return text.bytes;
}

static Memory *random_memory(Context *context) {
    Memory *memory = NEW(context, Memory);
    for (uint32_t i = 0; i < MEMORY_BYTES; i++)
        memory->in[i] = (uint8_t)(i * 2654435761u >> 19);
    return memory;
}

static void run(Context *context, const char *properties, const char *body, Memory *memory) {
    const char *text = kernel_text(context, properties, body);
    for (uint64_t seed = 0; seed < 2; seed++)
        harness_run(context, text, (Call){{BUFFER(memory->in), BUFFER(memory->out)}, .seed = seed});
}

static void expect_marked_error(const char *text, const char *error, const char *fragment) {
    const int blamed = error ? (int)strtol(error + strlen("test.ir:"), NULL, 10) : 0;
    int line = 1, marked = 0;
    for (const char *at = text; *at && marked != blamed; at++) {
        line += *at == '\n';
        marked = strncmp(at, "#!", 2) ? marked : line;
    }
    harness_expect_error(error, marked, fragment);
}

static void expect_fault(Context *context, const char *properties, const char *body, const char *fragment) {
    const char *text = kernel_text(context, properties, body);
    Memory *memory = random_memory(context);
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        memset(memory->out, 0, sizeof memory->out);
        const Call call = {{BUFFER(memory->in), BUFFER(memory->out)}, .seed = seed};
        expect_marked_error(text, harness_try_run(context, text, call), fragment);
    }
}

static void expect_clean(Context *context, const char *properties, const char *body) {
    run(context, properties, body, random_memory(context));
}

#define ONE_SUBGROUP "threads=32"
#define TWO_SUBGROUPS "threads=64"
#define ONE_CREW "threads=128"
#define PAIR "threads=32 cluster=2"
#define LOAD_MINE "%x: u32[4] = read %from align=16\n"

static void subgroups_know_their_number_and_elect_one_lane(void **state) {
    Memory *memory = random_memory(*state);
    run(*state, TWO_SUBGROUPS,
        "%w: i32 = subgroup\n %e: i1 = elect\n %f: i1 = elect\n %a: i32 = cast %e\n %b: i32 = cast %f\n"
        "%v: i32[4] = vector %w, %a, %b, %0\n write %to, %v align=16",
        memory);
    int elected = 0;
    for (size_t t = 0; t < 64; t++) {
        assert_int_equal(memory->out[16 * t], t / 32);
        assert_int_equal(memory->out[16 * t + 4], memory->out[16 * t + 8]);
        elected += memory->out[16 * t + 4];
    }
    assert_int_equal(elected, 2);
    expect_fault(*state, ONE_SUBGROUP, WHEN("%first", "%e: i1 = elect #!"), "needs thread 1, which has finished");
}

static void fragments_are_read_and_written(void **state) {
    for (int transposed = 0; transposed < 2; transposed++)
        for (int writes = 0; writes < 2; writes++) {
            Memory *memory = random_memory(*state);
            const char *body = context_format(
                *state,
                writes
                    ? "%sfragment_write %%mine, %%x transposed=%d\n barrier\n %%y: u32[4] = read %%mine align=16\n%s"
                    : "%swrite %%mine, %%x align=16\n barrier\n %%y: u32[4] = fragment_read %%mine transposed=%d\n%s",
                LOAD_MINE, transposed, "write %to, %y align=16");
            run(*state, ONE_SUBGROUP, body, memory);
            const uint8_t *held = writes ? memory->in : memory->out, *rows = writes ? memory->out : memory->in;
            for (size_t i = 0; i < 256; i++) {
                const size_t lane = i / 8, matrix = i % 8 / 2, g = lane / 4, k = lane % 4 * 2 + i % 2;
                assert_memory_equal(held + 2 * i, rows + 2 * (64 * matrix + (transposed ? 8 * k + g : 8 * g + k)), 2);
            }
        }
    expect_fault(*state, ONE_SUBGROUP, LOAD_MINE "write %mine, %x align=16\n %y: u32[4] = fragment_read %mine #!",
                 "with no barrier between");
    expect_fault(*state, ONE_SUBGROUP, "%p: sptr = offset %s, %t scale=8\n %y: u32[4] = fragment_read %p #!",
                 "not aligned to 16 bytes");
}

static const Element factors[] = {ELEMENT_F16,  ELEMENT_BF16, ELEMENT_F32, ELEMENT_F8E4,
                                  ELEMENT_F8E5, ELEMENT_I8,   ELEMENT_U8};

static int entry(Element element, int row, int k) {
    return (row * 7 + k * 3 + row * k) % 5 - (element == ELEMENT_U8 ? 0 : 2);
}

/* An f32 has low bits set, which tf32 drops. */
static void put_entry(uint8_t *memory, Element element, int row, int k) {
    const Scalar bits = scalar_from_integer(element, entry(element, row, k));
    scalar_write(element, memory, element == ELEMENT_F32 && bits ? bits | 0x1FFF : bits);
}

/* Rows of b are numbered from 100. */
static void expect_sum(const uint8_t *sum, Element element, int row, int column, int times) {
    const Element wide = element_is_float(element) ? ELEMENT_F32 : ELEMENT_I32;
    int expected = 0;
    for (int k = 0; k < 32 / element_bytes(element); k++)
        expected += times * entry(element, row, k) * entry(element, 100 + column, k);
    assert_int_equal((int)scalar_to_double(wide, scalar_read(wide, sum)), expected);
}

static void put_word(uint8_t *memory, Element element, int row, int word) {
    const int size = element_bytes(element);
    for (int at = 0; at < 4; at += size)
        put_entry(memory + at, element, row, (4 * word + at) / size);
}

static void fragments_give_their_product(void **state) {
    for (const Element *element = factors; element < factors + COUNT_OF(factors); element++) {
        Memory *memory = random_memory(*state);
        for (int i = 0; i < 128; i++) {
            const int g = i / 16, q = i / 4 % 4, word = i % 4;
            put_word(&memory->in[4 * (size_t)i], *element, g + 8 * (word % 2), q + 4 * (word / 2));
            put_word(&memory->in[512 + 4 * (size_t)i], *element, 100 + g, q + 4 * word);
        }
        const char *name = ir_elements[*element].name, *sum = element_is_float(*element) ? "f32" : "i32";
        run(*state, ONE_SUBGROUP,
            context_format(*state,
                           "%s%%p: ptr = offset %%from, %%512 scale=1\n %%b: u32[2] = read %%p align=8\n"
                           "%%z: %s = constant 0\n %%c: %s[4] = broadcast %%z\n"
                           "%%d: %s[4] = fragment_multiply %%x, %%b, %%c a=%s b=%s\n"
                           "%%e: %s[4] = fragment_multiply %%x, %%b, %%d a=%s b=%s\n"
                           "write %%to, %%e align=16",
                           LOAD_MINE, sum, sum, sum, name, name, sum, name, name),
            memory);
        for (int i = 0; i < 128; i++)
            expect_sum(&memory->out[4 * (size_t)i], *element, i / 16 + 8 * (i % 4 / 2), i / 4 % 4 * 2 + i % 2, 2);
    }
}

static size_t swizzle_offset(int offset, int swizzle) {
    return (size_t)(offset ^ (offset >> 3 & (swizzle - 16)));
}

typedef struct {
    Element element;
    int swizzle;
    bool transposed, a_in_registers;
} Product;

enum { COLUMNS = 80, SLAB = 2048, B_START = 8192, A_WORDS = 28672 };

/* A K-major operand starts at the last 32 bytes of its rows. */
static void put_operand(uint8_t *memory, Product product, int first_row, int rows) {
    const int size = element_bytes(product.element), swizzle = product.swizzle;
    for (int row = 0; row < rows; row++)
        for (int k = 0; k < 32 / size; k++) {
            const int offset = product.transposed ? 2 * row / swizzle * SLAB + k * swizzle + 2 * row % swizzle
                                                  : row * swizzle + swizzle - 32 + k * size;
            put_entry(memory + swizzle_offset(offset, swizzle), product.element, first_row + row, k);
        }
}

static void check_product(Context *context, Product product) {
    Memory *memory = random_memory(context);
    put_operand(memory->in, product, 0, 64);
    put_operand(memory->in + B_START, product, 100, COLUMNS);
    for (int i = 0; i < 4 * CREW; i++) {
        const int t = i / 4, h = i % 4 / 2, j = i % 2;
        put_word(&memory->in[A_WORDS + 4 * (size_t)i], product.element, t / 32 * 16 + t % 32 / 4 + 8 * h,
                 t % 4 + 4 * j);
    }
    const char *sum = element_is_float(product.element) ? "f32" : "i32";
    const char *form = context_format(context, "element=%s swizzle=%d transposed=%d slab=%d offset=%d",
                                      ir_elements[product.element].name, product.swizzle, product.transposed, SLAB,
                                      product.transposed ? 0 : product.swizzle - 32);
    const char *operands = context_format(context, "%%c, %s, %%b", product.a_in_registers ? "%r" : "%a");
    run(context, ONE_CREW,
        context_format(
            context,
            "%%c: 24*%s[2] = array\n %%r: 5*u32 = array\n %%false: i1 = constant 0\n"
            "for %%10 (%%i: i32) { %%p: ptr = offset %%from, %%i scale=2048\n %%q: sptr = offset %%mine, %%i "
            "scale=2048\n"
            "  %%v: u32[4] = read %%p align=16\n write %%q, %%v align=16\n yield }\n publish\n barrier\n"
            "%%words: ptr = offset %%from, %%28672 scale=1\n %%w: u32[4] = read %%words align=16\n"
            "for %%4 (%%j: i32) { %%e: u32 = extract %%w, %%j\n %%k: i32 = add %%j, %%1\n set %%r, %%k, %%e\n yield }\n"
            "%%sb: sptr = offset %%s, %%8192 scale=1\n %%a: u64 = crew_operand %%s %s\n %%b: u64 = crew_operand %%sb "
            "%s\n"
            "crew_fence %%c, %%r\n crew_multiply %s, %%false n=80 first=1 pitch=12 a_first=1 a_pitch=2\n"
            "crew_multiply %s, %%true n=80 first=1 pitch=12 a_first=1 a_pitch=2\n crew_commit\n crew_wait %%c, %%r\n"
            "%%row: ptr = offset %%out, %%t scale=192\n for %%24 (%%n: i32) { %%d: %s[2] = get %%c, %%n\n"
            "  %%o: ptr = offset %%row, %%n scale=8\n write %%o, %%d align=8\n yield }",
            sum, form, form, operands, operands, sum),
        memory);
    for (int t = 0; t < CREW; t++)
        for (int i = 0; i < COLUMNS / 2; i++) {
            const int h = i / 2 % 2, item = 1 + 12 * h + i / 4;
            expect_sum(&memory->out[192 * t + 8 * item + 4 * (i % 2)], product.element,
                       t / 32 * 16 + t % 32 / 4 + 8 * h, 8 * (i / 4) + 2 * (t % 4) + i % 2, 2);
        }
}

static void crews_multiply_in_every_layout(void **state) {
    for (int swizzle = 32; swizzle <= 128; swizzle *= 2)
        for (int transposed = 0; transposed < 2; transposed++)
            check_product(*state, (Product){ELEMENT_F16, swizzle, transposed, false});
    for (int i = 0; i < COUNT_OF(factors); i++)
        for (int in_registers = 0; in_registers < 2; in_registers++)
            check_product(*state, (Product){factors[i], 128, false, in_registers});
}

#define ARRAYS                                                                                                         \
    "%c: 4*f32[2] = array\n %r: 4*u32 = array\n %b: u64 = crew_operand %s element=f16 swizzle=32\n"                    \
    "%word: u32 = constant 1\n"
#define FENCE "crew_fence %c, %r\n"
#define MULTIPLY "crew_multiply %c, %r, %b, %true n=16 pitch=2 a_pitch=2"
#define FINISH "\n crew_commit\n crew_wait %c, %r\n"
#define GET "%y: f32[2] = get %c, %3"

static void arrays_in_flight_are_guarded(void **state) {
    const char *in_flight = "touches item 3 of an array, which is in flight in the `crew_multiply` of line";
    expect_clean(*state, ONE_CREW, ARRAYS FENCE MULTIPLY FINISH MULTIPLY FINISH GET);
    expect_clean(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "\n crew_commit\n crew_commit\n crew_wait %c pending=1\n" GET);
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "\n crew_commit\n" GET "#!", in_flight);
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "\n crew_wait %c\n" GET "#!", in_flight);
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "\n crew_commit\n crew_wait %c pending=1\n" GET "#!",
                 in_flight);
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "\n crew_commit\n crew_wait %c\n set %r, %3, %word #!",
                 "as no `crew_wait` since has named it");
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "\n crew_multiply %c, %r, %b, %true n=8 pitch=2 a_pitch=2 #!",
                 "which is in flight");
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY "#!",
                 "the block ends, and this product has not been waited for");
}

#define OVERWRITE "%false: i1 = constant 0\n crew_multiply %c, %b, %b, %false n=16 pitch=2"

static void missing_fences_are_found(void **state) {
    expect_clean(*state, ONE_CREW, ARRAYS GET "\n crew_fence\n" OVERWRITE "\n crew_fence %r\n" MULTIPLY FINISH);
    expect_fault(*state, ONE_CREW, ARRAYS "crew_fence\n" GET "\n" OVERWRITE "#!", "since the `get` of line");
    expect_fault(*state, ONE_CREW, ARRAYS MULTIPLY "#!", "item 0 of c, with no `crew_fence` of it before");
    expect_fault(*state, ONE_CREW, ARRAYS FENCE "set %r, %1, %word\n crew_fence %c\n" MULTIPLY "#!",
                 "item 1 of a, with no `crew_fence` of it since the `set` of line");
    expect_fault(*state, ONE_CREW, ARRAYS FENCE MULTIPLY FINISH GET "\n" MULTIPLY "#!", "since the `get` of line");
}

#define FILL LOAD_MINE "write %mine, %x align=16\n"
#define COPY "copy_start %mine, %from, %true bytes=16\n"
#define STORE "box_store %s, %out, %pitch, %64, %0, %8 rows=8 swizzle=128 size=2"
#define STORED "\n box_commit\n box_wait\n"

static void engines_see_only_what_is_published(void **state) {
    const char *unpublished = "with no `publish` between";
    expect_clean(*state, ONE_CREW, ARRAYS FILL "publish\n barrier\n" FENCE MULTIPLY FINISH);
    expect_clean(*state, ONE_CREW, ARRAYS FILL "barrier\n publish\n" FENCE MULTIPLY FINISH);
    expect_clean(*state, ONE_CREW, ARRAYS COPY "copy_commit\n copy_wait\n publish\n barrier\n" FENCE MULTIPLY FINISH);
    expect_fault(*state, ONE_CREW, ARRAYS FILL "barrier\n" FENCE MULTIPLY "#!", unpublished);
    expect_fault(*state, ONE_CREW, ARRAYS "publish\n" FILL "barrier\n" FENCE MULTIPLY "#!", unpublished);
    expect_fault(*state, ONE_CREW, ARRAYS FILL "publish\n" FENCE MULTIPLY "#!", "with no barrier between");
    expect_fault(*state, ONE_CREW, ARRAYS COPY "copy_commit\n publish\n copy_wait\n barrier\n" FENCE MULTIPLY "#!",
                 unpublished);
    expect_clean(*state, TWO_SUBGROUPS, FILL "barrier\n" WHEN("%first", "publish\n" STORE STORED));
    expect_fault(*state, TWO_SUBGROUPS, FILL "barrier\n" WHEN("%first", STORE "#!" STORED), unpublished);
}

static void operands_stay_until_they_are_released(void **state) {
    expect_clean(*state, ONE_CREW, ARRAYS FENCE MULTIPLY FINISH FILL);
    expect_fault(*state, ONE_CREW,
                 ARRAYS FENCE MULTIPLY "\n crew_commit\n barrier\n" LOAD_MINE "write %mine, %x align=16 #!",
                 "by the crew of thread 0, which has not been waited for and released");
    expect_clean(*state, TWO_SUBGROUPS, WHEN("%first", STORE STORED) "barrier\n" FILL);
    expect_fault(*state, TWO_SUBGROUPS,
                 WHEN("%first", STORE "\n box_commit") "barrier\n" WHEN("%first", "box_wait") LOAD_MINE
                 "write %mine, %x align=16 #!",
                 "follows the `box_store` of line");
    expect_fault(*state, ONE_SUBGROUP, WHEN("%first", STORE "#!\n box_commit\n box_wait pending=1"),
                 "the thread ends, and this `box_store` has not been waited for");
}

#define WITH_OPERAND(pointer, form)                                                                                    \
    "%c: 8*f32[2] = array\n %r: 4*u32 = array\n" FENCE "%b: u64 = crew_operand " pointer " element=f16 " form "\n"     \
    "crew_multiply %c, %r, %b, %true n=32 pitch=4 a_pitch=2 #!"

static void bad_operands_are_found(void **state) {
    expect_fault(*state, ONE_CREW, WITH_OPERAND("%s", "swizzle=128 offset=128"), "in the first of 8 aligned rows");
    expect_fault(*state, ONE_CREW, WITH_OPERAND("%s", "swizzle=128 offset=112"), "and runs past its end");
    expect_fault(*state, ONE_CREW, WITH_OPERAND("%s", "swizzle=32 transposed=1 slab=528"), "slabs are not a multiple");
    expect_fault(*state, ONE_CREW, WITH_OPERAND("%full", "swizzle=128"), "out of bounds: this `crew_multiply`");
    expect_fault(*state, ONE_CREW, WITH_OPERAND("%mine", "swizzle=128"), "a different operand 2");
    expect_fault(*state, "threads=160", "crew_commit #!", "needs a whole crew");
}

#define BUDGETS(producer, consumer)                                                                                    \
    "%producer: i1 = lt %t, %128\n" EITHER("%producer", "crew_registers " producer, "crew_registers " consumer)

static void register_budgets_must_be_met(void **state) {
    expect_clean(*state, "threads=384", BUDGETS("count=24", "count=240 more=1"));
    expect_clean(*state, "threads=384", BUDGETS("count=40", "count=232 more=1"));
    expect_fault(*state, "threads=384", BUDGETS("count=32", "count=240 more=1 #!"),
                 "deadlock: this `crew_registers` needs 240 registers for each thread, which has 168, and other crews "
                 "have left only 64");
    expect_fault(*state, "threads=384 resident_blocks=2", BUDGETS("count=88 #!", "count=96 more=1"),
                 "asks for fewer registers, 88, and each thread has 80");
    expect_fault(*state, ONE_CREW,
                 "%c: 16*f32[2] = array\n %b: u64 = crew_operand %s element=f16 swizzle=32\n crew_fence %c\n"
                 "crew_registers count=24\n crew_multiply %c, %b, %b, %true n=64 pitch=8 #!",
                 "too few registers: each thread has 24");
}

#define SIGNALS(full, empty) WHEN("%first", "signal_init %full count=" #full "\n signal_init %empty count=" #empty)
#define START(full, empty) SIGNALS(full, empty) "barrier\n"
#define START_PAIR(full, empty) SIGNALS(full, empty) "barrier cluster=1\n"
#define LOAD "box_load %s, %in, %pitch, %64, %0, %8, %full rows=8 swizzle=128 size=2"
#define ANNOUNCE "signal_arrive %full bytes=1024\n"
#define READ_MINE "%y: u32[4] = read %mine align=16"

static void boxes_are_swizzled_and_clipped(void **state) {
    enum { PITCH = 256, COLUMN_BYTES = 16, HEIGHT = 11, ROWS = 16 };
    for (int swizzle = 32; swizzle <= 128; swizzle *= 2) {
        Memory *memory = random_memory(*state);
        run(*state, ONE_CREW,
            context_format(*state,
                           "%sif %%first { signal_arrive %%full bytes=%d\n"
                           "box_load %%s, %%in, %%pitch, %%%d, %%8, %%11, %%full rows=16 swizzle=%d size=2\n yield } {"
                           "yield }\n signal_wait %%full, %%0\n%s\n write %%to, %%y align=16\n"
                           "if %%first { %%p: ptr = offset %%out, %%4096 scale=1\n"
                           "box_store %%s, %%p, %%pitch, %%%d, %%4, %%9 rows=16 swizzle=%d size=4%s yield } { yield }",
                           START(1, 1), ROWS * swizzle, swizzle / 2 + 5, swizzle, READ_MINE, swizzle / 4, swizzle,
                           STORED),
            memory);
        for (int row = 0; row < ROWS; row++)
            for (int at = 0; at < swizzle; at++) {
                const int source = row * PITCH + COLUMN_BYTES + at;
                assert_int_equal(memory->out[swizzle_offset(row * swizzle + at, swizzle)],
                                 row < HEIGHT && at < swizzle - 6 ? memory->in[source] : 0);
                assert_int_equal(memory->out[4096 + source], row < 9 && at < swizzle - 16 ? memory->in[source] : 0);
            }
    }
}

#define BOX(before, operands)                                                                                          \
    START(1, 1)                                                                                                        \
    WHEN("%first", ANNOUNCE before "\n box_load " operands ", %full rows=8 swizzle=128 size=2 #!")                     \
    "signal_wait %full, %0"

static void bad_boxes_are_found(void **state) {
    expect_clean(*state, ONE_SUBGROUP, BOX("%p: ptr = offset %in, %32752 scale=1", "%s, %p, %pitch, %8, %0, %1"));
    expect_fault(*state, ONE_SUBGROUP, BOX("%p: ptr = offset %in, %32752 scale=1", "%s, %p, %pitch, %9, %0, %1"),
                 "out of bounds: this `box_load` takes 18 bytes at byte 32752 of the 32768 of argument 1");
    expect_fault(*state, ONE_SUBGROUP, BOX("%p: sptr = offset %s, %512 scale=1", "%p, %in, %pitch, %64, %0, %8"),
                 "not aligned to 1024 bytes");
    expect_fault(*state, ONE_SUBGROUP, BOX("%p: ptr = offset %in, %8 scale=1", "%s, %p, %pitch, %64, %0, %8"),
                 "the pointer of this `box_load` is 8 bytes past a multiple of 16");
    expect_fault(*state, ONE_SUBGROUP, BOX("%p: i64 = constant 200", "%s, %in, %p, %64, %0, %8"), "the pitch of this");
    expect_fault(*state, ONE_SUBGROUP, BOX("", "%s, %in, %pitch, %64, %1, %8"), "the column of this");
    expect_fault(*state, ONE_SUBGROUP, BOX("", "%s, %in, %pitch, %0, %0, %8"), "has pitch 256, width 0 and column 0");
    expect_fault(*state, ONE_SUBGROUP, BOX("write %in, %t align=4", "%s, %in, %pitch, %64, %0, %8"),
                 "a box load sees no write of its own launch");
    expect_fault(*state, ONE_SUBGROUP,
                 WHEN("%first", "box_store %s, %out, %pitch, %63, %0, %8 rows=8 swizzle=128 size=2 #!"),
                 "the width of this `box_store`");
    expect_fault(*state, ONE_SUBGROUP, WHEN("%first", STORE STORED "%y: i32 = read %out align=4 #!"),
                 "whose writes nothing can wait for");
}

static void data_comes_only_with_its_signal(void **state) {
    expect_clean(*state, PAIR,
                 START_PAIR(32, 32) COPY
                 "copy_signal %full\n signal_wait %full, %0\n" READ_MINE
                 "\n signal_arrive %empty, %rank\n signal_wait %empty, %0\n copy_start %mine, %in, %true bytes=16");
    expect_fault(*state, ONE_SUBGROUP, START(1, 1) WHEN("%first", ANNOUNCE LOAD) "barrier\n" READ_MINE "#!",
                 "whose signal has not been waited for");
    expect_fault(*state, ONE_SUBGROUP,
                 START(1, 1) WHEN("%first", ANNOUNCE LOAD "#!") "signal_wait %full, %1 #!\n" READ_MINE "#!", "error");
    expect_clean(*state, ONE_SUBGROUP,
                 START(32, 1) FILL "signal_arrive %full\n signal_wait %full, %0\n"
                                   "%z: i32 = read %s align=4");
    expect_clean(*state, ONE_SUBGROUP,
                 START(32, 1) COPY "copy_signal %full\n signal_wait %full, %0\n"
                                   "%z: i32 = read %s align=4");
    expect_fault(*state, ONE_SUBGROUP,
                 START(32, 1) FILL "copy_signal %full\n signal_wait %full, %0\n %z: i32 = read %s align=4 #!",
                 "with no barrier or signal between");
}

static void signals_must_exist(void **state) {
    expect_fault(*state, ONE_SUBGROUP, "signal_wait %full, %1 #!", "finds no signal at byte 32768");
    expect_fault(*state, ONE_SUBGROUP, SIGNALS(1, 1) "%e: i1 = elect\n signal_wait %full, %1 #!",
                 "follows the `signal_init` of line");
    expect_fault(*state, ONE_SUBGROUP, START(1, 1) WHEN("%first", "write %full, %t align=4\n signal_arrive %full #!"),
                 "finds no signal");
    expect_fault(*state, ONE_SUBGROUP, START(1, 1) WHEN("%first", "signal_init %full count=1 #!"), "already a signal");
    expect_fault(*state, ONE_SUBGROUP, START(1, 1) "signal_wait %full, %2 #!", "takes parity 2");
    expect_fault(*state, "threads=160", "signal_init %mine count=1 #!", "more than 128 signals");
}

static void phases_must_not_depend_on_timing(void **state) {
    expect_fault(*state, ONE_SUBGROUP, START(16, 1) "signal_arrive %full #!",
                 "phase overrun: this `signal_arrive` meets phase 1 of the signal at byte 32768");
    expect_fault(*state, ONE_SUBGROUP, START(1, 1) WHEN("%first", ANNOUNCE "signal_arrive %full #!"),
                 "already has its 1 arrivals");
    expect_fault(*state, ONE_SUBGROUP, START(1, 1) WHEN("%first", LOAD "#!\n signal_arrive %full"),
                 "with 1 arrivals and 0 bytes, while more is on its way");
    expect_fault(*state, TWO_SUBGROUPS,
                 START(1, 1)
                     WHEN("%first", "signal_arrive %full\n signal_wait %full, %0") "barrier\n"
                                                                                   "signal_wait %full, %0 #!\n" WHEN(
                                                                                       "%first", "signal_arrive %full"),
                 "phase overrun: this `signal_wait`");
}

static void deadlocks_say_who_waits_for_what(void **state) {
    expect_fault(*state, TWO_SUBGROUPS,
                 START(1, 1) WHEN("%first", "signal_arrive %full bytes=2048\n" LOAD)
                     EITHER("%low", "signal_wait %empty, %0", "signal_wait %full, %0 #!"),
                 "deadlock: this `signal_wait` needs the end of phase 0 of the signal at byte 32768 of the 32800 of "
                 "shared memory, which has 1 of 1 arrivals and 1024 bytes of the 2048 announced; in thread 0 and 31 "
                 "more, the `signal_wait` of line");
    expect_fault(*state, TWO_SUBGROUPS, WHEN("%low", "barrier name=3 threads=64 #!"),
                 "needs 64 threads at name 3, and has 32");
    expect_fault(*state, PAIR, "%zero: i1 = eq %rank, %0\n" WHEN("%zero", "barrier cluster=1 #!"),
                 "needs thread 0 of rank 1, which has finished");
}

#define MEET "barrier name=1 threads=64"

static void named_barriers_order_those_who_wait(void **state) {
    expect_clean(*state, TWO_SUBGROUPS, FILL EITHER("%low", MEET " arrive=1", MEET "\n %y: i32 = read %s align=4"));
    expect_fault(*state, TWO_SUBGROUPS,
                 FILL "barrier\n" EITHER("%low", "write %mine, %t align=4 #!\n" MEET,
                                         MEET " arrive=1\n %y: i32 = read %s align=4 #!"),
                 "race at byte 0");
    expect_fault(*state, TWO_SUBGROUPS, "barrier name=1 threads=32 #!", "after the last meeting at name 1");
    expect_fault(*state, TWO_SUBGROUPS, WHEN("%low", MEET " arrive=1\n" MEET " #!"), "arrives twice");
    expect_fault(*state, "threads=96", WHEN("%low", MEET " arrive=1\n barrier name=1 threads=96 #!"),
                 "is for 96 threads, and meets the `barrier` of line");
}

#define SEND                                                                                                           \
    START_PAIR(1, 1)                                                                                                   \
    WHEN("%first", "signal_arrive %full bytes=256")                                                                    \
    "%v: i32[2] = vector %rank, %t\n peer_write %mine, %v, %full, %peer"

static void blocks_of_a_cluster_reach_each_other(void **state) {
    Memory *memory = random_memory(*state);
    run(*state, PAIR,
        SEND "\n signal_wait %full, %0 cluster=1\n %y: i32[2] = read %mine align=8\n"
             "%p: ptr = offset %to, %rank scale=8\n write %p, %y align=8",
        memory);
    for (size_t i = 0; i < 64; i++) {
        assert_int_equal(memory->out[8 * i], !(i % 2));
        assert_int_equal(memory->out[8 * i + 4], i / 2);
    }
    expect_fault(*state, PAIR, SEND "\n signal_wait %full, %0\n %y: i32 = read %mine align=4 #!",
                 "has not been waited for with `cluster`");
    expect_fault(*state, PAIR, SEND "#!\n barrier cluster=1", "a block ends without waiting for this `peer_write`");
    expect_clean(*state, PAIR, START_PAIR(1, 32) "signal_arrive %empty, %peer\n barrier cluster=1");
    expect_clean(*state, PAIR, START_PAIR(1, 32) "signal_arrive %empty, %peer\n signal_wait %empty, %0");
    expect_fault(*state, PAIR, START_PAIR(1, 32) "signal_arrive %empty, %peer #!",
                 "may have ended when this `signal_arrive` reaches it");
    expect_fault(*state, PAIR, START_PAIR(1, 32) "signal_arrive %empty, %2 #!", "takes rank 2 of 2");
    expect_fault(*state, PAIR,
                 START_PAIR(1, 32) FILL "signal_arrive %empty, %rank\n signal_wait %empty, %0\n"
                                        "%y: i32 = read %s align=4 #!",
                 "with no barrier or signal between");
}

/* C[256 p.., 256] = A[256 p.., 256] B[256, 256]^T for each pair p of programs. A producer feeds two crews through a
 * ring of two slots, and each block of a pair loads half of B for both. */
static const char matmul[] =
    "function lane \"matmul\" threads=384 subgroup_size=32 shared_bytes=98336 persistent=1 cluster=2 "
    "(%A: ptr, %B: ptr, %C: ptr) {\n"
    "%0: i32 = constant 0\n %1: i32 = constant 1\n %2: i32 = constant 2\n %3: i32 = constant 3\n %4: i32 = constant 4\n"
    "%32: i32 = constant 32\n %64: i32 = constant 64\n %127: i32 = constant 127\n %256: i32 = constant 256\n"
    "%pitch: i64 = constant 512\n %c: 64*f32[2] = array\n %t: i32 = thread\n %s: sptr = shared\n %w: i32 = subgroup\n"
    "%rank: i32 = block_rank\n %id: i32 = block_id\n %blocks: i32 = block_count\n %programs: i32 = program_count\n"
    "%left: i32 = sub %programs, %id\n %up: i32 = add %left, %blocks\n %up1: i32 = sub %up, %1\n"
    "%tiles: i32 = div %up1, %blocks\n %fulls: sptr = offset %s, %2 scale=49152\n %first: i1 = eq %t, %0\n"
    "if %first { for %2 (%n: i32) { %f0: sptr = offset %fulls, %n scale=16\n %e0: sptr = offset %f0, %1 scale=8\n"
    "  signal_init %f0 count=1\n signal_init %e0 count=4\n yield }\n yield } { yield }\n"
    "barrier cluster=1\n"
    "%produces: i1 = lt %w, %4\n"
    "if %produces {\n crew_registers count=24\n"
    "  if %first { for %tiles (%i: i32) { %skip: i32 = mul %i, %blocks\n %p: i32 = add %skip, %id\n"
    "    %a: ptr = offset %A, %p scale=65536\n %b: ptr = offset %B, %rank scale=65536\n"
    "    for %4 (%k: i32) { %slot: i32 = and %k, %1\n %pass: i32 = shr %k, %1\n %before: i32 = xor %pass, %1\n"
    "      %full: sptr = offset %fulls, %slot scale=16\n %empty: sptr = offset %full, %1 scale=8\n"
    "      signal_wait %empty, %before #!\n"
    "      signal_arrive %full bytes=49152 #!\n"
    "      %sa: sptr = offset %s, %slot scale=49152\n %half: i32 = add %rank, %1\n"
    "      %sb: sptr = offset %sa, %half scale=16384\n %column: i32 = mul %k, %64\n"
    "      box_load %sa, %a, %pitch, %256, %column, %256, %full rows=128 swizzle=128 size=2 #!\n"
    "      box_load %sb, %b, %pitch, %256, %column, %256, %full rows=128 swizzle=128 size=2 multicast=1 #!\n"
    "      yield }\n yield }\n yield } { yield }\n"
    "  yield } {\n crew_registers count=240 more=1\n"
    "  %v: i32 = sub %w, %4\n %crew: i32 = shr %v, %2\n %member: i32 = and %t, %127\n %releases: i1 = lt %member, %2\n"
    "  for %tiles (%j: i32) {\n"
    "    for %4 (%l: i32) { %place: i32 = and %l, %1\n %parity: i32 = shr %l, %1\n"
    "      %ready: sptr = offset %fulls, %place scale=16\n %free: sptr = offset %ready, %1 scale=8\n"
    "      signal_wait %ready, %parity #!\n"
    "      %stage: sptr = offset %s, %place scale=49152\n %rows: sptr = offset %stage, %crew scale=8192\n"
    "      crew_fence %c\n"
    "      for %4 (%m: i32) { %ra: sptr = offset %rows, %m scale=32\n %rb: sptr = offset %stage, %m scale=32\n"
    "        %da: u64 = crew_operand %ra element=f16 swizzle=128\n"
    "        %db: u64 = crew_operand %rb element=f16 swizzle=128 offset=16384\n"
    "        %any: i32 = or %l, %m\n %adds: i1 = ne %any, %0\n"
    "        crew_multiply %c, %da, %db, %adds n=256 pitch=32 #!\n yield }\n"
    "      crew_commit\n crew_wait %c pending=0\n"
    "      if %releases { signal_arrive %free, %member #!\n yield } { yield }\n yield }\n"
    "    crew_wait %c\n %past: i32 = mul %j, %blocks\n %program: i32 = add %past, %id\n"
    "    %lane: i32 = rem %t, %32\n %g: i32 = shr %lane, %2\n %q: i32 = and %lane, %3\n"
    "    %c0: ptr = offset %C, %program scale=131072\n %c1: ptr = offset %c0, %v scale=16384\n"
    "    %c2: ptr = offset %c1, %g scale=1024\n %c3: ptr = offset %c2, %q scale=8\n"
    "    for %64 (%item: i32) { %h: i32 = div %item, %32\n %step: i32 = rem %item, %32\n"
    "      %c4: ptr = offset %c3, %h scale=8192\n %c5: ptr = offset %c4, %step scale=32\n"
    "      %sum: f32[2] = get %c, %item\n write %c5, %sum align=8\n yield }\n yield }\n"
    "  yield }\n"
    "barrier cluster=1 # at the end\n yield }";

enum { SIDE = 256, TILE_ROWS = 128 };

static Call matmul_call(Context *context, uint32_t programs) {
    const size_t count = (size_t)programs * TILE_ROWS * SIDE, square = (size_t)SIDE * SIDE;
    uint16_t *a = NEW_ARRAY(context, uint16_t, count), *b = NEW_ARRAY(context, uint16_t, square);
    for (int i = 0; i < (int)count; i++)
        put_entry((uint8_t *)&a[i], ELEMENT_F16, i / SIDE, i % SIDE);
    for (int i = 0; i < (int)square; i++)
        put_entry((uint8_t *)&b[i], ELEMENT_F16, 1 + i / SIDE * 3, i % SIDE);
    return (Call){{{a, 2 * count}, {b, 2 * square}, {NEW_ARRAY(context, float, count), 4 * count}}, .grid = {programs}};
}

static void a_persistent_pipeline_multiplies(void **state) {
    enum { PROGRAMS = 8 };
    const Call call = matmul_call(*state, PROGRAMS);
    harness_run(*state, matmul, call);
    for (int i = 0; i < PROGRAMS * TILE_ROWS * SIDE; i += 37) {
        int sum = 0;
        for (int k = 0; k < SIDE; k++)
            sum += entry(ELEMENT_F16, i / SIDE, k) * entry(ELEMENT_F16, 1 + i % SIDE * 3, k);
        assert_true(((const float *)call.buffers[2].data)[i] == (float)sum);
    }
}

static void a_pipeline_s_faults_are_found(void **state) {
    static const struct {
        const char *right, *wrong, *fragment;
    } faults[] = {
        {"crew_wait %c pending=0", "crew_wait %c pending=1", "which has not been waited for and released"},
        {"signal_wait %empty, %before", "", "phase overrun"},
        {"signal_wait %empty, %before", "signal_wait %empty, %pass", "deadlock"},
        {"count=4", "count=2", "error"},
        {"bytes=49152", "bytes=65536", "49152 bytes of the 65536 announced"},
        {"bytes=49152", "bytes=32768", "phase overrun"},
        {"signal_wait %ready, %parity", "", "race at"},
        {"barrier cluster=1 # at the end", "", "may have ended when this `signal_arrive` reaches it"},
    };
    Call call = matmul_call(*state, 2);
    for (int i = 0; i < COUNT_OF(faults); i++) {
        const char *at = strstr(matmul, faults[i].right);
        const char *text = context_format(*state, "%.*s%s%s", (int)(at - matmul), matmul, faults[i].wrong,
                                          at + strlen(faults[i].right));
        call.seed = (uint64_t)i;
        expect_marked_error(text, harness_try_run(*state, text, call), faults[i].fragment);
    }
}

static void broken_rules_are_refused(void **state) {
    static const char *const refusals[][3] = {
        {ONE_CREW, "barrier cluster=1 #!", "it needs a cluster"},
        {ONE_CREW, "barrier name=1 threads=48 #!", "whole subgroups of the block"},
        {ONE_CREW, "barrier threads=32 #!", "its name is from 1 to 15"},
        {ONE_CREW, "barrier arrive=1 #!", "`name` and `arrive` need `threads`"},
        {ONE_CREW, "%i: i32 = block_id #!", "it needs a persistent function"},
        {ONE_CREW " persistent=1", "%i: i32 = program_id #!", "has no `program_id`"},
        {ONE_CREW, "%b: u64 = crew_operand %s element=f64 swizzle=32 #!", "floats of at most 32 bits"},
        {ONE_CREW, "%b: u64 = crew_operand %s element=f16 swizzle=16 #!", "a swizzle is of 32, 64 or 128 bytes"},
        {ONE_CREW, "%b: u64 = crew_operand %s element=i8 swizzle=32 transposed=1 #!", "only 16-bit elements"},
        {ONE_CREW, "%b: u64 = crew_operand %s element=f16 swizzle=32 offset=8 #!", "multiples of 16 below"},
        {ONE_CREW, ARRAYS "crew_multiply %c, %r, %b, %true n=12 #!", "`n` is a multiple of 8"},
        {ONE_CREW, ARRAYS "crew_multiply %c, %r, %b, %true n=16 pitch=3 #!", "items of c overlap or lie outside"},
        {ONE_CREW, ARRAYS "crew_multiply %r, %r, %b, %true n=16 pitch=2 #!", "an array of f32[2]"},
        {ONE_CREW, ARRAYS "crew_multiply %c, %r, %t, %true n=16 #!", "operand 2 is not a `crew_operand`"},
        {ONE_CREW, "crew_fence %t #!", "operand 0 is not an array"},
        {ONE_CREW, "crew_registers count=20 #!", "a multiple of 8 from 24 to 256"},
        {ONE_SUBGROUP, "crew_commit #!", "smaller than a crew"},
        {ONE_CREW, LOAD_MINE "%y: f32[4] = fragment_multiply %x, %x, %x a=f16 b=bf16 #!", "multiply f16 by bf16"},
        {ONE_CREW, "signal_init %full #!", "`count` is above 0"},
        {PAIR, "signal_arrive %full, %1 bytes=8 #!", "announces no bytes"},
        {PAIR, "peer_write %s, %true, %full, %0 #!", "4 or 8 bytes"},
        {ONE_CREW, "box_store %s, %out, %pitch, %t, %0, %8 rows=8 swizzle=32 size=2 #!", "parameters or constants"},
        {ONE_CREW, "box_store %s, %out, %pitch, %8, %0, %8 rows=257 swizzle=32 size=2 #!", "from 1 to 256 rows"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        const char *text = kernel_text(*state, refusals[i][0], refusals[i][1]);
        Function *function;
        expect_marked_error(text, harness_try_parse(*state, text, &function), refusals[i][2]);
    }
}

static void the_text_reads_back(void **state) {
    const char *printed = ir_print(*state, harness_parse(*state, matmul));
    assert_non_null(strstr(printed, "persistent=1 cluster=2"));
    assert_non_null(strstr(printed, "element=f16 swizzle=128"));
    assert_string_equal(ir_print(*state, harness_parse(*state, printed)), printed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(subgroups_know_their_number_and_elect_one_lane),
        cmocka_unit_test(fragments_are_read_and_written),
        cmocka_unit_test(fragments_give_their_product),
        cmocka_unit_test(crews_multiply_in_every_layout),
        cmocka_unit_test(arrays_in_flight_are_guarded),
        cmocka_unit_test(missing_fences_are_found),
        cmocka_unit_test(engines_see_only_what_is_published),
        cmocka_unit_test(operands_stay_until_they_are_released),
        cmocka_unit_test(bad_operands_are_found),
        cmocka_unit_test(register_budgets_must_be_met),
        cmocka_unit_test(boxes_are_swizzled_and_clipped),
        cmocka_unit_test(bad_boxes_are_found),
        cmocka_unit_test(data_comes_only_with_its_signal),
        cmocka_unit_test(signals_must_exist),
        cmocka_unit_test(phases_must_not_depend_on_timing),
        cmocka_unit_test(deadlocks_say_who_waits_for_what),
        cmocka_unit_test(named_barriers_order_those_who_wait),
        cmocka_unit_test(blocks_of_a_cluster_reach_each_other),
        cmocka_unit_test(a_persistent_pipeline_multiplies),
        cmocka_unit_test(a_pipeline_s_faults_are_found),
        cmocka_unit_test(broken_rules_are_refused),
        cmocka_unit_test(the_text_reads_back),
    };
    return cmocka_run_group_tests(tests, harness_open, harness_close);
}
