// Has primitives and concatenations write straight to where their results would be copied or added.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

constexpr std::uint32_t no_step = ~std::uint32_t{0};

enum class Effect : std::uint8_t { other, copy, add };

/// What a step does with its last input: `output = input`, `output = output + input`, or neither.
Effect effect_of(const LoweredGraph& lowered, const Step& step) {
  if (step.kind != Step::Kind::program || step.inputs == 0) return Effect::other;
  if (step.instructions == 1) return Effect::copy;
  const Instruction sum{Opcode::add, 0, 1};
  const bool adds = step.inputs == 2 && step.instructions == 3 && sum == lowered.code_of(step)[2] &&
                    lowered.inputs(step)[0].view == lowered.outputs(step)[0].view;
  return adds ? Effect::add : Effect::other;
}

/// Null if the primitive cannot add to its result.
bool* accumulate_flag(Primitive& primitive) {
  if (auto* product = std::get_if<Product>(&primitive)) return &product->accumulate;
  auto* indexing = std::get_if<Indexing>(&primitive);
  return indexing && indexing->kind == Indexing::Kind::scatter_add ? &indexing->accumulate
                                                                   : nullptr;
}

/// Whether a copy casts the result of the step at `place` to a temporary in f32, and that step is a
/// product which could write f32 itself. For a vector, cuBLASLt would take many times as long.
bool widens_product(const LoweredGraph& lowered, const Step& copy, std::uint32_t place) {
  if (place == no_step) return false;
  const auto* product = std::get_if<Product>(&lowered.primitives[lowered.steps[place].primitive]);
  const View& to = lowered.outputs(copy)[0].view;
  return product && !product->has_epilogue() && is_low_precision(product->dtype) &&
         product->m > 1 && product->n > 1 && to.dtype == DType::f32 && lowered.is_whole(to) &&
         lowered.buffers[to.buffer].kind == Storage::Kind::temporary;
}

/// Where programs write a large buffer in pieces, and that is only copied, has them write the copy.
/// Fusion does as much for a buffer with one writer.
void write_pieces_in_place(LoweredGraph& lowered, const List<std::uint32_t>& reads) {
  constexpr std::size_t least_bytes = 1 << 16;
  Map<BufferId, List<View*>> pieces;
  for (const Step& step : lowered.steps) {
    View& to = lowered.operands[step.first_operand + step.inputs].view;
    const Storage& target = lowered.buffers[to.buffer];
    if (step.kind == Step::Kind::program && target.bytes >= least_bytes &&
        target.kind == Storage::Kind::temporary && reads[to.buffer] == 1) {
      pieces[to.buffer].push_back(&to);
    }
  }
  if (pieces.empty()) return;
  // From the last, so that each piece of a chain of copies moves once, straight to its end.
  for (auto step = lowered.steps.rbegin(); step != lowered.steps.rend(); ++step) {
    if (effect_of(lowered, *step) != Effect::copy) continue;
    const View &from = lowered.inputs(*step)[0].view, &to = lowered.outputs(*step)[0].view;
    const List<View*>& parts = pieces[from.buffer];
    if (parts.size() < 2 || from.dtype != to.dtype ||
        !lowered.is_whole(permute(from, memory_order(from)))) {
      continue;
    }
    List<View> moved;
    for (const View* part : parts) {
      if (const std::optional<View> view = compose(to, from, *part)) moved.push_back(*view);
    }
    if (moved.size() < parts.size()) continue;
    for (std::size_t i = 0; i < parts.size(); ++i) *parts[i] = moved[i];
    step->outputs = 0;
  }
  lowered.drop_replaced_steps();
}

}  // namespace

void elide_copies(LoweredGraph& lowered) {
  const List<std::uint32_t> reads = lowered.count_reads();
  if (lowered.loops.empty()) write_pieces_in_place(lowered, reads);
  List<std::uint32_t> producer(lowered.buffers.size(), no_step);
  List<Step*> casts(lowered.buffers.size());  // by buffer: its writer, if widens_product()

  for (std::uint32_t i = 0; i < lowered.steps.size(); ++i) {
    Step& step = lowered.steps[i];
    const View to = lowered.outputs(step)[0].view;
    for (const StepOperand& output : lowered.outputs(step)) {
      if (step.kind == Step::Kind::call && lowered.is_whole(output.view))
        producer[output.view.buffer] = i;
    }
    const Effect effect = effect_of(lowered, step);
    if (effect == Effect::other) continue;

    View from = lowered.inputs(step).back().view;
    // A product in 16 bits can write f32. That is for a gradient alone, which is stored so anyway.
    Step* const cast = casts[from.buffer];
    const bool skips_cast = cast && reads[from.buffer] == 1 &&
                            from == lowered.outputs(*cast)[0].view &&
                            lowered.buffers[to.buffer].kind == Storage::Kind::external;
    if (skips_cast) from = lowered.inputs(*cast)[0].view;
    if (effect == Effect::copy && widens_product(lowered, step, producer[from.buffer]) &&
        !skips_cast)
      casts[to.buffer] = &step;
    if (producer[from.buffer] == no_step || reads[from.buffer] != 1 ||
        lowered.buffers[from.buffer].kind != Storage::Kind::temporary || !lowered.is_whole(from) ||
        (to.dtype != from.dtype && !skips_cast) || to.strides != from.strides || !to.is_aligned()) {
      continue;
    }
    Step& call = lowered.steps[producer[from.buffer]];
    if (effect == Effect::add) {
      bool* accumulate = accumulate_flag(lowered.primitives[call.primitive]);
      if (!accumulate) continue;
      *accumulate = true;
    }
    if (skips_cast) {
      std::get<Product>(lowered.primitives[call.primitive]).wide = true;
      cast->outputs = 0;
    }
    std::uint32_t result = call.first_operand + call.inputs;
    while (lowered.operands[result].view.buffer != from.buffer) ++result;
    lowered.operands[result].view = to;
    if (call.outputs > 1) {  // It stays, since its other results may be read before the copy.
      step.outputs = 0;
      continue;
    }
    // The call takes the copy's place, so that writes to a gradient stay in their order.
    step = call;
    call.outputs = 0;
  }
  lowered.drop_replaced_steps();
}

}  // namespace ebb::detail
