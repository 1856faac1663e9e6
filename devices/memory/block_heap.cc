// First-fit allocation over a pool's reservations, and the Block that owns one allocation.
#include "devices/memory/block_heap.h"

#include <algorithm>
#include <functional>

#include "devices/base/fail.h"
#include "devices/base/host_memory.h"
#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

std::size_t footprint(std::size_t bytes) { return round_up(std::max<std::size_t>(bytes, 1), 256); }

}  // namespace

std::byte* BlockHeap::allocate(std::size_t bytes) {
  pool_.check_request(bytes);
  {
    const std::lock_guard lock(mutex_);
    if (std::byte* data = first_fit(bytes, false)) return data;
  }
  // Growing may wait for a GPU's stream, whose holder may want this heap, so lock the stream first.
  const Backend::Use use(pool_.backend());
  const std::lock_guard lock(mutex_);
  if (std::byte* data = first_fit(bytes, true)) return data;
  chunks_.reserve(chunks_.size() + 1);
  Chunk chunk{pool_.lease(footprint(bytes), chunks_.size()), {}};
  chunk.gaps.push_back({0, chunk.memory.capacity()});
  std::byte* data = carve(chunk, 0, bytes);
  chunks_.push_back(std::move(chunk));
  return data;
}

std::byte* BlockHeap::first_fit(std::size_t bytes, bool may_grow) {
  for (Chunk& chunk : chunks_) {
    const std::size_t usable = may_grow ? chunk.memory.capacity() : chunk.memory.committed();
    for (std::size_t index = 0; index < chunk.gaps.size(); ++index) {
      const auto [start, end] = chunk.gaps[index];
      if (start + footprint(bytes) <= std::min(end, usable)) return carve(chunk, index, bytes);
    }
  }
  return nullptr;
}

std::byte* BlockHeap::carve(Chunk& chunk, std::size_t index, std::size_t bytes) {
  const std::size_t start = chunk.gaps[index].start, end = start + footprint(bytes);
  // There is at most one more gap than blocks. Reserving that many keeps free() from allocating.
  if (chunk.gaps.capacity() < chunk.blocks + 2) chunk.gaps.reserve(2 * chunk.blocks + 2);
  pool_.grow(chunk.memory, end);
  pool_.charge(end - start);
  chunk.gaps[index].start = end;
  if (end == chunk.gaps[index].end) chunk.gaps.erase(chunk.gaps.begin() + index);
  ++chunk.blocks;
  chunk.memory.set_poisoned(start, bytes, false);
  return chunk.memory.data() + start;
}

void BlockHeap::free(std::byte* data, std::size_t bytes) noexcept {
  std::unique_lock lock(mutex_);
  const auto chunk = std::find_if(chunks_.begin(), chunks_.end(), [&](const Chunk& candidate) {
    const std::byte* first = candidate.memory.data();
    return !std::less<>()(data, first) && std::less<>()(data, first + candidate.memory.capacity());
  });
  const std::size_t start = data - chunk->memory.data(), end = start + footprint(bytes);
  chunk->memory.set_poisoned(start, end - start, true);
  pool_.refund(end - start);
  if (--chunk->blocks == 0) {
    Reservation memory = std::move(chunk->memory);
    chunks_.erase(chunk);
    lock.unlock();
    pool_.give_back(std::move(memory));
    return;
  }
  std::vector<Gap>& gaps = chunk->gaps;
  auto gap = std::partition_point(gaps.begin(), gaps.end(),
                                  [&](const Gap& other) { return other.end < start; });
  if (gap == gaps.end() || gap->start > end) {
    gaps.insert(gap, {start, end});
  } else if (gap->start == end) {
    gap->start = start;
  } else if (gap + 1 != gaps.end() && gap[1].start == end) {
    gap->end = gap[1].end;
    gaps.erase(gap + 1);
  } else {
    gap->end = end;
  }
}

Block::Block(const Device& device, std::size_t bytes, Pool pool)
    : device_(device),
      heap_(&state_of(device).pool(pool).blocks()),
      data_(heap_->allocate(bytes)),
      size_(bytes) {}

Block Block::shared(std::size_t bytes) {
  Block block;
  block.data_ = static_cast<std::byte*>(map_shared_host_memory(bytes));
  if (!block.data_) fail("cpu: the system refuses {} of shared memory", format_bytes(bytes));
  block.size_ = bytes;
  return block;
}

Block::~Block() {
  if (data_ == nullptr) return;
  heap_ ? heap_->free(data_, size_) : release_host_memory(data_, size_);
}

}  // namespace ebb::detail
