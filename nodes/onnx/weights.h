// Telling a model's weights from the constants that exporters store in the same way.
#pragma once

#include "nodes/onnx/source.h"

namespace ebb::detail::onnx {

/// How a model uses a value, which hints at whether it is a weight. For a value with several uses,
/// the later enumerator wins.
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

/// A floating or quantized initializer that the model needs, or a copy of one.
struct Candidate {
  int slot;
  SharedArray array;
  Place place;
  bool trained = false;
  std::string name = {};  ///< in the scope
  /// The candidate of which this is an exporter's copy, so that the two are one weight.
  const Candidate* tied_to = nullptr;
  bool transposed = false;
};

/// Whether it is trained unless the user says otherwise.
bool looks_learned(const Source& source, const Candidate& candidate);

/// Whether the name is not that of a member of the PyTorch module, but made up by the exporter.
bool has_made_up_name(const Source& source, int slot);

/// Sets `tied_to` and `transposed`, among those that are trained.
void find_ties(const Source& source, std::vector<Candidate>& candidates);

/// What an exporter has built into a weight by computing it ahead, and training must preserve.
struct Structure {
  bool masked = false;          ///< its zeros stay
  Integers repeated_axes = {};  ///< along which it stays the same

  /// The same values, with a gradient that preserves all that.
  Expr imposed_on(Expr weight) const;
};

Structure structure_of(const Source& source, const Candidate& candidate);

}  // namespace ebb::detail::onnx
