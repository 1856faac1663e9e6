// Custom ops as nodes. A gradient rule is written for one call, but the planner differentiates
// batches. So the rule is traced, as a cell's body is, and its steps are applied to the batch.
#include <algorithm>

#include "framework/graph/recorder.h"
#include "framework/graph/tracer.h"
#include "nodes/custom/custom_definition.h"
#include "nodes/rules/composing.h"

namespace ebb {
namespace detail {
namespace {

/// A custom op for one list of operand types.
struct CustomInstance : Op {
  enum class State : std::uint8_t { untraced, tracing, ready };

  std::shared_ptr<const CustomDefinition> definition;
  Type result;
  State state = State::untraced;
  /// Its arguments are the node's operands, y and dy. It has an output for each of `receivers`.
  Trace rule;
  std::vector<std::size_t> receivers;
};

const CustomInstance& custom_instance(const Op& op) {
  return static_cast<const CustomInstance&>(op);
}

void infer_custom(Inference& node) {
  const Type& result = custom_instance(node.op).result;
  const std::int64_t calls = node.attributes.as<CustomBatch>().calls;
  node.give(calls > 0 ? with_rows(calls, result.shape) : result.shape, result.dtype);
}

void lower_custom(Lowering& node) { custom_instance(node.op()).definition->lower(node); }

void batch_custom(Batching& node) {
  CustomBatch batch{node.rows()};
  std::vector<Expr> operands;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    const bool has_rows = node.is_batched(i) || (i == 0 && node.op().has(Op::hides_first_operand));
    operands.push_back(has_rows ? node.batched(i) : node.x(i));
    if (has_rows) batch.batched |= operand_bit(i);
  }
  const Expr y = record_list(node.op(), operands, Attributes::of(batch));
  Tape::of(handle_of(y), node.op().name, {})[handle_of(y).index].value = &node.routes();
  node.give(y);
}

void differentiate_custom(Backward& node) {
  const CustomInstance& op = custom_instance(node.op());
  if (!op.definition->gradient || op.state != CustomInstance::State::ready) {
    fail_at(node.where(),
            "{}: it has no gradient rule, so it cannot be differentiated; give it one, or detach "
            "its operands",
            op.name);
  }
  const auto batch = node.attributes().as<CustomBatch>();
  const auto calls = static_cast<std::uint32_t>(batch.calls);
  auto* routes = calls > 0 ? static_cast<Routes*>(node.payload()) : nullptr;
  List<BatchValue> values;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    values.push_back({handle_of(node.x(i)).index, batch.has_rows(i)});
  }
  for (const Expr& each : {node.y(), node.dy()})
    values.push_back({handle_of(each).index, calls > 0});
  record_steps(op.rule, node.tape(), routes, std::max(calls, 1U), values);
  for (std::size_t k = 0; k < op.receivers.size(); ++k) {
    const std::size_t i = op.receivers[k];
    if (!node.wants(i)) continue;
    const BatchValue& value = values[op.rule.outputs[k]];
    const Expr gradient = node.tape().expr(
        calls > 0 && !value.batched ? routes->repeat(value.node, calls) : value.node);
    node.give(i, calls > 0 && !batch.has_rows(i) ? sum(gradient, 0) : gradient);
  }
}

/// Calls the user's rule, and checks what it gives.
std::vector<Expr> apply_user_rule(CustomInstance& op, Tracer& tracer, Location where) {
  const std::size_t first = op.definition->value ? 1 : 0, end = op.rule.argument_types.size() - 2;
  std::vector<Expr> x, kept;
  for (std::size_t i = first; i < end; ++i) x.push_back(tracer.argument(i));
  const Expr dy = tracer.argument(end + 1);
  std::vector<Expr> gradients;
  try {
    gradients = op.definition->gradient(x, tracer.argument(end), dy);
  } catch (const Error& error) {
    fail_at(where, "{}: in its gradient rule: {}", op.name, error.what());
  }
  if (gradients.size() != x.size()) {
    fail_at(where,
            "{}: its gradient rule gives {} expressions for {} operands; give an empty Expr for an "
            "operand that has no gradient",
            op.name, gradients.size(), x.size());
  }
  for (std::size_t i = 0; i < x.size(); ++i) {
    Expr& gradient = gradients[i];
    if (!handle_of(gradient).anchor || !is_floating(x[i].dtype())) continue;
    if (op.definition->broadcasts && gradient.shape() == op.result.shape) {
      gradient = sum_to(gradient, x[i].shape());
    }
    if (gradient.shape() != x[i].shape() || gradient.dtype() != x[i].dtype() ||
        gradient.device() != x[i].device()) {
      fail_at(where,
              "{}: the gradient of operand {} is {} {} on {}, but the operand is {} {} on {}",
              op.name, i, gradient.dtype(), gradient.shape(), gradient.device().name(),
              x[i].dtype(), x[i].shape(), x[i].device().name());
    }
    op.receivers.push_back(first + i);
    kept.push_back(gradient);
  }
  if (kept.empty()) kept.push_back(dy);  // A trace needs an output.
  return kept;
}

/// Traces the user's rule into `op.rule`. The op can batch and loop only as far as that can.
void trace_user_rule(CustomInstance& op, Tape& tape, std::span<const Expr> operands,
                     Location where) {
  op.rule = {};
  op.receivers.clear();
  for (const Expr& x : operands) op.rule.argument_types.push_back(tape[handle_of(x).index].type);
  op.rule.argument_types.insert(op.rule.argument_types.end(), 2, tape.catalog().intern(op.result));
  op.state = CustomInstance::State::tracing;
  try {
    Tracer tracer(*tape.recorder(), op.rule, where);
    tracer.finish(apply_user_rule(op, tracer, where));
    if (!op.rule.hidden.empty()) {
      fail_at(
          where,
          "{}: its gradient rule cannot use parameters or random numbers; pass them as operands",
          op.name);
    }
  } catch (...) {
    op.state = CustomInstance::State::untraced;
    throw;
  }
  op.no_gradient = operand_bit(operands.size()) - 1;
  for (const std::size_t i : op.receivers) op.no_gradient &= ~operand_bit(i);
  op.shared_operands = op.rule.shared_operands;
  op.traits |= op.rule.traits & Op::cannot_loop;
  const bool shares_result = (op.shared_operands >> operands.size()) != 0;
  if (shares_result || op.rule.has(Op::cannot_batch)) op.batch = nullptr;
}

std::shared_ptr<Op> make_custom_instance(const std::shared_ptr<const CustomDefinition>& definition,
                                         const Tape& tape, std::span<const Expr> operands) {
  auto op = std::make_shared<CustomInstance>();
  static_cast<Op&>(*op) = {definition->name.c_str(), infer_custom, differentiate_custom,
                           lower_custom, batch_custom};
  op->traits |= Op::is_opaque;
  if (!definition->can_loop) op->traits |= Op::cannot_loop;
  if (definition->surrogate) op->traits |= Op::surrogate;
  if (definition->value) op->traits |= Op::hides_first_operand;
  op->definition = definition;
  Inference node{*op, tape.catalog(), {}, {}, {}};
  for (const Expr& x : operands) node.inputs.push_back(tape.type(handle_of(x).index));
  definition->infer(node);
  op->result = node.outputs[0];
  if (!is_floating(op->result.dtype)) fail("its result must be floating, not {}", op->result.dtype);
  tape.catalog().intern(op->result);
  return op;
}

const CustomInstance& find_custom_instance(
    const std::shared_ptr<const CustomDefinition>& definition, Tape& tape,
    std::span<const Expr> operands, Location where) {
  // Never recorded: its signatures only number the pairs of a definition and operand types.
  static constexpr Op key_op{.name = "custom", .infer = Catalog::infer_key};
  const std::int64_t address = reinterpret_cast<std::intptr_t>(definition.get());
  CustomInstance* op = nullptr;
  try {
    Catalog& catalog = tape.catalog();
    const SignatureId key =
        catalog.intern(key_op, Attributes::of(address), operands.size(),
                       [&](std::size_t i) { return tape[handle_of(operands[i]).index].type; });
    Op* made = catalog.made_op(key);
    if (!made)
      made = &catalog.add_made_op(key, make_custom_instance(definition, tape, operands), 8192);
    op = static_cast<CustomInstance*>(made);
  } catch (const Error& error) {
    fail_at(where, "{}: {}", definition->name, error.what());
  }
  if (op->state == CustomInstance::State::tracing) {
    // The op appears in its own gradient rule, which may yet turn out unable to batch or loop.
    op->batch = nullptr;
    op->traits |= Op::cannot_loop;
  } else if (op->state == CustomInstance::State::untraced) {
    if (definition->gradient) trace_user_rule(*op, tape, operands, where);
    op->state = CustomInstance::State::ready;
  }
  return *op;
}

}  // namespace

