// OnnxFunction: choosing the nodes that are needed, making their parameters and recording them.
#include <ebb/logic.h>
#include <ebb/shaping.h>

#include <cmath>
#include <set>

#include "framework/files/fields.h"
#include "framework/model/model_state.h"
#include "nodes/onnx/call.h"
#include "nodes/onnx/weights.h"

namespace ebb {
namespace detail::onnx {

struct Step;

/// The needed nodes of a Body, in order.
struct Steps {
  std::vector<Step> steps;
  std::vector<int> outputs;
};

struct Step {
  Node node;
  const Operator* op;
  std::shared_ptr<const OnnxOperator> supplied = {};  ///< used in place of `op`
  std::map<std::string, Steps> branches = {};         ///< of an If
  std::vector<int> last_uses = {};                    ///< the inputs that no later step needs
};

/// All that a call needs of the file. The Source is not kept, since it holds a copy of each weight.
struct Network {
  struct Weight {
    int slot;
    Parameter parameter;
    DType dtype;  ///< in the file
    Structure structure;
    bool saturates;  ///< it is finite, but not in f16
  };
  /// A second name of a weight. Loading a file can give it values of its own.
  struct Tie {
    int slot, source;
    std::string name;
    DType dtype;
    const ImportedName* state;
  };

  Scope scope;
  std::string label;
  Dialect dialect;
  std::size_t slots, file_elements;
  std::vector<OnnxInput> inputs;
  std::vector<int> input_slots;
  Steps main = {};
  std::vector<Weight> weights = {};
  std::vector<Tie> ties = {};
  std::vector<std::pair<int, SharedArray>> constants = {};
  std::vector<std::string> frozen = {};
};

namespace {

constexpr Operator if_operator{"If", 1, "then_branch else_branch", nullptr};

const Operator* find_operator(std::string_view name) {
  for (const auto family :
       {activation_operators(), arithmetic_operators(), attention_operators(), box_operators(),
        index_operators(), norm_operators(), product_operators(), quantization_operators(),
        random_operators(), recurrent_operators(), reduction_operators(), resize_operators(),
        shape_operators(), window_operators(), std::span(&if_operator, 1)}) {
    const auto found = std::ranges::find(family, name, &Operator::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

/// What a slot is needed as. For a slot with several uses, the later enumerator wins.
enum class Use : std::uint8_t { none, operand, setting };

/// Finds the nodes that the outputs need, working back from those. On the way it gathers all that
/// Ebb lacks, so that one error can list it.
class Selection {
 public:
  Selection(const Source& source, const std::vector<OnnxOperator>& supplied)
      : source_(source),
        supplied_(by_full_name(supplied)),
        uses_(source.slots.size()),
        initializers_(source.slots.size()),
        copies_(source) {
    for (std::size_t i = 0; i < uses_.size(); ++i) initializers_[i] = source.slots[i].initializer;
    copied_ = initializers_;
    for (const Node& node : source.bodies.back().nodes) {
      if (is_copy(node)) copied_[node.outputs[0]] = copied_[node.inputs[0]];
    }
    for (const int slot : source.input_slots) need(slot, Use::operand);
  }

  Steps select(const Body& body, const std::vector<int>& outputs) {
    Steps result{{}, outputs};
    for (const int slot : outputs) need(slot, Use::operand);
    for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
      Use use = Use::none;
      for (const int slot : node->outputs) use = std::max(use, use_of(slot));
      if (use == Use::none || (&body == &source_.bodies.back() && becomes_initializer(*node)))
        continue;
      nodes_.push_back(&*node);
      result.steps.push_back(select_node(*node, use));
    }
    std::reverse(result.steps.begin(), result.steps.end());
    return result;
  }

  Use use_of(int slot) const { return slot == absent ? Use::none : uses_[slot]; }

  const SharedArray& initializer(int slot) const { return initializers_[slot]; }

  /// Whether the model has operators that may take 8-bit weights.
  bool may_be_quantized() const {
    return std::ranges::any_of(nodes_, [&](const Node* node) {
      return supplied_.contains(node->op) || is_one_of(node->op, "DequantizeLinear MatMulInteger");
    });
  }

  std::vector<Place> places() const {
    return find_places(source_, std::vector(nodes_.rbegin(), nodes_.rend()));
  }

  void require_support() const {
    const auto sentence = [](const auto& kind) {
      return fmt::format("these {} are not supported: {}", kind.first,
                         joined(kind.second, std::identity()));
    };
    if (lacking_.empty()) return;
    fail("{}{}", joined(lacking_, sentence, "; "),
         lacking_.contains("operators") ? "; OnnxOptions::operators can supply an operator" : "");
  }

 private:
  void need(int slot, Use use, bool may_be_widened = false) {
    if (slot == absent) return;
    uses_[slot] = std::max(uses_[slot], use);
    if (may_be_widened && source_.slots[slot].initializer) return;
    if (!source_.slots[slot].refused.empty()) lacking_["types"].insert(source_.slots[slot].refused);
  }

  /// Exporters store equal weights once, and give the others their names with Identity.
  bool becomes_initializer(const Node& node) {
    if (!is_copy(node) || supplied_.contains(node.op)) return false;
    const SharedArray& array = copied_[node.outputs[0]];
    if (!array || !is_floating(array->dtype())) return false;
    copies_.count(*array);
    initializers_[node.outputs[0]] = array;
    return true;
  }

  void note_lacks(const Step& step) {
    const Node& node = step.node;
    const std::int64_t opset = source_.dialect.opset;
    if (!step.op && !step.supplied) {
      lacking_["operators"].insert(shown(node.op));
      return;
    }
    if (!step.supplied && (opset < 1 || opset > newest_opset)) {
      lacking_["opsets"].insert(fmt::format("{} (only 1 to {} are)", opset, newest_opset));
    } else if (!step.supplied && node.inputs.size() > step.op->inputs) {
      lacking_["inputs"].insert(fmt::format("{} to {}", node.inputs.size(), node.op));
    }
    for (const Attribute& attribute : node.attributes) {
      if (attribute.name == "consumed_inputs") continue;  // It was only ever a hint about memory.
      if (step.supplied ? std::holds_alternative<BodyIndex>(attribute.value)
                        : !is_one_of(attribute.name, step.op->attributes)) {
        lacking_["attributes"].insert(fmt::format("{} of {}", shown(attribute.name), node.op));
      }
      if (!attribute.refused.empty()) lacking_["types"].insert(attribute.refused);
    }
  }

  Step select_node(const Node& node, Use use) {
    Step step{node, find_operator(node.op)};
    if (supplied_.contains(node.op)) step.supplied = supplied_.at(node.op);
    for (int& slot : step.node.outputs) slot = use_of(slot) == Use::none ? absent : slot;
    note_lacks(step);
    for (const Attribute& attribute : node.attributes) {
      if (const BodyIndex* index = std::get_if<BodyIndex>(&attribute.value)) {
        const Body& body = source_.bodies[*index];
        step.branches[attribute.name] = select(body, body.outputs);
      }
    }
    // Exporters build Resize's scales with these three, so only they pass on being a setting.
    if (!is_one_of(node.op, "Identity Cast Concat")) use = Use::operand;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int slot = node.inputs[i];
      if (slot != absent && use_of(slot) == Use::none) step.last_uses.push_back(slot);
      const bool is_setting = step.op && i >= step.op->first_setting;
      // DequantizeLinear gives the same whatever type holds its integers.
      need(slot, is_setting ? Use::setting : use, node.op == "DequantizeLinear");
    }
    return step;
  }

  const Source& source_;
  SuppliedOperators supplied_;
  std::vector<Use> uses_;
  std::vector<SharedArray> initializers_;
  std::vector<SharedArray> copied_;  ///< what reaches each slot through Identity nodes alone
  std::vector<const Node*> nodes_;   ///< those selected, the last first
  CopyBudget copies_;
  std::map<std::string, std::set<std::string>> lacking_;
};

std::vector<int> output_slots(const Source& source, const std::vector<std::string>& names) {
  if (names.empty()) return source.bodies.back().outputs;
  std::map<std::string_view, int> computed;
  for (const Node& node : source.bodies.back().nodes) {
    for (const int slot : node.outputs) {
      if (slot != absent) computed[source.slots[slot].name] = slot;
    }
  }
  std::vector<int> slots;
  for (const std::string& name : names) {
    if (!computed.contains(name)) fail("no node computes '{}'; OnnxFile::values lists all", name);
    slots.push_back(computed[name]);
  }
  return slots;
}

bool holds(const Scope& scope, const std::string& name) try {
  if (state_of(scope).imported.contains(scope.prefix() + name)) return true;
  scope.parameter(name);
  return true;
} catch (const Error&) {
  return false;
}

/// The initializers that become parameters or buffers. The others go to the network's constants.
std::vector<Candidate> choose_weights(Network& network, const Source& source,
                                      const Selection& selection, const OnnxOptions& options) {
  const std::vector<Place> places = selection.places();
  std::vector<Candidate> weights;
  std::set<std::string> names;
  const bool may_be_quantized = selection.may_be_quantized();
  for (int slot = 0; slot < std::ssize(source.slots); ++slot) {
    const SharedArray& array = selection.initializer(slot);
    const Use use = selection.use_of(slot);
    if (!array || use == Use::none) continue;
    Candidate each{.slot = slot, .array = array, .place = places[slot]};
    std::string name = source.slots[slot].name;
    const bool may_train = is_floating(array->dtype()) && array->size() > 0 && use != Use::setting;
    each.trained = may_train && looks_learned(source, each);
    if (may_train && options.trainable) each.trained = options.trainable(name, each.trained);
    if (may_train && !each.trained) network.frozen.push_back(name);
    // As a constant, a quantized weight would be sent to the device in every call.
    const bool is_quantized = may_be_quantized && use != Use::setting && is_byte(array->dtype()) &&
                              !Value(array).folds_to(array->shape());
    if (!is_quantized && (!may_train || (!each.trained && array->shape().rank() == 0))) {
      network.constants.emplace_back(slot, array);
      continue;
    }
    if (name.starts_with('.')) name.insert(name.begin(), '_');
    if (name.ends_with('.')) name += '_';
    while (!names.insert(name).second)
      name += fmt::format("_{}", slot);  // Branches may share names.
    if (holds(network.scope, name)) {
      fail("the scope already has '{}'; give another scope", shown(name));
    }
    each.name = name;
    weights.push_back(std::move(each));
  }
  find_ties(source, weights);
  return weights;
}

bool overflows_f16(const Array& array) {
  double largest = 0;
  for (std::size_t i = 0; i < array.size(); ++i)
    largest = std::max(largest, std::abs(array.real(i)));
  return saturated(largest, DType::f16) != largest;
}

void add_weights(Network& network, const Source& source, const std::vector<Candidate>& weights) {
  const Scope& scope = network.scope;
  for (const Candidate& each : weights) {
    const Array& array = *each.array;
    const int merged = source.slots[each.slot].parted_from;
    ImportedName& imported = state_of(scope).imported[scope.prefix() + each.name];
    if (each.tied_to) {
      imported = {.source = scope.prefix() + each.tied_to->name,
                  .tied = true,
                  .transposed = each.transposed};
      network.ties.push_back({each.slot, each.tied_to->slot, each.name, array.dtype(), &imported});
      continue;
    }
    if (merged != absent) imported.source = scope.prefix() + source.slots[merged].name;
    const bool is_real = is_floating(array.dtype());
    const auto own_type = is_real ? std::nullopt : std::optional(array.dtype());
    const Parameter parameter =
        each.trained
            ? scope.add(each.name, array.shape(), init::constant(0))
            : scope.add_buffer(each.name, array.shape(), init::constant(0), {.dtype = own_type});
    parameter.set(array.values());
    network.weights.push_back({each.slot, parameter, array.dtype(),
                               each.trained ? structure_of(source, each) : Structure(),
                               is_real && !each.trained && overflows_f16(array)});
  }
}

void record_weights(const Network& network, Recording& recording) {
  const auto recorded = [&](const Parameter& parameter, DType dtype) {
    return cast(recording.graph().parameter(parameter), recording.type_for(dtype));
  };
  for (const auto& [slot, parameter, dtype, structure, saturates] : network.weights) {
    Expr weight = recorded(parameter, dtype);
    if (saturates && is_low_precision(weight.dtype())) {
      const double largest = traits_of(weight.dtype()).highest;
      weight = clamp(weight, -largest, largest);
    }
    recording.slot(slot) = parameter.trainable() ? structure.imposed_on(weight) : weight;
  }
  for (const auto& [slot, source, name, dtype, state] : network.ties) {
    const Expr first = recording.expr(recording.slot(source));
    recording.slot(slot) = !state->tied        ? recorded(network.scope.parameter(name), dtype)
                           : state->transposed ? transpose(first)
                                               : first;
  }
}

Expr checked_input(const OnnxInput& input, const Expr& x, const Recording& recording) {
  const Shape shape = x.shape();
  const auto fits = [](std::int64_t given, std::int64_t size) { return size < 0 || given == size; };
  if (input.shape && !std::ranges::equal(shape, *input.shape, fits)) {
    fail("the input '{}' must be {}, not {}", shown(input.name), *input.shape, shape);
  }
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size >= max_axis_size; })) {
    fail("the input '{}' is {}, but an axis has less than 2^31 cells", shown(input.name), shape);
  }
  const bool widens = x.dtype() == DType::i32 && input.dtype == DType::i64;
  if (x.dtype() != input.dtype && !widens &&
      !(is_floating(x.dtype()) && is_floating(input.dtype))) {
    fail("the input '{}' must be {}, not {}", shown(input.name), input.dtype, x.dtype());
  }
  return cast(x, recording.type_for(input.dtype));
}

/// Ebb's ops end their errors with the caller's line. Here that is the importer's, which tells a
/// user nothing.
std::string_view without_place(std::string_view message) {
  const std::size_t start = message.rfind(" (");
  const bool is_place = start != std::string_view::npos && message.ends_with(')') &&
                        message.find(".cc:", start) != std::string_view::npos;
  return is_place ? message.substr(0, start) : message;
}

void record_steps(const Steps& steps, Recording& recording, Dialect dialect) {
  for (const Step& step : steps.steps) {
    try {
      Call call(recording, step.node, dialect);
      if (step.supplied) {
        record_supplied(*step.supplied, call);
      } else if (step.op == &if_operator) {
        const auto branch = step.branches.find(call.scalar(0) != 0 ? "then_branch" : "else_branch");
        if (branch == step.branches.end()) fail("a branch is missing");
        record_steps(branch->second, recording, dialect);
        for (const int slot : branch->second.outputs) call.give(recording.slot(slot));
      } else {
        step.op->record(call);
      }
      call.finish();
      for (const int slot : step.last_uses) recording.slot(slot) = Value();
      for (const int slot : step.node.inputs) recording.account_for(slot);
      for (const int slot : step.node.outputs) recording.account_for(slot);
    } catch (const Error& error) {
      fail("{} '{}': {}", step.node.op, shown(step.node.name),
           step.supplied ? error.what() : without_place(error.what()));
    }
  }
}

}  // namespace
}  // namespace detail::onnx

