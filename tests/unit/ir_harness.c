/* Runs each step under context_protect, so that a test gets an error as a value. */
#include "tests/unit/ir_harness.h"

#include "ir/interp.h"
#include "ir/parse.h"
#include "ir/verify.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *text;
    const Call *call;
    Function *function;
} Attempt;

int harness_open(void **state) {
    *state = context_create();
    return !*state;
}

int harness_close(void **state) {
    context_destroy(*state);
    return 0;
}

static void run(Context *context, const Function *kernel, const Call *call) {
    Scalar arguments[COUNT_OF(call->buffers) + COUNT_OF(call->scalars)];
    InterpBuffer buffers[COUNT_OF(call->buffers)];
    int count = 0;
    for (; count < COUNT_OF(buffers) && call->buffers[count].data; count++) {
        arguments[count] = (uintptr_t)call->buffers[count].data;
        buffers[count] = (InterpBuffer){arguments[count], arguments[count] + call->buffers[count].bytes};
    }
    memcpy(arguments + count, call->scalars, sizeof call->scalars);
    InterpLaunch launch = {.arguments = arguments, .buffers = buffers, .buffer_count = count, .seed = call->seed};
    for (int axis = 0; axis < GRID_AXES; axis++)
        launch.grid[axis] = launch.count[axis] = MAX(call->grid[axis], 1);
    interp_run(context, kernel, &launch);
}

static void attempt(Context *context, void *data) {
    Attempt *work = data;
    Source *source = NEW(context, Source);
    *source = (Source){"test.ir", work->text, strlen(work->text)};
    work->function = ir_parse(context, source);
    ir_verify(context, work->function, "parsing");
    if (work->call)
        run(context, work->function, work->call);
}

const char *harness_try_parse(Context *context, const char *text, Function **function) {
    Attempt work = {.text = text};
    const bool finished = context_protect(context, attempt, &work);
    *function = work.function;
    return finished ? NULL : context_error(context);
}

const char *harness_try_run(Context *context, const char *text, Call call) {
    return context_protect(context, attempt, &(Attempt){.text = text, .call = &call}) ? NULL : context_error(context);
}

Function *harness_parse(Context *context, const char *text) {
    Function *function;
    const char *error = harness_try_parse(context, text, &function);
    if (error)
        fail_msg("%s", error);
    return function;
}

void harness_run(Context *context, const char *text, Call call) {
    const char *error = harness_try_run(context, text, call);
    if (error)
        fail_msg("%s", error);
}

void harness_expect_error(const char *error, int line, const char *fragment) {
    char place[32];
    const int length = snprintf(place, sizeof place, "test.ir:%d:", line);
    if (!error || strncmp(error, place, (size_t)length) != 0 || !strstr(error, fragment))
        fail_msg("expected \"%s\" on line %d, and got: %s", fragment, line, error ? error : "no error");
}
