/* Turns a kernel into steps. A value's registers are used again after its last use, so memory grows with what is live
 * and not with the kernel's length. A loop's results share registers with the parameters that carry them; otherwise no
 * result shares any with an operand. */
#include "ir/interp_machine.h"

#include <assert.h>

enum { UNKNOWN_BUFFER = -2, MAX_REGISTERS = 1 << 28 };

typedef VEC(uint32_t) Places;

typedef struct {
    Context *context;
    const Function *kernel;
    Program program;
    Map free_places;       /* from a number of registers to Places */
    const Op **last_users; /* by id: the last operation of the value's own region that uses it, or holds a use */
    int32_t *buffers;      /* by id: see Step.buffer */
    bool buffers_changed, is_observed;
    Values *awaited; /* by id: the awaited tiles that it is, or is computed from at each use */
} Decoder;

static StepFunction *const simple_steps[OP_COUNT] = {
    [OP_ASSUME] = step_assume,
    [OP_CONSTANT] = step_constant,
    [OP_IOTA] = step_iota,
    [OP_PROGRAM_ID] = step_program,
    [OP_PROGRAM_COUNT] = step_program,
    [OP_BROADCAST] = step_broadcast,
    [OP_RESHAPE] = step_copy,
    [OP_SLICE] = step_slice,
    [OP_GATHER] = step_gather,
    [OP_REDUCE] = step_reduce,
    [OP_SCAN] = step_scan,
    [OP_DOT] = step_dot,
    [OP_LOAD] = step_load,
    [OP_STORE] = step_store,
    [OP_ATOMIC] = step_atomic,
    [OP_CHECK] = step_check,
    [OP_PRINT] = step_print,
    [OP_ASSEMBLY] = step_assembly,
    [OP_BARRIER] = step_barrier,
    [OP_MOVE] = step_copy,
    [OP_RING] = step_ring,
    [OP_COPY_ASYNC] = step_copy_async,
    [OP_AWAIT] = step_await,
    [OP_CHANNEL] = step_nothing,
    [OP_RECEIVE] = step_receive,
    [OP_RELEASE] = step_nothing,
    [OP_FINISH] = step_nothing,
    [OP_TURN] = step_nothing,
    [OP_THREAD] = step_thread,
    [OP_SHARED] = step_memory,
    [OP_SCRATCH] = step_memory,
    [OP_VECTOR] = step_vector,
    [OP_EXTRACT] = step_extract,
    [OP_INSERT] = step_insert,
    [OP_FOLD] = step_fold,
    [OP_ARRAY] = step_array,
    [OP_GET] = step_get,
    [OP_SET] = step_set,
    [OP_READ] = step_read,
    [OP_WRITE] = step_write,
    [OP_UPDATE] = step_update,
    [OP_SHUFFLE] = step_subgroup,
    [OP_LANE_FOLD] = step_subgroup,
    [OP_MATRIX_READ] = step_subgroup,
    [OP_MATRIX_WRITE] = step_subgroup,
    [OP_MATRIX_MULTIPLY] = step_subgroup,
    [OP_COPY_START] = step_copy_start,
    [OP_COPY_COMMIT] = step_copy_commit,
    [OP_COPY_WAIT] = step_copy_wait,
    [OP_BLOCK_ID] = step_block,
    [OP_BLOCK_COUNT] = step_block,
    [OP_BLOCK_RANK] = step_block,
    [OP_SUBGROUP] = step_subgroup,
    [OP_ELECT] = step_subgroup,
    [OP_MATRIX_OF] = step_subgroup,
    [OP_MATRIX_ELEMENT] = step_subgroup,
    [OP_PATCH_READ] = step_subgroup,
    [OP_PATCH_WRITE] = step_subgroup,
    [OP_PATCH_PREFETCH] = step_subgroup,
    [OP_FRAGMENT_READ] = step_subgroup,
    [OP_FRAGMENT_WRITE] = step_subgroup,
    [OP_FRAGMENT_MULTIPLY] = step_subgroup,
    [OP_CREW_MULTIPLY] = step_crew,
    [OP_CREW_FENCE] = step_crew,
    [OP_CREW_COMMIT] = step_crew,
    [OP_CREW_WAIT] = step_crew,
    [OP_CREW_REGISTERS] = step_crew,
    [OP_CREW_OPERAND] = step_crew_operand,
    [OP_PUBLISH] = step_publish,
    [OP_SIGNAL_INIT] = step_signal_init,
    [OP_SIGNAL_ARRIVE] = step_signal_arrive,
    [OP_SIGNAL_WAIT] = step_signal_wait,
    [OP_COPY_SIGNAL] = step_copy_signal,
    [OP_PEER_WRITE] = step_peer_write,
    [OP_BOX_LOAD] = step_box_load,
    [OP_BOX_STORE] = step_box_store,
    [OP_BOX_COMMIT] = step_box_commit,
    [OP_BOX_WAIT] = step_box_wait,
    [OP_PREFETCH] = step_nothing,
    [OP_START_READS] = step_nothing,
    [OP_FOLLOWS] = step_follows,
    [OP_PAIR_MULTIPLY] = step_pair_multiply,
    [OP_BLOCK_MULTIPLY] = step_block_multiply,
};

