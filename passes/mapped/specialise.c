/* Specialisation: a crew of producers runs ahead of the consumers and fills channels with the tiles that they load, as
 * boxes where it can and otherwise by gathering them.
 *
 * It takes dot operands, the other loads of a loop that has dots, and with several dots all loads. A load qualifies if
 * nothing earlier in the program can change it, and if its addresses, and the control flow around it, follow from
 * arguments and other such loads. The operands that only one dot takes share a slot, and such slots of one size share a
 * channel. */
#include "passes/common/combine.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/mapped/channels.h"
#include "passes/plan/boxes.h"

#include <string.h>

enum { USUAL_SLOTS = 4, MOST_SLOTS = 8, MOST_STRIPS = 4, MOST_LONE_ELEMENTS = 16 };
enum { SIGNALS_BYTES = SWIZZLE_ALIGN_BYTES, MOST_CHANNELS = SIGNALS_BYTES / (2 * MOST_SLOTS * SIGNAL_BYTES) };
/* What a core keeps for itself of each block's shared memory. */
enum { BLOCK_OVERHEAD_BYTES = 1024 };

/* Which loads the producers take: dots' operands, also the others in loops of dots, or any. */
typedef enum { REACH_OPERANDS, REACH_LOOPS, REACH_ALL } Reach;

/* A channel's slots are released in the order in which they were filled, so it serves one kind of reader. */
typedef enum {
    READER_OWN,     /* one receive, whose tile may be released out of turn */
    READER_CREWS,   /* dots that run on behind their threads' backs */
    READER_THREADS, /* dots that have read their operands when the next operation starts */
} Reader;

typedef struct {
    Op *op;
    bool looping; /* some receive from it is in a loop */
    bool lasting; /* and not only in short ones */
    Reader reader;
    Values tiles; /* placed from the start of a slot, at first */
} Channel;

/* Tiles that arrive together. Each is the result of a load, or of a move that stages a view of one. */
typedef struct {
    Value *tiles[2];
    Placement placements[2];
    int count;
    Reader reader;
} Delivery;

typedef struct {
    const Job *job;
    Function *function;
    Builder builder;
    const Fact *facts;
    Liveness liveness;
    int *traced; /* by id: the last trace that reached it */
    int traces;
    VEC(Delivery) deliveries;
    VEC(Channel) channels;
    int strips;
} Specialising;

/* The position up to which operations may run before this one does. */
static int last_earlier(const Liveness *liveness, int position) {
    const Position *positions = liveness->positions.items;
    for (int at = positions[position].parent; at >= 0; at = positions[at].parent)
        if (is_loop(positions[at].op))
            position = positions[at].end;
    return position;
}

static bool producers_can_run(const Specialising *specialising, const Op *op, const Value *delivered) {
    if (op->opcode == OP_REDUCE)
        return op->operands[0]->type.rank == 1 && combines_by(op->regions[0], &(Opcode){0});
    if (op->opcode != OP_LOAD)
        return op->opcode == OP_MOVE ||
               (ir_ops[op->opcode].effect == EFFECT_PURE && !op->region_count && op->opcode != OP_DOT);
    /* The consumers wait for a delivered load. They may run past any other before the producers have repeated it. */
    const Liveness *liveness = &specialising->liveness;
    const bool awaited = op == delivered->op
                             ? delivered->type.rank > 0
                             : ir_made_by(delivered, OP_MOVE) && op == load_behind(delivered->op->operands[0]);
    const int last =
        awaited ? last_earlier(liveness, liveness->spans[delivered->id].first) : liveness->positions.count - 1;
    return !load_may_change(specialising->function, specialising->facts, liveness, op, (Span){0, last});
}

