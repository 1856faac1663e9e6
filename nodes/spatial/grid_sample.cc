// Sampling at the points of a grid: each is a weighted sum of the cells around it.
#include <ebb/functions.h>
#include <ebb/rearranging.h>
#include <ebb/spatial.h>

#include "nodes/rules/composing.h"
#include "nodes/spatial/cubic.h"

namespace ebb {

using namespace detail;

namespace {

/// The cells that each point reads. Both are [batch, neighbours, points].
struct Neighbours {
  Expr cells;  ///< as floats; far below 0 for a zero of the padding
  Expr weights;
};

/// Mirrors whole numbers at the centres of the end cells, or else at their outer edges.
Expr mirrored_cells(const Expr& cells, double last, bool at_centres) {
  const double period = at_centres ? std::max(2 * last, 1.0) : 2 * last + 2;
  const Expr phase = remainder(cells, period);
  return where(phase > last, (at_centres ? period : period - 1) - phase, phase);
}

/// For coordinates [batch, 1, points], where -1 and 1 are the ends of an axis of `size` cells.
Neighbours neighbours_along(const Expr& coordinates, std::int64_t size, DType cell_type,
                            const GridSampleOptions& options) {
  const auto last = static_cast<double>(size - 1);
  const bool reflects = options.padding_mode == GridPadding::reflection;
  Expr at = options.align_corners ? (coordinates + 1) / 2 * last
                                  : ((coordinates + 1) * (last + 1) - 1) / 2;
  // Further out all points read the same, and an infinite one would have no weights.
  if (!reflects) at = clamp(at, -3, last + 3);
  Expr cells, weights;
  if (options.mode == Interpolation::nearest) {
    cells = round(at);
    weights = constant_for(at, 1, type_of(at).shape);
  } else {
    const bool is_cubic = options.mode == Interpolation::cubic;
    const Expr steps =
        unsqueeze(positions(at, is_cubic ? 4 : 2, type_of(at).dtype) - (is_cubic ? 1 : 0), 1);
    cells = floor(at) + steps;
    // Not abs(), whose slope is 0 for a point on a cell.
    const Expr distances = (at - cells) * (1 - 2 * less(zero_for(at), steps));
    weights = is_cubic ? cubic_weight(distances, -0.75) : 1 - distances;
  }
  cells = cast(cells, cell_type);
  const Expr held =
      reflects ? mirrored_cells(cells, last, options.align_corners) : clamp(cells, 0, last);
  return {where(held == (options.padding_mode == GridPadding::zeros ? cells : held), held, -0x1p40),
          weights};
}

/// Every pair of a cell of the earlier axes and one of the next, which has `size` cells.
Neighbours crossed(const Neighbours& a, const Neighbours& b, std::int64_t size) {
  Shape shape = type_of(a.cells).shape;
  shape[1] *= type_of(b.cells).shape[1];
  return {reshape(unsqueeze(a.cells, 2) * size + unsqueeze(b.cells, 1), shape),
          reshape(unsqueeze(a.weights, 2) * unsqueeze(b.weights, 1), shape)};
}

Expr sampled_at(const Operand& x, const Operand& grid, const GridSampleOptions& options) {
  const Type& type = floating_type(x, "grid_sample");
  const Shape &image = type.shape, &given = floating_type(grid, "grid_sample").shape;
  const int rank = image.rank();
  if (rank < 3 || given.rank() != rank || given[0] != image[0] || given[-1] != rank - 2) {
    fail_at(x.where,
            "grid_sample: the grid {} does not fit {}; images [batch, channels, height, width] "
            "need [batch, rows, columns, 2]",
            given, image);
  }
  const std::int64_t batch = image[0], channels = image[1], area = count_between(image, 2, rank);
  if (area == 0) fail_at(x.where, "grid_sample: {} has no cells to sample", image);
  const Shape lattice = axes_between(given, 1, rank - 1);
  const Expr points = transpose(reshape(widened(grid), {batch, lattice.size(), rank - 2}));
  Neighbours all;
  for (int axis = 2; axis < rank; ++axis) {
    const int coordinate = rank - 1 - axis;  // The grid lists the last axis first.
    const Neighbours next =
        neighbours_along(slice(points, 1, coordinate, coordinate + 1), image[axis],
                         area < 1 << 23 ? type_of(points).dtype : DType::f64, options);
    all = axis == 2 ? next : crossed(all, next, image[axis]);
  }
  const Expr cells = cast(flatten(all.cells, 1), DType::i64);
  const Expr read = reshape(take(flatten(widened(x), 2), 2, cells, 1),
                            spliced(type_of(all.cells).shape, 1, 1, {channels}));
  const Expr y = sum(read * unsqueeze(cast(all.weights, compute_type(type.dtype)), 1), 2);
  return cast(reshape(y, joined({batch, channels}, lattice)), type.dtype);
}

Expr affine_points(const Operand& theta, const Shape& size, bool align_corners) {
  const Type& type = floating_type(theta, "affine_grid");
  const int axes = size.rank() - 2;
  if (axes < 1 || type.shape != Shape{size[0], axes, axes + 1}) {
    fail_at(theta.where,
            "affine_grid: the matrices {} do not fit {}; images [batch, channels, height, width] "
            "need [batch, 2, 3]",
            type.shape, size);
  }
  Shape spread{size[0]};
  for (int axis = 0; axis < axes; ++axis) spread.push_back(1);
  const Expr matrices = reshape(widened(theta), joined(spread, {axes, axes + 1}));
  Expr points = select(matrices, -1, axes);
  for (int axis = 0; axis < axes; ++axis) {
    const auto cells = static_cast<double>(size[axis + 2]);
    const Expr steps = 2 * positions(theta, size[axis + 2], compute_type(type.dtype)) - (cells - 1);
    const Expr line = steps / std::max(align_corners ? cells - 1 : cells, 1.0);
    points = points + along_axis(line, axis + 1, axes + 2) * select(matrices, -1, axes - 1 - axis);
  }
  return cast(points, type.dtype);
}

}  // namespace

Expr affine_grid(Operand theta, const Shape& size, const AffineGridOptions& options) {
  return composite("affine_grid", affine_points, theta, size, options.align_corners);
}

Expr grid_sample(Operand x, Operand grid, const GridSampleOptions& options) {
  return composite("grid_sample", sampled_at, x, grid, options);
}

}  // namespace ebb
