// Elementwise kernels: interpreted at first, and compiled once that is worth it.
#pragma once

#include "devices/cuda/compile_queue.h"
#include "devices/cuda/stream.h"

namespace ebb::detail::gpu {

class FusedPrograms {
 public:
  explicit FusedPrograms(Stream& stream);
  std::unique_ptr<Kernel> prepare(const Elementwise& program);

 private:
  Stream& stream_;
  CompileQueue queue_;
};

}  // namespace ebb::detail::gpu
