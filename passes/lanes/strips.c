/* Stores a tile that is held in fragments. A lane has only two neighbouring elements of a row, so each warp writes a
 * piece at a time to a strip of shared memory. From there the copy engine takes it as a box, while the warp fills its
 * next strip; or the lanes read it back in whole runs and store those. */
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"
#include "passes/plan/boxes.h"

enum { CHUNK_SPAN = 8, WORDS = 4, SECTOR_BYTES = 32 };

typedef struct {
    Lanes *lanes;
    const Op *store;
    Value strip;       /* for its type and placement */
    Value *memory;     /* of the strip in hand */
    Value *repeats[2]; /* of the piece's first chunk */
    Value *origin[2];  /* its coordinates in the tile */
    Value *owns;       /* the warp holds no copy */
} Piece;

static Value *chunk_of(const Piece *piece, int half, Value *column) {
    Lanes *lanes = piece->lanes;
    Value *tile = piece->store->operands[STORE_VALUE];
    Value *const within[] = {ir_i32(lanes->builder, half), column};
    At at = {.rank = 2};
    for (int axis = 0; axis < 2; axis++)
        at.axes[axis] = coordinate_in(lanes, &piece->store->layout->axes[axis], tile->type.shape[axis],
                                      ir_binary(lanes->builder, OP_ADD, piece->repeats[axis], within[axis]));
    return lanes_read(lanes, tile, &at);
}

static Value *strip_address(const Piece *piece, Value *row, Value *column) {
    const At at = at_plain(row, column, 1);
    return address_in(piece->lanes, piece->memory, &piece->strip, &at);
}

static void fill_strip(const Piece *piece) {
    Lanes *lanes = piece->lanes;
    Builder *builder = lanes->builder;
    const Type type = piece->strip.type;
    const int together = lanes->job->target->crews && element_bytes(type.element) == 2 ? 2 : 1;
    for (Loop each = {lanes, .count = type.shape[1] / CHUNK_SPAN / together}; loop_next(&each);) {
        Value *first = ir_binary_with(builder, OP_MUL, each.index, together);
        Value *chunks[WORDS];
        for (int i = 0; i < 2 * together; i++)
            chunks[i] = chunk_of(piece, i % 2, ir_binary_with(builder, OP_ADD, first, i / 2));
        if (together == 2) {
            Value *column = ir_binary(builder, OP_ADD, first, lanes_digit(lanes, type.shape[0], 2));
            Value *address = strip_address(piece, lanes_digit(lanes, 1, type.shape[0]),
                                           ir_binary_with(builder, OP_MUL, column, CHUNK_SPAN));
            ir_op(builder, OP_FRAGMENT_WRITE, OPERANDS(address, lanes_words(lanes, WORDS, chunks)));
            continue;
        }
        Value *column = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, first, CHUNK_SPAN),
                                  ir_binary_with(builder, OP_MUL, lanes_digit(lanes, 1, 4), 2));
        for (int half = 0; half < 2; half++) {
            Value *row = ir_binary_with(builder, OP_ADD, lanes_digit(lanes, 4, CHUNK_SPAN), (int64_t)half * CHUNK_SPAN);
            shared_write(lanes, strip_address(piece, row, column), chunks[half]);
        }
    }
}

static void store_runs(const Piece *piece) {
    Lanes *lanes = piece->lanes;
    Builder *builder = lanes->builder;
    const Type type = piece->strip.type;
    const int run = (int)MIN(piece->store->attributes[ACCESS_RUN], type.shape[1] / 2);
    const int across = MIN(type.shape[1] / run, lanes->mapped->subgroup_size);
    const int down = lanes->mapped->subgroup_size / across;
    for (Loop rows = {lanes, .count = type.shape[0] / down}; loop_next(&rows);) {
        Value *row = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, rows.index, down),
                               lanes_digit(lanes, across, down));
        for (Loop runs = {lanes, .count = type.shape[1] / run / across}; loop_next(&runs);) {
            Value *number = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, runs.index, across),
                                      lanes_digit(lanes, 1, across));
            Value *column = ir_binary_with(builder, OP_MUL, number, run);
            Value *value = shared_read(lanes, strip_address(piece, row, column), type_vector(type.element, run));
            const At at = at_plain(ir_binary(builder, OP_ADD, piece->origin[0], row),
                                   ir_binary(builder, OP_ADD, piece->origin[1], column), run);
            store_run(lanes, piece->store, &at, value, piece->owns);
        }
    }
}

