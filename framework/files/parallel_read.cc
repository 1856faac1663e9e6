// Sharing the pieces of a large read among a few threads.
#include "framework/files/parallel_read.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "devices/base/blocked_signals.h"

namespace ebb::detail {
namespace {

/// More gain little, since memory or the disk is the limit by then.
constexpr int most_reading_threads = 4;

}  // namespace

ParallelRead::ParallelRead(int most_threads, std::uint64_t bytes, std::size_t buffer_bytes)
    : threads_(bytes < 64 << 20 ? 1 : std::clamp(most_threads, 1, most_reading_threads)),
      buffer_bytes_(buffer_bytes),
      buffers_(new std::byte[threads_ * buffer_bytes]) {}

void ParallelRead::run(std::size_t pieces,
                       const std::function<void(std::size_t piece, std::byte* buffer)>& work) {
  // Pieces are taken in order, so that the disk still sees one sequential read.
  std::atomic<std::size_t> next = 0;
  std::array<std::exception_ptr, most_reading_threads> failures;
  const auto take_pieces = [&](std::size_t thread) {
    try {
      for (std::size_t piece = next++; piece < pieces; piece = next++)
        work(piece, buffers_.get() + thread * buffer_bytes_);
    } catch (...) {
      failures[thread] = std::current_exception();
      next = pieces;
    }
  };
  std::array<std::thread, most_reading_threads> others;
  for (std::size_t thread = 1; thread < threads_; ++thread) {
    try {
      const BlockedSignals blocked;
      others[thread] = std::thread(take_pieces, thread);
    } catch (const std::exception&) {
      break;  // Those that did start do it all.
    }
  }
  take_pieces(0);
  for (std::thread& other : others) {
    if (other.joinable()) other.join();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace ebb::detail
