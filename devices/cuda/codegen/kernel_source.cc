// CUDA source for a fused program. A thread takes one point, or a few along the last axis.
#include "devices/cuda/codegen/kernel_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "devices/base/convert.h"
#include "devices/base/fail.h"
#include "devices/cuda/codegen/source_writer.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

using Operand = ProgramLayout::Operand;

constexpr std::size_t widest_access = 16;  ///< in bytes

const Strides& strides_of(const Program& program, std::size_t operand) {
  return operand < program.inputs.size() ? program.inputs[operand].strides
                                         : program.outputs[operand - program.inputs.size()].strides;
}

/// Whether a thread should take eight points. Four 16-bit elements are too few bytes in flight to
/// keep the memory busy. But eight of a wider type take two uncoalesced loads, so at most one input
/// may be wider.
bool wants_eight(const Program& program) {
  const auto is_short = [](const auto& operand) { return is_low_precision(operand.dtype); };
  const auto is_direct = [](const auto& input) {
    return input.access == Access::direct || input.access == Access::position;
  };
  const auto is_gapped = [&](const auto& input) {
    return 8 * size_of(input.dtype) > widest_access && is_stored(input.access) &&
           input.strides[program.extents.rank() - 1] != 0;
  };
  return std::ranges::count_if(program.inputs, is_gapped) <= 1 && program.extents[-1] % 8 == 0 &&
         program.extents.size() >= (1 << 20) && program.operand_count() <= 12 &&
         std::ranges::all_of(program.inputs, is_direct) &&
         std::ranges::any_of(program.inputs, is_short);
}

int width_of(const Program& program, int widest) {
  if (program.row_axes > 0) return widest;
  if (widest >= 8 && wants_eight(program)) return 8;
  const bool along_rows =
      program.extents.rank() == 1 &&
      std::ranges::any_of(program.inputs, has_own_rows, &Program::Input::access);
  return widest >= 4 && program.extents[-1] % 4 == 0 && !along_rows ? 4 : 1;
}

/// Fills in what follows from the strides, and gives the largest offset.
std::int64_t classify(const Shape& extents, const Strides& strides, int width, Operand& operand) {
  const int last = extents.rank() - 1;
  operand.dense = true;
  operand.neighbours = strides[last] == 1;
  operand.quads = operand.neighbours && operand.access != Access::table && width > 1;
  std::int64_t reach = 0;
  std::int64_t dense_stride = 1;
  for (int axis = last; axis >= 0; --axis) {
    if (strides[axis] != 0) operand.axes |= 1 << axis;
    operand.dense &= strides[axis] == dense_stride;
    operand.quads &= axis == last || strides[axis] % width == 0;
    reach += (extents[axis] - 1) * strides[axis];
    dense_stride *= extents[axis];
  }
  if (operand.quads && operand.access == Access::direct) {
    operand.alignment_mask =
        std::min<std::size_t>(width * size_of(operand.dtype), widest_access) - 1;
  }
  return reach;
}

class Writer : SourceWriter {
 public:
  explicit Writer(const ProgramLayout& layout) : SourceWriter(layout) {}

  std::string write_look_up() && {
    write_coordinates();
    for (int index = 0; index < layout_.inputs; ++index) {
      if (layout_.operands[index].access != Access::table) continue;
      line("entries[{0}] = global<Word>(word[{0}])[i0];", index);
    }
    return std::move(body_);
  }

  std::string write_work() && {
    line("using T = {};", type_name(layout_.compute));
    write_coordinates();
    for (int index = 0; index < layout_.operand_count(); ++index) declare(index);
    // Every load comes before any store, because an output may overwrite an input.
    write_moves(0, layout_.inputs);
    write_code();
    write_moves(layout_.inputs, layout_.operand_count());
    return std::move(body_);
  }

 private:
  /// Defines i0, i1 and so on. The compiler drops those that no operand needs.
  void write_coordinates() {
    line("using Index = {};", layout_.narrow ? "unsigned" : "Word");
    line("const Index rest{} = Index(thread) * {};", last_, +layout_.width);
    for (int axis = last_; axis > 0; --axis) {
      const int place = places_.divisors + 3 * (axis - 1);
      if (layout_.narrow) {
        line("const Index rest{} = quotient(rest{}, {}, {});", axis - 1, axis, number(place + 1),
             number(place + 2));
      } else {
        line("const Index rest{} = rest{} / {};", axis - 1, axis, number(place));
      }
      line("const Index i{0} = rest{0} - rest{1} * {2};", axis, axis - 1, number(place));
    }
    line("const Index i0 = rest0;");
  }

