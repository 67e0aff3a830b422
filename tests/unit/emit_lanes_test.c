/* Memory, vectors, control and cooperation between threads: each kernel must leave the same bytes on every target as
 * it does in the interpreter before it is legalised. */
#include "tests/unit/emit_harness.h"
#include "tests/unit/ir_harness.h"

#include "codegen/targets.h"
#include "ir/scalar.h"

#include <string.h>

enum { GPU_THREADS = 64, PROGRAMS = 3, ROW_BYTES = 1024, BYTES = PROGRAMS * GPU_THREADS * ROW_BYTES };

/* Each thread has a row of the input at %from and a row of the output at %to. */
static const char prologue[] =
    "%t: i32 = thread\n %program: i32 = program_id\n %threads: i32 = constant $N\n %s: sptr = shared\n"
    "%0: i32 = constant 0\n %1: i32 = constant 1\n %2: i32 = constant 2\n %3: i32 = constant 3\n %4: i32 = constant 4\n"
    "%before: i32 = mul %program, %threads\n %id: i32 = add %before, %t\n"
    "%from: ptr = offset %in, %id scale=1024\n %to: ptr = offset %out, %id scale=1024\n"
    "%from1: ptr = offset %from, %1 scale=64\n"
    "%to1: ptr = offset %to, %1 scale=64\n %to2: ptr = offset %to, %2 scale=64\n %to3: ptr = offset %to, %3 scale=64\n"
    "%bit: i32 = and %id, %1\n %odd: i1 = eq %bit, %1\n %few: i32 = and %id, %3\n";

/* In `body`, $E stands for the element, $V for a vector of it, $W for the vector's width, $B for the element's bytes,
 * $A for `number`, $N for the threads and $S for the subgroup size. */
typedef struct {
    const char *body;
    Element element;
    int width, number;
    const char *parameters;
    const Scalar *scalars;
    int level;
} Case;

static int threads_of(const Target *target) {
    return MIN(GPU_THREADS, target->max_threads);
}

static const char *substitute(Context *context, const char *pattern, const Case *test, const Target *target) {
    const char *element = ir_elements[test->element].name;
    Text text = {0};
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') {
            text_append(context, &text, at, 1);
            continue;
        }
        switch (*++at) {
        case 'E': text_printf(context, &text, "%s", element); break;
        case 'V': text_printf(context, &text, test->width > 1 ? "%s[%d]" : "%s", element, test->width); break;
        case 'W': text_printf(context, &text, "%d", test->width); break;
        case 'B': text_printf(context, &text, "%d", element_bytes(test->element)); break;
        case 'A': text_printf(context, &text, "%d", test->number); break;
        case 'N': text_printf(context, &text, "%d", threads_of(target)); break;
        default: text_printf(context, &text, "%d", target->subgroup_size); break;
        }
    }
    return text.bytes;
}

static Function *kernel_of(Context *context, const Case *test, const Target *target) {
    const char *pattern = context_format(context,
                                         "function lane \"k\" threads=$N subgroup_size=$S shared_bytes=8192 "
                                         "scratch_bytes=%d (%%in: ptr, %%out: ptr%s) {\n%s%s\n yield }",
                                         target->max_threads > 1 ? 4096 : 0, test->parameters ? test->parameters : "",
                                         prologue, test->body);
    return harness_parse(context, substitute(context, pattern, test, target));
}

/* Floats are small whole numbers, so that the order of a sum does not show. */
static char *make_input(Context *context, Element element) {
    char *memory = context_allocate(context, BYTES, 1);
    uint64_t seed = 1;
    for (int at = 0; at < BYTES; at += element_bytes(element)) {
        const uint64_t bits = bench_random(&seed);
        scalar_write(element, memory + at,
                     element_is_float(element) ? scalar_from_integer(element, (int64_t)(bits % 8) - 3) : bits);
    }
    return memory;
}

