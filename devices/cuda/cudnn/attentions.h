// Fused attention on cuDNN.
#pragma once

#include "devices/cuda/cudnn/engines.h"

namespace ebb::detail::gpu {

class Attentions {
 public:
  explicit Attentions(Stream& stream) : stream_(stream), engines_(stream), tuner_(stream) {}

  /// Whether cuDNN has sound kernels for both kinds, whatever the strides. It compiles nothing, and
  /// allocates only for sizes that are new.
  bool has_engines(const Attention& attention);
  std::unique_ptr<Kernel> prepare(const Attention& attention);

 private:
  /// All but the kind and the strides.
  using Settings = std::array<std::int64_t, 10>;
  static Settings settings_of(const Attention& attention);

  Stream& stream_;
  CudnnEngines engines_;
  Tuner tuner_;
  RecentCache<Settings, bool> has_engines_{1024};
};

}  // namespace ebb::detail::gpu
