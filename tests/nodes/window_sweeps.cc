// conv2d and max_pool2d over random geometries, against the naive reference.
#include <random>

#include "tests/framework/training/checks.h"
#include "tools/op_table/reference.h"

namespace ebb::test {
namespace {

class Draws {
 public:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(high - low + 1));
  }
  /// Small multiples of 1/8, so that every sum is exact in f32 and cells often tie.
  Array array(const Shape& shape, std::int64_t high = 8) {
    return naive::tabulate(
        shape, [&](const Index&) { return static_cast<double>(between(-8, high)) / 8; });
  }

 private:
  std::mt19937_64 random_{7};
};

struct Geometry {
  Index size{0, 0}, window{0, 0};
  std::array<naive::Slide, 2> slides;
  Padding padding;

  Sizes stride() const { return {slides[0].stride, slides[1].stride}; }
  std::string text() const {
    std::string text = padding.is_same() ? "same" : "explicit";
    for (std::size_t i = 0; i < 2; ++i) {
      const naive::Slide& s = slides[i];
      text += ", " + to_string(Shape{window[i], s.stride, s.dilation, s.before, s.after});
    }
    return text + " as [window, stride, dilation, before, after]";
  }
};

/// Takes valid, same and explicit padding in turn.
Geometry draw_geometry(Draws& draws, int turn, bool pooling) {
  Geometry g;
  for (std::size_t i = 0; i < 2; ++i) {
    naive::Slide& slide = g.slides[i];
    g.window[i] = draws.between(1, 4);
    slide.stride = draws.between(1, 3);
    slide.dilation = pooling ? 1 : draws.between(1, 2);
    const std::int64_t span = (g.window[i] - 1) * slide.dilation + 1;
    g.size[i] = draws.between(1, 9);
    if (turn % 3 == 1) {
      const std::int64_t outputs = (g.size[i] + slide.stride - 1) / slide.stride;
      while (slide.before + g.size[i] + slide.after < (outputs - 1) * slide.stride + span) {
        ++(slide.after > slide.before ? slide.before : slide.after);
      }
    } else if (turn % 3 == 2) {
      slide.before = draws.between(0, pooling ? span - 1 : 3);
      slide.after = draws.between(0, pooling ? span - 1 : 3);
    }
    g.size[i] = std::max(g.size[i], span - slide.before - slide.after);
  }
  const auto& [rows, columns] = g.slides;
  const std::array paddings{Padding::valid, Padding::same,
                            Padding{rows.before, rows.after, columns.before, columns.after}};
  g.padding = paddings[turn % 3];
  return g;
}

Shape image_shape(Draws& draws, std::int64_t channels, const Geometry& g) {
  const std::int64_t batch = draws.between(0, 3);
  return batch == 0 ? Shape{channels, g.size[0], g.size[1]}
                    : Shape{batch, channels, g.size[0], g.size[1]};
}

/// The operands are parameters, so that the gradients come the way they do in training.
void compare(const Context& context, DType dtype, Draws& draws, const std::vector<Array>& operands,
             const std::function<Expr(const std::vector<Expr>&)>& op,
             const std::function<naive::Differentiated(const Array& dy)>& reference) {
  const Model model(context, {.dtype = dtype});
  Graph graph(context, {.precision = dtype});
  std::vector<Expr> xs;
  for (const Array& operand : operands) {
    const Parameter p = model.add(std::to_string(xs.size()), operand.shape, init::constant(0));
    p.set(operand.values);
    xs.push_back(graph.parameter(p));
  }
  const Expr y = op(xs);
  const Array dy = draws.array(y.shape());
  const naive::Differentiated expected = reference(dy);
  REQUIRE(y.shape() == expected.value.shape);
  graph.backward(sum(y * graph.input(dy.shape, dy.values)));
  // Not 0, since a library may take a route through transforms that round.
  constexpr double tolerance = 1e-5;
  check_close(numbers(y), expected.value.values, tolerance);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    INFO("gradient ", i);
    check_close(numbers(model.parameters()[i].gradient()), expected.gradients[i].values, tolerance);
  }
}

}  // namespace