  /// Defines an operand's address p, the offset `at` of the thread's first point, and its values x.
  void declare(int index) {
    const Operand& operand = layout_.operands[index];
    std::string address =
        fmt::format("{}[{}]", operand.access == Access::table ? "entries" : "word", index);
    if (operand.access == Access::random_rows) address += " + sizeof(RandomStream) * i0";
    line("auto* const p{} = global<{}>({});", index, pointee(index), address);

    std::string offset = operand.dense ? fmt::format("rest{}", last_) : "0";
    for (int axis = 0; axis <= last_ && !operand.dense; ++axis) {
      offset += fmt::format(" + i{} * {}", axis, stride(index, axis));
    }
    line("const Index at{} = {};", index, offset);
    line("{} x{};", pack_type(index), index);
  }

  void write_move(int index, bool aligned) {
    const Operand& operand = layout_.operands[index];
    const std::string offset = fmt::format("at{} + lane * {}", index, stride(index, last_));
    const auto move = [&](const std::string& value, const std::string& memory) {
      return index < layout_.inputs ? value + " = " + memory + ";" : memory + " = " + value + ";";
    };
    if (!is_stored(operand.access)) {
      write_computed(index, fmt::format("x{}", index), fmt::format("at{}", index));
    } else if (aligned) {
      line("{}",
           move(fmt::format("x{}", index), fmt::format("*(decltype(x{0})*)(p{0} + at{0})", index)));
    } else {
      for_lanes(move(fmt::format("x{}.lane[lane]", index), fmt::format("p{}[{}]", index, offset)));
    }
  }

  /// Loads or stores a range of operands, with one branch for all so that the accesses overlap.
  void write_moves(int first, int end) {
    const auto write_those = [&](bool masked, bool aligned) {
      for (int index = first; index < end; ++index) {
        if ((layout_.operands[index].alignment_mask != 0) == masked) write_move(index, aligned);
      }
    };
    write_those(false, false);
    line("if (word[{}]) {{", places_.aligned);
    write_those(true, true);
    line("}} else {{");
    write_those(true, false);
    line("}}");
  }

  void write_code() {
    for_lanes("{");
    for (int index = 0; index < layout_.instructions; ++index) {
      line("  const T v{} = {};", index, expression(layout_.code[index]));
    }
    for (int index = layout_.inputs; index < layout_.operand_count(); ++index) {
      const Operand& output = layout_.operands[index];
      line("  x{}.lane[lane] = convert<{}>(v{});", index, type_name(output.dtype), +output.value);
    }
    line("}}");
  }
};

}  // namespace

Program in_tiles(Program program) {
  const int last = program.extents.rank() - 1;
  if (program.row_axes > 0 || last + 3 > max_rank || program.extents.size() < 1 << 18 ||
      std::ranges::any_of(program.inputs, has_own_rows, &Program::Input::access)) {
    return program;
  }
  const auto inner_axis = [&](const Strides& strides) {
    return static_cast<int>(std::find(&strides[0], &strides[last], 1) - &strides[0]);
  };
  int turned = last;
  for (std::size_t index = 0; index < program.operand_count() && turned == last; ++index) {
    if (strides_of(program, index)[last] > 1) turned = inner_axis(strides_of(program, index));
  }
  if (turned == last) return program;
  // The greatest divisor of an axis in a range, or else the whole of a short one.
  const auto side = [&](int axis, std::int64_t least, std::int64_t most) {
    while (most >= least && program.extents[axis] % most != 0) --most;
    return most >= least ? most : program.extents[axis];
  };
  const std::int64_t rows = side(turned, 6, 32);
  const std::int64_t columns = program.extents[last] % 16 == 0 ? 16 : side(last, 4, 8);
  if (columns > 32) return program;
  const auto cut = [&](Strides& strides) {
    strides[last + 1] = strides[turned];
    strides[last + 2] = strides[last];
    strides[turned] *= rows;
    strides[last] *= columns;
  };
  for (Program::Input& input : program.inputs) cut(input.strides);
  for (Program::Output& output : program.outputs) cut(output.strides);
  program.extents[turned] /= rows;
  program.extents[last] /= columns;
  program.extents.push_back(rows);
  program.extents.push_back(columns);
  return program;
}

