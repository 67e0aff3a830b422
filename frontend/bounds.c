#include "frontend/bounds.h"

#include "ir/scalar.h"
#include "runtime/plan_fields.h"
#include "tile/value.h"

enum { MAX_SEARCH_DEPTH = 64, MAX_CORES = 1 << 20 };

static const Interval anything = {INT64_MIN, INT64_MAX};

static Interval interval(Integer low, Integer high) {
    return (Interval){(int64_t)MIN(MAX(low, INT64_MIN), INT64_MAX), (int64_t)MAX(MIN(high, INT64_MAX), INT64_MIN)};
}

static Interval hull_of(Integer a, Integer b, Integer c, Integer d) {
    const Integer low[] = {MIN(a, b), MIN(c, d)};
    const Integer high[] = {MAX(a, b), MAX(c, d)};
    return interval(MIN(low[0], low[1]), MAX(high[0], high[1]));
}

static Interval intersect(Interval a, Interval b) {
    return (Interval){MAX(a.low, b.low), MIN(a.high, b.high)};
}

static int bit_length(int64_t value) {
    return value ? 64 - __builtin_clzll((uint64_t)value) : 0;
}

static Known *known_of(Bounds *bounds, const Value *value) {
    while ((uint32_t)bounds->known.count <= value->id)
        VEC_PUSH(bounds->context, &bounds->known, (Known){anything, anything, -1});
    return &bounds->known.items[value->id];
}

static Interval of_field(ArgumentField field) {
    switch (field) {
    case FIELD_KIND: return (Interval){TILE_NONE, TILE_TENSOR};
    case FIELD_DTYPE: return (Interval){0, TILE_DTYPE_COUNT - 1};
    case FIELD_RANK: return (Interval){0, TILE_MAX_RANK};
    case FIELD_SIZE: return (Interval){0, INT64_MAX};
    default: return anything;
    }
}

static Interval of_comparison(Opcode opcode, Interval a, Interval b) {
    const bool apart = a.high < b.low || b.high < a.low;
    switch (opcode) {
    case OP_EQ: return (Interval){0, !apart};
    case OP_NE: return (Interval){apart, 1};
    case OP_LT: return (Interval){a.high < b.low, a.low < b.high};
    default: return (Interval){a.high <= b.low, a.low <= b.high};
    }
}

static Interval of_pair(Opcode opcode, Interval a, Interval b) {
    const bool natural = a.low >= 0 && b.low >= 0;
    switch (opcode) {
    case OP_ADD: return interval((Integer)a.low + b.low, (Integer)a.high + b.high);
    case OP_SUB: return interval((Integer)a.low - b.high, (Integer)a.high - b.low);
    case OP_MUL:
        return hull_of((Integer)a.low * b.low, (Integer)a.low * b.high, (Integer)a.high * b.low,
                       (Integer)a.high * b.high);
    case OP_DIV: return b.low > 0 ? hull_of(a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high) : anything;
    case OP_REM: return b.low > 0 ? (Interval){a.low < 0 ? 1 - b.high : 0, MIN(MAX(a.high, 0), b.high - 1)} : anything;
    case OP_MIN: return (Interval){MIN(a.low, b.low), MIN(a.high, b.high)};
    case OP_MAX: return (Interval){MAX(a.low, b.low), MAX(a.high, b.high)};
    case OP_SHL:
        return natural && b.high < 64 ? interval((Integer)a.low << b.low, (Integer)a.high << b.high) : anything;
    case OP_SHR: return natural ? (Interval){a.low >> MIN(b.high, 63), a.high >> MIN(b.low, 63)} : anything;
    case OP_AND: return b.low >= 0 ? (Interval){0, a.low >= 0 ? MIN(a.high, b.high) : b.high} : anything;
    case OP_OR:
        return natural ? interval(MAX(a.low, b.low), ((Integer)1 << bit_length(a.high | b.high)) - 1) : anything;
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE: return of_comparison(opcode, a, b);
    default: return anything;
    }
}

