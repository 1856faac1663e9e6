// CUDA source for a program with reductions. Each phase is a loop over the thread's packs of a row.
#include "devices/cuda/codegen/row_source.h"

#include "devices/cuda/codegen/source_writer.h"

namespace ebb::detail::gpu {
namespace {

class RowWriter : SourceWriter {
 public:
  explicit RowWriter(const RowLayout& rows)
      : SourceWriter(rows.program),
        rows_(rows),
        phases_(rows.phases),
        first_row_axis_(layout_.rank - rows.row_axes),
        ragged_(phases_.shape.columns % layout_.width != 0),
        loops_(rows.streamed || phases_.shape.column_sums > 0) {}

  std::string write() && {
    line("using T = f32;");
    line("using Index = {};", layout_.narrow ? "unsigned" : "Word");
    line("const RowWalk walk(word + {}, {}, {}, {}, {});", places_.end, rows_.lanes, rows_.teams,
         +layout_.width, layout_.backwards);
    for (int index = 0; index < layout_.operand_count(); ++index) {
      line("auto* const p{} = global<{}>(word[{}]);", index, pointee(index), index);
      if (is_column_sum(index)) line("T sum{}[{}][{}] = {{}};", index, rows_.packs, +layout_.width);
    }
    hold(true);
    line("for (unsigned top = walk.start; top < walk.length; top += {} * walk.step) {{",
         rows_.depth);
    hold(false);
    for_rows();
    for (int phase = 0; phase <= phases_.last; ++phase) write_phase(phase);
    for (int index = layout_.inputs; index < layout_.operand_count(); ++index) {
      if (!is_for_row(index)) continue;
      line("if (walk.has_row(first) && threadIdx.x == 0) p{}[{}] = convert<{}>(v{});", index,
           down(index, "first"), pointee(index), +layout_.operands[index].value);
    }
    line("}} {}}}", loops_ ? "" : "break; ");
    write_column_sums();
    return std::move(body_);
  }

 private:
  bool is_for_row(int index) const {
    const Operand& operand = layout_.operands[index];
    return operand.access == Access::direct && operand.axes >> first_row_axis_ == 0;
  }
  bool is_column_sum(int index) const {
    return index >= layout_.inputs &&
           layout_.code[layout_.operands[index].value].opcode == Opcode::column_sum;
  }
  /// Whether a block finds the same elements in all its rows, as it does in a weight.
  bool is_same_in_all_rows(int index) const {
    const int first = rows_.summed_axes > 0 ? first_row_axis_ - rows_.summed_axes : 0;
    return (layout_.operands[index].axes & ((1 << first_row_axis_) - (1 << first))) == 0;
  }
  /// Whether an input's packs stay in registers through all phases.
  bool is_held(int index) const {
    return !rows_.streamed && !is_for_row(index) && (loops_ || !is_same_in_all_rows(index));
  }

  std::string offset(int index, int first, int end, const std::string& position) const {
    const Operand& operand = layout_.operands[index];
    return fmt::format("offset_at<Index, {}, {}, {}, {}>(word + {}, word + {}, {})", first, end,
                       +operand.axes, operand.neighbours ? last_ : -1, places_.divisors,
                       places_.strides + index * layout_.rank, position);
  }
  std::string down(int index, const std::string& first) const {
    return offset(index, 0, first_row_axis_, "walk.row(" + first + ")");
  }
  /// Of the thread's pack number k.
  std::string at(int index, const std::string& first = "first") const {
    return down(index, first) + " + " +
           offset(index, first_row_axis_, layout_.rank, "walk.readable_column(k)");
  }

  void for_rows() {
    line("#pragma unroll\n  for (int turn = 0; turn < {}; ++turn) {{", rows_.depth);
    line("const unsigned first = top + turn * walk.step;");
  }
  void for_packs() {
    if (rows_.streamed) {
      line("#pragma unroll 4\n  for (int k = 0; walk.column(k) < walk.columns; ++k) {{");
    } else {
      line("#pragma unroll\n  for (int k = 0; k < {}; ++k) {{", rows_.packs);
    }
    line("const int points = walk.points<{}>(k);", ragged_);
  }

  void write_load(int index, const std::string& to) {
    const Operand& operand = layout_.operands[index];
    if (operand.access != Access::direct) return write_computed(index, to, at(index));
    // An aligned access of 16 bytes stays in the page of its first point, so it may pass the row's
    // end.
    const bool packed = operand.quads && (!ragged_ || layout_.width * size_of(operand.dtype) <= 16);
    line("{} = load_points<{}, {}>(p{} + ({}), Index({}), {});", to, +layout_.width, packed, index,
         at(index), stride(index, last_), ragged_ ? "points" : std::to_string(layout_.width));
  }

  /// Asks for the block's next row, which the first phase would wait for.
  void write_prefetch(int index) {
    if (!layout_.operands[index].quads || layout_.operands[index].access != Access::direct ||
        is_same_in_all_rows(index)) {
      return;
    }
    line("prefetch(p{} + ({}));", index, at(index, "first + walk.step"));
  }

