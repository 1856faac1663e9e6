// The inputs of a graph that lie in the host program's memory, which may be refilled once their
// readers have run.
//
// The first run that reads such a node seals it: it stands for the values of that moment from then
// on. Ops that the user records on it later get a new node for the same memory instead.
#pragma once

#include <functional>

#include "framework/graph/stored_values.h"
#include "framework/ir/request.h"

namespace ebb::detail {

class WrappedInputs final : Tape::Redirection {
 public:
  explicit WrappedInputs(Tape& tape) : tape_(tape) { tape.redirection = this; }

  bool empty() const { return inputs_.empty(); }
  /// `shown` is the node that the user has: the input, or its cast to the graph's precision.
  void add(NodeId input, NodeId shown);
  /// Forgets all but the first `nodes` nodes.
  void truncate(NodeId nodes) noexcept;

  /// Seals the inputs that a request reads, before it runs. Each is copied, unless it is large and
  /// `keep` can keep its readers' results for less. True if the request must be selected anew.
  bool seal(const Request& request, StoredValues& values, const std::function<void(NodeId)>& keep);

  /// Set while gradient rules record, which need the values that their ops saw.
  bool is_differentiating = false;

 private:
  struct Input {
    NodeId node, shown;
    void* memory;
    NodeId successor = no_node;       ///< the latest node that redirect() made for it
    std::size_t cost_of_keeping = 0;  ///< within seal()
  };

  NodeId redirect(NodeId sealed, Location where) override;
  Input& input_of(NodeId id);
  template <class Visit>
  void for_each_reader(const Request& request, const Visit& visit);

  Tape& tape_;
  std::vector<Input> inputs_;  ///< in the order of their nodes
};

}  // namespace ebb::detail
