// 3 × 3 and 5 × 5 convolutions of stride 1 in f32, with a quarter or less of the multiplications.
//
// The result is cut into patches of 4 × 4 pixels. A block of patches is transformed to
// [patch, point, channel], and each point then takes one matrix product. Rounding errors are
// relative to the largest values of a patch, and an infinity or NaN spoils all of its patch. So the
// results that would suffer from a pixel outside their window are computed again, directly.
#include "devices/cpu/convolution/convolution.h"
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/convolution/winograd_transform.h"
#include "devices/cpu/products/register_tile.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// A batch of images, whose first patch starts `top` and `left` cells before their corner.
struct Images {
  Index height, width, depth, top, left;
};

/// A convolution's sizes. The input gradient is a convolution from dy, with the filters turned.
struct PatchGrid {
  explicit PatchGrid(const Convolution& shape) {
    const auto& [height, width] = shape.axes;
    source = {height.input, width.input, shape.channels, height.before, width.before};
    target = {height.output, width.output, shape.filters, 0, 0};
    if (shape.kind == Convolution::Kind::input_gradient) {
      source = {height.output, width.output, shape.filters, height.size - 1 - height.before,
                width.size - 1 - width.before};
      target = {height.input, width.input, shape.channels, 0, 0};
    }
    down = divide_up(target.height, winograd_outputs);
    across = divide_up(target.width, winograd_outputs);
    patches = shape.batch * down * across;
  }

  Images source, target;
  Index down, across, patches;
};

/// Whether threads take points of all the patches, and not patches of their own. The patches then
/// pass between their caches, but no thread reads all the weights, or sums a copy of them.
bool shares_points(const Convolution& shape, int threads) {
  const int passes = shape.kind == Convolution::Kind::filter_gradient ? 4 : 1;
  return threads > 1 && passes * threads * shape.channels * shape.filters >=
                            2 * PatchGrid(shape).patches * (shape.channels + shape.filters);
}

/// The real cells of one patch.
struct Patch {
  Patch(const PatchGrid& grid, const Images& images, Index index, Index side)
      : depth(images.depth), line(images.width * images.depth) {
    const Index top = index / grid.across % grid.down * winograd_outputs - images.top;
    const Index left = index % grid.across * winograd_outputs - images.left;
    corner = (index / grid.across / grid.down * images.height + top) * line + left * depth;
    rows = steps_inside(top, 1, side, images.height);
    columns = steps_inside(left, 1, side, images.width);
  }
  bool has(Index i, Index j) const {
    return i >= rows.begin && i < rows.end && j >= columns.begin && j < columns.end;
  }
  Index offset(Index i, Index j) const { return corner + i * line + j * depth; }

  Index depth, line, corner;
  Span rows, columns;
};

/// The greatest magnitude in `runs` runs of `length` numbers, `pitch` apart. It is infinite for a
/// NaN, and for a number that a transform could make overflow.
EBB_INLINE float greatest_magnitude(const float* from, Index length, Index runs, Index pitch) {
  // As integers, magnitudes keep their order and NaN is the greatest.
  using Bits = Vector<std::int32_t>;
  const auto larger = [](Bits a, Bits b) { return a > b ? a : b; };
  const auto bits = [](Vector<float> values) { return Bits(values) & 0x7FFFFFFF; };
  constexpr Index step = lanes<float>;
  Bits most{};
  for (Index run = 0; run < runs; ++run) {
    const float *at = from + run * pitch, *end = at + length;
    for (; end - at >= 4 * step; at += 4 * step) {
      most = larger(most, larger(larger(bits(load(at)), bits(load(at + step))),
                                 larger(bits(load(at + 2 * step)), bits(load(at + 3 * step)))));
    }
    for (Index i = 0; i < end - at; i += step)
      most = larger(most, bits(load(at + i, end - at - i)));
  }
  const auto size = __builtin_bit_cast(float, fold(most, larger));
  return size < 0x1p100F ? size : INFINITY;
}

/// A pixel may be this many times greater than those of a nearby window, which then loses 6 bits.
constexpr float widest_spread = 64;

/// The sizes of a patch's pixels.
struct PatchSizes {
  PatchSizes(const Patch& cells, const float* pixels) : patch(cells), images(pixels) {
    if (patch.rows.size() == 0 || patch.columns.size() == 0) return;
    greatest =
        greatest_magnitude(images + patch.offset(patch.rows.begin, patch.columns.begin),
                           patch.columns.size() * patch.depth, patch.rows.size(), patch.line);
  }

