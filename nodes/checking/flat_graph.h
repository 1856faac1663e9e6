// A recorded loss with its cells opened, of which parts can be recorded again on other values.
#pragma once

#include <ebb/graph.h>

#include <map>
#include <set>

#include "framework/graph/grad.h"

namespace ebb::detail {

/// Records the loss again with the body of each cell or composite in place of its node, and each
/// surrogate op's tangent in place of that op.
NodeId flatten_loss(Tape& tape, NodeId loss);

class FlatGraph {
 public:
  /// The cuts among the nodes before `held_end` are held constant.
  FlatGraph(Graph& owner, NodeId loss, NodeId held_end);

  Graph& owner() const { return owner_; }
  Tape& tape() const { return tape_; }
  NodeId loss() const { return loss_; }
  /// The first output of the node's op, which stands for the op.
  NodeId head(NodeId id) const { return id - tape_[id].output; }
  /// Whether the loss's gradient arrives at the node.
  bool is_reached(NodeId id) const { return id <= loss_ && reached_[head(id)]; }
  /// Whether operand `i` is not the user's, but the value that a composed op has computed.
  bool is_hidden(NodeId op, std::size_t i) const {
    return i == 0 && tape_.signature(op).op->has(Op::hides_first_operand);
  }
  /// Whether the op's gradient rule gives anything to its operand `i`.
  bool passes_gradient(NodeId op, std::size_t i) const;

  /// The ops whose values follow from the leaves, on the way to the op `last`, in order. The search
  /// does not go past the nodes in `fixed`.
  std::vector<NodeId> between(std::span<const NodeId> leaves, NodeId last,
                              const std::set<NodeId>& fixed = {}) const;
  /// Records those ops again. `moved` maps nodes to what replaces them, and gains their outputs.
  void record_again(std::span<const NodeId> ops, std::map<NodeId, NodeId>& moved) const;

 private:
  bool is_held(NodeId op, std::size_t i) const;

  Graph& owner_;
  Tape& tape_;
  NodeId loss_, held_end_;
  std::vector<bool> reached_;  ///< by head
};

}  // namespace ebb::detail
