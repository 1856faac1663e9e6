// Storage for plain data that its owner fills and counts.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>

#include "devices/base/recycler.h"

namespace ebb::detail {

/// For the loops that run once for each node of a graph: one check makes room for many writes, and
/// what is never written is never touched.
template <class T>
class RawArray {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  RawArray() = default;
  RawArray(RawArray&& other) noexcept : memory_(std::exchange(other.memory_, {nullptr, {0}})) {}
  RawArray& operator=(RawArray&& other) noexcept {
    memory_ = std::exchange(other.memory_, {nullptr, {0}});
    return *this;
  }
  ~RawArray() = default;

  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](std::size_t i) const { return data()[i]; }
  std::size_t capacity() const { return memory_.get_deleter().capacity; }

  /// Only the first `kept` elements survive growth. If it throws, nothing has changed.
  void reserve(std::size_t count, std::size_t kept = 0) {
    if (count <= capacity()) return;
    count = std::max(count, 2 * capacity());
    Memory larger(Recycler::take(count * sizeof(T)), {count});
    if (kept > 0) std::memcpy(larger.get(), memory_.get(), kept * sizeof(T));
    memory_ = std::move(larger);
  }

 private:
  struct Free {
    std::size_t capacity;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): lists of pointers are meant.
    void operator()(void* memory) const noexcept { Recycler::give(memory, capacity * sizeof(T)); }
  };
  using Memory = std::unique_ptr<void, Free>;

  Memory memory_{nullptr, {0}};
};

}  // namespace ebb::detail
