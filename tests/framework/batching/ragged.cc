// Samples of different sizes, against the reference executor.
#include "tests/framework/batching/ragged_steps.h"
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

using Steps = std::vector<const RaggedStep*>;

/// One model and graph. Two with the same seeds record the same.
struct Trial {
  Trial(const std::string& device, const GraphOptions& options)
      : context(context_on(device)), weights(model), graph(context, options) {}

  std::vector<Expr> record(const Steps& steps, unsigned seed, int samples, int longest) {
    graph.clear();
    std::mt19937 random(seed);
    const RaggedSample sample{graph, weights, random};
    std::vector<Expr> results;
    for (int i = 0; i < samples; ++i) {
      Expr x = weights.square(sample.numbers({3 + random() % (longest - 2), ragged_width}));
      for (const RaggedStep* step : steps) x = step->apply(sample, x);
      results.push_back(x);
    }
    return results;
  }

  /// All results if `reads`, and then the loss and the gradients.
  Numbers run(const Steps& steps, unsigned seed, int samples, int longest, bool reads) {
    const std::vector<Expr> results = record(steps, seed, samples, longest);
    std::vector<Expr> losses;
    losses.reserve(results.size());
    for (const Expr& y : results) losses.push_back(mean(sin(y)));
    const Expr loss = sum(losses);
    Numbers all;
    const auto add = [&](const Numbers& more) { all.insert(all.end(), more.begin(), more.end()); };
    if (reads) add({loss.item()});
    for (const Expr& y : std::span(results).first(reads ? results.size() : 0))
      add(y.to_vector<double>());
    optimizer.zero_grad();
    graph.backward(loss);
    add({loss.item()});
    for (const Parameter& parameter : model.parameters())
      add(parameter.gradient().to_vector<double>());
    return all;
  }

  Context context;
  Model model{context};
  RaggedWeights weights;
  Adam optimizer{model};
  Graph graph;
};

void check_close(const Numbers& actual, const Numbers& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))) continue;
    FAIL_CHECK("element ", i, " of ", actual.size(), " is ", actual[i], ", not ", expected[i]);
    return;
  }
}

/// Gradients reach the parameters in f32.
constexpr double f32_rounding = 2e-5;
const GraphOptions packed{.precision = DType::f64},
    reference{.precision = DType::f64, .passes = Passes::none()};

}  // namespace

TEST_EVERYWHERE("each pack rule gives the unbatched values, draws and gradients") {
  for (const RaggedStep& step : ragged_steps()) {
    INFO(std::string(step.name));
    Trial fast(device, packed), slow(device, reference);
    // With no padding; with padded rows, twice, as the plan may be refitted; with padded samples.
    for (const auto [seed, samples, longest] :
         {std::array{1, 5, 9}, {2, 12, 14}, {3, 12, 14}, {4, 67, 6}})
      check_close(fast.run({&step}, seed, samples, longest, seed == 3),
                  slow.run({&step}, seed, samples, longest, seed == 3), f32_rounding);
  }
}

TEST_EVERYWHERE("packed samples take no more kernels for being more") {
  for (const RaggedStep& step : ragged_steps()) {
    // In f32, only a CPU has a kernel for heads that share their keys.
    if (!step.packs || (device != "cpu" && step.name == std::string("causal attention"))) continue;
    INFO(std::string(step.name));
    Trial trial(device, {});
    const auto kernels = [&](int samples, int longest) {
      trial.run({&step}, 1, samples, longest, false);
      return trial.graph.report().kernels;
    };
    const std::uint64_t few = kernels(16, 12);
    CHECK(kernels(60, 20) <= few + 12);
  }
}

TEST_EVERYWHERE("random chains of ops on ragged samples equal the reference") {
  const unsigned first = from_environment("EBB_SEED", 0);
  for (unsigned seed = first; seed < first + from_environment("EBB_SEEDS", 25); ++seed) {
    std::mt19937 random(seed);
    Steps steps;
    std::string names;
    for (auto count = 2 + random() % 3; count > 0; --count)
      names += steps.emplace_back(&ragged_steps()[random() % ragged_steps().size()])->name +
               std::string("; ");
    INFO("seed ", seed, ": ", names);
    Trial fast(device, packed), slow(device, reference);
    const int samples = 2 + static_cast<int>(random() % 16),
              longest = 4 + static_cast<int>(random() % 12);
    for (unsigned step = 0; step < 4; ++step) {
      const bool reads = seed % 3 == 0;
      check_close(fast.run(steps, seed + step, samples, longest, reads),
                  slow.run(steps, seed + step, samples, longest, reads), f32_rounding);
    }
  }
}

TEST_EVERYWHERE("packs in 16 bits stay near the reference") {
  for (const RaggedStep& step : ragged_steps()) {
    // Rounding tips these.
    if (std::string("where extremes ties argmax sort segments").find(step.name) !=
        std::string::npos)
      continue;
    INFO(std::string(step.name));
    Trial fast(device, {.precision = DType::f16}), slow(device, reference);
    check_close(fast.run({&step}, 2, 12, 14, true), slow.run({&step}, 2, 12, 14, true), 0.05);
  }
}

