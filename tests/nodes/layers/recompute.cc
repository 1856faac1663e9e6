// Cells that compute their inner values again for their gradient.
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

struct Recomputation {
  std::vector<Numbers> gradients;
  std::size_t peak_bytes = 0;
};

/// Eight blocks deep, with dropout, on samples that batch.
Recomputation run_blocks(const std::string& device, bool recompute, int samples,
                         const Passes& passes = {}) {
  const Context context = exact_context(device);
  const Model model(context);
  const TransformerBlock block(model.scope("block"), 8, 2,
                               {.activation = gelu, .norm_first = true});
  const Embedding shifts(model.scope("shifts"), 8, 8, {.sparse = true});
  const auto step = cell([&](const Expr& x, const Expr& depth) { return block(x + shifts(depth)); },
                         {.recompute = recompute});
  Graph graph(context, {.passes = passes});
  std::vector<Expr> losses;
  for (int sample = 0; sample < samples; ++sample) {
    Expr x = wave_input(graph, {32, 8}, sample);
    for (int depth = 0; depth < 8; ++depth) x = step(x, depth);
    losses.push_back(weighted_sum(graph, tanh(x / 8), sample));
  }
  graph.backward(mean(losses));
  Recomputation result{{}, context.device().usage(Pool::gradients).peak};
  for (const Parameter& parameter : model.parameters()) {
    result.gradients.push_back(numbers(parameter.gradient()));
  }
  return result;
}

TEST_ON_DEVICES("a recomputed cell gives the same gradients in less memory") {
  for (const int samples : {1, 3}) {
    const Recomputation kept = run_blocks(device, false, samples);
    const Recomputation again = run_blocks(device, true, samples);
    const Recomputation plain = run_blocks(device, true, samples, Passes::none());
    for (std::size_t i = 0; i < kept.gradients.size(); ++i) {
      check_close(again.gradients[i], kept.gradients[i], 5e-5);
      check_close(plain.gradients[i], kept.gradients[i], 5e-5);
    }
    CHECK(2 * again.peak_bytes < kept.peak_bytes);
  }
}

}  // namespace
}  // namespace ebb::test