static Interval derive(Bounds *bounds, const Value *value) {
    const Op *op = value->op;
    if (op->opcode == OP_CONSTANT)
        return (Interval){op->attributes[0], op->attributes[0]};
    if (op->opcode == OP_ARGUMENT)
        return of_field((ArgumentField)op->attributes[1]);
    if (op->opcode == OP_CORES)
        return (Interval){1, MAX_CORES};
    if (!ir_is_elementwise(op->opcode) || !element_is_integer(op->operands[0]->type.element))
        return anything;

    Interval x[3] = {0};
    Scalar points[3] = {0};
    bool exact = true;
    for (int i = 0; i < op->operand_count; i++) {
        x[i] = bounds_of(bounds, op->operands[i]);
        points[i] = (Scalar)x[i].low;
        exact &= x[i].low == x[i].high;
    }
    if (exact) {
        const int64_t point =
            (int64_t)scalar_apply(op->opcode, value->type.element, op->operands[0]->type.element, 0, points);
        return (Interval){point, point};
    }
    switch (op->opcode) {
    case OP_SELECT: return x[0].low ? x[1] : !x[0].high ? x[2] : hull_of(x[1].low, x[1].high, x[2].low, x[2].high);
    case OP_CAST: return value->type.element == ELEMENT_I1 ? of_comparison(OP_NE, x[0], (Interval){0, 0}) : x[0];
    case OP_CLZ:
        return x[0].low >= 0 ? (Interval){64 - bit_length(x[0].high), 64 - bit_length(x[0].low)} : (Interval){0, 64};
    default: return op->operand_count == 2 ? of_pair(op->opcode, x[0], x[1]) : anything;
    }
}

Interval bounds_of(Bounds *bounds, const Value *value) {
    if (!element_is_integer(value->type.element))
        return anything;
    if (known_of(bounds, value)->epoch != bounds->epoch) {
        Interval derived = ++bounds->depth < MAX_SEARCH_DEPTH ? derive(bounds, value) : anything;
        bounds->depth--;
        if (value->type.element == ELEMENT_I1)
            derived = intersect(derived, (Interval){0, 1});
        Known *known = known_of(bounds, value);
        known->derived = intersect(derived, known->assumed);
        /* Empty, on a path that no call takes. */
        known->derived.high = MAX(known->derived.high, known->derived.low);
        known->epoch = bounds->epoch;
    }
    return known_of(bounds, value)->derived;
}

static void narrow(Bounds *bounds, const Value *value, Interval range);

static void narrow_unequal(Bounds *bounds, const Value *value, Interval other) {
    const Interval own = bounds_of(bounds, value);
    if (other.low == other.high)
        narrow(bounds, value,
               interval((Integer)own.low + (own.low == other.low), (Integer)own.high - (own.high == other.low)));
}

static void narrow_comparison(Bounds *bounds, const Op *op, bool outcome) {
    const bool is_order = op->opcode == OP_LT || op->opcode == OP_LE;
    const Value *a = op->operands[is_order && !outcome];
    const Value *b = op->operands[!is_order || outcome];
    const Interval left = bounds_of(bounds, a);
    const Interval right = bounds_of(bounds, b);
    if (is_order) {
        const int gap = (op->opcode == OP_LT) == outcome;
        narrow(bounds, a, interval(INT64_MIN, (Integer)right.high - gap));
        narrow(bounds, b, interval((Integer)left.low + gap, INT64_MAX));
    } else if ((op->opcode == OP_EQ) == outcome) {
        narrow(bounds, a, right);
        narrow(bounds, b, left);
    } else {
        narrow_unequal(bounds, a, right);
        narrow_unequal(bounds, b, left);
    }
}

static void narrow_flag(Bounds *bounds, const Op *op, bool outcome) {
    const Interval flag = {outcome, outcome};
    if (ir_ops[op->opcode].rule == RULE_COMPARE) {
        narrow_comparison(bounds, op, outcome);
    } else if (op->opcode == (outcome ? OP_AND : OP_OR)) {
        narrow(bounds, op->operands[0], flag);
        narrow(bounds, op->operands[1], flag);
    } else if (op->opcode == OP_CAST && outcome) {
        narrow_unequal(bounds, op->operands[0], (Interval){0, 0});
    } else if (op->opcode == OP_CAST) {
        narrow(bounds, op->operands[0], flag);
    }
}

