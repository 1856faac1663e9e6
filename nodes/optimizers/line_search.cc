// Searching along a line for a step that meets the strong Wolfe conditions.
#include "nodes/optimizers/line_search.h"

#include <algorithm>
#include <cmath>

namespace ebb::detail {
namespace {

bool falls_enough(const LinePoint& point, const LinePoint& start) {
  return std::isfinite(point.loss) && point.loss <= start.loss + 1e-4 * point.length * start.slope;
}

bool is_flat_enough(const LinePoint& point, const LinePoint& start) {
  return std::abs(point.slope) <= -0.9 * start.slope;
}

/// Where the cubic through two points is lowest, within bounds; or else the middle of those.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double least, double most) {
  const LinePoint &near = a.length <= b.length ? a : b, &far = a.length <= b.length ? b : a;
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double lowest =
      far.length - (far.length - near.length) *
                       ((far.slope + root - bend) / (far.slope - near.slope + 2 * root));
  return std::isnan(lowest) ? (least + most) / 2 : std::min(std::max(lowest, least), most);
}

/// Narrows a bracket that holds a good step.
LinePoint zoom(SearchedLine& line, const LinePoint& start, LineBracket ends,
               const LineLimits& limits) {
  const auto lower_end = [&] {
    if (!std::isfinite(ends[0].loss)) return 1;
    return std::isfinite(ends[1].loss) && ends[1].loss < ends[0].loss ? 1 : 0;
  };
  int low = lower_end();
  bool was_near_end = false;
  for (int probes = 0; probes < limits.probes; ++probes) {
    const auto [least, most] = std::minmax({ends[0].length, ends[1].length});
    if (most - least < limits.shortest) break;
    double length = cubic_minimum(ends[0], ends[1], least, most);
    // A step near an end narrows the bracket little, so that is allowed only once in a row.
    const double margin = 0.1 * (most - least);
    const bool is_near_end = std::min(most - length, length - least) < margin;
    const bool is_moved = is_near_end && (was_near_end || length >= most || length <= least);
    if (is_moved) length = most - length < length - least ? most - margin : least + margin;
    was_near_end = is_near_end && !is_moved;

    const LinePoint point = line.probe(length, ends);
    LinePoint& high = ends[1 - low];
    if (!falls_enough(point, start) || point.loss >= ends[low].loss) {
      high = point;
      low = lower_end();
      continue;
    }
    if (is_flat_enough(point, start)) return point;
    if (point.slope * (high.length - ends[low].length) >= 0) high = ends[low];
    ends[low] = point;
  }
  return ends[low];
}

}  // namespace

LinePoint search_line(SearchedLine& line, const LinePoint& start, double length,
                      const LineLimits& limits) {
  LinePoint last = start, point = line.probe(length, {start, start});
  for (int probes = 0; probes < limits.probes; ++probes) {
    const bool has_risen = !falls_enough(point, start) || (probes > 1 && point.loss >= last.loss);
    if (!has_risen && is_flat_enough(point, start)) return point;
    if (has_risen || point.slope >= 0)
      return zoom(line, start, {last, point}, {limits.probes - probes, limits.shortest});
    length = cubic_minimum(last, point, point.length + 0.01 * (point.length - last.length),
                           10 * point.length);
    last = point;
    point = line.probe(length, {last, last});
  }
  return zoom(line, start, {start, point}, {0, limits.shortest});
}

}  // namespace ebb::detail