static void expect_like_interpreter(const Platform *platform, Case test) {
    Context *context = context_create();
    Function *kernel = kernel_of(context, &test, platform->target);
    char *wanted = context_allocate(context, BYTES, 1);
    char *got = context_allocate(context, BYTES, 1);
    Run run = {{make_input(context, test.element), BYTES}, {wanted, BYTES}, test.scalars, {PROGRAMS}, test.level};
    bench_interpret(context, kernel, run);
    assert_true(memcmp(wanted, got, BYTES) != 0);
    run.out.data = got;
    bench_run(context, platform, kernel, run);
    const bool differs = memcmp(wanted, got, BYTES) != 0;
    for (int at = 0; differs && at < BYTES; at++)
        if (got[at] != wanted[at])
            fail_msg("%s %s, %s[%d], %d: byte %d of row %d is %d and should be %d", platform->target->name,
                     platform->target->chip, ir_elements[test.element].name, test.width, test.number, at % ROW_BYTES,
                     at / ROW_BYTES, got[at], wanted[at]);
    context_destroy(context);
}

static void expect_everywhere(const Bench *bench, Case test) {
    test.level = 3;
    EACH_PLATFORM(platform, bench) {
        expect_like_interpreter(platform, test);
    }
}

/* With the alignment in `number`. */
static const Case vectors[] = {
    {.element = ELEMENT_U8, .width = 2, .number = 2},    {.element = ELEMENT_I8, .width = 16, .number = 16},
    {.element = ELEMENT_F8E4, .width = 8, .number = 4},  {.element = ELEMENT_F16, .width = 16, .number = 16},
    {.element = ELEMENT_F16, .width = 4, .number = 2},   {.element = ELEMENT_BF16, .width = 8, .number = 8},
    {.element = ELEMENT_F32, .width = 16, .number = 16}, {.element = ELEMENT_I32, .width = 3, .number = 4},
    {.element = ELEMENT_I64, .width = 4, .number = 16},  {.element = ELEMENT_F64, .width = 2, .number = 8}};

static void expect_of_vectors(const Bench *bench, const char *body) {
    for (int i = 0; i < COUNT_OF(vectors); i++) {
        Case test = vectors[i];
        test.body = body;
        expect_everywhere(bench, test);
    }
}

/* Through a branch, a loop, an array, a select and shared memory. */
static const char journey[] =
    "%array: 4*$V = array\n %seven: $E = constant 7\n %sevens: $V = broadcast %seven\n"
    "%a: $V = if %odd { %r: $V = read %from align=$A\n yield %r } { yield %sevens }\n"
    "%b: $V = read %from1 align=$A\n"
    "%c: $V, %d: $V = for %few, %a, %b (%i: i32, %x: $V, %y: $V) { yield %y, %x }\n"
    "for %4 rolled=1 (%j: i32) { set %array, %j, %c\n yield }\n set %array, %bit, %d\n %e: $V = get %array, %few\n"
    "%mask: i1[$W] = broadcast %odd\n %f: $V = select %mask, %e, %b\n"
    "%mine: sptr = offset %s, %t scale=64\n %last: i32 = sub %threads, %1\n %other: i32 = sub %last, %t\n"
    "%far: sptr = offset %s, %other scale=64\n write %mine, %f align=$A\n barrier\n"
    "%g: $V = read %far align=$A\n write %to, %g align=$A\n write %to1, %c align=$A\n"
    "%next: sptr = offset %far, %1 scale=$B\n %h: $E = read %next align=$B\n write %to2, %h align=$B";

static void vectors_survive_being_moved(void **state) {
    expect_of_vectors(*state, journey);
}

static void vectors_are_indexed_and_folded(void **state) {
    expect_of_vectors(*state, "%a: $V = read %from align=$A\n %w: i32 = constant $W\n %i: i32 = rem %id, %w\n"
                              "%x: $E = extract %a, %i\n %y: $E = extract %a, %1\n %b: $V = insert %a, %0, %x\n"
                              "%iota: i32[$W] = iota\n %steps: $V = cast %iota\n %sum: $V = add %b, %steps\n"
                              "%c: $V = insert %sum, %i, %y\n %d: $V = insert %a, %i, %y\n"
                              "write %to, %c align=$A\n write %to1, %d align=$A\n"
                              "%largest: $E = fold %c opcode=max\n %less: i1[$W] = lt %a, %steps\n"
                              "%parity: i1 = fold %less opcode=add\n %count: $E = cast %parity\n"
                              "%pair: $E[2] = vector %largest, %count\n write %to2, %pair align=$B");
}

