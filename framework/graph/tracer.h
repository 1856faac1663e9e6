// Records a cell's function onto a tape of its own, and turns that into a Trace.
#pragma once

#include "framework/ir/trace.h"

namespace ebb::detail {

class Tracer {
 public:
  /// The trace has its argument types already. While the tracer lives, the graph records onto its
  /// tape. Tracers may nest.
  Tracer(Recorder& recorder, Trace& trace, Location where);
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  Tape& tape() { return *tape_; }
  Expr argument(std::size_t i) { return tape_->expr(static_cast<NodeId>(i)); }
  /// A hidden operand. A parameter that is asked for again is the same one.
  Expr hidden(const Trace::Hidden& operand, const Type& type, Location where);
  /// For a parameter's hidden operand: the other one, through which lookups and norms read it
  /// unconverted. no_node if there is none.
  NodeId unconverted_twin(NodeId id) const;
  /// Has each call check an argument. Any other node is an error, as it cannot be checked in time.
  void require_index(NodeId id, std::int64_t limit, const char* action, Location where,
                     std::optional<std::int64_t> exempt);
  /// The lookup, with no result yet. Nothing if the indices are neither an argument nor a number.
  std::optional<Trace::Lookup> lookup(const Parameter& parameter, NodeId indices) const;
  void add(Trace::Lookup lookup, NodeId result);

  void finish(std::span<const Expr> outputs);

 private:
  bool is_argument(NodeId id) const { return id < trace_.argument_types.size(); }
  NodeId find_parameter(const Parameter& parameter, bool for_lookup) const;

  Recorder& recorder_;
  Tracer* outer_;
  Tape& outer_tape_;
  Trace& trace_;
  Location where_;
  Tape::Owner tape_;
  std::vector<NodeId> leaves_;  ///< by operand
};

}  // namespace ebb::detail
