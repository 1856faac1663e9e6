// The methods of computing a convolution and its gradients.
#pragma once

#include "devices/cpu/routines.h"
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {

/// The work in a convolution, or in either gradient, as count_parts() takes it.
inline double convolution_work(const Convolution& convolution) {
  const auto& [height, width] = convolution.axes;
  const Index depth = convolution.channels / convolution.groups;
  return multiply_add_cost * convolution.batch * height.output * width.output * height.size *
         width.size * convolution.filters * depth;
}

/// The routine of a class that is made from a convolution and a number of threads.
template <class Method>
inline constexpr Routine<Convolution> routine_of{
    [](const Convolution& shape, const Call& call) {
      Method(shape, call.pool.threads()).run(call);
    },
    [](const Convolution& shape, int threads) { return Method(shape, threads).workspace_bytes(); },
    [](const Convolution& shape, int threads) -> std::size_t {
      if constexpr (requires(Method method) { method.kept_bytes(); })
        return Method(shape, threads).kept_bytes();
      return 0;
    }};

/// One tap of one group's filters, as [filters, channels].
template <class T>
View<const T> filters_at(const Convolution& shape, const T* weights, Index group, Index tap) {
  const Index taps = shape.axes[0].size * shape.axes[1].size, depth = shape.channels / shape.groups;
  return {weights + group * (shape.filters / shape.groups) * taps * depth +
              tap * (shape.is_frozen ? 1 : depth),
          taps * depth, shape.is_frozen ? taps : 1};
}

/// Forward and input gradient, of any shape.
template <class T>
Routine<Convolution> direct_convolution();

/// Whether and how to compute a pixel again. Windows of zeros are common in sparse gradients.
enum class Redo : std::uint8_t { no, as_zero, by_sum };
/// The same in f32, with the same workspace, for only the marked pixels of the result.
void convolve_marked(const Convolution& convolution, const Call& call, const Redo* marks);

/// Filter gradient, of any shape.
template <class T>
Routine<Convolution> direct_filter_gradient();

/// Input gradient, with one group.
template <class T>
Routine<Convolution> shallow_input_gradient();

/// All three kinds, with as many groups as channels and filters.
template <class T>
Routine<Convolution> depthwise_convolution();

/// Whether Winograd's method applies, and is faster. It serves all three kinds, in f32.
bool suits_winograd(const Convolution& convolution, int threads);
Routine<Convolution> winograd_convolution(const Convolution& convolution);

}  // namespace ebb::detail::EBB_ISA
