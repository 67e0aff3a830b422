/* Folding one vector to a scalar takes a chain of steps that use less and less of a register. So a lone thread that
 * reduces many rows sets aside a register's worth of partial results for each. Then it folds them in pairs, two rows
 * to a register, then four, and so on, until one register holds a result for each of as many rows as it has places. */
#include "passes/common/combine.h"
#include "passes/lanes/alone/alone.h"

/* Shuffles are quickest within a segment of a register, or of whole segments. */
enum { SEGMENT_BYTES = 16, MOST_SET_ASIDE_BYTES = 16 << 10 };

static int register_width(const Walk *walk) {
    return walk->lanes->job->target->vector_bytes / element_bytes(walk->type.element);
}

static int64_t set_aside_bytes(const Walk *walk) {
    return (int64_t)walk->type.shape[1 - walk->skipped] * walk->lanes->job->target->vector_bytes;
}

bool folds_rows_together(const Op *reduce, const Walk *walk) {
    const Lanes *lanes = walk->lanes;
    return lanes->alone && lanes->job->options->level >= OPTIMISE_VECTORS && walk->type.rank == 2 &&
           combines_by(reduce->regions[0], &(Opcode){0}) && element_bytes(walk->type.element) >= 4 &&
           reduce->results[0]->type.rank == 1 && reduce->results[0]->home == HOME_SHARED &&
           walk->layout->axes[walk->skipped].vector >= register_width(walk) &&
           walk->type.shape[1 - walk->skipped] % register_width(walk) == 0 &&
           set_aside_bytes(walk) <= MOST_SET_ASIDE_BYTES;
}

static Value *place_of_row(const Walk *walk, Value *row) {
    Lanes *lanes = walk->lanes;
    return ir_offset(lanes->builder, spare_memory(lanes, SPARE_FOR_FOLDING, set_aside_bytes(walk)), row,
                     lanes->job->target->vector_bytes);
}

static Value *combined(Lanes *lanes, const Op *reduce, Value *a, Value *b) {
    return combine(&lanes->scalars, reduce->regions[0], &a, &b)[0];
}

void set_row_aside(const Op *reduce, const Walk *walk, Value *partials) {
    Lanes *lanes = walk->lanes;
    Builder *builder = lanes->builder;
    for (int width = partials->type.shape[0] / 2; width >= register_width(walk); width /= 2) {
        Value *low = lanes_part(lanes, partials, ir_i32(builder, 0), width);
        partials = combined(lanes, reduce, low, lanes_part(lanes, partials, ir_i32(builder, width), width));
    }
    shared_write(lanes, place_of_row(walk, walk->at.axes[1 - walk->skipped].index), partials);
}

/* Each group of elements gets every other unit of that group of the first vector, and then of the second. */
static Value *alternate_units(Lanes *lanes, Value *const pair[2], bool odd, int unit, int group) {
    const int width = pair[0]->type.shape[0];
    const int half = group / 2;
    Value **elements = NEW_ARRAY(lanes->builder->context, Value *, width);
    for (int i = 0; i < width; i++) {
        const int place = i - i % group + (i % half / unit * 2 + odd) * unit + i % unit;
        elements[i] = lanes_extract(lanes, pair[i % group / half], ir_i32(lanes->builder, place));
    }
    return lanes_join(lanes, width, elements);
}

/* One register with the partial results of `count` rows from the first. */
static Value *fold_some(const Op *reduce, const Walk *walk, Value *first, int count) {
    Lanes *lanes = walk->lanes;
    const int width = register_width(walk);
    if (count == 1)
        return shared_read(lanes, first, type_vector(walk->type.element, width));
    Value *pair[2] = {fold_some(reduce, walk, first, count / 2)};
    pair[1] =
        fold_some(reduce, walk,
                  ir_offset(lanes->builder, first, ir_i32(lanes->builder, count / 2), lanes->job->target->vector_bytes),
                  count / 2);
    const int segment = SEGMENT_BYTES / element_bytes(walk->type.element);
    const int unit = count <= segment ? 1 : segment;
    const int group = count <= segment ? segment : width;
    Value *even = alternate_units(lanes, pair, false, unit, group);
    return combined(lanes, reduce, even, alternate_units(lanes, pair, true, unit, group));
}

void fold_rows(const Op *reduce, const Walk *walk) {
    Lanes *lanes = walk->lanes;
    Builder *builder = lanes->builder;
    const int axis = 1 - walk->skipped;
    const int width = register_width(walk);
    Value *rows = walk->limits[axis] ? ir_binary_with(builder, OP_MIN, walk->limits[axis], walk->type.shape[axis])
                                     : ir_i32(builder, walk->type.shape[axis]);
    Loop loop = {lanes, .rolled = true};
    loop_open(&loop, lanes_divide_up(lanes, rows, width));
    const At at = {1, {{.index = ir_binary_with(builder, OP_MUL, loop.index, width), .width = width}}};
    shared_write(lanes, shared_address(lanes, reduce->results[0], &at),
                 fold_some(reduce, walk, place_of_row(walk, at.axes[0].index), width));
    loop_close(&loop);
}
