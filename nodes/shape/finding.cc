// Ops whose shapes depend on values. They read a mask, and make inputs of what they find in it.
#include <ebb/gather.h>
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include <algorithm>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// In row-major order.
std::vector<std::int64_t> true_positions(const Expr& mask, Location where) {
  const std::vector<std::uint8_t> bytes = mask.to_vector<std::uint8_t>(where);
  // With one to spare, so that the loop needs no branch.
  std::vector<std::int64_t> found(1 + bytes.size() - std::ranges::count(bytes, 0));
  for (std::size_t i = 0, count = 0; i < bytes.size(); ++i) {
    found[count] = static_cast<std::int64_t>(i);
    count += bytes[i] != 0 ? 1 : 0;
  }
  found.pop_back();
  return found;
}

Expr integers_beside(const Operand& x, const Shape& shape,
                     const std::vector<std::int64_t>& values) {
  return recorder_of(x, "input").input({shape, DType::i64, type_of(x).device}, values, x.where);
}

}  // namespace

Expr nonzero(Operand x) try {
  recorder_of(x, "nonzero").require_outside_cell("nonzero", x.where);
  const Shape shape = type_of(x).shape;
  const std::vector<std::int64_t> found = true_positions(cast(x, DType::boolean), x.where);
  std::vector<std::int64_t> coordinates;
  coordinates.reserve(found.size() * shape.rank());
  std::array<std::int64_t, max_rank> at{};
  const int last = shape.rank() - 1;
  for (std::size_t i = 0; last >= 0 && i < found.size(); ++i) {
    at[last] += found[i] - (i > 0 ? found[i - 1] : 0);
    for (int axis = last; axis > 0 && at[axis] >= shape[axis]; --axis) {
      at[axis - 1] += at[axis] / shape[axis];
      at[axis] %= shape[axis];
    }
    for (int axis = 0; axis <= last; ++axis) coordinates.push_back(at[axis]);
  }
  return integers_beside(x, {found.size(), shape.rank()}, coordinates);
} catch (const std::bad_alloc&) {
  throw OutOfMemory("nonzero");
}

Unique unique(Operand x) try {
  recorder_of(x, "unique").require_outside_cell("unique", x.where);
  const Shape shape = type_of(x).shape;
  const std::int64_t size = shape.size();
  const auto placed = [&](const Expr& value) { return Operand(value, x.where); };
  const auto [values, order] = sort(placed(flatten(x)));
  if (size == 0) return {values, reshape(placed(order), shape), order};
  const Expr changes = slice(placed(values), 0, 1, size) != slice(placed(values), 0, 0, size - 1);
  std::vector<std::int64_t> starts = true_positions(changes, x.where);
  for (std::int64_t& start : starts) ++start;
  starts.insert(starts.begin(), 0);
  std::vector<std::int64_t> counts(starts.size());
  for (std::size_t i = 0; i < starts.size(); ++i)
    counts[i] = (i + 1 < starts.size() ? starts[i + 1] : size) - starts[i];

  const Tape::Site site(x, "unique");
  const Expr ranks = cumsum(cast(pad_axis(changes, 0, 1, 0), DType::f64), 0);
  return {take(values, 0, integers_beside(x, {starts.size()}, starts)),
          reshape(cast(put(ranks, 0, order, size), DType::i64), shape),
          integers_beside(x, {counts.size()}, counts)};
} catch (const std::bad_alloc&) {
  throw OutOfMemory("unique");
}

}  // namespace ebb
