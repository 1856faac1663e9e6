// Graphs and plans in Graphviz's DOT language, and plans as text.
#pragma once

#include <ebb/expr.h>

#include <string>

namespace ebb {

struct DotOptions {
  /// Only this many boxes are drawn, those nearest the end, and a note counts the others.
  std::size_t max_nodes = 400;
};

/// The ops that `value` depends on, as they were recorded. Computes nothing.
std::string graph_to_dot(Operand value, const DotOptions& options = {});

/// The kernels that reading `value` would run now, after batching and fusion. Computes nothing.
std::string plan_to_dot(Operand value, const DotOptions& options = {});
/// The same for Graph::backward.
std::string backward_plan_to_dot(Operand loss, const DotOptions& options = {});

/// What reading `value` now would look like after each stage of planning: the request, its batches,
/// the steps after lowering and each pass, and their memory. For people; the notation may change.
/// Computes nothing.
std::string plan_to_text(Operand value);
/// The same for Graph::backward.
std::string backward_plan_to_text(Operand loss);

}  // namespace ebb
