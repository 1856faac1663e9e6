// What GPUs the machine has, found without leaving a context on any.
#pragma once

#include <ebb/machine.h>

namespace ebb::detail::gpu {

/// As CudaModule::survey. It reports problems in `machine` rather than throwing.
void survey(Machine& machine);

}  // namespace ebb::detail::gpu
