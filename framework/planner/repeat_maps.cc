// Computes a cheap map again for each of its readers, so that fusion need not store its result.
#include "framework/planner/passes.h"

namespace ebb::detail {
namespace {

/// Smaller values stay in a cache, where storing them costs little.
constexpr std::size_t least_repeated_bytes = 1 << 18;

/// A cast, or one sum or product with something small, such as a bias.
bool is_cheap(const Schedule& schedule, const Step& step) {
  if (step.kind != Step::Kind::map || step.loop != 0) return false;
  const View& output = schedule.outputs(step)[0].view;

  const Storage& result = schedule.buffers[output.buffer];
  if (result.bytes < least_repeated_bytes || result.kind != Storage::Kind::temporary ||
      !schedule.is_whole(output)) {
    return false;
  }
  int operations = 0;
  for (const ScalarInstruction& instruction : schedule.code_of(step)) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::load || opcode == Opcode::constant) continue;
    operations += opcode == Opcode::add || opcode == Opcode::multiply ? 1 : 2;
  }
  std::size_t bytes_read = 0;
  for (const StepOperand& operand : schedule.inputs(step)) {
    const View& input = operand.view;
    if (input.access != Access::direct) return false;
    if (input.shape.size() * size_of(input.dtype) <= schedule.buffers[input.buffer].bytes &&
        input.strides != output.strides) {
      return false;  // Each reader would have to gather it.
    }
    bytes_read += schedule.buffers[input.buffer].bytes;
  }
  return operations <= 1 && bytes_read <= result.bytes + result.bytes / 16;
}

/// By buffer: the cheap map that writes it, if there are several readers and all could take it in.
List<const Step*> find_repeatable(const Schedule& schedule) {
  List<const Step*> writers;
  for (const Step& step : schedule.steps) {
    if (!is_cheap(schedule, step)) continue;
    writers.resize(schedule.buffers.size());
    writers[schedule.outputs(step)[0].view.buffer] = &step;
  }
  if (writers.empty()) return writers;
  List<std::uint32_t> fusing_reads(writers.size());
  for (const Step& step : schedule.steps) {
    if (step.kind != Step::Kind::map || step.loop != 0) continue;
    for (const StepOperand& input : schedule.inputs(step)) {
      const Step* writer = writers[input.view.buffer];
      fusing_reads[input.view.buffer] += writer && writer->compute == step.compute &&
                                         schedule.outputs(*writer)[0].view == input.view;
    }
  }
  const List<std::uint32_t> reads = schedule.count_reads();
  for (BufferId id = 0; id < writers.size(); ++id) {
    if (reads[id] < 2 || fusing_reads[id] != reads[id]) writers[id] = nullptr;
  }
  return writers;
}

class Repeater {
 public:
  Repeater(Schedule& schedule, List<const Step*> writers)
      : schedule_(schedule), writers_(std::move(writers)) {}

  List<Step> run() && {
    for (const Step& step : schedule_.steps) {
      if (writers_[schedule_.outputs(step)[0].view.buffer] != &step) add(step);
    }
    return std::move(steps_);
  }

 private:
  /// After a copy of each repeated map that it reads.
  void add(const Step& step) {
    for (std::uint32_t i = step.first_operand; i < step.first_operand + step.inputs; ++i) {
      const BufferId buffer = schedule_.operands[i].view.buffer;
      if (!writers_[buffer]) continue;
      const BufferId own = repeat(*writers_[buffer]);
      for (std::uint32_t j = i; j < step.first_operand + step.inputs; ++j) {
        if (schedule_.operands[j].view.buffer == buffer) schedule_.operands[j].view.buffer = own;
      }
    }
    steps_.push_back(step);
  }

  BufferId repeat(const Step& original) {
    Step copy = original;
    copy.first_operand = static_cast<std::uint32_t>(schedule_.operands.size());
    for (std::uint32_t i = 0; i <= original.inputs; ++i) {
      const StepOperand operand = schedule_.operands[original.first_operand + i];
      schedule_.operands.push_back(operand);
    }
    BufferId& result = schedule_.operands.back().view.buffer;
    const Storage storage = schedule_.buffers[result];
    result = static_cast<BufferId>(schedule_.buffers.size());
    schedule_.buffers.push_back(storage);
    writers_.push_back(nullptr);
    steps_.push_back(copy);
    return result;
  }

  Schedule& schedule_;
  List<const Step*> writers_;
  List<Step> steps_;
};

}  // namespace

void repeat_maps(Schedule& schedule) {
  List<const Step*> writers = find_repeatable(schedule);
  if (writers.empty()) return;
  // Of a chain only the last is repeated, which bounds the work that a reader takes on.
  for (const Step& step : schedule.steps) {
    if (writers[schedule.outputs(step)[0].view.buffer] != &step) continue;
    for (const StepOperand& input : schedule.inputs(step)) writers[input.view.buffer] = nullptr;
  }
  schedule.steps = Repeater(schedule, std::move(writers)).run();
}

}  // namespace ebb::detail
