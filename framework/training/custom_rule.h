// An update rule that is written with formulas or ops, and so is not one of a device's own.
#pragma once

#include <map>

#include "framework/training/optimizer_state.h"

namespace ebb::detail {

/// A range's values, its gradient and then its moments. Those that it lacks are null.
using RangeArrays = std::array<void*, 2 + moment_count>;
inline RangeArrays arrays_of(const Update::Range& range) {
  return {range.values, range.gradient, range.first, range.second, range.third};
}

class CustomRule {
 public:
  /// `state` names the moments.
  CustomRule(std::string name, std::vector<std::string> state, Location where);
  virtual ~CustomRule() = default;

  const std::string& name() const { return name_; }
  const std::vector<std::string>& state() const { return state_; }
  /// How many of the moments, from the first, that parameter has.
  virtual std::size_t moments_for(ParameterState& /*parameter*/) const { return state_.size(); }

  /// Updates all the pieces, or throws and changes none.
  void step(std::span<const UpdatePiece> pieces, const Update& settings);

 protected:
  /// The same for pieces without `rows`. One with a `row_count` holds those rows of a table side by
  /// side, in arrays with room for the next power of two of elements.
  virtual void update(std::span<const UpdatePiece> pieces, const Update& settings) = 0;

 private:
  /// Copies a sparse piece's rows together.
  UpdatePiece pack_rows(const UpdatePiece& sparse);

  std::string name_;
  std::vector<std::string> state_;
  std::vector<UpdatePiece> dense_;
  std::map<const ParameterState*, Block> packed_rows_;
};

struct CustomSettings {
  double learning_rate, weight_decay;
  bool needs_whole_parameters;
};

Optimizer make_optimizer(const Scope& scope, std::unique_ptr<CustomRule> rule,
                         const CustomSettings& settings);

}  // namespace ebb::detail
