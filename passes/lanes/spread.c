/* The exchange of a spread kernel's partial results (passes/mapped/spread.h). Each reduction has a signal at the start
 * of shared memory, on which every block counts the bytes that it is sent. */
#include "passes/mapped/spread.h"
#include "passes/common/editing.h"
#include "passes/lanes/lanes.h"

static Value *signal_at(Lanes *lanes, int number) {
    return placement_memory(lanes, &(Placement){.offset_bytes = number * SIGNAL_BYTES});
}

static Op *if_first_in_block(Lanes *lanes) {
    return ir_if(lanes->builder, ir_binary_with(lanes->builder, OP_EQ, lanes_source(lanes, OP_THREAD), 0));
}

void start_spread(Lanes *lanes) {
    Builder *builder = lanes->builder;
    Function *block = builder->function;
    block->cluster = block->spread;
    block->threads /= block->spread;
    block->spread = 0;
    const Ops partials = find_ops(builder->context, lanes->mapped->body, is_partial_reduction);
    Op *first = if_first_in_block(lanes);
    for (int i = 0; i < partials.count; i++)
        ir_op(builder, OP_SIGNAL_INIT, OPERANDS(signal_at(lanes, i)))->attributes[0] = 1;
    ir_end(builder, first, 0, NULL);
    /* By then the row's loads are on their way. */
    lanes->first_to_meet = lanes->mapped->body->first;
    while (!lanes->first_to_meet->region_count && lanes->first_to_meet->next)
        lanes->first_to_meet = lanes->first_to_meet->next;
}

void exchange_partials(Lanes *lanes, const Op *reduce, const At *at, Value *const *values) {
    Builder *builder = lanes->builder;
    Value *signal = signal_at(lanes, lanes->exchanges++);
    Value *lane = lanes_digit(lanes, 1, lanes->mapped->subgroup_size);
    int64_t bytes = 0;
    Op *sends = ir_if(builder, ir_binary_with(builder, OP_LT, lane, lanes->mapped->spread));
    Op *owns = ir_if(builder, ir_binary_with(builder, OP_LT, lanes->subgroup, reduce->results[0]->type.shape[0]));
    for (int i = 0; i < reduce->result_count; i++) {
        const Value *parts = reduce->results[i];
        bytes += type_count(parts->type) * element_bytes(parts->type.element);
        ir_op(builder, OP_PEER_WRITE, OPERANDS(shared_address(lanes, parts, at), values[i], signal, lane));
    }
    ir_end(builder, owns, 0, NULL);
    ir_end(builder, sends, 0, NULL);
    Op *first = if_first_in_block(lanes);
    ir_op(builder, OP_SIGNAL_ARRIVE, 1, &signal)->attributes[0] = bytes;
    ir_end(builder, first, 0, NULL);
    ir_op(builder, OP_SIGNAL_WAIT, OPERANDS(signal, ir_i32(builder, 0)))->attributes[0] = true;
}
