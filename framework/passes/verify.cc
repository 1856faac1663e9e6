// Checks what the passes promise each other, in time linear in the steps and their tables' rows.
#include <tuple>

#include "devices/base/fail.h"
#include "framework/passes/print.h"

namespace ebb::detail {
namespace {

/// Throws the errors, in which it names buffers and steps as a listing does.
class Reporter {
 protected:
  Reporter(const LoweredGraph& lowered, const char* stage) : lowered_(lowered), stage_(stage) {}

  /// `fault` may have a {} for each of the two buffers.
  void require(bool holds, const char* fault, BufferId first = 0, BufferId second = 0) const {
    if (holds) return;
    const Printer print{lowered_};
    std::string subject =
        step_ ? fmt::format("step {}", step_ - lowered_.steps.data()) : "the plan";
    if (step_ && can_print_) subject += fmt::format(" ({})", print.step(*step_));
    const auto name = [&](BufferId id) { return is_buffer(id) ? print.buffer(id) : ""; };
    fail("a bug in Ebb's planner: after {}, {} {}", stage_, subject,
         fmt::format(fmt::runtime(fault), name(first), name(second)));
  }
  bool is_buffer(BufferId id) const { return id < lowered_.buffers.size(); }

  const LoweredGraph& lowered_;
  const char* stage_;
  const Step* step_ = nullptr;  ///< the one being checked
  bool can_print_ = true;       ///< false while its references may be out of range
};

/// The bytes from a view's first element to the end of its last.
std::size_t bytes_spanned(const View& view) {
  if (view.shape.size() == 0) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis)
    last += (view.shape[axis] - 1) * view.stride(axis);
  return static_cast<std::size_t>(last + 1) * size_of(view.dtype);
}

class GraphVerifier : Reporter {
 public:
  GraphVerifier(const LoweredGraph& lowered, const char* stage)
      : Reporter(lowered, stage),
        written_(lowered.buffers.size()),
        listed_by_(lowered.buffers.size(), View::no_buffer) {}

  void run() {
    Set<std::uint32_t> loops, chains;
    lowered_.for_each_launch([&](std::span<const Step> steps) {
      for (const Step& step : steps) check_step(step);
      require(steps[0].chain == 0 || chains.insert(steps[0].chain).second,
              "is apart from the rest of its chain");
      if (steps[0].loop == 0) return;
      require(loops.insert(steps[0].loop).second, "is apart from the rest of its loop");
      // Through a table, a level may read what any step of the loop wrote at an earlier one.
      for (const Step& step : steps) check_targets(step);
    });
    step_ = nullptr;
    for (BufferId id = 0; id < written_.size(); ++id) {
      if (lowered_.buffers[id].kind != Storage::Kind::result) continue;
      require(written_[id] == lowered_.buffers[id].bytes, "does not write all of its result {}",
              id);
    }
  }

 private:
  void check_step(const Step& step) {
    step_ = &step;
    can_print_ = false;
    check_references(step);
    can_print_ = true;
    if (step.kind == Step::Kind::program) check_program(step);
    if (step.kind == Step::Kind::call && !lowered_.legal_on.empty()) {
      // A plan whose loops cannot run is made again without them.
      require(
          is_legal(lowered_, step, lowered_.primitives[step.primitive]) || !can_run_loops(lowered_),
          "is a call that its device does not run");
    }
    for (const StepOperand& input : lowered_.inputs(step)) {
      check_view(input.view, step.kind != Step::Kind::transfer);
      check_read(input.view.buffer);
    }
    if (step.loop == 0 && (lowered_.has_formed_loops || lowered_.loops.empty()))
      check_targets(step);
    for (const StepOperand& output : lowered_.outputs(step)) {
      check_view(output.view, true);
      check_write(output.view);
    }
  }

  void check_references(const Step& step) const {
    require(step.outputs > 0 &&
                step.first_operand + step.inputs + step.outputs <= lowered_.operands.size(),
            "lacks operands");
    for (const StepOperand& operand : lowered_.operands_of(step)) {
      require(is_buffer(operand.view.buffer), "has an operand with no buffer");
      if (operand.view.access != Access::table) continue;
      for (const Row& row : lowered_.rows_of(operand.view.buffer))
        require(is_buffer(row.buffer), "has a row with no buffer");
    }
    require(step.loop <= lowered_.loops.size(), "is in a loop that does not exist");
    require(step.kind != Step::Kind::call || step.primitive < lowered_.primitives.size(),
            "lacks its primitive");
    if (step.kind != Step::Kind::program) return;
    require(step.first_instruction + step.instructions <= lowered_.code.size(), "lacks its code");
    std::size_t position = 0;
    for (const Instruction& instruction : lowered_.code_of(step)) {
      require(instruction.opcode != Opcode::load || instruction.a < step.inputs,
              "loads an input that it lacks");
      for (const std::uint8_t argument : arguments_of(instruction))
        require(argument < position, "uses a value before computing it");
      ++position;
    }
    for (const StepOperand& output : lowered_.outputs(step))
      require(output.value < position, "stores a value that it does not compute");
  }

