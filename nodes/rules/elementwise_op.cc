// The shape rule, lowering and broadcast gradient that all elementwise ops share, and masks.
#include "nodes/rules/elementwise_op.h"

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb::detail {

Shape broadcast_inputs(const Inference& node) {
  Shape shape;
  for (const Type& input : node.inputs) {
    const std::optional<Shape> both = broadcast_shapes(shape, input.shape);
    if (!both) {
      fail("cannot broadcast {} with {}: from the end, sizes must be equal or 1", shape,
           input.shape);
    }
    shape = *both;
  }
  return shape;
}

void infer_elementwise(Inference& node) {
  node.require_floating();
  node.give(broadcast_inputs(node));
}

void Unary::differentiate(Backward& node) {
  node.give(0, static_cast<const Unary&>(node.op()).of_x(node.x(), node.y(), node.dy()));
}

void Unary::lower_unary(Lowering& node) {
  const Value value = static_cast<const Unary&>(node.op()).value;
  node.give(node.program([&](const Scalar* x) { return value(x[0]); }));
}

void Binary::differentiate(Backward& node) {
  for (std::size_t i = 0; i < 2; ++i) {
    const Gradient rule = static_cast<const Binary&>(node.op()).of_operand[i];
    if (!rule || !node.wants(i)) continue;
    node.give(i, sum_to(rule(node.x(0), node.x(1), node.y(), node.dy()), node.x_type(i).shape));
  }
}

void Binary::lower_binary(Lowering& node) {
  const Value value = static_cast<const Binary&>(node.op()).value;
  node.give(node.program([&](const Scalar* x) { return value(x[0], x[1]); }));
}

void Binary::batch_binary(Batching& node) {
  node.give(record(node.op(), {broadcasting_operand(node, 0), broadcasting_operand(node, 1)}));
}

Expr widened(Operand x) {
  const DType dtype = type_of(x).dtype;
  return is_floating(dtype) ? cast(x, compute_type(dtype)) : Expr(x);
}

Expr less(Operand a, Operand b) {
  static constexpr Binary op{"less", [](Scalar x, Scalar y) { return x < y; }};
  return record(op, {a, b});
}

Expr less_equal(Operand a, Operand b) {
  static constexpr Binary op{"less_equal", [](Scalar x, Scalar y) { return x <= y; }};
  return record(op, {a, b});
}

Expr equal(Operand a, Operand b) {
  static constexpr Binary op{"equal", [](Scalar x, Scalar y) { return equal(x, y); }};
  return record(op, {a, b});
}

Expr unless(Operand mask, Operand x) {
  static constexpr Binary op{"unless", [](Scalar m, Scalar value) { return select(m, 0, value); },
                             nullptr,
                             [](auto& m, auto&, auto&, auto& dy) -> Expr { return unless(m, dy); }};
  return record(op, {mask, x});
}

Expr weigh(Operand weight, Operand x) {
  static constexpr Binary counted{
      "multiply", [](Scalar w, Scalar a) { return select(w, a, select(is_finite(a), a, 0)); },
      nullptr, [](auto&, auto&, auto&, auto& dy) -> Expr { return dy; }};
  static constexpr Binary op{"multiply", [](Scalar w, Scalar a) { return select(w, w * a, 0); },
                             [](auto& w, auto& a, auto&, auto& dy) -> Expr {
                               return weigh(dy, record(counted, {w, a}));
                             },
                             [](auto& w, auto&, auto&, auto& dy) -> Expr { return weigh(dy, w); }};
  return record(op, {weight, x});
}

}  // namespace ebb::detail
