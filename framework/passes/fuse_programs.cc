// Elementwise fusion.
//
// A program is not emitted at once but held in an open group, which later programs may join. A
// group is closed, and becomes one step, when something that cannot join needs its results. So open
// groups depend only on emitted steps, never on each other, and any of them can be merged. Small
// ones are, even if they are unrelated, since their cost is that of a launch.
#include <algorithm>
#include <bit>

#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

struct Group {
  DeviceId device = 0;
  DType compute = DType::f32;
  Shape shape;
  std::uint32_t node = 0;
  /// `value` is the instruction that loads, or that is stored.
  List<StepOperand> loads, stores;
  List<ScalarInstruction> code;
  List<std::uint8_t> constants;  ///< their places in the code

  bool is_small() const { return shape.size() <= 1 << 15; }
  std::uint8_t append(const ScalarInstruction& instruction) {
    code.push_back(instruction);
    return static_cast<std::uint8_t>(code.size() - 1);
  }
};

/// What merging some groups would need, to compare with the limits of a Program.
struct Demand {
  std::size_t instructions = 0, operands = 0, constants = 0;

  Demand& add(const Group& group) {
    instructions += group.code.size();
    operands += group.loads.size() + group.stores.size();
    constants += group.constants.size();
    return *this;
  }
  bool fits() const {
    return instructions <= Program::max_instructions && operands <= Program::max_operands &&
           constants <= Program::max_constants;
  }
};

/// False, with the group as it was, if its views cannot all have that shape.
bool reshape_group(Group& group, const Shape& shape) {
  if (group.shape == shape) return true;
  const auto can_reshape = [&](const StepOperand& operand) {
    return operand.view.access == Access::direct && try_reshape(operand.view, shape);
  };
  if (group.shape.size() != shape.size() || !std::ranges::all_of(group.loads, can_reshape) ||
      !std::ranges::all_of(group.stores, can_reshape)) {
    return false;
  }
  for (List<StepOperand>* operands : {&group.loads, &group.stores}) {
    for (StepOperand& operand : *operands) operand.view = *try_reshape(operand.view, shape);
  }
  return true;
}

template <class Range>
auto* find_view(Range& operands, const View& view) {
  const auto found = std::ranges::find(operands, view, &StepOperand::view);
  return found == operands.end() ? nullptr : &*found;
}

class Fuser {
 public:
  explicit Fuser(LoweredGraph& lowered)
      : lowered_(lowered), reads_(lowered.count_reads()), writer_(lowered.buffers.size()) {}

  void run() {
    fused_.operands.reserve(lowered_.operands.size());
    for (const Step& step : lowered_.steps) {
      if (step.loop != loop_) close_all();
      loop_ = step.loop;
      if (step.kind == Step::Kind::program) {
        add_program(step);
      } else {
        add_other(step);
      }
    }
    close_all();
    lowered_.steps = std::move(fused_.steps);
    lowered_.operands = std::move(fused_.operands);
    lowered_.code = std::move(fused_.code);
  }

 private:
  void add_other(Step step) {
    lowered_.for_each_read(step, [&](BufferId buffer) { close(writer_[buffer]); });
    const std::span<const StepOperand> operands = lowered_.operands_of(step);
    for (const StepOperand& output : lowered_.outputs(step)) close(writer_[output.view.buffer]);
    for (Group* group : small_) {
      if (group && !is_awaited(*group)) close(group);
    }
    step.first_operand = static_cast<std::uint32_t>(fused_.operands.size());
    fused_.operands.insert(fused_.operands.end(), operands.begin(), operands.end());
    fused_.steps.push_back(step);
  }

