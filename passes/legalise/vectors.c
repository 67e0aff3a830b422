/* Takes vectors apart for a target whose threads compute on scalars.
 *
 * A vector becomes a list of its elements, or a list of the 32-bit words that hold them. Memory is moved as words, and
 * elements of 8 and 16 bits also stay in words in arrays and across regions. One form turns into the other only at an
 * operation that needs it, so that a read is not waited for before arithmetic uses it, and a copy never unpacks. */
#include "passes/legalise/internal.h"

#include <string.h>

enum { WORD_BYTES = 4, WORD_BITS = 32 };

typedef struct {
    Value **items;
    bool are_words;
} Parts;

typedef struct {
    Rewriter rewriter;
    const Target *target;
    Parts *parts;      /* of each old vector, by id */
    bool *accumulates; /* by id: an array that is the c of a crew's product, which keeps its items whole */
} Splitter;

static bool is_vector(Type type) {
    return type.rank == 1 && !type.items;
}

static int width_of(Type type) {
    return type.rank ? type.shape[0] : 1;
}

static int bytes_of(Type type) {
    return width_of(type) * element_bytes(type.element);
}

/* Whether arrays and regions hold the vector as words. */
static bool is_kept_packed(Type type) {
    return type.element != ELEMENT_I1 && element_bytes(type.element) < WORD_BYTES && bytes_of(type) % WORD_BYTES == 0;
}

static int kept_count(Type type) {
    return is_kept_packed(type) ? bytes_of(type) / WORD_BYTES : width_of(type);
}

static Type kept_type(Type type) {
    return type_scalar(is_kept_packed(type) ? ELEMENT_U32 : type.element);
}

static Value **new_list(const Builder *builder, int count) {
    return NEW_ARRAY(builder->context, Value *, count);
}

/* Packing and unpacking. Halves go through f16x2, which GPUs convert from and to in place. */

/* The bits of `count` consecutive elements as one unsigned integer. */
static Value *join_bits(Builder *builder, int count, Value **elements, Element result) {
    Value *joined = ir_integer(builder, result, 0);
    for (int i = 0; i < count; i++) {
        Value *bits = ir_cast(builder, bits_of(builder, elements[i]), result);
        const int shift = i * ir_elements[elements[i]->type.element].bits;
        joined = ir_binary(builder, OP_OR, joined, ir_binary_with(builder, OP_SHL, bits, shift));
    }
    return joined;
}

/* The element that starts `shift` bits up in an unsigned integer. */
static Value *bit_field(Builder *builder, Value *bits, Value *shift, Element element) {
    bits = ir_binary(builder, OP_SHR, bits, ir_cast(builder, shift, bits->type.element));
    return ir_bitcast(builder, ir_cast(builder, bits, unsigned_like(element)), element);
}

/* If the elements of a word are all rounded from f32 to bf16 or f8, the word as one conversion. Otherwise NULL. */
static Value *round_together(Builder *builder, int count, Value **elements) {
    Value *sources[WORD_BYTES];
    Element rounded = ELEMENT_COUNT;
    for (int i = 0; i < count; i++) {
        const Op *bitcast = ir_made_by(elements[i], OP_BITCAST);
        const Op *cast = ir_made_by(bitcast ? bitcast->operands[0] : elements[i], OP_CAST);
        if (!cast || cast->operands[0]->type.element != ELEMENT_F32 || (i && cast->results[0]->type.element != rounded))
            return NULL;
        rounded = cast->results[0]->type.element;
        sources[i] = cast->operands[0];
    }
    if (rounded != ELEMENT_BF16 && rounded != ELEMENT_F8E4 && rounded != ELEMENT_F8E5)
        return NULL;
    Value *together = ir_cast(builder, vector_of(builder, count, sources), rounded);
    return reinterpret(builder, together, type_scalar(ELEMENT_U32));
}

static Value *word_from_elements(Builder *builder, Value **elements, int word) {
    const Element element = elements[0]->type.element;
    if (element_bytes(element) > WORD_BYTES)
        return element_at(builder, reinterpret(builder, elements[word / 2], type_vector(ELEMENT_U32, 2)), word % 2);
    const int count = WORD_BYTES / element_bytes(element);
    elements += (ptrdiff_t)word * count;
    if (element == ELEMENT_F16 && !(ir_made_by(elements[0], OP_CONSTANT) && ir_made_by(elements[1], OP_CONSTANT)))
        return reinterpret(builder, vector_of(builder, 2, elements), type_scalar(ELEMENT_U32));
    Value *rounded = round_together(builder, count, elements);
    return rounded ? rounded : join_bits(builder, count, elements, ELEMENT_U32);
}