/* An end at the limit of 64 bits says nothing, and must not come to say something by arithmetic. */
static Interval shifted(Interval range, Integer amount) {
    return interval(range.low == INT64_MIN ? INT64_MIN : range.low + amount,
                    range.high == INT64_MAX ? INT64_MAX : range.high + amount);
}

static void narrow_operands(Bounds *bounds, const Op *op, Interval range) {
    const Value *a = op->operands[0];
    const Value *b = op->operands[op->operand_count - 1];
    const Interval left = bounds_of(bounds, a);
    const Interval right = bounds_of(bounds, b);
    const bool right_is_fixed = right.low == right.high;
    if (op->opcode == OP_CAST) {
        narrow(bounds, a, range);
    } else if ((op->opcode == OP_ADD || op->opcode == OP_SUB) && right_is_fixed) {
        narrow(bounds, a, shifted(range, op->opcode == OP_ADD ? -(Integer)right.low : right.low));
    } else if (op->opcode == OP_SUB && left.low == left.high) {
        narrow(bounds, b, interval((Integer)left.low - range.high, (Integer)left.low - range.low));
    } else if (op->opcode == OP_MUL && right_is_fixed && right.low > 0 && range.low >= 0 && range.high < INT64_MAX) {
        narrow(bounds, a, (Interval){range.low / right.low + (range.low % right.low != 0), range.high / right.low});
    } else if (op->opcode == OP_SHL && left.low == 1 && left.high == 1 && range.low > 0) {
        narrow(bounds, b, (Interval){bit_length(range.low - 1), bit_length(range.high) - 1});
    } else if (op->opcode == OP_CLZ && left.low >= 0) {
        narrow(bounds, a, interval(((Integer)1 << (64 - range.high)) / 2, ((Integer)1 << (64 - range.low)) - 1));
    } else if (op->opcode == OP_MAX) {
        narrow(bounds, a, (Interval){right.high < range.low ? range.low : INT64_MIN, range.high});
        narrow(bounds, b, (Interval){left.high < range.low ? range.low : INT64_MIN, range.high});
    } else if (op->opcode == OP_MIN) {
        narrow(bounds, a, (Interval){range.low, right.low > range.high ? range.high : INT64_MAX});
        narrow(bounds, b, (Interval){range.low, left.low > range.high ? range.high : INT64_MAX});
    }
}

static void narrow(Bounds *bounds, const Value *value, Interval range) {
    const Interval old = bounds_of(bounds, value);
    range = intersect(range, old);
    if (!element_is_integer(value->type.element) || range.low > range.high ||
        (range.low == old.low && range.high == old.high))
        return;
    Known *known = known_of(bounds, value);
    VEC_PUSH(bounds->context, &bounds->trail, (Retraction){value->id, known->assumed});
    known->assumed = range;
    bounds->epoch++;

    const Op *op = value->op;
    if (!ir_is_elementwise(op->opcode) || !element_is_integer(op->operands[0]->type.element) ||
        bounds->depth >= MAX_SEARCH_DEPTH / 2)
        return;
    bounds->depth++;
    if (value->type.element == ELEMENT_I1)
        narrow_flag(bounds, op, range.low);
    else
        narrow_operands(bounds, op, range);
    bounds->depth--;
}

void bounds_assume(Bounds *bounds, const Value *condition, bool outcome) {
    narrow(bounds, condition, (Interval){outcome, outcome});
}

void bounds_rewind(Bounds *bounds, int mark) {
    while (bounds->trail.count > mark) {
        const Retraction *retraction = &bounds->trail.items[--bounds->trail.count];
        bounds->known.items[retraction->id].assumed = retraction->assumed;
    }
    bounds->epoch++;
}
