// Max pooling and its gradient. A thread takes one cell, and up to 128 bits of its channels.
//
// cuDNN's resample engines (9.14, 9.19) cannot keep the promises of Pooling: a window of -inf gives
// -FLT_MAX, the gradient of a window with NaN or only -inf goes astray, and there is none for f64.
#include <algorithm>
#include <cmath>

#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

__device__ int operator/(int x, const Divisor& by) { return quotient(x, by.multiplier, by.shift); }

struct Axis {
  explicit Axis(const WindowAxis& axis)
      : input(axis.input),
        output(axis.output),
        size(axis.size),
        before(axis.before),
        stride(axis.stride) {}

  /// The real cells of a window.
  __device__ int begin(int window) const { return max(window * int(stride.value) - before, 0); }
  __device__ int end(int window) const {
    return min(window * int(stride.value) - before + size, input);
  }
  /// The windows that hold a cell.
  __device__ int first_window(int cell) const {
    return cell + before < size ? 0 : (cell + before - size) / stride + 1;
  }
  __device__ int last_window(int cell) const { return min((cell + before) / stride, output - 1); }

  int input, output, size, before;
  Divisor stride;
};

/// Channels are counted in packs.
struct Layout {
  Axis rows, columns;
  Divisor packs, thread_columns;
  int inputs, outputs;  ///< packs in an image
  std::int64_t batch;
};

struct Place {
  __device__ Place(const Layout& layout, int at) {
    const int cell = at / layout.packs;
    pack = at - cell * layout.packs.value;
    row = cell / layout.thread_columns;
    column = cell - row * layout.thread_columns.value;
  }
  int row, column, pack;
};

/// The type that elements are compared and added in.
template <class T>
using Wide = std::conditional_t<is_same_type<T, double>, double, float>;

template <class To, class From, int width>
__device__ Pack<To, width> converted(Pack<From, width> from) {
  Pack<To, width> to;
  for (int lane = 0; lane < width; ++lane) to.lane[lane] = convert<To>(from.lane[lane]);
  return to;
}

template <class T, int width>
struct Winners {
  Pack<Wide<T>, width> values;
  Pack<int, width> cells;
};

template <class T, int width>
__device__ Winners<T, width> search(const Layout& layout, const Pack<T, width>* image, int row,
                                    int column) {
  const int top = layout.rows.begin(row), bottom = layout.rows.end(row);
  const int left = layout.columns.begin(column), right = layout.columns.end(column);
  Winners<T, width> best;
  for (int lane = 0; lane < width; ++lane) {
    best.values.lane[lane] = -INFINITY;
    best.cells.lane[lane] = top * layout.columns.input + left;
  }
#pragma unroll 1
  for (int i = top; i < bottom; ++i) {
#pragma unroll 2
    for (int j = left; j < right; ++j) {
      const int cell = i * layout.columns.input + j;
      const auto values = converted<Wide<T>>(image[cell * layout.packs.value]);
      for (int lane = 0; lane < width; ++lane) {
        auto& leader = best.values.lane[lane];
        if (values.lane[lane] <= leader || isnan(leader)) continue;
        leader = values.lane[lane];
        best.cells.lane[lane] = cell;
      }
    }
  }
  return best;
}

/// Notes each window's maximum, or else the cell that has it. The gradient wants those cells, so
/// that no window is searched once for each cell in it.
template <class T, int width, class Result>
__global__ void pool(Layout layout, const Pack<T, width>* x, Pack<Result, width>* y) {
  await_earlier_kernels();
  if (thread_index() >= layout.outputs) return;
  const int at = thread_index();
  const Place place(layout, at);
  for (std::int64_t image = blockIdx.y; image < layout.batch; image += gridDim.y) {
    const auto best =
        search(layout, x + image * layout.inputs + place.pack, place.row, place.column);
    y[image * layout.outputs + at] =
        is_same_type<Result, int> ? converted<Result>(best.cells) : converted<Result>(best.values);
  }
}

