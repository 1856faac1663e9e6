// A function as an op: the nodes that a cell or a composite recorded for one set of argument types.
#pragma once

#include <ebb/model.h>

#include "framework/ir/batching.h"

namespace ebb::detail {

/// Its operands are the arguments and then, for a cell, the hidden ones.
struct Trace : Op {
  /// An operand that each call supplies without the user naming it.
  struct Hidden {
    std::optional<Parameter> parameter;  ///< else a new random stream on `device`
    bool for_lookup = false;
    DeviceId device = 0;
    std::uint32_t form = 0;  ///< the parameter's, when it was traced
  };
  /// An op of the body. Values are numbered: the operands, and then the outputs of each step.
  struct Step {
    SignatureId signature = 0;
    std::vector<std::uint32_t> operands;
    Location where;
    const char* part_of = nullptr;  ///< as Tape::part_of
  };
  /// An argument that is used as an index.
  struct IndexUse {
    std::uint32_t argument = 0;
    std::int64_t limit = 0;
    const char* action = nullptr;
    Location where;
    std::optional<std::int64_t> exempt;  ///< may lie outside the range
  };
  /// An argument that chooses rows of a sparse parameter, or one row that is always the same.
  struct Lookup {
    std::uint32_t argument = 0;
    Parameter parameter;
    std::optional<std::int64_t> row = {};
    std::uint32_t result = 0;  ///< a value; until define_op(), a node
  };

  // What it was traced for. A cell's attribute is its serial, as addresses are used again.
  const Op* composite = nullptr;
  std::weak_ptr<const void> function;
  const void* address = nullptr;
  bool training = true;
  std::vector<TypeId> argument_types;
  std::vector<std::int64_t> settings;  ///< the layout of its arguments, and any fixed numbers
  bool recomputes = false;
  std::int64_t serial = 0;
  std::optional<SignatureId> signature;  ///< of its calls, from the first on

  std::vector<Hidden> hidden;
  std::vector<IndexUse> index_uses;
  std::vector<Lookup> lookups;
  std::vector<Step> steps;
  std::vector<std::uint32_t> outputs;
  std::vector<TypeId> output_types;
  std::shared_ptr<const void> output_form;                 ///< CellOutputs::form
  std::vector<std::optional<std::int64_t>> output_limits;  ///< position_limit() of each
};

/// By value: whether a gradient reaches it from the outputs for which `outputs` holds.
List<bool> values_with_gradient(const Trace& trace, const Catalog& catalog,
                                const List<bool>& outputs);

/// Only ebb::grad comes here: the planner opens traces before it differentiates. The first nodes
/// that it records are the operands again.
void trace_gradient(Backward& node);

/// Gives the trace its Op, and as its steps the nodes that lead from `operands` to `outputs`.
void define_op(Trace& trace, const Tape& tape, std::span<const NodeId> operands,
               std::span<const NodeId> outputs);

/// Records the steps for `rows` calls at once. `values` holds the operands, and gains the rest.
void record_steps(const Trace& trace, Tape& tape, Routes* routes, RowCount rows,
                  List<BatchValue>& values);
/// Records the body for `rows` calls at once. Gives the first of its outputs, which follow each
/// other, and are batched if any operand is. `routes` may be null if none is.
NodeId expand(const Trace& trace, Tape& tape, Routes* routes, std::span<const BatchValue> operands,
              RowCount rows);
/// The same for a trace that recomputes (recompute.cc).
NodeId expand_recomputed(const Trace& trace, Tape& tape, Routes& routes,
                         std::span<const BatchValue> operands, RowCount rows);
/// Records the body anew, and its gradient for the node's first inputs, which are `operands`.
void differentiate_body(Backward& node, const Trace& trace, Routes* routes,
                        std::span<BatchValue> operands, RowCount rows);

}  // namespace ebb::detail
