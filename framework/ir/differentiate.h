// Reverse-mode differentiation of a tape, by recording each op's gradient rule onto it.
#pragma once

#include <functional>

#include "framework/ir/tape.h"

namespace ebb::detail {

class Differentiation;

/// Terms of one value's gradient that cost less to add up together than one by one. There are
/// four kinds, told apart by a static member `slot`: rows of batches, slices, and two of products.
class DeferredTerms : public Recycled {
 public:
  virtual ~DeferredTerms() = default;
  /// Records the sum, once all terms are in. no_node if there is none.
  virtual NodeId total(TypeId type) = 0;
};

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
  /// False for an output that nothing used.
  bool has_dy(std::size_t k) const;
  /// Zeros for such an output.
  Expr dy(std::size_t k = 0) const;
  Location where() const { return tape_.location(node_); }

  Tape& tape() const { return tape_; }
  void* payload() const { return tape_[node_].value; }

  /// Whether a gradient for input `i` is needed. For an op with one input, it always is.
  bool wants(std::size_t i) const { return wants_node(tape_.operands(node_)[i]); }
  bool wants_node(NodeId input) const;
  /// Adds to the gradient of input `i`, if that is needed. It must have the input's type.
  void give(std::size_t i, const Expr& gradient);
  /// The same for an earlier node, past the ops in between.
  void give_node(NodeId id, const Expr& gradient);

  /// The waiting terms of an input that is wanted, made from `arguments` if there are none yet.
  template <class Terms, class... Arguments>
  Terms& deferred(NodeId input, Arguments&&... arguments) {
    std::unique_ptr<DeferredTerms>& terms = deferred_slot(input, Terms::slot);
    if (!terms) terms = std::make_unique<Terms>(std::forward<Arguments>(arguments)...);
    return static_cast<Terms&>(*terms);
  }
  /// False if products must not wait and no op may be skipped, as in the reference executor.
  bool may_defer() const;

 private:
  std::unique_ptr<DeferredTerms>& deferred_slot(NodeId input, std::size_t slot);

  Differentiation& pass_;
  Tape& tape_;
  NodeId node_;
};

/// Takes each term of the gradient of a source, as soon as it is recorded.
using GradientSink = std::function<void(NodeId source, NodeId term)>;

/// A node, and the gradient that arrives at it.
struct Seed {
  NodeId node = 0, gradient = 0;
};

/// Records the gradients that follow from the seeds, along the paths to `sources` only.
void differentiate(Tape& tape, std::span<const Seed> seeds, std::span<const NodeId> sources,
                   const GradientSink& sink, bool defer_products = true);

}  // namespace ebb::detail
