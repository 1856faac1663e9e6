// Which rows of sparse parameters a graph's nodes use, so that an update visits only those.
#pragma once

#include "framework/model/model_state.h"
#include "framework/planner/plan.h"

namespace ebb::detail {

class RowUses {
 public:
  /// A row that gets a gradient if `user` does.
  struct Use {
    NodeId user;
    ParameterState* parameter;
    std::int64_t row = 0;
    std::uint32_t lookup = 0;  ///< its number, among those of a cell
  };

  explicit RowUses(Tape& tape) : tape_(tape) {}

  /// Users come in the order of their recording.
  void add(const Use& use) {
    uses_.push_back(use);
    tape_[use.user].set(Node::looks_up);
  }
  /// Has `user` use the rows of the parameter that `earlier` does.
  void share(NodeId earlier, NodeId user, const ParameterState& parameter);
  /// After a backward pass.
  void mark_touched(const Plan& plan, const Request& request) const;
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
