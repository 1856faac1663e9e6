// Arithmetic on strides, against lists of every element's offset.
#include "framework/ir/view.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace ebb::detail {
namespace {

using Offsets = std::vector<std::int64_t>;

Offsets offsets_of(const View& view) {
  Offsets offsets{view.offset};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    Offsets longer;
    for (const std::int64_t start : offsets) {
      for (int i = 0; i < view.shape[axis]; ++i) longer.push_back(start + i * view.stride(axis));
    }
    offsets = longer;
  }
  return offsets;
}

View dense(const Shape& shape, Layout layout = Layout::row_major) {
  return {.buffer = 0, .shape = shape, .strides = dense_strides(shape, layout)};
}

View random_view(std::mt19937& random) {
  Shape shape;
  for (auto rank = 1 + random() % 4; rank > 0; --rank) shape.push_back(1 + random() % 4);
  View view = dense(shape);
  for (auto changes = random() % 3; changes > 0; --changes) {
    const int axis = static_cast<int>(random() % shape.rank());
    Shape wider = view.shape;
    if (wider[axis] == 1) wider[axis] = 3;
    switch (random() % 3) {
      case 0: view = swap_axes(view, axis, 0); break;
      case 1: view = narrow(view, axis, view.shape[axis] / 2, (view.shape[axis] + 1) / 2); break;
      default: view = broadcast(view, wider);
    }
  }
  return view;
}

Shape random_factors(std::int64_t size, std::mt19937& random) {
  Shape shape;
  for (auto rank = random() % 5; rank > 0; --rank) {
    shape.push_back(std::gcd(size, static_cast<std::int64_t>(1 + random() % 12)));
    size /= shape[-1];
  }
  shape.push_back(size);
  return shape;
}

}  // namespace

TEST_CASE("try_reshape finds strides exactly when there are any") {
  std::mt19937 random(1);
  int found = 0;
  constexpr int trials = 10'000;
  for (int trial = 0; trial < trials; ++trial) {
    CAPTURE(trial);
    const View view = random_view(random);
    const Offsets offsets = offsets_of(view);
    // The first step along each axis leaves only one candidate.
    View candidate = dense(random_factors(view.shape.size(), random));
    candidate.offset = view.offset;
    for (std::int64_t& stride : candidate.strides) stride = offsets[stride] - offsets[0];

    const std::optional<View> result = try_reshape(view, candidate.shape);
    REQUIRE(result.has_value() == (offsets_of(candidate) == offsets));
    if (result) REQUIRE((*result == candidate));
    found += result.has_value() ? 1 : 0;
  }
  CHECK(found > trials / 10);
  CHECK(found < trials * 9 / 10);
}

TEST_CASE("a view is dense exactly when its elements lie side by side") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const View view = random_view(random);
    Offsets consecutive(view.shape.size());
    std::iota(consecutive.begin(), consecutive.end(), view.offset);
    REQUIRE(is_dense(view) == (offsets_of(view) == consecutive));

    const Permutation order = memory_order(view);
    REQUIRE((permute(permute(view, order), inverse(order)) == view));
    if (std::ranges::is_permutation(offsets_of(view), consecutive)) {
      REQUIRE(is_dense(permute(view, order)));
    }
  }
}

TEST_CASE("views select the elements that their names say") {
  const View matrix = dense({2, 3});
  CHECK(offsets_of(swap_axes(matrix, 0, 1)) == Offsets{0, 3, 1, 4, 2, 5});
  CHECK(offsets_of(narrow(matrix, 1, 1, 2)) == Offsets{1, 2, 4, 5});
  CHECK(offsets_of(broadcast(dense({2, 1}), {2, 2, 2})) == Offsets{0, 0, 1, 1, 0, 0, 1, 1});
  const View image = dense({2, 1, 3}, Layout::channels_last);
  CHECK(offsets_of(image) == Offsets{0, 2, 4, 1, 3, 5});
  CHECK((layout_of(image) == Layout::channels_last));
  CHECK((layout_of(dense({1, 2, 3}, Layout::channels_last)) == Layout::row_major));
  CHECK_FALSE(layout_of(swap_axes(matrix, 0, 1)).has_value());
}

}  // namespace ebb::detail
