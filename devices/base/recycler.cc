// Lists of freed blocks, by size.
#include "devices/base/recycler.h"

#include <bit>
#include <new>

#include "devices/base/poison.h"

namespace ebb::detail {
namespace {

/// Null outside the calls of a graph, so threads and contexts share nothing through it.
thread_local Recycler* recycler_in_use = nullptr;

int order_of(std::size_t bytes) {
  return static_cast<int>(std::bit_width(bytes > 32 ? bytes - 1 : 31));
}

void* pop_block(void*& newest, std::size_t bytes) {
  set_poisoned(newest, bytes, false);
  return std::exchange(newest, *static_cast<void**>(newest));
}

}  // namespace

Recycler::~Recycler() {
  for (std::size_t order = 0; order < newest_.size(); ++order) {
    while (newest_[order]) ::operator delete(pop_block(newest_[order], std::size_t{1} << order));
  }
}

Recycler::Use::Use(Recycler& recycler) : outer_(std::exchange(recycler_in_use, &recycler)) {}
Recycler::Use::~Use() { recycler_in_use = outer_; }

void* Recycler::take(std::size_t bytes) {
  const int order = order_of(bytes);
  if (order > largest_order) return ::operator new(bytes);
  const std::size_t size = std::size_t{1} << order;
  Recycler* const recycler = recycler_in_use;
  void* block = nullptr;
  if (recycler && recycler->newest_[order]) {
    recycler->bytes_ -= size;
    block = pop_block(recycler->newest_[order], size);
  } else {
    block = ::operator new(size);
  }
  set_poisoned(static_cast<std::byte*>(block) + bytes, size - bytes, true);
  return block;
}

void Recycler::give(void* block, std::size_t bytes) noexcept {
  constexpr std::size_t limit = 64 << 20;
  const int order = order_of(bytes);
  Recycler* const recycler = recycler_in_use;
  if (order > largest_order || !recycler || recycler->bytes_ + 2 * bytes > limit) {
    return ::operator delete(block);
  }
  const std::size_t size = std::size_t{1} << order;
  set_poisoned(block, sizeof block, false);
  *static_cast<void**>(block) = std::exchange(recycler->newest_[order], block);
  set_poisoned(block, size, true);
  recycler->bytes_ += size;
}

}  // namespace ebb::detail
