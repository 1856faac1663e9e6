// Loads the module of spectral/, and shares its work among threads.
#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/modules.h"
#include "devices/cpu/cpu_backend.h"
#include "devices/cpu/float_mode.h"
#include "devices/cpu/spectral/module.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

const SpectralRoutines& spectral_routines(std::string_view instruction_set) {
  static const SpectralModule* const module = [] {
    std::string problem;
    const void* loaded = load_module(spectral_module_file, problem);
    if (loaded == nullptr) fail("cpu: {}", problem);
    return static_cast<const SpectralModule*>(loaded);
  }();
  return module->avx2 && instruction_set.starts_with("avx") ? *module->avx2 : *module->plain;
}

class DecompositionKernel final : public Kernel {
 public:
  DecompositionKernel(const Decomposition& shape, const SpectralRoutines& routines,
                      ThreadPool& pool)
      : shape_(shape), routines_(routines), pool_(pool) {}

  void run(void* const* operands, void* /*workspace*/) override {
    const std::int64_t batch = shape_.batch;
    const auto elements = static_cast<double>(batch * shape_.rows * shape_.columns);
    const int parts =
        count_parts(pool_.threads(), batch, elements * static_cast<double>(shape_.columns + 200));
    std::atomic<bool> lacks_memory = false;
    pool_.run(parts, [&](int part) {
      // Eigen's thresholds count on denormal numbers.
      const std::uint64_t mode = read_float_mode();
      write_float_mode(mode & ~flushes_denormals);
      try {
        routines_.decompose(shape_, operands, batch * part / parts, batch * (part + 1) / parts);
      } catch (const std::bad_alloc&) {
        lacks_memory = true;
      }
      write_float_mode(mode);
    });
    if (lacks_memory) throw OutOfMemory("decomposing a matrix");
  }

 private:
  Decomposition shape_;
  const SpectralRoutines& routines_;
  ThreadPool& pool_;
};

class FourierKernel final : public Kernel {
 public:
  FourierKernel(const Fourier& shape, const SpectralRoutines& routines, ThreadPool& pool)
      : plan_(routines.plan(shape)),
        pool_(pool),
        batch_(shape.batch),
        groups_((batch_ + FourierPlan::group - 1) / FourierPlan::group),
        parts_(
            count_parts(pool.threads(), groups_, 8 * static_cast<double>(batch_ * shape.length))) {}

  void run(void* const* operands, void* workspace) override {
    const auto start = [&](int part) {
      return std::min(batch_, groups_ * part / parts_ * FourierPlan::group);
    };
    pool_.run(parts_, [&](int part) {
      plan_->run(operands, start(part), start(part + 1),
                 static_cast<std::byte*>(workspace) + part * plan_->workspace_bytes());
    });
  }
  std::size_t workspace_bytes() const override { return parts_ * plan_->workspace_bytes(); }

 private:
  std::unique_ptr<FourierPlan> plan_;
  ThreadPool& pool_;
  std::int64_t batch_, groups_;
  int parts_;
};

}  // namespace

std::unique_ptr<Kernel> make_spectral_kernel(const Decomposition& shape,
                                             std::string_view instruction_set, ThreadPool& pool) {
  return std::make_unique<DecompositionKernel>(shape, spectral_routines(instruction_set), pool);
}

std::unique_ptr<Kernel> make_spectral_kernel(const Fourier& shape, std::string_view instruction_set,
                                             ThreadPool& pool) try {
  return std::make_unique<FourierKernel>(shape, spectral_routines(instruction_set), pool);
} catch (const std::bad_alloc&) {
  throw OutOfMemory("planning a Fourier transform");
}

}  // namespace ebb::detail
