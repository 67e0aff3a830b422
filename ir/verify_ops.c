/* Each operation's own rule: how its operands, results, regions and attributes must agree. */
#include "ir/print.h"
#include "ir/scalar.h"
#include "ir/verify_internal.h"
#include "runtime/plan_fields.h"

static bool is_pointer(Element element) {
    return ir_elements[element].class == CLASS_POINTER;
}

static void expect_type(const Verifier *verifier, const char *what, int index, Type type, Type wanted) {
    REQUIRE(type_equal(type, wanted), "%s %d is %s and should be %s", what, index,
            ir_print_type(verifier->context, type), ir_print_type(verifier->context, wanted));
}

void expect_operand(const Verifier *verifier, const Op *op, int index, Type wanted) {
    REQUIRE(index < op->operand_count, "it has too few operands");
    expect_type(verifier, "operand", index, operand(op, index), wanted);
}

void expect_scalar(const Verifier *verifier, const Op *op, int index, Element element) {
    expect_operand(verifier, op, index, type_scalar(element));
}

void expect_result(const Verifier *verifier, const Op *op, Type wanted) {
    expect_type(verifier, "result", 0, result(op), wanted);
}

void expect_operand_count(const Verifier *verifier, const Op *op, int fewest, int most) {
    REQUIRE(op->operand_count >= fewest, "it has too few operands");
    REQUIRE(op->operand_count <= most, "it has too many operands");
}

static int expect_axis(const Verifier *verifier, int64_t axis, int rank) {
    REQUIRE(axis >= 0 && axis < rank, "axis %lld does not exist", (long long)axis);
    return (int)axis;
}

static void expect_memory_element(const Verifier *verifier, Element element) {
    REQUIRE(element != ELEMENT_I1 && !is_pointer(element), "memory holds no i1 or pointer");
}

static bool is_address_integer(Element element) {
    return element == ELEMENT_I64 || element == ELEMENT_U64;
}

static void verify_conversion(const Verifier *verifier, const Op *op) {
    const Type from = operand(op, 0), to = result(op);
    if (op->opcode == OP_CAST) {
        REQUIRE(type_same_shape(from, to), "a cast keeps the shape");
        if (from.element != to.element && (is_pointer(from.element) || is_pointer(to.element)))
            REQUIRE((from.element == ELEMENT_PTR && is_address_integer(to.element)) ||
                        (to.element == ELEMENT_PTR && is_address_integer(from.element)),
                    "a ptr converts only to and from 64-bit integers");
        return;
    }
    REQUIRE(type_count(from) * ir_elements[from.element].bits == type_count(to) * ir_elements[to.element].bits,
            "a bitcast keeps the width");
    REQUIRE(type_same_shape(from, to) || (verifier->function->level == LEVEL_LANE && !from.matrix && !to.matrix),
            "a bitcast keeps the shape");
}

static void verify_elementwise(const Verifier *verifier, const Op *op) {
    const Type type = result(op);
    const TypeRule rule = ir_ops[op->opcode].rule;
    switch (rule) {
    case RULE_COMPARE:
        expect_operand(verifier, op, 1, operand(op, 0));
        expect_result(verifier, op, type_with_element(operand(op, 0), ELEMENT_I1));
        return;
    case RULE_SELECT:
        expect_operand(verifier, op, 0, type_with_element(type, ELEMENT_I1));
        expect_operand(verifier, op, 1, type);
        expect_operand(verifier, op, 2, type);
        return;
    case RULE_CAST:
    case RULE_BITCAST: verify_conversion(verifier, op); return;
    case RULE_OFFSET:
        expect_operand(verifier, op, 0, type);
        REQUIRE(is_pointer(type.element), "only a pointer is offset");
        REQUIRE(element_is_integer(operand(op, 1).element) && type_same_shape(operand(op, 1), type),
                "the index is an integer of the pointer's shape");
        return;
    default: break;
    }
    for (int i = 0; i < op->operand_count; i++)
        expect_operand(verifier, op, i, type);
    REQUIRE(rule != RULE_INTEGER || element_is_integer(type.element), "it takes only integers");
    REQUIRE(rule != RULE_FLOAT || element_is_float(type.element), "it takes only floats");
    REQUIRE(!is_pointer(type.element) || op->opcode == OP_ASSUME || op->opcode == OP_MOVE || op->opcode == OP_SHUFFLE,
            "it takes no pointers");
}