  /// Loads the held inputs: either those that are the same in all rows, or the others.
  void hold(bool lasting) {
    for (int index = 0; index < layout_.inputs; ++index) {
      if (!is_held(index) || is_same_in_all_rows(index) != lasting) continue;
      line("{} held{}[{}][{}];", pack_type(index), index, lasting ? 1 : rows_.depth, rows_.packs);
      if (lasting) line("{{ const unsigned first = walk.start;");
      if (!lasting) for_rows();
      for_packs();
      write_load(index, held(index));
      line("}} }}");
    }
  }
  std::string held(int index) const {
    return fmt::format("held{}[{}][k]", index, is_same_in_all_rows(index) ? "0" : "turn");
  }

  void write_phase(int phase) {
    std::vector<int> reductions;
    for (int i = 0; i < layout_.instructions; ++i) {
      const Instruction& one = layout_.code[i];
      if (reduces_row(one.opcode)) {
        if (phases_.first[one.a] != phase) continue;
        line("T v{} = identity_of({});", reductions.emplace_back(i), name_of(i));
      } else if (phases_.is_for_row[i] && phases_.first[i] == phase) {
        line("const T v{} = {};", i,
             one.opcode == Opcode::load
                 ? fmt::format("convert<T>(p{}[{}])", +one.a, down(one.a, "first"))
                 : expression(one));
      }
    }
    if (phase <= phases_.last_for_points)
      write_points(reductions, phase == phases_.last_for_points);
    for (const int i : reductions) line("v{0} = walk.reduce_row({1}, v{0});", i, name_of(i));
  }

  /// Only the last phase that reads the inputs stores, since an output may replace one.
  void write_points(const std::vector<int>& reductions, bool stores) {
    std::vector<int> outputs;
    for (int index = layout_.inputs; stores && index < layout_.operand_count(); ++index) {
      if (!is_for_row(index)) outputs.push_back(index);
    }
    const auto value_of = [&](int index) {
      const int value = layout_.operands[index].value;
      return is_column_sum(index) ? layout_.code[value].a : value;
    };
    Instructions needed;
    for (const int i : reductions) needed.set(layout_.code[i].a);
    for (const int index : outputs) needed.set(value_of(index));
    add_arguments(std::span(layout_.code).first(layout_.instructions), phases_.is_for_row, needed);
    needed &= ~phases_.is_for_row;

    for_packs();
    for (int i = 0; i < layout_.instructions; ++i) {
      if (!needed[i] || layout_.code[i].opcode != Opcode::load) continue;
      const int index = layout_.code[i].a;
      line("{} x{};", pack_type(index), index);
      if (is_held(index)) line("x{} = {};", index, held(index));
      if (!is_held(index)) write_load(index, fmt::format("x{}", index));
      if (rows_.streamed && stores) write_prefetch(index);
    }
    for (const int index : outputs) line("{} x{};", pack_type(index), index);
    for_lanes("{");
    for (int i = 0; i < layout_.instructions; ++i) {
      if (needed[i]) line("const T v{} = {};", i, expression(layout_.code[i]));
    }
    for (const int i : reductions)
      line("if (lane < points) v{0} = combine({1}, v{0}, v{2});", i, name_of(i),
           +layout_.code[i].a);
    for (const int index : outputs)
      line("x{}.lane[lane] = convert<{}>(v{});", index, pointee(index), value_of(index));
    line("}}");
    line("if (walk.has_row(first) && points > 0) {{");
    for (const int index : outputs) {
      if (is_column_sum(index)) {
        for_lanes(fmt::format("sum{0}[k][lane] += x{0}.lane[lane];", index));
      } else {
        line("store_points<{0}>(x{1}, p{1} + ({2}), Index({3}), points);",
             layout_.operands[index].quads, index, at(index), stride(index, last_));
      }
    }
    line("}} }}");
  }

  void write_column_sums() {
    for (int index = layout_.inputs, sum = 0; index < layout_.operand_count(); ++index) {
      if (!is_column_sum(index)) continue;
      for_packs();
      line(
          "walk.store_column_sums(sum{0}[k], k, p{0}, "
          "global<f32>(word[{1}]), {2}, {3}); }}",
          index, places_.end + 4, sum++, phases_.shape.column_sums);
    }
  }

  std::string name_of(int instruction) const {
    return fmt::format("Opcode::{}", traits_of(layout_.code[instruction].opcode).name);
  }

  const RowLayout& rows_;
  const Phases& phases_;
  int first_row_axis_;
  bool ragged_;  ///< a row ends inside a pack
  bool loops_;   ///< a block takes one row after another
};

}  // namespace

std::string row_source(const RowLayout& layout) {
  const int threads = layout.lanes * layout.teams;
  return fmt::format(R"(#include "devices/cuda/codegen/row_walk.cuh"
using namespace ebb::detail;
using namespace ebb::detail::gpu;
struct Arguments {{ Word word[{}]; }};
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ Arguments a) {{
  const Word* const word = a.word;
  await_earlier_kernels();
{}}}
)",
                     Places(layout.program).end + 5, threads, layout.together, entry_name,
                     RowWriter(layout).write());
}

}  // namespace ebb::detail::gpu