static Value *element_from_words(Builder *builder, Value **words, Element element, int index) {
    const int bits = ir_elements[element].bits;
    words += index * bits / WORD_BITS;
    if (bits > WORD_BITS)
        return reinterpret(builder, vector_of(builder, 2, words), type_scalar(element));
    if (element == ELEMENT_F16 && !ir_made_by(words[0], OP_CONSTANT))
        return element_at(builder, reinterpret(builder, words[0], type_vector(ELEMENT_F16, 2)), index % 2);
    return bit_field(builder, words[0], ir_i32(builder, index * bits % WORD_BITS), element);
}

static Parts parts_of(Splitter *splitter, Value *old) {
    if (is_vector(old->type))
        return splitter->parts[old->id];
    Value **scalar = new_list(&splitter->rewriter.builder, 1);
    *scalar = rewrite_get(&splitter->rewriter, old);
    return (Parts){scalar, false};
}

static Value *element_of(Builder *builder, Parts parts, Element element, int index) {
    return parts.are_words ? element_from_words(builder, parts.items, element, index) : parts.items[index];
}

/* An old scalar or vector in the wanted form, converted at the cursor if need be. */
static Value **in_form(Splitter *splitter, Value *old, bool as_words) {
    Builder *builder = &splitter->rewriter.builder;
    const Parts parts = parts_of(splitter, old);
    if (parts.are_words == as_words)
        return parts.items;
    const int count = as_words ? bytes_of(old->type) / WORD_BYTES : width_of(old->type);
    Value **items = new_list(builder, count);
    for (int i = 0; i < count; i++)
        items[i] = as_words ? word_from_elements(builder, parts.items, i)
                            : element_from_words(builder, parts.items, old->type.element, i);
    return items;
}

static Value **elements_of(Splitter *splitter, Value *old) {
    return in_form(splitter, old, false);
}

static void define(Splitter *splitter, const Value *old, Parts parts) {
    if (is_vector(old->type))
        splitter->parts[old->id] = parts;
    else
        rewrite_set(&splitter->rewriter, old, element_of(&splitter->rewriter.builder, parts, old->type.element, 0));
}

/* Arithmetic. Each function returns the parts of the operation's result. */

static Parts split_elementwise(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Type type = op->results[0]->type;
    Value **operands[3];
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = elements_of(splitter, op->operands[i]);
    Value **results = new_list(builder, width_of(type));
    for (int lane = 0; lane < width_of(type); lane++) {
        Value *scalars[3];
        for (int i = 0; i < op->operand_count; i++)
            scalars[i] = operands[i][lane];
        results[lane] =
            ir_value(builder, op->opcode, type_scalar(type.element), op->operand_count, scalars, op->attributes);
    }
    return (Parts){results, false};
}

static Parts split_arithmetic(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Type type = op->results[0]->type, pair = type_vector(type.element, 2);
    if (!works_on_pairs(splitter->target, op->opcode, type.element) || !is_kept_packed(type))
        return split_elementwise(splitter, op);
    Value **left = in_form(splitter, op->operands[0], true);
    Value **right = in_form(splitter, op->operands[1], true);
    Value **words = new_list(builder, kept_count(type));
    for (int i = 0; i < kept_count(type); i++) {
        Value *both =
            ir_binary(builder, op->opcode, reinterpret(builder, left[i], pair), reinterpret(builder, right[i], pair));
        words[i] = reinterpret(builder, both, type_scalar(ELEMENT_U32));
    }
    return (Parts){words, true};
}

/* From f8 to f16 the bytes go two at a time, if they are still in words. */
static Parts split_cast(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Type from = op->operands[0]->type;
    const Parts source = parts_of(splitter, op->operands[0]);
    if ((from.element != ELEMENT_F8E4 && from.element != ELEMENT_F8E5) || !source.are_words)
        return split_elementwise(splitter, op);
    Value **words = new_list(builder, width_of(from) / 2);
    for (int i = 0; i < width_of(from) / 2; i++) {
        Value *bytes = element_from_words(builder, source.items, ELEMENT_U16, i);
        Value *halves = ir_cast(builder, reinterpret(builder, bytes, type_vector(from.element, 2)), ELEMENT_F16);
        words[i] = reinterpret(builder, halves, type_scalar(ELEMENT_U32));
    }
    return (Parts){words, true};
}

