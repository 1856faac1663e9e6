// A traced function that is called on the host's buffers.
#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_CASE("a traced step carries its state, and reads parameters as they are now") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const Parameter gain = add_parameter(model, "gain", {2, 3});
  // y[t] = gain * x[t] + x[t - 2]
  TracedStep step(context, {2},
                  [&](Graph& graph, const Expr& x, std::vector<Expr>& state) {
                    Expr y = graph.parameter(gain) * x + state[1];
                    state = {x, state[0]};
                    return y;
                  },
                  {.state = {{2}, {2}}});
  using Pair = std::array<float, 2>;
  const auto call = [&](Pair values) {
    step(values, values);
    return values;
  };
  CHECK(step.output_shape() == Shape{2});
  CHECK(call({1, 2}) == Pair{2, 6});
  CHECK(call({3, 4}) == Pair{6, 12});
  CHECK(call({5, 6}) == Pair{11, 20});
  gain.set({1, 1});
  CHECK(call({0, 1}) == Pair{3, 5});
  step.reset();
  CHECK(call({7, 8}) == Pair{7, 8});
  std::array<float, 3> three{};
  CHECK_ERROR(step(three, three), "takes 2 numbers and gives 2, not 3 and 3");
}

TEST_CASE("a traced LSTM gives what a graph does, until its model is quantized") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const LSTM lstm(model.scope("lstm"), 1, 32);
  const Linear output(model.scope("output"), 32, 1);
  TracedStep step(context, {1},
                  [&](Graph& /*graph*/, const Expr& x, std::vector<Expr>& state) {
                    const RecurrentState next =
                        lstm.step(x, RecurrentState({state[0]}, {state[1]}));
                    state = {next.hidden()[0], next.memory()[0]};
                    return output(state[0]);
                  },
                  {.state = {{32}, {32}}});
  Graph graph(context);
  RecurrentState state;
  std::array<float, 1> sample{};
  for (int i = 0; i < 5; ++i) {
    state = lstm.step(graph.input({1}, sample = {0.3F * static_cast<float>(i)}), state);
    step(sample, sample);
    check_values(output(state.output()), {sample[0]});
  }
  quantize(model, 8);
  CHECK_ERROR(step(sample, sample), "make it again");
}

TEST_CASE("a traced step refuses what would be the same in every call") {
  const Context context({.device = "cpu", .threads = 1});
  const auto trace = [&](const TracedStep::Function& function) {
    return TracedStep(context, {1}, function, {.state = {{1}}});
  };
  CHECK_ERROR(trace([](Graph&, const Expr& x, auto&) { return x + randn_like(x); }),
              "random numbers");
  CHECK_ERROR(trace([](Graph&, const Expr& x, auto&) { return x * x.item(); }), "has no values");
  CHECK_ERROR(trace([](Graph&, const Expr& x, auto& state) { return state[0] = sum(x); }),
              "shapes");
}

}  // namespace ebb::test
