// Arrays of single float64 numbers with their own differentiation.
#include "tests/framework/oracle.h"

#include <cmath>
#include <utility>

namespace ebb::test {

using Array = Oracle::Array;
using Id = Oracle::Id;

Id Array::at(const Index& index) const {
  std::int64_t position = 0;
  const std::int64_t* along = index.data();
  for (const std::int64_t size : shape) position = position * size + *along++ % size;
  return ids[position];
}

Array Oracle::build(const Shape& shape, const std::function<Id(Index)>& element) {
  Array result{shape, std::vector<Id>(shape.size())};
  Index index{};
  for (Id& id : result.ids) {
    id = element(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
  return result;
}

Id Oracle::number(double value) {
  steps_.push_back({Kind::number, 0, 0, value});
  return steps_.size() - 1;
}

Id Oracle::apply(Kind kind, Id a, Id b) {
  double x = value(a);
  switch (kind) {
    case Kind::number: return number(x);
    case Kind::add: x += value(b); break;
    case Kind::multiply: x *= value(b); break;
    case Kind::tanh: x = std::tanh(x); break;
    case Kind::sin: x = std::sin(x); break;
    case Kind::cos: x = std::cos(x); break;
    case Kind::exp: x = std::exp(x); break;
    case Kind::invert: x = 1 / x; break;
  }
  steps_.push_back({kind, a, b, x});
  return steps_.size() - 1;
}

Array Oracle::numbers(const Shape& shape, const std::vector<double>& values) {
  Array result{shape, {}};
  for (const double value : values) result.ids.push_back(number(value));
  return result;
}

std::vector<double> Oracle::values(const Array& x) const {
  std::vector<double> result;
  result.reserve(x.ids.size());
  for (const Id id : x.ids) result.push_back(value(id));
  return result;
}

Array Oracle::map(const Array& x, const std::function<Id(Id)>& function) {
  Array result = x;
  for (Id& id : result.ids) id = function(id);
  return result;
}

Array Oracle::distinct(const Array& x) {
  const Id zero = number(0);
  return map(x, [&](Id id) { return add(id, zero); });
}

Array Oracle::broadcast(const Array& x, const Shape& shape) {
  const int added = shape.rank() - x.shape.rank();
  return build(shape, [&](Index index) {
    for (int axis = 0; axis < x.shape.rank(); ++axis) index[axis] = index[axis + added];
    return x.at(index);
  });
}

Array Oracle::combine(Kind kind, const Array& a, const Array& b) {
  Array result = broadcast(b, a.shape);
  for (std::size_t i = 0; i < a.ids.size(); ++i) {
    result.ids[i] = apply(kind, a.ids[i], result.ids[i]);
  }
  return result;
}

Array Oracle::sum(const Array& x, int axis) {
  Shape shape = x.shape;
  shape[axis] = 1;
  return build(shape, [&](Index index) {
    Id total = number(0);
    for (; index[axis] < x.shape[axis]; ++index[axis]) total = add(total, x.at(index));
    return total;
  });
}

Array Oracle::transpose(const Array& x, int a, int b) {
  Shape shape = x.shape;
  std::swap(shape[a], shape[b]);
  return build(shape, [&](Index index) {
    std::swap(index[a], index[b]);
    return x.at(index);
  });
}

Array Oracle::slice(const Array& x, int axis, std::int64_t start, std::int64_t stop) {
  Shape shape = x.shape;
  shape[axis] = stop - start;
  return build(shape, [&](Index index) {
    index[axis] += start;
    return x.at(index);
  });
}

Array Oracle::concatenate(const Array& a, const Array& b, int axis) {
  Shape shape = a.shape;
  shape[axis] += b.shape[axis];
  return build(shape, [&](Index index) {
    if (index[axis] < a.shape[axis]) return a.at(index);
    index[axis] -= a.shape[axis];
    return b.at(index);
  });
}

Array Oracle::matmul(const Array& a, const Array& b) {
  Shape shape = a.shape;
  shape[-1] = b.shape[1];
  const int last = shape.rank() - 1;
  return build(shape, [&](Index index) {
    const std::int64_t column = std::exchange(index[last], 0);
    Id total = number(0);
    for (; index[last] < b.shape[0]; ++index[last]) {
      total = add(total, multiply(a.at(index), b.at({index[last], column})));
    }
    return total;
  });
}

Array Oracle::convolve(const Array& image, const Array& filters) {
  return build({filters.shape[0], image.shape[1], image.shape[2]}, [&](Index at) {
    Id total = number(0);
    for (std::int64_t tap = 0; tap < 9 * image.shape[0]; ++tap) {
      const std::int64_t channel = tap / 9, down = tap / 3 % 3, across = tap % 3;
      const std::int64_t row = at[1] + down - 1, column = at[2] + across - 1;
      if (row < 0 || row >= image.shape[1] || column < 0 || column >= image.shape[2]) continue;
      total = add(total, multiply(image.at({channel, row, column}),
                                  filters.at({at[0], channel, down, across})));
    }
    return total;
  });
}

Array Oracle::pool(const Array& image) const {
  return build({image.shape[0], image.shape[1] / 2, image.shape[2] / 2}, [&](Index at) {
    Id best = image.at({at[0], 2 * at[1], 2 * at[2]});
    for (int cell = 1; cell < 4; ++cell) {
      const Id other = image.at({at[0], 2 * at[1] + cell / 2, 2 * at[2] + cell % 2});
      if (value(other) > value(best)) best = other;
    }
    return best;
  });
}

/// The derivative of a step by its first argument.
Id Oracle::slope(Id id) {
  const Step step = steps_[id];
  switch (step.kind) {
    case Kind::multiply: return step.b;
    case Kind::tanh: return add(number(1), scale(multiply(id, id), -1));
    case Kind::sin: return apply(Kind::cos, step.a);
    case Kind::cos: return scale(apply(Kind::sin, step.a), -1);
    case Kind::exp: return id;
    default: return scale(multiply(id, id), -1);
  }
}

std::vector<Array> Oracle::gradients(Id y, const std::vector<Array>& xs) {
  constexpr Id none = ~Id{0};
  std::vector<Id> sums(size(), none);
  const auto give = [&](Id to, Id term) {
    sums[to] = sums[to] == none ? term : add(sums[to], term);
  };
  give(y, number(1));
  for (Id id = y + 1; id-- > 0;) {
    if (sums[id] == none) continue;
    const Step step = steps_[id];
    if (step.kind == Kind::number) continue;
    give(step.a, step.kind == Kind::add ? sums[id] : multiply(sums[id], slope(id)));
    if (step.kind == Kind::add) give(step.b, sums[id]);
    if (step.kind == Kind::multiply) give(step.b, multiply(sums[id], step.a));
  }
  std::vector<Array> result;
  result.reserve(xs.size());
  for (const Array& x : xs) {
    result.push_back(map(x, [&](Id id) { return sums[id] == none ? number(0) : sums[id]; }));
  }
  return result;
}

}  // namespace ebb::test
