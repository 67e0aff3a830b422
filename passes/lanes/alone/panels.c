/* Packs a dot's operands for a lone thread, converting and transposing them on the way.
 *
 * Neighbouring programs often share an operand. So the thread keeps what a loop has packed, under a tag of all the
 * scalars that went into it, and the next program uses it again if its tag is equal. Keeping takes more of the caches
 * than packing into one place does, so the thread does not keep what the next program has no use for, and stops when it
 * has kept something in vain, until a tag repeats. */
#include "passes/lanes/alone/panels.h"

#include "passes/common/liveness.h"
#include "passes/common/runs.h"

enum { KEPT_BYTES = 4 << 20, MOST_KEPT = 4, MOST_TAGS = 15, DEEPEST = 128, TAG_BYTES = 8, FEW_ELEMENTS = 4 };

/* What the thread's latest run of the loop did. */
typedef enum { LAST_NONE, LAST_DROPPED, LAST_KEPT, LAST_REUSED } Last;

/* Memory. */

static int64_t grow_memory(Lanes *lanes, int64_t bytes) {
    Function *function = lanes->builder->function;
    const int64_t offset = round_up(function->shared_bytes, CACHE_LINE_BYTES);
    function->shared_bytes = offset + bytes;
    if (function->shared_bytes > lanes->job->target->shared_bytes)
        context_fail(lanes->job->context, function->location,
                     "this kernel keeps more than 1 GiB of tiles alive at once; use smaller tiles");
    return offset;
}

static Value *memory_at(Builder *builder, int64_t offset_bytes) {
    Value *shared = ir_value(builder, OP_SHARED, type_scalar(ELEMENT_SPTR), 0, NULL, NULL);
    return ir_offset(builder, shared, ir_i32(builder, offset_bytes), 1);
}

Value *spare_memory(Lanes *lanes, int purpose, int64_t bytes) {
    Spare *spare = &lanes->alone->spares[purpose];
    if (spare->bytes < bytes)
        *spare = (Spare){grow_memory(lanes, bytes), bytes};
    return memory_at(lanes->builder, spare->offset_bytes);
}

/* An odd number of lines, so that rows fall in different sets of a cache. */
static int64_t pitch_for(int64_t bytes) {
    return (divide_up(bytes, CACHE_LINE_BYTES) | 1) * CACHE_LINE_BYTES;
}

static Value *read_words(Builder *builder, Value *address, Type type) {
    return ir_value(builder, OP_READ, type, OPERANDS(address), ATTRIBUTES(element_bytes(type.element)));
}

static void write_words(Builder *builder, Value *address, Value *words) {
    ir_op(builder, OP_WRITE, OPERANDS(address, words))->attributes[MEMORY_ALIGN] = element_bytes(words->type.element);
}

/* Keeping. */

typedef struct {
    const Panels *panels;
    Values scalars; /* from outside the loop */
    Map seen;
} Tag;

/* Returns whether the value is a function of the loop's index, of the tag, and of what the launch does not change. */
static bool add_to_tag(Tag *tag, Value *value, int depth) {
    const Lanes *lanes = tag->panels->lanes;
    const Region *body = tag->panels->loop->regions[0];
    const Op *op = value->op;
    if (map_find(&tag->seen, &value->id, sizeof value->id) || value == body->parameters.items[0] ||
        (op ? op->opcode == OP_CONSTANT : !value->region->owner))
        return true;
    *map_slot(lanes->job->context, &tag->seen, &value->id, sizeof value->id) = value;
    if (!value->type.rank && value->region != body) {
        VEC_PUSH(lanes->job->context, &tag->scalars, value);
        return tag->scalars.count <= MOST_TAGS;
    }
    if (!op || op->region_count || depth > DEEPEST)
        return false;
    bool fixed = op->opcode == OP_LOAD
                     ? !op->attributes[ACCESS_VOLATILE] && !is_overwritten(lanes, op)
                     : ir_ops[op->opcode].effect == EFFECT_PURE && op->opcode != OP_DOT && op->opcode != OP_PROGRAM_ID;
    for (int i = 0; fixed && i < op->operand_count; i++)
        fixed = add_to_tag(tag, op->operands[i], depth + 1);
    return fixed;
}

