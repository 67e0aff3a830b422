/* One walk over the loop's body gives each value a role, which says how it depends on what the loop carries. A carried
 * value has a rule if the role of its next value is one of a few. */
#include "passes/retile/carried.h"

#include "ir/scalar.h"
#include "passes/common/combine.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"

#include <math.h>
#include <string.h>

enum { MOST_STEPS = 32 };

typedef enum {
    ROLE_FREE, /* of all that is carried */
    ROLE_OTHER,
    ROLE_OWN,      /* the carried value `of` */
    ROLE_SUM,      /* that, plus free values */
    ROLE_EXTREME,  /* the max or min of that and free values */
    ROLE_BEATEN,   /* whether the free `rival` lies strictly beyond the carried `leader` */
    ROLE_FOLLOWER, /* a free value where so, and else the carried `of` */
    ROLE_PEAK,     /* the next value of the max `leader`, broadcast */
    ROLE_GAP,      /* rate * (a free value - that) */
    ROLE_DROP,     /* rate * (the carried leader - that) */
    ROLE_WEIGHT,   /* a sum of free multiples of exp2 of gaps */
    ROLE_EXCESS,   /* exp2 of a gap that may be positive, and infinite in a part that has met no high peak */
    ROLE_FADE,     /* exp2 of a drop */
    ROLE_FADED,    /* the carried `of` times a fade, plus weights */
} RoleKind;

typedef struct {
    RoleKind kind;
    int of;
    Carry carry;
    const Value *rival; /* also of an extreme that has met just one free value */
    bool guarded;       /* a max in which a number has taken the place of -inf */
    bool bounded;       /* a gap whose free value has gone into the peak */
} Role;

typedef struct {
    const Op *loop;
    Role *roles; /* by id */
} Analysis;

static const Role other = {.kind = ROLE_OTHER};

static Role role_of(const Analysis *analysis, const Value *value) {
    return analysis->roles[value->id];
}

static Role as(Role role, RoleKind kind) {
    role.kind = kind;
    return role;
}

static bool same_scale(Role a, Role b) {
    return a.carry.leader == b.carry.leader && a.carry.rate == b.carry.rate &&
           !memcmp(a.carry.axes, b.carry.axes, sizeof a.carry.axes);
}

static bool is_number(const Value *value, double *number) {
    Scalar bits;
    if (!element_is_float(value->type.element) || !ir_constant_of(value, &bits))
        return false;
    *number = scalar_to_double(value->type.element, bits);
    return true;
}

/* The x of where(x == -inf, constant, x), in any of its spellings; otherwise the value itself. */
static const Value *unguarded(const Value *value) {
    const Op *select = ir_made_by(value, OP_SELECT);
    const Op *test = select ? select->operands[0]->op : NULL;
    if (!test || (test->opcode != OP_EQ && test->opcode != OP_NE && test->opcode != OP_LT))
        return value;
    const int kept = test->opcode == OP_EQ ? 2 : 1;
    const int tested = test->opcode == OP_LT;
    double bound;
    double instead;
    return test->operands[tested] == select->operands[kept] && is_number(test->operands[!tested], &bound) &&
                   bound == -INFINITY && is_number(select->operands[3 - kept], &instead) && isfinite(instead)
               ? select->operands[kept]
               : value;
}

/* As role_of, but the next value of a max is a peak. */
static Role peak_role(const Analysis *analysis, const Value *value) {
    Role role = role_of(analysis, value);
    if (role.kind != ROLE_EXTREME || role.carry.opcode != OP_MAX || !element_is_float(value->type.element) ||
        unguarded(value) != unguarded(analysis->loop->regions[0]->last->operands[role.of]))
        return role;
    Role peak = {ROLE_PEAK, .carry = {.leader = role.of, .rate = 1}};
    for (int axis = 0; axis < IR_MAX_RANK; axis++)
        peak.carry.axes[axis] = axis < value->type.rank && value->type.shape[axis] > 1 ? axis : -1;
    return peak;
}

static bool has_axis(Role role, int axis) {
    bool found = false;
    for (int i = 0; i < IR_MAX_RANK; i++)
        found |= role.carry.axes[i] == axis;
    return found;
}

static Role of_sum(Role a, Role b) {
    if ((a.kind == ROLE_OWN || a.kind == ROLE_SUM) && b.kind == ROLE_FREE)
        return as(a, ROLE_SUM);
    return (a.kind == ROLE_FADED || a.kind == ROLE_WEIGHT) && b.kind == ROLE_WEIGHT && same_scale(a, b) ? a : other;
}

