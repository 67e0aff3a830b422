/* Checks a function's structure: links, scopes, which types and operations its level allows, layouts and placements. */
#include "ir/verify.h"

#include "ir/print.h"
#include "ir/verify_internal.h"

enum { MAX_THREADS = 1 << 16, MAX_CLUSTER = 16 };

void verify_fail(const Verifier *verifier, const char *format, ...) {
    Context *context = verifier->context;
    va_list arguments;
    va_start(arguments, format);
    const char *message = context_vformat(context, format, arguments);
    va_end(arguments);

    Text text = {0};
    text_printf(context, &text, "invalid IR in %s after %s: %s", verifier->function->name, verifier->after_pass,
                message);
    const Op *op = verifier->op;
    if (op) {
        text_printf(context, &text, "\n  in: %s", ir_print_op(context, verifier->function, op));
        for (int i = 0; i < op->operand_count && op->operands[i]; i++)
            text_printf(context, &text, "%s%s", i ? ", " : "\n  of: ", ir_print_type(context, op->operands[i]->type));
    }
    context_fail(context, op ? op->location : verifier->function->location, "%s", text.bytes);
}

static void verify_type(const Verifier *verifier, Type type) {
    const Level level = verifier->function->level;
    REQUIRE(type.rank >= 0 && type.rank <= IR_MAX_RANK && type.items >= 0, "a type is malformed");
    int64_t count = 1;
    for (int axis = 0; axis < IR_MAX_RANK; axis++) {
        REQUIRE(axis < type.rank ? type.shape[axis] > 0 : type.shape[axis] == 0,
                "extents must be positive, and zero past the rank");
        count *= MAX(type.shape[axis], 1);
        REQUIRE(count <= INT32_MAX, "a tile has too many elements");
    }
    if (level == LEVEL_LANE) {
        REQUIRE(type.rank <= 2 && (type.rank == 2) == (type.matrix != MATRIX_NONE),
                "a lane's value is a scalar, a vector, or a matrix of rank 2 with a role");
        REQUIRE(type.rank != 1 || type.shape[0] > 1, "a vector has more than one element");
        REQUIRE(type.rank == 0 || ir_elements[type.element].class != CLASS_POINTER, "pointers are never vectors");
        return;
    }
    REQUIRE(type.matrix == MATRIX_NONE && !type.items && type.element != ELEMENT_SPTR,
            "matrices, arrays and sptr exist only at the lane level");
    if (level == LEVEL_HOST)
        REQUIRE(type.rank == 0 && (type.element == ELEMENT_I1 || type.element == ELEMENT_I64 ||
                                   type.element == ELEMENT_F64 || type.element == ELEMENT_PTR),
                "a host value is a scalar i1, i64, f64 or ptr");
}

/* Adds to *taken the bits of the lane or warp number that an axis's digit uses. */
static void take_bits(const Verifier *verifier, const char *what, int64_t count, int64_t stride, int64_t available,
                      int64_t *taken) {
    REQUIRE(is_power_of_two(count), "a layout's %s must be a power of two", what);
    if (count == 1)
        return;
    REQUIRE(is_power_of_two(stride), "the stride of a layout's %s must be a power of two", what);
    REQUIRE(count * stride <= available, "a layout needs more %s than there are", what);
    REQUIRE(!(*taken & (count - 1) * stride), "two axes of a layout use the same %s", what);
    *taken |= (count - 1) * stride;
}

static void verify_layout(const Verifier *verifier, const Layout *layout, Type type, bool of_matrices) {
    const Function *function = verifier->function;
    REQUIRE(function->level == LEVEL_MAPPED, "layouts exist only at the mapped level");
    REQUIRE(layout->rank == type.rank, "a layout's rank differs from its tile's");
    int64_t lanes = 0, warps = 0;
    int vector_axes = 0;
    for (int i = 0; i < layout->rank; i++) {
        const AxisLayout *axis = &layout->axes[i];
        take_bits(verifier, "lanes", axis->lanes, axis->lane_stride, function->subgroup_size, &lanes);
        take_bits(verifier, "warps", axis->warps, axis->warp_stride, function->threads / function->subgroup_size,
                  &warps);
        REQUIRE(is_power_of_two(axis->vector), "a layout's vector must be a power of two");
        vector_axes += axis->vector > 1;
        REQUIRE(axis->adjacent_bits >= 0 && axis->adjacent_bits < 31 && axis->repeats % (1 << axis->adjacent_bits) == 0,
                "a layout's adjacent repeats must divide its repeats");
        REQUIRE(axis->repeats >= divide_up(type.shape[i], (int64_t)axis->warps * axis->lanes * axis->vector),
                "a layout does not cover axis %d", i);
    }
    REQUIRE(vector_axes <= 1 || of_matrices, "a layout has vectors along two axes");
}

