#include "frontend/host.h"
#include "frontend/modules.h"

#include <string.h>

typedef struct {
    Op *op;
    bool in_second;
    int log_length;
} Fork;

struct Exploration {
    VEC(Fork) forks;
    int next_fork;
    Values log;
    int next_logged;
};

void host_begin(Evaluator *evaluator, Entry *entry) {
    Host *host = evaluator->host = NEW(evaluator->context, Host);
    host->builder = ir_builder(evaluator->context, ir_function(evaluator->context, entry->name, LEVEL_HOST));
    host->builder.known = &host->known;
    host->bounds.context = evaluator->context;
    host->exploration = NEW(evaluator->context, Exploration);
    host->entry = entry;
}

Builder *host_builder(Evaluator *evaluator) {
    if (evaluator->kernel)
        evaluator_refuse(evaluator, "a kernel cannot read a launcher's run-time value; pass it as an argument");
    evaluator_spend(evaluator, STEPS_PER_OPERATION);
    evaluator->host->builder.location = evaluator->where;
    return &evaluator->host->builder;
}

bool host_is_replaying(const Evaluator *evaluator) {
    return evaluator->host->exploration->next_fork < evaluator->host->exploration->forks.count;
}

static _Noreturn void refuse_replay(Evaluator *evaluator) {
    evaluator_refuse(evaluator, "this launcher does not take the same steps each time that it is called");
}

Value *host_logged(Evaluator *evaluator, Value *value) {
    Exploration *exploration = evaluator->host->exploration;
    if (!host_is_replaying(evaluator))
        VEC_PUSH(evaluator->context, &exploration->log, value);
    if (exploration->next_logged == exploration->log.count)
        refuse_replay(evaluator);
    return exploration->log.items[exploration->next_logged++];
}

static void build_require(Evaluator *evaluator, Value *condition, const Object *message) {
    if (host_is_replaying(evaluator))
        return;
    Op *op = ir_op(host_builder(evaluator), OP_REQUIRE, 1, &condition);
    op->attributes[0] = !message;
    Text text = {0};
    for (size_t i = 0, hole = 0; message && i < message->length; i++) {
        const char *at = message->text + i;
        if (*at == MESSAGE_HOLE && message->kind == OBJECT_MESSAGE) {
            text_printf(evaluator->context, &text, "{}");
            ir_add_operand(evaluator->context, op, message->holes[hole++]);
        } else { /* a space keeps the user's own braces from being read as a hole */
            text_printf(evaluator->context, &text, strncmp(at, "{}", 2) && strncmp(at, "{dtype}", 7) ? "%c" : "%c ",
                        *at);
        }
    }
    op->text = text.bytes ? text.bytes : "";
}

/* Closes the forks that are done, and returns whether one has a side left, with the cursor there. */
static bool backtrack(Evaluator *evaluator, Exploration *exploration) {
    Builder *builder = host_builder(evaluator);
    for (; exploration->forks.count; exploration->forks.count--) {
        Fork *fork = &exploration->forks.items[exploration->forks.count - 1];
        if (!fork->in_second) {
            ir_else(builder, fork->op, 0, NULL);
            fork->in_second = true;
            exploration->log.count = fork->log_length;
            exploration->next_fork = exploration->next_logged = 0;
            return true;
        }
        ir_end(builder, fork->op, 0, NULL);
    }
    return false;
}

void host_explore(Evaluator *evaluator, Action action, void *data) {
    if (host_is_replaying(evaluator))
        return;
    Host *host = evaluator->host;
    Exploration *outer = host->exploration;
    Exploration *exploration = host->exploration = NEW(evaluator->context, Exploration);
    const int assumptions = host->bounds.trail.count;
    const int globals = modules_mark(evaluator);
    const int try_depth = evaluator->try_depth;
    Raised failure = {0}; /* of the path that got furthest */
    int furthest = -1;
    bool any_finished = false;
    do {
        evaluator->try_depth = 0;
        if (evaluator_attempt(evaluator, action, data)) {
            any_finished = true;
        } else if (evaluator->raised.ends_path) {
            const int progress = exploration->forks.count + exploration->log.count;
            failure = progress > furthest ? evaluator->raised : failure;
            furthest = MAX(furthest, progress);
            build_require(evaluator, ir_bool(host_builder(evaluator), false), evaluator->raised.message);
        } else {
            evaluator->raised.fatal = true;
            evaluator_throw(evaluator, evaluator->raised);
        }
        if (host_is_replaying(evaluator))
            refuse_replay(evaluator);
        bounds_rewind(&host->bounds, assumptions);
        modules_rewind(evaluator, globals);
    } while (backtrack(evaluator, exploration));
    host->exploration = outer;
    evaluator->try_depth = try_depth;
    failure.fatal = true;
    if (!any_finished)
        evaluator_throw(evaluator, failure);
}

