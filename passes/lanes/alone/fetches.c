/* While a lone thread multiplies, it prefetches the operands that it will pack next, or that it has kept. They are
 * asked for a few segments at a time, in turns that are spread over the whole multiplication. */
#include "passes/lanes/alone/panels.h"

#include "passes/common/runs.h"

enum { SEGMENT_BYTES = 256 };

/* What is prefetched of an operand: the rows of some iterations' tiles, in segments. Without rows, the segments follow
 * each other. */
typedef struct {
    Value *start, *row_stride, *iteration_stride;
    Value *count; /* of segments; NULL if there are none */
    Value *each_turn;
    int rows, row_segments;
    int64_t segment_bytes;
} Fetch;

struct Fetches {
    const Panels *panels;
    int block_rows;
    Fetch loaded[2], kept[2]; /* from the kernel's arrays, and from where operands are kept */
    Value *turns;             /* a variable that counts them */
};

/* The start of the iteration `count` after this one, or after the last that many into the next program. */
static Value *start_after(const Panels *panels, Affine origin, int count, Value *is_last) {
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Value *next = ir_binary_with(builder, OP_ADD, rewrite_get(&lanes->scalars, index_of(panels->loop)), 1);
    next = ir_ternary(builder, OP_SELECT, is_last, ir_integer(builder, next->type.element, 0), next);
    Moment moment = {.lanes = lanes, .loop = panels->loop, .index = ir_binary_with(builder, OP_ADD, next, count - 1)};
    moment.program =
        ir_ternary(builder, OP_SELECT, is_last, later_program(lanes, 1), lanes_source(lanes, OP_PROGRAM_ID));
    return sum_at(&moment, origin);
}

/* All of it is asked for, however few of the blocks are needed. */
static void share_out(const Fetches *fetches, Fetch *fetch, int64_t segments, Value *wanted) {
    const Panels *panels = fetches->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Value *turns = ir_binary(builder, OP_MUL, lanes_divide_up(lanes, panels->needed[DOT_A], fetches->block_rows),
                             lanes_divide_up(lanes, panels->needed[DOT_B], panels->columns));
    turns = ir_binary_with(builder, OP_MUL, turns, panels->on_unit ? 1 : divide_up(panels->depth, PIECE_STEPS));
    turns = ir_binary_with(builder, OP_MAX, turns, 1);
    fetch->each_turn = ir_binary(builder, OP_DIV, ir_binary_with(builder, OP_ADD, turns, segments - 1), turns);
    fetch->count = ir_ternary(builder, OP_SELECT, wanted, ir_i32(builder, segments), ir_i32(builder, 0));
}

/* What a long sum keeps is more than the second cache holds. */
static Fetch plan_kept_fetch(const Fetches *fetches, int side, Value *place, Value *is_last) {
    const Packed *packed = &fetches->panels->packed[side];
    Builder *builder = fetches->panels->lanes->builder;
    if (!packed->keeps || !fetches->panels->gathers)
        return (Fetch){0};
    place = ir_ternary(builder, OP_SELECT, is_last, ir_i32(builder, 0), ir_binary_with(builder, OP_ADD, place, 1));
    Fetch fetch = {.start = ir_offset(builder, packed->start, place, packed->bytes), .segment_bytes = SEGMENT_BYTES};
    share_out(fetches, &fetch, packed->bytes / SEGMENT_BYTES, packed->keeps);
    return fetch;
}

