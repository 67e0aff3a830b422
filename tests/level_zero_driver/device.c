/* The test driver's devices, contexts and memory. */
#include "tests/level_zero_driver/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLATFORMS = 16, MAX_THREADS = 1024, SHARED_BYTES = 64 << 10, INTEL_VENDOR = 0x8086 };

/* zeInit takes no object to hang this from. It is set once. */
static ZeDriver the_driver;
static pthread_once_t driver_is_found = PTHREAD_ONCE_INIT;

void driver_expect(bool condition, const char *message) {
    if (condition)
        return;
    fprintf(stderr, "Level Zero test driver: %s\n", message);
    abort();
}

ZeResult driver_result(cl_int error) {
    switch (error) {
    case CL_SUCCESS: return ZE_SUCCESS;
    case CL_OUT_OF_HOST_MEMORY: return ZE_ERROR_OUT_OF_HOST_MEMORY;
    case CL_OUT_OF_RESOURCES:
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return ZE_ERROR_OUT_OF_DEVICE_MEMORY;
    default: return ZE_ERROR_INVALID_ARGUMENT;
    }
}

static bool find_function(cl_platform_id platform, const char *name, void *slot) {
    void *address = clGetExtensionFunctionAddressForPlatform(platform, name);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}

static void find_driver(void) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    for (cl_uint i = 0; i < count && i < MAX_PLATFORMS && !the_driver.devices[0].handle; i++) {
        ZeDriver found = {0};
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &found.devices[0].handle, NULL) == CL_SUCCESS &&
            find_function(platforms[i], "clHostMemAllocINTEL", &found.allocate_host) &&
            find_function(platforms[i], "clDeviceMemAllocINTEL", &found.allocate_device) &&
            find_function(platforms[i], "clMemFreeINTEL", &found.free) &&
            find_function(platforms[i], "clSetKernelArgMemPointerINTEL", &found.set_pointer) &&
            find_function(platforms[i], "clEnqueueMemcpyINTEL", &found.copy) &&
            find_function(platforms[i], "clEnqueueMemFillINTEL", &found.fill))
            the_driver = found;
    }
    for (int model = 0; model < DEVICE_COUNT; model++)
        the_driver.devices[model] = (ZeDevice){the_driver.devices[0].handle, (DeviceModel)model};
}

ZeResult driver_Init(uint32_t flags) {
    (void)flags;
    pthread_once(&driver_is_found, find_driver);
    return the_driver.devices[0].handle ? ZE_SUCCESS : ZE_ERROR_UNINITIALIZED;
}

/* Answers a query for a list of one: whether the caller wants the item as well as the count. */
static bool list_one(uint32_t *count, const void *items) {
    bool is_wanted = *count > 0 && items;
    *count = 1;
    return is_wanted;
}

ZeResult driver_DriverGet(uint32_t *count, ZeDriver **drivers) {
    if (list_one(count, drivers))
        *drivers = &the_driver;
    return ZE_SUCCESS;
}

ZeResult driver_DriverGetProperties(ZeDriver *driver, ZeDriverProperties *properties) {
    (void)driver;
    properties->version = 1;
    return ZE_SUCCESS;
}

/* The NPU comes first, as its driver may. */
ZeResult driver_DeviceGet(ZeDriver *driver, uint32_t *count, ZeDevice **devices) {
    if (*count == 0 || *count > DEVICE_COUNT)
        *count = DEVICE_COUNT;
    for (uint32_t i = 0; devices && i < *count; i++)
        devices[i] = &driver->devices[(DEVICE_NPU + i) % DEVICE_COUNT];
    return ZE_SUCCESS;
}

static uint64_t ask(const ZeDevice *device, cl_device_info what) {
    uint64_t answer = 0;
    driver_expect(clGetDeviceInfo(device->handle, what, sizeof answer, &answer, NULL) == CL_SUCCESS,
                  "OpenCL does not describe its device");
    return answer;
}

