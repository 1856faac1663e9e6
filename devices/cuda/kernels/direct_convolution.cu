// Convolution as a product with patches gathered into shared memory. It serves the cases that cuDNN
// does not, and beats it when a patch is too short for tensor cores.

#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

// A block works on this many pixels, elements of a patch ("taps") and channels at a time.
constexpr int tile_pixels = 128, tile_taps = 32, tile_channels = 32;

struct Axis {
  int pixels, source;  ///< extents of the image that has the patches, and of the one they read
  int size, stride, dilation, before;

  /// Where a tap of a pixel's patch lies in the source, or a negative number in the padding.
  template <bool transposed>
  __device__ int locate(int pixel, int shift) const {
    int at = transposed ? pixel + before - shift : pixel * stride - before + shift;
    if (transposed) at = at % stride == 0 ? at / stride : -1;
    return at < source ? at : -1;
  }
};

/// For each group, result[pixel, channel] = sum over taps of patch[pixel, tap] * w[channel, tap].
/// The input gradient is "transposed": its pixels are those of x, and its patches come from dy.
struct Layout {
  Axis rows, columns;
  std::int64_t pixels;  ///< in the whole batch
  int groups;
  int source_channels, channels, taps;  ///< in one group
  int channel_tiles, tap_tiles;
};

template <class T>
struct Patches {
  Quad<T> values[tile_taps][tile_pixels / 4];
  int4 taps[tile_taps];  ///< shift along rows, shift along columns, channel

  /// The whole block calls it. What lies beyond the last pixel is 0.
  template <bool transposed>
  __device__ void gather(const Layout& layout, const T* source, int group, std::int64_t first_pixel,
                         int first_tap) {
    const Axis &rows = layout.rows, &columns = layout.columns;
    __syncthreads();
    if (threadIdx.x < tile_taps) {
      const int tap = first_tap + threadIdx.x;
      const int cell = tap / layout.source_channels;
      taps[threadIdx.x] = {cell / columns.size * rows.dilation,
                           cell % columns.size * columns.dilation,
                           group * layout.source_channels + tap % layout.source_channels, 0};
    }
    const int slot = threadIdx.x % tile_pixels;
    const std::int64_t pixel = first_pixel + slot;
    const int pitch = layout.groups * layout.source_channels;
    const std::int64_t image = pixel / (rows.pixels * columns.pixels);
    const unsigned within = pixel - image * (rows.pixels * columns.pixels);
    const int row = within / columns.pixels, column = within % columns.pixels;
    source += image * (rows.source * columns.source * pitch);
    const int live_taps = pixel < layout.pixels ? layout.taps - first_tap : 0;
    __syncthreads();

    constexpr int step = block_size / tile_pixels;
    T loaded[tile_taps / step];
#pragma unroll
    for (int k = 0; k < tile_taps / step; ++k) {
      const int index = k * step + threadIdx.x / tile_pixels;
      const int4 tap = taps[index];
      const int i = rows.locate<transposed>(row, tap.x);
      const int j = columns.locate<transposed>(column, tap.y);
      const bool real = index < live_taps && (i | j) >= 0;
      loaded[k] = real ? source[(i * columns.source + j) * pitch + tap.z] : 0;
    }
#pragma unroll
    for (int k = 0; k < tile_taps / step; ++k) {
      values[k * step + threadIdx.x / tile_pixels][slot / 4].lane[slot % 4] = loaded[k];
    }
    __syncthreads();
  }
};

template <bool transposed>
__device__ int weight_offset(const Layout& layout, int group, int channel, int tap) {
  if (!transposed) return (group * layout.channels + channel) * layout.taps + tap;
  const int filter = group * layout.source_channels + tap % layout.source_channels;
  const int cells = layout.rows.size * layout.columns.size;
  return (filter * cells + tap / layout.source_channels) * layout.channels + channel;
}

