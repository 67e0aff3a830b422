/* One forward walk finds the facts of straight code. A carried value starts with its initial value's divisibility,
 * base and origin, and the walk repeats until what the loops yield weakens none of them. Its range is its type's. */
#include "passes/common/facts.h"

#include "ir/scalar.h"

__extension__ typedef __int128 Wide;

typedef struct {
    Fact *facts;
    bool *seen;
    bool changed;
} Analysis;

int flowing_into(const Value *value, Value *sources[2]) {
    const Op *op = value->op ? value->op : value->region->owner;
    if (!op)
        return 0;
    const int carried = value->index - (op->opcode == OP_FOR && !value->op);
    if (op->opcode == OP_IF)
        sources[0] = op->regions[0]->last->operands[carried];
    else if (op->opcode == OP_WHILE || (op->opcode == OP_FOR && carried >= 0))
        sources[0] = op->operands[carried + (op->opcode == OP_FOR)];
    else
        return 0;
    sources[1] = op->regions[op->region_count - 1]->last->operands[carried];
    return 2;
}

static Fact unknown(Element element) {
    Fact fact = {.low = INT64_MIN, .high = INT64_MAX, .base = BASE_UNKNOWN};
    if (element_is_integer(element) && element != ELEMENT_U64) {
        fact.low = (int64_t)scalar_identity(OP_MAX, element);
        fact.high = (int64_t)scalar_identity(OP_MIN, element);
    }
    return fact;
}

static Fact either(Fact a, Fact b) {
    return (Fact){.low = MIN(a.low, b.low),
                  .high = MAX(a.high, b.high),
                  .from_memory = a.from_memory || b.from_memory,
                  .zeros = MIN(a.zeros, b.zeros),
                  .base = a.base == b.base ? a.base : BASE_UNKNOWN};
}

static void bound(Fact *fact, Wide low, Wide high) {
    if (low < fact->low || high > fact->high) {
        fact->wraps = true;
        return;
    }
    fact->low = (int64_t)low;
    fact->high = (int64_t)high;
}

static void bound_product(Fact *fact, Fact a, Wide low, Wide high) {
    const Wide corners[] = {a.low * low, a.low * high, a.high * low, a.high * high};
    bound(fact, MIN(MIN(corners[0], corners[1]), MIN(corners[2], corners[3])),
          MAX(MAX(corners[0], corners[1]), MAX(corners[2], corners[3])));
}

static Wide magnitude(Fact fact) {
    return MAX(-(Wide)fact.low, fact.high);
}

static void find_range(Fact *fact, Opcode opcode, Fact a, Fact b) {
    const bool small_shift = b.low >= 0 && b.high < MOST_ZEROS;
    switch (opcode) {
    case OP_ADD: bound(fact, (Wide)a.low + b.low, (Wide)a.high + b.high); break;
    case OP_SUB: bound(fact, (Wide)a.low - b.high, (Wide)a.high - b.low); break;
    case OP_NEG: bound(fact, -(Wide)a.high, -(Wide)a.low); break;
    case OP_MUL: bound_product(fact, a, b.low, b.high); break;
    case OP_MIN: bound(fact, MIN(a.low, b.low), MIN(a.high, b.high)); break;
    case OP_MAX: bound(fact, MAX(a.low, b.low), MAX(a.high, b.high)); break;
    case OP_CAST: bound(fact, a.low, a.high); break;
    case OP_SHL:
        if (small_shift)
            bound_product(fact, a, (Wide)1 << b.low, (Wide)1 << b.high);
        else
            fact->wraps = true;
        break;
    case OP_SHR:
        if (small_shift)
            bound(fact, MIN(a.low >> b.low, 0), MAX(a.high >> b.low, 0));
        break;
    case OP_DIV:
        if (b.low > 0)
            bound(fact, MIN(a.low / b.low, 0), MAX(a.high / b.low, 0));
        else
            bound(fact, a.low >= 0 && b.low >= 0 ? 0 : MAX(-magnitude(a), fact->low), MIN(magnitude(a), fact->high));
        break;
    case OP_REM: {
        const Wide largest = MAX(magnitude(b) - 1, 0);
        bound(fact, MAX(MIN(a.low, 0), -largest), MIN(MAX(a.high, 0), largest));
        break;
    }
    case OP_AND:
        if (a.low >= 0 || b.low >= 0)
            bound(fact, 0, MIN(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX));
        break;
    default: break;
    }
}

static int find_zeros(const Op *op, Fact a, Fact b) {
    switch (op->opcode) {
    case OP_ADD:
    case OP_SUB:
    case OP_REM:
    case OP_MIN:
    case OP_MAX:
    case OP_OR:
    case OP_XOR: return MIN(a.zeros, b.zeros);
    case OP_NEG:
    case OP_ABS: return a.zeros;
    case OP_CAST: return op->results[0]->type.element == ELEMENT_I1 ? 0 : a.zeros;
    case OP_MUL: return a.zeros + b.zeros;
    case OP_SHL: return a.zeros + (int)MIN(MAX(b.low, 0), MOST_ZEROS);
    case OP_AND: return MAX(a.zeros, b.zeros);
    case OP_OFFSET: return MIN(a.zeros, b.zeros + trailing_zeros((uint64_t)op->attributes[0]));
    default: return 0;
    }
}