static bool take_fork(Evaluator *evaluator, Value *condition) {
    Exploration *exploration = evaluator->host->exploration;
    if (!host_is_replaying(evaluator)) {
        if (++evaluator->host->paths > MAX_PATHS || exploration->forks.count == MAX_FORKS)
            evaluator_refuse(evaluator,
                             "this run-time condition passes the limit of %d paths through a launcher, or %d forks on "
                             "one; narrow the annotations, or add an assert",
                             MAX_PATHS, MAX_FORKS);
        Op *op = ir_if(host_builder(evaluator), condition);
        VEC_PUSH(evaluator->context, &exploration->forks, (Fork){op, false, exploration->log.count});
    }
    const Fork *fork = &exploration->forks.items[exploration->next_fork++];
    if (fork->op->operands[0] != condition)
        refuse_replay(evaluator);
    return !fork->in_second;
}

static bool decide(Evaluator *evaluator, Value *condition) {
    const Interval known = bounds_of(&evaluator->host->bounds, condition);
    if (known.low == known.high)
        return known.low;
    const bool outcome = condition->has_example ? condition->example != 0 : take_fork(evaluator, condition);
    if (condition->has_example)
        build_require(evaluator, outcome ? condition : ir_not(host_builder(evaluator), condition), NULL);
    bounds_assume(&evaluator->host->bounds, condition, outcome);
    return outcome;
}

bool host_decide(Evaluator *evaluator, Object *number) {
    return decide(evaluator, host_value(evaluator, number, ELEMENT_I1));
}

void host_require(Evaluator *evaluator, Object *condition, Object *message) {
    Value *value = host_value(evaluator, condition, ELEMENT_I1);
    const Interval known = bounds_of(&evaluator->host->bounds, value);
    if (!known.high || (value->has_example && !value->example))
        evaluator_reject(evaluator, message);
    if (!known.low)
        build_require(evaluator, value, message);
    bounds_assume(&evaluator->host->bounds, value, true);
}

static double span_of(Evaluator *evaluator, const Value *value) {
    const Interval range = bounds_of(&evaluator->host->bounds, value);
    return (double)((Integer)range.high - range.low + 1);
}

/* At most how many values it can take, going by its operands alone. A power of two has a wide span but few. */
static double count_by_operands(Evaluator *evaluator, const Value *value, int depth) {
    const Op *op = value->op;
    if (!depth || !ir_is_elementwise(op->opcode))
        return 0x1p64;
    double count = 1;
    for (int i = 0; i < op->operand_count; i++) {
        const double deeper = count_by_operands(evaluator, op->operands[i], depth - 1);
        const double span = op->operands[i]->op->opcode == OP_CONSTANT ? 1 : span_of(evaluator, op->operands[i]);
        count *= MIN(span, deeper);
    }
    return count;
}

static _Noreturn void refuse_unbounded(Evaluator *evaluator, Value *value, const char *what) {
    const Values sources = host_sources(evaluator, OPERANDS(value));
    const char *label = NULL;
    for (int i = 0; i < sources.count && !label; i++)
        if (span_of(evaluator, sources.items[i]) > 1)
            label = map_find(&evaluator->host->labels, &sources.items[i]->id, sizeof value->id);
    if (!label)
        evaluator_refuse(evaluator, "%s must be a constant, but is known only when the program is loaded on a device",
                         what);
    evaluator_refuse(evaluator,
                     "%s must be a constant, but depends on %s and could take more than the limit of %d values; "
                     "list them, as in `assert %s in (64, 128)`, or bound them, as in `assert 0 <= %s < %d`",
                     what, label, MAX_CONSTEXPR_VALUES, label, label, MAX_CONSTEXPR_VALUES);
}