static Parts split_select(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Type type = op->results[0]->type;
    Value *condition = ir_splat_of(op->operands[0]);
    const bool has_words =
        parts_of(splitter, op->operands[1]).are_words || parts_of(splitter, op->operands[2]).are_words;
    if (!condition || !has_words || !is_kept_packed(type))
        return split_elementwise(splitter, op);
    Value **if_true = in_form(splitter, op->operands[1], true);
    Value **if_false = in_form(splitter, op->operands[2], true);
    Value **words = new_list(builder, kept_count(type));
    for (int i = 0; i < kept_count(type); i++)
        words[i] = choose(builder, rewrite_get(&splitter->rewriter, condition), if_true[i], if_false[i]);
    return (Parts){words, true};
}

static Parts split_bitcast(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    Value *source = op->operands[0];
    const Type type = op->results[0]->type;
    if (width_of(source->type) == width_of(type) && !parts_of(splitter, source).are_words)
        return split_elementwise(splitter, op);
    if (bytes_of(type) % WORD_BYTES == 0)
        return (Parts){in_form(splitter, source, true), true};

    /* What fills no whole words is bytes on one side and pairs of them on the other. */
    Value **elements = elements_of(splitter, source);
    Value **results = new_list(builder, width_of(type));
    for (int i = 0; i < width_of(type); i++)
        results[i] =
            element_bytes(type.element) == 1
                ? bit_field(builder, bits_of(builder, elements[i / 2]), ir_i32(builder, i % 2 ? 8 : 0), type.element)
                : ir_bitcast(builder, join_bits(builder, 2, elements + (ptrdiff_t)2 * i, ELEMENT_U16), type.element);
    return (Parts){results, false};
}

static Parts split_source(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const int width = width_of(op->results[0]->type);
    Value **elements = new_list(builder, width);
    for (int i = 0; i < width; i++)
        elements[i] = op->opcode == OP_IOTA ? ir_i32(builder, i)
                                            : elements_of(splitter, op->operands[op->opcode == OP_VECTOR ? i : 0])[0];
    return (Parts){elements, false};
}

/* Indices. A run-time one picks among the parts that would be kept, and then shifts within a word. */

typedef struct {
    Value **items;
    int count;
    Value *item, *shift; /* which of them holds the element, and with words, where */
} Place;

static Place place_of(Splitter *splitter, Value *vector, Value *index) {
    Builder *builder = &splitter->rewriter.builder;
    const Type type = vector->type;
    if (!is_kept_packed(type) || !parts_of(splitter, vector).are_words)
        return (Place){elements_of(splitter, vector), width_of(type), index, NULL};
    Value *bit = ir_binary_with(builder, OP_MUL, bits_of(builder, index), ir_elements[type.element].bits);
    return (Place){in_form(splitter, vector, true), kept_count(type), ir_binary_with(builder, OP_DIV, bit, WORD_BITS),
                   ir_binary_with(builder, OP_AND, bit, WORD_BITS - 1)};
}

static Value *extract(Splitter *splitter, Value *vector, Value *index) {
    Builder *builder = &splitter->rewriter.builder;
    Scalar at;
    if (ir_constant_of(index, &at) && at < (Scalar)width_of(vector->type))
        return element_of(builder, parts_of(splitter, vector), vector->type.element, (int)at);
    const Place place = place_of(splitter, vector, index);
    Value *item = place.items[0];
    for (int i = 1; i < place.count; i++)
        item = choose(builder, ir_binary_with(builder, OP_EQ, place.item, i), place.items[i], item);
    return place.shift ? bit_field(builder, item, place.shift, vector->type.element) : item;
}

static Parts split_insert(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Place place = place_of(splitter, op->operands[0], rewrite_get(&splitter->rewriter, op->operands[1]));
    Value *scalar = rewrite_get(&splitter->rewriter, op->operands[2]);
    Value *others = NULL;
    if (place.shift) {
        Value *ones = ir_integer(builder, ELEMENT_U32, (1 << ir_elements[scalar->type.element].bits) - 1);
        others = ir_not(builder, ir_binary(builder, OP_SHL, ones, place.shift));
        scalar = ir_binary(builder, OP_SHL, join_bits(builder, 1, &scalar, ELEMENT_U32), place.shift);
    }
    Value **items = new_list(builder, place.count);
    for (int i = 0; i < place.count; i++) {
        Value *changed =
            others ? ir_binary(builder, OP_OR, ir_binary(builder, OP_AND, place.items[i], others), scalar) : scalar;
        items[i] = choose(builder, ir_binary_with(builder, OP_EQ, place.item, i), changed, place.items[i]);
    }
    return (Parts){items, place.shift != NULL};
}

