// Host memory that is used again from one plan to the next.
//
// A graph whose shapes change plans at every step, with a thousand short-lived lists. From malloc
// they would cost a tenth of the time, and the large ones a fault for each page.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

namespace ebb::detail {

/// Keeps freed blocks, up to 64 MB. Every block is an allocation of its own, so it may be freed on
/// any thread, into any recycler or none, and may outlive the one that it came from.
class Recycler {
 public:
  Recycler() = default;
  ~Recycler();
  Recycler(const Recycler&) = delete;
  Recycler& operator=(const Recycler&) = delete;

  /// While it lives, take() and give() on this thread go through the recycler.
  class Use {
   public:
    explicit Use(Recycler& recycler);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    Recycler* outer_;
  };

  static void* take(std::size_t bytes);
  /// `bytes` is as it was for take().
  static void give(void* block, std::size_t bytes) noexcept;

 private:
  /// Blocks of up to 16 MB have a power of two for a size. Larger ones are not kept.
  static constexpr int largest_order = 24;

  std::array<void*, largest_order + 1> newest_{};  ///< a free list for each power of two
  std::size_t bytes_ = 0;
};

template <class T>
struct RecyclingAllocator {
  using value_type = T;

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): lists of pointers are meant.
  T* allocate(std::size_t count) {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    return static_cast<T*>(Recycler::take(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t count) noexcept {
    Recycler::give(block, count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const RecyclingAllocator&) const = default;
};

/// A base for classes that planning makes with `new`.
struct Recycled {
  // NOLINTNEXTLINE(misc-new-delete-overloads, cert-dcl54-cpp): the sized form is its match.
  static void* operator new(std::size_t bytes) { return Recycler::take(bytes); }
  static void operator delete(void* block, std::size_t bytes) { Recycler::give(block, bytes); }
};

// The containers for planning, whose contents are made anew with each plan.
template <class T>
using List = std::vector<T, RecyclingAllocator<T>>;
template <class T>
using Deque = std::deque<T, RecyclingAllocator<T>>;
template <class Key>
using Set = std::set<Key, std::less<>, RecyclingAllocator<Key>>;
template <class Key, class Value>
using Map = std::map<Key, Value, std::less<>, RecyclingAllocator<std::pair<const Key, Value>>>;

}  // namespace ebb::detail
