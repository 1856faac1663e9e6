// Buffers, and when batch norm's running statistics change.
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/simulated_gpu.h"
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
    CHECK(t.graph.statistics().kernels_run == 0);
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

TEST_ON_DEVICES("calls that nothing reads update the statistics all the same") {
  Tracked t(device);
  t.call(8);
  t.graph.clear();
  t.call(2);
  const Mark mark = t.graph.mark();
  t.call(101);
  t.graph.revert(mark);
  {
    Graph brief(t.context);
    t.norm(brief.input({2, 1}, {7, 9}));
  }
  CHECK(t.mean() == 30);
  CHECK(t.batches() == 4);
}

TEST_ON_DEVICES("whatever uses the statistics sees the calls that came before it") {
  const testing::ScratchFolder folder;
  Tracked t(device), loaded(device);
  t.call(8);
  CHECK(t.mean() == 4);

  t.call(8);
  save(folder.path("model"), t.model);
  loaded.call(1000);
  load(folder.path("model"), loaded.model);
  loaded.graph.clear();
  CHECK(loaded.mean() == 6);

  Graph other(t.context);
  t.call(10);
  t.norm(other.input({2, 1}, {-1, 1}));
  t.call(20);
  CHECK(other.parameter(t.norm.running_mean()).item() == 12);

  const Publisher publisher(t.model);
  t.call(16);
  publisher.publish();
  other.follow(publisher);
  CHECK(other.parameter(t.norm.running_mean()).item() == 14);

  t.call(1000);
  t.norm.running_mean().set({3});
  t.graph.clear();
  CHECK(t.mean() == 3);
}

TEST_ON_DEVICES("a refused step takes back the statistics of its own batches, and no others") {
  const double infinity = std::numeric_limits<double>::infinity();
  Tracked t(device);
  SGD optimizer(t.model, {.learning_rate = 0});
  const StepOptions guarded{.refuse_non_finite = true};
  CHECK(optimizer.minimize(sum(t.call(8)), guarded));
  t.graph.clear();
  t.call(12);  // Only to recalibrate.
  t.graph.clear();

  // Two batches in one step, the first of them read before its backward pass.
  const Expr first = sum(t.call(1000));
  first.item();
  t.graph.backward(first);
  t.graph.clear();
  CHECK_FALSE(optimizer.minimize(sum(t.call(2000)) * infinity, guarded));
  t.graph.clear();
  CHECK(t.mean() == 8);
  check_close(numbers(t.norm.running_var().value()), {1.75});
  CHECK(t.batches() == 2);

  t.call(4);
  t.graph.clear();
  const Expr weight = t.graph.parameter(t.model.parameter("bn.weight"));
  CHECK_FALSE(optimizer.minimize(sum(weight) * infinity, guarded));
  CHECK(t.mean() == 6);
  CHECK(optimizer.minimize(sum(t.call(2)), guarded));
  CHECK(t.mean() == 4);
  CHECK(t.batches() == 4);
}

TEST_ON_DEVICES("a batch that overflows leaves the statistics finite, with or without a step") {
  Tracked t(device, {.precision = DType::f16});
  SGD optimizer(t.model);
  LossScaler scaler({.initial_scale = 1});
  CHECK(scaler.minimize(optimizer, sum(t.call(8))));
  CHECK_FALSE(scaler.minimize(optimizer, sum(square(t.call(1e5)))));
  CHECK(t.batches() == 1);
  CHECK(std::isnan(sum(t.call(1e5)).item()));
  CHECK(t.mean() == 4);
  check_close(numbers(t.norm.running_var().value()), {1.5});
}

TEST_CASE(
    "a refused step takes back statistics whatever the order of calls, models and optimizers") {
  const Context context = context_on("cpu");
  const Model model(context), backbone(context);
  const BatchNorm first(model.scope("first"), 1), second(model.scope("second"), 1);
  const BatchNorm frozen(backbone, 1);
  backbone.set_trainable(false);
  SGD of_first(model.scope("first")), of_second(model.scope("second"));
  const auto mean_of = [](const BatchNorm& norm) { return norm.running_mean().value().item(); };
  Graph graph(context);
  // A good step comes first, which must stand.
  of_first.minimize(sum(first(frozen(graph.input({2, 1}, {9, 11})) + 10)));
  graph.clear();
  const Expr hidden = first(frozen(graph.input({2, 1}, {1e6, 3e6})) + 1e6);
  const Expr loss = sum(hidden) * INFINITY;
  SUBCASE("a read, and then zero_grad") {
    loss.item();
    of_first.zero_grad();
  }
  SUBCASE("another optimizer's good step in between") {
    CHECK(of_second.minimize(sum(second(detach(hidden) + 20)), {.refuse_non_finite = true}));
  }
  const double second_mean = mean_of(second);
  CHECK_FALSE(of_first.minimize(loss, {.refuse_non_finite = true}));
  CHECK(mean_of(first) == doctest::Approx(1));
  CHECK(mean_of(frozen) == doctest::Approx(1));
  CHECK(mean_of(second) == second_mean);
}

