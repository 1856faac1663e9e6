// The table through which the back end reaches this instruction set's kernels.
#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {

template <class T>
constexpr TypedRoutines typed_routines{
    .by_primitive = {{run_program<T>},
                     {run_reduction<T>, reduction_workspace<T>},
                     {run_kept_product<T>, product_workspace<T>, kept_right_bytes<T>},
                     {run_softmax<T>},
                     {run_indexing<T>},
                     {run_convolution<T>, convolution_workspace<T>, kept_filter_bytes<T>},
                     {run_pooling<T>},
                     {run_elimination<T>, elimination_workspace<T>},
                     {run_triangular_solve<T>, triangular_solve_workspace<T>},
                     {run_segments<T>},
                     {run_ragged_product<T>, ragged_product_workspace<T>},
                     {run_ragged_attention<T>, ragged_attention_workspace<T>}},
    .cholesky = {run_cholesky<T>, cholesky_workspace<T>},
    .pack_right = {pack_right<T>, packed_right_bytes<T>},
    .packed_product = {run_packed_product<T>},
    .multiply =
        [](const RaggedProduct::Member& member, const void* a, const void* b, void* c,
           bool accumulate, void* workspace) {
          multiply_member(member, static_cast<const T*>(a), static_cast<const T*>(b),
                          static_cast<T*>(c), accumulate, static_cast<T*>(workspace));
        },
    .multiply_workspace = any_product_workspace<T>,
    .update = run_update<T>,
    .sweep = run_sweep<T>,
    .fill_random = fill_random<T>};

extern constinit const Routines routines{
    .f32 = typed_routines<float>,
    .f64 = typed_routines<double>,
    .integer_program = {run_program<std::int64_t>},
    .integer_reduction = {run_integer_reduction},
    .of_any_type = {{run_coded_product, coded_product_workspace},
                    {run_decoding, decoding_workspace},
                    {run_append},
                    {run_stored_attention, stored_attention_workspace},
                    {run_byte_product, byte_product_workspace, kept_byte_weights}}};

}  // namespace ebb::detail::EBB_ISA
