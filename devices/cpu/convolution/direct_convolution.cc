// Convolution and its input gradient, as register tiles whose rows are pixels of the result.
//
// Both make each target pixel a sum, over taps, of a source pixel times a matrix of weights. The
// pixels of one tile meet the border alike, so padding is neither stored nor multiplied.
#include "devices/cpu/convolution/convolution.h"
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/products/register_tile.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Along one axis, the terms of a target position: `count` taps and the source cells they weigh.
struct Terms {
  Index count = 0, tap = 0, cell = 0;
};

/// One axis, seen from the result.
class Sweep {
 public:
  Sweep(const WindowAxis& axis, bool forward) : axis_(axis), forward_(forward) {
    while (!forward && tap_step_ * axis.dilation % axis.stride != 0) ++tap_step_;
    cell_step_ = forward ? axis.dilation : -tap_step_ * axis.dilation / axis.stride;
  }

  Index sources() const { return forward_ ? axis_.input : axis_.output; }
  Index targets() const { return forward_ ? axis_.output : axis_.input; }
  /// From one term to the next.
  Index tap_step() const { return tap_step_; }
  Index cell_step() const { return cell_step_; }
  /// Targets this far apart use the same taps, away from the border...
  Index period() const { return forward_ ? 1 : axis_.stride; }
  /// ...on cells this far apart.
  Index cells_per_period() const { return forward_ ? axis_.stride : 1; }

  Terms terms(Index target) const {
    if (forward_) {
      const Span taps = real_taps(axis_, target);
      if (taps.size() == 0) return {};
      return {taps.size(), taps.begin, cell_under(axis_, target, taps.begin)};
    }
    for (Index tap = 0; tap < axis_.size; ++tap) {
      const Index reach = target + axis_.before - tap * axis_.dilation;
      if (reach < 0) break;
      if (reach >= axis_.output * axis_.stride || reach % axis_.stride != 0) continue;
      const Index cell = reach / axis_.stride;
      return {1 + lesser((axis_.size - 1 - tap) / tap_step_, cell / -cell_step_), tap, cell};
    }
    return {};
  }

 private:
  WindowAxis axis_;
  bool forward_;
  Index tap_step_ = 1, cell_step_;
};

/// `count` targets of a row, one period apart, that use the same taps.
struct Run {
  Index first, count;
  Terms terms;
};

/// Writes at most one run for each target, and returns how many.
Index find_runs(const Sweep& sweep, Run* runs) {
  Index count = 0;
  for (Index phase = 0; phase < sweep.period(); ++phase) {
    for (Index target = phase; target < sweep.targets(); target += sweep.period()) {
      const Terms terms = sweep.terms(target);
      if (target != phase && runs[count - 1].terms.count == terms.count &&
          runs[count - 1].terms.tap == terms.tap) {
        ++runs[count - 1].count;
      } else {
        runs[count++] = {target, 1, terms};
      }
    }
  }
  return count;
}

template <class T>
class DirectConvolution {
 public:
  DirectConvolution(const Convolution& convolution, int /*threads*/)
      : shape_(convolution),
        forward_(convolution.kind == Convolution::Kind::forward),
        rows_(convolution.axes[0], forward_),
        columns_(convolution.axes[1], forward_),
        source_depth_(forward_ ? convolution.channels : convolution.filters),
        target_depth_(forward_ ? convolution.filters : convolution.channels),
        depth_(source_depth_ / convolution.groups),
        width_(target_depth_ / convolution.groups),
        taps_(convolution.axes[0].size * convolution.axes[1].size),
        pitch_(panel_pitch<T>(width_)),
        panel_size_(taps_ * depth_ * pitch_),
        group_size_(divide_up(width_, panel_width<T>) * panel_size_) {}

  std::size_t workspace_bytes() const {
    return weights_size() * sizeof(T) + columns_.targets() * sizeof(Run);
  }

  std::size_t kept_bytes() const { return weights_size() * sizeof(T); }

  void run(const Call& call, const Redo* marks = nullptr) {
    marks_ = marks;
    source_ = static_cast<const T*>(call.operands[0]);
    target_ = static_cast<T*>(call.operands[2]);
    panels_ = static_cast<T*>(call.kept_weights ? call.kept_weights : call.workspace);
    runs_ = reinterpret_cast<Run*>(static_cast<T*>(call.workspace) + weights_size());
    run_count_ = find_runs(columns_, runs_);
    if (!call.are_weights_kept) {
      parallel_for(call.pool, shape_.groups * taps_, 1, weights_size(), [&](Span taps) {
        for (Index i = taps.begin; i < taps.end; ++i) {
          pack_tap(static_cast<const T*>(call.operands[1]), i / taps_, i % taps_);
        }
      });
    }
    // A strip is one row of as many images as a tile has rows, so that even corners fill tiles.
    const Index strips = divide_up(shape_.batch, tile_rows) * rows_.targets();
    const Index fitting = greater(1, panel_cache_bytes / (panel_size_ * sizeof(T)));
    const Index block = fitting * panel_width<T>;
    // Threads share long rows if there are few, as in one dimension.
    pieces_ = strips >= 4 * call.pool.threads()
                  ? 1
                  : lesser(call.pool.threads(), divide_up(columns_.targets(), 16 * tile_rows));
    parallel_for(call.pool, strips * pieces_, 1, convolution_work(shape_), [&](Span span) {
      for (Index group = 0; group < shape_.groups; ++group) {
        for (Index first = 0; first < width_; first += block) {
          for (Index i = span.begin; i < span.end; ++i) {
            run_strip(i / pieces_, i % pieces_, group, {first, lesser(first + block, width_)});
          }
        }
      }
    });
  }

