// Dropout in recurrent layers, seen through a relu RNN whose weights are identities or zero.
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

constexpr int width = 64;

/// h' = x + feedback * h, for values that are not negative.
RNN transparent(const Scope& scope, RecurrentOptions options, double feedback = 0) {
  options.bias = false;
  RNN layer(scope, width, width, options, Nonlinearity::relu);
  for (const Parameter& weight : scope.parameters()) {
    Numbers values(width * width);
    const bool is_hidden = weight.name().find("weight_hh") != std::string::npos;
    for (int i = 0; i < width; ++i) values[i * (width + 1)] = is_hidden ? feedback : 1;
    weight.set(values);
  }
  return layer;
}

std::vector<Expr> ones(Graph& graph, int length, const Shape& shape = {width}) {
  return {static_cast<std::size_t>(length), graph.input(shape, Numbers(shape.size(), 1))};
}

/// Checks that about half of the elements are `kept` and the rest `dropped`.
void check_halved(const Numbers& values, double dropped, double kept) {
  const auto count = std::ranges::count(values, kept);
  CHECK(count + std::ranges::count(values, dropped) == width);
  CHECK((count > 16 && count < 48));
}

}  // namespace

TEST_ON_DEVICES("input dropout has one mask for a sequence and another for the next") {
  const Context context = exact_context(device);
  const RNN layer = transparent(Model(context), {.input_dropout = 0.5});
  Graph graph(context);
  const auto [outputs, state] = layer(ones(graph, 4));
  const Numbers mask = numbers(outputs[0]);
  check_halved(mask, 0, 2);
  for (const Expr& output : outputs) CHECK(numbers(output) == mask);
  CHECK(numbers(layer.step(ones(graph, 1)[0], state).output()) == mask);
  CHECK(numbers(layer(ones(graph, 4)).outputs[0]) != mask);

  const std::vector<Expr> batch = layer(ones(graph, 2, {2, width})).outputs;
  CHECK(numbers(batch[0]) == numbers(batch[1]));
  CHECK(numbers(rows_of(batch[0])[0]) != numbers(rows_of(batch[0])[1]));
}

TEST_ON_DEVICES("hidden dropout has one mask for a sequence") {
  const Context context = exact_context(device);
  const RNN layer = transparent(Model(context), {.hidden_dropout = 0.5}, 1);
  Graph graph(context);
  // A unit goes 1, 3, 7, 15 if it is kept at every step, and stays 1 if it never is.
  check_halved(numbers(layer(ones(graph, 4)).outputs.back()), 1, 15);
  RecurrentState state;
  for (const Expr& x : ones(graph, 4)) state = layer.step(x, state);
  check_halved(numbers(state.output()), 1, 15);
}

TEST_ON_DEVICES("hidden dropout acts on the product of an LSTM or GRU and on nothing else") {
  const Context context = exact_context(device);
  for (const std::string kind : {"lstm", "gru"}) {
    const Model model(context);
    const Recurrent layer = make_recurrent(kind, model, 3, 4, {.hidden_dropout = 1});
    Graph graph(context);
    const Numbers dropped = numbers(stack(layer(wave_inputs(graph, 3, {3})).outputs));
    const Parameter weight = model.parameter("weight_hh_l0");
    weight.set(Numbers(weight.shape().size()));
    graph.set_training(false);
    check_close(numbers(stack(layer(wave_inputs(graph, 3, {3})).outputs)), dropped, 1e-6);
  }
}

TEST_ON_DEVICES(
    "dropout between layers has a new mask at each position, and spares the last layer") {
  const Context context = exact_context(device);
  const Model model(context);
  const RNN two = transparent(model.scope("two"), {.layers = 2, .dropout = 0.5});
  const RNN one = transparent(model.scope("one"), {.dropout = 0.5});
  Graph graph(context);
  const auto [outputs, state] = two(ones(graph, 2));
  for (const Expr& output : outputs) check_halved(numbers(output), 0, 2);
  CHECK(numbers(outputs[0]) != numbers(outputs[1]));
  CHECK(numbers(state.hidden()[0]) == Numbers(width, 1));
  check_halved(numbers(two.step(ones(graph, 1)[0]).output()), 0, 2);
  CHECK(numbers(one(ones(graph, 1)).outputs[0]) == Numbers(width, 1));
}

TEST_ON_DEVICES("a state's masks serve only its own layer, and only in training") {
  const Context context = exact_context(device);
  const Model model(context);
  const RecurrentOptions options{.input_dropout = 0.5};
  const RNN encoder = transparent(model.scope("encoder"), options);
  const RNN decoder = transparent(model.scope("decoder"), options);
  const RNN plain = transparent(model.scope("plain"), {});
  Graph graph(context);
  const Expr x = ones(graph, 1)[0];
  const RecurrentState state = encoder.step(x);
  const Numbers decoded = numbers(decoder.step(x, state).output());
  check_halved(decoded, 0, 2);
  CHECK(decoded != numbers(state.output()));
  CHECK(numbers(plain.step(x, state).output()) == Numbers(width, 1));
  graph.set_training(false);
  CHECK(numbers(encoder.step(x, state).output()) == Numbers(width, 1));
}

}  // namespace ebb::test
