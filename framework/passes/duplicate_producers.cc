// Computes a cheap program again for each of its readers, so that fusion need not store its result.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// Smaller values stay in a cache, where storing them costs little.
constexpr std::size_t least_duplicated_bytes = 1 << 18;

/// A cast, or one sum or product with something small, such as a bias.
bool is_cheap(const LoweredGraph& lowered, const Step& step) {
  if (step.kind != Step::Kind::program || step.loop != 0) return false;
  const View& output = lowered.outputs(step)[0].view;
  const Storage& result = lowered.buffers[output.buffer];
  if (result.bytes < least_duplicated_bytes || result.kind != Storage::Kind::temporary ||
      !lowered.is_whole(output)) {
    return false;
  }
  int operations = 0;
  for (const ScalarInstruction& instruction : lowered.code_of(step)) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::load || opcode == Opcode::constant) continue;
    operations += opcode == Opcode::add || opcode == Opcode::multiply ? 1 : 2;
  }
  std::size_t bytes_read = 0;
  for (const StepOperand& operand : lowered.inputs(step)) {
    const View& input = operand.view;
    if (input.access != Access::direct) return false;
    if (input.shape.size() * size_of(input.dtype) <= lowered.buffers[input.buffer].bytes &&
        input.strides != output.strides) {
      return false;  // Each reader would have to gather it.
    }
    bytes_read += lowered.buffers[input.buffer].bytes;
  }
  return operations <= 1 && bytes_read <= result.bytes + result.bytes / 16;
}

/// By buffer: the cheap program that writes it, if it has several readers and all could fuse.
List<const Step*> find_producers(const LoweredGraph& lowered) {
  List<const Step*> writers;
  for (const Step& step : lowered.steps) {
    if (!is_cheap(lowered, step)) continue;
    writers.resize(lowered.buffers.size());
    writers[lowered.outputs(step)[0].view.buffer] = &step;
  }
  if (writers.empty()) return writers;
  List<std::uint32_t> fusing_reads(writers.size());
  for (const Step& step : lowered.steps) {
    if (step.kind != Step::Kind::program || step.loop != 0) continue;
    for (const StepOperand& input : lowered.inputs(step)) {
      const Step* writer = writers[input.view.buffer];
      fusing_reads[input.view.buffer] += writer && writer->compute == step.compute &&
                                         lowered.outputs(*writer)[0].view == input.view;
    }
  }
  const List<std::uint32_t> reads = lowered.count_reads();
  for (BufferId id = 0; id < writers.size(); ++id) {
    if (reads[id] < 2 || fusing_reads[id] != reads[id]) writers[id] = nullptr;
  }
  return writers;
}

}  // namespace

void duplicate_producers(LoweredGraph& lowered) {
  List<const Step*> writers = find_producers(lowered);
  if (writers.empty()) return;
  const auto is_duplicated = [&](const Step& step) {
    return writers[lowered.outputs(step)[0].view.buffer] == &step;
  };
  // Only the last of a chain of producers is duplicated, which bounds a reader's added work.
  for (const Step& step : lowered.steps) {
    if (!is_duplicated(step)) continue;
    for (const StepOperand& input : lowered.inputs(step)) writers[input.view.buffer] = nullptr;
  }
  List<Step> steps;
  for (const Step& step : lowered.steps) {
    if (is_duplicated(step)) continue;
    for (std::uint32_t i = 0; i < step.inputs; ++i) {
      const BufferId buffer = lowered.inputs(step)[i].view.buffer;
      if (!writers[buffer]) continue;
      steps.push_back(lowered.duplicate(*writers[buffer]));
      lowered.redirect(step, buffer, lowered.outputs(steps.back())[0].view.buffer);
      writers.resize(lowered.buffers.size());
    }
    steps.push_back(step);
  }
  lowered.steps = std::move(steps);
}

}  // namespace ebb::detail
