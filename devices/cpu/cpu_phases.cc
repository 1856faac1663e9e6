// Programs with reductions. All phases run on one block of rows, which stays in the cache, before
// the next block starts. A phase is made of plain programs and reductions. A product's epilogue
// runs so too, on the rows that the product has just made.
#include <algorithm>
#include <numeric>
#include <optional>
#include <variant>

#include "devices/base/convert.h"
#include "devices/base/rounding.h"
#include "devices/cpu/block_product.h"
#include "devices/cpu/cpu_backend.h"
#include "devices/cpu/thread_pool.h"
#include "devices/cpu/tile_program.h"

namespace ebb::detail {
namespace {

constexpr std::size_t preferred_block_bytes = 32 << 10;  ///< of one value

/// One kernel that a block runs.
struct Stage {
  std::variant<TileProgram, Reduction> work;
  /// Of its operands: one of the program's, or from Program::max_operands on, a temporary.
  List<int> places;
};

/// Whether an operand's neighbours along a row lie apart, as in a transposed matrix.
bool is_scattered(const Program& program, const Strides& strides) {
  return strides[program.extents.rank() - 1] > 1;
}

Reduction::Kind kind_of(Opcode opcode) {
  if (opcode == Opcode::row_max) return Reduction::Kind::max;
  return opcode == Opcode::row_min ? Reduction::Kind::min : Reduction::Kind::sum;
}

/// Lists the stages for a block that has `count` points along `axis`, and all of the later axes.
/// The axis is -1 if there is only one row.
class StageWriter {
 public:
  StageWriter(const Program& program, const Phases& phases, int axis, std::int64_t count)
      : program_(program), phases_(phases), axis_(axis), block_{count} {
    while (++axis < program.extents.rank()) {
      if (axis == program.extents.rank() - program.row_axes) rows_ = block_;
      block_.push_back(program.extents[axis]);
    }
    choose_kept();
    for (int phase = 0; phase <= phases.last; ++phase) {
      add_program(phase, true);
      add_program(phase, false);
      for (std::size_t i = 0; i < program.code.size(); ++i) {
        const Instruction& one = program.code[i];
        if (is_reduction(one.opcode) && phases.first[one.a] == phase) add_reduction(i);
      }
    }
  }

  List<Stage> stages;
  /// By instruction: the temporary with its value for each point, and for each row or column.
  std::array<int, Program::max_instructions> for_points{}, reduced{};
  int temporaries = 0;

 private:
  int add_temporary() { return int{Program::max_operands} + temporaries++; }

  /// A value that a later stage needs is kept while a stage's operands allow, else computed again.
  void choose_kept() {
    auto room = std::ssize(program_.inputs) + std::ssize(program_.outputs);
    for (std::size_t i = 0; i < program_.code.size(); ++i) {
      const Instruction& one = program_.code[i];
      if (!is_reduction(one.opcode)) continue;
      ++room;
      reduced[i] = add_temporary();
      if (for_points[one.a] != 0 || is_readable(one.a)) continue;
      for_points[one.a] = output_holding(one.a);
      if (for_points[one.a] != 0) continue;
      ++room;
      for_points[one.a] = add_temporary();
    }
    room = std::ptrdiff_t{Program::max_operands} - room;
    for (std::size_t i = 0; i < program_.code.size(); ++i) {
      const Instruction& one = program_.code[i];
      const std::array arguments{one.a, one.b, one.c};
      for (int k = 0; k < arity(one.opcode) && !is_reduction(one.opcode); ++k) {
        const std::uint8_t value = arguments[k];
        const bool for_row = phases_.is_for_row[value];
        int& place = (for_row ? reduced : for_points)[value];
        const bool is_apart =
            phases_.first[value] != phases_.first[i] || for_row != phases_.is_for_row[i];
        if (is_apart && place == 0 && is_costly(value) && room-- > 0) place = add_temporary();
      }
    }
  }

  bool is_costly(std::size_t value) const {
    const Instruction& one = program_.code[value];
    return one.opcode == Opcode::load ? is_scattered(program_, program_.inputs[one.a].strides)
                                      : arity(one.opcode) > 0;
  }

  /// Whether a reduction can read the value where it lies.
  bool is_readable(std::size_t value) const {
    const Instruction& one = program_.code[value];
    if (one.opcode != Opcode::load) return false;
    const Program::Input& input = program_.inputs[one.a];
    return input.access == Access::direct && input.dtype == program_.compute &&
           in_block(input.strides, false) == dense(false) &&
           std::ranges::count(program_.outputs, one.a, &Program::Output::overwrites) == 0;
  }