static void bitcasts_regroup_bytes(void **state) {
    expect_everywhere(*state,
                      (Case){"%a: u8[16] = read %from align=1\n %b: u64[2] = bitcast %a\n %c: u64[2] = add %b, %b\n"
                             "%d: i16[8] = bitcast %c\n %e: i16[8] = neg %d\n %f: u32[4] = bitcast %e\n"
                             "write %to, %f align=4\n %g: i16 = extract %e, %3\n %h: i8[2] = bitcast %g\n"
                             "%i: i8[2] = abs %h\n %j: u16 = bitcast %i\n write %to1, %j align=2\n"
                             "%k: u64 = extract %c, %1\n %l: u8[8] = bitcast %k\n write %to2, %l align=8",
                             .element = ELEMENT_U8});
}

/* 2049 and its like are no f16. They are widened at once, after a sum, and after an array and a loop. */
static void halves_stay_rounded(void **state) {
    expect_everywhere(*state,
                      (Case){"%array: 2*f16[2] = array\n %big: f32 = constant 2049\n %bigs: f32[2] = broadcast %big\n"
                             "%x: f32[2] = read %from align=8\n %y: f32[2] = add %x, %bigs\n %h: f16[2] = cast %y\n"
                             "%a: f32[2] = cast %h\n write %to, %a align=8\n"
                             "%small: f16[2] = cast %x\n %sum: f16[2] = add %h, %small\n %b: f32[2] = cast %sum\n"
                             "write %to1, %b align=8\n set %array, %1, %h\n %kept: f16[2] = get %array, %1\n"
                             "%last: f16[2] = for %2, %small (%i: i32, %v: f16[2]) { yield %kept }\n"
                             "%c: f32[2] = cast %last\n write %to2, %c align=8",
                             .element = ELEMENT_F32});
}

static const char nested_control[] =
    "%x: i32 = read %from align=4\n %low: i32 = sub %few, %1\n %count: i64 = cast %low\n"
    "%a: i32, %p: ptr = for %count, %x, %to1 (%i: i64, %v: i32, %at: ptr) {\n"
    "  %n: i32, %m: i32 = while %0, %v (%n0: i32, %m0: i32) {\n"
    "    %limit: i32 = if %odd { yield %2 } { yield %4 }\n %go: i1 = lt %n0, %limit\n yield %go\n"
    "  } (%n1: i32, %m1: i32) { %n2: i32 = add %n1, %1\n %m2: i32 = mul %m1, %3\n yield %n2, %m2 }\n"
    "  if %odd { yield } { write %at, %n align=4\n yield }\n"
    "  %step: ptr = offset %at, %1 scale=4\n yield %m, %step }\n"
    "%either: ptr = select %odd, %p, %to2\n %address: u64 = cast %either\n %back: ptr = cast %address\n"
    "write %back, %a align=4";

static void control_flow_nests(void **state) {
    expect_everywhere(*state, (Case){nested_control, .element = ELEMENT_I32});
}

static void cpu_code_runs_unoptimised(void **state) {
    const Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        if (!platform->target->vector_arithmetic)
            continue;
        expect_like_interpreter(platform, (Case){nested_control, .element = ELEMENT_I32});
        expect_like_interpreter(platform, (Case){journey, .element = ELEMENT_F16, .width = 32, .number = 16});
    }
}

