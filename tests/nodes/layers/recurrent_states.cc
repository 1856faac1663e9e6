// Recurrent states as values: stepping, branching, and carrying them across clear().
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

std::vector<std::size_t> peaks(const Device& device) {
  std::vector<std::size_t> bytes;
  for (const Pool pool : {Pool::values, Pool::gradients, Pool::parameters, Pool::scratch}) {
    bytes.push_back(device.usage(pool).peak);
  }
  return bytes;
}

}  // namespace

TEST_ON_DEVICES("stepping gives what the whole sequence gives") {
  const Context context = exact_context(device);
  for (const std::string kind : {"relu", "lstm", "gru"}) {
    INFO(kind);
    const Model model(context);
    const Recurrent layer = make_recurrent(kind, model, 3, 4, {.layers = kind == "lstm" ? 5 : 3});
    Graph graph(context);
    const std::vector<Expr> inputs = wave_inputs(graph, 5, {3});
    const RecurrentResult whole = layer(inputs);
    RecurrentState state;
    std::vector<Expr> outputs;
    for (const Expr& x : inputs) {
      state = layer.step(x, state);
      outputs.push_back(state.output());
    }
    check_close(numbers(stack(outputs)), numbers(stack(whole.outputs)), 1e-6);
    check_close(numbers(stack(state.hidden())), numbers(stack(whole.state.hidden())), 1e-6);
  }
}

TEST_CASE("run_into replaces a result, and may read its arguments from it") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const LSTM layer(model, 6, 3, {.layers = 2, .bidirectional = true});
  Graph graph(context);
  RecurrentResult result;
  const auto check_is = [&](const RecurrentResult& expected) {
    REQUIRE(result.outputs.size() == expected.outputs.size());
    check_close(numbers(stack(result.outputs)), numbers(stack(expected.outputs)), 1e-6);
    check_close(numbers(result.state.output()), numbers(expected.state.output()), 1e-6);
    check_close(numbers(stack(result.state.memory())), numbers(stack(expected.state.memory())),
                1e-6);
  };
  for (const int length : {2, 7, 4}) {
    graph.clear();
    const std::vector<Expr> inputs = wave_inputs(graph, length, {6});
    layer.run_into(result, inputs);
    check_is(layer(inputs));
  }

  const RecurrentResult before = result;
  const RecurrentResult again = layer(std::span(before.outputs).subspan(1), before.state);
  layer.run_into(result, std::span(result.outputs).subspan(1), result.state);
  check_is(again);

  const std::vector<Expr> unfit{wave_input(graph, {6}, 0), wave_input(graph, {5}, 0)};
  CHECK_REFUSED(layer.run_into(result, unfit), "LSTM", "[5]");
  check_is(again);

  layer.run_into(result, std::vector<Expr>(), result.state);
  CHECK(result.outputs.empty());
  check_close(numbers(result.state.output()), numbers(again.state.output()), 0);
}

TEST_ON_DEVICES("any earlier state can be branched from") {
  const Context context = exact_context(device);
  const Model model(context);
  const LSTM layer(model, 3, 4, {.layers = 2});
  // Each prefix of a sequence goes on with one other input: from its state, or from the start.
  const auto branches = [&](Graph& graph, bool shared) {
    const std::vector<Expr> inputs = wave_inputs(graph, 4, {3});
    std::vector<RecurrentState> states(1);
    for (const Expr& x : inputs) states.push_back(layer.step(x, states.back()));
    std::vector<Expr> ends;
    for (int length = 4; length >= 0; --length) {
      std::vector<Expr> sequence(inputs.begin(), inputs.begin() + length);
      sequence.push_back(wave_input(graph, {3}, 9));
      ends.push_back(shared ? layer.step(sequence.back(), states[length]).output()
                            : layer(sequence).outputs.back());
    }
    return stack(ends);
  };
  Graph graph(context);
  check_close(numbers(branches(graph, true)), numbers(branches(graph, false)), 1e-6);
  const Loss loss = [&](Graph& in) { return weighted_sum(in, branches(in, true)); };
  check_against_reference_executor(context, model, loss);
  check_finite_differences(model, loss);
}

