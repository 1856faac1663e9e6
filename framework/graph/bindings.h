// The parameters that a graph uses, and which of its nodes their updates have outdated.
#pragma once

#include "framework/ir/tape.h"
#include "framework/model/model_state.h"

namespace ebb::detail {

struct ParameterBinding {
  ParameterState* parameter = nullptr;
  std::uint64_t version = 0;
  NodeId node = 0;
  NodeId converted = 0;  ///< the node in the graph's precision
  bool trainable = false;
  bool used_whole = false;  ///< not only to look up rows
  bool used_unconverted = false;

  NodeId use(bool for_lookup) {
    (for_lookup ? used_unconverted : used_whole) = true;
    return for_lookup ? node : converted;
  }
};

/// Whether a node is outdated depends only on what the user did, never on what a plan stored, so
/// no optimisation changes whether a program throws.
class Bindings {
 public:
  explicit Bindings(Tape& tape) : tape_(tape) {}
  ~Bindings() { clear(); }
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;

  std::span<const ParameterBinding> all() const { return bindings_; }
  /// Of a node that has the flag Node::parameter.
  const ParameterBinding& of(NodeId id) const { return bindings_[tape_[id].operands]; }
  /// The parameter as it is now, or null.
  ParameterBinding* find(const ParameterState& parameter);
  /// The same, but only if bind() has given it lately.
  ParameterBinding* find_recent(const ParameterState& parameter) {
    return if_current(recent_[parameter.index % recent_.size()], parameter);
  }
  /// The parameter as it is now. Its nodes are recorded only if there are none yet.
  ParameterBinding& bind(ParameterState& parameter, DType precision, Location where);

  /// `flag` is Node::expired or Node::tainted.
  bool has(NodeId id, Node::Flag flag);
  /// An error if it has.
  void check(NodeId id, Node::Flag flag, const char* action, Location where);
  /// Has the listener called before any of the bound models is next updated.
  void listen(UpdateListener& listener);
  /// The model has made that call, and makes no other until listen() is called again.
  void note_call(const ModelState& model) { unheard_.push_back(place_of(model)); }

  /// Call these after truncating the tape.
  void truncate(std::size_t count) noexcept;
  void clear() noexcept;

 private:
  struct BoundModel {
    std::shared_ptr<ModelState> model;
    std::uint64_t version = 0;  ///< when its bindings were last compared
    UpdateListener* listener = nullptr;
    /// Places in `bindings_`, by parameter and trainability. They are hints, checked on use, so
    /// they never need clearing.
    std::vector<std::uint32_t> hints;
  };

  std::span<BoundModel> models() { return std::span(models_).first(model_count_); }
  ParameterBinding* if_current(std::size_t hint, const ParameterState& parameter) {
    if (hint >= bindings_.size()) return nullptr;
    ParameterBinding& known = bindings_[hint];
    const bool is_current = known.parameter == &parameter && known.version == parameter.version &&
                            known.trainable == parameter.trainable;
    return is_current ? &known : nullptr;
  }
  std::uint32_t add(ParameterState& parameter, DType precision, Location where);
  /// In `models_`, or HashIndex::absent.
  std::uint32_t place_of(const ModelState& model) const;
  BoundModel& slot_of(ModelState& model);
  bool is_surely_current(NodeId id, Node::Flag flag, std::size_t budget);
  void notice_updates();
  void propagate();

  Tape& tape_;
  std::vector<ParameterBinding> bindings_;
  std::vector<std::uint32_t> current_;  ///< the places of those not known to be outdated
  std::vector<BoundModel> models_;      ///< the spare ones keep their storage
  std::uint32_t model_count_ = 0;
  LastingHashIndex model_index_;
  std::vector<std::uint32_t> unheard_;       ///< the places of the models that have no listener
  std::vector<NodeId> frontier_;             ///< a member only so that its storage serves again
  bool has_updates_ = false;                 ///< that notice_updates() has yet to look at
  std::array<std::uint32_t, 256> recent_{};  ///< like `hints`, but shared by all models
  /// Nodes before this one have their flags right. Unset while no parameter is outdated.
  std::optional<NodeId> checked_;
};

}  // namespace ebb::detail