TEST_ON_DEVICES("conv2d and its gradients match the reference at every geometry") {
  const Context context = exact_context(device);
  Draws draws;
  for (int turn = 0; turn < (device == "gpu" ? 21 : 120); ++turn) {
    const Geometry g = draw_geometry(draws, turn, false);
    const std::int64_t groups = draws.between(1, 3), channels = draws.between(1, 3);
    const std::int64_t filters = groups * (turn % 10 == 0 ? 9 : draws.between(1, 3));
    std::vector<Array> operands{draws.array(image_shape(draws, groups * channels, g)),
                                draws.array({filters, channels, g.window[0], g.window[1]})};
    if (turn % 2 == 0) operands.push_back(draws.array({filters}));
    INFO("turn ", turn, ": ", operands[0].shape, " by ", operands[1].shape, ", ", g.text());
    const ConvOptions options{
        g.stride(), g.padding, {g.slides[0].dilation, g.slides[1].dilation}, groups};
    const auto op = [&](const std::vector<Expr>& x) {
      return x.size() > 2 ? conv2d(x[0], x[1], x[2], options) : conv2d(x[0], x[1], options);
    };
    const auto reference = [&](const Array& dy) {
      return naive::conv2d(operands, g.slides[0], g.slides[1], groups, dy);
    };
    CHECK_NOTHROW(
        compare(context, turn % 5 == 4 ? DType::f64 : DType::f32, draws, operands, op, reference));
  }
}

TEST_ON_DEVICES("max_pool2d and its gradient match the reference at every geometry") {
  const Context context = exact_context(device);
  Draws draws;
  for (int turn = 0; turn < (device == "gpu" ? 18 : 120); ++turn) {
    const Geometry g = draw_geometry(draws, turn, true);
    // Every other image is all negative, so that padding would win if it counted as 0.
    const Array image = draws.array(image_shape(draws, draws.between(1, 10), g), turn % 2 * 9 - 1);
    INFO("turn ", turn, ": ", image.shape, ", ", g.text());
    const auto op = [&](const std::vector<Expr>& x) {
      return max_pool2d(x[0], {{g.window[0], g.window[1]}, g.stride(), g.padding});
    };
    const auto reference = [&](const Array& dy) {
      return naive::max_pool2d(image, g.window, g.slides[0], g.slides[1], dy);
    };
    CHECK_NOTHROW(
        compare(context, turn % 5 == 4 ? DType::f64 : DType::f32, draws, {image}, op, reference));
  }
}

TEST_ON_DEVICES("same padding puts the odd cell at the end") {
  Graph graph(exact_context(device));
  const Expr row = graph.input({1, 1, 3}, {1, 2, 3});
  check_close(numbers(conv2d(row, graph.input({1, 1, 1, 2}, {10, 1}), {.padding = Padding::same})),
              {12, 23, 30}, 1e-6);
}

TEST_ON_DEVICES("lines and volumes take same and uneven padding, as images do") {
  Graph graph(exact_context(device));
  const Expr line = graph.input({1, 3}, {1, 2, 3}), filter = graph.input({1, 1, 2}, {10, 1});
  check_close(numbers(conv1d(line, filter, {.padding = Padding::same})), {12, 23, 30}, 1e-6);
  check_close(numbers(conv1d(line, filter, {.padding = {2, 0}})), {0, 1, 12, 23}, 1e-6);
  check_close(numbers(max_pool1d(-line, {.padding = Padding::same})), {-1, -3}, 1e-6);
  check_close(numbers(avg_pool1d(line, {.padding = {0, 1}})), {1.5, 1.5}, 1e-6);
  check_close(numbers(avg_pool1d(line, {.padding = {0, 1}, .count_include_pad = false})), {1.5, 3},
              1e-6);
  for (int axis = 0; axis < 3; ++axis) {
    CAPTURE(axis);
    const auto along = [&](int size, int i) { return i == axis ? size : 1; };
    const Expr volume = reshape(line, {1, along(3, 0), along(3, 1), along(3, 2)});
    const Expr filters = reshape(filter, {1, 1, along(2, 0), along(2, 1), along(2, 2)});
    check_close(numbers(conv3d(volume, filters, {.padding = Padding::same})), {12, 23, 30}, 1e-6);
    const Padding before{axis == 0, 0, axis == 1, 0, axis == 2, 0};
    check_close(numbers(conv3d(volume, filters, {.padding = before})), {1, 12, 23}, 1e-6);
    const Sizes window{along(2, 0), along(2, 1), along(2, 2)};
    check_close(numbers(max_pool3d(-volume, {.window = window, .padding = before})), {-1, -2},
                1e-6);
  }
}

}  // namespace ebb::test
