// Segments of packs, and broadcasting between packs.
#include "nodes/rules/ragged.h"

#include <ebb/functions.h>

#include <numeric>

#include "nodes/rules/composing.h"

namespace ebb::detail {
namespace {

using Kind = Segments::Kind;

struct SegmentSettings {
  std::int64_t kind, rows;  ///< of the long side
  std::int64_t rows_last;   ///< whether a spread has its rows innermost in memory
};

Expr segments(Kind kind, const Expr& x, const Expr& offsets, SegmentSettings settings);

void infer_segments(Inference& node) {
  const auto s = node.attributes.as<SegmentSettings>();
  Shape shape = node.inputs[0].shape;
  shape[0] = static_cast<Kind>(s.kind) == Kind::spread ? s.rows : node.inputs[1].shape[0] - 1;
  node.give(shape);
}

void lower_segments(Lowering& node) {
  const auto s = node.attributes().as<SegmentSettings>();
  const auto kind = static_cast<Kind>(s.kind);
  const Shape& shape = node.type().shape;
  const std::int64_t width = shape.size() / shape[0];
  const View given = node.reshape(node.input(), {node.input().shape[0], width});
  const bool rows_last = kind == Kind::spread ? s.rows_last != 0 : given.stride(0) == 1;
  const auto turned = [&](const View& view) { return rows_last ? swap_axes(view, 0, 1) : view; };
  // A spread only moves bits, so integers pass as floats.
  const DType dtype = is_floating(given.dtype) ? given.dtype : DType::f64;
  const View x = node.dense(turned(given), size_of(given.dtype) == 8 ? given.dtype : dtype);
  const View y = node.allocate(turned({.shape = {shape[0], width}}).shape, x.dtype);
  node.call(Segments{kind, dtype, rows_last ? width : 1, s.rows, rows_last ? 1 : width,
                     node.input(1).shape[0] - 1},
            {x, node.input(1)}, y);
  node.give(node.reshape(turned(y), shape));
}

void segments_gradient(Backward& node) {
  const auto s = node.attributes().as<SegmentSettings>();
  const auto run = [&](Kind kind, const Expr& x) { return segments(kind, x, node.x(1), s); };
  const auto kind = static_cast<Kind>(s.kind);
  if (kind != Kind::max)
    return node.give(0, run(kind == Kind::sum ? Kind::spread : Kind::sum, node.dy()));
  const Expr winners = equal(node.x(), run(Kind::spread, node.y()));
  node.give(0, winners * run(Kind::spread, node.dy() / run(Kind::sum, winners)));
}

Expr segments(Kind kind, const Expr& x, const Expr& offsets, SegmentSettings settings) {
  static constexpr Op op{"segments", infer_segments, segments_gradient, lower_segments};
  settings.kind = static_cast<std::int64_t>(kind);
  return record(op, {x, offsets}, Attributes::of(settings));
}

/// The rows of a member's own matrix lie together, as a product of them needs it.
bool has_rows_last(AxisSet axes, int rank) {
  return !std::has_single_bit(axes) && (axes >> (rank - 1)) != 0;
}

Expr spread_rows(const Packing& node, const Expr& x, std::span<const std::int64_t> lengths,
                 bool rows_last) {
  // The last segment goes on through the padding.
  List<std::int64_t> offsets = offsets_for(node, lengths);
  const std::int64_t real = offsets.back(), rows = node.routes().capacity(real);
  std::fill(offsets.begin() + std::ssize(lengths), offsets.end(), rows);
  const Expr all =
      segments(Kind::spread, x, node.numbers(std::move(offsets)), {0, rows, rows_last});
  return mute_padding(node.routes(), all, real);
}

Expr take_pack_rows(const Packing& node, const Expr& x, List<std::int64_t> rows) {
  const std::int64_t real = std::ssize(rows);
  return mute_padding(node.routes(), take(x, 0, node.numbers_by_row(std::move(rows))), real);
}

/// row_indices(). Padding repeats the last index, or else is out of range.
Expr shifted_rows(const Packing& node, AxisSet axes, bool to_gather, bool repeats) {
  const auto all = axes_before(node.x_shape(1).rank());
  const int axis = std::bit_width(axes) - 1;
  List<std::int64_t> starts, lengths;
  std::int64_t first = 0;
  for (std::size_t member = 0; member < node.members(); ++member) {
    const Shape& table = to_gather ? node.x_shape(0, member) : node.y_shape(0, member);
    const std::int64_t lists = rows_in(table, axes & ~axis_bit(axis)),
                       count = node.x_shape(1, member).size() / lists;
    for (std::int64_t list = 0; list < lists; ++list, first += table[axis])
      starts.insert(starts.end(), count, first);
    lengths.resize(starts.size(), table[axis]);
  }
  lengths.resize(node.routes().capacity(std::ssize(lengths)), repeats ? lengths.back() : 0);
  return shift_indices(flatten(node.x_over(1, all)), node.numbers_by_row(std::move(starts)),
                       node.numbers(std::move(lengths)));
}

/// Operands: rows that were taken from a table, that table, and where their gradients go in it.
constexpr Op taken_rows_op{
    .name = "gather",
    .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
    .gradient = [](Backward& b) { b.give(1, put(b.dy(), 0, b.x(2), b.x_type(1).shape[0])); },
    .lower = [](Lowering& node) { node.give(node.input()); }};

List<int> listed(AxisSet axes) {
  List<int> list;
  for (; axes != 0; axes &= axes - 1) list.push_back(std::countr_zero(axes));
  return list;
}

}  // namespace

List<std::int64_t> offsets_for(const Packing& node, std::span<const std::int64_t> lengths) {
  List<std::int64_t> offsets(static_cast<std::size_t>(node.routes().capacity(std::ssize(lengths))) +
                             1);
  const auto end = std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  std::fill(end, offsets.end(), end[-1]);
  return offsets;
}

Expr repeat_last_row(const Packing& node, const Expr& pack, std::int64_t rows) {
  const Shape& shape = type_of(pack).shape;
  if (shape[0] == rows) return pack;
  const Expr last = node.numbers({rows - 1});
  const DType exact = shape[0] > 1 << 24 ? DType::f64 : DType::f32;
  const Expr is_real =
      along_axis(positions(pack, shape[0], exact) <= cast(last, exact), 0, shape.rank());
  return where(is_real, pack, take(detach(pack), 0, last));
}

std::optional<BatchValue> broadcast_rows(const Packing& node, std::size_t i) {
  if (node.is_shared(i)) return BatchValue{handle_of(node.x(i)).index};
  const int rank = node.y_shape().rank(), added = rank - node.x_shape(i).rank();
  const AxisSet all = node.y_axes(), own = node.x_axes(i) << added;
  if ((own & ~all) != 0) return {};
  for (std::size_t member = 0; own != 0 && member < node.members(); ++member) {
    if (rows_in(node.x_shape(i, member), node.x_axes(i)) != rows_in(node.y_shape(0, member), own))
      return {};
  }
  const Expr x = node.x(i);
  if (own == all) return BatchValue{handle_of(x).index, true};
  List<std::int64_t> words;
  const List<int> order = listed(all);
  const bool leads = come_after(all & ~own, own);
  for (std::int64_t member = 0, first = 0; std::cmp_less(member, node.members()); ++member) {
    const Shape& shape = node.y_shape(0, member);
    if (leads) words.insert(words.end(), rows_in(shape, own), rows_in(shape, all & ~own));
    if (!leads)
      for_each_row(
          shape, own, order, [&](std::int64_t row) { words.push_back(row); }, first);
    first += rows_in(shape, own);
  }
  const Expr rows = leads ? spread_rows(node, x, words, has_rows_last(all, rank))
                          : take_pack_rows(node, x, std::move(words));
  return BatchValue{handle_of(rows).index, true};
}

bool pack_broadcasting(Packing& node) {
  List<BatchValue> operands;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    const std::optional<BatchValue> operand = broadcast_rows(node, i);
    if (!operand) return false;
    operands.push_back(*operand);
  }
  return node.give_by_rows(operands, node.attributes());
}