/* The second list is too long for Vulkan's push constants. */
static void parameters_of_every_type_arrive(void **state) {
    static const Element elements[] = {ELEMENT_I1, ELEMENT_I8,  ELEMENT_F16, ELEMENT_BF16, ELEMENT_F64,
                                       ELEMENT_U8, ELEMENT_F32, ELEMENT_I16, ELEMENT_U64};
    const Bench *bench = *state;
    for (int count = COUNT_OF(elements); count <= 4 * COUNT_OF(elements); count *= 4) {
        Text parameters = {0};
        Text body = {0};
        Scalar *scalars = NEW_ARRAY(bench->context, Scalar, count);
        for (int i = 0; i < count; i++) {
            const Element element = elements[i % COUNT_OF(elements)];
            scalars[i] = scalar_from_integer(element, -1 - i);
            text_printf(bench->context, &parameters, ", %%p%d: %s", i, ir_elements[element].name);
            text_printf(bench->context, &body, "%%v%d: f64 = cast %%p%d\n %%a%d: ptr = offset %%to, %%1 scale=%d\n", i,
                        i, i, 8 * i);
            text_printf(bench->context, &body, "write %%a%d, %%v%d align=8\n", i, i);
        }
        expect_everywhere(bench, (Case){body.bytes, ELEMENT_U8, .parameters = parameters.bytes, .scalars = scalars});
    }
}

static void programs_know_their_place(void **state) {
    const Bench *bench = *state;
    const Case test = {
        .body = "%y: i32 = program_id axis=1\n %z: i32 = program_id axis=2\n"
                "%nx: i32 = program_count\n %ny: i32 = program_count axis=1\n %nz: i32 = program_count axis=2\n"
                "%a: i32 = mul %z, %ny\n %b: i32 = add %a, %y\n %c: i32 = mul %b, %nx\n %d: i32 = add %c, %program\n"
                "%at: ptr = offset %out, %d scale=16\n %all: i32[4] = vector %program, %y, %z, %nz\n"
                "%first: i1 = eq %t, %0\n if %first { write %at, %all align=4\n yield } { yield }"};
    EACH_PLATFORM(platform, bench) {
        int32_t out[4][3][2][4] = {0};
        bench_run(bench->context, platform, kernel_of(bench->context, &test, platform->target),
                  (Run){{&(int){0}, sizeof(int)}, {out, sizeof out}, .grid = {2, 3, 4}});
        for (int i = 0; i < 24; i++) {
            const int32_t wanted[] = {i % 2, i / 2 % 3, i / 6, 4};
            assert_memory_equal(out[wanted[2]][wanted[1]][wanted[0]], wanted, sizeof wanted);
        }
    }
}

static void expect_on_gpus(const Bench *bench, Case test) {
    EACH_PLATFORM(platform, bench) {
        /* A chip with matrices runs only where subgroups are exact, whatever its passes may assume. Saying so here
         * has a device run Vulkan's subgroup arithmetic. */
        Target target = *platform->target;
        target.exact_subgroups |= target.matrix_count > 0;
        if (target.max_threads > 1)
            expect_like_interpreter(&(Platform){&target, platform->stream}, test);
    }
}

static void scratch_passes_between_threads(void **state) {
    expect_on_gpus(
        *state, (Case){"%scratch: ptr = scratch\n %x: u32[4] = read %from align=16 volatile=1\n"
                       "%mine: ptr = offset %scratch, %t scale=16\n %k: i32 = constant 33\n %other: i32 = xor %t, %k\n"
                       "%far: ptr = offset %scratch, %other scale=16\n write %mine, %x align=16 coherent=1\n"
                       "barrier global=1\n %y: u32[4] = read %far align=16 coherent=1\n write %to, %y align=16",
                       .element = ELEMENT_U32});
}

static void subgroups_shuffle_and_fold(void **state) {
    static const Element elements[] = {ELEMENT_I8,  ELEMENT_I32,  ELEMENT_U32, ELEMENT_I64,
                                       ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32, ELEMENT_F64};
    for (int i = 0; i < COUNT_OF(elements); i++)
        expect_on_gpus(
            *state, (Case){"%v: $V = read %from align=8\n %moved: $V = shuffle %v xor=5\n write %to, %moved align=8\n"
                           "%x: $E = extract %v, %0\n %a: $E = lane_fold %x opcode=add lanes=$S\n"
                           "%b: $E = lane_fold %x opcode=max lanes=$S\n %c: $E = lane_fold %x opcode=min lanes=4\n"
                           "%flag: i1 = lt %c, %x\n %all: i1 = lane_fold %flag opcode=and lanes=2\n"
                           "%bits: i32 = lane_fold %id opcode=or lanes=$S\n write %to2, %bits align=4\n"
                           "%d: $E = cast %all\n %results: $E[4] = vector %a, %b, %c, %d\n"
                           "%near: ptr = shuffle %to1 xor=1\n write %near, %results align=$B",
                           elements[i], .width = 2});
}

