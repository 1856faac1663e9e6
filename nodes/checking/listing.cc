// Listing a tape as plain data, with its traces opened and its layers as one op each.
#include <ebb/listing.h>

#include <algorithm>

#include "framework/graph/recorder.h"
#include "framework/ir/trace.h"
#include "nodes/custom/custom_definition.h"
#include "nodes/rules/elementwise_op.h"

namespace ebb::detail {
namespace {

/// Empty unless the op is a Unary or a Binary, which their lowerings tell.
std::vector<ListedInstruction> formula_of(const Op& op) {
  static constexpr Unary unary{"", nullptr, nullptr};
  static constexpr Binary binary{"", nullptr};
  if (op.lower != unary.lower && op.lower != binary.lower) return {};
  List<ScalarInstruction> code;
  ScalarWriter writer(code);
  const Scalar a(writer, {{Opcode::load, 0}}), b(writer, {{Opcode::load, 1}});
  const Scalar y = op.lower == unary.lower ? static_cast<const Unary&>(op).value(a)
                                           : static_cast<const Binary&>(op).value(a, b);
  code.resize(y.position(writer) + 1);
  std::vector<ListedInstruction> formula;
  for (const ScalarInstruction& step : code)
    formula.push_back({traits_of(step.opcode).name, {step.a, step.b, step.c}, step.constant});
  return formula;
}

class Lister {
 public:
  using Values = std::vector<ListedValue>;

  Lister(Recorder& recorder, std::span<const Expr> arguments,
         std::span<const std::string_view> whole)
      : recorder_(recorder), tape_(recorder.tape()), arguments_(arguments), whole_(whole) {}

  Listing list(const Witness& witness, std::span<const Expr> outputs) {
    for (const Witness::Layer& layer : witness.layers) {
      list_up_to(layer.end);
      ListedOp op{ListedOp::Kind::whole, layer.name, values_of(layer.operands), layer.settings};
      op.called = layer.name;
      op.where = layer.where;
      for (const Expr& result : layer.results)
        op.results.push_back({result.shape(), result.dtype()});
      for (std::size_t k = 0; const ListedValue& value : add(std::move(op)))
        values_[id_of(layer.results[k++])] = value;
    }
    list_up_to(tape_.size());
    listing_.outputs = values_of(outputs);
    for (const auto& [value, where] : witness.reads)
      listing_.reads.emplace_back(values_[id_of(value)], where);
    return std::move(listing_);
  }

 private:
  NodeId id_of(const Expr& x) const { return tape_.id_of(handle_of(x), "the function", {}); }

  Values values_of(std::span<const Expr> exprs) const {
    Values values;
    for (const Expr& x : exprs) values.push_back(values_[id_of(x)]);
    return values;
  }

  Values add(ListedOp op) {
    Values results;
    for (std::size_t k = 0; k < op.results.size(); ++k) results.push_back({listing_.ops.size(), k});
    listing_.ops.push_back(std::move(op));
    return results;
  }

  void list_up_to(NodeId end) {
    while (values_.size() < end) {
      const auto id = static_cast<NodeId>(values_.size());
      ListedOp op{.called = tape_.called(id), .where = tape_.location(id)};
      for (const NodeId operand : tape_.operands(id)) op.operands.push_back(values_[operand]);
      const auto argument = std::ranges::find(arguments_, id, [&](auto& x) { return id_of(x); });
      if (argument != arguments_.end()) {
        op.kind = ListedOp::Kind::argument;
        op.settings = {argument - arguments_.begin()};
      } else if (tape_[id].has(Node::parameter | Node::input)) {
        op.kind = ListedOp::Kind::stored;
        op.stored = tape_.expr(id);
        if (tape_[id].has(Node::parameter)) op.parameter = recorder_.parameter_at(id);
      }
      const Values results = open(tape_.signature(id), std::move(op));
      values_.insert(values_.end(), results.begin(), results.end());
    }
  }

  /// `listed` has what the signature does not tell.
  Values open(const Signature& signature, ListedOp listed) {
    const Op& op = *signature.op;
    // A junction or a detach only passes its operands on.
    if (op.has(Op::keeps_elements) && !op.has(Op::is_view)) return listed.operands;
    if (op.has(Op::hides_first_operand)) return {listed.operands[0]};
    listed.name = op.name;
    if (op.has(Op::is_composite) && std::ranges::count(whole_, listed.name) > 0) {
      listed.kind = ListedOp::Kind::whole;
    } else if (op.is_trace()) {
      return open_trace(static_cast<const Trace&>(op), listed);
    } else if (is_custom(op)) {
      listed.kind = ListedOp::Kind::custom;
    }
    for (const TypeId id : signature.outputs) {
      const Type& type = tape_.catalog().type(id);
      listed.results.push_back({type.shape, type.dtype});
    }
    if (listed.kind == ListedOp::Kind::basic || listed.kind == ListedOp::Kind::whole) {
      for (std::size_t i = 0; i < signature.attributes.size(); ++i)
        listed.settings.push_back(signature.attributes[i]);
    }
    listed.formula = formula_of(op);
    const bool splits = listed.kind == ListedOp::Kind::basic && listed.name == "split";
    return splits ? add_slices(listed) : add(std::move(listed));
  }

  Values open_trace(const Trace& trace, const ListedOp& call) {
    Values values = call.operands;
    const auto chosen = [&](const std::vector<std::uint32_t>& numbers) {
      Values some;
      for (const std::uint32_t number : numbers) some.push_back(values[number]);
      return some;
    };
    for (const Trace::Step& step : trace.steps) {
      const Signature& signature = tape_.catalog().signature(step.signature);
      ListedOp part{.operands = chosen(step.operands), .called = call.called, .where = call.where};
      if (!trace.composite) part.called = step.part_of ? step.part_of : signature.op->name;
      if (step.where.file) part.where = step.where;
      const Values results = open(signature, std::move(part));
      values.insert(values.end(), results.begin(), results.end());
    }
    return chosen(trace.outputs);
  }

  Values add_slices(const ListedOp& split) {
    Values pieces;
    std::int64_t start = 0;
    for (const ListedType& type : split.results) {
      const std::int64_t stop = start + split.settings[1 + pieces.size()];
      pieces.push_back(add({split.kind,
                            "slice",
                            split.operands,
                            {split.settings[0], start, stop},
                            {type},
                            split.called,
                            split.where})[0]);
      start = stop;
    }
    return pieces;
  }

  Recorder& recorder_;
  Tape& tape_;
  std::span<const Expr> arguments_;
  std::span<const std::string_view> whole_;
  Values values_;  ///< by node
  Listing listing_;
};

}  // namespace

Listing list_ops(Graph& graph, std::span<const Expr> arguments,
                 const std::function<std::vector<Expr>()>& record,
                 std::span<const std::string_view> whole) {
  Recorder& recorder = recorder_of(graph);
  Witness witness;
  witness.varies.resize(recorder.tape().size());
  for (const Expr& x : arguments) witness.varies[handle_of(x).index] = true;
  const Recorder::Watch watch(recorder, &witness);
  const std::vector<Expr> outputs = record();
  return Lister(recorder, arguments, whole).list(witness, outputs);
}

bool is_being_listed(const Graph& graph) { return recorder_of(graph).witness() != nullptr; }

}  // namespace ebb::detail
