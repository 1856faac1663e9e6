// A list of steps on buffers that have no addresses yet: what the planner's passes work on.
#pragma once

#include <ebb/device.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "devices/primitives/loop.h"
#include "framework/ir/op.h"
#include "framework/ir/scalar.h"
#include "framework/ir/view.h"

namespace ebb::detail {

/// A buffer. Each element is written once, before any step reads it. Only gradients of parameters
/// are written again, and only steps that write them read them.
struct Storage {
  enum class Kind : std::uint8_t {
    temporary,  ///< dead once the plan has run
    result,     ///< stays in the values pool
    external,   ///< given with each run; the first buffers are the bindings, in order
    table,      ///< the addresses of LoweredGraph::rows, from `first` on
  };
  Kind kind = Kind::temporary;
  DeviceId device = 0;
  std::uint32_t first = 0;
  std::size_t bytes = 0;
  /// For a table: the buffers that it points into, externals aside, in LoweredGraph::targets.
  std::uint32_t first_target = 0, targets = 0;
  bool is_parameter = false;
  /// For a result that only appends to another buffer: that one, whose memory it shares.
  BufferId host = View::no_buffer;
};

/// Where one row of an index table points. With View::no_buffer, it holds the offset as a number.
struct Row {
  BufferId buffer = 0;
  std::size_t byte_offset = 0;
};

/// All that the lowering of a route decides by, besides its sources.
struct RouteForm {
  enum class Method : std::uint8_t {
    zeros,
    view,    ///< of rows that are `count` apart, from that of the first link on
    values,  ///< the sum of the links, which are few
    tables,  ///< the sum of `count` tables
    terms,   ///< a table of `count` terms, which are then added to their rows
  };
  Method method = Method::zeros;
  std::uint32_t rows = 0, count = 0;
  bool has_gaps = false;            ///< some rows of the tables may have no link
  bool follows_first_link = false;  ///< in its layout
};

/// How to fill the tables of a route, or of numbers.
struct TableRecipe {
  struct Source {
    BufferId buffer = View::no_buffer;
    std::size_t first = 0, pitch = 0;  ///< bytes
  };
  std::uint32_t node = 0;
  std::size_t first = 0;  ///< among the rows
  RouteForm form = {};
  BufferId first_table = 0, zeros = 0;
  std::size_t row_bytes = 0;
  List<Source> sources = {}, back_sources = {};  ///< as the route's nodes, and its feedback's
  Map<std::uint32_t, Row> copies = {};           ///< of the bindings that have another layout
};

struct StepOperand {
  View view;
  std::uint8_t value = 0;  ///< for a program's output, the instruction that it stores
};

struct Step {
  enum class Kind : std::uint8_t {
    program,   ///< scalar instructions for each element; all operands have one shape
    call,      ///< any other primitive
    transfer,  ///< a dense copy from another device
    custom,    ///< a user's kernel; `primitive` is its place in LoweredGraph::kernel_makers
  };
  Kind kind = Kind::program;
  DeviceId device = 0;
  DType compute = DType::f32;
  std::uint8_t row_axes = 0, summed_axes = 0;  ///< as a Program's, once fusion has added reductions
  std::uint32_t first_operand = 0, inputs = 0, outputs = 0;
  std::uint32_t first_instruction = 0, instructions = 0;
  std::uint32_t primitive = 0;
  std::uint32_t loop = 0;   ///< counting from 1; a loop's steps follow each other
  std::uint32_t chain = 0;  ///< the same for a chain
  std::uint32_t node = 0;   ///< of the batched graph; for a fused program, the last of them
};

class Backend;
class Kernel;
using KernelMaker = std::function<std::unique_ptr<Kernel>(Backend&)>;

struct LoweredLoop {
  List<Loop::Level> levels;
  /// The tables through which a level reads earlier ones, and the buffers that they point into.
  List<BufferId> tables, sources;
  std::uint32_t feedback = 0;  ///< its number
};

/// The steps that use a buffer, by their positions.
struct Lifetime {
  std::uint32_t first = 0;  ///< that writes it
  std::uint32_t last = 0;   ///< that reads or writes it
  std::uint32_t writes = 0;
};

struct LoweredGraph {
  List<Storage> buffers;
  List<Step> steps;
  // What the steps and tables refer to.
  List<StepOperand> operands;
  List<ScalarInstruction> code;
  List<Primitive> primitives;
  List<Row> rows;  ///< the plan takes them over
  List<TableRecipe> recipes;
  List<KernelMaker> kernel_makers;
  List<BufferId> targets;
  List<LoweredLoop> loops;
  List<std::int64_t> chain_rows;  ///< Chain::rows of each
  /// Until then, a step outside any loop may read through a table what a later step writes.
  bool has_formed_loops = false;
  /// Empty until legalize(). From then on, each call is one that its device runs.
  std::span<const Device> legal_on;

