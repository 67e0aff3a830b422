/* What libtile asks of a driver. Its own drivers have this form, and a program can bring another.
 *
 * libtile checks arguments, cuts grids and provides scratch memory. A driver sees no empty grid, copy or allocation,
 * and no two threads on one stream. A function that fails returns tile_fail(...). */
#ifndef TILE_DRIVER_H
#define TILE_DRIVER_H

#include "tile/tile.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sets the calling thread's message, which may quote tile_error(), and returns the status. */
TILE_API tile_status tile_fail(tile_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));

enum { TILE_POINTER = 255, TILE_MAX_KERNEL_PARAMETERS = 500, TILE_MAX_CLUSTER = 16 };

typedef struct {
    uint8_t type; /* a tile_dtype, or TILE_POINTER */
    uint8_t bytes;
    uint16_t offset; /* in the argument block */
} tile_kernel_parameter;

/* It lives as long as its bundle. */
typedef struct {
    const char *name;
    uint32_t threads, subgroup_size;
    uint64_t shared_bytes, scratch_bytes;    /* for each block */
    uint32_t cluster;                        /* blocks that run together; at least 1 */
    bool persistent;                         /* its blocks share out the programs themselves */
    uint64_t entry;                          /* an offset into the image */
    const tile_kernel_parameter *parameters; /* late constants included */
    int parameter_count;
    size_t block_bytes;
} tile_kernel;

/* The addresses from `begin` up to but not including `end`. */
typedef struct {
    uint64_t begin, end;
} tile_span;

typedef struct {
    const tile_kernel *kernel;
    void *loaded;      /* what `load` gave */
    const void *block; /* the arguments, as runtime/kernel_abi.h lays them out; valid until `launch` returns */
    /* The programs in this dispatch, from the origin in the block's header; each takes a cluster of blocks. Of a
     * persistent kernel there is one dispatch, and count[0] is the most blocks that it may take, in whole clusters. */
    uint32_t count[3];
    /* All the memory that the call may touch: its tensors, its allocations and the scratch memory. Some may be empty.
     */
    const tile_span *spans;
    int span_count;
    bool follows; /* a kernel of the same call comes just before it */
} tile_launch;

typedef enum { TILE_UPLOAD, TILE_DOWNLOAD, TILE_WITHIN_DEVICE } tile_direction;

typedef struct {
    const char *name;

    /* Describes device `index` in `info`, or fails with TILE_NO_DEVICE. `info` comes with the driver, the index, and
     * the values for one core that uses the host's memory and takes any grid. Unless `device` is NULL, opens it too. */
    tile_status (*open)(const void *options, int index, tile_device_info *info, void **device);
    void (*close)(void *device);

    /* The image is followed by a zero byte, is aligned to 8, and is valid until `load` returns. Two threads may load
     * one kernel at once; one result is then unloaded. */
    tile_status (*load)(void *device, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded);
    void (*unload)(void *device, void *loaded);
    /* Without open_stream, `stream` is the device here and below. */
    tile_status (*launch)(void *stream, const tile_launch *launch);

    /* Each of the rest may be NULL, which suits a driver that works in the host's memory and at once. */
    tile_status (*open_stream)(void *device, void **stream);
    void (*close_stream)(void *stream);
    tile_status (*submit)(void *stream);
    tile_status (*synchronize)(void *stream);
    /* For a driver whose work can be recorded and repeated outside its streams: waits for all of the device's work.
     * Such a driver's close_stream waits by itself. */
    tile_status (*drain)(void *device);

    tile_status (*allocate)(void *device, size_t bytes, void **address);
    void (*release)(void *device, void *address);
    /* An upload or a download has finished with the host's memory when it returns. */
    tile_status (*copy)(void *stream, tile_direction direction, void *to, const void *from, size_t bytes);
    tile_status (*fill)(void *stream, void *to, uint8_t byte, size_t bytes);

    /* Marks are numbered from 0. They are read, as times since mark 0, when the stream is idle, and then used anew. */
    tile_status (*mark)(void *stream, int index);
    tile_status (*read_marks)(void *stream, double *seconds, int count);
} tile_driver;

/* Opens a device of the program's own driver, which must outlive it. `options` is passed on to driver->open. */
TILE_API tile_status tile_device_open_driver(const tile_driver *driver, const void *options, int index,
                                             tile_device **device);

#ifdef __cplusplus
}
#endif

#endif