static void note_use(Decoder *decoder, const Value *value, const Op *user) {
    while (user->parent != value->region)
        user = user->parent->owner;
    decoder->last_users[value->id] = user;
}

static bool is_computed_tile(const Op *op) {
    return op->result_count == 1 && !op->region_count && op->results[0]->type.rank &&
           op->results[0]->home == HOME_COMPUTED;
}

static void add_once(Context *context, Values *set, Value *value) {
    for (int i = 0; i < set->count; i++)
        if (set->items[i] == value)
            return;
    VEC_PUSH(context, set, value);
}

static void find_uses(Op *op, void *data) {
    Decoder *decoder = data;
    for (int i = 0; i < op->operand_count; i++) {
        const Values *awaited = &decoder->awaited[op->operands[i]->id];
        note_use(decoder, op->operands[i], op);
        for (int j = 0; j < awaited->count; j++) {
            note_use(decoder, awaited->items[j], op);
            if (is_computed_tile(op))
                add_once(decoder->context, &decoder->awaited[op->results[0]->id], awaited->items[j]);
        }
    }
    if (op->opcode == OP_AWAIT)
        add_once(decoder->context, &decoder->awaited[op->results[0]->id], op->results[0]);
}

static void survey(Op *op, void *data) {
    Program *program = data;
    program->uses[op->opcode] = true;
    for (int i = 0; i < op->operand_count && op->opcode == OP_CREW_MULTIPLY; i++) {
        const Value *array = op->operands[i];
        if (array->type.items && !program->crew_items[array->id]) {
            program->crew_items[array->id] = 1 + program->crew_item_count;
            program->crew_item_count += array->type.items;
        }
    }
}

static void join_buffer(Decoder *decoder, const Value *value, int32_t buffer) {
    int32_t *known = &decoder->buffers[value->id];
    if (buffer == UNKNOWN_BUFFER || buffer == *known || *known == ANY_BUFFER)
        return;
    *known = *known == UNKNOWN_BUFFER ? buffer : ANY_BUFFER;
    decoder->buffers_changed = true;
}

/* Pointers flow into a control operation's result from its initial value and from each region's yield. */
static void trace_carried(Decoder *decoder, const Op *op, int index) {
    const Value *result = op->results[index];
    const int first = op->opcode == OP_FOR;
    if (op->opcode != OP_IF)
        join_buffer(decoder, result, decoder->buffers[op->operands[first + index]->id]);
    for (int r = 0; r < op->region_count; r++) {
        const Region *region = op->regions[r];
        if (op->opcode != OP_WHILE || r == 1)
            join_buffer(decoder, result, decoder->buffers[region->last->operands[index]->id]);
        if (op->opcode != OP_IF)
            join_buffer(decoder, region->parameters.items[first + index], decoder->buffers[result->id]);
    }
}

