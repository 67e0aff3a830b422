/* The test driver's immediate command lists and events. A list is an in-order OpenCL queue, so it is as asynchronous
 * as a real one. A real one may also overlap commands, so two without a barrier between them are an error here. */
#include "tests/level_zero_driver/driver.h"

#include <stdlib.h>
#include <time.h>

struct ZeCommandList {
    ZeContext *context;
    cl_command_queue queue;
    bool needs_barrier;
};

struct ZeEventPool {
    ZeContext *context;
    atomic_int events;
};

struct ZeEvent {
    ZeEventPool *pool;
    cl_event signal; /* NULL until a command is to signal it */
};

ZeResult driver_CommandListCreateImmediate(ZeContext *context, ZeDevice *device, const ZeQueueDescription *description,
                                           ZeCommandList **created) {
    driver_expect(description->ordinal == 0 && description->index == 0, "there is no such queue");
    ZeCommandList *list = calloc(1, sizeof *list);
    if (!list)
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    cl_int error;
    list->context = context;
    list->queue = clCreateCommandQueueWithProperties(context->handle, device->handle, NULL, &error);
    if (error != CL_SUCCESS) {
        free(list);
        return driver_result(error);
    }
    context->children++;
    *created = list;
    return ZE_SUCCESS;
}

ZeResult driver_CommandListDestroy(ZeCommandList *list) {
    clFinish(list->queue);
    clReleaseCommandQueue(list->queue);
    list->context->children--;
    free(list);
    return ZE_SUCCESS;
}

/* Where OpenCL is to put the command's event. */
static cl_event *begin(ZeCommandList *list, bool is_barrier, ZeEvent *signal, uint32_t wait_count, ZeEvent **waits) {
    driver_expect(wait_count == 0 && !waits, "waiting for events is not implemented");
    driver_expect(is_barrier || !list->needs_barrier, "two commands have no barrier between them");
    driver_expect(!signal || !signal->signal, "an event is signalled again before it is reset");
    list->needs_barrier = !is_barrier;
    return signal ? &signal->signal : NULL;
}

static ZeResult start(ZeCommandList *list, cl_int error) {
    list->needs_barrier &= error == CL_SUCCESS;
    return driver_result(error == CL_SUCCESS ? clFlush(list->queue) : error);
}

ZeResult driver_CommandListAppendBarrier(ZeCommandList *list, ZeEvent *signal, uint32_t wait_count, ZeEvent **waits) {
    cl_event *event = begin(list, true, signal, wait_count, waits);
    return event ? start(list, clEnqueueBarrierWithWaitList(list->queue, 0, NULL, event)) : ZE_SUCCESS;
}

ZeResult driver_CommandListAppendMemoryCopy(ZeCommandList *list, void *to, const void *from, size_t bytes,
                                            ZeEvent *signal, uint32_t wait_count, ZeEvent **waits) {
    cl_event *event = begin(list, false, signal, wait_count, waits);
    return start(list, list->context->driver->copy(list->queue, CL_FALSE, to, from, bytes, 0, NULL, event));
}

ZeResult driver_CommandListAppendMemoryFill(ZeCommandList *list, void *to, const void *pattern, size_t pattern_bytes,
                                            size_t bytes, ZeEvent *signal, uint32_t wait_count, ZeEvent **waits) {
    cl_event *event = begin(list, false, signal, wait_count, waits);
    return start(list, list->context->driver->fill(list->queue, to, pattern, pattern_bytes, bytes, 0, NULL, event));
}

static void CL_CALLBACK write_time(void *argument) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    **(uint64_t **)argument = ((uint64_t)now.tv_sec * 1000000000) + (uint64_t)now.tv_nsec;
}

ZeResult driver_CommandListAppendWriteGlobalTimestamp(ZeCommandList *list, uint64_t *to, ZeEvent *signal,
                                                      uint32_t wait_count, ZeEvent **waits) {
    cl_event *event = begin(list, false, signal, wait_count, waits);
    return start(list, clEnqueueNativeKernel(list->queue, write_time, &to, sizeof to, 0, NULL, NULL, 0, NULL, event));
}

ZeResult driver_CommandListAppendLaunchKernel(ZeCommandList *list, ZeKernel *kernel, const uint32_t *groups,
                                              ZeEvent *signal, uint32_t wait_count, ZeEvent **waits) {
    cl_event *event = begin(list, false, signal, wait_count, waits);
    size_t threads[3];
    for (int axis = 0; axis < 3; axis++) {
        driver_expect(groups[axis] > 0 && groups[axis] <= MAX_GROUP_COUNT, "a count of groups is out of range");
        driver_expect(kernel->group_size[axis] > 0, "a kernel has no group size");
        threads[axis] = groups[axis] * kernel->group_size[axis];
    }
    return start(list, clEnqueueNDRangeKernel(list->queue, kernel->handle, 3, NULL, threads, kernel->group_size, 0,
                                              NULL, event));
}

ZeResult driver_EventPoolCreate(ZeContext *context, const ZeEventPoolDescription *description, uint32_t device_count,
                                ZeDevice **devices, ZeEventPool **created) {
    (void)device_count;
    (void)devices;
    driver_expect(description->flags & ZE_EVENT_POOL_HOST_VISIBLE, "only events that the host sees are implemented");
    *created = calloc(1, sizeof **created);
    if (!*created)
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    (*created)->context = context;
    context->children++;
    return ZE_SUCCESS;
}

ZeResult driver_EventPoolDestroy(ZeEventPool *pool) {
    driver_expect(pool->events == 0, "a pool is destroyed before its events");
    pool->context->children--;
    free(pool);
    return ZE_SUCCESS;
}

ZeResult driver_EventCreate(ZeEventPool *pool, const ZeEventDescription *description, ZeEvent **created) {
    (void)description;
    *created = calloc(1, sizeof **created);
    if (!*created)
        return ZE_ERROR_OUT_OF_HOST_MEMORY;
    (*created)->pool = pool;
    pool->events++;
    return ZE_SUCCESS;
}

ZeResult driver_EventHostSynchronize(ZeEvent *event, uint64_t timeout) {
    driver_expect(event->signal && timeout == UINT64_MAX,
                  "a wait has a limit, or is for an event that nothing signals");
    return clWaitForEvents(1, &event->signal) == CL_SUCCESS ? ZE_SUCCESS : ZE_ERROR_DEVICE_LOST;
}

ZeResult driver_EventHostReset(ZeEvent *event) {
    if (event->signal)
        clReleaseEvent(event->signal);
    event->signal = NULL;
    return ZE_SUCCESS;
}

ZeResult driver_EventDestroy(ZeEvent *event) {
    driver_EventHostReset(event);
    event->pool->events--;
    free(event);
    return ZE_SUCCESS;
}
