// Finding the Place of each value, from the nodes around it.
#include <algorithm>

#include "nodes/onnx/weights.h"

namespace ebb::detail::onnx {
namespace {

/// What was last done to a value, by which a norm or a layer that is written out in several nodes
/// is recognised. All but the first depend on the elements of the model's inputs.
enum class Effect : std::uint8_t { constant, other, product, statistic, normalised, scaled };

struct Facts {
  const Node* maker = nullptr;
  Effect effect = Effect::constant;
  Place place = Place::elsewhere;
  bool to_sine = false, to_cosine = false;  ///< it is an angle, or a factor of one
  bool multiplies = false;  ///< it is a factor of a value that depends on the inputs
};

/// Whether the node only moves or converts the elements of that input.
bool rearranges(const Node& node, std::size_t i) {
  return node.op == "Concat" ||
         (i == 0 && is_one_of(node.op,
                              "Cast CastLike Expand Flatten Identity Pad Reshape Slice Split "
                              "Squeeze Tile Transpose Unsqueeze"));
}

bool is_product(const Node& node) {
  return is_one_of(node.op, "Conv ConvTranspose Einsum Gemm MatMul");
}

bool is_bound_from_zero(const SharedArray& array) {
  return array && array->size() == 1 && array->real(0) >= 0;
}

/// Finds the effects going forward through the nodes, and then the places going back.
class Survey {
 public:
  Survey(const Source& source, std::span<const Node* const> nodes)
      : source_(source), facts_(source.slots.size()) {
    for (const int slot : source.input_slots) facts_[slot].effect = Effect::other;
    for (const Node* node : nodes) {
      const Facts made{node, effect_of(*node)};
      for (const int slot : node->outputs) {
        if (slot != absent) facts_[slot] = made;
      }
    }
    std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node* node) { place_inputs(*node); });
  }

  Place place(std::size_t slot) const { return facts_[slot].place; }

 private:
  Effect effect(const Node& node, std::size_t i) const {
    const bool given = i < node.inputs.size() && node.inputs[i] != absent;
    return given ? facts_[node.inputs[i]].effect : Effect::constant;
  }

  Effect effect_of(const Node& node) const {
    using enum Effect;
    if (is_one_of(node.op, "Shape Size")) return constant;
    if (node.op != "Concat" && rearranges(node, 0)) return effect(node, 0);
    bool varies = node.op == "If";
    for (std::size_t i = 0; i < node.inputs.size(); ++i) varies |= effect(node, i) != constant;
    if (!varies) return constant;
    const Effect low = std::min(effect(node, 0), effect(node, 1)),
                 high = std::max(effect(node, 0), effect(node, 1));
    if (is_product(node)) return low == constant && node.inputs.size() == 2 ? product : other;
    if (node.op.starts_with("Reduce") || node.op == "GlobalAveragePool") return statistic;
    if (is_one_of(node.op, "InstanceNormalization LpNormalization MeanVarianceNormalization")) {
      return normalised;
    }
    if (low == constant && high == statistic &&
        is_one_of(node.op, "Add Clip Div Max Pow Reciprocal Sqrt")) {
      return statistic;
    }
    if (!is_one_of(node.op, "Div Mul")) return other;
    if (low == constant) return high == normalised ? scaled : other;
    return low != high && (low == statistic || high == statistic) ? normalised : other;
  }

  bool is_never_negative(int slot) const {
    // Follows lower bounds back, for a few nodes.
    for (int depth = 0; depth < 8 && slot != absent; ++depth) {
      const Node* node = facts_[slot].maker;
      if (!node) return is_bound_from_zero(source_.slots[slot].initializer);
      if (is_one_of(node->op, "Abs Exp Relu Sigmoid Softmax Softplus Sqrt")) return true;
      if (!is_one_of(node->op, "Cast CastLike Clip Constant Identity Max")) return false;
      for (const Attribute& each : node->attributes) {
        const auto* array = std::get_if<SharedArray>(&each.value);
        if (each.name == "value") return array && is_bound_from_zero(*array);
        const auto* reals = std::get_if<Reals>(&each.value);
        if (is_one_of(each.name, "min value_float"))
          return reals && !reals->empty() && reals->front() >= 0;
      }
      const std::size_t bound = is_one_of(node->op, "Clip Max") ? 1 : 0;
      slot = bound < node->inputs.size() ? node->inputs[bound] : absent;
    }
    return false;
  }