static void trace_pointers(Op *op, void *data) {
    Decoder *decoder = data;
    for (int r = 0; r < op->result_count; r++) {
        if (op->results[r]->type.element != ELEMENT_PTR)
            continue;
        if (ir_ops[op->opcode].effect == EFFECT_REGIONS) {
            trace_carried(decoder, op, r);
            continue;
        }
        bool from_pointer = false;
        for (int i = 0; i < op->operand_count && !op->region_count; i++)
            if (op->operands[i]->type.element == ELEMENT_PTR) {
                join_buffer(decoder, op->results[r], decoder->buffers[op->operands[i]->id]);
                from_pointer = true;
            }
        if (!from_pointer)
            join_buffer(decoder, op->results[r], ANY_BUFFER);
    }
}

static void find_buffers(Decoder *decoder) {
    const Function *kernel = decoder->kernel;
    for (uint32_t id = 0; id < kernel->value_count; id++)
        decoder->buffers[id] = UNKNOWN_BUFFER;
    for (int i = 0; i < kernel->body->parameters.count; i++)
        decoder->buffers[kernel->body->parameters.items[i]->id] = i;
    do {
        decoder->buffers_changed = false;
        ir_walk(kernel->body, trace_pointers, decoder);
    } while (decoder->buffers_changed);
}

/* Registers for one value of the type; of an array, for one item. */
static int64_t item_registers(const Decoder *decoder, Type type) {
    return type.matrix ? divide_up(type_count(type), decoder->kernel->subgroup_size) : type_count(type);
}

static int64_t value_registers(const Decoder *decoder, const Value *value) {
    if (ir_made_by(value, OP_RING))
        return value->op->attributes[0] * TICKET_REGISTERS;
    const bool has_ticket = value->home == HOME_FLIGHT || ir_made_by(value, OP_AWAIT);
    return item_registers(decoder, value->type) * MAX(value->type.items, 1) + (has_ticket ? TICKET_REGISTERS : 0);
}

static Places *free_places(Decoder *decoder, int64_t count) {
    void **slot = map_slot(decoder->context, &decoder->free_places, &count, sizeof count);
    if (!*slot)
        *slot = NEW(decoder->context, Places);
    return *slot;
}

static uint32_t take_registers(Decoder *decoder, int64_t count) {
    Places *places = free_places(decoder, count);
    if (places->count)
        return places->items[--places->count];
    if (count > MAX_REGISTERS - decoder->program.register_count)
        context_fail(decoder->context, decoder->kernel->location,
                     "the interpreter cannot run %s, which keeps more than %d elements live at once",
                     decoder->kernel->name, MAX_REGISTERS);
    decoder->program.register_count += (uint32_t)count;
    return decoder->program.register_count - (uint32_t)count;
}

static void give_registers(Decoder *decoder, uint32_t place, int64_t count) {
    Places *places = free_places(decoder, count);
    VEC_PUSH(decoder->context, places, place);
}

static uint32_t place_of(const Decoder *decoder, const Value *value) {
    return decoder->program.places[value->id];
}

static void place_values(Decoder *decoder, int count, Value *const *values) {
    for (int i = 0; i < count; i++)
        decoder->program.places[values[i]->id] = take_registers(decoder, value_registers(decoder, values[i]));
}

static void give_value(Decoder *decoder, const Value *value) {
    give_registers(decoder, place_of(decoder, value), value_registers(decoder, value));
}

/* Returns the step's number. */
static int emit(Decoder *decoder, Step step) {
    VEC_PUSH(decoder->context, &decoder->program.steps, step);
    return decoder->program.steps.count - 1;
}

static void jump_here(Decoder *decoder, int from) {
    decoder->program.steps.items[from].jump = decoder->program.steps.count - from;
}

static void emit_jump_back(Decoder *decoder, Step step, int to) {
    step.jump = to - decoder->program.steps.count;
    emit(decoder, step);
}

