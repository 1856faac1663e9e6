// Which attentions cuDNN's fused kernels compute rightly, by the limits and known faults that
// NVIDIA's cudnn-frontend and PyTorch list. It takes no CUDA header to decide.
#pragma once

#include <algorithm>
#include <cmath>

#include "devices/primitives/primitives.h"

namespace ebb::detail::gpu {

inline bool has_fusable_sizes(const Attention& a) {
  const double elements =
      static_cast<double>(a.batch) * a.heads * std::max(a.queries, a.keys) * a.width;
  return is_low_precision(a.dtype) && a.width % 8 == 0 && a.width <= 128 && a.keys > 1 &&
         a.batch <= 65535 && a.heads <= 65535 && elements < 0x1p29;
}

inline bool has_fusable_dropout(double rate, std::size_t cudnn, int architecture) {
  if (rate == 0) return true;
  // The heuristics of these versions fail on dropout.
  if (rate >= 1 || (cudnn >= 91100 && cudnn < 91400)) return false;
  // The kernels for these GPUs round the rate to sixteenths.
  return architecture < 100 || 16 * rate == std::floor(16 * rate);
}

/// For a cuDNN version such as 91002 for 9.10.2, and an architecture such as 90 for compute
/// capability 9.0. It does not depend on the kind or the strides.
inline bool can_fuse(const Attention& a, std::size_t cudnn, int architecture) {
  // 9.10.0 and 9.10.1 have faults, and earlier versions want other graphs.
  if (cudnn < 91002 || architecture < 80) return false;
  // The kernels mask the scores and find their peak before they scale them, in f32.
  if (a.scale < 0x1p-64 || a.scale > 0x1p64) return false;
  return has_fusable_sizes(a) && has_fusable_dropout(a.dropout, cudnn, architecture);
}

/// Whether the gradient's kernel must be told where the keys end. It would otherwise give those
/// that fill up its last tile a score of 0, whose weight overflows if all real scores are low.
/// cudnn-frontend does this only up to cuDNN 9.15, but 9.19 needs it too.
inline bool must_mask_tail(const Attention& a) {
  return a.kind == Attention::Kind::gradient && a.keys % Attention::tile != 0;
}

}  // namespace ebb::detail::gpu
