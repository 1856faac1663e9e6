// What an op's pack rule works with: ops that differ in their sizes, which are the *members*.
#pragma once

#include "framework/ir/places.h"

namespace ebb::detail {

/// The axes of an operand or a result are those in which the members differ. A pack rule gives each
/// result as a pack over its axes, with the capacity and the padding that routes.h describes.
class Packing {
 public:
  /// `operands` has the first one of all members, then the second, and so on. False if the op has
  /// no way; what has been recorded by then is dead.
  static bool apply(Gatherer& gatherer, std::span<const SignatureId> members,
                    std::span<const Place> operands, List<BatchValue>& results);
  /// Whether two traces have the same steps, but for sizes.
  static bool have_like_steps(const Catalog& catalog, SignatureId a, SignatureId b);

  const Op& op() const { return *signature(0).op; }
  std::size_t members() const { return members_.size(); }
  std::size_t inputs() const { return signature(0).arity; }
  std::size_t outputs() const { return signature(0).outputs.size(); }
  Attributes attributes(std::size_t member = 0) const { return signature(member).attributes; }
  bool has_same_attributes() const;
  const Type& x_type(std::size_t i = 0, std::size_t member = 0) const {
    return catalog_.type(signature(member).operand_type(i));
  }
  const Type& y_type(std::size_t k = 0, std::size_t member = 0) const {
    return catalog_.type(signature(member).outputs[k]);
  }
  const Shape& x_shape(std::size_t i = 0, std::size_t member = 0) const {
    return x_type(i, member).shape;
  }
  const Shape& y_shape(std::size_t k = 0, std::size_t member = 0) const {
    return y_type(k, member).shape;
  }
  AxisSet x_axes(std::size_t i = 0) const { return axes_[i]; }
  AxisSet y_axes(std::size_t k = 0) const { return axes_[inputs() + k]; }
  /// Whether all members have the very same operand.
  bool is_shared(std::size_t i) const;
  /// The rows of all members' results, without padding.
  std::int64_t y_rows(std::size_t k = 0) const;
  /// That of the pack to give.
  Shape y_pack_shape(std::size_t k = 0) const;

  /// Whether gathering so many rows of that size costs less than the members' own kernels would.
  bool is_worth_copying(std::int64_t rows, std::size_t row_bytes) const;

  Tape& tape() const { return gatherer_.tape(); }
  Routes& routes() const { return gatherer_.routes(); }

  /// The operand as it is if it is shared, and otherwise as a pack over its axes.
  Expr x(std::size_t i = 0) const;
  /// As a pack in any case, over those axes, which include its own.
  Expr x_over(std::size_t i, AxisSet axes) const;
  /// Where a member's operand starts as rows of such a pack.
  Place place_of(std::size_t i, std::size_t member, AxisSet axes) const {
    return gatherer_.in_pack(operands_[i * members() + member], signature(member).operand_type(i),
                             axes);
  }
  /// Rows of the shape that values of `type` have in a pack over those axes.
  Expr gather(std::span<const RowRun> runs, Type type, AxisSet axes, std::int64_t group = 1) const;
  /// Data on the device of the first result.
  Expr numbers(List<std::int64_t> words, DType dtype = DType::i64) const;
  /// The same with one number for each row of a pack, and padding.
  Expr numbers_by_row(List<std::int64_t> words, DType dtype = DType::i64) const;

  /// Sets the next result. Always true.
  bool give(const Expr& pack);
  /// Whether rows over those axes, which include the next result's, can be made into that.
  bool can_give_over(AxisSet axes) const;
  /// Gives the runs of such rows, if it can.
  bool give_rows(std::span<const RowRun> runs, AxisSet axes);
  /// The same for the rows of a pack.
  bool give_pack(const Expr& pack, AxisSet axes);

  /// Applies the op's batch rule to each row. An operand that is not shared has the results' rows.
  /// `attributes` are those of one row.
  bool give_by_rows(std::span<const BatchValue> operands, Attributes attributes);
  /// The rule for an op that treats each position along the members' axes alike, and by itself.
  static bool by_rows(Packing& node);

 private:
  Packing(Gatherer& gatherer, std::span<const SignatureId> members, std::span<const Place> operands,
          List<BatchValue>& results);
  const Signature& signature(std::size_t member) const {
    return catalog_.signature(members_[member]);
  }
  std::size_t next_output() const { return results_.size() - first_result_; }
  /// So many rows over those axes are one of the next result's.
  std::int64_t group_over(AxisSet axes) const;
  bool apply_alike();
  bool apply_steps();

  Gatherer& gatherer_;
  Catalog& catalog_;
  std::span<const SignatureId> members_;
  std::span<const Place> operands_;
  List<BatchValue>& results_;
  std::size_t first_result_;
  List<AxisSet> axes_;  ///< of the operands, and then of the results
};

/// Sets the places of a result, for members whose own have the shapes `shape_of(member)`.
template <class ShapeOf, class Set>
void place_members(Gatherer& gatherer, BatchValue value, std::size_t members,
                   const ShapeOf& shape_of, const Set& set) {
  Place next{Link::Kind::node, value.axes, value.node, value.batched ? 0 : whole_value};
  for (std::size_t member = 0; member < members; ++member) {
    set(member, next);
    if (value.batched)
      next = next.after(value.axes == 0 ? 1 : rows_in(shape_of(member), value.axes));
  }
  if (value.batched) gatherer.note_rows(value.node, next.row);
}

}  // namespace ebb::detail
