// The CUDA half of the custom op in custom_ops.cc.
#pragma once

#include <ebb/custom_op.h>

namespace ebb::test {

/// y = x[0] * x[1], for operands of one shape.
void multiply_on_gpu(const KernelArguments& arguments);

}  // namespace ebb::test
