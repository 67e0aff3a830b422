/* The front end's entry points. library/entries.tile does their work, and this file converts for it. */
#include "base/spelling.h"
#include "frontend/annotations.h"
#include "frontend/check.h"
#include "frontend/host.h"
#include "frontend/log.h"
#include "frontend/modules.h"
#include "tile/tile.h"

#include <string.h>

struct Frontend {
    Evaluator evaluator;
};

Frontend *frontend_open(Context *context, const char *path, const FrontendOptions *options) {
    Frontend *frontend = NEW(context, Frontend);
    Evaluator *evaluator = &frontend->evaluator;
    evaluator->context = context;
    if (options)
        evaluator->options = *options;
    evaluator->defines_used = NEW_ARRAY(context, bool, evaluator->options.define_count);
    evaluator->none = object_new(evaluator, OBJECT_NONE);
    for (int i = 0; i < 2; i++) {
        evaluator->bools[i] = object_new(evaluator, OBJECT_BOOL);
        evaluator->bools[i]->integer = i;
    }
    modules_open(evaluator, path);
    return frontend;
}

const Source *const *frontend_sources(const Frontend *frontend, int *count) {
    return modules_sources(&frontend->evaluator, count);
}

const char *const *frontend_annotated_launchers(Frontend *frontend, int *count) {
    const Node *module = module_syntax(modules_main(&frontend->evaluator));
    Names names = {0};
    for (int i = 0; i < module->items.count; i++)
        if (annotation_marks_launcher(module->items.items[i]))
            syntax_bound_names(frontend->evaluator.context, module->items.items[i], &names);
    *count = names.count;
    return names.items;
}

void frontend_check_defines(Frontend *frontend) {
    const Evaluator *evaluator = &frontend->evaluator;
    for (int i = 0; i < evaluator->options.define_count; i++)
        if (!evaluator->defines_used[i])
            context_fail(evaluator->context, NOWHERE, "-D %s names no global and no constexpr of what was compiled",
                         evaluator->options.defines[i].name);
}

/* Forgets the last entry, which may have ended in a failure. */
static void begin(Evaluator *evaluator, const EntryRequest *request, Entry *entry) {
    *entry = (Entry){.name = evaluator_name(evaluator, request->name)};
    evaluator->request = request;
    evaluator->frame = NEW(evaluator->context, Frame);
    *evaluator->frame =
        (Frame){.module = modules_main(evaluator), .scope = NEW(evaluator->context, Scope), .statement = -1};
    evaluator->where = NOWHERE;
    evaluator->steps = evaluator->depth = evaluator->try_depth = 0;
    evaluator->raised = evaluator->handled = (Raised){0};
    evaluator->instances = (Map){0};
    evaluator->kernel = NULL;
    evaluator->on_trial = evaluator->combining = evaluator->throwing = false;
    modules_rewind(evaluator, 0);
    host_begin(evaluator, entry);
}

/* A launcher may take over its kernel's name. With a grid, the kernel is meant. */
static Object *shadowed_kernel(Evaluator *evaluator, const char *name, Object *launcher) {
    const Nodes binders = module_binders(evaluator, modules_main(evaluator), name);
    for (int i = binders.count - 1; i >= 0; i--) {
        const Node *binder = binders.items[i];
        Object *kernel = binder->kind == NODE_FUNCTION && syntax_decorator(binder, "jit")
                             ? module_definition(evaluator, modules_main(evaluator), binder)
                             : NULL;
        if (kernel)
            return kernel;
    }
    return launcher;
}

