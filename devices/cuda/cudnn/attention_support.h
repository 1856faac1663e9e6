// Which attentions cuDNN's fused kernels compute rightly. It takes no CUDA header to decide.
#pragma once

#include "devices/primitives/primitives.h"

namespace ebb::detail::gpu {

/// For a cuDNN version such as 91002 for 9.10.2, and an architecture such as 90 for compute
/// capability 9.0. It does not depend on the kind or the strides.
bool can_fuse(const Attention& attention, std::size_t cudnn, int architecture);

/// Whether the gradient's kernel must be told where the keys end. It would otherwise give those
/// that fill up its last tile a score of 0, whose weight overflows if all real scores are low.
bool must_mask_tail(const Attention& attention);

}  // namespace ebb::detail::gpu