bool pack_across_axis(Packing& node) {
  return !(node.x_axes() & axis_bit(static_cast<int>(node.attributes()[0]))) &&
         Packing::by_rows(node);
}

Segmenting::Segmenting(const Packing& node, AxisSet along)
    : node_(node), axes_(node.x_axes()), along_(along) {
  for (std::size_t member = 0; member < node.members(); ++member) {
    const Shape& shape = node.x_shape(0, member);
    lengths_.insert(lengths_.end(), rows_in(shape, axes_ & ~along), rows_in(shape, along));
  }
}

bool Segmenting::is_worthwhile() const { return std::ranges::max(lengths_) <= 1 << 14; }

Expr Segmenting::reordered(const Expr& pack, bool back) const {
  if (come_after(along_, axes_ & ~along_)) return pack;
  List<int> order = listed(axes_ & ~along_);
  std::ranges::copy(listed(along_), std::back_inserter(order));
  List<std::int64_t> rows;
  for (std::size_t member = 0; member < node_.members(); ++member)
    for_each_row(
        node_.x_shape(0, member), axes_, order, [&](std::int64_t row) { rows.push_back(row); },
        std::ssize(rows));
  List<std::int64_t> inverse(back ? rows.size() : 0);
  for (std::size_t i = 0; i < inverse.size(); ++i) inverse[rows[i]] = static_cast<std::int64_t>(i);
  return take_pack_rows(node_, pack, std::move(back ? inverse : rows));
}

