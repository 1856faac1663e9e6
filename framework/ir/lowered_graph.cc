// The analyses and edits of a lowered graph that several passes share.
#include "framework/ir/lowered_graph.h"

#include <utility>

namespace ebb::detail {

List<std::uint32_t> LoweredGraph::count_reads() const {
  List<std::uint32_t> reads(buffers.size());
  for (const Step& step : steps) for_each_read(step, [&](BufferId buffer) { ++reads[buffer]; });
  return reads;
}

List<Lifetime> LoweredGraph::find_lifetimes() const {
  List<Lifetime> lifetimes(buffers.size());
  std::uint32_t position = 0;
  for (const Step& step : steps) {
    for_each_read(step, [&](BufferId buffer) { lifetimes[buffer].last = position; });
    for (const StepOperand& output : outputs(step)) {
      Lifetime& lifetime = lifetimes[output.view.buffer];
      if (lifetime.writes++ == 0) lifetime.first = position;
      lifetime.last = position;
    }
    ++position;
  }
  return lifetimes;
}

bool LoweredGraph::accumulates(const Step& step) const {
  const auto adds = [](const auto& primitive) {
    if constexpr (requires { primitive.accumulate; }) return primitive.accumulate;
    return false;
  };
  return step.kind == Step::Kind::call && std::visit(adds, primitives[step.primitive]);
}

Step LoweredGraph::make_copy(const Step& like, const View& from, const View& to) {
  const Step copy{.device = like.device,
                  .compute = compute_type(from.dtype),
                  .first_operand = static_cast<std::uint32_t>(operands.size()),
                  .inputs = 1,
                  .outputs = 1,
                  .first_instruction = static_cast<std::uint32_t>(code.size()),
                  .instructions = 1,
                  .loop = like.loop,
                  .node = like.node};
  operands.insert(operands.end(), {{from}, {to}});
  code.push_back({{Opcode::load, 0}});
  return copy;
}

Step LoweredGraph::duplicate(Step step) {
  const std::uint32_t first =
      std::exchange(step.first_operand, static_cast<std::uint32_t>(operands.size()));
  for (std::uint32_t i = first; i <= first + step.inputs; ++i) operands.push_back(operands[i]);
  BufferId& result = operands.back().view.buffer;
  buffers.push_back(buffers[std::exchange(result, static_cast<BufferId>(buffers.size()))]);
  return step;
}

void LoweredGraph::redirect(const Step& step, BufferId from, BufferId to) {
  for (StepOperand& input : std::span(operands).subspan(step.first_operand, step.inputs)) {
    if (input.view.buffer == from) input.view.buffer = to;
  }
}

}  // namespace ebb::detail
