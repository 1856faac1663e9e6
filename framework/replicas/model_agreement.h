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

  /// Gives parameters that are new since the last call the first replica's values.
  void take_in_parameters();
  /// Makes changed values equal again. Floating buffers on the device, such as running statistics,
  /// get their mean, weighted by each replica's `samples`. All else, and whatever was overwritten,
  /// gets the values of the lowest rank that changed it.
  void reconcile(std::span<const double> samples);
  /// Notes a change that has been made alike on every replica.
  void updated(ParameterState& parameter);
  /// Calls updated() for all that has been replaced since the model had `version`. No exchange.
  void replaced_alike_since(std::uint64_t version);

 private:
  /// Where replicas report different kinds of change, the later kind in this list wins.
  enum class Change : std::uint8_t { none, updated, replaced };

  Change change_on(int rank, std::size_t parameter) const {
    return all_changes_[rank * versions_.size() + parameter];
  }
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