TEST_CASE("a refused step leaves the statistics of later batches in which its model had no part") {
  const Context context = context_on("cpu");
  for (const bool other_is_first : {false, true}) {
    const Model model(context), other(context), backbone(context);
    const BatchNorm own(model, 1), frozen(backbone, 1, {.affine = false});
    const Linear head(other, 1, 1);
    SGD of_model(model), of_other(other);
    Graph graph(context);
    const auto batch = [&] { return graph.input({2, 1}, {9, 11}); };
    graph.backward(sum(other_is_first ? own(head(batch())) : head(own(batch()))));
    of_model.step();
    graph.clear();
    graph.backward(sum(own(frozen(batch()))));
    graph.clear();
    CHECK_FALSE(of_other.minimize(sum(head(batch())) * INFINITY, {.refuse_non_finite = true}));
    of_model.step();
    CHECK(frozen.running_mean().value().item() == doctest::Approx(1));
  }
}

TEST_CASE("each of two optimizers decides on its own statistics, whichever is refused") {
  const Context context = context_on("cpu");
  const StepOptions guarded{.refuse_non_finite = true};
  for (int choices = 0; choices < 16; ++choices) {
    INFO(choices);
    const bool first_is_good = choices & 1, second_is_good = choices & 2;
    const bool has_one_pass = choices & 4, has_one_model = choices & 8;
    const Model model(context), other = has_one_model ? model : Model(context);
    const BatchNorm first(model.scope("first"), 1), second(other.scope("second"), 1);
    SGD of_first(model.scope("first")), of_second(other.scope("second"));
    Graph graph(context);
    const Expr x = graph.input({2, 1}, {9, 11});
    const Expr first_loss = sum(first(x)) * (first_is_good ? 1 : INFINITY);
    const Expr second_loss = sum(second(x)) * (second_is_good ? 1 : INFINITY);
    if (has_one_pass) graph.backward(first_loss + second_loss);
    CHECK((has_one_pass ? of_first.step(guarded) : of_first.minimize(first_loss, guarded)) ==
          first_is_good);
    CHECK((has_one_pass ? of_second.step(guarded) : of_second.minimize(second_loss, guarded)) ==
          second_is_good);
    graph.clear();
    // Later steps leave the decisions as they are.
    of_first.step();
    of_second.step();
    check_close(numbers(first.running_mean().value()), {first_is_good ? 1.0 : 0.0}, 1e-6);
    check_close(numbers(second.running_mean().value()), {second_is_good ? 1.0 : 0.0}, 1e-6);
    CHECK(other.parameter("second.num_batches_tracked").value().item() == (second_is_good ? 1 : 0));
  }
}

TEST_CASE("any of many trained models takes back a frozen one's statistics, though others end") {
  const Context context = context_on("cpu");
  const Model backbone(context);
  const BatchNorm frozen(backbone, 1);
  backbone.set_trainable(false);
  constexpr int count = 40;
  for (const int survivor : {0, 1, count - 1}) {
    std::optional<SGD> optimizer;
    std::optional<BatchNorm> own;
    {
      Graph graph(context);
      const Expr hidden = frozen(graph.input({2, 1}, {9, 11}));
      std::vector<Expr> losses;
      for (int i = 0; i < count; ++i) {
        const Model head(context);
        const BatchNorm norm(head, 1);
        losses.push_back(sum(norm(hidden + 10)) * INFINITY);
        if (i != survivor) continue;
        optimizer.emplace(head);
        own = norm;
      }
      graph.backward(sum(losses));
    }
    CHECK(frozen.running_mean().value().item() == doctest::Approx(1));
    CHECK_FALSE(optimizer.value().step({.refuse_non_finite = true}));
    CHECK(frozen.running_mean().value().item() == 0);
    CHECK(own.value().running_mean().value().item() == 0);
  }
}

TEST_CASE("a graph can be cleared after a batch that does not fit") {
  const Context context({.device = "cpu", .threads = 1, .memory_limit = "8"});
  const Model model(context);
  const BatchNorm norm(model, 1);
  Graph graph(context);
  const Expr many = broadcast_to(graph.input({1, 1}, {5}), {1 << 24, 1});
  CHECK_THROWS_AS(norm(matmul(many, graph.input({1, 1}, {1}))).to_vector(), Error);
  CHECK(norm.running_mean().value().item() == 0);
  CHECK_NOTHROW(graph.clear());
  CHECK(norm.running_mean().value().item() == 0);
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
