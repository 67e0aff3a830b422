/* Specialisation: a crew of producers runs ahead of the consumers and fills channels with dot operands, as boxes where
 * it can and otherwise by gathering them.
 *
 * An operand qualifies if it is a load that nothing earlier in the program can change, and if its addresses, and the
 * control flow around it, follow from arguments and other such loads. The operands that one dot takes share a slot.
 * Slots of one size share a channel, unless their tile stays in use across a loop. */
#include "passes/channels.h"

#include "ir/rewrite.h"
#include "passes/boxes.h"
#include "passes/dots.h"
#include "passes/liveness.h"

enum { USUAL_SLOTS = 4, MOST_SLOTS = 8, MOST_STRIPS = 4, DEEPEST_SCALAR = 1000, MOST_CHANNELS = 8 };
/* What a core keeps for itself of each block's shared memory. */
enum { BLOCK_OVERHEAD_BYTES = 1024 };

typedef struct {
    Op *op;
    bool looping; /* some receive from it is in a loop */
    bool lasting; /* its one receive's tile stays in use across a loop */
    Values tiles; /* placed from the start of a slot, at first */
} Channel;

typedef struct {
    const Job *job;
    Function *function;
    Builder builder;
    const Fact *facts;
    Liveness liveness;

    int *traced; /* by id: the last trace that reached it */
    int traces;
    int move_position; /* of the trace in hand */
    VEC(Channel) channels;
    int strips;
} Specialising;

static void note_while(Op *op, void *found) {
    *(bool *)found |= op->opcode == OP_WHILE || (op->opcode == OP_LOAD && op->attributes[ACCESS_VOLATILE]);
}

bool may_have_producers(const Job *job, Function *function) {
    /* Such a kernel may wait for another program, which therefore needs a block of its own. */
    bool waits = false;
    ir_walk(function->body, note_while, &waits);
    return job->target->box_copies && job->options->level >= LEVEL_RESCHEDULING && job->knobs.specialise != KNOB_OFF &&
           !waits;
}

/* The position up to which operations may run before this one does. */
static int last_earlier(const Liveness *liveness, int position) {
    const Position *positions = liveness->positions.items;
    for (int at = positions[position].parent; at >= 0; at = positions[at].parent)
        if (positions[at].op->opcode == OP_FOR)
            position = positions[at].end;
    return position;
}

static bool producers_can_run(const Specialising *specialising, const Value *value) {
    const Op *op = value->op;
    if (op->opcode != OP_LOAD)
        return op->opcode == OP_MOVE ||
               (ir_ops[op->opcode].effect == EFFECT_PURE && !op->region_count && op->opcode != OP_DOT);
    /* The producers read a tile again wherever they need it, so nothing may change it until then. */
    const Liveness *liveness = &specialising->liveness;
    const int last = value->type.rank ? specialising->move_position : liveness->spans[value->id].first;
    return !load_may_change(specialising->function, specialising->facts, liveness, op,
                            (Span){0, last_earlier(liveness, last)});
}

static bool producers_can_make(Specialising *specialising, const Op *move) {
    Context *context = specialising->job->context;
    Values pending = {0};
    VEC_PUSH(context, &pending, move->operands[0]);
    for (const Op *owner = move->parent->owner; owner; owner = owner->parent->owner)
        VEC_PUSH(context, &pending, owner->operands[0]);
    specialising->traces++;
    specialising->move_position = specialising->liveness.spans[move->results[0]->id].first;
    while (pending.count) {
        const Value *value = pending.items[--pending.count];
        const Op *op = value->op ? value->op : value->region->owner;
        if (!op || specialising->traced[value->id] == specialising->traces)
            continue;
        specialising->traced[value->id] = specialising->traces;
        const bool by_control = ir_ops[op->opcode].effect == EFFECT_REGIONS;
        if (by_control ? value->type.rank > 0 : !producers_can_run(specialising, value))
            return false;
        Value *sources[2];
        for (int i = 0, count = flowing_into(value, sources); i < count; i++)
            VEC_PUSH(context, &pending, sources[i]);
        for (int i = 0; i < (by_control ? 1 : op->operand_count); i++)
            VEC_PUSH(context, &pending, op->operands[i]);
    }
    return true;
}

