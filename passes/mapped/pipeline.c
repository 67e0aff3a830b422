/* Software pipelining: the loads of a loop's dot operands run some iterations ahead of the dots.
 *
 * A move of a deferred load to shared memory becomes a ring, copies that start `distance` iterations early, and an
 * await where the move was. The loop carries the copies' tokens. Copies past the last iteration are masked off.
 *
 * A target with asynchronous copies fills a slot from the moment that the copy starts, so it needs one more slot than
 * the distance. Any other holds the tile in registers until the await: its distance is 1, one slot will do, and a
 * second saves a barrier. */
#include "ir/rewrite.h"
#include "passes/common/editing.h"
#include "passes/common/facts.h"
#include "passes/common/liveness.h"
#include "passes/mapped/channels.h"
#include "passes/mapped/columns.h"
#include "passes/mapped/layouts.h"
#include "passes/mapped/squares.h"
#include "passes/plan/boxes.h"

enum { DEFAULT_ASYNC_SLOTS = 3, MOST_SLOTS = 8 };
/* Each chunk that is held in registers has an address there too. */
enum { MOST_HELD_CHUNKS = 32 };

typedef struct {
    Op *move, *load, *dot;
    Value *ring;
    bool *feeds; /* by id: the values in the loop that it is computed from */
    Value *tokens[MOST_SLOTS];
} Stream;

typedef struct {
    const Job *job;
    Function *function;
    Builder builder;
    const Fact *facts;
    Liveness liveness;
    uint32_t value_count;
    const int *uses;
    int64_t allowed_bytes; /* of shared memory */
} Pipelining;

typedef struct {
    Op *loop;
    VEC(Stream) streams;
    int slots, distance;
} Pipeline;

/* Marks what the moved tile needs from the loop, and returns whether all of it follows from the index alone. */
static bool trace(const Pipelining *pipelining, const Region *body, Stream *stream) {
    stream->feeds = NEW_ARRAY(pipelining->job->context, bool, pipelining->value_count);
    stream->feeds[stream->move->operands[0]->id] = true;
    for (const Op *op = stream->move->previous; op; op = op->previous) {
        bool needed = false;
        for (int i = 0; i < op->result_count; i++)
            needed |= op->results[i]->id < pipelining->value_count && stream->feeds[op->results[i]->id];
        if (!needed)
            continue;
        if (op != stream->load &&
            (ir_ops[op->opcode].effect != EFFECT_PURE || op->region_count || op->results[0]->home != HOME_COMPUTED))
            return false;
        for (int i = 0; i < op->operand_count; i++)
            stream->feeds[op->operands[i]->id] = true;
    }
    for (int i = 1; i < body->parameters.count; i++)
        if (stream->feeds[body->parameters.items[i]->id])
            return false;
    return true;
}

static bool is_read_again(const Pipelining *pipelining, const Op *dot, int side) {
    return pipelining->uses[dot->operands[side]->id] > 1;
}

/* Where copies are asynchronous, elements that are too narrow for one would be waited for on the spot. */
static bool gains_by_starting_early(const Job *job, const Op *load) {
    return (!job->target->async_copies || has_copyable_runs(load)) &&
           (job->knobs.stages || repeats(load, FEWEST_ITERATIONS));
}

static void find_streams(const Pipelining *pipelining, const Position *loop, Pipeline *pipeline) {
    const Region *body = loop->op->regions[0];
    const Span whole_loop = {(int)(loop - pipelining->liveness.positions.items), loop->end};
    IR_EACH_OP (dot, body) {
        for (int i = DOT_A; dot->opcode == OP_DOT && i <= DOT_B; i++) {
            Stream stream = {.move = ir_made_by(dot->operands[i], OP_MOVE), .dot = dot};
            if (!stream.move || stream.move->parent != body || dot->operands[i]->home != HOME_SHARED ||
                is_read_again(pipelining, dot, i))
                continue;
            stream.load = load_behind(stream.move->operands[0]);
            if (stream.load && stream.load->parent == body && gains_by_starting_early(pipelining->job, stream.load) &&
                !load_may_change(pipelining->function, pipelining->facts, &pipelining->liveness, stream.load,
                                 whole_loop) &&
                trace(pipelining, body, &stream))
                VEC_PUSH(pipelining->job->context, &pipeline->streams, stream);
        }
    }
}

static int64_t staged_bytes(const Job *job, const Stream *stream) {
    const Value *tile = stream->move->results[0];
    return dot_operand_placement(job, stream->dot, tile == stream->dot->operands[DOT_B], layout_fast_axis(tile->layout))
        .bytes;
}

/* The shared memory that the loop needs for all else, as if none of it could be reused. */
static int64_t other_bytes(const Pipelining *pipelining, const Position *loop, const Pipeline *pipeline) {
    const Liveness *liveness = &pipelining->liveness;
    int64_t bytes = pipelining->function->shared_bytes;
    for (int at = 0; at <= loop->end; at++) {
        const Op *op = liveness->positions.items[at].op;
        bool streamed = false;
        for (int s = 0; s < pipeline->streams.count; s++)
            streamed |= op == pipeline->streams.items[s].move;
        for (int i = 0; i < op->result_count && !streamed; i++) {
            const Value *tile = op->results[i];
            if (tile->home == HOME_SHARED && liveness->spans[tile->id].last >= loop - liveness->positions.items)
                bytes += round_up(
                    placement_for(pipelining->job->target, tile->type, layout_fast_axis(tile->layout), 1).bytes,
                    MAX(pipelining->job->target->shared_alignment, 1));
        }
    }
    return bytes;
}

