// The table of op cases: reductions, softmax and losses.
#include "tools/op_table/row.h"

namespace ebb::test {
namespace {

double log_sum_exp(const Numbers& values) {
  double total = 0;
  for (const double value : values) total += std::exp(value);
  return std::log(total);
}

}  // namespace

// clang-format off
Rows reduction_rows() {  // NOLINT(readability-function-size): it is one table
  using naive::reduce;
  const Input images = any({2, 3, 4, 5}), cube = any({2, 3, 4}), wide = any({3, 37});
  const Input scalar = any({}), empty = any({0, 3}), rank_8 = any({2, 2, 1, 2, 2, 2, 1, 2});
  const Input tied = given({2, 4}, {1, -1, 1, -1, 0, 2, 2, 0.5});
  const Input labels = given({2, 3}, {0, 3, 1, 1, 2, 3}, DType::i64);
  constexpr Traits position{.smooth = Smooth::flat, .gives = DType::i64};
  static constexpr ReduceOptions keep{.keep_dims = true};
  return {
    // Reductions
    {"sum", {cube}, [](Exprs x) { return sum(x[0]); },
     [](Arrays a) { return reduce(a[0], {0, 1, 2}, naive::sum, {}); }},
    {"sum", {scalar}, [](Exprs x) { return sum(x[0]); }, [](Arrays a) { return a[0]; }},
    {"sum -1", {wide}, [](Exprs x) { return sum(x[0], -1); },
     [](Arrays a) { return reduce(a[0], {1}, naive::sum, {3}); }},
    {"sum 0, kept", {wide}, [](Exprs x) { return sum(x[0], 0, keep); },
     [](Arrays a) { return reduce(a[0], {0}, naive::sum, {1, 37}); }},
    {"sum 0 and -2", {images}, [](Exprs x) { return sum(x[0], {-2, 0}); },
     [](Arrays a) { return reduce(a[0], {0, 2}, naive::sum, {3, 5}); }},
    {"sum 0, 3 and 5", {rank_8}, [](Exprs x) { return sum(x[0], {0, 3, 5}); },
     [](Arrays a) { return reduce(a[0], {0, 3, 5}, naive::sum, {2, 1, 2, 1, 2}); }},
    {"sum over no axis", {cube}, [](Exprs x) { return sum(x[0], std::vector<int>{}); },
     [](Arrays a) { return a[0]; }},
    {"sum 0", {empty}, [](Exprs x) { return sum(x[0], 0); },
     [](Arrays) { return Array{{3}, {0, 0, 0}}; }},
    {"sum 1", {empty}, [](Exprs x) { return sum(x[0], 1); }, [](Arrays) { return Array{{0}, {}}; }},
    {"sum of a broadcast", {any({3, 1})},
     [](Exprs x) { return sum(broadcast_to(x[0], {2, 3, 4}), {0, 2}); },
     [](Arrays a) { return reduce(naive::broadcast(a[0], {2, 3, 4}), {0, 2}, naive::sum, {3}); }},
    {"sum of a list", {cube, cube, cube}, [](Exprs x) { return sum(x); },
     [](Arrays a) { return reduce(naive::stack(a, 0), {0}, naive::sum, {2, 3, 4}); }},
    {"sum of a list", {rank_8, rank_8}, [](Exprs x) { return sum(x); },
     [](Arrays a) { return naive::each(a[0], a[1], [](double p, double q) { return p + q; }); }},
    {"mean", {cube}, [](Exprs x) { return mean(x[0]); },
     [](Arrays a) { return reduce(a[0], {0, 1, 2}, naive::mean, {}); }},
    {"mean 1 and 3, kept", {images}, [](Exprs x) { return mean(x[0], {1, 3}, keep); },
     [](Arrays a) { return reduce(a[0], {1, 3}, naive::mean, {2, 1, 4, 1}); }},
    {"mean 0", {empty}, [](Exprs x) { return mean(x[0], 0); },
     [](Arrays) { return Array{{3}, Numbers(3, not_a_number)}; }},
    {"mean of a list, one twice", {scalar, scalar},
     [](Exprs x) { return mean({x[0], x[1], x[0]}); },
     [](Arrays a) { return Array{{}, {(2 * a[0].values[0] + a[1].values[0]) / 3}}; }},
    {"mean of a list of one", {rank_8}, [](Exprs x) { return mean(x); },
     [](Arrays a) { return a[0]; }},
    {"mean of a braced list of one", {cube}, [](Exprs x) { return mean({x[0]}) + sum({x[0]}) - x[0]; },
     [](Arrays a) { return a[0]; }},
    {"logsumexp 0 and 2", {cube}, [](Exprs x) { return logsumexp(x[0], {0, 2}); },
     [](Arrays a) { return reduce(a[0], {0, 2}, log_sum_exp, {3}); }},
    {"logsumexp", {wide}, [](Exprs x) { return logsumexp(x[0]); },
     [](Arrays a) { return reduce(a[0], {0, 1}, log_sum_exp, {}); }},
    {"pick", {any({2, 3}), given({2}, {2, 0}, DType::i32)}, [](Exprs x) { return pick(x[0], x[1]); },
     [](Arrays a) { return Array{{2}, {a[0].values[2], a[0].values[3]}}; }},
    {"embedding", {any({3, 2}), given({3}, {2, 0, 2}, DType::i64)},
     [](Exprs x) { return embedding(x[0], x[1]); },
     [](Arrays a) {
       const Numbers& v = a[0].values;
       return Array{{3, 2}, {v[4], v[5], v[0], v[1], v[4], v[5]}};
     }},
    {"max", {wide}, [](Exprs x) { return max(x[0]); },
     [](Arrays a) { return reduce(a[0], {0, 1}, naive::max, {}); }},
    {"max", {scalar}, [](Exprs x) { return max(x[0]); }, [](Arrays a) { return a[0]; }},
    {"max 1 and -1", {images}, [](Exprs x) { return max(x[0], {1, -1}); },
     [](Arrays a) { return reduce(a[0], {1, 3}, naive::max, {2, 4}); }},
    {"max 1", {empty}, [](Exprs x) { return max(x[0], 1); }, [](Arrays) { return Array{{0}, {}}; }},
    {"max with ties", {tied}, [](Exprs x) { return max(x[0], 1); },
     [](Arrays a) { return reduce(a[0], {1}, naive::max, {2}); }, {Smooth::once}},
    {"min", {cube}, [](Exprs x) { return min(x[0]); },
     [](Arrays a) { return reduce(a[0], {0, 1, 2}, naive::min, {}); }},
    {"min 0 and 2, kept", {cube}, [](Exprs x) { return min(x[0], {0, 2}, keep); },
     [](Arrays a) { return reduce(a[0], {0, 2}, naive::min, {1, 3, 1}); }},
    {"min with ties", {tied}, [](Exprs x) { return min(x[0]); },
     [](Arrays) { return Array{{}, {-1}}; }, {Smooth::once}},
    {"argmax", {cube}, [](Exprs x) { return argmax(x[0]); },
     [](Arrays a) { return reduce(a[0], {0, 1, 2}, naive::argmax, {}); }, position},
    {"argmax", {scalar}, [](Exprs x) { return argmax(x[0]); },
     [](Arrays) { return Array{{}, {0}}; }, position},
    {"argmax 1, kept", {images}, [](Exprs x) { return argmax(x[0], 1, keep); },
     [](Arrays a) { return reduce(a[0], {1}, naive::argmax, {2, 1, 4, 5}); }, position},
    {"argmax 1", {any({2, 1, 4})}, [](Exprs x) { return argmax(x[0], 1); },
     [](Arrays) { return Array{{2, 4}, Numbers(8)}; }, position},
    {"argmax with ties", {tied}, [](Exprs x) { return argmax(x[0], -1); },
     [](Arrays) { return Array{{2}, {0, 1}}; }, position},
    {"argmin -1", {wide}, [](Exprs x) { return argmin(x[0], -1); },
     [](Arrays a) { return reduce(a[0], {1}, naive::argmin, {3}); }, position},
    {"argmin with ties", {tied}, [](Exprs x) { return argmin(x[0]); },
     [](Arrays) { return Array{{}, {1}}; }, position},

    // Softmax and losses
    {"softmax", {wide}, [](Exprs x) { return softmax(x[0]); },
     [](Arrays a) { return naive::softmax(a[0], 1); }},
    {"softmax 1", {images}, [](Exprs x) { return softmax(x[0], 1); },
     [](Arrays a) { return naive::softmax(a[0], 1); }},
    {"softmax", {any({3, 1})}, [](Exprs x) { return softmax(x[0]); },
     [](Arrays) { return Array{{3, 1}, {1, 1, 1}}; }},
    {"softmax 0", {empty}, [](Exprs x) { return softmax(x[0], 0); }, [](Arrays a) { return a[0]; }},
    {"log_softmax", {any({7})}, [](Exprs x) { return log_softmax(x[0]); },
     [](Arrays a) { return naive::log_softmax(a[0], 0); }},
    {"log_softmax -3", {cube}, [](Exprs x) { return log_softmax(x[0], -3); },
     [](Arrays a) { return naive::log_softmax(a[0], 0); }},
    {"log_softmax 3", {rank_8}, [](Exprs x) { return log_softmax(x[0], 3); },
     [](Arrays a) { return naive::log_softmax(a[0], 3); }},
    {"cross_entropy, one label", {any({7})}, [](Exprs x) { return cross_entropy(x[0], 6); },
     [](Arrays a) { return naive::cross_entropy(a[0], {{}, {6}}); }},
    {"cross_entropy, one label", {any({1, 7})}, [](Exprs x) { return cross_entropy(x[0], 0); },
     [](Arrays a) { return naive::cross_entropy(naive::reshape(a[0], {7}), {{}, {0}}); }},
    {"cross_entropy, mean", {cube, labels}, [](Exprs x) { return cross_entropy(x[0], x[1]); },
     [](Arrays a) {
       return naive::reduce(naive::cross_entropy(a[0], a[1]), {0, 1}, naive::mean, {});
     }},
    {"cross_entropy, sum", {wide, given({3}, {36, 0, 17}, DType::i32)},
     [](Exprs x) { return cross_entropy(x[0], x[1], {Reduce::sum}); },
     [](Arrays a) { return naive::reduce(naive::cross_entropy(a[0], a[1]), {0}, naive::sum, {}); }},
    {"cross_entropy, each", {cube, labels},
     [](Exprs x) { return cross_entropy(x[0], x[1], {Reduce::none}); },
     [](Arrays a) { return naive::cross_entropy(a[0], a[1]); }},
    {"cross_entropy, computed labels", {any({3, 4})},
     [](Exprs x) { return cross_entropy(x[0], argmin(x[0], 1), {Reduce::none}); },
     [](Arrays a) {
       return naive::cross_entropy(a[0], naive::reduce(a[0], {1}, naive::argmin, {3}));
     }},
    {"cross_entropy, sum", {empty, given({0}, {}, DType::i64)},
     [](Exprs x) { return cross_entropy(x[0], x[1], {Reduce::sum}); },
     [](Arrays) { return Array{{}, {0}}; }},
  };
}
// clang-format on

}  // namespace ebb::test
