// The plans of recent requests.
#include "framework/plan_cache.h"

#include <algorithm>

namespace ebb::detail {

Executor* PlanCache::find(const Key& key) {
  // No hash: keys that differ nearly always do so in their length or their first words, so this
  // costs about one pass over the key, as hashing it would.
  const auto found =
      std::ranges::find_if(entries_, [&](const auto& entry) { return entry->key == key; });
  if (found == entries_.end()) return nullptr;
  (*found)->reused = true;
  std::rotate(entries_.begin(), found, found + 1);
  return &entries_.front()->executor;
}

Executor& PlanCache::add(const Key& key, Plan plan) {
  constexpr std::size_t max_entries = 256;
  constexpr std::size_t max_bytes = 32 << 20;
  std::size_t bytes = 16 * key.size() + 128 * plan.addresses.size() + 512 * plan.launches.size();
  for (const Plan::Needs& needs : plan.devices) bytes += 3 * needs.tables;
  // Graphs whose shapes never repeat would fill the cache with plans that are never used again.
  constexpr std::ptrdiff_t max_unproven = 32;
  if (std::ranges::count(entries_, false, &Entry::reused) == max_unproven) {
    const auto oldest = std::find_if(entries_.rbegin(), entries_.rend(),
                                     [](const auto& entry) { return !entry->reused; });
    bytes_ -= (*oldest)->bytes;
    entries_.erase(std::next(oldest).base());
  }
  while (!entries_.empty() && (entries_.size() == max_entries || bytes_ + bytes > max_bytes)) {
    bytes_ -= entries_.back()->bytes;
    entries_.pop_back();
  }
  entries_.insert(entries_.begin(),
                  std::make_unique<Entry>(Entry{key, bytes, Executor(std::move(plan))}));
  bytes_ += bytes;
  return entries_.front()->executor;
}

void PlanCache::clear() {
  entries_.clear();
  bytes_ = 0;
}

}  // namespace ebb::detail