/* Memory. */

/* The bytes that one access moves: a power of two of whole words where alignment allows, or else one element. */
static int access_bytes(const Target *target, const Op *op, Type type) {
    const int total = bytes_of(type);
    int bytes = MIN(total & -total, target->vector_bytes);
    if (target->aligned_vectors)
        bytes = (int)MIN(bytes, op->attributes[MEMORY_ALIGN]);
    return bytes >= WORD_BYTES ? MAX(bytes, element_bytes(type.element)) : element_bytes(type.element);
}

static Parts split_access(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const bool is_read = op->opcode == OP_READ;
    const Type type = is_read ? op->results[0]->type : op->operands[1]->type;
    const int bytes = access_bytes(splitter->target, op, type);
    const bool as_words = bytes > element_bytes(type.element);
    const int items_each = as_words ? bytes / WORD_BYTES : 1;
    const int count = bytes_of(type) / bytes;
    Value **items = is_read ? new_list(builder, count * items_each) : in_form(splitter, op->operands[1], as_words);
    Value *base = rewrite_get(&splitter->rewriter, op->operands[0]);
    for (int i = 0; i < count; i++) {
        Value **part = items + (ptrdiff_t)i * items_each;
        Value *pointer = ir_offset(builder, base, ir_i32(builder, i), bytes);
        Op *access = is_read ? ir_op(builder, OP_READ, OPERANDS(pointer))
                             : ir_op(builder, OP_WRITE, OPERANDS(pointer, vector_of(builder, items_each, part)));
        memcpy(access->attributes, op->attributes, sizeof op->attributes);
        access->attributes[MEMORY_ALIGN] = MIN(bytes, op->attributes[MEMORY_ALIGN]);
        if (!is_read)
            continue;
        Value *loaded = ir_result(builder, access, type_vector(as_words ? ELEMENT_U32 : type.element, items_each));
        for (int j = 0; j < items_each; j++)
            part[j] = element_at(builder, loaded, j);
    }
    return (Parts){items, as_words};
}

/* For an operation that takes and gives vectors of words. */
static Parts keep_whole(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    Value **operands = rewrite_operands(&splitter->rewriter, op);
    for (int i = 0; i < op->operand_count; i++) {
        const Type type = op->operands[i]->type;
        if (is_vector(type))
            operands[i] =
                vector_of(builder, kept_count(type), in_form(splitter, op->operands[i], is_kept_packed(type)));
    }
    Op *copy = ir_op(builder, op->opcode, op->operand_count, operands);
    memcpy(copy->attributes, op->attributes, sizeof op->attributes);
    if (!op->result_count)
        return (Parts){0};
    Value *result = ir_result(builder, copy, op->results[0]->type);
    Value **elements = new_list(builder, width_of(result->type));
    for (int i = 0; i < width_of(result->type); i++)
        elements[i] = element_at(builder, result, i);
    return (Parts){elements, false};
}

/* An array of vectors is one array of their kept parts. */
static Parts split_array_access(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Type type = op->operands[0]->type;
    const int count = kept_count(type);
    Value *array = rewrite_get(&splitter->rewriter, op->operands[0]);
    Value *first = ir_binary_with(builder, OP_MUL, rewrite_get(&splitter->rewriter, op->operands[1]), count);
    Value **items =
        op->opcode == OP_GET ? new_list(builder, count) : in_form(splitter, op->operands[2], is_kept_packed(type));
    for (int i = 0; i < count; i++) {
        Value *index = ir_binary_with(builder, OP_ADD, first, i);
        if (op->opcode == OP_GET)
            items[i] = ir_value(builder, OP_GET, kept_type(type), OPERANDS(array, index), NULL);
        else
            ir_op(builder, OP_SET, OPERANDS(array, index, items[i]));
    }
    return (Parts){items, is_kept_packed(type)};
}

static Value *split_array(Builder *builder, Type type) {
    Type flat = kept_type(type);
    flat.items = type.items * kept_count(type);
    return ir_value(builder, OP_ARRAY, flat, 0, NULL, NULL);
}

/* Regions. */

static Values kept_operands(Splitter *splitter, const Op *op) {
    Values all = {0};
    for (int i = 0; i < op->operand_count; i++) {
        Value *old = op->operands[i];
        const bool splits = is_vector(old->type);
        Value **items = in_form(splitter, old, splits && is_kept_packed(old->type));
        for (int j = 0; j < (splits ? kept_count(old->type) : 1); j++)
            VEC_PUSH(splitter->rewriter.builder.context, &all, items[j]);
    }
    return all;
}

