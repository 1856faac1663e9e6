// Max pooling on cuDNN, and its contest with Ebb's own kernels.
//
// It calls cuDNN's pooling functions, although they are deprecated. The graph API's resample
// engines (9.19) compile for each shape and lack f64; one drops NaN, and the other is wrong in
// bf16.
#include "devices/cuda/cudnn/poolings.h"

#include <cudnn_ops.h>
#include <ebb/error.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

/// Below this many comparisons, either kernel takes about as long as its launch.
constexpr double least_tuned_comparisons = 1 << 18;

/// Of all the images, whose sides are their axes' `input` or `output`.
std::int64_t count_elements(const Pooling& pooling, std::int64_t WindowAxis::*side) {
  return pooling.batch * pooling.channels * pooling.axes[0].*side * pooling.axes[1].*side;
}

using ImagesDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

ImagesDescriptor describe_images(const Pooling& pooling, std::int64_t WindowAxis::*side) {
  ImagesDescriptor images;
  check(cudnnCreateTensorDescriptor(OutPointer(images)), "cudnnCreateTensorDescriptor");
  check(cudnnSetTensor4dDescriptor(images.get(), CUDNN_TENSOR_NHWC, cudnn_type(pooling.dtype),
                                   pooling.batch, pooling.channels, pooling.axes[0].*side,
                                   pooling.axes[1].*side),
        "cudnnSetTensor4dDescriptor");
  return images;
}

class CudnnPooling final : public Kernel {
 public:
  CudnnPooling(Stream& stream, cudnnHandle_t handle, const Pooling& pooling)
      : stream_(stream),
        handle_(handle),
        pooling_(pooling),
        inputs_(describe_images(pooling, &WindowAxis::input)),
        outputs_(describe_images(pooling, &WindowAxis::output)),
        mender_(make_mender(stream, pooling)) {
    const auto& [rows, columns] = pooling.axes;
    check(cudnnCreatePoolingDescriptor(OutPointer(window_)), "cudnnCreatePoolingDescriptor");
    // cuDNN is told only of the padding before an image. The result's size implies that after it.
    check(cudnnSetPooling2dDescriptor(window_.get(), CUDNN_POOLING_MAX_DETERMINISTIC,
                                      CUDNN_PROPAGATE_NAN, rows.size, columns.size, rows.before,
                                      columns.before, rows.stride, columns.stride),
          "cudnnSetPooling2dDescriptor");
  }

  void run(void* const* operands, void* workspace) override {
    follow_stream(handle_, stream_);
    pooling_.dtype == DType::f64 ? call<double>(operands) : call<float>(operands);
    mender_->run(operands, workspace);
  }
  const char* provider() const override { return "cuDNN"; }

 private:
  template <class Scale>
  void call(void* const* operands) const {
    const Scale one = 1, zero = 0;
    if (pooling_.kind == Pooling::Kind::forward) {
      check(cudnnPoolingForward(handle_, window_.get(), &one, inputs_.get(), operands[0], &zero,
                                outputs_.get(), operands[1]),
            "cudnnPoolingForward");
    } else {
      check(cudnnPoolingBackward(handle_, window_.get(), &one, outputs_.get(), operands[1],
                                 outputs_.get(), operands[2], inputs_.get(), operands[0], &zero,
                                 inputs_.get(), operands[3]),
            "cudnnPoolingBackward");
    }
  }

  Stream& stream_;
  cudnnHandle_t handle_;
  Pooling pooling_;
  ImagesDescriptor inputs_, outputs_;
  Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor> window_;
  std::unique_ptr<Kernel> mender_;
};

}  // namespace

Poolings::Poolings(Stream& stream, CudnnEngines& engines, const BackendOptions& options)
    : stream_(stream),
      deterministic_(options.deterministic),
      engines_(engines),
      tuner_(stream, deterministic_ ? "" : fmt::format("pooling, cuDNN {}", cudnnGetVersion())) {}

std::unique_ptr<Kernel> Poolings::prepare(const Pooling& pooling, const Scratch& scratch) {
  check_limits(pooling);
  Tuner::Key key{static_cast<int>(pooling.kind), static_cast<int>(pooling.dtype), pooling.batch,
                 pooling.channels};
  for (const WindowAxis& axis : pooling.axes)
    key.insert(key.end(), {axis.input, axis.output, axis.size, axis.stride, axis.before});
  return tuner_.choose(key, scratch, [&](std::size_t /*needed*/) { return propose(pooling); });
}

bool Poolings::suits_cudnn(const Pooling& pooling) {
  const std::int64_t elements = std::max(count_elements(pooling, &WindowAxis::input),
                                         count_elements(pooling, &WindowAxis::output));
  if (elements > std::numeric_limits<std::int32_t>::max()) return false;
  if (pooling.batch * pooling.channels <= 65535) return true;  // Any side of a grid holds as many.
  // cuDNN refuses millions of images or channels, and tells of its limit only when it is called. So
  // the call is recorded, on made-up addresses, and never launched.
  alignas(16) std::array<std::array<std::byte, 16>, 4> places{};
  const std::array<void*, 4> operands{&places[0], &places[1], &places[2], &places[3]};
  cudnnHandle_t handle = engines_.handle();
  try {
    CudnnPooling kernel(stream_, handle, pooling);
    return stream_.capture([&] { kernel.run(operands.data(), nullptr); }) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

Contest Poolings::propose(const Pooling& pooling) {
  const std::int64_t inputs = count_elements(pooling, &WindowAxis::input);
  const std::int64_t outputs = count_elements(pooling, &WindowAxis::output);
  Contest contest{{}, pooling.dtype, {inputs, outputs}};
  if (pooling.kind == Pooling::Kind::gradient)
    contest.operand_counts = {inputs, outputs, outputs, inputs};

  const bool is_large =
      static_cast<double>(outputs) * pooling.axes[0].size * pooling.axes[1].size >=
      least_tuned_comparisons;
  // Where nothing may be timed, the usual winner serves.
  if (!(deterministic_ && is_large) && suits_cudnn(pooling)) {
    contest.candidates.push_back({[this, handle = engines_.handle(), pooling] {
      return std::make_unique<CudnnPooling>(stream_, handle, pooling);
    }});
  }
  if (contest.candidates.empty() || is_large) {
    contest.candidates.push_back(
        {.make = [this, pooling] { return make_kernel(stream_, pooling); }, .preferred = false});
  }
  return contest;
}

}  // namespace ebb::detail::gpu