/* Sets the operation's results all at once: a value that is in another result's registers goes through spare ones. */
static void emit_carry(Decoder *decoder, const Op *op, Value *const *values, StepFunction *copy) {
    Step *copies = NEW_ARRAY(decoder->context, Step, op->result_count);
    for (int i = 0; i < op->result_count; i++) {
        const uint32_t count = (uint32_t)value_registers(decoder, op->results[i]);
        const uint32_t from = place_of(decoder, values[i]);
        copies[i] = (Step){copy, count, place_of(decoder, op->results[i]), {from}, .op = op};
        for (int j = 0; j < i; j++)
            if (from == copies[j].result) {
                copies[i].operands[0] = take_registers(decoder, count);
                emit(decoder, (Step){step_copy, count, copies[i].operands[0], {from}, .op = op});
            }
    }
    for (int i = 0; i < op->result_count; i++) {
        if (copies[i].result != copies[i].operands[0])
            emit(decoder, copies[i]);
        if (copies[i].operands[0] != place_of(decoder, values[i]))
            give_registers(decoder, copies[i].operands[0], copies[i].count);
    }
}

static void decode_op(Decoder *decoder, const Op *op);

static void emit_slot_checks(Decoder *decoder, const Op *op) {
    for (int i = 0; i < op->operand_count; i++) {
        const Values *awaited = &decoder->awaited[op->operands[i]->id];
        for (int j = 0; j < awaited->count; j++) {
            const uint32_t ticket =
                place_of(decoder, awaited->items[j]) + (uint32_t)type_count(awaited->items[j]->type);
            emit(decoder, (Step){step_still_in_slot, .operands = {ticket}, .op = op});
        }
    }
}

/* Decodes all but the yield. What that uses is given back too, which is safe as long as the caller takes no registers
 * before it has used them; so the carry, which takes some, is emitted here when `copy` is given. */
static void decode_region(Decoder *decoder, const Region *region, StepFunction *copy) {
    Map dying = {0}; /* from an operation to the Values that it is the last to use */
    for (const Op *op = region->first; op; op = op->next) {
        if (!is_computed_tile(op))
            emit_slot_checks(decoder, op);
        if (op->opcode != OP_YIELD)
            decode_op(decoder, op);
        else if (copy)
            emit_carry(decoder, region->owner, op->operands, copy);

        for (int i = 0; i < op->result_count; i++) {
            const Op *last = decoder->last_users[op->results[i]->id];
            last = op->opcode == OP_RING ? region->last : last ? last : op; /* tickets point into a ring */
            void **slot = map_slot(decoder->context, &dying, (const void *)&last, sizeof(const Op *));
            if (!*slot)
                *slot = NEW(decoder->context, Values);
            VEC_PUSH(decoder->context, (Values *)*slot, op->results[i]);
        }
        const Values *dead = map_find(&dying, (const void *)&op, sizeof(const Op *));
        for (int i = 0; dead && i < dead->count; i++)
            give_value(decoder, dead->items[i]);
    }
}

static void enter_loop(Decoder *decoder, const Op *op) {
    const int first = op->opcode == OP_FOR;
    for (int r = 0; r < op->region_count; r++)
        for (int i = 0; i < op->result_count; i++)
            decoder->program.places[op->regions[r]->parameters.items[first + i]->id] =
                place_of(decoder, op->results[i]);
    emit_carry(decoder, op, op->operands + first, step_copy);
}

static void decode_for(Decoder *decoder, const Op *op) {
    Value *index = op->regions[0]->parameters.items[0];
    place_values(decoder, 1, &index);
    enter_loop(decoder, op);
    Step step = {step_for_enter, 1, place_of(decoder, index), {place_of(decoder, op->operands[0])}, .op = op};
    const int entry = emit(decoder, step);
    decode_region(decoder, op->regions[0], step_copy);
    step.run = step_for_again;
    emit_jump_back(decoder, step, entry + 1);
    jump_here(decoder, entry);
    give_value(decoder, index);
}

