// Finds the paths that gradients take through a request.
#include "framework/batching/entries.h"

#include <algorithm>

#include "framework/ir/trace.h"

namespace ebb::detail {

Entries::Entries(const Catalog& catalog, const Request& request)
    : heads(request.heads),
      loss(request.loss),
      all_(request.entries),
      edges_(request.edges),
      active_(request.has_cuts ? all_.size() : 0) {
  if (request.has_cuts) find_active(catalog);
}

void Entries::redirect(std::span<const EntryId> original) {
  redirected_.resize(edges_.size());
  std::ranges::transform(edges_, redirected_.begin(), [&](EntryId id) { return original[id]; });
  edges_ = redirected_;
}

const Entries::CellPart& Entries::part_of_cell(const Catalog& catalog, SignatureId signature,
                                               std::span<const std::uint32_t> reached) {
  Hash hash(signature);
  for (const std::uint32_t one : reached) hash.add(one);
  const std::uint32_t known = part_index_.find(hash, [&](std::uint32_t other) {
    return parts_[other].signature == signature &&
           std::equal(reached.begin(), reached.end(), parts_[other].outputs.begin());
  });
  if (known != HashIndex::absent) return parts_[known];

  const auto& trace = static_cast<const Trace&>(*catalog.signature(signature).op);
  const List<bool> values = values_with_gradient(trace, catalog, {reached.begin(), reached.end()});
  // An LSTM's last `c` is not used, but its `h` is made from it. So that call is like all others.
  List<std::uint32_t> implied;
  for (const std::uint32_t output : trace.outputs) implied.push_back(values[output] ? 1 : 0);
  const std::uint32_t number = std::ranges::equal(implied, reached)
                                   ? first_cell_part + static_cast<std::uint32_t>(parts_.size())
                                   : part_of_cell(catalog, signature, implied).number;
  std::uint64_t lookups = 0;
  for (std::size_t i = 0; i < trace.lookups.size(); ++i) {
    if (values[trace.lookups[i].result]) lookups |= operand_bit(i);
  }
  part_index_.add(hash);
  return parts_.emplace_back(
      CellPart{signature,
               {reached.begin(), reached.end()},
               {values.begin(), values.begin() + catalog.signature(signature).arity},
               number,
               lookups});
}

/// Exactly, because a batch must not mix nodes that get a gradient with nodes that get none: zero
/// times an infinite derivative is not zero.
void Entries::find_active(const Catalog& catalog) {
  const Entry* const all = all_.data();
  std::uint32_t* const active = active_.data();
  const auto reach = [&](EntryId id) { active[id] |= all[id].has(Entry::flows) ? 1 : 0; };
  reach(loss);
  // The calls of a cell are mostly alike.
  const CellPart* part = nullptr;
  for (auto head = heads.rbegin(); head != heads.rend(); ++head) {
    const Signature& signature = catalog.signature(all[*head].signature);
    const std::span reached(active + *head, signature.outputs.size());
    if (reached[0] == 0 && std::ranges::max(reached) == 0) continue;
    const std::span<const EntryId> sources = operands(*head);
    if (signature.is_plain) {
      active[*head] = 1;
      for (const EntryId operand : sources) reach(operand);
    } else if (signature.op->has(Op::is_cell)) {
      if (!part || part->signature != all[*head].signature ||
          !std::ranges::equal(reached, part->outputs, std::equal_to()))
        part = &part_of_cell(catalog, all[*head].signature, reached);
      active[*head] = part->number;
      const std::uint32_t* passes = part->operands.data();
      for (const EntryId operand : sources) {
        if (*passes++ != 0) reach(operand);
      }
    } else {
      active[*head] = 1;
      for (std::size_t i = 0; i < sources.size(); ++i) {
        if (!(signature.op->no_gradient & operand_bit(i))) reach(sources[i]);
      }
    }
  }
}

}  // namespace ebb::detail
