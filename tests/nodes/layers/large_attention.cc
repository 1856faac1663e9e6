// Attention in 16 bits against its definition in plain loops, at sizes that a GPU fuses.
#include <numeric>

#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

struct AttentionCase {
  std::int64_t queries, keys, width;
  bool causal = false;
  std::int64_t group = 1;  ///< of heads that share a key head
  double dropout = 0;
  double scale = 0.125;
};

/// Of one key head, and of the heads that share it.
struct AttentionArrays {
  Numbers q, k, v, y;
};

/// Gives y and the gradients. `factors` is what dropout multiplies each weight by.
AttentionArrays attention_by_definition(const AttentionCase& c, const AttentionArrays& given,
                                        const Numbers& factors) {
  const auto& [q, k, v, dy] = given;
  AttentionArrays out{Numbers(q.size()), Numbers(k.size()), Numbers(v.size()), Numbers(q.size())};
  const std::int64_t w = c.width;
  const auto dot = [w](const double* a, const double* b) {
    return std::inner_product(a, a + w, b, 0.0);
  };
  const auto add = [w](double* to, double factor, const double* from) {
    for (std::int64_t d = 0; d < w; ++d) to[d] += factor * from[d];
  };
  for (std::int64_t i = 0; i < c.group * c.queries; ++i) {
    const std::int64_t seen = c.causal ? std::min(i % c.queries + 1, c.keys) : c.keys;
    Numbers weights(seen);
    for (std::int64_t j = 0; j < seen; ++j) weights[j] = c.scale * dot(&q[i * w], &k[j * w]);
    const double peak = std::ranges::max(weights);
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - peak);
    for (std::int64_t j = 0; j < seen; ++j) {
      weights[j] /= total;
      add(&out.y[i * w], weights[j] * factors[i * c.keys + j], &v[j * w]);
      add(&out.v[j * w], weights[j] * factors[i * c.keys + j], &dy[i * w]);
    }
    const double mean_slope = dot(&dy[i * w], &out.y[i * w]);
    for (std::int64_t j = 0; j < seen; ++j) {
      const double slope = factors[i * c.keys + j] * dot(&dy[i * w], &v[j * w]) - mean_slope;
      add(&out.q[i * w], c.scale * weights[j] * slope, &k[j * w]);
      add(&out.k[j * w], c.scale * weights[j] * slope, &q[i * w]);
    }
  }
  return out;
}

/// Of [1, key heads * group, ...], the part of the last key head.
Numbers last_heads(const Expr& x, std::int64_t group) {
  return numbers(slice(x, 1, x.shape()[1] - group, x.shape()[1]));
}

/// With equal scores and a unit vector for each of some keys' values, the result shows the mask.
Numbers dropout_factors(const AttentionCase& c, Graph& graph, const Shape& q, const Shape& k,
                        const std::function<Expr(Expr, Expr, Expr)>& attend) {
  Numbers factors(c.group * c.queries * c.keys, 1);
  for (std::int64_t first = 0; c.dropout > 0 && first < c.keys; first += c.width) {
    const std::int64_t count = std::min(c.width, c.keys - first);
    Numbers units(c.keys * c.width);
    for (std::int64_t d = 0; d < count; ++d) units[(first + d) * c.width + d] = 1;
    const Expr v = broadcast_to(graph.input({c.keys, c.width}, units), k);
    const Numbers y = last_heads(attend(graph.zeros(q), graph.zeros(k), v), c.group);
    for (std::int64_t i = 0; i < c.group * c.queries * count; ++i) {
      const bool kept = y[i / count * c.width + i % count] != 0;
      factors[i / count * c.keys + first + i % count] = kept ? 1 / (1 - c.dropout) : 0;
    }
  }
  return factors;
}

