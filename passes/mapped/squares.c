/* Operands reach squares through registers, so a block's products stop while it fills shared memory, and only another
 * block can use that time. But a core has no more shared memory for all of its blocks than one of them may ask for: on
 * an H100, a matmul whose blocks grow from 23 to 27 KiB loses two fifths of its speed. */
#include "passes/mapped/squares.h"

enum { OTHER_REGISTERS = 112 /* that a thread needs beside its sums */ };

int squares_residents(const Job *job, const KernelSizes *sizes) {
    if (!has_squares(sizes))
        return 1;
    int64_t bytes = 0, sums = 0;
    IR_EACH_OP (dot, sizes->largest->parent) {
        if (dot->opcode != OP_DOT)
            continue;
        /* A later dot's A is taken to be an earlier one's result, which stays in registers. */
        bytes += sums ? dot_operand_bytes(job, dot, DOT_B, dot_sizes(dot).k) : dot_bytes(job, dot, dot_sizes(dot).k);
        sums += type_count(dot->results[0]->type);
    }
    const Target *target = job->target;
    const int64_t threads = (int64_t)MAX(sizes->fragment_warps, job->knobs.warps) * target->subgroup_size;
    return (int)MAX(
        MIN(target->shared_bytes / MAX(bytes, 1), target->block_registers / (sums + threads * OTHER_REGISTERS)), 1);
}
