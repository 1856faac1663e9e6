// The shape rule, lowering and broadcast gradient that all elementwise ops share, and masks.
#include "nodes/rules/elementwise_op.h"

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb::detail {

namespace {

/// The type that holds both. There is none for two floating types.
DType common_type(const Inference& node) {
  const DType a = node.inputs.front().dtype, b = node.inputs.back().dtype;
  if (is_floating(a) && is_floating(b)) node.require_one_type();
  if (is_floating(a) || b == DType::boolean) return a;
  if (is_floating(b) || a == DType::boolean) return b;
  return !narrows(a, b) ? b : !narrows(b, a) ? a : DType::i32;
}

/// The op on a 16-bit x and an f32 number, which is never rounded to 16 bits.
Expr in_f32(const Operand& x, const Operand& number, const Binary* op, bool number_first) {
  const Expr wide = widened(x);
  return cast(number_first ? record(*op, {number, wide}) : record(*op, {wide, number}),
              type_of(x).dtype);
}

}  // namespace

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

void infer_keeping_bools(Inference& node) {
  const DType dtype = common_type(node);
  node.give(broadcast_inputs(node), dtype);
}

void infer_arithmetic(Inference& node) {
  infer_keeping_bools(node);
  if (node.outputs[0].dtype == DType::boolean) node.outputs[0].dtype = DType::i64;
}

DType fraction_type(const Operand& x, const char* action) {
  const Recorder* recorder = Tape::of(handle_of(x), action, x.where).recorder();
  return recorder ? recorder->options().precision.value_or(DType::f32) : DType::f32;
}

Expr with_number(const Binary& op, const Operand& x, const Number& number, bool number_first) {
  const DType dtype = type_of(x, op.name).dtype;
  const auto apply = [&](const Operand& a, long double value) {
    const Expr b = scalar_like(a, value, op.name);
    return number_first ? record(op, {{b, a.where}, a}) : record(op, {a, b});
  };
  if (is_low_precision(dtype))
    return composite(op.name, in_f32, x, number.value, &op, number_first);
  if (is_floating(dtype)) return apply(x, number.value);
  const Tape::Site site(x, op.name);
  if (number.whole)
    return apply({dtype == DType::boolean ? cast(x, DType::i64) : Expr(x), x.where}, *number.whole);
  const DType result = fraction_type(x, op.name);
  return cast(apply(cast(x, compute_type(result)), number.value), result);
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
  static constexpr Binary op =
      for_any_type(Binary{"less", [](Scalar x, Scalar y) { return x < y; }});
  return record(op, {a, b});
}

Expr less_equal(Operand a, Operand b) {
  static constexpr Binary op =
      for_any_type(Binary{"less_equal", [](Scalar x, Scalar y) { return x <= y; }});
  return record(op, {a, b});
}

Expr equal(Operand a, Operand b) {
  static constexpr Binary op =
      for_any_type(Binary{"equal", [](Scalar x, Scalar y) { return equal(x, y); }});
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
