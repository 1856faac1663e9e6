// Chooses the method for a convolution.
#include "devices/cpu/convolution/convolution.h"

#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class T>
Routine<Convolution> choose_method(const Convolution& shape, int threads) {
  if (shape.groups > 1 && shape.groups == shape.channels && shape.groups == shape.filters) {
    return depthwise_convolution<T>();
  }
  if (std::is_same_v<T, float> && suits_winograd(shape, threads))
    return winograd_convolution(shape);
  if (shape.kind == Convolution::Kind::filter_gradient) return direct_filter_gradient<T>();
  if (shape.kind == Convolution::Kind::input_gradient && shape.groups == 1 &&
      2 * shape.channels <= lanes<T>) {
    return shallow_input_gradient<T>();
  }
  return direct_convolution<T>();
}

}  // namespace

template <class T>
std::size_t convolution_workspace(const Convolution& convolution, int threads) {
  return choose_method<T>(convolution, threads).workspace_bytes(convolution, threads);
}

template <class T>
void run_convolution(const Convolution& convolution, const Call& call) {
  choose_method<T>(convolution, call.pool.threads()).run(convolution, call);
}

template std::size_t convolution_workspace<float>(const Convolution&, int);
template std::size_t convolution_workspace<double>(const Convolution&, int);
template void run_convolution<float>(const Convolution&, const Call&);
template void run_convolution<double>(const Convolution&, const Call&);

}  // namespace ebb::detail::EBB_ISA