ProgramLayout::ProgramLayout(const Program& program, int widest)
    : compute(program.compute),
      rank(program.extents.rank()),
      inputs(program.inputs.size()),
      outputs(program.outputs.size()),
      instructions(program.code.size()),
      constants(program.constants.size()),
      width(width_of(program, widest)),
      backwards(program.backwards) {
  const std::size_t count = program.operand_count();
  if (!program.is_within_limits()) {
    fail("a fused program of {} instructions, {} operands and {} constants is too large",
         program.code.size(), count, program.constants.size());
  }
  std::copy(program.code.begin(), program.code.end(), code.begin());
  std::int64_t largest = program.extents.size();
  for (std::size_t index = 0; index < count; ++index) {
    Operand& operand = operands[index];
    if (index < inputs) {
      operand = {.dtype = program.inputs[index].dtype, .access = program.inputs[index].access};
    } else {
      const Program::Output& output = program.outputs[index - inputs];
      operand = {.dtype = output.dtype, .value = output.value};
    }
    largest =
        std::max(largest, classify(program.extents, strides_of(program, index), width, operand));
  }
  narrow = largest < (std::int64_t{1} << 31);
}

void ProgramLayout::bind(void* const* addresses, std::uint64_t* words) const {
  std::uintptr_t stray_bits = 0;
  for (int index = 0; index < operand_count(); ++index) {
    words[index] = reinterpret_cast<std::uintptr_t>(addresses[index]);
    stray_bits |= words[index] & operands[index].alignment_mask;
  }
  words[Places(*this).aligned] = stray_bits == 0;
}

void ProgramLayout::append_to(std::string& key) const {
  static_assert(std::has_unique_object_representations_v<ProgramLayout>);
  key.append(reinterpret_cast<const char*>(this),
             offsetof(ProgramLayout, code) + instructions * sizeof(Instruction));
}

void append_words(const Program& program, const ProgramLayout& layout, Words& words) {
  const Places places(layout);
  words.resize(words.size() + places.end);
  const auto word = words.end() - places.end;
  word[places.threads] = program.extents.size() / layout.width;
  for (int axis = 1; axis < layout.rank; ++axis) {
    const Divisor divisor(std::min(program.extents[axis], std::int64_t{1} << 31));
    const int place = places.divisors + 3 * (axis - 1);
    word[place] = program.extents[axis];
    word[place + 1] = divisor.multiplier;
    word[place + 2] = divisor.shift;
  }
  for (int index = 0; index < layout.operand_count(); ++index) {
    const int place = places.strides + index * layout.rank;
    std::copy_n(strides_of(program, index).begin(), layout.rank, word + place);
  }
  for (int index = 0; index < layout.constants; ++index) {
    word[places.constants + index] = constant_bits(program.constants[index], program.compute);
  }
}

std::string program_functions(const ProgramLayout& layout, const std::string& name) {
  return fmt::format(R"({0} {1}_look_up(const Word* word, Word thread, Word* entries) {{
{2}}}
{0} {1}(const Word* word, Word thread, const Word* entries) {{
{3}}}
)",
                     "__device__ __forceinline__ void", name, Writer(layout).write_look_up(),
                     Writer(layout).write_work());
}

std::string program_source(const ProgramLayout& layout) {
  const Places places(layout);
  return fmt::format(R"(#include "devices/cuda/kernels/scalar.cuh"
using namespace ebb::detail;
using namespace ebb::detail::gpu;
{0}struct Arguments {{ Word word[{1}]; }};
extern "C" __global__ void __launch_bounds__({2}) {3}(const __grid_constant__ Arguments a) {{
  const Word thread = Word({6}) * {2} + threadIdx.x;
  await_earlier_kernels();
  if (thread >= a.word[{4}]) return;
  Word entries[{5}];
  program_look_up(a.word, thread, entries);
  program(a.word, thread, entries);
}}
)",
                     program_functions(layout, "program"), places.end, fused_block, entry_name,
                     places.threads, layout.operand_count(),
                     layout.backwards ? "gridDim.x - 1 - blockIdx.x" : "blockIdx.x");
}

std::uint64_t constant_bits(double constant, DType compute) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t bits = 0;
  convert(&constant, DType::f64, &bits, compute, 1);
  return bits;
}

}  // namespace ebb::detail::gpu
