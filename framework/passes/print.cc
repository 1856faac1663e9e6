// Lowered graphs and their placements as text.
#include "framework/passes/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "devices/base/fail.h"

namespace ebb::detail {

std::string kernel_name(const LoweredGraph& lowered, const Step& step) {
  if (step.kind == Step::Kind::program) return "program";
  if (step.kind != Step::Kind::call)
    return step.kind == Step::Kind::transfer ? "transfer" : "custom kernel";
  const Primitive& primitive = lowered.primitives[step.primitive];
  constexpr std::array names{"program",
                             "reduction",
                             "product",
                             "softmax",
                             "gather",
                             "convolution",
                             "pooling",
                             "sort",
                             "scan",
                             "elimination",
                             "attention",
                             "segments",
                             "ragged product",
                             "coded product",
                             "decoding",
                             "append",
                             "stored attention",
                             "triangular solve",
                             "decomposition",
                             "Fourier transform",
                             "byte product",
                             "finding"};
  static_assert(names.size() == std::variant_size_v<Primitive>);
  const auto* product = std::get_if<Product>(&primitive);
  if (product && product->rectified) return "product with relu";
  const auto* indexing = std::get_if<Indexing>(&primitive);
  if (indexing && indexing->kind == Indexing::Kind::scatter_add) return "scatter-add";
  if (indexing && indexing->kind == Indexing::Kind::scatter_max) return "scatter-max";
  const auto* convolution = std::get_if<Convolution>(&primitive);
  if (!convolution || convolution->kind == Convolution::Kind::forward)
    return names.at(primitive.index());
  return convolution->kind == Convolution::Kind::input_gradient ? "convolution dx"
                                                                : "convolution dw";
}

std::string abridged(std::size_t count, const std::function<std::string(std::size_t)>& item) {
  constexpr std::size_t most = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(count, most); ++i) text += (i > 0 ? ", " : "") + item(i);
  return count > most ? fmt::format("{} and {} more", text, count - most) : text;
}

std::string Printer::buffer(BufferId id) const {
  if (const auto named = names.find(id); named != names.end()) return named->second;
  constexpr std::array prefixes{"t", "r", "b", "table"};  // by Storage::Kind
  return prefixes.at(static_cast<std::size_t>(lowered.buffers[id].kind)) + std::to_string(id);
}

std::string Printer::operand(const View& view) const {
  if (view.access == Access::table) {
    const std::span<const Row> rows = lowered.rows_of(view.buffer);
    const auto address = [&](std::size_t i) {
      const std::size_t offset = rows[i].byte_offset / size_of(view.dtype);
      return buffer(rows[i].buffer) + (offset > 0 ? fmt::format("+{}", offset) : "");
    };
    return fmt::format("rows({})", abridged(rows.size(), address));
  }
  std::string text = buffer(view.buffer);
  if (is_random(view.access)) return fmt::format("random({})", text);
  if (view.access == Access::position) text = "position";
  if (view.offset != 0) text += fmt::format("+{}", view.offset);
  if (is_dense(view)) return text;
  const auto* strides = view.strides.data();
  return fmt::format("{}{{{}}}", text, fmt::join(strides, strides + view.shape.rank(), ", "));
}

/// A value that is used once is written where it is used. Any other gets a name, in a list after
/// the formulas, so the text grows only as the code does.
std::string Printer::formulas(const Step& step) const {
  const std::span<const ScalarInstruction> code = lowered.code_of(step);
  std::vector<int> uses(code.size());
  for (const StepOperand& output : lowered.outputs(step)) ++uses[output.value];
  for (const Instruction& instruction : code) {
    for (const std::uint8_t argument : arguments_of(instruction)) ++uses[argument];
  }
  std::vector<std::string> values, named, results;
  for (const ScalarInstruction& instruction : code) {
    std::vector<std::string> arguments;
    for (const std::uint8_t argument : arguments_of(instruction))
      arguments.push_back(values[argument]);
    std::string text =
        fmt::format("{}({})", traits_of(instruction.opcode).name, fmt::join(arguments, ", "));
    if (instruction.opcode == Opcode::load)
      text = operand(lowered.inputs(step)[instruction.a].view);
    if (instruction.opcode == Opcode::constant) text = fmt::format("{}", instruction.constant);
    if (!arguments.empty() && uses[values.size()] > 1) {
      named.push_back(fmt::format("s{} = {}", named.size(), text));
      text = fmt::format("s{}", named.size() - 1);
    }
    values.push_back(text);
  }
  for (const StepOperand& output : lowered.outputs(step)) results.push_back(values[output.value]);
  return fmt::format("{}{}{}", fmt::join(results, ", "), named.empty() ? "" : " where ",
                     fmt::join(named, ", "));
}

std::string Printer::step(const Step& step) const {
  std::vector<std::string> inputs, outputs;
  for (const StepOperand& output : lowered.outputs(step)) {
    outputs.push_back(
        fmt::format("{}: {} {}", operand(output.view), output.view.dtype, output.view.shape));
  }
  if (step.kind == Step::Kind::program)
    return fmt::format("{} = {}", fmt::join(outputs, ", "), formulas(step));
  for (const StepOperand& input : lowered.inputs(step)) {
    inputs.push_back(fmt::format("{} {}", operand(input.view), input.view.shape));
  }
  return fmt::format("{} {} {}({})", fmt::join(outputs, ", "),
                     lowered.accumulates(step) ? "+=" : "=", kernel_name(lowered, step),
                     fmt::join(inputs, ", "));
}

std::string Printer::steps() const {
  std::string text;
  lowered.for_each_launch([&](std::span<const Step> launch) {
    const std::uint32_t loop = launch[0].loop;
    if (loop != 0)
      text += fmt::format("loop of {} levels:\n", lowered.loops[loop - 1].levels.size());
    if (launch[0].chain != 0) text += "chain:\n";
    for (const Step& one : launch) {
      text +=
          (loop + one.chain != 0 ? "  " : "") + step(one) + (comment ? comment(one) : "") + '\n';
    }
  });
  return text;
}

std::string Printer::placement(const Placement& placement) const {
  const List<Lifetime> lifetimes = lowered.find_lifetimes();
  std::string text;
  for (std::size_t device = 0; device < placement.devices.size(); ++device) {
    const Footprint& total = placement.devices[device];
    if (total.frame + total.results == 0) continue;
    text += fmt::format("device {}: a frame of {} bytes, and {} for results\n", device, total.frame,
                        total.results);
    for (BufferId id = 0; id < lowered.buffers.size(); ++id) {
      const Storage& storage = lowered.buffers[id];
      const bool is_placed = storage.kind == Storage::Kind::table ||
                             (storage.kind != Storage::Kind::external && lifetimes[id].writes > 0);
      if (!is_placed || storage.device != device) continue;
      text +=
          fmt::format("  {}: {} bytes at {}\n", buffer(id), storage.bytes, placement.offsets[id]);
    }
  }
  return text;
}

}  // namespace ebb::detail
