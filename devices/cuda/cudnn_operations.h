// Convolutions, described as operations of cuDNN's graph API.
#pragma once

#include <optional>
#include <vector>

#include "devices/cuda/cudnn_descriptor.h"
#include "devices/primitives.h"

namespace ebb::detail::gpu {

/// A tensor's id is its position among the primitive's operands, counted from 1.
struct Operation {
  Descriptor node;
  Descriptor window;
  std::vector<Descriptor> tensors;
};

/// Nothing if cuDNN refuses the description.
std::optional<Operation> describe(const Convolution& convolution);

/// The elements in each operand.
std::vector<std::int64_t> operand_counts(const Convolution& convolution);

}  // namespace ebb::detail::gpu
