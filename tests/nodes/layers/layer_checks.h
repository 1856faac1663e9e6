// Data and checks that the tests of all layers share.
#pragma once

#include <functional>

#include "tests/framework/training/checks.h"

/// Checks that an error has the strings and names this line. Each use stays on one line, since
/// compilers differ on the line of a longer one.
#define CHECK_REFUSED(action, ...) \
  CHECK_ERROR(action, __VA_ARGS__, ".cc:" + std::to_string(__LINE__) + ")")

namespace ebb::test {

/// Irregular numbers within 0.8 of 0.
inline Numbers wave(std::int64_t count, double phase) {
  Numbers values;
  for (std::int64_t step = 0; step < count; ++step) {
    const auto i = static_cast<double>(step);
    values.push_back(0.8 * std::sin(0.37 * i * i + 1.7 * i + phase));
  }
  return values;
}

inline double relative_error(const Numbers& actual, const Numbers& expected) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

inline Expr wave_input(Graph& graph, const Shape& shape, double phase) {
  return graph.input(shape, wave(shape.size(), phase));
}

inline std::vector<Expr> wave_inputs(Graph& graph, int length, const Shape& shape,
                                     double phase = 0) {
  std::vector<Expr> inputs(length);
  for (int t = 0; t < length; ++t) inputs[t] = wave_input(graph, shape, phase + t);
  return inputs;
}

/// A scalar to which each element matters differently.
inline Expr weighted_sum(Graph& graph, const Expr& x, double phase = 0) {
  return sum(x * wave_input(graph, x.shape(), phase));
}

/// The pieces along the first axis, without it.
inline std::vector<Expr> rows_of(const Expr& x) {
  std::vector<Expr> rows = chunk(x, x.shape()[0]);
  for (Expr& row : rows) row = squeeze(row, 0);
  return rows;
}

/// weight x + bias in float64, for the linear layer in a scope.
inline Numbers affine(const Scope& layer, const Numbers& x) {
  const Numbers weight = numbers(layer.parameter("weight").value());
  Numbers y(weight.size() / x.size());
  if (layer.parameters().size() > 1) y = numbers(layer.parameter("bias").value());
  for (std::size_t i = 0; i < weight.size(); ++i) y[i / x.size()] += weight[i] * x[i % x.size()];
  return y;
}

/// "tanh", "relu", "lstm" or "gru".
inline Recurrent make_recurrent(const std::string& kind, const Scope& scope, int inputs, int width,
                                const RecurrentOptions& options = {}) {
  if (kind == "lstm") return LSTM(scope, inputs, width, options);
  if (kind == "gru") return GRU(scope, inputs, width, options);
  return RNN(scope, inputs, width, options,
             kind == "relu" ? Nonlinearity::relu : Nonlinearity::tanh);
}

using Loss = std::function<Expr(Graph&)>;

inline void check_finite_differences(const Model& model, const Loss& loss) {
  const GradientReport report = check_gradients(model, loss, {.max_elements = 6});
  INFO(report);
  CHECK(report.passed());
}

/// The loss and each gradient, with the same dropout either way.
inline void check_against_reference_executor(const Context& context, const Model& model,
                                             const Loss& loss) {
  const auto results = [&](const Passes& passes) {
    context.device().reseed(5);
    SGD(model).zero_grad();
    Graph graph(context, {.passes = passes});
    const Expr value = loss(graph);
    graph.backward(value);
    std::vector<Numbers> all{numbers(value)};
    for (const Parameter& parameter : model.parameters()) {
      all.push_back(numbers(parameter.gradient()));
    }
    return all;
  };
  const std::vector<Numbers> expected = results(Passes::none()), actual = results({});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO((i == 0 ? std::string("the loss") : model.parameters()[i - 1].name()));
    check_close(actual[i], expected[i], 2e-5);
  }
}

}  // namespace ebb::test
