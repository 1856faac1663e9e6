// Shares tensors with other libraries through DLPack.
#pragma once

#include <ebb/context.h>
#include <ebb/ebb_c.h>
#include <ebb/tensor.h>

namespace ebb::c_api {

/// It makes the handle too, so that nothing can fail once it has taken over `managed`.
ebb_tensor borrow_dlpack(const Context& context, DLManagedTensor* managed);
DLManagedTensor* lend_dlpack(const Tensor& tensor);

}  // namespace ebb::c_api
