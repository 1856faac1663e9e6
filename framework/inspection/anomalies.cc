// Anomaly mode: finding the op that makes the first NaN or unintended infinity. A request's ops are
// run one by one before the real run, with cells opened up, and each result is scanned. So batching
// and fusion hide nothing, and the real run is the same as ever.
#include <bit>
#include <cmath>

#include "framework/inspection/array_summary.h"
#include "framework/inspection/probe.h"
#include "framework/ir/trace.h"
#include "framework/model/tensor_state.h"

namespace ebb::detail {
namespace {

class AnomalySearch {
 public:
  AnomalySearch(GraphState& graph, const Scope* only)
      : graph_(graph), tape_(*graph.tape), catalog_(tape_.catalog()), only_(only), probe_(graph) {}

  void forward(std::span<const NodeId> targets, bool for_gradients) {
    for (const auto& [id, runs] : find_needed(targets, for_gradients)) {
      if (runs) {
        run_node(id);
      } else if (!of_node_.contains(id)) {
        add_stored(id);
      }
    }
  }

  void backward(NodeId loss) {
    Value& last = values_[of_node_.at(loss)];
    if (last.summary.infinities > 0) reject_infinite_loss(of_node_.at(loss));
    if (last.wants_gradient) last.gradient = probe_.make(last.array.type, {1.0});
    for (auto call = calls_.rbegin(); call != calls_.rend(); ++call) run_gradient(*call);
  }

 private:
  using Array = Probe::Array;
  using ValueId = std::size_t;
  static constexpr std::size_t no_call = ~std::size_t{0};

  struct Value {
    Array array;
    ArraySummary summary;
    std::string name;  ///< of a value that was there already
    std::size_t call = no_call;
    bool wants_gradient = false, is_parameter = false;
    std::optional<Array> gradient = {};
  };
  struct Call {
    SignatureId signature;
    std::vector<ValueId> operands;
    const char* part_of;
    Location where, cell;
    ValueId first_output = 0;
    bool is_store = false;  ///< its later rows may hold what a revert has left
  };

  /// In the order of recording, with whether each is the first output of an op to run. The rest
  /// are stored values. Gradients pass through stored values too.
  std::map<NodeId, bool> find_needed(std::span<const NodeId> targets, bool for_gradients) const {
    std::map<NodeId, bool> needed, pending;
    for (const NodeId target : targets) pending[target] = for_gradients;
    while (!pending.empty()) {
      const auto [id, reached] = *pending.rbegin();
      pending.erase(id);
      const Node& node = tape_[id];
      const bool on_path = reached && node.has(Node::trainable);
      if (node.value && (!on_path || node.has(Node::parameter))) {
        needed.try_emplace(id, false);
        continue;
      }
      needed[id - node.output] = true;
      for (const NodeId operand : tape_.operands(id - node.output)) pending[operand] |= on_path;
    }
    return needed;
  }

  ArraySummary summary_of(const Array& array) const {
    const Type& type = catalog_.type(array.type);
    if (!is_floating(type.dtype)) return {};
    return summarize(catalog_.devices()[type.device], array.elements, type.dtype,
                     static_cast<std::size_t>(type.shape.size()));
  }

  std::vector<double> numbers_of(const Array& array) const {
    const Type& type = catalog_.type(array.type);
    std::vector<double> numbers(static_cast<std::size_t>(type.shape.size()));
    read_elements(catalog_.devices()[type.device], array.elements, type.dtype, numbers.data(),
                  DType::f64, numbers.size());
    return numbers;
  }

  void add_stored(NodeId id) {
    const Array array = probe_.stored(id);
    Value value{array, tape_[id].has(Node::store) ? ArraySummary{} : summary_of(array), {}};
    if (tape_[id].has(Node::parameter)) {
      const ParameterState& parameter = *graph_.bindings.of(id).parameter;
      value.name = fmt::format("the parameter \"{}\"", parameter.name);
      value.wants_gradient =
          tape_[id].has(Node::trainable) && (!only_ || contains(*only_, parameter));
      value.is_parameter = true;
    } else if (tape_[id].has(Node::input)) {
      value.name = tape_[id].has(Node::constant) ? "the number" : "the input";
      value.name += suffix(tape_.location(id));
    } else {
      value.name =
          fmt::format("the earlier result of {}{}", tape_.called(id), suffix(tape_.location(id)));
    }
    if (value.summary.nans > 0) {
      fail("anomaly: {} holds {}", value.name, finding(array, value.summary.first_nan));
    }
    of_node_[id] = values_.size();
    values_.push_back(std::move(value));
  }

  void run_node(NodeId head) {
    std::vector<ValueId> operands;
    for (const NodeId operand : tape_.operands(head)) operands.push_back(of_node_.at(operand));
    Call call{tape_[head].signature, operands, tape_.part_of(head), tape_.location(head), {}};
    call.is_store = tape_[head].has(Node::store);
    for (const ValueId output : run_opened(std::move(call))) of_node_[head++] = output;
  }