static void verify_fold_opcode(const Verifier *verifier, const Op *op) {
    const int64_t opcode = op->attributes[0];
    const bool bitwise = opcode == OP_AND || opcode == OP_OR || opcode == OP_XOR;
    REQUIRE(opcode == OP_ADD || opcode == OP_MIN || opcode == OP_MAX ||
                (bitwise && element_is_integer(result(op).element)),
            "it folds with add, min or max, and integers also with and, or or xor");
}

static void verify_constant(const Verifier *verifier, const Op *op) {
    const Element element = result(op).element;
    const Scalar bits = (Scalar)op->attributes[0];
    const int width = ir_elements[element].bits;
    REQUIRE(result(op).rank == 0, "a constant is a scalar");
    REQUIRE(width == 64 ||
                (element_is_signed(element) ? scalar_from_integer(element, (int64_t)bits) == bits : !(bits >> width)),
            "a constant's bits are not extended as its type says");
}

static void verify_broadcast(const Verifier *verifier, const Op *op) {
    const Type from = operand(op, 0), to = result(op);
    REQUIRE(from.element == to.element, "a view keeps the element type");
    REQUIRE(verifier->function->level != LEVEL_LANE || from.rank == 0, "a lane broadcasts only scalars");
    unsigned taken = 0;
    for (int i = 0; i < from.rank; i++) {
        REQUIRE((op->attributes[i] == -1) == (from.shape[i] == 1), "an axis goes to -1 exactly when its extent is 1");
        if (from.shape[i] == 1)
            continue;
        const int axis = expect_axis(verifier, op->attributes[i], to.rank);
        REQUIRE(to.shape[axis] == from.shape[i], "axis %d changes its extent", i);
        REQUIRE(!(taken >> axis & 1), "two axes go to axis %d", axis);
        taken |= 1u << axis;
    }
}

/* A slice or a gather: its result differs from the tile only in the extent of the axis. */
static void verify_selection(const Verifier *verifier, const Op *op) {
    Type wanted = operand(op, 0);
    const int axis = expect_axis(verifier, op->attributes[0], wanted.rank);
    wanted.shape[axis] = result(op).shape[axis];
    expect_result(verifier, op, wanted);
    if (op->opcode == OP_GATHER) {
        expect_operand(verifier, op, 1, type_with_element(wanted, ELEMENT_I32));
        return;
    }
    expect_scalar(verifier, op, 1, ELEMENT_I32);
    REQUIRE(wanted.shape[axis] <= operand(op, 0).shape[axis], "a slice is longer than its tile");
}

static void verify_combining(const Verifier *verifier, const Op *op) {
    const Region *region = op->regions[0];
    const int count = op->operand_count;
    REQUIRE(count > 0 && op->result_count == count && region->parameters.count == 2 * count &&
                region->last->operand_count == count,
            "it needs a result, two parameters and a yielded value for each operand");
    Type shape = operand(op, 0);
    const int axis = expect_axis(verifier, op->attributes[REDUCE_AXIS], shape.rank);
    if (op->opcode == OP_REDUCE && op->attributes[REDUCE_PARTIAL]) {
        REQUIRE(op->layout, "a partial reduction needs a layout");
        shape.shape[axis] = axis_busy_warps(&op->layout->axes[axis], shape.shape[axis]);
    } else if (op->opcode == OP_REDUCE) {
        shape = type_without_axis(shape, axis);
    }
    for (int i = 0; i < count; i++) {
        const Element element = operand(op, i).element;
        expect_operand(verifier, op, i, type_with_element(operand(op, 0), element));
        expect_type(verifier, "result", i, op->results[i]->type, type_with_element(shape, element));
        expect_type(verifier, "parameter", i, region->parameters.items[i]->type, type_scalar(element));
        expect_type(verifier, "parameter", count + i, region->parameters.items[count + i]->type, type_scalar(element));
        expect_type(verifier, "yielded value", i, operand(region->last, i), type_scalar(element));
    }
}

