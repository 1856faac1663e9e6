// Splicing and slicing the code of programs.
#include "framework/passes/program_group.h"

#include <bit>
#include <cmath>
#include <utility>

#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

Opcode rounding_to(DType dtype) {
  return dtype == DType::bf16 ? Opcode::round_bf16 : Opcode::round_f16;
}

/// Whether storing the value in that 16-bit type, or as a bool, is known to leave it as it is.
bool is_exact(const Group& group, std::uint8_t value, DType dtype, int depth = 4) {
  const ScalarInstruction& one = group.code[value];
  const auto holds = [&](std::uint8_t argument) {
    return depth > 0 && is_exact(group, argument, dtype, depth - 1);
  };
  switch (one.opcode) {
    case Opcode::load: return group.loads[one.a].view.dtype == dtype;
    case Opcode::constant:
      if (dtype == DType::boolean)
        return one.constant == 1 || (one.constant == 0 && !std::signbit(one.constant));
      return std::abs(one.constant) <= 256 && std::fmod(one.constant, 1) == 0;
    case Opcode::less:
    case Opcode::less_equal:
    case Opcode::equal: return true;
    case Opcode::minimum:
    case Opcode::maximum: return holds(one.a) && holds(one.b);
    case Opcode::select: return holds(one.b) && holds(one.c);
    default: return dtype != DType::boolean && one.opcode == rounding_to(dtype);
  }
}

}  // namespace

bool can_be_program(const LoweredGraph& lowered, const Step& step,
                    std::span<const Device> devices) {
  const Reduction* call = lowered.reduction_of(step);
  if (!call) return step.kind == Step::Kind::program;
  const int columns = call->inner > 1 ? 1 : 0;
  if (devices.empty() || step.loop != 0 || call->gives_position() || call->length < 2 ||
      !is_floating(call->dtype) || (columns > 0 && call->kind != Reduction::Kind::sum)) {
    return false;
  }
  RowShape shape(call->dtype, {call->outer, call->length, call->inner}, 2 - columns, columns);
  ++(columns > 0 ? shape.column_sums : shape.row_reductions);
  return state_of(devices[step.device]).backend().fuses(shape);
}

void Group::clear() {
  loads.clear();
  stores.clear();
  code.clear();
  constants.clear();
  reductions = row_axes = summed_axes = 0;
}

void Group::assign(const LoweredGraph& lowered, const Step& step) {
  clear();
  device = step.device;
  node = step.node;
  loop = step.loop;
  if (step.kind == Step::Kind::program) {
    compute = step.compute;
    shape = lowered.outputs(step)[0].view.shape;
    row_axes = step.row_axes;
    summed_axes = step.summed_axes;
    return add_code(lowered.code_of(step), lowered.inputs(step), lowered.outputs(step));
  }
  const auto& [kind, dtype, outer, length, inner] =
      std::get<Reduction>(lowered.primitives[step.primitive]);
  compute = dtype;
  shape = inner > 1 ? Shape{outer, length, inner} : Shape{outer, length};
  row_axes = 1;
  summed_axes = inner > 1 ? 1 : 0;
  View from = lowered.inputs(step)[0].view, to = lowered.outputs(step)[0].view;
  from.shape = to.shape = shape;
  from.strides = dense_strides(shape);
  to.strides = {outer > 1 ? inner : 0, 0, inner > 1 ? 1 : 0};
  Opcode opcode = inner > 1 ? Opcode::column_sum : Opcode::row_sum;
  if (kind != Reduction::Kind::sum)
    opcode = kind == Reduction::Kind::max ? Opcode::row_max : Opcode::row_min;
  stores.push_back({to, append({{opcode, load(from)}})});
}

Step Group::write(LoweredGraph& lowered) const {
  const auto size = [](const auto& list) { return static_cast<std::uint32_t>(list.size()); };
  const Step step{.device = device,
                  .compute = compute,
                  .row_axes = row_axes,
                  .summed_axes = summed_axes,
                  .first_operand = size(lowered.operands),
                  .inputs = size(loads),
                  .outputs = size(stores),
                  .first_instruction = size(lowered.code),
                  .instructions = size(code),
                  .loop = loop,
                  .node = node};
  lowered.operands.insert(lowered.operands.end(), loads.begin(), loads.end());
  lowered.operands.insert(lowered.operands.end(), stores.begin(), stores.end());
  lowered.code.insert(lowered.code.end(), code.begin(), code.end());
  return step;
}

bool Group::can_pass_on(const StepOperand& store) const {
  const DType dtype = store.view.dtype;
  if (dtype == DType::boolean) return is_exact(*this, store.value, dtype);
  return !is_column_sum(store) &&
         (dtype == compute || (compute == DType::f32 && is_low_precision(dtype)));
}

