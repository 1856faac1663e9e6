// A request's key, decoded.
#pragma once

#include "framework/planner/request.h"

namespace ebb::detail {

using EntryId = std::uint32_t;

/// One value of a request. An op is known by its head: the entry of its first output.
struct Entry {
  std::uint32_t flags = 0;
  TypeId type = 0;
  SignatureId signature = 0;
  EntryId head = 0;
  std::uint32_t first_operand = 0, arity = 0;
  std::uint32_t binding = 0;  ///< of the stored value; a gradient's is the next
  /// Whether gradients flow from the loss through this op, or to this leaf, and on to a parameter.
  bool active = false;

  bool has(std::uint32_t any) const { return (flags & any) != 0; }
  bool is_leaf() const { return has(Request::leaf); }
};

struct Entries {
  explicit Entries(std::pmr::memory_resource* memory) : all(memory), edges(memory) {}

  std::pmr::vector<Entry> all;
  std::pmr::vector<EntryId> edges;
  std::uint32_t loss = Request::no_loss;

  EntryId size() const { return static_cast<EntryId>(all.size()); }
  const Entry& operator[](EntryId id) const { return all[id]; }
  std::span<const EntryId> operands(EntryId id) const {
    return std::span(edges).subspan(all[id].first_operand, all[id].arity);
  }
  bool is_op(EntryId id) const { return all[id].head == id && !all[id].is_leaf(); }
  /// Whether the values of all the op's outputs are there already.
  bool is_stored(EntryId head) const {
    for (EntryId id = head; id < size() && all[id].head == head; ++id) {
      if (!all[id].has(Request::stored)) return false;
    }
    return true;
  }
};

Entries decode(const Catalog& catalog, const Request& request);

}  // namespace ebb::detail
