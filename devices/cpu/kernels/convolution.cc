// Chooses the method for a convolution.
#include "devices/cpu/kernels/convolution.h"

#include "devices/cpu/kernels/kernels.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class T>
Routine<Convolution> choose_method(const Convolution& convolution) {
  if (convolution.kind == Convolution::Kind::filter_gradient) return direct_filter_gradient<T>();
  return direct_convolution<T>();
}

}  // namespace

template <class T>
std::size_t convolution_workspace(const Convolution& convolution, int threads) {
  return choose_method<T>(convolution).workspace_bytes(convolution, threads);
}

template <class T>
void run_convolution(const Convolution& convolution, const Call& call) {
  choose_method<T>(convolution).run(convolution, call);
}

template std::size_t convolution_workspace<float>(const Convolution&, int);
template std::size_t convolution_workspace<double>(const Convolution&, int);
template void run_convolution<float>(const Convolution&, const Call&);
template void run_convolution<double>(const Convolution&, const Call&);

}  // namespace ebb::detail::EBB_ISA
