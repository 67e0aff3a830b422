/* Vulkan streams. Commands are recorded into a batch with a barrier after each, and a batch is submitted when it is
 * full or somebody waits. Batches are numbered from 1 and take turns in a ring of command buffers; a timeline semaphore
 * holds the number of the last one that has finished. A stream on the caller's command buffer has none of these. */
#include "runtime/device.h"
#include "runtime/vulkan.h"

#include <stdlib.h>
#include <string.h>

enum {
    BATCH_COMMANDS = 128,
    /* Recording waits only when the device is this many batches behind. */
    RING_BATCHES = 64,
    STAGING_BYTES = 16 << 20,
    /* Longer transfers are cut, since drivers count some of their sizes in 32 bits. */
    TRANSFER_PIECE_BYTES = 1 << 30,
    SMALL_BUFFER_BYTES = sizeof(KernelHeader) + (TILE_MAX_KERNEL_PARAMETERS * sizeof(uint64_t)),
    FILL_UNIT_BYTES = 4,
};

typedef struct {
    VulkanDevice *device;
    bool is_wrapped;
    VkCommandPool pool;
    VkCommandBuffer ring[RING_BATCHES];
    VkSemaphore finished;
    uint64_t submitted;

    VkCommandBuffer recording; /* or NULL */
    int command_count;
    VkPipeline bound;

    VulkanBuffer small; /* for one command at a time: a long argument block, or the ends of a fill */
    VulkanBuffer staging;
    VkQueryPool marks;
} VulkanStream;

static tile_status set_up(VulkanStream *stream) {
    VulkanDevice *device = stream->device;
    VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                         .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                         .queueFamilyIndex = device->adapter.queue_family};
    VkCommandPool pool;
    TRY(VULKAN_CALL(device, CreateCommandPool, device->handle, &pool_info, NULL, &pool));
    stream->pool = pool;
    VkCommandBufferAllocateInfo buffers = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool,
                                           .commandBufferCount = RING_BATCHES};
    TRY(VULKAN_CALL(device, AllocateCommandBuffers, device->handle, &buffers, stream->ring));
    VkSemaphoreTypeCreateInfo timeline = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore_info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &timeline};
    VkSemaphore semaphore;
    TRY(VULKAN_CALL(device, CreateSemaphore, device->handle, &semaphore_info, NULL, &semaphore));
    stream->finished = semaphore;
    return tile_vulkan_buffer_create(device, SMALL_BUFFER_BYTES, false, &stream->small);
}

tile_status tile_vulkan_open_stream(void *device, void **opened) {
    VulkanStream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return OUT_OF_MEMORY();
    stream->device = device;
    tile_status status = set_up(stream);
    if (status == TILE_OK)
        *opened = stream;
    else
        tile_vulkan_close_stream(stream);
    return status;
}

tile_status tile_vulkan_wrap_commands(tile_device *device, void *command_buffer, tile_stream **stream) {
    *stream = NULL;
    TRY(tile_device_require(device, &tile_vulkan_driver, "record into a command buffer"));
    if (!command_buffer)
        return FAIL(TILE_INVALID, "the command buffer is null");
    VulkanStream *state = malloc(sizeof *state);
    if (!state)
        return OUT_OF_MEMORY();
    *state = (VulkanStream){device->state, .is_wrapped = true, .recording = command_buffer};
    tile_status status = tile_vulkan_buffer_create(state->device, SMALL_BUFFER_BYTES, false, &state->small);
    if (status != TILE_OK) {
        free(state);
        return status;
    }
    TRY(tile_stream_adopt(device, state, stream));
    pthread_mutex_lock(&(*stream)->lock);
    (*stream)->only_records = true;
    pthread_mutex_unlock(&(*stream)->lock);
    return TILE_OK;
}

void tile_vulkan_close_stream(void *opened) {
    VulkanStream *stream = opened;
    VulkanDevice *device = stream->device;
    device->vk.DestroyCommandPool(device->handle, stream->pool, NULL);
    device->vk.DestroySemaphore(device->handle, stream->finished, NULL);
    device->vk.DestroyQueryPool(device->handle, stream->marks, NULL);
    tile_vulkan_buffer_destroy(device, &stream->small);
    tile_vulkan_buffer_destroy(device, &stream->staging);
    free(stream);
}

