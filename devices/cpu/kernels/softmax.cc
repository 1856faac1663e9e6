// Softmax and its logarithm, row by row.
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/row_reduction.h"
#include "devices/cpu/simd/vector_math.h"

namespace ebb::detail::EBB_ISA {

template <class T>
void softmax_row(const T* x, T* y, Index length, bool logarithm) {
  const T peak = reduce_row<Maximum>(x, length);
  for_each_vector<T>(
      length, [=](Index i, auto count) { store(y + i, exp(load(x + i, count) - peak), count); });
  const T total = reduce_row<Sum>(y, length);
  if (logarithm) {
    const auto shift = static_cast<T>(std::log(double{total}));
    for_each_vector<T>(length, [=](Index i, auto count) {
      store(y + i, load(x + i, count) - peak - shift, count);
    });
  } else {
    const T scale = 1 / total;
    for_each_vector<T>(
        length, [=](Index i, auto count) { store(y + i, load(y + i, count) * scale, count); });
  }
}

template <class T>
void run_softmax(const Softmax& softmax, const Call& call) {
  const T* x = static_cast<const T*>(call.operands[0]);
  T* y = static_cast<T*>(call.operands[1]);
  const Index length = softmax.length;
  parallel_for(call.pool, softmax.rows, 1, 4.0 * softmax.rows * length, [&](Span rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      softmax_row(x + row * length, y + row * length, length, softmax.logarithm);
    }
  });
}

template void softmax_row(const float*, float*, Index, bool);
template void softmax_row(const double*, double*, Index, bool);
template void run_softmax<float>(const Softmax&, const Call&);
template void run_softmax<double>(const Softmax&, const Call&);

}  // namespace ebb::detail::EBB_ISA
