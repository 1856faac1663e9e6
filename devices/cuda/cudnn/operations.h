// Primitives, described as operations of cuDNN's graph API.
#pragma once

#include <optional>
#include <vector>

#include "devices/cuda/cudnn/descriptor.h"
#include "devices/primitives/primitives.h"

namespace ebb::detail::gpu {

struct Operation {
  /// Where a stored tensor lies.
  struct Place {
    enum class Kind : std::uint8_t { operand, scratch, number };
    Kind kind = Kind::operand;
    int operand = 0;
    std::size_t offset = 0;  ///< bytes into the operand, or into the scratch
    float number = 0;
  };
  /// Equal 32-bit integers that are put into the scratch before each run.
  struct Fill {
    std::size_t offset = 0, count = 0;
    unsigned value = 0;
  };

  std::vector<Descriptor> nodes;
  std::vector<Descriptor> parts;  ///< what the nodes refer to
  std::vector<Place> places;      ///< by the tensors' ids, which count from 1
  std::vector<Fill> fills;
  std::size_t scratch_bytes = 0;  ///< a multiple of 256
};

cudnnDataType_t cudnn_type(DType dtype);

Operation describe(const Attention& attention);

/// Nothing if cuDNN refuses the description.
std::optional<Operation> describe(const Convolution& convolution);

/// The elements in each operand.
std::vector<std::int64_t> operand_counts(const Convolution& convolution);

}  // namespace ebb::detail::gpu