static void store_box(const Piece *piece) {
    Lanes *lanes = piece->lanes;
    Builder *builder = lanes->builder;
    Box box = lanes_box(lanes, piece->store);
    box = box_part(lanes, box, piece->origin[0], piece->origin[1]);
    Op *elected = ir_if(builder, lanes_elect(lanes));
    Op *owner = ir_if(builder, piece->owns);
    copy_box(lanes, box, piece->memory, piece->strip.type.shape[0], piece->strip.placement->swizzle, NULL);
    ir_end(builder, owner, 0, NULL);
    ir_op(builder, OP_BOX_COMMIT, 0, NULL);
    ir_end(builder, elected, 0, NULL);
}

void await_box_stores(Lanes *lanes, int64_t pending) {
    Op *elected = ir_if(lanes->builder, lanes_elect(lanes));
    ir_op(lanes->builder, OP_BOX_WAIT, 0, NULL)->attributes[0] = pending;
    ir_end(lanes->builder, elected, 0, NULL);
}

static void store_piece(const Piece *piece, Value *number) {
    Lanes *lanes = piece->lanes;
    Builder *builder = lanes->builder;
    const int64_t strips = piece->store->attributes[STORE_STRIPS];
    if (is_box(piece->store)) {
        Op *reused = ir_if(builder, ir_binary(builder, OP_LE, ir_i32(builder, strips), number));
        await_box_stores(lanes, strips - 1);
        ir_end(builder, reused, 0, NULL);
    }
    meet_subgroup(lanes, false);
    fill_strip(piece);
    if (is_box(piece->store))
        ir_op(builder, OP_PUBLISH, 0, NULL);
    meet_subgroup(lanes, false);
    (is_box(piece->store) ? store_box : store_runs)(piece);
}

/* Rows that start anywhere. A write of part of a sector costs the memory several whole ones, unless the rest follows at
 * once. So the warp takes its rows whole, as many at a time as its strips hold, and each instruction starts a sector.
 */
typedef struct {
    Piece piece;
    int length, row_bytes, at_once;
} Rows;

static Value *place_in_rows(const Rows *rows, Value *row, Value *column) {
    Builder *builder = rows->piece.lanes->builder;
    Value *byte = ir_binary(builder, OP_XOR, ir_binary_with(builder, OP_MUL, column, rows->row_bytes / rows->length),
                            ir_binary_with(builder, OP_MUL, row, SWIZZLE_UNIT_BYTES));
    return ir_offset(builder, ir_offset(builder, rows->piece.memory, row, rows->row_bytes), byte, 1);
}

/* Any rotation of the row is right. */
static void store_row(const Rows *rows, Value *held, Value *row) {
    Lanes *lanes = rows->piece.lanes;
    Builder *builder = lanes->builder;
    const Op *store = rows->piece.store;
    const Element element = store->operands[STORE_VALUE]->type.element;
    const int run = (int)store->attributes[ACCESS_RUN];
    const int span = run * lanes->mapped->subgroup_size;
    const At start = at_plain(row, rows->piece.origin[1], 1);
    Value *address = ir_cast(builder, lanes_read(lanes, store->operands[STORE_POINTER], &start), ELEMENT_I64);
    Value *ahead = ir_binary_with(builder, OP_AND, ir_unary(builder, OP_NEG, ir_cast(builder, address, ELEMENT_I32)),
                                  SECTOR_BYTES - run * element_bytes(element));
    Value *first = ir_binary(builder, OP_ADD,
                             ir_binary_with(builder, OP_SHR, ahead, trailing_zeros((uint64_t)element_bytes(element))),
                             ir_binary_with(builder, OP_MUL, lanes_digit(lanes, 1, span / run), run));
    for (int done = 0; done < rows->length; done += span) {
        Value *column = ir_binary_with(builder, OP_ADD, first, done);
        if (done + span == rows->length)
            column = ir_ternary(builder, OP_SELECT, ir_binary_with(builder, OP_LT, column, rows->length), column,
                                ir_binary_with(builder, OP_SUB, column, rows->length));
        const At at = at_plain(row, ir_binary(builder, OP_ADD, rows->piece.origin[1], column), run);
        store_run(lanes, store, &at, shared_read(lanes, place_in_rows(rows, held, column), type_vector(element, run)),
                  rows->piece.owns);
    }
}

