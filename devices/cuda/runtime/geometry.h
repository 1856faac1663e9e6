// How work is divided among a GPU's threads.
#pragma once

#include <cstdint>

#include "devices/base/rounding.h"
#include "devices/primitives/primitives.h"

namespace ebb::detail::gpu {

/// Turns division by a number from 1 to 2^31 into multiplication: for x below 2^31,
/// x / value == ((x * multiplier >> 32) + x) >> shift.
struct Divisor {
  explicit Divisor(std::int64_t divisor);
  std::uint32_t value, shift, multiplier;
};

/// One pass of a reduction. A team of `columns` by `lanes` threads reduces neighbouring columns,
/// with its lanes spread along the length. A block holds `teams`. All are powers of two.
struct ReductionPass {
  static constexpr int block = 512;  ///< threads, at most
  std::int64_t outer = 1, length = 1, inner = 1;
  int columns = 1, lanes = 1, teams = 1;
  std::int64_t tiles = 1;   ///< teams across `inner`
  std::int64_t blocks = 1;  ///< for each part
  /// The length is cut into parts of `span` elements, and the result is [outer, parts, inner].
  std::int64_t parts = 1, span = 1;
};

/// Cuts the length into parts only if `may_split` and the GPU would otherwise be mostly idle.
ReductionPass plan_reduction(std::int64_t outer, std::int64_t length, std::int64_t inner,
                             int processors, bool may_split);

/// The threads that share a row: a power of two up to 1024.
int softmax_lanes(const Softmax& softmax, int processors);

/// Whether a scatter is best done by each element of the result scanning all its indices.
bool scatter_scans(const Indexing& indexing);
/// Whether it gives each list to a warp instead. That rounds many times, so not in 16 bits.
bool scatters_by_warps(const Indexing& indexing);

/// Ebb's own kernel for products makes square tiles of C, taking a chunk of k at a time.
inline constexpr int small_tile = 32, small_chunk = 128;
/// Whether that kernel would give each processor at most `chunks` chunks. Eight take about the time
/// that the host needs to call cuBLASLt.
bool is_small(const Product& product, int processors, int chunks = 8);

/// As Backend::granule. cuBLASLt's best kernels need lines of a multiple of 16 bytes, and the
/// others are up to seven times slower. A small product would not earn the copies back.
std::int64_t tensor_core_granule(const Product& product);

/// Rounds a size up to three significant bits, so that similar sizes share one choice of algorithm.
std::int64_t bucket_of(std::int64_t size);

/// Whether each channel has one filter of its own, of a size that Ebb's depthwise kernels take.
bool is_depthwise(const Convolution& convolution);
/// How many of a pixel's packs of channels a block of those kernels takes: up to 16, and with few
/// threads left idle in the last block.
int depthwise_tile(int packs);

/// Kernels index within an image or the filters in 32 bits. These throw if that would not do.
void check_limits(const Convolution& convolution);
void check_limits(const Pooling& pooling);

/// These are doubles because a count may pass 2^63.
double multiply_adds(const Product& product);
double multiply_adds(const Convolution& convolution);

/// Below this many multiply-adds TF32 gains nothing, so it is not worth its rounding.
inline constexpr double tf32_threshold = 1 << 24;

/// One launch rounds so many arrays to 16 bits.
inline constexpr std::size_t most_casts = 128;

/// Whether the product has so few rows that reading its weights is all its cost.
bool streams_weights(const CodedProduct& product);

/// How many blocks share the keys of one query, which each takes in rounds of `round`.
int parts_of_keys(const StoredAttention& shape, int round, int processors);

}  // namespace ebb::detail::gpu
