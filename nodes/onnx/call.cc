// Moving values between host and device, and checked access to a node's inputs and attributes.
#include "nodes/onnx/call.h"

#include <cmath>
#include <numeric>

namespace ebb::detail::onnx {
namespace {

std::int64_t bounded(std::int64_t value, std::string_view name) {
  if (value <= -max_axis_size || value >= max_axis_size) fail("{} = {} is too large", name, value);
  return value;
}

void require_exact(const Array& array) {
  constexpr std::int64_t limit = std::int64_t{1} << 53;
  for (const std::int64_t value : array.integers()) {
    if (value <= -limit || value >= limit) fail("integers beyond 2^53 are not supported here");
  }
}

}  // namespace

double saturated(double value, DType dtype) {
  if (!is_low_precision(dtype) || !std::isfinite(value)) return value;
  const double largest = traits_of(dtype).highest;
  return std::clamp(value, -largest, largest);
}

Recording::Recording(Graph& graph, const std::optional<Device>& device, std::size_t slots,
                     std::size_t file_elements)
    : graph_(graph), device_(device), slots_(slots), budget_(file_elements + (1 << 25)) {
  // The public API does not tell a graph's precision, but the types of what it makes do.
  const DType usual = graph.zeros({}).dtype();
  if (usual != DType::f32 || graph.zeros({}, {.dtype = DType::f64}).dtype() != DType::f64) {
    precision_ = usual;
  }
}

DType Recording::type_for(DType declared) const {
  return is_floating(declared) ? precision_.value_or(declared) : declared;
}

Expr Recording::filled(const Shape& shape, DType dtype, double value) const {
  dtype = type_for(dtype);
  return full_like(graph_.zeros(shape, {dtype, device_}), saturated(value, dtype));
}

Expr Recording::upload(const Array& array) const {
  const DType dtype = type_for(array.dtype());
  if (!is_floating(dtype)) return graph_.input(array.shape(), array.values(), {dtype, device_});
  if (array.size() == 1) return filled(array.shape(), dtype, array.real(0));
  Reals narrowed(is_low_precision(dtype) ? array.size() : 0);
  for (std::size_t i = 0; i < narrowed.size(); ++i) narrowed[i] = saturated(array.real(i), dtype);
  // Detached, so that a gradient check does not take a constant for one of the user's inputs.
  return detach(graph_.input(array.shape(), narrowed.empty() ? array.values() : Values(narrowed),
                             {dtype, device_}));
}

Expr Recording::expr(const Value& value) const {
  if (!value.expr) value.expr = upload(*value.known);
  return *value.expr;
}

SharedArray Value::array() const {
  if (known) return known;
  const std::size_t count = host_count(shape().size());
  const auto read = std::make_shared<Array>(dtype(), shape());
  if (is_floating(dtype())) {
    // Floats are not kept, since later nodes would then compute on the host and lose the gradient.
    const Reals elements = expr->to_vector<double>();
    for (std::size_t i = 0; i < count; ++i) read->set(i, elements[i]);
    return read;
  }
  const Integers elements = expr->to_vector<std::int64_t>();
  for (std::size_t i = 0; i < count; ++i) read->set(i, elements[i]);
  return known = read;
}

void Recording::account_for(int number) {
  if (number == absent) return;
  const SharedArray& array = slots_[number].known;
  // Arrays as small as a shape are not counted: the limit on slots bounds them.
  if (!array || array->size() <= 16 || !held_.emplace(array, array->size()).second) return;
  held_elements_ += array->size();
  if (held_elements_ <= budget_) return;
  std::erase_if(held_, [](const auto& entry) { return entry.first.expired(); });
  held_elements_ = 0;
  for (const auto& entry : held_) held_elements_ += entry.second;
  if (held_elements_ > budget_) {
    fail("the call needs {} integers or constants on the host at once, where the limit is {}",
         held_elements_, budget_);
  }
}

const Value& Call::value(std::size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return recording_.slot(node_.inputs[i]);
}

const Integers& Call::indices(std::size_t i) const {
  if (is_floating(value(i).dtype())) fail("input {} needs integers, not {}", i, value(i).dtype());
  return array(i)->integers();
}

double Call::scalar(std::size_t i) const {
  if (shape(i).size() != 1) fail("input {} needs one element, not {}", i, shape(i));
  const SharedArray elements = array(i);
  require_exact(*elements);
  return elements->real(0);
}

Expr Call::real(std::size_t i) const {
  if (is_floating(value(i).dtype())) return x(i);
  if (value(i).dtype() == DType::i64) require_exact(*array(i));
  return cast(x(i), DType::f64);
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  return found == node_.attributes.end() ? nullptr : &*found;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  return bounded(single<Integers>(name), name);
}

bool Call::flag(std::string_view name, bool otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value != 0 && value != 1) fail("{} = {} is not supported", name, value);
  return value == 1;
}