static bool add_bound_to_tag(Tag *tag, const Bound *bound) {
    const Values scalars = bound_scalars(tag->panels->lanes->job->context, bound);
    bool fixed = true;
    for (int i = 0; fixed && i < scalars.count; i++)
        fixed = add_to_tag(tag, scalars.items[i], 0);
    return fixed;
}

static bool find_tag(Tag *tag, int side) {
    const Panels *panels = tag->panels;
    const Demand *demand = &panels->lanes->alone->demands[panels->op->results[0]->id];
    return add_to_tag(tag, panels->op->operands[side], 0) && add_to_tag(tag, panels->loop->operands[0], 0) &&
           add_bound_to_tag(tag, demand->limits[side]) && add_bound_to_tag(tag, panels->zeros[DOT_A]) &&
           add_bound_to_tag(tag, panels->zeros[DOT_B]);
}

static void forget_at_first_program(Lanes *lanes, int64_t record) {
    Builder start = ir_builder(lanes->job->context, lanes->builder->function);
    start.location = lanes->builder->location;
    ir_build_before(&start, start.region->first);
    Op *first = ir_if(&start, ir_not(&start, ir_value(&start, OP_FOLLOWS, type_scalar(ELEMENT_I1), 0, NULL, NULL)));
    write_words(&start, memory_at(&start, record), ir_i32(&start, LAST_NONE));
    ir_end(&start, first, 0, NULL);
}

static Value *tag_bits(Builder *builder, Value *scalar) {
    if (element_is_float(scalar->type.element))
        scalar = ir_bitcast(builder, scalar, element_integer(ir_elements[scalar->type.element].bits, false));
    return ir_cast(builder, scalar, ELEMENT_U64);
}

/* Whether there is a next program along the first axis, and nothing shows that its tag will differ. */
static Value *tag_will_repeat(const Tag *tag) {
    Lanes *lanes = tag->panels->lanes;
    Builder *builder = lanes->builder;
    Moment next = {.lanes = lanes, .program = later_program(lanes, 1)};
    Value *same = ir_binary(builder, OP_NE, next.program, lanes_source(lanes, OP_PROGRAM_ID));
    for (int i = 0; i < tag->scalars.count; i++) {
        Value *later = tag->scalars.items[i];
        Value *now = rewrite_get(&lanes->scalars, later);
        if (scalar_at(&next, &later))
            same = ir_binary(builder, OP_AND, same,
                             ir_binary(builder, OP_EQ, tag_bits(builder, now), tag_bits(builder, later)));
    }
    return same;
}

/* Stores the tag, and returns whether it was there already. */
static Value *exchange_tag(const Tag *tag, int64_t record) {
    Lanes *lanes = tag->panels->lanes;
    Builder *builder = lanes->builder;
    Value *same = ir_bool(builder, true);
    for (int i = 0; i < tag->scalars.count; i++) {
        Value *scalar = tag_bits(builder, rewrite_get(&lanes->scalars, tag->scalars.items[i]));
        Value *address = memory_at(builder, record + (int64_t)(i + 1) * TAG_BYTES);
        same = ir_binary(builder, OP_AND, same,
                         ir_binary(builder, OP_EQ, read_words(builder, address, scalar->type), scalar));
        write_words(builder, address, scalar);
    }
    return same;
}

