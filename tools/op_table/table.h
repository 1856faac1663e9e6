// The table of op cases, and the checks that every row goes through.
#pragma once

#include "tools/op_table/row.h"

namespace ebb::test {

/// The rows of one file.
struct Family {
  const char* name;
  Rows (*rows)();
};

std::vector<Family> op_families();

/// The values of a row's operands.
std::vector<Array> draw(const std::vector<Input>& inputs);
/// A sum with unequal weights, so that a gradient in the wrong place shows.
Expr weighted_sum(Graph& graph, const Expr& y);

/// Checks the row's value in every precision, with and without the planner's passes, and for
/// every layout of its operands; and its first and second derivatives. Returns what is wrong.
/// The context must have TF32 turned off.
std::vector<std::string> check_row(const Context& context, const Row& row);

}  // namespace ebb::test
