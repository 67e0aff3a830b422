/* libFuzzer's way into the front end. An input is parsed, its kernels are checked, and each of its functions is
 * compiled for a made-up call. Any refusal will do, but IR that comes out must pass the verifier. */
#include "frontend/frontend.h"
#include "frontend/syntax.h"
#include "ir/verify.h"
#include "tests/fuzz/fuzzer.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_ENTRIES = 4, EXTENT = 16 };

static const Target target = {.name = "cpu", .chip = "generic", .device_type = "cpu", .subgroup_size = 1};

typedef struct {
    Frontend *frontend;
    EntryRequest request;
    Function *host;
} Attempt;

/* Going by the usual names: sizes, strides and constexprs are integers, and the rest matrices. */
static tile_value made_up(const char *name, const DLTensor *matrix) {
    const bool is_integer = *name == 'n' || *name == 's' || (*name >= 'A' && *name <= 'Z');
    return is_integer ? (tile_value){TILE_INT, .integer = EXTENT} : (tile_value){TILE_TENSOR, .tensor = matrix};
}

static void compile(Context *context, void *data) {
    Attempt *attempt = data;
    EntryRequest request = attempt->request;
    const Entry entry = frontend_describe(attempt->frontend, &request);
    alignas(64) float elements[EXTENT * EXTENT];
    const DLTensor matrix = {elements, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){EXTENT, EXTENT}, NULL, 0};
    NamedValue *arguments = NEW_ARRAY(context, NamedValue, entry.parameter_count);
    request.by_example = entry.is_kernel || !entry.parameter_count || !entry.parameters[0].kinds;
    for (int i = 0; request.by_example && i < entry.parameter_count; i++)
        if (!entry.parameters[i].has_default)
            arguments[request.argument_count++] =
                (NamedValue){entry.parameters[i].name, made_up(entry.parameters[i].name, &matrix)};
    request.arguments = arguments;
    request.grid = entry.is_kernel ? "1" : NULL;
    attempt->host = frontend_compile(attempt->frontend, &request).host;
}

static void verify(Context *context, void *host) {
    ir_verify(context, host, "parse");
}

static void try_file(Context *context, void *path) {
    Frontend *frontend = frontend_open(context, path, NULL);
    int count;
    frontend_check(frontend, &target, &count);
    const Node *module = syntax_parse_module(context, &(Map){0}, frontend_sources(frontend, &count)[0], false);
    for (int i = module->items.count - 1, left = MAX_ENTRIES; i >= 0 && left; i--) {
        const Node *statement = module->items.items[i];
        if (statement->kind != NODE_FUNCTION)
            continue;
        left--;
        const bool checks_claims = module->where.source->length % 2;
        Attempt attempt = {frontend, {statement->name, &target, .checks_claims = checks_claims}, NULL};
        if (context_protect(context, compile, &attempt) && !context_protect(context, verify, attempt.host)) {
            (void)fprintf(stderr, "%s\n", context_error(context));
            abort();
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    const int file = memfd_create("source", 0);
    Context *context = context_create();
    if (!context || write(file, bytes, length) != (ssize_t)length)
        abort();
    context_protect(context, try_file, context_format(context, "/proc/self/fd/%d", file));
    context_destroy(context);
    close(file);
    return 0;
}
