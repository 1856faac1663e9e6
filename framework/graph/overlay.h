// What a graph uses in place of live parameters and of its devices' random state.
#pragma once

#include <optional>

#include "framework/model/model_state.h"

namespace ebb::detail {

/// Following a publisher is one overlay, and a gradient check is another.
class Overlay {
 public:
  virtual ~Overlay() = default;

  /// Null if the overlay leaves the parameter alone.
  virtual ParameterState* stand_in(const ParameterState& parameter) = 0;
  /// If not, an update of the buffer is left out. It may also be refused with an error.
  virtual bool allows_update(const ParameterState& buffer, Location where) const = 0;
  /// A later overlay with the same key replaces this one.
  virtual const void* key() const { return this; }
  /// Called when the graph is cleared.
  virtual void end_step() noexcept {}

  virtual std::optional<RandomStream> next_stream() { return {}; }
  /// The type that a cast to a floating type gives.
  virtual DType cast_type(DType asked) const { return asked; }
  /// Throws if the backward pass must not run. `only` may be null.
  virtual void check_backward(const Scope* /*only*/, Location /*where*/) const {}
};

}  // namespace ebb::detail
