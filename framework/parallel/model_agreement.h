// Keeping the replicas of a model equal through changes that no sharded optimizer made.
#pragma once

#include "framework/model_state.h"
#include "framework/parallel/replica_state.h"

namespace ebb::detail {

/// All sharded optimizers of a model share one. Its calls belong inside an exchange.
class ModelAgreement {
 public:
  static std::shared_ptr<ModelAgreement> of(ReplicaState& replica, ModelState& model);
  ModelAgreement(ReplicaState& replica, ModelState& model) : replica_(replica), model_(model) {}

  /// Gives parameters that are new since the last call the first replica's values.
  void take_in_parameters();
  /// Floating buffers on the device that have changed, such as running statistics, get the mean of
  /// their new values by `samples`. Anything else that has changed gets the values of the first to
  /// change it.
  void reconcile(std::span<const double> samples);
  /// For a change that has been made alike on every replica.
  void updated(ParameterState& parameter);

 private:
  bool changed_on(int rank, std::size_t parameter) const {
    return all_changed_[rank * versions_.size() + parameter] != 0;
  }
  double own_weight(std::size_t parameter, std::span<const double> samples) const;
  void average(DType dtype, std::span<const double> samples);

  ReplicaState& replica_;
  ModelState& model_;
  std::vector<std::uint64_t> versions_;  ///< by parameter, when it was last the same everywhere
  std::vector<std::uint8_t> changed_, all_changed_;
  std::vector<ParameterState*> averaged_;
  std::vector<FlatSweep::Range> ranges_;
  std::vector<std::size_t> offsets_;
  Block packed_;
};

}  // namespace ebb::detail