ZeResult driver_DeviceGetProperties(ZeDevice *device, ZeDeviceProperties *properties) {
    static const uint32_t versions[DEVICE_COUNT] = {[DEVICE_BMG] = 20 << 22 | 1 << 14,
                                                    [DEVICE_DG2] = 12 << 22 | 55 << 14 | 8};
    ZeHardwareVersion *hardware = properties->next;
    if (hardware && hardware->type == ZE_TYPE_HARDWARE_VERSION)
        hardware->version = versions[device->model];
    bool counts_ticks = properties->type == ZE_TYPE_DEVICE_PROPERTIES_1_2;
    *properties = (ZeDeviceProperties){.type = properties->type,
                                       .next = properties->next,
                                       .kind = device->model == DEVICE_NPU ? ZE_DEVICE_NPU : ZE_DEVICE_CPU,
                                       .vendor_id = INTEL_VENDOR,
                                       .flags = ZE_DEVICE_IS_INTEGRATED,
                                       .max_allocation_bytes = ask(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                                       .subslices_per_slice = (uint32_t)ask(device, CL_DEVICE_MAX_COMPUTE_UNITS),
                                       .slices = 1,
                                       .timer_resolution = counts_ticks ? 1000000000 : 1,
                                       .timestamp_bits = 64,
                                       .name = "test driver over OpenCL"};
    return ZE_SUCCESS;
}

ZeResult driver_DeviceGetComputeProperties(ZeDevice *device, ZeComputeProperties *properties) {
    driver_expect(device->model != DEVICE_NPU, "an NPU is asked about kernels");
    *properties = (ZeComputeProperties){.type = properties->type,
                                        .next = properties->next,
                                        .max_threads = MAX_THREADS,
                                        .max_group_size = {MAX_THREADS, MAX_THREADS, MAX_THREADS},
                                        .max_group_count = {MAX_GROUP_COUNT, MAX_GROUP_COUNT, MAX_GROUP_COUNT},
                                        .max_shared_bytes = SHARED_BYTES,
                                        .subgroup_size_count = device->model == DEVICE_DG2 ? 3 : 2,
                                        .subgroup_sizes = {16, 32, 8}};
    return ZE_SUCCESS;
}

ZeResult driver_DeviceGetModuleProperties(ZeDevice *device, ZeModuleProperties *properties) {
    properties->spirv_version = 0x10004;
    properties->flags =
        ZE_MODULE_HAS_FP16 | ZE_MODULE_HAS_INT64_ATOMICS | (device->model == DEVICE_DG2 ? 0 : ZE_MODULE_HAS_FP64);
    return ZE_SUCCESS;
}

ZeResult driver_DeviceGetCommandQueueGroupProperties(ZeDevice *device, uint32_t *count,
                                                     ZeQueueGroupProperties *groups) {
    (void)device;
    if (list_one(count, groups))
        *groups = (ZeQueueGroupProperties){groups->type, groups->next, ZE_QUEUE_GROUP_COMPUTES, 1, 1};
    return ZE_SUCCESS;
}

ZeResult driver_DeviceGetMemoryProperties(ZeDevice *device, uint32_t *count, ZeMemoryProperties *memories) {
    if (list_one(count, memories))
        memories->bytes = ask(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    return ZE_SUCCESS;
}

ZeResult driver_ContextCreate(ZeDriver *driver, const ZePlainDescription *description, ZeContext **created) {
    (void)description;
    ZeContext *context = calloc(1, sizeof *context);
    if (!context)
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    cl_int error;
    context->driver = driver;
    pthread_mutex_init(&context->lock, NULL);
    context->handle = clCreateContext(NULL, 1, &driver->devices[0].handle, NULL, NULL, &error);
    if (error == CL_SUCCESS)
        *created = context;
    else
        free(context);
    return driver_result(error);
}

ZeResult driver_ContextDestroy(ZeContext *context) {
    driver_expect(context->children == 0, "a context is destroyed before its memory, modules, lists or pools");
    if (context->software)
        clReleaseProgram(context->software);
    clReleaseContext(context->handle);
    free(context);
    return ZE_SUCCESS;
}

ZeResult driver_MemAllocDevice(ZeContext *context, const ZeDeviceAllocationDescription *description, size_t bytes,
                               size_t alignment, ZeDevice *device, void **address) {
    (void)description;
    cl_int error;
    *address =
        context->driver->allocate_device(context->handle, device->handle, NULL, bytes, (cl_uint)alignment, &error);
    context->children += error == CL_SUCCESS;
    return driver_result(error);
}

ZeResult driver_MemAllocHost(ZeContext *context, const ZePlainDescription *description, size_t bytes, size_t alignment,
                             void **address) {
    (void)description;
    cl_int error;
    *address = context->driver->allocate_host(context->handle, NULL, bytes, (cl_uint)alignment, &error);
    context->children += error == CL_SUCCESS;
    return driver_result(error);
}

ZeResult driver_MemFree(ZeContext *context, void *address) {
    driver_expect(context->driver->free(context->handle, address) == CL_SUCCESS, "what is freed is no allocation");
    context->children--;
    return ZE_SUCCESS;
}