  /// Runs the op, or the steps of a cell or a composite. Gives its outputs.
  std::vector<ValueId> run_opened(Call call) {
    const Op& op = *catalog_.signature(call.signature).op;
    std::vector<ValueId> values = call.operands, outputs;
    if (!op.is_trace()) {
      for (ValueId id = run(std::move(call)); id < values_.size(); ++id) outputs.push_back(id);
      return outputs;
    }
    const auto& trace = static_cast<const Trace&>(op);
    for (const Trace::Step& step : trace.steps) {
      // A layer's trace has the line of whichever call came first.
      Call part = call.part_of ? Call{step.signature, {}, call.part_of, call.where, call.cell}
                               : Call{step.signature, {}, step.part_of, step.where, call.where};
      for (const std::uint32_t operand : step.operands) part.operands.push_back(values[operand]);
      for (const ValueId id : run_opened(std::move(part))) values.push_back(id);
    }
    for (const std::uint32_t output : trace.outputs) outputs.push_back(values[output]);
    return outputs;
  }

  Probe::Arrays arrays_of(const Call& call) const {
    Probe::Arrays arrays;
    for (const ValueId operand : call.operands) arrays.push_back(values_[operand].array);
    return arrays;
  }

  /// Gives the first of the op's outputs, which are the last values.
  ValueId run(Call call) {
    call.first_output = values_.size();
    const bool passes_gradient =
        catalog_.signature(call.signature).differentiable &&
        std::ranges::any_of(call.operands, [&](ValueId id) { return values_[id].wants_gradient; });
    for (const Array& result : probe_.apply(call.signature, arrays_of(call))) {
      const bool wants = passes_gradient && is_floating(catalog_.type(result.type).dtype);
      values_.push_back(
          {result, call.is_store ? ArraySummary{} : summary_of(result), {}, calls_.size(), wants});
      const Value& value = values_.back();
      const std::int64_t position =
          value.summary.nans > 0 ? value.summary.first_nan : first_new_infinity(call);
      if (position >= 0) {
        fail("anomaly: {} makes {}{}", name_of(call), finding(result, position),
             describe_operands(call, result, position));
      }
    }
    return calls_.emplace_back(std::move(call)).first_output;
  }

  /// The log of truth values is a way to write a mask, and attention's own.
  bool makes_mask(const Call& call) const {
    const auto op_of = [&](const Call& each) -> std::string_view {
      return catalog_.signature(each.signature).op->name;
    };
    if (op_of(call) != "log" || values_[call.operands[0]].call == no_call) return false;
    const Call& source = calls_[values_[call.operands[0]].call];
    const std::string_view op = op_of(source);
    if (op != "cast") return op == "less" || op == "less_equal" || op == "equal";
    return catalog_.type(values_[source.operands[0]].array.type).dtype == DType::boolean;
  }

  /// In the latest value, or -1. An infinity is passed on, and not made, if it goes away once
  /// those of the operands do. One among the op's settings was written by the user too.
  std::int64_t first_new_infinity(const Call& call) {
    const Value& value = values_.back();
    if (value.summary.infinities == 0 || makes_mask(call)) return -1;
    const Attributes settings = catalog_.signature(call.signature).attributes;
    for (std::size_t i = 0; i < settings.size(); ++i) {
      if (std::isinf(std::bit_cast<double>(settings[i]))) return -1;
    }
    Probe::Arrays operands = arrays_of(call);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (values_[call.operands[i]].summary.infinities == 0) continue;
      std::vector<double> numbers = numbers_of(operands[i]);
      // No common function has a pole at this number.
      for (double& number : numbers) number = std::isinf(number) ? 0.625 : number;
      operands[i] = probe_.make(operands[i].type, numbers);
    }
    const std::size_t output = values_.size() - 1 - call.first_output;
    const std::vector<double> with = numbers_of(value.array),
                              without = numbers_of(probe_.apply(call.signature, operands)[output]);
    for (std::size_t i = 0; i < with.size(); ++i) {
      if (std::isinf(with[i]) && std::isinf(without[i])) return static_cast<std::int64_t>(i);
    }
    return -1;
  }

  /// It only copies its gradient into a table, which would be costly to scan for each use.
  bool is_lookup(const Call& call) const {
    return values_[call.operands[0]].is_parameter &&
           catalog_.signature(call.signature).op->name == std::string_view("embedding");
  }

  void run_gradient(const Call& call) {
    std::vector<std::optional<Array>> arriving(catalog_.signature(call.signature).outputs.size());
    bool reached = false;
    for (std::size_t k = 0; k < arriving.size(); ++k) {
      arriving[k] = std::exchange(values_[call.first_output + k].gradient, {});
      reached |= arriving[k].has_value();
    }
    std::vector<bool> wanted;
    for (const ValueId id : call.operands) wanted.push_back(values_[id].wants_gradient);
    if (!reached || is_lookup(call)) return;
    const auto terms = probe_.gradients(call.signature, arrays_of(call), wanted, arriving);
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const std::optional<Array>& term = terms[i];
      if (!term) continue;
      std::optional<Array>& sum = values_[call.operands[i]].gradient;
      const Array total = sum ? probe_.add(*sum, *term) : *term;
      sum = total;
      const ArraySummary summary = summary_of(total);
      if (summary.nans + summary.infinities == 0) continue;
      const std::int64_t position = summary.nans > 0 ? summary.first_nan : summary.first_infinity;
      std::string details = describe_operands(call, total, position);
      for (const std::optional<Array>& dy : arriving) {
        if (dy) details += "\n  the result's gradient: " + describe(*dy, total, position);
      }
      fail("anomaly: the gradient of {} gives operand {} {}{}", name_of(call),
           i - first_shown(call), finding(total, position), details);
    }
  }