  float of_pixel(Index i, Index j) const {
    return greatest_magnitude(images + patch.offset(i, j), patch.depth, 1, 0);
  }

  /// Whether the patch's rounding errors matter beside a pixel of that size.
  bool drown(float size) const { return greatest == INFINITY || greatest > widest_spread * size; }

  /// Whether drown() may hold for some window. Each window has one of the four real pixels nearest
  /// to the middle, so it is enough to test those.
  bool are_uneven(Index side) const {
    if (greatest == 0) return false;
    const auto nearest = [](Span real, Index i) {
      return greater(real.begin, lesser(i, real.end - 1));
    };
    for (Index i = side / 2 - 1; i <= side / 2; ++i) {
      for (Index j = side / 2 - 1; j <= side / 2; ++j) {
        if (drown(of_pixel(nearest(patch.rows, i), nearest(patch.columns, j)))) return true;
      }
    }
    return false;
  }

  Patch patch;
  const float* images;
  float greatest = 0;
};

/// What one thread has found in its patches.
struct alignas(64) Findings {
  bool marked = false;  ///< some result is to be computed again
  /// For the filter gradient, which sums over all patches: the squares of their greatest products.
  double even = 0, uneven = 0;
};

template <int window>
class Winograd {
  using Matrices = WinogradMatrices<window>;
  static constexpr Index side = Matrices::points, points = side * side, taps = window * window;
  static constexpr Index short_block = 4 * tile_rows, long_block = 16 * tile_rows;  ///< patches

 public:
  Winograd(const Convolution& shape, int threads)
      : shape_(shape),
        threads_(threads),
        grid_(shape),
        learns_(shape.kind == Convolution::Kind::filter_gradient),
        by_points_(shares_points(shape, threads)),
        depth_(grid_.source.depth),
        width_(grid_.target.depth),
        source_pitch_(round_up(depth_, lanes<float>)),
        target_pitch_(round_up(width_, lanes<float>)),
        // An odd number of cache lines spreads the rows of a tile over the cache's sets.
        source_patch_(whole_lines<float>(points * source_pitch_) | 16),
        target_patch_(whole_lines<float>(points * target_pitch_) | 16),
        pitch_(panel_pitch<float>(width_)),
        point_size_(whole_lines<float>(divide_up(width_, panel_width<float>) * depth_ * pitch_) |
                    16),
        parts_(count_parts(threads, by_points_ ? points : divide_up(grid_.patches, 2 * tile_rows),
                           convolution_work(shape) / 3)) {
    // Each block passes over all the weights, so it is longer if they are many or are written.
    const bool heavy = points * point_size_ * Index{sizeof(float)} > (2 << 20);
    block_ = lesser(heavy || learns_ ? long_block : short_block, divide_up(grid_.patches, parts_));
    if (by_points_) block_ = grid_.patches;
  }

  /// The findings, the marks, and then what either method needs.
  std::size_t workspace_bytes() const {
    const Routine<Convolution> direct =
        learns_ ? direct_filter_gradient<float>() : direct_convolution<float>();
    return parts_ * sizeof(Findings) + marks_size() +
           greater((weights_size() + teams() * scratch_size()) * sizeof(float),
                   direct.workspace_bytes(shape_, threads_));
  }

  std::size_t kept_bytes() const { return weights_size() * sizeof(float); }

  void run(const Call& call) const {
    auto* findings = static_cast<Findings*>(call.workspace);
    auto* marks = reinterpret_cast<Redo*>(findings + parts_);
    std::memset(marks, 0, marks_size());
    const Call rest{call.operands, marks + marks_size(), call.pool};
    run_patches({rest.operands, rest.workspace, rest.pool, nullptr, call.kept_weights,
                 call.are_weights_kept},
                findings, marks);

    Findings all;
    for (const Findings* own = findings; own != findings + parts_; ++own) {
      all = {all.marked || own->marked, all.even + own->even, all.uneven + own->uneven};
    }
    if (all.marked) convolve_marked(shape_, rest, marks);
    const bool trusted = all.uneven <= widest_spread * widest_spread * all.even;
    if (!trusted) direct_filter_gradient<float>().run(shape_, rest);
  }

