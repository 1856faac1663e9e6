// Chooses the method for a convolution.
#include "devices/cpu/convolution/convolution.h"

#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// For a window of one cell that meets each pixel once. The filters' gradient swaps its operands.
Product product_of_pixels(const Convolution& shape) {
  const Index pixels = shape.batch * shape.axes[0].input * shape.axes[1].input;
  const Index channels = shape.channels, filters = shape.filters;
  const Product::Matrix of_channels{false, channels}, of_filters{false, filters};
  switch (shape.kind) {
    case Convolution::Kind::forward:
      return {shape.dtype, 1, pixels, filters, channels, of_channels, {true, channels}, of_filters};
    case Convolution::Kind::input_gradient:
      return {shape.dtype, 1, pixels, channels, filters, of_filters, of_channels, of_channels};
    default:
      return {shape.dtype, 1, filters, channels, pixels, {true, filters}, of_channels, of_channels};
  }
}

template <class T>
Routine<Convolution> pointwise_convolution() {
  return {
      [](const Convolution& shape, const Call& call) {
        const int swaps = shape.kind == Convolution::Kind::filter_gradient ? 1 : 0;
        void* const operands[] = {call.operands[swaps], call.operands[1 - swaps], call.operands[2]};
        const Product product = product_of_pixels(shape);
        if (call.kept_weights) return run_kept_product<T>(product, call);
        run_product<T>(product, {operands, call.workspace, call.pool});
      },
      [](const Convolution& shape, int threads) {
        return product_workspace<T>(product_of_pixels(shape), threads);
      },
      [](const Convolution& shape, int threads) {
        return kept_right_bytes<T>(product_of_pixels(shape), threads);
      }};
}

template <class T>
Routine<Convolution> choose_method(const Convolution& shape, int threads) {
  if (shape.is_pointwise()) return pointwise_convolution<T>();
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
std::size_t kept_filter_bytes(const Convolution& convolution, int threads) {
  const auto bytes = choose_method<T>(convolution, threads).kept_bytes;
  return bytes ? bytes(convolution, threads) : 0;
}

template <class T>
void run_convolution(const Convolution& convolution, const Call& call) {
  choose_method<T>(convolution, call.pool.threads()).run(convolution, call);
}

template std::size_t convolution_workspace<float>(const Convolution&, int);
template std::size_t convolution_workspace<double>(const Convolution&, int);
template std::size_t kept_filter_bytes<float>(const Convolution&, int);
template std::size_t kept_filter_bytes<double>(const Convolution&, int);
template void run_convolution<float>(const Convolution&, const Call&);
template void run_convolution<double>(const Convolution&, const Call&);

}  // namespace ebb::detail::EBB_ISA