static bool has_range(Element element) {
    return element_is_integer(element) && element != ELEMENT_U64;
}

static Fact within_31_bits(Fact fact) {
    fact.low = MIN(MAX(fact.low, 0), INT32_MAX);
    fact.high = MIN(MAX(fact.high, 0), INT32_MAX);
    return fact;
}

static Fact of_elementwise(const Fact *facts, const Op *op) {
    const Element element = op->results[0]->type.element;
    const Element source = op->operands[0]->type.element;
    const Fact a = facts[op->operands[0]->id];
    const Fact b = facts[op->operands[op->operand_count - 1]->id];
    Fact fact = unknown(element);
    if (op->opcode == OP_SELECT) {
        fact = either(facts[op->operands[1]->id], b);
    } else if (op->opcode == OP_ASSUME) {
        fact = either(a, a);
        fact.zeros = MAX(a.zeros, trailing_zeros((uint64_t)op->attributes[0]));
    } else if (!element_is_float(element) && !element_is_float(source)) {
        if (is_small_division(op))
            find_range(&fact, op->opcode, within_31_bits(a), within_31_bits(b));
        else if (has_range(element) && has_range(source))
            find_range(&fact, op->opcode, a, b);
        fact.zeros = MIN(find_zeros(op, a, b), MOST_ZEROS);
        if (has_range(element) && fact.high > 0)
            fact.high = MAX(fact.high >> fact.zeros << fact.zeros, fact.low);
        if (op->opcode == OP_OFFSET || op->opcode == OP_MOVE)
            fact.base = a.base;
    }
    for (int i = 0; i < op->operand_count; i++)
        fact.from_memory |= facts[op->operands[i]->id].from_memory;
    return fact;
}

static Fact of_result(const Fact *facts, const Value *value) {
    const Op *op = value->op;
    Fact fact = unknown(value->type.element);
    if (ir_is_elementwise(op->opcode))
        return of_elementwise(facts, op);
    switch (op->opcode) {
    case OP_CONSTANT:
        if (has_range(value->type.element))
            fact.low = fact.high = op->attributes[0];
        if (!element_is_float(value->type.element))
            fact.zeros = trailing_zeros((uint64_t)op->attributes[0]);
        return fact;
    case OP_IOTA: bound(&fact, 0, value->type.shape[0] - 1); return fact;
    case OP_PROGRAM_ID: bound(&fact, 0, INT32_MAX - 1); return fact;
    case OP_PROGRAM_COUNT: bound(&fact, 1, INT32_MAX); return fact;
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_SLICE:
    case OP_GATHER: return either(facts[op->operands[0]->id], facts[op->operands[0]->id]);
    default: fact.from_memory = true; return fact;
    }
}

/* For a value that control flow delivers. A source that has not been reached yet is left for the next walk. */
static void join(Analysis *analysis, const Value *value) {
    Value *sources[2];
    Fact fact = unknown(value->type.element);
    const Op *owner = value->op ? value->op : value->region->owner;
    if (flowing_into(value, sources)) {
        const Fact first = analysis->facts[sources[0]->id];
        const Fact joined = either(first, analysis->seen[sources[1]->id] ? analysis->facts[sources[1]->id] : first);
        const Fact range = owner->opcode == OP_IF ? joined : fact;
        fact = joined;
        fact.low = range.low;
        fact.high = range.high;
    } else if (!owner) {
        fact.base = value->index;
    } else if (owner->opcode == OP_FOR) {
        bound(&fact, 0, MAX(analysis->facts[owner->operands[0]->id].high, 1) - 1);
    } else {
        fact.from_memory = true;
    }
    const Fact old = analysis->facts[value->id];
    analysis->changed |= owner && (!analysis->seen[value->id] || fact.zeros != old.zeros || fact.base != old.base ||
                                   fact.from_memory != old.from_memory);
    analysis->facts[value->id] = fact;
    analysis->seen[value->id] = true;
}

static void walk(Analysis *analysis, const Region *region) {
    for (int i = 0; i < region->parameters.count; i++)
        join(analysis, region->parameters.items[i]);
    IR_EACH_OP (op, region) {
        for (int i = 0; i < op->region_count; i++)
            walk(analysis, op->regions[i]);
        for (int i = 0; i < op->result_count; i++) {
            const Value *result = op->results[i];
            if (ir_ops[op->opcode].effect == EFFECT_REGIONS) {
                join(analysis, result);
                continue;
            }
            analysis->facts[result->id] = of_result(analysis->facts, result);
            analysis->seen[result->id] = true;
        }
    }
}

const Fact *find_facts(Context *context, Function *function) {
    Analysis analysis = {NEW_ARRAY(context, Fact, function->value_count),
                         NEW_ARRAY(context, bool, function->value_count), true};
    while (analysis.changed) {
        analysis.changed = false;
        walk(&analysis, function->body);
    }
    return analysis.facts;
}
