// Loads the module of spectral/, and shares its work among threads.
#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/modules.h"
#include "devices/base/rounding.h"
#include "devices/cpu/cpu_backend.h"
#include "devices/cpu/spectral_module.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail {
namespace {

const SpectralRoutines& spectral_routines(const InstructionSet& set) {
  static const SpectralModule* const module = [] {
    std::string problem;
    const void* loaded = load_module(spectral_module_file, problem);
    if (loaded == nullptr) fail("cpu: {}", problem);
    return static_cast<const SpectralModule*>(loaded);
  }();
  if (const SpectralRoutines* routines = module->routines_for(set.name)) return *routines;
  fail("cpu: {} is of another build, which has no {} kernels", spectral_module_file.name, set.name);
}

/// Shares a product's longer side among some threads, each of which has `bytes` of the workspace.
class SharedMultiplier final : public Multiplier {
 public:
  SharedMultiplier(const TypedRoutines& routines, ThreadPool& pool, int threads,
                   std::byte* workspace, std::size_t bytes)
      : routines_(routines), pool_(pool), threads_(threads), workspace_(workspace), bytes_(bytes) {}

  void multiply(const RaggedProduct::Member& whole, const void* a, const void* b, void* c,
                bool accumulate) const override {
    const std::int64_t groups = (std::max(whole.m, whole.n) + group - 1) / group;
    const int parts = count_parts(
        threads_, groups, multiply_add_cost * static_cast<double>(whole.m * whole.n * whole.k));
    if (parts == 1) return routines_.multiply(whole, a, b, c, accumulate, workspace_);
    pool_.run(parts, [&](int part) {
      RaggedProduct::Member own = whole;
      const bool by_rows = whole.m >= whole.n;
      const std::int64_t first = groups * part / parts * group;
      std::int64_t& size = by_rows ? own.m : own.n;
      size = std::min(size, groups * (part + 1) / parts * group) - first;
      for (RaggedProduct::Matrix* cut : {by_rows ? &own.a : &own.b, &own.c})
        cut->offset += first * (by_rows ? cut->row_stride : cut->column_stride);
      routines_.multiply(own, a, b, c, accumulate, workspace_ + part * bytes_);
    });
  }

 private:
  static constexpr std::int64_t group = 32;

  const TypedRoutines& routines_;
  ThreadPool& pool_;
  int threads_;
  std::byte* workspace_;
  std::size_t bytes_;
};

/// Threads take whole matrices. If there is only one, they share its products.
class DecompositionKernel final : public Kernel {
 public:
  DecompositionKernel(const Decomposition& shape, const InstructionSet& set, ThreadPool& pool)
      : shape_(shape),
        spectral_(spectral_routines(set)),
        routines_(set.routines->of(shape.dtype)),
        pool_(pool),
        parts_(count_parts(pool.threads(), shape.batch,
                           static_cast<double>(shape.batch * shape.rows * shape.columns) *
                               static_cast<double>(shape.columns + 200))),
        sharers_(parts_ == 1 && shape.columns > 64 ? pool.threads() : 1),
        own_bytes_(spectral_.decomposition_bytes(shape)),
        product_bytes_(
            round_up(routines_.multiply_workspace(shape.rows) * size_of(shape.dtype), 64)) {}

  void run(void* const* operands, void* workspace) override {
    const auto decompose = [&](int part) {
      auto* const own = static_cast<std::byte*>(workspace) + part * (own_bytes_ + product_bytes_);
      spectral_.decompose(
          shape_, operands, shape_.batch * part / parts_, shape_.batch * (part + 1) / parts_,
          SharedMultiplier(routines_, pool_, sharers_, own + own_bytes_, product_bytes_), own);
    };
    parts_ == 1 ? decompose(0) : pool_.run(parts_, decompose);
  }
  std::size_t workspace_bytes() const override {
    return parts_ * (own_bytes_ + sharers_ * product_bytes_);
  }

 private:
  Decomposition shape_;
  const SpectralRoutines& spectral_;
  const TypedRoutines& routines_;
  ThreadPool& pool_;
  int parts_, sharers_;
  std::size_t own_bytes_, product_bytes_;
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

std::unique_ptr<Kernel> make_spectral_kernel(const Decomposition& shape, const InstructionSet& set,
                                             ThreadPool& pool) {
  return std::make_unique<DecompositionKernel>(shape, set, pool);
}

std::unique_ptr<Kernel> make_spectral_kernel(const Fourier& shape, const InstructionSet& set,
                                             ThreadPool& pool) try {
  return std::make_unique<FourierKernel>(shape, spectral_routines(set), pool);
} catch (const std::bad_alloc&) {
  throw OutOfMemory("planning a Fourier transform");
}

}  // namespace ebb::detail
