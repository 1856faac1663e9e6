// Infinities, NaNs, extreme arguments, kinks and counts that 16 bits cannot hold.
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

using Function = Expr (*)(Operand);

/// Checks the value and the gradient of its sum, in f32 and f64, with and without the passes.
void check_at(const Context& context, Function function, const Numbers& at, const Numbers& value,
              const Numbers& gradient, Location where = Location::here()) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Passes passes : {Passes{}, Passes::none()}) {
      INFO(to_string(dtype), ", fusion ", passes.fusion);
      Graph graph(context, {.precision = dtype, .passes = passes});
      const Expr x = graph.input({at.size()}, at), y = function(x);
      check_close(numbers(y), value, 1e-6, where);
      if (gradient.empty()) continue;
      INFO("gradient");
      check_close(numbers(grad(sum(y), x)), gradient, 1e-6, where);
    }
  }
}

constexpr double inf = infinity, nan = not_a_number;

}  // namespace

// clab/dynet#1634, clab/dynet#218
TEST_ON_DEVICES("softmax and cross_entropy take masks and distant scores") {
  const Context context = exact_context(device);
  const double low = 1 / (1 + std::exp(2)), high = 1 - low;
  const Function logs = [](Operand x) { return log_softmax(x); };
  const Function first = [](Operand x) { return cross_entropy(x, 0); };
  const Function second = [](Operand x) { return cross_entropy(x, 1); };
  check_at(context, logs, {1, -inf, 3}, {std::log(low), -inf, std::log(high)},
           {1 - 3 * low, 1, 1 - 3 * high});
  check_at(context, logs, {0, -200}, {0, -200}, {-1, 1});
  check_at(context, logs, {1e30, 1e30}, {-std::log(2), -std::log(2)}, {0, 0});
  check_at(context, [](Operand x) { return slice(softmax(x), 0, 0, 2); }, {1, -inf, 3}, {low, 0},
           {low * high, 0, -low * high});
  check_at(context, first, {1, -inf, 3}, {-std::log(low)}, {low - 1, 0, high});
  check_at(context, first, {0, -200}, {0}, {0, 0});
  check_at(context, second, {0, -200}, {200}, {1, -1});
  check_at(context, second, {1, -inf, 3}, {inf}, {low, -1, high});
  check_at(context, first, {1, nan}, {nan}, {nan, nan});
}

TEST_ON_DEVICES("NaN passes through relu, maxima and minima") {
  const Context context = exact_context(device);
  check_at(context, relu, {nan, -inf, inf}, {nan, 0, inf}, {1, 0, 1});
  check_at(context, [](Operand x) { return leaky_relu(x); }, {nan}, {nan}, {});
  check_at(context, [](Operand x) { return elu(x); }, {nan}, {nan}, {});
  const Function with_each = [](Operand x) {
    const std::vector<Expr> pair = chunk(x, 2);
    return concatenate({maximum(pair[0], pair[1]), minimum(pair[0], pair[1])});
  };
  check_at(context, with_each, {nan, 1, 1, nan}, {nan, nan, nan, nan}, {});
  for (const int position : {0, 9, 36}) {
    INFO("position ", position);
    Numbers values(37, 1);
    values[position] = nan;
    check_at(context, max, values, {nan}, {});
    check_at(context, min, values, {nan}, {});
    check_at(context, argmax, values, {1.0 * position}, {});
    check_at(context, argmin, values, {1.0 * position}, {});
  }
  const Function pool = [](Operand x) { return max_pool2d(reshape(x, {1, 2, 4})); };
  check_at(context, pool, {nan, 1, 2, 3, 4, 5, 6, nan}, {nan, nan}, {});
  check_at(context, pool, Numbers(8, -inf), {-inf, -inf}, {1, 0, 1, 0, 0, 0, 0, 0});
}

