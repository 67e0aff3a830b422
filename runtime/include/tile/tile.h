/* libtile runs the bundles that tilec makes: devices, their memory and streams, and calls.
 *
 * No function exits or prints. One that fails returns a status and leaves a message for tile_error. Any function may be
 * called from any thread; work on one stream takes effect in order. Streams and bundles keep their device alive, so
 * things may be closed in any order, and closing NULL does nothing. A bundle is code: trust it as a shared library. */
#ifndef TILE_TILE_H
#define TILE_TILE_H

#include "tile/value.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TILE_API __attribute__((visibility("default")))

typedef enum {
    TILE_OK,
    TILE_INVALID,      /* a wrong argument, or a check of the launcher's or a kernel's that failed */
    TILE_MISS,         /* the call may be right, but the bundle was not compiled for it or for this device */
    TILE_BAD_BUNDLE,   /* unreadable, truncated, altered, or of another version */
    TILE_NO_DEVICE,    /* no such device, or no driver for it */
    TILE_UNSUPPORTED,  /* the device lacks something that a kernel needs */
    TILE_NO_MEMORY,    /* on the host or on the device */
    TILE_DEVICE_ERROR, /* the driver or the device failed */
} tile_status;

/* The message of the calling thread's latest failure. It is valid until that thread's next one. */
TILE_API const char *tile_error(void);

/* As in "fp16". These three take a valid tile_dtype. */
TILE_API const char *tile_dtype_name(tile_dtype dtype);
TILE_API int tile_dtype_bytes(tile_dtype dtype);
TILE_API DLDataType tile_dtype_to_dlpack(tile_dtype dtype);
/* TILE_DTYPE_COUNT if there is no such type. */
TILE_API tile_dtype tile_dtype_from_dlpack(DLDataType type);

/* ---- Devices ---- */

enum { TILE_MAX_CHIPS = 8 };

typedef struct {
    const char *driver; /* also the name of the target that it runs: "cpu", "cuda", "vulkan" or "level-zero" */
    int index;          /* among that driver's devices */
    char name[256];
    bool is_gpu;      /* false of a CPU, and of a GPU's driver that runs on one */
    bool is_discrete; /* a GPU with memory of its own */
    bool is_npu;      /* it takes whole graphs and no kernels, so it is only listed */
    int cores;
    uint64_t memory_bytes;
    const char *chips[TILE_MAX_CHIPS]; /* those whose code it runs, best first */
    int chip_count;
    DLDevice dlpack;      /* what a tensor in its memory gives as its device */
    uint32_t max_grid[3]; /* of one dispatch; a call cuts larger grids */
    size_t flush_bytes;   /* how much tile_flush_cache writes */
} tile_device_info;

typedef struct tile_device tile_device;

/* Describes up to `capacity` devices, the CPU first, and returns how many. A missing driver only means fewer. */
TILE_API int tile_device_list(tile_device_info *devices, int capacity);
/* `name` is a driver's, with an optional ":INDEX"; or "auto" (or NULL) for the best real GPU, else the CPU. */
TILE_API tile_status tile_device_open(const char *name, tile_device **device);
TILE_API void tile_device_close(tile_device *device);
TILE_API const tile_device_info *tile_device_get_info(const tile_device *device);
/* Waits for all the device's streams. A failure shows in their own next use. */
TILE_API void tile_device_drain(tile_device *device);

/* The threads of a CPU device. `run` must call task(argument, i) once for each i below `count`, on any threads and in
 * any order, and return when all have. If it is NULL, the device starts that many threads itself. */
typedef struct {
    int count;
    void (*run)(void *data, int count, void (*task)(void *argument, int index), void *argument);
    void *data;
} tile_threads;

/* Replaces them. None of the device's streams may be in use meanwhile. */
TILE_API tile_status tile_device_use_threads(tile_device *device, tile_threads threads);

/* Takes what kernels print, a line at a time and without its end. It runs inside tile_call, and must not use the
 * stream. */
typedef struct {
    void (*print)(void *data, const char *line);
    void *data;
} tile_printer;

/* Without one, nothing is shown. None of the device's streams may be in use meanwhile. */
TILE_API void tile_device_use_printer(tile_device *device, tile_printer printer);

/* Device memory, aligned to 64 bytes. Only on the CPU can the host use the address, and there any memory will do as
 * device memory. Zero bytes give NULL. */
TILE_API tile_status tile_allocate(tile_device *device, size_t bytes, void **address);
/* Waits for the device's streams first. Free memory before closing its device. */
TILE_API void tile_free(tile_device *device, void *address);

/* ---- Streams ---- */

typedef struct tile_stream tile_stream;

TILE_API tile_status tile_stream_open(tile_device *device, tile_stream **stream);
/* Waits for the stream's work first. */
TILE_API void tile_stream_close(tile_stream *stream);
TILE_API tile_device *tile_stream_device(const tile_stream *stream);

/* A driver may gather work into batches. This starts what it has gathered, and does not wait. */
TILE_API tile_status tile_submit(tile_stream *stream);
/* Waits until all the stream's work is done. */
TILE_API tile_status tile_synchronize(tile_stream *stream);

