// Groups a run's uses of buckets into stays, and packs those that never meet into the same memory.
#include "framework/parallel/gather_window.h"

#include <algorithm>
#include <numeric>

#include "devices/base/rounding.h"

namespace ebb::detail {
namespace {

/// An array travels while this many other stays begin.
constexpr std::size_t stays_ahead = 2;

}  // namespace

void GatherWindow::start(std::size_t usual_bytes) {
  usual_bytes_ = usual_bytes;
  arrays.clear();
  stays.clear();
}

void GatherWindow::use(std::size_t array, std::size_t launch) {
  Array& used = arrays[array];
  const std::size_t left = used.seen > 0 ? stays[used.stay].end : 0;
  const bool is_held =
      used.seen > 0 && (used.is_gradient || used.bytes < usual_bytes_ / 4 || left > launch ||
                        stays.size() - used.seen <= stays_ahead + 1);
  if (!is_held) {
    used.stay = stays.size();
    stays.push_back({array, left, launch, 0, 0});
  }
  stays[used.stay].end = launch + 1;
  used.seen = stays.size();
}

void GatherWindow::add_margins(std::size_t launches) {
  for (std::size_t i = 0; i < stays.size(); ++i) {
    Stay& stay = stays[i];
    if (arrays[stay.array].is_gradient) {
      const auto next = std::ranges::lower_bound(stays, stay.end, {}, &Stay::first) - stays.begin();
      stay.from = stay.first;
      stay.to = next + stays_ahead < stays.size() ? stays[next + stays_ahead].first : launches;
    } else {
      stay.from = std::max(stay.from, i < stays_ahead ? 0 : stays[i - stays_ahead].first);
      stay.to = stay.end;
    }
  }
}

/// Two arrays that are each a good part of the model, such as an embedding and its gradient, do not
/// get margins that would make them meet.
void GatherWindow::keep_large_apart() {
  std::size_t total = 0;
  for (const Array& array : arrays) total += array.is_gradient || array.seen == 0 ? 0 : array.bytes;
  order_.clear();
  for (std::size_t i = 0; i < stays.size(); ++i) {
    if (arrays[stays[i].array].bytes > std::max(total / 8, usual_bytes_)) order_.push_back(i);
  }
  for (const std::size_t i : order_) {
    for (const std::size_t j : order_) {
      Stay &earlier = stays[i], &later = stays[j];
      if (earlier.end > later.first) continue;
      later.from = std::max(later.from, earlier.end);
      earlier.to = std::min(earlier.to, later.from);
    }
  }
}

void GatherWindow::find_conflicts() {
  conflicts_.clear();
  for (std::size_t i = 0; i < stays.size(); ++i) {
    for (std::size_t j = i + 1; j < stays.size(); ++j) {
      if (j >= stays_ahead && stays[j - stays_ahead].first >= stays[i].to) break;
      if (stays[j].from >= stays[i].to) continue;
      conflicts_.emplace_back(stays[i].array, stays[j].array);
      conflicts_.emplace_back(stays[j].array, stays[i].array);
    }
  }
  std::ranges::sort(conflicts_);
}

/// First fit, with the largest arrays first.
std::size_t GatherWindow::place(std::size_t launches) {
  add_margins(launches);
  keep_large_apart();
  find_conflicts();
  const auto rank_of = [&](std::size_t array) { return std::pair(~arrays[array].bytes, array); };
  order_.resize(arrays.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, rank_of);
  std::size_t size = 0;
  for (const std::size_t id : order_) {
    Array& array = arrays[id];
    if (array.seen == 0) continue;
    taken_.clear();
    for (auto next = std::ranges::lower_bound(conflicts_, std::pair(id, std::size_t{0}));
         next != conflicts_.end() && next->first == id; ++next) {
      const std::size_t other = next->second;
      if (rank_of(other) < rank_of(id))
        taken_.emplace_back(arrays[other].offset, arrays[other].offset + arrays[other].bytes);
    }
    std::ranges::sort(taken_);
    for (const auto& [start, end] : taken_) {
      if (array.offset + array.bytes > start)
        array.offset = std::max(array.offset, round_up(end, 256));
    }
    size = std::max(size, array.offset + array.bytes);
  }
  return size;
}

}  // namespace ebb::detail