TEST_ON_DEVICES("a state older than a mark can be continued after each revert") {
  const Context context = exact_context(device);
  const Model model(context);
  const GRU layer(model, 3, 4);
  Graph graph(context), fresh(context);
  const RecurrentState prefix = layer(wave_inputs(graph, 3, {3})).state;
  const Mark mark = graph.mark();
  for (const int phase : {5, 6, 7}) {
    std::vector<Expr> whole = wave_inputs(fresh, 3, {3});
    whole.push_back(wave_input(fresh, {3}, phase));
    check_close(numbers(layer.step(wave_input(graph, {3}, phase), prefix).output()),
                numbers(layer(whole).outputs.back()), 1e-6);
    graph.revert(mark);
  }
}

TEST_ON_DEVICES("a bidirectional state's output joins the two ends of the sequence") {
  const Context context = exact_context(device);
  const Model model(context);
  const LSTM layer(model, 3, 2, {.layers = 2, .bidirectional = true});
  Graph graph(context);
  const auto [outputs, state] = layer(wave_inputs(graph, 4, {3}));
  const Numbers first = numbers(outputs.front()), last = numbers(outputs.back());
  check_close(numbers(state.output()), {last[0], last[1], first[2], first[3]}, 1e-6);
  check_close(numbers(state.save().restore(graph).output()), numbers(state.output()));
}

TEST_ON_DEVICES("an empty sequence has no outputs and leaves the state as it was") {
  const Context context = exact_context(device);
  const Model model(context, {.dtype = DType::f64});
  const LSTM layer(model, 3, 2, {.bidirectional = true});
  Graph graph(context, {.precision = DType::f64});
  const std::vector<Expr> nothing;
  CHECK(layer(nothing).outputs.empty());
  CHECK(layer(nothing).state.hidden().empty());
  check_close(numbers(layer(nothing, layer.start(graph)).state.output()), {0, 0, 0, 0});

  const std::vector<Expr> inputs = wave_inputs(graph, 2, {3});
  const RecurrentState state = layer(inputs).state;
  check_close(numbers(layer(nothing, state).state.output()), numbers(state.output()));
  check_close(numbers(layer(inputs, layer.start(graph)).state.output()), numbers(state.output()),
              1e-12);
}

TEST_ON_DEVICES("a saved state goes on as the unbroken sequence does, with its dropout masks") {
  const Context context = exact_context(device);
  const Model model(context);
  const LSTM layer(model, 6, 8, {.layers = 2, .input_dropout = 0.4, .hidden_dropout = 0.4});
  Graph graph(context);
  context.device().reseed(1);
  const Numbers unbroken = numbers(layer(wave_inputs(graph, 6, {6})).state.output());

  context.device().reseed(1);
  SavedRecurrentState saved;
  for (const int first : {0, 2, 4}) {
    graph.clear();
    saved = layer(wave_inputs(graph, 2, {6}, first), saved.restore(graph)).state.save();
  }
  graph.clear();
  check_close(numbers(saved.restore(graph).output()), unbroken, 1e-6);
}

TEST_ON_DEVICES("truncated backpropagation over thousands of steps takes flat memory") {
  const Context context = exact_context(device);
  const Model model(context);
  const LSTM layer(model, 3, 8, {.hidden_dropout = 0.1});
  Adam optimizer(model, {.learning_rate = 0.01});
  Graph graph(context);
  SavedRecurrentState saved;
  std::vector<std::size_t> early;
  Numbers losses;
  for (int window = 0; window < 600; ++window) {
    if (window == 20) early = peaks(context.device());
    const auto [outputs, state] = layer(wave_inputs(graph, 5, {3}), saved.restore(graph));
    const Expr loss = mean(square(stack(outputs) - 0.5));
    saved = state.save();
    graph.backward(loss);
    optimizer.step();
    losses.push_back(loss.item());
    graph.clear();
  }
  CHECK(peaks(context.device()) == early);
  CHECK(losses.back() < losses.front() / 100);
}

TEST_ON_DEVICES("endless decoding takes flat memory and one plan") {
  const Context context = exact_context(device);
  const Model model(context);
  const GRU layer(model, 4, 4, {.layers = 2});
  Graph graph(context);
  SavedRecurrentState saved = layer.step(wave_input(graph, {4}, 0)).save();
  std::vector<std::size_t> early;
  std::uint64_t early_plans = 0;
  for (int step = 0; step < 2000; ++step) {
    if (step == 20) {
      early = peaks(context.device());
      early_plans = graph.statistics().plans_built;
    }
    graph.clear();
    const RecurrentState state = saved.restore(graph);
    saved = layer.step(state.output(), state).save();
  }
  CHECK(peaks(context.device()) == early);
  CHECK(graph.statistics().plans_built == early_plans);
}

}  // namespace ebb::test
