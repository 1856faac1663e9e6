// Attention over at most one tile of queries and keys. A block has one head of one sample in its
// shared memory, and a warp has 16 queries. So either pass is one kernel, with no atomics.
#include <cmath>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"
#include "devices/cuda/kernels/tensor_cores.cuh"

namespace ebb::detail::gpu {
namespace {

struct HeadStrides {
  std::int64_t batch, head, position;
};

/// An Attention, with the addresses and strides of its operands in their order.
struct ShortArguments : AttentionSlots {
  void* addresses[slots];  ///< null for a mask or scores' gradient that there is not
  HeadStrides strides[slots];
  int heads, queries, keys, width, mask_samples, samples;
  float scale;
  bool causal;
};

/// The part of that which a block has.
struct ShortCall : AttentionSlots {
  __device__ explicit ShortCall(const ShortArguments& given)
      : all(given), sample(blockIdx.x / all.heads), queries(all.queries), keys(all.keys) {
    if (all.samples == 0) return;
    const auto* offsets = static_cast<const std::int64_t*>(all.addresses[seeds]);
    const std::int64_t *own = offsets + sample, *of_keys = own + all.samples + 1;
    first_query = own[0];
    first_key = of_keys[0];
    queries = own[1] - first_query;
    keys = of_keys[1] - first_key;
    is_last = own[1] == offsets[all.samples];
    sample = 0;
  }

  __device__ static bool is_by_key(Slot slot) {
    return slot == k || slot == v || slot == dk || slot == dv;
  }
  __device__ std::int64_t pitch(Slot slot) const { return all.strides[slot].position; }
  template <class T>
  __device__ T* head_of(Slot slot) const {
    return static_cast<T*>(all.addresses[slot]) + blockIdx.x % all.heads * all.strides[slot].head +
           (slot == mask ? sample % all.mask_samples : sample) * all.strides[slot].batch +
           (is_by_key(slot) ? first_key : first_query) * pitch(slot);
  }

  /// Fills the positions after the last sample: those of y with the one before, and others with 0.
  template <class T>
  __device__ void fill_left_over(Slot slot) const {
    const int own = is_by_key(slot) ? keys : queries, packs = all.width / 8;
    const int rows = (is_by_key(slot) ? all.keys - first_key : all.queries - first_query) - own;
    T* const last = head_of<T>(slot) + (own - 1) * pitch(slot);
    for (int i = threadIdx.x; i < rows * packs; i += blockDim.x) {
      reinterpret_cast<uint4*>(last + (1 + i / packs) * pitch(slot))[i % packs] =
          slot == y ? reinterpret_cast<const uint4*>(last)[i % packs] : uint4{};
    }
  }

