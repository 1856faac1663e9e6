// Common subexpressions, for reductions: the gradients of an LSTM's two biases are the same sum.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// A smaller reduction takes no longer than the copy that would replace it.
constexpr std::size_t least_shared_bytes = 1 << 18;

bool is_large_reduction(const LoweredGraph& lowered, const Step& step) {
  if (!lowered.reduction_of(step)) return false;
  const View &input = lowered.inputs(step)[0].view, &output = lowered.outputs(step)[0].view;
  return Type{input.shape, compute_type(input.dtype)}.bytes() >= least_shared_bytes &&
         lowered.is_whole(output) && lowered.buffers[output.buffer].kind != Storage::Kind::external;
}

bool is_same(const LoweredGraph& lowered, const Step& a, const Step& b) {
  return lowered.inputs(a)[0].view == lowered.inputs(b)[0].view &&
         lowered.primitives[a.primitive] == lowered.primitives[b.primitive];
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
      View from = lowered.outputs(step)[0].view;
      from.buffer = lowered.outputs(**same)[0].view.buffer;
      step =
          lowered.make_copy(step, from, lowered.outputs(step)[0].view);  // It fuses with readers.
    }
  }
}

}  // namespace ebb::detail