static void verify_product(const Verifier *verifier, const Op *op) {
    const Type a = operand(op, 0), b = operand(op, 1), c = operand(op, 2);
    expect_result(verifier, op, c);
    REQUIRE((c.rank == 2 || c.rank == 3) && a.rank == c.rank && b.rank == c.rank, "its operands have rank 2 or 3");
    const int row = c.rank - 2, column = c.rank - 1;
    REQUIRE(a.shape[row] == c.shape[row] && a.shape[column] == b.shape[row] && b.shape[column] == c.shape[column] &&
                (c.rank == 2 || (a.shape[0] == c.shape[0] && b.shape[0] == c.shape[0])),
            "its operands' shapes do not multiply");
    for (int i = 0; i < 3; i++) {
        const Element element = operand(op, i).element;
        REQUIRE(!is_pointer(element) && element_is_float(element) == element_is_float(c.element),
                "its operands are all floats or all integers");
    }
    if (op->opcode == OP_MATRIX_MULTIPLY)
        REQUIRE(a.matrix == MATRIX_A && b.matrix == MATRIX_B && c.matrix == MATRIX_ACCUMULATOR,
                "its operands have the roles a, b and c");
}

static void verify_access(const Verifier *verifier, const Op *op) {
    const bool is_load = op->opcode == OP_LOAD;
    const bool is_box = op->operand_count == BOXED_OPERANDS;
    expect_operand_count(verifier, op, ACCESS_WHOLE, is_box ? BOXED_OPERANDS : ACCESS_WHOLE + 1);
    for (int i = ACCESS_START; is_box && i < BOXED_OPERANDS; i++)
        expect_scalar(verifier, op, i, i == ACCESS_START ? ELEMENT_PTR : i == ACCESS_PITCH ? ELEMENT_I64 : ELEMENT_I32);
    const Type type = is_load ? result(op) : operand(op, STORE_VALUE);
    expect_memory_element(verifier, type.element);
    expect_operand(verifier, op, LOAD_POINTER, type_with_element(type, ELEMENT_PTR));
    expect_operand(verifier, op, is_load ? LOAD_MASK : STORE_MASK, type_with_element(type, ELEMENT_I1));
    if (is_load)
        expect_operand(verifier, op, LOAD_OTHER, type);
    expect_axis(verifier, op->attributes[ACCESS_AXIS], MAX(type.rank, 1));
    if (op->operand_count == ACCESS_WHOLE) {
        REQUIRE(!op->attributes[ACCESS_RUN], "an access that is not raised has no run");
        return;
    }
    expect_operand(verifier, op, ACCESS_WHOLE, type_with_element(type, ELEMENT_I1));
    REQUIRE(op->attributes[ACCESS_RUN] > 0, "a raised access has a run");
    REQUIRE(!op->attributes[ACCESS_ALIGN] || is_power_of_two(op->attributes[ACCESS_ALIGN]),
            "an alignment is a power of two");
}

static void verify_atomic(const Verifier *verifier, const Op *op) {
    const int64_t kind = op->attributes[0];
    const Type type = result(op);
    const bool masked = op->opcode == OP_ATOMIC;
    REQUIRE(kind >= ATOMIC_ADD && kind <= ATOMIC_CAS, "the kind of atomic is malformed");
    REQUIRE(!element_is_float(type.element) || kind == ATOMIC_ADD || kind >= ATOMIC_EXCHANGE,
            "on floats there are only add, exchange and cas");
    REQUIRE(masked || type.rank == 0 ||
                (kind == ATOMIC_ADD && type_equal(type, type_vector(ELEMENT_F32, UPDATED_FLOATS))),
            "an update is of a scalar, or adds four f32");
    const int count = 2 + masked + (kind == ATOMIC_CAS);
    expect_operand_count(verifier, op, count, count);
    expect_memory_element(verifier, type.element);
    expect_operand(verifier, op, STORE_POINTER,
                   masked ? type_with_element(type, ELEMENT_PTR) : type_scalar(ELEMENT_PTR));
    expect_operand(verifier, op, STORE_VALUE, type);
    if (masked)
        expect_operand(verifier, op, STORE_MASK, type_with_element(type, ELEMENT_I1));
    if (kind == ATOMIC_CAS)
        expect_operand(verifier, op, count - 1, type);
}

/* The values from `first` on are as many as the operation's results, and of their types. */
static void expect_like_results(const Verifier *verifier, const Op *op, const char *what, int count,
                                Value *const *values, int first) {
    REQUIRE(count == first + op->result_count, "it has %d of %s and needs %d", count, what, first + op->result_count);
    for (int i = first; i < count; i++) {
        const Value *wanted = op->results[i - first];
        expect_type(verifier, what, i, values[i]->type, wanted->type);
        REQUIRE((values[i]->home == HOME_FLIGHT) == (wanted->home == HOME_FLIGHT), "a token is carried as a token");
    }
}

