#include "tools/tune/worker.h"

#include "compiler/code_cache.h"
#include "compiler/parallel.h"
#include "compiler/scope.h"
#include "tile/tuning.h"
#include "tools/tune/channel.h"
#include "tools/tune/rig.h"

#include <math.h>
#include <string.h>

typedef struct {
    tile_bundle *bundle;
    const tile_entry *entry;
    const tile_value *values;
    double pace;
} Slot;

typedef VEC(Slot) Slots;

typedef struct {
    int socket;
    const CommandLine *line;
    TunedCalls calls;
    const Device *device;
    bool is_warm;

    /* Of the call in hand. */
    Context *memory;
    const char *name;
    Rig *rig;
    Slots slots;

    Message request, reply;
} Worker;

static Bytes json_bytes(Context *context, json_t *json) {
    const char *text = scope_json_text(context, scope_json(context, json), JSON_COMPACT);
    return (Bytes){text, strlen(text)};
}

static void end_call(void *data) {
    Worker *worker = data;
    for (int i = 0; i < worker->slots.count; i++)
        tile_bundle_close(worker->slots.items[i].bundle);
    worker->slots = (Slots){0};
    if (worker->memory)
        context_destroy(worker->memory);
    worker->memory = NULL;
}

static void begin_call(Context *memory, Worker *worker) {
    const TunedCall *call = &worker->calls.items[worker->request.number];
    worker->name = call->name;
    const Arguments *arguments = arguments_read(memory, &call->arguments, &(Words){0});
    worker->rig = rig_open(memory, worker->device, arguments, worker->line->tolerance);
}

/* A trace is gathered beneath libtile's frames, where nothing may fail a context. */
typedef struct {
    Digest identity;
    int warps;
    json_t *lookups;
} Trace;

static void trace_lookup(void *data, int table, const int64_t *sizes, int count) {
    json_t *lookup = json_pack("[i]", table);
    for (int i = 0; i < count; i++)
        json_array_append_new(lookup, json_integer(sizes[i]));
    json_array_append_new(((Trace *)data)->lookups, lookup);
}

static void trace_dispatch(void *data, const tile_kernel *kernel, const void *code, size_t code_bytes,
                           const void *values, size_t value_bytes) {
    Trace *trace = data;
    const uint64_t facts[] = {kernel->threads, kernel->shared_bytes, kernel->scratch_bytes, kernel->entry};
    const Digest parts[] = {trace->identity, digest_of(code, code_bytes), digest_of(values, value_bytes),
                            digest_of(facts, sizeof facts)};
    trace->identity = digest_of(parts, sizeof parts);
    trace->warps = MAX(trace->warps, (int)(kernel->threads / kernel->subgroup_size));
}

static void add_slot(Context *memory, Worker *worker) {
    const Message *request = &worker->request;
    while (worker->slots.count <= request->number)
        VEC_PUSH(memory, &worker->slots, (Slot){0});
    Slot *slot = &worker->slots.items[request->number];
    scope_check(memory,
                tile_bundle_open(worker->device->handle, request->bytes.bytes, request->bytes.length, &slot->bundle));
    scope_check(memory, tile_bundle_find(slot->bundle, worker->name, &slot->entry));
    slot->values = rig_bind(memory, worker->rig, slot->entry);
    Trace trace = {.lookups = scope_json(memory, json_array())};
    scope_check(memory, tile_trace(slot->entry, slot->values, slot->entry->parameter_count,
                                   &(tile_tracer){trace_lookup, trace_dispatch, &trace}));
    worker->reply.bytes = json_bytes(memory, json_pack("[I, I, i, O]", (json_int_t)trace.identity.low,
                                                       (json_int_t)trace.identity.high, trace.warps, trace.lookups));
}

/* A driver may take as long to load a kernel as we took to compile it. A failure shows again when the kernel is run. */
static void load_slot(void *data, int index) {
    const Worker *worker = data;
    const Slot *slot = &worker->slots.items[((const int *)worker->request.bytes.bytes)[index]];
    (void)tile_prepare(slot->entry, slot->values, slot->entry->parameter_count);
}

static void use_slot(Worker *worker, Slot *slot) {
    const Message *request = &worker->request;
    if (request->kind == MESSAGE_REFERENCE) {
        rig_set_reference(worker->rig, slot->entry, slot->values);
    } else if (request->kind == MESSAGE_CHECK) {
        rig_check(worker->rig, slot->entry, slot->values, request->amount != 0);
    } else if (request->kind == MESSAGE_TIME) {
        if (!worker->is_warm)
            rig_warm_up(worker->rig, slot->entry, slot->values);
        worker->is_warm = true;
        worker->reply.amount = rig_time(worker->rig, slot->entry, slot->values, request->amount, &slot->pace);
    } else {
        tile_bundle_close(slot->bundle);
        slot->bundle = NULL;
    }
}

static void answer(Context *memory, void *data) {
    Worker *worker = data;
    const Message *request = &worker->request;
    if (request->kind == MESSAGE_BEGIN)
        begin_call(memory, worker);
    else if (request->kind == MESSAGE_ADD)
        add_slot(memory, worker);
    else if (request->kind == MESSAGE_LOAD)
        parallel_run(parallel_cores(), (int)(request->bytes.length / sizeof(int)), load_slot, worker);
    else
        use_slot(worker, &worker->slots.items[request->number]);
}

static void serve_request(Context *context, void *data) {
    Worker *worker = data;
    if (channel_receive(context, worker->socket, &worker->request, INFINITY) != CHANNEL_OK) {
        worker->socket = -1;
        return;
    }
    if (worker->request.kind == MESSAGE_BEGIN) {
        end_call(worker);
        worker->memory = context_create();
    }
    if (!worker->memory)
        context_fail(context, NOWHERE, "out of memory");
    worker->reply = (Message){.kind = MESSAGE_DONE};
    if (!context_protect(worker->memory, answer, worker))
        worker->reply = channel_failure(context_error(worker->memory));
    (void)channel_send(worker->socket, &worker->reply);
}

static void serve(Context *context, void *data) {
    Worker *worker = data;
    const Device *device = worker->device = device_open(context, worker->line->device);
    context_defer(context, end_call, worker);
    json_t *facts = json_pack("[s, s, o, b]", device->name, destination_name(context, &device->destination),
                              scope_json_string(context, device->info->name), device->info->is_gpu);
    (void)channel_send(worker->socket, &(Message){MESSAGE_DONE, .bytes = json_bytes(context, facts)});
    while (worker->socket >= 0)
        scope_run(context, serve_request, worker);
}

void worker_serve(int socket, const CommandLine *line, TunedCalls calls) {
    Worker worker = {socket, line, .calls = calls};
    Context *context = context_create();
    if (context && !context_protect(context, serve, &worker)) {
        const Message reply = channel_failure(context_error(context));
        (void)channel_send(socket, &reply);
    }
    if (context)
        context_destroy(context);
}
