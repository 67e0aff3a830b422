/* Calls a bundle's launcher on the CPU, with tensors in files, and writes its result's bytes to standard output.
 *
 *     file_caller BUNDLE NAME ARGUMENT...
 *
 * An argument is an integer, True, False, or DTYPE:FILE:SIZE:SIZE... */
#include <tile/tile.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 8 };

typedef struct {
    DLTensor tensor;
    int64_t shape[TILE_MAX_RANK];
} Array;

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "%s\n", otherwise ? otherwise : tile_error());
        exit(1);
    }
}

static void check(tile_status status) {
    require(status == TILE_OK, NULL);
}

static tile_value parse(tile_device *device, char *word, Array *array) {
    if (!strcmp(word, "True") || !strcmp(word, "False"))
        return (tile_value){TILE_BOOL, {.integer = *word == 'T'}};
    if (!strchr(word, ':'))
        return (tile_value){TILE_INT, {.integer = strtoll(word, NULL, 10)}};
    const char *name = strtok(word, ":");
    tile_dtype dtype = TILE_I1;
    while (dtype < TILE_FP64 && strcmp(tile_dtype_name(dtype), name) != 0)
        dtype++;
    FILE *file = fopen(strtok(NULL, ":"), "rb");
    array->tensor = (DLTensor){
        .device = tile_device_get_info(device)->dlpack, .dtype = tile_dtype_to_dlpack(dtype), .shape = array->shape};
    size_t bytes = (size_t)tile_dtype_bytes(dtype);
    for (const char *size; (size = strtok(NULL, ":"));)
        bytes *= (size_t)(array->shape[array->tensor.ndim++] = strtoll(size, NULL, 10));
    check(tile_allocate(device, bytes, &array->tensor.data));
    require(file && fread(array->tensor.data, 1, bytes, file) == bytes && !fclose(file), "cannot read a tensor");
    return (tile_value){TILE_TENSOR, {.tensor = &array->tensor}};
}

int main(int count, char **words) {
    tile_device *device;
    tile_stream *stream;
    tile_bundle *bundle;
    const tile_entry *entry;
    require(count >= 3 && count - 3 <= MOST_ARGUMENTS, "usage: file_caller BUNDLE NAME ARGUMENT...");
    check(tile_device_open("cpu", &device));
    check(tile_stream_open(device, &stream));
    check(tile_bundle_open_file(device, words[1], &bundle));
    check(tile_bundle_find(bundle, words[2], &entry));
    Array arrays[MOST_ARGUMENTS];
    tile_value arguments[MOST_ARGUMENTS];
    for (int i = 3; i < count; i++)
        arguments[i - 3] = parse(device, words[i], &arrays[i - 3]);

    tile_results results;
    check(tile_describe(entry, arguments, count - 3, &results));
    tile_output output = {.bytes = results.items[0].storage_bytes};
    check(tile_allocate(device, output.bytes, &output.data));
    check(tile_call(stream, entry, arguments, count - 3, &(tile_memory){.outputs = &output, .output_count = 1}, NULL));
    return fwrite(output.data, 1, output.bytes, stdout) != output.bytes;
}