static void expect_yield(const Verifier *verifier, const Op *op, const Region *region) {
    expect_like_results(verifier, op, "yielded value", region->last->operand_count, region->last->operands, 0);
}

static void verify_loop(const Verifier *verifier, const Op *op) {
    const int first = op->opcode == OP_FOR;
    expect_like_results(verifier, op, "operand", op->operand_count, op->operands, first);
    for (int i = 0; i < op->region_count; i++) {
        const Values *parameters = &op->regions[i]->parameters;
        expect_like_results(verifier, op, "parameter", parameters->count, parameters->items, first);
    }
    expect_yield(verifier, op, op->regions[op->region_count - 1]);
    if (op->opcode == OP_FOR) {
        expect_scalar(verifier, op, 0, operand(op, 0).element == ELEMENT_I64 ? ELEMENT_I64 : ELEMENT_I32);
        expect_type(verifier, "parameter", 0, op->regions[0]->parameters.items[0]->type, operand(op, 0));
    } else {
        const Op *test = op->regions[0]->last;
        REQUIRE(test->operand_count == 1 && type_equal(operand(test, 0), type_scalar(ELEMENT_I1)),
                "its first region yields one i1");
    }
}

static void verify_branches(const Verifier *verifier, const Op *op) {
    for (int i = 0; i < op->operand_count; i++)
        expect_scalar(verifier, op, i, op->opcode == OP_IF ? ELEMENT_I1 : ELEMENT_I64);
    REQUIRE(op->region_count > 0, "it needs a region");
    for (int i = 0; i < op->region_count; i++) {
        REQUIRE(!op->regions[i]->parameters.count, "its regions have no parameters");
        expect_yield(verifier, op, op->regions[i]);
    }
}

static void verify_ring_use(const Verifier *verifier, const Op *op) {
    REQUIRE(ir_made_by(op->operands[1], OP_RING), "operand 1 is a ring");
    expect_operand(verifier, op, 0, operand(op, 1));
    expect_scalar(verifier, op, 2, ELEMENT_I32);
    expect_result(verifier, op, operand(op, 1));
    const Value *token = op->opcode == OP_AWAIT ? op->operands[0] : op->results[0];
    REQUIRE(token->home == HOME_FLIGHT, "a token's home is flight");
    REQUIRE(op->attributes[0] >= 0, "`pending` is negative");
}

static void verify_channel_use(const Verifier *verifier, const Op *op) {
    REQUIRE(op->operand_count > 1 && ir_made_by(op->operands[0], OP_CHANNEL), "it takes a channel and more");
    if (op->opcode == OP_RELEASE)
        expect_scalar(verifier, op, 1, ELEMENT_I1);
    else
        expect_like_results(verifier, op, "operand", op->operand_count, op->operands, 1);
}

static void verify_vector_op(const Verifier *verifier, const Op *op) {
    const Type vector = op->opcode == OP_VECTOR ? result(op) : operand(op, 0);
    REQUIRE(vector.rank == 1, "it works on a vector");
    if (op->opcode == OP_VECTOR) {
        expect_operand_count(verifier, op, vector.shape[0], vector.shape[0]);
        for (int i = 0; i < op->operand_count; i++)
            expect_scalar(verifier, op, i, vector.element);
        return;
    }
    expect_result(verifier, op, op->opcode == OP_INSERT ? vector : type_scalar(vector.element));
    if (op->opcode == OP_FOLD)
        verify_fold_opcode(verifier, op);
    else
        expect_scalar(verifier, op, 1, ELEMENT_I32);
    if (op->opcode == OP_INSERT)
        expect_scalar(verifier, op, 2, vector.element);
}

static void verify_array_use(const Verifier *verifier, const Op *op) {
    Type item = operand(op, 0);
    REQUIRE(item.items, "operand 0 is an array");
    item.items = 0;
    expect_scalar(verifier, op, 1, ELEMENT_I32);
    if (op->opcode == OP_GET)
        expect_result(verifier, op, item);
    else
        expect_operand(verifier, op, 2, item);
}

