/* A lone thread's dot, in the manner of a BLAS. A block of sums stays in registers while the thread runs along K, and
 * one panel of B stays in the first cache while the block moves down A.
 *
 * If a loop only adds to the sums, the operands of several iterations are gathered and multiplied at once, without the
 * steps at which masks make both zero. Rows and columns that nothing needs are left out: the last rows go to lower
 * blocks, and the last columns to blocks of one register's width. */
#include "passes/lanes/alone/panels.h"

#include "passes/common/runs.h"

enum {
    UNROLLED_STEPS = 4,
    TALLEST_BLOCK = 12,
    GATHERED_STEPS = 128, /* enough to hide a block's visit to its sums, and few enough for the second cache */
    UNIT_GATHERED_STEPS = 256,
};

typedef struct {
    Panels panels;
    int rows, tail_rows, tail_count; /* a column of blocks has some of the first height, and then these of the second */
    int narrow_rows, narrow_columns; /* of a block for the last columns; zero if there is none */
    Value *operands[2], *steps;      /* of the multiplication in hand */
    const Fetches *fetches;          /* may be NULL */
} Blocks;

/* Choices. */

static void choose_words(Panels *panels) {
    const Job *job = panels->lanes->job;
    const Value *result = panels->op->results[0];
    const Element a = panels->op->operands[DOT_A]->type.element;
    const Element b = panels->op->operands[DOT_B]->type.element;
    const DotSizes sizes = panels->sizes;
    const bool may_pack = job->options->level >= OPTIMISE_MATRIX_UNITS;
    const bool halves = may_pack && a == ELEMENT_BF16 && b == a && result->type.element == ELEMENT_F32;
    const bool bytes = may_pack && element_is_integer(a) && element_is_integer(b) && element_bytes(a) == 1 &&
                       element_bytes(b) == 1 && result->type.element == ELEMENT_I32;
    panels->on_unit = job->target->block_products && (halves || (bytes && a == ELEMENT_I8 && b == a)) &&
                      sizes.m % BLOCK_SIDE == 0 && sizes.n % BLOCK_SIDE == 0 && sizes.k % BLOCK_SIDE == 0 &&
                      result->placement->strides[result->type.rank - 1] == 1;
    const bool in_pairs = ((halves && job->target->bfloat_pairs) || (bytes && job->target->integer_pairs)) &&
                          sizes.k % 2 == 0 && panels->width * 4 >= job->target->vector_bytes;
    panels->element = panels->word = result->type.element;
    panels->per_word = 1;
    if (panels->on_unit || in_pairs) {
        panels->element = panels->on_unit || halves ? a : ELEMENT_I16;
        panels->word = ELEMENT_U32;
        panels->per_word = 4 / element_bytes(panels->element);
    }
    const int steps = (int)sizes.k / panels->per_word;
    panels->depth = panels->gathers ? MAX(steps, panels->on_unit ? UNIT_GATHERED_STEPS : GATHERED_STEPS) : steps;
    if (panels->on_unit)
        panels->depth = (int)round_up(panels->depth, BLOCK_SIDE);
}

static bool may_need_fewer_columns(const Panels *panels) {
    return panels->lanes->alone->demands[panels->op->results[0]->id].limits[panels->at.rank - 1] != NULL;
}

static void choose_block(Blocks *blocks) {
    Panels *panels = &blocks->panels;
    const Target *target = panels->lanes->job->target;
    const int m = (int)panels->sizes.m;
    if (panels->on_unit) {
        panels->columns = panels->width = MIN(panels->width, 2 * BLOCK_SIDE);
        blocks->rows = MIN(m, 2 * BLOCK_SIDE);
    } else {
        const int registers = target->thread_registers * 4 / target->vector_bytes;
        int across = MAX(panels->width * MAX(element_bytes(panels->word), 4) / target->vector_bytes, 1);
        const int vectors = across * 16 <= registers && panels->sizes.n / panels->width % 2 == 0 ? 2 : 1;
        across *= vectors;
        panels->columns = panels->width * vectors;
        /* Besides the sums there are a row of B, an element of A, and perhaps a product. */
        blocks->rows = MIN(MIN(MAX((registers - across - 2) / across, 1), TALLEST_BLOCK), m);
        if (across > 1 && m % (registers / 2) == 0 && may_need_fewer_columns(panels)) {
            blocks->narrow_rows = registers / 2;
            blocks->narrow_columns = panels->columns / across;
        }
    }
    /* A very low block waits for its own sums, so the remainder is spread over several that are only somewhat lower. */
    blocks->tail_rows = panels->on_unit ? BLOCK_SIDE : MAX(blocks->rows * 2 / 3, 1);
    for (int count = 0; count < blocks->rows && count * blocks->tail_rows <= m; count++) {
        blocks->tail_count = count;
        if ((m - count * blocks->tail_rows) % blocks->rows == 0)
            return;
    }
    blocks->tail_rows = m % blocks->rows;
    blocks->tail_count = 1;
}

