/* The linker's --wrap sends libtile's calls of the C library here. Drivers' functions come from dlsym, so that gives a
 * stand-in for each. Their arguments are all integers or pointers, which lets one type of function pass them on. */
#include "tests/production/injection.h"

#include "runtime/checksum.h"
#include "runtime/cuda_abi.h"
#include "runtime/level_zero_abi.h"
#include "runtime/vulkan.h"

#include <errno.h>
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The names and the state are as the linker and the wrapped functions leave no choice. NOLINTBEGIN */
enum { MOST_FRAMES = 32, MOST_PATHS = 4096 };

static _Thread_local bool is_armed;
static const char *failed;
static uint64_t paths[MOST_PATHS];
static int path_count;

void injection_arm(void) {
    failed = NULL;
    is_armed = true;
}

const char *injection_disarm(void) {
    is_armed = false;
    return failed;
}

static bool fails(const char *name) {
    if (!is_armed)
        return false;
    void *frames[MOST_FRAMES];
    const uint64_t path = checksum(frames, (size_t)backtrace(frames, MOST_FRAMES) * sizeof *frames) ^ (uintptr_t)name;
    for (int i = 0; i < path_count; i++)
        if (paths[i] == path)
            return false;
    if (path_count == MOST_PATHS)
        abort();
    paths[path_count++] = path;
    failed = name;
    is_armed = false;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)                                                               \
    type __real_##name parameters;                                                                                     \
    type __wrap_##name parameters;                                                                                     \
    type __wrap_##name parameters {                                                                                    \
        return fails(#name) ? failure : __real_##name arguments;                                                       \
    }

WRAP(void *, malloc, NULL, (size_t a), (a))
WRAP(void *, calloc, NULL, (size_t a, size_t b), (a, b))
WRAP(void *, realloc, NULL, (void *a, size_t b), (a, b))
WRAP(void *, aligned_alloc, NULL, (size_t a, size_t b), (a, b))
WRAP(int, posix_memalign, ENOMEM, (void **a, size_t b, size_t c), (a, b, c))
WRAP(void *, tsearch, NULL, (const void *a, void **b, int (*c)(const void *, const void *)), (a, b, c))
WRAP(void *, mmap, MAP_FAILED, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
WRAP(int, mprotect, -1, (void *a, size_t b, int c), (a, b, c))
WRAP(int, pthread_create, EAGAIN, (pthread_t * a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))

typedef uint64_t Word;
#define PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l
typedef Word (*Function)(PARAMETERS);

/* Those that return no status, and those that give something back, of which nobody could be told. */
static bool can_fail(const char *name) {
    static const char *const exempt[] = {"Destroy",
                                         "Free",
                                         "Release",
                                         "Unload",
                                         "Unmap",
                                         "PopCurrent",
                                         "String",
                                         "vkCmd",
                                         "vkGetPhysicalDeviceP",
                                         "vkGetPhysicalDeviceF",
                                         "vkGetPhysicalDeviceM",
                                         "vkGetPhysicalDeviceQ",
                                         "vkGetDevice",
                                         "vkGetBuffer"};
    for (size_t i = 0; i < LENGTH_OF(exempt); i++)
        if (strstr(name, exempt[i]))
            return false;
    return true;
}

#define STAND_IN(name, failure)                                                                                        \
    static Function real_##name;                                                                                       \
    static Word stand_in_##name(PARAMETERS) {                                                                          \
        return is_armed && can_fail(#name) && fails(#name) ? (Word)(failure)                                           \
                                                           : real_##name(a, b, c, d, e, f, g, h, i, j, k, l);          \
    }
#define CU(name, suffix, ...) EACH(cu##name##suffix, CU_ERROR_OUT_OF_MEMORY)
#define ZE(name, ...) EACH(ze##name, ZE_ERROR_OUT_OF_DEVICE_MEMORY)
#define VK(name) EACH(vk##name, VK_ERROR_OUT_OF_DEVICE_MEMORY)
#define ALL_FUNCTIONS                                                                                                  \
    CU_FUNCTIONS(CU) ZE_FUNCTIONS(ZE) VULKAN_INSTANCE_FUNCTIONS(VK) VULKAN_DEVICE_FUNCTIONS(VK) VK(CreateInstance)

#define EACH STAND_IN
ALL_FUNCTIONS
#undef EACH

/* A command buffer is no longer recording after this, even if it fails. */
static Word end_command_buffer(PARAMETERS) {
    const Word result = real_vkEndCommandBuffer(a, b, c, d, e, f, g, h, i, j, k, l);
    return fails("vkEndCommandBuffer") ? (Word)VK_ERROR_OUT_OF_DEVICE_MEMORY : result;
}

static Function interpose(const char *name, Function real);

static Function real_vkGetInstanceProcAddr;

static Word find_for_instance(PARAMETERS) {
    return (Word)interpose(pointer_to(b), (Function)real_vkGetInstanceProcAddr(a, b, c, d, e, f, g, h, i, j, k, l));
}

static Word find_for_device(PARAMETERS) {
    return (Word)interpose(pointer_to(b), (Function)stand_in_vkGetDeviceProcAddr(a, b, c, d, e, f, g, h, i, j, k, l));
}

static Function interpose(const char *name, Function real) {
    static const struct {
        const char *name;
        Function *real, stand_in;
    } functions[] = {{"vkGetInstanceProcAddr", &real_vkGetInstanceProcAddr, find_for_instance},
                     {"vkEndCommandBuffer", &real_vkEndCommandBuffer, end_command_buffer},
                     {"vkGetDeviceProcAddr", &real_vkGetDeviceProcAddr, find_for_device},
#define EACH(name, failure) {#name, &real_##name, stand_in_##name},
                     ALL_FUNCTIONS};
    for (size_t i = 0; real && i < LENGTH_OF(functions); i++)
        if (!strcmp(functions[i].name, name)) {
            *functions[i].real = real;
            return functions[i].stand_in;
        }
    return real;
}

void *__real_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name) {
    return pointer_to((Word)interpose(name, (Function)(Word)__real_dlsym(library, name)));
}
/* NOLINTEND */
