// Merges large programs that read the same values, though neither feeds the other.
//
// The gradients of a gate and of what it gates both read the gate and the result's gradient. Each
// goes on to a product, which keeps them apart in fuse_programs.
#include <algorithm>

#include "framework/passes/passes.h"
#include "framework/passes/program_group.h"

namespace ebb::detail {
namespace {

/// Smaller values are still in a cache when the second program reads them.
constexpr std::size_t least_merged_bytes = 1 << 20;
/// So many steps may lie between the two, during which the later one's results then take memory.
constexpr std::size_t furthest_sibling = 8;

bool is_large_and_plain(const LoweredGraph& lowered, const Step& step) {
  const auto is_direct = [&](const StepOperand& operand) {
    return operand.view.access == Access::direct;
  };
  const auto is_temporary = [&](const StepOperand& output) {
    return lowered.buffers[output.view.buffer].kind == Storage::Kind::temporary;
  };
  return step.kind == Step::Kind::program && step.outputs > 0 && step.loop == 0 &&
         step.row_axes == 0 &&
         distinct_bytes(lowered.outputs(step)[0].view) >= least_merged_bytes &&
         std::ranges::all_of(lowered.inputs(step), is_direct) &&
         std::ranges::all_of(lowered.outputs(step), is_temporary);
}

bool feeds(const LoweredGraph& lowered, const Step& writer, const Step& reader) {
  return std::ranges::any_of(lowered.outputs(writer), [&](const StepOperand& output) {
    return std::ranges::any_of(lowered.inputs(reader), [&](const StepOperand& input) {
      return input.view.buffer == output.view.buffer;
    });
  });
}

/// False, with nothing changed, unless both read the same element of some large value at each
/// point.
bool merge(LoweredGraph& lowered, Step& earlier, const Step& later) {
  const auto is_shared = [&](const StepOperand& input) {
    const auto others = lowered.inputs(earlier);
    return distinct_bytes(input.view) >= least_merged_bytes && find_view(others, input.view);
  };
  if (earlier.compute != later.compute || std::ranges::none_of(lowered.inputs(later), is_shared))
    return false;
  Group group(lowered, earlier);
  const Group added(lowered, later);
  if (!group.has_room_for(added)) return false;
  group.splice(added);
  earlier = group.write(lowered);
  return true;
}

}  // namespace

void merge_siblings(LoweredGraph& lowered) {
  List<Step>& steps = lowered.steps;
  for (std::size_t later = 1; later < steps.size(); ++later) {
    if (!is_large_and_plain(lowered, steps[later])) continue;
    for (std::size_t i = later; i-- > later - std::min(later, furthest_sibling);) {
      if (feeds(lowered, steps[i], steps[later])) break;
      if (!is_large_and_plain(lowered, steps[i]) || !merge(lowered, steps[i], steps[later]))
        continue;
      steps[later].outputs = 0;
      break;
    }
  }
  lowered.drop_replaced_steps();
}

}  // namespace ebb::detail
