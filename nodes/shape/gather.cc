// Taking positions along an axis, and adding them back. Each is the other's gradient.
#include <ebb/gather.h>

#include "framework/graph/recorder.h"
#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

struct TakeSettings {
  std::int64_t axis, shared;  ///< as for take()
  std::int64_t length;        ///< of the axis that the indices point into
  std::int64_t kind;          ///< of Indexing: 0 to gather, 1 to add into zeros, 2 for the greatest
};

Expr take_or_add(const Expr& x, const Expr& indices, const TakeSettings& settings);

void infer_take(Inference& node) {
  const auto s = node.attributes.as<TakeSettings>();
  Shape shape = node.inputs[0].shape;
  shape[static_cast<int>(s.axis)] = s.kind != 0 ? s.length : node.inputs[1].shape[-1];
  node.give(shape);
}

/// Works in the order of memory where it can, so that an image's channels stay last and move
/// together.
void lower_take(Lowering& node) {
  const auto s = node.attributes().as<TakeSettings>();
  const int rank = node.input().shape.rank(), shared = static_cast<int>(s.shared);
  const int fixed = std::max(shared, node.may_loop() ? 1 : 0);
  const Permutation place = inverse(memory_order(node.input()));
  Permutation order = identity_permutation;
  std::ranges::sort(order.begin() + fixed, order.begin() + rank, {},
                    [&](int axis) { return place[axis]; });
  if (!is_dense(permute(node.input(), order))) order = identity_permutation;
  const View given = permute(node.input(), order);
  const int axis = inverse(order)[s.axis];
  // A gather only moves bits, so wide integers pass as the floats of their size, and bytes in
  // fours.
  std::int64_t inner = count_between(given.shape, axis + 1, rank);
  const bool in_fours =
      size_of(given.dtype) == 1 && inner % 4 == 0 && s.kind == 0 && !node.may_loop();
  if (in_fours) inner /= 4;
  const DType bits = size_of(given.dtype) == 8 ? DType::f64 : DType::f32;
  const DType moved = is_floating(given.dtype) ? given.dtype : bits;
  const View x = node.dense(given, size_of(given.dtype) == 1 && !in_fours ? moved : given.dtype);

  const std::int64_t lists = count_between(x.shape, 0, shared), count = node.input(1).shape[-1];
  const std::int64_t sharers = count_between(x.shape, shared, axis);
  const std::int64_t copies = node.may_loop() ? sharers : 1;
  const View indices =
      node.dense(broadcast(node.reshape(node.input(1), {lists, 1, count}), {lists, copies, count}));
  const View y =
      node.allocate(spliced(x.shape, axis, axis + 1, {node.type().shape[s.axis]}), x.dtype);
  const auto kind = static_cast<Indexing::Kind>(s.kind);
  node.call(Indexing{kind, moved, indices.dtype, lists * sharers, s.length, inner, count, false,
                     node.may_loop() ? 1 : sharers},
            {x, indices}, y);
  node.give(permute(y, inverse(order)));
}

void batch_take(Batching& node) {
  auto s = node.attributes().as<TakeSettings>();
  if (!node.is_batched(0) && s.kind == 0)
    return node.give(take_from_shared(node.x(0), static_cast<int>(s.axis), node.x(1),
                                      static_cast<int>(s.shared)));
  const bool one_list = !node.is_batched(1) && s.shared == 0;
  ++s.axis;
  s.shared += one_list ? 0 : 1;
  node.give(take_or_add(node.batched(0), one_list ? node.x(1) : node.batched(1), s));
}

bool pack_take(Packing& node) {
  const auto s = node.attributes().as<TakeSettings>();
  const auto axis = static_cast<int>(s.axis);
  const bool is_by_rows =
      node.has_same_attributes() && !(node.x_axes() & axis_bit(axis)) &&
      (s.shared == 0 ? node.is_shared(1) || (node.is_shared(0) && s.kind == 0)
                     : node.x_axes(0) == node.x_axes(1) && node.x_axes() == node.y_axes());
  if (is_by_rows) return Packing::by_rows(node);
  const AxisSet axes = axes_before(static_cast<int>(s.shared)) | axis_bit(axis);
  if ((node.x_axes() & ~axes) != 0) return false;
  // A pack would hold a shared table once for each member.
  if (s.kind == 0 && node.is_shared(0) && node.x_shape(0).size() > 4 * node.y_shape().size())
    return false;
  if (s.kind == 0) return give_taken(node, node.x_over(0, axes), axes, axes);
  std::int64_t rows = 0;
  for (std::size_t member = 0; member < node.members(); ++member)
    rows += rows_in(node.y_shape(0, member), axes);
  const Expr sums = take_or_add(node.x_over(0, axes), row_indices(node, axes, false),
                                {0, 0, node.routes().capacity(rows), s.kind});
  return node.give_pack(repeat_last_row(node, sums, rows), axes);
}

