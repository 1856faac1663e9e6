// The plans of recent requests.
#include "framework/runtime/plan_cache.h"

#include <algorithm>

namespace ebb::detail {
namespace {

template <class T>
bool have_same_bytes(const List<T>& a, std::span<const T> b) {
  static_assert(std::has_unique_object_representations_v<T>);
  return a.empty() || std::memcmp(a.data(), b.data(), b.size_bytes()) == 0;
}

/// Hashes only some entries, since a collision merely admits a plan that may not be used again.
std::uint32_t rough_hash(const Request& request, std::span<const std::uint32_t> outline) {
  Hash hash(outline.size());
  for (const std::uint32_t word : outline) hash.add(word);
  if (!outline.empty()) return hash.value();
  hash = Hash(request.entries.size(), request.edges.size());
  for (std::size_t i = 0; i < request.entries.size(); i += 1 + request.entries.size() / 64) {
    hash.add(request.entries[i].signature + request.entries[i].type);
  }
  for (std::size_t i = 0; i < request.edges.size(); i += 1 + request.edges.size() / 64) {
    hash.add(request.edges[i]);
  }
  return hash.value();
}

}  // namespace

Executor* PlanCache::find(const Request& request) {
  // No hash: requests that differ nearly always do so in their size or their first entries, so this
  // costs about one pass over the request, as hashing it would.
  const auto found = std::ranges::find_if(known_, [&](const auto& known) {
    return known->entries.size() == request.entries.size() &&
           known->edges.size() == request.edges.size() && known->loss == request.loss &&
           known->keeps_all == request.keeps_all &&
           have_same_bytes(known->entries, request.entries) &&
           have_same_bytes(known->edges, request.edges);
  });
  return found == known_.end() ? nullptr : &move_to_front(found).executor;
}

PlanCache::Known& PlanCache::move_to_front(List<std::unique_ptr<Known>>::iterator found) {
  (*found)->has_recurred = true;
  std::rotate(known_.begin(), found, found + 1);
  return *known_.front();
}

Executor* PlanCache::refit(const Request& request, const Draft& draft, WeightCache& weights) {
  const auto found = std::ranges::find(known_, draft.outline(), &Known::outline);
  if (draft.outline().empty() || found == known_.end()) return nullptr;
  Known& known = move_to_front(found);
  try {
    known.executor.refit([&](Plan& plan) { draft.refit(plan, weights); });
    // The copy pays only if the very same request comes again.
    const std::uint32_t hash = rough_hash(request, {});
    known.entries.clear();
    if (std::exchange(known.last_hash, hash) == hash) {
      known.edges.assign(request.edges.begin(), request.edges.end());
      known.entries.assign(request.entries.begin(), request.entries.end());
      known.loss = request.loss;
    }
  } catch (...) {
    bytes_ -= known.bytes;
    known_.erase(known_.begin());
    throw;
  }
  return &known.executor;
}

bool PlanCache::is_selective() const {
  std::size_t count = 0, bytes = 0;
  for (const auto& known : known_) {
    count += known->has_recurred ? 0 : 1;
    bytes += known->has_recurred ? 0 : known->bytes;
  }
  return count >= 32 || (count > 1 && bytes >= 8 << 20);
}

bool PlanCache::admits(const Request& request, const Draft& draft) {
  if (!is_selective()) return true;
  const std::uint32_t hash = rough_hash(request, draft.outline());
  if (std::ranges::find(refused_, hash) != refused_.end()) return true;
  refused_[refusals_++ % refused_.size()] = hash;
  // Now and then the oldest plan that served only once is dropped, or a program's first plans would
  // keep the cache selective for good.
  if (refusals_ % 16 == 0) {
    const auto oldest = std::find_if(known_.rbegin(), known_.rend(),
                                     [](const auto& known) { return !known->has_recurred; });
    bytes_ -= (*oldest)->bytes;
    known_.erase(std::next(oldest).base());
  }
  return false;
}

Executor& PlanCache::add(const Request& request, const Draft& draft, Plan plan) {
  constexpr std::size_t max_plans = 256;
  constexpr std::size_t max_bytes = 32 << 20;
  std::size_t bytes = 64 * request.entries.size() + request.edges.size_bytes() +
                      16 * plan.lookups.size() + 128 * plan.addresses.size() +
                      512 * plan.launches.size();
  for (const Plan::Needs& needs : plan.devices) bytes += 4 * needs.tables;
  const bool has_recurred = is_selective();
  while (!known_.empty() && (known_.size() == max_plans || bytes_ + bytes > max_bytes)) {
    bytes_ -= known_.back()->bytes;
    known_.pop_back();
  }
  known_.insert(known_.begin(),
                std::make_unique<Known>(Known{{},
                                              {request.entries.begin(), request.entries.end()},
                                              {request.edges.begin(), request.edges.end()},
                                              request.loss,
                                              request.keeps_all,
                                              draft.outline(),
                                              bytes,
                                              Executor(std::move(plan)),
                                              has_recurred}));
  bytes_ += bytes;
  return known_.front()->executor;
}

void PlanCache::clear() {
  known_.clear();
  bytes_ = 0;
}

}  // namespace ebb::detail
