// Takes the place of cuda_kernel.cu in a build without CUDA.
#include <ebb/error.h>

#include "tests/nodes/checking/cuda_kernel.h"

namespace ebb::test {

void multiply_on_gpu(const KernelArguments& /*arguments*/) { throw Error("built without CUDA"); }

}  // namespace ebb::test
