// Activation functions, softmax and dropout.
#include <cmath>

#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

struct Activation {
  std::string_view name;
  int settings;        ///< how many of alpha and beta it takes
  double alpha, beta;  ///< their defaults
  Expr (*apply)(const Expr& x, double alpha, double beta);
};

const Activation& find_activation(std::string_view name) {
  using X = const Expr&;
  static constexpr auto table = std::to_array<Activation>({
      {"Affine", 2, 1, 0, [](X x, double a, double b) { return a * x + b; }},
      {"Celu", 1, 1, 0, [](X x, double a, double) { return a * elu(x / a); }},
      {"Elu", 1, 1, 0, [](X x, double a, double) { return elu(x, a); }},
      {"HardSigmoid", 2, 0.2, 0.5, [](X x, double a, double b) { return clamp(a * x + b, 0, 1); }},
      {"HardSwish", 0, 0, 0,
       [](X x, double, double) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }},
      {"LeakyRelu", 1, 0.01, 0, [](X x, double a, double) { return leaky_relu(x, a); }},
      {"Mish", 0, 0, 0, [](X x, double, double) { return mish(x); }},
      {"Relu", 0, 0, 0, [](X x, double, double) { return relu(x); }},
      {"ScaledTanh", 2, 1, 1, [](X x, double a, double b) { return a * tanh(b * x); }},
      {"Sigmoid", 0, 0, 0, [](X x, double, double) { return sigmoid(x); }},
      {"Softplus", 0, 0, 0, [](X x, double, double) { return softplus(x); }},
      {"Softsign", 0, 0, 0, [](X x, double, double) { return softsign(x); }},
      {"Swish", 1, 1, 0,
       [](X x, double a, double) { return a == 1 ? silu(x) : x * sigmoid(a * x); }},
      {"Tanh", 0, 0, 0, [](X x, double, double) { return tanh(x); }},
      {"ThresholdedRelu", 1, 1, 0, [](X x, double a, double) { return where(x > a, x, 0); }},
  });
  const auto* found = std::ranges::find(table, name, &Activation::name);
  if (found == table.end()) fail("the activation '{}' is not supported", shown(name));
  return *found;
}

void activate(Call& call) {
  const Activation& row = find_activation(call.op());
  call.give_real(
      row.apply(call.real(), call.number("alpha", row.alpha), call.number("beta", row.beta)));
}

void record_selu(Call& call) {
  const bool old = call.opset() < 6;
  call.give(call.number("gamma", old ? 1.0507 : 1.0507009873554805) *
            elu(call.x(), call.number("alpha", old ? 1.6732 : 1.6732632423543772)));
}

Expr chosen_gelu(const Call& call, const Expr& x) {
  return call.choice("approximate", {"none", "tanh"}) == "none" ? gelu(x) : gelu_tanh(x);
}

void record_gated(Call& call) {
  if (call.shape(0) != call.shape(1)) fail("{} cannot gate {}", call.shape(0), call.shape(1));
  const Expr x = widened(call.x());
  const Expr gate =
      call.op() == "GeGLU" ? chosen_gelu(call, x) : activation("Swish", x, call.number("alpha", 1));
  call.give(cast(gate * widened(call.x(1)), call.x().dtype()));
}

void record_prelu(Call& call) {
  const Expr x = call.x();
  Expr slope = call.x(1);
  if (call.opset() < 7 && slope.shape().rank() == 1) {  // One for each channel.
    slope = reshape(slope, with_ones(slope.shape(), x.shape().rank() - 2));
  }
  call.give(where(x < 0, x * slope, x));
}

void record_shrink(Call& call) {
  const Expr x = call.real();
  const double bias = call.number("bias", 0), edge = call.number("lambd", 0.5);
  call.give_real(where(x < -edge, x + bias, where(x > edge, x - bias, 0)));
}

Expr hardmax(Operand x, Axis axis) {
  const Shape shape = Expr(x).shape();
  const Expr winners = argmax(transpose(x, axis, -1), -1);
  return transpose(one_hot(winners, shape[axis], Expr(x).dtype()), axis, -1);
}

/// Before opset 13, these act on all the axes from `axis` on as one.
template <Expr (*Function)(Operand, Axis)>
void along_axis(Call& call) {
  const int axis = call.axis(call.opset() < 13 ? 1 : -1);
  if (call.opset() >= 13) return call.give(Function(call.x(), axis));
  call.give(reshape(Function(flatten(call.x(), axis), axis), call.shape()));
}

void record_dropout(Call& call) {
  const bool acts = call.has_input(2) && call.scalar(2) != 0 && call.recording().graph().training();
  const double ratio = !acts ? 0 : call.has_input(1) ? call.scalar(1) : 0.5;
  if (ratio != 0 && call.has("seed")) fail("a seed is not supported in training mode");
  const Expr factors = dropout(ones_like(call.x()), ratio);
  call.give(ratio == 0 ? call.x() : call.x() * factors);
  call.give(call.opset() < 10 ? factors : factors != 0);
}

}  // namespace

Expr activation(std::string_view name, const Expr& x, std::optional<double> alpha,
                std::optional<double> beta) {
  const Activation& row = find_activation(name);
  return row.apply(x, alpha.value_or(row.alpha), beta.value_or(row.beta));
}

int activation_settings(std::string_view name) { return find_activation(name).settings; }

std::span<const Operator> activation_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"Celu", 1, "alpha", activate},
      {"Dropout", 3, "is_test ratio seed", record_dropout, 1},
      {"Elu", 1, "alpha", activate},
      {"GeGLU", 2, "approximate", record_gated},
      {"Gelu", 1, "approximate", [](Call& c) { c.give(chosen_gelu(c, c.x())); }},
      {"HardSigmoid", 1, "alpha beta", activate},
      {"HardSwish", 1, "", activate},
      {"Hardmax", 1, "axis", along_axis<hardmax>},
      {"LeakyRelu", 1, "alpha", activate},
      {"LogSoftmax", 1, "axis", along_axis<log_softmax>},
      {"Mish", 1, "", activate},
      {"PRelu", 2, "", record_prelu},
      {"Relu", 1, "", activate},
      {"Selu", 1, "alpha gamma", record_selu},
      {"Shrink", 1, "bias lambd", record_shrink},
      {"Sigmoid", 1, "", activate},
      {"Softmax", 1, "axis", along_axis<softmax>},
      {"Softplus", 1, "", activate},
      {"Softsign", 1, "", activate},
      {"SwiGLU", 2, "alpha", record_gated},
      {"Swish", 1, "alpha", activate},
      {"Tanh", 1, "", activate},
      {"ThresholdedRelu", 1, "alpha", activate},
  });
  return table;
}

}  // namespace ebb::detail::onnx
