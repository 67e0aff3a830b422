/* The test driver's modules and kernels.
 *
 * OpenCL sets a pointer argument with another function than a number, and Level Zero does not say which an argument is.
 * So the module's own declaration of its kernel's parameters is read. A module that imports functions is linked with
 * software.cl. Its "native binary" is its SPIR-V behind a mark. */
#include "tests/level_zero_driver/driver.h"

#include <spirv/unified1/spirv.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_WORDS = 5, BOUND_WORD = 3, MAX_ARGUMENTS = 1024, NATIVE_MARK = 0x7f454c46 };

struct ZeModule {
    ZeContext *context;
    cl_program program;
    bool is_pointer[MAX_ARGUMENTS]; /* by argument of its one kernel */
    bool imports;
    uint32_t *native;
    size_t native_bytes;
    atomic_int kernels;
};

struct ZeBuildLog {
    size_t bytes;
    char text[];
};

/* Each function is for the devices whose smallest subgroup is the kernel's. Only those of 16 have 2D blocks. */
static void expect_functions(const ZeDevice *device, const uint32_t *words, size_t count, uint32_t subgroup_size) {
    const bool is_narrow = device->model == DEVICE_DG2;
    const size_t bytes = count * sizeof *words;
    driver_expect(!memmem(words, bytes, "matrix_mad", strlen("matrix_mad")) || subgroup_size == (is_narrow ? 8 : 16),
                  "a product's subgroup is not the device's smallest");
    driver_expect(!memmem(words, bytes, "2d_block", strlen("2d_block")) || !is_narrow, "the device has no 2D blocks");
}

static bool read_module(ZeModule *module, const ZeDevice *device, const uint32_t *words, size_t count) {
    bool *is_pointer_type = calloc(words[BOUND_WORD], sizeof *is_pointer_type);
    if (!is_pointer_type)
        return false;
    uint32_t kernel = 0, function = 0, argument = 0;
    for (const uint32_t *at = words + HEADER_WORDS; at < words + count; at += *at >> SpvWordCountShift) {
        SpvOp opcode = (SpvOp)(*at & SpvOpCodeMask);
        if (opcode == SpvOpEntryPoint)
            kernel = at[2];
        else if (opcode == SpvOpCapability)
            module->imports |= at[1] == SpvCapabilityLinkage;
        else if (opcode == SpvOpExecutionMode && at[2] == SpvExecutionModeSubgroupSize)
            expect_functions(device, words, count, at[3]);
        else if (opcode == SpvOpTypePointer)
            is_pointer_type[at[1]] = true;
        else if (opcode == SpvOpFunction)
            function = at[2];
        else if (opcode == SpvOpFunctionParameter && function == kernel && argument < MAX_ARGUMENTS)
            module->is_pointer[argument++] = is_pointer_type[at[1]];
    }
    free(is_pointer_type);
    return true;
}

static ZeBuildLog *copy_log(cl_program program, cl_device_id device) {
    size_t bytes = 1;
    if (program)
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    ZeBuildLog *log = calloc(1, sizeof *log + bytes);
    if (!log)
        return NULL;
    log->bytes = bytes;
    if (program)
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, bytes, log->text, NULL);
    return log;
}

static cl_program software_of(ZeContext *context, const ZeDevice *device) {
    pthread_mutex_lock(&context->lock);
    if (!context->software) {
        const char *source = "#include \"" SOFTWARE_FILE "\"";
        context->software = clCreateProgramWithSource(context->handle, 1, &source, NULL, NULL);
        if (clCompileProgram(context->software, 1, &device->handle, "-cl-std=CL3.0", 0, NULL, NULL, NULL, NULL)) {
            ZeBuildLog *log = copy_log(context->software, device->handle);
            driver_expect(false, log ? log->text : "software.cl does not compile");
            free(log);
        }
    }
    pthread_mutex_unlock(&context->lock);
    return context->software;
}

/* A CPU's compiler would take many seconds over a tile's loops, once they were all unrolled and vectorised. */
static void keep_loops(uint32_t *words, size_t count) {
    for (uint32_t *at = words + HEADER_WORDS; at < words + count; at += *at >> SpvWordCountShift)
        if ((*at & SpvOpCodeMask) == SpvOpLoopMerge)
            at[3] = SpvLoopControlDontUnrollMask;
}

static cl_int build_program(ZeModule *module, const ZeDevice *device, const uint32_t *words, size_t bytes) {
    cl_int error;
    module->program = clCreateProgramWithIL(module->context->handle, words, bytes, &error);
    if (error != CL_SUCCESS)
        return error;
    if (!module->imports)
        return clBuildProgram(module->program, 1, &device->handle, "-cl-std=CL3.0", NULL, NULL);
    error = clCompileProgram(module->program, 1, &device->handle, "-cl-std=CL3.0", 0, NULL, NULL, NULL, NULL);
    if (error != CL_SUCCESS)
        return error;
    const cl_program parts[] = {module->program, software_of(module->context, device)};
    module->program = clLinkProgram(module->context->handle, 1, &device->handle, NULL, 2, parts, NULL, NULL, &error);
    clReleaseProgram(parts[0]);
    return error;
}

