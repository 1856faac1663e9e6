// Functions of one sample, from [length, 6] to [any length, 6], that between them use every pack
// rule.
#pragma once

#include <ebb/ebb.h>

#include <functional>
#include <random>

namespace ebb::test {

inline constexpr int ragged_width = 6;

struct RaggedWeights {
  explicit RaggedWeights(const Model& model);

  Linear square;
  Embedding words;
  Parameter vector, places, filters, cube;
  TransformerBlock block, causal_block, dropping_block;
};

/// What a function may use besides its operand. `random` is for the sample's own indices.
struct RaggedSample {
  Graph& graph;
  const RaggedWeights& weights;
  std::mt19937& random;

  Expr indices(std::int64_t count, std::int64_t limit) const;
  Expr numbers(const Shape& shape) const;
};

struct RaggedStep {
  const char* name;
  std::function<Expr(const RaggedSample&, const Expr&)> apply;
  bool packs = true;  ///< its kernels do not grow with the number of samples
};

const std::vector<RaggedStep>& ragged_steps();

}  // namespace ebb::test
