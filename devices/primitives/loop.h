// The primitive for a recurrence: the same few statements, run on one range of rows after another.
#pragma once

#include <cstddef>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// Each call of a cell is one row of the loop's arrays. For each level in turn, all statements run
/// in order on that level's rows. Operands: those of all statements, in order, each as for row 0.
///
/// A statement reads what earlier statements wrote to the same row, what lay there before the loop,
/// and, through tables, any row of an earlier level. So the rows of one level are independent. An
/// operand that is the same for all rows, such as a weight, does not change during the loop.
/// Nor does a table.
struct Loop {
  /// A statement is described as if it ran on all rows at once. The rows divide its outermost size:
  /// extents[0], `batch` of a product (or `m`, if that is 1), `rows`, or `outer` (or `count` of a
  /// gather, if that is 1).
  using Statement = std::variant<Program, Reduction, Product, Softmax, Indexing>;
  struct Level {
    std::int64_t first = 0, count = 0;
    bool operator==(const Level&) const = default;
  };

  std::int64_t rows = 0;  ///< at least 2
  List<Level> levels;     ///< in the order of running; together they are all rows, once
  List<Statement> statements;
};

/// The member that a loop's rows divide, in each kind of statement but a program.
inline auto outermost(const Reduction& /*statement*/) { return &Reduction::outer; }
inline auto outermost(const Product& statement) {
  return statement.batch > 1 ? &Product::batch : &Product::m;
}
inline auto outermost(const Softmax& /*statement*/) { return &Softmax::rows; }
inline auto outermost(const Indexing& statement) {
  return statement.outer > 1 ? &Indexing::outer : &Indexing::count;
}

/// Cuts a statement of a loop with `rows` rows down to `count` rows, which may start at any row.
Loop::Statement for_rows(const Loop::Statement& statement, std::int64_t rows, std::int64_t count);

/// For each of the statement's operands, the bytes by which its pointer moves from one row to the
/// next.
List<std::size_t> row_bytes(const Loop::Statement& statement, std::int64_t rows);

}  // namespace ebb::detail
