// What an op's batch rule works with.
#pragma once

#include "framework/ir/padded_rows.h"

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
                    std::span<const BatchValue> operands, RowCount rows, List<BatchValue>& results);

  const Op& op() const { return *signature().op; }
  Attributes attributes() const { return signature().attributes; }
  std::size_t inputs() const { return operands_.size(); }
  std::int64_t rows() const { return rows_.all; }
  RowCount row_count() const { return rows_; }
  Routes& routes() const { return routes_; }
  /// The shapes for one op.
  const Shape& x_shape(std::size_t i = 0) const {
    return tape_.catalog().type(signature().operand_type(i)).shape;
  }
  const Shape& y_shape() const { return tape_.catalog().type(signature().outputs[0]).shape; }

  bool is_batched(std::size_t i) const { return operands_[i].batched; }
  /// Whether the operand is shared, and needs a gradient that padding must be kept out of.
  bool is_exposed(std::size_t i) const {
    return rows_.real < rows_.all && !is_batched(i) && needs_gradient(tape_, operands_[i].node);
  }
  /// If it is exposed, the results' padding is muted. That is enough for an op that only moves
  /// or adds its elements.
  Expr x(std::size_t i = 0) const {
    mutes_ |= is_exposed(i);
    return unguarded(i);
  }
  /// A rule calls this first if the op multiplies its first two operands.
  void guard_factors();
  /// For a rule that guards an exposed operand by itself.
  Expr unguarded(std::size_t i) const { return tape_.expr(operands_[i].node); }
  /// With a batch axis even if it is shared.
  Expr batched(std::size_t i) const;
  List<Expr> all_batched() const;

  void give(const Expr& result);
  /// The rule for an op that takes leading axes as it is: all its operands get the batch axis.
  static void same_op(Batching& node);

 private:
  Batching(Tape& tape, Routes& routes, SignatureId signature, std::span<const BatchValue> operands,
           RowCount rows, List<BatchValue>& results)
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
  RowCount rows_;
  List<BatchValue>& results_;
  List<BatchValue> guarded_;
  mutable bool mutes_ = false;
};

}  // namespace ebb::detail
