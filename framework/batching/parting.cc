// Weighs a batch's copies against the kernels that it saves.
#include "framework/batching/parting.h"

#include <algorithm>

#include "devices/memory/device_state.h"

namespace ebb::detail {

bool read_little_of_shared(const BatchedGraph& graph, const Batches& batches,
                           std::span<const EntryId> ops, std::size_t i) {
  const Entries& entries = graph.entries;
  const auto bytes = [&](EntryId id) { return graph.tape->catalog().bytes(entries[id].type); };
  return bytes(entries.operands(ops[0])[i]) >= 4 * bytes(ops[0]) &&
         std::ranges::any_of(ops, [&](EntryId id) {
           const EntryId operand = entries.operands(id)[i];
           return batches.uses[operand] > 1 &&
                  batches.uses[operand] * bytes(operand) >= least_shared_copies;
         });
}

const char* why_alone(const BatchedGraph& graph, std::span<const EntryId> ops,
                      std::uint64_t weights, bool is_mixed) {
  const Entries& entries = graph.entries;
  const Catalog& catalog = graph.tape->catalog();
  const Signature& signature = catalog.signature(entries[ops[0]].signature);
  if (signature.obstacle && !is_mixed) return signature.obstacle;
  if (signature.op->takes_list() || signature.op->has(Op::slices)) return nullptr;
  const Device& device = catalog.devices()[catalog.type(signature.outputs[0]).device];
  std::size_t read_once = 0;
  for (; weights != 0; weights &= weights - 1)
    read_once += catalog.bytes(signature.operand_type(std::countr_zero(weights)));
  // What a kernel of its own costs, as the bytes that could be copied meanwhile. An op with
  // weights also gains by reading those once.
  const std::size_t worth =
      device.is_gpu() ? 1 << 22 : std::min<std::size_t>((1 << 14) + read_once, 1 << 17);
  std::size_t copied = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(signature.arity, 64); ++i) {
    const EntryId first = entries.operands(ops.front())[i], last = entries.operands(ops.back())[i];
    if (first == last || graph.places[first].row != whole_value) continue;
    for (const EntryId id : ops) copied += catalog.bytes(entries[entries.operands(id)[i]].type);
  }
  return copied / ops.size() > worth * state_of(device).backend().threads()
             ? "each is large enough to run alone"
             : nullptr;
}

}  // namespace ebb::detail