TEST_ON_DEVICES("activations saturate without overflow") {
  const Context context = exact_context(device);
  const Numbers far{-inf, -1e30, -1000, -100, 100, 1000, 1e30, inf};
  const Numbers flat(8, 0), step{0, 0, 0, 0, 1, 1, 1, 1};
  check_at(context, softplus, far, {0, 0, 0, 0, 100, 1000, 1e30, inf}, step);
  check_at(context, sigmoid, far, step, flat);
  check_at(context, tanh, far, {-1, -1, -1, -1, 1, 1, 1, 1}, flat);
  check_at(context, erf, far, {-1, -1, -1, -1, 1, 1, 1, 1}, flat);
  check_at(
      context, [](Operand x) { return elu(x); }, far, {-1, -1, -1, -1, 100, 1000, 1e30, inf}, step);
  for (const Function gated : {Function{silu}, Function{gelu}}) {
    check_at(context, gated, {-1e30, -100, 100, 1e30}, {0, 0, 100, 1e30}, {0, 0, 1, 1});
  }
}

TEST_ON_DEVICES("gradients at kinks and at the edges of domains are PyTorch's") {
  const Context context = exact_context(device);
  check_at(context, relu, {0}, {0}, {0});
  check_at(context, [](Operand x) { return leaky_relu(x, 0.25); }, {0}, {0}, {0.25});
  check_at(context, max, {2, 2, 1, 2}, {2}, {1. / 3, 1. / 3, 0, 1. / 3});
  check_at(context, max, {-inf, -inf}, {-inf}, {0.5, 0.5});
  check_at(context, [](Operand x) { return pow(x, 0); }, {0, 1e-40, inf, nan}, {1, 1, 1, 1},
           {0, 0, 0, 0});
  check_at(context, sqrt, {0, -1}, {0, nan}, {inf, nan});
  check_at(context, log, {0, -1}, {-inf, nan}, {inf, -1});
  check_at(context, [](Operand x) { return pow(slice(x, 0, 0, 2), slice(x, 0, 2, 4)); },
           {0, 0, 0, 2}, {1, 0}, {0, 0, 0, 0});
}

TEST_ON_DEVICES("the gradient of det at a singular matrix is its cofactors") {
  const Context context = exact_context(device);
  const Function of_two = [](Operand x) { return det(reshape(x, {-1, 2, 2})); };
  check_at(context, of_two, {1, 2, 2, 4, 1, 1, -1, -1, 0, 0, 0, 0, 1, 2, 3, 4}, {0, 0, 0, -2},
           {4, -2, -2, 1, -1, 1, -1, 1, 0, 0, 0, 0, 4, -3, -2, 1});
  check_at(
      context,
      [](Operand x) {
        return det(reshape(x, {3, 3}));
      },
      Numbers(9, 2), {0}, Numbers(9, 0));

  // The first cofactor is e i - f h. The second matrix is singular but for rounding.
  Graph graph(context, {.precision = DType::f64});
  for (const Numbers& m : {Numbers(9, 2), Numbers{.1, .2, .3, .4, .5, .6, .7, .8, .9}}) {
    const Expr a = graph.input({3, 3}, m, {.dtype = DType::f64});
    check_close(numbers(grad(select(flatten(grad(det(a), a)), 0, 0), a)),
                {0, 0, 0, 0, m[8], -m[7], 0, -m[5], m[4]}, 1e-9);
  }

  // The last cofactor of a diagonal matrix is the product of the others, however unlike they are.
  const Expr diagonal_of = graph.input({4}, {1e12, 3, 5, 1e-6}, {.dtype = DType::f64});
  const Expr a = diag_embed(diagonal_of);
  const Numbers slopes = numbers(grad(select(flatten(grad(det(a), a)), 0, 15), diagonal_of));
  check_close({slopes[0] / 15, slopes[1] / 5e12, slopes[2] / 3e12}, {1, 1, 1}, 1e-9);
}

