/* Takes the emitters' place in tilec-lite, the command that runs and tunes bundles without LLVM or SPIRV-Tools. */
#include "codegen/emit.h"

static _Noreturn void refuse(Context *context, const Function *kernel, const Target *target) {
    context_fail(context, NOWHERE, "tilec-lite cannot compile %s for %s; it runs and tunes bundles that tilec has made",
                 kernel->name, target->name);
}

Code emit_spirv(Context *context, Function *kernel, const Target *target, SpirvFlavour flavour, bool must_validate) {
    (void)flavour;
    (void)must_validate;
    refuse(context, kernel, target);
}

const char *emit_cpu_chip(Function *kernel, const Target *target) {
    (void)kernel;
    return target->chip;
}

Code emit_cpu(Context *context, Function *kernel, const Target *target, int level, CodeForm form) {
    (void)level;
    (void)form;
    refuse(context, kernel, target);
}

Code emit_ptx(Context *context, Function *kernel, const Target *target, CodeForm form, const char *assembler) {
    (void)form;
    (void)assembler;
    refuse(context, kernel, target);
}

const char *emit_find_assembler(Context *context) {
    (void)context;
    return NULL;
}
