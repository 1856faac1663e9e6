// Max pooling and its gradient, with channels across the lanes.
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// The real cells under one position of the window.
struct Cells {
  Index first;  ///< an offset into x
  Index rows, columns;
  Index line, channels;

  /// Calls visit(offset) in row-major order.
  template <class Visit>
  EBB_INLINE void for_each(const Visit& visit) const {
    if (rows == 2 && columns == 2) {  // so short that loops would cost more than their bodies
      EBB_UNROLL for (const Index step : {Index{0}, channels, line, line + channels})
          visit(first + step);
      return;
    }
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) visit(first + i * line + j * channels);
    }
  }
};

/// Calls visit(offset into y, cells) for each pixel of one row of y.
template <class Visit>
EBB_INLINE void for_each_window(const Pooling& pooling, Index image, Index row,
                                const Visit& visit) {
  const WindowAxis height = pooling.axes[0], width = pooling.axes[1];
  const Index channels = pooling.channels, line = width.input * channels;
  const auto clip = [](const WindowAxis& axis, Index output) {
    const Index start = cell_under(axis, output, 0);
    return Span{greater(start, 0), lesser(start + axis.size, axis.input)};
  };
  const Span rows = clip(height, row);
  for (Index column = 0; column < width.output; ++column) {
    const Span columns = clip(width, column);
    visit(((image * height.output + row) * width.output + column) * channels,
          Cells{(image * height.input + rows.begin) * line + columns.begin * channels, rows.size(),
                columns.size(), line, channels});
  }
}

template <class T>
[[gnu::flatten]] void pool_row(const Pooling& pooling, Index image, Index row, const T* x, T* y) {
  for_each_window(pooling, image, row, [=](Index pixel, Cells cells) {
    for_each_vector<T>(cells.channels, [=](Index channel, auto count) {
      Vector<T> peak = load(x + cells.first + channel, count);
      cells.for_each([&](Index cell) { peak = maximum(load(x + cell + channel, count), peak); });
      store(y + pixel + channel, peak, count);
    });
  });
}

template <class T, bool accumulate>
[[gnu::flatten]] void route_row(const Pooling& pooling, Index image, Index row,
                                void* const* operands) {
  const T* x = static_cast<const T*>(operands[0]);
  const T* y = static_cast<const T*>(operands[1]);
  const T* dy = static_cast<const T*>(operands[2]);
  T* dx = static_cast<T*>(operands[3]);
  for_each_window(pooling, image, row, [=](Index pixel, Cells cells) {
    for_each_vector<T>(cells.channels, [=](Index channel, auto count) {
      using Bits = Mask<Vector<T>>;
      const Vector<T> peak = load(y + pixel + channel, count);
      auto unclaimed = Bits(load(dy + pixel + channel, count));
      cells.for_each([&](Index cell) {
        const Vector<T> value = load(x + cell + channel, count);
        const Bits wins = (value == peak) | is_nan(value);
        const auto claimed = Vector<T>(unclaimed & wins);
        unclaimed &= ~wins;
        T* to = dx + cell + channel;
        store(to, accumulate ? load(to, count) + claimed : claimed, count);
      });
    });
  });
}

/// Whether each cell lies in exactly one window.
bool windows_partition(const WindowAxis& axis) {
  return axis.stride == axis.size && cell_under(axis, axis.output, 0) >= axis.input;
}

}  // namespace

template <class T>
void run_pooling(const Pooling& pooling, const Call& call) {
  const WindowAxis &height = pooling.axes[0], &width = pooling.axes[1];
  const Index rows = pooling.batch * height.output;
  const double work = 1.0 * rows * width.output * pooling.channels * height.size * width.size;
  const bool forward = pooling.kind == Pooling::Kind::forward;
  if (forward || (windows_partition(height) && windows_partition(width))) {
    return parallel_for(call.pool, rows, 1, work, [&](Span span) {
      for (Index i = span.begin; i < span.end; ++i) {
        const Index image = i / height.output, row = i % height.output;
        if (forward) {
          pool_row(pooling, image, row, static_cast<const T*>(call.operands[0]),
                   static_cast<T*>(call.operands[1]));
        } else {
          route_row<T, false>(pooling, image, row, call.operands);
        }
      }
    });
  }
  const Index image_size = height.input * width.input * pooling.channels;
  parallel_for(call.pool, pooling.batch, 1, work, [&](Span images) {
    for (Index image = images.begin; image < images.end; ++image) {
      fill(static_cast<T*>(call.operands[3]) + image * image_size, image_size, T{});
      for (Index row = 0; row < height.output; ++row) {
        route_row<T, true>(pooling, image, row, call.operands);
      }
    }
  });
}

template void run_pooling<float>(const Pooling&, const Call&);
template void run_pooling<double>(const Pooling&, const Call&);

}  // namespace ebb::detail::EBB_ISA