bool is_custom(const Op& op) { return op.lower == lower_custom; }

}  // namespace detail

using namespace detail;

CustomOp::CustomOp(CustomDefinition definition)
    : definition_(std::make_shared<const CustomDefinition>(std::move(definition))) {
  if (definition_->name.empty()) fail("a custom op needs a name, for errors and reports");
  if (definition_->operands < 1 || definition_->operands > 32) {
    fail("{}: an op has from 1 to 32 operands, not {}", definition_->name, definition_->operands);
  }
}

Expr CustomOp::operator()(Operand x) const {
  return (*this)(Operands({x}, x.where.file, x.where.line));
}
Expr CustomOp::operator()(Operand a, Operand b) const {
  return (*this)(Operands({a, b}, a.where.file, a.where.line));
}
Expr CustomOp::operator()(Operand a, Operand b, Operand c) const {
  return (*this)(Operands({a, b, c}, a.where.file, a.where.line));
}

Expr CustomOp::operator()(Operands x) const {
  const char* name = definition_->name.c_str();
  if (std::ssize(x.values) != definition_->operands) {
    fail_at(x.where, "{}: takes {} operands, not {}", name, definition_->operands, x.values.size());
  }
  Tape& tape = Tape::of(handle_of(x.values[0]), name, x.where);
  for (const Expr& each : x.values) tape.id_of(handle_of(each), name, x.where);
  std::vector<Expr> composed;
  const auto compose = [&](std::vector<Expr> operands) {
    operands.insert(operands.begin(), definition_->value(operands));
    tape.id_of(handle_of(operands[0]), name, x.where);
    composed = std::move(operands);
  };
  std::vector<Expr> strays;
  if (definition_->value) {
    const NodeId first = tape.size();
    compose({x.values.begin(), x.values.end()});
    strays = stray_uses(tape, first, handle_of(composed[0]).index, x.values);
  }
  const CustomInstance& op = find_custom_instance(
      definition_, tape, definition_->value ? std::span<const Expr>(composed) : x.values, x.where);

  // Operands that get no gradient are detached in the value too, so a gradient check holds them
  // still.
  std::vector<Expr> detached;
  for (std::size_t i = 1; i < composed.size(); ++i) {
    if (!(op.no_gradient & operand_bit(i)) || !is_floating(composed[i].dtype())) continue;
    if (detached.empty()) detached.assign(x.values.begin(), x.values.end());
    detached[i - 1] = detach({composed[i], x.where});
  }
  if (!detached.empty()) compose(std::move(detached));

  if (definition_->value) x.values = composed;
  for (const Trace::IndexUse& use : op.rule.index_uses) {
    tape.recorder()->check_indices(handle_of(x.values[use.argument]).index, use.limit, name,
                                   x.where);
  }
  Expr result = record_list(op, x, Attributes::of(CustomBatch{}));
  for (const Expr& stray : strays) result = refusing_gradient({result, x.where}, stray);
  return result;
}

CustomOp composed_op(ComposedDefinition definition) {
  if (!definition.value)
    fail("composed_op: \"{}\" needs a function for its value", definition.name);
  return PrivateAccess::make<CustomOp>(
      CustomDefinition{.name = std::move(definition.name),
                       .operands = definition.operands,
                       .gradient = std::move(definition.gradient),
                       .value = std::move(definition.value),
                       .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
                       .lower = [](Lowering& node) { node.give(node.input(0)); },
                       .surrogate = definition.surrogate});
}

}  // namespace ebb
