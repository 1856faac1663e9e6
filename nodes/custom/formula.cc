// Custom elementwise ops: a user's formula becomes scalar instructions, as a built-in one does.
#include "nodes/custom/formula.h"

#include <algorithm>

#include "nodes/custom/custom_definition.h"
#include "nodes/rules/elementwise_op.h"

namespace ebb {
namespace detail {

struct FormulaNode {
  Opcode opcode = Opcode::constant;
  double number = 0;  ///< a constant, or the operand to load
  std::array<std::shared_ptr<const FormulaNode>, 3> arguments = {};
};

namespace {

using FormulaCode = List<ScalarInstruction>;

Real formula_node(Opcode opcode, const Real& a, const Real& b = {}, const Real& c = {}) {
  return PrivateAccess::make<Real>(FormulaNode{opcode, 0, {state_of(a), state_of(b), state_of(c)}});
}

Scalar write_formula(const FormulaCode& code, const Scalar* x) {
  std::vector<Scalar> values;
  for (const ScalarInstruction& step : code) {
    if (step.opcode == Opcode::load) {
      values.push_back(x[static_cast<std::size_t>(step.constant)]);
    } else if (step.opcode == Opcode::constant) {
      values.emplace_back(step.constant);
    } else {
      const auto is_number = [&](std::uint8_t at) { return code[at].opcode == Opcode::constant; };
      const int count = arity(step.opcode);
      const bool only_numbers =
          is_number(step.a) && (count < 2 || is_number(step.b)) && (count < 3 || is_number(step.c));
      // Scalar::apply needs an argument that is no plain number, and this select makes one.
      const Scalar a = only_numbers ? select(0, x[0], values[step.a]) : values[step.a];
      values.push_back(Scalar::apply(step.opcode, a, values[step.b], values[step.c]));
    }
  }
  return values.back();
}

void lower_formula(Lowering& node, const FormulaCode& code) {
  const auto batch = node.attributes().as<CustomBatch>();
  std::vector<View> inputs;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    View& view = inputs.emplace_back(node.input(i));
    const Shape ones = with_ones({}, node.type().shape.rank() - view.shape.rank());
    if (batch.has_rows(i)) view = node.reshape(view, spliced(view.shape, 1, 1, ones));
  }
  node.give(node.program(inputs, [&](const Scalar* x) { return write_formula(code, x); }));
}

}  // namespace

Real formula_input(std::size_t number) {
  return PrivateAccess::make<Real>(FormulaNode{Opcode::load, static_cast<double>(number)});
}

std::uint8_t FormulaCompiler::add(const Real& formula) { return add(*state_of(formula), 0); }

std::uint8_t FormulaCompiler::add(const FormulaNode& node, std::size_t depth) {
  if (const auto known = std::ranges::find(listed_, &node); known != listed_.end()) {
    return static_cast<std::uint8_t>(known - listed_.begin());
  }
  if (depth > most_operations_) fail("{}", refusal_);
  std::array<std::uint8_t, 3> arguments{};
  for (int i = 0; i < arity(node.opcode); ++i)
    arguments.at(i) = add(*node.arguments.at(i), depth + 1);
  code_.push_back({{node.opcode, arguments[0], arguments[1], arguments[2]}, node.number});
  listed_.push_back(&node);
  const auto numbers = std::ranges::count(code_, Opcode::constant, &ScalarInstruction::opcode);
  if (code_.size() > most_operations_ || static_cast<std::size_t>(numbers) > most_numbers_)
    fail("{}", refusal_);
  return static_cast<std::uint8_t>(code_.size() - 1);
}

}  // namespace detail

using namespace detail;

namespace formulas {

Real::Real(double number) : Real(FormulaNode{Opcode::constant, number}) {}
Real::Real(const FormulaNode& node) : node_(std::make_shared<const FormulaNode>(node)) {}

Real operator-(const Real& a) { return formula_node(Opcode::negate, a); }
Real operator+(const Real& a, const Real& b) { return formula_node(Opcode::add, a, b); }
Real operator-(const Real& a, const Real& b) { return formula_node(Opcode::subtract, a, b); }
Real operator*(const Real& a, const Real& b) { return formula_node(Opcode::multiply, a, b); }
Real operator/(const Real& a, const Real& b) { return formula_node(Opcode::divide, a, b); }
Real operator<(const Real& a, const Real& b) { return formula_node(Opcode::less, a, b); }
Real operator<=(const Real& a, const Real& b) { return formula_node(Opcode::less_equal, a, b); }
Real abs(const Real& a) { return formula_node(Opcode::abs, a); }
Real sqrt(const Real& a) { return formula_node(Opcode::sqrt, a); }
Real exp(const Real& a) { return formula_node(Opcode::exp, a); }
Real expm1(const Real& a) { return formula_node(Opcode::expm1, a); }
Real log(const Real& a) { return formula_node(Opcode::log, a); }
Real log1p(const Real& a) { return formula_node(Opcode::log1p, a); }
Real tanh(const Real& a) { return formula_node(Opcode::tanh, a); }
Real sigmoid(const Real& a) { return formula_node(Opcode::sigmoid, a); }
Real erf(const Real& a) { return formula_node(Opcode::erf, a); }
Real sin(const Real& a) { return formula_node(Opcode::sin, a); }
Real cos(const Real& a) { return formula_node(Opcode::cos, a); }
Real pow(const Real& a, const Real& b) { return formula_node(Opcode::pow, a, b); }
Real minimum(const Real& a, const Real& b) { return formula_node(Opcode::minimum, a, b); }
Real maximum(const Real& a, const Real& b) { return formula_node(Opcode::maximum, a, b); }
Real where(const Real& condition, const Real& a, const Real& b) {
  return formula_node(Opcode::select, condition, a, b);
}

}  // namespace formulas

CustomOp elementwise_op(ElementwiseDefinition definition) {
  if (!definition.value || definition.operands < 1 || definition.operands > 4) {
    fail("elementwise_op: \"{}\" needs a formula for its value, and from 1 to 4 operands",
         definition.name);
  }
  std::vector<Real> x;
  x.reserve(static_cast<std::size_t>(definition.operands));
  while (std::ssize(x) < definition.operands) x.push_back(formula_input(x.size()));
  // Half of what a program can hold, so that the formula can still fuse with its neighbours.
  FormulaCompiler compiler(
      64, 24,
      "elementwise_op: a formula may have 64 operations, 24 of them numbers; split it in two ops");
  compiler.add(definition.value(x));
  const FormulaCode& code = compiler.code();
  return PrivateAccess::make<CustomOp>(
      CustomDefinition{.name = std::move(definition.name),
                       .operands = definition.operands,
                       .gradient = std::move(definition.gradient),
                       .infer = infer_elementwise,
                       .lower = [code](Lowering& node) { lower_formula(node, code); },
                       .broadcasts = true,
                       .surrogate = definition.surrogate});
}

}  // namespace ebb