 private:
  /// One for each pixel of the result.
  Index marks_size() const {
    return learns_ ? 0 : whole_lines<Redo>(shape_.batch * grid_.target.height * grid_.target.width);
  }

  /// Marks the outputs of a patch whose windows hold nothing near the greatest of its pixels.
  void mark_drowned(const PatchSizes& sizes, Index index, Findings& found, Redo* marks) const {
    float pixels[side][side] = {};
    for (Index i = sizes.patch.rows.begin; i < sizes.patch.rows.end; ++i) {
      for (Index j = sizes.patch.columns.begin; j < sizes.patch.columns.end; ++j) {
        pixels[i][j] = sizes.of_pixel(i, j);
      }
    }
    const Patch outputs(grid_, {grid_.target.height, grid_.target.width, 1, 0, 0}, index,
                        winograd_outputs);
    for (Index i = 0; i < outputs.rows.end; ++i) {
      for (Index j = 0; j < outputs.columns.end; ++j) {
        float most = 0;
        for (Index tap = 0; tap < taps; ++tap) {
          const float size = pixels[i + tap / window][j + tap % window];
          most = size > most ? size : most;
        }
        if (!sizes.drown(most)) continue;
        marks[outputs.offset(i, j)] = most == 0 ? Redo::as_zero : Redo::by_sum;
        found.marked = true;
      }
    }
  }

  static void note_products(const PatchSizes& x, const PatchSizes& dy, Findings& found) {
    const double product = double{x.greatest} * dy.greatest;
    const bool uneven = x.are_uneven(side) || dy.are_uneven(winograd_outputs);
    (uneven ? found.uneven : found.even) += product * product;
  }

  void run_patches(const Call& call, Findings* findings, Redo* marks) const {
    auto* weights = static_cast<float*>(call.kept_weights ? call.kept_weights : call.workspace);
    const auto* first = static_cast<const float*>(call.operands[0]);
    const auto* second = static_cast<const float*>(call.operands[1]);
    auto* result = static_cast<float*>(call.operands[2]);
    const auto for_each_square = [&](const auto& visit) {
      const Index down = divide_up(depth_, lanes<float>), across = divide_up(width_, lanes<float>);
      parallel_for(call.pool, down * across, 1, 2.0 * weights_size(), [&](Span squares) {
        for (Index i = squares.begin; i < squares.end; ++i)
          visit(i % down * lanes<float>, i / down * lanes<float>);
      });
    };
    if (!learns_ && !call.are_weights_kept)
      for_each_square([&](Index i, Index j) { transform_filters(second, i, j, weights); });
    for (int part = 0; part < parts_; ++part) findings[part] = {};

    // A team takes its patches a block at a time. It is one thread, or all of them.
    const int members = parts_ / teams();
    call.pool.run(teams(), [&](int team) {
      const auto in_shares = [&](Index count, const auto& work) {
        call.pool.run(members, [&](int i) { work(share(count, members, i), team + i); });
      };
      float* sources = static_cast<float*>(call.workspace) + weights_size() + team * scratch_size();
      float* targets = sources + block_ * source_patch_;
      const Span own = share(grid_.patches, teams(), team);
      for (Index start = own.begin; start < own.end; start += block_) {
        const Index count = lesser(block_, own.end - start);
        in_shares(count, [&](Span some, int part) {
          for (Index i = some.begin, index = start + i; i < some.end; ++index, ++i) {
            const PatchSizes sizes =
                to_points<Matrices::input>(grid_.source, first, index, sources + i * source_patch_);
            if (learns_) {
              float* slopes = targets + i * target_patch_;
              note_products(sizes, to_points<Matrices::output>(grid_.target, second, index, slopes),
                            findings[part]);
            } else if (sizes.are_uneven(side)) {
              mark_drowned(sizes, index, findings[part], marks);
            }
          }
        });
        in_shares(points, [&](Span some, int /*part*/) {
          if (!learns_) return weigh(sources, weights, count, some, targets);
          correlate(sources, targets, count, some, weights + team * points * point_size_,
                    start != own.begin);
        });
        if (learns_) continue;
        in_shares(count, [&](Span some, int /*part*/) {
          from_points(targets + some.begin * target_patch_, {start + some.begin, start + some.end},
                      result);
        });
      }
    });
    if (learns_) for_each_square([&](Index i, Index j) { recover_filters(weights, i, j, result); });
  }

