// Max pooling: the choice between cuDNN and Ebb's own kernels.
#pragma once

#include "devices/cuda/cudnn/engines.h"

namespace ebb::detail::gpu {

class Poolings {
 public:
  Poolings(Stream& stream, CudnnEngines& engines, const BackendOptions& options);

  std::unique_ptr<Kernel> prepare(const Pooling& pooling, const Scratch& scratch);

 private:
  bool suits_cudnn(const Pooling& pooling);
  Contest propose(const Pooling& pooling);

  Stream& stream_;
  bool deterministic_;
  CudnnEngines& engines_;
  Tuner tuner_;
};

}  // namespace ebb::detail::gpu