/* Chooses the slots and the distance. Returns whether a pipeline fits. */
static bool size_pipeline(const Pipelining *pipelining, const Position *loop, Pipeline *pipeline) {
    const Job *job = pipelining->job;
    const Target *target = job->target;
    int64_t slot_bytes = 0;
    int64_t registers = 0;
    int64_t chunks = 0;
    int64_t accumulators = 0;
    for (int s = 0; s < pipeline->streams.count; s++) {
        const Value *tile = pipeline->streams.items[s].move->results[0];
        slot_bytes += staged_bytes(job, &pipeline->streams.items[s]);
        const Layout *sums = pipeline->streams.items[s].dot->results[0]->layout;
        accumulators = MAX(accumulators, layout_chunks(sums) * layout_vector(sums));
        chunks += layout_chunks(tile->layout);
        registers += layout_chunks(tile->layout) *
                     divide_up((int64_t)layout_vector(tile->layout) * element_bytes(tile->type.element), 4);
    }
    const int64_t others = other_bytes(pipelining, loop, pipeline);
    const int wanted = target->async_copies                                   ? DEFAULT_ASYNC_SLOTS
                       : others + 2 * slot_bytes <= pipelining->allowed_bytes ? 2
                                                                              : 1;
    const int64_t fitting = (target->shared_bytes - others) / MAX(slot_bytes, 1);
    pipeline->slots =
        (int)MIN(MIN(job->knobs.stages ? job->knobs.stages : wanted, fitting), target->async_copies ? MOST_SLOTS : 2);
    pipeline->distance = target->async_copies ? pipeline->slots - 1 : 1;
    if (target->async_copies)
        return pipeline->distance > 0;
    return pipeline->slots > 0 && chunks <= MOST_HELD_CHUNKS &&
           (registers + accumulators) * 4 <= (int64_t)3 * (thread_registers(target, pipelining->function) + 1);
}

static Value *slot_of(Builder *builder, const Pipeline *pipeline, Value *index) {
    Value *slot = ir_binary_with(builder, OP_REM,
                                 ir_cast(builder, index, element_integer(ir_elements[index->type.element].bits, false)),
                                 pipeline->slots);
    return ir_cast(builder, slot, ELEMENT_I32);
}

static Value *in_flight(Value *token, const Stream *stream) {
    token->home = HOME_FLIGHT;
    token->layout = stream->move->results[0]->layout;
    return token;
}

/* Starts the copy for the iteration `ahead` after `index`, at the cursor. */
static Value *start_copy(Pipelining *pipelining, const Pipeline *pipeline, const Stream *stream, Value *index,
                         int ahead) {
    Builder *builder = &pipelining->builder;
    const Region *body = pipeline->loop->regions[0];
    Value *later = ir_binary_with(builder, OP_ADD, index, ahead);
    Value *left = ir_binary(builder, OP_SUB, pipeline->loop->operands[0], index);
    Value *exists = ir_binary(builder, OP_LT, ir_integer(builder, left->type.element, ahead), left);
    Rewriter rewriter = rewrite_into(*builder, pipelining->function);
    rewrite_set(&rewriter, body->parameters.items[0], later);
    for (Op *op = body->first; op != stream->move; op = op->next) {
        if (op->result_count != 1 || op->results[0]->id >= pipelining->value_count ||
            !stream->feeds[op->results[0]->id])
            continue;
        rewriter.builder.location = op->location;
        Value *mask = op == stream->load ? ir_binary(&rewriter.builder, OP_AND,
                                                     rewrite_get(&rewriter, op->operands[LOAD_MASK]), exists)
                                         : NULL;
        Value *height = mask && is_box(op) ? ir_ternary(&rewriter.builder, OP_SELECT, exists,
                                                        rewrite_get(&rewriter, op->operands[ACCESS_HEIGHT]),
                                                        ir_i32(&rewriter.builder, 0))
                                           : NULL;
        rewrite_copy(&rewriter, op);
        if (mask)
            rewrite_get(&rewriter, op->results[0])->op->operands[LOAD_MASK] = mask;
        if (height)
            rewrite_get(&rewriter, op->results[0])->op->operands[ACCESS_HEIGHT] = height;
    }
    Value *tile = rewrite_get(&rewriter, stream->move->operands[0]);
    Value *slot = slot_of(builder, pipeline, later);
    const bool held = !pipelining->job->target->async_copies;
    return in_flight(ir_value(builder, OP_COPY_ASYNC, tile->type, OPERANDS(tile, stream->ring, slot), ATTRIBUTES(held)),
                     stream);
}

