// How work is divided among a GPU's threads.
#include "devices/cuda/runtime/geometry.h"

#include <algorithm>
#include <bit>

#include "devices/base/fail.h"

namespace ebb::detail::gpu {
namespace {

/// The least power of two that reaches `x`, or `limit` if that is less.
int power_of_two(std::int64_t x, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(x, limit))));
}

void check_count(const char* what, double count) {
  if (count >= 0x1p31) fail("on a GPU, {} must be below 2^31, but is {:.0f}", what, count);
}

void check_image(const std::array<WindowAxis, 2>& axes, std::int64_t channels) {
  double elements = channels;
  for (const WindowAxis& axis : axes) {
    check_count("a window's stride", axis.stride);
    elements *= axis.before + axis.input + axis.after;
  }
  check_count("the size of one padded image", elements);
}

}  // namespace

Divisor::Divisor(std::int64_t divisor)
    : value(divisor),
      shift(std::bit_width(value - 1)),
      multiplier((((std::uint64_t{1} << shift) - value) << 32) / value + 1) {}

ReductionPass plan_reduction(std::int64_t outer, std::int64_t length, std::int64_t inner,
                             int processors, bool may_split) {
  constexpr int block = ReductionPass::block;
  constexpr int batch = 8;  // loads that a thread has in flight
  ReductionPass pass{.outer = outer, .length = length, .inner = inner, .span = length};
  const auto arrange = [&](int columns) {
    pass.columns = columns;
    pass.lanes = power_of_two(divide_up(length, batch), block / columns);
    pass.tiles = divide_up(inner, columns);
    pass.teams = std::clamp(128 / (columns * pass.lanes), 1, 64);  // CUDA's limit along z
    pass.blocks = divide_up(outer * pass.tiles, pass.teams);
  };
  arrange(power_of_two(inner, 32));
  if (may_split && length > 8 * batch * pass.lanes && pass.blocks < 2 * processors) {
    const std::int64_t parts =
        std::min(divide_up(length, batch * pass.lanes), 4 * processors / pass.blocks);
    pass.span = round_up(divide_up(length, parts), batch * pass.lanes);
    pass.parts = divide_up(length, pass.span);
    return pass;
  }
  // Narrower teams read less tidily, but bring in more processors.
  while (pass.columns > 4 && pass.blocks < processors && length > batch * pass.lanes) {
    arrange(pass.columns / 2);
  }
  return pass;
}

int softmax_lanes(const Softmax& softmax, int processors) {
  if (softmax.length <= 256) return power_of_two(softmax.length, 32);
  const int per_thread = softmax.rows >= 4 * processors ? 16 : 4;
  return power_of_two(divide_up(softmax.length, per_thread), 1024);
}

bool scatter_scans(const Indexing& indexing) {
  if (indexing.accumulate) return false;
  const std::int64_t results = indexing.outer * indexing.length * indexing.inner;
  return indexing.count <= 4 || (indexing.count <= 64 && results <= (1 << 25) / indexing.count);
}

bool scatters_by_warps(const Indexing& indexing) {
  return indexing.kind != Indexing::Kind::gather && !scatter_scans(indexing) &&
         indexing.inner == 1 && indexing.sharers == 1 && indexing.count <= 64 * indexing.outer;
}

bool is_small(const Product& product, int processors, int chunks) {
  if (product.dtype != DType::f32 || product.batch > 1) return false;
  const std::int64_t tiles = divide_up(product.m, small_tile) * divide_up(product.n, small_tile);
  // A processor takes about two microseconds for each chunk.
  return divide_up(tiles, processors) <= chunks / divide_up(product.k, small_chunk);
}

std::int64_t tensor_core_granule(const Product& product) {
  const std::int64_t granule = 16 / size_of(product.dtype);
  std::array sizes{product.m, product.n, product.k};
  std::ranges::sort(sizes);
  if (sizes[0] >= 128) return multiply_adds(product) >= 0x1p28 ? granule : 1;
  // A thin product only reads its largest matrix once, so that must not need a copy.
  const bool gains = is_low_precision(product.dtype) && sizes[0] > 1 &&
                     sizes[1] * sizes[2] >= 1 << 22 && sizes[1] % granule == 0 &&
                     sizes[2] % granule == 0;
  return gains ? granule : 1;
}

bool is_depthwise(const Convolution& convolution) {
  const auto& [rows, columns] = convolution.axes;
  const double pixels = static_cast<double>(convolution.batch) *
                        std::max(rows.input * columns.input, rows.output * columns.output);
  return convolution.groups == convolution.channels &&
         convolution.filters == convolution.channels && convolution.dtype != DType::f64 &&
         convolution.channels * size_of(convolution.dtype) % 16 == 0 &&
         rows.size * columns.size <= 81 && pixels < 0x1p30;
}

int depthwise_tile(int packs) {
  if (packs <= 16) return packs;
  int best = 16;
  for (int tile = 15; tile >= 6; --tile) {
    if (round_up(packs, tile) < round_up(packs, best)) best = tile;
  }
  return best;
}

std::int64_t bucket_of(std::int64_t size) {
  const auto exact = static_cast<std::size_t>(size);
  return static_cast<std::int64_t>(
      round_up(exact, std::max<std::size_t>(std::bit_floor(exact) / 4, 1)));
}

void check_limits(const Convolution& convolution) {
  check_image(convolution.axes, std::max(convolution.channels, convolution.filters));
  const std::int64_t depth = convolution.channels / convolution.groups;
  check_count("the size of the filters", static_cast<double>(convolution.filters) * depth *
                                             convolution.axes[0].size * convolution.axes[1].size);
}

void check_limits(const Pooling& pooling) { check_image(pooling.axes, pooling.channels); }

double multiply_adds(const Product& product) {
  return static_cast<double>(product.batch) * product.m * product.n * product.k;
}

double multiply_adds(const Convolution& convolution) {
  const std::int64_t depth = convolution.channels / convolution.groups;
  double count = static_cast<double>(convolution.batch) * convolution.filters * depth;
  for (const WindowAxis& axis : convolution.axes) count *= axis.output * axis.size;
  return count;
}

bool streams_weights(const CodedProduct& product) {
  // Beyond these, tensor cores win, though quantized weights are decoded for them first.
  const bool is_as_cublas_takes =
      is_low_precision(product.dtype) && !has_scales(product.row.coding);
  return product.dtype != DType::f64 && product.m <= (is_as_cublas_takes ? 4 : 16) &&
         product.row.columns % coded_run == 0 && std::max(product.n, product.row.columns) < 1 << 26;
}

int parts_of_keys(const StoredAttention& shape, int round, int processors) {
  const std::int64_t rounds = divide_up(shape.capacity, round);
  // Joining the parts costs about as much as a round.
  if (rounds <= 2) return 1;
  return static_cast<int>(std::min<std::int64_t>(
      rounds, divide_up(2 * processors, shape.lines * shape.group * shape.queries)));
}

}  // namespace ebb::detail::gpu
