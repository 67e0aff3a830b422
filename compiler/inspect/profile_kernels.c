/* What the compiler made of each launch: its accesses, the guards that it missed, its resources and its pipeline. */
#include "compiler/inspect/profile_internal.h"

#include "passes/common/editing.h"
#include "passes/common/facts.h"
#include "passes/common/runs.h"

enum { TIMELINE_STEPS = 8, REGISTER_STEP = 8, MOST_BLOCKS_OF_A_CORE = 32, BLOCKS_OF_MOST_THREADS = 2 };

void kernels_find_failed_guards(const Profile *profile, Kernel *kernel) {
    Context *context = profile->context;
    const Launch *launch = kernel->counts->launch;
    const Job job = {.context = context, .target = profile->target, .options = &profile->subject->options.passes};
    const int count = launch->kernel->body->parameters.count;
    const Scalar *arguments = launch->launch.arguments;
    bool *never_one = NEW_ARRAY(context, bool, count);
    Guard *likeliest = NEW_ARRAY(context, Guard, count), *wished = NEW_ARRAY(context, Guard, count);
    wish_unit_strides(&job, launch->kernel, never_one, likeliest);
    for (int i = 0; i < count; i++)
        never_one[i] = arguments[i] != 1;
    wish_unit_strides(&job, launch->kernel, never_one, wished);
    wish_alignment(&job, launch->kernel, true, wished);
    kernel->failed = NEW_ARRAY(context, Guard, count);
    for (int i = 0; i < count; i++)
        kernel->failed[i] = (Guard){likeliest[i].is_one && never_one[i],
                                    trailing_zeros(arguments[i]) < wished[i].zeros ? wished[i].zeros : 0};
}

/* Marks the values that this one is computed from, short of memory. */
static void mark_sources(Context *context, Value *value, bool *marked) {
    Values pending = {0};
    VEC_PUSH(context, &pending, value);
    while (pending.count) {
        const Value *next = pending.items[--pending.count];
        if (marked[next->id])
            continue;
        marked[next->id] = true;
        Value *carried[2];
        const int count = flowing_into(next, carried);
        for (int i = 0; i < count; i++)
            VEC_PUSH(context, &pending, carried[i]);
        for (int i = 0; !count && next->op && !is_access(next->op) && i < next->op->operand_count; i++)
            VEC_PUSH(context, &pending, next->op->operands[i]);
    }
}

int kernels_guard_of(const Profile *profile, const Kernel *kernel, const Tally *access) {
    const Op *op = access->op;
    const Function *function = kernel->counts->launch->kernel;
    const Movement *movement = schedule_find(&kernel->movements, op);
    const Type type = access_type(op);
    const int64_t widest = MIN(profile->target->vector_bytes, type_count(type) * element_bytes(type.element));
    if (!movement || movement->width_bytes >= widest || op->opcode == OP_ATOMIC)
        return -1;
    /* The address's own guards first, then the mask's. */
    bool *marked = NEW_ARRAY(profile->context, bool, function->value_count);
    for (int round = 0; round < 2; round++) {
        mark_sources(profile->context, round ? access_mask(op) : op->operands[0], marked);
        int found = -1;
        for (int i = 0; i < function->body->parameters.count; i++) {
            const Guard failed = kernel->failed[i];
            const bool is_strided = failed.is_one && access->sector_bytes > 1.5 * access->bytes;
            if (marked[function->body->parameters.items[i]->id] && (is_strided || (failed.zeros && found < 0)))
                found = i;
        }
        if (found >= 0)
            return found;
    }
    return -1;
}

const char *kernels_describe_guard(const Profile *profile, const Kernel *kernel, int parameter) {
    const Launch *launch = kernel->counts->launch;
    const char *name = launch_parameter_name(launch, parameter);
    const long long value = (long long)launch->launch.arguments[parameter],
                    multiple = 1LL << kernel->failed[parameter].zeros;
    if (launch->kernel->body->parameters.items[parameter]->type.element == ELEMENT_PTR)
        return context_format(profile->context, "`%s` is not aligned to %lld bytes", name, multiple);
    if (kernel->failed[parameter].is_one && multiple == 1)
        return context_format(profile->context, "`%s` is %lld, not 1", name, value);
    return context_format(profile->context, "`%s` is %lld, not a multiple of %lld", name, value, multiple);
}

static json_t *access_json(const Profile *profile, const Kernel *kernel, const Tally *tally) {
    Context *context = profile->context;
    const Movement *movement = schedule_find(&kernel->movements, tally->op);
    const int guard = kernels_guard_of(profile, kernel, tally);
    json_t *access = report_place(context, tally->op->location);
    json_object_update_new(
        access, json_pack("{s:o, s:s, s:o, s:o, s:s?, s:o, s:o, s:o, s:o}", "kernel",
                          scope_json_string(context, kernel->counts->launch->kernel->name), "kind",
                          ir_ops[tally->op->opcode].name, "buffer",
                          scope_json_string(context, launch_array_name(kernel->counts->launch,
                                                                       &profile->tiles->arrays.items[tally->array])),
                          "bytes", report_count(tally->bytes), "mechanism",
                          movement ? schedule_mechanism_name(movement->mechanism) : NULL, "width_bytes",
                          movement ? json_integer(movement->width_bytes) : json_null(), "sector_use",
                          report_number(MIN(tally->bytes / tally->sector_bytes, 1)), "unmasked",
                          report_number(tally->bytes / tally->most_bytes), "failed_guard",
                          guard < 0 ? json_null()
                                    : scope_json_string(context, kernels_describe_guard(profile, kernel, guard))));
    return access;
}

