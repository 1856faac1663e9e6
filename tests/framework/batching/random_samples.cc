// Random per-sample code over chains, trees and shared histories, batched and not.
#include <random>

#include "devices/base/poison.h"
#include "tests/framework/batching/random_body.h"
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

using State = std::array<Expr, 2>;

/// One seed's program on one graph. All that it reads goes into `results`.
class Run {
 public:
  Run(const Context& context, unsigned seed, Passes passes, bool cells)
      : seed_(seed),
        random_(seed),
        model_((context.device().reseed(seed), context), {.dtype = DType::f64}),
        weights_(model_),
        optimizer_(model_, {.learning_rate = 0.05}),
        graph_(context, {.precision = DType::f64, .passes = passes}) {
    for (const unsigned twist : {0U, 1 + seed % 11}) {
      const auto body = [this, twist](Graph& graph, const Expr& x, const Expr& left,
                                      const Expr& right, const Expr& shared, const Expr& label) {
        return random_body(graph, weights_, {x, left, right, shared, label}, seed_, twist,
                           seed_ % 8 == 0);
      };
      bodies_.push_back(cells ? Body(cell(body)) : Body(body));
    }
    for (int step = 0; step < 2; ++step) train();
    for (const Parameter& parameter : model_.parameters()) note(parameter.value());
  }

  std::vector<Numbers> results;
  GraphStatistics statistics() const { return graph_.statistics(); }

 private:
  using Body =
      std::function<State(Graph&, const Expr&, const Expr&, const Expr&, const Expr&, const Expr&)>;

  int choose(std::size_t count) { return static_cast<int>(random_() % count); }
  template <class Value>
  void note(const Value& value) {
    results.push_back(value.template to_vector<double>());
  }

  Expr input() {
    Numbers numbers(body_width);
    for (double& x : numbers) x = static_cast<double>(random_() % 2001) / 1000 - 1;
    return graph_.input({body_width}, numbers);
  }

  State first_state() {
    if (seed_ % 3 == 0) return {graph_.zeros({body_width}), graph_.zeros({body_width})};
    return {seed_ % 3 == 1 ? graph_.parameter(weights_.vector) : weights_.square(input()), input()};
  }

  State apply(const State& left, const State& right) {
    const Expr x = choose(4) == 0 ? weights_.words(graph_, choose(body_width)) : input();
    const Expr label = graph_.input({}, std::array{choose(body_width)});
    const Body& body = bodies_[seed_ % 5 == 0 ? choose(2) : 0];
    return body(graph_, x, left[0], right[1], shared_[seed_ % 7 == 0 ? choose(2) : 0], label);
  }

  /// A chain, or with random predecessors a tree or a history that branches and joins.
  Expr sample() {
    std::vector<State> states{first_state()};
    std::vector<Expr> losses;
    for (int steps = 1 + choose(seed_ % 16 == 3 ? 24 : 5); steps > 0; --steps) {
      const auto earlier = [&] {
        return seed_ % 2 == 0 ? states.back() : states[choose(states.size())];
      };
      const State left = earlier(), right = earlier();
      states.push_back(apply(left, right));
      seen_.push_back(states.back()[choose(2)]);
      if (steps == 1 || choose(2) == 0)
        losses.push_back(cross_entropy(seen_.back(), choose(body_width)));
      if (seed_ % 4 == 1 && choose(12) == 0) note(seen_[choose(seen_.size())]);
    }
    return sum(losses);
  }

  void train() {
    const Expr matrix = graph_.parameter(weights_.matrix);
    shared_ = {tanh(matrix * input()), matrix};
    std::vector<Expr> losses;
    for (int samples = 1 + choose(6); samples > 0; --samples) losses.push_back(sample());
    if (choose(4) == 0) {
      const Mark mark = graph_.mark();
      const std::size_t count = seen_.size();
      note(sample() + losses[0]);
      graph_.revert(mark);
      seen_.resize(count);
    }
    Expr loss = mean(losses);
    if (choose(4) == 0) note(loss);
    if (seed_ % 8 == 5) loss = loss + sum(square(grad(loss, matrix)));
    graph_.backward(loss);
    if (choose(4) == 0) graph_.backward(losses.back(), {.only = model_.scope("square")});
    note(loss);
    note(stack(seen_));
    for (const Parameter& parameter : model_.parameters()) note(parameter.gradient());
    optimizer_.step();
    graph_.clear();
    seen_.clear();
  }

  unsigned seed_;
  std::mt19937 random_;
  Model model_;
  BodyWeights weights_;
  SGD optimizer_;
  Graph graph_;
  std::vector<Body> bodies_;
  std::vector<Expr> shared_, seen_;
};

void compare(const Run& actual, const Run& expected, const char* lane) {
  REQUIRE(actual.results.size() == expected.results.size());
  for (std::size_t k = 0; k < actual.results.size(); ++k) {
    const Numbers &got = actual.results[k], &right = expected.results[k];
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (std::abs(got[i] - right[i]) <= 1e-8 * (1 + std::abs(right[i]))) continue;
      FAIL_CHECK(std::string(lane), ": result ", k, ", element ", i, " is ", got[i], ", not ",
                 right[i]);
      return;
    }
  }
}

#ifdef EBB_ADDRESS_SANITIZER
constexpr unsigned cpu_programs = 400;  // Each takes seven times as long.
#else
constexpr unsigned cpu_programs = 2000;
#endif

}  // namespace

// EBB_FIRST_SEED and EBB_SEEDS choose the programs, to repeat a failure or to search for longer.
// clab/dynet#1559, clab/dynet#1406
TEST_EVERYWHERE("batched samples and cells agree with the reference executor") {
  const Context context = context_on(device);
  const unsigned first = from_environment("EBB_FIRST_SEED", device == "simulated" ? 2000 : 0);
  const unsigned count = from_environment("EBB_SEEDS", device == "cpu" ? cpu_programs : 80);
  std::uint64_t kernels = 0, reference_kernels = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const Run reference(context, seed, Passes::none(), false), batched(context, seed, {}, false);
    compare(batched, reference, "plain ops");
    compare(Run(context, seed, {}, true), reference, "cells");
    const Passes some{
        .fusion = seed % 3 != 0, .placement = seed % 3 != 1, .batching = seed % 3 != 2};
    compare(Run(context, seed, some, true), reference, "cells with a pass off");
    compare(Run(context, seed, parts_of_fusion(seed % 255), seed % 2 == 0), reference,
            "parts of fusion");
    kernels += batched.statistics().kernels_run;
    reference_kernels += reference.statistics().kernels_run;
  }
  CHECK(2 * kernels < reference_kernels);
}

}  // namespace ebb::test
