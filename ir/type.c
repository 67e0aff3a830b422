#include "ir/type.h"

#include <assert.h>
#include <string.h>

const ElementInfo ir_elements[ELEMENT_COUNT] = {
#define X(name, text, class, bits, mantissa_bits) {text, class, bits, mantissa_bits},
    IR_ELEMENTS(X)
#undef X
};

Element element_integer(int bits, bool is_signed) {
    switch (bits) {
    case 1: return ELEMENT_I1;
    case 8: return is_signed ? ELEMENT_I8 : ELEMENT_U8;
    case 16: return is_signed ? ELEMENT_I16 : ELEMENT_U16;
    case 32: return is_signed ? ELEMENT_I32 : ELEMENT_U32;
    default: assert(bits == 64); return is_signed ? ELEMENT_I64 : ELEMENT_U64;
    }
}

Type type_scalar(Element element) {
    return (Type){.element = element};
}

Type type_vector(Element element, int width) {
    return width == 1 ? type_scalar(element) : (Type){.element = element, .rank = 1, .shape = {width}};
}

Type type_tile(Element element, int rank, const int32_t *shape) {
    assert(rank <= IR_MAX_RANK);
    Type type = {.element = element, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        type.shape[axis] = shape[axis];
    return type;
}

Type type_with_element(Type type, Element element) {
    type.element = element;
    return type;
}

Type type_without_axis(Type type, int axis) {
    type.rank--;
    for (int i = axis; i < type.rank; i++)
        type.shape[i] = type.shape[i + 1];
    type.shape[type.rank] = 0;
    return type;
}

int64_t type_count(Type type) {
    int64_t count = 1;
    for (int axis = 0; axis < type.rank; axis++)
        count *= type.shape[axis];
    return count;
}

bool type_equal(Type a, Type b) {
    return !memcmp(&a, &b, sizeof a);
}

bool type_same_shape(Type a, Type b) {
    return a.rank == b.rank && !memcmp(a.shape, b.shape, sizeof a.shape);
}
