// Finds things by hash. It holds only their numbers: the owner keeps them, and compares them whole.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "devices/base/recycler.h"

namespace ebb::detail {

class Hash {
 public:
  template <class... Words>
  explicit Hash(Words... words) {
    (add(words), ...);
  }
  template <class Word>
  void add(Word word) {
    mixed_ = (mixed_ + static_cast<std::uint64_t>(word)) * 0x9E3779B97F4A7C15;
  }
  std::uint32_t value() const { return static_cast<std::uint32_t>(mixed_ >> 32); }

 private:
  std::uint64_t mixed_ = 1;
};

template <template <class> class Allocator>
class BasicHashIndex {
 public:
  static constexpr std::uint32_t absent = ~std::uint32_t{0};

  /// The number with that hash for which `matches(number)` holds, or `absent`.
  template <class Matches>
  std::uint32_t find(Hash hash, const Matches& matches) const {
    for (std::uint32_t at = hash.value();; ++at) {
      const Slot slot = slots_[at & mask_];
      if (slot.number == absent || (slot.hash == hash.value() && matches(slot.number))) {
        return slot.number;
      }
    }
  }

  /// Gives the next number, counting from 0. If it throws, nothing has changed.
  [[gnu::noinline]] std::uint32_t add(Hash hash) {
    if (count_ > mask_ / 4) move_to(2 * slots_.size());
    place({hash.value(), count_});
    return count_++;
  }

  /// Takes back the latest number, whose hash that is.
  void remove_last(Hash hash) noexcept {
    std::uint32_t at = hash.value();
    for (--count_; slots_[at & mask_].number != count_;) ++at;
    slots_[at & mask_] = {};
    while (slots_[++at & mask_].number != absent) place(std::exchange(slots_[at & mask_], {}));
  }

  /// Gives up room, if it has far too much. If it throws, nothing has changed.
  void shrink() {
    const std::size_t enough = std::bit_ceil(8 * std::size_t{count_} + 64);
    if (enough < slots_.size() / 2) move_to(enough);
  }

 private:
  struct Slot {
    std::uint32_t hash = 0, number = absent;
  };
  using Slots = std::vector<Slot, Allocator<Slot>>;

  void move_to(std::size_t size) {
    const Slots old = std::exchange(slots_, Slots(size));
    mask_ = static_cast<std::uint32_t>(size - 1);
    for (const Slot slot : old) {
      if (slot.number != absent) place(slot);
    }
  }

  void place(Slot slot) {
    std::uint32_t at = slot.hash;
    while (slots_[at & mask_].number != absent) ++at;
    slots_[at & mask_] = slot;
  }

  std::uint32_t mask_ = 63, count_ = 0;
  Slots slots_ = Slots(mask_ + 1);
};

using HashIndex = BasicHashIndex<RecyclingAllocator>;
/// For an index that outlives plans, whose outgrown tables would only pile up in a recycler.
using LastingHashIndex = BasicHashIndex<std::allocator>;

}  // namespace ebb::detail
