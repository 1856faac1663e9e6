// Fused attention on cuDNN.
#pragma once

#include "devices/cuda/cudnn_engines.h"

namespace ebb::detail::gpu {

/// On GPUs of compute capability 8.0 or later. It does not depend on the kind or the strides.
bool can_fuse(const Attention& attention);

class Attentions {
 public:
  explicit Attentions(Stream& stream) : engines_(stream), tuner_(stream) {}
  std::unique_ptr<Kernel> prepare(const Attention& attention);

 private:
  CudnnEngines engines_;
  Tuner tuner_;
};

}  // namespace ebb::detail::gpu
