// What an op's batch rule works with.
#pragma once

#include "framework/ir/routes.h"

namespace ebb::detail {

/// Bit i stands for axis i.
using AxisSet = std::uint8_t;

/// An operand or a result of a batch of ops.
struct BatchValue {
  NodeId node = no_node;
  /// If so, the node has a first axis with a row for each op. If not, all share it as it is.
  bool batched = false;
  AxisSet axes = 0;  ///< if any, the node is a pack (places.h)
};

/// A batch rule records, with other ops, what many ops of one signature give. At least one operand
/// is batched, but none of the op's `shared_operands`. Each result must be batched, and the batch
/// axis must be the outermost in every value on the way, so that a recurrence can run by rows.
class Batching {
 public:
  /// Applies the op to `rows` sets of operands. `routes` may be null if none is batched.
  /// On the planner's tape, it opens a composite.
  static void apply(Tape& tape, Routes* routes, SignatureId signature,
                    std::span<const BatchValue> operands, std::uint32_t rows,
                    List<BatchValue>& results);

  const Op& op() const { return *signature().op; }
  Attributes attributes() const { return signature().attributes; }
  std::size_t inputs() const { return operands_.size(); }
  std::int64_t rows() const { return rows_; }
  Routes& routes() const { return routes_; }
  /// The shapes for one op.
  const Shape& x_shape(std::size_t i = 0) const {
    return tape_.catalog().type(signature().operand_type(i)).shape;
  }
  const Shape& y_shape() const { return tape_.catalog().type(signature().outputs[0]).shape; }

  bool is_batched(std::size_t i) const { return operands_[i].batched; }
  Expr x(std::size_t i = 0) const { return tape_.expr(operands_[i].node); }
  /// With a batch axis even if it is shared.
  Expr batched(std::size_t i) const;
  List<Expr> all_batched() const;

  void give(const Expr& result) { results_.push_back({handle_of(result).index, true}); }
  /// The rule for an op that takes leading axes as it is: all its operands get the batch axis.
  static void same_op(Batching& node);

 private:
  Batching(Tape& tape, Routes& routes, SignatureId signature, std::span<const BatchValue> operands,
           std::uint32_t rows, List<BatchValue>& results)
      : tape_(tape),
        routes_(routes),
        id_(signature),
        operands_(operands),
        rows_(rows),
        results_(results) {}
  const Signature& signature() const { return tape_.catalog().signature(id_); }

  Tape& tape_;
  Routes& routes_;
  SignatureId id_;
  std::span<const BatchValue> operands_;
  std::uint32_t rows_;
  List<BatchValue>& results_;
};

}  // namespace ebb::detail