static bool only_accumulates(const Panels *panels) {
    const Value *sums = panels->op->operands[DOT_C];
    const Value *result = panels->op->results[0];
    const Region *body = panels->op->parent;
    const int *uses = panels->lanes->alone->uses;
    return !sums->op && sums->region == body && body->last->operands[sums->index - 1] == result &&
           uses[sums->id] == 1 && uses[result->id] == 1 && sums->placement == result->placement;
}

/* Where along K the operand's mask makes it zero, or NULL. */
static const Bound *find_zeros(const Panels *panels, int side) {
    int axes[] = {depth_axis(panels, side), depth_axis(panels, side)};
    const Op *load = load_converted_to(panels->op->operands[side], axes);
    Scalar other;
    if (!load || !ir_constant_of(load->operands[LOAD_OTHER], &other) || other)
        return NULL;
    const MaskBounds found = mask_bounds(&panels->lanes->alone->affines, load->operands[LOAD_MASK]);
    for (int i = 0; i < found.bounds.count; i++)
        if (found.bounds.items[i].axis == axes[0])
            return &found.bounds.items[i];
    return NULL;
}

/* Multiplying. */

typedef struct {
    int rows, vectors;   /* of sums, each vector with so many... */
    int width;           /* ...columns */
    Value *row, *column; /* of its corner */
    Value *a, *b;        /* where its operands start */
    Value **sums;        /* row-major */
} Block;

static Value *multiply_add(const Panels *panels, Value *a, Value *b, Value *sum) {
    Builder *builder = panels->lanes->builder;
    if (panels->per_word == 1)
        return ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, b, a), sum);
    return ir_value(builder, OP_PAIR_MULTIPLY, sum->type, OPERANDS(ir_splat(builder, a, b->type), b, sum),
                    ATTRIBUTES(panels->element));
}

static void take_step(const Panels *panels, const Block *block, Value *a, Value *b, int step) {
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const int64_t word_bytes = element_bytes(panels->word);
    const int vectors = block->vectors;
    Value *row[2];
    for (int i = 0; i < vectors; i++) {
        Value *words = ir_i32(builder, (int64_t)step * panels->columns + (int64_t)i * block->width);
        row[i] = shared_read(lanes, ir_offset(builder, b, words, word_bytes), type_vector(panels->word, block->width));
    }
    for (int r = 0; r < block->rows; r++) {
        Value *offset = ir_i32(builder, r * panels->packed[DOT_A].pitch_bytes + step * word_bytes);
        Value *element = shared_read(lanes, ir_offset(builder, a, offset, 1), type_scalar(panels->word));
        for (int i = 0; i < vectors; i++)
            block->sums[r * vectors + i] = multiply_add(panels, element, row[i], block->sums[r * vectors + i]);
    }
}

static void run_along_k(const Blocks *blocks, const Block *block) {
    const Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const int64_t word_bytes = element_bytes(panels->word);
    const int64_t row_bytes = word_bytes * panels->columns;
    Loop pieces = {lanes, .rolled = true, .carried_count = block->rows * block->vectors, .carried = block->sums};
    Loop steps = pieces;
    const int at_once = block->vectors * block->width < panels->columns ? 1 : UNROLLED_STEPS;
    Value *unrolled = ir_binary_with(builder, OP_AND, blocks->steps, -at_once);
    loop_open(&pieces, lanes_divide_up(lanes, unrolled, PIECE_STEPS));
    take_fetching_turn(blocks->fetches);
    Value *left = ir_binary(builder, OP_SUB, unrolled, ir_binary_with(builder, OP_MUL, pieces.index, PIECE_STEPS));
    Value *a = ir_offset(builder, block->a, pieces.index, PIECE_STEPS * word_bytes);
    Value *b = ir_offset(builder, block->b, pieces.index, PIECE_STEPS * row_bytes);
    loop_open(&steps, lanes_divide_up(lanes, ir_binary_with(builder, OP_MIN, left, PIECE_STEPS), at_once));
    a = ir_offset(builder, a, steps.index, at_once * word_bytes);
    b = ir_offset(builder, b, steps.index, at_once * row_bytes);
    for (int step = 0; step < at_once; step++)
        take_step(panels, block, a, b, step);
    loop_close(&steps);
    loop_close(&pieces);
    if (at_once == 1)
        return;

    a = ir_offset(builder, block->a, unrolled, word_bytes);
    b = ir_offset(builder, block->b, unrolled, row_bytes);
    loop_open(&steps, ir_binary(builder, OP_SUB, blocks->steps, unrolled));
    take_step(panels, block, ir_offset(builder, a, steps.index, word_bytes),
              ir_offset(builder, b, steps.index, row_bytes), 0);
    loop_close(&steps);
}

