// Convolutions: the choice between cuDNN's engines and the direct kernel.
#pragma once

#include "devices/cuda/cudnn/engines.h"

namespace ebb::detail::gpu {

class Convolutions {
 public:
  Convolutions(Stream& stream, const BackendOptions& options);
  std::unique_ptr<Kernel> prepare(const Convolution& convolution, const Scratch& scratch);
  /// Whether cuDNN takes it. For 16-bit types there is no other way.
  bool has_engine(const Convolution& convolution);

 private:
  std::vector<Candidate> engines_for(const Convolution& convolution, std::size_t count);
  Contest propose(const Convolution& convolution, std::size_t needed);

  Stream& stream_;
  bool tf32_, deterministic_;
  CudnnEngines engines_;
  Tuner tuner_;
  RecentCache<Tuner::Key, bool> has_engine_{1024};
};

}  // namespace ebb::detail::gpu
