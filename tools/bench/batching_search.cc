// Generates per-sample programs, and lists those that batching makes slower or larger.
#include <ebb/ebb.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <random>

#include "timing.h"

namespace {

using ebb::Expr;

/// What the steps of a program may use. A sample is [rows, width].
struct Scene {
  ebb::Graph& graph;
  std::mt19937 random;
  std::int64_t width;
  Expr weight, cube, filters;  ///< [width, width], [4, width, width], [width, width, 3]
  Expr table;                  ///< [any, width]: a computed value that several samples share

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); }
  Expr indices(std::int64_t count, std::int64_t limit) {
    std::vector<std::int64_t> all(count);
    for (std::int64_t& one : all) one = below(limit);
    return graph.input({count}, all);
  }
};

struct Step {
  const char* name;
  Expr (*apply)(Scene& s, const Expr& x);
};

#define STEP(formula)                                                \
  Step {                                                             \
#formula, []([[maybe_unused]] Scene& s, const Expr& x) -> Expr {   \
         [[maybe_unused]] const std::int64_t n = x.shape()[0], m = s.table.shape()[0]; \
         return formula;                                                  \
       } \
  }

const std::array steps{
    STEP(tanh(linear(x, s.weight))),
    STEP(layer_norm(x) + x),
    STEP(dropout(x, 0.1)),
    STEP(x - mean(x, 0)),
    STEP(x / (1 + max(abs(x)))),
    STEP(softmax(x, 0)),
    STEP(cumsum(x, 0)),
    STEP(x + select(x, 0, s.below(n))),
    STEP(x + select(s.table, 0, s.below(m))),
    STEP(x + mean(select(s.table, 1, s.below(s.width)))),
    STEP(x* pick(flatten(s.table), s.below(m* s.width))),
    STEP(x* cross_entropy(flatten(s.table), s.below(m* s.width))),
    STEP(x + index_select(s.table, 0, s.indices(n, m))),
    STEP(x* mean(index_select(s.table, 1, s.indices(2, s.width)))),
    STEP(x + index_select(s.table, 0, multinomial(exp(tanh(select(s.table, 1, 0))), 1))),
    STEP(x + mean(s.table, 0)),
    STEP(x* mean(s.table* mean(x, 0))),
    STEP(index_add(x, 0, s.indices(n, n), index_select(x, 0, s.indices(n, n)))),
    STEP(segment_softmax(x, s.indices(n, n), n)),
    STEP(sum(matmul(x, s.cube), 0)),
    STEP(x + sum(matmul(s.cube, mean(x, 0)), 0)),
    STEP(matmul(softmax(matmul(x, transpose(x))), x)),
    STEP(matmul(softmax(matmul(x, transpose(x)), 0), x)),
    STEP(matmul(softmax(matmul(x, transpose(s.table))), s.table)),
    STEP(scaled_dot_product_attention(x, x, x, {.causal = true})),
    STEP(scaled_dot_product_attention(x, x, x, {.dropout = 0.1})),
    STEP(scaled_dot_product_attention(x, s.table, s.table)),
    STEP(transpose(conv1d(transpose(x), s.filters, {.padding = 1}))),
    STEP(ebb::concatenate({slice(x, 0, 0, 1), x})),
    STEP(stack(unbind(x))),
    STEP(x + sin(unsqueeze(arange(s.graph, n, {.dtype = x.dtype()}), 1))),
    STEP(linear(x, tanh(s.weight) * (1 + static_cast<double>(s.below(1000)) / 1e3))),
};