static At place_of_sum(const Panels *panels, const Block *block, int number) {
    Builder *builder = panels->lanes->builder;
    const int vectors = block->vectors;
    At at = panels->at;
    at.axes[at.rank - 2] =
        (Coordinate){.index = ir_binary_with(builder, OP_ADD, block->row, number / vectors), .width = 1};
    at.axes[at.rank - 1] = (Coordinate){
        .index = ir_binary_with(builder, OP_ADD, block->column, (int64_t)(number % vectors) * block->width),
        .width = block->width};
    return at;
}

/* The sums start from zero and take C in at the end, so that no step waits for it. */
static void multiply_in_registers(const Blocks *blocks, Block *block) {
    const Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const Value *result = panels->op->results[0];
    const int count = block->rows * block->vectors;
    block->sums = NEW_ARRAY(builder->context, Value *, count);
    for (int i = 0; i < count; i++)
        block->sums[i] = ir_splat(builder, ir_integer(builder, result->type.element, 0),
                                  type_vector(result->type.element, block->width));
    for (int i = 0; i < count; i++) {
        const At at = place_of_sum(panels, block, i);
        for (int offset = 0; offset < block->width * element_bytes(result->type.element); offset += CACHE_LINE_BYTES)
            ir_op(builder, OP_PREFETCH,
                  OPERANDS(ir_offset(builder, shared_address(lanes, result, &at), ir_i32(builder, offset), 1)))
                ->attributes[PREFETCH_NEAR] = true;
    }
    run_along_k(blocks, block);
    for (int i = 0; i < count; i++) {
        const At at = place_of_sum(panels, block, i);
        Value *c = lanes_read(lanes, panels->op->operands[DOT_C], &at);
        lanes_write(lanes, result, &at, ir_binary(builder, OP_ADD, block->sums[i], c));
    }
}

static void multiply_on_unit(const Blocks *blocks, const Block *block) {
    const Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    const Value *result = panels->op->results[0];
    const At corner = place_of_sum(panels, block, 0);
    Value *c = panels->op->operands[DOT_C];
    for (Loop row = {lanes, c->placement == result->placement ? 0 : block->rows, .rolled = true};
         row.count && loop_next(&row);) {
        At at = corner;
        at.axes[at.rank - 2].index = ir_binary(lanes->builder, OP_ADD, block->row, row.index);
        lanes_write(lanes, result, &at, lanes_read(lanes, c, &at));
    }
    take_fetching_turn(blocks->fetches);
    Op *op = ir_op(lanes->builder, OP_BLOCK_MULTIPLY,
                   OPERANDS(block->a, block->b, shared_address(lanes, result, &corner), blocks->steps));
    op->attributes[BLOCK_ELEMENT] = panels->element;
    op->attributes[BLOCK_ROWS] = block->rows;
    op->attributes[BLOCK_COLUMNS] = panels->columns;
    op->attributes[BLOCK_A_PITCH] = panels->packed[DOT_A].pitch_bytes;
    op->attributes[BLOCK_C_PITCH] = (int64_t)result->placement->strides[result->type.rank - 2] * 4;
}

static void multiply_down(const Blocks *blocks, Block block, Value *first_row, Value *count) {
    const Panels *panels = &blocks->panels;
    Builder *builder = panels->lanes->builder;
    Op *down = ir_for(builder, count, 0, NULL);
    block.row = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, index_of(down), block.rows), first_row);
    block.a = ir_offset(builder, blocks->operands[DOT_A], block.row, panels->packed[DOT_A].pitch_bytes);
    if (panels->on_unit)
        multiply_on_unit(blocks, &block);
    else
        multiply_in_registers(blocks, &block);
    ir_end(builder, down, 0, NULL);
}

