// Attaching low-rank adapters to weights, applying them, and merging them in.
#include <ebb/activations.h>
#include <ebb/lora.h>
#include <ebb/products.h>
#include <ebb/rearranging.h>

#include <cmath>
#include <set>

#include "framework/model/links.h"
#include "nodes/layers/layer_operands.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// "up.weight" is of the layer "up", and "self_attn.in_proj_weight" of "self_attn.in_proj".
std::string layer_of(const std::string& weight) {
  return weight.ends_with(".weight") || weight.ends_with("_weight")
             ? weight.substr(0, weight.size() - 7)
             : weight;
}

/// Whether the layer is chosen. It takes the targets that choose it out of `unmet`.
bool is_target(const std::string& layer, std::span<const std::string> targets,
               std::set<std::string>& unmet) {
  bool found = targets.empty();
  for (const std::string& target : targets) {
    if (layer != target && !layer.ends_with('.' + target)) continue;
    unmet.erase(target);
    found = true;
  }
  return found;
}

std::vector<LinkedRows> chosen_layers(const Scope& scope, const LoraOptions& options) {
  require_parameters(scope, "Lora");
  std::set<std::string> unmet(options.targets.begin(), options.targets.end()), endings;
  std::vector<LinkedRows> chosen;
  for (LinkedRows& part :
       resolve_links(options.links, scope, state_of(scope).members(scope.prefix()))) {
    if (!part.parameter->is_linear || part.parameter->is_table) continue;
    part.tensor = layer_of(part.tensor);
    endings.insert(part.tensor.substr(part.tensor.rfind('.') + 1));
    if (is_target(part.tensor, options.targets, unmet)) chosen.push_back(part);
  }
  if (endings.empty()) fail("Lora: the scope has no linear layer");
  if (unmet.empty()) return chosen;
  std::string known;
  for (const std::string& ending : endings) known += (known.empty() ? "" : ", ") + ending;
  fail("Lora: no linear layer is named \"{}\"; their names end in {}", *unmet.begin(), known);
}

/// Call it after each change to a weight's adapters.
void note_new_form(ParameterState& weight) {
  ++weight.form;
  weight.model->updated(weight);
}

bool belongs_to(const Adapter& adapter, const Model& adapters) {
  return contains(adapters, state_of(adapter.up));
}

void detach_adapters(ParameterState& weight, const Model& adapters) {
  weight.model->begin_update();
  if (std::erase_if(weight.adapters,
                    [&](const Adapter& one) { return belongs_to(one, adapters); }) > 0)
    note_new_form(weight);
}

}  // namespace

Expr detail::add_adapters(Expr y, const Operand& x, const ParameterState& weight,
                          std::int64_t first_row) {
  const Tape::Site site(x, "Lora");
  const std::int64_t width = type_of(y).shape[-1];
  for (const Adapter& adapter : weight.adapters) {
    const std::int64_t rows = adapter.up.shape()[0], before = adapter.first_row - first_row,
                       after = width - before - rows;
    if (before >= width || after >= width) continue;
    const Expr narrow = linear(dropout(x, adapter.dropout), beside(x, adapter.down, "Lora"));
    const Expr change = linear(narrow * adapter.scale, beside(x, adapter.up, "Lora"));
    const auto aligned = [](Operand part, std::int64_t left, std::int64_t right) {
      return pad(part, {left, right});
    };
    y += before == 0 && after == 0 ? change : composite("Lora", aligned, change, before, after);
  }
  return y;
}

Lora::Lora(const Scope& scope, const LoraOptions& options)
    : options_(options),
      adapters_(state_of(scope).context(), {compute_type(state_of(scope).dtype())}) {
  require_positive("Lora", "the rank", options.rank, {});
  require_fraction("Lora", "a dropout", options.dropout);
  if (!std::isfinite(options.alpha)) fail("Lora: alpha must be finite, not {}", options.alpha);
  std::vector<Adapter> made;
  for (const LinkedRows& part : chosen_layers(scope, options)) {
    const Scope layer = adapters_.scope(part.tensor);
    const ParameterOptions place{part.parameter->device()};
    const double bound = 1 / std::sqrt(std::max<std::int64_t>(part.shape[1], 1));
    made.push_back({layer.add("lora_A.weight", {options.rank, part.shape[1]},
                              init::uniform(-bound, bound), place),
                    layer.add("lora_B.weight", {part.rows, options.rank}, init::constant(0), place),
                    static_cast<std::int64_t>(part.first_in_parameter),
                    options.alpha / static_cast<double>(options.rank), options.dropout});
    layers_.push_back(part.tensor);
    weights_.push_back(state_of(scope).handle(*part.parameter));
  }
  state_of(scope).begin_update();
  scope.set_trainable(false);
  for (std::size_t i = 0; i < made.size(); ++i) {
    state_of(weights_[i]).adapters.push_back(made[i]);
    note_new_form(state_of(weights_[i]));
  }
}

void Lora::merge() const {
  Graph graph(state_of(adapters_).context());
  for (const Parameter& weight : weights_) {
    ParameterState& state = state_of(weight);
    std::optional<Expr> merged;
    for (const Adapter& adapter : state.adapters) {
      if (!belongs_to(adapter, adapters_)) continue;
      const Expr change =
          matmul(graph.parameter(adapter.up) * adapter.scale, graph.parameter(adapter.down));
      const std::int64_t after = weight.shape()[0] - adapter.first_row - adapter.up.shape()[0];
      merged = (merged ? *merged : graph.parameter(weight)) +
               pad(change, {0, 0, adapter.first_row, after});
    }
    if (!merged) continue;
    const std::vector<double> values = merged->to_vector<double>();
    graph.clear();
    state.quantized ? state.model->unquantize(state, values) : weight.set(values);
    detach_adapters(state, adapters_);
  }
}

void Lora::remove() const {
  for (const Parameter& weight : weights_) detach_adapters(state_of(weight), adapters_);
}

bool has_adapters(const Scope& scope) {
  return std::ranges::any_of(state_of(scope).members(scope.prefix()),
                             [](const ParameterState* one) { return !one->adapters.empty(); });
}

}  // namespace ebb