/* Threads take turns at two neighbouring elements, and then each has one of its own. */
static void atomics_lose_nothing(void **state) {
    static const Element elements[] = {ELEMENT_I32, ELEMENT_U32,  ELEMENT_I64, ELEMENT_U16,
                                       ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32, ELEMENT_F64};
    static const char *const kinds[] = {"add", "min", "max", "and", "or", "xor"};
    const Bench *bench = *state;
    for (int i = 0; i < COUNT_OF(elements); i++) {
        Text body = {0};
        text_printf(
            bench->context, &body, "%s",
            "%x: $E = read %from align=$B\n %y: $E = read %from1 align=$B\n %own: ptr = offset %to1, %bit scale=$B\n"
            "%a: $E = update %own, %x kind=exchange\n %b: $E = update %own, %y, %x kind=cas\n"
            "%c: $E = update %own, %a, %x kind=cas relaxed=1\n %d: $E = update %own, %x kind=add relaxed=1\n"
            "%olds: $E[4] = vector %a, %b, %c, %d\n write %to2, %olds align=$B\n"
            "%pair: ptr = offset %out, %bit scale=$B\n");
        for (int k = 0; k < (element_is_float(elements[i]) ? 1 : COUNT_OF(kinds)); k++)
            text_printf(bench->context, &body,
                        "%%p%d: ptr = offset %%pair, %%1 scale=%d\n %%o%d: $E = update %%p%d, %%x kind=%s\n", k,
                        512 + 16 * k, k, k, kinds[k]);
        expect_everywhere(bench, (Case){body.bytes, .element = elements[i]});
    }
}

/* Each subgroup multiplies square matrices, one read transposed from shared memory and one from the input. */
static void matrices_multiply(void **state) {
    const Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        if (platform->target->matrix_count && platform->target->matrices[0].unit == UNIT_MATRICES)
            expect_like_interpreter(
                platform,
                (Case){
                    "%x: f16[16] = read %from align=16\n %mine: sptr = offset %s, %t scale=48\n write %mine, %x "
                    "align=16\n"
                    "barrier\n %size: i32 = constant $S\n %group: i32 = div %t, %size\n %top: i32 = mul %group, %size\n"
                    "%strip: sptr = offset %s, %top scale=48\n %two: f32 = constant 2\n %start: f32[$A,$A].c = "
                    "broadcast %two\n"
                    "%sum: f32[$A,$A].c = for %3, %start (%i: i32, %c: f32[$A,$A].c) {\n"
                    "  %a: f16[$A,$A].a = matrix_read %strip pitch=48 transposed=1\n %at: ptr = offset %in, %i "
                    "scale=32\n"
                    "  %b: f16[$A,$A].b = matrix_read %at pitch=1024\n"
                    "  %next: f32[$A,$A].c = matrix_multiply %a, %b, %c\n yield %next }\n"
                    "%scaled: f32[$A,$A].c = mul %sum, %start\n %half: f16[$A,$A].c = cast %scaled\n barrier "
                    "subgroup=1\n"
                    "matrix_write %strip, %half pitch=48\n barrier subgroup=1\n"
                    "%y: f16[8] = read %mine align=16\n write %to, %y align=16",
                    ELEMENT_F16, .number = platform->target->matrices[0].m});
    }
}

static void count_opcode(Op *op, void *counts) {
    ((int *)counts)[op->opcode]++;
}

