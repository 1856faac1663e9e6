// Ebb's kernels for max pooling and its gradient, and those that mend cuDNN's results. A thread
// takes one cell, and up to 128 bits of its channels.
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

/// Whether cuDNN may be wrong about a window with this maximum. It starts its search from the
/// lowest finite number, so no cell that is as low can win. It does not say where a NaN's gradient
/// goes.
template <class T>
__device__ bool is_doubtful(T maximum, Wide<T> lowest) {
  return !(convert<Wide<T>>(maximum) > lowest);
}

template <class T, int width>
__device__ bool is_doubtful(Pack<T, width> maxima, Wide<T> lowest) {
  bool any = false;
  for (int lane = 0; lane < width; ++lane) any |= is_doubtful(maxima.lane[lane], lowest);
  return any;
}

template <class T, int width>
__global__ void mend_maxima(Layout layout, Wide<T> lowest, const Pack<T, width>* x,
                            Pack<T, width>* y) {
  await_earlier_kernels();
  if (thread_index() >= layout.outputs) return;
  const int at = thread_index();
  for (std::int64_t image = blockIdx.y; image < layout.batch; image += gridDim.y) {
    Pack<T, width>& maxima = y[image * layout.outputs + at];
    if (!is_doubtful(maxima, lowest)) continue;
    const Place place(layout, at);
    maxima = converted<T>(
        search(layout, x + image * layout.inputs + place.pack, place.row, place.column).values);
  }
}

/// One channel of one image, in the operands of a gradient.
template <class T>
struct Plane {
  __device__ int cell(int row, int column) const { return (row * columns.input + column) * pitch; }
  __device__ int window(int i, int j) const { return (i * columns.output + j) * pitch; }

  __device__ bool holds(int row, int column, Wide<T> maximum) const {
    const auto value = convert<Wide<T>>(x[cell(row, column)]);
    return value == maximum || isnan(value);
  }

  /// Whether a cell is the first in window (i, j) that holds its maximum.
  __device__ bool wins(int row, int column, int i, int j) const {
    const auto maximum = convert<Wide<T>>(y[window(i, j)]);
    if (!holds(row, column, maximum)) return false;
    for (int r = rows.begin(i); r <= row; ++r) {
      for (int c = columns.begin(j); c < (r < row ? columns.end(j) : column); ++c) {
        if (holds(r, c, maximum)) return false;
      }
    }
    return true;
  }

  /// Of the windows over a cell. There must be one.
  __device__ int first_doubtful_window(int row, int column) const {
    for (int i = rows.first_window(row);; ++i) {
      for (int j = columns.first_window(column); j <= columns.last_window(column); ++j) {
        if (is_doubtful(y[window(i, j)], lowest)) return window(i, j);
      }
    }
  }

  __device__ T gradient(int row, int column) const {
    Wide<T> total = 0;
    for (int i = rows.first_window(row); i <= rows.last_window(row); ++i) {
      for (int j = columns.first_window(column); j <= columns.last_window(column); ++j) {
        if (wins(row, column, i, j)) total += convert<Wide<T>>(dy[window(i, j)]);
      }
    }
    return convert<T>(total);
  }

  Axis rows, columns;
  int pitch;  ///< elements from one cell to the next
  Wide<T> lowest;
  const T *x, *y, *dy;
};