/* Operands that arrive together. */
typedef struct {
    const Op *dot;
    int sides[2], count;
    bool lasting;
} Delivery;

typedef VEC(Delivery) Deliveries;

static Deliveries find_deliveries(Specialising *specialising) {
    Context *context = specialising->job->context;
    Deliveries deliveries = {0};
    bool *taken = NEW_ARRAY(context, bool, specialising->function->value_count);
    for (int at = 0; at < specialising->liveness.positions.count; at++) {
        const Op *dot = specialising->liveness.positions.items[at].op;
        Delivery together = {.dot = dot};
        for (int side = DOT_A; dot_is_open(specialising->job, dot) && side <= DOT_B; side++) {
            const Value *tile = dot->operands[side];
            if (tile->home != HOME_SHARED || taken[tile->id] || !load_behind(tile->op->operands[0]) ||
                !producers_can_make(specialising, tile->op))
                continue;
            taken[tile->id] = true;
            if (tile->region == dot->parent && specialising->liveness.spans[tile->id].last == at)
                together.sides[together.count++] = side;
            else
                VEC_PUSH(context, &deliveries, (Delivery){dot, {side}, 1, .lasting = true});
        }
        if (together.count)
            VEC_PUSH(context, &deliveries, together);
    }
    return deliveries;
}

static bool is_in_loop(const Op *op) {
    for (op = op->parent->owner; op; op = op->parent->owner)
        if (op->opcode == OP_FOR)
            return true;
    return false;
}

static Channel *channel_for(Specialising *specialising, int64_t bytes, bool gathers, bool lasting) {
    for (int i = 0; i < specialising->channels.count && !lasting; i++) {
        Channel *channel = &specialising->channels.items[i];
        const int64_t *attributes = channel->op->attributes;
        if (!channel->lasting && attributes[CHANNEL_BYTES] == bytes && attributes[CHANNEL_GATHERS] == gathers)
            return channel;
    }
    Builder start = specialising->builder;
    ir_build_before(&start, start.function->body->first);
    Value *name = ir_value(&start, OP_CHANNEL, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(1, bytes, 0, gathers));
    VEC_PUSH(start.context, &specialising->channels, (Channel){name->op, .lasting = lasting});
    return &specialising->channels.items[specialising->channels.count - 1];
}

static int crew_threads(const Function *function) {
    return CREW_SUBGROUPS * function->subgroup_size;
}

static void deliver(Specialising *specialising, const Delivery *delivery, Value **replacements) {
    Builder *builder = &specialising->builder;
    Function crew = *specialising->function;
    crew.threads = crew_threads(&crew);
    Op *last = delivery->dot->operands[delivery->sides[delivery->count - 1]]->op;
    ir_build_before(builder, last);
    builder->location = last->location;
    Op *receive = ir_op(builder, OP_RECEIVE, OPERANDS(NULL));
    int32_t bytes = 0;
    for (int i = 0; i < delivery->count; i++) {
        const Value *moved = delivery->dot->operands[delivery->sides[i]];
        const int axis = layout_fast_axis(moved->layout);
        Placement placement = dot_operand_placement(specialising->job, delivery->dot, delivery->sides[i], axis);
        placement.offset_bytes = bytes;
        bytes += placement.bytes;
        ir_add_operand(builder->context, receive, moved->op->operands[0]);
        Value *tile = replacements[moved->id] = ir_result(builder, receive, moved->type);
        tile->home = HOME_SHARED;
        tile->layout = layout_blocked(builder->context, &crew, tile->type, axis, layout_vector(moved->layout));
        tile->placement = context_copy(builder->context, &placement, sizeof placement);
        if (box_behind(moved->op->operands[0], placement.strides[1] == 1))
            receive->attributes[0] |= 1 << i;
    }
    const bool gathers = receive->attributes[0] != (1 << delivery->count) - 1;
    Channel *channel = channel_for(specialising, bytes, gathers, delivery->lasting);
    channel->looping |= is_in_loop(receive);
    receive->operands[0] = channel->op->results[0];
    for (int i = 0; i < delivery->count; i++)
        VEC_PUSH(builder->context, &channel->tiles, receive->results[i]);
}