/// Equal elements share it.
void greatest_rows_gradient(Backward& node) {
  const Expr segments = node.x(1);
  const auto [axis, shared, length, kind] = node.attributes().as<TakeSettings>();
  const TakeSettings back{axis, shared, length, 0}, sums{axis, shared, length, 1};
  const Expr winners = equal(node.x(), take_or_add(node.y(), segments, back));
  const Expr shares =
      node.dy() / at_least(take_or_add(winners, segments, sums), constant_for(winners, 1));
  node.give(0, winners * take_or_add(shares, segments, back));
}

constexpr Op take_op(const char* name, void (*gradient)(Backward&)) {
  return {.name = name,
          .infer = infer_take,
          .gradient = gradient,
          .lower = lower_take,
          .batch = batch_take,
          .pack = pack_take,
          .size_attributes = operand_bit(2)};
}

Expr take_or_add(const Expr& x, const Expr& indices, const TakeSettings& settings) {
  static constexpr auto reverse = [](Backward& b) {
    auto s = b.attributes().as<TakeSettings>();
    s.kind = 1 - s.kind;
    b.give(0, take_or_add(b.dy(), b.x(1), s));
  };
  static constexpr std::array ops{take_op("gather", reverse), take_op("scatter_add", reverse),
                                  take_op("segment_max", greatest_rows_gradient)};
  return record(ops.at(settings.kind), {x, indices}, Attributes::of(settings));
}

std::int64_t checked_list(const Operand& x, int axis, const Operand& indices, const char* action) {
  const Shape& list = check_indices_below(x, indices, type_of(x).shape[axis], action);
  if (list.rank() != 1) fail_at(x.where, "{}: the indices must be a vector, not {}", action, list);
  return list[0];
}

/// Checks the operands of an op on segments, and gives the settings of a scatter.
TakeSettings checked_segments(const Operand& x, const Operand& segments, std::int64_t count,
                              const char* action) {
  floating_type(x, action);
  const Shape& shape = shape_with_axes(x, 1, action);
  if (count < 0) fail_at(x.where, "{}: cannot have {} segments", action, count);
  if (const Shape& list = check_indices_below(x, segments, count, action); list != Shape{shape[0]})
    fail_at(x.where, "{}: the rows of {} need the segments [{}], not {}", action, shape, shape[0],
            list);
  return {0, 0, count, 1};
}

Expr greatest_rows(const Expr& x, const Expr& segments, const TakeSettings& sums) {
  return take_or_add(x, segments, {0, 0, sums.length, 2});
}

}  // namespace

Expr detail::take(const Expr& x, int axis, const Expr& indices, int shared) {
  return take_or_add(x, indices, {axis, shared, type_of(x).shape[axis], 0});
}

Expr detail::put(const Expr& x, int axis, const Expr& indices, std::int64_t length, int shared,
                 Indexing::Kind kind) {
  return take_or_add(x, indices, {axis, shared, length, static_cast<std::int64_t>(kind)});
}

Expr detail::covered_by(const Operand& x, const Shape& indices, int whole, const char* action) {
  const Shape& shape = type_of(x, action).shape;
  Expr part = x;
  for (int axis = 0; axis < std::max(shape.rank(), indices.rank()); ++axis) {
    if (shape.rank() != indices.rank() || (axis != whole && indices[axis] > shape[axis])) {
      fail_at(x.where, "{}: the indices {} need as many axes as {}, and must fit inside it", action,
              indices, shape);
    }
    if (axis != whole && indices[axis] < shape[axis]) part = slice(part, axis, 0, indices[axis]);
  }
  return part;
}

Expr detail::take_from_shared(const Expr& x, int axis, const Expr& indices, int shared) {
  const Shape &shape = type_of(x).shape, &listed = type_of(indices).shape;
  const Expr table = move_axis(x, axis, shared);
  const Shape row = axes_between(type_of(table).shape, shared + 1, shape.rank());
  const std::int64_t lists = count_between(shape, 0, shared);
  Expr places = indices;
  if (lists > 1) {
    const auto length = static_cast<double>(shape[axis]);
    const Expr starts = unsqueeze(cast(positions(x, lists) * length, DType::i64), 1);
    places = shift_indices(reshape(indices, {listed[0], lists, listed[-1]}), starts,
                           constant_for(starts, length));
  }
  const Expr rows = take(reshape(table, joined({lists * shape[axis]}, row)), 0, flatten(places));
  return move_axis(reshape(rows, joined(listed, row)), shared + 1, axis + 1);
}

