/* For tests that write IR as text: parses it, verifies it, and runs it in the interpreter. */
#ifndef TILEC_TESTS_UNIT_IR_HARNESS_H
#define TILEC_TESTS_UNIT_IR_HARNESS_H

#include "ir/ir.h"

#include <setjmp.h>

#include <cmocka.h>

typedef struct {
    void *data;
    size_t bytes;
} Buffer;

#define BUFFER(array) ((Buffer){(array), sizeof(array)})

/* The kernel's first parameters point to the buffers, and the rest take the scalars. */
typedef struct {
    Buffer buffers[4];
    Scalar scalars[4];
    uint32_t grid[GRID_AXES]; /* zero means one */
    uint64_t seed;
} Call;

/* A group's setup and teardown, which make *state a context. */
int harness_open(void **state);
int harness_close(void **state);

/* The text's path is "test.ir". These return the error's message, or NULL. */
const char *harness_try_parse(Context *context, const char *text, Function **function);
const char *harness_try_run(Context *context, const char *text, Call call);

/* These fail the test on an error. */
Function *harness_parse(Context *context, const char *text);
void harness_run(Context *context, const char *text, Call call);

/* Fails the test unless the error is on that line and holds the fragment. */
void harness_expect_error(const char *error, int line, const char *fragment);

#endif
