// Has primitives write straight to where their results would be copied or added.
#include "framework/planner/passes.h"

namespace ebb::detail {
namespace {

constexpr std::uint32_t no_step = ~std::uint32_t{0};

enum class Effect : std::uint8_t { other, copy, add };

/// What a step does with its last input: `output = input`, `output = output + input`, or neither.
Effect effect_of(const Schedule& schedule, const Step& step) {
  if (step.kind != Step::Kind::map || step.inputs == 0) return Effect::other;
  if (step.instructions == 1) return Effect::copy;
  const Instruction sum{Opcode::add, 0, 1};
  const bool adds = step.inputs == 2 && step.instructions == 3 &&
                    sum == schedule.code_of(step)[2] &&
                    schedule.inputs(step)[0].view == schedule.outputs(step)[0].view;
  return adds ? Effect::add : Effect::other;
}

/// Null if the primitive cannot add to its result.
bool* accumulate_flag(Primitive& primitive) {
  if (auto* product = std::get_if<Product>(&primitive)) return &product->accumulate;
  auto* indexing = std::get_if<Indexing>(&primitive);
  return indexing && indexing->kind == Indexing::Kind::scatter_add ? &indexing->accumulate
                                                                   : nullptr;
}

}  // namespace

void elide_copies(Schedule& schedule) {
  const List<std::uint32_t> reads = schedule.count_reads();
  List<std::uint32_t> producer(schedule.buffers.size(), no_step);
  List<bool> moved(schedule.steps.size());

  for (std::uint32_t i = 0; i < schedule.steps.size(); ++i) {
    Step& step = schedule.steps[i];
    const View to = schedule.outputs(step)[0].view;
    if (step.kind == Step::Kind::call) producer[to.buffer] = i;
    const Effect effect = effect_of(schedule, step);
    if (effect == Effect::other) continue;

    const View& from = schedule.inputs(step).back().view;
    if (producer[from.buffer] == no_step || reads[from.buffer] != 1 ||
        schedule.buffers[from.buffer].kind != Storage::Kind::temporary ||
        !schedule.is_whole(from) || to.dtype != from.dtype || to.strides != from.strides ||
        !to.is_aligned()) {
      continue;
    }
    const Step& call = schedule.steps[producer[from.buffer]];
    if (effect == Effect::add) {
      bool* accumulate = accumulate_flag(schedule.primitives[call.primitive]);
      if (!accumulate) continue;
      *accumulate = true;
    }
    // The call takes the copy's place, so that writes to a gradient stay in their order.
    schedule.operands[call.first_operand + call.inputs].view = to;
    moved[producer[from.buffer]] = true;
    step = call;
  }

  std::size_t kept = 0;
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    if (!moved[i]) schedule.steps[kept++] = schedule.steps[i];
  }
  schedule.steps.resize(kept);
}

}  // namespace ebb::detail
