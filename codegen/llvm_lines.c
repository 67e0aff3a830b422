/* Line tables, and nothing else of a debugger's information, so that the code is the same with them as without. */
#include "codegen/llvm.h"

#include <llvm-c/DebugInfo.h>
#include <stdlib.h>
#include <string.h>

/* LLVM's DebugDirectivesOnly, which its C interface passes on and has no name for. ptxas takes more as a debug build.
 */
enum { ONLY_DIRECTIVES = LLVMDWARFEmissionLineTablesOnly + 1, DWARF_VERSION = 4 };

struct LlvmLines {
    LLVMDIBuilderRef builder;
    LLVMMetadataRef function;
    Map scopes; /* by source */
};

static void release_lines(void *handle) {
    LLVMDisposeDIBuilder(((LlvmLines *)handle)->builder);
}

/* Profilers look for a source from anywhere, so its path is made absolute. */
static LLVMMetadataRef file_of(const LlvmEmitter *emitter, const Source *source) {
    char *resolved = realpath(source->path, NULL);
    const char *path = resolved ? resolved : source->path;
    LLVMMetadataRef file = LLVMDIBuilderCreateFile(emitter->lines->builder, path, strlen(path), "", 0);
    free(resolved);
    return file;
}

static void add_flag(const LlvmEmitter *emitter, const char *name, unsigned value) {
    LLVMAddModuleFlag(emitter->module, LLVMModuleFlagBehaviorWarning, name, strlen(name),
                      LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(emitter->llvm), value, false)));
}

static void start_lines(LlvmEmitter *emitter) {
    const Function *kernel = emitter->kernel;
    LlvmLines *lines = emitter->lines = NEW(emitter->context, LlvmLines);
    lines->builder = LLVMCreateDIBuilder(emitter->module);
    context_defer(emitter->context, release_lines, lines);
    add_flag(emitter, "Debug Info Version", LLVMDebugMetadataVersion());
    add_flag(emitter, "Dwarf Version", DWARF_VERSION);
    LLVMMetadataRef file = file_of(emitter, kernel->location.source);
    const bool is_ptx = !strncmp(LLVMGetTarget(emitter->module), "nvptx", strlen("nvptx"));
    LLVMDIBuilderCreateCompileUnit(lines->builder, LLVMDWARFSourceLanguageC, file, "tilec", strlen("tilec"), true, "",
                                   0, 0, "", 0,
                                   is_ptx ? (LLVMDWARFEmissionKind)ONLY_DIRECTIVES : LLVMDWARFEmissionLineTablesOnly, 0,
                                   false, false, "", 0, "", 0);
    LLVMMetadataRef type = LLVMDIBuilderCreateSubroutineType(lines->builder, file, NULL, 0, LLVMDIFlagZero);
    lines->function = LLVMDIBuilderCreateFunction(lines->builder, file, kernel->name, strlen(kernel->name), "", 0, file,
                                                  kernel->location.line, type, false, true, kernel->location.line,
                                                  LLVMDIFlagZero, true);
    LLVMSetSubprogram(emitter->function, lines->function);
    LLVMDIBuilderFinalize(lines->builder);
}

void llvm_set_line(LlvmEmitter *emitter, Location where) {
    if (!emitter->kernel->keeps_lines || !emitter->kernel->location.source || !where.source)
        return;
    if (!emitter->lines)
        start_lines(emitter);
    LlvmLines *lines = emitter->lines;
    void **scope = map_slot(emitter->context, &lines->scopes, (const void *)&where.source, sizeof(const Source *));
    if (!*scope)
        *scope =
            LLVMDIBuilderCreateLexicalBlockFile(lines->builder, lines->function, file_of(emitter, where.source), 0);
    LLVMSetCurrentDebugLocation2(
        emitter->builder, LLVMDIBuilderCreateDebugLocation(emitter->llvm, where.line, where.column, *scope, NULL));
}
