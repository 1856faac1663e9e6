// Depthwise convolution and its gradients. A thread has 16 bytes of channels, and a strip of
// neighbouring pixels whose windows overlap, so that it reads each input once for several results.
#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int strip = 4;

template <class T>
constexpr int channels_in = 16 / sizeof(T);
template <class T>
using Channels = Pack<T, channels_in<T>>;

struct DepthAxis {
  int source,
      target;  ///< the extents of the image that is read, and of the one that has the strips
  int size, stride, dilation, before;
};

/// Threads are (pack of channels, lane), and blocks are (tile of channels, run of strips).
struct DepthLayout {
  DepthAxis rows, columns;
  int packs;        ///< of a pixel
  int tiles;        ///< across those
  Divisor across;   ///< the strips of a row
  Divisor height;   ///< `rows.target`
  unsigned strips;  ///< in all
  unsigned run;     ///< of a block
  bool flipped;     ///< the window, as for the input's gradient
};

struct Strip {
  __device__ Strip(const DepthLayout& layout, unsigned number, int width = strip) {
    const unsigned line = quotient(number, layout.across.multiplier, layout.across.shift);
    image = quotient(line, layout.height.multiplier, layout.height.shift);
    row = line - image * layout.height.value;
    column = (number - line * layout.across.value) * width;
  }
  /// The offset of a row's first pack, in images of that size.
  __device__ Word line(const DepthLayout& layout, int y, int height, int width) const {
    return (Word(image) * height + y) * width * layout.packs;
  }

  unsigned image;
  int row, column;
};

template <class T>
__device__ Pack<float, channels_in<T>> load_wide(const Channels<T>* line, int x, int width,
                                                 int packs) {
  Channels<T> raw{};
  if (x >= 0 && x < width) raw = line[x * packs];
  Pack<float, channels_in<T>> wide;
  for (int k = 0; k < channels_in<T>; ++k) wide.lane[k] = convert<float>(raw.lane[k]);
  return wide;
}

/// A block's weights in shared memory, as [tap, quad of a pack, pack], so that banks never clash.
template <class T>
struct Weights {
  static constexpr int count = channels_in<T>;

  /// The whole block calls it.
  __device__ Weights(const DepthLayout& layout, const T* w) {
    extern __shared__ Quad<float> shared[];
    quads = shared;
    const int taps = layout.rows.size * layout.columns.size;
    const int first = blockIdx.x % layout.tiles * blockDim.x * count;
    const int total = min(blockDim.x * count, layout.packs * count - first) * taps;
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < total; i += blockDim.x * blockDim.y) {
      const int channel = i / taps, tap = layout.flipped ? taps - 1 - i % taps : i % taps;
      shared[(tap * (count / 4) + channel % count / 4) * blockDim.x + channel / count]
          .lane[channel % 4] = convert<float>(w[first * taps + i]);
    }
    __syncthreads();
  }
  __device__ Pack<float, count> operator[](int tap) const {
    Pack<float, count> own;
    for (int q = 0; q < count / 4; ++q) {
      const Quad<float> quad = quads[(tap * (count / 4) + q) * blockDim.x + threadIdx.x];
      for (int k = 0; k < 4; ++k) own.lane[4 * q + k] = quad.lane[k];
    }
    return own;
  }

  const Quad<float>* quads;
};

template <class T>
__device__ void store_narrow(const float* totals, Channels<T>* to) {
  Channels<T> narrow;
  for (int k = 0; k < channels_in<T>; ++k) narrow.lane[k] = convert<T>(totals[k]);
  *to = narrow;
}

/// Calls visit(pixel, tap, channels) for each pixel of a strip and `width` taps of one row of the
/// window, from `tap` on. A `stride` of 0 stands for any stride and dilation, with a width of 1.
template <int width, int stride, class T, class Visit>
__device__ void slide(const DepthLayout& layout, const Channels<T>* line, int column, int tap,
                      const Visit& visit) {
  const DepthAxis& axis = layout.columns;
  const int first = column * axis.stride - axis.before + tap * axis.dilation;
  constexpr int step = stride == 0 ? 1 : stride;
#pragma unroll
  for (int i = 0; i < (strip - 1) * step + width; ++i) {
    const auto x =
        load_wide<T>(line, first + (stride == 0 ? i * axis.stride : i), axis.source, layout.packs);
#pragma unroll
    for (int pixel = 0; pixel < strip; ++pixel) {
      if (i - pixel * step >= 0 && i - pixel * step < width) visit(pixel, i - pixel * step, x);
    }
  }
}

