// A request's entries as the planner sees them.
#pragma once

#include "framework/ir/request.h"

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
  /// 0 for an op that is not active. Calls of a cell have the same number if their gradients go
  /// through the same part of its body.
  std::uint32_t active_part(EntryId head) const {
    return active_.empty() ? std::uint32_t{is_active(head)} : active_[head];
  }
  /// Whether the op is active, and its output `k` lies in that part.
  bool gets_gradient(EntryId head, std::uint32_t k) const {
    const std::uint32_t part = active_part(head);
    return part < first_cell_part ? part != 0 : parts_[part - first_cell_part].outputs[k] != 0;
  }
  /// Those of an active op's lookups that lie in that part.
  std::uint64_t reached_lookups(EntryId head) const {
    const std::uint32_t part = active_part(head);
    return part < first_cell_part ? ~std::uint64_t{0} : parts_[part - first_cell_part].lookups;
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
  /// What follows for a cell from the outputs that get a gradient.
  struct CellPart {
    SignatureId signature = 0;
    List<std::uint32_t> outputs, operands;  ///< 1 where there is a gradient
    /// Its own, or that of the part that also has the outputs from which these are computed.
    std::uint32_t number = 0;
    std::uint64_t lookups = 0;
  };
  static constexpr std::uint32_t first_cell_part = 2;

  void find_active(const Catalog& catalog);
  /// `reached` is not 0 for the outputs that get a gradient.
  const CellPart& part_of_cell(const Catalog& catalog, SignatureId signature,
                               std::span<const std::uint32_t> reached);

  std::span<const Entry> all_;
  std::span<const EntryId> edges_;
  List<EntryId> redirected_;
  List<std::uint32_t> active_;  ///< empty if nothing cuts a gradient
  List<CellPart> parts_;
  HashIndex part_index_;
};

}  // namespace ebb::detail
