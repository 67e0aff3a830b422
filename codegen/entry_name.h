/* What a kernel is called in PTX and in Level Zero's SPIR-V. */
#ifndef TILEC_CODEGEN_ENTRY_NAME_H
#define TILEC_CODEGEN_ENTRY_NAME_H

#include "ir/ir.h"

/* The kernel's name, with underscores for what is not ASCII, and after "kernel_" if a driver might reserve it. */
const char *entry_name(Context *context, const Function *kernel);

#endif