static int emit_unless(Decoder *decoder, const Op *op, const Value *condition) {
    return emit(decoder, (Step){step_unless, .operands = {place_of(decoder, condition)}, .op = op});
}

static bool is_in_combiner(const Op *op) {
    while (op && op->opcode != OP_REDUCE && op->opcode != OP_SCAN)
        op = op->parent->owner;
    return op;
}

static void decode_while(Decoder *decoder, const Op *op) {
    enter_loop(decoder, op);
    const int top = decoder->program.steps.count;
    decode_region(decoder, op->regions[0], NULL);
    const int test = emit_unless(decoder, op, op->regions[0]->last->operands[0]);
    decode_region(decoder, op->regions[1], step_while_carry);
    /* A combining region runs within its reduction's step, where the thread cannot stop. */
    emit_jump_back(decoder, (Step){is_in_combiner(op) ? step_jump : step_while_again, .op = op}, top);
    jump_here(decoder, test);
    emit(decoder, (Step){step_while_exit, .op = op});
}

static void decode_if(Decoder *decoder, const Op *op) {
    const int test = emit_unless(decoder, op, op->operands[0]);
    decode_region(decoder, op->regions[0], step_copy);
    const int skip = emit(decoder, (Step){step_jump, .op = op});
    jump_here(decoder, test);
    decode_region(decoder, op->regions[1], step_copy);
    jump_here(decoder, skip);
}

/* The region follows its operation's step, which calls it and then jumps over it. */
static void decode_combiner(Decoder *decoder, const Op *op, int caller) {
    const Values *parameters = &op->regions[0]->parameters;
    place_values(decoder, parameters->count, parameters->items);
    decode_region(decoder, op->regions[0], NULL);
    emit(decoder, (Step){step_return, .op = op});
    jump_here(decoder, caller);
    for (int i = 0; i < parameters->count; i++)
        give_value(decoder, parameters->items[i]);
}

/* The value whose size and element type a step records. */
static Type subject_of(const Op *op) {
    if (op->result_count)
        return op->results[0]->type;
    return op->operand_count > 1 ? op->operands[op->opcode == OP_SET ? 2 : 1]->type : type_scalar(ELEMENT_I1);
}

static int64_t work_of(const Op *op) {
    switch (op->opcode) {
    case OP_REDUCE:
    case OP_SCAN: return (int64_t)op->operand_count * (op->operands[0]->type.shape[op->attributes[REDUCE_AXIS]] + 1);
    case OP_DOT:
    case OP_MATRIX_MULTIPLY:
        return type_count(op->operands[0]->type) + type_count(op->operands[1]->type) + type_count(subject_of(op));
    case OP_FOLD: return type_count(op->operands[0]->type);
    case OP_LANE_FOLD: return op->attributes[1];
    case OP_WRITE:
    case OP_MATRIX_READ: return type_count(subject_of(op));
    case OP_MATRIX_WRITE: return 2 * type_count(subject_of(op));
    case OP_COPY_START: return op->attributes[0];
    default: return 0;
    }
}

static void narrow_granule(Decoder *decoder, Element pointer, int64_t bytes) {
    int *granule = &decoder->program.granules[pointer == ELEMENT_SPTR ? SPACE_SHARED : SPACE_DEVICE];
    *granule = (int)MIN(*granule, bytes & -bytes);
}

