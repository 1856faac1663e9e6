// Sharing the pieces of a large read among a few threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace ebb::detail {

class ParallelRead {
 public:
  /// For work on `bytes` in all. Less than 64 MB of it is left to the caller's thread.
  ParallelRead(int most_threads, std::uint64_t bytes, std::size_t buffer_bytes);

  /// Calls `work` for each number below `pieces`, with a buffer that is its thread's own. Throws
  /// only what `work` throws.
  void run(std::size_t pieces,
           const std::function<void(std::size_t piece, std::byte* buffer)>& work);

 private:
  std::size_t threads_, buffer_bytes_;
  std::unique_ptr<std::byte[]> buffers_;  // NOLINT(modernize-avoid-c-arrays): left untouched
};

}  // namespace ebb::detail
