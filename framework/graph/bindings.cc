// The parameters that a graph uses, and which of its nodes their updates have outdated.
#include "framework/graph/bindings.h"

#include <algorithm>

#include "framework/ir/core_ops.h"
#include "framework/ir/decoding.h"

namespace ebb::detail {

namespace {

Hash hash_of(const ModelState& model) { return Hash(reinterpret_cast<std::uintptr_t>(&model)); }

std::size_t hint_place(const ParameterState& parameter) {
  return 2 * parameter.index + (parameter.trainable ? 1 : 0);
}

}  // namespace

std::uint32_t Bindings::place_of(const ModelState& model) const {
  return model_index_.find(
      hash_of(model), [&](std::uint32_t place) { return models_[place].model.get() == &model; });
}

Bindings::BoundModel& Bindings::slot_of(ModelState& model) {
  if (const std::uint32_t place = place_of(model); place != HashIndex::absent)
    return models_[place];
  if (model_count_ == models_.size()) models_.emplace_back();
  unheard_.reserve(models_.capacity());
  unheard_.push_back(model_index_.add(hash_of(model)));
  BoundModel& slot = models_[model_count_++];
  slot.model = model.shared_from_this();
  slot.version = model.version();
  return slot;
}

ParameterBinding* Bindings::find(const ParameterState& parameter) {
  const std::uint32_t place = place_of(*parameter.model);
  if (place == HashIndex::absent) return nullptr;
  const std::vector<std::uint32_t>& hints = models_[place].hints;
  const std::size_t at = hint_place(parameter);
  return at < hints.size() ? if_current(hints[at], parameter) : nullptr;
}

ParameterBinding& Bindings::bind(ParameterState& parameter, DType precision, Location where) {
  std::vector<std::uint32_t>& hints = slot_of(*parameter.model).hints;
  if (hints.size() <= 2 * parameter.index) hints.resize(2 * parameter.index + 2);
  std::uint32_t& hint = hints[hint_place(parameter)];
  if (!if_current(hint, parameter)) hint = add(parameter, precision, where);
  return bindings_[recent_[parameter.index % recent_.size()] = hint];
}

std::uint32_t Bindings::add(ParameterState& parameter, DType precision, Location where) {
  if (current_.size() == current_.capacity()) current_.reserve(2 * current_.size() + 16);
  Catalog& catalog = tape_.catalog();
  const Type type{parameter.shape, parameter.dtype, catalog.id_of(parameter.device())};
  const NodeId id = record_leaf(tape_, catalog.intern(type), where);
  Node& node = tape_[id];
  node.value = parameter.bound_values();
  node.operands = static_cast<std::uint32_t>(bindings_.size());
  node.set(Node::parameter | Node::borrowed);
  node.set(Node::trainable, parameter.trainable);
  node.set(Node::sharded, parameter.sharded != nullptr);
  const Tape::Site site(tape_, where);
  const NodeId converted =
      parameter.quantized
          ? handle_of(decoded(tape_.expr(id), *parameter.coded_row(), precision)).index
          : cast_node(tape_, id, precision);
  bindings_.push_back({&parameter, parameter.version, id, converted, parameter.trainable});
  return current_.emplace_back(tape_[id].operands);
}

/// Follows at most `budget` edges back from the node, and gives up if there are more.
bool Bindings::is_surely_current(NodeId id, Node::Flag flag, std::size_t budget) {
  for (frontier_.assign(1, id); !frontier_.empty();) {
    id = frontier_.back();
    frontier_.pop_back();
    const Node& node = tape_[id];
    if (flag == Node::expired && node.has(Node::held)) continue;
    if (node.has(Node::parameter) && of(id).version != of(id).parameter->version) return false;
    if (node.arity > budget) return false;
    budget -= node.arity;
    frontier_.insert(frontier_.end(), tape_.operands(id).begin(), tape_.operands(id).end());
  }
  return true;
}

void Bindings::notice_updates() {
  if (!std::exchange(has_updates_, false)) return;
  std::erase_if(current_, [&](std::uint32_t place) {
    const ParameterBinding& binding = bindings_[place];
    if (binding.version == binding.parameter->version) return false;
    Node& node = tape_[binding.node];
    node.set(Node::tainted);
    node.set(Node::expired, !node.has(Node::held));
    checked_ = std::min(checked_.value_or(binding.node), binding.node);
    return true;
  });
}

void Bindings::propagate() {
  if (!checked_) return;
  for (NodeId id = *checked_; id < tape_.size(); ++id) {
    Node& node = tape_[id];
    if (node.has(Node::parameter)) continue;
    Node inherited;
    for (const NodeId operand : tape_.operands(id)) inherited.set(tape_[operand].flags);
    const bool expired = inherited.has(Node::expired) && !node.has(Node::held);
    node.set(Node::expired, expired);
    // Where gradients stop, only the value matters.
    node.set(Node::tainted,
             tape_.signature(id).differentiable ? inherited.has(Node::tainted) : expired);
  }
  checked_ = tape_.size();
}

bool Bindings::has(NodeId id, Node::Flag flag) {
  // A node with few ancestors is quicker to check by those than by all models or parameters.
  constexpr std::size_t few = 64;
  if (model_count_ > few && is_surely_current(id, flag, model_count_)) return false;
  for (BoundModel& slot : models()) {
    has_updates_ |= std::exchange(slot.version, slot.model->version()) != slot.model->version();
  }
  if (has_updates_ && current_.size() > few && is_surely_current(id, flag, current_.size()))
    return false;
  notice_updates();
  propagate();
  return tape_[id].has(flag);
}

void Bindings::check(NodeId id, Node::Flag flag, const char* action, Location where) {
  if (!has(id, flag)) return;
  while (!tape_[id].has(Node::parameter)) {
    id = *std::ranges::find_if(tape_.operands(id),
                               [&](NodeId operand) { return tape_[operand].has(flag); });
  }
  fail_at(where,
          "{}: the expression depends on \"{}\", which has been updated since it was "
          "recorded; {}",
          action, of(id).parameter->name,
          flag == Node::expired
              ? "read it or pass it to graph.keep() before the update, or record it again"
              : "record it again, or detach() a value that was read or kept before the update");
}

void Bindings::listen(UpdateListener& listener) {
  for (; !unheard_.empty(); unheard_.pop_back()) {
    BoundModel& slot = models_[unheard_.back()];
    if (slot.model->is_snapshot) continue;
    slot.model->listen(listener);
    slot.listener = &listener;
  }
}

void Bindings::truncate(std::size_t count) noexcept {
  bindings_.resize(count);
  while (!current_.empty() && current_.back() >= count) current_.pop_back();
  if (checked_) checked_ = std::min(*checked_, tape_.size());
}

void Bindings::clear() noexcept {
  for (BoundModel& slot : models()) {
    if (slot.listener) slot.model->forget(*std::exchange(slot.listener, nullptr));
  }
  for (; model_count_ > 0; models_[model_count_].model.reset()) {
    model_index_.remove_last(hash_of(*models_[--model_count_].model));
  }
  unheard_.clear();
  has_updates_ = false;
  bindings_.clear();
  current_.clear();
  checked_.reset();
}

}  // namespace ebb::detail
