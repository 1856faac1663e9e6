// Gaussian elimination by Eigen, one matrix to a thread.
#include <Eigen/LU>

#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail::EBB_ISA {

template <class T>
std::size_t elimination_workspace(const Elimination& shape, int threads) {
  return threads * whole_lines<int>(shape.size) * sizeof(int);
}

template <class T>
void run_elimination(const Elimination& shape, const Call& call) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Index size = shape.size, width = size + shape.columns;
  const double work = static_cast<double>(size * width) * static_cast<double>(size);
  for_each_item(call.pool, shape.batch, work, [&](Index item, int part) {
    T* result = static_cast<T*>(call.operands[1]) + item * size * width;
    std::memcpy(result, static_cast<const T*>(call.operands[0]) + item * size * width,
                size * width * sizeof(T));
    // This is the core of PartialPivLU, which itself allocates, as Eigen's triangular solvers do.
    Eigen::Ref<Matrix> both = Eigen::Map<Matrix>(result, size, width);
    int* pivot_rows = static_cast<int*>(call.workspace) + part * whole_lines<int>(size);
    int swaps = 0;
    Eigen::internal::partial_lu_impl<T, Eigen::RowMajor, int>::unblocked_lu(both, pivot_rows,
                                                                            swaps);
    auto x = both.rightCols(shape.columns);
    for (Index i = size - 1; i >= 0 && shape.columns > 0; --i) {
      x.row(i) /= both(i, i);
      x.topRows(i).noalias() -= both.col(i).head(i) * x.row(i);
    }
    if (swaps % 2 != 0) both(0, 0) = -both(0, 0);
  });
}

template void run_elimination<float>(const Elimination&, const Call&);
template void run_elimination<double>(const Elimination&, const Call&);
template std::size_t elimination_workspace<float>(const Elimination&, int);
template std::size_t elimination_workspace<double>(const Elimination&, int);

}  // namespace ebb::detail::EBB_ISA
