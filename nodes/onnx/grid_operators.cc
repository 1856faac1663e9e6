// GridSample: each point of a grid is a weighted sum of the cells around it.
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

struct GridSettings {
  std::string_view mode, padding;
  bool aligns_corners;
};

/// The cells that each point reads, along the last axis. All three have the same shape.
struct Neighbours {
  Expr cells;  ///< as f64, which holds any position in a tensor
  Expr weights;
  Expr inside;  ///< false for a cell of the padding
};

/// The weights of Keys' cubic kernel with a = -3/4, for a point `t` past the second of four cells.
std::vector<Expr> cubic_weights(const Expr& t) {
  constexpr double a = -0.75;
  const auto near = [](const Expr& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto far = [](const Expr& d) { return a * (d - 1) * square(d - 2); };
  return {far(1 + t), near(t), near(1 - t), far(2 - t)};
}

/// Mirrors whole numbers at the centres of the end cells, or else at their outer edges.
Expr mirrored(const Expr& cells, double last, bool at_centres) {
  const double period = at_centres ? std::max(2 * last, 1.0) : 2 * last + 2;
  const Expr phase = remainder(cells, full_like(cells, period));
  return where(phase > last, (at_centres ? period : period - 1) - phase, phase);
}

/// For coordinates [..., 1], where -1 and 1 are the ends of an axis of `size` cells.
Neighbours along_axis(const Expr& coordinates, std::int64_t size, const GridSettings& settings) {
  const auto last = static_cast<double>(size - 1);
  const bool reflects = settings.padding == "reflection";
  Expr at = settings.aligns_corners ? (coordinates + 1) / 2 * last
                                    : ((coordinates + 1) * (last + 1) - 1) / 2;
  // Further out all points read the same, and an infinite one would have no weights.
  if (!reflects) at = clamp(at, -3, last + 3);
  const Expr base = detach(settings.mode == "nearest" ? round(at) : floor(at)), t = at - base;
  const std::vector<Expr> weights = settings.mode == "nearest"  ? std::vector{ones_like(base)}
                                    : settings.mode == "linear" ? std::vector{1 - t, t}
                                                                : cubic_weights(t);
  std::vector<Expr> each;
  for (double step = weights.size() == 4 ? -1 : 0; each.size() < weights.size(); ++step) {
    each.push_back(cast(base, DType::f64) + step);
  }
  const Expr cells = concatenate(each, -1);
  const Expr held =
      reflects ? mirrored(cells, last, settings.aligns_corners) : clamp(cells, 0, last);
  return {masked_fill(held, isnan(held), 0), concatenate(weights, -1),
          logical_not(logical_or(cells<0, cells> last))};
}

/// Every pair of a cell of the earlier axes and one of the next, which has `size` cells.
Neighbours crossed(const Neighbours& a, const Neighbours& b, std::int64_t size) {
  const auto pairs = [](const Expr& first, const Expr& second, const auto& combine) {
    return flatten(combine(unsqueeze(first, -1), unsqueeze(second, -2)), 2);
  };
  return {pairs(a.cells * static_cast<double>(size), b.cells, std::plus<>()),
          pairs(a.weights, b.weights, std::multiplies<>()), pairs(a.inside, b.inside, logical_and)};
}

GridSettings grid_settings(const Call& call) {
  std::string_view mode =
      call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.remove_prefix(2);  // The names before opset 20.
  return {mode, call.choice("padding_mode", {"zeros", "border", "reflection"}),
          call.flag("align_corners")};
}

void record_grid_sample(Call& call) {
  const Shape image = call.shape(), grid = call.shape(1);
  const int rank = image.rank();
  if (rank < 3 || grid.rank() != rank || grid[0] != image[0] || grid[-1] != rank - 2) {
    fail("the grid {} does not fit {}", grid, image);
  }
  const std::int64_t batch = image[0], channels = image[1], area = count_between(image, 2, rank);
  if (area == 0) fail("{} has no cells to sample", image);
  const GridSettings settings = grid_settings(call);
  const Expr points =
      reshape(widened(call.x(1)), {batch, count_between(grid, 1, rank - 1), rank - 2});
  Neighbours all;
  for (int axis = 2; axis < rank; ++axis) {
    const int coordinate = rank - 1 - axis;  // The grid lists the last axis first.
    const Neighbours next =
        along_axis(slice(points, 2, coordinate, coordinate + 1), image[axis], settings);
    all = axis == 2 ? next : crossed(all, next, image[axis]);
  }
  const Expr x = call.real(), firsts = call.upload(Array({batch, 1, 1}, counting(batch)));
  const Expr table = reshape(transpose(flatten(widened(x), 2), 1, 2), {batch * area, channels});
  const Expr rows = cast(firsts, DType::f64) * static_cast<double>(area) + all.cells;
  Expr read = embedding(table, cast(rows, DType::i64));  // [batch, points, neighbours, channels]
  if (settings.padding == "zeros") read = where(unsqueeze(all.inside, -1), read, 0);
  const Expr y = sum(read * unsqueeze(cast(all.weights, read.dtype()), -1), 2);
  const Shape shape = joined({batch, channels}, axes_between(grid, 1, rank - 1));
  call.give_real(cast(reshape(transpose(y, 1, 2), shape), x.dtype()));
}

}  // namespace

std::span<const Operator> grid_operators() {
  static constexpr Operator row{"GridSample", 2, "align_corners mode padding_mode",
                                record_grid_sample};
  return {&row, 1};
}

}  // namespace ebb::detail::onnx
