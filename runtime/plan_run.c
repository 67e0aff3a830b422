/* The interpreter of launch plans. tile_plan_check has vouched for every operand; what a register holds is checked
 * where it is used as a pointer. */
#include "runtime/device.h"
#include "runtime/tensor.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    int64_t integer;
    double real;
    uint64_t pointer;
} Register;

static tile_status overflow(const PlanRun *run, int64_t a, const char *symbol, int64_t b) {
    return FAIL(TILE_INVALID, "%s: %" PRId64 " %s %" PRId64 " overflows the launcher's 64-bit integers",
                run->entry->info.name, a, symbol, b);
}

static int64_t shift_right(int64_t a, int64_t count) {
    return a >> smaller((uint64_t)count, 63);
}

/* Like the __builtin_*_overflow functions. */
static bool shift_left_overflows(int64_t a, int64_t count, int64_t *result) {
    *result = (uint64_t)count < 64 ? (int64_t)((uint64_t)a << count) : 0;
    return count >= 0 && shift_right(*result, count) != a;
}

static bool divide_overflows(int64_t a, int64_t b, int64_t *result) {
    if (b == -1)
        return __builtin_sub_overflow(0, a, result);
    *result = b ? a / b : 0;
    return false;
}

static int64_t saturate(double value) {
    if (isnan(value))
        return 0;
    if (fabs(value) >= 0x1p63)
        return value < 0 ? INT64_MIN : INT64_MAX;
    return (int64_t)value;
}

static tile_status move_pointer(const PlanRun *run, uint64_t pointer, int64_t index, int64_t scale, uint64_t *moved) {
    int64_t offset, most = PLAN_MAX_BYTES;
    if (__builtin_mul_overflow(index, scale, &offset) ||
        __builtin_add_overflow(offset, pointer_offset(pointer), &offset) || offset < -most || offset > most)
        return FAIL(TILE_INVALID, "%s: an offset of %" PRId64 " elements lies outside any memory",
                    run->entry->info.name, index);
    *moved = (uint64_t)offset << POINTER_STORAGE_BITS | pointer_storage(pointer);
    return TILE_OK;
}

static tile_status address_of(PlanRun *run, uint64_t pointer, uint64_t mask, int64_t *address) {
    uint32_t number = pointer_storage(pointer);
    if (number >= run->storage_count)
        return tile_plan_malformed("uses what is no pointer");
    run->saw_allocation_address |= number >= run->first_allocation;
    run->saw_whole_address |= mask != PLAN_LOW_ADDRESS_MASK;
    *address =
        (int64_t)((((const Storage *)run->storages.bytes)[number].address + (uint64_t)pointer_offset(pointer)) & mask);
    return TILE_OK;
}

static tile_status room_beside(const PlanRun *run, uint64_t pointer, bool before, int64_t *room) {
    uint32_t number = pointer_storage(pointer);
    if (number == 0 || number >= run->storage_count)
        return tile_plan_malformed("uses what is no pointer");
    const Storage *storage = (const Storage *)run->storages.bytes + number;
    tile_span span = {storage->address, storage->address + storage->bytes};
    if (number < run->first_allocation)
        span = ((const tile_span *)run->spans.bytes)[number];
    uint64_t address = storage->address + (uint64_t)pointer_offset(pointer);
    *room = span.begin == span.end ? 0 : (int64_t)(before ? address - span.begin : span.end - address);
    return TILE_OK;
}

static bool storages_overlap(const PlanRun *run, uint64_t a_pointer, uint64_t b_pointer) {
    uint32_t a = pointer_storage(a_pointer), b = pointer_storage(b_pointer);
    if (a >= run->first_allocation || b >= run->first_allocation)
        return a == b;
    /* Nothing is known of where an integer points. */
    if ((a == 0 && a_pointer) || (b == 0 && b_pointer))
        return true;
    const tile_span *spans = run->spans.bytes;
    return spans_overlap(spans[a], spans[b]);
}

/* Runs an instruction that reads a field of an argument. False if the argument has no such field.
 * Each use has a constant `op`, and keeps only that part. */
