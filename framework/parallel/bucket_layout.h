// How parameters lie in a flat vector, and where that is cut between the replicas.
#pragma once

#include "devices/base/rounding.h"
#include "framework/model/model_state.h"

namespace ebb::detail {

/// Positions count elements.
struct BucketLayout {
  std::vector<ParameterState*> parameters;
  std::vector<std::size_t> starts;   ///< by parameter
  std::vector<std::size_t> offsets;  ///< as in Collective
  bool operator==(const BucketLayout&) const = default;

  DType dtype() const { return parameters[0]->dtype; }
  std::size_t count() const { return offsets.back(); }

  /// Lays a parameter after the others.
  void add(ParameterState& parameter) {
    starts.push_back(end());
    parameters.push_back(&parameter);
  }
  /// Of the last parameter, with its padding.
  std::size_t end() const {
    if (parameters.empty()) return 0;
    return starts.back() +
           round_up(parameters.back()->bytes(), parameter_alignment) / size_of(dtype());
  }

  /// The part of one parameter in a rank's shard, which lies at `shard` unless that is null.
  Share share(std::size_t index, int rank, std::byte* shard) const {
    const std::size_t start = starts[index], end = start + parameters[index]->count;
    const std::size_t first = std::clamp(offsets[rank], start, end);
    const std::size_t count = std::clamp(offsets[rank + 1], start, end) - first;
    const bool has_memory = shard && count > 0;
    return {has_memory ? shard + (first - offsets[rank]) * size_of(dtype()) : nullptr,
            first - start, count};
  }
};

}  // namespace ebb::detail
