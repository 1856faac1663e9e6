// The gradient of a convolution's filters, as register tiles that sum over pixels.
//
// A tile's rows are elements of the window and its columns are filters, so the sums are gathered
// transposed, as [group, panel, tap, channel, filter], and turned round at the end.
#include "devices/cpu/convolution/convolution.h"
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/products/register_tile.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class T>
class FilterGradient {
 public:
  FilterGradient(const Convolution& convolution, int threads)
      : shape_(convolution),
        height_(convolution.axes[0]),
        width_(convolution.axes[1]),
        channels_(convolution.channels / convolution.groups),
        filters_(convolution.filters / convolution.groups),
        window_(height_.size * width_.size * channels_),
        pitch_(panel_pitch<T>(filters_)),
        group_panels_(divide_up(filters_, panel_width<T>)),
        panels_(convolution.groups * group_panels_),
        padded_(channels_ < 2 * tile_rows) {
    constexpr Index chunk_pixels = 256;
    bands_ = divide_up(height_.output, greater(1, chunk_pixels / width_.output));
    band_rows_ = divide_up(height_.output, bands_);
    bands_ = divide_up(height_.output, band_rows_);
    chunk_images_ =
        lesser(shape_.batch, greater(1, chunk_pixels / (height_.output * width_.output)));
    chunks_ = divide_up(shape_.batch, chunk_images_) * bands_;

    // Threads that share pixels need sums of their own; those that share panels read x again.
    const int parts = count_parts(threads, panels_ * chunks_, convolution_work(convolution));
    const bool small = sums_size() * Index{sizeof(T)} <= panel_cache_bytes;
    panel_parts_ = small && chunks_ >= 4 * parts ? 1 : lesser(parts, panels_);
    while (parts % panel_parts_ != 0) --panel_parts_;
    pixel_parts_ = lesser(parts / panel_parts_, chunks_);
  }

  std::size_t workspace_bytes() const {
    return (pixel_parts_ * sums_size() + pixel_parts_ * panel_parts_ * scratch_size()) * sizeof(T);
  }

