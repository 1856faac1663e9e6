// Naive float64 arithmetic on arrays: every result is written element by element.
#include "tools/op_table/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ebb::test {

std::size_t Array::offset(const Index& index) const {
  std::int64_t position = 0;
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    position = position * shape[axis] + (shape[axis] == 1 ? 0 : index.end()[axis]);
  }
  return static_cast<std::size_t>(position);
}

namespace naive {
namespace {

Index sizes_of(const Array& a) { return {a.shape.begin(), a.shape.end()}; }

Index broadcast_sizes(Index a, Index b) {
  while (a.size() < b.size()) a.insert(a.begin(), 1);
  while (b.size() < a.size()) b.insert(b.begin(), 1);
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = a[i] == 1 ? b[i] : a[i];
  return a;
}

Index with(Index index, int axis, std::int64_t position) {
  (axis < 0 ? index.end() : index.begin())[axis] = position;
  return index;
}

Array zeros_like(const Array& a) { return {a.shape, std::vector<double>(a.values.size())}; }

std::int64_t outputs(std::int64_t size, std::int64_t window, const Slide& slide) {
  const std::int64_t last_tap = (window - 1) * slide.dilation;
  std::int64_t count = 0;
  while (count * slide.stride + last_tap < slide.before + size + slide.after) ++count;
  return count;
}

Shape output_shape(Shape image, const Index& window, const Slide& rows, const Slide& columns) {
  image[-2] = outputs(image[-2], window[0], rows);
  image[-1] = outputs(image[-1], window[1], columns);
  return image;
}

/// Calls `visit` with each tap of the window at `output` that is not padding, and the cell there.
void for_taps(const Shape& image, Index output, const Index& window, const Slide& rows,
              const Slide& columns, const std::function<void(Index tap, Index cell)>& visit) {
  for (std::int64_t i = 0; i < window[0]; ++i) {
    for (std::int64_t j = 0; j < window[1]; ++j) {
      const std::int64_t y = output.end()[-2] * rows.stride - rows.before + i * rows.dilation;
      const std::int64_t x = output.back() * columns.stride - columns.before + j * columns.dilation;
      if (y < 0 || y >= image[-2] || x < 0 || x >= image[-1]) continue;
      visit({i, j}, with(with(output, -2, y), -1, x));
    }
  }
}

}  // namespace

Array tabulate(const Shape& shape, const std::function<double(const Index&)>& element) {
  Array result{shape, {}};
  Index index(shape.rank());
  for (std::int64_t i = 0; i < shape.size(); ++i) {
    result.values.push_back(element(index));
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
  return result;
}

Array each(const Array& a, double (*formula)(double)) {
  return tabulate(a.shape, [&](const Index& i) { return formula(a.at(i)); });
}

Array each(const Array& a, const Array& b, double (*formula)(double, double)) {
  return tabulate(broadcast_sizes(sizes_of(a), sizes_of(b)),
                  [&](const Index& i) { return formula(a.at(i), b.at(i)); });
}

Array reduce(const Array& a, const Index& axes, Fold fold, const Shape& shape) {
  Array result{a.shape, {}};
  for (const std::int64_t axis : axes) result.shape[static_cast<int>(axis)] = 1;
  std::vector<std::vector<double>> groups(result.shape.size());
  tabulate(a.shape, [&](const Index& i) { return groups[result.offset(i)].emplace_back(a.at(i)); });
  for (const auto& group : groups) result.values.push_back(fold(group));
  return reshape(result, shape);
}

double sum(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}
double mean(const std::vector<double>& values) {
  return sum(values) / static_cast<double>(values.size());
}
double max(const std::vector<double>& values) { return std::ranges::max(values); }
double min(const std::vector<double>& values) { return std::ranges::min(values); }
double argmax(const std::vector<double>& values) {
  return static_cast<double>(std::ranges::max_element(values) - values.begin());
}
double argmin(const std::vector<double>& values) {
  return static_cast<double>(std::ranges::min_element(values) - values.begin());
}

Array reshape(const Array& a, const Shape& shape) { return {shape, a.values}; }

Array broadcast(const Array& a, const Shape& shape) {
  return tabulate(shape, [&](const Index& i) { return a.at(i); });
}

Array permute(const Array& a, const Index& order) {
  Shape shape;
  for (const std::int64_t axis : order) shape.push_back(a.shape[static_cast<int>(axis)]);
  return tabulate(shape, [&](const Index& i) {
    Index source(i.size());
    for (std::size_t axis = 0; axis < i.size(); ++axis) source[order[axis]] = i[axis];
    return a.at(source);
  });
}

Array slice(const Array& a, int axis, std::int64_t start, std::int64_t stop) {
  return tabulate(with(sizes_of(a), axis, stop - start),
                  [&](const Index& i) { return a.at(with(i, axis, start + i[axis])); });
}

Array concatenate(const std::vector<Array>& pieces, int axis) {
  std::int64_t total = 0;
  for (const Array& piece : pieces) total += piece.shape[axis];
  return tabulate(with(sizes_of(pieces[0]), axis, total), [&](Index i) {
    const Array* piece = pieces.data();
    for (; i[axis] >= piece->shape[axis]; ++piece) i[axis] -= piece->shape[axis];
    return piece->at(i);
  });
}

Array stack(std::vector<Array> pieces, int axis) {
  Index sizes = sizes_of(pieces[0]);
  sizes.insert(sizes.begin() + axis, 1);
  for (Array& piece : pieces) piece.shape = sizes;
  return concatenate(pieces, axis);
}

Array matmul(const Array& a, const Array& b) {
  if (a.shape.rank() == 1 || b.shape.rank() == 1) {
    const bool row = a.shape.rank() == 1;
    const Array product =
        row ? matmul(reshape(a, {1, a.shape[0]}), b) : matmul(a, reshape(b, {b.shape[0], 1}));
    Index sizes = sizes_of(product);
    sizes.erase(sizes.end() - (row && b.shape.rank() > 1 ? 2 : 1));
    return reshape(product, sizes);
  }
  const Index sizes = broadcast_sizes(with(sizes_of(a), -1, 1), with(sizes_of(b), -2, 1));
  return tabulate(sizes, [&](const Index& i) {
    double total = 0;
    for (std::int64_t k = 0; k < a.shape[-1]; ++k) {
      total += a.at(with(i, -1, k)) * b.at(with(i, -2, k));
    }
    return total;
  });
}

Array linear(const std::vector<Array>& operands) {
  const Array product = matmul(operands[0], permute(operands[1], {1, 0}));
  const Array bias = operands.size() > 2 ? operands[2] : Array{{}, {0}};
  return each(product, bias, [](double p, double q) { return p + q; });
}

Array softmax(const Array& a, int axis) {
  return tabulate(a.shape, [&](const Index& i) {
    double total = 0;
    for (std::int64_t k = 0; k < a.shape[axis]; ++k) total += std::exp(a.at(with(i, axis, k)));
    return std::exp(a.at(i)) / total;
  });
}

Array log_softmax(const Array& a, int axis) {
  return each(softmax(a, axis), [](double p) { return std::log(p); });
}

Array cross_entropy(const Array& scores, const Array& labels) {
  const Array logs = log_softmax(scores, -1);
  return tabulate(labels.shape, [&](Index i) {
    i.push_back(std::lround(labels.at(i)));
    return -logs.at(i);
  });
}

Differentiated conv2d(const std::vector<Array>& operands, Slide rows, Slide columns,
                      std::int64_t groups, const Array& dy) {
  const Array &image = operands[0], &filters = operands[1];
  const Index window{filters.shape[2], filters.shape[3]};
  Shape shape = output_shape(image.shape, window, rows, columns);
  shape[-3] = filters.shape[0];
  Differentiated result;
  for (const Array& operand : operands) result.gradients.push_back(zeros_like(operand));
  result.value = tabulate(shape, [&](const Index& output) {
    const std::int64_t filter = output.end()[-3], group = filter / (shape[-3] / groups);
    const double slope = dy.at(output);
    double total = operands.size() > 2 ? operands[2].values[filter] : 0;
    if (operands.size() > 2) result.gradients[2].values[filter] += slope;
    for_taps(image.shape, output, window, rows, columns, [&](Index tap, Index cell) {
      for (std::int64_t channel = 0; channel < filters.shape[1]; ++channel) {
        cell.end()[-3] = group * filters.shape[1] + channel;
        const std::size_t x = image.offset(cell);
        const std::size_t w = filters.offset({filter, channel, tap[0], tap[1]});
        total += image.values[x] * filters.values[w];
        result.gradients[0].values[x] += slope * filters.values[w];
        result.gradients[1].values[w] += slope * image.values[x];
      }
    });
    return total;
  });
  return result;
}

Differentiated max_pool2d(const Array& image, const Index& window, Slide rows, Slide columns,
                          const Array& dy) {
  Differentiated result{{}, {zeros_like(image)}};
  result.value = tabulate(output_shape(image.shape, window, rows, columns), [&](const Index& at) {
    Index best;
    for_taps(image.shape, at, window, rows, columns, [&](const Index& /*tap*/, const Index& cell) {
      if (best.empty() || image.at(cell) > image.at(best)) best = cell;
    });
    result.gradients[0].values[image.offset(best)] += dy.at(at);
    return image.at(best);
  });
  return result;
}

}  // namespace naive
}  // namespace ebb::test
