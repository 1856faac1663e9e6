// Finds the steps that a recurrence must run level by level.
//
// A cell's steps are lowered once, for all its calls. A call reads the results of earlier levels
// through a table. The steps on a path from that table to the buffers that it points into form the
// loop. What the loop needs but does not feed, such as an input projection, moves before it. What
// it feeds but does not need, such as a weight's gradient, moves after it. Both then run once.
#include <algorithm>

#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

struct BufferFacts {
  std::size_t first_reader = 0, writers_end = 0;
  /// The number of the latest loop whose tables the buffer depends on, and whose sources need it.
  std::uint32_t reached = 0, reaches = 0;
  /// Its reads, less those by a loop's programs that read all of it in the shape `read_as`.
  std::uint32_t other_reads = 0;
  const Shape* read_as = nullptr;
};

void note_read_in_loop(const LoweredGraph& lowered, const Step& step, List<BufferFacts>& buffers) {
  if (step.kind != Step::Kind::program) return;
  for (const StepOperand& input : lowered.inputs(step)) {
    BufferFacts& facts = buffers[input.view.buffer];
    if (!is_dense(input.view) || (facts.read_as && *facts.read_as != input.view.shape)) continue;
    facts.read_as = &input.view.shape;
    --facts.other_reads;
  }
}

/// Whether a step that could be hoisted would fuse with all its readers if it stayed.
bool fuses_into_loop(const LoweredGraph& lowered, const Step& step, const BufferFacts& written) {
  const View& output = lowered.outputs(step)[0].view;
  // A level's program counts its points from 0 again.
  const auto counts_points = [](const StepOperand& input) {
    return input.view.access == Access::random || input.view.access == Access::position;
  };
  return step.kind == Step::Kind::program && written.other_reads == 0 && written.read_as &&
         *written.read_as == output.shape && output.shape[0] > 1 && is_dense(output) &&
         lowered.is_whole(output) && std::ranges::none_of(lowered.inputs(step), counts_points);
}

void form_loop(LoweredGraph& lowered, std::uint32_t number, bool will_fuse,
               List<BufferFacts>& buffers) {
  const LoweredLoop& loop = lowered.loops[number - 1];
  std::size_t first = lowered.steps.size(), end = 0;
  for (const BufferId table : loop.tables) {
    first = std::min(first, buffers[table].first_reader);
    buffers[table].reached = number;
  }
  for (const BufferId source : loop.sources) {
    end = std::max(end, buffers[source].writers_end);
    buffers[source].reaches = number;
  }
  if (end <= first) return;
  const std::span<Step> steps = std::span(lowered.steps).subspan(first, end - first);
  const auto written = [&](const StepOperand& output) -> BufferFacts& {
    return buffers[output.view.buffer];
  };

  enum class Part : std::uint8_t { before, inside, after };
  List<Part> parts(steps.size(), Part::before);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    lowered.for_each_read(steps[i], [&](BufferId buffer) {
      if (buffers[buffer].reached == number) parts[i] = Part::after;
    });
    for (const StepOperand& output : lowered.outputs(steps[i])) {
      // The terms of a gradient stay in order, since the first may overwrite it.
      const bool is_gradient = lowered.buffers[output.view.buffer].kind == Storage::Kind::external;
      if (is_gradient && written(output).reached == number) parts[i] = Part::after;
    }
    if (parts[i] != Part::after) continue;
    for (const StepOperand& output : lowered.outputs(steps[i])) written(output).reached = number;
  }
  const auto leads_on = [&](const StepOperand& output) {
    return written(output).reaches == number;
  };
  for (std::size_t i = steps.size(); i-- > 0;) {
    const std::span<const StepOperand> outputs = lowered.outputs(steps[i]);
    if (std::ranges::none_of(outputs, leads_on)) continue;
    if (parts[i] == Part::before &&
        !(will_fuse && fuses_into_loop(lowered, steps[i], written(outputs[0])))) {
      continue;
    }
    note_read_in_loop(lowered, steps[i], buffers);
    parts[i] = Part::inside;
    steps[i].loop = number;
    lowered.for_each_read(steps[i], [&](BufferId buffer) { buffers[buffer].reaches = number; });
  }

  const List<Step> unsorted(steps.begin(), steps.end());
  std::size_t next = 0;
  for (const Part part : {Part::before, Part::inside, Part::after}) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (parts[i] == part) steps[next++] = unsorted[i];
    }
  }
}

}  // namespace

void form_loops(LoweredGraph& lowered, bool will_fuse) {
  lowered.has_formed_loops = true;
  if (lowered.loops.empty()) return;
  List<BufferFacts> buffers(lowered.buffers.size());
  for (std::size_t i = 0; i < lowered.steps.size(); ++i) {
    const Step& step = lowered.steps[i];
    lowered.for_each_read(step, [&](BufferId buffer) { ++buffers[buffer].other_reads; });
    // Each table has one reader.
    for (const StepOperand& input : lowered.inputs(step))
      buffers[input.view.buffer].first_reader = i;
    for (const StepOperand& output : lowered.outputs(step))
      buffers[output.view.buffer].writers_end = i + 1;
  }
  for (std::uint32_t number = 1; number <= lowered.loops.size(); ++number) {
    form_loop(lowered, number, will_fuse, buffers);
  }
}

bool can_run_loops(const LoweredGraph& lowered) {
  if (lowered.loops.empty()) return true;
  const auto is_statement = [](const auto& primitive) {
    return std::is_convertible_v<decltype(primitive), Loop::Statement>;
  };
  return std::ranges::all_of(lowered.steps, [&](const Step& step) {
    return step.loop == 0 || step.kind == Step::Kind::program ||
           (step.kind == Step::Kind::call &&
            std::visit(is_statement, lowered.primitives[step.primitive]));
  });
}

}  // namespace ebb::detail
