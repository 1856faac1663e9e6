// Finding formulas for dynamic sizes, and writing common nodes.
#include "nodes/onnx/export/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "devices/base/fail.h"

namespace ebb::detail::onnx::exporting {
namespace {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  if (values.empty()) return {};
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// The whole numbers of which the values are that power, within the rounding of their type.
std::optional<Extent> bases_of(const Reals& values, double power, DType dtype) {
  Integers bases;
  for (const double value : values) {
    const double base = std::round(std::pow(value, 1 / power));
    const double slack = power == 1 ? 0 : 4 * traits_of(dtype).rounding_unit * std::abs(value);
    const bool fits = std::abs(base) < 0x1p53 && std::abs(std::pow(base, power) - value) <= slack;
    if (!fits) return {};
    bases.push_back(static_cast<std::int64_t>(base));
  }
  return Extent(std::move(bases));
}

}  // namespace

Extent::Extent(Integers by_probe) : values_(std::move(by_probe)) {
  if (std::ranges::count(values_, values_[0]) == std::ssize(values_)) values_.resize(1);
}

std::int64_t Extent::fixed(const char* what) const {
  if (!is_fixed()) fail("{} changes with a dynamic axis", what);
  return values_[0];
}

void Builder::offer_axes(const Term& term, bool is_input) {
  for (int position = 0; position < term.rank(); ++position) {
    const Axis axis{term.shape[position], term.name, position, is_input};
    if (axis.size.is_fixed()) continue;
    const auto known = std::ranges::find(axes_, axis.size, &Axis::size);
    if (known == axes_.end()) {
      axes_.push_back(axis);
    } else if (!known->is_input) {
      *known = axis;
    }
  }
}

std::optional<Name> Builder::fit(const Extent& size, const std::vector<const Axis*>& factors,
                                 bool with_offset) {
  using Wide = __int128;
  const Integers& y = size.values();
  Integers x(y.size(), 1);
  for (std::size_t probe = 0; probe < x.size(); ++probe) {
    for (const Axis* axis : factors) {
      if (__builtin_mul_overflow(x[probe], axis->size[probe], &x[probe])) return {};
    }
  }
  // A line goes through any two points.
  if (x != y && std::set(x.begin(), x.end()).size() < 3) return {};
  const auto other = std::ranges::max_element(x) - x.begin();
  const auto least = std::ranges::min_element(x) - x.begin();
  const std::int64_t common = std::gcd(y[other] - y[least], x[other] - x[least]);
  const std::int64_t a = (y[other] - y[least]) / common, c = (x[other] - x[least]) / common;
  const Wide b = Wide{c} * y[0] - Wide{a} * x[0];
  if (b != (with_offset ? static_cast<std::int64_t>(b) : 0)) return {};
  for (std::size_t probe = 0; probe < x.size(); ++probe) {
    if (Wide{c} * y[probe] != Wide{a} * x[probe] + b) return {};
  }

  Name result;
  for (const Axis* axis : factors) {
    const Name factor =
        add("Shape", {axis->of}, {{"start", axis->position}, {"end", axis->position + 1}});
    result = result.empty() ? factor : add("Mul", {result, factor});
  }
  if (a != 1) result = add("Mul", {result, constant_list({a})});
  if (b != 0) result = add("Add", {result, constant_list({static_cast<std::int64_t>(b)})});
  return c == 1 ? result : add("Div", {result, constant_list({c})});
}

std::optional<Name> Builder::formula_for(const Extent& size) {
  if (size.is_fixed()) return constant_list(size.values());
  const auto same = std::ranges::find(axes_, size, &Axis::size);
  if (same != axes_.end()) return fit(size, {&*same}, false);
  // Of up to three axes, the shortest first.
  std::vector<std::vector<const Axis*>> products{{}};
  for (std::size_t i = 0; i < products.size() && products[i].size() < 3; ++i) {
    for (const Axis& axis : axes_) {
      if (i > 0 && &axis < products[i].back()) continue;
      products.push_back(products[i]);
      products.back().push_back(&axis);
    }
  }
  for (const bool with_offset : {false, true}) {
    for (const auto& factors : products) {
      if (std::optional<Name> formula = fit(size, factors, with_offset)) return formula;
    }
  }
  return {};
}

Name Builder::constant_list(const Integers& values) {
  return writer.add_constant(DType::i64, {values.size()}, bytes_of(values));
}

Name Builder::list(const Extents& values) {
  Integers numbers;
  for (const Extent& value : values) numbers.push_back(value[0]);
  if (std::ranges::all_of(values, &Extent::is_fixed)) return constant_list(numbers);
  Names pieces;
  for (const Extent& value : values) {
    const std::optional<Name> formula = formula_for(value);
    if (!formula) {
      fail("a size changes with the dynamic axes by no formula that is known: it was {}",
           fmt::format("{}", fmt::join(value.values(), ", ")));
    }
    pieces.push_back(*formula);
  }
  return concatenate(pieces, 0);
}

Name Builder::number(double value, DType dtype) {
  const DType wide = compute_type(dtype);
  std::string bytes = wide == DType::f32   ? bytes_of(std::vector{static_cast<float>(value)})
                      : wide == DType::f64 ? bytes_of(Reals{value})
                                           : bytes_of(Integers{static_cast<std::int64_t>(value)});
  return cast({writer.add_constant(wide, {}, std::move(bytes)), wide}, dtype);
}

Name Builder::number(const Reals& by_probe, DType dtype) {
  const auto bits = [](double value) { return std::bit_cast<std::int64_t>(value); };
  if (std::ranges::count(by_probe, bits(by_probe[0]), bits) == std::ssize(by_probe))
    return number(by_probe[0], dtype);
  for (const double power : {1.0, -1.0, 0.5, -0.5}) {
    const std::optional<Extent> bases = bases_of(by_probe, power, dtype);
    const std::optional<Name> formula = bases ? formula_for(*bases) : std::nullopt;
    if (!formula) continue;
    const Name base = cast({squeeze(*formula, 0), DType::i64}, dtype);
    return power == 1 ? base : add("Pow", {base, number(power, dtype)});
  }
  fail("a number changes with the dynamic axes by no formula that is known: it was {}",
       fmt::format("{:.6g}", fmt::join(by_probe, ", ")));
}

Name Builder::positions(const Extent& end, const Extent& step) {
  const auto scalar = [&](const Extent& x) {
    return x.is_fixed() ? number(static_cast<double>(x[0]), DType::i64) : squeeze(list({x}), 0);
  };
  return add("Range", {scalar(0), scalar(end), scalar(step)});
}

Term Builder::cast(Term x, DType dtype) {
  if (x.dtype == dtype) return x;
  return {add("Cast", {x}, {{"to", type_number(dtype)}}), dtype, std::move(x.shape)};
}

Term Builder::reshape(const Term& x, const Extents& shape) {
  if (x.shape == shape) return x;
  if (std::ranges::count(shape, Extent(0)) > 0)
    return {add("Reshape", {x, list(shape)}, {{"allowzero", 1}}), x.dtype, shape};
  // 0 keeps the operand's size, and -1 is what remains. Neither needs a formula.
  Extents asked = shape;
  bool has_rest = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].is_fixed()) continue;
    if (axis < x.shape.size() && x.shape[axis] == shape[axis]) {
      asked[axis] = 0;
    } else if (!std::exchange(has_rest, true)) {
      asked[axis] = -1;
    }
  }
  return {add("Reshape", {x, list(asked)}), x.dtype, shape};
}

Term Builder::expand(const Term& x, const Extents& shape) {
  return x.shape == shape ? x : Term{add("Expand", {x, list(shape)}), x.dtype, shape, x.uniform};
}

Term Builder::unsqueeze(Term x, int axis) {
  x.name = add("Unsqueeze", {x, list({axis})});
  x.shape.insert(x.shape.begin() + axis, 1);
  return x;
}

Name Builder::slice(const Name& x, int axis, const Extent& start, const Extent& stop) {
  return add("Slice", {x, list({start}), list({stop}), list({axis})});
}

Name Builder::concatenate(const Names& pieces, std::int64_t axis) {
  return pieces.size() == 1 ? pieces[0] : add("Concat", pieces, {{"axis", axis}});
}

Name Builder::move_axis(const Name& x, int rank, int from, int to) {
  if (from == to) return x;
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return add("Transpose", {x}, {{"perm", order}});
}

}  // namespace ebb::detail::onnx::exporting
