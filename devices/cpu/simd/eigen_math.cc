// Passes vectors through Eigen's arrays, which use its packet math wherever it has some.
#include <Eigen/Core>

#include "devices/cpu/simd/vector_math.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class V, class Function>
EBB_INLINE V through_array(V x, const Function& function) {
  using T = ElementOf<V>;
  Eigen::Array<T, lanes<T>, 1> array;
  store(array.data(), x);
  array = function(array);
  return load(array.data());
}

}  // namespace

template <class V>
[[gnu::flatten]] V log(V x) {
  return through_array(x, [](const auto& array) { return array.log(); });
}
template <class V>
[[gnu::flatten]] V sin(V x) {
  return through_array(x, [](const auto& array) { return array.sin(); });
}
template <class V>
[[gnu::flatten]] V cos(V x) {
  return through_array(x, [](const auto& array) { return array.cos(); });
}

template Vector<float> log(Vector<float>);
template Vector<double> log(Vector<double>);
template Vector<float> sin(Vector<float>);
template Vector<double> sin(Vector<double>);
template Vector<float> cos(Vector<float>);
template Vector<double> cos(Vector<double>);

}  // namespace ebb::detail::EBB_ISA
