// A request as a tape of batches, with its gradient recorded after it.
#pragma once

#include "framework/batching/batches.h"
#include "framework/batching/routes.h"

namespace ebb::detail {

/// Where an entry's value is: a node of the program, or one of its rows.
struct Place {
  NodeId node = no_node;  ///< none for a leaf that only routes read
  std::int32_t row = whole_value;
};

struct Program {
  /// One term of a parameter's gradient.
  struct Term {
    EntryId parameter = 0;
    NodeId term = 0;
    NodeId ready = 0;  ///< it is added once the nodes before this one have run
  };
  struct NodeFacts {
    /// An earlier node with the same value, from memory. This one is there only for its gradient.
    NodeId stored_as = no_node;
    bool needed = false;  ///< a result or a term depends on its value
    bool cell_output = false;
  };

  Program(Catalog& catalog, const Request& request);

  Entries entries;

  Tape::Owner tape;
  std::unique_ptr<Routes> routes;
  std::pmr::vector<Place> places;  ///< by entry
  std::vector<NodeFacts> facts;    ///< by node
  std::vector<Term> terms;
  std::size_t batches = 0;
  std::vector<BatchNote> notes;

  bool is_backward() const { return entries.loss != Request::no_loss; }
};

Program make_program(const Tape& graph, const Request& request, bool batching);

/// Records the batches onto the program's tape, and fills in its places. The loss, each wanted
/// entry and each parameter with a gradient gets a node; the loss, one of its own.
void record_batches(const Tape& graph, const Request& request, Batches& batches, Program& program);

}  // namespace ebb::detail
