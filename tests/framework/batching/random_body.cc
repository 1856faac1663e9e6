// A seeded random function of one sample.
#include "tests/framework/batching/random_body.h"

#include <random>

namespace ebb::test {
namespace {

constexpr int n = body_width;

/// Draws are sequenced by statements, so that the order of recording is the same everywhere.
class Builder {
 public:
  Builder(Graph& graph, const BodyWeights& weights, const BodyArguments& given, unsigned seed,
          unsigned twist)
      : graph_(graph),
        weights_(weights),
        given_(given),
        random_(seed),
        until_twist_(twist),
        values_{given.x, given.left, given.right} {}

  std::array<Expr, 2> run(bool with_images) {
    for (int ops = 1 + choose(7); ops > 0; --ops) {
      const Expr a = any(), b = any();
      const int family = choose(with_images ? 7 : 6);
      values_.push_back(tanh(family < 2    ? elementwise(a, b)
                             : family == 2 ? product(a, b)
                             : family == 3 ? rearrangement(a, b)
                             : family == 4 ? reduction(a, b)
                             : family == 5 ? indexing(a, b)
                                           : image(a, b)));
    }
    return {values_.back(), any()};
  }

 private:
  int choose(int count) {
    return static_cast<int>((random_() + (--until_twist_ == 0 ? 1 : 0)) % count);
  }
  Expr any() { return values_[choose(static_cast<int>(values_.size()))]; }
  Expr weight(const Parameter& parameter) { return graph_.parameter(parameter); }
  static Expr outer(const Expr& a, const Expr& b) { return unsqueeze(a, 1) * b; }

  Expr elementwise(const Expr& a, const Expr& b) {
    switch (choose(10)) {
      case 0: return a + b;
      case 1: return a * a - b;
      case 2: return sigmoid(a) * b + weight(weights_.vector);
      case 3: return a * (choose(2) == 0 ? 0.5 : 1.5) + sin(weight(weights_.vector));
      case 4: return detach(a) * b;
      case 5: return dropout(a, 0.3) + b;
      case 6: return a / (2 + square(sum(b)));
      case 7: return cos(weight(weights_.vector)) + graph_.zeros({n});
      case 8: {
        // A node of its own, or outside a cell the gradient would also follow b back to a.
        const Expr own = -a;
        return grad(sum(sin(own) * b), own);
      }
      default: return to_device(gelu(a), a.device()) - exp(b);
    }
  }

  Expr product(const Expr& a, const Expr& b) {
    switch (choose(12)) {
      case 0: return weights_.square(a);
      case 1: return weights_.wide(concatenate({a, b}));
      case 2: return matmul(weight(weights_.matrix), a);
      case 3: return matmul(a, transpose(weight(weights_.matrix) * 0.5));
      case 4: return matmul(given_.shared, a) + matmul(b, given_.shared);
      case 5: return matmul(outer(a, b), b);
      case 6: return matmul(a, b) * a + matmul(a, weight(weights_.vector));
      case 7: return sum(matmul(weight(weights_.matrix), outer(a, b)), 1);
      case 8: return linear(a, given_.shared, b);
      case 9: return linear(a, outer(a, b));
      case 10:
        return matmul(outer(a, b), weight(weights_.vector)) * matmul(weight(weights_.vector), b);
      default: return sum(matmul(stack({outer(a, b), given_.shared}), outer(b, b)), {0, 2});
    }
  }

  Expr rearrangement(const Expr& a, const Expr& b) {
    const int axis = choose(2);
    switch (choose(8)) {
      case 7: {
        const std::vector<Expr> gates = chunk(concatenate({a, b, a}) * sum(b) + 0.5, 3);
        return sigmoid(gates[axis]) * tanh(gates[2]);
      }
      case 0: return slice(concatenate({a, b}), 0, axis + 1, axis + 1 + n);
      case 1: return chunk(concatenate({a, weight(weights_.vector), b}), 3)[axis];
      case 2: return sum(stack({a, b, a}, axis), axis);
      case 3: return squeeze(slice(transpose(outer(a, b)), axis, 1, 2), axis);
      case 4: return mean(broadcast_to(a, {2, n}) * b, 0);
      case 5: return concatenate({split(a, {1, n - 1})[1], slice(b, 0, 0, 1)});
      default: return sum(permute(reshape(outer(a, b), {n, 1, n}), {2, 0, 1}), {1, 2});
    }
  }

  Expr reduction(const Expr& a, const Expr& b) {
    const int axis = choose(2);
    switch (choose(6)) {
      case 0: return softmax(a) * b;
      case 1: return sum(log_softmax(outer(a, b), axis), 1 - axis) * 0.1;
      case 2: return max(unsqueeze(a, 1) + b, axis);
      case 3: return logsumexp(weight(weights_.matrix) + a, axis);
      case 4: return b - min(a, 0, {.keep_dims = true});
      default: return sum({a, b, b});
    }
  }

  Expr indexing(const Expr& a, const Expr& b) {
    switch (choose(6)) {
      case 0: return weights_.words(given_.label) * a;
      case 1: return embedding(given_.shared, given_.label) + a;
      case 2: return cross_entropy(a, given_.label) * b;
      case 3: return pick(a, 1) * b + pick(weight(weights_.vector), given_.label);
      case 4: return embedding(weight(weights_.matrix), argmax(a + weight(weights_.vector))) * b;
      default: return embedding(outer(a, b), given_.label);
    }
  }

  Expr image(const Expr& a, const Expr& b) {
    const Expr pixels = stack({outer(a, b) + weight(weights_.matrix), given_.shared});
    const Expr maps = conv2d(choose(2) == 0 ? pixels : unsqueeze(pixels, 0),
                             weight(weights_.filters), {.padding = Padding::same});
    return sum(reshape(max_pool2d(tanh(maps), {.window = {n, 1}}), {2, n}), 0);
  }

  Graph& graph_;
  const BodyWeights& weights_;
  const BodyArguments& given_;
  std::mt19937 random_;
  unsigned until_twist_;
  std::vector<Expr> values_;
};

}  // namespace

BodyWeights::BodyWeights(const Model& model)
    : square(model.scope("square"), n, n),
      wide(model.scope("wide"), 2 * n, n),
      words(model.scope("words"), n, n, {.sparse = true}),
      vector(model.add("vector", {n}, init::normal())),
      matrix(model.add("matrix", {n, n}, init::normal())),
      filters(model.add("filters", {2, 2, 3, 3}, init::normal())) {}

std::array<Expr, 2> random_body(Graph& graph, const BodyWeights& weights,
                                const BodyArguments& given, unsigned seed, unsigned twist,
                                bool with_images) {
  return Builder(graph, weights, given, seed, twist).run(with_images);
}

}  // namespace ebb::test