  void add_program(const Step& step) {
    const StepOperand& output = lowered_.outputs(step)[0];
    close_incompatible(step, output.view);
    while (!gather_partners(step, output.view)) close(partners_.back());

    Group& group = partners_.empty() ? open(step, output.view.shape) : *partners_.back();
    for (Group* other : partners_) {
      if (other == &group) continue;
      splice(group, other->code, other->loads, other->stores);
      recycle(*other);
    }
    splice(group, lowered_.code_of(step), lowered_.inputs(step), {&output, 1});
    group.node = step.node;

    // This may have been the last reader of an earlier result, which then needs no store.
    for (const StepOperand& input : lowered_.inputs(step)) --reads_[input.view.buffer];
    std::erase_if(group.stores, [&](const StepOperand& store) {
      const BufferId buffer = store.view.buffer;
      if (reads_[buffer] > 0 || lowered_.buffers[buffer].kind != Storage::Kind::temporary) {
        return false;
      }
      writer_[buffer] = nullptr;
      return true;
    });
    // If nothing will read the group's results, leaving it open would only keep its inputs alive.
    // A small group stays open until the next call all the same, as others may merge with it.
    if (!is_awaited(group) && std::ranges::find(small_, &group) == small_.end()) close(&group);
  }

  /// Whether a step that is yet to come reads one of the group's results.
  bool is_awaited(const Group& group) const {
    return std::ranges::any_of(
        group.stores, [&](const StepOperand& store) { return reads_[store.view.buffer] > 0; });
  }

  /// Closes the groups that must run before the step but cannot take it in.
  void close_incompatible(const Step& step, const View& output) {
    const auto compatible = [&](const Group& group) {
      return group.device == step.device && group.compute == step.compute &&
             group.shape == output.shape;
    };
    for (const StepOperand& input : lowered_.inputs(step)) {
      for (const BufferId target : lowered_.targets_of(input.view.buffer)) close(writer_[target]);
      Group* group = writer_[input.view.buffer];
      // A value can be passed on in a register if it is for the same element, and if storing it
      // would not have changed it, except by rounding to 16 bits.
      const bool rounds = step.compute == DType::f32 && is_low_precision(input.view.dtype);
      if (group && !(compatible(*group) && (input.view.dtype == step.compute || rounds) &&
                     find_view(group->stores, input.view))) {
        close(group);
      }
    }
    if (Group* group = writer_[output.buffer]; group && !compatible(*group)) close(group);
  }

  /// Lists the open groups that the step must join, the largest last. False if all would not fit.
  bool gather_partners(const Step& step, const View& output) {
    partners_.clear();
    const auto note = [&](BufferId buffer) {
      Group* group = writer_[buffer];
      if (group && std::ranges::find(partners_, group) == partners_.end())
        partners_.push_back(group);
    };
    for (const StepOperand& input : lowered_.inputs(step)) note(input.view.buffer);
    note(output.buffer);
    std::ranges::sort(partners_, {}, [](const Group* group) { return group->code.size(); });

    const auto constants = static_cast<std::size_t>(
        std::ranges::count(lowered_.code_of(step), Opcode::constant, &Instruction::opcode));
    Demand demand{step.instructions, step.inputs + 1, constants};
    for (const Group* group : partners_) demand.add(*group);
    return demand.fits();
  }

  /// Appends code to the group's. Loads and constants that it has already are not added again.
  void splice(Group& group, std::span<const ScalarInstruction> code,
              std::span<const StepOperand> loads, std::span<const StepOperand> stores) {
    std::array<std::uint8_t, Program::max_instructions> place{};
    for (std::size_t i = 0; i < code.size(); ++i) {
      ScalarInstruction instruction = code[i];
      const int arguments = arity(instruction.opcode);
      if (instruction.opcode == Opcode::load) {
        place[i] = load(group, loads[instruction.a].view);
      } else if (instruction.opcode == Opcode::constant) {
        place[i] = constant(group, instruction);
      } else {
        instruction.a = place[instruction.a];
        if (arguments > 1) instruction.b = place[instruction.b];
        if (arguments > 2) instruction.c = place[instruction.c];
        place[i] = group.append(instruction);
      }
    }
    for (const StepOperand& store : stores) {
      StepOperand* slot = find_view(group.stores, store.view);
      if (!slot) slot = &group.stores.emplace_back(store);
      slot->value = place[store.value];
      writer_[store.view.buffer] = &group;
    }
  }

