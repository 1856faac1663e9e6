// Adding and dropping traces.
#include "framework/graph/trace_cache.h"

namespace ebb::detail {

Trace& TraceCache::add(std::unique_ptr<Trace> trace) {
  if (traces_.size() == traces_.capacity()) traces_.reserve(2 * traces_.size() + 16);
  index_.add(hash_of(*trace));
  return *traces_.emplace_back(std::move(trace));
}

void TraceCache::trim(std::size_t used, bool drops_all) noexcept {
  constexpr std::size_t most_spare = 1024;
  const auto is_gone = [](const std::unique_ptr<Trace>& trace) {
    return trace->function.expired();
  };
  const std::span<std::unique_ptr<Trace>> spare = std::span(traces_).subspan(used);
  if (!drops_all && spare.size() <= most_spare && std::ranges::none_of(spare, is_gone)) return;

  for (auto trace = spare.rbegin(); trace != spare.rend(); ++trace)
    index_.remove_last(hash_of(**trace));
  const auto first = traces_.begin() + static_cast<std::ptrdiff_t>(used);
  traces_.erase(std::remove_if(first, traces_.end(), is_gone), traces_.end());
  if (drops_all || traces_.size() - used > most_spare)
    traces_.erase(first, traces_.end() - (drops_all ? 0 : most_spare / 2));
  for (const auto& trace : std::span(traces_).subspan(used)) index_.add(hash_of(*trace));
  for (std::size_t i = 0; drops_all && i < used; ++i) traces_[i]->signature.reset();
}

}  // namespace ebb::detail
