// Convolutions: the choice between cuDNN's engines and the direct kernel.
#pragma once

#include "devices/cuda/cudnn_engines.h"

namespace ebb::detail::gpu {

class Convolutions {
 public:
  Convolutions(Stream& stream, bool tf32)
      : stream_(stream), tf32_(tf32), engines_(stream), tuner_(stream) {}
  std::unique_ptr<Kernel> prepare(const Convolution& convolution, const Scratch& scratch);

 private:
  Contest propose(const Convolution& convolution);

  Stream& stream_;
  bool tf32_;
  CudnnEngines engines_;
  Tuner tuner_;
};

}  // namespace ebb::detail::gpu
