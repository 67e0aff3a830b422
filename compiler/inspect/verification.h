/* `tilec verify`: the interpreter's checks of a call, and then each device's results against a reference. */
#ifndef TILEC_COMPILER_INSPECT_VERIFICATION_H
#define TILEC_COMPILER_INSPECT_VERIFICATION_H

#include "compiler/inspect/trial.h"

#include <jansson.h>

typedef struct {
    Subject subject;
    const char *const *devices; /* with none, all that there are */
    int device_count;
    /* If set, gives the host tensor that an array argument or a result should end as, or NULL. Those are then the
     * reference, for the interpreter too. */
    const Tensor *(*expected)(Context *context, const char *name, void *data);
    void *expected_data;
    double tolerance;  /* negative for the default */
    uint64_t programs; /* of each launch, for the interpreter to run; zero for as many as a few seconds allow */
} Verification;

/* Returns the report that docs/verify.md describes, which the context owns. It fails only if the call cannot be made in
 * the interpreter. */
json_t *verification_run(Context *context, const Verification *task);

#endif