/* The unit takes its steps in groups. */
static void fill_last_group(Blocks *blocks) {
    const Panels *panels = &blocks->panels;
    Builder *builder = panels->lanes->builder;
    if (!panels->on_unit ||
        (!(panels->zeros[DOT_A] && panels->zeros[DOT_B]) && panels->sizes.k / panels->per_word % BLOCK_SIDE == 0))
        return;
    Value *missing = ir_binary_with(builder, OP_AND, ir_unary(builder, OP_NEG, blocks->steps), BLOCK_SIDE - 1);
    Op *branch = ir_if(builder, ir_binary_with(builder, OP_NE, missing, 0));
    pad_panels(panels, blocks->operands, blocks->steps, missing);
    ir_end(builder, branch, 0, NULL);
    blocks->steps = ir_binary(builder, OP_ADD, blocks->steps, missing);
}

static void multiply_panels(const Blocks *blocks, Value *panel_count) {
    const Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const int tail_rows = blocks->tail_count ? blocks->tail_rows : 0;
    Value *rows = panels->needed[DOT_A];
    Value *above = ir_binary_with(builder, OP_MAX, ir_binary_with(builder, OP_SUB, rows, tail_rows), 0);
    Value *count = ir_binary_with(builder, OP_MIN, lanes_divide_up(lanes, above, blocks->rows),
                                  (panels->sizes.m - (int64_t)blocks->tail_count * tail_rows) / blocks->rows);
    Value *done = ir_binary_with(builder, OP_MUL, count, blocks->rows);

    Op *across = ir_for(builder, panel_count, 0, NULL);
    Block block = {
        blocks->rows, panels->columns / panels->width, panels->width,
        .column = ir_binary_with(builder, OP_MUL, index_of(across), panels->columns),
        .b = ir_offset(builder, blocks->operands[DOT_B], index_of(across), panels->packed[DOT_B].pitch_bytes)};
    multiply_down(blocks, block, ir_i32(builder, 0), count);
    if (tail_rows) {
        block.rows = tail_rows;
        Value *left = ir_binary_with(builder, OP_MAX, ir_binary(builder, OP_SUB, rows, done), 0);
        multiply_down(blocks, block, done, lanes_divide_up(lanes, left, tail_rows));
    }
    ir_end(builder, across, 0, NULL);
}

/* Has narrow blocks take what is needed of a last panel, if that is less work. Returns how many panels remain. */
static Value *multiply_last_columns(const Blocks *blocks) {
    const Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Value *all = lanes_divide_up(lanes, panels->needed[DOT_B], panels->columns);
    if (!blocks->narrow_rows)
        return all;
    Value *last = ir_binary_with(builder, OP_SUB, all, 1);
    Value *first_column = ir_binary_with(builder, OP_MUL, last, panels->columns);
    Value *count =
        lanes_divide_up(lanes, ir_binary(builder, OP_SUB, panels->needed[DOT_B], first_column), blocks->narrow_columns);
    Value *down = lanes_divide_up(lanes, panels->needed[DOT_A], blocks->narrow_rows);
    Value *sums = ir_binary_with(builder, OP_MUL, ir_binary(builder, OP_MUL, count, down),
                                 (int64_t)blocks->narrow_rows * blocks->narrow_columns);
    Value *pays =
        ir_binary(builder, OP_LT, sums, ir_binary_with(builder, OP_MUL, panels->needed[DOT_A], panels->columns));

    Op *across = ir_for(builder, ir_ternary(builder, OP_SELECT, pays, count, ir_i32(builder, 0)), 0, NULL);
    Value *column = ir_binary_with(builder, OP_MUL, index_of(across), blocks->narrow_columns);
    Value *panel = ir_offset(builder, blocks->operands[DOT_B], last, panels->packed[DOT_B].pitch_bytes);
    const Block block = {blocks->narrow_rows, 1, blocks->narrow_columns,
                         .column = ir_binary(builder, OP_ADD, first_column, column),
                         .b = ir_offset(builder, panel, column, element_bytes(panels->word))};
    multiply_down(blocks, block, ir_i32(builder, 0), down);
    ir_end(builder, across, 0, NULL);
    return ir_ternary(builder, OP_SELECT, pays, last, all);
}

static void multiply(Blocks *blocks) {
    fill_last_group(blocks);
    multiply_panels(blocks, multiply_last_columns(blocks));
}

