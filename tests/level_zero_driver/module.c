/* The test driver's modules and kernels.
 *
 * OpenCL sets a pointer argument with another function than a number, and Level Zero does not say which an argument is.
 * So the module's own declaration of its kernel's parameters is read. */
#include "tests/level_zero_driver/driver.h"

#include <spirv/unified1/spirv.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_WORDS = 5, BOUND_WORD = 3, MAX_ARGUMENTS = 1024 };

struct ZeModule {
    ZeContext *context;
    cl_program program;
    bool is_pointer[MAX_ARGUMENTS]; /* by argument of its one kernel */
    atomic_int kernels;
};

struct ZeBuildLog {
    size_t bytes;
    char text[];
};

static bool find_pointer_arguments(ZeModule *module, const uint32_t *words, size_t count) {
    bool *is_pointer_type = calloc(words[BOUND_WORD], sizeof *is_pointer_type);
    if (!is_pointer_type)
        return false;
    uint32_t kernel = 0, function = 0, argument = 0;
    for (const uint32_t *at = words + HEADER_WORDS; at < words + count; at += *at >> SpvWordCountShift) {
        SpvOp opcode = (SpvOp)(*at & SpvOpCodeMask);
        if (opcode == SpvOpEntryPoint)
            kernel = at[2];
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

ZeResult driver_ModuleCreate(ZeContext *context, ZeDevice *device, const ZeModuleDescription *description,
                             ZeModule **created, ZeBuildLog **log) {
    driver_expect(description->format == ZE_MODULE_SPIRV, "a module is not SPIR-V");
    ZeModule *module = calloc(1, sizeof *module);
    if (!module)
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    cl_int error;
    context->children++;
    module->context = context;
    module->program = clCreateProgramWithIL(context->handle, description->code, description->bytes, &error);
    if (error == CL_SUCCESS)
        error = clBuildProgram(module->program, 1, &device->handle, "-cl-std=CL3.0", NULL, NULL);
    if (log)
        *log = copy_log(module->program, device->handle);
    if (error == CL_SUCCESS &&
        find_pointer_arguments(module, (const void *)description->code, description->bytes / sizeof(uint32_t))) {
        *created = module;
        return ZE_SUCCESS;
    }
    driver_ModuleDestroy(module);
    return ZE_ERROR_MODULE_BUILD_FAILURE;
}

ZeResult driver_ModuleDestroy(ZeModule *module) {
    driver_expect(module->kernels == 0, "a module is destroyed before its kernels");
    if (module->program)
        clReleaseProgram(module->program);
    module->context->children--;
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
