// Where values lie on the planner's tape, and bringing them together as the operand of a batch.
//
// A *pack* holds values that differ in the sizes of some axes, end to end. Each position along
// those axes is a row, in row-major order. A row has the values' shape, with 1 for those axes. So
// values [heads, length, width] of any lengths make a pack [sum of the lengths, heads, 1, width].
// An ordinary batch is a pack over no axes.
#pragma once

#include "framework/ir/batching.h"

namespace ebb::detail {

constexpr AxisSet axis_bit(int axis) { return static_cast<AxisSet>(1U << axis); }
/// The axes before that one.
constexpr AxisSet axes_before(int axis) { return static_cast<AxisSet>((1U << axis) - 1); }
/// Whether all of `later` come after all of `earlier`.
constexpr bool come_after(AxisSet later, AxisSet earlier) {
  return later == 0 || earlier < (later & -later);
}

/// The rows that a value takes in a pack over those axes.
inline std::int64_t rows_in(const Shape& shape, AxisSet axes) {
  std::int64_t rows = 1;
  for (; axes != 0; axes &= axes - 1) rows *= shape.begin()[std::countr_zero(axes)];
  return rows;
}
/// For shapes of one rank.
inline AxisSet differing_axes(const Shape& a, const Shape& b) {
  AxisSet axes = 0;
  for (int axis = 0; axis < a.rank(); ++axis)
    axes |= a.begin()[axis] != b.begin()[axis] ? axis_bit(axis) : 0;
  return axes;
}
Shape row_shape(Shape shape, AxisSet axes);
/// Whether such a value lies in the pack in row-major order.
bool lies_in_order(const Shape& shape, AxisSet axes);

/// Visits the numbers of a value's rows in a pack over `axes`, going along the axes in `order`, of
/// which the last changes fastest. Along one that is not among `axes`, the row stays the same.
template <class Visit>
void for_each_row(const Shape& shape, AxisSet axes, std::span<const int> order, const Visit& visit,
                  std::int64_t first = 0) {
  if (order.empty()) return visit(first);
  const std::int64_t step =
      axes & axis_bit(order[0]) ? rows_in(shape, axes & ~axes_before(order[0] + 1)) : 0;
  for (std::int64_t i = 0, size = shape[order[0]]; i < size; ++i)
    order.size() == 1 ? visit(first + i * step)
                      : for_each_row(shape, axes, order.subspan(1), visit, first + i * step);
}

/// A node, its rows from `row` on, or a binding.
struct Place {
  Link::Kind kind = Link::Kind::binding;
  AxisSet axes = 0;
  std::uint32_t source = 0;
  std::int32_t row = whole_value;

  static Place of(NodeId node) { return {Link::Kind::node, 0, node}; }
  NodeId node() const { return kind == Link::Kind::node ? source : no_node; }
  Link link(std::uint32_t to) const { return {kind, source, row, to}; }
  /// So many rows further on.
  Place after(std::int64_t rows) const {
    return {kind, axes, source, row + static_cast<std::int32_t>(rows)};
  }
  bool operator==(const Place&) const = default;
};

/// Rows that follow each other in their source. With no source, they are zeros.
struct RowRun {
  std::optional<Place> first;
  std::int64_t count = 0;
  bool operator==(const RowRun&) const = default;
};

/// Rough costs on a device, as the bytes that it could copy meanwhile.
struct GatheringCosts {
  explicit GatheringCosts(const Device& device);
  std::size_t of(std::size_t rows, std::size_t bytes) const { return rows * row + bytes; }

  std::size_t row;         ///< the host's work for each row of a route
  std::size_t kernel;      ///< running an op by itself
  std::size_t planned_op;  ///< that, and planning it at each step since its sizes change
};

class Gatherer {
 public:
  Gatherer(Tape& tape, Routes& routes) : tape_(tape), routes_(routes) {}

  Tape& tape() const { return tape_; }
  Routes& routes() const { return routes_; }

  /// The value as a node of its own.
  NodeId whole(Place place, TypeId type);
  /// The same value as rows of a pack over those axes. A binding must be in row-major order.
  Place in_pack(Place place, TypeId type, AxisSet axes) {
    return place.axes == axes ? place : repack(place, type, axes);
  }
  /// Says that so many of the node's rows are no padding.
  void note_rows(NodeId node, std::int64_t rows);

  /// A batch of values of one type, with its last `group` rows repeated up to `capacity`. It is
  /// their source itself if they are all of that in order. Routes::add has the meaning of `also`,
  /// which is for back links.
  NodeId gather(std::span<const Place> places, TypeId type, std::int64_t capacity,
                std::int64_t group = 1, Feedback* feedback = nullptr, NodeId also = no_node);
  /// The same for runs of rows. Its capacity counts groups of rows. The same runs are copied once.
  NodeId gather(std::span<const RowRun> runs, TypeId row, std::int64_t group = 1);

 private:
  Place repack(Place place, TypeId type, AxisSet axes);
  bool is_all_of(NodeId node, TypeId type, std::int64_t rows) const;
  NodeId add_padded(TypeId type, Route route, std::int64_t group, NodeId also = no_node);

  Tape& tape_;
  Routes& routes_;
  List<std::int64_t> real_rows_;  ///< by node
  Map<std::tuple<Link::Kind, std::uint32_t, std::int32_t, AxisSet, TypeId>, NodeId> wholes_;
  Map<std::pair<NodeId, AxisSet>, NodeId> repacked_;
  struct Gathered {
    List<RowRun> runs;
    NodeId node;
  };
  List<Gathered> gathered_;
  HashIndex gathered_index_;
};

/// [groups * rows_in(shape, axes), row] as [groups, shape].
Expr from_rows(const Expr& rows, const Shape& shape, AxisSet axes);

}  // namespace ebb::detail
