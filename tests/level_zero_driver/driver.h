/* A Level Zero driver for tests, which the real loader finds through ZE_ENABLE_ALT_DRIVERS and which runs everything on
 * a CPU OpenCL runtime. It has what libtile calls and no more.
 *
 * A caller's mistake that a real driver would punish at random, such as destroying what is in use or leaving out a
 * barrier, aborts the process with a message, so that no test can overlook it. */
#ifndef TILEC_TESTS_LEVEL_ZERO_DRIVER_H
#define TILEC_TESTS_LEVEL_ZERO_DRIVER_H

#include "runtime/level_zero_abi.h"

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_ext.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Low, so that ordinary tests cross it. */
enum { MAX_GROUP_COUNT = 65535 };

/* All of them are the one OpenCL device, which answers as a Battlemage GPU, an Alchemist GPU or an NPU would. */
typedef enum { DEVICE_BMG, DEVICE_DG2, DEVICE_NPU, DEVICE_COUNT } DeviceModel;

struct ZeDevice {
    cl_device_id handle;
    DeviceModel model;
};

/* OpenCL's side of unified shared memory is the extension cl_intel_unified_shared_memory. */
struct ZeDriver {
    ZeDevice devices[DEVICE_COUNT];
    clHostMemAllocINTEL_fn allocate_host;
    clDeviceMemAllocINTEL_fn allocate_device;
    clMemFreeINTEL_fn free;
    clSetKernelArgMemPointerINTEL_fn set_pointer;
    clEnqueueMemcpyINTEL_fn copy;
    clEnqueueMemFillINTEL_fn fill;
};

struct ZeContext {
    ZeDriver *driver;
    cl_context handle;
    pthread_mutex_t lock;
    cl_program software; /* compiled when it is first needed */
    atomic_int children; /* allocations, modules, lists and pools */
};

struct ZeKernel {
    ZeModule *module;
    ZeContext *context;
    cl_kernel handle;
    size_t group_size[3];
};

/* Aborts with the message unless the condition holds. */
void driver_expect(bool condition, const char *message);
ZeResult driver_result(cl_int error);

#define X(name, ...) ZeResult driver_##name(__VA_ARGS__);
ZE_FUNCTIONS(X)
#undef X

#endif
