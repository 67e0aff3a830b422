#include "passes/mapped/layouts.h"

#include <string.h>

enum { BANK_BYTES = 4 };

static const AxisLayout whole_axis = {1, 1, 1, 1, 1, 1, 0};

static Layout *new_layout(Context *context, int rank) {
    Layout *layout = NEW(context, Layout);
    layout->rank = rank;
    for (int axis = 0; axis < rank; axis++)
        layout->axes[axis] = whole_axis;
    return layout;
}

static int repeats_for(const AxisLayout *axis, int extent) {
    return (int)divide_up(extent, (int64_t)axis->vector * axis->lanes * axis->warps);
}

/* Counts the repeats, and gives out the low bits of the lane and warp numbers, from `first` and then from the last. */
static const Layout *finish(Layout *layout, Type type, int first) {
    int lanes = 1;
    int warps = 1;
    for (int turn = type.rank; turn >= 0; turn--) {
        const int i = turn == type.rank ? first : turn;
        if (turn == first)
            continue;
        AxisLayout *axis = &layout->axes[i];
        axis->repeats = repeats_for(axis, type.shape[i]);
        axis->lane_stride = axis->lanes > 1 ? lanes : 1;
        axis->warp_stride = axis->warps > 1 ? warps : 1;
        lanes *= axis->lanes;
        warps *= axis->warps;
    }
    return layout;
}

static void give_lanes(Layout *layout, Type type, int axis, int *lanes) {
    for (AxisLayout *a = &layout->axes[axis]; *lanes > 1 && repeats_for(a, type.shape[axis]) > 1; *lanes /= 2)
        a->lanes *= 2;
}

/* Every warp along an axis gets some of its real elements. */
static bool can_double_warps(const AxisLayout *axis, int extent) {
    return divide_up(extent, (int64_t)axis->vector * axis->lanes) >= (int64_t)2 * axis->warps;
}

static void give_warps(Layout *layout, Type type, int axis, int *warps) {
    for (AxisLayout *a = &layout->axes[axis]; *warps > 1 && can_double_warps(a, type.shape[axis]); *warps /= 2)
        a->warps *= 2;
}

static int dividing(int vector, int extent) {
    return MIN(vector, extent & -extent);
}

enum { FEWEST_SIDE_BY_SIDE = 32 };

const Layout *layout_blocked(Context *context, const Function *function, Type type, int axis, int vector) {
    Layout *layout = new_layout(context, type.rank);
    if (type.rank == 0)
        return layout;
    int lanes = function->subgroup_size;
    int warps = function->threads / lanes;
    const int share = (int)power_of_two_above(divide_up(type_count(type), lanes));
    layout->axes[axis].vector = dividing(MIN(vector, share), type.shape[axis]);
    /* Fewer lanes on a row leave none of them idle, if they still cover whole sectors and there are rows for the rest.
     */
    const int runs = type.shape[axis] / layout->axes[axis].vector;
    const int even = runs & -runs;
    if (even < MIN(lanes, runs) && even * layout->axes[axis].vector >= FEWEST_SIDE_BY_SIDE &&
        type_count(type) / type.shape[axis] * even >= lanes) {
        layout->axes[axis].lanes = even;
        lanes /= even;
    } else {
        give_lanes(layout, type, axis, &lanes);
    }
    for (int other = type.rank - 1; other >= 0; other--)
        if (other != axis)
            give_lanes(layout, type, other, &lanes);
    /* A thread that takes single elements down a long column has whole rows, and so knows its columns when compiled. */
    if (vector == 1 && axis < type.rank - 1 && type.shape[axis] >= function->threads)
        give_warps(layout, type, axis, &warps);
    /* Otherwise warps take different rows first, which keeps a reduction along the row within one. */
    for (int other = 0; other < type.rank; other++)
        if (other != axis)
            give_warps(layout, type, other, &warps);
    give_warps(layout, type, axis, &warps);
    return finish(layout, type, axis);
}

