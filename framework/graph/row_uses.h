// Which rows of sparse parameters a graph's nodes use, so that an update visits only those.
#pragma once

#include "framework/ir/tape.h"
#include "framework/model/model_state.h"

namespace ebb::detail {

class RowUses {
 public:
  /// A row that gets a gradient if `user` does.
  struct Use {
    NodeId user;
    ParameterState* parameter;
    std::int64_t row;
  };

  explicit RowUses(Tape& tape) : tape_(tape) {}

  /// Users come in the order of their recording.
  void add(const Use& use) {
    uses_.push_back(use);
    tape_[use.user].set(Node::looks_up);
  }
  /// Has `user` use the rows of the parameter that `earlier` does.
  void share(NodeId earlier, NodeId user, const ParameterState& parameter);
  /// After a backward pass through the users. `only` may be null.
  void mark_touched(std::span<const NodeId> users, const Scope* only) const;
  void truncate(NodeId nodes) noexcept {
    while (!uses_.empty() && uses_.back().user >= nodes) uses_.pop_back();
  }

 private:
  /// `near` is a use that is likely to be next to them.
  std::span<const Use> of(NodeId user, const Use* near = nullptr) const;

  Tape& tape_;
  std::vector<Use> uses_;
};

}  // namespace ebb::detail
