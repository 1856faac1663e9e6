// Gives a plan's runs the same addresses, so that it replays although some small values move. Those
// are copied to the scratch pool before a run, and the results from there after it.
#pragma once

#include "framework/runtime/executor.h"

namespace ebb::detail {

class Staging {
 public:
  /// The bases to run with, valid until the next call. `scratch` is on `device`, the graph's first.
  std::span<void* const> enter(Executor& executor, std::span<void* const> bases, Stack& scratch,
                               const Device& device);
  void leave(const Device& device);

 private:
  struct Copy {
    void *from = nullptr, *to = nullptr;
    std::size_t bytes = 0;
  };

  std::vector<void*> bases_;
  Copy results_;
};

}  // namespace ebb::detail
