// A request as text after each stage of planning. docs/stages.md explains the notation.
#pragma once

#include "framework/batching/batched_graph.h"
#include "framework/passes/print.h"

namespace ebb::detail {

class StageText {
 public:
  /// Starts `text` afresh, with the request and the batched graph. `parameters` names the buffers
  /// of parameters and of their gradients.
  StageText(std::string& text, const Tape& graph, const Request& request,
            const BatchedGraph& batched_graph, const LoweredGraph& lowered,
            const std::map<BufferId, std::string>& parameters);

  /// Adds the lowered graph as it is now.
  void add(const char* stage);
  void add(const Placement& placement) { text_ += "== place\n" + printer_.placement(placement); }

 private:
  void add_entry(const Tape& graph, const Request& request, EntryId head);
  void add_node(NodeId head);
  std::string arguments_of(NodeId head) const;

  std::string& text_;
  const BatchedGraph& batched_graph_;
  Printer printer_;
  std::string steps_;  ///< as they were last added
};

}  // namespace ebb::detail
