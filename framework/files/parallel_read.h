// Sharing the pieces of a large read among a few threads.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include "devices/base/blocked_signals.h"

namespace ebb::detail {

class ParallelRead {
 public:
  /// For work on `bytes` in all. Less than 64 MB of it is left to the caller's thread.
  ParallelRead(int threads, std::uint64_t bytes, std::size_t buffer_bytes)
      : threads_(bytes < 64 << 20 ? 1 : std::clamp(threads, 1, most_threads)),
        buffer_bytes_(buffer_bytes),
        buffers_(new std::byte[threads_ * buffer_bytes]) {}

  /// Calls work(piece, buffer) for each number below `pieces`, with a buffer that is its thread's
  /// own. Throws only what `work` throws.
  void run(std::size_t pieces, const auto& work) {
    // Pieces are taken in order, so that the disk still sees one sequential read.
    std::atomic<std::size_t> next = 0;
    std::array<std::exception_ptr, most_threads> failures;
    const auto take_pieces = [&](std::size_t thread) {
      try {
        for (std::size_t piece = next++; piece < pieces; piece = next++)
          work(piece, buffers_.get() + thread * buffer_bytes_);
      } catch (...) {
        failures[thread] = std::current_exception();
        next = pieces;
      }
    };
    std::array<std::jthread, most_threads> others;
    for (std::size_t thread = 1; thread < threads_; ++thread) {
      try {
        const BlockedSignals blocked;
        others[thread] = std::jthread(take_pieces, thread);
      } catch (const std::exception&) {
        break;  // The threads that did start do it all.
      }
    }
    take_pieces(0);
    others = {};  // Joins them.
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
  }

 private:
  /// More gain little, since memory or the disk is the limit by then.
  static constexpr int most_threads = 4;

  std::size_t threads_, buffer_bytes_;
  std::unique_ptr<std::byte[]> buffers_;  ///< not a vector, which would write to every page
};

}  // namespace ebb::detail
