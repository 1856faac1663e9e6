// Shuffles a data set into batches, and makes them on other threads before they are needed.
#pragma once

#include <ebb/owned.h>
#include <ebb/tensor.h>

#include <functional>
#include <span>

namespace ebb {

struct LoaderOptions {
  Integer batch_size = 1;
  bool shuffle = true;
  bool drop_last = false;  ///< leaves out a last batch that would be smaller
  std::uint64_t seed = 0;
  Integer threads = 0;   ///< to start; with 0, next() makes each batch itself
  Integer prefetch = 2;  ///< the batches that each thread may be ahead by
};

/// The batches, and their order, depend on the seed but not on the threads. Destruction waits for
/// the batches that are being made.
class Loader {
 public:
  using Batch = std::vector<Tensor>;
  /// Gets the numbers of a batch's samples, and a seed of its own for random transforms. Several
  /// threads may call it at once. Tensors for a GPU travel through pinned memory, without waiting.
  using Maker = std::function<Batch(std::span<const std::size_t> samples, std::uint64_t seed)>;

  Loader(Integer samples, Maker make, const LoaderOptions& options = {});

  /// In one epoch.
  std::size_t batches() const;
  /// How many epochs have ended.
  std::size_t epoch() const;
  /// Gives nothing once at the end of each epoch, and then starts the next in a new order. What
  /// the maker throws is thrown here, in place of that batch.
  std::optional<Batch> next();

 private:
  friend class Checkpoint;
  class State;
  State& state() const { return state_.of("Loader"); }

  detail::Owned<State> state_;
};

}  // namespace ebb