json_t *kernels_accesses_json(const Profile *profile) {
    json_t *accesses = json_array();
    EACH_KERNEL (kernel, profile)
        EACH_TALLY (tally, kernel)
            if (tally->array >= 0)
                json_array_append(accesses, access_json(profile, kernel, tally));
    return accesses;
}

/* The worst for each line. */
static json_t *conflicts_json(const Profile *profile, const Kernel *kernel) {
    json_t *conflicts = json_array();
    const Movements *all = &kernel->movements;
    for (int i = 0; i < all->count; i++) {
        const Movement *movement = &all->items[i];
        bool is_worst = movement->conflict_ways > 1;
        for (int j = 0; j < all->count && is_worst; j++)
            is_worst = all->items[j].op->location.line != movement->op->location.line ||
                       all->items[j].conflict_ways < movement->conflict_ways + (j >= i);
        if (!is_worst)
            continue;
        json_t *conflict = report_place(profile->context, movement->op->location);
        json_object_set_new(conflict, "ways", json_integer(movement->conflict_ways));
        json_array_append(conflicts, conflict);
    }
    return conflicts;
}

static void add_resources(const Profile *profile, const Kernel *kernel, json_t *object) {
    const BundleKernel *compiled = profile->trial->compilation.variants[kernel->variant].kernel;
    const Function *block = kernel->lanes->kernel;
    const Target *target = profile->target;
    const int registers = compiled->code.registers;
    json_object_update_new(object,
                           json_pack("{s:i, s:I, s:I, s:i, s:b, s:o, s:o, s:o}", "threads", block->threads,
                                     "shared_bytes", (json_int_t)block->shared_bytes, "scratch_bytes",
                                     (json_int_t)block->scratch_bytes, "cluster", MAX(block->cluster, 1), "persistent",
                                     block->persistent, "registers", registers ? json_integer(registers) : json_null(),
                                     "spill_bytes", registers ? json_integer(compiled->code.spill_bytes) : json_null(),
                                     "bank_conflicts", conflicts_json(profile, kernel)));
    if (target->max_threads == 1)
        return;
    const int core_threads = BLOCKS_OF_MOST_THREADS * target->max_threads;
    int64_t blocks = MIN(core_threads / block->threads, MOST_BLOCKS_OF_A_CORE);
    blocks = MIN(blocks, target->shared_bytes / MAX(block->shared_bytes, 1));
    blocks = MIN(blocks, target->block_registers / MAX(round_up(registers, REGISTER_STEP) * block->threads, 1));
    json_object_set_new(object, "blocks_of_a_core", json_integer(blocks));
    json_object_set_new(object, "occupancy", report_number((double)(blocks * block->threads) / core_threads));
}

/* The first steps of the loop with the largest dot, in units of one step's arithmetic. A step's copy starts when the
 * one before has ended and its slot is free. */
static json_t *timeline_json(const Kernel *kernel, int stages) {
    const Tally *dot = NULL;
    EACH_TALLY (tally, kernel)
        if (tally->op->opcode == OP_DOT && tally->op->parent->owner && (!dot || tally->flops > dot->flops))
            dot = tally;
    double copy = 0, compute = 0, ends[TIMELINE_STEPS], copied = 0;
    EACH_TALLY (tally, kernel)
        if (dot && tally->op->parent == dot->op->parent)
            *(tally->op->opcode == OP_LOAD ? &copy : &compute) +=
                tally->op->opcode == OP_LOAD ? tally->memory_seconds : tally->seconds;
    json_t *steps = json_array();
    for (int i = 0; copy > 0 && compute > 0 && i < TIMELINE_STEPS; i++) {
        const double copy_start = MAX(copied, i < stages ? 0 : ends[i - stages]);
        copied = copy_start + copy / compute;
        const double start = MAX(copied, i ? ends[i - 1] : 0);
        ends[i] = start + 1;
        json_array_append_new(steps, json_pack("{s:i, s:[f, f], s:[f, f]}", "slot", i % stages, "copy", copy_start,
                                               copied, "compute", start, ends[i]));
    }
    return steps;
}

json_t *kernels_json(const Profile *profile) {
    Context *context = profile->context;
    json_t *all = json_array();
    EACH_KERNEL (kernel, profile) {
        const Launch *launch = kernel->counts->launch;
        const char *config = launch->variant->config;
        json_t *object = report_place(context, launch->kernel->location);
        json_object_update_new(object, json_pack("{s:o, s:o, s:o, s:I, s:i, s:o}", "name",
                                                 scope_json_string(context, launch->kernel->name), "config",
                                                 config ? json_loads(config, 0, NULL) : json_null(), "grid",
                                                 report_triple(launch->launch.grid), "programs",
                                                 (json_int_t)launch_program_count(launch), "counted",
                                                 kernel->counts->sample.count, "share", report_number(kernel->share)));
        costs_add_load(profile, kernel, object);
        if (kernel->lanes && kernel->variant >= 0) {
            const int stages = schedule_stages(context, &profile->lanes->compilation.variants[kernel->variant]);
            add_resources(profile, kernel, object);
            json_object_set_new(object, "launches", json_integer(kernel->launch_count));
            json_object_set_new(object, "stages", json_integer(stages));
            json_object_set_new(object, "timeline", timeline_json(kernel, stages));
        }
        json_array_append(all, object);
    }
    return all;
}