TEST_ON_DEVICES("a whole power has the sign, the size and the slope of any other") {
  Graph graph(exact_context(device));
  const Numbers bases{-1.5, -0.75, 0.875, 1.25};
  const Expr x = graph.input({4}, bases);
  for (int exponent = -9; exponent <= 9; ++exponent) {
    Numbers powers, slopes;
    for (const double base : bases) {
      powers.push_back(std::pow(base, exponent));
      slopes.push_back(exponent * std::pow(base, exponent - 1));
    }
    check_close(numbers(pow(x, exponent)), powers, 1e-6);
    check_close(numbers(grad(sum(pow(x, exponent)), x)), slopes, 1e-6);
  }
}

TEST_ON_DEVICES("circular padding crops before it wraps") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({5}, {0, 1, 2, 3, 4});
  check_close(numbers(pad(x, {2, -2}, {PadMode::circular})), {1, 2, 0, 1, 2});
  check_close(numbers(pad(x, {-3, 2}, {PadMode::circular})), {3, 4, 3, 4});
  check_close(numbers(pad(x, {-1, -1}, {PadMode::circular})), {1, 2, 3});
  CHECK_ERROR(pad(x, {4, -2}, {PadMode::circular}), "too short");
}

TEST_ON_DEVICES("a number beside a 16-bit expression keeps its range and digits") {
  const Context context = exact_context(device);
  Graph half(context, {.precision = DType::f16}), brain(context, {.precision = DType::bf16});
  CHECK((half.input({}, {0x1p-10}) * 0x1p17).item() == 128);
  CHECK((half.input({}, {0x1p15}) / 0x1p17).item() == 0.25);
  CHECK((0x1p17 / half.input({}, {0x1p15})).item() == 4);
  CHECK((257 - brain.input({}, {256})).item() == 1);
  CHECK(pow(brain.input({}, {-1}), 257).item() == -1);
}

TEST_ON_DEVICES("16-bit means and ties count more elements than the type can") {
  const Context context = exact_context(device);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const int count : {257, 70000}) {
      INFO(to_string(dtype), ", ", count, " elements");
      Graph graph(context, {.precision = dtype});
      const Expr x = graph.input({count}, Numbers(count, 1.5));
      CHECK(mean(x).item() == 1.5);
      CHECK(mean(x, 0).item() == 1.5);
      for (const Expr& y : {mean(x), max(x)}) {
        const double share = numbers(grad(y * 1024, x))[0];
        CHECK(share * count / 1024 == doctest::Approx(1).epsilon(0x1p-8).scale(0));
      }
    }
    Graph graph(context, {.precision = dtype});
    const Expr large = graph.input({}, {49152});
    CHECK(mean({large, large}).item() == 49152);
  }
}

TEST_ON_DEVICES("nextafter takes one step in each type") {
  Graph graph(exact_context(device));
  const auto check = [&]<class T>(T, DType dtype) {
    using Limits = std::numeric_limits<T>;
    const std::vector<T> values{1,
                                -1,
                                3,
                                T(0.1),
                                2 - Limits::epsilon(),
                                2 * Limits::min(),
                                Limits::max(),
                                -Limits::infinity(),
                                Limits::quiet_NaN()};
    Numbers expected;
    for (const T from : values) {
      for (const T to : values) expected.push_back(std::nextafter(from, to));
    }
    const Expr to = graph.input({values.size()}, values, {.dtype = dtype});
    CHECK(difference(numbers(nextafter(unsqueeze(to, 1), to)), expected, 0) == "");
    CHECK(nextafter(zeros_like(to[0]), to[1]).item() == -Limits::min());
  };
  check(float{}, DType::f32);
  check(double{}, DType::f64);
  const auto steps = [&](DType dtype) {
    return numbers(nextafter(graph.input({4}, {1, 1, -1.5, 0}, {.dtype = dtype}),
                             graph.input({4}, {2, 0, -2, 1}, {.dtype = dtype})));
  };
  CHECK(steps(DType::bf16) == Numbers{1 + 0x1p-7, 1 - 0x1p-8, -1.5 - 0x1p-7, 0x1p-126});
  CHECK(steps(DType::f16) == Numbers{1 + 0x1p-10, 1 - 0x1p-11, -1.5 - 0x1p-10, 0x1p-24});
}

}  // namespace ebb::test