static Role of_product(Role a, Role b, const Value *second) {
    double factor;
    if ((a.kind == ROLE_GAP || a.kind == ROLE_DROP) && is_number(second, &factor) && factor > 0) {
        a.carry.rate *= factor;
        return a;
    }
    if (a.kind == ROLE_OWN && b.kind == ROLE_FADE)
        return (Role){ROLE_FADED, a.of, .carry = b.carry};
    return a.kind == ROLE_WEIGHT && b.kind == ROLE_FREE ? a : other;
}

static Role of_extreme(Opcode opcode, Role a, Role b, const Value *second) {
    if (b.kind != ROLE_FREE || a.guarded ||
        (a.kind != ROLE_OWN && (a.kind != ROLE_EXTREME || a.carry.opcode != opcode)))
        return other;
    return (Role){ROLE_EXTREME, a.of, {.opcode = opcode}, .rival = a.kind == ROLE_OWN ? second : NULL};
}

/* The role that an operation has with its operands in one order or the other. */
static Role either_order(Role first, Role second) {
    return first.kind == ROLE_OTHER ? second : first;
}

/* Of a value that is one of two, by a free condition. */
static Role of_choice(Role a, Role b) {
    if (a.kind == ROLE_FREE && b.kind == ROLE_FREE)
        return a;
    if (a.guarded || b.guarded)
        return other;
    if (a.kind == ROLE_OWN)
        a = (Role){b.kind, a.of, .carry = b.carry};
    if (b.kind == ROLE_OWN)
        b = (Role){a.kind, b.of, .carry = a.carry};
    a.rival = NULL;
    const bool simple = a.kind == ROLE_OWN || a.kind == ROLE_SUM || a.kind == ROLE_EXTREME;
    return simple && a.kind == b.kind && a.of == b.of && a.carry.opcode == b.carry.opcode ? a : other;
}

static Role of_select(const Analysis *analysis, const Op *op, const Role *x) {
    if (unguarded(op->results[0]) != op->results[0]) {
        const Role kept = role_of(analysis, unguarded(op->results[0]));
        return kept.kind == ROLE_EXTREME ? (Role){ROLE_EXTREME, kept.of, .carry = kept.carry, .guarded = true} : other;
    }
    if (x[0].kind == ROLE_BEATEN && x[1].kind == ROLE_FREE && x[2].kind == ROLE_OWN) {
        const bool leads = x[2].of == x[0].carry.leader;
        if (leads && op->operands[1] != x[0].rival)
            return other;
        return (Role){leads ? ROLE_EXTREME : ROLE_FOLLOWER, x[2].of, x[0].carry, .rival = x[0].rival};
    }
    if (x[0].kind != ROLE_FREE)
        return other;
    for (int i = 1; i <= 2; i++)
        if ((x[i].kind == ROLE_WEIGHT || x[i].kind == ROLE_EXCESS) && is_zero(op->operands[3 - i]))
            return as(x[i], ROLE_WEIGHT);
    return of_choice(x[1], x[2]);
}

static Role of_dot(const Op *op, const Role *x) {
    const int last = op->results[0]->type.rank - 1;
    if (x[DOT_A].kind == ROLE_FREE && x[DOT_B].kind == ROLE_FREE)
        return of_sum(x[DOT_C], x[DOT_A]);
    for (int i = DOT_A; i <= DOT_B; i++)
        if (x[i].kind == ROLE_WEIGHT && x[!i].kind == ROLE_FREE && !has_axis(x[i], last - i))
            return is_zero(op->operands[DOT_C]) ? x[i] : of_sum(x[DOT_C], x[i]);
    return other;
}

static Role of_broadcast(const Op *op, Role role) {
    if (role.kind < ROLE_PEAK || role.kind == ROLE_FADED)
        return other;
    for (int i = 0; i < IR_MAX_RANK; i++)
        if (role.carry.axes[i] >= 0)
            role.carry.axes[i] = (int)op->attributes[role.carry.axes[i]];
    return role;
}

static Role of_reduce(const Op *op, Role role) {
    const int axis = (int)op->attributes[REDUCE_AXIS];
    Opcode opcode;
    if (role.kind != ROLE_WEIGHT || has_axis(role, axis) || !combines_by(op->regions[0], &opcode) || opcode != OP_ADD)
        return other;
    for (int i = 0; i < IR_MAX_RANK; i++)
        role.carry.axes[i] -= role.carry.axes[i] > axis;
    return role;
}

