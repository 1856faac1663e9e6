// Sums and extremes along one axis, in an order that depends only on the shape and the GPU.
#include <cmath>

#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// Totals are doubles, which keeps f32 accurate at any length. The loads hide their cost.
template <class T>
struct Sum {
  using Element = T;
  struct State {
    double total;
  };
  __device__ State identity() const { return {0}; }
  __device__ State lift(T x, std::int64_t /*position*/) const { return {x}; }
  __device__ State combine(State a, State b) const { return {a.total + b.total}; }
  __device__ void store(State state, void* to, std::int64_t at) const {
    static_cast<T*>(to)[at] = static_cast<T>(state.total);
  }
};

/// The maximum of sign * x.
template <class T>
struct Extreme {
  using Element = T;
  struct State {
    T value;
    std::int64_t position;
  };
  T sign;
  bool gives_position;

  __device__ State identity() const { return {-INFINITY, INT64_MAX}; }
  __device__ State lift(T x, std::int64_t position) const { return {sign * x, position}; }
  __device__ State combine(State a, State b) const {
    const bool tie = a.value == b.value || (isnan(a.value) && isnan(b.value));
    return (tie ? a.position < b.position : isnan(a.value) || a.value > b.value) ? a : b;
  }
  __device__ void store(State state, void* to, std::int64_t at) const {
    if (gives_position) {
      static_cast<std::int64_t*>(to)[at] = state.position;
    } else {
      static_cast<T*>(to)[at] = sign * state.value;
    }
  }
};

/// Folds in positions first, first + step and so on, below `end`, in batches that halve at the
/// tail. A batch has no branch in it, or its loads would wait for one another.
template <int batch, class Rule, class Input, class State = typename Rule::State>
__device__ State fold(const Rule& rule, State state, const Input* column, std::int64_t stride,
                      std::int64_t first, std::int64_t end, int step) {
#pragma unroll 1
  for (; first + (batch - 1) * step < end; first += batch * step) {
    Input loaded[batch];
    for (int k = 0; k < batch; ++k) loaded[k] = column[(first + k * step) * stride];
    for (int k = 0; k < batch; ++k) {
      if constexpr (std::is_same_v<Input, State>) {
        state = rule.combine(state, loaded[k]);
      } else {
        state = rule.combine(state, rule.lift(loaded[k], first + k * step));
      }
    }
  }
  if constexpr (batch > 1) state = fold<batch / 2>(rule, state, column, stride, first, end, step);
  return state;
}

/// Threads are (column, lane, team), and blocks are (teams, part). Input is an element or a state.
template <class Rule, class Input>
__global__ void __launch_bounds__(ReductionPass::block)
    reduce(Rule rule, ReductionPass pass, const Input* from, void* to) {
  await_earlier_kernels();
  using State = typename Rule::State;
  const std::int64_t team = static_cast<std::int64_t>(blockIdx.x) * blockDim.z + threadIdx.z;
  const std::int64_t outer = team / pass.tiles;
  const std::int64_t column = team % pass.tiles * pass.columns + threadIdx.x;
  const bool live = outer < pass.outer && column < pass.inner;
  const std::int64_t start = blockIdx.y * pass.span;
  const std::int64_t end = live ? min(start + pass.span, pass.length) : 0;
  State state = fold<8>(rule, rule.identity(), from + outer * pass.length * pass.inner + column,
                        pass.inner, start + threadIdx.y, end, pass.lanes);
  state = reduce_block<ReductionPass::block>(BlockPlace::in_column(), state,
                                             [&](State a, State b) { return rule.combine(a, b); });
  if (!live || threadIdx.y != 0) return;
  const std::int64_t at = (outer * pass.parts + blockIdx.y) * pass.inner + column;
  if (pass.parts == 1) {
    rule.store(state, to, at);
  } else {
    static_cast<State*>(to)[at] = state;
  }
}

template <class Input, class Rule>
void run_pass(Stream& stream, Rule rule, const ReductionPass& pass, const void* from, void* to) {
  launch_early(stream, reduce<Rule, Input>, dim3(pass.blocks, pass.parts),
               dim3(pass.columns, pass.lanes, pass.teams), rule, pass, from, to);
}

template <class Rule>
std::unique_ptr<Kernel> make_passes(Stream& stream, const Reduction& shape, Rule rule) {
  using State = typename Rule::State;
  const int processors = stream.processors();
  const auto first = plan_reduction(shape.outer, shape.length, shape.inner, processors, true);
  const auto second = plan_reduction(shape.outer, first.parts, shape.inner, processors, false);
  const bool split = first.parts > 1;
  const std::size_t bytes = split ? shape.outer * first.parts * shape.inner * sizeof(State) : 0;
  return kernel_from(bytes, [=, &stream](void* const* operands, void* workspace) {
    run_pass<typename Rule::Element>(stream, rule, first, operands[0],
                                     split ? workspace : operands[1]);
    if (split) run_pass<State>(stream, rule, second, workspace, operands[1]);
  });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Reduction& reduction) {
  using Kind = Reduction::Kind;
  const Kind kind = reduction.kind;
  if (kind == Kind::sum) return make_passes(stream, reduction, Sum<T>{});
  return make_passes(stream, reduction,
                     Extreme<T>{.sign = T(kind == Kind::max || kind == Kind::argmax ? 1 : -1),
                                .gives_position = reduction.gives_position()});
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Reduction& reduction) {
  return reduction.dtype == DType::f32 ? make_typed<float>(stream, reduction)
                                       : make_typed<double>(stream, reduction);
}

}  // namespace ebb::detail::gpu
