/* LLVM's handles and its two long-running steps. Left alone, LLVM prints an error and exits; here the error is noted,
 * and fails the context once LLVM has returned. */
#include "codegen/llvm.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void release_emitter(void *handle) {
    LlvmEmitter *emitter = handle;
    LLVMDisposeBuilder(emitter->builder);
    LLVMContextDispose(emitter->llvm); /* and its module */
    LLVMDisposeTargetMachine(emitter->machine);
}

static void release_buffer(void *buffer) {
    LLVMDisposeMemoryBuffer(buffer);
}

static void release_message(void *message) {
    LLVMDisposeMessage(message);
}

static void note(LlvmEmitter *emitter, const char *message) {
    if (!emitter->complaint[0])
        (void)snprintf(emitter->complaint, sizeof emitter->complaint, "%s", message);
}

static void note_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *emitter) {
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError)
        return;
    char *message = LLVMGetDiagInfoDescription(diagnostic);
    note(emitter, message);
    LLVMDisposeMessage(message);
}

/* Takes the message that a call of LLVM left, if any. */
static void check(LlvmEmitter *emitter, bool failed, char *message) {
    if (failed)
        note(emitter, message);
    LLVMDisposeMessage(message);
    if (emitter->complaint[0])
        context_fail(emitter->context, emitter->kernel->location, "LLVM cannot compile this kernel: %s",
                     emitter->complaint);
}

static void register_targets(void) {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    /* For NVPTX alone. Shared addresses have 32 bits, and accesses are as wide as they should be already. The two
     * passes take half of the time on unrolled code, and ptxas does their work again. */
    static const char *const options[] = {"tilec", "-nvptx-short-ptr", "-disable-nvptx-load-store-vectorizer",
                                          "-opt-disable=slsr,nary-reassociate"};
    LLVMParseCommandLineOptions(COUNT_OF(options), options, NULL);
}

LlvmEmitter *llvm_create(Context *context, Function *kernel, const char *triple, const char *processor,
                         const char *features, int level) {
    /* LLVM's registry of targets and its options are global, and have no lock. */
    static pthread_once_t are_registered = PTHREAD_ONCE_INIT;
    pthread_once(&are_registered, register_targets);

    LlvmEmitter *emitter = NEW(context, LlvmEmitter);
    *emitter = (LlvmEmitter){
        .context = context, .kernel = kernel, .values = NEW_ARRAY(context, LLVMValueRef, kernel->value_count)};
    LLVMTargetRef target = NULL;
    char *message = NULL;
    const bool failed = LLVMGetTargetFromTriple(triple, &target, &message);
    check(emitter, failed, message);

    emitter->machine = LLVMCreateTargetMachine(target, triple, processor, features,
                                               level ? LLVMCodeGenLevelDefault : LLVMCodeGenLevelNone, LLVMRelocPIC,
                                               LLVMCodeModelSmall);
    emitter->llvm = LLVMContextCreate();
    emitter->module = LLVMModuleCreateWithNameInContext("kernel", emitter->llvm);
    emitter->builder = LLVMCreateBuilderInContext(emitter->llvm);
    context_defer(context, release_emitter, emitter);
    LLVMContextSetDiagnosticHandler(emitter->llvm, note_diagnostic, emitter);
    LLVMSetTarget(emitter->module, triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(emitter->machine);
    LLVMSetModuleDataLayout(emitter->module, layout);
    LLVMDisposeTargetData(layout);
    return emitter;
}

void llvm_optimise(LlvmEmitter *emitter, const char *passes) {
    char *message = NULL;
    const bool is_broken = LLVMVerifyModule(emitter->module, LLVMReturnStatusAction, &message);
    check(emitter, is_broken, message);
    if (!passes)
        return;
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(emitter->module, passes, emitter->machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (error) {
        message = LLVMGetErrorMessage(error);
        note(emitter, message);
        LLVMDisposeErrorMessage(message);
    }
    check(emitter, false, NULL);
}

Text llvm_print(LlvmEmitter *emitter) {
    char *printed = LLVMPrintModuleToString(emitter->module);
    context_defer(emitter->context, release_message, printed);
    Text text = {0};
    text_append(emitter->context, &text, printed, strlen(printed));
    return text;
}

Text llvm_compile(LlvmEmitter *emitter, LLVMCodeGenFileType kind) {
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    const bool failed = LLVMTargetMachineEmitToMemoryBuffer(emitter->machine, emitter->module, kind, &message, &buffer);
    if (buffer)
        context_defer(emitter->context, release_buffer, buffer);
    check(emitter, failed, message);
    Text text = {0};
    text_append(emitter->context, &text, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    return text;
}