/* The steps of this iteration before both operands are zero. */
static Value *count_steps(const Panels *panels) {
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    if (!panels->zeros[DOT_A] || !panels->zeros[DOT_B])
        return ir_i32(builder, panels->sizes.k / panels->per_word);
    Value *k = ir_binary(builder, OP_MAX, lanes_limit(lanes, panels->zeros[DOT_A], panels->sizes.k),
                         lanes_limit(lanes, panels->zeros[DOT_B], panels->sizes.k));
    return lanes_divide_up(lanes, k, panels->per_word);
}

/* Packs this iteration's operands after the `filled` steps that wait already, in the place with this number. */
static void pack(Blocks *blocks, Value *place, Value *filled) {
    Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const Demand *demand = &lanes->alone->demands[panels->op->results[0]->id];
    Value *steps = count_steps(panels);
    for (int side = DOT_A; side <= DOT_B; side++) {
        const Packed *packed = &panels->packed[side];
        const int64_t extent = side == DOT_A ? panels->sizes.m : panels->sizes.n;
        Value *limit = lanes_limit(lanes, demand->limits[panels->at.rank - 2 + side], extent);
        panels->needed[side] = limit ? limit : ir_i32(builder, extent);
        Value *own = ir_i32(builder, 0);
        if (packed->keeps)
            own = ir_ternary(builder, OP_SELECT, packed->keeps, place, own);
        blocks->operands[side] = ir_offset(builder, packed->start, own, packed->bytes);
        Op *missing = ir_if(builder, ir_not(builder, packed->is_packed));
        pack_panels(panels, side, blocks->operands[side], filled, steps);
        ir_end(builder, missing, 0, NULL);
    }
    blocks->steps = ir_binary(builder, OP_ADD, filled, steps);
}

static void lower_in_loop(Blocks *blocks) {
    Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Region *body = builder->region;
    ir_build_before(builder, body->owner);
    reserve_panels(panels, DOT_A);
    reserve_panels(panels, DOT_B);
    Value *place = variable(lanes);
    Value *filled = variable(lanes);
    ir_build_in(builder, body);

    pack(blocks, value_of(lanes, place), panels->gathers ? value_of(lanes, filled) : ir_i32(builder, 0));
    assign(lanes, filled, blocks->steps);
    Value *is_last =
        ir_binary(builder, OP_EQ, ir_binary_with(builder, OP_ADD, index_of(body->owner), 1), body->owner->operands[0]);
    Value *room = ir_i32(builder, panels->depth - panels->sizes.k / panels->per_word);
    Value *is_due = ir_binary(builder, OP_OR, is_last, ir_binary(builder, OP_LT, room, blocks->steps));
    Op *due = ir_if(builder, panels->gathers ? is_due : ir_bool(builder, true));
    if (lanes->job->options->level >= OPTIMISE_SCHEDULES)
        blocks->fetches = plan_fetches(panels, blocks->rows, value_of(lanes, place), is_last);
    multiply(blocks);
    assign(lanes, filled, ir_i32(builder, 0));
    assign(lanes, place, ir_binary_with(builder, OP_ADD, value_of(lanes, place), 1));
    ir_end(builder, due, 0, NULL);
}

static void lower_by_itself(Blocks *blocks) {
    Panels *panels = &blocks->panels;
    Lanes *lanes = panels->lanes;
    reserve_panels(panels, DOT_A);
    reserve_panels(panels, DOT_B);
    for (Loop batch = {lanes, panels->sizes.batch, .rolled = true}; loop_next(&batch);) {
        if (panels->at.rank == 3)
            panels->at.axes[0] = (Coordinate){.index = batch.index, .width = 1};
        pack(blocks, NULL, ir_i32(lanes->builder, 0));
        multiply(blocks);
    }
}

void lower_lone_dot(Lanes *lanes, const Op *dot) {
    const Value *result = dot->results[0];
    const Op *owner = dot->parent->owner;
    const int rank = result->type.rank;
    Blocks blocks = {.panels = {lanes, dot, dot_sizes(dot),
                                .width = longest_run(lanes->job->target, result->type, rank - 1), .at.rank = rank}};
    Panels *panels = &blocks.panels;
    if (lanes->job->options->level >= OPTIMISE_VECTORS) {
        panels->loop = owner && owner->opcode == OP_FOR && rank == 2 ? owner : NULL;
        panels->gathers = panels->loop && only_accumulates(panels);
        for (int side = DOT_A; side <= DOT_B; side++)
            panels->zeros[side] = find_zeros(panels, side);
    }
    choose_words(panels);
    choose_block(&blocks);
    lanes_reserve(lanes, result);
    (panels->loop ? lower_in_loop : lower_by_itself)(&blocks);
}
