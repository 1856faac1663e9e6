// Keeping the replicas of a model equal through changes that no sharded optimizer made.
#pragma once

#include "framework/model/model_state.h"
#include "framework/replicas/replica_state.h"

namespace ebb::detail {

/// All sharded optimizers of a model share one. Its calls belong inside an exchange.
class ModelAgreement {
 public:
  static std::shared_ptr<ModelAgreement> of(ReplicaState& replica, ModelState& model);
  ModelAgreement(ReplicaState& replica, ModelState& model) : replica_(replica), model_(model) {}

  /// Gives new parameters the first replica's values, and changed ones those of the first replica
  /// that changed them. Running statistics get their mean.
  void share_values();
  /// For a step. Running statistics get their mean, weighted by each replica's `samples`. Any other
  /// values that differ are an error, since the gradients have been computed from them.
  void reconcile(std::span<const double> samples);
  /// Notes a change that has been made alike on every replica.
  void updated(ParameterState& parameter);

 private:
  /// What a replica has done to a parameter since it was last the same everywhere.
  struct Change {
    bool replaced = false;
    bool updated = false;  ///< after any replacement
  };

  Change change_on(int rank, std::size_t parameter) const {
    return all_changes_[rank * versions_.size() + parameter];
  }
  /// The replicas' count if none made a change of that kind.
  int first_rank(std::size_t parameter, bool Change::*kind) const;
  bool is_running_statistic(std::size_t parameter) const;
  /// Makes the running statistics equal, and lists all else that any replica has changed.
  std::vector<ParameterState*> merge_statistics(std::span<const double> samples);
  double own_weight(std::size_t parameter, std::span<const double> samples) const;
  void average(DType dtype, std::span<const double> samples);

  ReplicaState& replica_;
  ModelState& model_;
  std::vector<std::uint64_t> versions_;  ///< by parameter, when it was last the same everywhere
  std::vector<Change> changes_, all_changes_;
  std::vector<ParameterState*> averaged_;
  std::vector<FlatSweep::Range> ranges_;
  std::vector<std::size_t> offsets_;
  Block packed_;
};

}  // namespace ebb::detail