/// Each cell under doubtful windows has its gradient computed anew, by the first of them.
template <class T, int width>
__global__ void mend_gradient(Layout layout, Wide<T> lowest, const T* x, const T* y, const T* dy,
                              T* dx) {
  await_earlier_kernels();
  if (thread_index() >= layout.outputs) return;
  const int at = thread_index();
  const Axis &rows = layout.rows, &columns = layout.columns;
  for (std::int64_t image = blockIdx.y; image < layout.batch; image += gridDim.y) {
    if (!is_doubtful(reinterpret_cast<const Pack<T, width>*>(y)[image * layout.outputs + at],
                     lowest))
      continue;
    const Place place(layout, at);
#pragma unroll 1
    for (int lane = 0; lane < width; ++lane) {
      const std::int64_t in = (image * layout.inputs + place.pack) * width + lane;
      const std::int64_t out = (image * layout.outputs + place.pack) * width + lane;
      const Plane<T> plane{rows,    columns, int(layout.packs.value) * width, lowest, x + in,
                           y + out, dy + out};
      const int own = plane.window(place.row, place.column);
      if (!is_doubtful(plane.y[own], lowest)) continue;
      for (int i = rows.begin(place.row); i < rows.end(place.row); ++i) {
        for (int j = columns.begin(place.column); j < columns.end(place.column); ++j) {
          if (plane.first_doubtful_window(i, j) == own)
            dx[in + plane.cell(i, j)] = plane.gradient(i, j);
        }
      }
    }
  }
}

bool tiles(const WindowAxis& axis) {
  return axis.stride == axis.size && axis.output * axis.size >= axis.before + axis.input;
}

/// With a thread for each pack of each window.
Layout window_layout(const Pooling& pooling, int width) {
  const auto& [rows, columns] = pooling.axes;
  const std::int64_t packs = pooling.channels / width;
  return {Axis(rows),
          Axis(columns),
          Divisor(packs),
          Divisor(columns.output),
          static_cast<int>(rows.input * columns.input * packs),
          static_cast<int>(rows.output * columns.output * packs),
          pooling.batch};
}

dim3 window_grid(const Layout& windows) {
  return dim3(blocks_for(windows.outputs), std::min<std::int64_t>(windows.batch, 65535));
}

template <class T, int width>
std::unique_ptr<Kernel> make_packed(Stream& stream, const Pooling& pooling, Pack<T, width>) {
  const bool forward = pooling.kind == Pooling::Kind::forward;
  const bool tiled = tiles(pooling.axes[0]) && tiles(pooling.axes[1]);
  const Layout windows = window_layout(pooling, width);
  Layout cells = windows;
  cells.thread_columns = Divisor(pooling.axes[1].input);
  const dim3 grid = window_grid(windows);
  const std::size_t bytes =
      forward || tiled ? 0 : pooling.batch * windows.outputs * sizeof(Pack<int, width>);
  const auto run = [=, &stream](void* const* operands, void* workspace) {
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
  };
  return kernel_from(bytes, run, {.provider = "Ebb"});
}

template <class T, int width>
std::unique_ptr<Kernel> make_packed_mender(Stream& stream, const Pooling& pooling, Pack<T, width>) {
  const bool forward = pooling.kind == Pooling::Kind::forward;
  const Layout windows = window_layout(pooling, width);
  const dim3 grid = window_grid(windows);
  const double lowest = traits_of(pooling.dtype).lowest;
  return kernel_from(0, [=, &stream](void* const* operands, void* /*workspace*/) {
    if (forward) {
      return launch_early(stream, mend_maxima<T, width>, grid, block_size, windows, lowest,
                          operands[0], operands[1]);
    }
    launch_early(stream, mend_gradient<T, width>, grid, block_size, windows, lowest, operands[0],
                 operands[1], operands[2], operands[3]);
  });
}

/// Gives make(pack) for the kind of pack that a thread takes.
template <class Make>
std::unique_ptr<Kernel> with_pack(const Pooling& pooling, const Make& make) {
  return with_floating_type(pooling.dtype, [&]<class T>(T) {
    constexpr int width = is_same_type<T, double> ? 1 : 16 / sizeof(T);
    return pooling.channels % width == 0 ? make(Pack<T, width>{}) : make(Pack<T, 1>{});
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Pooling& pooling) {
  return with_pack(pooling, [&](auto pack) { return make_packed(stream, pooling, pack); });
}

std::unique_ptr<Kernel> make_mender(Stream& stream, const Pooling& pooling) {
  return with_pack(pooling, [&](auto pack) { return make_packed_mender(stream, pooling, pack); });
}

}  // namespace ebb::detail::gpu