template <class T, int width, int stride>
__global__ void __launch_bounds__(block_size, width > 3 ? 2 : 3)
    convolve_depths(DepthLayout layout, const Channels<T>* __restrict__ x, const T* w,
                    Channels<T>* y) {
  constexpr int count = channels_in<T>;
  const Weights<T> weights(layout, w);
  const int pack = blockIdx.x % layout.tiles * blockDim.x + threadIdx.x;
  const unsigned first = blockIdx.x / layout.tiles * layout.run;
  if (pack >= layout.packs) return;
  const DepthAxis &rows = layout.rows, &columns = layout.columns;
  for (unsigned n = first + threadIdx.y; n < min(first + layout.run, layout.strips);
       n += blockDim.y) {
    const Strip at(layout, n);
    float totals[strip][count] = {};
    for (int i = 0; i < rows.size; ++i) {
      const int row = at.row * rows.stride - rows.before + i * rows.dilation;
      if (row < 0 || row >= rows.source) continue;
      const Channels<T>* line = x + at.line(layout, row, rows.source, columns.source) + pack;
      for (int j = 0; j < (stride == 0 ? columns.size : 1); ++j) {
        slide<width, stride, T>(layout, line, at.column, j, [&](int pixel, int tap, const auto& v) {
          const auto factors = weights[i * columns.size + j + tap];
          for (int k = 0; k < count; ++k) totals[pixel][k] += v.lane[k] * factors.lane[k];
        });
      }
    }
    Channels<T>* const line = y + at.line(layout, at.row, rows.target, columns.target) + pack;
#pragma unroll
    for (int pixel = 0; pixel < strip; ++pixel) {
      if (at.column + pixel < columns.target)
        store_narrow<T>(totals[pixel], line + (at.column + pixel) * layout.packs);
    }
  }
}

/// The input's gradient where there is a stride. A strip is one pixel, which only some taps reach.
/// A `stride` of 0 stands for any stride and dilation.
template <class T, int stride>
__global__ void __launch_bounds__(block_size)
    spread_depths(DepthLayout layout, const Channels<T>* __restrict__ dy, const T* w,
                  Channels<T>* dx) {
  const Weights<T> weights(layout, w);
  const int pack = blockIdx.x % layout.tiles * blockDim.x + threadIdx.x;
  const unsigned first = blockIdx.x / layout.tiles * layout.run;
  if (pack >= layout.packs) return;
  const auto for_each_tap = [](const DepthAxis& axis, unsigned pixel, const auto& visit) {
    const unsigned step = stride == 0 ? axis.stride : stride, padded = pixel + axis.before;
    for (int tap = stride == 0 ? 0 : padded % step; tap < axis.size;
         tap += stride == 0 ? 1 : step) {
      const int start = padded - tap * axis.dilation;
      if (start >= 0 && unsigned(start) % step == 0 && unsigned(start) / step < axis.source)
        visit(tap, unsigned(start) / step);
    }
  };
  const DepthAxis &rows = layout.rows, &columns = layout.columns;
  for (unsigned n = first + threadIdx.y; n < min(first + layout.run, layout.strips);
       n += blockDim.y) {
    const Strip at(layout, n, 1);
    float totals[channels_in<T>] = {};
    for_each_tap(rows, at.row, [&](int i, int row) {
      const Channels<T>* line = dy + at.line(layout, row, rows.source, columns.source) + pack;
      for_each_tap(columns, at.column, [&](int j, int column) {
        const auto v = load_wide<T>(line, column, columns.source, layout.packs);
        const auto factors = weights[i * columns.size + j];
        for (int k = 0; k < channels_in<T>; ++k) totals[k] += v.lane[k] * factors.lane[k];
      });
    });
    store_narrow<T>(totals, dx + Word(n) * layout.packs + pack);
  }
}

/// A block's share of the filter's gradient, for the `width` taps that blockIdx.x names. `parts` is
/// [runs, channels, taps].
template <class T, int width, int stride>
__global__ void __launch_bounds__(block_size, 2)
    correlate_depths(DepthLayout layout, const Channels<T>* __restrict__ x,
                     const Channels<T>* __restrict__ dy, float* parts) {
  constexpr int count = channels_in<T>;
  const DepthAxis &rows = layout.rows, &columns = layout.columns;
  const int tap = blockIdx.x / layout.tiles * width, i = tap / columns.size, j = tap % columns.size;
  const int tile = blockIdx.x % layout.tiles * blockDim.x, pack = tile + threadIdx.x;
  const unsigned first = blockIdx.y * layout.run;
  const unsigned end = pack < layout.packs ? min(first + layout.run, layout.strips) : 0;
  float totals[width][count] = {};
  for (unsigned n = first + threadIdx.y; n < end; n += blockDim.y) {
    const Strip at(layout, n);
    const int row = at.row * rows.stride - rows.before + i * rows.dilation;
    if (row < 0 || row >= rows.source) continue;
    const Channels<T>* line = dy + at.line(layout, at.row, rows.target, columns.target) + pack;
    Pack<float, count> slopes[strip];
#pragma unroll
    for (int pixel = 0; pixel < strip; ++pixel)
      slopes[pixel] = load_wide<T>(line, at.column + pixel, columns.target, layout.packs);
    line = x + at.line(layout, row, rows.source, columns.source) + pack;
    slide<width, stride, T>(layout, line, at.column, j, [&](int pixel, int own, const auto& v) {
      if (at.column + pixel >= columns.target) return;  // 0 times a NaN there would count.
      for (int k = 0; k < count; ++k) totals[own][k] += v.lane[k] * slopes[pixel].lane[k];
    });
  }
  const int taps = rows.size * columns.size;
  parts += (Word(blockIdx.y) * layout.packs + tile) * count * taps + tap;
#pragma unroll
  for (int own = 0; own < width; ++own) {
    sum_columns<block_size>(totals[own], count, blockDim.x, blockDim.y,
                            [&](int channel, float total) {
                              if (channel < (layout.packs - tile) * count)
                                parts[channel * taps + own] = total;
                            });
  }
}