/* The eight rows of which the lanes hold chunks at one repeat. */
static void store_eight_rows(const Rows *rows) {
    const Piece *piece = &rows->piece;
    Lanes *lanes = piece->lanes;
    Builder *builder = lanes->builder;
    const int count = rows->length / CHUNK_SPAN;
    Value *chunks = lanes_array(lanes, type_vector(piece->store->operands[STORE_VALUE]->type.element, 2), count);
    for (Loop each = {lanes, .count = count}; loop_next(&each);)
        array_set(lanes, chunks, each.index, chunk_of(piece, 0, each.index));
    for (Loop part = {lanes, CHUNK_SPAN / rows->at_once, .rolled = true, .rare = true}; loop_next(&part);) {
        meet_subgroup(lanes, false);
        Op *holds = ir_if(builder, ir_binary(builder, OP_EQ, part.index,
                                             lanes_digit(lanes, 4 * rows->at_once, CHUNK_SPAN / rows->at_once)));
        for (Loop each = {lanes, .count = count}; loop_next(&each);) {
            Value *column = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, each.index, CHUNK_SPAN),
                                      ir_binary_with(builder, OP_MUL, lanes_digit(lanes, 1, 4), 2));
            shared_write(lanes, place_in_rows(rows, lanes_digit(lanes, 4, rows->at_once), column),
                         array_get(lanes, chunks, each.index));
        }
        ir_end(builder, holds, 0, NULL);
        meet_subgroup(lanes, false);
        Value *first =
            ir_binary(builder, OP_ADD, piece->origin[0], ir_binary_with(builder, OP_MUL, part.index, rows->at_once));
        for (Loop each = {lanes, rows->at_once, .rolled = true}; loop_next(&each);)
            store_row(rows, each.index, ir_binary(builder, OP_ADD, first, each.index));
    }
}

/* Returns whether the store's rows are misaligned and of a length that suits. */
static bool store_whole_rows(Piece piece) {
    Lanes *lanes = piece.lanes;
    const AxisLayout *axes = piece.store->layout->axes;
    const int64_t run = piece.store->attributes[ACCESS_RUN];
    const int bytes = element_bytes(piece.strip.type.element);
    Rows rows = {piece, axes[1].repeats * CHUNK_SPAN, axes[1].repeats * CHUNK_SPAN * bytes, CHUNK_SPAN};
    if (is_box(piece.store) || run * bytes >= SWIZZLE_UNIT_BYTES || rows.row_bytes % WIDEST_SWIZZLE ||
        rows.length % (run * lanes->mapped->subgroup_size) || rows.row_bytes > STRIP_BYTES)
        return false;
    while ((int64_t)rows.at_once * rows.row_bytes > piece.store->attributes[STORE_STRIPS] * STRIP_BYTES)
        rows.at_once /= 2;
    rows.piece.repeats[1] = ir_i32(lanes->builder, 0);
    rows.piece.origin[1] = warp_start(lanes, &axes[1], rows.piece.repeats[1]);
    for (Loop each = {lanes, .count = axes[0].repeats}; loop_next(&each);) {
        rows.piece.repeats[0] = each.index;
        rows.piece.origin[0] = warp_start(lanes, &axes[0], each.index);
        store_eight_rows(&rows);
    }
    return true;
}

void lower_strip_store(Lanes *lanes, const Op *store) {
    Builder *builder = lanes->builder;
    const Layout *layout = store->layout;
    const Type type = strip_type(layout, store->operands[STORE_VALUE]->type.element);
    const Placement placement = placement_swizzled(type, 1);
    const int64_t strips = store->attributes[STORE_STRIPS];
    Piece piece = {lanes, store, {.type = type, .placement = &placement}, .owns = may_store(lanes, layout, &(At){0})};
    Value *own_strips = ir_offset(builder, placement_memory(lanes, &placement), lanes->subgroup, strips * STRIP_BYTES);
    if (lanes->stores_boxes)
        await_box_stores(lanes, 0);
    piece.memory = own_strips;
    if (store_whole_rows(piece))
        return;
    const int chunks = type.shape[1] / CHUNK_SPAN;
    const int across = layout->axes[1].repeats / chunks;
    for (Loop each = {lanes, .count = (int64_t)layout->axes[0].repeats / 2 * across}; loop_next(&each);) {
        piece.repeats[0] = ir_binary_with(builder, OP_MUL, ir_binary_with(builder, OP_DIV, each.index, across), 2);
        piece.repeats[1] = ir_binary_with(builder, OP_MUL, ir_binary_with(builder, OP_REM, each.index, across), chunks);
        for (int axis = 0; axis < 2; axis++)
            piece.origin[axis] = warp_start(lanes, &layout->axes[axis], piece.repeats[axis]);
        piece.memory = ir_offset(builder, own_strips, ir_binary_with(builder, OP_REM, each.index, strips), STRIP_BYTES);
        store_piece(&piece, each.index);
    }
}
