// Finds the paths that gradients take through a request.
#include "framework/batching/entries.h"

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

/// Exactly, because a batch must not mix nodes that get a gradient with nodes that get none: zero
/// times an infinite derivative is not zero.
void Entries::find_active(const Catalog& catalog) {
  const auto reach = [&](EntryId id) { active_[all_[id].head] |= all_[id].flags & Entry::flows; };
  reach(loss);
  for (auto head = heads.rbegin(); head != heads.rend(); ++head) {
    if (!is_active(*head)) continue;
    const Signature& signature = catalog.signature(all_[*head].signature);
    const std::span<const EntryId> sources = operands(*head);
    if (signature.is_plain) {
      for (const EntryId operand : sources) reach(operand);
      continue;
    }
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!(signature.op->no_gradient & operand_bit(i))) reach(sources[i]);
    }
  }
}

}  // namespace ebb::detail
