// Elementwise ops, each given by one formula for all devices and a gradient written with ops.
#pragma once

#include "nodes/rules/ragged.h"

namespace ebb::detail {

/// The shape to which all the operands broadcast.
Shape broadcast_inputs(const Inference& node);
void infer_elementwise(Inference& node);

/// An op of one operand. `gradient` gives that of x, from x, the result y and its gradient dy.
struct Unary : Op {
  using Value = Scalar (*)(Scalar x);
  using Gradient = Expr (*)(const Expr& x, const Expr& y, const Expr& dy);

  // Null is told by type, since under UBSan g++ cannot compare function pointers at compile time.
  template <class Rule>
  constexpr Unary(const char* op_name, Value formula, Rule rule, unsigned op_traits = 0)
      : Op{.name = op_name,
           .infer = infer_elementwise,
           .gradient = std::is_null_pointer_v<Rule> ? nullptr : differentiate,
           .lower = lower_unary,
           .batch = Batching::same_op,
           .traits = op_traits,
           .pack = Packing::by_rows},
        value(formula),
        of_x(rule) {}

  Value value;
  Gradient of_x;

 private:
  static void differentiate(Backward& node);
  static void lower_unary(Lowering& node);
};

/// An op of two operands that broadcast. A gradient that is null or left out is zero. Gradients
/// have the result's shape; summing them over broadcast axes is done here.
struct Binary : Op {
  using Value = Scalar (*)(Scalar a, Scalar b);
  using Gradient = Expr (*)(const Expr& a, const Expr& b, const Expr& y, const Expr& dy);

  template <class RuleA = std::nullptr_t, class RuleB = std::nullptr_t>
  constexpr Binary(const char* op_name, Value formula, RuleA rule_a = {}, RuleB rule_b = {},
                   unsigned op_traits = 0)
      : Op{.name = op_name,
           .infer = infer_elementwise,
           .gradient = differentiate,
           .lower = lower_binary,
           .batch = batch_binary,
           .no_gradient = (std::is_null_pointer_v<RuleA> ? 1U : 0U) |
                          (std::is_null_pointer_v<RuleB> ? 2U : 0U),
           .traits = op_traits,
           .pack = pack_broadcasting},
        value(formula),
        of_operand{rule_a, rule_b} {}

  Value value;
  std::array<Gradient, 2> of_operand;

 private:
  static void differentiate(Backward& node);
  static void lower_binary(Lowering& node);
  static void batch_binary(Batching& node);
};

/// Shape rules for operands of any types, whose formula holds only opcodes that take integers. Two
/// bools give an i64 in the first, and a bool in the second.
void infer_arithmetic(Inference& node);
void infer_keeping_bools(Inference& node);

template <class Elementwise>
constexpr Elementwise for_any_type(Elementwise op, void (*infer)(Inference&) = infer_arithmetic) {
  op.infer = infer;
  return op;
}

/// The op on an expression and a number.
Expr with_number(const Binary& op, const Operand& x, const Number& number,
                 bool number_first = false);

/// What integers become where a result has fractions: f32, or the graph's precision.
DType fraction_type(const Operand& x, const char* action);

/// 1 or 0, in a formula.
inline Scalar is_finite(Scalar x) { return equal(x - x, 0); }  // NOLINT(misc-redundant-expression)

/// 16-bit floats as f32, for counts, sums and numbers that they would overflow or round. Other
/// types stay as they are.
Expr widened(Operand x);

// For gradient rules. Masks hold 1 or 0 in their operands' type, and pass no gradient.
Expr less(Operand a, Operand b);
Expr less_equal(Operand a, Operand b);
Expr equal(Operand a, Operand b);
/// 0 where the mask is 1, even if x is not finite there; elsewhere x.
Expr unless(Operand mask, Operand x);
/// weight * x, but 0 where the weight is 0, even if x is not finite there. So is its gradient.
Expr weigh(Operand weight, Operand x);
/// The greatest elements along the axes, which are kept, or 0 in place of one that is not finite.
/// It passes no gradient: it is for shifting logarithms where any shift gives the same result.
Expr finite_peak(Operand x, const Axes& axes);
/// A shortcut for the gradient of max pooling, whose result is elements `chosen` from x. If x is a
/// relu, gives its operand, and dy with the relu's gradient applied to just those few elements.
std::optional<std::pair<NodeId, Expr>> through_relu(const Expr& x, const Expr& chosen,
                                                    const Expr& dy);

}  // namespace ebb::detail