static void verify_placement(const Verifier *verifier, const Value *value) {
    const Placement *placement = value->placement;
    const bool is_strip = ir_made_by(value, OP_MOVE) && value->home != HOME_SHARED; /* a subgroup's, for matrices */
    REQUIRE(value->home == HOME_SHARED || value->home == HOME_FLIGHT || is_strip, "only a shared tile has a placement");
    const int bytes = element_bytes(value->type.element);
    REQUIRE(placement->offset_bytes >= 0 && placement->offset_bytes % bytes == 0,
            "a placement's offset must be a multiple of the element's size");
    int64_t last = 0;
    for (int axis = 0; axis < value->type.rank && !is_strip; axis++) {
        REQUIRE(placement->strides[axis] >= 0, "a placement's stride is negative");
        last += (int64_t)placement->strides[axis] * (value->type.shape[axis] - 1);
    }
    const int64_t size = placement->in_scratch ? verifier->function->scratch_bytes : verifier->function->shared_bytes;
    const int64_t slots = ir_made_by(value, OP_RING) ? (int32_t)value->op->attributes[0] : 1;
    REQUIRE(last < placement->bytes / bytes, "a tile is larger than its placement");
    REQUIRE(placement->offset_bytes + slots * placement->bytes <= size, "a placement ends past the block's %s memory",
            placement->in_scratch ? "scratch" : "shared");
}

static void verify_definition(Verifier *verifier, const Value *value, const Op *op, const Region *region, int index) {
    REQUIRE(value->id < verifier->function->value_count, "a value's id is past the function's count");
    REQUIRE(!verifier->defined[value->id], "two values have the id %u", value->id);
    verifier->defined[value->id] = value;
    REQUIRE(value->op == op && value->region == region && value->index == index,
            "a value does not point back to its definition");
    verify_type(verifier, value->type);
    REQUIRE(!value->type.items || (op && op->opcode == OP_ARRAY), "only `array` makes an array");
    REQUIRE((unsigned)value->home < HOME_COUNT, "a value's home is malformed");
    REQUIRE(value->home == HOME_COMPUTED || verifier->function->level == LEVEL_MAPPED,
            "homes exist only at the mapped level");
    if (value->type.rank && (value->home == HOME_REGISTERS || value->home == HOME_MATRICES))
        REQUIRE(value->layout, "a tile in %s needs a layout", ir_home_word(value->home));
    if (value->layout)
        verify_layout(verifier, value->layout, value->type, value->home == HOME_MATRICES);
    if (value->placement)
        verify_placement(verifier, value);
}

static void set_scope(Verifier *verifier, int count, Value *const *values, bool in_scope) {
    for (int i = 0; i < count; i++)
        verifier->in_scope[values[i]->id] = in_scope;
}

static bool takes_array(Opcode opcode, int index) {
    if (opcode == OP_PATCH_READ || opcode == OP_PATCH_WRITE)
        return index == PATCH_ARRAY;
    switch (opcode) {
    case OP_GET:
    case OP_SET: return index == 0;
    case OP_CREW_MULTIPLY: return index == PRODUCT_C || index == PRODUCT_A;
    default: return opcode == OP_CREW_FENCE || opcode == OP_CREW_WAIT;
    }
}

static void verify_operand(const Verifier *verifier, const Op *op, int index) {
    const Value *value = op->operands[index];
    REQUIRE(value, "operand %d is missing", index);
    REQUIRE(value->id < verifier->function->value_count && verifier->defined[value->id] == value &&
                verifier->in_scope[value->id],
            "operand %d is not in scope", index);
    if (value->type.items)
        REQUIRE(takes_array(op->opcode, index), "only `get`, `set` and the crew and patch operations use an array");
    if (ir_made_by(value, OP_RING))
        REQUIRE((op->opcode == OP_COPY_ASYNC || op->opcode == OP_AWAIT) && index == 1,
                "only `copy_async` and `await` use a ring");
    if (value->home == HOME_FLIGHT)
        REQUIRE((op->opcode == OP_AWAIT && index == 0) || op->opcode == OP_YIELD || op->opcode == OP_FOR ||
                    op->opcode == OP_WHILE,
                "a token may only be carried or awaited");
}

static void verify_count(const Verifier *verifier, const char *what, int count, int wanted) {
    REQUIRE(wanted == MANY || count == wanted, "it has %d %s and needs %d", count, what, wanted);
}

static void verify_region(Verifier *verifier, const Region *region, const Op *owner);