  void check_program(const Step& step) const {
    std::size_t constants = 0;
    for (const Instruction& instruction : lowered_.code_of(step)) {
      constants += instruction.opcode == Opcode::constant;
      require(step.compute != DType::i64 || takes_integers(instruction.opcode),
              "has an instruction that takes no integers");
      require(!is_reduction(instruction.opcode) || (step.row_axes > 0 && step.loop == 0),
              "has a reduction, but no rows");
      for (const std::uint8_t argument : arguments_of(instruction))
        require(lowered_.code_of(step)[argument].opcode != Opcode::column_sum, "uses a column sum");
    }
    require(step.instructions <= Program::max_instructions && constants <= Program::max_constants &&
                step.inputs + step.outputs <= Program::max_operands,
            "is larger than a program may be");
    for (const StepOperand& operand : lowered_.operands_of(step)) {
      require(operand.view.shape == lowered_.outputs(step)[0].view.shape,
              "has operands of different shapes");
    }
  }

  void check_view(const View& view, bool is_local) {
    const Storage& buffer = lowered_.buffers[view.buffer];
    require(!is_local || buffer.device == step_->device, "uses {}, which is on another device",
            view.buffer);
    const std::size_t span = bytes_spanned(view);
    if (view.access == Access::direct) {
      require(view.offset >= 0 && (span == 0 || view.byte_offset() + span <= buffer.bytes),
              "reaches outside {}", view.buffer);
      return;
    }
    require(step_->kind == Step::Kind::program, "needs the elements of {} in memory", view.buffer);
    if (view.access != Access::table) return;
    require(std::ssize(lowered_.rows_of(view.buffer)) == view.shape[0],
            "has the wrong number of rows in {}", view.buffer);
    for (const BufferId target : lowered_.targets_of(view.buffer)) listed_by_[target] = view.buffer;
    for (const Row& row : lowered_.rows_of(view.buffer)) {
      const Storage& target = lowered_.buffers[row.buffer];
      require(target.device == step_->device, "uses {}, which is on another device", row.buffer);
      require(row.byte_offset + span <= target.bytes, "reaches outside {}", row.buffer);
      require(target.kind == Storage::Kind::external || listed_by_[row.buffer] == view.buffer,
              "reads {}, which is not among the targets of {}", row.buffer, view.buffer);
    }
  }

  void check_targets(const Step& step) {
    step_ = &step;
    for (const StepOperand& input : lowered_.inputs(step)) {
      for (const BufferId target : lowered_.targets_of(input.view.buffer)) check_read(target);
    }
  }

  void check_read(BufferId id) const {
    const Storage& buffer = lowered_.buffers[id];
    const bool is_given =
        buffer.kind == Storage::Kind::external || buffer.kind == Storage::Kind::table;
    require(is_given || written_[id] == buffer.bytes, "reads {} before all of it is written", id);
  }

  void check_write(const View& view) {
    const BufferId id = view.buffer;
    const Storage& buffer = lowered_.buffers[id];
    require(view.access == Access::direct && buffer.kind != Storage::Kind::table &&
                !buffer.is_parameter,
            "writes {}, which may only be read", id);
    const std::size_t bytes =
        step_->row_axes > 0 ? distinct_bytes(view)
                            : static_cast<std::size_t>(view.shape.size()) * size_of(view.dtype);
    written_[id] += bytes;
    // Only the terms of a gradient write elements again, and each must add to the earlier ones.
    const bool adds = buffer.kind == Storage::Kind::external &&
                      (lowered_.accumulates(*step_) ||
                       std::ranges::count(lowered_.inputs(*step_), view, &StepOperand::view) > 0);
    require(bytes <= bytes_spanned(view) && (adds || written_[id] <= buffer.bytes),
            "writes elements of {} a second time", id);
  }

