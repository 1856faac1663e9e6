// CUDA source for a fused program. A thread takes one point, or four along the last axis.
#include "devices/cuda/kernel_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "devices/convert.h"
#include "devices/cuda/geometry.h"

namespace ebb::detail::gpu {
namespace {

using Operand = Elementwise::Input;

Operand operand_of(const Elementwise& program, std::size_t index) {
  if (index < program.inputs.size()) return program.inputs[index];
  const Elementwise::Output& output = program.outputs[index - program.inputs.size()];
  return {.dtype = output.dtype, .strides = output.strides};
}

bool has_rows(const Operand& operand) {
  return operand.access == Access::table || operand.access == Access::random_rows;
}

/// Points for each thread.
int width_of(const Elementwise& program) {
  const bool along_table = program.extents.rank() == 1 &&
                           std::any_of(program.inputs.begin(), program.inputs.end(), has_rows);
  return program.extents[-1] % 4 == 0 && !along_table ? 4 : 1;
}

/// Whether each thread's points are neighbours that start at a multiple of four.
bool in_quads(const Elementwise& program, const Operand& operand) {
  const int last = program.extents.rank() - 1;
  return operand.strides[last] == 1 && operand.access != Access::table && width_of(program) == 4 &&
         std::all_of(operand.strides.begin(), operand.strides.begin() + last,
                     [](std::int64_t stride) { return stride % 4 == 0; });
}

bool is_dense(const Shape& extents, const Strides& strides) {
  std::int64_t expected = 1;
  for (int axis = extents.rank() - 1; axis >= 0; --axis) {
    if (strides[axis] != expected) return false;
    expected *= extents[axis];
  }
  return true;
}

bool fits_32_bits(const Elementwise& program) {
  std::int64_t largest = program.extents.size();
  for (std::size_t index = 0; index < program.inputs.size() + program.outputs.size(); ++index) {
    const Strides strides = operand_of(program, index).strides;
    std::int64_t reach = 0;
    for (int axis = 0; axis < program.extents.rank(); ++axis) {
      reach += (program.extents[axis] - 1) * strides[axis];
    }
    largest = std::max(largest, reach);
  }
  return largest < (std::int64_t{1} << 31);
}

/// The name in scalar.cuh.
std::string type_name(DType dtype) {
  return dtype == DType::boolean ? "boolean" : to_string(dtype);
}

class Writer {
 public:
  Writer(const Elementwise& program, bool aligned)
      : program_(program),
        aligned_(aligned),
        narrow_(fits_32_bits(program)),
        width_(width_of(program)),
        last_(program.extents.rank() - 1),
        words_(program.inputs.size() + program.outputs.size()) {}

  KernelSource write() && {
    const std::int64_t threads = program_.extents.size() / width_;
    line("using T = {};", type_name(program_.compute));
    line("using Index = {};", narrow_ ? "unsigned" : "Word");
    line("const Index thread = Index(blockIdx.x) * {} + threadIdx.x;", KernelSource::block);
    line("if (thread >= {}) return;", number(threads));
    write_coordinates();
    // Every load comes before any store, because an output may overwrite an input.
    for (std::size_t index = 0; index < program_.inputs.size(); ++index) write_load(index);
    write_code();
    for (std::size_t index = 0; index < program_.outputs.size(); ++index) write_store(index);
    return {fmt::format("using namespace ebb::detail::gpu::scalar;\n"
                        "struct Arguments {{ Word word[{}]; }};\n"
                        "extern \"C\" __global__ void __launch_bounds__({}) {}(const Arguments a) "
                        "{{\n{}}}\n",
                        words_.size(), KernelSource::block, KernelSource::entry, body_),
            std::move(words_), threads};
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    body_ += "  " + fmt::vformat(format, fmt::make_format_args(arguments...)) + '\n';
  }

  void for_lanes(const std::string& statement) {
    line("#pragma unroll\n  for (int lane = 0; lane < {}; ++lane) {}", width_, statement);
  }

  /// Passes a value as an argument, and gives the expression that reads it.
  std::string word(std::uint64_t value) {
    words_.push_back(value);
    return fmt::format("a.word[{}]", words_.size() - 1);
  }
  std::string number(std::int64_t value) { return fmt::format("Index({})", word(value)); }

  /// Defines i0, i1 and so on. The compiler drops those that no operand needs.
  void write_coordinates() {
    line("const Index rest{} = thread * {};", last_, width_);
    for (int axis = last_; axis > 0; --axis) {
      const std::string extent = number(program_.extents[axis]);
      if (narrow_) {
        const Divisor divisor(program_.extents[axis]);
        const std::string multiplier = number(divisor.multiplier);
        line("const Index rest{} = quotient(rest{}, {}, {});", axis - 1, axis, multiplier,
             number(divisor.shift));
      } else {
        line("const Index rest{} = rest{} / {};", axis - 1, axis, extent);
      }
      line("const Index i{0} = rest{0} - rest{1} * {2};", axis, axis - 1, extent);
    }
    line("const Index i0 = rest0;");
  }

