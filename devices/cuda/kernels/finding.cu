// Listing the true elements of a mask. One launch counts those of each block's part, so that in a
// second each block knows where its own go.
#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int flags_per_thread = 8;

struct MaskParts {
  std::int64_t size, span, count;
  int rank;
  std::int64_t extents[max_rank];
};

/// Without `to` it only stores the block's count.
__global__ void find_by_blocks(MaskParts parts, const std::uint8_t* __restrict__ mask,
                               std::int64_t* counts, std::int64_t* __restrict__ to) {
  using BlockScan = cub::BlockScan<std::int64_t, block_size, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename BlockScan::TempStorage storage;
  std::int64_t earlier = 0, found = 0;
  for (unsigned k = threadIdx.x; to && k < blockIdx.x; k += block_size) earlier += counts[k];
  BlockScan(storage).ExclusiveSum(earlier, earlier, found);
  const std::int64_t end = min(parts.size, (blockIdx.x + 1) * parts.span);
  for (std::int64_t start = blockIdx.x * parts.span; start < end;
       start += block_size * flags_per_thread) {
    const std::int64_t first = start + threadIdx.x * flags_per_thread;
    unsigned flags = 0;
    for (int k = 0; k < flags_per_thread; ++k) flags |= (first + k < end && mask[first + k]) << k;
    std::int64_t row = __popc(flags), all = 0;
    __syncthreads();
    BlockScan(storage).ExclusiveSum(row, row, all);
    for (row += found; to && flags != 0 && row < parts.count; flags &= flags - 1, ++row) {
      std::int64_t rest = first + __ffs(flags) - 1;
      for (int axis = parts.rank - 1; axis > 0; rest /= parts.extents[axis--])
        to[row * parts.rank + axis] = rest % parts.extents[axis];
      to[row * parts.rank] = rest;
    }
    found += all;
  }
  if (!to && threadIdx.x == 0) counts[blockIdx.x] = found;
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Finding& finding) {
  const std::int64_t size = finding.extents.size();
  const std::int64_t blocks =
      std::min<std::int64_t>(divide_up(size, block_size * flags_per_thread), 1024);
  MaskParts parts{size, (size + blocks - 1) / blocks, finding.count, finding.extents.rank(), {}};
  std::copy(finding.extents.begin(), finding.extents.end(), parts.extents);
  return kernel_from(
      blocks * sizeof(std::int64_t), [=, &stream](void* const* operands, void* counts) {
        for (void* const to : {static_cast<void*>(nullptr), operands[1]})
          launch(stream, find_by_blocks, blocks, block_size, parts, operands[0], counts, to);
      });
}

}  // namespace ebb::detail::gpu
