// The interface of the module with QR, eigh, SVD and Fourier transforms for the CPU. They are
// large, so only a program that uses one loads it.
#pragma once

#include <memory>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// Several threads may run one plan, each on signals and a workspace of its own.
class FourierPlan {
 public:
  /// Signals are best shared out in multiples of this.
  static constexpr std::int64_t group = 8;

  virtual ~FourierPlan() = default;
  /// A multiple of 64.
  virtual std::size_t workspace_bytes() const = 0;
  /// Transforms the signals in [first, end).
  virtual void run(void* const* operands, std::int64_t first, std::int64_t end,
                   void* workspace) = 0;
};

struct SpectralRoutines {
  /// Factors the matrices in [first, end). Eigen allocates, so this may throw std::bad_alloc.
  void (*decompose)(const Decomposition& shape, void* const* operands, std::int64_t first,
                    std::int64_t end);
  std::unique_ptr<FourierPlan> (*plan)(const Fourier& shape);
};

struct SpectralModule {
  const SpectralRoutines* plain;  ///< for any processor
  const SpectralRoutines* avx2;   ///< null if the build lacks them
};

#ifdef EBB_ISA
namespace EBB_ISA {
void decompose(const Decomposition& shape, void* const* operands, std::int64_t first,
               std::int64_t end);
std::unique_ptr<FourierPlan> plan_fourier(const Fourier& shape);
}  // namespace EBB_ISA
#endif

}  // namespace ebb::detail