static Value *without_broadcast(Value *value) {
    return ir_made_by(value, OP_BROADCAST) ? value->op->operands[0] : value;
}

/* Whether `peak` is a max over x, if perhaps both are scaled alike. */
static bool is_max_over(Value *peak, Value *x, int *steps) {
    const Value *max = unguarded(without_broadcast(peak));
    const Op *op = max->op;
    const Op *product = ir_made_by(without_broadcast(x), OP_MUL);
    Opcode opcode;
    if (max == without_broadcast(x))
        return true;
    if (!op || --*steps < 0)
        return false;
    if (op->opcode == OP_REDUCE)
        return combines_by(op->regions[0], &opcode) && opcode == OP_MAX && is_max_over(op->operands[0], x, steps);
    bool found = false;
    for (int i = 0; op->opcode == OP_MAX && i < 2; i++)
        found = found || is_max_over(op->operands[i], x, steps);
    for (int i = 0; op->opcode == OP_MUL && product && i < 4; i++)
        found = found || (without_broadcast(op->operands[i / 2]) == without_broadcast(product->operands[i % 2]) &&
                          is_max_over(op->operands[!(i / 2)], product->operands[!(i % 2)], steps));
    return found;
}

static Role of_difference(const Analysis *analysis, const Op *op) {
    const Role a = role_of(analysis, op->operands[0]);
    Role b = peak_role(analysis, op->operands[1]);
    if (b.kind != ROLE_PEAK)
        return of_sum(a, b);
    if (a.kind == ROLE_OWN && a.of == b.carry.leader)
        return as(b, ROLE_DROP);
    b.bounded = is_max_over(op->operands[1], op->operands[0], &(int){MOST_STEPS});
    return a.kind == ROLE_FREE ? as(b, ROLE_GAP) : other;
}

static Role of_comparison(const Op *op, const Role *x) {
    const int own = x[1].kind == ROLE_OWN;
    if (x[own].kind != ROLE_OWN || x[!own].kind != ROLE_FREE)
        return other;
    return (Role){ROLE_BEATEN, .carry = {.opcode = own ? OP_MIN : OP_MAX, .leader = x[own].of},
                  .rival = op->operands[!own]};
}