static void verify_lane_access(const Verifier *verifier, const Op *op) {
    enum { MATRIX_ALIGN = 16 };
    const int unmasked = op->result_count ? 1 : 2;
    REQUIRE(op->operand_count == unmasked || op->operand_count == unmasked + 1, "it has the wrong number of operands");
    const Type type = op->result_count ? result(op) : operand(op, 1);
    if (op->operand_count > unmasked) {
        REQUIRE(type.rank == 1, "only a vector has a mask");
        expect_operand(verifier, op, unmasked, type_with_element(type, ELEMENT_I1));
    }
    REQUIRE(is_pointer(operand(op, 0).element), "operand 0 is a pointer");
    expect_memory_element(verifier, type.element);
    if (op->opcode == OP_READ || op->opcode == OP_WRITE) {
        REQUIRE(!type.matrix, "it moves a scalar or a vector");
        REQUIRE(is_power_of_two(op->attributes[MEMORY_ALIGN]), "an alignment is a power of two");
    } else {
        REQUIRE(type.matrix, "it moves a matrix");
        REQUIRE(op->attributes[0] >= 0 && op->attributes[0] % MATRIX_ALIGN == 0, "a pitch is a multiple of 16");
    }
}

static void verify_argument(const Verifier *verifier, const Op *op) {
    const int64_t field = op->attributes[1];
    REQUIRE(op->attributes[0] >= 0 && op->attributes[2] >= 0 && field >= FIELD_KIND && field <= FIELD_DATA,
            "an attribute is out of range");
    REQUIRE(field != FIELD_STRING || op->text, "it needs a text");
    expect_result(verifier, op,
                  type_scalar(field == FIELD_FLOAT    ? ELEMENT_F64
                              : field == FIELD_STRING ? ELEMENT_I1
                              : field == FIELD_DATA   ? ELEMENT_PTR
                                                      : ELEMENT_I64));
}

static void verify_launch(const Verifier *verifier, const Op *op) {
    for (int axis = 0; axis < GRID_AXES; axis++)
        expect_scalar(verifier, op, axis, ELEMENT_I64);
    if (op->opcode == OP_DISPATCH)
        return;
    REQUIRE(op->kernel && op->kernel->level & LEVEL_KERNEL, "it needs a kernel");
    const int count = GRID_AXES + op->kernel->body->parameters.count;
    expect_operand_count(verifier, op, count, count);
}

