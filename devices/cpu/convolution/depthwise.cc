// Convolutions in which each channel has one filter of its own, with channels across the lanes.
#include "devices/cpu/convolution/convolution.h"
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/products/register_tile.h"
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/prefetch.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// What one tap gives to a run of evenly spaced pixels.
struct Tap {
  Index source, weights;  ///< offsets, the first for pixel 0 of the run
  Span pixels;            ///< those that it reaches
};

struct PixelRun {
  const Tap* taps;
  Index tap_count, pixels, source_step, target_step;
};

/// Asks for the next rows of two images, as the processor would not: the work goes across channels.
struct RowsAhead {
  EBB_INLINE void step() {
    first.step();
    second.step();
  }
  Prefetch first, second;
};

constexpr int strip = 4;  ///< the pixels whose sums are in registers together

/// Sums all taps for a strip of pixels from `first`, in `vectors` vectors of `some` channels each.
template <class T, int vectors, class Count>
EBB_INLINE void sum_strip(const PixelRun& run, Index first, const T* from, const T* weights, T* to,
                          Count some) {
  Vector<T> sums[strip][vectors] = {};
  for (const Tap* tap = run.taps; tap < run.taps + run.tap_count; ++tap) {
    Vector<T> factors[vectors];
    EBB_UNROLL for (int j = 0; j < vectors; ++j) factors[j] =
        load(weights + tap->weights + j * lanes<T>, some);
    const Index start = tap->source + first * run.source_step;
    const auto add = [&](int i) {
      EBB_UNROLL for (int j = 0; j < vectors; ++j) {
        const T* source = from + (start + i * run.source_step + j * lanes<T>);
        sums[i][j] = multiply_add(load(source, some), factors[j], sums[i][j]);
      }
    };
    if (first >= tap->pixels.begin && first + strip <= tap->pixels.end) {
      EBB_UNROLL for (int i = 0; i < strip; ++i) add(i);
      continue;
    }
    EBB_UNROLL for (int i = 0; i < strip; ++i) {
      if (first + i >= tap->pixels.begin && first + i < tap->pixels.end) add(i);
    }
  }
  EBB_UNROLL for (int i = 0; i < strip; ++i) {
    EBB_UNROLL for (int j = 0; j < vectors; ++j) {
      if (first + i < run.pixels)
        store(to + (first + i) * run.target_step + j * lanes<T>, sums[i][j], some);
    }
  }
}

/// Calls visit(first channel, vectors, channels in each), with up to `most` vectors as a constant.
template <class T, int most, class Visit>
EBB_INLINE void for_each_group(Index channels, const Visit& visit) {
  constexpr std::integral_constant<Index, lanes<T>> whole;
  Index c = 0;
  for (; c + most * whole <= channels; c += most * whole)
    visit(c, std::integral_constant<int, most>{}, whole);
  for_each_vector<T>(channels - c, [&](Index i, auto some) {
    visit(c + i, std::integral_constant<int, 1>{}, some);
  });
}

template <class T>
[[gnu::flatten]] void sum_run(const PixelRun& run, const T* from, const T* weights, T* to,
                              Index channels, RowsAhead& ahead) {
  for (Index first = 0; first < run.pixels; first += strip) {
    for_each_group<T, tile_vectors>(channels, [&](Index c, auto vectors, auto some) {
      ahead.step();
      sum_strip<T, vectors>(run, first, from + c, weights + c, to + c, some);
    });
  }
}

Index count_taps(const Convolution& shape) { return shape.axes[0].size * shape.axes[1].size; }

/// The output whose window has that tap on that input cell, or else `none`. It may be out of range.
constexpr Index none = Index{1} << 40;
Index output_over(const WindowAxis& axis, Index input, Index tap) {
  const Index start = input + axis.before - tap * axis.dilation;
  return start % axis.stride == 0 ? start / axis.stride : none;
}

/// For a row of y; or for the pixels of a row of dx that are a stride apart, from `column` on.
PixelRun list_taps(const Convolution& shape, Index row, Index column, Tap* taps) {
  const auto& [height, width] = shape.axes;
  const bool is_forward = shape.kind == Convolution::Kind::forward;
  const Index channels = shape.channels, step = is_forward ? width.stride : 1;
  const Index lines = is_forward ? height.input : height.output;
  const Index length = is_forward ? width.input : width.output;
  PixelRun run{taps, 0, is_forward ? width.output : divide_up(width.input - column, width.stride),
               step * channels, width.stride / step * channels};
  for (Index down = 0; down < height.size; ++down) {
    const Index line = is_forward ? cell_under(height, row, down) : output_over(height, row, down);
    for (Index across = 0; across < width.size && line >= 0 && line < lines; ++across) {
      const Index cell =
          is_forward ? cell_under(width, 0, across) : output_over(width, column, across);
      if (cell == none) continue;
      taps[run.tap_count++] = {(line * length + cell) * channels,
                               (down * width.size + across) * channels,
                               steps_inside(cell, step, run.pixels, length)};
    }
  }
  return run;
}

