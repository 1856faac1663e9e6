// Weighs a batch's copies against the kernels that it saves.
#include "framework/batching/parting.h"

#include <algorithm>

#include "devices/memory/device_state.h"

namespace ebb::detail {

bool read_little_of_shared(const BatchedGraph& graph, std::span<const EntryId> ops, std::size_t i) {
  const Entries& entries = graph.entries;
  const auto bytes = [&](EntryId id) { return graph.tape->catalog().bytes(entries[id].type); };
  return bytes(entries.operands(ops[0])[i]) >= 4 * bytes(ops[0]) &&
         std::ranges::any_of(ops, [&](EntryId id) {
           const EntryId operand = entries.operands(id)[i];
           return graph.grouped.uses[operand] > 1 &&
                  graph.grouped.uses[operand] * bytes(operand) >= least_shared_copies;
         });
}

const char* why_alone(const BatchedGraph& graph, std::span<const EntryId> ops,
                      std::uint64_t weights, bool is_mixed) {
  const Entries& entries = graph.entries;
  const Catalog& catalog = graph.tape->catalog();
  const Signature& signature = catalog.signature(entries[ops[0]].signature);
  if (signature.obstacle && !is_mixed) return signature.obstacle;
  if (signature.op->takes_list() || (is_mixed && signature.op->has(Op::slices))) return nullptr;
  const Device& device = catalog.devices()[catalog.type(signature.outputs[0]).device];
  std::size_t read_once = 0;
  for (; weights != 0; weights &= weights - 1)
    read_once += catalog.bytes(signature.operand_type(std::countr_zero(weights)));
  // An op with weights also gains by reading those once.
  const GatheringCosts costs(device);
  const std::size_t worth =
      std::min(costs.kernel + read_once * state_of(device).backend().threads(), costs.planned_op);
  std::size_t copied = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(signature.arity, 64); ++i) {
    const EntryId first = entries.operands(ops.front())[i], last = entries.operands(ops.back())[i];
    if (first == last || graph.places[first].row != whole_value) continue;
    for (const EntryId id : ops) copied += catalog.bytes(entries[entries.operands(id)[i]].type);
  }
  return copied / ops.size() > worth ? too_large : nullptr;
}

std::size_t put_tall_last(const BatchedGraph& graph, std::span<EntryId> ops) {
  const Entries& entries = graph.entries;
  const Catalog& catalog = graph.tape->catalog();
  const Entry& first = entries[ops[0]];
  if (catalog.signature(first.signature).op->takes_list()) return ops.size();
  const auto shape_of = [&](EntryId id) -> auto& { return catalog.type(entries[id].type).shape; };
  const auto is_packed = [&](EntryId operand) { return graph.places[operand].axes != 0; };
  const auto has_only_packs = [&](EntryId id) {
    return std::ranges::all_of(entries.operands(id), [&](EntryId operand) {
      return is_packed(operand) || entries[operand].has(Entry::parameter);
    });
  };
  if (std::ranges::all_of(ops, has_only_packs)) return ops.size();
  List<AxisSet> axes(first.arity);
  List<bool> is_common(first.arity, true);
  for (const EntryId id : ops) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const EntryId own = entries.operands(id)[i], other = entries.operands(ops[0])[i];
      axes[i] |= differing_axes(shape_of(own), shape_of(other));
      if (own != other) is_common[i] = false;
    }
  }
  const GatheringCosts costs(catalog.devices()[catalog.type(first.type).device]);
  const bool slices = catalog.signature(first.signature).op->has(Op::slices);
  const auto is_short = [&](EntryId id) {
    // What is not in a pack yet must go in, or else what is must come out.
    std::size_t in = 0, out = 0;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const EntryId operand = entries.operands(id)[i];
      const std::size_t bytes = catalog.bytes(entries[operand].type);
      // A pack takes the rows of a table that it reads from, unless all share that.
      const bool is_table = axes[i] == 0 && !slices &&
                            bytes >= 4 * catalog.bytes(entries[id].type) &&
                            shape_of(operand).rank() > 0 && !is_common[i];
      if (axes[i] == 0 && !is_table) continue;
      std::size_t& cost = is_packed(operand) ? out : in;
      cost = std::max(cost, costs.of(rows_in(shape_of(operand), is_table ? 1 : axes[i]), bytes));
    }
    return in <= out + costs.planned_op;
  };
  return static_cast<std::size_t>(std::partition(ops.begin(), ops.end(), is_short) - ops.begin());
}

}  // namespace ebb::detail
