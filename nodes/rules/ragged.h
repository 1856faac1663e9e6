// Parts that pack rules are composed from. framework/ir/places.h says what a pack is.
#pragma once

#include "framework/ir/packing.h"
#include "nodes/rules/definition.h"

namespace ebb::detail {

/// The rule for an op whose operands broadcast.
bool pack_broadcasting(Packing& node);
/// Operand `i`, ready to broadcast to the rows of the result. Nothing if members differ in how.
std::optional<BatchValue> broadcast_rows(const Packing& node, std::size_t i);
/// The rule for an op that mixes the positions along its first attribute, if that axis is whole in
/// each row.
bool pack_across_axis(Packing& node);

/// The members' first rows in a pack, then the end; with padding, as a Segments primitive needs.
List<std::int64_t> offsets_for(const Packing& node, std::span<const std::int64_t> lengths);
/// The pack with its padding set, after a step that has written only so many rows.
Expr repeat_last_row(const Packing& node, const Expr& pack, std::int64_t rows);

/// The rows of the first operand that differ only along some axes, as segments.
class Segmenting {
 public:
  /// `along` are some of the operand's axes, which are not 0.
  Segmenting(const Packing& node, AxisSet along);

  /// False if a segment is so long that its member does better alone.
  bool is_worthwhile() const;
  /// The operand's pack with the rows of each segment together, and back.
  Expr together(const Expr& pack) const { return reordered(pack, false); }
  Expr back(const Expr& pack) const { return reordered(pack, true); }
  /// These give a row for each segment.
  Expr sum(const Expr& rows) const { return reduce(Segments::Kind::sum, rows); }
  Expr max(const Expr& rows) const { return reduce(Segments::Kind::max, rows); }
  /// Gives each row its segment's.
  Expr spread(const Expr& by_segment) const;
  /// Each row's place in its segment, as a vector of f64.
  Expr positions() const;

 private:
  Expr reordered(const Expr& pack, bool back) const;
  Expr reduce(Segments::Kind kind, const Expr& rows) const;

  const Packing& node_;
  AxisSet axes_, along_;
  List<std::int64_t> lengths_;
};

/// In the compute type.
Expr pack_softmax(const Segmenting& segments, const Expr& pack, bool logarithm);

/// The second operand's indices as numbers of rows, in a pack over `axes` of the first operand or,
/// unless `to_gather`, of the result. They count along the last of those; the others are their own.
Expr row_indices(const Packing& node, AxisSet axes, bool to_gather);
/// Gives those rows of `table`, which are the result's over `result_axes`, if it can.
bool give_taken(Packing& node, const Expr& table, AxisSet axes, AxisSet result_axes);

/// The positions along the axes before those of a pack. Nothing unless the axes follow each other.
std::optional<std::int64_t> positions_before(const Shape& shape, AxisSet axes);
/// Adds the step that draws a pack's numbers from each member's stream.
View lower_ragged_draws(Lowering& node, const View& streams, const View& offsets,
                        std::int64_t outer);
/// offsets_for() the rows of the result.
Expr result_offsets(const Packing& node);

}  // namespace ebb::detail