  /// The place of an output from which later stages can read the value, or 0.
  int output_holding(std::size_t value) const {
    for (auto place = std::ssize(program_.inputs); const Program::Output& one : program_.outputs) {
      if (one.value == value && one.dtype == program_.compute &&
          in_block(one.strides, false) == dense(false) &&
          is_stored_in(one, phases_.first[value], false)) {
        return static_cast<int>(place);
      }
      ++place;
    }
    return 0;
  }

  Strides in_block(const Strides& strides, bool for_row) const {
    Strides own{};
    for (int i = axis_ < 0 ? 1 : 0; i < (for_row ? rows_ : block_).rank(); ++i)
      own[i] = strides[axis_ + i];
    return own;
  }
  Strides dense(bool for_row) const {
    Strides strides{};
    std::int64_t step = 1;
    for (int axis = (for_row ? rows_ : block_).rank() - 1; axis >= 0; step *= block_[axis--])
      strides[axis] = step;
    return strides;
  }

  void add_reduction(std::size_t i) {
    const Instruction& one = program_.code[i];
    const std::int64_t rows = rows_.size(), columns = phases_.shape.columns;
    const Reduction reduction =
        one.opcode == Opcode::column_sum
            ? Reduction{Reduction::Kind::sum, program_.compute, 1, rows, columns}
            : Reduction{kind_of(one.opcode), program_.compute, rows, columns, 1};
    const int from = for_points[one.a] != 0 ? for_points[one.a] : program_.code[one.a].a;
    stages.push_back({reduction, {from, reduced[i]}});
  }

  /// An output that replaces an input waits until no stage will read that.
  bool is_stored_in(const Program::Output& output, int phase, bool for_row) const {
    if (program_.code[output.value].opcode == Opcode::column_sum) return false;
    const int final = for_row ? phases_.last : phases_.last_for_points;
    return is_same_along_row(program_, output.strides) == for_row &&
           phase == (output.overwrites >= 0 ? final : phases_.first[output.value]);
  }

  /// The stage that computes a phase's values for whole rows, or those for each point.
  void add_program(int phase, bool for_row) {
    Program stage{.compute = program_.compute,
                  .extents = for_row ? rows_ : block_,
                  .inputs = {},
                  .outputs = {},
                  .code = {},
                  .constants = program_.constants};
    List<int> inputs, outputs;
    Instructions needed, given;
    for (std::size_t i = 0; i < program_.code.size(); ++i) {
      const bool own_level = phases_.is_for_row[i], is_now = phases_.first[i] == phase;
      const bool is_result = is_reduction(program_.code[i].opcode);
      const int own_place = (own_level ? reduced : for_points)[i];
      given[i] = is_result ||
                 (own_place != 0 && phases_.first[i] <= phase && !(is_now && own_level == for_row));
      const int place = (for_row ? reduced : for_points)[i];
      if (!is_now || place < int{Program::max_operands} || (for_row && is_result)) continue;
      stage.outputs.push_back({program_.compute, static_cast<std::uint8_t>(i), -1, dense(for_row)});
      outputs.push_back(place);
    }
    for (int place = static_cast<int>(program_.inputs.size());
         const Program::Output& output : program_.outputs) {
      if (is_stored_in(output, phase, for_row)) {
        stage.outputs.emplace_back(output).strides = in_block(output.strides, for_row);
        outputs.push_back(place);
      }
      ++place;
    }
    if (outputs.empty()) return;
    for (const Program::Output& output : stage.outputs) needed.set(output.value);
    add_arguments(program_.code, given, needed);
    copy_code(needed, given, for_row, stage, inputs);
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    TileProgram tiles(stage);
    tiles.streams = phase == 0 && !for_row && TileProgram::is_streamed(program_);
    stages.push_back({std::move(tiles), std::move(inputs)});
  }

  /// Gives the stage its instructions and inputs, and renumbers what its outputs refer to.
  void copy_code(const Instructions& needed, const Instructions& given, bool for_row,
                 Program& stage, List<int>& inputs) const {
    std::array<std::uint8_t, Program::max_instructions> number{};
    for (std::size_t i = 0; i < program_.code.size(); ++i) {
      if (!needed[i]) continue;
      Instruction one = program_.code[i];
      if (given[i] || one.opcode == Opcode::load) {
        const bool own_level = phases_.is_for_row[i];
        Program::Input input{program_.compute, Access::direct, dense(own_level)};
        if (!given[i]) input = program_.inputs[one.a];
        if (!given[i]) input.strides = in_block(input.strides, for_row);
        inputs.push_back(given[i] ? (own_level ? reduced : for_points)[i] : one.a);
        one = {Opcode::load, static_cast<std::uint8_t>(stage.inputs.size())};
        stage.inputs.push_back(input);
      } else if (one.opcode != Opcode::constant) {
        one = {one.opcode, number[one.a], number[one.b], number[one.c]};
      }
      number[i] = static_cast<std::uint8_t>(stage.code.size());
      stage.code.push_back(one);
    }
    for (Program::Output& output : stage.outputs) {
      output.value = number[output.value];
      const auto input = std::ranges::find(inputs, output.overwrites);
      output.overwrites =
          static_cast<std::int8_t>(input == inputs.end() ? -1 : input - inputs.begin());
    }
  }