/* Takes one decision that leaves the value fewer possibilities. */
static void split(Evaluator *evaluator, Value *value, const char *what) {
    enum { SEARCH_DEPTH = 10 };
    Builder *builder = host_builder(evaluator);
    Bounds *bounds = &evaluator->host->bounds;
    const Op *op = value->op;
    const Interval range = bounds_of(bounds, value);
    if (op->opcode == OP_SHL && range.high >= (int64_t)1 << 62) {
        /* Nothing but the limit on a tile's size bounds this power of two. */
        Object *limit = object_int(evaluator, IR_MAX_TILE_ELEMENTS);
        Object *number = host_number(evaluator, value);
        host_require(evaluator, operate(evaluator, OPERATOR_LESS_EQUAL, number, limit),
                     object_concatenate(evaluator,
                                        OBJECTS(object_string(evaluator, what), object_string(evaluator, " would be "),
                                                object_show(evaluator, number, false),
                                                object_string(evaluator, ", past the limit on a tile's size of "),
                                                object_show(evaluator, limit, false))));
        if (bounds_of(bounds, value).high < range.high)
            return;
    }
    if ((op->opcode == OP_MIN || op->opcode == OP_MAX) && span_of(evaluator, op->operands[1]) == 1) {
        Value *inside =
            ir_binary(builder, OP_LT, op->operands[op->opcode == OP_MAX], op->operands[op->opcode == OP_MIN]);
        if (span_of(evaluator, inside) > 1) {
            decide(evaluator, inside);
            return;
        }
    }
    const double span = span_of(evaluator, value);
    const double count = count_by_operands(evaluator, value, SEARCH_DEPTH);
    if (count < span && count <= (double)MAX_PATHS * MAX_CONSTEXPR_VALUES) {
        for (int i = 0; i < op->operand_count; i++) {
            if (span_of(evaluator, op->operands[i]) > 1 && element_is_integer(op->operands[i]->type.element)) {
                split(evaluator, op->operands[i], what);
                return;
            }
        }
    }
    if (span > MAX_CONSTEXPR_VALUES)
        refuse_unbounded(evaluator, value, what);
    decide(evaluator, value->type.element == ELEMENT_I1
                          ? value
                          : ir_binary_with(builder, OP_LE, value, range.low + (range.high - range.low) / 2));
}

static Object *settle_number(Evaluator *evaluator, Value *value, const char *what);

/* Floats have no bounds, so what passes through them is computed from its settled operands. */
static Object *settle_operands(Evaluator *evaluator, const Value *value, const char *what) {
    const Op *op = value->op;
    Value *operands[3];
    evaluator_descend(evaluator);
    for (int i = 0; i < op->operand_count; i++)
        operands[i] =
            host_value(evaluator, settle_number(evaluator, op->operands[i], what), op->operands[i]->type.element);
    evaluator->depth--;
    Builder *builder = host_builder(evaluator);
    const Value *result = ir_value(builder, op->opcode, value->type, op->operand_count, operands, op->attributes);
    return host_number(evaluator, ir_constant(builder, value->type.element, result->example));
}

static Object *settle_number(Evaluator *evaluator, Value *value, const char *what) {
    Builder *builder = host_builder(evaluator);
    const Element element = value->type.element;
    if (value->has_example) {
        Value *constant = ir_constant(builder, element, value->example);
        /* A NaN equals nothing, itself included. */
        if (!decide(evaluator, ir_binary(builder, OP_EQ, value, constant)))
            decide(evaluator, ir_binary(builder, OP_EQ, value, value));
        return host_number(evaluator, constant);
    }
    const Op *op = value->op;
    if (ir_is_elementwise(op->opcode) && (element_is_float(element) || element_is_float(op->operands[0]->type.element)))
        return settle_operands(evaluator, value, what);
    if (!element_is_integer(element))
        evaluator_refuse(
            evaluator, "%s must be a constant, but is a run-time float; annotate what it comes from with Literal[...]",
            what);
    while (span_of(evaluator, value) > 1)
        split(evaluator, value, what);
    return host_number(evaluator, ir_integer(builder, element, bounds_of(&evaluator->host->bounds, value).low));
}

static Object *settle_message(Evaluator *evaluator, const Object *message, const char *what) {
    Object *pieces = object_new(evaluator, OBJECT_LIST);
    for (size_t i = 0, hole = 0; i < message->length; i++)
        object_append(evaluator, pieces,
                      message->text[i] == MESSAGE_HOLE
                          ? object_show(evaluator, settle_number(evaluator, message->holes[hole++], what), false)
                          : object_text(evaluator, message->text + i, 1));
    return object_concatenate(evaluator, pieces->items.count, pieces->items.items);
}

Object *host_settle(Evaluator *evaluator, Object *object, const char *what) {
    if (object->kind == OBJECT_NUMBER)
        return settle_number(evaluator, object->value, what);
    if (object->kind == OBJECT_MESSAGE)
        return settle_message(evaluator, object, what);
    if (!object_is_sequence(object))
        return object;
    Object *copy = object_sequence(evaluator, object->kind, object->items.count, object->items.items);
    evaluator_descend(evaluator);
    for (int i = 0; i < copy->items.count; i++)
        copy->items.items[i] = host_settle(evaluator, copy->items.items[i], what);
    evaluator->depth--;
    return copy;
}