/// For the weights as [tap, channel], or a thread's sums for them; and for a thread's list of taps.
template <class T>
std::size_t share_bytes(const Convolution& shape) {
  return round_up(count_taps(shape) * (shape.channels * sizeof(T) + sizeof(Tap)), 64);
}

template <class T>
T* share_of(const Convolution& shape, const Call& call, int part) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(call.workspace) +
                              part * share_bytes<T>(shape));
}

double work_of_row(const Convolution& shape, Index rows) {
  return convolution_work(shape) / multiply_add_cost / 2 / static_cast<double>(shape.batch * rows);
}

/// The rows of x and of y that are first used after row `row` of y, to be fetched in `steps` steps.
template <class T>
RowsAhead rows_after(const Convolution& shape, const T* x, const T* y, Index row, Index steps) {
  const auto& [height, width] = shape.axes;
  const Index next = greater(0, cell_under(height, row, height.size - 1) + 1);
  const Index x_line = width.input * shape.channels, y_line = width.output * shape.channels;
  if (next >= height.input || row + 1 >= height.output) return {};
  return {{x + next * x_line, lesser(height.stride, height.input - next), x_line, x_line, steps},
          {y + (row + 1) * y_line, 1, y_line, y_line, steps}};
}

/// A row of y, where the window moves by one cell and has at least a vector of channels. Each cell
/// is loaded once for all the taps of a line that meet it.
template <int size>
[[gnu::noinline]] void slide_along_row(const Convolution& shape, Index row, const float* x,
                                       const float* weights, float* y, RowsAhead& ahead) {
  constexpr int pixels = 2 * strip, cells = pixels - 1 + size;
  const auto &height = shape.axes[0], &width = shape.axes[1];
  const Index channels = shape.channels;
  const Span lines = real_taps(height, row);
  for (Index first = 0; first < width.output; first += pixels) {
    const Index left = cell_under(width, first, 0), count = width.output - first;
    const Span real = steps_inside(left, 1, cells, width.input);
    const unsigned is_real = (1U << real.end) - (1U << real.begin);
    for (Index next = 0; next < channels; next += lanes<float>) {
      if (next % (panel_width<float> / 2) == 0) ahead.step();
      const Index c = lesser(next, channels - lanes<float>);  // The last two may overlap.
      Vector<float> sums[pixels] = {};
      for (Index line = lines.begin; line < lines.end; ++line) {
        Vector<float> factors[size];
        EBB_UNROLL for (int tap = 0; tap < size; ++tap) factors[tap] =
            load(weights + (line * size + tap) * channels + c);
        Index at = (cell_under(height, row, line) * width.input + left) * channels + c;
        EBB_UNROLL for (int cell = 0; cell < cells; ++cell, at += channels) {
          if ((is_real >> cell & 1) == 0) continue;
          const Vector<float> value = load(x + at);
          EBB_UNROLL for (int tap = 0; tap < size; ++tap) {
            const int i = cell - tap;
            if (i >= 0 && i < pixels) sums[i] = multiply_add(value, factors[tap], sums[i]);
          }
        }
      }
      EBB_UNROLL for (int i = 0; i < pixels; ++i) {
        if (i < count) store(y + (first + i) * channels + c, sums[i]);
      }
    }
  }
}

/// Null if there is none for that convolution.
auto slider_for(const Convolution& shape) -> decltype(&slide_along_row<3>) {
  const WindowAxis& width = shape.axes[1];
  if (shape.kind != Convolution::Kind::forward || shape.channels < lanes<float> ||
      width.dilation > 1 || width.stride > 1) {
    return nullptr;
  }
  if (width.size == 3) return slide_along_row<3>;
  if (width.size == 5) return slide_along_row<5>;
  return width.size == 7 ? slide_along_row<7> : nullptr;
}

template <class T>
void apply_filters(const Convolution& shape, const Call& call) {
  const auto &height = shape.axes[0], &width = shape.axes[1];
  const bool is_forward = shape.kind == Convolution::Kind::forward;
  const Index channels = shape.channels, taps = count_taps(shape);
  const Index rows = is_forward ? height.output : height.input,
              length = is_forward ? width.output : width.input;
  const Index source_size = is_forward ? height.input * width.input : height.output * width.output;
  T* weights = call.kept_weights ? static_cast<T*>(call.kept_weights) : share_of<T>(shape, call, 0);
  if (!call.are_weights_kept) {
    copy_block<T>({static_cast<const T*>(call.operands[1]), 1, taps}, {weights, channels, 1}, taps,
                  channels);
  }
  for_each_item(call.pool, shape.batch * rows, work_of_row(shape, rows), [&](Index line, int part) {
    Tap* list = reinterpret_cast<Tap*>(share_of<T>(shape, call, part + 1)) - taps;
    const T* from = static_cast<const T*>(call.operands[0]) + line / rows * source_size * channels;
    T* to = static_cast<T*>(call.operands[2]) + line / rows * rows * length * channels;
    const Index row = line % rows, steps = divide_up(length * channels, strip * panel_width<T>);
    RowsAhead ahead =
        is_forward ? rows_after(shape, from, to, row, steps)
        : row % height.stride == 0
            ? rows_after<T>(shape, to, from, (row + height.before) / height.stride, steps)
            : RowsAhead{};
    if constexpr (std::is_same_v<T, float>) {
      if (const auto slide = slider_for(shape))
        return slide(shape, row, from, weights, to + row * length * channels, ahead);
    }
    for (Index column = 0; column < (is_forward ? 1 : lesser(width.stride, length)); ++column) {
      sum_run(list_taps(shape, row, column, list), from, weights,
              to + (row * length + column) * channels, channels, ahead);
    }
  });
}