  const Program& program_;
  const Phases& phases_;
  int axis_;
  Shape block_, rows_;  ///< with the axes of a row, and without
};

/// A task is a run of blocks with one outer index. It adds up its column sums in doubles.
class PhasedKernel final : public Kernel {
 public:
  PhasedKernel(const Program& program, const Routines& routines, ThreadPool& pool,
               ThreadPool& alone, const Product* product)
      : program_(program), routines_(routines), pool_(pool), alone_(alone) {
    if (product) product_.emplace(*product, program, routines.of(program.compute));
    const Phases phases(program);
    shape_ = phases.shape;
    choose_block();
    StageWriter full(program, phases, axis_, rows_);
    full_ = std::move(full.stages);
    temporaries_ = full.temporaries;
    if (line_ % rows_ != 0) {
      StageWriter rest(program, phases, axis_, line_ % rows_);
      rest_ = std::move(rest.stages);
    }
    for (auto place = program.inputs.size(); const Program::Output& output : program.outputs) {
      if (program.code[output.value].opcode == Opcode::column_sum)
        sums_.push_back({full.reduced[output.value], place});
      ++place;
    }
    work_ = 0.5 * static_cast<double>(program.extents.size() * std::ssize(program.code));
    if (product) {
      work_ += multiply_add_cost * static_cast<double>(program.extents.size() * product->k);
      for (Stage& stage : full_) {
        if (auto* tiles = std::get_if<TileProgram>(&stage.work)) tiles->streams = false;
      }
    }
    cuts_ = divide_up(count_parts(pool.threads(), shape_.outer * blocks_, work_), shape_.outer);
  }

  std::size_t workspace_bytes() const override {
    return (product_ ? product_->workspace_bytes() : 0) +
           pool_.threads() * temporaries_ * temporary_bytes() +
           shape_.outer * cuts_ * task_sums() * sizeof(double);
  }

  void run(void* const* operands, void* workspace) override {
    auto* memory = static_cast<std::byte*>(workspace);
    if (product_) {
      product_->start(operands, workspace, pool_);
      operands += BlockProduct::operands;
      memory += product_->workspace_bytes();
    }
    const std::size_t for_thread = temporaries_ * temporary_bytes();
    auto* const totals = reinterpret_cast<double*>(memory + pool_.threads() * for_thread);
    const std::int64_t tasks = shape_.outer * cuts_;
    for_each_item(
        pool_, tasks, work_ / static_cast<double>(tasks), [&](std::int64_t task, int part) {
          double* const own = totals + task * task_sums();
          std::fill_n(own, task_sums(), 0.0);
          const std::int64_t first = task / cuts_ * blocks_, cut = task % cuts_;
          for (auto block = blocks_ * cut / cuts_; block < blocks_ * (cut + 1) / cuts_; ++block)
            run_block(first + block, operands, memory + part * for_thread, own);
        });
    for (std::size_t k = 0; k < sums_.size(); ++k) {
      auto* to = static_cast<std::byte*>(operands[sums_[k].output]);
      for (std::int64_t outer = 0; outer < shape_.outer; ++outer, to += row_bytes()) {
        double* const total = totals + outer * cuts_ * task_sums() + k * shape_.columns;
        for (std::int64_t cut = 1; cut < cuts_; ++cut) add_row(total + cut * task_sums(), total);
        convert(total, DType::f64, to, program_.compute, shape_.columns);
      }
    }
  }

 private:
  struct ColumnSum {
    int temporary;
    std::size_t output;
  };