static void keep(Panels *panels, int side, const Tag *tag) {
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Packed *packed = &panels->packed[side];
    const int64_t places = KEPT_BYTES / packed->bytes;
    const int64_t record = grow_memory(lanes, (int64_t)(MOST_TAGS + 1) * TAG_BYTES);
    packed->start = memory_at(builder, grow_memory(lanes, places * packed->bytes));
    lanes->alone->kept_count++;
    forget_at_first_program(lanes, record);

    Value *last = read_words(builder, memory_at(builder, record), type_scalar(ELEMENT_I32));
    Value *is_first = ir_binary_with(builder, OP_EQ, last, LAST_NONE);
    Value *same = ir_ternary(builder, OP_SELECT, is_first, ir_bool(builder, false), exchange_tag(tag, record));
    Value *is_hopeful = ir_binary(builder, OP_OR, is_first, ir_binary_with(builder, OP_EQ, last, LAST_REUSED));
    Value *pays = ir_binary(builder, OP_OR, same, ir_binary(builder, OP_AND, is_hopeful, tag_will_repeat(tag)));
    Value *fits = ir_binary_with(builder, OP_LE, rewrite_get(&lanes->scalars, panels->loop->operands[0]),
                                 places * iterations_at_once(panels));
    packed->keeps = ir_binary(builder, OP_AND, fits, pays);
    packed->is_packed = ir_binary(builder, OP_AND, same, ir_binary_with(builder, OP_NE, last, LAST_DROPPED));
    last = ir_ternary(builder, OP_SELECT, packed->keeps, ir_i32(builder, LAST_KEPT), ir_i32(builder, LAST_DROPPED));
    write_words(builder, memory_at(builder, record),
                ir_ternary(builder, OP_SELECT, packed->is_packed, ir_i32(builder, LAST_REUSED), last));
}

static bool is_invariant(const Panels *panels, int side) {
    return panels->loop && !panels->gathers && panels->op->operands[side]->region != panels->op->parent;
}

void reserve_panels(Panels *panels, int side) {
    Lanes *lanes = panels->lanes;
    Packed *packed = &panels->packed[side];
    const int64_t row_bytes = (int64_t)panels->depth * element_bytes(panels->word);
    packed->pitch_bytes = pitch_for(side == DOT_A ? row_bytes : row_bytes * panels->columns);
    packed->bytes = packed->pitch_bytes * (side == DOT_A ? panels->sizes.m : panels->sizes.n / panels->columns);
    packed->is_packed = ir_bool(lanes->builder, false);
    Tag tag = {.panels = panels};
    if (is_invariant(panels, side)) {
        packed->start = memory_at(lanes->builder, grow_memory(lanes, packed->bytes));
        pack_panels(panels, side, packed->start, ir_i32(lanes->builder, 0), NULL);
        packed->is_packed = ir_bool(lanes->builder, true);
    } else if (panels->loop && lanes->job->options->level >= OPTIMISE_SCHEDULES &&
               lanes->alone->kept_count < MOST_KEPT && packed->bytes <= KEPT_BYTES && find_tag(&tag, side)) {
        keep(panels, side, &tag);
    } else {
        packed->start = panels->gathers ? memory_at(lanes->builder, grow_memory(lanes, packed->bytes))
                                        : spare_memory(lanes, side, packed->bytes);
    }
}

/* Packing. */

/* The axis along which the tile's elements lie next to each other in memory, or -1. */
static int source_order(const Value *tile, int *budget) {
    const Op *op = tile->op;
    if (!tile->type.rank || --*budget < 0)
        return -1;
    if (tile->home != HOME_COMPUTED)
        return layout_fast_axis(tile->layout);
    if (op->opcode == OP_LOAD)
        return op->attributes[ACCESS_RUN] ? (int)op->attributes[ACCESS_AXIS] : -1;
    int axis = -1;
    for (int i = 0; axis < 0 && i < op->operand_count && op->opcode != OP_RESHAPE; i++)
        if (ir_is_elementwise(op->opcode) ? op->operands[i]->type.element != ELEMENT_I1 : i == 0)
            axis = source_order(op->operands[i], budget);
    if (op->opcode != OP_BROADCAST || axis < 0)
        return axis;
    return type_count(op->operands[0]->type) == type_count(tile->type) ? (int)op->attributes[axis] : -1;
}

