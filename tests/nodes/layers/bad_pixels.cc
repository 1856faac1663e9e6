// One bad pixel reaches only the results of a convolution that it has a part in.
#include "tests/framework/simulated_gpu.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

/// Square images, with one stride and one padding.
struct Scene {
  std::int64_t batch, channels, filters, side, window, stride, padding;

  std::int64_t outputs() const { return (side + 2 * padding - window) / stride + 1; }
  Shape x() const { return {batch, channels, side, side}; }
  Shape w() const { return {filters, channels, window, window}; }
  Shape y() const { return {batch, filters, outputs(), outputs()}; }
};

/// The result and both gradients.
using Results = std::array<Numbers, 3>;

Results convolve_all(Graph& graph, const Scene& s, const Numbers& pixels, const Numbers& slopes) {
  graph.clear();
  const Expr x = graph.input(s.x(), pixels), w = wave_input(graph, s.w(), 1) / 16;
  const Expr y = conv2d(x, w, {.stride = s.stride, .padding = s.padding});
  const std::vector<Expr> gradients = grad(sum(y * graph.input(s.y(), slopes)), {x, w});
  return {numbers(y), numbers(gradients[0]), numbers(gradients[1])};
}

/// By the definition: 1 for each result that has a term with the first channel of the first image's
/// pixel (at, at), of x or else of dy.
Results reach_of(const Scene& s, bool in_x, std::int64_t at) {
  Results reach{Numbers(s.y().size()), Numbers(s.x().size()), Numbers(s.w().size())};
  const std::int64_t taps = s.window * s.window, cells = s.outputs() * s.outputs();
  for (std::int64_t term = 0; term < cells * taps; ++term) {
    const std::int64_t cell = term / taps, tap = term % taps;
    const std::int64_t row = cell / s.outputs() * s.stride + tap / s.window - s.padding;
    const std::int64_t column = cell % s.outputs() * s.stride + tap % s.window - s.padding;
    if (in_x ? row != at || column != at : cell != at * s.outputs() + at) continue;
    for (std::int64_t k = 0; k < (in_x ? s.filters : s.channels); ++k) {
      reach[2][(in_x ? k * s.channels : k) * taps + tap] = 1;
      if (in_x) reach[0][k * cells + cell] = 1;
      if (!in_x) reach[1][(k * s.side + row) * s.side + column] = 1;
    }
  }
  return reach;
}

/// A bad slope must lie where its window has no padding, which may count as 0 or as nothing.
void check_reach(const std::string& device, DType dtype, const Scene& s, bool in_x, std::int64_t at,
                 const Numbers& bad_values, double tolerance) {
  Graph graph(context_on(device), {.precision = dtype});
  Numbers pixels = wave(s.x().size(), 0), slopes = wave(s.y().size(), 2);
  const Results clean = convolve_all(graph, s, pixels, slopes), reach = reach_of(s, in_x, at);
  for (const double bad : bad_values) {
    (in_x ? pixels[at * s.side + at] : slopes[at * s.outputs() + at]) = bad;
    const Results spoilt = convolve_all(graph, s, pixels, slopes);
    for (std::size_t k = 0; k < spoilt.size(); ++k) {
      INFO(bad, std::string(in_x ? " in x" : " in dy"), " at ", at, ", window ", s.window,
           ", result ", k);
      int wrong = 0;
      for (std::size_t i = 0; i < spoilt[k].size(); ++i) {
        const double value = spoilt[k][i];
        const bool right = reach[k][i] == 0 ? std::abs(value - clean[k][i]) <= tolerance
                                            : std::isfinite(value) == std::isfinite(bad);
        wrong += right ? 0 : 1;
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace

TEST_ON_DEVICES("a bad pixel or slope stays within its windows at sizes for Winograd's method") {
  const Numbers bad{not_a_number, -infinity, -3e38, 1e9, -9999};
  for (const Scene& scene : {Scene{2, 64, 64, 22, 3, 1, 1}, Scene{2, 32, 32, 32, 5, 1, 2}}) {
    check_reach(device, DType::f32, scene, true, 0, bad, 1e-3);
    check_reach(device, DType::f32, scene, true, 9, {not_a_number, 1e9}, 1e-3);
    check_reach(device, DType::f32, scene, false, 7, {infinity, 1e9}, 1e-3);
  }
}

TEST_ON_DEVICES("windows of zeros give zeros beside a lone pixel or slope") {
  const Scene scene{2, 64, 64, 22, 3, 1, 1};
  Graph graph(context_on(device));
  Numbers lone(scene.x().size());
  lone[9 * scene.side + 9] = 1000;
  const Results results = convolve_all(graph, scene, lone, lone);
  for (const int k : {0, 1}) {
    Numbers nonzero = results[k];
    for (double& value : nonzero) value = value != 0 ? 1 : 0;
    check_close(nonzero, reach_of(scene, k == 0, 9)[k]);
  }
}

TEST_EVERYWHERE("a bad pixel or slope stays within its windows under a folded stride") {
  for (const Scene& scene : {Scene{2, 3, 8, 64, 7, 2, 3}, Scene{1, 4, 8, 65, 3, 2, 0}}) {
    for (const std::int64_t at : {0, 10, 11}) {
      check_reach(device, DType::bf16, scene, true, at, {not_a_number, infinity, 1e30}, 0.5);
    }
    check_reach(device, DType::f16, scene, false, 5, {not_a_number}, 0.1);
  }
}

}  // namespace ebb::test