static bool producers_can_make(Specialising *specialising, Value *tile) {
    Context *context = specialising->job->context;
    Values pending = {0};
    VEC_PUSH(context, &pending, tile);
    for (const Op *owner = tile->region->owner; owner; owner = owner->parent->owner)
        VEC_PUSH(context, &pending, control_value(owner));
    specialising->traces++;
    while (pending.count) {
        const Value *value = pending.items[--pending.count];
        const Op *op = value->op ? value->op : value->region->owner;
        if (!op || specialising->traced[value->id] == specialising->traces)
            continue;
        specialising->traced[value->id] = specialising->traces;
        const bool by_control = ir_ops[op->opcode].effect == EFFECT_REGIONS;
        if (by_control ? value->type.rank > 0 : !producers_can_run(specialising, op, tile))
            return false;
        Value *sources[2];
        for (int i = 0, count = flowing_into(value, sources); i < count; i++)
            VEC_PUSH(context, &pending, sources[i]);
        for (int i = 0; i < (by_control ? 1 : op->operand_count); i++)
            VEC_PUSH(context, &pending, by_control ? control_value(op) : op->operands[i]);
    }
    return true;
}

/* Elements that are too narrow to copy are loaded one by one, and for that one crew has too few threads. */
static bool is_worth_gathering(const Specialising *specialising, const Op *load) {
    return has_copyable_runs(load) ||
           type_count(load->results[0]->type) <= (int64_t)MOST_LONE_ELEMENTS * crew_threads(specialising->function);
}

static void deliver_operands(Specialising *specialising, const Op *dot, int position) {
    Context *context = specialising->job->context;
    Delivery together = {.reader = dot_is_on_crews(specialising->job, dot) ? READER_CREWS : READER_THREADS};
    for (int side = DOT_A; side <= DOT_B; side++) {
        Value *tile = stored_operand(dot, side);
        if (tile->home != HOME_SHARED || specialising->traced[tile->id] || !load_behind(tile->op->operands[0]) ||
            !is_worth_gathering(specialising, load_behind(tile->op->operands[0])) ||
            !producers_can_make(specialising, tile))
            continue;
        const Span span = specialising->liveness.spans[tile->id];
        const Placement placement = dot_operand_placement(specialising->job, dot, side, layout_fast_axis(tile->layout));
        if (tile->region != dot->parent || span.last != position) {
            VEC_PUSH(context, &specialising->deliveries, (Delivery){{tile}, {placement}, 1, READER_OWN});
            continue;
        }
        together.tiles[together.count] = tile;
        together.placements[together.count++] = placement;
    }
    if (together.count)
        VEC_PUSH(context, &specialising->deliveries, together);
}

static bool loops_over_dots(const Job *job, const Region *region) {
    bool found = false;
    IR_EACH_OP (op, region)
        found |= dot_is_open(job, op);
    return found && region->owner && is_loop(region->owner);
}

/* A load that the producers need for their own addresses stays as it is. */
static void deliver_load(Specialising *specialising, const Op *load, Reach reach) {
    const Target *target = specialising->job->target;
    Value *tile = load->results[0];
    const int axis = (int)load->attributes[ACCESS_AXIS];
    if (!load->attributes[ACCESS_RUN] || !is_worth_gathering(specialising, load) || specialising->traced[tile->id] ||
        !(reach == REACH_ALL || loops_over_dots(specialising->job, load->parent)) ||
        !producers_can_make(specialising, tile))
        return;
    Placement placement = can_swizzle(tile->type, axis) ? placement_swizzled(tile->type, axis)
                          : tile->type.rank > 2         ? placement_dense(target, tile->type, axis)
                                                        : placement_for(target, tile->type, axis, 1);
    placement.bytes = (int32_t)round_up(placement.bytes, SWIZZLE_ALIGN_BYTES);
    VEC_PUSH(specialising->job->context, &specialising->deliveries, (Delivery){{tile}, {placement}, 1, READER_OWN});
}

static Channel *channel_for(Specialising *specialising, int64_t bytes, bool gathers, Reader reader) {
    for (int i = 0; i < specialising->channels.count && reader != READER_OWN; i++) {
        Channel *channel = &specialising->channels.items[i];
        const int64_t *attributes = channel->op->attributes;
        if (channel->reader == reader && attributes[CHANNEL_BYTES] == bytes && attributes[CHANNEL_GATHERS] == gathers)
            return channel;
    }
    Builder start = specialising->builder;
    ir_build_before(&start, start.function->body->first);
    Value *name = ir_value(&start, OP_CHANNEL, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(1, bytes, 0, gathers));
    VEC_PUSH(start.context, &specialising->channels, (Channel){name->op, .reader = reader});
    return &specialising->channels.items[specialising->channels.count - 1];
}

