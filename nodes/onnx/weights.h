// Telling a model's weights from the constants that exporters store in the same way.
#pragma once

#include "nodes/onnx/places.h"

namespace ebb::detail::onnx {

/// A floating initializer that the model needs, or a copy of one.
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
