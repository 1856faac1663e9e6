// Buffers, and when batch norm's running statistics change.
#include "tests/framework/files/scratch_folder.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

/// One channel, with a momentum of one half.
struct Tracked {
  explicit Tracked(const std::string& device, const GraphOptions& options = {})
      : context(exact_context(device)), graph(context, options) {}

  /// Of a batch with that mean and an unbiased variance of 2.
  Expr call(double mean) { return norm(graph.input({2, 1}, {mean - 1, mean + 1})); }
  double mean() const { return numbers(norm.running_mean().value())[0]; }
  double batches() const { return numbers(model.parameter("bn.num_batches_tracked").value())[0]; }

  Context context;
  Model model{context};
  BatchNorm norm{model.scope("bn"), 1, {.epsilon = 0, .momentum = 0.5}};
  Graph graph;
};

TEST_ON_DEVICES("running statistics update once, in recording order, however values are read") {
  for (const GraphOptions& options :
       {GraphOptions{}, {.passes = Passes::none()}, {.precision = DType::bf16}, {DType::f64}}) {
    Tracked t(device, options);
    const Expr first = t.call(8), second = t.call(2), unread = t.call(4);
    CHECK(t.batches() == 0);
    check_close(numbers(second), {-1, 1});
    CHECK(t.mean() == 3.5);
    t.graph.backward(sum(first * second));
    t.graph.backward(sum(first));
    SGD(t.model).step();
    t.graph.clear();
    CHECK(t.mean() == 3.5);
    check_close(numbers(t.norm.running_var().value()), {1.875});
    CHECK(t.batches() == 3);
  }
}

TEST_ON_DEVICES("each step of a warm loop updates the running statistics in its one plan") {
  Tracked t(device);
  double expected = 0;
  for (int step = 1; step <= 6; ++step) {
    t.graph.backward(sum(t.call(step)));
    t.graph.clear();
    expected = (expected + step) / 2;
    CHECK(t.mean() == expected);
  }
  CHECK(t.graph.statistics().plans_built + t.graph.statistics().plans_reused == 6);
}

TEST_ON_DEVICES("evaluation uses the statistics as of its place in the recording") {
  Tracked t(device);
  const auto evaluate = [&] {
    t.graph.set_training(false);
    Expr y = t.norm(t.graph.input({1, 1}, {10.0}));
    t.graph.set_training(true);
    return y;
  };
  const Expr before = evaluate();
  t.call(8);
  const Expr after = evaluate();
  t.call(100);
  check_close(numbers(after), {6 / std::sqrt(1.5)}, 1e-6);
  t.graph.backward(before);
  check_close(numbers(before), {10});
  check_close(numbers(t.model.parameter("bn.weight").gradient()), {10});
  CHECK(t.batches() == 2);
}

TEST_CASE("calls that are dropped before anything is computed update nothing") {
  Tracked t("cpu");
  t.call(8);
  t.graph.clear();
  const Expr kept = t.call(2);
  const Mark mark = t.graph.mark();
  t.call(100);
  t.graph.revert(mark);
  numbers(kept);
  CHECK(t.mean() == 1);
  CHECK(t.batches() == 1);
}

TEST_CASE("a gradient check leaves the running statistics alone") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Conv2d conv(model.scope("conv"), 2, 3, 2);
  const BatchNorm2d norm(model.scope("bn"), 3);
  for (const bool training : {true, false}) {
    const Loss loss = [&](Graph& graph) {
      graph.set_training(training);
      const Expr one = norm(conv(wave_input(graph, {2, 4, 3}, 1)));
      return weighted_sum(graph, norm(conv(wave_input(graph, {2, 2, 4, 3}, 0))) + one);
    };
    check_finite_differences(model, loss);
  }
  check_close(numbers(norm.running_mean().value()), {0, 0, 0});
}

TEST_ON_DEVICES("buffers are saved and loaded, but never trained") {
  const testing::ScratchFolder folder;
  Tracked t(device), other(device);
  t.graph.backward(sum(t.call(8)));
  AdamW(t.model, {.weight_decay = 1}).step();
  CHECK(t.model.parameters().size() == 2);
  CHECK(t.model.buffers().size() == 3);
  save(folder.path("model"), t.model);
  load(folder.path("model"), other.model);
  CHECK(other.mean() == 4);
  CHECK(other.batches() == 1);
  CHECK_ERROR(t.norm.running_mean().set_trainable(true), "bn.running_mean", "is a buffer");

  const Model plain(t.context);
  const LayerNorm same_weights(plain.scope("bn"), 1);
  save(folder.path("plain"), plain);
  CHECK_ERROR(load(folder.path("plain"), t.model), "missing: bn.running_var");
}

TEST_CASE("batch norm refuses what it cannot normalise") {
  Tracked t("cpu");
  CHECK_REFUSED(t.norm(t.graph.zeros({1, 1})), "more than one value", "stack the samples");
  CHECK_REFUSED(t.norm(t.graph.zeros({4, 2})), "[4, 2]", "the weights are [1]");
  CHECK_REFUSED(t.norm(t.graph.zeros({1})), "[1]", "axis 1");
  CHECK_ERROR(cell([&](const Expr& x) { return t.norm(x); })(t.graph.zeros({2, 1})), "a cell");
  CHECK_ERROR(BatchNorm(t.model, 2, {.momentum = 2}), "momentum");
  CHECK(t.model.parameters().size() == 2);
  CHECK(t.batches() == 0);
}

}  // namespace
}  // namespace ebb::test
