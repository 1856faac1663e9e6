// The cost model. Bytes follow from a step's operands, whatever its primitive; a primitive with no
// rule here is named for its op and has no count of flops.
#include "framework/planner/launch_notes.h"

#include <set>

#include "framework/batching/batched_graph.h"
#include "framework/passes/print.h"

namespace ebb::detail {
namespace {

double elements_in(const View& view) { return static_cast<double>(view.shape.size()); }

double bytes_touched(const View& view) { return static_cast<double>(distinct_bytes(view)); }

/// Sets the flops of a call.
struct CallCost {
  Work& work;
  std::span<const StepOperand> inputs;
  const View& output;

  void operator()(const Product& product) const {
    work.flops = 2 * static_cast<double>(product.batch * product.m * product.n) *
                 static_cast<double>(product.k);
    work.shapes = fmt::format("{}[{}, {}] x [{}, {}]",
                              product.batch > 1 ? fmt::format("{} of ", product.batch) : "",
                              product.m, product.k, product.k, product.n);
  }
  void operator()(const CodedProduct& product) const {
    (*this)(Product{
        .m = product.m, .n = product.n, .k = product.row.columns, .a = {}, .b = {}, .c = {}});
  }
  void operator()(const ByteProduct& product) const {
    (*this)(Product{.m = product.m, .n = product.n, .k = product.k, .a = {}, .b = {}, .c = {}});
  }
  void operator()(const Convolution& convolution) const {
    work.flops = 2 * static_cast<double>(convolution.batch * convolution.filters);
    const std::int64_t depth = convolution.channels / convolution.groups;
    work.flops *= static_cast<double>(depth);
    for (const WindowAxis& axis : convolution.axes) {
      work.flops *= static_cast<double>(axis.output * axis.size);
    }
  }
  void operator()(const Pooling& pooling) const {
    work.flops = static_cast<double>(pooling.batch * pooling.channels);
    for (const WindowAxis& axis : pooling.axes) {
      work.flops *= static_cast<double>(axis.output * axis.size);
    }
  }
  void operator()(const Reduction& /*reduction*/) const {
    work.flops = elements_in(inputs[0].view);
  }
  void operator()(const Softmax& /*softmax*/) const {
    work.flops = 5 * elements_in(output);  // maximum, difference, exp, sum and quotient
  }
  /// Only the chosen rows of the table count, unless all of it is set.
  void operator()(const Indexing& indexing) const {
    const bool gathers = indexing.kind == Indexing::Kind::gather;
    const View &picked = gathers ? output : inputs[0].view,
               &whole = gathers ? inputs[0].view : output;
    work.flops = gathers ? 0 : elements_in(picked);
    if (gathers || indexing.accumulate) work.bytes += bytes_touched(picked) - bytes_touched(whole);
  }
  void operator()(const auto& /*other*/) const { work.kernel = work.op; }
};

class Annotator {
 public:
  Annotator(const BatchedGraph& batched_graph, const LoweredGraph& lowered,
            const std::map<BufferId, std::string>& parameters)
      : batched_graph_(batched_graph),
        lowered_(lowered),
        parameters_(parameters),
        writers_(lowered.buffers.size()) {}

  std::vector<LaunchNote> run() {
    std::vector<LaunchNote> notes;
    lowered_.for_each_launch([&](std::span<const Step> steps) {
      notes.push_back({steps[0].loop != 0 ? describe_loop(steps) : describe(steps),
                       connect(steps, notes.size())});
    });
    return notes;
  }

 private:
  Work describe(const Step& step) const {
    Work work = origin_of(batched_graph_, step.node);
    work.kernel = kernel_name(lowered_, step);
    const std::span<const StepOperand> inputs = lowered_.inputs(step);
    const View& output = lowered_.outputs(step)[0].view;
    for (const std::span<const StepOperand> operands : {lowered_.outputs(step), inputs}) {
      for (const StepOperand& operand : operands) {
        work.bytes += bytes_touched(operand.view);
        const auto parameter = parameters_.find(operand.view.buffer);
        if (work.parameter.empty() && parameter != parameters_.end()) {
          work.parameter = parameter->second;
        }
      }
    }
    work.shapes = to_string(output.shape);
    if (step.kind == Step::Kind::program) {
      const auto operations = std::ranges::count_if(
          lowered_.code_of(step), [](const Instruction& each) { return arity(each.opcode) > 0; });
      work.kernel = operations == 0 ? "copy" : fmt::format("program of {}", operations);
      work.flops = static_cast<double>(operations) * elements_in(output);
    } else if (step.kind == Step::Kind::call) {
      if (!inputs.empty()) work.shapes = to_string(inputs[0].view.shape) + " to " + work.shapes;
      std::visit(CallCost{work, inputs, output}, lowered_.primitives[step.primitive]);
    }
    return work;
  }

  /// Several steps take their op and line from the one with most arithmetic.
  Work describe(std::span<const Step> steps) const {
    Work all = describe(steps[0]);
    double bytes = all.bytes, flops = all.flops;
    for (const Step& step : steps.subspan(1)) {
      const Work statement = describe(step);
      bytes += statement.bytes;
      flops += statement.flops;
      if (statement.flops > all.flops) all = statement;
    }
    if (steps[0].chain != 0) all.kernel = fmt::format("chain of {}", steps.size());
    all.bytes = bytes;
    all.flops = flops;
    return all;
  }

  Work describe_loop(std::span<const Step> steps) const {
    Work loop = describe(steps);
    std::int64_t rows = 0;
    const List<Loop::Level>& levels = lowered_.loops[steps[0].loop - 1].levels;
    for (const Loop::Level& level : levels) rows += level.count;
    loop.kernel = "loop";
    loop.shapes = fmt::format("{} calls in {} levels", rows, levels.size());
    return loop;
  }

  std::vector<std::size_t> connect(std::span<const Step> steps, std::size_t launch) {
    std::set<std::size_t> after;
    for (const Step& step : steps) {
      lowered_.for_each_read(step, [&](BufferId buffer) {
        after.insert(writers_[buffer].begin(), writers_[buffer].end());
      });
    }
    for (const Step& step : steps) {
      for (const StepOperand& output : lowered_.outputs(step)) {
        // A term of a gradient waits only for the last. Any other buffer needs all its pieces.
        std::vector<std::size_t>& writers = writers_[output.view.buffer];
        if (lowered_.buffers[output.view.buffer].kind == Storage::Kind::external) writers.clear();
        writers.push_back(launch);
      }
    }
    return {after.begin(), after.end()};
  }

  const BatchedGraph& batched_graph_;
  const LoweredGraph& lowered_;
  const std::map<BufferId, std::string>& parameters_;
  std::vector<std::vector<std::size_t>> writers_;  ///< by buffer
};

}  // namespace

Work origin_of(const BatchedGraph& batched_graph, NodeId node) {
  const Tape& tape = *batched_graph.tape;
  Work work{"", tape.called(node), file_and_line(tape.location(node))};
  // Routes and the outputs of cells only bring values together.
  if (Routes::route_of(tape, node) && work.op != "route") work.op = "batching for " + work.op;
  if (work.op == "route" || work.op == "cell") work.op = "batching";
  const EntryId loss = batched_graph.entries.loss;
  work.backward = loss != Request::no_loss && node > batched_graph.places[loss].node();
  return work;
}

std::vector<LaunchNote> note_launches(const BatchedGraph& batched_graph,
                                      const LoweredGraph& lowered,
                                      const std::map<BufferId, std::string>& parameters) {
  return Annotator(batched_graph, lowered, parameters).run();
}

}  // namespace ebb::detail
