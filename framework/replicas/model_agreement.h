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
  /// What has been replaced gets the values of the first to replace it. Otherwise floating buffers
  /// on the device that have changed, such as running statistics, get the mean of their new values
  /// by `samples`, and anything else the values of the first to change it.
  void reconcile(std::span<const double> samples);
  /// For a change that has been made alike on every replica.
  void updated(ParameterState& parameter);
  /// The same, outside an exchange, for all that has been replaced since the model had `version`.
  void replaced_alike_since(std::uint64_t version);

 private:
  /// A later one prevails over an earlier.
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