void verify_rule(const Verifier *verifier, const Op *op) {
    const int subgroup_size = verifier->function->subgroup_size;
    if (ir_is_elementwise(op->opcode))
        verify_elementwise(verifier, op);
    switch (op->opcode) {
    case OP_SCALE:
    case OP_EXP2: REQUIRE(result(op).element == ELEMENT_F32, "it takes only f32"); break;
    case OP_ASSUME:
        REQUIRE(result(op).rank == 0 && !element_is_float(result(op).element) && op->attributes[0] > 0,
                "it says that a scalar integer or pointer is a multiple of a positive number");
        break;
    case OP_CONSTANT: verify_constant(verifier, op); break;
    case OP_IOTA: REQUIRE(result(op).rank == 1 && result(op).element == ELEMENT_I32, "it makes i32 of rank 1"); break;
    case OP_PROGRAM_ID:
    case OP_PROGRAM_COUNT:
        REQUIRE(op->opcode == OP_PROGRAM_COUNT || !verifier->function->persistent,
                "a persistent function has no `program_id`");
        expect_axis(verifier, op->attributes[0], GRID_AXES);
        expect_result(verifier, op, type_scalar(ELEMENT_I32));
        break;
    case OP_BLOCK_ID:
    case OP_BLOCK_COUNT:
    case OP_BLOCK_RANK:
        REQUIRE(op->opcode == OP_BLOCK_RANK || verifier->function->persistent, "it needs a persistent function");
        expect_result(verifier, op, type_scalar(ELEMENT_I32));
        break;
    case OP_BROADCAST: verify_broadcast(verifier, op); break;
    case OP_RESHAPE:
        REQUIRE(operand(op, 0).element == result(op).element, "a view keeps the element type");
        REQUIRE(type_count(operand(op, 0)) == type_count(result(op)), "a reshape keeps the number of elements");
        break;
    case OP_SLICE:
    case OP_GATHER: verify_selection(verifier, op); break;
    case OP_REDUCE:
    case OP_SCAN: verify_combining(verifier, op); break;
    case OP_DOT:
    case OP_MATRIX_MULTIPLY: verify_product(verifier, op); break;
    case OP_LOAD:
    case OP_STORE: verify_access(verifier, op); break;
    case OP_PRINT: expect_operand_count(verifier, op, 1, 2); /* fall through */
    case OP_CHECK: REQUIRE(operand(op, 0).element == ELEMENT_I1 && op->text, "it needs an i1 and a text"); break;
    case OP_ATOMIC:
    case OP_UPDATE: verify_atomic(verifier, op); break;
    case OP_FOR:
    case OP_WHILE: verify_loop(verifier, op); break;
    case OP_IF:
    case OP_CHOICE: verify_branches(verifier, op); break;
    case OP_RING: REQUIRE(op->attributes[0] > 0 && op->attributes[0] <= INT16_MAX, "a ring has slots"); break;
    case OP_COPY_ASYNC:
    case OP_AWAIT: verify_ring_use(verifier, op); break;
    case OP_CHANNEL: expect_result(verifier, op, type_scalar(ELEMENT_I32)); break;
    case OP_RECEIVE:
    case OP_RELEASE: verify_channel_use(verifier, op); break;
    case OP_ELECT: expect_result(verifier, op, type_scalar(ELEMENT_I1)); break;
    case OP_SUBGROUP:
    case OP_THREAD: expect_result(verifier, op, type_scalar(ELEMENT_I32)); break;
    case OP_SHARED: expect_result(verifier, op, type_scalar(ELEMENT_SPTR)); break;
    case OP_SCRATCH: expect_result(verifier, op, type_scalar(ELEMENT_PTR)); break;
    case OP_VECTOR:
    case OP_EXTRACT:
    case OP_INSERT:
    case OP_FOLD: verify_vector_op(verifier, op); break;
    case OP_ARRAY: REQUIRE(result(op).items && !op->parent->owner, "it makes an array, in the outermost region"); break;
    case OP_GET:
    case OP_SET: verify_array_use(verifier, op); break;
    case OP_READ:
    case OP_WRITE:
    case OP_MATRIX_READ:
    case OP_MATRIX_WRITE: verify_lane_access(verifier, op); break;
    case OP_SHUFFLE:
        REQUIRE(!result(op).matrix, "it moves a scalar or a vector");
        REQUIRE(op->attributes[0] >= 0 && op->attributes[0] < subgroup_size, "it reaches outside the subgroup");
        break;
    case OP_LANE_FOLD:
        REQUIRE(result(op).rank == 0, "it folds scalars");
        verify_fold_opcode(verifier, op);
        REQUIRE(is_power_of_two(op->attributes[1]) && op->attributes[1] <= subgroup_size,
                "its lanes are a power of two within the subgroup");
        break;
    case OP_COPY_START:
        expect_scalar(verifier, op, 0, ELEMENT_SPTR);
        expect_scalar(verifier, op, 1, ELEMENT_PTR);
        expect_scalar(verifier, op, 2, ELEMENT_I1);
        REQUIRE(is_power_of_two(op->attributes[0]), "its size is a power of two");
        break;
    case OP_BOX_WAIT:
    case OP_COPY_WAIT: REQUIRE(op->attributes[0] >= 0, "`pending` is negative"); break;
    case OP_ARGUMENT: verify_argument(verifier, op); break;
    case OP_LOOKUP:
    case OP_CORES: expect_result(verifier, op, type_scalar(ELEMENT_I64)); break;
    case OP_FRUGAL: expect_result(verifier, op, type_scalar(ELEMENT_I1)); break;
    case OP_LIBM: expect_operand_count(verifier, op, 1 + (op->attributes[0] == LIBM_POW), 2); break;
    case OP_OVERLAP:
        expect_scalar(verifier, op, 0, ELEMENT_PTR);
        expect_scalar(verifier, op, 1, ELEMENT_PTR);
        expect_result(verifier, op, type_scalar(ELEMENT_I1));
        break;
    case OP_ROOM:
        expect_scalar(verifier, op, 0, ELEMENT_PTR);
        expect_result(verifier, op, type_scalar(ELEMENT_I64));
        break;
    case OP_ALLOCATE:
        expect_scalar(verifier, op, 0, ELEMENT_I64);
        expect_result(verifier, op, type_scalar(ELEMENT_PTR));
        break;
    case OP_LOG_ADDRESS: expect_result(verifier, op, type_scalar(ELEMENT_PTR)); break;
    case OP_REQUIRE: expect_scalar(verifier, op, 0, ELEMENT_I1); break;
    case OP_LAUNCH:
    case OP_DISPATCH: verify_launch(verifier, op); break;
    default: verify_engine_rule(verifier, op); break;
    }
}
