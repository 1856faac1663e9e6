// Conformance of convolution and max pooling.
#include <algorithm>
#include <cmath>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

using Axes = std::array<WindowAxis, 2>;

WindowAxis axis(std::int64_t input, std::int64_t size, std::int64_t stride = 1,
                std::int64_t before = 0, std::int64_t after = 0, std::int64_t dilation = 1) {
  const std::int64_t output = (before + input + after - dilation * (size - 1) - 1) / stride + 1;
  return {input, output, size, stride, dilation, before, after};
}

Axes square(const WindowAxis& side) { return {side, side}; }

WindowAxis random_axis(Random& random, bool pooling) {
  const std::int64_t size = random.pick({1, 2, 3, 3, 4, 5}), stride = random.pick({1, 1, 2, 3});
  const std::int64_t dilation = pooling ? 1 : random.pick({1, 1, 2, 3});
  const std::int64_t most = pooling ? size - 1 : size;
  const std::int64_t before = random.integer(0, most);
  const std::int64_t after = random.one_in(3) ? before : random.integer(0, most);
  const std::int64_t least = std::max<std::int64_t>(1, dilation * (size - 1) + 1 - before - after);
  return axis(least + random.integer(0, 12), size, stride, before, after, dilation);
}

std::string describe(const Axes& axes) {
  std::string text;
  for (const WindowAxis& a : axes) {
    text += fmt::format("\n  input {} output {} size {} stride {} dilation {} padding {}+{}",
                        a.input, a.output, a.size, a.stride, a.dilation, a.before, a.after);
  }
  return text;
}

/// Calls visit(output cell, input cell, tap) for the real cells of each window, in row-major order.
template <class Visit>
void for_each_tap(std::int64_t batch, const Axes& axes, Visit visit) {
  const auto& [h, w] = axes;
  for (std::int64_t cell = 0; cell < batch * h.output * w.output; ++cell) {
    const std::int64_t image = cell / w.output / h.output;
    for (std::int64_t tap = 0; tap < h.size * w.size; ++tap) {
      const auto row = cell / w.output % h.output * h.stride + tap / w.size * h.dilation - h.before;
      const auto column = cell % w.output * w.stride + tap % w.size * w.dilation - w.before;
      if (row < 0 || row >= h.input || column < 0 || column >= w.input) continue;
      visit(cell, (image * h.input + row) * w.input + column, tap);
    }
  }
}

/// Sums, with the sums of their terms' magnitudes.
struct Sums {
  explicit Sums(std::size_t count) : values(count), magnitudes(count) {}
  void add(std::int64_t index, double term) {
    values[index] += term;
    magnitudes[index] += std::abs(term);
  }
  double largest() const { return *std::max_element(magnitudes.begin(), magnitudes.end()); }
  Values values, magnitudes;
};

/// Checks the forward pass and both gradients. `precision` is relative to Sums::largest().
void check_convolution(Rig& rig, Random& random, Convolution p, double precision) {
  const auto& [h, w] = p.axes;
  const std::int64_t depth = p.channels / p.groups, taps = h.size * w.size;
  const Values x = random.values(p.dtype, p.batch * h.input * w.input * p.channels);
  const Values weights = random.values(p.dtype, p.filters * taps * depth);
  const Values dy = random.values(p.dtype, p.batch * h.output * w.output * p.filters);
  Sums y(dy.size()), dx(x.size()), dw(weights.size());
  for_each_tap(p.batch, p.axes, [&](std::int64_t out, std::int64_t in, std::int64_t tap) {
    for (std::int64_t filter = 0; filter < p.filters; ++filter) {
      const std::int64_t at_x = in * p.channels + filter / (p.filters / p.groups) * depth;
      const std::int64_t at_w = (filter * taps + tap) * depth, at_y = out * p.filters + filter;
      for (std::int64_t c = 0; c < depth; ++c) {
        y.add(at_y, x[at_x + c] * weights[at_w + c]);
        dx.add(at_x + c, dy[at_y] * weights[at_w + c]);
        dw.add(at_w + c, dy[at_y] * x[at_x + c]);
      }
    }
  });
  const auto check = [&](Convolution::Kind kind, const char* name, const Values& first,
                         const Values& second, const Sums& result) {
    p.kind = kind;
    const std::size_t shift = random.integer(0, 1) * 16 / size_of(p.dtype);
    rig.check({fmt::format("Convolution {} {} batch {} channels {} filters {} groups {}{}", name,
                           p.dtype, p.batch, p.channels, p.filters, p.groups, describe(p.axes)),
               p,
               {input(p.dtype, first, shift), input(p.dtype, second, shift),
                output(p.dtype, result.values, {precision * result.largest()}, shift)}});
  };
  check(Convolution::Kind::forward, "forward", x, weights, y);
  check(Convolution::Kind::input_gradient, "input_gradient", dy, weights, dx);
  check(Convolution::Kind::filter_gradient, "filter_gradient", x, dy, dw);
}