  /// Defines at<index>, the offset of the thread's first point, and gives the offset of `lane`.
  std::string write_offset(std::size_t index, const Strides& strides) {
    std::string sum = "0";
    std::string step = strides[last_] == 0 ? "0" : "1";
    if (is_dense(program_.extents, strides)) {
      sum = fmt::format("rest{}", last_);
    } else {
      if (strides[last_] > 1) step = number(strides[last_]);
      for (int axis = 0; axis <= last_; ++axis) {
        if (strides[axis] == 0) continue;
        sum += fmt::format(" + i{} * {}", axis, axis == last_ ? step : number(strides[axis]));
      }
    }
    line("const Index at{} = {};", index, sum);
    return fmt::format("at{} + lane * {}", index, step);
  }

  void write_load(std::size_t index) {
    const Operand& input = program_.inputs[index];
    const std::string offset = write_offset(index, input.strides);
    const bool random = input.access == Access::random || input.access == Access::random_rows;
    const std::string type = random ? "f32" : type_name(input.dtype);
    std::string address = fmt::format("a.word[{}]", index);
    if (input.access == Access::table) address = fmt::format("((const Word*){})[i0]", address);
    if (input.access == Access::random_rows) address += " + 2 * Word(i0)";
    const bool quads = in_quads(program_, input);
    line("Quad<{}> x{};", type, index);
    if (random && quads) {
      line("x{0} = uniform_quad((const Word*){1}, at{0} / 4);", index, address);
    } else if (random) {
      for_lanes(
          fmt::format("x{}.lane[lane] = uniform_at((const Word*){}, {});", index, address, offset));
    } else if (quads && aligned_) {
      line("x{0} = *(const Quad<{1}>*)((const {1}*){2} + at{0});", index, type, address);
    } else {
      for_lanes(fmt::format("x{}.lane[lane] = ((const {}*){})[{}];", index, type, address, offset));
    }
  }

  std::string expression(const Instruction& instruction) {
    const int a = instruction.a;
    if (instruction.opcode == Opcode::load) return fmt::format("convert<T>(x{}.lane[lane])", a);
    if (instruction.opcode == Opcode::constant) {
      return fmt::format("from_bits<T>({})",
                         word(constant_bits(program_.constants[a], program_.compute)));
    }
    const int count = arity(instruction.opcode);
    return fmt::format("apply(Function({}), v{}, v{}, v{})", static_cast<int>(instruction.opcode),
                       a, count > 1 ? instruction.b : a, count > 2 ? instruction.c : a);
  }

  void write_code() {
    for (std::size_t index = 0; index < program_.outputs.size(); ++index) {
      line("Quad<{}> y{};", type_name(program_.outputs[index].dtype), index);
    }
    for_lanes("{");
    for (std::size_t index = 0; index < program_.code.size(); ++index) {
      line("  const T v{} = {};", index, expression(program_.code[index]));
    }
    for (std::size_t index = 0; index < program_.outputs.size(); ++index) {
      const Elementwise::Output& output = program_.outputs[index];
      line("  y{}.lane[lane] = convert<{}>(v{});", index, type_name(output.dtype), +output.value);
    }
    line("}}");
  }

  void write_store(std::size_t output) {
    const std::size_t index = program_.inputs.size() + output;
    const Operand operand = operand_of(program_, index);
    const std::string offset = write_offset(index, operand.strides);
    const std::string type = type_name(operand.dtype);
    if (aligned_ && in_quads(program_, operand)) {
      line("*(Quad<{0}>*)(({0}*)a.word[{1}] + at{1}) = y{2};", type, index, output);
    } else {
      for_lanes(
          fmt::format("(({}*)a.word[{}])[{}] = y{}.lane[lane];", type, index, offset, output));
    }
  }

  const Elementwise& program_;
  bool aligned_, narrow_;
  int width_, last_;
  std::vector<std::uint64_t> words_;
  std::string body_;
};

}  // namespace

std::uintptr_t alignment_mask(const Elementwise& program, std::size_t operand) {
  const Operand layout = operand_of(program, operand);
  if (layout.access != Access::direct || !in_quads(program, layout)) return 0;
  return std::min<std::size_t>(4 * size_of(layout.dtype), 16) - 1;
}

KernelSource generate_source(const Elementwise& program, bool aligned) {
  return Writer(program, aligned).write();
}

std::uint64_t constant_bits(double constant, DType compute) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t bits = 0;
  convert(&constant, DType::f64, &bits, compute, 1);
  return bits;
}

}  // namespace ebb::detail::gpu
