/* For tests of libtile: bundles made from IR text, and a driver that records what it is asked to do. */
#ifndef TILEC_TESTS_UNIT_RUNTIME_HARNESS_H
#define TILEC_TESTS_UNIT_RUNTIME_HARNESS_H

#include "codegen/bundle.h"
#include "runtime/kernel_abi.h"
#include "tile/driver.h"

#include <setjmp.h>

#include <cmocka.h>

#define INT(value) ((tile_value){.kind = TILE_INT, .integer = (value)})
#define REAL(value) ((tile_value){.kind = TILE_FLOAT, .real = (value)})
#define TENSOR(pointer) ((tile_value){.kind = TILE_TENSOR, .tensor = (pointer)})
/* The two arguments that libtile takes for a list. */
#define VALUES(...) ((tile_value[]){__VA_ARGS__}), COUNT_OF(((tile_value[]){__VA_ARGS__}))

#define assert_ok(call) assert_string_equal((call) == TILE_OK ? "" : tile_error(), "")
#define assert_fails(call, status, message)                                                                            \
    do {                                                                                                               \
        assert_int_equal(call, status);                                                                                \
        assert_string_equal(tile_error(), message);                                                                    \
    } while (0)

enum { RECORDED_LAUNCHES = 64, RECORDED_BYTES = 256, RECORDED_SPANS = 16 };

typedef struct {
    const tile_kernel *kernel;
    union {
        KernelHeader header;
        uint8_t block[RECORDED_BYTES];
    };
    uint32_t count[3];
    tile_span spans[RECORDED_SPANS];
    int span_count;
} RecordedLaunch;

/* The recording driver is named "test". It runs the chips "new" and "old", and has 7 cores. */
typedef struct {
    uint32_t max_grid[3];       /* zero for no limit */
    const char *refused_kernel; /* fails to load */
    bool fails_launches, fails_allocations;

    int load_count, unload_count, synchronize_count, allocation_count, release_count, launch_count;
    Text last_image;
    RecordedLaunch launches[RECORDED_LAUNCHES]; /* the first ones */
} Recorder;

typedef struct {
    Context *context;
    Recorder recorder;
    tile_device *device;
    tile_stream *stream;
} Rig;

/* A test's setup and teardown, which make *state a Rig on the recording driver. */
int rig_open(void **state);
int rig_close(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_open, rig_close)

/* Replaces the rig's device by a new one of the recording driver, or by the one with this name. */
void rig_reopen(Rig *rig, const char *name);

/* The text's path is "test.ir". */
Function *rig_parse(Rig *rig, const char *text);
/* The host function with this body, which starts on line 5 and may use the i64 constants %0, %1 and %4. It may
 * also name a field, a kind or a type, as in `field=$data`, `kind=$tensor` and `dtype=$fp32`. */
Function *rig_host(Rig *rig, const char *body);
/* A kernel that does nothing. `signature` follows its name in IR text, and its image is its name. */
BundleKernel rig_kernel(Rig *rig, const char *name, const char *signature);

/* A bundle for the rig's device, of one entry "f" whose parameters a, b, c and d default to None. */
Text rig_write(Rig *rig, const char *body, const BundleKernel *kernels, int kernel_count);
/* The bundle is closed with the rig. */
tile_bundle *rig_open_bundle(Rig *rig, Text bytes);
/* The entry of rig_write's bundle. */
const tile_entry *rig_entry(Rig *rig, const char *body, const BundleKernel *kernels, int kernel_count);

/* A packed fp32 tensor of rank 1 on the rig's device. */
DLTensor *rig_vector(Rig *rig, void *data, int64_t length);

/* The value that a launch gave the kernel's parameter, zero-extended. */
uint64_t recorded_argument(const RecordedLaunch *launch, int index);

#endif
