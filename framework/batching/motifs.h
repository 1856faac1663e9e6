// Finds the steps of recurrences that are written with plain ops, so that a request can list each
// as one call of a cell. Selecting and batching then cost as little as they do with cells.
//
// A *motif* is the ops of one row of a recurrence. It is learnt from a request that has been
// batched, and is then looked for on the tape before later requests are selected. One that does
// not serve a request as if it had been learnt from it is left out, so results do not depend on the
// steps before.
#pragma once

#include "framework/batching/batched_graph.h"
#include "framework/ir/trace.h"

namespace ebb::detail {

/// Its nodes are numbered as the trace's values are. The last op needs all others.
struct Motif : Trace {
  struct Part {
    SignatureId signature = 0;
    std::uint32_t first_value = 0, outputs = 0, arity = 0;
  };
  struct Source {
    std::uint32_t value = 0;  ///< an argument, or the first output of a part
    std::uint32_t output = 0;
    bool is_first = false;  ///< no earlier source has that value
  };

  // From the last op to the first.
  std::vector<Part> parts;
  std::vector<Source> sources;         ///< the parts' operands
  std::vector<std::uint32_t> weights;  ///< the arguments that all calls are to share
  std::uint32_t arguments = 0, values = 0;
  bool is_refused = false;  ///< it has failed the request that it was learnt from
};

/// How many of the user's ops a call of that one stands for.
inline std::size_t ops_in(const Op& op) {
  // Only a motif is its own family.
  return op.family == &op ? static_cast<const Motif&>(op).parts.size() : 1;
}

class Motifs {
 public:
  /// Nodes on the tape that make a motif.
  struct Call {
    const Motif* motif = nullptr;
    std::uint32_t first = 0;  ///< among `nodes_`: its arguments, and then its results
  };

  /// Finds the calls among the nodes that have been recorded for a backward pass from `loss`.
  void begin(const Tape& tape, NodeId loss);
  /// Learns from the batches of the request. True if that has changed the calls, so that it must be
  /// selected and batched again.
  bool review(const Tape& tape, const Request& request, const BatchedGraph& batched_graph);
  /// Call it when the tape is cut down to that many nodes.
  void truncate(NodeId nodes) noexcept { end_ = std::min(end_, nodes); }
  /// Call it before the catalog forgets anything.
  void forget() noexcept { known_.clear(); }

  /// Null unless the node is a part of a call.
  const Call* call_of(NodeId id) const {
    const std::uint32_t number = id - first_ < owners_.size() ? owners_[id - first_] : 0;
    return number == 0 ? nullptr : &calls_[number - 1];
  }
  std::span<const NodeId> arguments_of(const Call& call) const {
    return {&nodes_[call.first], call.motif->arguments};
  }
  std::span<const NodeId> results_of(const Call& call) const {
    return {&nodes_[call.first + call.motif->arguments], call.motif->outputs.size()};
  }

 private:
  void find_calls(const Tape& tape);
  /// Sets `values_` to the nodes of a call that ends with the op `last`. False if there is none.
  bool match(const Tape& tape, const Motif& motif, NodeId last);
  /// Null if the recurrence's rows are no motif.
  Motif* learn(const Tape& tape, const Request& request, const Batches& batches,
               const Recurrence& loop);

  std::vector<Motif*> known_, in_use_;  ///< the catalog owns them
  bool has_learnt_ = false;             ///< from the current request
  NodeId first_ = 0, end_ = 0;          ///< the nodes to look among
  List<std::uint32_t> owners_;          ///< by node from `first_`: its call, counting from 1
  List<Call> calls_;
  List<NodeId> nodes_, values_;
};

}  // namespace ebb::detail