  static std::uint8_t load(Group& group, const View& view) {
    const StepOperand* known = find_view(group.stores, view);
    if (known && is_low_precision(view.dtype)) {
      const ScalarInstruction& value = group.code[known->value];
      const bool is_copy =
          value.opcode == Opcode::load && group.loads[value.a].view.dtype == view.dtype;
      if (is_copy) return known->value;
      const Opcode round = view.dtype == DType::bf16 ? Opcode::round_bf16 : Opcode::round_f16;
      return group.append({{round, known->value}});
    }
    if (!known) known = find_view(group.loads, view);
    if (known) return known->value;
    const auto index = static_cast<std::uint8_t>(group.loads.size());
    group.loads.push_back({view, group.append({{Opcode::load, index}})});
    return group.loads.back().value;
  }

  static std::uint8_t constant(Group& group, const ScalarInstruction& instruction) {
    for (const std::uint8_t known : group.constants) {
      if (std::bit_cast<std::uint64_t>(group.code[known].constant) ==
          std::bit_cast<std::uint64_t>(instruction.constant)) {
        return known;
      }
    }
    return group.constants.emplace_back(group.append(instruction));
  }

  Group& open(const Step& step, const Shape& shape) {
    if (spare_.empty()) spare_.push_back(&groups_.emplace_back());
    Group& group = *spare_.back();
    spare_.pop_back();
    group.device = step.device;
    group.compute = step.compute;
    group.shape = shape;
    const auto place = std::ranges::find(small_, nullptr);
    if (loop_ == 0 && group.is_small() && place != small_.end()) *place = &group;
    return group;
  }

  void take_in_small_groups(Group& group) {
    for (Group* other : small_) {
      if (other && other != &group && other->device == group.device &&
          other->compute == group.compute && Demand().add(group).add(*other).fits() &&
          reshape_group(*other, group.shape)) {
        splice(group, other->code, other->loads, other->stores);
        recycle(*other);
      }
    }
  }

  void close(Group* group) {
    if (!group) return;
    if (!group->stores.empty()) {
      take_in_small_groups(*group);
      emit(*group);
    }
    for (const StepOperand& store : group->stores) writer_[store.view.buffer] = nullptr;
    recycle(*group);
  }

  void close_all() {
    for (Group& group : groups_) {
      if (!group.code.empty()) close(&group);
    }
  }

  void emit(const Group& group) {
    const auto size = [](const auto& list) { return static_cast<std::uint32_t>(list.size()); };
    fused_.steps.push_back({.device = group.device,
                            .compute = group.compute,
                            .first_operand = size(fused_.operands),
                            .inputs = size(group.loads),
                            .outputs = size(group.stores),
                            .first_instruction = size(fused_.code),
                            .instructions = size(group.code),
                            .loop = loop_,
                            .node = group.node});
    fused_.operands.insert(fused_.operands.end(), group.loads.begin(), group.loads.end());
    fused_.operands.insert(fused_.operands.end(), group.stores.begin(), group.stores.end());
    fused_.code.insert(fused_.code.end(), group.code.begin(), group.code.end());
  }

  void recycle(Group& group) {
    group.loads.clear();
    group.stores.clear();
    group.code.clear();
    group.constants.clear();
    std::ranges::replace(small_, &group, nullptr);
    spare_.push_back(&group);
  }

  LoweredGraph& lowered_;
  LoweredGraph fused_;
  std::uint32_t loop_ = 0;
  List<std::uint32_t> reads_;  ///< by buffer: the reads that may yet need it in memory
  List<Group*> writer_;        ///< by buffer: the open group that stores to it
  Deque<Group> groups_;
  List<Group*> spare_, partners_;
  std::array<Group*, 8> small_{};  ///< small open groups outside loops; null in free places
};

}  // namespace

void fuse_programs(LoweredGraph& lowered) { Fuser(lowered).run(); }

}  // namespace ebb::detail