Expr Segmenting::reduce(Kind kind, const Expr& rows) const {
  const SegmentSettings settings{0, type_of(rows).shape[0],
                                 has_rows_last(axes_, node_.x_shape().rank())};
  return repeat_last_row(
      node_, segments(kind, rows, node_.numbers(offsets_for(node_, lengths_)), settings),
      std::ssize(lengths_));
}

Expr Segmenting::spread(const Expr& by_segment) const {
  return spread_rows(node_, by_segment, lengths_, has_rows_last(axes_, node_.x_shape().rank()));
}

Expr Segmenting::positions() const {
  List<std::int64_t> words;
  for (const std::int64_t length : lengths_) {
    for (std::int64_t i = 0; i < length; ++i)
      words.push_back(std::bit_cast<std::int64_t>(static_cast<double>(i)));
  }
  return node_.numbers_by_row(std::move(words), DType::f64);
}

Expr pack_softmax(const Segmenting& segments, const Expr& pack, bool logarithm) {
  const Expr x = segments.together(widened(pack));
  const Expr shifted = x - segments.spread(segments.max(detach(x))), powers = exp(shifted);
  const Expr total = segments.sum(powers);
  return segments.back(logarithm ? shifted - segments.spread(log(total))
                                 : powers / segments.spread(total));
}

Expr row_indices(const Packing& node, AxisSet axes, bool to_gather) {
  return shifted_rows(node, axes, to_gather, to_gather);
}

bool give_taken(Packing& node, const Expr& table, AxisSet axes, AxisSet result_axes) {
  if (!node.can_give_over(result_axes)) return false;
  const bool is_exposed =
      node.routes().fineness > 0 && needs_gradient(node.tape(), handle_of(table).index);
  Expr rows = take(is_exposed ? detach(table) : table, 0, row_indices(node, axes, true));
  // The gradient's own indices leave the padding out, which spares a pass to mask it.
  if (is_exposed)
    rows = record(taken_rows_op, {rows, table, shifted_rows(node, axes, true, false)});
  const Shape row = row_shape(node.y_shape(), result_axes);
  const Expr all = reshape(rows, with_rows(type_of(rows).shape[0], row));
  return node.give_pack(all, result_axes);
}

std::optional<std::int64_t> positions_before(const Shape& shape, AxisSet axes) {
  const AxisSet before = axes_before(std::countr_zero(axes));
  if (axes == 0 || rows_in(shape, axes_before(std::bit_width(axes)) & ~axes & ~before) > 1)
    return {};
  return rows_in(shape, before);
}

Expr result_offsets(const Packing& node) {
  List<std::int64_t> lengths;
  for (std::size_t member = 0; member < node.members(); ++member)
    lengths.push_back(rows_in(node.y_shape(0, member), node.y_axes()));
  return node.numbers(offsets_for(node, lengths));
}

View lower_ragged_draws(Lowering& node, const View& streams, const View& offsets,
                        std::int64_t outer) {
  const Shape& shape = node.type().shape;
  const View draws = node.allocate({outer, shape[0], shape.size() / shape[0] / outer}, DType::f32);
  node.call(Segments{Kind::draw, DType::f32, outer, shape[0], draws.shape[2], streams.shape[0]},
            {node.dense(streams), offsets}, draws);
  return node.reshape(swap_axes(draws, 0, 1), shape);
}

}  // namespace ebb::detail
