/* Ties things to a context: shorter-lived contexts, and the failures and objects of the libraries that tools use. */
#ifndef TILEC_COMPILER_SCOPE_H
#define TILEC_COMPILER_SCOPE_H

#include "base/context.h"
#include "tile/tile.h"

#include <jansson.h>

/* A context that is destroyed with its parent. */
Context *scope_child(Context *parent);

/* Runs the body in a new context and destroys that at once. Returns NULL, or the failure's message in `context`. */
const char *scope_try(Context *context, void (*body)(Context *, void *), void *data);
/* The same, but a failure fails `context`. */
void scope_run(Context *context, void (*body)(Context *, void *), void *data);

/* A failure's message without the "error: " that starts one that has no place. */
const char *scope_reason(const char *message);

/* Unless the status is TILE_OK, fails the context with libtile's message. */
void scope_check(Context *context, tile_status status);

/* Closes the bundle with the context, and returns it. */
tile_bundle *scope_bundle(Context *context, tile_bundle *bundle);

/* Gives the reference to the context. NULL, which is how jansson says that memory is short, fails it. */
json_t *scope_json(Context *context, json_t *json);
/* `flags` are those of json_dumps. */
char *scope_json_text(Context *context, const json_t *json, size_t flags);
/* A new JSON string, in which the bytes of a text that is not UTF-8, such as some file names, are question marks. */
json_t *scope_json_string(Context *context, const char *text);

#endif