  /// The inputs, and then the outputs.
  std::span<const StepOperand> operands_of(const Step& step) const {
    return std::span(operands).subspan(step.first_operand, step.inputs + step.outputs);
  }
  std::span<const StepOperand> inputs(const Step& step) const {
    return std::span(operands).subspan(step.first_operand, step.inputs);
  }
  std::span<const StepOperand> outputs(const Step& step) const {
    return std::span(operands).subspan(step.first_operand + step.inputs, step.outputs);
  }
  std::span<const ScalarInstruction> code_of(const Step& step) const {
    return std::span(code).subspan(step.first_instruction, step.instructions);
  }
  /// Empty unless the buffer is a table.
  std::span<const Row> rows_of(BufferId buffer) const {
    const Storage& table = buffers[buffer];
    if (table.kind != Storage::Kind::table) return {};
    return std::span(rows).subspan(table.first, table.bytes / sizeof(void*));
  }

  std::span<const BufferId> targets_of(BufferId buffer) const {
    return std::span(targets).subspan(buffers[buffer].first_target, buffers[buffer].targets);
  }
  /// `list` has the buffers that a table's rows point into, perhaps more than once.
  void set_targets(BufferId table, std::span<const BufferId> list) {
    const std::size_t first = targets.size();
    for (const BufferId target : list) {
      if (buffers[target].kind != Storage::Kind::external) targets.push_back(target);
    }
    buffers[table].first_target = static_cast<std::uint32_t>(first);
    buffers[table].targets = static_cast<std::uint32_t>(targets.size() - first);
  }

  /// Calls `visit` with each buffer that the step reads, directly or through a table.
  template <class Visit>
  void for_each_read(const Step& step, const Visit& visit) const {
    for (const StepOperand& input : inputs(step)) {
      visit(input.view.buffer);
      for (const BufferId target : targets_of(input.view.buffer)) visit(target);
    }
  }
  /// Calls `visit` with the steps of each launch: one step, or all those of a loop or a chain.
  template <class Visit>
  void for_each_launch(const Visit& visit) const {
    for (auto first = steps.begin(), end = first; first != steps.end(); first = end) {
      ++end;
      while (first->loop + first->chain != 0 && end != steps.end() && end->loop == first->loop &&
             end->chain == first->chain)
        ++end;
      visit(std::span(first, end));
    }
  }
  /// A pass marks a step as replaced by leaving it no outputs.
  void drop_replaced_steps() {
    std::erase_if(steps, [](const Step& step) { return step.outputs == 0; });
  }
  /// For each buffer, how many operands read it, directly or through a table.
  List<std::uint32_t> count_reads() const;
  /// By buffer.
  List<Lifetime> find_lifetimes() const;
  /// Null unless the step calls one.
  const Reduction* reduction_of(const Step& step) const {
    return step.kind == Step::Kind::call ? std::get_if<Reduction>(&primitives[step.primitive])
                                         : nullptr;
  }
  /// Whether the step is a call that adds to its output.
  bool accumulates(const Step& step) const;
  /// Whether the view is all of its buffer, in one of the two layouts.
  bool is_whole(const View& view) const {
    return view.offset == 0 && layout_of(view) &&
           static_cast<std::size_t>(view.shape.size()) * size_of(view.dtype) ==
               buffers[view.buffer].bytes;
  }

  /// A program that copies or casts, on the device and in the loop of `like`. It is not in `steps`.
  Step make_copy(const Step& like, const View& from, const View& to);
  /// A copy of a step with one output, which it writes to a new buffer. It is not put in `steps`.
  Step duplicate(Step step);
  /// Has the step read `to` wherever it reads `from` directly.
  void redirect(const Step& step, BufferId from, BufferId to);
};

}  // namespace ebb::detail
