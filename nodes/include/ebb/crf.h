// A linear-chain conditional random field, for labelling sequences.
#pragma once

#include <ebb/graph.h>

#include <memory>
#include <vector>

namespace ebb {

/// A sequence comes as one expression [tags] of scores for each position. The score of a labelling
/// is the sum of its tags' scores and of three parameters that are added to the scope:
/// `start_transitions` [tags], `transitions` [from, to] and `end_transitions` [tags]. A score or
/// transition of -inf forbids its choice. Copies share the parameters.
class CRF {
 public:
  CRF(const Scope& scope, Integer tags, Location where = Location::here());
  // A move makes a copy, so that no layer is ever empty.
  CRF(const CRF&) = default;
  CRF& operator=(const CRF&) = default;

  /// The negative log-likelihood of one tag for each position. There must be at least one.
  Expr loss(Operands scores, const std::vector<int>& tags) const;

  /// The labelling with the highest score. It evaluates the scores.
  std::vector<int> decode(Operands scores) const;
  /// The same for many sequences, which are evaluated together and read once.
  std::vector<std::vector<int>> decode_all(const std::vector<std::vector<Expr>>& sequences,
                                           Location where = Location::here()) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace ebb