/* An operand as a matrix of words. Index ALONG_K counts steps, and ACROSS the rows of A or the columns of B. */
enum { ALONG_K, ACROSS };

typedef struct {
    const Panels *panels;
    int side;
    Value *start, *first;
    int extents[2];
    Value *limits[2];
    int order;    /* the index that the source's vectors lie along */
    Value *spare; /* NULL, or where the words wait to be transposed */
    int64_t spare_pitch_bytes;
} Packing;

static Value *packed_address(const Packing *packing, Value *const place[2]) {
    const Panels *panels = packing->panels;
    Builder *builder = panels->lanes->builder;
    const int64_t word_bytes = element_bytes(panels->word);
    const int64_t pitch = panels->packed[packing->side].pitch_bytes;
    const int columns = packing->side == DOT_A ? 1 : panels->columns;
    Value *step = ir_offset(builder, ir_offset(builder, packing->start, packing->first, word_bytes * columns),
                            place[ALONG_K], word_bytes * columns);
    Value *panel = ir_binary_with(builder, OP_SHR, place[ACROSS], trailing_zeros((uint64_t)columns));
    return ir_offset(builder, ir_offset(builder, step, panel, pitch),
                     ir_binary_with(builder, OP_AND, place[ACROSS], columns - 1), word_bytes);
}

static Value *spare_address(const Packing *packing, Value *const place[2]) {
    Builder *builder = packing->panels->lanes->builder;
    return ir_offset(builder, ir_offset(builder, packing->spare, place[1 - packing->order], packing->spare_pitch_bytes),
                     place[packing->order], element_bytes(packing->panels->word));
}

static Value *read_source(const Packing *packing, At at) {
    const Panels *panels = packing->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Value *tile = panels->op->operands[packing->side];
    if (panels->per_word == 1 || packing->order == ALONG_K) {
        Value *elements = ir_cast(builder, lanes_read(lanes, tile, &at), panels->element);
        return ir_value(builder, OP_BITCAST, type_vector(panels->word, at_width(&at) / panels->per_word), 1, &elements,
                        NULL);
    }
    const int bits = ir_elements[panels->element].bits;
    Coordinate *along = &at.axes[depth_axis(panels, packing->side)];
    Value *first = ir_binary_with(builder, OP_MUL, along->index, panels->per_word);
    Value *words = ir_integer(builder, panels->word, 0);
    for (int i = 0; i < panels->per_word; i++) {
        *along = (Coordinate){.index = ir_binary_with(builder, OP_ADD, first, i), .width = 1};
        Value *part = ir_cast(builder, lanes_read(lanes, tile, &at), panels->element);
        part = ir_cast(builder, ir_bitcast(builder, part, element_integer(bits, false)), panels->word);
        words = ir_binary(builder, OP_OR, words, ir_binary_with(builder, OP_SHL, part, (int64_t)i * bits));
    }
    return words;
}

static void copy_words(const Packing *packing) {
    const Panels *panels = packing->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const int side = packing->side;
    const int rows = panels->at.rank == 3;
    const int axes[] = {side == DOT_A ? rows + 1 : rows, side == DOT_A ? rows : rows + 1};
    /* The walk counts words along K, unless its vectors lie that way. */
    const int scale = packing->order == ALONG_K ? panels->per_word : 1;
    Type type = panels->op->operands[side]->type;
    type.shape[axes[ALONG_K]] = packing->extents[ALONG_K] * scale;
    const int fast = axes[packing->order];
    const int run = longest_run(lanes->job->target, type, fast);
    const Layout *layout = layout_blocked(lanes->job->context, lanes->mapped, type, fast, run);
    Walk walk = walk_over(lanes, layout, type, type.rank == 3 ? 0 : -1);
    walk.at = panels->at;
    walk.reads = &panels->op->operands[side];
    walk.read_count = 1;
    walk.limits[axes[ALONG_K]] = ir_binary_with(builder, OP_MUL, packing->limits[ALONG_K], scale);
    walk.limits[axes[ACROSS]] = packing->limits[ACROSS];
    while (walk_next(&walk)) {
        Value *const place[] = {
            ir_binary_with(builder, OP_SHR, walk.at.axes[axes[ALONG_K]].index, trailing_zeros((uint64_t)scale)),
            walk.at.axes[axes[ACROSS]].index};
        write_words(builder, (packing->spare ? spare_address : packed_address)(packing, place),
                    read_source(packing, walk.at));
    }
}

