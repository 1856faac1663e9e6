// The methods of computing a convolution and its gradients.
#pragma once

#include "devices/cpu/kernels/partition.h"
#include "devices/cpu/routines.h"

namespace ebb::detail::EBB_ISA {

/// The work in a convolution, or in either gradient, as count_parts() takes it.
inline double convolution_work(const Convolution& convolution) {
  const auto& [height, width] = convolution.axes;
  return multiply_add_cost * convolution.batch * height.output * width.output * height.size *
         width.size * convolution.filters * (convolution.channels / convolution.groups);
}

/// Forward and input gradient, of any shape.
template <class T>
Routine<Convolution> direct_convolution();

/// Filter gradient, of any shape.
template <class T>
Routine<Convolution> direct_filter_gradient();

}  // namespace ebb::detail::EBB_ISA
