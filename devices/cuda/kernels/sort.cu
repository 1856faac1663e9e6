// Sorting with CUB. A row that fits in a tile is sorted by part of a warp or by a block. The first
// few of a longer row are found by rounds, in which each tile passes on its own first few. Other
// long rows go through a radix sort.
//
// CUB's segmented sorts would not do: one waits for the host, and the other gives every row, short
// or long, exactly one block.
#include <algorithm>
#include <bit>
#include <cub/block/block_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/warp/warp_merge_sort.cuh>

#include "devices/cuda/kernels/launch.cuh"
#include "devices/cuda/kernels/pair_sort.h"

namespace ebb::detail::gpu {
namespace {

/// Elements for each thread. An odd number keeps neighbours off each other's shared-memory banks.
constexpr int sorted_each = 9;
constexpr int most_sort_lanes = 512, largest_tile = most_sort_lanes * sorted_each;

/// An unsigned integer of the element's size that rises in the order that Sort asks for.
template <class Key>
__device__ Key key_at(const Sort& shape, const void* x, std::int64_t at) {
  using Float = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;
  constexpr Key sign = ~(~Key{0} >> 1);
  const Key bits = static_cast<const Key*>(x)[at];
  Key key = bits ^ sign;
  if (shape.dtype != DType::i64) {
    // All NaNs are equal, and so are both zeros.
    const auto value = from_bits<Float>(bits);
    key = value != value ? ~Key{0} : value < 0 ? ~bits : bits | sign;
  }
  return shape.descending ? ~key : key;
}

/// One round, which cuts each row's candidates into tiles and keeps the first `count` of each.
struct Round {
  Round(const Sort& shape, std::int64_t candidates)
      : candidates(candidates),
        tiles(divide_up(candidates, largest_tile)),
        kept((tiles - 1) * shape.count +
             std::min(shape.count, candidates - (tiles - 1) * largest_tile)) {}
  std::int64_t candidates, tiles, kept;  ///< for each row
};

constexpr int teams_for(int lanes) { return lanes <= 32 ? 128 / lanes : 1; }

/// Threads are (lane, team), with a tile for each team. `from` and `to` hold positions in a row.
/// With no `from`, all are candidates.
template <class Key, int lanes, int teams = teams_for(lanes)>
__global__ void __launch_bounds__(lanes* teams)
    sort_tiles(Sort shape, Round round, const void* x, const std::int64_t* from, std::int64_t* to) {
  using Sorter = typename std::conditional_t<
      lanes <= 32, std::type_identity<cub::WarpMergeSort<Key, sorted_each, lanes, int>>,
      std::type_identity<cub::BlockMergeSort<Key, lanes, sorted_each, int>>>::type;
  __shared__ typename Sorter::TempStorage storage[teams];
  const std::int64_t team = std::int64_t{blockIdx.x} * teams + threadIdx.y;
  const std::int64_t row = team / round.tiles, tile = team % round.tiles;
  const std::int64_t start = tile * largest_tile;
  const int size = row < shape.rows ? min(round.candidates - start, std::int64_t{largest_tile}) : 0;
  const auto position = [&](int place) {
    return from != nullptr ? from[row * round.candidates + start + place] : start + place;
  };

  Key keys[sorted_each];
  int places[sorted_each];
#pragma unroll
  for (int k = 0; k < sorted_each; ++k) {
    const int place = places[k] = threadIdx.x * sorted_each + k;
    // The sort is stable, so the padding stays behind even the greatest key.
    keys[k] = place < size ? key_at<Key>(shape, x, row * shape.length + position(place)) : ~Key{0};
  }
  Sorter(storage[threadIdx.y]).StableSort(keys, places, [](Key a, Key b) { return a < b; });
#pragma unroll
  for (int k = 0; k < sorted_each; ++k) {
    const int rank = threadIdx.x * sorted_each + k;
    if (rank < size && rank < shape.count) {
      to[row * round.kept + tile * shape.count + rank] = position(places[k]);
    }
  }
}

/// Launches the kernel with the fewest lanes that hold a tile.
template <class Key, int lanes = 1>
void run_round(Stream& stream, const Sort& shape, const Round& round, const void* x,
               const void* from, void* to) {
  if constexpr (lanes < most_sort_lanes) {
    constexpr int more = lanes < 32 ? 2 * lanes : 4 * lanes;
    if (round.candidates > lanes * sorted_each) {
      return run_round<Key, more>(stream, shape, round, x, from, to);
    }
  }
  launch(stream, sort_tiles<Key, lanes>, divide_up(shape.rows * round.tiles, teams_for(lanes)),
         dim3(lanes, teams_for(lanes)), shape, round, x, from, to);
}

template <class Key>
std::unique_ptr<Kernel> make_rounds(Stream& stream, const Sort& shape) {
  const Round first(shape, shape.length);
  const std::size_t list_bytes = first.tiles > 1 ? shape.rows * first.kept * sizeof(i64) : 0;
  return kernel_from(2 * list_bytes, [=, &stream](void* const* operands, void* workspace) {
    const void* from = nullptr;
    Round round = first;
    for (int turn = 0; round.tiles > 1; turn = 1 - turn) {
      void* to = static_cast<char*>(workspace) + turn * list_bytes;
      run_round<Key>(stream, shape, round, operands[0], from, to);
      from = to;
      round = Round(shape, round.kept);
    }
    run_round<Key>(stream, shape, round, operands[0], from, operands[1]);
  });
}

template <class Key>
__global__ void list_elements(Sort shape, const void* x, PairSort::Lists lists) {
  const std::int64_t at = thread_index();
  if (at >= shape.rows * shape.length) return;
  lists.keys[at] = key_at<Key>(shape, x, at) >> shape.idle_bits;
  lists.values[at] = at;
}

__global__ void key_by_rows(Sort shape, PairSort::Lists lists) {
  const std::int64_t at = thread_index();
  if (at < shape.rows * shape.length) lists.keys[at] = lists.values[at] / shape.length;
}

__global__ void store_positions(Sort shape, PairSort::Lists lists, std::int64_t* to) {
  const std::int64_t at = thread_index();
  if (at >= shape.rows * shape.count) return;
  const std::int64_t start = at / shape.count * shape.length;
  to[at] = lists.values[start + at % shape.count] - start;
}

/// Sorts the elements of all rows together, and then by their rows.
template <class Key>
std::unique_ptr<Kernel> make_radix_sort(Stream& stream, const Sort& shape) {
  const int key_bits = 8 * sizeof(Key) - shape.idle_bits;
  const std::int64_t elements = shape.rows * shape.length;
  const int row_bits = std::bit_width(Word(shape.rows - 1));
  const PairSort sort(stream, elements, std::max(key_bits, row_bits));
  return kernel_from(sort.workspace_bytes(), [=, &stream](void* const* operands, void* workspace) {
    PairSort::Lists lists = sort.lists_in(workspace);
    launch(stream, list_elements<Key>, blocks_for(elements), block_size, shape, operands[0], lists);
    sort.run(lists, key_bits);
    if (shape.rows > 1) {
      launch(stream, key_by_rows, blocks_for(elements), block_size, shape, lists);
      sort.run(lists, row_bits);
    }
    launch(stream, store_positions, blocks_for(shape.rows * shape.count), block_size, shape, lists,
           operands[1]);
  });
}

template <class Key>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Sort& shape) {
  return shape.length <= largest_tile || shape.count <= largest_tile / 4
             ? make_rounds<Key>(stream, shape)
             : make_radix_sort<Key>(stream, shape);
}

}  // namespace

