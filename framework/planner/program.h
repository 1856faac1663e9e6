// A request as a tape of its own, with its gradient recorded after it.
#pragma once

#include "framework/planner/request.h"

namespace ebb::detail {

struct Program {
  struct Entry {
    std::uint32_t flags = 0;
    std::uint32_t value = 0, gradient = 0;  ///< places among the bindings
    bool has(std::uint32_t any) const { return (flags & any) != 0; }
  };
  /// One term of a parameter's gradient.
  struct Term {
    NodeId parameter = 0, term = 0;
    NodeId ready = 0;  ///< it is added once the nodes before this one have run
  };

  Tape::Owner tape;
  std::vector<Entry> entries;  ///< for the tape's first nodes
  bool backward = false;
  std::vector<Term> terms;
  std::size_t differentiated = 0;
  std::vector<bool> needed;  ///< by node: whether a result or a term depends on its value

  bool is_stored(NodeId id) const {
    return id < entries.size() && entries[id].has(Request::stored);
  }
};

Program make_program(const Tape& graph, const Request& request);

}  // namespace ebb::detail
