// Running single ops on a graph's devices without leaving a trace in the graph.
#pragma once

#include "framework/graph/graph_state.h"

namespace ebb::detail {

/// While it lives, the graph is the probe's. Afterwards it is as it was, but for its plans.
class Probe {
 public:
  /// Elements in row-major order. Without an owner, they are the graph's or a parameter's.
  struct Array {
    TypeId type = 0;
    const void* elements = nullptr;
    Tensor owner = {};
  };
  using Arrays = std::vector<Array>;

  explicit Probe(GraphState& graph);
  ~Probe();
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;

  /// The value of a node that has one.
  Array stored(NodeId id);
  Array make(TypeId type, const Values& values);
  Arrays apply(SignatureId signature, const Arrays& operands);
  /// What the op's rule gives to each wanted operand. An empty array stands for zero, both among
  /// the results and in `of_outputs`.
  std::vector<std::optional<Array>> gradients(SignatureId signature, const Arrays& operands,
                                              const std::vector<bool>& wanted,
                                              const std::vector<std::optional<Array>>& of_outputs);
  Array add(const Array& a, const Array& b);

 private:
  NodeId enter(const Array& array);
  std::vector<NodeId> enter(const Arrays& arrays);
  Array compute(NodeId id);

  GraphState& graph_;
  Tape& tape_;
  Runner::History history_;
  Runner::Inspector inspector_;
  std::size_t marks_;
  std::uint64_t mark_;
};

}  // namespace ebb::detail