/// A thread makes four channels of four pixels. Blocks count channel tiles, groups, pixel tiles.
template <class T, bool transposed>
__global__ void __launch_bounds__(block_size)
    convolve(Layout layout, const T* source, const T* w, T* result) {
  __shared__ Patches<T> patches;
  __shared__ Quad<T> weights[tile_taps][tile_channels / 4];
  const int first_channel = blockIdx.x % layout.channel_tiles * tile_channels;
  const int group = blockIdx.x / layout.channel_tiles % layout.groups;
  const std::int64_t first_pixel =
      std::int64_t(blockIdx.x / layout.channel_tiles / layout.groups) * tile_pixels;
  const int channel_quad = threadIdx.x % 8, pixel_quad = threadIdx.x / 8;

  Quad<T> totals[4] = {};
  for (int first_tap = 0; first_tap < layout.taps; first_tap += tile_taps) {
    Quad<T> mine;
    for (int k = 0; k < 4; ++k) {
      const int channel = first_channel + 4 * channel_quad + k, tap = first_tap + pixel_quad;
      const bool real = channel < layout.channels && tap < layout.taps;
      mine.lane[k] = real ? w[weight_offset<transposed>(layout, group, channel, tap)] : 0;
    }
    patches.template gather<transposed>(layout, source, group, first_pixel, first_tap);
    weights[pixel_quad][channel_quad] = mine;
    __syncthreads();
    const int taps = min(tile_taps, layout.taps - first_tap);
#pragma unroll 4
    for (int tap = 0; tap < taps; ++tap) {
      const Quad<T> values = patches.values[tap][pixel_quad], factors = weights[tap][channel_quad];
      for (int p = 0; p < 4; ++p) {
        for (int k = 0; k < 4; ++k) totals[p].lane[k] += values.lane[p] * factors.lane[k];
      }
    }
  }

  const int channel = first_channel + 4 * channel_quad;
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    const std::int64_t pixel = first_pixel + 4 * pixel_quad + p;
    if (pixel >= layout.pixels || channel >= layout.channels) break;
    T* to = result + (pixel * layout.groups + group) * layout.channels + channel;
    if (sizeof(T) == 4 && layout.channels % 4 == 0) {
      *reinterpret_cast<Quad<T>*>(to) = totals[p];
    } else {
      for (int k = 0; k < 4; ++k) {
        if (channel + k < layout.channels) to[k] = totals[p].lane[k];
      }
    }
  }
}

/// Part blockIdx.y of the filter gradient, over every gridDim.y-th tile of pixels. A thread has one
/// filter, and its warp a share of the pixels. Blocks count tap tiles, filter tiles, groups.
template <class T>
__global__ void __launch_bounds__(block_size)
    correlate(Layout layout, const T* x, const T* dy, T* parts) {
  constexpr int warps = block_size / 32, quads = tile_pixels / 4 / warps;
  __shared__ Patches<T> patches;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_tap = blockIdx.x % layout.tap_tiles * tile_taps;
  const int channel = blockIdx.x / layout.tap_tiles % layout.channel_tiles * tile_channels + lane;
  const int group = blockIdx.x / layout.tap_tiles / layout.channel_tiles;
  const int filter = group * layout.channels + channel, filters = layout.groups * layout.channels;
  const int taps = min(tile_taps, layout.taps - first_tap);

  T totals[tile_taps] = {};
  for (std::int64_t first = std::int64_t(blockIdx.y) * tile_pixels; first < layout.pixels;
       first += gridDim.y * tile_pixels) {
    T slopes[4 * quads];
    for (int p = 0; p < 4 * quads; ++p) {
      const std::int64_t pixel = first + warp * 4 * quads + p;
      slopes[p] =
          pixel < layout.pixels && channel < layout.channels ? dy[pixel * filters + filter] : 0;
    }
    patches.template gather<false>(layout, x, group, first, first_tap);
#pragma unroll
    for (int tap = 0; tap < tile_taps; ++tap) {
      if (tap >= taps) continue;
      for (int q = 0; q < quads; ++q) {
        const Quad<T> values = patches.values[tap][warp * quads + q];
        for (int p = 0; p < 4; ++p) totals[tap] += values.lane[p] * slopes[4 * q + p];
      }
    }
  }

  // The warps add up their totals in the patches' memory, which holds half of the taps at a time.
  constexpr int half = tile_taps / 2;
  auto* meeting = reinterpret_cast<T(*)[half][32]>(patches.values);
  parts += (std::int64_t(blockIdx.y) * filters + filter) * layout.taps + first_tap;
#pragma unroll
  for (int base = 0; base < tile_taps; base += half) {
    __syncthreads();
    for (int tap = 0; tap < half; ++tap) meeting[warp][tap][lane] = totals[base + tap];
    __syncthreads();
    for (int tap = warp; tap < half && base + tap < taps; tap += warps) {
      T total = 0;
      for (int other = 0; other < warps; ++other) total += meeting[other][tap][lane];
      if (channel < layout.channels) parts[base + tap] = total;
    }
  }
}