/* Each round exchanges one bit of a vector's number with that bit of an element's. The first interleaves groups of four
 * instead, which is one instruction everywhere, and leaves the two lowest bits of the vectors' numbers swapped. */
static void transpose(Lanes *lanes, Value **vectors, int count) {
    Builder *builder = lanes->builder;
    Value **elements = NEW_ARRAY(builder->context, Value *, count);
    const int bits = ir_elements[vectors[0]->type.element].bits;
    for (int bit = 1; bit < count; bit *= 2) {
        /* Changing the type in each round keeps the rounds from being folded into one wide shuffle. */
        const Element element = element_integer(bits, vectors[0]->type.element != element_integer(bits, true));
        for (int low = 0; low < count; low++) {
            if (low & bit)
                continue;
            Value *pair[] = {ir_bitcast(builder, vectors[low], element),
                             ir_bitcast(builder, vectors[low | bit], element)};
            for (int half = 0; half < 2; half++) {
                for (int i = 0; i < count; i++) {
                    const int place =
                        bit == 1 && count > 2 ? (i & ~3) | half << 1 | (i >> 1 & 1) : (i & ~bit) | half * bit;
                    elements[i] = lanes_extract(lanes, pair[(i & bit) != 0], ir_i32(builder, place));
                }
                vectors[low | half * bit] = lanes_join(lanes, count, elements);
            }
        }
    }
    for (int i = 1; i + 1 < count; i += 4) {
        Value *swapped = vectors[i];
        vectors[i] = vectors[i + 1];
        vectors[i + 1] = swapped;
    }
}

static void transpose_words(const Packing *packing) {
    const Panels *panels = packing->panels;
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    const int both = packing->extents[ALONG_K] | packing->extents[ACROSS] | panels->columns;
    const int count = MIN(both & -both, lanes->job->target->vector_bytes / MAX(element_bytes(panels->word), 4));
    const int order = packing->order;
    Op *loops[2];
    Value *corner[2];
    for (int turn = 0; turn < 2; turn++) {
        const int index = turn ? order : 1 - order;
        loops[turn] = ir_for(builder, lanes_divide_up(lanes, packing->limits[index], count), 0, NULL);
        corner[index] = ir_binary_with(builder, OP_MUL, loops[turn]->regions[0]->parameters.items[0], count);
    }
    Value **vectors = NEW_ARRAY(builder->context, Value *, count);
    Value *from = spare_address(packing, corner);
    for (int i = 0; i < count; i++)
        vectors[i] = read_words(builder, ir_offset(builder, from, ir_i32(builder, i), packing->spare_pitch_bytes),
                                type_vector(panels->word, count));
    transpose(lanes, vectors, count);
    Value *to = packed_address(packing, corner);
    const int64_t pitch = packing->side == DOT_A ? panels->packed[DOT_A].pitch_bytes
                                                 : (int64_t)panels->columns * element_bytes(panels->word);
    for (int i = 0; i < count; i++)
        write_words(builder, ir_offset(builder, to, ir_i32(builder, i), pitch), vectors[i]);
    ir_end(builder, loops[1], 0, NULL);
    ir_end(builder, loops[0], 0, NULL);
}

/* Gathered rows may each have only a few elements, as an image has few channels. Whole vectors of them would fill the
 * first cache with zeros. May open an `if` that copies such rows, and return it with the cursor in its second region.
 */
