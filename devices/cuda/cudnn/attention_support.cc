// The limits and known faults of cuDNN's attention, as NVIDIA's cudnn-frontend and PyTorch list
// them.
#include "devices/cuda/cudnn/attention_support.h"

#include <algorithm>
#include <cmath>

namespace ebb::detail::gpu {
namespace {

bool has_fusable_sizes(const Attention& a) {
  const double elements =
      static_cast<double>(a.batch) * a.heads * std::max(a.queries, a.keys) * a.width;
  return is_low_precision(a.dtype) && a.width % 8 == 0 && a.width <= 128 && a.keys > 1 &&
         a.batch <= 65535 && a.heads <= 65535 && elements < 0x1p29;
}

bool has_fusable_dropout(double rate, std::size_t cudnn, int architecture) {
  if (rate == 0) return true;
  // The heuristics of these versions fail on dropout.
  if (rate >= 1 || (cudnn >= 91100 && cudnn < 91400)) return false;
  // The kernels for these GPUs round the rate to sixteenths.
  return architecture < 100 || 16 * rate == std::floor(16 * rate);
}

}  // namespace

bool can_fuse(const Attention& a, std::size_t cudnn, int architecture) {
  // 9.10.0 and 9.10.1 have faults, and earlier versions want other graphs.
  if (cudnn < 91002 || architecture < 80) return false;
  // The kernels mask the scores and find their peak before they scale them, in f32.
  if (a.scale < 0x1p-64 || a.scale > 0x1p64) return false;
  return has_fusable_sizes(a) && has_fusable_dropout(a.dropout, cudnn, architecture);
}

// cudnn-frontend does this only up to cuDNN 9.15, but 9.19 needs it too.
bool must_mask_tail(const Attention& a) {
  return a.kind == Attention::Kind::gradient && a.keys % Attention::tile != 0;
}

}  // namespace ebb::detail::gpu
