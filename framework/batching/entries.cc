// Decodes a request's key, and finds the paths that gradients take through it.
#include "framework/batching/entries.h"

namespace ebb::detail {
namespace {

/// Exactly, because a batch must not mix nodes that get a gradient with nodes that get none: zero
/// times an infinite derivative is not zero.
void find_active(const Catalog& catalog, Entries& entries) {
  std::vector<bool> flows(entries.size());
  const auto for_each_path = [&](EntryId head, const auto& visit) {
    const Signature& signature = catalog.signature(entries[head].signature);
    if (!signature.differentiable) return;
    const std::span<const EntryId> operands = entries.operands(head);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (flows[operands[i]] && !(signature.op->no_gradient & operand_bit(i))) visit(operands[i]);
    }
  };
  bool head_flows = false;
  for (EntryId id = 0; id < entries.size(); ++id) {
    bool found = entries[id].has(Request::gradient);
    if (entries.is_op(id)) for_each_path(id, [&](EntryId /*operand*/) { found = true; });
    if (entries.is_op(id)) head_flows = found;
    flows[id] = (entries[id].is_leaf() ? found : head_flows) &&
                is_floating(catalog.type(entries[id].type).dtype);
  }
  entries.all[entries[entries.loss].head].active = flows[entries.loss];
  for (EntryId id = entries.loss + 1; id-- > 0;) {
    if (!entries[id].active || !entries.is_op(id)) continue;
    for_each_path(id, [&](EntryId operand) { entries.all[entries[operand].head].active = true; });
  }
}

}  // namespace

Entries decode(const Catalog& catalog, const Request& request) {
  Entries entries(catalog.planning());
  entries.all.resize(request.nodes.size());
  entries.edges.reserve(request.key.size());
  const std::uint32_t* word = request.key.data();
  std::uint32_t bindings = 0;
  for (EntryId id = 0; id < entries.size(); ++id) {
    Entry& entry = entries.all[id];
    entry.flags = *word++;
    entry.head = entry.has(Request::further_output) ? entries[id - 1].head : id;
    entry.binding = bindings;
    bindings += (entry.has(Request::stored) ? 1U : 0U) + (entry.has(Request::gradient) ? 1U : 0U);
    if (entry.is_leaf()) {
      entry.type = *word++;
      continue;
    }
    entry.signature = entry.head == id ? *word++ : entries[entry.head].signature;
    const Signature& signature = catalog.signature(entry.signature);
    entry.type = signature.outputs[id - entry.head];
    if (entry.head != id) continue;
    entry.first_operand = static_cast<std::uint32_t>(entries.edges.size());
    entry.arity = signature.arity;
    for (std::uint32_t i = 0; i < entry.arity; ++i) entries.edges.push_back(*word++);
  }
  entries.loss = *word;
  if (entries.loss != Request::no_loss) find_active(catalog, entries);
  return entries;
}

}  // namespace ebb::detail
