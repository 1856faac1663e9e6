// A request as a tape of batches, with its gradient recorded after it.
#pragma once

#include <ebb/graph.h>

#include "framework/batching/batches.h"
#include "framework/ir/places.h"

namespace ebb::detail {

struct BatchedGraph {
  /// One term of a parameter's gradient.
  struct Term {
    EntryId parameter = 0;
    NodeId term = 0;
    NodeId ready = 0;  ///< it is added once the nodes before this one have run
  };
  struct NodeFacts {
    /// An earlier node with the same value, from memory. This one is there only for its gradient.
    NodeId stored_as = no_node;
    bool needed = false;   ///< a result or a term depends on its value
    bool placed = false;   ///< it holds entries
    bool batched = false;  ///< as its rows
    bool cell_output = false;
    bool wanted = false, again = false, live = false, store = false;  ///< as for one of its entries
  };

  BatchedGraph(Catalog& catalog, const Request& request);

  Entries entries;
  Batches grouped;

  Tape::Owner tape;
  std::unique_ptr<Routes> routes;
  List<Place> places;     ///< by entry
  List<NodeFacts> facts;  ///< by node
  List<Term> terms;
  /// Stands for the parameters that a gradient reaches through a recurrence's back links.
  NodeId earlier_levels = no_node;
  std::size_t batches = 0;
  std::uint32_t shifts = 1;
};

/// `passes.plan_reuse` allows padding. With several `shifts`, see shifts.h.
BatchedGraph make_batched_graph(const Tape& graph, const Request& request, const Passes& passes,
                                std::uint32_t shifts = 1);

/// Records the batches onto the batched graph's tape, and fills in its places. The loss, each
/// wanted entry and each parameter with a gradient gets a node; the loss, one of its own.
void record_batches(const Tape& graph, const Request& request, BatchedGraph& batched_graph);

}  // namespace ebb::detail
