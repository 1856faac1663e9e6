// Reverse-mode differentiation of a tape, by recording each op's gradient rule onto it.
#pragma once

#include <functional>

#include "framework/tape.h"

namespace ebb::detail {

class Differentiation;

/// What a gradient rule works with: one op, and the gradients of its outputs.
class Backward {
 public:
  Backward(Differentiation& pass, Tape& tape, NodeId node)
      : pass_(pass), tape_(tape), node_(node) {}

  const Op& op() const { return *tape_.signature(node_).op; }
  Attributes attributes() const { return tape_.signature(node_).attributes; }
  std::size_t inputs() const { return tape_.signature(node_).arity; }
  std::size_t outputs() const { return tape_.signature(node_).outputs.size(); }
  Expr x(std::size_t i = 0) const { return tape_.expr(tape_.operands(node_)[i]); }
  const Type& x_type(std::size_t i = 0) const { return tape_.type(tape_.operands(node_)[i]); }
  Expr y(std::size_t k = 0) const { return tape_.expr(node_ + static_cast<NodeId>(k)); }
  /// Zeros for an output that nothing used.
  Expr dy(std::size_t k = 0) const;
  Location where() const { return tape_.location(node_); }

  /// Whether a gradient for input `i` is needed. For an op with one input, it always is.
  bool wants(std::size_t i) const;
  /// Adds to the gradient of input `i`, if that is needed. It must have the input's type.
  void give(std::size_t i, const Expr& gradient);

 private:
  Differentiation& pass_;
  Tape& tape_;
  NodeId node_;
};

/// Takes each term of the gradient of a source, as soon as it is recorded.
using GradientSink = std::function<void(NodeId source, NodeId term)>;

/// Records the gradient of `target`, which has one element, along the paths to `sources` only.
/// Returns the number of ops whose rules were applied.
std::size_t differentiate(Tape& tape, NodeId target, std::span<const NodeId> sources,
                          const GradientSink& sink);

}  // namespace ebb::detail
