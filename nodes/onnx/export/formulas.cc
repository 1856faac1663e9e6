// Elementwise ops: ONNX's own operator if it has one, or else a node for each scalar instruction.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "devices/base/fail.h"
#include "nodes/onnx/export/translation.h"

namespace ebb::detail::onnx::exporting {
namespace {

using Spelling = std::pair<std::string_view, const char*>;

const char* spelling_of(std::span<const Spelling> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Spelling::first);
  return found == table.end() ? nullptr : found->second;
}

/// False if ONNX has no one operator for the op.
bool write_named(Step& step) {
  static constexpr auto plain = std::to_array<Spelling>({
      {"acos", "Acos"},
      {"acosh", "Acosh"},
      {"asin", "Asin"},
      {"asinh", "Asinh"},
      {"atan", "Atan"},
      {"atanh", "Atanh"},
      {"ceil", "Ceil"},
      {"cosh", "Cosh"},
      {"gelu", "Gelu"},
      {"reciprocal", "Reciprocal"},
      {"relu", "Relu"},
      {"round", "Round"},
      {"sinh", "Sinh"},
      {"softplus", "Softplus"},
      {"softsign", "Softsign"},
      {"tan", "Tan"},
  });
  static constexpr auto with_alpha =
      std::to_array<Spelling>({{"elu", "Elu"}, {"leaky_relu", "LeakyRelu"}});
  const std::string& name = step.op().name;
  if (!is_floating(step.x[0].dtype)) return false;
  // An attribute holds only a fixed f32.
  const std::optional<double> alpha = step.x.back().uniform;
  if (const char* op = spelling_of(plain, name)) {
    step.give(op, {step.x[0]});
  } else if (name == "gelu_tanh") {
    step.give("Gelu", {step.x[0]}, {{"approximate", "tanh"}});
  } else if ((op = spelling_of(with_alpha, name)) && alpha && step.y[0].dtype == DType::f32) {
    step.give(op, {step.x[0]}, {{"alpha", static_cast<float>(*alpha)}});
  }
  return !step.y[0].name.empty();
}

/// A value is a number of the compute type, or a bool until it is used as a number.
class FormulaWriter {
 public:
  explicit FormulaWriter(Step& step)
      : step_(step),
        file_(step.file),
        dtype_(compute_type(is_floating(step.y[0].dtype) ? step.y[0].dtype : step.x[0].dtype)) {}

  void write() {
    for (const ListedInstruction& instruction : step_.op().formula)
      values_.push_back(value_of(instruction));
    const Term& y = step_.y[0];
    // An operand that the formula ignores may still broadcast.
    const bool only_loads = step_.op().formula.back().opcode == "load";
    const Term result = file_.cast(values_.back(), y.dtype);
    step_.give(only_loads ? file_.expand(result, y.shape) : result);
  }

 private:
  Name number(double value) { return file_.number(value, dtype_); }
  Name add(const char* op, const Names& inputs) { return file_.add(op, inputs); }

  Term value_of(const ListedInstruction& instruction) {
    static constexpr auto arithmetic = std::to_array<Spelling>({
        {"abs", "Abs"},
        {"cos", "Cos"},
        {"erf", "Erf"},
        {"exp", "Exp"},
        {"floor", "Floor"},
        {"log", "Log"},
        {"negate", "Neg"},
        {"sigmoid", "Sigmoid"},
        {"sin", "Sin"},
        {"sqrt", "Sqrt"},
        {"tanh", "Tanh"},
    });
    static constexpr auto of_two = std::to_array<Spelling>({
        {"add", "Add"},
        {"divide", "Div"},
        {"maximum", "Max"},
        {"minimum", "Min"},
        {"multiply", "Mul"},
        {"pow", "Pow"},
        {"subtract", "Sub"},
    });
    static constexpr auto tests = std::to_array<Spelling>(
        {{"equal", "Equal"}, {"less", "Less"}, {"less_equal", "LessOrEqual"}});
    const auto& [opcode, arguments, constant] = instruction;
    if (opcode == "load") return step_.x[std::min<std::size_t>(arguments[0], step_.x.size() - 1)];
    if (opcode == "constant") return {number(constant), dtype_};
    const Name a = file_.cast(values_[arguments[0]], dtype_);
    const Name b = file_.cast(values_[arguments[1]], dtype_);
    if (const char* op = spelling_of(tests, opcode)) return {add(op, {a, b}), DType::boolean};
    if (const char* op = spelling_of(arithmetic, opcode)) return {add(op, {a}), dtype_};
    if (const char* op = spelling_of(of_two, opcode)) return {add(op, {a, b}), dtype_};
    if (opcode == "select") {
      return {add("Where", {file_.cast(values_[arguments[0]], DType::boolean), b,
                            file_.cast(values_[arguments[2]], dtype_)}),
              dtype_};
    }
    if (opcode == "fmod") return {file_.add("Mod", {a, b}, {{"fmod", 1}}), dtype_};
    if (opcode == "expm1") return {exp_less_one(a), dtype_};
    if (opcode == "log1p") return {log_of_one_more(a), dtype_};
    if (opcode == "atan2") return {angle(a, b), dtype_};
    fail("ONNX has no operator for {}", opcode);
  }

  // ONNX lacks these. The first two keep their digits near 0.
  Name exp_less_one(const Name& x) {
    return add("Mul", {add("Tanh", {add("Mul", {x, number(0.5)})}),
                       add("Add", {add("Exp", {x}), number(1)})});
  }

  Name log_of_one_more(const Name& x) {
    const Name sum = add("Add", {x, number(1)}), logarithm = add("Log", {sum});
    // What rounding the sum has added to it, and so to its logarithm.
    const Name error = add("Div", {add("Sub", {add("Sub", {sum, number(1)}), x}), sum});
    return add("Where", {add("Less", {add("Abs", {x}), number(0.5)}),
                         add("Sub", {logarithm, error}), logarithm});
  }

  Name angle(const Name& y, const Name& x) {
    // The reciprocal tells -0 from 0.
    const auto is_negative = [&](const Name& a) {
      return add("Less", {add("Add", {a, add("Reciprocal", {a})}), number(0)});
    };
    const Name slope =
        add("Where", {add("Equal", {add("Abs", {y}), add("Abs", {x})}),
                      add("Mul", {add("Sign", {y}), add("Sign", {x})}), add("Div", {y, x})});
    const Name half_turn =
        add("Where", {is_negative(y), number(-std::numbers::pi), number(std::numbers::pi)});
    return add("Add", {add("Atan", {slope}), add("Where", {is_negative(x), half_turn, number(0)})});
  }

  Step& step_;
  Builder& file_;
  DType dtype_;
  std::vector<Term> values_;
};

}  // namespace

void write_formula(Step& step) {
  if (!write_named(step)) FormulaWriter(step).write();
}

}  // namespace ebb::detail::onnx::exporting
