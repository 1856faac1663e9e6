// Constant and random values, made on the device. Unlike inputs, they can be made inside a cell.
// Those that take a graph have the type and device of Graph::zeros, unless they say otherwise.
#pragma once

#include <ebb/graph.h>

namespace ebb {

/// With the shape, type and device of x.
Expr zeros_like(Operand x);
Expr ones_like(Operand x);
Expr full_like(Operand x, long double value);

/// 0, 1, ..., count - 1, by default as i64.
Expr arange(Graph& graph, Integer count, const InputOptions& options = {},
            Location where = Location::here());
/// `count` evenly spaced numbers, of which the first is `start` and the last `end`.
Expr linspace(Graph& graph, double start, double end, Integer count,
              const InputOptions& options = {}, Location where = Location::here());
Expr eye(Graph& graph, Integer size, const InputOptions& options = {},
         Location where = Location::here());

// Each call draws anew, whether or not the graph is training, and a seed gives the same draws on
// every device. Uniform and normal numbers are made from 24 bits. The others take 48, so that
// probabilities hold down to about 1e-14.

/// Uniform in [0, 1).
Expr rand(Graph& graph, const Shape& shape, const InputOptions& options = {},
          Location where = Location::here());
Expr rand_like(Operand x);
/// Normal, with mean 0 and deviation 1.
Expr randn(Graph& graph, const Shape& shape, const InputOptions& options = {},
           Location where = Location::here());
Expr randn_like(Operand x);
/// Gumbel, with location 0 and scale 1.
Expr gumbel_like(Operand x);
/// 1 with each element's probability, else 0, in the same type.
Expr bernoulli(Operand probabilities);

/// Each applies after those before it. A class that ties with one that is left stays too.
struct CategoricalOptions {
  double temperature = 1;  ///< divides the scores; with 0, the greatest is taken
  Integer top_k = 0;       ///< leaves only so many of the greatest, unless it is 0
  double top_p = 1;        ///< leaves the fewest of the greatest whose probabilities add up to this
};

/// One class for each row of scores [..., classes], by their softmax, as i64 [...].
Expr categorical(Operand scores, const CategoricalOptions& options = {});

struct MultinomialOptions {
  bool replacement = false;
};

/// `count` classes for each row of weights [..., classes], as i64 [..., count]. Weights are at
/// least 0 and need not add up to 1. A class of weight 0 is drawn only when no other is left.
Expr multinomial(Operand weights, Integer count, const MultinomialOptions& options = {});

struct GumbelSoftmaxOptions {
  double temperature = 1;
  bool hard = false;  ///< gives one-hot rows, with the gradient of the soft ones
};

/// A differentiable draw for each row of scores [..., classes].
Expr gumbel_softmax(Operand scores, const GumbelSoftmaxOptions& options = {});

/// Dropout of whole channels of [..., channels, 1, 2 or 3 axes], while the graph is training.
Expr dropout1d(Operand x, double probability);
Expr dropout2d(Operand x, double probability);
Expr dropout3d(Operand x, double probability);

}  // namespace ebb