static Fetch plan_fetch(const Fetches *fetches, int side, Value *is_last) {
    const Panels *panels = fetches->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Affines *affines = &lanes->alone->affines;
    const Op *load = load_converted_to(panels->op->operands[side], (int[]){0, 1});
    if (!load || load->parent != panels->op->parent || !load->attributes[ACCESS_RUN] || access_type(load).rank != 2)
        return (Fetch){0};
    const Type type = access_type(load);
    const int fast = (int)load->attributes[ACCESS_AXIS];
    const Affine pointer = affine_of(affines, load->operands[LOAD_POINTER]);
    const Affine origin = affine_along(affines, pointer, NO_AXIS);
    const int64_t row_bytes = (int64_t)type.shape[fast] * element_bytes(type.element);
    Fetch fetch = {.start = start_after(panels, origin, 1, is_last),
                   .row_stride = sum_at(&(Moment){.lanes = lanes}, affine_along(affines, pointer, 1 - fast)),
                   .rows = type.shape[1 - fast],
                   .row_segments = (int)divide_up(row_bytes, SEGMENT_BYTES),
                   .segment_bytes = MIN(row_bytes, SEGMENT_BYTES)};
    if (!fetch.start || !fetch.row_stride)
        return (Fetch){0};
    fetch.iteration_stride =
        ir_binary(builder, OP_SUB, ir_cast(builder, start_after(panels, origin, 2, is_last), ELEMENT_I64),
                  ir_cast(builder, fetch.start, ELEMENT_I64));
    const int64_t segments = iterations_at_once(panels) * fetch.rows * fetch.row_segments;
    share_out(fetches, &fetch, segments, ir_not(builder, panels->packed[side].is_packed));
    return fetch;
}

static Value *segment_start(Builder *builder, const Fetch *fetch, Value *segment) {
    if (!fetch->rows)
        return ir_offset(builder, fetch->start, segment, SEGMENT_BYTES);
    segment = ir_cast(builder, segment, ELEMENT_U32);
    Value *row = ir_binary_with(builder, OP_DIV, segment, fetch->row_segments);
    Value *const counts[] = {ir_binary_with(builder, OP_DIV, row, fetch->rows),
                             ir_binary_with(builder, OP_REM, row, fetch->rows)};
    Value *address =
        ir_offset(builder, fetch->start, ir_binary_with(builder, OP_REM, segment, fetch->row_segments), SEGMENT_BYTES);
    for (int i = 0; i < 2; i++)
        address = ir_offset(builder, address,
                            ir_binary(builder, OP_MUL, ir_cast(builder, counts[i], ELEMENT_I64),
                                      i ? fetch->row_stride : fetch->iteration_stride),
                            1);
    return address;
}

static void fetch_some(Lanes *lanes, const Fetch *fetch, Value *turn) {
    Builder *builder = lanes->builder;
    if (!fetch->count)
        return;
    Value *first = ir_binary(builder, OP_MUL, turn, fetch->each_turn);
    Op *wanted = ir_if(builder, ir_binary(builder, OP_LT, first, fetch->count));
    Op *each = ir_for(builder, fetch->each_turn, 0, NULL);
    prefetch_span(lanes, segment_start(builder, fetch, ir_binary(builder, OP_ADD, first, index_of(each))),
                  fetch->segment_bytes);
    ir_end(builder, each, 0, NULL);
    ir_end(builder, wanted, 0, NULL);
}

const Fetches *plan_fetches(const Panels *panels, int block_rows, Value *place, Value *is_last) {
    Fetches *fetches = NEW(panels->lanes->job->context, Fetches);
    *fetches = (Fetches){panels, block_rows, .turns = variable(panels->lanes)};
    for (int side = DOT_A; side <= DOT_B; side++) {
        fetches->loaded[side] = plan_fetch(fetches, side, is_last);
        fetches->kept[side] = plan_kept_fetch(fetches, side, place, is_last);
    }
    return fetches;
}

void take_fetching_turn(const Fetches *fetches) {
    if (!fetches)
        return;
    Lanes *lanes = fetches->panels->lanes;
    Value *turn = value_of(lanes, fetches->turns);
    for (int side = DOT_A; side <= DOT_B; side++) {
        fetch_some(lanes, &fetches->loaded[side], turn);
        fetch_some(lanes, &fetches->kept[side], turn);
    }
    assign(lanes, fetches->turns, ir_binary_with(lanes->builder, OP_ADD, turn, 1));
}
