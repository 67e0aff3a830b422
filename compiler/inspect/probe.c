/* The stores are added to the front end's IR, with the address of their memory as a constant, so every target compiles
 * them like the source's own. A line in a loop is stored at its first run and at its last: an error shows first at the
 * line that made it, and only later at the lines above, which the loop carries it to. */
#include "compiler/inspect/probe.h"

#include "compiler/inspect/sampler.h"
#include "compiler/scope.h"
#include "ir/builder.h"
#include "passes/common/editing.h"

#include <string.h>

enum { PROBE_BYTES = 32 << 20, MOST_PROBES = 512, PROBE_ALIGNMENT = 64, UNTOUCHED = 0xA5 };

typedef struct {
    Location location;
    Type type;
    bool is_first_run;
    int64_t offset_bytes;
} Probe;

typedef struct {
    const char *kernel;
    const uint32_t *program;
    char *memory; /* on the device */
    VEC(Probe) probes;
    int64_t bytes;
    Builder builder;
    Map done; /* kernels */
} Probing;

static bool is_worth_probing(const Op *op) {
    Scalar constant;
    return op->result_count && ir_ops[op->opcode].effect != EFFECT_REGIONS && op->location.source &&
           op->results[0]->type.element != ELEMENT_PTR && !ir_constant_of(op->results[0], &constant);
}

/* The last operation with a value in each run of operations from one line. */
static void list_line_ends(Context *context, Op *op, Ops *ends) {
    if (ir_ops[op->opcode].effect == EFFECT_REGIONS)
        for (int r = 0; r < op->region_count; r++)
            for (Op *inner = op->regions[r]->first; inner; inner = inner->next)
                list_line_ends(context, inner, ends);
    if (!is_worth_probing(op))
        return;
    const Op *next = op->next;
    while (next && next->location.line == op->location.line && !is_worth_probing(next))
        next = next->next;
    if (!next || next->location.line != op->location.line)
        VEC_PUSH(context, ends, op);
}

static Value *is_wanted_run(Probing *probing, const Op *op, bool is_first_run) {
    Builder *builder = &probing->builder;
    Value *wanted = ir_bool(builder, true);
    for (int axis = 0; axis < GRID_AXES; axis++) {
        Value *id = grid_value(builder, OP_PROGRAM_ID, axis);
        wanted = ir_binary(builder, OP_AND, wanted, ir_binary_with(builder, OP_EQ, id, probing->program[axis]));
    }
    for (const Region *region = op->parent; is_first_run && region->owner; region = region->owner->parent)
        if (region->owner->opcode == OP_FOR)
            wanted = ir_binary(builder, OP_AND, wanted, ir_binary_with(builder, OP_EQ, region->parameters.items[0], 0));
    return wanted;
}

static void add_probe(Probing *probing, Op *op, bool is_first_run) {
    Builder *builder = &probing->builder;
    const Type type = op->results[0]->type;
    const Element element = type.element == ELEMENT_I1 ? ELEMENT_U8 : type.element;
    const int64_t bytes = round_up(type_count(type) * element_bytes(element), PROBE_ALIGNMENT);
    if (probing->bytes + bytes > PROBE_BYTES || probing->probes.count == MOST_PROBES)
        return;
    ir_build_after(builder, op);
    builder->location = op->location;
    Value *index = ir_splat(builder, ir_i32(builder, 0), type);
    for (int axis = 0; axis < type.rank; axis++)
        index = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, index, type.shape[axis]),
                          ir_coordinates(builder, type, axis));
    Value *start = ir_constant(builder, ELEMENT_PTR, (uintptr_t)probing->memory + (uint64_t)probing->bytes);
    Value *pointers = ir_offset(builder, ir_splat(builder, start, type), index, element_bytes(element));
    Value *value = ir_cast(builder, op->results[0], element);
    Value *mask = ir_splat(builder, is_wanted_run(probing, op, is_first_run), type);
    ir_op(builder, OP_STORE, OPERANDS(pointers, value, mask));
    VEC_PUSH(builder->context, &probing->probes,
             (Probe){op->location, type_with_element(type, element), is_first_run, probing->bytes});
    probing->bytes += bytes;
}