Convolution layer(std::int64_t batch, std::int64_t channels, std::int64_t filters, const Axes& axes,
                  std::int64_t groups = 1) {
  return {Convolution::Kind::forward, DType::f32, batch, channels, filters, groups, axes};
}

/// Checks the forward pass and the gradient on values from `draw`.
void check_pooling(Rig& rig, Random& random, Pooling p, const char* data,
                   const std::function<double(Random&, DType)>& draw) {
  const auto& [h, w] = p.axes;
  Values x(p.batch * h.input * w.input * p.channels), dx(x.size());
  for (double& value : x) value = rounded(p.dtype, draw(random, p.dtype));
  const Values dy = random.values(p.dtype, p.batch * h.output * w.output * p.channels);
  Values y(dy.size());
  std::vector<std::int64_t> winners(y.size(), -1);
  for_each_tap(p.batch, p.axes, [&](std::int64_t out, std::int64_t in, std::int64_t /*tap*/) {
    for (std::int64_t c = 0; c < p.channels; ++c) {
      const std::int64_t from = in * p.channels + c, to = out * p.channels + c;
      if (winners[to] >= 0 && (std::isnan(y[to]) || x[from] <= y[to])) continue;
      y[to] = x[from];
      winners[to] = from;
    }
  });
  for (std::size_t i = 0; i < y.size(); ++i) dx[winners[i]] += dy[i];
  const std::string text = fmt::format("{} batch {} channels {}, of {}{}", p.dtype, p.batch,
                                       p.channels, data, describe(p.axes));
  const std::size_t shift = random.integer(0, 1) * 16 / size_of(p.dtype);
  const auto given = [&](const Values& values) { return input(p.dtype, values, shift); };
  rig.check({"Pooling forward " + text, p, {given(x), output(p.dtype, y, {0}, shift)}});
  p.kind = Pooling::Kind::gradient;
  const TypeTraits& type = traits_of(p.dtype);
  Values tolerance(dx.size(), 2 * epsilon(type.compute) * static_cast<double>(h.size * w.size));
  if (is_low_precision(p.dtype)) {  // Sums are rounded to 16 bits only once.
    for (std::size_t i = 0; i < dx.size(); ++i)
      tolerance[i] += type.rounding_unit * std::abs(dx[i]);
  }
  rig.check({"Pooling gradient " + text,
             p,
             {given(x), given(y), given(dy), output(p.dtype, dx, tolerance, shift)}});
}

/// Runs the usual layers, then `count` random ones.
void sweep_poolings(Rig& rig, int count, const char* data,
                    const std::function<double(Random&, DType)>& draw) {
  Random random(10), values(11);
  const auto check = [&](DType dtype, std::int64_t batch, std::int64_t channels, const Axes& axes) {
    Pooling p{Pooling::Kind::forward, dtype, batch, channels, axes};
    check_pooling(rig, values, p, data, draw);
    if (!rig.is_gpu()) return;
    // A small one runs on cuDNN. Ebb's kernel gets its chance with a batch that is worth timing.
    p.batch +=
        (1 << 18) / (channels * axes[0].output * axes[0].size * axes[1].output * axes[1].size);
    check_pooling(rig, values, p, data, draw);
  };
  std::vector<DType> types(real_types.begin(), real_types.end());
  if (rig.is_gpu()) types.insert(types.end(), {DType::bf16, DType::f16});
  for (const DType dtype : types) {
    check(dtype, 8, 32, square(axis(28, 2, 2)));
    check(dtype, 3, 64, square(axis(7, 2, 2, 0, 1)));
    check(dtype, 2, 19, square(axis(9, 3, 2, 1, 1)));
    check(dtype, 2, 16, square(axis(12, 3, 2, 0, 1)));
  }
  for (int i = 0; i < count; ++i) {
    const Axes axes{random_axis(random, true), random_axis(random, true)};
    const std::int64_t batch = random.integer(1, 3);
    check(types[i % types.size()], batch, random.pick({1, 3, 8, 17, 32, 70}), axes);
  }
}

/// Leaves some windows with nothing above the lowest finite number, among others that have more.
double mostly_lowest(Random& random, DType dtype) {
  if (random.one_in(4)) return random.one_in(20) ? not_a_number : random.real(-1, 1);
  return random.one_in(6) ? traits_of(dtype).lowest : -infinity;
}

}  // namespace