/* These two return when they have finished with the host's memory, so they wait for earlier work. */
TILE_API tile_status tile_upload(tile_stream *stream, void *device_to, const void *host_from, size_t bytes);
TILE_API tile_status tile_download(tile_stream *stream, void *host_to, const void *device_from, size_t bytes);
/* Within the device, without waiting. The two ranges of a copy must not overlap. */
TILE_API tile_status tile_copy(tile_stream *stream, void *to, const void *from, size_t bytes);
TILE_API tile_status tile_fill(tile_stream *stream, void *to, uint8_t byte, size_t bytes);

enum { TILE_MAX_MARKS = 4096 };

/* Reads the device's clock when the work before it is done. Up to TILE_MAX_MARKS marks may be unread. */
TILE_API tile_status tile_mark(tile_stream *stream);
/* Waits, gives the time from the first unread mark to each of the first `count`, and forgets all marks. */
TILE_API tile_status tile_read_marks(tile_stream *stream, double *seconds, int count);
/* Writes enough memory to push earlier data out of the device's caches, as between timed runs. */
TILE_API tile_status tile_flush_cache(tile_stream *stream);

/* ---- Bundles ---- */

typedef struct tile_bundle tile_bundle;

typedef struct {
    const char *name;
    bool has_default;
    tile_value default_value; /* never a tensor */
} tile_parameter;

/* A launcher, or a kernel with a grid. It lives as long as its bundle. */
typedef struct {
    const char *name;
    const tile_parameter *parameters;
    int parameter_count;
    const char *notes; /* the compiler's, for its own tools; libtile does not read them */
} tile_entry;

/* The code for one chip. */
typedef struct {
    const char *target, *chip;
    int kernel_count;
} tile_section;

/* Checks a bundle and picks its best section for the device; TILE_MISS if it has none. A kernel is loaded when it
 * is first launched. With a NULL device the bundle can only be listed. The bytes are copied. */
TILE_API tile_status tile_bundle_open(tile_device *device, const void *bytes, size_t length, tile_bundle **bundle);
TILE_API tile_status tile_bundle_open_file(tile_device *device, const char *path, tile_bundle **bundle);
/* For bytes that stay as they are while the device is open, such as those linked into the program: opens them the first
 * time and is quick after that. The device owns this bundle, and closing it does nothing. */
TILE_API tile_status tile_bundle_embedded(tile_device *device, const void *bytes, size_t length, tile_bundle **bundle);
/* Waits for the device's streams first. */
TILE_API void tile_bundle_close(tile_bundle *bundle);

/* These two give NULL past the last. */
TILE_API const tile_entry *tile_bundle_entry(const tile_bundle *bundle, int index);
TILE_API const tile_section *tile_bundle_section(const tile_bundle *bundle, int index);
/* NULL if the bundle was opened without a device. */
TILE_API const tile_section *tile_bundle_chosen_section(const tile_bundle *bundle);
TILE_API tile_status tile_bundle_find(const tile_bundle *bundle, const char *name, const tile_entry **entry);

/* ---- Calls ---- */

enum { TILE_MAX_RESULTS = 32, TILE_RESULT_ALIGNMENT = 16, TILE_WORKSPACE_ALIGNMENT = 64 };

typedef struct {
    tile_kind kind;
    int64_t integer; /* TILE_BOOL and TILE_INT */
    double real;
    tile_dtype dtype; /* TILE_DTYPE and TILE_TENSOR */

    /* A tensor is a view of an argument, or of storage that the caller gives for result number `owner`: itself or an
     * earlier one. The other of these two is -1, as both are for what is not a tensor. */
    int argument, owner;
    int64_t offset_bytes; /* of its first element, from the argument's first element or the start of the storage */
    size_t storage_bytes; /* zero unless it is its own owner */
    int rank;
    int64_t shape[TILE_MAX_RANK], strides[TILE_MAX_RANK]; /* strides in elements */
} tile_result;

typedef struct {
    size_t workspace_bytes;
    int count;
    tile_result items[TILE_MAX_RESULTS];
} tile_results;

/* The storage of a result that is its own owner, aligned to TILE_RESULT_ALIGNMENT and overlapping nothing else in the
 * call. Give either a tensor, which must have the result's type, shape and strides, or enough bytes. */
typedef struct {
    const DLTensor *tensor;
    void *data;
    size_t bytes;
} tile_output;

typedef struct {
    const tile_output *outputs; /* by result number; those of other results are ignored */
    int output_count;
    void *workspace; /* device memory, aligned to TILE_WORKSPACE_ALIGNMENT; if NULL, the stream's own is used */
    size_t workspace_bytes;
} tile_memory;

/* Makes all of the launcher's checks and says what the call would return and need. Parameters past `argument_count`
 * take their defaults. */
TILE_API tile_status tile_describe(const tile_entry *entry, const tile_value *arguments, int argument_count,
                                   tile_results *results);

/* Runs the entry on the stream, whose device must be the bundle's. Every check is made and every kernel loaded before
 * anything is launched. It does not wait for a GPU, unless its kernels print or check assertions; on the CPU the work
 * is done when it returns. It allocates only to load kernels and to grow the stream's workspace. With less workspace
 * than tile_describe says, it takes a slower way if it has one. `memory` and `results` may be NULL. */
TILE_API tile_status tile_call(tile_stream *stream, const tile_entry *entry, const tile_value *arguments,
                               int argument_count, const tile_memory *memory, tile_results *results);

#ifdef __cplusplus
}
#endif

#endif
