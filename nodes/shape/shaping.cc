// Ops that show the same elements in another shape or order. They lower to views, not to copies.
#include <algorithm>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

Attributes attributes_of(const Shape& shape) { return std::span(shape.begin(), shape.end()); }

Shape shape_in(const Attributes& attributes) {
  Shape shape;
  for (std::size_t i = 0; i < attributes.size(); ++i) shape.push_back(attributes[i]);
  return shape;
}

void infer_reshape(Inference& node) {
  const Shape &from = node.inputs[0].shape, asked = shape_in(node.attributes);
  Shape shape = asked;
  const auto open = static_cast<int>(std::ranges::find(asked, -1) - asked.begin());
  if (open < asked.rank()) {
    if (std::ranges::count(asked, -1) > 1) fail("only one size of {} can be -1", asked);
    shape[open] = 1;
    if (shape.size() == 0) fail("the -1 in {} could be any size", asked);
    shape[open] = from.size() / shape.size();
  }
  if (shape.size() != from.size()) {
    fail("cannot give the {} elements of {} the shape {}", from.size(), from, asked);
  }
  node.give(shape);
}

void infer_broadcast(Inference& node) {
  const Shape &from = node.inputs[0].shape, shape = shape_in(node.attributes);
  if (broadcast_shapes(from, shape) != shape) {
    fail("cannot broadcast {} to {}: from the end, its sizes must be the same or 1", from, shape);
  }
  node.give(shape);
}

/// The sizes of the runs of axes that are, in turn, not among `axes` and among them.
List<std::int64_t> runs_of(const Shape& shape, AxisSet axes) {
  List<std::int64_t> runs{1};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool differs = (axes & axis_bit(axis)) != 0;
    if (!differs && shape[axis] == 1) continue;
    if (differs != (runs.size() % 2 == 0)) runs.push_back(1);
    runs.back() *= shape[axis];
  }
  return runs;
}

/// It leaves the rows as they are, or else needs them to lie in order on both sides.
bool pack_reshape(Packing& node) {
  const AxisSet from = node.x_axes(), to = node.y_axes();
  if (from == 0 || to == 0) return false;
  // With one axis on each side, what holds for one member holds for all.
  const std::size_t checked =
      std::has_single_bit(from) && std::has_single_bit(to) ? 1 : node.members();
  bool keeps_rows = true;
  for (std::size_t member = 0; member < checked; ++member)
    keeps_rows &= runs_of(node.x_shape(0, member), from) == runs_of(node.y_shape(0, member), to);
  if (keeps_rows) {
    const Expr x = node.x();
    return node.give(reshape(x, with_rows(type_of(x).shape[0], row_shape(node.y_shape(), to))));
  }
  const Shape row = row_shape(node.y_shape(), to);
  if (!lies_in_order(node.x_shape(), from) || !lies_in_order(node.y_shape(), to) ||
      row_shape(node.x_shape(), from).size() % row.size() != 0) {
    return false;
  }
  const RowRun all{
      Place{Link::Kind::node, to, handle_of(reshape(node.x(), joined({-1}, row))).index, 0},
      node.y_rows()};
  return node.give_rows({&all, 1}, to);
}

bool pack_broadcast(Packing& node) {
  const std::optional<BatchValue> x = broadcast_rows(node, 0);
  if (!x) return false;
  const Expr rows = node.tape().expr(x->node);
  const Expr all = broadcast_to(x->batched ? align_rows(rows, node.y_shape().rank()) : rows,
                                node.y_pack_shape());
  return node.give(x->batched ? all : mute_padding(node.routes(), all, node.y_rows()));
}

}  // namespace

Expr reshape(Operand x, const Shape& shape) {
  static constexpr Op op{
      .name = "reshape",
      .infer = infer_reshape,
      .gradient = [](Backward& b) { b.give(0, reshape(b.dy(), b.x_type().shape)); },
      .lower = [](Lowering& l) { l.give(l.reshape(l.input(), l.type().shape)); },
      .batch = [](Batching& b) { b.give(reshape(b.x(), with_rows(b.rows(), b.y_shape()))); },
      .traits = Op::keeps_elements | Op::is_view,
      .pack = pack_reshape,
      .size_attributes = ~std::uint64_t{0}};
  if (type_of(x, op.name).shape == shape) return x;
  return record(op, {x}, attributes_of(shape));
}

Expr flatten(Operand x, Axis first) {
  const Shape& shape = type_of(x, "flatten").shape;
  if (first != 0) first = resolve_axis(x, first, "flatten");
  const int rank = shape.rank();
  return reshape(x, spliced(shape, first, rank, {count_between(shape, first, rank)}));
}

Expr unsqueeze(Operand x, Axis axis) {
  axis = resolve_axis(x, axis, "unsqueeze", 1);
  return reshape(x, spliced(type_of(x).shape, axis, axis, {1}));
}

Expr squeeze(Operand x, Axis axis) {
  axis = resolve_axis(x, axis, "squeeze");
  const Shape& shape = type_of(x).shape;
  if (shape[axis] != 1)
    fail_at(x.where, "squeeze: the axis {} of {} is not of size 1", axis, shape);
  return reshape(x, spliced(shape, axis, axis + 1));
}

Expr broadcast_to(Operand x, const Shape& shape) {
  static constexpr Op op{
      .name = "broadcast_to",
      .infer = infer_broadcast,
      .gradient = [](Backward& b) { b.give(0, sum_to(b.dy(), b.x_type().shape)); },
      .lower = [](Lowering& l) { l.give(broadcast(l.input(), l.type().shape)); },
      .batch =
          [](Batching& b) {
            b.give(broadcast_to(align_rows(b.x(), b.y_shape().rank()),
                                with_rows(b.rows(), b.y_shape())));
          },
      .pack = pack_broadcast,
      .size_attributes = ~std::uint64_t{0}};
  if (type_of(x, op.name).shape == shape) return x;
  return record(op, {x}, attributes_of(shape));
}

Expr transpose(Operand x, Axis a, Axis b) {
  Permutation order = identity_permutation;
  std::swap(order[static_cast<std::size_t>(resolve_axis(x, a, "transpose"))],
            order[static_cast<std::size_t>(resolve_axis(x, b, "transpose"))]);
  return reorder(x, order);
}

Expr permute(Operand x, const Axes& order) {
  const Shape& shape = type_of(x, "permute").shape;
  if (axis_mask(x, order, "permute") != (1 << shape.rank()) - 1) {
    fail_at(x.where, "permute: the order must list all {} axes of {}", shape.rank(), shape);
  }
  Permutation resolved = identity_permutation;
  std::ranges::transform(order, resolved.begin(),
                         [&](std::int64_t axis) { return resolve_axis(x, axis, "permute"); });
  return reorder(x, resolved);
}

}  // namespace ebb
