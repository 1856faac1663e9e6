// Random recurrences with every random op and with grad within grad, in every floating type.
#include <random>

#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

constexpr int typed_width = 8;
constexpr unsigned random_ops = 12;

/// Classes are drawn from weights that every type holds exactly, so that all draw the same.
Expr with_draws(Graph& graph, const Expr& x, unsigned op) {
  const Expr weights = arange(graph, typed_width, {x.dtype()}) / 16 + 0.25;
  const Expr places = arange(graph, typed_width);
  const auto marking = [&](const Expr& drawn) { return cast(places == drawn, x.dtype()); };
  const Expr heads = reshape(x, {4, 2});
  switch (op) {
    case 0: return dropout(x, 0.4);
    case 1: return flatten(dropout1d(heads, 0.4));
    case 2: return flatten(dropout2d(reshape(x, {4, 1, 2}), 0.4));
    case 3: return flatten(dropout3d(reshape(x, {4, 2, 1, 1}), 0.4));
    case 4: return x * rand(graph, {typed_width}) * 2;
    case 5: return x * tanh(randn_like(x));
    case 6: return x * tanh(gumbel_like(x));
    case 7: return x * bernoulli(weights);
    case 8: return x - 2 * x * marking(categorical(weights));
    case 9: return x - 2 * x * sum(marking(unsqueeze(multinomial(weights, 3), 1)), 0);
    case 10: return x * gumbel_softmax(x, {.temperature = 2}) * 4;
    default: return flatten(scaled_dot_product_attention(heads, heads, heads, {.dropout = 0.4}));
  }
}

/// One seed's program. Its results are the states, slopes of the loss, and the weights' gradients.
class TypedRun {
 public:
  TypedRun(const Context& context, unsigned seed, const GraphOptions& options, bool cells)
      : seed_(seed),
        model_((context.device().reseed(seed), context)),
        layer_(model_.scope("layer"), typed_width, typed_width),
        idle_(model_.add("idle", {}, init::constant(0))),
        graph_(context, options) {
    const auto body = [this](Graph& graph, const Expr& h) { return step(graph, h); };
    const auto as_cell = cell(body, {.recompute = seed % 7 == 0});
    std::mt19937 random(seed);
    std::vector<Expr> starts, ends;
    for (unsigned samples = 1 + random() % 3; samples > 0; --samples) {
      Numbers numbers(typed_width);
      for (double& x : numbers) x = static_cast<double>(random() % 33) / 16 - 1;
      Expr h = starts.emplace_back(graph_.input({typed_width}, numbers));
      for (unsigned steps = 1 + random() % 4; steps > 0; --steps) {
        h = (cells ? as_cell(graph_, h) : body(graph_, h)).first;
      }
      ends.push_back(h);
    }
    Expr loss = sum(sin(stack(ends)));
    std::vector<Expr> read{stack(ends)};
    for (unsigned order = random() % 3; order > 0; --order) {
      loss = mean(square(read.emplace_back(stack(grad(loss, starts))) + 0.5));
    }
    if (random() % 2 == 0) loss.item();
    graph_.backward(loss);
    for (const Expr& value : read) results.push_back(value.to_vector<double>());
    for (const Parameter& parameter : model_.parameters())
      results.push_back(parameter.gradient().to_vector<double>());
  }

  std::vector<Numbers> results;

 private:
  /// Nothing uses the second result, whose slope is infinite.
  std::pair<Expr, Expr> step(Graph& graph, const Expr& h) const {
    Expr y = with_draws(graph, tanh(layer_(h) + h * 0.5), seed_ % random_ops);
    if (seed_ % 5 < 2) {
      const Expr own = y * 0.5;
      y = grad(sum(with_draws(graph, sin(own + 1), seed_ / random_ops % random_ops)), own);
    }
    return {y, sqrt(y * graph.parameter(idle_))};
  }

  unsigned seed_;
  Model model_;
  Linear layer_;
  Parameter idle_;
  Graph graph_;
};

/// The largest error in any result, relative to 1 + its largest element.
double largest_error(const TypedRun& actual, const TypedRun& expected) {
  double worst = 0;
  for (std::size_t k = 0; k < expected.results.size(); ++k) {
    double largest = 0, gap = 0;
    for (std::size_t i = 0; i < expected.results[k].size(); ++i) {
      const double error = std::abs(actual.results[k][i] - expected.results[k][i]);
      if (std::isnan(error)) return error;
      largest = std::max(largest, std::abs(expected.results[k][i]));
      gap = std::max(gap, error);
    }
    worst = std::max(worst, gap / (1 + largest));
  }
  return worst;
}

}  // namespace

TEST_EVERYWHERE("cells that draw, and their higher derivatives, agree with f64 in every type") {
  const Context context = context_on(device);
  const unsigned first = from_environment("EBB_FIRST_SEED", device == "simulated" ? 2000 : 0);
  const unsigned count = from_environment("EBB_SEEDS", device == "cpu" ? 288 : 48);
  // Some tens of roundings each. A wrong draw is off by about 1.
  const std::array<std::pair<DType, double>, 4> types{
      {{DType::f64, 1e-6}, {DType::f32, 1e-4}, {DType::f16, 0x1p-5}, {DType::bf16, 0x1p-2}}};
  for (unsigned seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const TypedRun reference(context, seed, {DType::f64, Passes::none()}, false);
    for (const auto& [dtype, tolerance] : types) {
      const std::string name = to_string(dtype);
      INFO(name);
      CHECK(largest_error(TypedRun(context, seed, {dtype}, true), reference) < tolerance);
      CHECK(largest_error(TypedRun(context, seed, {dtype}, false), reference) < tolerance);
    }
  }
}

}  // namespace ebb::test