const Layout *layout_for_short_rows(Context *context, const Layout *blocked, Type type, int axis) {
    enum { FEWEST_LANES = 8, FEWEST_ELEMENTS = 4 };
    Layout *layout = context_copy(context, blocked, sizeof *blocked);
    AxisLayout *along = &layout->axes[axis];
    AxisLayout *across = &layout->axes[!axis];
    while (along->lanes > FEWEST_LANES && along->lanes * FEWEST_ELEMENTS > type.shape[axis] &&
           repeats_for(across, type.shape[!axis]) % 2 == 0) {
        along->lanes /= 2;
        across->lanes *= 2;
    }
    return finish(layout, type, axis);
}

const Layout *layout_for_dot(Context *context, const Function *function, Type type, int vector,
                             const MatrixShape *matrix, bool whole_rows) {
    Layout *layout = new_layout(context, type.rank);
    const int m = type.shape[type.rank - 2];
    const int n = type.shape[type.rank - 1];
    AxisLayout *rows = &layout->axes[type.rank - 2];
    AxisLayout *columns = &layout->axes[type.rank - 1];
    int lanes = function->subgroup_size;
    int warps = function->threads / lanes;
    columns->vector = dividing(vector, n);
    if (matrix) {
        columns->vector = matrix->m * matrix->n / lanes;
        columns->lanes = matrix->n / columns->vector;
        rows->lanes = matrix->m;
        lanes = 1;
    }
    for (; lanes > 1 && repeats_for(rows, m) * repeats_for(columns, n) > 1; lanes /= 2) {
        const bool wide = repeats_for(columns, n) > 1 && n / columns->lanes >= m / rows->lanes;
        (wide || repeats_for(rows, m) == 1 ? columns : rows)->lanes *= 2;
    }
    if (type.rank == 3) {
        give_lanes(layout, type, 0, &lanes);
        give_warps(layout, type, 0, &warps);
    }
    for (; warps > 1; warps /= 2) {
        const int operand_reads = matrix ? 1 : rows->lanes;
        const bool tall = m / rows->warps / operand_reads >= n / columns->warps / (matrix ? 1 : columns->lanes);
        if (can_double_warps(rows, m) && (tall || whole_rows || !can_double_warps(columns, n)))
            rows->warps *= 2;
        else if (can_double_warps(columns, n))
            columns->warps *= 2;
    }
    return finish(layout, type, type.rank - 1);
}

/* A crew's columns are whole slabs of the widest swizzle. */
enum { CREW_COLUMNS = 64, FRAGMENT_COLUMNS = 8, FRAGMENT_ROWS = 16 };

WarpGrid fragment_warps(const MatrixShape *matrix, Type type, int warps, bool whole_rows) {
    const bool crews = matrix->unit == UNIT_CREWS;
    const int rows = MIN(matrix->m, FRAGMENT_ROWS);
    WarpGrid grid = {matrix->m / rows, 1};
    for (warps /= grid.rows; warps > 1; warps /= 2) {
        const int m = type.shape[0] / grid.rows;
        const int n = type.shape[1] / grid.columns;
        const bool has_columns = n == power_of_two_above(n) && n >= 2 * (crews ? CREW_COLUMNS : matrix->n);
        if (m % (2 * rows) == 0 && (crews || whole_rows || m >= n || !has_columns))
            grid.rows *= 2;
        else if (has_columns)
            grid.columns *= 2;
    }
    return grid;
}

static const Layout *layout_of_columns(Context *context, int lanes, Type type, WarpGrid grid) {
    Layout *layout = new_layout(context, 2);
    const int rows = type.shape[0] / grid.rows, columns = type.shape[1] / lanes / grid.columns;
    layout->axes[0] = (AxisLayout){1, 1, 1, grid.rows, 1, rows, __builtin_ctz((unsigned)rows)};
    layout->axes[1] = (AxisLayout){
        1, lanes, 1, grid.columns, grid.columns > 1 ? grid.rows : 1, columns, __builtin_ctz((unsigned)columns)};
    return layout;
}