/* Adds what stands for `old` to the region's parameters, or without a region to the operation's results. */
static void receive(Splitter *splitter, const Value *old, Op *op, Region *region) {
    Builder *builder = &splitter->rewriter.builder;
    const bool splits = is_vector(old->type);
    const int count = splits ? kept_count(old->type) : 1;
    const Type type = splits ? kept_type(old->type) : old->type;
    Value **items = new_list(builder, count);
    for (int i = 0; i < count; i++)
        items[i] =
            region ? ir_add_parameter(builder->context, builder->function, region, type) : ir_result(builder, op, type);
    define(splitter, old, (Parts){items, splits && is_kept_packed(old->type)});
}

static void split_control(Splitter *splitter, const Op *op) {
    Builder *builder = &splitter->rewriter.builder;
    const Values operands = kept_operands(splitter, op);
    Op *copy = ir_op(builder, op->opcode, operands.count, operands.items);
    memcpy(copy->attributes, op->attributes, sizeof op->attributes);
    for (int i = 0; i < op->region_count; i++) {
        const Region *old = op->regions[i];
        Region *region = ir_add_region(builder->context, copy);
        for (int j = 0; j < old->parameters.count; j++)
            receive(splitter, old->parameters.items[j], copy, region);
        ir_build_in(builder, region);
        rewrite_inline(&splitter->rewriter, old, NULL);
        const Values yielded = kept_operands(splitter, old->last);
        ir_yield(builder, yielded.count, yielded.items);
    }
    for (int i = 0; i < op->result_count; i++)
        receive(splitter, op->results[i], copy, NULL);
    ir_build_after(builder, copy);
}

static Parts split_to_parts(Splitter *splitter, const Op *op) {
    switch (op->opcode) {
    case OP_IOTA:
    case OP_BROADCAST:
    case OP_VECTOR: return split_source(splitter, op);
    case OP_SELECT: return split_select(splitter, op);
    case OP_BITCAST: return split_bitcast(splitter, op);
    case OP_INSERT: return split_insert(splitter, op);
    case OP_READ:
    case OP_WRITE: return split_access(splitter, op);
    case OP_GET:
    case OP_SET: return (splitter->accumulates[op->operands[0]->id] ? keep_whole : split_array_access)(splitter, op);
    case OP_CAST: return split_cast(splitter, op);
    default: return (ir_is_elementwise(op->opcode) ? split_arithmetic : keep_whole)(splitter, op);
    }
}

static bool touches_vectors(const Op *op) {
    bool found = op->result_count && op->results[0]->type.rank == 1;
    for (int i = 0; i < op->operand_count; i++)
        found |= op->operands[i]->type.rank == 1;
    return found;
}

static bool split(Rewriter *rewriter, Op *op) {
    Splitter *splitter = rewriter->data;
    Builder *builder = &rewriter->builder;
    if (op->region_count) {
        split_control(splitter, op);
    } else if (!touches_vectors(op) || (op->opcode == OP_ARRAY && splitter->accumulates[op->results[0]->id])) {
        return false;
    } else if (op->opcode == OP_ARRAY) {
        rewrite_set(rewriter, op->results[0], split_array(builder, op->results[0]->type));
    } else if (op->opcode == OP_EXTRACT) {
        rewrite_set(rewriter, op->results[0],
                    extract(splitter, op->operands[0], rewrite_get(rewriter, op->operands[1])));
    } else if (op->opcode == OP_FOLD) {
        Value *vector = op->operands[0];
        rewrite_set(
            rewriter, op->results[0],
            legalise_fold(builder, (Opcode)op->attributes[0], width_of(vector->type), elements_of(splitter, vector)));
    } else {
        const Parts parts = split_to_parts(splitter, op);
        if (op->result_count)
            define(splitter, op->results[0], parts);
    }
    return true;
}

static void find_accumulator(Op *op, void *accumulates) {
    if (op->opcode == OP_CREW_MULTIPLY)
        ((bool *)accumulates)[op->operands[PRODUCT_C]->id] = true;
}

Function *legalise_vectors(Context *context, Function *kernel, const Target *target) {
    Splitter splitter = {rewrite_function(context, kernel, false), target,
                         NEW_ARRAY(context, Parts, kernel->value_count), NEW_ARRAY(context, bool, kernel->value_count)};
    ir_walk(kernel->body, find_accumulator, splitter.accumulates);
    splitter.rewriter.hook = split;
    splitter.rewriter.data = &splitter;
    return rewrite_finish(&splitter.rewriter, kernel);
}