static Value *await(Builder *builder, const Stream *stream, Value *token, Value *slot, int pending) {
    Value *tile = ir_value(builder, OP_AWAIT, token->type, OPERANDS(token, stream->ring, slot), ATTRIBUTES(pending));
    tile->home = HOME_SHARED;
    tile->layout = token->layout;
    return tile;
}

/* Before the loop: the rings and the first copies, whose tokens the loop then carries. */
static void fill(Pipelining *pipelining, Pipeline *pipeline) {
    Builder *builder = &pipelining->builder;
    Op *loop = pipeline->loop;
    ir_build_before(builder, loop);
    Value *zero = ir_integer(builder, loop->operands[0]->type.element, 0);
    for (int ahead = 0; ahead < pipeline->distance; ahead++) {
        for (int s = 0; s < pipeline->streams.count; s++) {
            Stream *stream = &pipeline->streams.items[s];
            const Value *tile = stream->move->results[0];
            if (ahead == 0) {
                stream->ring = ir_value(builder, OP_RING, tile->type, 0, NULL, ATTRIBUTES(pipeline->slots));
                stream->ring->home = HOME_SHARED;
                stream->ring->layout = tile->layout;
            }
            ir_add_operand(builder->context, loop, start_copy(pipelining, pipeline, stream, zero, ahead));
            in_flight(ir_result(builder, loop, tile->type), stream);
            stream->tokens[ahead] =
                in_flight(ir_add_parameter(builder->context, builder->function, loop->regions[0], tile->type), stream);
        }
    }
}

/* In the loop: before each dot, its operands are awaited and then their next copies start. */
static void steady(Pipelining *pipelining, Pipeline *pipeline) {
    Builder *builder = &pipelining->builder;
    const Region *body = pipeline->loop->regions[0];
    Value *index = body->parameters.items[0];
    Stream *streams = pipeline->streams.items;
    const int count = pipeline->streams.count;
    for (int first = 0, end = 0; first < count; first = end) {
        Op *dot = streams[first].dot;
        ir_build_before(builder, dot);
        for (; end < count && streams[end].dot == dot; end++) {
            const int pending = count * pipeline->distance - 1 - (end - first);
            const int operand = streams[end].move->results[0] == dot->operands[DOT_B];
            dot->operands[operand] =
                await(builder, &streams[end], streams[end].tokens[0], slot_of(builder, pipeline, index), pending);
        }
        for (int s = first; s < end; s++)
            streams[s].tokens[pipeline->distance] =
                start_copy(pipelining, pipeline, &streams[s], index, pipeline->distance);
    }
    for (int ahead = 1; ahead <= pipeline->distance; ahead++)
        for (int s = 0; s < count; s++)
            ir_add_operand(builder->context, body->last, streams[s].tokens[ahead]);
}

/* After the loop: the masked-off copies must land before anything else may use the rings' memory. */
static void drain(Pipelining *pipelining, const Pipeline *pipeline) {
    Builder *builder = &pipelining->builder;
    Op *loop = pipeline->loop;
    const int count = pipeline->streams.count;
    ir_build_after(builder, loop);
    Value *last =
        ir_binary_with(builder, OP_ADD, ir_binary_with(builder, OP_MAX, loop->operands[0], 0), pipeline->distance - 1);
    for (int s = 0; s < count; s++)
        await(builder, &pipeline->streams.items[s], loop->results[loop->result_count - count + s],
              slot_of(builder, pipeline, last), 0);
}

Function *pipeline(const Job *job, Function *function) {
    Context *context = job->context;
    if (job->options->level < OPTIMISE_SCHEDULES || job->target->max_threads == 1 || has_producers(function))
        return function;
    const KernelSizes sizes = kernel_sizes(job, function);
    if (is_crowded_by_columns(job, &sizes) && !job->knobs.stages)
        return function;
    Pipelining pipelining = {job,
                             function,
                             ir_builder(context, function),
                             find_facts(context, function),
                             find_liveness(context, function),
                             function->value_count,
                             ir_count_uses(context, function),
                             shared_allowance(job, &sizes)};
    VEC(Pipeline) found = {0};
    for (int at = 0; at < pipelining.liveness.positions.count; at++) {
        const Position *loop = &pipelining.liveness.positions.items[at];
        Pipeline one = {.loop = loop->op};
        if (loop->op->opcode == OP_FOR)
            find_streams(&pipelining, loop, &one);
        if (one.streams.count && size_pipeline(&pipelining, loop, &one)) {
            VEC_PUSH(context, &found, one);
            at = loop->end;
        }
    }
    /* Rings that each fit beside their loop's tiles may still find no gap that is wide enough. */
    Function *plain = found.count ? copy_kernel(context, function, 0, NULL) : NULL;
    for (int i = 0; i < found.count; i++) {
        pipelining.builder.location = found.items[i].loop->location;
        fill(&pipelining, &found.items[i]);
        steady(&pipelining, &found.items[i]);
        if (job->target->async_copies)
            drain(&pipelining, &found.items[i]);
    }
    remove_dead_code(context, function);
    return !plain || can_allocate(job, function) ? function : plain;
}