  const ShortArguments& all;
  unsigned sample;
  int queries, keys, first_query = 0, first_key = 0;
  bool is_last = false;
};

template <class T, int length, int width>
struct HeadMemory {
  SharedMatrix<T, length, length> weights;
  SharedMatrix<T, length, width> q, k, v, dy;  ///< the forward pass goes without the last
};

/// With zeros around it.
template <class T, int length, int width>
__device__ void load_head(const ShortCall& call, ShortCall::Slot slot, int positions,
                          SharedMatrix<T, length, width>& to) {
  const T* from = call.head_of<T>(slot);
#pragma unroll
  for (int turn = 0; turn < width / 16; ++turn) {
    const int i = turn * 2 * length + threadIdx.x, row = i / (width / 8),
              column = i % (width / 8) * 8;
    uint4 pack{};
    if (row < positions && column < call.all.width)
      pack = *reinterpret_cast<const uint4*>(from + row * call.pitch(slot) + column);
    *reinterpret_cast<uint4*>(&to.at[row][column]) = pack;
  }
}

/// Combines term(j, k) over each of the thread's two rows.
template <int length, class Term, class Combine>
__device__ __forceinline__ Pack<float, 2> reduce_rows(float identity, const Term& term,
                                                      Combine combine) {
  Pack<float, 2> rows{{identity, identity}};
  WarpSums<length>::for_each(
      [&](int j, int k) { rows.lane[k / 2] = combine(rows.lane[k / 2], term(j, k)); });
  for (float& row : rows.lane) row = reduce_warp(row, combine, 4);
  return rows;
}

/// The softmax of the warp's rows of the scores. It is 0 for a query that sees no key.
template <class T, int length, int width>
__device__ __forceinline__ WarpSums<length> find_weights(const ShortCall& call,
                                                         const HeadMemory<T, length, width>& head) {
  auto p = multiply<false, true>(head.q, head.k);
  p.for_each([&](int j, int k) { p.sum[j][k] *= call.all.scale; });
  if (call.all.addresses[call.mask]) {
    const T* rows[2];
    for (int k = 0; k < 2; ++k)
      rows[k] =
          call.head_of<T>(call.mask) + min(p.row(2 * k), call.queries - 1) * call.pitch(call.mask);
    p.for_each([&](int j, int k) {
      if (p.column(j, k) < call.keys) p.sum[j][k] += convert<float>(rows[k / 2][p.column(j, k)]);
    });
  }
  if (call.all.causal || call.keys < length) {
    p.for_each([&](int j, int k) {
      const int end = call.all.causal ? min(call.keys, p.row(k) + 1) : call.keys;
      if (p.column(j, k) >= end) p.sum[j][k] = -INFINITY;
    });
  }
  const auto own = [&](int j, int k) { return p.sum[j][k]; };
  auto peaks = reduce_rows<length>(-INFINITY, own, [](float a, float b) { return fmaxf(a, b); });
  for (float& peak : peaks.lane) peak = peak == -INFINITY ? 0 : peak;
  p.for_each([&](int j, int k) { p.sum[j][k] = __expf(p.sum[j][k] - peaks.lane[k / 2]); });
  auto shares = reduce_rows<length>(0, own, Add{});
  for (float& share : shares.lane) share = share == 0 ? 0 : 1 / share;
  p.for_each([&](int j, int k) { p.sum[j][k] *= shares.lane[k / 2]; });
  return p;
}

template <class T, int length, int width, bool is_gradient>
__global__ void __launch_bounds__(2 * length, 256 / length)
    attend_shortly(const __grid_constant__ ShortArguments arguments) {
  const ShortCall call(arguments);
  if (call.queries == 0) return;
  extern __shared__ uint4 shared_bytes[];
  auto& head = *reinterpret_cast<HeadMemory<T, length, width>*>(shared_bytes);
  const auto store = [&](const WarpSums<width>& sums, ShortCall::Slot slot, int rows,
                         float factor) {
    sums.store(call.head_of<T>(slot), call.pitch(slot), rows, call.all.width, factor);
  };
  load_head(call, call.q, call.queries, head.q);
  load_head(call, call.k, call.keys, head.k);
  load_head(call, call.v, call.keys, head.v);
  if (is_gradient) load_head(call, call.dy, call.queries, head.dy);
  __syncthreads();
  find_weights(call, head).store(&head.weights.at[0][0], length + 8, length, length);
  if constexpr (!is_gradient) {
    __syncwarp();
    store(multiply<false, false>(head.weights, head.v), call.y, call.queries, 1);
    if (!call.is_last) return;
    __syncthreads();
    call.fill_left_over<T>(call.y);
  } else {
    // The weights are read again, so that only one matrix at a time takes registers.
    auto ds = multiply<false, true>(head.dy, head.v);
    const auto weight = [&](int j, int k) {
      const T* pair = &head.weights.at[ds.row(k)][ds.column(j, 0)];
      return convert<float>(reinterpret_cast<const Pack<T, 2>*>(pair)->lane[k % 2]);
    };
    auto means = reduce_rows<length>(
        0, [&](int j, int k) { return weight(j, k) * ds.sum[j][k]; }, Add{});
    const auto totals = reduce_rows<length>(0, weight, Add{});  // 1, but for their rounding
    for (int k = 0; k < 2; ++k) means.lane[k] /= totals.lane[k] == 0 ? 1 : totals.lane[k];
    ds.for_each(
        [&](int j, int k) { ds.sum[j][k] = weight(j, k) * (ds.sum[j][k] - means.lane[k / 2]); });
    __syncthreads();
    store(multiply<true, false>(head.weights, head.dy), call.dv, call.keys, 1);
    __syncthreads();
    ds.store(&head.weights.at[0][0], length + 8, length, length);
    __syncthreads();
    store(multiply<false, false>(head.weights, head.k), call.dq, call.queries, call.all.scale);
    store(multiply<true, false>(head.weights, head.q), call.dk, call.keys, call.all.scale);
    if (call.is_last) {
      call.fill_left_over<T>(call.dq);
      call.fill_left_over<T>(call.dk);
      call.fill_left_over<T>(call.dv);
    }
    if (!call.all.addresses[call.ds]) return;
    T* const to = call.head_of<T>(call.ds);
    for (int row = threadIdx.x / 32; row < call.queries; row += length / 16) {
      for (int key = threadIdx.x % 32; key < call.keys; key += 32)
        to[row * call.keys + key] = head.weights.at[row][key];
    }
  }
}

struct ShortKernel {
  template <class T, int length, int width>
  static ShortKernel sized(bool is_gradient) {
    using Memory = HeadMemory<T, length, width>;
    if (is_gradient) return {attend_shortly<T, length, width, true>, 2 * length, sizeof(Memory)};
    return {attend_shortly<T, length, width, false>, 2 * length, offsetof(Memory, dy)};
  }

