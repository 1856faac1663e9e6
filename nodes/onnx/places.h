// Where in a model each value stands: in a weight's place, or elsewhere.
#pragma once

#include "nodes/onnx/source.h"

namespace ebb::detail::onnx {

/// Of several, the last here counts.
enum class Place : std::uint8_t {
  elsewhere,
  operand,   ///< added to or multiplied with a value that depends on the inputs
  exponent,  ///< of a base that is never negative, as in GeM pooling
  bias,      ///< added to a product with a weight and no bias, or to a norm after its gain
  gain,      ///< multiplied with a normalised value
  factor,    ///< one of the constants that a weight is computed from
  weight,    ///< of a product, convolution, norm, recurrence or PRelu
  table,     ///< that rows are looked up in
  fixed      ///< a running statistic, the start of a recurrence, or frequencies
};

/// For each slot, given the nodes that are needed, each after those that it uses. A value has the
/// place of what it is reshaped, cut or cast to.
std::vector<Place> find_places(const Source& source, std::span<const Node* const> nodes);

}  // namespace ebb::detail::onnx