static void probe_launch(Op *launch, void *data) {
    Probing *probing = data;
    Context *context = probing->builder.context;
    if (launch->opcode != OP_LAUNCH || strcmp(launch->kernel->name, probing->kernel) != 0)
        return;
    void **done = map_slot(context, &probing->done, (const void *)&launch->kernel, sizeof(Function *));
    if (*done)
        return;
    *done = launch;
    probing->builder = ir_builder(context, launch->kernel);
    IR_EACH_OP (op, launch->kernel->body) {
        Ops ends = {0};
        list_line_ends(context, op, &ends);
        for (int i = 0; i < ends.count && op->opcode == OP_FOR; i++)
            add_probe(probing, ends.items[i], true);
        for (int i = 0; i < ends.count; i++)
            add_probe(probing, ends.items[i], false);
    }
}

static void add_probes(Context *context, Function *host, void *data) {
    Probing *probing = data;
    probing->builder.context = context;
    ir_walk(host->body, probe_launch, probing);
}

static Trial *prepare(Context *context, const Subject *subject, const Audit *audit, const Device *device,
                      Probing *probing) {
    probing->memory = device_borrow(context, device, PROBE_BYTES);
    scope_check(context, tile_fill(device->stream, probing->memory, UNTOUCHED, PROBE_BYTES));
    return trial_prepare_like(context, subject, device, audit->trial, add_probes, probing);
}

typedef struct {
    const Programs *programs;
    const uint32_t *grid;
    int next;
} Replay;

static bool replay_next(void *data, uint32_t id[GRID_AXES]) {
    Replay *replay = data;
    if (replay->next == replay->programs->count)
        return false;
    sampler_coordinates(replay->grid, replay->programs->items[replay->next++], id);
    return true;
}

/* Runs an interpreter's trial, which may also reach the probes' memory; with an audit, only the programs of that. */
static void interpret(Context *context, Trial *trial, const Probing *probing, const Audit *audit) {
    trial_record(context, trial);
    for (int i = 0; i < trial->launches.count; i++) {
        Launch *launch = &trial->launches.items[i];
        const int count = launch->launch.buffer_count++;
        InterpBuffer *buffers = NEW_ARRAY(context, InterpBuffer, count + 1);
        launch->launch.buffers = memcpy(buffers, launch->launch.buffers, (size_t)count * sizeof(InterpBuffer));
        buffers[count] = (InterpBuffer){(uintptr_t)probing->memory, (uintptr_t)probing->memory + PROBE_BYTES};
        Replay replay = {audit ? &audit->programs[i] : NULL, launch->launch.grid, 0};
        trial_observe(context, launch, audit ? &(InterpObserver){replay_next, NULL, NULL, NULL, &replay} : NULL);
    }
}

/* The two kernels differ only where the source asks which device it is on. */
static const Probe *find_twin(const Probing *probing, const Probe *probe, int *from) {
    for (int i = *from; i < probing->probes.count; i++) {
        const Probe *twin = &probing->probes.items[i];
        if (twin->location.line == probe->location.line && twin->location.column == probe->location.column &&
            type_equal(twin->type, probe->type) && twin->is_first_run == probe->is_first_run) {
            *from = i + 1;
            return twin;
        }
    }
    return NULL;
}

Divergence probe_divergence(Context *context, const Subject *subject, const Audit *audit, const Device *device,
                            const Writer *writer, const Tolerance *tolerance) {
    Probing expected = {.kernel = audit->trial->launches.items[writer->launch].kernel->name,
                        .program = writer->program};
    Probing actual = expected;
    interpret(context, prepare(context, subject, audit, audit->trial->device, &expected), &expected, audit);
    Trial *trial = prepare(context, subject, audit, device, &actual);
    if (device->recorder)
        interpret(context, trial, &actual, NULL);
    else
        trial_run(context, trial);
    char *values = NEW_ARRAY(context, char, actual.bytes + 1);
    scope_check(context, tile_download(device->stream, values, actual.memory, (size_t)actual.bytes));

    for (int i = 0, from = 0; i < expected.probes.count; i++) {
        const Probe *probe = &expected.probes.items[i], *twin = find_twin(&actual, probe, &from);
        if (!twin)
            continue;
        const Element element = probe->type.element;
        const Deviation deviation =
            deviation_measure(element, values + twin->offset_bytes, expected.memory + probe->offset_bytes, NULL,
                              type_count(probe->type), tolerance_of(tolerance, element));
        if (deviation.mismatches)
            return (Divergence){probe->location, probe->type, deviation.mismatch};
    }
    return (Divergence){0};
}
