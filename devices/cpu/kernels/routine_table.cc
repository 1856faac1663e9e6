// The table through which the back end reaches this instruction set's kernels.
#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {

template <class T>
constexpr TypedRoutines typed_routines{
    .elementwise = {run_elementwise<T>},
    .reduction = {run_reduction<T>, reduction_workspace<T>},
    .product = {run_product<T>, product_workspace<T>},
    .pack_right = {pack_right<T>, packed_right_bytes<T>},
    .packed_product = {run_packed_product<T>},
    .softmax = {run_softmax<T>},
    .indexing = {run_indexing<T>},
    .convolution = {run_convolution<T>, convolution_workspace<T>},
    .pooling = {run_pooling<T>},
    .elimination = {run_elimination<T>, elimination_workspace<T>},
    .update = run_update<T>,
    .sweep = run_sweep<T>,
    .fill_random = fill_random<T>};

extern constinit const Routines routines{.f32 = typed_routines<float>,
                                         .f64 = typed_routines<double>,
                                         .integer_elementwise = {run_elementwise<std::int64_t>}};

}  // namespace ebb::detail::EBB_ISA