/// The first column of q and k lowers every score by 1024 times the scale.
void check_low_scores(const Context& context, const AttentionCase& c, DType dtype) {
  INFO(c.queries, " queries and ", c.keys, " keys of width ", c.width, ", causal ", c.causal,
       ", in ", to_string(dtype));
  const std::int64_t key_heads =
      context.device().is_gpu() ? (1 << 20) / (c.group * c.queries * c.keys) + 2 : 1;
  Graph graph(context, {dtype});
  const auto input = [&](std::int64_t heads, std::int64_t rows, double phase, double first) {
    Numbers values = wave(heads * rows * c.width, phase);
    for (std::size_t i = 0; i < values.size(); i += c.width) values[i] = first;
    return graph.input({1, heads, rows, c.width}, values);
  };
  const auto attend = [&](Expr q, Expr k, Expr v) {
    context.device().reseed(11);
    return scaled_dot_product_attention(
        q, k, v, {.causal = c.causal, .dropout = c.dropout, .scale = c.scale});
  };
  const Expr q = input(key_heads * c.group, c.queries, 0, 32), k = input(key_heads, c.keys, 1, -32);
  const Expr v = input(key_heads, c.keys, 2, 0), dy = input(key_heads * c.group, c.queries, 3, 0);
  const AttentionArrays expected = attention_by_definition(
      c, {last_heads(q, c.group), last_heads(k, 1), last_heads(v, 1), last_heads(dy, c.group)},
      dropout_factors(c, graph, q.shape(), k.shape(), attend));

  const Expr y = attend(q, k, v);
  const std::vector<Expr> slopes = grad(sum(cast(y * dy, DType::f32)), std::vector{q, k, v});
  const auto check = [&](const std::string& name, const Expr& result, const Numbers& right) {
    INFO(name);
    CHECK(std::isfinite(sum(cast(result, DType::f32)).item()));
    const Numbers actual = last_heads(result, result.shape()[1] / key_heads);
    double error = 0, size = 0;
    for (std::size_t i = 0; i < right.size(); ++i) {
      if (i % c.width == 0) continue;  // There dq is a sum of large terms that cancel.
      error += std::pow(actual[i] - right[i], 2);
      size += std::pow(right[i], 2);
    }
    CHECK(std::sqrt(error) <= std::sqrt(size) * (dtype == DType::f16 ? 0x1p-9 : 0x1p-6));
  };
  check("y", y, expected.y);
  check("dq", slopes[0], expected.q);
  check("dk", slopes[1], expected.k);
  check("dv", slopes[2], expected.v);
}

void check_low_scores(const std::string& device, std::initializer_list<AttentionCase> cases) {
  const Context context = exact_context(device);
  for (const AttentionCase& one : cases) {
    for (const DType dtype : {DType::bf16, DType::f16}) check_low_scores(context, one, dtype);
    if (device == "cpu") break;  // It composes them all alike.
  }
}

TEST_ON_DEVICES("attention with very low scores is right for any number of keys") {
  check_low_scores(device, {{40, 65, 8},
                            {128, 64, 64},
                            {128, 192, 64},
                            {197, 197, 64},
                            {33, 256, 32},
                            {130, 320, 128, false, 4}});
}

TEST_ON_DEVICES(
    "causal attention with very low scores is right for more keys than queries, or fewer") {
  check_low_scores(
      device,
      {{70, 50, 8, true, 2}, {192, 192, 64, true}, {300, 192, 64, true}, {100, 448, 40, true}});
}

TEST_ON_DEVICES("attention with very low scores has the gradient of the weights that it dropped") {
  check_low_scores(
      device,
      {{50, 50, 16, true, 1, 0.25}, {100, 192, 64, false, 2, 0.1}, {256, 77, 64, true, 1, 0.5}});
}

TEST_ON_DEVICES("attention reads positions that overlap in memory") {
  const AttentionCase c{.queries = 512, .keys = 512, .width = 16};
  Graph graph(exact_context(device));
  const Expr x = unfold(graph.input({1, 4, 513 * 8L}, wave(513 * 32L, 0)), -1, 16, 8);
  const Numbers y = last_heads(scaled_dot_product_attention(x, x, x, {.scale = c.scale}), 1);
  const Numbers head = last_heads(x, 1);
  const Numbers right =
      attention_by_definition(c, {head, head, head, head}, Numbers(512 * 512L, 1)).y;
  for (std::size_t i = 0; i < y.size(); ++i) REQUIRE(std::abs(y[i] - right[i]) < 1e-5);
}

TEST_ON_DEVICES("causal attention is right with a scale that is negative or 0") {
  for (const double scale : {-0.125, 0.0})
    check_low_scores(device, {{128, 128, 8, true, 1, 0, scale}});
}

}  // namespace
}  // namespace ebb::test