PairSort::PairSort(Stream& stream, std::int64_t count, int key_bits)
    : stream_(&stream), count_(count), list_bytes_(round_up(count * sizeof(Word), 256)) {
  Lists none{};
  scratch_bytes_ = run(none, key_bits);
}

PairSort::Lists PairSort::lists_in(void* workspace) const {
  const auto list = [&](int k) {
    return static_cast<Word*>(workspace) + k * list_bytes_ / sizeof(Word);
  };
  return {list(0), list(1), list(2), list(3), list(4)};
}

std::size_t PairSort::run(Lists& lists, int key_bits) const {
  cub::DoubleBuffer<Word> keys(lists.keys, lists.spare_keys);
  cub::DoubleBuffer<Word> values(lists.values, lists.spare_values);
  std::size_t bytes = scratch_bytes_;
  check(cub::DeviceRadixSort::SortPairs(lists.scratch, bytes, keys, values, count_, 0, key_bits,
                                        stream_->get()),
        "cub::DeviceRadixSort::SortPairs");
  lists = {keys.Current(), values.Current(), keys.Alternate(), values.Alternate(), lists.scratch};
  return bytes;
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Sort& sort) {
  return sort.dtype == DType::f32 ? make_typed<std::uint32_t>(stream, sort)
                                  : make_typed<std::uint64_t>(stream, sort);
}

}  // namespace ebb::detail::gpu
