// What data-parallel training needs of a way for processes to talk.
#pragma once

#include <ebb/dtype.h>

#include <cstddef>
#include <span>

namespace ebb {

/// An array that every rank holds. Rank r owns the elements from offsets[r] to offsets[r + 1],
/// which may be none. All ranks pass the same type and offsets.
struct Collective {
  void* data = nullptr;
  DType dtype = DType::u8;               ///< f32, f64 or u8
  std::span<const std::size_t> offsets;  ///< one more than there are ranks, from 0
  double time_limit = 0;                 ///< in seconds; a call that waits longer should throw
};

/// A host program can implement this, or use <ebb/mpi.h>. All memory is the host's. Calls come one
/// at a time, in the same order on every rank, and none comes after one has thrown.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Replaces the elements that this rank owns with their sums over all ranks, and leaves the
  /// others as they are. Never for u8.
  virtual void reduce_scatter(const Collective& collective) = 0;
  /// Replaces every other element with its owner's.
  virtual void all_gather(const Collective& collective) = 0;
  /// Whether calls may come from another thread than the one that called replicate(). If not,
  /// gradients travel after the backward pass instead of during it.
  virtual bool allows_other_threads() const { return false; }
};

}  // namespace ebb
