// A map that forgets the entries that were used longest ago.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <utility>

namespace ebb::detail::gpu {

/// Not thread-safe.
template <class Key, class Value>
class RecentCache {
 public:
  explicit RecentCache(std::size_t capacity) : capacity_(capacity) {}

  /// The value, which now counts as the newest, or null.
  const Value* find(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Keeps the old value if there is one. It forgets nothing, so that the owner can choose the
  /// thread on which values die: follow it with evict().
  void insert(const Key& key, Value value) {
    if (find(key) != nullptr) return;
    Entries added;  // Apart at first, so that a failure leaves the two containers in step.
    added.emplace_front(key, std::move(value));
    places_.emplace(key, added.begin());
    entries_.splice(entries_.begin(), added);
  }

  /// Removes and returns the oldest value, if there are too many.
  std::optional<Value> evict() {
    if (entries_.size() <= capacity_) return std::nullopt;
    std::optional<Value> oldest = std::move(entries_.back().second);
    places_.erase(entries_.back().first);
    entries_.pop_back();
    return oldest;
  }

 private:
  using Entries = std::list<std::pair<Key, Value>>;
  std::size_t capacity_;
  Entries entries_;  ///< newest first
  std::map<Key, typename Entries::iterator> places_;
};

}  // namespace ebb::detail::gpu
