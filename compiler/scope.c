#include "compiler/scope.h"

#include <string.h>

static void destroy_context(void *context) {
    context_destroy(context);
}

static Context *create_context(Context *parent) {
    Context *context = context_create();
    if (!context)
        context_fail(parent, NOWHERE, "out of memory");
    return context;
}

Context *scope_child(Context *parent) {
    Context *child = create_context(parent);
    context_defer(parent, destroy_context, child);
    return child;
}

static void copy_message(Context *context, void *data) {
    const char **message = data;
    *message = context_copy(context, *message, strlen(*message));
}

const char *scope_try(Context *context, void (*body)(Context *, void *), void *data) {
    Context *inner = create_context(context);
    const char *message = context_protect(inner, body, data) ? NULL : context_error(inner);
    if (message && !context_protect(context, copy_message, &message))
        message = context_error(context);
    context_destroy(inner);
    return message;
}

void scope_run(Context *context, void (*body)(Context *, void *), void *data) {
    const char *message = scope_try(context, body, data);
    if (message)
        context_fail_again(context, message);
}

const char *scope_reason(const char *message) {
    static const char prefix[] = "error: ";
    return strncmp(message, prefix, strlen(prefix)) == 0 ? message + strlen(prefix) : message;
}

void scope_check(Context *context, tile_status status) {
    if (status == TILE_OK)
        return;
    /* A launcher's checks and the interpreter's reports come with their place in the source. */
    if (strstr(tile_error(), "error: "))
        context_fail_again(context, tile_error());
    context_fail(context, NOWHERE, "%s", tile_error());
}

static void close_bundle(void *bundle) {
    tile_bundle_close(bundle);
}

tile_bundle *scope_bundle(Context *context, tile_bundle *bundle) {
    context_defer(context, close_bundle, bundle);
    return bundle;
}

static void release_json(void *json) {
    json_decref(json);
}

json_t *scope_json(Context *context, json_t *json) {
    if (!json)
        context_fail(context, NOWHERE, "out of memory");
    context_defer(context, release_json, json);
    return json;
}

char *scope_json_text(Context *context, const json_t *json, size_t flags) {
    const size_t length = json_dumpb(json, NULL, 0, flags);
    char *text = context_allocate(context, length + 1, 1);
    if (!length || json_dumpb(json, text, length, flags) != length)
        context_fail(context, NOWHERE, "out of memory");
    return text;
}

json_t *scope_json_string(Context *context, const char *text) {
    json_t *string = json_string(text);
    if (string)
        return string;
    char *plain = context_copy(context, text, strlen(text));
    for (char *at = plain; *at; at++)
        if (*at & 0x80)
            *at = '?';
    return json_string(plain);
}
