// How a graph calls a cell: finds or makes its trace, and records one node for it.
#pragma once

#include <ebb/cell.h>

#include "framework/graph/recorder.h"
#include "framework/graph/trace_cache.h"

namespace ebb::detail {

struct CellCall {
  const std::shared_ptr<const void>& function;
  CellBody body;
  std::span<const CellArgument> arguments;
  Location where;
  CellOptions options = {};
};

class Cells {
 public:
  explicit Cells(Recorder& recorder) : recorder_(recorder), tape_(recorder.tape()) {}

  CellResults call(const CellCall& call);

  TraceCache traces;
  std::uint64_t traced = 0;  ///< how many traces have been begun

 private:
  class Gatherer;

  void gather_arguments(const CellCall& call);
  Trace& trace_for(const CellCall& call);
  Trace& make_trace(const CellCall& call);
  CellResults call_inline(const CellCall& call);

  Recorder& recorder_;
  Tape& tape_;
  RawArray<NodeId> operands_;                ///< of the latest call
  std::size_t arguments_ = 0;                ///< how many of them there are before the hidden ones
  std::vector<std::int64_t> settings_;       ///< of that call, as in Trace
  std::shared_ptr<const void> inline_form_;  ///< of its results, if another cell made it
};

}  // namespace ebb::detail