OnnxFunction::OnnxFunction(const Scope& scope, const OnnxFile& file, const OnnxOptions& options) {
  using namespace detail::onnx;
  const Source& source = *file.source_;
  try {
    Network network{scope,           source.label,  source.dialect,    source.slots.size(),
                    source.elements, source.inputs, source.input_slots};
    Selection selection(source, options.operators);
    network.main = selection.select(source.bodies.back(), output_slots(source, options.outputs));
    selection.require_support();
    add_weights(network, source, choose_weights(network, source, selection, options));
    network_ = std::make_shared<Network>(std::move(network));
  } catch (const Error& error) {
    detail::fail("cannot import {}: {}", source.label, error.what());
  } catch (const std::bad_alloc&) {
    throw detail::OutOfMemory("OnnxFunction");
  }
}

const std::vector<std::string>& OnnxFunction::frozen() const { return network_->frozen; }

std::vector<Expr> OnnxFunction::operator()(Graph& graph, const std::vector<Expr>& inputs) const
    try {
  using namespace detail::onnx;
  const Network& network = *network_;
  if (inputs.size() != network.inputs.size()) {
    detail::fail("the number of inputs is {}, not {}", network.inputs.size(), inputs.size());
  }
  std::optional<Device> device;
  if (!inputs.empty()) device = inputs[0].device();
  if (!network.weights.empty()) device = network.weights[0].parameter.device();
  Recording recording(graph, device, network.slots, network.file_elements);
  for (const auto& [slot, array] : network.constants) recording.slot(slot) = array;
  record_weights(network, recording);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    recording.slot(network.input_slots[i]) = checked_input(network.inputs[i], inputs[i], recording);
  }
  record_steps(network.main, recording, network.dialect);
  std::vector<Expr> outputs;
  outputs.reserve(network.main.outputs.size());
  for (const int slot : network.main.outputs)
    outputs.push_back(recording.expr(recording.slot(slot)));
  return outputs;
} catch (const Error& error) {
  detail::fail("{}: {}", network_->label, error.what());
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("OnnxFunction");
}

}  // namespace ebb