static Object *find_entry(Evaluator *evaluator) {
    const char *name = evaluator->host->entry->name;
    Object *found = module_global(evaluator, modules_main(evaluator), name);
    if (found && found->kind == OBJECT_FUNCTION && evaluator->request->grid)
        return shadowed_kernel(evaluator, name, found);
    if (found)
        return found;
    const Node *module = module_syntax(modules_main(evaluator));
    Spelling spelling = {.typed = name};
    for (int i = 0; i < module->items.count; i++)
        if (module->items.items[i]->kind == NODE_FUNCTION)
            spelling_offer(&spelling, module->items.items[i]->name);
    Text functions = {0};
    for (int i = 0; i < module->items.count && functions.length < 400; i++)
        if (module->items.items[i]->kind == NODE_FUNCTION)
            text_printf(evaluator->context, &functions, "%s%s", functions.length ? ", " : "; it has ",
                        module->items.items[i]->name);
    evaluator_refuse(evaluator, "%s has no launcher or kernel named '%s'%s%s", module->where.source->path, name,
                     functions.length ? functions.bytes : "", spelling_hint(evaluator->context, &spelling));
}

static tile_value to_value(const Object *object) {
    switch (object->kind) {
    case OBJECT_BOOL: return (tile_value){TILE_BOOL, .integer = (int64_t)object->integer};
    case OBJECT_INT: return (tile_value){TILE_INT, .integer = (int64_t)object->integer};
    case OBJECT_FLOAT: return (tile_value){TILE_FLOAT, .real = object->real};
    case OBJECT_STRING: return (tile_value){TILE_STRING, .string = object->text};
    case OBJECT_DTYPE: return (tile_value){TILE_DTYPE, .dtype = (tile_dtype)object->element};
    default: return (tile_value){TILE_NONE, .integer = 0};
    }
}

static void describe(Evaluator *evaluator, const EntryRequest *request, Entry *entry) {
    begin(evaluator, request, entry);
    modules_survey(evaluator);
    modules_rewind(evaluator, 0);
    Object *const *answer =
        call_library(evaluator, "tilec.entries", "describe", OBJECTS(find_entry(evaluator)))->items.items;
    entry->is_kernel = answer[0]->integer;
    entry->parameter_count = answer[1]->items.count;
    EntryParameter *parameters = NEW_ARRAY(evaluator->context, EntryParameter, entry->parameter_count);
    for (int i = 0; i < entry->parameter_count; i++) {
        Object *const *row = answer[1]->items.items[i]->items.items;
        parameters[i] =
            (EntryParameter){row[0]->text, (unsigned)row[1]->integer, row[2] == evaluator->none ? NULL : row[2]->text,
                             row[3]->integer, to_value(row[4])};
    }
    entry->parameters = parameters;
}

Entry frontend_describe(Frontend *frontend, const EntryRequest *request) {
    Entry entry;
    describe(&frontend->evaluator, request, &entry);
    return entry;
}

static void check_array(Evaluator *evaluator, const NamedValue *argument) {
    const DLTensor *tensor = argument->value.tensor;
    if (tile_dtype_from_dlpack(tensor->dtype) == TILE_DTYPE_COUNT)
        evaluator_refuse(evaluator, "the elements of '%s' are of no type that kernels have", argument->name);
    if (tensor->ndim < 0 || tensor->ndim > TILE_MAX_RANK)
        evaluator_refuse(evaluator, "'%s' has %d axes, and the limit is %d", argument->name, tensor->ndim,
                         TILE_MAX_RANK);
}

static const tile_value *order_example(Evaluator *evaluator, const EntryRequest *request, const Entry *entry) {
    tile_value *values = NEW_ARRAY(evaluator->context, tile_value, entry->parameter_count);
    bool *given = NEW_ARRAY(evaluator->context, bool, entry->parameter_count);
    for (int i = 0; i < request->argument_count; i++) {
        const NamedValue *argument = &request->arguments[i];
        int place = 0;
        while (place < entry->parameter_count && strcmp(entry->parameters[place].name, argument->name) != 0)
            place++;
        if (place == entry->parameter_count)
            evaluator_refuse(evaluator, "%s takes no argument '%s'", entry->name, argument->name);
        if (argument->value.kind == TILE_TENSOR)
            check_array(evaluator, argument);
        values[place] = argument->value;
        given[place] = true;
    }
    for (int i = 0; i < entry->parameter_count; i++) {
        if (!given[i] && !entry->parameters[i].has_default)
            evaluator_refuse(evaluator, "%s needs the argument '%s'", entry->name, entry->parameters[i].name);
        if (!given[i])
            values[i] = entry->parameters[i].default_value;
    }
    return values;
}

