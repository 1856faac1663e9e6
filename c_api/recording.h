// A graph that owns the handles to its expressions, so that a host need not release them.
#pragma once

#include <ebb/graph.h>

#include <vector>

#include "c_api/handles.h"

namespace ebb::c_api {

/// Keeps errors from naming a line of this library, since the caller's line is not known.
inline constexpr Location nowhere;

/// As the first base it outlives the Graph, whose destructor may still read wrapped inputs.
struct HeldTensors {
  std::vector<Tensor> tensors;
};

class Recording : HeldTensors, public Graph {
 public:
  using Graph::Graph;
  ~Recording() { release_expressions(); }

  ebb_expr add(Expr value) {
    expressions_.push_back(0);  // first, so that no handle is left out if memory runs out
    return expressions_.back() =
               add_entry({.kind = "ebb_expr", .expr = std::move(value), .graph = this});
  }

  /// Wraps the tensor's memory, which then stays until forget().
  Expr hold(const Tensor& tensor) {
    tensors.push_back(tensor);
    return wrap(tensor.device(), tensor.shape(), tensor.dtype(), tensor.data(), nowhere);
  }

  void forget() {
    clear();
    release_expressions();
    tensors.clear();
  }

 private:
  void release_expressions() noexcept {
    for (const ebb_expr handle : expressions_) release_if_live(handle);
    expressions_.clear();
  }

  std::vector<ebb_expr> expressions_;
};

}  // namespace ebb::c_api
