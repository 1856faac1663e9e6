// NonMaxSuppression. It runs on the host, since the shape of its result depends on the values.
#include <cmath>

#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

/// In f32, like the threshold, so that an overlap of just that much is not rounded to more.
struct Box {
  std::array<float, 2> low, high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Box box_at(const Array& boxes, std::size_t number, bool by_centre) {
  Box box{};
  for (const std::size_t axis : {0, 1}) {
    const auto a = static_cast<float>(boxes.real(4 * number + axis)),
               b = static_cast<float>(boxes.real(4 * number + axis + 2));
    box.low[axis] = by_centre ? a - b / 2 : std::min(a, b);
    box.high[axis] = by_centre ? a + b / 2 : std::max(a, b);
  }
  return box;
}

float intersection_over_union(const Box& a, const Box& b) {
  Box shared{};
  for (const std::size_t axis : {0, 1}) {
    shared.low[axis] = std::max(a.low[axis], b.low[axis]);
    shared.high[axis] = std::min(a.high[axis], b.high[axis]);
    if (shared.high[axis] <= shared.low[axis]) return 0;
  }
  return shared.area() / (a.area() + b.area() - shared.area());
}

/// The boxes of one class whose scores count, the best first, and of equal ones the earlier.
Integers ranked(const Array& scores, std::int64_t row, std::optional<double> threshold) {
  const std::int64_t count = scores.shape()[2];
  const auto score = [&](std::int64_t box) { return scores.real(row * count + box); };
  Integers order = counting(count);
  std::erase_if(order, [&](std::int64_t box) {
    return threshold ? !(score(box) > *threshold) : std::isnan(score(box));
  });
  std::ranges::stable_sort(order, std::greater<>(), score);
  return order;
}

void record_suppression(Call& call) {
  const Shape shape = call.shape(1);
  if (shape.rank() != 3 || call.shape() != Shape{shape[0], shape[2], 4}) {
    fail("needs boxes [batch, n, 4] and scores [batch, classes, n], not {} and {}", call.shape(),
         shape);
  }
  const Integers counts = call.has_input(2) ? call.indices(2) : Integers{0};
  if (counts.size() != 1) fail("input 2 needs one element, not {}", call.shape(2));
  const double most_overlap = call.has_input(3) ? call.scalar(3) : 0;
  if (!(most_overlap >= 0 && most_overlap <= 1)) {
    fail("iou_threshold = {} is not from 0 to 1", most_overlap);
  }
  const auto threshold = call.has_input(4) ? std::optional(call.scalar(4)) : std::nullopt;
  const bool by_centre = call.flag("center_point_box");
  const SharedArray boxes = call.array(0), scores = call.array(1);
  Integers chosen;
  std::size_t pairs = 0;
  for (std::int64_t row = 0; row * shape[2] < shape.size(); ++row) {
    const std::int64_t sample = row / shape[1];
    std::vector<Box> kept;
    for (const std::int64_t number : ranked(*scores, row, threshold)) {
      if (std::ssize(kept) >= counts[0]) break;
      const Box box = box_at(*boxes, sample * shape[2] + number, by_centre);
      const auto hides = [&](const Box& better) {
        // Without a limit, a small file could ask for days of work.
        if (++pairs >> 32 != 0) fail("it would compare over 2^32 pairs of boxes");
        return intersection_over_union(better, box) > most_overlap;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {sample, row % shape[1], number});
    }
  }
  call.give(Array({host_count(std::ssize(chosen)) / 3, 3}, chosen));
}

}  // namespace

std::span<const Operator> box_operators() {
  static constexpr Operator row{"NonMaxSuppression", 5, "center_point_box", record_suppression, 2};
  return {&row, 1};
}

}  // namespace ebb::detail::onnx