bool Group::has_room_for(const Group& other) const {
  // A device may pass on both a reduction's argument and its result as operands.
  const auto operands = [](const Group& group) {
    return std::ssize(group.loads) + std::ssize(group.stores) + 2 * group.reductions;
  };
  return code.size() + other.code.size() <= Program::max_instructions &&
         std::cmp_less_equal(operands(*this) + operands(other), Program::max_operands) &&
         constants.size() + other.constants.size() <= Program::max_constants;
}

void Group::splice(const Group& later) { add_code(later.code, later.loads, later.stores); }

void Group::add_code(std::span<const ScalarInstruction> added, std::span<const StepOperand> inputs,
                     std::span<const StepOperand> outputs, const Instructions* needed) {
  std::array<std::uint8_t, Program::max_instructions> place{};
  for (std::size_t i = 0; i < added.size(); ++i) {
    if (needed && !(*needed)[i]) continue;
    ScalarInstruction instruction = added[i];
    const int arguments = arity(instruction.opcode);
    if (arguments > 0) instruction.a = place[instruction.a];
    if (arguments > 1) instruction.b = place[instruction.b];
    if (arguments > 2) instruction.c = place[instruction.c];
    place[i] =
        instruction.opcode == Opcode::load ? load(inputs[instruction.a].view) : append(instruction);
  }
  for (const StepOperand& store : outputs) {
    StepOperand* slot = find_view(stores, store.view);
    if (!slot) slot = &stores.emplace_back(store);
    slot->value = place[store.value];
  }
}

/// Only programs with reductions are searched for an equal instruction. A gradient often repeats
/// those of the value, and each would cost a phase.
std::uint8_t Group::append(const ScalarInstruction& instruction) {
  const auto next = static_cast<std::uint8_t>(code.size());
  if (instruction.opcode == Opcode::constant) {
    for (const std::uint8_t known : constants) {
      if (std::bit_cast<std::uint64_t>(code[known].constant) ==
          std::bit_cast<std::uint64_t>(instruction.constant)) {
        return known;
      }
    }
    constants.push_back(next);
  } else if (reduces()) {
    const auto same = std::find(code.begin(), code.end(), Instruction(instruction));
    if (same != code.end()) return static_cast<std::uint8_t>(same - code.begin());
    reductions += is_reduction(instruction.opcode) ? 1 : 0;
  }
  code.push_back(instruction);
  return next;
}

std::uint8_t Group::load(const View& view) {
  const StepOperand* known = find_view(stores, view);
  if (known && is_low_precision(view.dtype) && !is_exact(*this, known->value, view.dtype))
    return append({{rounding_to(view.dtype), known->value}});
  if (!known) known = find_view(loads, view);
  if (known) return known->value;
  const auto index = static_cast<std::uint8_t>(loads.size());
  loads.push_back({view, append({{Opcode::load, index}})});
  return loads.back().value;
}

void Group::drop_unused() {
  const Group old = *this;
  Instructions needed;
  for (const StepOperand& store : stores) needed.set(store.value);
  add_arguments(code, {}, needed);
  clear();
  row_axes = old.row_axes;
  summed_axes = old.summed_axes;
  add_code(old.code, old.loads, old.stores, &needed);
}

std::optional<Group> Group::slice(const LoweredGraph& lowered, std::size_t store) const {
  List<ScalarInstruction> cut = code;
  List<StepOperand> inputs = loads;
  for (const StepOperand& other : stores) {
    const Storage& buffer = lowered.buffers[other.view.buffer];
    if (other.value == stores[store].value || buffer.kind == Storage::Kind::external ||
        distinct_bytes(other.view) != buffer.bytes || !can_pass_on(other)) {
      continue;
    }
    // What follows from a value in 16 bits reads the instruction that rounds it.
    const Instruction rounding{rounding_to(other.view.dtype), other.value};
    const bool is_rounded =
        other.view.dtype != compute && !is_exact(*this, other.value, other.view.dtype);
    for (std::size_t i = 0; i < code.size(); ++i) {
      const bool is_stored = is_rounded ? rounding == code[i] : i == other.value;
      if (!is_stored || arity(code[i].opcode) == 0) continue;
      cut[i] = {{Opcode::load, static_cast<std::uint8_t>(inputs.size())}};
    }
    inputs.push_back(other);
  }
  Instructions needed;
  add_arguments(cut, {}, needed.set(stores[store].value));
  Group part;
  part.device = device;
  part.compute = compute;
  part.shape = shape;
  part.node = node;
  part.add_code(cut, inputs, std::span(stores).subspan(store, 1), &needed);
  if (std::ranges::any_of(part.code, [](const auto& one) { return is_reduction(one.opcode); }))
    return {};
  return part;
}

}  // namespace ebb::detail