  template <class T>
  static ShortKernel typed(const Attention& a, bool is_gradient) {
    if ((a.samples > 0 ? a.longest : std::max(a.queries, a.keys)) <= 64)
      return a.width <= 32 ? sized<T, 64, 32>(is_gradient) : sized<T, 64, 64>(is_gradient);
    return a.width <= 32 ? sized<T, 128, 32>(is_gradient) : sized<T, 128, 64>(is_gradient);
  }

  static ShortKernel of(const Attention& a, bool is_gradient) {
    return a.dtype == DType::bf16 ? typed<bf16>(a, is_gradient) : typed<f16>(a, is_gradient);
  }

  void (*function)(ShortArguments);
  unsigned threads;
  std::size_t shared_bytes;
};

}  // namespace

bool runs_short_attention(Stream& stream, const Attention& a) {
  if (a.width % 8 != 0 || a.width > 64 || a.batch * a.heads >= std::int64_t{1} << 31) return false;
  const ShortKernel kernel = ShortKernel::of(a, true);
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel.function), "cudaFuncGetAttributes");
  return compiled.ptxVersion >= 80 && kernel.shared_bytes <= std::size_t(stream.shared_bytes());
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Attention& a) {
  const bool is_gradient = a.kind == Attention::Kind::gradient;
  const ShortKernel kernel = ShortKernel::of(a, is_gradient);
  check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kernel.shared_bytes),
        "cudaFuncSetAttribute");
  ShortArguments blank{{},
                       {},
                       {},
                       int(a.heads),
                       int(a.queries),
                       int(a.keys),
                       int(a.width),
                       int(a.mask[0]),
                       int(a.samples),
                       float(a.scale),
                       a.causal};
  for (int slot = 0; slot < ShortArguments::slots; ++slot) {
    const auto [batch, head, position] = a.strides_of(slot);
    blank.strides[slot] = {batch, head, position};
  }
  const int count = !is_gradient     ? ShortArguments::dy
                    : a.gives_scores ? ShortArguments::slots
                                     : ShortArguments::ds;
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    ShortArguments call = blank;
    std::copy_n(operands, count, call.addresses);
    if (a.mask[0] == 0) call.addresses[call.mask] = nullptr;
    const cudaLaunchConfig_t configuration{unsigned(std::max(a.batch, a.samples) * a.heads),
                                           kernel.threads, kernel.shared_bytes, stream.get()};
    check(cudaLaunchKernelEx(&configuration, kernel.function, call), "cudaLaunchKernelEx");
  });
}

}  // namespace ebb::detail::gpu