/* Of one strip for each subgroup, which is all that has been placed so far. */
static int64_t strips_bytes(const Function *function) {
    return function->shared_bytes;
}

/* Gives channels more slots, in turn, until each has `wanted` or the room is used up. */
static void add_slots(Specialising *specialising, int64_t *room, bool looping, int wanted) {
    for (int slots = 2; slots <= wanted; slots++) {
        for (int i = 0; i < specialising->channels.count; i++) {
            int64_t *attributes = specialising->channels.items[i].op->attributes;
            if (specialising->channels.items[i].looping != looping || attributes[CHANNEL_SLOTS] >= slots ||
                attributes[CHANNEL_BYTES] > *room)
                continue;
            attributes[CHANNEL_SLOTS]++;
            *room -= attributes[CHANNEL_BYTES];
        }
    }
}

static void add_strips(Specialising *specialising, int64_t *room, int wanted) {
    const int64_t bytes = strips_bytes(specialising->function);
    for (; specialising->strips < wanted && bytes <= *room; specialising->strips++)
        *room -= bytes;
}

/* Shares out a block's memory by what each use gains from it. Returns whether each loop's channel has `fewest` slots.
 */
static bool share_out(Specialising *specialising, int64_t room, int fewest) {
    const int stages = MIN(specialising->job->knobs.stages, MOST_SLOTS);
    specialising->strips = 1;
    for (int i = 0; i < specialising->channels.count; i++) {
        int64_t *attributes = specialising->channels.items[i].op->attributes;
        attributes[CHANNEL_SLOTS] = specialising->channels.items[i].looping ? fewest : 1;
        room -= attributes[CHANNEL_SLOTS] * attributes[CHANNEL_BYTES];
    }
    if (room < 0)
        return false;
    add_slots(specialising, &room, true, MAX(stages, USUAL_SLOTS));
    add_strips(specialising, &room, 2);
    add_slots(specialising, &room, false, 2);
    add_slots(specialising, &room, true, MOST_SLOTS);
    add_strips(specialising, &room, MOST_STRIPS);
    return true;
}

static bool size_channels(Specialising *specialising) {
    const Job *job = specialising->job;
    Function *function = specialising->function;
    Rewriter rewriter = rewrite_function(job->context, function, false);
    const Function *rest = allocate(job, rewrite_finish(&rewriter, function));
    const int64_t taken = rest->shared_bytes + SWIZZLE_ALIGN_BYTES; /* with the signals */
    const int64_t whole = job->target->shared_bytes;
    /* A lone crew leaves the matrix unit idle whenever it does anything else. */
    function->resident_blocks = 2;
    if (function->threads == crew_threads(function) &&
        share_out(specialising, (whole - BLOCK_OVERHEAD_BYTES) / 2 - taken, USUAL_SLOTS - 1))
        return true;
    function->resident_blocks = 1;
    return !rest->scratch_bytes && share_out(specialising, whole - taken, 2);
}

static void set_strips(Op *op, void *strips) {
    if (op->opcode == OP_STORE && op->attributes[STORE_STRIPS])
        op->attributes[STORE_STRIPS] = *(int *)strips;
}

static void place_channels(Specialising *specialising) {
    Function *function = specialising->function;
    ir_walk(function->body, set_strips, &specialising->strips);
    int64_t signals = specialising->strips * strips_bytes(function);
    int64_t offset = signals + SWIZZLE_ALIGN_BYTES;
    for (int i = 0; i < specialising->channels.count; i++) {
        const Channel *channel = &specialising->channels.items[i];
        int64_t *attributes = channel->op->attributes;
        for (int t = 0; t < channel->tiles.count; t++)
            ((Placement *)channel->tiles.items[t]->placement)->offset_bytes += (int32_t)offset;
        attributes[CHANNEL_SIGNALS] = signals;
        signals += 2 * attributes[CHANNEL_SLOTS] * SIGNAL_BYTES;
        offset += attributes[CHANNEL_SLOTS] * attributes[CHANNEL_BYTES];
    }
    function->shared_bytes = offset;
}