  /// PyTorch's GroupNorm starts with a Reshape and an InstanceNormalization with ones and zeros.
  bool starts_group_norm(const Node& node) const {
    if (node.op != "InstanceNormalization" || node.inputs[0] == absent) return false;
    const Node* maker = facts_[node.inputs[0]].maker;
    return maker && maker->op == "Reshape";
  }

  Place place_in_layer(const Node& node, std::size_t i) const {
    using enum Place;
    if (is_product(node)) {
      const bool has_weight = std::min(effect(node, 0), effect(node, 1)) == Effect::constant;
      if (i == 2 && node.op != "Einsum") return has_weight ? bias : operand;
      return i == 0 && node.op.starts_with("Conv") ? elsewhere : weight;
    }
    if (i == 0) return elsewhere;
    if (is_one_of(node.op, "GRU LSTM RNN")) return i == 5 || i == 6 ? fixed : weight;
    if (node.op == "PRelu") return weight;
    if (node.op == "Pow") return is_never_negative(node.inputs[0]) ? exponent : elsewhere;
    if (!node.op.ends_with("Normalization")) return elsewhere;
    const SharedArray& array = source_.slots[node.inputs[i]].initializer;
    return i >= 3 || (array && array->is_uniform() && starts_group_norm(node)) ? fixed : weight;
  }

  Place place_of_input(const Node& node, std::size_t i, const Facts& result) const {
    using enum Place;
    if (rearranges(node, i)) return result.place;
    if (result.to_sine && result.to_cosine && node.op != "Add") return fixed;
    // Rotary embeddings look their factors up.
    if (node.op == "Gather" && i == 0) return result.multiplies ? operand : table;
    if (result.effect == Effect::constant) {
      if (is_one_of(node.op, "Add MatMul Mul Sub Sum") || (node.op == "Div" && i == 0)) {
        return result.place == fixed ? fixed : std::min(result.place, factor);
      }
    } else if (is_one_of(node.op, "Add Mul") && i < 2) {
      const Effect other = effect(node, 1 - i);
      if (node.op == "Mul") return other == Effect::normalised ? gain : operand;
      return other == Effect::product || other == Effect::scaled ? bias : operand;
    }
    return place_in_layer(node, i);
  }

  void place_inputs(const Node& node) {
    Facts result;
    for (const int slot : node.outputs) {
      if (slot == absent) continue;
      const Place place = std::max(result.place, facts_[slot].place);
      result = facts_[slot];
      result.place = place;
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == absent) continue;
      Facts& input = facts_[node.inputs[i]];
      input.place = std::max(input.place, place_of_input(node, i, result));
      const bool moves = rearranges(node, i), is_factor = node.op == "Mul" && i < 2;
      input.to_sine |= node.op == "Sin" || ((moves || is_factor) && result.to_sine);
      input.to_cosine |= node.op == "Cos" || ((moves || is_factor) && result.to_cosine);
      input.multiplies |=
          moves ? result.multiplies : is_factor && effect(node, 1 - i) != Effect::constant;
    }
  }

  const Source& source_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<Place> find_places(const Source& source, std::span<const Node* const> nodes) {
  const Survey survey(source, nodes);
  std::vector<Place> places(source.slots.size());
  for (std::size_t slot = 0; slot < places.size(); ++slot) places[slot] = survey.place(slot);
  return places;
}

}  // namespace ebb::detail::onnx