 private:
  Index weights_size() const { return whole_lines<T>(shape_.groups * group_size_); }

  /// Panels are [group, panel, tap, source channel, target channel].
  void pack_tap(const T* weights, Index group, Index tap) const {
    const View<const T> matrix = filters_at(shape_, weights, group, tap);
    pack_panels(forward_ ? matrix.transposed() : matrix, depth_, width_,
                panels_ + group * group_size_ + tap * depth_ * pitch_, pitch_, panel_size_);
  }

  void set_loops(const Terms& down, const Terms& across, RegisterTile<T>& tile) const {
    const Index tap_size = depth_ * pitch_;
    tile.outer = {down.count, rows_.cell_step() * columns_.sources() * source_depth_,
                  rows_.tap_step() * shape_.axes[1].size * tap_size};
    tile.middle = {across.count, columns_.cell_step() * source_depth_,
                   columns_.tap_step() * tap_size};
    tile.inner = {depth_, 1, pitch_};
    if (tile.middle.left_step == depth_ && tile.middle.right_step == tap_size) {
      tile.inner.count *= across.count;
      tile.middle = tile.outer;
      tile.outer = {};
    }
  }

  void fetch_next_row(Index image, Index images, Index row, RegisterTile<T>& tile) const {
    const Index steps =
        divide_up(images * columns_.targets(), tile_rows) * divide_up(width_, panel_width<T>);
    const Index line = columns_.targets() * target_depth_, rows = rows_.targets();
    if (row + 1 < rows)
      tile.ahead = {target_ + (image * rows + row + 1) * line, images, line, rows * line, steps};
  }

  /// Whether a pixel is marked for a sum. One that is marked as zero is set here.
  bool needs_sum(Index pixel) const {
    if (marks_[pixel] == Redo::as_zero) fill(target_ + pixel * target_depth_, target_depth_, T{});
    return marks_[pixel] == Redo::by_sum;
  }

  void run_strip(Index strip, Index piece, Index group, Span channels) const {
    const Index first_image = strip / rows_.targets() * tile_rows, row = strip % rows_.targets();
    const Index last_image = lesser(first_image + tile_rows, shape_.batch);
    const Terms down = rows_.terms(row);
    const T* panels = panels_ + group * group_size_ + channels.begin / panel_width<T> * panel_size_;
    RegisterTile<T> tile;
    if (channels.size() == target_depth_ && pieces_ == 1)
      fetch_next_row(first_image, last_image - first_image, row, tile);
    for (const Run* run = runs_; run != runs_ + run_count_; ++run) {
      const Span own = share(run->count, pieces_, piece);
      set_loops(down, run->terms, tile);
      const T* weights =
          panels + (down.tap * shape_.axes[1].size + run->terms.tap) * depth_ * pitch_;
      const auto flush = [&] {
        tile.multiply(weights, panel_size_, channels.begin, channels.size());
        tile.rows = 0;
      };
      for (Index image = first_image; image < last_image; ++image) {
        const Index cell = (image * rows_.sources() + down.cell) * columns_.sources();
        const Index pixel = (image * rows_.targets() + row) * columns_.targets();
        const T* source = source_ + (cell + run->terms.cell) * source_depth_ + group * depth_;
        T* target = target_ + (pixel + run->first) * target_depth_ + group * width_;
        const Index source_step =
            run->terms.count == 0 ? 0 : columns_.cells_per_period() * source_depth_;
        const Index target_step = columns_.period() * target_depth_;
        for (Index i = own.begin; i < own.end; ++i) {
          if (marks_ && !needs_sum(pixel + run->first + i * columns_.period())) continue;
          tile.left[tile.rows] = source + i * source_step;
          tile.result[tile.rows] = target + i * target_step;
          if (++tile.rows == tile_rows) flush();
        }
      }
      if (tile.rows > 0) flush();
    }
  }

  const Convolution& shape_;
  bool forward_;
  Sweep rows_, columns_;
  Index source_depth_, target_depth_;  ///< the channels of a pixel
  Index depth_, width_;                ///< the same, in one group
  Index taps_, pitch_, panel_size_, group_size_;

  const T* source_ = nullptr;
  const Redo* marks_ = nullptr;  ///< if set, the pixels to compute
  T* target_ = nullptr;
  T* panels_ = nullptr;
  Run* runs_ = nullptr;
  Index run_count_ = 0, pieces_ = 1;
};

}  // namespace

template <class T>
Routine<Convolution> direct_convolution() {
  return routine_of<DirectConvolution<T>>;
}

void convolve_marked(const Convolution& convolution, const Call& call, const Redo* marks) {
  DirectConvolution<float>(convolution, call.pool.threads()).run(call, marks);
}

template Routine<Convolution> direct_convolution<float>();
template Routine<Convolution> direct_convolution<double>();

}  // namespace ebb::detail::EBB_ISA