  void run(const Call& call) const {
    T* sums = static_cast<T*>(call.workspace);
    call.pool.run(pixel_parts_ * panel_parts_, [&](int part) {
      const Index pixel_part = part / panel_parts_;
      sum_part(call, share(chunks_, pixel_parts_, pixel_part),
               share(panels_, panel_parts_, part % panel_parts_), sums + pixel_part * sums_size(),
               sums + pixel_parts_ * sums_size() + part * scratch_size());
    });
    parallel_for(call.pool, panels_, 1, pixel_parts_ * sums_size(), [&](Span panels) {
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        T* total = sums + panel * panel_size();
        for (Index part = 1; part < pixel_parts_; ++part) {
          add_row(total + part * sums_size(), total, panel_size());
        }
        const Span filters = filters_of(panel);
        copy_block<T>({total, 1, pitch_},
                      {static_cast<T*>(call.operands[2]) + filters.begin * window_, window_, 1},
                      filters.size(), window_);
      }
    });
  }

 private:
  /// The same output rows of some images, whose slice of dy stays in L1.
  struct Chunk {
    Span images, rows;
  };

  Index panel_size() const { return window_ * pitch_; }
  Index sums_size() const { return whole_lines<T>(panels_ * panel_size()); }
  Index packed_size() const {
    return whole_lines<T>(chunk_images_ * band_rows_ * width_.output * pitch_);
  }
  Index padded_rows() const {
    return cell_under(height_, band_rows_ - 1, height_.size - 1) + height_.before + 1;
  }
  Index padded_line() const {
    return (width_.before + width_.input + width_.after) * shape_.channels;
  }
  Index scratch_size() const {
    return packed_size() +
           (padded_ ? whole_lines<T>(chunk_images_ * padded_rows() * padded_line()) : 0);
  }
  Span filters_of(Index panel) const {
    const Index group = panel / group_panels_, first = panel % group_panels_ * panel_width<T>;
    return {group * filters_ + first, group * filters_ + lesser(first + panel_width<T>, filters_)};
  }

  void sum_part(const Call& call, Span chunks, Span panels, T* sums, T* scratch) const {
    const T* x = static_cast<const T*>(call.operands[0]);
    const T* dy = static_cast<const T*>(call.operands[1]);
    T* padded = scratch + packed_size();
    fill(sums + panels.begin * panel_size(), panels.size() * panel_size(), T{});
    for (Index i = chunks.begin; i < chunks.end; ++i) {
      const Index image = i / bands_ * chunk_images_, row = i % bands_ * band_rows_;
      const Chunk chunk{{image, lesser(image + chunk_images_, shape_.batch)},
                        {row, lesser(row + band_rows_, height_.output)}};
      const Index first_pixel = (image * height_.output + row) * width_.output;
      const Index pixels = chunk.images.size() * chunk.rows.size() * width_.output;
      if (padded_) pad(x, chunk, padded);
      RegisterTile<T> tile;
      tile.accumulate = true;
      if (i + 1 < chunks.end && panels.size() == panels_) {
        tile.ahead = {dy + (first_pixel + pixels) * shape_.filters, 1, pixels * shape_.filters, 0,
                      panels_ * divide_up(window_, tile_rows)};
      }
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Span filters = filters_of(panel);
        copy_block<T>({dy + first_pixel * shape_.filters + filters.begin, shape_.filters, 1},
                      {scratch, pitch_, 1}, pixels, filters.size());
        const Index channel = panel / group_panels_ * channels_;
        const Index columns = round_up(filters.size(), lanes<T>);
        T* panel_sums = sums + panel * panel_size();
        if (padded_) sum_whole_window(tile, padded + channel, scratch, chunk, panel_sums, columns);
        if (!padded_) sum_tap_by_tap(tile, x + channel, scratch, chunk, panel_sums, columns);
      }
    }
  }

  /// Copies the part of x that a chunk reads, with its padding.
  void pad(const T* x, const Chunk& chunk, T* to) const {
    const Index line = width_.input * shape_.channels;
    fill(to, chunk.images.size() * padded_rows() * padded_line(), T{});
    for (Index image = chunk.images.begin; image < chunk.images.end; ++image) {
      for (Index i = 0; i < padded_rows(); ++i, to += padded_line()) {
        const Index row = cell_under(height_, chunk.rows.begin, 0) + i;
        if (row < 0 || row >= height_.input) continue;
        copy_row(x + (image * height_.input + row) * line, to + width_.before * shape_.channels,
                 line);
      }
    }
  }

  /// Makes a tile sum over `rows` × `columns` pixels of each of a chunk's images.
  void set_loops(RegisterTile<T>& tile, const Chunk& chunk, Index image_rows, Index line,
                 Index rows, Index columns) const {
    tile.outer = {chunk.images.size(), image_rows * line,
                  chunk.rows.size() * width_.output * pitch_};
    tile.middle = {rows, height_.stride * line, width_.output * pitch_};
    tile.inner = {columns, width_.stride * shape_.channels, pitch_};
  }

  /// Adds to `count` rows of sums, in tiles of nearly equal height. next_left() gives each row's x.
  template <class Next>
  void sum_rows(RegisterTile<T>& tile, Index count, const T* dy, T* sums, Index columns,
                const Next& next_left) const {
    tile.for_each_height(count, [&](Index /*first*/) {
      for (Index i = 0; i < tile.rows; ++i, sums += pitch_) {
        tile.left[i] = next_left();
        tile.result[i] = sums;
      }
      tile.multiply(dy, 0, 0, columns);
    });
  }

  /// With few channels a tile must span taps, so all taps run over all pixels of a padded copy.
  void sum_whole_window(RegisterTile<T>& tile, const T* padded, const T* dy, const Chunk& chunk,
                        T* sums, Index columns) const {
    set_loops(tile, chunk, padded_rows(), padded_line(), chunk.rows.size(), width_.output);
    Index down = 0, across = 0, channel = 0;
    sum_rows(tile, window_, dy, sums, columns, [&] {
      const T* left = padded + down * height_.dilation * padded_line() +
                      across * width_.dilation * shape_.channels + channel;
      if (++channel == channels_) channel = 0, ++across;
      if (across == width_.size) across = 0, ++down;
      return left;
    });
  }

  /// Each tap runs over just the pixels at which it meets a real cell.
  void sum_tap_by_tap(RegisterTile<T>& tile, const T* x, const T* dy, const Chunk& chunk, T* sums,
                      Index columns) const {
    const Index line = width_.input * shape_.channels;
    for (Index down = 0; down < height_.size; ++down) {
      const Span real = real_outputs(height_, down);
      const Span rows{greater(real.begin, chunk.rows.begin), lesser(real.end, chunk.rows.end)};
      for (Index across = 0; across < width_.size; ++across, sums += channels_ * pitch_) {
        const Span cells = real_outputs(width_, across);
        if (rows.size() <= 0 || cells.size() == 0) continue;
        set_loops(tile, chunk, height_.input, line, rows.size(), cells.size());
        const Index row =
            chunk.images.begin * height_.input + cell_under(height_, rows.begin, down);
        const T* left = x + row * line + cell_under(width_, cells.begin, across) * shape_.channels;
        const Index pixel = (rows.begin - chunk.rows.begin) * width_.output + cells.begin;
        sum_rows(tile, channels_, dy + pixel * pitch_, sums, columns, [&] { return left++; });
      }
    }
  }

  const Convolution& shape_;
  const WindowAxis &height_, &width_;
  Index channels_, filters_;  ///< in one group
  Index window_;              ///< the elements of one filter
  Index pitch_, group_panels_, panels_;
  bool padded_;
  Index bands_, band_rows_, chunk_images_, chunks_;
  Index panel_parts_, pixel_parts_;
};

}  // namespace

template <class T>
Routine<Convolution> direct_filter_gradient() {
  return routine_of<FilterGradient<T>>;
}

template Routine<Convolution> direct_filter_gradient<float>();
template Routine<Convolution> direct_filter_gradient<double>();

}  // namespace ebb::detail::EBB_ISA