bool layout_is_columns(const Layout *layout) {
    return layout->rank == 2 && layout->axes[0].lanes == 1 && 1 << layout->axes[0].adjacent_bits >= PATCH_WRITTEN_ROWS;
}

const Layout *layout_of_fragments(Context *context, const MatrixShape *matrix, Type type, WarpGrid grid) {
    if (matrix->unit == UNIT_COLUMNS)
        return layout_of_columns(context, matrix->n, type, grid);
    Layout *layout = new_layout(context, 2);
    const int repeats = type.shape[1] / FRAGMENT_COLUMNS / grid.columns;
    layout->axes[0] = (AxisLayout){1, 8, 4, grid.rows, 1, 2 * type.shape[0] / FRAGMENT_ROWS / grid.rows, 1};
    layout->axes[1] = (AxisLayout){2, 4, 1, 1, 1, repeats, 0};
    if (grid.columns > 1)
        layout->axes[1] = (AxisLayout){2, 4, 1, grid.columns, grid.rows, repeats, __builtin_ctz((unsigned)repeats)};
    return layout;
}

bool layout_is_fragments(const Layout *layout) {
    const AxisLayout *axes = layout->axes;
    return layout->rank == 2 && axes[0].lanes == 8 && axes[0].adjacent_bits == 1 && axes[1].lanes == 4;
}

const Layout *layout_before_broadcast(Context *context, const Layout *result, const Op *broadcast) {
    Layout *layout = new_layout(context, broadcast->operands[0]->type.rank);
    for (int axis = 0; axis < layout->rank; axis++)
        if (broadcast->attributes[axis] >= 0)
            layout->axes[axis] = result->axes[broadcast->attributes[axis]];
    return layout;
}

const Layout *layout_without_axis(Context *context, const Layout *layout, int axis) {
    Layout *smaller = new_layout(context, layout->rank - 1);
    for (int i = 0; i < smaller->rank; i++)
        smaller->axes[i] = layout->axes[i + (i >= axis)];
    return smaller;
}

const Layout *layout_with_axis(Context *context, const Layout *layout, int axis, AxisLayout replacement) {
    Layout *changed = context_copy(context, layout, sizeof *layout);
    changed->axes[axis] = replacement;
    return changed;
}

bool layout_equal(const Layout *a, const Layout *b) {
    return a->rank == b->rank && !memcmp(a->axes, b->axes, (size_t)a->rank * sizeof a->axes[0]);
}

int layout_fast_axis(const Layout *layout) {
    int fast = MAX(layout->rank - 1, 0);
    for (int axis = 0; axis < layout->rank; axis++) {
        if (layout->axes[axis].vector > 1)
            return axis;
        if (layout->axes[axis].lanes > 1 && layout->axes[axis].lane_stride == 1)
            fast = axis;
    }
    return fast;
}

int layout_vector(const Layout *layout) {
    int vector = 1;
    for (int axis = 0; axis < layout->rank; axis++)
        vector *= layout->axes[axis].vector;
    return vector;
}

int64_t layout_chunks(const Layout *layout) {
    int64_t chunks = 1;
    for (int axis = 0; axis < layout->rank; axis++)
        chunks *= layout->axes[axis].repeats;
    return chunks;
}

int layout_copy_bits(const Function *function, const Layout *layout) {
    int bits = function->threads - 1;
    for (int i = 0; i < layout->rank; i++) {
        const AxisLayout *axis = &layout->axes[i];
        bits &= ~((axis->lanes - 1) * axis->lane_stride);
        bits &= ~((axis->warps - 1) * axis->warp_stride * function->subgroup_size);
    }
    return bits;
}

