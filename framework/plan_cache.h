// The plans of recent requests, found by their whole key.
#pragma once

#include "framework/executor.h"

namespace ebb::detail {

/// Holds a bounded number of plans, of bounded total size, and drops the least recently used.
class PlanCache {
 public:
  using Key = std::vector<std::uint32_t>;

  Executor* find(const Key& key);
  Executor& add(const Key& key, Plan plan);
  void clear();

 private:
  struct Entry {
    Key key;
    std::size_t bytes;  ///< an estimate
    Executor executor;
    bool reused = false;
  };

  std::vector<std::unique_ptr<Entry>> entries_;  ///< the most recently used first
  std::size_t bytes_ = 0;
};

}  // namespace ebb::detail
