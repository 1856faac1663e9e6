// Fourier transforms on cuFFT.
#include "devices/cuda/cufft/transforms.h"

#include <cufft.h>
#include <cufftXt.h>

#include "devices/base/rounding.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/late_library.h"

namespace ebb::detail::gpu {
namespace {

struct Cufft : LateLibrary {
  Cufft() : LateLibrary("cufft", CUFFT_VER_MAJOR) {}
  EBB_LATE_FUNCTION(create, cufftCreate);
  EBB_LATE_FUNCTION(destroy, cufftDestroy);
  EBB_LATE_FUNCTION(set_allocation, cufftSetAutoAllocation);
  EBB_LATE_FUNCTION(make_plan, cufftMakePlanMany64);
  EBB_LATE_FUNCTION(set_stream, cufftSetStream);
  EBB_LATE_FUNCTION(set_workspace, cufftSetWorkArea);
  EBB_LATE_FUNCTION(run, cufftXtExec);
};

const Cufft& cufft() {
  static const Cufft functions;
  return functions;
}

cufftType transform_type(const Fourier& shape) {
  if (shape.dtype == DType::f64) return shape.inverse ? CUFFT_Z2D : CUFFT_D2Z;
  return shape.inverse ? CUFFT_C2R : CUFFT_R2C;
}

/// cuFFT's results are undefined unless the parts that it should ignore are 0.
void zero_imaginary_part(Stream& stream, const Fourier& shape, void* spectra, std::int64_t bin) {
  const std::size_t size = size_of(shape.dtype);
  check(cudaMemset2DAsync(static_cast<std::byte*>(spectra) + (2 * bin + 1) * size,
                          2 * shape.bins() * size, 0, size, shape.batch, stream.get()),
        "cudaMemset2DAsync");
}

}  // namespace

class Transforms::Plan {
 public:
  explicit Plan(Stream& stream) : stream_(stream) { cufft().create(&handle); }
  ~Plan() {
    stream_.retire([this] { cufft().destroy(handle); });
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  cufftHandle handle = 0;
  std::size_t workspace_bytes = 0;

 private:
  Stream& stream_;
};

std::unique_ptr<Kernel> Transforms::prepare(const Fourier& shape) {
  const std::array<std::int64_t, 3> key{transform_type(shape), shape.batch, shape.length};
  if (plans_.find(key) == nullptr) {
    const auto made = std::make_shared<Plan>(stream_);
    long long length = shape.length;
    cufft().set_allocation(made->handle, 0);
    cufft().make_plan(made->handle, 1, &length, nullptr, 1, 0, nullptr, 1, 0, transform_type(shape),
                      shape.batch, &made->workspace_bytes);
    plans_.insert(key, made);
    plans_.evict();
  }
  const std::shared_ptr<Plan> plan = *plans_.find(key);
  // The inverse transform overwrites its operand, so it gets a copy.
  const std::size_t copied =
      shape.inverse ? shape.batch * shape.bins() * 2 * size_of(shape.dtype) : 0;
  const std::size_t own = round_up(plan->workspace_bytes, 256);
  return kernel_from(own + copied, [=, &stream = stream_](void* const* operands, void* workspace) {
    void* const x = shape.inverse ? static_cast<std::byte*>(workspace) + own : operands[0];
    if (shape.inverse) {
      check(cudaMemcpyAsync(x, operands[0], copied, cudaMemcpyDeviceToDevice, stream.get()),
            "cudaMemcpyAsync");
      zero_imaginary_part(stream, shape, x, 0);
      if (shape.length % 2 == 0) zero_imaginary_part(stream, shape, x, shape.length / 2);
    }
    cufft().set_stream(plan->handle, stream.get());
    if (own > 0) cufft().set_workspace(plan->handle, workspace);
    cufft().run(plan->handle, x, operands[1], shape.inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
  });
}

}  // namespace ebb::detail::gpu