/* A copy of all that a tile is computed from, at the cursor, with nothing stored. The consumers may then drop theirs.
 */
static Value *computed_again(Builder *builder, Map *copies, Value *tile) {
    const Op *op = tile->op;
    Value *copy = map_find(copies, &tile->id, sizeof tile->id);
    if (copy || !tile->type.rank)
        return copy ? copy : tile;
    Value **operands = NEW_ARRAY(builder->context, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = computed_again(builder, copies, op->operands[i]);
    builder->location = op->location;
    if (op->opcode == OP_MOVE) {
        copy = operands[0];
    } else {
        Op *again = ir_op(builder, op->opcode, op->operand_count, operands);
        memcpy(again->attributes, op->attributes, sizeof op->attributes);
        copy = ir_result(builder, again, tile->type);
    }
    return *map_slot(builder->context, copies, &tile->id, sizeof tile->id) = copy;
}

static const Layout *layout_to_gather(const Specialising *specialising, const Value *tile) {
    Function crew = *specialising->function;
    crew.threads = crew_threads(&crew);
    const int64_t *load = tile->op->attributes;
    const bool is_load = tile->op->opcode == OP_LOAD;
    return layout_blocked(specialising->job->context, &crew, tile->type,
                          is_load ? (int)load[ACCESS_AXIS] : layout_fast_axis(tile->layout),
                          is_load ? (int)load[ACCESS_RUN] : layout_vector(tile->layout));
}

static void deliver(Specialising *specialising, const Delivery *delivery, Value **replacements) {
    Builder *builder = &specialising->builder;
    Op *last = delivery->tiles[delivery->count - 1]->op;
    ir_build_before(builder, last);
    Map copies = {0};
    Value *operands[3] = {NULL};
    for (int i = 0; i < delivery->count; i++)
        operands[i + 1] = computed_again(builder, &copies, delivery->tiles[i]);
    builder->location = last->location;
    Op *receive = ir_op(builder, OP_RECEIVE, delivery->count + 1, operands);
    int32_t bytes = 0;
    for (int i = 0; i < delivery->count; i++) {
        const Value *old = delivery->tiles[i];
        Placement *placement = context_copy(builder->context, &delivery->placements[i], sizeof *placement);
        placement->offset_bytes = bytes;
        bytes += placement->bytes;
        Value *tile = replacements[old->id] = ir_result(builder, receive, old->type);
        tile->home = HOME_SHARED;
        tile->layout = layout_to_gather(specialising, old);
        tile->placement = placement;
        if (placement->swizzle >= NARROWEST_SWIZZLE && box_behind(operands[i + 1], placement->strides[1] == 1))
            receive->attributes[0] |= 1 << i;
        if (old->home != HOME_REGISTERS)
            continue;
        tile = replacements[old->id] = ir_unary(builder, OP_MOVE, tile);
        tile->home = old->home;
        tile->layout = old->layout;
    }
    const bool gathers = receive->attributes[0] != (1 << delivery->count) - 1;
    Channel *channel = channel_for(specialising, bytes, gathers, delivery->reader);
    channel->looping |= repeats(receive, 2);
    channel->lasting |= repeats(receive, FEWEST_ITERATIONS);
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

/* Whether a loop receives more than dots' operands. A second block then gains more than a third slot. */
static bool computes_in_loop(const Specialising *specialising) {
    bool found = false;
    for (int i = 0; i < specialising->channels.count; i++)
        found |= specialising->channels.items[i].looping && specialising->channels.items[i].reader == READER_OWN;
    return found;
}

static bool size_channels(Specialising *specialising) {
    const Job *job = specialising->job;
    Function *function = specialising->function;
    const Function *rest = allocate(job, copy_kernel(job->context, function, 0, NULL));
    const int64_t taken = rest->shared_bytes + SIGNALS_BYTES;
    const int64_t whole = job->target->shared_bytes;
    /* A lone crew leaves the matrix unit idle whenever it does anything else. */
    const bool is_alone = function->resident_blocks == 1;
    function->resident_blocks = 2;
    if (function->threads == crew_threads(function) && !is_alone &&
        share_out(specialising, (whole - BLOCK_OVERHEAD_BYTES) / 2 - taken,
                  computes_in_loop(specialising) ? 2 : USUAL_SLOTS - 1))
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
    int64_t offset = signals + SIGNALS_BYTES;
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

/* Keeping in step costs about what it saves, but for the largest tiles of 8-bit operands. The rest is left to tuning.
 */
static bool gains_by_pairing(const Job *job, Function *function) {
    const KernelSizes sizes = kernel_sizes(job, function);
    return sizes.count == 1 && element_bytes(dot_staged_element(job, sizes.largest)) == 1 &&
           type_count(sizes.largest->results[0]->type) >= RESIDENT_SUMS;
}

/* Paired blocks go through their receives in step, so all programs must have the same ones. A block with no program
 * left repeats the other's without storing, so it must not read what that one writes. */
static bool should_pair(const Job *job, Function *function) {
    const bool wanted = job->knobs.cluster ? job->knobs.cluster != KNOB_OFF : gains_by_pairing(job, function);
    if (job->target->max_cluster < 2 || !wanted || control_axes(function))
        return false;
    const Fact *facts = find_facts(job->context, function);
    const Liveness liveness = find_liveness(job->context, function);
    const Span all = {0, liveness.positions.count - 1};
    bool may_share = false;
    for (int at = all.first; at <= all.last; at++) {
        const Op *op = liveness.positions.items[at].op;
        if (op->opcode == OP_LOAD && load_may_change(function, facts, &liveness, op, all))
            return false;
        for (int i = 0; op->opcode == OP_RECEIVE && i < op->result_count; i++)
            may_share |= repeats(op, 2) && may_share_box(op, i);
    }
    return may_share;
}

/* Returns NULL if no loop gains from it, or the channels do not fit. */
static Function *try_specialising(const Job *job, const Function *original, Reach reach) {
    Context *context = job->context;
    Function *function = copy_kernel(context, original, 0, NULL);
    const uint32_t count = function->value_count;
    Specialising specialising = {job,
                                 function,
                                 ir_builder(context, function),
                                 find_facts(context, function),
                                 find_liveness(context, function),
                                 .traced = NEW_ARRAY(context, int, count)};
    const Position *positions = specialising.liveness.positions.items;
    /* The producers run every `while`, whether or not they need it. */
    for (int at = 0; at < specialising.liveness.positions.count; at++)
        if (positions[at].op->opcode == OP_WHILE && !producers_can_make(&specialising, control_value(positions[at].op)))
            return NULL;
    for (int at = 0; at < specialising.liveness.positions.count; at++)
        if (dot_is_open(job, positions[at].op))
            deliver_operands(&specialising, positions[at].op, at);
    for (int at = specialising.liveness.positions.count - 1; at >= 0 && reach != REACH_OPERANDS; at--)
        if (positions[at].op->opcode == OP_LOAD)
            deliver_load(&specialising, positions[at].op, reach);

    Value **replacements = NEW_ARRAY(context, Value *, count);
    for (int i = 0; i < specialising.deliveries.count; i++)
        deliver(&specialising, &specialising.deliveries.items[i], replacements);
    ir_substitute(function->body, replacements, count);
    remove_dead_code(context, function);
    bool gains = false;
    for (int i = 0; i < specialising.channels.count; i++)
        gains |= specialising.channels.items[i].lasting || job->knobs.specialise;
    if (!gains || specialising.channels.count > MOST_CHANNELS || !size_channels(&specialising))
        return NULL;
    place_channels(&specialising);
    function->cluster = should_pair(job, function) ? 2 : 0;
    return function;
}

/* A lone dot's loop has the best use for all the shared memory. */
Function *specialise_crews(const Job *job, Function *function) {
    const KernelSizes sizes = kernel_sizes(job, function);
    if (!may_have_producers(job, function) || !sizes.fragment_warps)
        return function;
    Function *specialised = NULL;
    for (int reach = job->knobs.specialise || sizes.count > 1 ? REACH_ALL : REACH_LOOPS; !specialised && reach >= 0;
         reach--)
        specialised = try_specialising(job, function, (Reach)reach);
    return specialised ? specialised : function;
}
