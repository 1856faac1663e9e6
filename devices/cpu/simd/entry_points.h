// The entry points of one instruction set, each defined for float and double.
#pragma once

#include "devices/base/philox.h"
#include "devices/cpu/routines.h"
#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

/// Also defined for std::int64_t.
template <class T>
void run_program(const TileProgram& program, const Call& call);

template <class T>
void run_reduction(const Reduction& reduction, const Call& call);
template <class T>
std::size_t reduction_workspace(const Reduction& reduction, int threads);
void run_integer_reduction(const Reduction& reduction, const Call& call);

template <class T>
void run_product(const Product& product, const Call& call);
template <class T>
std::size_t product_workspace(const Product& product, int threads);

/// The elements that multiply_member() needs for any sizes up to `longest`.
template <class T>
std::size_t any_product_workspace(Index longest);
/// One of a member's products, on the caller's thread.
template <class T>
void multiply_member(const RaggedProduct::Member& member, const T* a, const T* b, T* c,
                     bool accumulate, T* workspace);

template <class T>
void run_ragged_product(const RaggedProduct& product, const Call& call);
template <class T>
std::size_t ragged_product_workspace(const RaggedProduct& product, int threads);
/// For an attention with `samples`.
template <class T>
void run_ragged_attention(const Attention& attention, const Call& call);
template <class T>
std::size_t ragged_attention_workspace(const Attention& attention, int threads);

// These serve all the types of their primitives.
void run_coded_product(const CodedProduct& product, const Call& call);
std::size_t coded_product_workspace(const CodedProduct& product, int threads);
void run_byte_product(const ByteProduct& product, const Call& call);
std::size_t byte_product_workspace(const ByteProduct& product, int threads);
std::size_t kept_byte_weights(const ByteProduct& product, int threads);
void run_decoding(const Decoding& decoding, const Call& call);
std::size_t decoding_workspace(const Decoding& decoding, int threads);
void run_append(const Append& append, const Call& call);
void run_stored_attention(const StoredAttention& shape, const Call& call);
std::size_t stored_attention_workspace(const StoredAttention& shape, int threads);

template <class T>
void pack_right(const Product& product, const Call& call);
template <class T>
std::size_t packed_right_bytes(const Product& product, int threads);
template <class T>
void run_packed_product(const Product& product, const Call& call);
/// run_product(), with B packed in Call::kept_weights if that is set.
template <class T>
void run_kept_product(const Product& product, const Call& call);
/// 0 if a copy would not pay.
template <class T>
std::size_t kept_right_bytes(const Product& product, int threads);

template <class T>
void run_convolution(const Convolution& convolution, const Call& call);
template <class T>
std::size_t convolution_workspace(const Convolution& convolution, int threads);
/// 0 if it reads its filters where they lie.
template <class T>
std::size_t kept_filter_bytes(const Convolution& convolution, int threads);

template <class T>
void run_elimination(const Elimination& shape, const Call& call);
template <class T>
std::size_t elimination_workspace(const Elimination& shape, int threads);
template <class T>
void run_triangular_solve(const TriangularSolve& shape, const Call& call);
template <class T>
std::size_t triangular_solve_workspace(const TriangularSolve& shape, int threads);
template <class T>
void run_cholesky(const Decomposition& shape, const Call& call);
template <class T>
std::size_t cholesky_workspace(const Decomposition& shape, int threads);

template <class T>
void run_softmax(const Softmax& softmax, const Call& call);
template <class T>
void softmax_row(const T* x, T* y, Index length, bool logarithm);
template <class T>
void run_segments(const Segments& segments, const Call& call);
template <class T>
void run_indexing(const Indexing& indexing, const Call& call);
template <class T>
void run_pooling(const Pooling& pooling, const Call& call);
template <class T>
void run_update(const Update& update, ThreadPool& pool);
template <class T>
void run_sweep(const FlatSweep& sweep, ThreadPool& pool);
template <class T>
void fill_random(const RandomFill& fill, void* to, ThreadPool& pool);
/// For programs: to[i] = uniform_at(stream, first + i * stride), for i below `count`.
template <class T>
void draw_uniform(const RandomStream& stream, Index first, Index stride, T* to, Index count);

}  // namespace ebb::detail::EBB_ISA
