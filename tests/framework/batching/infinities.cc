// Infinite gradients, which the padding of batches and packs must not turn into NaN.
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// `x` is [length, 2], `w` is [2, 2] and `v` is [2]. All are positive, but for `special` elements.
struct Hazard {
  const char* name;
  double special;
  Expr (*apply)(const Expr& x, const Expr& w, const Expr& v);
};

#define HAZARD(special, formula)                                       \
  Hazard {                                                             \
#formula, special,                                                 \
        [](const Expr& x, [[maybe_unused]] const Expr& w,              \
           [[maybe_unused]] const Expr& v) -> Expr { return formula; } \
  }

/// Its value is x, and its derivative is infinite where x is 0.
Expr steep(const Expr& y, const Expr& x) { return sqrt(y - detach(y) + x); }

Expr own_rows(const Expr& x) { return argmin(matmul(x, transpose(x)), 1); }

Expr convolved(const Expr& x, const Expr& w, const ConvOptions& options) {
  return transpose(conv1d(transpose(x), stack({w, w * 2, w * 3}, -1), options));
}

Expr recurrence(const Expr& x, const Expr& w, const Expr& v) {
  Expr h = v;
  for (const Expr& row : unbind(x)) h = linear(h + sum(row), w, v) * 0.25;
  return h;
}

const auto recomputed_linear =
    cell([](const Expr& x, const Expr& w) { return linear(x, w); }, {.recompute = true});

const std::array hazards{
    HAZARD(infinity, x* v),
    HAZARD(infinity, linear(x, w, v)),
    HAZARD(infinity, linear(concatenate({x, x * 2}, 1), concatenate({w, w}, 1))),
    HAZARD(infinity, matmul(x, w)),
    HAZARD(infinity, matmul(w, transpose(x))),
    HAZARD(infinity, matmul(x, stack({w, w}))),
    HAZARD(infinity, linear(sum(x, 0), w)),
    HAZARD(infinity, sum(x, 0) * v),
    HAZARD(infinity, x* broadcast_to(v, x.shape())),
    HAZARD(infinity, x*(select(x, 0, 0) * 0 + v)),
    HAZARD(infinity, recomputed_linear(sum(x, 0), w)),
    HAZARD(infinity, recurrence(x, w, v)),
    HAZARD(infinity, convolved(x, w, {})),
    HAZARD(infinity, convolved(x, w, {.padding = 1})),
    HAZARD(infinity, convolved(x, w, {.stride = 2, .padding = 2, .dilation = 2})),
    HAZARD(infinity, conv1d(unsqueeze(sum(x, 0), 0), reshape(w, {2, 1, 2}))),
    HAZARD(0, v / x),
    HAZARD(0, steep(x + v, x)),
    HAZARD(0, steep(where(x < 9, v, x), x)),
    HAZARD(0, steep(linear(x + 1, w, v), x)),
    HAZARD(0, steep(matmul(x + 1, w), x)),
    HAZARD(0, steep(rms_norm(x + 1, v), x)),
    HAZARD(0, steep(x + mean(x + v, 0), x)),
    HAZARD(0, steep(x + sum(x + v), x)),
    HAZARD(0, steep(index_select(x + v, 0, own_rows(x)), x)),
    HAZARD(0, steep(index_select(w, 0, argmax(x, 1)), x)),
    HAZARD(0, steep(slice(concatenate({x, stack({v})}), 0, 1, x.shape()[0] + 1), x)),
    HAZARD(0, steep(concatenate({min(x, 0), v}), concatenate({min(x, 0), min(x, 0)}))),
};

/// The last row of each sample is special, so the one that padding repeats is too.
Numbers gradients_with(const Context& context, const Passes& passes, const Hazard& hazard) {
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {1, 2, 3, 1}),
                  v = add_parameter(model, "v", {1, 2});
  Graph graph(context, {.passes = passes});
  std::vector<Expr> losses;
  for (int sample = 0; sample < 70; ++sample) {
    const int length = 3 + sample % 4;
    Numbers cells(2 * std::size_t(length), 1);
    cells.back() = hazard.special;
    const Expr x = graph.input({length, 2}, cells);
    losses.push_back(sum(hazard.apply(x, reshape(graph.parameter(w), {2, 2}), graph.parameter(v))));
  }
  graph.backward(sum(losses));
  Numbers all = w.gradient().to_vector<double>();
  std::ranges::copy(v.gradient().to_vector<double>(), std::back_inserter(all));
  return all;
}

}  // namespace

TEST_EVERYWHERE("a gradient that is infinite without batching is so with it") {
  const Context context = context_on(device);
  for (const Hazard& hazard : hazards) {
    INFO(std::string(hazard.name));
    const Numbers expected = gradients_with(context, Passes::none(), hazard),
                  actual = gradients_with(context, {}, hazard);
    CHECK(std::ranges::any_of(expected, [](double one) { return std::isinf(one); }));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (std::isinf(expected[i])) CHECK(actual[i] == expected[i]);
      if (std::isfinite(expected[i]))
        CHECK(actual[i] == doctest::Approx(expected[i]).epsilon(1e-4));
    }
  }
}

TEST_EVERYWHERE("an infinite cell reaches only the taps of a packed convolution that read it") {
  const Context context = context_on(device);
  const Parameter taps = add_parameter(Model(context), "taps", {1, 1, 1});
  Graph graph(context);
  std::vector<Expr> sums;
  for (const int length : {3, 4, 5, 6, 7}) {
    Numbers cells(length, 1);
    cells.front() = infinity;
    sums.push_back(
        sum(conv1d(graph.input({1, length}, cells), reshape(graph.parameter(taps), {1, 1, 3}))));
  }
  graph.backward(sum(sums));
  CHECK(taps.gradient().to_vector<double>() == Numbers{infinity, 15, 15});
}

}  // namespace ebb::test