/* Of an operation with one result and at most three operands, not all of them free. */
static Role of_operation(const Analysis *analysis, const Op *op) {
    Value *const *v = op->operands;
    Role x[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        x[i] = role_of(analysis, v[i]);
    switch (op->opcode) {
    case OP_ADD: return either_order(of_sum(x[0], x[1]), of_sum(x[1], x[0]));
    case OP_SUB: return of_difference(analysis, op);
    case OP_MUL: return either_order(of_product(x[0], x[1], v[1]), of_product(x[1], x[0], v[0]));
    case OP_FMA:
        if (x[0].kind == ROLE_FREE && x[1].kind == ROLE_FREE)
            return of_sum(x[2], x[0]);
        x[0] = either_order(of_product(x[0], x[1], v[1]), of_product(x[1], x[0], v[0]));
        return either_order(of_sum(x[0], x[2]), of_sum(x[2], x[0]));
    case OP_MAX:
    case OP_MIN:
        return either_order(of_extreme(op->opcode, x[0], x[1], v[1]), of_extreme(op->opcode, x[1], x[0], v[0]));
    case OP_EXP2:
        if (x[0].kind == ROLE_GAP)
            return as(x[0], x[0].bounded ? ROLE_WEIGHT : ROLE_EXCESS);
        return x[0].kind == ROLE_DROP ? as(x[0], ROLE_FADE) : other;
    case OP_CAST: return x[0].kind == ROLE_WEIGHT && element_is_float(op->results[0]->type.element) ? x[0] : other;
    case OP_LT: return of_comparison(op, x);
    case OP_SELECT: return of_select(analysis, op, x);
    case OP_DOT: return of_dot(op, x);
    case OP_BROADCAST: return of_broadcast(op, peak_role(analysis, v[0]));
    case OP_REDUCE: return of_reduce(op, x[0]);
    default: return other;
    }
}

static void walk(Analysis *analysis, const Region *region);

/* An inner loop may go on adding to a sum. Roles only move from own towards other, so the repeats end. */
static void walk_loop(Analysis *analysis, const Op *op) {
    const Region *body = op->regions[0];
    const bool free_count = role_of(analysis, op->operands[0]).kind == ROLE_FREE;
    for (int i = 0; i <= op->result_count; i++)
        analysis->roles[body->parameters.items[i]->id] = free_count ? role_of(analysis, op->operands[i]) : other;
    for (bool changed = true; changed;) {
        changed = false;
        walk(analysis, body);
        for (int i = 0; i < op->result_count; i++) {
            Role *carried = &analysis->roles[body->parameters.items[i + 1]->id];
            const Role joined = of_choice(*carried, role_of(analysis, body->last->operands[i]));
            changed |= joined.kind != carried->kind;
            analysis->roles[op->results[i]->id] = *carried = joined;
        }
    }
}

/* A combining function may use what is around it. */
static bool is_free(const Analysis *analysis, const Op *op) {
    bool all = true;
    for (int i = 0; i < op->operand_count; i++)
        all &= role_of(analysis, op->operands[i]).kind == ROLE_FREE;
    for (int r = 0; r < op->region_count; r++)
        IR_EACH_OP (inner, op->regions[r])
            all &= is_free(analysis, inner);
    return all;
}

static void walk(Analysis *analysis, const Region *region) {
    IR_EACH_OP (op, region) {
        if (op->opcode == OP_FOR) {
            walk_loop(analysis, op);
            continue;
        }
        for (int r = 0; op->opcode == OP_IF && r < op->region_count; r++)
            walk(analysis, op->regions[r]);
        for (int i = 0; i < op->result_count; i++) {
            Role *role = &analysis->roles[op->results[i]->id];
            if (op->opcode == OP_IF && role_of(analysis, op->operands[0]).kind == ROLE_FREE)
                *role = of_choice(role_of(analysis, op->regions[0]->last->operands[i]),
                                  role_of(analysis, op->regions[1]->last->operands[i]));
            else if (!is_free(analysis, op))
                *role = op->result_count == 1 && op->operand_count <= 3 ? of_operation(analysis, op) : other;
        }
    }
}

/* A follower must be set exactly when its leader moves, which a leader that starts as a NaN would break. */
static bool follows(const Analysis *analysis, Role follower) {
    const Op *loop = analysis->loop;
    const Role leader = role_of(analysis, loop->regions[0]->last->operands[follower.carry.leader]);
    return leader.kind == ROLE_EXTREME && leader.rival == follower.rival &&
           leader.carry.opcode == follower.carry.opcode;
}

static bool starts_as_number(const Op *loop, int carried) {
    const Value *initial = loop->operands[carried + 1];
    double number;
    return !element_is_float(initial->type.element) || (is_number(initial, &number) && !isnan(number));
}

bool leads_fading(const Carry *carries, int count, int carried) {
    bool found = false;
    for (int i = 0; i < count; i++)
        found |= carries[i].kind == CARRY_FADING && carries[i].leader == carried;
    return found;
}

const Carry *find_carries(Context *context, const Function *kernel, const Op *loop) {
    const Region *body = loop->regions[0];
    Analysis analysis = {loop, NEW_ARRAY(context, Role, kernel->value_count)};
    for (int i = 0; i < loop->result_count; i++)
        analysis.roles[body->parameters.items[i + 1]->id] = (Role){ROLE_OWN, .of = i};
    walk(&analysis, body);
    Carry *carries = NEW_ARRAY(context, Carry, loop->result_count);
    for (int i = 0; i < loop->result_count; i++) {
        const Role role = role_of(&analysis, body->last->operands[i]);
        carries[i] = role.carry;
        /* `if x > best: best = x` keeps a NaN that it starts from, and a max does not. */
        const bool selects = !ir_made_by(unguarded(body->last->operands[i]), role.carry.opcode);
        if (role.of != i)
            return NULL;
        if (role.kind == ROLE_SUM)
            carries[i].kind = CARRY_SUM;
        else if (role.kind == ROLE_EXTREME && (!selects || starts_as_number(loop, i)))
            carries[i].kind = CARRY_EXTREME;
        else if (role.kind == ROLE_FOLLOWER && follows(&analysis, role) && starts_as_number(loop, role.carry.leader))
            carries[i].kind = CARRY_FOLLOWER;
        else if (role.kind == ROLE_FADED)
            carries[i].kind = CARRY_FADING;
        else
            return NULL;
    }
    /* Only a softmax's parts start from a number, which leaves the guard nothing to do. */
    for (int i = 0; i < loop->result_count; i++)
        if (role_of(&analysis, body->last->operands[i]).guarded && !leads_fading(carries, loop->result_count, i))
            return NULL;
    return carries;
}