tile_status tile_vulkan_submit(void *opened) {
    VulkanStream *stream = opened;
    VulkanDevice *device = stream->device;
    VkCommandBuffer commands = stream->recording;
    if (!commands || stream->is_wrapped)
        return TILE_OK;
    stream->recording = NULL;
    TRY(VULKAN_CALL(device, EndCommandBuffer, commands));
    uint64_t number = stream->submitted + 1;
    VkTimelineSemaphoreSubmitInfo timeline = {.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                              .signalSemaphoreValueCount = 1,
                                              .pSignalSemaphoreValues = &number};
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .pNext = &timeline,
                         .commandBufferCount = 1,
                         .pCommandBuffers = &commands,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &stream->finished};
    pthread_mutex_lock(&device->queue_lock);
    tile_status status = VULKAN_CALL(device, QueueSubmit, device->queue, 1, &info, VK_NULL_HANDLE);
    pthread_mutex_unlock(&device->queue_lock);
    if (status == TILE_OK)
        stream->submitted = number;
    return status;
}

static tile_status wait_for_batch(const VulkanStream *stream, uint64_t number) {
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &stream->finished,
                                .pValues = &number};
    return VULKAN_CALL(stream->device, WaitSemaphores, stream->device->handle, &info, UINT64_MAX);
}

tile_status tile_vulkan_synchronize(void *opened) {
    VulkanStream *stream = opened;
    TRY(tile_vulkan_submit(stream));
    return stream->is_wrapped ? TILE_OK : wait_for_batch(stream, stream->submitted);
}

/* Makes stream->recording a batch with room for a command. */
static tile_status begin_command(VulkanStream *stream) {
    if (stream->is_wrapped || (stream->recording && stream->command_count++ < BATCH_COMMANDS))
        return TILE_OK;
    TRY(tile_vulkan_submit(stream));
    if (stream->submitted >= RING_BATCHES)
        TRY(wait_for_batch(stream, stream->submitted + 1 - RING_BATCHES));
    VkCommandBuffer commands = stream->ring[stream->submitted % RING_BATCHES];
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    TRY(VULKAN_CALL(stream->device, BeginCommandBuffer, commands, &info));
    stream->recording = commands;
    stream->command_count = 1;
    stream->bound = VK_NULL_HANDLE;
    return TILE_OK;
}

/* Orders the last command, which ran in this stage, before all later ones. */
static void barrier(const VulkanStream *stream, VkPipelineStageFlags stage, bool is_for_host) {
    VkMemoryBarrier memory = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                              .srcAccessMask = stage == VK_PIPELINE_STAGE_TRANSFER_BIT ? VK_ACCESS_TRANSFER_WRITE_BIT
                                                                                       : VK_ACCESS_SHADER_WRITE_BIT,
                              .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT |
                                               VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT |
                                               (is_for_host ? VK_ACCESS_HOST_READ_BIT : 0)};
    VkPipelineStageFlags later = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT |
                                 (is_for_host ? VK_PIPELINE_STAGE_HOST_BIT : 0);
    stream->device->vk.CmdPipelineBarrier(stream->recording, stage, later, 0, 1, &memory, 0, NULL, 0, NULL);
}

tile_status tile_vulkan_launch(void *opened, const tile_launch *launch) {
    VulkanStream *stream = opened;
    const VulkanFunctions *vk = &stream->device->vk;
    TRY(begin_command(stream));
    if (stream->bound != launch->loaded || stream->is_wrapped) {
        stream->bound = launch->loaded;
        vk->CmdBindPipeline(stream->recording, VK_PIPELINE_BIND_POINT_COMPUTE, stream->bound);
    }
    const void *pushed = launch->block;
    uint32_t bytes = (uint32_t)launch->kernel->block_bytes;
    if (bytes > KERNEL_PUSH_BYTES) {
        vk->CmdUpdateBuffer(stream->recording, stream->small.handle, 0, bytes, launch->block);
        barrier(stream, VK_PIPELINE_STAGE_TRANSFER_BIT, false);
        pushed = &stream->small.address;
        bytes = sizeof stream->small.address;
    }
    vk->CmdPushConstants(stream->recording, stream->device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, bytes, pushed);
    vk->CmdDispatch(stream->recording, launch->count[0], launch->count[1], launch->count[2]);
    barrier(stream, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, false);
    return TILE_OK;
}

