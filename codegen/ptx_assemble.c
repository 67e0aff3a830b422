/* Runs NVIDIA's ptxas, where there is one. Its input, output and messages are files in memory, so nothing is left
 * behind however the compilation ends. */
#include "codegen/ptx_internal.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

const char *emit_find_assembler(Context *context) {
    const char *named = getenv("TILEC_PTXAS");
    if (named)
        return *named ? named : NULL;
    const char *variable = getenv("PATH");
    char *folders = context_format(context, "%s", variable ? variable : ""), *rest;
    for (const char *folder = strtok_r(folders, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest)) {
        const char *path = context_format(context, "%s/ptxas", folder);
        if (access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

static void close_file(void *file) {
    close(*(int *)file);
}

static _Noreturn void fail_to_run(Context *context, const char *assembler, int error) {
    context_fail(context, NOWHERE, "cannot run %s: %s; an empty TILEC_PTXAS leaves PTX to the driver", assembler,
                 strerror(error));
}

static int memory_file(Context *context, const char *assembler, Text contents) {
    int *file = NEW(context, int);
    *file = memfd_create("ptxas", MFD_CLOEXEC);
    if (*file < 0)
        fail_to_run(context, assembler, errno);
    context_defer(context, close_file, file);
    if (pwrite(*file, contents.bytes ? contents.bytes : "", contents.length, 0) != (ssize_t)contents.length)
        fail_to_run(context, assembler, errno);
    return *file;
}

static Text contents_of(Context *context, const char *assembler, int file) {
    const off_t length = lseek(file, 0, SEEK_END);
    char *bytes = context_allocate(context, (size_t)MAX(length, 0) + 1, 1);
    if (length < 0 || pread(file, bytes, (size_t)length, 0) != length)
        fail_to_run(context, assembler, errno);
    return (Text){bytes, (size_t)length, (size_t)length};
}

/* The number that ptxas has put before these words, or 0. */
static int number_before(const char *messages, const char *words) {
    const char *at = strstr(messages, words);
    while (at && at > messages && at[-1] >= '0' && at[-1] <= '9')
        at--;
    return at ? (int)strtol(at, NULL, 10) : 0;
}

Code ptx_assemble(Context *context, const char *assembler, const char *chip, Text ptx, const Function *kernel) {
    int files[STDERR_FILENO + 1];
    for (int i = 0; i < COUNT_OF(files); i++)
        files[i] = memory_file(context, assembler, i == STDIN_FILENO ? ptx : (Text){0});
    const char *const words[] = {assembler,
                                 "--gpu-name",
                                 chip,
                                 "--output-file",
                                 "/proc/self/fd/1",
                                 "/proc/self/fd/0",
                                 kernel->keeps_lines ? "--generate-line-info" : NULL,
                                 "--verbose",
                                 NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < COUNT_OF(files); i++)
        posix_spawn_file_actions_adddup2(&actions, files[i], i);
    pid_t child;
    const int error = posix_spawn(&child, assembler, &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail_to_run(context, assembler, error);
    /* A program that ignores SIGCHLD gets no status, and then only the output tells. */
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    const Text cubin = contents_of(context, assembler, files[STDOUT_FILENO]);
    const char *messages = contents_of(context, assembler, files[STDERR_FILENO]).bytes;
    if (status == 0 && cubin.length)
        return (Code){.bytes = cubin.bytes,
                      .length = cubin.length,
                      .registers = number_before(messages, " registers"),
                      .spill_bytes = number_before(messages, " bytes spill stores")};
    if (strstr(messages, "Unsupported .version") || strstr(messages, "is not defined for option 'gpu-name'"))
        return (Code){0};
    context_fail(context, kernel->location, "%s cannot assemble this kernel: %.*s", assembler,
                 (int)strcspn(messages, "\n"), messages);
}
