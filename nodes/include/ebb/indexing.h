// Choosing elements and rows by index. Indices are i32 or i64. One that is out of range is an error
// here and now, so indices that are neither an input nor an argmax are evaluated at once.
#pragma once

#include <ebb/graph.h>

namespace ebb {

/// Rows of table [rows, ...]: indices [...] give [indices..., row...].
Expr embedding(Operand table, Operand indices);
Expr embedding(Operand table, Integer index);

/// One element of each row of x [..., length], by indices [...].
Expr pick(Operand x, Operand indices);
/// One element of x [length].
Expr pick(Operand x, Integer index);

struct EmbeddingOptions {
  /// Optimizers then update only the rows that got a gradient, so a step's cost does not depend on
  /// the table's size. Momentum and weight decay leave the other rows alone.
  bool sparse = false;
  Initializer initializer = init::normal();
  /// A row that starts as zeros, and gets no gradient from lookups. A negative one counts from the
  /// end.
  std::optional<Integer> padding_idx = {};
};

/// Adds `weight` [rows, width] to the scope.
class Embedding {
 public:
  Embedding(const Scope& scope, Integer rows, Integer width, const EmbeddingOptions& options = {});

  /// [width].
  Expr operator()(Graph& graph, Integer index, Location where = Location::here()) const;
  /// [...] to [..., width].
  Expr operator()(Operand indices) const;

  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
  std::int64_t padding_ = -1;
};

}  // namespace ebb