static int axes_within(const Value *scalar, int *budget) {
    const Op *op = scalar->op;
    if (!op)
        return !scalar->region->owner || scalar->index == 0 ? 0 : -1;
    if (ir_ops[op->opcode].effect != EFFECT_PURE || op->region_count || scalar->type.rank || --*budget < 0)
        return -1;
    int axes = op->opcode == OP_PROGRAM_ID ? 1 << op->attributes[0] : 0;
    for (int i = 0; i < op->operand_count; i++)
        axes |= axes_within(op->operands[i], budget);
    return axes;
}

int program_axes(const Value *scalar) {
    return axes_within(scalar, &(int){DEEPEST_SCALAR});
}

static void note_control(Op *op, void *axes) {
    for (const Op *owner = op->parent->owner; op->opcode == OP_RECEIVE && owner; owner = owner->parent->owner)
        *(int *)axes |= program_axes(owner->operands[0]);
}

int control_axes(const Function *function) {
    int axes = 0;
    ir_walk(function->body, note_control, &axes);
    return axes;
}

typedef struct {
    bool may_share, updates;
} Pairing;

static void note_pairing(Op *op, void *data) {
    Pairing *pairing = data;
    pairing->updates |= op->opcode == OP_ATOMIC;
    for (int i = 0; op->opcode == OP_RECEIVE && i < op->result_count; i++)
        pairing->may_share |= is_in_loop(op) && may_share_box(op, i);
}

bool may_share_box(const Op *receive, int index) {
    if (!(receive->attributes[0] >> index & 1))
        return false;
    Value *const *box = load_behind(receive->operands[index + 1])->operands;
    return (program_axes(box[ACCESS_START]) | program_axes(box[ACCESS_COLUMN]) | program_axes(box[ACCESS_HEIGHT])) >= 0;
}

/* Paired blocks go through their receives in step, so all programs must have the same ones. */
static bool should_pair(const Job *job, Function *function) {
    Pairing pairing = {0};
    ir_walk(function->body, note_pairing, &pairing);
    const bool pays = job->knobs.cluster ? job->knobs.cluster != KNOB_OFF : function->threads > crew_threads(function);
    return job->target->max_cluster > 1 && pays && pairing.may_share && !pairing.updates && !control_axes(function);
}

Function *specialise_crews(const Job *job, Function *original) {
    Context *context = job->context;
    if (!may_have_producers(job, original) || !kernel_sizes(job, original).fragment_warps)
        return original;
    Rewriter rewriter = rewrite_function(context, original, false);
    Function *function = rewrite_finish(&rewriter, original);
    const uint32_t count = function->value_count;
    Specialising specialising = {job,
                                 function,
                                 ir_builder(context, function),
                                 find_facts(context, function),
                                 find_liveness(context, function),
                                 .traced = NEW_ARRAY(context, int, count)};
    const Deliveries deliveries = find_deliveries(&specialising);
    Value **replacements = NEW_ARRAY(context, Value *, count);
    bool looping = job->knobs.specialise && deliveries.count;
    for (int i = 0; i < deliveries.count; i++) {
        deliver(&specialising, &deliveries.items[i], replacements);
        looping |= !deliveries.items[i].lasting && is_in_loop(deliveries.items[i].dot);
    }
    ir_substitute(function->body, replacements, count);
    remove_dead_code(context, function);
    if (!looping || specialising.channels.count > MOST_CHANNELS || !size_channels(&specialising))
        return original;
    place_channels(&specialising);
    function->cluster = should_pair(job, function) ? 2 : 0;
    return function;
}

static void drop_consumers_effect(Op *op, void *data) {
    (void)data;
    if (ir_ops[op->opcode].effect == EFFECT_WRITE && op->opcode != OP_RECEIVE && op->opcode != OP_YIELD)
        ir_remove(op);
}

static void compute_in_place(Op *op, void *data) {
    (void)data;
    for (int i = 0; i < op->result_count && op->opcode != OP_RECEIVE; i++)
        op->results[i]->home = HOME_COMPUTED;
}

Function *producers_part(const Job *job, const Function *function) {
    Rewriter rewriter = rewrite_function(job->context, function, false);
    Function *part = rewrite_finish(&rewriter, function);
    part->threads = crew_threads(part);
    ir_walk(part->body, drop_consumers_effect, NULL);
    remove_dead_code(job->context, part);
    ir_walk(part->body, compute_in_place, NULL);
    return part;
}