struct Program {
  explicit Program(unsigned own_seed) : seed(own_seed) {
    std::mt19937 random(seed);
    const auto between = [&](double least, double most) {
      return std::llround(least * std::pow(most / least, std::uniform_real_distribution()(random)));
    };
    do {
      samples = between(2, 500);
      longest = between(1, 400);
      width = between(2, 512);
      table_rows = between(2, 2000);
    } while (samples * (longest + 8) * (width + longest + table_rows) * (width + 16) >
             1'500'000'000);
    shortest = random() % 3 == 0 ? longest : between(1, static_cast<double>(longest));
    tables = random() % 2 == 0 ? 1 : between(1, static_cast<double>(samples));
    for (auto count = 1 + random() % 3; count > 0; --count)
      chosen.push_back(&steps.at(random() % steps.size()));
  }

  /// Milliseconds and MB.
  std::pair<double, double> measure(const ebb::ContextOptions& options, bool batching) const {
    const ebb::Context context(options);
    const ebb::Model model(context);
    const auto small = ebb::init::normal(0, 1 / std::sqrt(width));
    const ebb::Parameter weight = model.add("weight", {width, width}, small),
                         cube = model.add("cube", {4, width, width}, small),
                         filters = model.add("filters", {width, width, 3}, small);
    ebb::Graph graph(context, {.passes = {.batching = batching}});
    const std::vector<float> numbers(std::max(longest, table_rows) * width, 0.5F);
    unsigned step = 0;
    const bench::StepTimer timer(context.device(), [&] {
      Scene scene{graph,
                  std::mt19937(step++),
                  width,
                  graph.parameter(weight),
                  graph.parameter(cube),
                  graph.parameter(filters),
                  {}};
      const auto matrix = [&](std::int64_t rows) {
        return linear(graph.input({rows, width}, std::span(numbers).first(rows * width)),
                      scene.weight);
      };
      std::vector<Expr> losses;
      for (std::int64_t i = 0; i < samples; ++i) {
        if (i * tables % samples < tables) scene.table = matrix(table_rows);
        Expr x = matrix(shortest + scene.below(longest - shortest + 1));
        for (const Step* one : chosen) x = one->apply(scene, x);
        losses.push_back(mean(square(x)));
      }
      graph.backward(sum(losses));
      graph.clear();
    });
    const double time = timer.five_runs(8)[1];
    double bytes = 0;
    for (const ebb::Pool pool : {ebb::Pool::values, ebb::Pool::gradients, ebb::Pool::scratch})
      bytes += static_cast<double>(context.device().usage(pool).peak);
    return {time, bytes / (1 << 20)};
  }

  unsigned seed;
  std::int64_t samples = 0, shortest = 0, longest = 0, width = 0, table_rows = 0, tables = 0;
  std::vector<const Step*> chosen;
};

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app(
      "Lists generated programs that take over 1.2 times the time, or twice the memory, with "
      "batching.");
  ebb::ContextOptions options{.device = "cpu", .threads = 1};
  unsigned first = 0, count = 100;
  app.add_option("--device", options.device);
  app.add_option("--threads", options.threads);
  app.add_option("--first", first, "The first seed");
  app.add_option("--count", count);
  CLI11_PARSE(app, argc, argv);
  int slower = 0, larger = 0;
  double logs = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    const Program program(seed);
    auto [time, size] = program.measure(options, true);
    auto [time_alone, size_alone] = program.measure(options, false);
    // Other work on the machine can only add time, so each side counts with its least.
    for (int again = 0; again < 2 && time > 1.2 * time_alone; ++again) {
      time = std::min(time, program.measure(options, true).first);
      time_alone = std::min(time_alone, program.measure(options, false).first);
    }
    logs += std::log(time_alone / time);
    // Under 8 MB, memory is no concern.
    const bool is_slower = time > 1.2 * time_alone,
               is_larger = size > std::max(2 * size_alone, 8.0);
    slower += is_slower;
    larger += is_larger;
    if (!is_slower && !is_larger) continue;
    fmt::print(
        "seed {}: {:.2f} against {:.2f} ms, {:.1f} against {:.1f} MB; {} of [{} to {}, {}], {} "
        "tables of {}\n",
        seed, time, time_alone, size, size_alone, program.samples, program.shortest,
        program.longest, program.width, program.tables, program.table_rows);
    for (const Step* step : program.chosen) fmt::print("    {}\n", step->name);
  }
  fmt::print("of {}: {} slower, {} larger; the geometric mean is {:.2f} times as fast\n", count,
             slower, larger, std::exp(logs / count));
  return slower + larger > 0 ? 1 : 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