__attribute__((always_inline)) static inline bool read_field(const PlanRun *run, PlanOp op, const uint32_t *at,
                                                             Register *result) {
    const Storage *argument = (const Storage *)run->storages.bytes + 1 + at[2];
    const tile_value *value = argument->value;
    bool is_integer = value->kind == TILE_BOOL || value->kind == TILE_INT;
    if (op == PLAN_KIND) {
        result->integer = value->kind;
    } else if (op == PLAN_STRING) {
        result->integer = value->kind == TILE_STRING && !strcmp(value->string, run->entry->bundle->strings[at[3]]);
    } else if (is_integer && (op == PLAN_INTEGER || op == PLAN_FLOAT)) {
        int64_t integer = value->kind == TILE_BOOL ? value->integer != 0 : value->integer;
        *result = op == PLAN_FLOAT ? (Register){.real = (double)integer} : (Register){.integer = integer};
    } else if (value->kind == TILE_FLOAT && op == PLAN_FLOAT) {
        result->real = value->real;
    } else if (value->kind == TILE_DTYPE && op == PLAN_DTYPE) {
        result->integer = value->dtype;
    } else if (value->kind == TILE_TENSOR) {
        const DLTensor *tensor = value->tensor;
        if (op == PLAN_DTYPE)
            result->integer = argument->dtype;
        else if (op == PLAN_RANK)
            result->integer = tensor->ndim;
        else if (op == PLAN_DATA)
            result->pointer = 1 + at[2];
        else if ((op == PLAN_SIZE || op == PLAN_STRIDE) && (int)at[3] < tensor->ndim)
            result->integer = op == PLAN_SIZE ? tensor->shape[at[3]] : tile_tensor_stride(tensor, (int)at[3]);
        else
            return false;
    } else {
        return false;
    }
    return true;
}

static tile_status refuse_argument(const PlanRun *run, uint32_t index) {
    const tile_entry *entry = &run->entry->info;
    return FAIL(TILE_INVALID, "%s: argument '%s' is of the wrong kind or rank", entry->name,
                entry->parameters[index].name);
}

/* `operands` are the table, a count and that many registers. */
__attribute__((noinline)) static tile_status look_up(const PlanRun *run, const uint32_t *operands, int64_t *choice) {
    const tile_bundle *bundle = run->entry->bundle;
    if (operands[0] >= bundle->table_count)
        return tile_plan_malformed("uses a dispatch table that is not there");
    int64_t sizes[PLAN_MAX_LOOKUP_SIZES];
    for (uint32_t i = 0; i < operands[1]; i++)
        sizes[i] = ((const Register *)run->registers.bytes)[operands[2 + i]].integer;
    if (run->tracer)
        run->tracer->lookup(run->tracer->data, (int)operands[0], sizes, (int)operands[1]);
    *choice = table_pick(&bundle->tables[operands[0]], sizes, operands[1]);
    return TILE_OK;
}

/* With the fewest digits that read back as the value, and never like an integer. */
static void say_float(Message *message, double value) {
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    tile_message_add(message, "%s%s", text, text[strspn(text, "-0123456789")] ? "" : ".0");
}

/* Runs the instructions that put a message together, up to the one that fails with it. */
static tile_status fail_saying(const PlanRun *run, const uint32_t *at) {
    Message message = {0};
    for (; at[0] != PLAN_FAIL && at[0] != PLAN_MISS; at += 2) {
        if (at[0] < PLAN_SAY || at[0] > PLAN_SAY_DTYPE)
            return tile_plan_malformed("leaves a message unfinished");
        if (at[0] == PLAN_SAY) {
            tile_message_add(&message, "%s", run->entry->bundle->strings[at[1]]);
            continue;
        }
        Register value = ((const Register *)run->registers.bytes)[at[1]];
        if (at[0] == PLAN_SAY_BOOL)
            tile_message_add(&message, "%s", value.integer ? "True" : "False");
        else if (at[0] == PLAN_SAY_FLOAT)
            say_float(&message, value.real);
        else if (at[0] == PLAN_SAY_DTYPE && (uint64_t)value.integer < TILE_DTYPE_COUNT)
            tile_message_add(&message, "%s", tile_dtype_name((tile_dtype)value.integer));
        else
            tile_message_add(&message, "%" PRId64, value.integer);
    }
    if (at[0] == PLAN_MISS && message.length == 0)
        return FAIL(TILE_MISS, "%s was not compiled for these arguments", run->entry->info.name);
    return FAIL(at[0] == PLAN_MISS ? TILE_MISS : TILE_INVALID, "%s", message.text);
}

/* The register that is the instruction's nth operand. */
#define INTEGER(n) (registers[at[n]].integer)
#define REAL(n) (registers[at[n]].real)
#define POINTER(n) (registers[at[n]].pointer)

/* A case that does one thing and goes on past its operands. */
#define STEP(name, operands, action)                                                                                   \
    case PLAN_##name:                                                                                                  \
        action;                                                                                                        \
        at += 1 + (operands);                                                                                          \
        break