static void note_granule(Decoder *decoder, const Step *step) {
    const Op *op = step->op;
    const int64_t bytes = element_bytes(step->element);
    switch (op->opcode) {
    case OP_READ:
    case OP_WRITE:
        narrow_granule(decoder, step->source,
                       bytes * (ir_lane_mask(op) ? 1 : step->count) | op->attributes[MEMORY_ALIGN]);
        break;
    case OP_UPDATE:
    case OP_MATRIX_READ:
    case OP_MATRIX_WRITE: narrow_granule(decoder, step->source, bytes); break;
    case OP_COPY_START:
        narrow_granule(decoder, ELEMENT_SPTR, op->attributes[0]);
        narrow_granule(decoder, ELEMENT_PTR, op->attributes[0]);
        break;
    case OP_SIGNAL_INIT: narrow_granule(decoder, ELEMENT_SPTR, sizeof(uint64_t)); break;
    case OP_PEER_WRITE: narrow_granule(decoder, ELEMENT_SPTR, bytes * step->count); break;
    case OP_PATCH_READ:
    case OP_PATCH_WRITE:
        narrow_granule(decoder, ELEMENT_PTR, element_bytes(op->operands[PATCH_ARRAY]->type.element));
        break;
    case OP_BOX_LOAD: narrow_granule(decoder, ELEMENT_PTR, op->attributes[BOX_SIZE]); break;
    default: break;
    }
}

static void decode_op(Decoder *decoder, const Op *op) {
    place_values(decoder, op->result_count, op->results);
    switch (op->opcode) {
    case OP_FOR: decode_for(decoder, op); return;
    case OP_WHILE: decode_while(decoder, op); return;
    case OP_IF: decode_if(decoder, op); return;
    default: break;
    }
    const Type subject = subject_of(op);
    Step step = {.run = simple_steps[op->opcode] ? simple_steps[op->opcode] : interp_elementwise(op),
                 .count = (uint32_t)item_registers(decoder, subject),
                 .result = op->result_count ? place_of(decoder, op->results[0]) : 0,
                 .element = subject.element,
                 .source = op->operand_count ? op->operands[0]->type.element : subject.element,
                 .buffer = ANY_BUFFER,
                 .op = op};
    for (int i = 0; i < MIN(op->operand_count, STEP_OPERANDS); i++) {
        step.operands[i] = place_of(decoder, op->operands[i]);
        if (op->operands[i]->type.element == ELEMENT_PTR)
            step.buffer = MAX(decoder->buffers[op->operands[i]->id], ANY_BUFFER);
    }
    decoder->program.largest_work = MAX(decoder->program.largest_work, work_of(op));
    note_granule(decoder, &step);
    if ((op->opcode == OP_GET || op->opcode == OP_SET) && decoder->program.crew_items[op->operands[0]->id])
        emit(decoder, (Step){step_touch_item, .operands = {step.operands[1]}, .op = op});
    const bool is_observed = decoder->is_observed && !is_in_combiner(op->parent->owner);
    if (is_observed && (op->opcode == OP_LOAD || op->opcode == OP_STORE || op->opcode == OP_ATOMIC))
        emit(decoder, (Step){step_observe_before, .op = op});
    const int number = emit(decoder, step);
    if (op->region_count)
        decode_combiner(decoder, op, number);
    if (is_observed)
        emit(decoder, (Step){step_observe_after, .op = op});
}

Program interp_decode(Context *context, const Function *kernel, bool is_observed) {
    enum { LARGEST_GRANULE = 16 };
    assert(kernel->level & LEVEL_KERNEL);
    Decoder decoder = {.context = context,
                       .kernel = kernel,
                       .is_observed = is_observed,
                       .program = {.places = NEW_ARRAY(context, uint32_t, kernel->value_count),
                                   .granules = {LARGEST_GRANULE, LARGEST_GRANULE},
                                   .crew_items = NEW_ARRAY(context, int32_t, kernel->value_count)},
                       .last_users = NEW_ARRAY(context, const Op *, kernel->value_count),
                       .buffers = NEW_ARRAY(context, int32_t, kernel->value_count),
                       .awaited = NEW_ARRAY(context, Values, kernel->value_count)};
    ir_walk(kernel->body, find_uses, &decoder);
    ir_walk(kernel->body, survey, &decoder.program);
    find_buffers(&decoder);
    place_values(&decoder, kernel->body->parameters.count, kernel->body->parameters.items);
    decode_region(&decoder, kernel->body, NULL);
    emit(&decoder, (Step){step_finish, .op = kernel->body->last});
    return decoder.program;
}
