// Takes a reduction once where several ops ask for it, as do the gradients of an LSTM's two biases.
#include "framework/planner/lowering.h"
#include "framework/planner/passes.h"

namespace ebb::detail {
namespace {

/// Reducing less takes no longer than the copy that would replace it.
constexpr std::size_t least_shared_bytes = 1 << 18;

bool is_large_reduction(const Schedule& schedule, const Step& step) {
  if (step.kind != Step::Kind::call ||
      !std::holds_alternative<Reduction>(schedule.primitives[step.primitive])) {
    return false;
  }
  const View &input = schedule.inputs(step)[0].view, &output = schedule.outputs(step)[0].view;
  return Type{input.shape, input.dtype}.bytes() >= least_shared_bytes &&
         schedule.is_whole(output) &&
         schedule.buffers[output.buffer].kind != Storage::Kind::external;
}

bool is_same(const Schedule& schedule, const Step& a, const Step& b) {
  return schedule.inputs(a)[0].view == schedule.inputs(b)[0].view &&
         schedule.primitives[a.primitive] == schedule.primitives[b.primitive];
}

/// The copy then fuses with whatever reads it.
void replace_with_copy(Schedule& schedule, Step& step, BufferId source) {
  View from = schedule.outputs(step)[0].view;
  from.buffer = source;
  schedule.operands[step.first_operand].view = from;
  step.kind = Step::Kind::map;
  step.compute = compute_type(from.dtype);
  step.first_instruction = static_cast<std::uint32_t>(schedule.code.size());
  step.instructions = 1;
  schedule.code.push_back({{Opcode::load, 0}});
}

}  // namespace

void share_reductions(Schedule& schedule) {
  List<const Step*> earlier;  // Each is large, so a search costs far less than running them.
  for (Step& step : schedule.steps) {
    if (!is_large_reduction(schedule, step)) continue;
    const auto same = std::ranges::find_if(
        earlier, [&](const Step* one) { return is_same(schedule, *one, step); });
    if (same == earlier.end()) {
      earlier.push_back(&step);
    } else {
      replace_with_copy(schedule, step, schedule.outputs(**same)[0].view.buffer);
    }
  }
}

}  // namespace ebb::detail
