// RNN, LSTM and GRU: parameters, values and gradients.
#include "tests/nodes/layers/layer_checks.h"
#include "tests/nodes/layers/torch_results.h"

namespace ebb::test {
namespace {

void check_torch_case(const Context& context, const TorchCase& expected, DType dtype) {
  INFO(expected.kind, ", bidirectional: ", expected.options.bidirectional, ", ", to_string(dtype));
  const double tolerance = dtype == DType::f64 ? 1e-8 : 1e-5;
  const Model model(context, {.dtype = dtype});
  const Recurrent layer = make_recurrent(expected.kind, model, 3, 2, expected.options);
  Graph graph(context, {.precision = dtype});
  std::vector<std::vector<Expr>> operands;  // x, h0 and c0
  for (std::size_t k = 0; k < expected.gradients.size(); ++k) {
    const TorchCase::Array& array = expected.gradients[k];
    const bool is_operand = k == model.parameters().size();
    if (is_operand) model.add(array.name, array.shape, init::constant(0));
    const Parameter parameter = model.parameters()[k];
    REQUIRE(parameter.name() == array.name);
    REQUIRE(parameter.shape() == array.shape);
    parameter.set(wave(array.shape.size(), static_cast<double>(k)));
    if (is_operand) operands.push_back(rows_of(graph.parameter(parameter)));
  }
  operands.resize(3);

  const auto [outputs, state] = layer(operands[0], RecurrentState(operands[1], operands[2]));
  std::vector<Expr> results{stack(outputs), stack(state.hidden())}, terms;
  if (!state.memory().empty()) results.push_back(stack(state.memory()));
  REQUIRE(results.size() == expected.results.size());
  for (const Expr& result : results) {
    terms.push_back(weighted_sum(graph, result, -1 - static_cast<double>(terms.size())));
  }
  graph.backward(sum(terms));
  for (std::size_t k = 0; k < results.size(); ++k) {
    INFO(expected.results[k].name);
    CHECK(results[k].shape() == expected.results[k].shape);
    check_close(numbers(results[k]), expected.results[k].values, tolerance);
  }
  for (const TorchCase::Array& array : expected.gradients) {
    INFO(array.name);
    check_close(numbers(model.parameter(array.name).gradient()), array.values, tolerance);
  }
}

/// Uses the outputs and the final state of several sequences of embedded words.
Loss sequences_loss(const Model& model, const Recurrent& layer, const std::vector<int>& lengths) {
  return [=, words = Embedding(model.scope("words"), 7, 3)](Graph& graph) {
    std::vector<Expr> terms;
    for (const int length : lengths) {
      std::vector<Expr> inputs(length);
      for (int t = 0; t < length; ++t) inputs[t] = words(graph, (t * t + length) % 7);
      const auto [outputs, state] = layer(inputs, layer.start(graph));
      for (int t = 0; t < length; t += 2) terms.push_back(weighted_sum(graph, outputs[t], t));
      terms.push_back(weighted_sum(graph, state.output(), length));
      for (const Expr& memory : state.memory()) terms.push_back(weighted_sum(graph, memory));
    }
    return sum(terms);
  };
}

constexpr RecurrentOptions everything{.layers = 2,
                                      .bidirectional = true,
                                      .dropout = 0.2,
                                      .input_dropout = 0.3,
                                      .hidden_dropout = 0.25};

}  // namespace

TEST_ON_DEVICES("recurrent layers have PyTorch's parameters, results and gradients") {
  const Context context = exact_context(device);
  for (const TorchCase& expected : torch_cases) {
    for (const DType dtype : {DType::f32, DType::f64}) check_torch_case(context, expected, dtype);
  }
}

TEST_CASE("a recurrent layer's parameters start uniform within 1 / sqrt(width) of 0") {
  const Model model(exact_context("cpu"));
  const LSTM layer(model, 9, 64, {.layers = 2});
  for (const Parameter& parameter : model.parameters()) {
    const auto [lowest, highest] = std::ranges::minmax(numbers(parameter.value()));
    CHECK((lowest >= -0.125 && lowest < -0.11 && highest > 0.11 && highest <= 0.125));
  }
}

TEST_ON_DEVICES("recurrent layers' gradients match finite differences, dropout included") {
  const Context context = exact_context(device);
  for (const std::string kind : {"tanh", "lstm", "gru"}) {
    INFO(kind);
    const Model model(context);
    const Recurrent layer = make_recurrent(kind, model, 3, 4, everything);
    check_finite_differences(model, sequences_loss(model, layer, {3, 2}));
  }
}

TEST_ON_DEVICES(
    "sequences of different lengths in one graph give the reference executor's results") {
  const Context context = exact_context(device);
  for (const std::string kind : {"tanh", "relu", "lstm", "gru"}) {
    for (const RecurrentOptions& options : {RecurrentOptions{}, everything}) {
      INFO(kind, " with ", std::int64_t{options.layers}, " layers");
      const Model model(context);
      const Recurrent layer = make_recurrent(kind, model, 3, 5, options);
      check_against_reference_executor(context, model,
                                       sequences_loss(model, layer, {4, 1, 0, 9, 4, 6}));
    }
  }
}

TEST_ON_DEVICES("a batch axis gives what each of its samples gives alone") {
  const Context context = exact_context(device);
  const Model model(context);
  const GRU layer(model, 3, 4, {.layers = 2, .bidirectional = true});
  Graph graph(context);
  const Expr batch = wave_input(graph, {5, 2, 3}, 0);
  // One state without the axis serves all samples.
  const RecurrentState initial(wave_inputs(graph, 4, {4}));
  const Expr together = stack(layer(rows_of(batch), initial).outputs, 1);
  std::vector<Expr> alone;
  for (const Expr& sample : rows_of(transpose(batch, 0, 1))) {
    alone.push_back(stack(layer(rows_of(sample), initial).outputs));
  }
  CHECK(together.shape() == Shape{2, 5, 8});
  check_close(numbers(together), numbers(stack(alone)), 1e-6);
}

TEST_CASE("recurrent layers refuse bad sizes, inputs and states, and name the line") {
  const Context context = exact_context("cpu");
  const Model model(context);
  CHECK_REFUSED(LSTM(model, 0, 2), "LSTM:", "inputs", "not 0");
  CHECK_REFUSED(GRU(model, 3, -2), "GRU:", "width", "not -2");
  CHECK_REFUSED(RNN(model, 3, 2, {.layers = 0}), "RNN:", "layers");
  CHECK_REFUSED(RNN(model, 3, 2, {.hidden_dropout = 1.5}), "RNN:", "1.5");
  CHECK_REFUSED(RNN(model, 3, 2, {.dropout = not_a_number}), "RNN:", "nan");
  CHECK(model.parameters().empty());

  const LSTM lstm(model.scope("lstm"), 3, 2);
  const GRU both(model.scope("both"), 3, 2, {.bidirectional = true});
  Graph graph(context), other(context);
  const Expr x = wave_input(graph, {3}, 0), rows = wave_input(graph, {4, 3}, 0);
  const Expr words = graph.input({3}, {1, 2, 3}, {.dtype = DType::i64});
  CHECK_REFUSED(lstm.step(wave_input(graph, {5}, 0)), "LSTM:", "[3] or [batch, 3]", "[5]");
  CHECK_REFUSED(lstm.step(wave_input(graph, {2, 2, 3}, 0)), "LSTM:", "[2, 2, 3]");
  CHECK_REFUSED(lstm.step(words), "LSTM:", "i64");
  CHECK_REFUSED(lstm.step(cast(x, DType::f64)), "LSTM:", "f64", "f32");
  CHECK_REFUSED(lstm({x, rows}), "LSTM:", "[3]", "[4, 3]");
  CHECK_REFUSED(lstm({x, Expr()}), "LSTM:", "empty");
  CHECK_REFUSED(both.step(x), "GRU:", "bidirectional");
  CHECK_REFUSED(lstm({x}, both({x}).state), "LSTM:", "1 hidden and 1 memory", "2 and 0");
  CHECK_REFUSED(lstm.step(x, lstm.step(rows)), "LSTM:", "[2]", "[4, 2]");
  CHECK_REFUSED(lstm.step(x, lstm.start(other)), "LSTM:", "another graph");
  CHECK_REFUSED(RecurrentState().output(), "output:", "start(graph)");
  const RecurrentState stale = lstm.step(x);
  CHECK(numbers(stale.output()).size() == 2);
  graph.clear();
  CHECK_REFUSED(lstm.step(wave_input(graph, {3}, 0), stale), "LSTM:", "stale");
  CHECK_REFUSED(stale.save(), "save:", "stale");
}

}  // namespace ebb::test