/// Adds one row's products to the sums of `taps` taps, which lie one below the other.
template <class T, int taps, int vectors, class Count>
EBB_INLINE void correlate(const Convolution& shape, const T* x, const T* dy, Index pixels, T* sums,
                          Count some, RowsAhead& ahead) {
  const auto& [height, width] = shape.axes;
  const Index channels = shape.channels, below = height.dilation * width.input * channels;
  Vector<T> row[taps][vectors] = {};
  for (Index i = 0; i < pixels; ++i, x += width.stride * channels, dy += channels) {
    if (i % 4 == 0) ahead.step();
    EBB_UNROLL for (int j = 0; j < vectors; ++j) {
      const Vector<T> slope = load(dy + j * lanes<T>, some);
      EBB_UNROLL for (int k = 0; k < taps; ++k) row[k][j] =
          multiply_add(load(x + k * below + j * lanes<T>, some), slope, row[k][j]);
    }
  }
  EBB_UNROLL for (int k = 0; k < taps; ++k) {
    EBB_UNROLL for (int j = 0; j < vectors; ++j) {
      T* sum = sums + k * width.size * channels + j * lanes<T>;
      store(sum, load(sum, some) + row[k][j], some);
    }
  }
}

template <class T>
[[gnu::flatten]] void learn_from_row(const Convolution& shape, const T* x, const T* dy, Index row,
                                     T* sums) {
  const auto& [height, width] = shape.axes;
  const Span downs = real_taps(height, row);
  RowsAhead ahead = rows_after(
      shape, x, dy, row, width.size * divide_up(width.output * shape.channels, 4 * panel_width<T>));
  dy += row * width.output * shape.channels;
  for (Index across = 0; across < width.size; ++across) {
    const Span pixels = real_outputs(width, across);
    for (Index down = downs.begin; down < downs.end && pixels.size() > 0; down += 3) {
      const Index cell = cell_under(height, row, down) * shape.axes[1].input +
                         cell_under(width, pixels.begin, across);
      const Index tap = down * width.size + across, channels = shape.channels;
      with_constant<3>(downs.end - down, [&](auto taps) {
        for_each_group<T, tile_vectors>(channels, [&](Index c, auto vectors, auto some) {
          correlate<T, taps, vectors>(shape, x + cell * channels + c,
                                      dy + pixels.begin * channels + c, pixels.size(),
                                      sums + tap * channels + c, some, ahead);
        });
      });
    }
  }
}

/// Threads share the rows, and each has sums of its own.
template <class T>
void learn_filters(const Convolution& shape, const Call& call) {
  const Index rows = shape.axes[0].output, lines = shape.batch * rows, channels = shape.channels;
  const Index taps = count_taps(shape),
              image = shape.axes[0].input * shape.axes[1].input * channels;
  const int parts = count_parts(call.pool.threads(), lines, work_of_row(shape, rows) * lines);
  call.pool.run(parts, [&](int part) {
    T* sums = share_of<T>(shape, call, part);
    fill(sums, taps * channels, T{});
    const Span own = share(lines, parts, part);
    for (Index line = own.begin; line < own.end; ++line) {
      learn_from_row(shape, static_cast<const T*>(call.operands[0]) + line / rows * image,
                     static_cast<const T*>(call.operands[1]) +
                         line / rows * rows * shape.axes[1].output * channels,
                     line % rows, sums);
    }
  });
  T* sums = share_of<T>(shape, call, 0);
  for (int part = 1; part < parts; ++part)
    add_row(share_of<T>(shape, call, part), sums, taps * channels);
  copy_block<T>({sums, 1, channels}, {static_cast<T*>(call.operands[2]), taps, 1}, channels, taps);
}

}  // namespace

template <class T>
Routine<Convolution> depthwise_convolution() {
  return {[](const Convolution& shape, const Call& call) {
            if (shape.kind == Convolution::Kind::filter_gradient)
              return learn_filters<T>(shape, call);
            apply_filters<T>(shape, call);
          },
          [](const Convolution& shape, int threads) { return threads * share_bytes<T>(shape); },
          [](const Convolution& shape, int /*threads*/) { return share_bytes<T>(shape); }};
}

template Routine<Convolution> depthwise_convolution<float>();
template Routine<Convolution> depthwise_convolution<double>();

}  // namespace ebb::detail::EBB_ISA