static void run_entry(Evaluator *evaluator, void *data) {
    (void)data;
    call_library(evaluator, "tilec.entries", "run", OBJECTS(find_entry(evaluator)));
}

Entry frontend_compile(Frontend *frontend, const EntryRequest *request) {
    Evaluator *evaluator = &frontend->evaluator;
    Entry entry;
    describe(evaluator, request, &entry);
    if (request->by_example)
        entry.example = order_example(evaluator, request, &entry);
    modules_rewind(evaluator, 0);
    host_explore(evaluator, run_entry, NULL);
    ir_yield(&evaluator->host->builder, 0, NULL);
    if (!entry.returns_tuple && entry.result_kinds[0] == 1u << TILE_NONE)
        entry.result_count = 0;
    entry.host = evaluator->host->builder.function;
    log_finish(entry.host, &evaluator->host->log_texts);
    return entry;
}

typedef struct {
    Evaluator *evaluator;
    const FoundKernel *kernel;
    KernelCheck *check;
} Checking;

static void check_kernel(Context *context, void *data) {
    (void)context;
    const Checking *checking = data;
    Evaluator *evaluator = checking->evaluator;
    evaluator->where = checking->kernel->node->where;
    if (checking->kernel->around) {
        check_nested(evaluator, modules_main(evaluator), checking->kernel);
        return;
    }
    Object *entry = module_definition(evaluator, modules_main(evaluator), checking->kernel->node);
    if (entry && entry->kind == OBJECT_FUNCTION) /* a later statement makes it a kernel */
        entry = module_global(evaluator, modules_main(evaluator), checking->kernel->name);
    if (!entry) { /* it is defined only for other targets */
        checking->check->name = NULL;
        return;
    }
    Object *const *answer = call_library(evaluator, "tilec.checks", "kernel_of",
                                         OBJECTS(entry, object_string(evaluator, checking->kernel->name)))
                                ->items.items;
    check_function(evaluator, answer[0]);
    checking->check->note = answer[1] == evaluator->none ? NULL : answer[1]->text;
}

static void explain(const Evaluator *evaluator, KernelCheck *check) {
    static const char mark[] = ": error: ";
    const char *error = context_error(evaluator->context);
    const char *split = strstr(error, mark);
    const char *reason = split ? split + strlen(mark) : error;
    check->place = context_copy(evaluator->context, error, split ? (size_t)(split - error) : 0);
    check->reason = context_copy(evaluator->context, reason, strcspn(reason, "\n"));
    check->verdict = evaluator->throwing && evaluator->raised.is_lacking ? VERDICT_CANNOT : VERDICT_NEEDS_CHANGE;
}

const KernelCheck *frontend_check(Frontend *frontend, const Target *target, int *count) {
    Evaluator *evaluator = &frontend->evaluator;
    Entry entry;
    const EntryRequest request = {.name = "", .target = target};
    begin(evaluator, &request, &entry);
    const FoundKernels kernels = check_find_kernels(evaluator, modules_main(evaluator));
    KernelCheck *checks = NEW_ARRAY(evaluator->context, KernelCheck, kernels.count);
    *count = 0;
    for (int i = 0; i < kernels.count; i++) {
        KernelCheck *check = &checks[*count];
        *check = (KernelCheck){kernels.items[i].name, .line = (int)kernels.items[i].node->where.line};
        begin(evaluator, &request, &entry);
        if (!context_protect(evaluator->context, check_kernel, &(Checking){evaluator, &kernels.items[i], check}))
            explain(evaluator, check);
        *count += check->name != NULL;
    }
    return checks;
}