  int teams() const { return by_points_ ? 1 : parts_; }
  /// Transformed filters are [point, panel, source channel, target channel]. Each team sums its own
  /// gradient of them.
  Index weights_size() const { return (learns_ ? teams() : 1) * points * point_size_; }
  Index weight_offset(Index channel, Index column) const {
    return (column / panel_width<float> * depth_ + channel) * pitch_ + column % panel_width<float>;
  }
  Index scratch_size() const { return block_ * (source_patch_ + target_patch_); }

  /// Some source channels by one vector of target channels, at every tap.
  using FilterSquares = float[taps][lanes<float>][lanes<float>];

  [[gnu::flatten]] void transform_filters(const float* filters, Index first, Index column,
                                          float* to) const {
    const bool forward = shape_.kind == Convolution::Kind::forward;
    const Index channels = lesser(lanes<float>, depth_ - first);
    alignas(64) FilterSquares squares;
    if (width_ - column < lanes<float>) std::memset(squares, 0, sizeof(squares));
    for (Index tap = 0; tap < taps; ++tap) {
      const View<const float> matrix = filters_at(shape_, filters, 0, tap);
      copy_block<float>((forward ? matrix.transposed() : matrix).from(first, column),
                        {squares[forward ? tap : taps - 1 - tap][0], lanes<float>, 1}, channels,
                        lesser(lanes<float>, width_ - column));
    }
    for (Index channel = 0; channel < channels; ++channel) {
      float* weight = to + weight_offset(first + channel, column);
      transform_square<ToPoints<Matrices::filter>>(
          [&](int i, int j) { return load(squares[i * window + j][channel]); },
          [weight, step = point_size_](int i, int j, Vector<float> value) {
            store(weight + (i * side + j) * step, value);
          });
    }
  }

  [[gnu::flatten]] void recover_filters(const float* sums, Index first, Index column,
                                        float* filters) const {
    alignas(64) FilterSquares squares;
    const Index channels = lesser(lanes<float>, depth_ - first), copies = teams();
    for (Index channel = 0; channel < channels; ++channel) {
      const float* sum = sums + weight_offset(first + channel, column);
      transform_square<FromPoints<Matrices::filter>>(
          [&](int i, int j) {
            Vector<float> total{};
            for (Index copy = 0; copy < copies; ++copy) {
              total += load(sum + (copy * points + i * side + j) * point_size_);
            }
            return total;
          },
          [&](int i, int j, Vector<float> value) {
            store(squares[i * window + j][channel], value);
          });
    }
    for (Index tap = 0; tap < taps; ++tap) {
      copy_block<float>({squares[tap][0], 1, lanes<float>},
                        {filters + (column * taps + tap) * depth_ + first, taps * depth_, 1},
                        lesser(lanes<float>, width_ - column), channels);
    }
  }

  /// Starts on the rows of the patch after next, which are far enough apart to fool the hardware.
  Prefetch fetch_ahead(const Images& images, const float* data, Index index, Index extent) const {
    if (index + 2 >= grid_.patches) return {};
    const Patch patch(grid_, images, index + 2, extent);
    if (patch.rows.size() == 0 || patch.columns.size() == 0) return {};
    // Its left neighbour, if it has one, brings in the columns that they share.
    const Index columns =
        lesser(patch.columns.size(), patch.columns.begin > 0 ? extent : winograd_outputs);
    return {data + patch.offset(patch.rows.begin, patch.columns.end - columns), patch.rows.size(),
            columns * patch.depth, patch.line, divide_up(patch.depth, lanes<float>)};
  }

  template <const auto& matrix>
  [[gnu::flatten, gnu::noinline]] PatchSizes to_points(const Images& images, const float* from,
                                                       Index index, float* to) const {
    const Index pitch = round_up(images.depth, lanes<float>);
    const Patch patch(grid_, images, index, matrix.terms);
    Prefetch ahead = fetch_ahead(images, from, index, matrix.terms);
    for_each_vector<float>(patch.depth, [&](Index channel, auto count) {
      ahead.step();
      transform_square<ToPoints<matrix>>(
          [=](int i, int j) {
            return patch.has(i, j) ? load(from + patch.offset(i, j) + channel, count)
                                   : Vector<float>{};
          },
          [=](int i, int j, Vector<float> value) {
            store(to + (i * side + j) * pitch + channel, value);
          });
    });
    return {patch, from};  // while its pixels are in the nearest cache
  }