TEST_EVERYWHERE("steps of changing lengths soon stop planning, and stay right") {
  const Steps steps{
      &*std::ranges::find(ragged_steps(), std::string("attention"), &RaggedStep::name)};
  Trial fast(device, {}), slow(device, reference);
  for (unsigned seed = 0; seed < 60; ++seed) {
    const Numbers actual = fast.run(steps, seed, 16, 14, false);
    if (seed % 6 == 5) check_close(actual, slow.run(steps, seed, 16, 14, false), 2e-3);
  }
  // Without a fused kernel, the pairs of words have a capacity of their own.
  CHECK(fast.graph.statistics().plans_built <= (device == "cpu" ? 12 : 40));
}

TEST_EVERYWHERE("attention over sentences in 16 bits equals that of each alone") {
  const auto run = [&](const GraphOptions& options, int longest, bool causal) {
    const Context context = context_on(device);
    const Model model(context);
    const MultiheadAttention attend(model, 32, 2, {.key_heads = causal ? 1 : 2, .causal = causal});
    Adam optimizer(model);
    Graph graph(context, options);
    Numbers all;
    for (unsigned step = 0; step < 12; ++step) {
      std::mt19937 random(step % 3);
      std::vector<Expr> losses(9);
      for (Expr& loss : losses)
        loss = mean(sin(4 * attend(randn(graph, {1 + random() % longest, 32}))));
      optimizer.zero_grad();
      graph.backward(sum(losses));
      for (const Parameter& one : model.parameters())
        std::ranges::copy(one.gradient().to_vector<double>(), std::back_inserter(all));
      graph.clear();
    }
    return all;
  };
  for (const int longest : {40, 128, 200}) {
    for (const bool causal : {false, true})
      check_close(run({.precision = DType::f16}, longest, causal), run(reference, longest, causal),
                  0.03);
  }
}

TEST_EVERYWHERE("padding gives a weight no NaN where zeros would") {
  const Context context = context_on(device);
  const Parameter w = add_parameter(Model(context), "w", {2});
  Graph graph(context);
  std::vector<Expr> losses;
  for (int i = 0; i < 70; ++i) {
    const Expr x = graph.input({1 + i % 4}, Numbers(1 + i % 4, 3)) * graph.parameter(w);
    losses.push_back(log(sum(x)) + sum(log(softmax(x) * x)));
  }
  graph.backward(sum(losses));
  // Each logarithm is that of w times a constant. There are 70 + 173 of them.
  check_values(w.gradient(), {243 / 2.0});
}

TEST_EVERYWHERE("an axis that only some samples broadcast against a shared operand") {
  Graph graph(context_on(device));
  const Expr w = graph.input({2, 1, 1}, {10, 100});
  std::vector<Expr> sums;
  for (int n = 1; n <= 6; ++n) {
    const int lead = 2 - n % 2;
    sums.push_back(sum(matmul(graph.input({lead, n, 1}, Numbers(std::size_t(lead) * n, n)), w)));
  }
  check_values(stack(sums), {110, 440, 990, 1760, 2750, 3960});
}

TEST_EVERYWHERE("cells that no window reads stay out of a packed convolution's gradient") {
  const Context context = context_on(device);
  const Parameter filter = add_parameter(Model(context), "filter", {1});
  Graph graph(context);
  const Expr taps = broadcast_to(graph.parameter(filter), {1, 1, 2});
  std::vector<Expr> sums;
  for (const int length : {3, 5, 7, 9, 11}) {
    Numbers cells(length, 1);
    cells.back() = NAN;
    sums.push_back(sum(conv1d(graph.input({1, length}, cells), taps, {.stride = 2})));
  }
  graph.backward(sum(sums));
  check_values(filter.gradient(), {2 + 4 + 6 + 8 + 10});
}

TEST_EVERYWHERE("ragged indices into a shared value do not copy it for each") {
  const Context context = context_on(device);
  Graph graph(context);
  const Expr table = graph.input({4, 4000}, Numbers(16000, 1)) * 2;
  std::vector<Expr> sums;
  for (int i = 0; i < 500; ++i) {
    const int count = 1 + i % 5;
    sums.push_back(
        sum(gather(table, 1, graph.input({4, count}, std::vector(4 * std::size_t(count), i)))));
  }
  check_values(sum(sums), {2 * 4 * 1500});
  CHECK(context.device().usage(Pool::values).peak < 1'000'000);
}

TEST_CASE("segment_max and segment_softmax take segments in any order") {
  Graph graph(context_on("cpu"));
  const Expr x = graph.input({4}, {-1, -5, -3, -1}),
             segments = graph.input({4}, std::vector{2, 0, 0, 2});
  check_values(segment_max(x, segments, 3), {-3, 0, -1});
  check_values(grad(sum(segment_max(x, segments, 3)), x), {0.5, 0, 1, 0.5});
  const double low = 1 / (1 + std::exp(2));
  check_values(segment_softmax(x * 1 + 1000, segments, 3), {0.5, low, 1 - low, 0.5});
  CHECK_ERROR(segment_max(x, segments, 2), "the index 2 is outside the range [0, 2)");
  CHECK_ERROR(segment_softmax(x, slice(segments, 0, 0, 3), 3), "need the segments [4], not [3]");
}

}  // namespace ebb::test
