#include "compiler/launcher.h"

#include "base/spelling.h"
#include "compiler/code_cache.h"
#include "compiler/files.h"
#include "compiler/scope.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* What has been compiled is a list that only grows at its head, so calls read it without a lock. */
typedef struct Compiled {
    const tile_entry *entry;
    const struct Compiled *next;
} Compiled;

struct Launcher {
    const CompileOptions *options;
    EntryRequest request;
    const Device *device;
    tile_entry signature;
    bool is_bundle;

    _Atomic(const Compiled *) newest, last_used;
    pthread_mutex_t compiling; /* guards the rest */
    Context *memory;
    Map digests; /* of each source that has been read, by its path */
};

bool launcher_is_bundle(const char *path) {
    return !strcmp(file_extension(path), ".tilebin");
}

const tile_entry *launcher_signature(const Launcher *launcher) {
    return &launcher->signature;
}

const tile_entry *launcher_find_entry(Context *context, const tile_bundle *bundle, const char *name) {
    const tile_entry *entry;
    if (tile_bundle_find(bundle, name, &entry) == TILE_OK)
        return entry;
    Spelling spelling = {.typed = name};
    for (int i = 0; (entry = tile_bundle_entry(bundle, i)); i++)
        spelling_offer(&spelling, entry->name);
    context_fail(context, NOWHERE, "%s%s", tile_error(), spelling_hint(context, &spelling));
}

static void add_compiled(Context *memory, Launcher *launcher, tile_bundle *bundle) {
    (void)scope_bundle(memory, bundle);
    Compiled *compiled = NEW(memory, Compiled);
    compiled->entry = launcher_find_entry(memory, bundle, launcher->request.name);
    compiled->next = launcher->newest;
    launcher->newest = compiled;
}

/* Each compilation reads the sources anew. Code from two versions of one file must not be mixed in one launcher. */
static void remember_sources(Context *memory, Launcher *launcher, const Frontend *frontend) {
    int count;
    const Source *const *sources = frontend_sources(frontend, &count);
    for (int i = 0; i < count; i++) {
        const Digest digest = digest_of(sources[i]->text, sources[i]->length);
        void **known = map_slot(memory, &launcher->digests, sources[i]->path, strlen(sources[i]->path));
        if (!*known)
            *known = context_copy(memory, &digest, sizeof digest);
        if (!digest_equal(*(Digest *)*known, digest))
            context_fail(memory, NOWHERE, "%s has changed since it was loaded; load it again", sources[i]->path);
    }
}

/* One that keeps its candidates takes the winners in. */
static tile_bundle *open_bundle(Context *context, const CompileOptions *options, const Device *device) {
    tile_bundle *bundle;
    if (!options->tuning.winners.count) {
        scope_check(context, tile_bundle_open_file(device->handle, options->path, &bundle));
        return bundle;
    }
    const Text bytes = advice_retune(context, advice_list_bundle(context, options->path), &options->tuning.winners,
                                     device->info->name);
    scope_check(context, tile_bundle_open(device->handle, bytes.bytes, bytes.length, &bundle));
    return bundle;
}

Launcher *launcher_open(Context *context, const CompileOptions *options, const EntryRequest *request,
                        const Device *device) {
    Launcher *launcher = NEW(context, Launcher);
    launcher->options = options;
    launcher->request = *request;
    launcher->request.by_example = true;
    launcher->device = device;
    launcher->is_bundle = launcher_is_bundle(options->path);
    launcher->memory = scope_child(context);
    pthread_mutex_init(&launcher->compiling, NULL);

    if (launcher->is_bundle) {
        if (request->grid)
            context_fail(context, NOWHERE, "a bundle's grids are compiled in; call %s without one", request->name);
        add_compiled(context, launcher, open_bundle(context, options, device));
        launcher->signature = *launcher->newest->entry;
    } else {
        Frontend *frontend = frontend_open(context, options->path, &options->frontend);
        const Entry entry = compiler_describe(context, options, frontend, launcher->request, &device->destination);
        launcher->signature =
            (tile_entry){entry.name, compiler_parameters(context, &entry), entry.parameter_count, NULL};
        remember_sources(context, launcher, frontend);
    }
    if (launcher->signature.parameter_count > LAUNCHER_MAX_ARGUMENTS)
        context_fail(context, NOWHERE, "%s has more than %d parameters", request->name, LAUNCHER_MAX_ARGUMENTS);
    return launcher;
}

static const char *describe_signature(Context *context, const tile_entry *signature) {
    Text text = {0};
    text_printf(context, &text, "%s(", signature->name);
    for (int i = 0; i < signature->parameter_count; i++)
        text_printf(context, &text, "%s%s", i ? ", " : "", signature->parameters[i].name);
    text_printf(context, &text, ")");
    return text.bytes;
}

static const char *suggest_parameter(Context *context, const tile_entry *signature, const char *name) {
    Spelling spelling = {.typed = name};
    for (int i = 0; i < signature->parameter_count; i++)
        spelling_offer(&spelling, signature->parameters[i].name);
    return spelling_hint(context, &spelling);
}

static int find_parameter(Context *context, const tile_entry *signature, const char *name, int position) {
    if (!name && position >= signature->parameter_count)
        context_fail(context, NOWHERE, "too many arguments for %s", describe_signature(context, signature));
    if (!name)
        return position;
    for (int i = 0; i < signature->parameter_count; i++)
        if (!strcmp(signature->parameters[i].name, name))
            return i;
    context_fail(context, NOWHERE, "%s has no parameter '%s'%s", describe_signature(context, signature), name,
                 suggest_parameter(context, signature, name));
}

