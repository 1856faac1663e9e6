// Ops that show the same elements in another shape or order. They lower to views, not to copies.
#include <algorithm>

#include "nodes/rules/composing.h"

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

Expr reorder(const Operand& x, const Permutation& order) {
  static constexpr Op op{
      .name = "permute",
      .infer =
          [](Inference& node) {
            const Shape& from = node.inputs[0].shape;
            node.give(permute(View{.shape = from}, node.attributes.as<Permutation>()).shape);
          },
      .gradient =
          [](Backward& b) {
            b.give(0, reorder(b.dy(), inverse(b.attributes().as<Permutation>())));
          },
      .lower = [](Lowering& l) { l.give(permute(l.input(), l.attributes().as<Permutation>())); },
      .batch =
          [](Batching& b) {
            const auto each = b.attributes().as<Permutation>();
            Permutation shifted{};
            std::transform(each.begin(), each.end() - 1, shifted.begin() + 1,
                           [](int axis) { return axis + 1; });
            b.give(reorder(b.x(), shifted));
          },
      .traits = Op::keeps_elements | Op::is_view};
  return record(op, {x}, Attributes::of(order));
}

}  // namespace

Expr reshape(Operand x, const Shape& shape) {
  static constexpr Op op{
      .name = "reshape",
      .infer = infer_reshape,
      .gradient = [](Backward& b) { b.give(0, reshape(b.dy(), b.x_type().shape)); },
      .lower = [](Lowering& l) { l.give(l.reshape(l.input(), l.type().shape)); },
      .batch = [](Batching& b) { b.give(reshape(b.x(), with_rows(b.rows(), b.y_shape()))); },
      .traits = Op::keeps_elements | Op::is_view};
  if (type_of(x, op.name).shape == shape) return x;
  return record(op, {x}, attributes_of(shape));
}

Expr flatten(Operand x, int first) {
  const Shape& shape = type_of(x, "flatten").shape;
  if (first != 0) first = resolve_axis(x, first, "flatten");
  const int rank = shape.rank();
  return reshape(x, spliced(shape, first, rank, {count_between(shape, first, rank)}));
}

Expr unsqueeze(Operand x, int axis) {
  axis = resolve_axis(x, axis, "unsqueeze", 1);
  return reshape(x, spliced(type_of(x).shape, axis, axis, {1}));
}

Expr squeeze(Operand x, int axis) {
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
          }};
  if (type_of(x, op.name).shape == shape) return x;
  return record(op, {x}, attributes_of(shape));
}

Expr transpose(Operand x, int a, int b) {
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
