// Computes a cheap map again for each of its readers, so that fusion need not store its result.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// Smaller values stay in a cache, where storing them costs little.
constexpr std::size_t least_repeated_bytes = 1 << 18;

/// A cast, or one sum or product with something small, such as a bias.
bool is_cheap(const LoweredGraph& lowered, const Step& step) {
  if (step.kind != Step::Kind::program || step.loop != 0) return false;
  const View& output = lowered.outputs(step)[0].view;

  const Storage& result = lowered.buffers[output.buffer];
  if (result.bytes < least_repeated_bytes || result.kind != Storage::Kind::temporary ||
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

/// By buffer: the cheap map that writes it, if there are several readers and all could take it in.
List<const Step*> find_repeatable(const LoweredGraph& lowered) {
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

class Repeater {
 public:
  Repeater(LoweredGraph& lowered, List<const Step*> writers)
      : lowered_(lowered), writers_(std::move(writers)) {}

  List<Step> run() && {
    for (const Step& step : lowered_.steps) {
      if (writers_[lowered_.outputs(step)[0].view.buffer] != &step) add(step);
    }
    return std::move(steps_);
  }

 private:
  /// After a copy of each repeated map that it reads.
  void add(const Step& step) {
    for (std::uint32_t i = step.first_operand; i < step.first_operand + step.inputs; ++i) {
      const BufferId buffer = lowered_.operands[i].view.buffer;
      if (!writers_[buffer]) continue;
      const BufferId own = repeat(*writers_[buffer]);
      for (std::uint32_t j = i; j < step.first_operand + step.inputs; ++j) {
        if (lowered_.operands[j].view.buffer == buffer) lowered_.operands[j].view.buffer = own;
      }
    }
    steps_.push_back(step);
  }

  BufferId repeat(const Step& original) {
    Step copy = original;
    copy.first_operand = static_cast<std::uint32_t>(lowered_.operands.size());
    for (std::uint32_t i = 0; i <= original.inputs; ++i) {
      const StepOperand operand = lowered_.operands[original.first_operand + i];
      lowered_.operands.push_back(operand);
    }
    BufferId& result = lowered_.operands.back().view.buffer;
    const Storage storage = lowered_.buffers[result];
    result = static_cast<BufferId>(lowered_.buffers.size());
    lowered_.buffers.push_back(storage);
    writers_.push_back(nullptr);
    steps_.push_back(copy);
    return result;
  }

  LoweredGraph& lowered_;
  List<const Step*> writers_;
  List<Step> steps_;
};

}  // namespace

void duplicate_producers(LoweredGraph& lowered) {
  List<const Step*> writers = find_repeatable(lowered);
  if (writers.empty()) return;
  // Of a chain only the last is repeated, which bounds the work that a reader takes on.
  for (const Step& step : lowered.steps) {
    if (writers[lowered.outputs(step)[0].view.buffer] != &step) continue;
    for (const StepOperand& input : lowered.inputs(step)) writers[input.view.buffer] = nullptr;
  }
  lowered.steps = Repeater(lowered, std::move(writers)).run();
}

}  // namespace ebb::detail