/// The kernels for one kind of window's row.
template <class T>
struct DepthKernels {
  template <int width, int stride>
  static DepthKernels of() {
    return {convolve_depths<T, width, stride>, correlate_depths<T, width, stride>, width};
  }
  static DepthKernels choose(const DepthAxis& axis) {
    switch (axis.dilation == 1 && axis.stride <= 2 ? 10 * axis.size + axis.stride : 0) {
      case 31: return of<3, 1>();
      case 32: return of<3, 2>();
      case 51: return of<5, 1>();
      case 52: return of<5, 2>();
      case 71: return of<7, 1>();
      default: return of<1, 0>();
    }
  }

  void (*convolve)(DepthLayout, const Channels<T>*, const T*, Channels<T>*);
  void (*correlate)(DepthLayout, const Channels<T>*, const Channels<T>*, float*);
  int width;
};

template <class T>
std::unique_ptr<Kernel> make_typed_depthwise(Stream& stream, const Convolution& convolution) {
  const bool transposed = convolution.kind == Convolution::Kind::input_gradient;
  const bool spreads = transposed && convolution.axes[0].stride * convolution.axes[1].stride > 1;
  // With no stride, the input's gradient is a convolution with the window turned round.
  const auto axis_of = [&](const WindowAxis& a) {
    const auto before = transposed && !spreads ? a.dilation * (a.size - 1) - a.before : a.before;
    return DepthAxis{int(transposed ? a.output : a.input),
                     int(transposed ? a.input : a.output),
                     int(a.size),
                     int(a.stride),
                     int(a.dilation),
                     int(before)};
  };
  const DepthAxis rows = axis_of(convolution.axes[0]), columns = axis_of(convolution.axes[1]);
  const int packs = convolution.channels / channels_in<T>, taps = rows.size * columns.size;
  const dim3 block(depthwise_tile(packs), block_size / depthwise_tile(packs));
  const int across = divide_up(columns.target, spreads ? 1 : strip),
            tiles = divide_up(packs, block.x);
  DepthLayout layout{rows,
                     columns,
                     packs,
                     tiles,
                     Divisor(across),
                     Divisor(rows.target),
                     unsigned(convolution.batch * rows.target * across),
                     0,
                     transposed && !spreads};
  const auto runs_for = [&](std::int64_t blocks, std::int64_t most_turns) {
    const std::int64_t turns =
        divide_up(layout.strips, block.y * std::max<std::int64_t>(blocks, 1));
    layout.run = block.y * std::min(turns, most_turns);
    return unsigned(divide_up(layout.strips, layout.run));
  };

  const auto kernels = DepthKernels<T>::choose(columns);
  if (convolution.kind == Convolution::Kind::filter_gradient) {
    const unsigned together = tiles * taps / kernels.width, weights = convolution.channels * taps;
    const unsigned runs = runs_for(4 * stream.processors() / together, 1 << 14);
    return kernel_from(std::size_t{runs} * weights * sizeof(float),
                       [=, &stream](void* const* operands, void* parts) {
                         launch(stream, kernels.correlate, dim3(together, runs), block, layout,
                                operands[0], operands[1], parts);
                         add_partial_sums(stream,
                                          SumOutputs().add(operands[2], convolution.dtype, weights),
                                          parts, 1, runs);
                       });
  }
  auto kernel = kernels.convolve;
  const auto halves = [](const DepthAxis& axis) { return axis.stride == 2 && axis.dilation == 1; };
  if (spreads) kernel = halves(rows) && halves(columns) ? spread_depths<T, 2> : spread_depths<T, 0>;
  const unsigned blocks = tiles * runs_for(6 * stream.processors() / tiles, spreads ? 32 : 8);
  const std::size_t shared = taps * block.x * channels_in<T> * sizeof(float);
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    const cudaLaunchConfig_t configuration{blocks, block, shared, stream.get()};
    check(cudaLaunchKernelEx(
              &configuration, kernel, layout, static_cast<const Channels<T>*>(operands[0]),
              static_cast<const T*>(operands[1]), static_cast<Channels<T>*>(operands[2])),
          "cudaLaunchKernelEx");
  });
}

}  // namespace

std::unique_ptr<Kernel> make_depthwise(Stream& stream, const Convolution& convolution) {
  if (convolution.dtype == DType::f32) return make_typed_depthwise<float>(stream, convolution);
  return convolution.dtype == DType::bf16 ? make_typed_depthwise<bf16>(stream, convolution)
                                          : make_typed_depthwise<f16>(stream, convolution);
}

}  // namespace ebb::detail::gpu
