// A request's entries as the planner sees them.
#pragma once

#include "framework/planner/request.h"

namespace ebb::detail {

class Entries {
 public:
  Entries(const Catalog& catalog, const Request& request);

  EntryId size() const { return static_cast<EntryId>(all_.size()); }
  const Entry& operator[](EntryId id) const { return all_[id]; }
  std::span<const EntryId> operands(EntryId head) const {
    return {edges_.data() + all_[head].first_operand, all_[head].arity};
  }
  /// Whether gradients flow from the loss through this op, or to this leaf, and on to a parameter.
  bool is_active(EntryId head) const {
    return active_.empty() ? all_[head].has(Entry::flows) : active_[head] != 0;
  }
  /// Whether the values of all the op's outputs are there already.
  bool is_stored(EntryId head) const {
    for (EntryId id = head; id < size() && all_[id].head == head; ++id) {
      if (!all_[id].has(Entry::stored)) return false;
    }
    return true;
  }
  /// Whether it is not active only because nothing brings it a gradient.
  bool is_cut_off(EntryId head) const {
    if (active_.empty() || active_[head] != 0) return false;
    for (EntryId id = head; id < size() && all_[id].head == head; ++id) {
      if (all_[id].has(Entry::flows)) return true;
    }
    return false;
  }

  std::span<const EntryId> edges() const { return edges_; }
  /// Has each operand replaced by `original[operand]`.
  void redirect(std::span<const EntryId> original);

  std::span<const EntryId> heads;
  EntryId loss;

 private:
  void find_active(const Catalog& catalog);

  std::span<const Entry> all_;
  std::span<const EntryId> edges_;
  List<EntryId> redirected_;
  List<std::uint16_t> active_;  ///< empty if nothing cuts a gradient
};

}  // namespace ebb::detail