static void copies_of_narrow_vectors_stay_packed(void **state) {
    const Bench *bench = *state;
    static const char copy[] =
        "function lane \"k\" threads=32 subgroup_size=32 shared_bytes=64 (%in: ptr, %n: i32, %inside: i1) {\n"
        "%s: sptr = shared\n %zero: $E = constant 0\n %zeros: $V = broadcast %zero\n %array: 2*$V = array\n"
        "%last: $V = for %n, %zeros (%i: i32, %held: $V) { set %array, %i, %held\n"
        "  %next: $V = if %inside { %r: $V = read %in align=16\n yield %r } { yield %zeros }\n"
        "  %again: $V = get %array, %i\n write %s, %again align=16\n yield %next }\n yield }";
    const Target *target = target_find("vulkan", "matrix16");
    for (Element element = ELEMENT_F8E4; element <= ELEMENT_BF16; element++) {
        const Case test = {.element = element, .width = 16 / element_bytes(element)};
        Function *kernel = harness_parse(bench->context, substitute(bench->context, copy, &test, target));
        int counts[OP_COUNT] = {0};
        ir_walk(bench_legalise(bench->context, kernel, target)->body, count_opcode, counts);
        assert_int_equal(counts[OP_READ], 1);
        assert_int_equal(counts[OP_WRITE], 1);
        assert_int_equal(counts[OP_CAST] + counts[OP_BITCAST] + counts[OP_SHR] + counts[OP_OR], 0);
    }
}

typedef struct {
    Function *kernel;
    const Target *target;
} Attempt;

static void emit(Context *context, void *data) {
    const Attempt *attempt = data;
    bench_emit(context, attempt->kernel, attempt->target, 3);
}

/* The operation is on line 2, and the kernel is not legalised. */
static void expect_refusal(const Bench *bench, const char *name, const char *chip, const char *operation, int line,
                           const char *fragment) {
    const char *text = context_format(bench->context,
                                      "function lane \"k\" threads=1 subgroup_size=1 (%%p: ptr, %%x: f32) {\n%s\n"
                                      "write %%p, %%y align=4\n yield }",
                                      operation);
    Attempt attempt = {harness_parse(bench->context, text), target_find(name, chip)};
    assert_false(context_protect(bench->context, emit, &attempt));
    harness_expect_error(context_error(bench->context), line, fragment);
}

static void what_cannot_be_emitted_is_a_located_error(void **state) {
    expect_refusal(*state, "vulkan", "generic", "%y: f32 = rem %x, %x", 2, "SPIR-V has no instruction for this `rem`");
    expect_refusal(*state, "vulkan", "generic", "%y: f32[8] = read %p align=4", 1,
                   "the SPIR-V for this kernel is not valid");
    expect_refusal(*state, "cpu", "x86-64-v3", "%y: f32 = exp2 %x", 2, "LLVM has no instruction for this `exp2`");
    expect_refusal(*state, "cpu", "x86-64-v3", "%y: f32 = shuffle %x", 2, "this target has no `shuffle`");
    expect_refusal(*state, "cpu", "x86-64-v2", "%y: f32 = fma %x, %x, %x", 1, "needs the outside symbol `fmaf`");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BENCH_TEST(vectors_survive_being_moved),
        BENCH_TEST(vectors_are_indexed_and_folded),
        BENCH_TEST(bitcasts_regroup_bytes),
        BENCH_TEST(halves_stay_rounded),
        BENCH_TEST(control_flow_nests),
        BENCH_TEST(cpu_code_runs_unoptimised),
        BENCH_TEST(parameters_of_every_type_arrive),
        BENCH_TEST(programs_know_their_place),
        BENCH_TEST(scratch_passes_between_threads),
        BENCH_TEST(subgroups_shuffle_and_fold),
        BENCH_TEST(atomics_lose_nothing),
        BENCH_TEST(matrices_multiply),
        BENCH_TEST(copies_of_narrow_vectors_stay_packed),
        BENCH_TEST(what_cannot_be_emitted_is_a_located_error),
    };
    return cmocka_run_group_tests(tests, bench_open, bench_close);
}
