/* Keeps a computed f16 rounded. NVIDIA's Vulkan driver (580) drops a conversion from f32 to f16 and back, even with
 * NoContraction. So before such a value is widened its bits are mixed with a zero that only the launch knows. Halves
 * that come straight from memory, which are most of them, are found here and left alone. */
#include "codegen/spirv_internal.h"

typedef struct {
    bool *is_computed;
    bool has_changed;
} Search;

static void mark(Search *search, const Value *value) {
    search->has_changed |= !search->is_computed[value->id];
    search->is_computed[value->id] = true;
}

/* Carried values end every list that they are in, so they are counted from there. */
static void mark_carried(Search *search, const Op *owner, int from_end) {
    if (from_end > owner->result_count)
        return;
    mark(search, owner->results[owner->result_count - from_end]);
    for (int i = 0; i < owner->region_count && owner->opcode != OP_IF; i++) {
        const Values *parameters = &owner->regions[i]->parameters;
        mark(search, parameters->items[parameters->count - from_end]);
    }
}

static bool computes_half(const Op *op) {
    return ir_is_elementwise(op->opcode) && op->results[0]->type.element == ELEMENT_F16 && op->opcode != OP_BITCAST &&
           op->opcode != OP_SELECT;
}

static bool may_hold_half(Element element) {
    return element == ELEMENT_F16 || (element_is_integer(element) && element != ELEMENT_I1);
}

static void spread(Op *op, void *data) {
    Search *search = data;
    if (computes_half(op))
        mark(search, op->results[0]);
    for (int i = 0; i < op->operand_count; i++) {
        if (!search->is_computed[op->operands[i]->id])
            continue;
        if (op->opcode == OP_YIELD || op->region_count)
            mark_carried(search, op->region_count ? op : op->parent->owner, op->operand_count - i);
        else if (op->opcode == OP_SET)
            mark(search, op->operands[0]);
        else if (op->result_count && may_hold_half(op->results[0]->type.element))
            mark(search, op->results[0]);
    }
}

const bool *spirv_find_computed_halves(Context *context, Function *kernel) {
    Search search = {NEW_ARRAY(context, bool, kernel->value_count), true};
    while (search.has_changed) {
        search.has_changed = false;
        ir_walk(kernel->body, spread, &search);
    }
    return search.is_computed;
}

/* A grid's size is a positive i32. */
uint32_t spirv_hidden_zero(SpirvEmitter *emitter) {
    return spirv_scalar(emitter, SpvOpShiftRightLogical, ELEMENT_U32,
                        WORDS(emitter->grid[0], spirv_u32(&emitter->module, 31)));
}

uint32_t spirv_cast_source(SpirvEmitter *emitter, const Op *cast) {
    const Value *source = cast->operands[0];
    const uint32_t id = emitter->ids[source->id];
    if (!spirv_is_shader(emitter) || !type_equal(source->type, type_scalar(ELEMENT_F16)) ||
        !emitter->holds_computed_half[source->id])
        return id;
    const uint32_t zero = spirv_resize(emitter, spirv_hidden_zero(emitter), ELEMENT_U32, ELEMENT_U16);
    uint32_t bits = spirv_scalar(emitter, SpvOpBitcast, ELEMENT_U16, WORDS(id));
    bits = spirv_scalar(emitter, SpvOpBitwiseXor, ELEMENT_U16, WORDS(bits, zero));
    return spirv_scalar(emitter, SpvOpBitcast, ELEMENT_F16, WORDS(bits));
}