void launcher_bind(Context *context, const tile_entry *signature, const Arguments *arguments, tile_value *values,
                   int *origins) {
    int own_origins[LAUNCHER_MAX_ARGUMENTS];
    origins = origins ? origins : own_origins;
    memset(origins, -1, (size_t)signature->parameter_count * sizeof *origins);
    for (int i = 0; i < arguments->count; i++) {
        const int parameter = find_parameter(context, signature, arguments->names[i], i);
        if (origins[parameter] >= 0)
            context_fail(context, NOWHERE, "the argument '%s' is given twice", signature->parameters[parameter].name);
        origins[parameter] = i;
    }
    for (int i = 0; i < signature->parameter_count; i++) {
        const tile_parameter *parameter = &signature->parameters[i];
        if (origins[i] < 0 && !parameter->has_default)
            context_fail(context, NOWHERE, "%s needs the argument '%s'", describe_signature(context, signature),
                         parameter->name);
        values[i] = origins[i] < 0 ? parameter->default_value : arguments->values[origins[i]];
    }
}

void launcher_set_example(Context *context, EntryRequest *request, const Arguments *arguments) {
    NamedValue *named = NEW_ARRAY(context, NamedValue, arguments->count);
    for (int i = 0; i < arguments->count; i++)
        named[i] = (NamedValue){arguments->names[i], arguments->values[i]};
    request->by_example = true;
    request->arguments = named;
    request->argument_count = arguments->count;
}

Arguments *launcher_name_values(Context *context, const tile_entry *signature, const tile_value *values) {
    Arguments *arguments = NEW(context, Arguments);
    arguments->count = signature->parameter_count;
    for (int i = 0; i < arguments->count; i++) {
        arguments->names[i] = signature->parameters[i].name;
        arguments->values[i] = values[i];
    }
    return arguments;
}

Compilation launcher_plan(Context *context, const CompileOptions *options, const EntryRequest *request,
                          const Device *device) {
    Destinations destinations = {0};
    VEC_PUSH(context, &destinations, device->destination);
    CompileOptions *own = context_copy(context, options, sizeof *options);
    own->tuning.model = device->info->name;
    return compiler_plan(context, own, request, destinations);
}

tile_bundle *launcher_compile(Context *context, const CompileOptions *options, const EntryRequest *request,
                              const Device *device, Compilation *compilation) {
    *compilation = launcher_plan(context, options, request, device);
    const Text bytes = compiler_finish(context, options, compilation);
    tile_bundle *bundle;
    scope_check(context, tile_bundle_open(device->handle, bytes.bytes, bytes.length, &bundle));
    return bundle;
}

/* Tries what has been compiled, from `first` up to `end`. */
static tile_status try_compiled(Launcher *launcher, const Compiled *first, const Compiled *end,
                                const tile_value *values, Call *call) {
    for (const Compiled *compiled = first; compiled != end; compiled = compiled->next) {
        const tile_status status = call_describe(call, launcher->device, compiled->entry, values);
        if (status == TILE_MISS)
            continue;
        atomic_store_explicit(&launcher->last_used, compiled, memory_order_release);
        return status;
    }
    return TILE_MISS;
}

typedef struct {
    Launcher *launcher;
    const tile_value *values;
    const Compiled *newest_tried;
    Compilation compilation;
    tile_bundle *bundle;
} Example;

static void keep_example(Context *memory, void *data) {
    const Example *example = data;
    add_compiled(memory, example->launcher, example->bundle);
}

static void check_sources(Context *memory, void *data) {
    const Example *example = data;
    remember_sources(memory, example->launcher, example->compilation.frontend);
}

static void unlock(void *mutex) {
    pthread_mutex_unlock(mutex);
}

static void compile_example(Context *context, void *data) {
    Example *example = data;
    Launcher *launcher = example->launcher;
    pthread_mutex_lock(&launcher->compiling);
    context_defer(context, unlock, &launcher->compiling);
    /* Another thread may have compiled this very call meanwhile. */
    if (try_compiled(launcher, launcher->newest, example->newest_tried, example->values, NEW(context, Call)) !=
        TILE_MISS)
        return;

    EntryRequest request = launcher->request;
    launcher_set_example(context, &request, launcher_name_values(context, &launcher->signature, example->values));

    example->bundle = launcher_compile(context, launcher->options, &request, launcher->device, &example->compilation);
    if (!context_protect(launcher->memory, check_sources, example))
        tile_bundle_close(example->bundle);
    else if (context_protect(launcher->memory, keep_example, example))
        return;
    context_fail_again(context, context_error(launcher->memory));
}

void launcher_prepare(Context *context, Launcher *launcher, const tile_value *values, Call *call) {
    const Compiled *last = launcher->last_used, *newest = launcher->newest;
    tile_status status = last ? call_describe(call, launcher->device, last->entry, values) : TILE_MISS;
    if (status == TILE_MISS)
        status = try_compiled(launcher, newest, NULL, values, call);
    if (status == TILE_MISS && !launcher->is_bundle) {
        scope_run(context, compile_example, &(Example){.launcher = launcher, .values = values, .newest_tried = newest});
        status = try_compiled(launcher, launcher->newest, newest, values, call);
    }
    scope_check(context, status);
}