TEST_ON_BACKENDS("convolutions agree with the naive sum over a sweep of geometries") {
  Random random(8);
  for (int i = 0; i < (rig.is_gpu() ? 28 : 240); ++i) {
    const Axes axes{random_axis(random, false), random_axis(random, false)};
    const std::int64_t groups = random.pick({1, 1, 1, 2, 3}), batch = random.integer(1, 3);
    const std::int64_t channels = groups * random.pick({1, 2, 3, 4, 8, 17});
    const std::int64_t filters = groups * random.pick({1, 2, 5, 8, 16, 19});
    Convolution p = layer(batch, channels, filters, axes, groups);
    p.dtype = real_types[i % 2];
    check_convolution(rig, random, p, 8 * epsilon(p.dtype));
  }
}

TEST_ON_BACKENDS("convolutions with many channels agree with the naive sum") {
  const std::vector<Convolution> layers{
      layer(5, 1, 32, square(axis(28, 5, 1, 2, 2))),
      layer(3, 32, 64, square(axis(14, 5, 1, 2, 2))),
      layer(2, 67, 131, square(axis(7, 3, 1, 1, 1))),
      layer(2, 300, 70, square(axis(9, 1))),
      layer(2, 48, 48, square(axis(11, 3, 2, 0, 1)), 48),
      layer(1, 3, 64, square(axis(45, 7, 2, 3, 3))),
      layer(1, 130, 66, {axis(5, 3, 2, 1, 0), axis(37, 2, 1, 0, 2, 2)}, 2),
      layer(2, 64, 96, square(axis(8, 1, 2))),
      layer(37, 16, 33, square(axis(4, 4))),
      layer(1, 520, 17, {axis(1, 1), axis(150, 3, 1, 1, 1)})};
  Random random(9);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const DType dtype : real_types) {
      if (rig.is_gpu() && dtype == DType::f64 && i >= 2) continue;  // plans are slow to build
      Convolution p = layers[i];
      p.dtype = dtype;
      check_convolution(rig, random, p, 8 * epsilon(dtype));
    }
  }
}

TEST_CASE("depthwise convolutions are right for every border and count of channels [cpu]") {
  Rig rig(false);
  Random random(10);
  for (int i = 0; i < 45; ++i) {
    const std::int64_t size = 3 + i % 3 * 2, channels = random.pick({5, 16, 21, 70});
    const WindowAxis width =
        axis(random.integer(size, 20), size, 1, random.integer(0, size), random.integer(0, size));
    check_convolution(rig, random,
                      layer(2, channels, channels, {random_axis(random, false), width}, channels),
                      8 * epsilon(DType::f32));
  }
}

TEST_CASE("TF32 convolutions keep 10 bits [gpu]" * doctest::skip(!gpu_backend_expected())) {
  Rig rig(true, {.tf32 = true});
  Random random(12);
  check_convolution(rig, random, layer(16, 1, 32, square(axis(28, 5, 1, 2, 2))), 0x1p-10);
  check_convolution(rig, random, layer(16, 32, 64, square(axis(14, 5, 1, 2, 2))), 0x1p-11);
  rig.finish();
}

TEST_ON_BACKENDS("pooling of negative values never picks the padding") {
  sweep_poolings(rig, rig.is_gpu() ? 20 : 120, "negative values",
                 [](Random& random, DType /*dtype*/) { return random.real(-9, -1); });
}

TEST_ON_BACKENDS("pooling gives ties to the first cell") {
  sweep_poolings(rig, rig.is_gpu() ? 12 : 60, "ties", [](Random& random, DType /*dtype*/) {
    return random.pick({-1.0, 0.0, 0.0, 2.0});
  });
}

TEST_ON_BACKENDS("pooling lets NaN win") {
  sweep_poolings(rig, rig.is_gpu() ? 12 : 60, "some NaN", [](Random& random, DType /*dtype*/) {
    return random.one_in(5) ? random.pick({not_a_number, infinity}) : random.real(-1, 1);
  });
}

TEST_ON_BACKENDS("pooling picks a real cell among -inf") {
  sweep_poolings(rig, rig.is_gpu() ? 12 : 60, "mostly -inf", [](Random& random, DType /*dtype*/) {
    return random.one_in(8) ? random.real(-1, 1) : -infinity;
  });
}

TEST_ON_BACKENDS("pooling tells -inf from the lowest finite number") {
  sweep_poolings(rig, rig.is_gpu() ? 24 : 60, "the lowest numbers", mostly_lowest);
}

TEST_CASE("large poolings are right on cuDNN, which deterministic mode takes [gpu]" *
          doctest::skip(!gpu_backend_expected())) {
  Rig rig(true, {.deterministic = true});
  sweep_poolings(rig, 24, "the lowest numbers", mostly_lowest);
}

}  // namespace ebb::test