/// Each cell collects from the windows that it wins, so overlapping windows need no atomics.
template <class T, int width>
__global__ void unpool(Layout layout, const Pack<int, width>* winners, const Pack<T, width>* dy,
                       Pack<T, width>* dx) {
  await_earlier_kernels();
  if (thread_index() >= layout.inputs) return;
  const int at = thread_index();
  const Place place(layout, at);
  const Axis &rows = layout.rows, &columns = layout.columns;
  const int cell = place.row * columns.input + place.column;
  for (std::int64_t image = blockIdx.y; image < layout.batch; image += gridDim.y) {
    Pack<Wide<T>, width> total{};
    for (int i = rows.first_window(place.row); i <= rows.last_window(place.row); ++i) {
      for (int j = columns.first_window(place.column); j <= columns.last_window(place.column);
           ++j) {
        const std::int64_t window =
            image * layout.outputs + (i * columns.output + j) * layout.packs.value + place.pack;
        const auto share = converted<Wide<T>>(dy[window]);
        const Pack<int, width> best = winners[window];
        for (int lane = 0; lane < width; ++lane) {
          if (best.lane[lane] == cell) total.lane[lane] += share.lane[lane];
        }
      }
    }
    dx[image * layout.inputs + at] = converted<T>(total);
  }
}

/// The gradient where windows tile the image exactly: each is searched once, not once per cell.
template <class T, int width>
__global__ void unpool_tiles(Layout layout, const Pack<T, width>* x, const Pack<T, width>* dy,
                             Pack<T, width>* dx) {
  await_earlier_kernels();
  if (thread_index() >= layout.outputs) return;
  const int at = thread_index();
  const Place place(layout, at);
  const Axis &rows = layout.rows, &columns = layout.columns;
  for (std::int64_t image = blockIdx.y; image < layout.batch; image += gridDim.y) {
    const std::int64_t start = image * layout.inputs + place.pack;
    const Pack<T, width> share = dy[image * layout.outputs + at];
    const auto best = search(layout, x + start, place.row, place.column);
    for (int i = rows.begin(place.row); i < rows.end(place.row); ++i) {
      for (int j = columns.begin(place.column); j < columns.end(place.column); ++j) {
        const int cell = i * columns.input + j;
        Pack<T, width> part;
        for (int lane = 0; lane < width; ++lane) {
          part.lane[lane] = best.cells.lane[lane] == cell ? share.lane[lane] : T{};
        }
        dx[start + cell * layout.packs.value] = part;
      }
    }
  }
}

bool tiles(const WindowAxis& axis) {
  return axis.stride == axis.size && axis.output * axis.size >= axis.before + axis.input;
}

template <class T, int width>
std::unique_ptr<Kernel> make_packed(Stream& stream, const Pooling& pooling) {
  const WindowAxis &rows = pooling.axes[0], &columns = pooling.axes[1];
  const bool forward = pooling.kind == Pooling::Kind::forward;
  const bool tiled = tiles(rows) && tiles(columns);
  const std::int64_t packs = pooling.channels / width;
  const Layout windows{Axis(rows),
                       Axis(columns),
                       Divisor(packs),
                       Divisor(columns.output),
                       static_cast<int>(rows.input * columns.input * packs),
                       static_cast<int>(rows.output * columns.output * packs),
                       pooling.batch};
  Layout cells = windows;
  cells.thread_columns = Divisor(columns.input);
  const dim3 grid(blocks_for(windows.outputs), std::min<std::int64_t>(pooling.batch, 65535));
  const std::size_t bytes =
      forward || tiled ? 0 : pooling.batch * windows.outputs * sizeof(Pack<int, width>);
  return kernel_from(bytes, [=, &stream](void* const* operands, void* workspace) {
    if (forward) {
      return launch_early(stream, pool<T, width, T>, grid, block_size, windows, operands[0],
                          operands[1]);
    }
    if (tiled) {
      return launch_early(stream, unpool_tiles<T, width>, grid, block_size, windows, operands[0],
                          operands[2], operands[3]);
    }
    launch_early(stream, pool<T, width, int>, grid, block_size, windows, operands[0], workspace);
    launch_early(stream, unpool<T, width>, dim3(blocks_for(cells.inputs), grid.y), block_size,
                 cells, workspace, operands[2], operands[3]);
  });
}

template <class T>
std::unique_ptr<Kernel> make_typed(Stream& stream, const Pooling& pooling) {
  constexpr int width = 16 / sizeof(T);
  return pooling.channels % width == 0 ? make_packed<T, width>(stream, pooling)
                                       : make_packed<T, 1>(stream, pooling);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Pooling& pooling) {
  check_limits(pooling);
  if (pooling.dtype == DType::f64) return make_packed<double, 1>(stream, pooling);
  if (pooling.dtype == DType::f32) return make_typed<float>(stream, pooling);
  return pooling.dtype == DType::bf16 ? make_typed<bf16>(stream, pooling)
                                      : make_typed<f16>(stream, pooling);
}

}  // namespace ebb::detail::gpu
