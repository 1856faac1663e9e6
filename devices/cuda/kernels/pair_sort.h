// CUB's radix sort of pairs. Only sort.cu compiles it, which is slow.
#pragma once

#include <cstddef>
#include <cstdint>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// A stable sort of 64-bit keys with 64-bit values, wholly within a kernel's workspace.
class PairSort {
 public:
  struct Lists {
    std::uint64_t *keys, *values;
    std::uint64_t *spare_keys, *spare_values;
    void* scratch;
  };

  /// For keys below 2^key_bits. Needs the stream's lock.
  PairSort(Stream& stream, std::int64_t count, int key_bits);

  std::size_t workspace_bytes() const { return 4 * list_bytes_ + scratch_bytes_; }
  Lists lists_in(void* workspace) const;
  /// Sorts by as many bits as it was made for, or fewer. Lists may trade places with their spares.
  /// Gives the bytes of scratch memory that CUB needs, and with no scratch memory does only that.
  std::size_t run(Lists& lists, int key_bits) const;

 private:
  Stream* stream_;
  std::int64_t count_;
  std::size_t list_bytes_, scratch_bytes_ = 0;
};

}  // namespace ebb::detail::gpu
