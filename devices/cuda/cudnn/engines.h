// Finding cuDNN's engines for an operation, and running them.
#pragma once

#include "devices/cuda/cudnn/operations.h"
#include "devices/cuda/tuning/tuning.h"

namespace ebb::detail::gpu {

struct EngineDemands {
  std::size_t count = 1;  ///< at most
  DType dtype = DType::f32;
  bool tf32 = false;
  bool nondeterministic = false;  ///< whether to take engines whose results vary
  std::size_t workspace_limit = 0;
  std::int64_t barred = -1;  ///< the index of an engine never to take
  bool any = false;          ///< whether to take an engine whatever cuDNN notes about it
};

/// Call it before giving cuDNN work, since a capture may have a stream of its own.
void follow_stream(cudnnHandle_t handle, const Stream& stream);

/// Use it under the stream's lock. It outlives its candidates and their kernels.
class CudnnEngines {
 public:
  explicit CudnnEngines(Stream& stream) : stream_(stream) {}

  /// In the order of cuDNN's heuristics. Empty if no engine meets the demands.
  std::vector<Candidate> find(std::optional<Operation> operation, const EngineDemands& demands);
  /// Whether the heuristics know of one, which is far quicker to ask than to compile it.
  bool has_any(Operation operation);
  cudnnHandle_t handle();

 private:
  Stream& stream_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;  ///< made on first use
};

}  // namespace ebb::detail::gpu