static void verify_op(Verifier *verifier, const Op *op) {
    const OpInfo *info = &ir_ops[op->opcode];
    const Region *region = op->parent;
    verifier->op = op;
    REQUIRE(info->levels & verifier->function->level, "`%s` does not exist at the %s level", info->name,
            ir_level_word(verifier->function->level));
    verify_count(verifier, "operands", op->operand_count, info->operands);
    verify_count(verifier, "results", op->result_count, info->results);
    verify_count(verifier, "regions", op->region_count, info->regions);
    REQUIRE((op->opcode == OP_YIELD) == !op->next, "a region ends with its one yield");
    if (region->owner && (region->owner->opcode == OP_REDUCE || region->owner->opcode == OP_SCAN))
        REQUIRE(info->effect == EFFECT_PURE || info->effect == EFFECT_REGIONS || op->opcode == OP_YIELD,
                "a combining region holds only pure operations");
    for (int i = 0; i < op->operand_count; i++)
        verify_operand(verifier, op, i);
    for (int i = 0; i < op->result_count; i++)
        verify_definition(verifier, op->results[i], op, region, i);
    for (int i = 0; i < op->region_count; i++)
        verify_region(verifier, op->regions[i], op);
    verify_rule(verifier, op);
    if (op->layout) {
        REQUIRE(op->operand_count, "an operation's layout is that of its first operand");
        verify_layout(verifier, op->layout, op->operands[0]->type, op->opcode == OP_STORE);
    }
    if (op->kernel)
        ir_verify(verifier->context, op->kernel, verifier->after_pass);
    set_scope(verifier, op->result_count, op->results, true);
}

static void verify_region(Verifier *verifier, const Region *region, const Op *owner) {
    REQUIRE(region->owner == owner, "a region does not point back to its owner");
    REQUIRE(!owner || region->depth == owner->parent->depth + 1, "a region's depth is wrong");
    REQUIRE(region->first, "a region ends with its one yield");
    for (int i = 0; i < region->parameters.count; i++)
        verify_definition(verifier, region->parameters.items[i], NULL, region, i);
    set_scope(verifier, region->parameters.count, region->parameters.items, true);
    const Op *previous = NULL;
    for (const Op *op = region->first; op; previous = op, op = op->next) {
        verifier->op = op;
        REQUIRE(op->parent == region && op->previous == previous && (op->next || region->last == op),
                "an operation is not linked into its region");
        verify_op(verifier, op);
    }
    set_scope(verifier, region->parameters.count, region->parameters.items, false);
    for (const Op *op = region->first; op; op = op->next)
        set_scope(verifier, op->result_count, op->results, false);
    verifier->op = owner;
}

static void verify_properties(const Verifier *verifier) {
    const Function *function = verifier->function;
    const Values *parameters = &function->body->parameters;
    REQUIRE(ir_level_word(function->level), "the function has no level");
    REQUIRE(function->level != LEVEL_HOST || !parameters->count, "a host function has no parameters");
    if (function->level & (LEVEL_MAPPED | LEVEL_LANE))
        REQUIRE(is_power_of_two(function->subgroup_size) && function->threads > 0 &&
                    function->threads / MAX(function->spread, 1) <= MAX_THREADS &&
                    function->threads % function->subgroup_size == 0,
                "the subgroup size must be a power of two that divides the threads");
    REQUIRE(function->shared_bytes >= 0 && function->scratch_bytes >= 0, "a memory's size is negative");
    REQUIRE(function->cluster >= 0 && function->cluster <= MAX_CLUSTER, "a cluster has at most %d blocks", MAX_CLUSTER);
    REQUIRE(function->resident_blocks >= 0, "the count of resident blocks is negative");
    const int first_late = parameters->count - function->late_constants.count;
    REQUIRE(first_late >= 0, "there are more late constants than parameters");
    for (int i = 0; i < parameters->count; i++) {
        const Type type = parameters->items[i]->type;
        REQUIRE(type.rank == 0 && type.element != ELEMENT_SPTR, "a kernel's parameters are scalars, and no sptr");
        REQUIRE(i < first_late || type.element == ELEMENT_I32, "a late constant is an i32");
    }
}

void ir_verify(Context *context, Function *function, const char *after_pass) {
    Verifier state = {.context = context,
                      .function = function,
                      .after_pass = after_pass,
                      .defined = NEW_ARRAY(context, const Value *, function->value_count),
                      .in_scope = NEW_ARRAY(context, bool, function->value_count)};
    Verifier *verifier = &state;
    verify_properties(verifier);
    verify_region(verifier, function->body, NULL);
    REQUIRE(!function->body->last->operand_count, "a function's body yields nothing");
}
