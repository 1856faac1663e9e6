// Estimates the memory of a backward pass without batching, from its plan with it.
#include "framework/planner/memory_budget.h"

#include <algorithm>

#include "devices/base/rounding.h"
#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

NodeId loss_node(const BatchedGraph& batched_graph) {
  return batched_graph.places[batched_graph.entries.loss].node();
}

/// The bytes that the forward pass leaves for the gradient.
struct Leftovers {
  Leftovers(const BatchedGraph& batched_graph, const LoweredGraph& lowered) {
    const Tape& tape = *batched_graph.tape;
    const NodeId loss = loss_node(batched_graph);
    List<NodeId> makers(lowered.buffers.size(), no_node);
    for (const Step& step : lowered.steps) {
      for (const StepOperand& output : lowered.outputs(step)) {
        const BufferId buffer = output.view.buffer;
        if (step.node <= loss && lowered.buffers[buffer].kind == Storage::Kind::temporary)
          makers[buffer] = step.node;
      }
      lowered.for_each_read(step, [&](BufferId buffer) {
        if (step.node <= loss || makers[buffer] == no_node) return;
        NodeId maker = std::exchange(makers[buffer], no_node);
        while (is_padding_op(tape, maker)) maker = tape.operands(maker)[0];
        (Routes::route_of(tape, maker) ? copies : values) += lowered.buffers[buffer].bytes;
      });
    }
  }

  std::size_t values = 0, copies = 0;  ///< what ops compute, and what routes gather
};

}  // namespace

std::uint32_t shifts_for(const Request& request, const BatchedGraph& batched_graph,
                         const LoweredGraph& lowered, const Placement& placement) {
  constexpr std::size_t harmless_bytes = 7 << 20, most_shifts = 32;
  const Catalog& catalog = batched_graph.tape->catalog();
  std::size_t frame = 0, given = 0, parameters = 0, largest = 0;
  for (const Footprint& device : placement.devices) {
    frame += device.frame;
    given += device.results;
  }
  for (const Entry& entry : request.entries) {
    const std::size_t bytes = catalog.bytes(entry.type);
    if (entry.has(Entry::stored)) (entry.has(Entry::parameter) ? parameters : given) += bytes;
    if (entry.has(Entry::varies)) largest = std::max(largest, bytes);
  }
  // Each shift reads the parameters again, and adds to their gradients.
  if (given + frame <= harmless_bytes || frame <= parameters) return 1;
  const Leftovers kept(batched_graph, lowered);
  const std::size_t alone = given + kept.values + 2 * largest;
  const std::size_t passing = frame - std::min(frame, kept.values);
  // A CPU also gains from shifts that fit in its caches. Steps of changing sizes must gain more,
  // since they lose their shared plan.
  const std::size_t bearable = batched_graph.routes->fineness > 0 ? alone : alone / 4;
  const Device& device = catalog.devices()[0];
  const std::size_t cache = std::size_t{2 << 20} * state_of(device).backend().threads();
  const bool overflows = !device.is_gpu() && passing > std::max(2 * cache, bearable) &&
                         passing > 8 * largest && passing > 4 * parameters;
  if (!overflows && given + frame <= alone * 7 / 4) return 1;
  const std::size_t share = std::max({device.is_gpu() ? alone / 4 : std::min(alone / 4, cache),
                                      parameters / 2, std::size_t{1} << 20});
  return static_cast<std::uint32_t>(
      std::clamp<std::size_t>(divide_up(passing, share), 2, most_shifts));
}

void gather_inputs_again(const BatchedGraph& batched_graph, LoweredGraph& lowered) {
  const NodeId loss = loss_node(batched_graph);
  const List<Lifetime> lives = lowered.find_lifetimes();
  const List<Step> steps = std::exchange(lowered.steps, {});
  Map<BufferId, const Step*> gathers;
  Map<BufferId, BufferId> again;
  for (const Step& step : steps) {
    for (std::uint32_t i = 0; step.node > loss && i < step.inputs; ++i) {
      const BufferId buffer = lowered.inputs(step)[i].view.buffer;
      if (const auto gather = gathers.extract(buffer)) {
        const Step& copy = lowered.steps.emplace_back(lowered.duplicate(*gather.mapped()));
        again[buffer] = lowered.outputs(copy)[0].view.buffer;
      }
      if (again.contains(buffer)) lowered.redirect(step, buffer, again[buffer]);
    }
    lowered.steps.push_back(step);
    if (step.node > loss || step.kind != Step::Kind::program || step.outputs != 1) continue;
    // Besides the addresses of inputs, it may read only a mask of the padding.
    const auto is_from_host = [&](const StepOperand& input) {
      return lowered.buffers[input.view.buffer].kind == Storage::Kind::table &&
             lowered.targets_of(input.view.buffer).empty();
    };
    const BufferId batch = lowered.outputs(step)[0].view.buffer;
    if (std::ranges::all_of(lowered.inputs(step), is_from_host) && lives[batch].writes == 1 &&
        lowered.buffers[batch].kind == Storage::Kind::temporary)
      gathers[batch] = &step;
  }
}

}  // namespace ebb::detail