Expr detail::shift_indices(const Expr& indices, const Expr& starts, const Expr& lengths) {
  static constexpr Op op{
      .name = "gather",
      .infer = [](Inference& node) { node.give(broadcast_inputs(node), DType::i64); },
      .lower =
          [](Lowering& l) {
            l.give(l.program([](const Scalar* x) {
              return select(x[0] < 0, -1, select(x[0] < x[2], x[0] + x[1], -1));
            }));
          }};
  return record(op, {indices, starts, lengths});
}

Expr detail::take_along(const Expr& x, int axis, const Expr& indices) {
  const int last = type_of(x).shape.rank() - 1;
  const Expr y = take(move_axis(x, axis, last), last, move_axis(indices, axis, last), last);
  return move_axis(y, last, axis);
}

Expr gather(Operand x, Axis axis, Operand indices) {
  axis = resolve_axis(x, axis, "gather");
  check_indices_below(x, indices, type_of(x).shape[axis], "gather");
  const auto body = [](Operand a, int along, Operand places) {
    return take_along(covered_by(a, type_of(places).shape, along, "gather"), along, places);
  };
  return composite("gather", body, x, axis, indices);
}

Expr index_select(Operand x, Axis axis, Operand indices) {
  const Tape::Site site(x, "index_select");
  axis = resolve_axis(x, axis, "index_select");
  checked_list(x, axis, indices, "index_select");
  return take(x, axis, indices);
}

Expr index_select(Operand x, Axis axis, std::span<const std::int64_t> indices) {
  const Type type{{indices.size()}, DType::i64, type_of(x, "index_select").device};
  return index_select(x, axis, recorder_of(x, "index_select").input(type, indices, x.where));
}

Expr index_add(Operand x, Axis axis, Operand indices, Operand source) {
  axis = resolve_axis(x, axis, "index_add");
  Shape expected = floating_type(x, "index_add").shape;
  const std::int64_t length =
      std::exchange(expected[axis], checked_list(x, axis, indices, "index_add"));
  if (type_of(source, "index_add").shape != expected) {
    fail_at(x.where, "index_add: the source must be {}, not {}", expected, type_of(source).shape);
  }
  const auto body = [](Operand a, Operand rows, Operand places, const TakeSettings& settings) {
    floating_type(rows, "index_add");
    return a + take_or_add(rows, places, settings);
  };
  return composite("index_add", body, x, source, indices, TakeSettings{axis, 0, length, 1});
}

Expr segment_max(Operand x, Operand segments, Integer count) {
  const auto body = [](Operand a, Operand places, const TakeSettings& sums) {
    const Shape ones = with_ones(type_of(places).shape, type_of(a).shape.rank() - 1);
    const Expr sizes = take_or_add(constant_for(a, 1, ones, DType::f32), places, sums);
    const Expr peaks = where(sizes > 0, greatest_rows(widened(a), places, sums), 0);
    return cast(peaks, type_of(a).dtype);
  };
  return composite("segment_max", body, x, segments,
                   checked_segments(x, segments, count, "segment_max"));
}

Expr segment_softmax(Operand x, Operand segments, Integer count) {
  const auto body = [](Operand a, Operand places, const TakeSettings& sums) {
    const Expr wide = widened(a),
               powers = exp(wide - take(greatest_rows(detach(wide), places, sums), 0, places));
    return cast(powers / take(take_or_add(powers, places, sums), 0, places), type_of(a).dtype);
  };
  return composite("segment_softmax", body, x, segments,
                   checked_segments(x, segments, count, "segment_softmax"));
}

Expr one_hot(Operand indices, Integer classes, DType dtype) {
  if (classes < 1) fail_at(indices.where, "one_hot: needs at least one class, not {}", classes);
  check_indices_below(indices, indices, classes, "one_hot");
  const auto body = [](Operand places, std::int64_t count, DType type) {
    return cast(unsqueeze(places, -1) == positions(places, count, type_of(places).dtype), type);
  };
  return composite("one_hot", body, indices, classes,
                   recorder_of(indices, "one_hot").cast_type(dtype));
}

}  // namespace ebb
