// The table of op cases: norms and attention.
#include <cmath>

#include "tools/op_table/row.h"

namespace ebb::test {
namespace {

Array mean_over(const Array& x, const Index& axes) {
  Shape kept = x.shape;
  for (const std::int64_t axis : axes) kept[static_cast<int>(axis)] = 1;
  return naive::reduce(x, axes, naive::mean, kept);
}

Array over_rms(const Array& x, const Index& axes, double epsilon) {
  const Array squares = mean_over(naive::each(x, x, times), axes);
  return naive::tabulate(
      x.shape, [&](const Index& i) { return x.at(i) / std::sqrt(squares.at(i) + epsilon); });
}

Array standardized(const Array& x, const Index& axes, double epsilon = 1e-5) {
  return over_rms(naive::each(x, mean_over(x, axes), minus), axes, epsilon);
}

/// With the operands after the first as weight and bias, in that shape.
Array with_affine(const Array& x, Arrays operands, const Shape& shape) {
  const Array scaled = naive::each(x, naive::reshape(operands[1], shape), times);
  return operands.size() > 2 ? naive::each(scaled, naive::reshape(operands[2], shape), plus)
                             : scaled;
}

/// For [heads, positions, width]. Query i sees the keys up to i + lead. A fourth operand is added
/// to the scores, or with `is_flag` hides those where it is 0.
Array attended(Arrays a, std::int64_t lead, double scale, bool is_flag = false) {
  const Shape &q = a[0].shape, &v = a[2].shape;
  return naive::tabulate({q[0], q[1], v[2]}, [&](const Index& at) {
    const std::int64_t head = at[0] / (q[0] / v[0]);
    double total = 0, sum = 0;
    for (std::int64_t j = 0; j < v[1] && j <= at[1] + lead; ++j) {
      double score = 0;
      for (std::int64_t d = 0; d < q[2]; ++d)
        score += a[0].at({at[0], at[1], d}) * a[1].at({head, j, d});
      const double mask = a.size() > 3 ? a[3].at({at[0], at[1], j}) : 0;
      const double weight =
          is_flag ? mask * std::exp(scale * score) : std::exp(scale * score + mask);
      total += weight;
      sum += weight * a[2].at({head, j, at[2]});
    }
    return total == 0 ? 0 : sum / total;
  });
}

Array rotated(const Array& x, double first, double base, bool interleaved) {
  const std::int64_t pairs = x.shape[-1] / 2;
  return naive::tabulate(x.shape, [&](Index at) {
    const double own = x.at(at);
    const std::int64_t i = at.back(), pair = interleaved ? i / 2 : i % pairs;
    at.back() = interleaved ? i ^ 1 : (i + pairs) % (2 * pairs);
    const double angle = (first + static_cast<double>(at[at.size() - 2])) /
                         std::pow(base, static_cast<double>(pair) / static_cast<double>(pairs));
    return own * std::cos(angle) + (i < at.back() ? -1 : 1) * x.at(at) * std::sin(angle);
  });
}

}  // namespace

// clang-format off
Rows network_rows() {
  const Input cube = any({2, 3, 8}), images = any({2, 4, 2, 3}), four = any({4}), eight = any({8});
  const Input q = any({2, 3, 4}), k = any({2, 4, 4}), v = any({2, 4, 3});
  const Input flags = given({3, 4}, {1, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0}, DType::boolean);
  return {
    {"layer_norm", {cube}, [](Exprs x) { return layer_norm(x[0]); },
     [](Arrays a) { return standardized(a[0], {2}); }},
    {"layer_norm", {cube, eight, eight}, [](Exprs x) { return layer_norm(x[0], x[1], x[2]); },
     [](Arrays a) { return with_affine(standardized(a[0], {2}), a, {8}); }},
    {"layer_norm, epsilon 0.5", {cube, any({3, 8})},
     [](Exprs x) { return layer_norm(x[0], x[1], {.epsilon = 0.5}); },
     [](Arrays a) { return with_affine(standardized(a[0], {1, 2}, 0.5), a, {3, 8}); }},
    {"layer_norm", {any({0, 4}), four, four}, [](Exprs x) { return layer_norm(x[0], x[1], x[2]); },
     [](Arrays a) { return a[0]; }},
    {"rms_norm", {any({3, 5}), any({5})}, [](Exprs x) { return rms_norm(x[0], x[1], {1e-6}); },
     [](Arrays a) { return with_affine(over_rms(a[0], {1}, 1e-6), a, {5}); }},
    {"batch_norm", {images, four, four}, [](Exprs x) { return batch_norm(x[0], x[1], x[2]); },
     [](Arrays a) { return with_affine(standardized(a[0], {0, 2, 3}), a, {4, 1, 1}); }},
    {"batch_norm", {any({5, 8}), eight, eight}, [](Exprs x) { return batch_norm(x[0], x[1], x[2]); },
     [](Arrays a) { return with_affine(standardized(a[0], {0}), a, {8}); }},
    {"group_norm 2", {images, four, four}, [](Exprs x) { return group_norm(x[0], 2, x[1], x[2]); },
     [](Arrays a) {
       const Array groups = standardized(naive::reshape(a[0], {4, 12}), {1});
       return with_affine(naive::reshape(groups, a[0].shape), a, {4, 1, 1}); }},
    {"group_norm 4", {images}, [](Exprs x) { return group_norm(x[0], 4); },
     [](Arrays a) { return standardized(a[0], {2, 3}); }},
    {"weight_norm", {any({4, 2, 2}), any({4, 1, 1})}, [](Exprs x) { return weight_norm(x[0], x[1]); },
     [](Arrays a) {
       return naive::each(with_affine(over_rms(a[0], {1, 2}, 0), a, {4, 1, 1}), {{}, {0.5}}, times); }},

    {"scaled_dot_product_attention", {q, k, v},
     [](Exprs x) { return scaled_dot_product_attention(x[0], x[1], x[2]); },
     [](Arrays a) { return attended(a, 4, 0.5); }},
    {"scaled_dot_product_attention, causal and grouped", {any({4, 3, 4}), k, v},
     [](Exprs x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.causal = true}); },
     [](Arrays a) { return attended(a, 0, 0.5); }},
    {"scaled_dot_product_attention, offset and biased", {q, k, v, any({2, 1, 4})},
     [](Exprs x) { return scaled_dot_product_attention(x[0], x[1], x[2],
                              {.causal = true, .offset = 1, .mask = x[3], .scale = 0.3}); },
     [](Arrays a) { return attended(a, 1, 0.3); }},
    {"scaled_dot_product_attention, masked", {q, k, v, flags},
     [](Exprs x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.mask = x[3]}); },
     [](Arrays a) { return attended(a, 4, 0.5, true); }},
    {"scaled_dot_product_attention", {q, any({2, 0, 4}), any({2, 0, 3})},
     [](Exprs x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.causal = true}); },
     [](Arrays a) { return attended(a, 0, 0.5); }},
    {"rotary_embedding", {cube}, [](Exprs x) { return rotary_embedding(x[0]); },
     [](Arrays a) { return rotated(a[0], 0, 10000, false); }},
    {"rotary_embedding, interleaved", {any({3, 6})},
     [](Exprs x) { return rotary_embedding(x[0], {.offset = 40, .base = 50, .interleaved = true}); },
     [](Arrays a) { return rotated(a[0], 40, 50, true); }},
  };
}
// clang-format on

}  // namespace ebb::test
