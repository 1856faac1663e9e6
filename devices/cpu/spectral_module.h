// The interface of the module with QR, eigh, SVD and Fourier transforms for the CPU. They are
// large, so only a program that uses one loads it.
#pragma once

#include <memory>
#include <string_view>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// Several threads may run one plan, each on signals and a workspace of its own.
class FourierPlan {
 public:
  /// Signals are best shared out in multiples of this.
  static constexpr std::int64_t group = 16;

  virtual ~FourierPlan() = default;
  /// A multiple of 64.
  virtual std::size_t workspace_bytes() const = 0;
  /// Transforms the signals in [first, end).
  virtual void run(void* const* operands, std::int64_t first, std::int64_t end,
                   void* workspace) = 0;
};

/// The library's matrix product, in the type of a decomposition. The rows of C are contiguous.
class Multiplier {
 public:
  virtual void multiply(const RaggedProduct::Member& sizes, const void* a, const void* b, void* c,
                        bool accumulate) const = 0;

 protected:
  ~Multiplier() = default;
};

/// Those of one instruction set.
struct SpectralRoutines {
  /// Factors the matrices in [first, end). The workspace starts at a multiple of 64.
  void (*decompose)(const Decomposition& shape, void* const* operands, std::int64_t first,
                    std::int64_t end, const Multiplier& products, void* workspace);
  /// A multiple of 64.
  std::size_t (*decomposition_bytes)(const Decomposition& shape);
  std::unique_ptr<FourierPlan> (*plan)(const Fourier& shape);
};

struct SpectralModule {
  /// Null if the module was built without that instruction set.
  const SpectralRoutines* (*routines_for)(std::string_view instruction_set);
};

#ifdef EBB_ISA
namespace EBB_ISA {
std::unique_ptr<FourierPlan> plan_fourier(const Fourier& shape);
}
#endif

}  // namespace ebb::detail