  /// A given infinity may pass through any op, but a loss that it reaches was not masked.
  [[noreturn]] void reject_infinite_loss(ValueId id) const {
    std::vector<std::string> path;
    while (values_[id].call != no_call) {
      const Call& call = calls_[values_[id].call];
      if (path.empty() || path.back() != name_of(call)) path.push_back(name_of(call));
      const auto source = std::ranges::find_if(
          call.operands, [&](ValueId operand) { return values_[operand].summary.infinities > 0; });
      if (source == call.operands.end()) break;
      id = *source;
    }
    if (values_[id].call == no_call) path.push_back(values_[id].name);
    constexpr std::size_t most = 8;
    if (path.size() > most) {
      path.erase(path.begin() + most / 2, path.end() - most / 2);
      path.insert(path.begin() + most / 2, "...");
    }
    std::string text;
    for (auto step = path.rbegin(); step != path.rend(); ++step) text += "\n  " + *step;
    fail("anomaly: the loss is infinite, as an infinity that was given reaches it by this path:{}",
         text);
  }

  std::size_t first_shown(const Call& call) const {
    return catalog_.signature(call.signature).op->has(Op::hides_first_operand) ? 1 : 0;
  }

  std::string name_of(const Call& call) const {
    const std::string op = catalog_.signature(call.signature).op->name;
    std::string name = call.part_of && call.part_of != op ? op + " within " + call.part_of : op;
    name += suffix(call.where);
    return call.cell.file ? name + " in the cell" + suffix(call.cell) : name;
  }

  double element(const Array& array, std::int64_t position) const {
    return numbers_of(array)[static_cast<std::size_t>(position)];
  }

  /// "NaN at [0, 2] of f32 [2, 3]".
  std::string finding(const Array& array, std::int64_t position) const {
    const Type& type = catalog_.type(array.type);
    const double number = element(array, position);
    const char* what = std::isnan(number) ? "NaN" : number < 0 ? "-inf" : "inf";
    if (type.shape.rank() == 0) return what;
    Shape index = type.shape;
    for (int axis = index.rank(); axis-- > 0; position /= type.shape[axis]) {
      index[axis] = position % type.shape[axis];
    }
    return fmt::format("{} at {} of {} {}", what, index, type.dtype, type.shape);
  }

  /// With the element at `position`, if the array has the shape of `culprit`.
  std::string describe(const Array& array, const Array& culprit, std::int64_t position) const {
    const Type& type = catalog_.type(array.type);
    std::string text = fmt::format("{} {}", type.dtype, type.shape);
    if (type.shape.size() == 1) return text + fmt::format(", {:.6g}", element(array, 0));
    const ArraySummary summary = summary_of(array);
    if (summary.finite > 0)
      text += fmt::format(", from {:.6g} to {:.6g}", summary.least, summary.greatest);
    if (summary.infinities > 0) text += fmt::format(", {} infinite", summary.infinities);
    if (type.shape == catalog_.type(culprit.type).shape) {
      text += fmt::format(", {:.6g} at that place", element(array, position));
    }
    return text;
  }

  std::string describe_operands(const Call& call, const Array& culprit,
                                std::int64_t position) const {
    constexpr std::size_t most = 6;
    std::string text;
    const std::span<const ValueId> shown = std::span(call.operands).subspan(first_shown(call));
    for (std::size_t i = 0; i < std::min(shown.size(), most); ++i) {
      const Value& value = values_[shown[i]];
      text +=
          fmt::format("\n  operand {}, {}: {}", i,
                      value.call == no_call ? value.name : "from " + name_of(calls_[value.call]),
                      describe(value.array, culprit, position));
    }
    return text;
  }

  GraphState& graph_;
  const Tape& tape_;
  const Catalog& catalog_;
  const Scope* only_;
  Probe probe_;
  std::vector<Value> values_;
  std::vector<Call> calls_;
  std::map<NodeId, ValueId> of_node_;
};

/// Throws an Error that describes the first anomaly, and changes nothing in the graph.
void find_anomaly(const Tape& tape, std::span<const NodeId> targets, bool is_backward,
                  const Scope* only) {
  AnomalySearch search(tape.recorder()->graph(), only);
  search.forward(targets, is_backward);
  if (is_backward) search.backward(targets[0]);
}

}  // namespace
}  // namespace ebb::detail

void ebb::Graph::set_anomaly_mode(bool on) {
  state().runner.inspector = on ? detail::find_anomaly : nullptr;
}