tile_status tile_vulkan_copy(void *opened, tile_direction direction, void *to, const void *from, size_t bytes) {
    VulkanStream *stream = opened;
    VulkanDevice *device = stream->device;
    bool is_staged = direction != TILE_WITHIN_DEVICE;
    if (is_staged && stream->is_wrapped)
        return FAIL(TILE_UNSUPPORTED, "a stream that only records cannot upload or download");
    if (is_staged && !stream->staging.handle)
        TRY(tile_vulkan_buffer_create(device, STAGING_BYTES, true, &stream->staging));
    VkBuffer source = stream->staging.handle, target = stream->staging.handle;
    VkBufferCopy piece = {0};
    if (direction != TILE_UPLOAD)
        TRY(tile_vulkan_locate(device, from, bytes, &source, &piece.srcOffset));
    if (direction != TILE_DOWNLOAD)
        TRY(tile_vulkan_locate(device, to, bytes, &target, &piece.dstOffset));
    for (size_t done = 0; done < bytes; done += piece.size) {
        piece.size = smaller(bytes - done, is_staged ? STAGING_BYTES : TRANSFER_PIECE_BYTES);
        if (direction == TILE_UPLOAD)
            memcpy(stream->staging.mapped, (const char *)from + done, piece.size);
        TRY(begin_command(stream));
        device->vk.CmdCopyBuffer(stream->recording, source, target, 1, &piece);
        barrier(stream, VK_PIPELINE_STAGE_TRANSFER_BIT, direction == TILE_DOWNLOAD);
        if (is_staged)
            TRY(tile_vulkan_synchronize(stream));
        if (direction == TILE_DOWNLOAD)
            memcpy((char *)to + done, stream->staging.mapped, piece.size);
        piece.srcOffset += direction == TILE_UPLOAD ? 0 : piece.size;
        piece.dstOffset += direction == TILE_DOWNLOAD ? 0 : piece.size;
    }
    return TILE_OK;
}

/* vkCmdFillBuffer writes only whole words, so the bytes at either end are copied from one. */
tile_status tile_vulkan_fill(void *opened, void *to, uint8_t byte, size_t bytes) {
    VulkanStream *stream = opened;
    const VulkanFunctions *vk = &stream->device->vk;
    VkBuffer buffer;
    VkDeviceSize at;
    TRY(tile_vulkan_locate(stream->device, to, bytes, &buffer, &at));
    TRY(begin_command(stream));
    uint32_t word = byte * 0x01010101U;
    for (VkDeviceSize end = at + bytes, size; at < end; at += size) {
        if (at % FILL_UNIT_BYTES == 0 && end - at >= FILL_UNIT_BYTES) {
            size = smaller((end - at) / FILL_UNIT_BYTES * FILL_UNIT_BYTES, TRANSFER_PIECE_BYTES);
            vk->CmdFillBuffer(stream->recording, buffer, at, size, word);
        } else {
            size = smaller(end - at, FILL_UNIT_BYTES - (at % FILL_UNIT_BYTES));
            vk->CmdFillBuffer(stream->recording, stream->small.handle, 0, FILL_UNIT_BYTES, word);
            barrier(stream, VK_PIPELINE_STAGE_TRANSFER_BIT, false);
            vk->CmdCopyBuffer(stream->recording, stream->small.handle, buffer, 1, &(VkBufferCopy){0, at, size});
        }
        barrier(stream, VK_PIPELINE_STAGE_TRANSFER_BIT, false);
    }
    return TILE_OK;
}

tile_status tile_vulkan_mark(void *opened, int index) {
    VulkanStream *stream = opened;
    VulkanDevice *device = stream->device;
    if (stream->is_wrapped)
        return FAIL(TILE_UNSUPPORTED, "a stream that only records has no clock");
    if (device->adapter.timestamp_bits == 0)
        return FAIL(TILE_UNSUPPORTED, "the device has no timestamps");
    if (!stream->marks) {
        VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = TILE_MAX_MARKS};
        VkQueryPool marks;
        TRY(VULKAN_CALL(device, CreateQueryPool, device->handle, &info, NULL, &marks));
        stream->marks = marks;
    }
    /* A mark does not count toward a full batch, so that it stays beside the command before it. */
    if (!stream->recording)
        TRY(begin_command(stream));
    if (index == 0)
        device->vk.CmdResetQueryPool(stream->recording, stream->marks, 0, TILE_MAX_MARKS);
    device->vk.CmdWriteTimestamp(stream->recording, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stream->marks,
                                 (uint32_t)index);
    return TILE_OK;
}

tile_status tile_vulkan_read_marks(void *opened, double *seconds, int count) {
    VulkanStream *stream = opened;
    VulkanDevice *device = stream->device;
    uint64_t ticks[TILE_MAX_MARKS];
    TRY(VULKAN_CALL(device, GetQueryPoolResults, device->handle, stream->marks, 0, (uint32_t)count, sizeof ticks, ticks,
                    sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    tile_ticks_to_seconds(ticks, count, device->adapter.timestamp_bits,
                          device->adapter.core.properties.limits.timestampPeriod * 1e-9, seconds);
    return TILE_OK;
}
