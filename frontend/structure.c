/* Takes variables apart into the values that control flow carries, and puts them together again. */
#include "frontend/control.h"

int structure_part_count(const Object *object) {
    if (object->kind == OBJECT_INSTANCE)
        return object->members->bindings.count;
    return object_is_sequence(object) ? object->items.count : 0;
}

Object **structure_part(const Object *object, int index) {
    return object->kind == OBJECT_INSTANCE ? &object->members->bindings.items[index].object
                                           : &object->items.items[index];
}

bool structure_matches(Evaluator *evaluator, Object *a, Object *b) {
    if (a == b || !a || !b)
        return a == b;
    if (a->kind == OBJECT_TENSOR && b->kind == OBJECT_TENSOR)
        return type_equal(a->value->type, b->value->type) && object_identical(a->dtype, b->dtype);
    const bool alike = a->kind == OBJECT_INSTANCE ? b->kind == OBJECT_INSTANCE && a->type == b->type
                                                  : object_is_sequence(a) && object_is_sequence(b);
    if (!alike)
        return object_identical(a, b);
    bool matches = structure_part_count(a) == structure_part_count(b);
    evaluator_descend(evaluator);
    for (int i = 0; matches && i < structure_part_count(a); i++)
        matches = structure_matches(evaluator, *structure_part(a, i), *structure_part(b, i));
    evaluator->depth--;
    return matches;
}

void structure_flatten(Evaluator *evaluator, const Object *object, Values *values) {
    if (!object)
        return;
    if (object->kind == OBJECT_TENSOR || object->kind == OBJECT_PARAMETER)
        VEC_PUSH(evaluator->context, values, object->value);
    evaluator_descend(evaluator);
    for (int i = 0; i < structure_part_count(object); i++)
        structure_flatten(evaluator, *structure_part(object, i), values);
    evaluator->depth--;
}

Object *structure_rebuild(Evaluator *evaluator, Object *object, Value *const **next) {
    if (object && (object->kind == OBJECT_TENSOR || object->kind == OBJECT_PARAMETER))
        return object_tensor(evaluator, *(*next)++, object->dtype);
    if (!object || !structure_part_count(object))
        return object;
    Object *copy;
    if (object->kind == OBJECT_INSTANCE) {
        copy = context_copy(evaluator->context, object, sizeof *object);
        copy->members = scope_copy(evaluator, object->members);
    } else {
        copy = object_sequence(evaluator, OBJECT_TUPLE, object->items.count, object->items.items);
    }
    for (int i = 0; i < structure_part_count(copy); i++)
        *structure_part(copy, i) = structure_rebuild(evaluator, *structure_part(copy, i), next);
    return copy;
}

Value *structure_filler(Builder *builder, Type type) {
    return ir_splat(builder, ir_constant(builder, type.element, 0), type);
}