/* In a kernel that the runtime could not vectorise, every work item takes itself for its subgroup's first. */
static bool lacks_lanes(cl_program program, const ZeDevice *device) {
    ZeBuildLog *log = copy_log(program, device->handle);
    const bool is_scalar = log && strstr(log->text, "was not vectorized");
    free(log);
    return is_scalar;
}

/* With its loops kept, unless they stop the vectoriser. */
static cl_int build(ZeModule *module, const ZeDevice *device, const uint32_t *words, size_t bytes) {
    if (!read_module(module, device, words, bytes / sizeof *words))
        return CL_OUT_OF_HOST_MEMORY;
    uint32_t *rolled = malloc(bytes);
    if (!rolled)
        return CL_OUT_OF_HOST_MEMORY;
    keep_loops(memcpy(rolled, words, bytes), bytes / sizeof *words);
    const cl_int error = build_program(module, device, rolled, bytes);
    free(rolled);
    if (error != CL_SUCCESS || !lacks_lanes(module->program, device))
        return error;
    clReleaseProgram(module->program);
    return build_program(module, device, words, bytes);
}

ZeResult driver_ModuleCreate(ZeContext *context, ZeDevice *device, const ZeModuleDescription *description,
                             ZeModule **created, ZeBuildLog **log) {
    const size_t mark_bytes = description->format == ZE_MODULE_NATIVE ? sizeof(uint32_t) : 0;
    driver_expect(!mark_bytes || !memcmp(description->code, &(uint32_t){NATIVE_MARK}, mark_bytes),
                  "a native binary is not this driver's");
    const size_t bytes = description->bytes - mark_bytes;
    ZeModule *module = calloc(1, sizeof *module);
    uint32_t *native = malloc(sizeof *native + bytes);
    if (!module || !native) {
        free(module);
        free(native);
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    }
    native[0] = NATIVE_MARK;
    memcpy(native + 1, description->code + mark_bytes, bytes);
    module->native = native;
    module->native_bytes = sizeof *native + bytes;
    module->context = context;
    context->children++;
    const cl_int error = build(module, device, native + 1, bytes);
    if (log)
        *log = copy_log(module->program, device->handle);
    if (error == CL_SUCCESS) {
        *created = module;
        return ZE_SUCCESS;
    }
    driver_ModuleDestroy(module);
    return ZE_ERROR_MODULE_BUILD_FAILURE;
}

ZeResult driver_ModuleGetNativeBinary(ZeModule *module, size_t *bytes, uint8_t *code) {
    driver_expect(!code || *bytes >= module->native_bytes, "a native binary does not fit");
    if (code)
        memcpy(code, module->native, module->native_bytes);
    *bytes = module->native_bytes;
    return ZE_SUCCESS;
}

ZeResult driver_ModuleDestroy(ZeModule *module) {
    driver_expect(module->kernels == 0, "a module is destroyed before its kernels");
    if (module->program)
        clReleaseProgram(module->program);
    module->context->children--;
    free(module->native);
    free(module);
    return ZE_SUCCESS;
}

ZeResult driver_ModuleBuildLogGetString(ZeBuildLog *log, size_t *bytes, char *text) {
    if (text)
        memcpy(text, log->text, *bytes < log->bytes ? *bytes : log->bytes);
    *bytes = log->bytes;
    return ZE_SUCCESS;
}

ZeResult driver_ModuleBuildLogDestroy(ZeBuildLog *log) {
    free(log);
    return ZE_SUCCESS;
}

ZeResult driver_KernelCreate(ZeModule *module, const ZeKernelDescription *description, ZeKernel **created) {
    ZeKernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel)
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    cl_int error;
    *kernel = (ZeKernel){module, module->context, clCreateKernel(module->program, description->name, &error), {0}};
    if (error != CL_SUCCESS) {
        free(kernel);
        return driver_result(error);
    }
    module->kernels++;
    *created = kernel;
    return ZE_SUCCESS;
}

ZeResult driver_KernelDestroy(ZeKernel *kernel) {
    clReleaseKernel(kernel->handle);
    kernel->module->kernels--;
    free(kernel);
    return ZE_SUCCESS;
}

ZeResult driver_KernelSetGroupSize(ZeKernel *kernel, uint32_t x, uint32_t y, uint32_t z) {
    memcpy(kernel->group_size, (size_t[]){x, y, z}, sizeof kernel->group_size);
    return ZE_SUCCESS;
}

ZeResult driver_KernelSetArgumentValue(ZeKernel *kernel, uint32_t index, size_t bytes, const void *value) {
    if (index >= MAX_ARGUMENTS || !kernel->module->is_pointer[index])
        return driver_result(clSetKernelArg(kernel->handle, index, bytes, value));
    void *address;
    driver_expect(bytes == sizeof address, "a pointer argument is not 8 bytes long");
    memcpy(&address, value, sizeof address);
    return driver_result(kernel->context->driver->set_pointer(kernel->handle, index, address));
}

/* A CPU reaches all memory anyway. */
ZeResult driver_KernelSetIndirectAccess(ZeKernel *kernel, uint32_t flags) {
    (void)kernel;
    (void)flags;
    return ZE_SUCCESS;
}