  void choose_block() {
    // Each block's column sums cost about as much as one more row.
    std::int64_t least = shape_.column_sums > 0 ? 8 : 1, unit = TileProgram::granule;
    const auto scattered = [&](const auto& one) { return is_scattered(program_, one.strides); };
    if (shape_.columns <= 1 << 12 && (std::ranges::any_of(program_.inputs, scattered) ||
                                      std::ranges::any_of(program_.outputs, scattered)))
      least = unit;
    if (product_) least = unit = BlockProduct::row_unit;
    const std::int64_t rows = std::max<std::int64_t>(preferred_block_bytes / row_bytes(), least);
    axis_ = program_.extents.rank() - program_.row_axes - 1;
    const int outermost = program_.summed_axes > 0 ? axis_ + 1 - program_.summed_axes : 0;
    for (; axis_ > outermost && 2 * inner_rows_ * program_.extents[axis_] <= rows; --axis_)
      inner_rows_ *= program_.extents[axis_];
    line_ = axis_ < 0 ? 1 : program_.extents[axis_];
    rows_ = std::min(line_, rows / inner_rows_);
    if (rows_ > unit && rows_ < line_) rows_ -= rows_ % unit;
    blocks_ = shape_.length / (line_ * inner_rows_) * divide_up(line_, rows_);
  }

  std::size_t row_bytes() const { return shape_.columns * size_of(program_.compute); }
  void add_row(const auto* from, double* totals) const {
    for (std::int64_t column = 0; column < shape_.columns; ++column) totals[column] += from[column];
  }
  /// With an odd number of cache lines, so that temporaries do not compete for the same sets.
  std::size_t temporary_bytes() const {
    return round_up(rows_ * inner_rows_ * row_bytes(), 128) + 64;
  }
  std::int64_t task_sums() const { return round_up(std::ssize(sums_) * shape_.columns, 8); }

  void run_block(std::int64_t block, void* const* operands, std::byte* memory, double* totals) {
    const std::int64_t in_line = divide_up(line_, rows_), start = block % in_line * rows_;
    Strides index{};
    if (product_) product_->run(start, rows_, alone_);
    if (axis_ >= 0) index[axis_] = start;
    for (std::int64_t axis = axis_ - 1, rest = block / in_line; axis >= 0; --axis) {
      index[axis] = rest % program_.extents[static_cast<int>(axis)];
      rest /= program_.extents[static_cast<int>(axis)];
    }
    const auto moved = [&](int place, const auto& operand) {
      const std::int64_t offset =
          std::inner_product(index.begin(), index.end(), operand.strides.begin(), std::int64_t{0});
      return static_cast<std::byte*>(operands[place]) + offset * size_of(operand.dtype);
    };
    const auto address = [&](int place) -> void* {
      const auto inputs = static_cast<int>(program_.inputs.size());
      if (place < inputs) return moved(place, program_.inputs[place]);
      if (place < int{Program::max_operands}) return moved(place, program_.outputs[place - inputs]);
      return memory + (place - Program::max_operands) * temporary_bytes();
    };
    const TypedRoutines& routines = routines_.of(program_.compute);
    for (const Stage& stage : start + rows_ <= line_ ? full_ : rest_) {
      std::array<void*, Program::max_operands> own{};
      std::ranges::transform(stage.places, own.begin(), address);
      const auto run_one = [&]<class Work>(const Work& work) {
        std::get<Routine<Work>>(routines.by_primitive).run(work, {own.data(), nullptr, alone_});
      };
      std::visit(run_one, stage.work);
    }
    for (const ColumnSum& sum : sums_) {
      const void* from = address(sum.temporary);
      program_.compute == DType::f32 ? add_row(static_cast<const float*>(from), totals)
                                     : add_row(static_cast<const double*>(from), totals);
      totals += shape_.columns;
    }
  }

  Program program_;
  const Routines& routines_;
  ThreadPool &pool_, &alone_;
  std::optional<BlockProduct> product_;
  RowShape shape_;
  int axis_ = 0;                        ///< that blocks cut
  std::int64_t line_ = 1, rows_ = 1;    ///< along that axis: in all, and in a full block
  std::int64_t inner_rows_ = 1;         ///< for each point along it
  std::int64_t blocks_ = 1, cuts_ = 1;  ///< for each outer index
  double work_ = 0;
  std::size_t temporaries_ = 0;
  List<Stage> full_, rest_;
  List<ColumnSum> sums_;
};

}  // namespace

bool gains_from_phases(const RowShape& shape, int threads) {
  // Smaller values stay in the cache anyway, and a block of larger rows would not.
  const bool fits = shape.column_sums > 0 ? shape.columns <= 1 << 14 && shape.length >= 8 &&
                                                shape.length * shape.columns >= 1 << 11
                                          : shape.columns <= 1 << 17 && shape.rows() >= threads;
  return fits && !shape.numbers_rows && shape.rows() * shape.columns >= 1 << 16;
}

std::unique_ptr<Kernel> make_cpu_phases(const Program& program, const Routines& routines,
                                        ThreadPool& pool, ThreadPool& alone,
                                        const Product* product) {
  return std::make_unique<PhasedKernel>(program, routines, pool, alone, product);
}

}  // namespace ebb::detail
