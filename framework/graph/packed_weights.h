// A graph's copies of parameters in the layout that a CPU's products and convolutions read.
#pragma once

#include "devices/primitives/backend.h"
#include "framework/graph/bindings.h"

namespace ebb::detail {

/// A copy lasts until its parameter is updated, over any number of plans and clears.
class PackedWeights final : public WeightCache {
 public:
  explicit PackedWeights(const Bindings& bindings) : bindings_(bindings) {}

  Copy find(const void* weight, const Form& form, std::size_t bytes) override;
  /// Reuses the memory of one snapshot's packed weights for the next's, without allocating.
  void hand_over(const ModelState& before, ModelState& now);

 private:
  struct Slot {
    const void* weight = nullptr;
    Form form;
    std::weak_ptr<ModelState> model;
    const ParameterState* parameter = nullptr;
    std::uint64_t version = 0;
    Block memory;
  };

  Copy add(const void* weight, const Form& form, std::size_t bytes);

  const Bindings& bindings_;
  std::vector<Slot> slots_;  ///< by address
};

}  // namespace ebb::detail
