// The table of ragged_steps().
#include "tests/framework/batching/ragged_steps.h"

namespace ebb::test {

RaggedWeights::RaggedWeights(const Model& model)
    : square(model.scope("square"), 6, 6),
      words(model.scope("words"), 11, 6),
      vector(model.add("vector", {6}, init::normal())),
      places(model.add("places", {400, 6}, init::normal())),
      filters(model.add("filters", {6, 3, 3}, init::normal(0, 0.3))),
      cube(model.add("cube", {2, 6, 6}, init::normal(0, 0.3))),
      block(model.scope("block"), 6, 2, {.dropout = 0}),
      causal_block(model.scope("causal"), 6, 3,
                   {.dropout = 0, .causal = true, .key_heads = 1, .rotary = RotaryOptions{}}),
      dropping_block(model.scope("dropping"), 6, 2, {.dropout = 0.2}) {}

Expr RaggedSample::indices(std::int64_t count, std::int64_t limit) const {
  std::vector<int> all(static_cast<std::size_t>(count));
  for (int& one : all) one = static_cast<int>(random() % limit);
  return graph.input({count}, all);
}

Expr RaggedSample::numbers(const Shape& shape) const {
  std::vector<float> all(static_cast<std::size_t>(shape.size()));
  for (float& one : all) one = static_cast<float>(random() % 2001) / 1000 - 1;
  return graph.input(shape, all);
}

#define STEP(formula)                                                 \
  []([[maybe_unused]] const RaggedSample& s, const Expr& x) -> Expr { \
    [[maybe_unused]] const std::int64_t n = x.shape()[0];             \
    [[maybe_unused]] const RaggedWeights& w = s.weights;              \
    return formula;                                                   \
  }

const std::vector<RaggedStep>& ragged_steps() {
  static const auto pairs = [](const Expr& x) { return matmul(x, transpose(tanh(x))); };
  static const auto heads = [](const Expr& x) { return transpose(reshape(x, {-1, 2, 3}), 0, 1); };
  static const auto pooled = cell([](const Expr& x) { return x - mean(tanh(x), 0); });
  static const std::vector<RaggedStep> all{
      {"linear", STEP(gelu(w.square(x)) * 0.5)},
      {"norms", STEP(layer_norm(x, s.graph.parameter(w.vector)) + rms_norm(x))},
      {"embedding", STEP(x * w.words(s.indices(n, 11)))},
      {"places", STEP(x + slice(s.graph.parameter(w.places), 0, 0, n))},
      {"constants", STEP(x * unsqueeze(sin(arange(s.graph, n, {.dtype = x.dtype()})), 1) +
                         s.graph.zeros({n, 6}) + ones_like(x))},
      {"where", STEP(where(x > 0, x, s.numbers({n, 1})))},
      {"dropout", STEP(dropout(x, 0.3) + transpose(dropout(transpose(x), 0.4)))},
      {"noise", STEP(x + 0.1 * randn_like(x))},
      {"own vector", STEP(x * s.numbers({6}) + broadcast_to(s.numbers({6}), {n, 6}))},
      {"sum and mean", STEP(x - mean(x, 0) + sum(x) / 50 + sum(x, 1, {.keep_dims = true}))},
      {"extremes", STEP(x - max(x, 0) + min(x, 0, {.keep_dims = true}))},
      {"ties", STEP(x + max(relu(x - 9) + relu(x), 0))},
      {"argmax", STEP(x * cast(argmax(x, 0) < argmin(x, 0), x.dtype()))},
      {"variance", STEP(x / sqrt(var(x, 0, {.correction = 0}) + 1) + logsumexp(x, 0))},
      {"softmax", STEP(softmax(x, 0) + log_softmax(x, 0) + softmax(x, 1))},
      {"cumsum of columns", STEP(cumsum(x, 1))},
      {"cumsum of rows", STEP(cumsum(x, 0) / 8), false},
      {"cumprod of columns", STEP(cumprod(tanh(x), 1) + x * (x > 0))},
      {"select", STEP(x + select(x, 0, 0) * select(x, 0, -1))},
      {"slices", STEP(concatenate({slice(x, 0, n / 2, n), slice(x, 0, 0, 2)}))},
      {"columns", STEP(concatenate({slice(x, 1, 2, 6), chunk(x, 3, 1)[0]}, 1))},
      {"prefix", STEP(concatenate({unsqueeze(s.graph.parameter(w.vector), 0), x}))},
      {"turned slices", STEP(transpose(slice(pad(transpose(x), {1, 2}), 1, 2, n + 2)))},
      {"roll and flip", STEP(roll(x, 1, 0) + flip(x, 0))},
      {"unbind and stack", STEP(stack(unbind(tanh(x))))},
      {"sum of a list", STEP(x + mean(unbind(x)))},
      {"flatten", STEP(x * sum(tanh(flatten(x))) / 20)},
      {"index_select", STEP(index_select(x, 0, s.indices(n + 3, n)))},
      {"two rows", STEP(x + sum(index_select(x, 0, s.indices(2, n)), 0))},
      {"index_add",
       STEP(index_add(x, 0, s.indices(2 * n, n), tanh(index_select(x, 0, s.indices(2 * n, n)))))},
      {"into three rows",
       STEP(x * sum(square(index_add(s.numbers({3, 6}), 0, s.indices(n, 3), x)), 0) / 50)},
      {"segments",
       STEP(segment_softmax(x, s.indices(n, n), n) + segment_max(x, s.indices(n, n), n))},
      {"labels",
       STEP(x * cross_entropy(x, s.indices(n, 6)) + unsqueeze(pick(x, s.indices(n, 6)), 1))},
      {"labels among words", STEP(x * cross_entropy(pairs(x), s.indices(n, n)) +
                                  unsqueeze(pick(pairs(x), s.indices(n, n)), 1))},
      {"one word", STEP(x * cross_entropy(sum(x, 1), n - 1))},
      {"pairs", STEP(matmul(softmax(pairs(x), 1), x) + matmul(transpose(softmax(pairs(x), 0)), x))},
      {"outer sum", STEP(matmul(tanh(sum(x, 1, {.keep_dims = true}) + mean(x, 1)), x) / 4)},
      {"other length", STEP(matmul(tanh(matmul(x, transpose(s.numbers({n % 5 + 2, 6})))),
                                   s.numbers({n % 5 + 2, 6})))},
      {"pooling by a vector", STEP(x + matmul(softmax(matmul(x, mean(x, 0)), 0), x))},
      {"covariance", STEP(matmul(x, matmul(transpose(x), x)) / 40)},
      {"heads", STEP(flatten(transpose(matmul(softmax(pairs(heads(x))), heads(x)), 0, 1), 1))},
      {"biaffine",
       STEP(sum(matmul(tanh(matmul(matmul(x, s.graph.parameter(w.cube)), transpose(x))), x), 0) /
            4)},
      {"conv1d", STEP(transpose(conv1d(transpose(x), s.graph.parameter(w.filters),
                                       {.padding = 2, .dilation = 2, .groups = 2})))},
      {"strided conv1d", STEP(transpose(conv1d(transpose(x), s.graph.parameter(w.filters),
                                               {.stride = 2, .padding = 3, .groups = 2})))},
      {"attention", STEP(w.block(x))},
      {"causal attention", STEP(w.causal_block(x))},
      {"attention with dropout", STEP(w.dropping_block(x))},
      {"cross attention",
       STEP(scaled_dot_product_attention(x, s.numbers({n % 4 + 2, 6}), s.numbers({n % 4 + 2, 6})))},
      {"one query",
       STEP(x + scaled_dot_product_attention(mean(x, 0, {.keep_dims = true}), x, tanh(x)))},
      {"masked attention",
       STEP(scaled_dot_product_attention(x, x, x, {.mask = s.numbers({n, n}) > -0.5}))},
      {"cell", STEP(pooled(x))},
      {"sort", STEP(sort(x, 0).values), false},
  };
  return all;
}

}  // namespace ebb::test
