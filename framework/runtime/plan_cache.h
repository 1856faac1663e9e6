// The plans of recent requests, found by their whole structure or else by their outline.
#pragma once

#include "framework/planner/planner.h"
#include "framework/runtime/executor.h"

namespace ebb::detail {

/// Holds a bounded number of plans, of bounded total size, and drops the least recently used.
class PlanCache {
 public:
  Executor* find(const Request& request);
  /// The plan with the draft's outline, refitted for its request. Null if there is none.
  Executor* refit(const Request& request, const Draft& draft, WeightCache& weights);
  /// Whether a request that the cache lacked is likely enough to come again. Where shapes never
  /// repeat, copying each request and holding its plan would only push live data out of the caches.
  bool admits(const Request& request, const Draft& draft);
  Executor& add(const Request& request, const Draft& draft, Plan plan);
  void clear();

 private:
  struct Known : Recycled {
    List<Entry> entries;
    List<EntryId> edges;
    EntryId loss;
    bool keeps_all;
    List<std::uint32_t> outline;
    std::size_t bytes;  ///< an estimate
    Executor executor;
    bool has_recurred;            ///< its request has come more than once
    std::uint32_t last_hash = 0;  ///< of the request that it was last refitted for
  };

  Known& move_to_front(List<std::unique_ptr<Known>>::iterator found);
  /// Whether so many plans have served only once that a new request must come twice to get in.
  bool is_selective() const;

  List<std::unique_ptr<Known>> known_;  ///< the most recently used first
  std::size_t bytes_ = 0;
  std::array<std::uint32_t, 256> refused_{};  ///< the hashes of requests not admitted, in a ring
  std::size_t refusals_ = 0;
};

}  // namespace ebb::detail
