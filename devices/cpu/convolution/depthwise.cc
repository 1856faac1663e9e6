// Convolutions in which each channel has one filter of its own, with channels across the lanes.
#include "devices/cpu/convolution/convolution.h"
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/simd/block_copy.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// The pixels of one row of y, and of x, that one tap connects.
struct TapRow {
  Index tap, x, y;  ///< the first of each, as offsets into [tap, channel], x and y
  Index count, x_step, y_step;
};

template <class Visit>
EBB_INLINE void for_each_tap(const Convolution& shape, Index image, Index row, const Visit& visit) {
  const auto& [height, width] = shape.axes;
  const Span taps = real_taps(height, row);
  for (Index across = 0; across < width.size; ++across) {
    const Span outputs = real_outputs(width, across);
    for (Index down = taps.begin; down < taps.end && outputs.size() > 0; ++down) {
      const Index line = image * height.input + cell_under(height, row, down);
      const Index cell = line * width.input + cell_under(width, outputs.begin, across);
      const Index pixel = (image * height.output + row) * width.output + outputs.begin;
      visit(TapRow{(down * width.size + across) * shape.channels, cell * shape.channels,
                   pixel * shape.channels, outputs.size(), width.stride * shape.channels,
                   shape.channels});
    }
  }
}

/// to[pixel] += from[pixel] * weights, for `count` pixels that are a step apart.
template <class T>
void add_weighted(const T* from, Index from_step, const T* weights, T* to, Index to_step,
                  Index count, Index channels) {
  for (Index i = 0; i < count; ++i, from += from_step, to += to_step) {
    for_each_vector<T>(channels, [=](Index c, auto some) {
      const Vector<T> sum = load(to + c, some);
      store(to + c, multiply_add(load(from + c, some), load(weights + c, some), sum), some);
    });
  }
}

Index count_taps(const Convolution& shape) { return shape.axes[0].size * shape.axes[1].size; }

template <class T>
void apply_filters(const Convolution& shape, const Call& call) {
  const T* from = static_cast<const T*>(call.operands[0]);
  T* to = static_cast<T*>(call.operands[2]);
  T* weights = static_cast<T*>(call.workspace);
  const Index channels = shape.channels, rows = shape.axes[0].output;
  copy_block<T>({static_cast<const T*>(call.operands[1]), 1, count_taps(shape)},
                {weights, channels, 1}, count_taps(shape), channels);
  const double work = convolution_work(shape) / multiply_add_cost;
  if (shape.kind == Convolution::Kind::forward) {
    const Index line = shape.axes[1].output * channels;
    return parallel_for(call.pool, shape.batch * rows, 1, work, [&](Span span) {
      for (Index i = span.begin; i < span.end; ++i) {
        fill(to + i * line, line, T{});
        for_each_tap(shape, i / rows, i % rows, [&](const TapRow& run) {
          add_weighted(from + run.x, run.x_step, weights + run.tap, to + run.y, run.y_step,
                       run.count, channels);
        });
      }
    });
  }
  const Index image_size = shape.axes[0].input * shape.axes[1].input * channels;
  parallel_for(call.pool, shape.batch, 1, work, [&](Span images) {
    for (Index i = images.begin * rows; i < images.end * rows; ++i) {
      if (i % rows == 0) fill(to + i / rows * image_size, image_size, T{});
      for_each_tap(shape, i / rows, i % rows, [&](const TapRow& run) {
        add_weighted(from + run.y, run.y_step, weights + run.tap, to + run.x, run.x_step, run.count,
                     channels);
      });
    }
  });
}

/// Adds one row's products to a tap's sums, in `vectors` vectors of `some` channels each.
template <class T, int vectors>
EBB_INLINE void correlate(const TapRow& run, const T* x, const T* dy, T* sums, Index some) {
  Vector<T> row[vectors] = {};
  for (Index i = 0; i < run.count; ++i) {
    EBB_UNROLL for (int j = 0; j < vectors; ++j) {
      row[j] = multiply_add(load(x + run.x + i * run.x_step + j * lanes<T>, some),
                            load(dy + run.y + i * run.y_step + j * lanes<T>, some), row[j]);
    }
  }
  EBB_UNROLL for (int j = 0; j < vectors; ++j) {
    T* sum = sums + run.tap + j * lanes<T>;
    store(sum, load(sum, some) + row[j], some);
  }
}

/// Threads share the channels.
template <class T>
void learn_filters(const Convolution& shape, const Call& call) {
  const T* x = static_cast<const T*>(call.operands[0]);
  const T* dy = static_cast<const T*>(call.operands[1]);
  T* sums = static_cast<T*>(call.workspace);
  const Index rows = shape.axes[0].output, taps = count_taps(shape);
  fill(sums, taps * shape.channels, T{});
  const double work = convolution_work(shape) / multiply_add_cost;
  parallel_for(call.pool, shape.channels, whole_lines<T>(1), work, [&](Span channels) {
    for (Index i = 0; i < shape.batch * rows; ++i) {
      for_each_tap(shape, i / rows, i % rows, [&](const TapRow& run) {
        Index c = channels.begin;
        for (; c + 4 * lanes<T> <= channels.end; c += 4 * lanes<T>) {
          correlate<T, 4>(run, x + c, dy + c, sums + c, lanes<T>);
        }
        for (; c < channels.end; c += lanes<T>) {
          correlate<T, 1>(run, x + c, dy + c, sums + c, channels.end - c);
        }
      });
    }
  });
  copy_block<T>({sums, 1, shape.channels}, {static_cast<T*>(call.operands[2]), taps, 1},
                shape.channels, taps);
}

}  // namespace

template <class T>
Routine<Convolution> depthwise_convolution() {
  return {[](const Convolution& shape, const Call& call) {
            if (shape.kind == Convolution::Kind::filter_gradient)
              return learn_filters<T>(shape, call);
            apply_filters<T>(shape, call);
          },
          [](const Convolution& shape, int /*threads*/) -> std::size_t {
            return count_taps(shape) * shape.channels * sizeof(T);
          }};
}

template Routine<Convolution> depthwise_convolution<float>();
template Routine<Convolution> depthwise_convolution<double>();

}  // namespace ebb::detail::EBB_ISA