double Call::number(std::string_view name, double otherwise) const {
  return has(name) ? single<Reals>(name) : otherwise;
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> allowed) const {
  if (!has(name)) return *allowed.begin();
  const std::string& text = single<Texts>(name);
  const auto* found = std::ranges::find(allowed, text);
  if (found == allowed.end()) fail("{} = '{}' is not supported", name, shown(text));
  return *found;
}

Integers Call::unbounded_list(std::string_view name, std::size_t i) const {
  if (has_input(i)) return indices(i);
  return has(name) ? attribute<Integers>(name) : Integers();
}

Integers Call::list(std::string_view name, std::size_t i) const {
  Integers values = unbounded_list(name, i);
  for (const std::int64_t value : values) bounded(value, name);
  return values;
}

int Call::axis(std::optional<std::int64_t> otherwise) const {
  return axis_in(integer("axis", otherwise), shape().rank());
}

void Call::give(Value value) {
  for (const std::int64_t size : value.shape()) bounded(size, "the size of an axis");
  if (wants(given_)) recording_.slot(node_.outputs[given_]) = std::move(value);
  ++given_;
}

void Call::give_real(const Expr& y) {
  const DType dtype = value(0).dtype();
  if (is_floating(dtype)) return give(y);
  const SharedArray read = Value(y).array();
  Array result(dtype, read->shape());
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (std::abs(read->real(i)) >= 0x1p53) fail("integers beyond 2^53 are not supported here");
    result.copy(i, *read, i);
  }
  give(std::move(result));
}

void Call::finish() const {
  for (std::size_t i = given_; i < outputs(); ++i) {
    if (wants(i)) fail("output {} is not supported", i);
  }
}

std::int64_t wrapped(std::int64_t position, std::int64_t size, const char* what) {
  if (position < -size || position >= size) {
    fail("the {} {} is outside the range [{}, {})", what, position, -size, size);
  }
  return position < 0 ? position + size : position;
}

Integers axes_in(Integers axes, int rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = axis_in(*axis, rank);
    if (std::find(axes.begin(), axis, *axis) != axis) fail("the axis {} is named twice", *axis);
  }
  return axes;
}

Integers counting(std::int64_t count) {
  Integers numbers(host_count(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Expr widened(const Expr& x) { return is_low_precision(x.dtype()) ? cast(x, DType::f32) : x; }

Value reshaped(const Call& call, const Value& x, const Shape& shape) {
  if (shape.size() != x.shape().size()) fail("cannot reshape {} to {}", x.shape(), shape);
  if (!x.folds_to(shape)) return reshape(call.expr(x), shape);
  return x.known->picked(shape, [](std::int64_t i) { return i; });
}

Value taken(const Call& call, const Value& x, int axis, const Integers& positions) {
  const Shape from = x.shape(), shape = spliced(from, axis, axis + 1, {positions.size()});
  if (!x.folds_to(shape)) return index_select(call.expr(x), axis, call.upload(Array(positions)));
  const std::int64_t inner = count_between(from, axis + 1, from.rank()), count = shape[axis];
  return x.known->picked(shape, [&](std::int64_t i) {
    return (i / inner / count * from[axis] + positions[i / inner % count]) * inner + i % inner;
  });
}

}  // namespace ebb::detail::onnx
