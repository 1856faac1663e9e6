// The parameters that a graph uses, and which of its nodes their updates have outdated.
#pragma once

#include "framework/planner/request.h"

namespace ebb::detail {

/// Whether a node is outdated depends only on what the user did, never on what a plan stored, so
/// no optimisation changes whether a program throws.
class Bindings {
 public:
  Bindings(Tape& tape, UpdateListener& listener) : tape_(tape), listener_(listener) {}
  ~Bindings() { clear(); }
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;

  std::span<const ParameterBinding> all() const { return bindings_; }
  /// The parameter as it is now, or null.
  ParameterBinding* find(const ParameterState& parameter) {
    for (const BoundModel& slot : models()) {
      if (slot.model.get() != parameter.model) continue;
      const std::size_t place = hint_place(parameter);
      if (place >= slot.hints.size() || slot.hints[place] >= bindings_.size()) return nullptr;
      ParameterBinding& known = bindings_[slot.hints[place]];
      const bool is_current = known.parameter == &parameter && known.version == parameter.version &&
                              known.trainable == parameter.trainable;
      return is_current ? &known : nullptr;
    }
    return nullptr;
  }
  /// The same, but its nodes are recorded only if there are none yet.
  ParameterBinding& bind(ParameterState& parameter, std::optional<DType> precision, Location where);

  /// An error if the node has `flag`: Node::expired, or Node::tainted.
  void check(NodeId id, Node::Flag flag, const char* action, Location where);
  /// Has the listener called before any of the bound models is next updated.
  void listen();

  /// Call these after truncating the tape.
  void truncate(std::size_t count) noexcept;
  void clear() noexcept;

 private:
  struct BoundModel {
    std::shared_ptr<ModelState> model;
    std::uint64_t version = 0;  ///< when its bindings were last compared
    bool listening = false;
    /// Places in `bindings_`, by parameter and trainability. They are hints, checked on use, so
    /// they never need clearing.
    std::vector<std::uint32_t> hints;
  };

  std::span<BoundModel> models() { return std::span(models_).first(model_count_); }
  static std::size_t hint_place(const ParameterState& parameter) {
    return 2 * parameter.index + (parameter.trainable ? 1 : 0);
  }
  BoundModel& slot_of(ModelState& model);
  void notice_updates();
  void propagate();

  Tape& tape_;
  UpdateListener& listener_;
  std::vector<ParameterBinding> bindings_;
  std::vector<BoundModel> models_;  ///< the spare ones keep their storage
  std::size_t model_count_ = 0;
  /// Nodes before this one have their flags right. Unset while no parameter is outdated.
  std::optional<NodeId> checked_;
};

}  // namespace ebb::detail
