// A seeded random function of one sample, made from every op that has a batch rule.
#pragma once

#include <ebb/ebb.h>

#include <array>

namespace ebb::test {

/// The width of the vectors that a body takes and gives. Rows of three floats are not aligned.
inline constexpr int body_width = 3;

struct BodyWeights {
  explicit BodyWeights(const Model& model);

  Linear square, wide;
  Embedding words;
  Parameter vector, matrix, filters;
};

struct BodyArguments {
  Expr x, left, right;  ///< vectors
  Expr shared;          ///< a matrix that many samples have in common
  Expr label;           ///< an index below body_width
};

/// A `twist` other than 0 changes one choice, which gives a look-alike.
std::array<Expr, 2> random_body(Graph& graph, const BodyWeights& weights,
                                const BodyArguments& given, unsigned seed, unsigned twist,
                                bool with_images);

}  // namespace ebb::test
