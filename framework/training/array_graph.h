// A graph that computes with ops on arrays that lie outside any graph, such as an optimizer's.
#pragma once

#include <ebb/graph.h>

#include "framework/ir/tape.h"

namespace ebb::detail {

class ArrayGraph {
 public:
  ArrayGraph(const Context& context, const Passes& passes) : graph_(context, {.passes = passes}) {}

  /// Starts anew, and ends all earlier expressions.
  void clear();
  /// The array itself, not a copy.
  Expr input(const Device& device, const Shape& shape, DType dtype, const void* data);
  /// Has run() copy the value, which must be of this graph, to memory on the value's device.
  void assign(void* to, const Expr& value, const char* action);
  /// Computes all assigned values, and only then stores them. So if it throws, no array has
  /// changed. The same plan gives `numbers`, in f64, unless `to` is empty.
  void run(const Expr& numbers = {}, std::span<double> to = {});

 private:
  Graph graph_;
  std::vector<NodeId> values_;
  std::vector<void*> places_;
};

}  // namespace ebb::detail