Layout layout_of(const Convolution& convolution) {
  const bool transposed = convolution.kind == Convolution::Kind::input_gradient;
  const auto axis_of = [&](const WindowAxis& axis) {
    return Axis{int(transposed ? axis.input : axis.output),
                int(transposed ? axis.output : axis.input),
                int(axis.size),
                int(axis.stride),
                int(axis.dilation),
                int(axis.before)};
  };
  Layout layout{.rows = axis_of(convolution.axes[0]), .columns = axis_of(convolution.axes[1])};
  layout.pixels = convolution.batch * layout.rows.pixels * layout.columns.pixels;
  layout.groups = convolution.groups;
  layout.source_channels = convolution.channels / convolution.groups;
  layout.channels = convolution.filters / convolution.groups;
  if (transposed) std::swap(layout.source_channels, layout.channels);
  layout.taps = layout.rows.size * layout.columns.size * layout.source_channels;
  layout.channel_tiles = divide_up(layout.channels, tile_channels);
  layout.tap_tiles = divide_up(layout.taps, tile_taps);
  return layout;
}

template <class T>
std::unique_ptr<Kernel> make_filter_gradient(Stream& stream, const Layout& layout, DType dtype) {
  const std::int64_t blocks = layout.groups * layout.channel_tiles * layout.tap_tiles;
  const std::int64_t tiles = divide_up(layout.pixels, tile_pixels);
  const std::int64_t parts =
      divide_up(tiles, divide_up(tiles, divide_up(2 * stream.processors(), blocks)));
  const std::int64_t weights = layout.groups * layout.channels * layout.taps;
  const std::size_t bytes = parts > 1 ? round_up(parts * weights * sizeof(T), 256) : 0;
  const std::shared_ptr<Kernel> sum =
      make_kernel(stream, Reduction{.dtype = dtype, .length = parts, .inner = weights});
  return kernel_from(bytes + sum->workspace_bytes(),
                     [=, &stream](void* const* operands, void* space) {
                       launch(stream, correlate<T>, dim3(blocks, parts), block_size, layout,
                              operands[0], operands[1], parts > 1 ? space : operands[2]);
                       void* const summed[] = {space, operands[2]};
                       if (parts > 1) sum->run(summed, static_cast<std::byte*>(space) + bytes);
                     });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Convolution& convolution) {
  const Layout layout = layout_of(convolution);
  if (convolution.kind == Convolution::Kind::filter_gradient) {
    return make_filter_gradient<T>(stream, layout, convolution.dtype);
  }
  const auto kernel =
      convolution.kind == Convolution::Kind::forward ? convolve<T, false> : convolve<T, true>;
  const unsigned blocks =
      divide_up(layout.pixels, tile_pixels) * layout.groups * layout.channel_tiles;
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    launch(stream, kernel, blocks, block_size, layout, operands[0], operands[1], operands[2]);
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Convolution& convolution) {
  return convolution.dtype == DType::f32 ? make_typed<float>(stream, convolution)
                                         : make_typed<double>(stream, convolution);
}

}  // namespace ebb::detail::gpu
