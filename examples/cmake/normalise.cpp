// Runs Liger-Kernel's RMS norm on the device that the command line names, and compares it with a plain loop.
#include "liger.h"

#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

static void check(tile_status status) {
    if (status != TILE_OK)
        throw std::runtime_error(tile_error());
}

using Device = std::unique_ptr<tile_device, decltype(&tile_device_close)>;
using Stream = std::unique_ptr<tile_stream, decltype(&tile_stream_close)>;

// Packed floats in a device's memory.
class Array {
  public:
    Array(tile_device *device, std::vector<int64_t> shape) : device_(device), shape_(std::move(shape)) {
        for (const int64_t size : shape_)
            bytes_ *= size;
        tensor_.device = tile_device_get_info(device)->dlpack;
        tensor_.ndim = static_cast<int>(shape_.size());
        tensor_.dtype = tile_dtype_to_dlpack(TILE_FP32);
        tensor_.shape = shape_.data();
        check(tile_allocate(device, bytes_, &tensor_.data));
    }
    Array(const Array &) = delete;
    Array &operator=(const Array &) = delete;
    ~Array() { tile_free(device_, tensor_.data); }

    const DLTensor *tensor() const { return &tensor_; }
    void upload(tile_stream *stream, const float *from) { check(tile_upload(stream, tensor_.data, from, bytes_)); }
    void download(tile_stream *stream, float *to) const { check(tile_download(stream, to, tensor_.data, bytes_)); }

  private:
    tile_device *device_;
    std::vector<int64_t> shape_;
    size_t bytes_ = sizeof(float);
    DLTensor tensor_{};
};

constexpr double eps = 1e-6;

static bool is_right(const float *x, const float *weight, const float *y, int64_t cols) {
    double squares = 0;
    for (int64_t i = 0; i < cols; i++)
        squares += static_cast<double>(x[i]) * x[i];
    for (int64_t i = 0; i < cols; i++)
        if (!(std::abs(y[i] - x[i] * weight[i] / std::sqrt(squares / cols + eps)) < 1e-5))
            return false;
    return true;
}

static void normalise(tile_stream *stream, int64_t rows, int64_t cols) {
    std::vector<float> x(rows * cols), weight(cols), y(x.size());
    for (size_t i = 0; i < x.size(); i++)
        x[i] = std::sin(static_cast<float>(i)) * static_cast<float>(1 + i / cols);
    for (size_t i = 0; i < weight.size(); i++)
        weight[i] = std::cos(static_cast<float>(i));

    tile_device *device = tile_stream_device(stream);
    Array device_x(device, {rows, cols}), device_weight(device, {cols}), device_y(device, {rows, cols});
    device_x.upload(stream, x.data());
    device_weight.upload(stream, weight.data());
    check(liger_rms_norm(stream, device_x.tensor(), device_weight.tensor(), eps, device_y.tensor(), nullptr, 0));
    device_y.download(stream, y.data());

    for (int64_t row = 0; row < rows; row++)
        if (!is_right(&x[row * cols], weight.data(), &y[row * cols], cols))
            throw std::runtime_error("the result is wrong");
    std::printf("%ld x %ld is right\n", static_cast<long>(rows), static_cast<long>(cols));
}

int main(int count, char **words) try {
    tile_device *opened_device;
    check(tile_device_open(count > 1 ? words[1] : "auto", &opened_device));
    const Device device(opened_device, tile_device_close);
    tile_stream *opened_stream;
    check(tile_stream_open(device.get(), &opened_stream));
    const Stream stream(opened_stream, tile_stream_close);
    normalise(stream.get(), 256, 4096);
    normalise(stream.get(), 3, 1000);
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
