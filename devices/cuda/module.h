// The interface of the CUDA back end, a module that is loaded only when a GPU is wanted.
#pragma once

#include <ebb/machine.h>

#include <memory>

#include "devices/base/modules.h"
#include "devices/primitives/backend.h"

namespace ebb::detail {

struct CudaModule {
  /// Fills in everything but the CPU, once start_driver() has succeeded.
  void (*survey)(Machine& machine);
  std::unique_ptr<Backend> (*open)(int gpu, const BackendOptions& options);
};

namespace gpu {
/// The module's `survey`. It reports problems in `machine` rather than throwing.
void survey(Machine& machine);
}  // namespace gpu

/// The module, or null with the reason in `problem`. Once loaded, it stays loaded.
inline const CudaModule* load_cuda_module(std::string& problem) {
  return static_cast<const CudaModule*>(load_module(cuda_module_file, problem));
}

}  // namespace ebb::detail