  List<std::size_t> written_;  ///< by buffer: the bytes so far
  List<BufferId> listed_by_;   ///< by buffer: the latest table that has it among its targets
};

/// Follows what the memory holds from step to step. It does not use the lifetimes that the
/// placement was made from, so that it finds mistakes in them too.
class PlacementVerifier : Reporter {
 public:
  PlacementVerifier(const LoweredGraph& lowered, const Placement& placement)
      : Reporter(lowered, "place"),
        placement_(placement),
        owners_(lowered.buffers.size(), View::no_buffer) {}

  void run() {
    for (BufferId id = 0; id < owners_.size(); ++id) {
      if (lowered_.buffers[id].kind != Storage::Kind::temporary) occupy(id);
    }
    lowered_.for_each_launch([&](std::span<const Step> steps) {
      steps[0].chain != 0 ? check_chain(steps) : check_together(steps);
    });
  }

 private:
  using Spot = std::tuple<DeviceId, bool, std::size_t>;  ///< among the results or not; offset

  /// A loop runs its steps many times, so each may follow the writes of all.
  void check_together(std::span<const Step> steps) {
    for (const Step& step : steps) {
      step_ = &step;
      for (const StepOperand& output : lowered_.outputs(step)) occupy(output.view.buffer);
    }
    for (const Step& step : steps) {
      step_ = &step;
      for (const StepOperand& operand : lowered_.operands_of(step)) {
        if (!is_read_in_place(step, operand.view)) check_intact(operand.view.buffer);
        for (const BufferId target : lowered_.targets_of(operand.view.buffer)) check_intact(target);
      }
    }
  }

  /// Its steps may run in turn, or as one kernel that reads what it is given to the last.
  void check_chain(std::span<const Step> steps) {
    List<BufferId> given;
    for (const Step& step : steps) {
      lowered_.for_each_read(step, [&](BufferId id) {
        if (owners_[id] != View::no_buffer) given.push_back(id);
      });
    }
    for (const Step& step : steps) check_together({&step, 1});
    for (const BufferId id : given) check_intact(id);
  }

  /// On a buffer's first write: it displaces all that it overlaps.
  void occupy(BufferId id) {
    if (owners_[id] != View::no_buffer) return;
    owners_[id] = id;
    const Storage& buffer = lowered_.buffers[id];
    if (buffer.kind == Storage::Kind::external || buffer.host != View::no_buffer ||
        buffer.bytes == 0)
      return;
    const bool is_result = buffer.kind == Storage::Kind::result;
    const Footprint& total = placement_.devices[buffer.device];
    const std::size_t start = placement_.offsets[id], end = start + buffer.bytes;
    require(end <= (is_result ? total.results : total.frame), "has {} outside its memory", id);
    const Spot first{buffer.device, is_result, start}, last{buffer.device, is_result, end};
    for (auto other = by_end_.upper_bound(first); other != by_end_.end();
         other = by_end_.erase(other)) {
      const auto [device, among_results, unused] = other->first;
      if (Spot{device, among_results, placement_.offsets[other->second]} >= last) break;
      require(lowered_.buffers[other->second].kind == Storage::Kind::temporary, "has {} over {}",
              id, other->second);
      owners_[other->second] = id;
    }
    by_end_.emplace(last, id);
  }

  void check_intact(BufferId id) const {
    require(owners_[id] == id, "uses {} after {} has taken its memory", id, owners_[id]);
  }

  /// Whether it is the one input whose very elements an output replaces (Program::Output).
  bool is_read_in_place(const Step& step, const View& view) const {
    const BufferId owner = owners_[view.buffer];
    if (step.kind != Step::Kind::program || step.loop != 0 || !is_buffer(owner) ||
        placement_.offsets[owner] != placement_.offsets[view.buffer])
      return false;
    View output = view;
    output.buffer = owner;
    return std::ranges::count(lowered_.inputs(step), view, &StepOperand::view) == 1 &&
           std::ranges::count(lowered_.outputs(step), output, &StepOperand::view) == 1;
  }

  const Placement& placement_;
  List<BufferId> owners_;       ///< by buffer: itself, or the one that has taken its memory
  Map<Spot, BufferId> by_end_;  ///< the buffers that are intact
};

}  // namespace

void verify(const LoweredGraph& lowered, const char* stage) { GraphVerifier(lowered, stage).run(); }

void verify(const LoweredGraph& lowered, const Placement& placement) {
  verify(lowered, "place");
  PlacementVerifier(lowered, placement).run();
}

}  // namespace ebb::detail
