/* The evaluator's limits, and how its errors travel. Each one fails the context, and leaves a record in
 * evaluator->raised for whatever may catch it: a `try`, or the exploration of a launcher's paths. */
#include "frontend/host.h"
#include "frontend/modules.h"

#include <string.h>

const char *evaluator_name(Evaluator *evaluator, const char *text) {
    return syntax_intern(evaluator->context, &evaluator->names, text, strlen(text));
}

void evaluator_spend(Evaluator *evaluator, int64_t steps) {
    evaluator->steps += MIN(steps, MAX_STEPS + 1);
    if (evaluator->steps > MAX_STEPS && evaluator->host->paths > MAX_CONSTEXPR_VALUES)
        evaluator_refuse(evaluator,
                         "compile-time evaluation passes the limit of %d steps here, after %d paths through the "
                         "launcher; narrow the annotations, or add an assert",
                         MAX_STEPS, evaluator->host->paths);
    if (evaluator->steps > MAX_STEPS)
        evaluator_refuse(evaluator, "compile-time evaluation passes the limit of %d steps here; is a loop endless?",
                         MAX_STEPS);
}

void evaluator_descend(Evaluator *evaluator) {
    if (++evaluator->steps > MAX_STEPS)
        evaluator_spend(evaluator, 0);
    if (++evaluator->depth > MAX_DEPTH)
        evaluator_refuse(evaluator, "calls and values nest deeper than the limit of %d here; is a recursion endless?",
                         MAX_DEPTH);
}

void evaluator_throw(Evaluator *evaluator, Raised raised) {
    const char *message = object_plain_text(evaluator, raised.message);
    evaluator->raised = raised;
    evaluator->throwing = true;
    context_fail(evaluator->context, raised.where, "%s", message);
}

void evaluator_raise(Evaluator *evaluator, const char *class_name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Object *message = object_string(evaluator, context_vformat(evaluator->context, format, arguments));
    va_end(arguments);
    /* In a launcher these depend on the call, as when it indexes a shape. */
    static const char *const of_values[] = {"IndexError", "KeyError", "ValueError", "ZeroDivisionError"};
    Raised raised = {.class_name = class_name, .message = message, .where = evaluator->where};
    for (int i = 0; i < COUNT_OF(of_values); i++)
        raised.ends_path |= !evaluator->kernel && !strcmp(class_name, of_values[i]);
    evaluator_throw(evaluator, raised);
}

void evaluator_refuse(Evaluator *evaluator, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Object *message = object_string(evaluator, context_vformat(evaluator->context, format, arguments));
    va_end(arguments);
    evaluator_throw(evaluator, (Raised){.message = message, .where = evaluator->where});
}

void evaluator_reject(Evaluator *evaluator, Object *message) {
    evaluator_throw(
        evaluator,
        (Raised){.class_name = "AssertionError", .message = message, .where = evaluator->where, .ends_path = true});
}

typedef struct {
    Evaluator *evaluator;
    Action action;
    void *data;
} Attempt;

static void run_attempt(Context *context, void *data) {
    (void)context;
    const Attempt *attempt = data;
    attempt->action(attempt->evaluator, attempt->data);
}

bool evaluator_attempt(Evaluator *evaluator, Action action, void *data) {
    Frame *const frame = evaluator->frame;
    Builder *const kernel = evaluator->kernel;
    const Location where = evaluator->where;
    const int depth = evaluator->depth;
    const int try_depth = evaluator->try_depth;
    const bool combining = evaluator->combining;
    if (context_protect(evaluator->context, run_attempt, &(Attempt){evaluator, action, data}))
        return true;
    if (!evaluator->throwing) /* a syntax error, or memory is short */
        context_fail_again(evaluator->context, context_error(evaluator->context));
    evaluator->throwing = false;
    evaluator->frame = frame;
    evaluator->kernel = kernel;
    evaluator->where = where;
    evaluator->depth = depth;
    evaluator->try_depth = try_depth;
    evaluator->combining = combining;
    return false;
}

bool evaluator_raised_is(Evaluator *evaluator, Object *classes) {
    const Raised raised = evaluator->raised;
    if (!raised.instance && !raised.class_name)
        return false;
    const Object *class =
        raised.instance ? raised.instance->type : module_library_get(evaluator, "builtins", raised.class_name);
    return class_derives(evaluator, class, classes);
}
