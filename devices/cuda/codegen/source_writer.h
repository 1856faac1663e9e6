// What the writers of programs' kernels, with and without reductions, have in common.
#pragma once

#include <fmt/core.h>

#include "devices/cuda/codegen/kernel_source.h"

namespace ebb::detail::gpu {

/// Where append_words() puts each kind of word.
struct Places {
  explicit Places(const ProgramLayout& layout)
      : aligned(layout.operand_count()),
        threads(aligned + 1),
        divisors(threads + 1),
        strides(divisors + 3 * (layout.rank - 1)),
        constants(strides + layout.operand_count() * layout.rank),
        end(constants + layout.constants) {}
  int aligned, threads, divisors, strides, constants, end;
};

/// In the source, operand i has the address pi and the points xi, and instruction i has the value
/// vi. T is the compute type, and Index that of offsets.
class SourceWriter {
 protected:
  using Operand = ProgramLayout::Operand;

  explicit SourceWriter(const ProgramLayout& layout)
      : layout_(layout), places_(layout), last_(layout.rank - 1) {}

  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    body_ += "  " + fmt::vformat(format, fmt::make_format_args(arguments...)) + '\n';
  }
  void for_lanes(const std::string& statement) {
    line("#pragma unroll\n  for (int lane = 0; lane < {}; ++lane) {}", +layout_.width, statement);
  }

  static std::string number(int place) { return fmt::format("Index(word[{}])", place); }
  std::string pointee(int index) const {
    const Operand& operand = layout_.operands[index];
    return is_random(operand.access) ? "RandomStream" : type_name(operand.dtype);
  }
  std::string pack_type(int index) const {
    const Access access = layout_.operands[index].access;
    return fmt::format("Pack<{}, {}>",
                       is_stored(access)   ? pointee(index)
                       : is_random(access) ? "f32"
                                           : "T",
                       +layout_.width);
  }

  std::string stride(int index, int axis) const {
    const Operand& operand = layout_.operands[index];
    if ((operand.axes >> axis & 1) == 0) return "0";
    if (axis == last_ && operand.neighbours) return "1";
    return number(places_.strides + index * layout_.rank + axis);
  }

  /// Fills the pack `to` from an input that does not lie in memory, from the offset `at` on.
  void write_computed(int index, const std::string& to, const std::string& at) {
    const Operand& operand = layout_.operands[index];
    const std::string step = "lane * " + stride(index, last_);
    if (operand.access == Access::position) {
      for_lanes(
          fmt::format("{}.lane[lane] = T({}) + T(lane) * T({});", to, at, stride(index, last_)));
    } else if (operand.quads) {
      line("{} = uniform_quad(*p{}, ({}) / 4);", to, index, at);
    } else {
      for_lanes(fmt::format("{}.lane[lane] = uniform_at(*p{}, {} + {});", to, index, at, step));
    }
  }

  std::string expression(const Instruction& instruction) const {
    const int a = instruction.a;
    if (instruction.opcode == Opcode::load) return fmt::format("convert<T>(x{}.lane[lane])", a);
    if (instruction.opcode == Opcode::constant) {
      return fmt::format("from_bits<T>(word[{}])", places_.constants + a);
    }
    const Instruction full = with_three_arguments(instruction);
    return fmt::format("apply(Opcode::{}, v{}, v{}, v{})", traits_of(full.opcode).name, a, +full.b,
                       +full.c);
  }

  const ProgramLayout& layout_;
  Places places_;
  int last_;
  std::string body_;
};

}  // namespace ebb::detail::gpu
