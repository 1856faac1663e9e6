// One of a device's four pools, and the two ways to take memory from it.
#pragma once

#include <ebb/device.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

namespace ebb::detail {

using PoolSizes = std::array<std::size_t, 4>;  ///< bytes, in the order of Pool

struct PoolLimits {
  std::optional<std::size_t> total;
  std::optional<PoolSizes> each;
};

class MemoryPool;

/// A bump allocator leased from a pool, for one thread at a time. What it gives never moves, and
/// it keeps its memory when it rewinds. It must not outlive its device.
class Stack {
 public:
  explicit Stack(MemoryPool& pool);
  ~Stack();
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// Never null. Takes no lock and makes no system call unless the stack must grow. If that fails,
  /// or would pass a limit, it throws and nothing changes. `alignment` is a power of two up to 256.
  void* allocate(std::size_t bytes, std::size_t alignment = 256);
  /// 0 when empty, and larger after each allocation of a byte or more. The same requests from the
  /// same position give the same addresses.
  std::size_t position() const;
  /// Frees what was allocated after position() was `position`.
  void rewind(std::size_t position) noexcept;
};

/// Memory that is freed on its own, at a multiple of 256. It keeps its device alive.
class Block {
 public:
  Block() = default;
  Block(const Device& device, std::size_t bytes, Pool pool = Pool::parameters);
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  /// Null only when default-constructed or moved from.
  std::byte* data() const;
  std::size_t size() const;
};

}  // namespace ebb::detail
