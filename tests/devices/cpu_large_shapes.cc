// Shapes large enough to reach the CPU's blocked, threaded and Winograd methods.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "devices/cpu/cpu_backend.h"

namespace ebb::detail {
namespace {

using Index = std::int64_t;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;

Floats random_floats(Index count, unsigned seed) {
  std::mt19937 engine(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(engine() >> 8) * 0x1p-23F - 1;
  return values;
}

/// Checks the error, relative to the largest result, in each instruction set, threaded and not.
void check(const Primitive& primitive, Floats first, Floats second, const Doubles& expected,
           double tolerance) {
  struct alignas(256) Block {
    std::byte bytes[256];
  };
  for (const std::string& set : cpu_instruction_sets()) {
    for (const int threads : {1, 3, 8}) {
      const auto backend = make_cpu_backend({.threads = threads}, set);
      const auto kernel = backend->prepare(primitive, {});
      Block poison;
      std::fill(std::begin(poison.bytes), std::end(poison.bytes), std::byte{0xFF});
      std::vector<Block> workspace((kernel->workspace_bytes() + 255) / 256, poison);
      Floats result(expected.size(), NAN);
      void* const operands[] = {first.data(), second.data(), result.data()};
      const Backend::Use use(*backend);
      kernel->run(operands, workspace.data());

      double largest = 0, worst = 0;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        largest = std::max(largest, std::abs(expected[i]));
        worst =
            std::max(worst, std::isnan(result[i]) ? INFINITY : std::abs(result[i] - expected[i]));
      }
      INFO(set, " on ", threads, " threads");
      CHECK(worst / largest < tolerance);
    }
  }
}

WindowAxis axis(Index input, Index size, Index before, Index after) {
  return {input, before + input + after - size + 1, size, 1, 1, before, after};
}

void check_convolution(Index batch, Index channels, Index filters, WindowAxis h, WindowAxis w,
                       double tolerance) {
  INFO(channels, " channels, ", filters, " filters, window ", h.size);
  const Index taps = h.size * w.size;
  const Floats x = random_floats(batch * h.input * w.input * channels, 1);
  const Floats weights = random_floats(filters * taps * channels, 2);
  const Floats dy = random_floats(batch * h.output * w.output * filters, 3);
  Doubles y(dy.size()), dx(x.size()), dw(weights.size());
  for (Index pixel = 0; pixel < batch * h.output * w.output; ++pixel) {
    for (Index tap = 0; tap < taps; ++tap) {
      const Index row = pixel / w.output % h.output + tap / w.size - h.before;
      const Index column = pixel % w.output + tap % w.size - w.before;
      if (row < 0 || row >= h.input || column < 0 || column >= w.input) continue;
      const Index cell =
          ((pixel / w.output / h.output * h.input + row) * w.input + column) * channels;
      for (Index filter = 0; filter < filters; ++filter) {
        const Index weight = (filter * taps + tap) * channels, output = pixel * filters + filter;
        for (Index c = 0; c < channels; ++c) {
          y[output] += double{x[cell + c]} * weights[weight + c];
          dx[cell + c] += double{dy[output]} * weights[weight + c];
          dw[weight + c] += double{dy[output]} * x[cell + c];
        }
      }
    }
  }
  const auto of_kind = [&](Convolution::Kind kind) {
    return Convolution{kind, DType::f32, batch, channels, filters, 1, {h, w}};
  };
  check(of_kind(Convolution::Kind::forward), x, weights, y, tolerance);
  check(of_kind(Convolution::Kind::input_gradient), dy, weights, dx, tolerance);
  check(of_kind(Convolution::Kind::filter_gradient), x, dy, dw, tolerance);
}

}  // namespace

TEST_CASE("Winograd convolutions stay within 1e-5 of the largest result") {
  check_convolution(20, 32, 64, axis(14, 5, 2, 2), axis(14, 5, 2, 2), 1e-5);
  check_convolution(9, 37, 43, axis(15, 5, 0, 0), axis(21, 5, 5, 3), 1e-5);
  check_convolution(7, 64, 64, axis(16, 3, 1, 1), axis(16, 3, 1, 1), 1e-5);
  check_convolution(4, 75, 83, axis(23, 3, 0, 2), axis(20, 3, 3, 0), 1e-5);
  check_convolution(8, 130, 140, axis(12, 3, 1, 1), axis(12, 3, 1, 1), 1e-5);
}

TEST_CASE("direct convolutions are right across blocks of images and of filters") {
  check_convolution(40, 3, 20, axis(30, 3, 1, 1), axis(30, 4, 2, 1), 2e-6);
  check_convolution(8, 150, 140, axis(5, 2, 1, 0), axis(6, 2, 0, 1), 2e-6);
  check_convolution(2, 24, 40, axis(1, 1, 0, 0), axis(501, 5, 3, 1), 2e-6);
}

TEST_CASE("products are right across cache blocks, in every layout") {
  for (const auto& sizes :
       {std::array<Index, 3>{70, 2300, 400}, {9, 608, 900}, {3, 5, 9000}, {70, 48, 12001}}) {
    const Index m = sizes[0], n = sizes[1], k = sizes[2];
    const Floats a = random_floats(m * k, 4), b = random_floats(k * n, 5);
    for (const int layout : {0, 1, 2, 3}) {
      const bool turn_a = layout % 2 == 1, turn_b = layout / 2 == 1;
      INFO(m, " by ", n, " by ", k, " in layout ", layout);
      Doubles c(m * n);
      for (Index i = 0; i < m * n; ++i) {
        for (Index p = 0; p < k; ++p) {
          c[i] += double{a[turn_a ? p * m + i / n : i / n * k + p]} *
                  b[turn_b ? i % n * k + p : p * n + i % n];
        }
      }
      check(Product{.m = m,
                    .n = n,
                    .k = k,
                    .a = {turn_a, turn_a ? m : k},
                    .b = {turn_b, turn_b ? k : n},
                    .c = {false, n}},
            a, b, c, 2e-6);
    }
  }
}

}  // namespace ebb::detail
