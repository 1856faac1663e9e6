// Common subexpressions, for reductions and eliminations: the gradients of an LSTM's two biases are
// the same sum, and `solve` and `logdet` of one matrix need the same factors.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// A smaller reduction takes no longer than the copy that would replace it.
constexpr std::size_t least_shared_bytes = 1 << 18;

bool is_worth_sharing(const LoweredGraph& lowered, const Step& step) {
  if (step.kind != Step::Kind::call) return false;
  const Primitive& primitive = lowered.primitives[step.primitive];
  if (!lowered.reduction_of(step) && !std::holds_alternative<Elimination>(primitive)) return false;
  const auto is_own = [&](const StepOperand& output) {
    return lowered.is_whole(output.view) &&
           lowered.buffers[output.view.buffer].kind != Storage::Kind::external;
  };
  const View& input = lowered.inputs(step)[0].view;
  return Type{input.shape, compute_type(input.dtype)}.bytes() >= least_shared_bytes &&
         std::ranges::all_of(lowered.outputs(step), is_own);
}

bool is_same(const LoweredGraph& lowered, const Step& a, const Step& b) {
  return lowered.inputs(a)[0].view == lowered.inputs(b)[0].view &&
         lowered.primitives[a.primitive] == lowered.primitives[b.primitive];
}

}  // namespace

void eliminate_common_reductions(LoweredGraph& lowered) {
  // A linear search will do, since it costs far less than running calls this large.
  List<Step> earlier;
  for (std::size_t i = 0; i < lowered.steps.size(); ++i) {
    const Step step = lowered.steps[i];
    if (!is_worth_sharing(lowered, step)) continue;
    const auto same =
        std::ranges::find_if(earlier, [&](const Step& one) { return is_same(lowered, one, step); });
    if (same == earlier.end()) {
      earlier.push_back(step);
      continue;
    }
    for (std::uint32_t k = 0; k < step.outputs; ++k) {
      const View to = lowered.outputs(step)[k].view;
      View from = to;
      from.buffer = lowered.outputs(*same)[k].view.buffer;
      const Step copy = lowered.make_copy(step, from, to);  // It fuses with readers.
      if (k == 0) lowered.steps[i] = copy;
      if (k > 0)
        lowered.steps.insert(lowered.steps.begin() + static_cast<std::ptrdiff_t>(++i), copy);
    }
  }
}

}  // namespace ebb::detail