int thread_registers(const Target *target, const Function *function) {
    return MIN(target->thread_registers, target->block_registers * MAX(function->spread, 1) / function->threads);
}

bool exceeds_registers(const Target *target, const Function *function, int64_t elements_per_thread) {
    /* One tile may take a little over half of them. */
    return elements_per_thread * 16 > (int64_t)thread_registers(target, function) * 9;
}

bool layout_is_rolled(const Target *target, const Function *function, const Layout *layout) {
    return target->max_threads == 1 ||
           exceeds_registers(target, function, layout_chunks(layout) * layout_vector(layout));
}

static Placement placement_with_pitch(Type type, int axis, int64_t pitch_bytes, int granule) {
    Placement placement = {0};
    int64_t size_bytes = pitch_bytes;
    placement.strides[axis] = 1;
    for (int other = type.rank - 1; other >= 0; other--) {
        if (other == axis)
            continue;
        placement.strides[other] = (int32_t)(size_bytes / element_bytes(type.element));
        size_bytes *= round_up(type.shape[other], granule);
    }
    placement.bytes = (int32_t)round_up(size_bytes, PLACEMENT_ALIGN_BYTES);
    return placement;
}

Placement placement_for(const Target *target, Type type, int axis, int granule) {
    const int unit = target->max_threads == 1 ? PLACEMENT_ALIGN_BYTES : target->vector_bytes;
    int64_t pitch = round_up(type.shape[axis], granule) * element_bytes(type.element);
    /* Rows an odd number of widest accesses apart fall in different banks, and in different sets of a cache. */
    if (pitch < unit)
        pitch = power_of_two_above(pitch);
    else if (type_count(type) > type.shape[axis] || granule > 1)
        pitch = (divide_up(pitch, unit) | 1) * unit;
    return placement_with_pitch(type, axis, pitch, granule);
}

Placement placement_dense(const Target *target, Type type, int axis) {
    const int64_t row = (int64_t)type.shape[axis] * element_bytes(type.element);
    return row % target->vector_bytes ? placement_for(target, type, axis, 1) : placement_with_pitch(type, axis, row, 1);
}

/* Lanes that each take a vector down a column are a power of two of rows apart. With a pitch of whole vectors they
 * would all meet in one bank. */
Placement placement_for_turning(Type type, int axis) {
    const int bytes = element_bytes(type.element);
    const int word = MAX(bytes, BANK_BYTES);
    const int64_t pitch = (divide_up((int64_t)type.shape[axis] * bytes, word) | 1) * word;
    Placement placement = {.bytes = (int32_t)round_up(pitch * type.shape[!axis], PLACEMENT_ALIGN_BYTES)};
    placement.strides[axis] = 1;
    placement.strides[!axis] = (int32_t)(pitch / bytes);
    return placement;
}

bool can_swizzle(Type type, int axis) {
    return type.rank == 2 && type.shape[axis] * element_bytes(type.element) % NARROWEST_SWIZZLE == 0 &&
           type.shape[1 - axis] % SWIZZLE_ROWS == 0;
}

Placement placement_swizzled(Type type, int axis) {
    const int bytes = element_bytes(type.element);
    const int row_bytes = type.shape[axis] * bytes;
    Placement placement = {.bytes = (int32_t)round_up(type_count(type) * bytes, SWIZZLE_ALIGN_BYTES),
                           .swizzle = MIN(row_bytes & -row_bytes, WIDEST_SWIZZLE)};
    placement.strides[axis] = 1;
    placement.strides[1 - axis] = placement.swizzle / bytes;
    return placement;
}

Type strip_type(const Layout *layout, Element element) {
    const int columns = layout->axes[1].repeats * FRAGMENT_COLUMNS;
    return type_tile(element, 2,
                     (int32_t[]){FRAGMENT_ROWS, MIN(columns & -columns, WIDEST_SWIZZLE / element_bytes(element))});
}
