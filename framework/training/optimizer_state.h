// What an Optimizer refers to.
#pragma once

#include <ebb/optimizer.h>

#include <limits>

#include "framework/model/model_state.h"

namespace ebb::detail {

class CustomRule;
class ReplicaState;
class RunObserver;

/// The arrays that a rule may keep beside each parameter: Update::Range's first, second and third.
inline constexpr std::size_t moment_count = 3;

/// One of those arrays, which the optimizer's rule uses.
struct Moment {
  std::size_t index;
  const char* name;  ///< PyTorch's
};

/// An optimizer's record of one parameter.
struct OptimizerSlot {
  ParameterState* parameter;
  GroupOptions group = {};
  std::int64_t steps = 0;

  double learning_rate(const Update& settings) const {
    return settings.learning_rate * group.learning_rate_factor;
  }
  double weight_decay(const Update& settings) const {
    return group.weight_decay.value_or(settings.weight_decay);
  }
};

/// Elements of one parameter that a step is to update.
struct UpdatePiece {
  const OptimizerSlot* slot;
  Update::Range range;
};

/// Holds an optimizer's moments, whole or as one replica's shard, and brings gradients to them.
class Stepper {
 public:
  virtual ~Stepper() = default;

  /// Runs the last backward pass before a step with these options.
  virtual void backward(const Operand& loss, const StepOptions& options) = 0;
  /// Lists what this replica must update, changing no value. Returns a factor for those gradients.
  virtual double collect(const StepOptions& options, std::vector<UpdatePiece>& pieces) = 0;
  /// Adds a number up over all replicas that hold a shard.
  virtual double total(double part) { return part; }
  /// Ends a step whose pieces have been updated, or else refused, and zeroes the gradients.
  virtual void finish(bool updated) = 0;
  /// Called when a step has thrown, between collect() and the end of finish().
  virtual void interrupt(const char* /*reason*/) {}

  /// Null unless it is sharded.
  virtual ReplicaState* replica() { return nullptr; }
  /// Copies one moment from byte `offset` on to the host, for a slot that has had a step.
  virtual void read_moment(std::size_t slot, std::size_t moment, std::size_t offset,
                           std::span<std::byte> to) = 0;
  /// Allocates the slot's moments if need be, and changes none that exist.
  virtual void reserve_moments(std::size_t slot) = 0;
  /// For a slot whose moments have been allocated.
  virtual Share own_share(std::size_t slot, std::size_t moment) = 0;
};

struct OptimizerState {
  OptimizerState(const Scope& trained, const Update& rule);

  /// Takes in the parameters that have been added since the last call.
  std::vector<OptimizerSlot>& current_slots();
  double scheduled_rate() const;
  /// Those of `moments` that a slot has.
  std::span<const Moment> moments_of(std::size_t slot) const;
  /// For `needs_whole_parameters`: the replica that is to update each slot. The ranks never fall,
  /// and each gets about as many elements.
  std::vector<int> owners(int replicas) const;
  /// Sets this replica's share of a moment from the whole one on the host, or to zero if null.
  void write_moment(std::size_t slot, std::size_t moment, const std::byte* from);

  Scope scope;
  Update settings;
  std::vector<Moment> moments;
  /// If set, it takes the place of the rule in `settings`. Shared, so that it may be incomplete.
  std::shared_ptr<CustomRule> custom_rule;
  /// Whether no parameter may be cut between replicas, so that each piece is all of one.
  bool needs_whole_parameters = false;
  RateSchedule schedule;
  std::vector<OptimizerSlot> slots;
  std::size_t seen = 0;  ///< how many of the model's parameters it has looked at
  std::int64_t steps = 0;
  double gradient_norm = 0;

  // Kept so that a warm step does not allocate.
  std::vector<UpdatePiece> pieces;
  std::vector<Update::Range> ranges;
  std::vector<FlatSweep::Range> sweeps;
  std::vector<std::pair<Device, Block>> partial_sums;

  std::unique_ptr<Stepper> stepper;  ///< last, since it refers to the rest
};

/// An error unless an optimizer's option lies in [0, limit).
void require_range(const char* name, double value,
                   double limit = std::numeric_limits<double>::infinity());
/// An error if the model's type is too short to be trained.
void require_trainable_type(const Scope& scope);

/// For an optimizer that is not sharded.
std::unique_ptr<Stepper> make_whole_stepper(OptimizerState& optimizer);

/// Runs the backward pass of the graph that `loss` belongs to, for the parameters of `only`.
void run_backward(const Operand& loss, const Scope& only, RunObserver* observer = nullptr);

/// Whether the gradient is zero outside its touched rows, and a step must leave the others alone.
inline bool has_sparse_gradient(const ParameterState& parameter) {
  return parameter.sparse && !parameter.touched.all;
}

/// Copies row numbers into `block`, which it replaces if that is too small.
const std::int64_t* upload_rows(const Device& device, Block& block,
                                std::span<const std::int64_t> rows);

}  // namespace ebb::detail
