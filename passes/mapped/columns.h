/* What is particular to a matrix unit that gives each lane a column of its sums. */
#ifndef TILEC_PASSES_MAPPED_COLUMNS_H
#define TILEC_PASSES_MAPPED_COLUMNS_H

#include "passes/common/dots.h"

bool dot_is_in_columns(const Job *job, const Op *op);

/* Whether a kernel has several such dots and no patches, which leaves no registers for copying operands early. */
bool is_crowded_by_columns(const Job *job, const KernelSizes *sizes);

/* The target with the subgroup size and the registers that this kernel gets, where the device offers a choice. */
const Target *target_for_kernel(const Job *job, Function *kernel);

/* For an operand whose vectors lie along `axis` as it is written. */
Placement placement_for_columns(const Target *target, const MatrixShape *matrix, Type type, int side, int axis);

#endif