static Op *copy_few_words(Packing packing) {
    const Panels *panels = packing.panels;
    Builder *builder = panels->lanes->builder;
    const Op *load = load_converted_to(panels->op->operands[packing.side], (int[]){0, 1});
    const int few = FEW_ELEMENTS / panels->per_word;
    if (!panels->gathers || packing.order != ALONG_K || packing.spare || packing.extents[ALONG_K] <= few ||
        ir_made_by(packing.limits[ALONG_K], OP_CONSTANT) || !load ||
        affine_of(&panels->lanes->alone->affines, load->operands[LOAD_POINTER]).known || panels->sizes.k % FEW_ELEMENTS)
        return NULL;
    Op *branch = ir_if(builder, ir_binary_with(builder, OP_LE, packing.limits[ALONG_K], few));
    packing.extents[ALONG_K] = few;
    copy_words(&packing);
    ir_else(builder, branch, 0, NULL);
    return branch;
}

void pad_panels(const Panels *panels, Value *const starts[2], Value *first, Value *words) {
    Lanes *lanes = panels->lanes;
    Builder *builder = lanes->builder;
    Value *zero = ir_integer(builder, panels->word, 0);
    Value *mask = ir_binary(builder, OP_LT, ir_iota(builder, BLOCK_SIDE), words);
    Packing packing = {.panels = panels, DOT_A, starts[DOT_A], first};
    Op *rows = ir_for(builder, panels->needed[DOT_A], 0, NULL);
    Value *place[] = {ir_i32(builder, 0), rows->regions[0]->parameters.items[0]};
    ir_op(builder, OP_WRITE, OPERANDS(packed_address(&packing, place), ir_splat(builder, zero, mask->type), mask))
        ->attributes[MEMORY_ALIGN] = element_bytes(panels->word);
    ir_end(builder, rows, 0, NULL);

    packing = (Packing){.panels = panels, DOT_B, starts[DOT_B], first};
    Op *across = ir_for(builder, lanes_divide_up(lanes, panels->needed[DOT_B], panels->columns), 0, NULL);
    Op *along = ir_for(builder, words, 0, NULL);
    place[ALONG_K] = along->regions[0]->parameters.items[0];
    place[ACROSS] = ir_binary_with(builder, OP_MUL, across->regions[0]->parameters.items[0], panels->columns);
    write_words(builder, packed_address(&packing, place),
                ir_splat(builder, zero, type_vector(panels->word, panels->columns)));
    ir_end(builder, along, 0, NULL);
    ir_end(builder, across, 0, NULL);
}

void pack_panels(Panels *panels, int side, Value *start, Value *first, Value *words) {
    Lanes *lanes = panels->lanes;
    const int steps = (int)panels->sizes.k / panels->per_word;
    const int across = (int)(side == DOT_A ? panels->sizes.m : panels->sizes.n);
    Packing packing = {panels, side, start, first, {steps, across}, .order = side == DOT_A ? ALONG_K : ACROSS};
    packing.limits[ALONG_K] = words ? words : ir_i32(lanes->builder, steps);
    packing.limits[ACROSS] = words ? panels->needed[side] : ir_i32(lanes->builder, across);
    if (source_order(panels->op->operands[side], &(int){DEEPEST}) == panels->at.rank - 2) {
        packing.order = 1 - packing.order;
        packing.spare_pitch_bytes = pitch_for((int64_t)packing.extents[packing.order] * element_bytes(panels->word));
        packing.spare =
            spare_memory(lanes, SPARE_FOR_TRANSPOSING, packing.spare_pitch_bytes * packing.extents[1 - packing.order]);
    }
    Op *few = words ? copy_few_words(packing) : NULL;
    copy_words(&packing);
    if (few)
        ir_end(lanes->builder, few, 0, NULL);
    if (packing.spare)
        transpose_words(&packing);
}