#define CHECKED(name, overflows, symbol)                                                                               \
    case PLAN_##name:                                                                                                  \
        if (overflows(INTEGER(2), INTEGER(3), &result))                                                                \
            return overflow(run, INTEGER(2), symbol, INTEGER(3));                                                      \
        INTEGER(1) = result;                                                                                           \
        at += 4;                                                                                                       \
        break

#define FIELD(name, operands)                                                                                          \
    STEP(name, operands, if (!read_field(run, PLAN_##name, at, &registers[at[1]])) return refuse_argument(run, at[2]))

static tile_status execute(PlanRun *run, const uint32_t *code, Register *registers) {
    int64_t result, iterations = 0;
    for (const uint32_t *at = code;;) {
        switch ((PlanOp)at[0]) {
        case PLAN_END: return TILE_OK;
        case PLAN_JUMP: at = code + at[1]; break;
        case PLAN_JUMP_IF: at = INTEGER(1) ? code + at[2] : at + 3; break;
        case PLAN_JUMP_UNLESS: at = INTEGER(1) ? at + 3 : code + at[2]; break;
        case PLAN_LOOP:
            INTEGER(1) += INTEGER(1) < INTEGER(2);
            iterations += INTEGER(1) < INTEGER(2);
            if (iterations > PLAN_MAX_ITERATIONS)
                return FAIL(TILE_INVALID, "%s: a launcher's loops may run at most %d times", run->entry->info.name,
                            PLAN_MAX_ITERATIONS);
            at = INTEGER(1) < INTEGER(2) ? code + at[3] : at + 4;
            break;
        case PLAN_NEG:
        case PLAN_ABS:
            if (INTEGER(2) == INT64_MIN)
                return overflow(run, 0, "-", INT64_MIN);
            INTEGER(1) = at[0] == PLAN_NEG || INTEGER(2) < 0 ? -INTEGER(2) : INTEGER(2);
            at += 3;
            break;
            // clang-format off
        CHECKED(ADD, __builtin_add_overflow, "+");
        CHECKED(SUB, __builtin_sub_overflow, "-");
        CHECKED(MUL, __builtin_mul_overflow, "*");
        CHECKED(DIV, divide_overflows, "//");
        CHECKED(SHL, shift_left_overflows, "<<");
        STEP(MOVE, 2, INTEGER(1) = INTEGER(2));
        STEP(SELECT, 4, INTEGER(1) = INTEGER(2) ? INTEGER(3) : INTEGER(4));
        STEP(REM, 3, INTEGER(1) = INTEGER(3) == 0 || INTEGER(3) == -1 ? 0 : INTEGER(2) % INTEGER(3));
        STEP(MIN, 3, INTEGER(1) = INTEGER(2) < INTEGER(3) ? INTEGER(2) : INTEGER(3));
        STEP(MAX, 3, INTEGER(1) = INTEGER(2) > INTEGER(3) ? INTEGER(2) : INTEGER(3));
        STEP(AND, 3, INTEGER(1) = INTEGER(2) & INTEGER(3));
        STEP(OR, 3, INTEGER(1) = INTEGER(2) | INTEGER(3));
        STEP(XOR, 3, INTEGER(1) = INTEGER(2) ^ INTEGER(3));
        STEP(SHR, 3, INTEGER(1) = shift_right(INTEGER(2), INTEGER(3)));
        STEP(CLZ, 2, INTEGER(1) = INTEGER(2) ? __builtin_clzll((uint64_t)INTEGER(2)) : 64);
        STEP(EQ, 3, INTEGER(1) = INTEGER(2) == INTEGER(3));
        STEP(NE, 3, INTEGER(1) = INTEGER(2) != INTEGER(3));
        STEP(LT, 3, INTEGER(1) = INTEGER(2) < INTEGER(3));
        STEP(LE, 3, INTEGER(1) = INTEGER(2) <= INTEGER(3));
        STEP(FLOAT_ADD, 3, REAL(1) = REAL(2) + REAL(3));
        STEP(FLOAT_SUB, 3, REAL(1) = REAL(2) - REAL(3));
        STEP(FLOAT_MUL, 3, REAL(1) = REAL(2) * REAL(3));
        STEP(FLOAT_DIV, 3, REAL(1) = REAL(2) / REAL(3));
        STEP(FLOAT_REM, 3, REAL(1) = fma(-trunc(REAL(2) / REAL(3)), REAL(3), REAL(2)));
        STEP(FLOAT_MIN, 3, REAL(1) = fmin(REAL(2), REAL(3)));
        STEP(FLOAT_MAX, 3, REAL(1) = fmax(REAL(2), REAL(3)));
        STEP(FLOAT_NEG, 2, REAL(1) = -REAL(2));
        STEP(FLOAT_ABS, 2, REAL(1) = fabs(REAL(2)));
        STEP(FLOAT_EQ, 3, INTEGER(1) = REAL(2) == REAL(3));
        STEP(FLOAT_NE, 3, INTEGER(1) = REAL(2) != REAL(3));
        STEP(FLOAT_LT, 3, INTEGER(1) = REAL(2) < REAL(3));
        STEP(FLOAT_LE, 3, INTEGER(1) = REAL(2) <= REAL(3));
        STEP(SQRT, 2, REAL(1) = sqrt(REAL(2)));
        STEP(FLOOR, 2, REAL(1) = floor(REAL(2)));
        STEP(CEIL, 2, REAL(1) = ceil(REAL(2)));
        STEP(TRUNC, 2, REAL(1) = trunc(REAL(2)));
        STEP(ROUND, 2, REAL(1) = nearbyint(REAL(2)));
        STEP(POW, 3, REAL(1) = pow(REAL(2), REAL(3)));
        STEP(EXP, 2, REAL(1) = exp(REAL(2)));
        STEP(LOG, 2, REAL(1) = log(REAL(2)));
        STEP(LOG2, 2, REAL(1) = log2(REAL(2)));
        STEP(TO_FLOAT, 2, REAL(1) = (double)INTEGER(2));
        STEP(TO_INTEGER, 2, INTEGER(1) = saturate(REAL(2)));
        FIELD(KIND, 2);
        FIELD(INTEGER, 2);
        FIELD(FLOAT, 2);
        FIELD(STRING, 3);
        FIELD(DTYPE, 2);
        FIELD(RANK, 2);
        FIELD(SIZE, 3);
        FIELD(STRIDE, 3);
        FIELD(DATA, 2);
        STEP(LOOKUP, 3 + at[3], TRY(look_up(run, at + 2, &INTEGER(1))));
        STEP(CORES, 1, INTEGER(1) = run->entry->bundle->device->info.cores);
        STEP(FRUGAL, 1, INTEGER(1) = run->is_frugal);
        STEP(ALLOCATE, 2, TRY(tile_plan_allocate(run, INTEGER(2), &POINTER(1))));
        STEP(OPEN_LOG, 2, TRY(tile_plan_open_log(run, at[2], &POINTER(1))));
        STEP(OFFSET, 4, TRY(move_pointer(run, POINTER(2), INTEGER(3), INTEGER(4), &POINTER(1))));
        STEP(OVERLAP, 3, INTEGER(1) = storages_overlap(run, POINTER(2), POINTER(3)));
        STEP(ROOM, 3, TRY(room_beside(run, POINTER(2), INTEGER(3), &INTEGER(1))));
        STEP(LOW_ADDRESS, 2, TRY(address_of(run, POINTER(2), PLAN_LOW_ADDRESS_MASK, &INTEGER(1))));
        STEP(ADDRESS, 2, TRY(address_of(run, POINTER(2), UINT64_MAX, &INTEGER(1))));
        STEP(TO_POINTER, 2, TRY(move_pointer(run, 0, INTEGER(2), 1, &POINTER(1))));
        STEP(RETURN_NONE, 1, tile_plan_return(run, at[1], TILE_NONE));
        STEP(RETURN_BOOL, 2, tile_plan_return(run, at[1], TILE_BOOL)->integer = INTEGER(2) != 0);
        STEP(RETURN_INTEGER, 2, tile_plan_return(run, at[1], TILE_INT)->integer = INTEGER(2));
        STEP(RETURN_FLOAT, 2, tile_plan_return(run, at[1], TILE_FLOAT)->real = REAL(2));
        STEP(RETURN_DTYPE, 2, tile_plan_return(run, at[1], TILE_DTYPE)->dtype = (tile_dtype)at[2]);
        STEP(RETURN_TENSOR, 3 + at[3], TRY(tile_plan_return_tensor(run, at + 1)));
        STEP(DISPATCH, 2 + at[2], TRY(tile_plan_dispatch(run, at + 1)));
        // clang-format on
        default: return fail_saying(run, at);
        }
    }
}

tile_status tile_plan_run(PlanRun *run) {
    const Plan *plan = run->entry->plan;
    run->storage_count = run->first_allocation;
    run->dispatch_count = run->dispatches_bytes = 0;
    run->saw_allocation_address = run->saw_whole_address = false;
    run->log = 0;
    run->results->count = 0;
    memcpy(run->registers.bytes, plan->constants, plan->constant_count * sizeof *plan->constants);
    TRY(execute(run, plan->code, run->registers.bytes));
    tile_plan_finish(run);
    return TILE_OK;
}