  [[gnu::flatten, gnu::noinline]] void from_points(const float* from, Span block, float* to) const {
    const Index pitch = target_pitch_;
    for (Index index = block.begin; index < block.end; ++index, from += target_patch_) {
      const Patch patch(grid_, grid_.target, index, winograd_outputs);
      Prefetch ahead = fetch_ahead(grid_.target, to, index, winograd_outputs);
      for_each_vector<float>(patch.depth, [&](Index channel, auto count) {
        ahead.step();
        transform_square<FromPoints<Matrices::output>>(
            [=](int i, int j) { return load(from + (i * side + j) * pitch + channel); },
            [=](int i, int j, Vector<float> value) {
              if (patch.has(i, j)) store(to + patch.offset(i, j) + channel, value, count);
            });
      });
    }
  }

  /// targets[patch, point] = sources[patch, point] weights[point].
  void weigh(const float* sources, const float* weights, Index patches, Span some,
             float* targets) const {
    RegisterTile<float> tile;
    tile.inner = {depth_, 1, pitch_};
    for (Index point = some.begin; point < some.end; ++point) {
      tile.for_each_height(patches, [&](Index first) {
        tile.point_at(sources + first * source_patch_ + point * source_pitch_, source_patch_,
                      targets + first * target_patch_ + point * target_pitch_, target_patch_);
        tile.multiply(weights + point * point_size_, depth_ * pitch_, 0, target_pitch_);
      });
    }
  }

  /// sums[point] += sources[:, point]ᵀ targets[:, point]. Longer runs would lose digits.
  void correlate(const float* sources, const float* targets, Index patches, Span some, float* sums,
                 bool accumulate) const {
    RegisterTile<float> tile;
    for (Index point = some.begin; point < some.end; ++point) {
      for (Index start = 0; start < patches; start += long_block) {
        tile.inner = {lesser(long_block, patches - start), source_patch_, target_patch_};
        tile.accumulate = accumulate || start > 0;
        const float* left = sources + start * source_patch_ + point * source_pitch_;
        const float* right = targets + start * target_patch_ + point * target_pitch_;
        for (Index column = 0; column < width_; column += panel_width<float>) {
          tile.for_each_height(depth_, [&](Index first) {
            tile.point_at(left + first, 1,
                          sums + point * point_size_ + weight_offset(first, column), pitch_);
            tile.multiply(right + column, 0, 0, lesser(panel_width<float>, target_pitch_ - column));
          });
        }
      }
    }
  }

  const Convolution& shape_;
  int threads_;
  PatchGrid grid_;
  bool learns_;          ///< computes the filter gradient
  bool by_points_;       ///< shares_points()
  Index depth_, width_;  ///< the source's channels and the target's
  Index source_pitch_, target_pitch_, source_patch_, target_patch_;
  Index pitch_, point_size_;
  int parts_;
  Index block_;  ///< patches
};

}  // namespace

bool suits_winograd(const Convolution& convolution, int threads) {
  const Index window = convolution.axes[0].size;
  if (convolution.groups != 1 || (window != 3 && window != 5)) return false;
  for (const WindowAxis& axis : convolution.axes) {
    if (axis.size != window || axis.stride != 1 || axis.dilation != 1) return false;
  }
  const bool learns = convolution.kind == Convolution::Kind::filter_gradient;
  const Index patches = PatchGrid(convolution).patches;
  // Over fewer pixels, the larger transform's error would pass what rounding allows a plain sum.
  if (learns && window == 5 && patches < 128) return false;

  // In multiply-adds. Transforms and their trips through the cache cost as much as a few dozen.
  const double points = (winograd_outputs + window - 1) * (winograd_outputs + window - 1);
  const double pairs = 1.0 * convolution.channels * convolution.filters;

  const double weights =
      points * pairs * (learns && !shares_points(convolution, threads) ? threads : 1);
  const double per_patch =
      points * (1.2 * pairs + 20 * (convolution.channels + convolution.filters));
  const double cost = patches * per_patch + (convolution.is_frozen ? 12 : 40) * weights;
  constexpr double most_weights = 16 << 20;
  return weights <= most_weights && cost < 0.75 * convolution_work(convolution) / multiply_add_cost;
}

Routine<Convolution> winograd_convolution(const Convolution& convolution) {
  return convolution.axes[0].size == 3 ? routine_of<Winograd<3>> : routine_of<Winograd<5>>;
}

}  // namespace ebb::detail::EBB_ISA
