// Naive float64 arithmetic on arrays, which uses none of Ebb's ops.
#pragma once

#include <ebb/shape.h>

#include <functional>
#include <vector>

namespace ebb::test {

using Index = std::vector<std::int64_t>;

struct Array {
  Shape shape;
  std::vector<double> values;

  /// Broadcasts: leading positions beyond the rank, and those on axes of size 1, are ignored.
  std::size_t offset(const Index& index) const;
  double at(const Index& index) const { return values.at(offset(index)); }
};

namespace naive {

using Fold = double (*)(const std::vector<double>&);

Array tabulate(const Shape& shape, const std::function<double(const Index&)>& element);
Array each(const Array& a, double (*formula)(double));
Array each(const Array& a, const Array& b, double (*formula)(double, double));

/// Folds the elements along `axes`, taken in row-major order. The result has the given shape.
Array reduce(const Array& a, const Index& axes, Fold fold, const Shape& shape);
double sum(const std::vector<double>& values);
double mean(const std::vector<double>& values);
double max(const std::vector<double>& values);
double min(const std::vector<double>& values);
double argmax(const std::vector<double>& values);
double argmin(const std::vector<double>& values);

Array reshape(const Array& a, const Shape& shape);
Array broadcast(const Array& a, const Shape& shape);
Array permute(const Array& a, const Index& order);
Array slice(const Array& a, int axis, std::int64_t start, std::int64_t stop);
Array concatenate(const std::vector<Array>& pieces, int axis);
Array stack(std::vector<Array> pieces, int axis);

Array matmul(const Array& a, const Array& b);
/// The operands are x, the weight and perhaps the bias.
Array linear(const std::vector<Array>& operands);
Array log_softmax(const Array& a, int axis);
Array softmax(const Array& a, int axis);
/// One loss for each label.
Array cross_entropy(const Array& scores, const Array& labels);

/// How a window moves along one axis of an image.
struct Slide {
  std::int64_t stride = 1, before = 0, after = 0, dilation = 1;
};

/// A result, and the operands' gradients for the given gradient of that result.
struct Differentiated {
  Array value;
  std::vector<Array> gradients;
};

/// The operands are the image, the filters and perhaps the bias. `dy` may be a scalar.
Differentiated conv2d(const std::vector<Array>& operands, Slide rows = {}, Slide columns = {},
                      std::int64_t groups = 1, const Array& dy = {{}, {0}});
Differentiated max_pool2d(const Array& image, const Index& window, Slide rows, Slide columns,
                          const Array& dy = {{}, {0}});

}  // namespace naive
}  // namespace ebb::test
