// Common subexpressions, for reductions: the gradients of an LSTM's two biases are the same sum.
#include "framework/ir/lowering.h"
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// A smaller reduction takes no longer than the copy that would replace it.
constexpr std::size_t least_shared_bytes = 1 << 18;

bool is_large_reduction(const LoweredGraph& lowered, const Step& step) {
  if (step.kind != Step::Kind::call ||
      !std::holds_alternative<Reduction>(lowered.primitives[step.primitive])) {
    return false;
  }
  const View &input = lowered.inputs(step)[0].view, &output = lowered.outputs(step)[0].view;
  return Type{input.shape, compute_type(input.dtype)}.bytes() >= least_shared_bytes &&
         lowered.is_whole(output) && lowered.buffers[output.buffer].kind != Storage::Kind::external;
}

bool is_same(const LoweredGraph& lowered, const Step& a, const Step& b) {
  return lowered.inputs(a)[0].view == lowered.inputs(b)[0].view &&
         lowered.primitives[a.primitive] == lowered.primitives[b.primitive];
}

/// The copy then fuses with whatever reads it.
void replace_with_copy(LoweredGraph& lowered, Step& step, BufferId source) {
  View from = lowered.outputs(step)[0].view;
  from.buffer = source;
  lowered.operands[step.first_operand].view = from;
  step.kind = Step::Kind::program;
  step.compute = compute_type(from.dtype);
  step.first_instruction = static_cast<std::uint32_t>(lowered.code.size());
  step.instructions = 1;
  lowered.code.push_back({{Opcode::load, 0}});
}

}  // namespace

void eliminate_common_reductions(LoweredGraph& lowered) {
  // A linear search will do, since it costs far less than running reductions this large.
  List<const Step*> earlier;
  for (Step& step : lowered.steps) {
    if (!is_large_reduction(lowered, step)) continue;
    const auto same = std::ranges::find_if(
        earlier, [&](const Step* one) { return is_same(lowered, *one, step); });
    if (same == earlier.end()) {
      earlier.push_back(&step);
    } else {
      replace_with_copy(lowered, step, lowered.outputs(**same)[0].view.buffer);
    }
  }
}

}  // namespace ebb::detail
