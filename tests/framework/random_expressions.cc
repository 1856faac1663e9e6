// The expressions of random programs, each beside what the oracle makes of it.
#include "tests/framework/random_program.h"

namespace ebb::test {
namespace {

constexpr std::int64_t max_elements = 48;

Shape with_leading(std::int64_t size, const Shape& shape) {
  Shape result{size};
  for (const std::int64_t next : shape) result.push_back(next);
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.rank() > to.rank()) return false;
  for (int axis = -from.rank(); axis < 0; ++axis) {
    if (from[axis] != 1 && from[axis] != to[axis]) return false;
  }
  return true;
}

}  // namespace

using Program = RandomProgram;

auto Program::record(const Array& expected, const std::function<Expr(std::size_t)>& make) -> Value {
  Value value{oracle_.distinct(expected), {}};
  for (std::size_t i = 0; i < lanes_.size(); ++i) value.lanes.push_back(make(i));
  REQUIRE(value.lanes[0].shape() == expected.shape);
  // Some ops give their operand back, and a gradient with respect to one is that for the other.
  for (const Value& known : values_) {
    if (detail::handle_of(known.lanes[0]).index == detail::handle_of(value.lanes[0]).index)
      return known;
  }
  return values_.emplace_back(std::move(value));
}

auto Program::record(const Array& expected, const Value& x, const std::function<Expr(Expr)>& make)
    -> Value {
  return record(expected, [&](std::size_t i) { return make(x.lanes[i]); });
}

auto Program::record(const Array& expected, const Value& a, const Value& b,
                     const std::function<Expr(Expr, Expr)>& make) -> Value {
  return record(expected, [&](std::size_t i) {
    return make(a.lanes[i], to_device(b.lanes[i], a.lanes[i].device()));
  });
}

auto Program::input(const Shape& shape) -> Value {
  const Numbers numbers = draw(shape);
  const Device& device = any_device();
  const bool from_tensor = choose(8) == 0;
  return record(oracle_.numbers(shape, numbers), [&](std::size_t i) {
    Graph& graph = lanes_[i].graph;
    if (from_tensor) return graph.input(Tensor(device, shape, numbers, dtype_));
    return graph.input(shape, numbers, {.dtype = dtype_, .device = device});
  });
}

auto Program::parameter(std::size_t weight) -> Value {
  const Array leaves = oracle_.numbers(weights_[weight].shape, weights_[weight].values);
  if (weights_[weight].trainable) uses_.push_back({weight, leaves});
  return record(leaves, [&](std::size_t i) {
    return lanes_[i].graph.parameter(lanes_[i].parameters[weight]);
  });
}

auto Program::any() -> Value {
  // The last weight is the filters, which only image() uses.
  if (values_.empty() || choose(8) == 0) return parameter(choose(std::ssize(weights_) - 1));
  const std::int64_t reach = choose(3) == 0 ? std::ssize(values_) : 3;
  return values_[values_.size() - 1 - choose(std::min(reach, std::ssize(values_)))];
}

auto Program::shaped(const Shape& shape) -> Value {
  for (int tries = 0; tries < 6; ++tries) {
    Value x = any();
    if (x.shape() == shape) return x;
    if (x.shape().size() == shape.size() && shape.size() > 0) {
      return record({shape, x.expected.ids}, x, [&](const Expr& e) { return reshape(e, shape); });
    }
  }
  return input(shape);
}

auto Program::unary(const Value& x) -> Value {
  const auto each = [&](Kind kind) {
    return oracle_.map(x.expected, [&](Id id) { return oracle_.apply(kind, id); });
  };
  switch (choose(9)) {
    case 0: return record(each(Kind::sin), x, [](const Expr& e) { return sin(e); });
    case 1: return record(each(Kind::cos), x, [](const Expr& e) { return cos(e); });
    case 2: {
      const double factor = draw({})[0];
      return record(oracle_.map(x.expected, [&](Id id) { return oracle_.scale(id, factor); }), x,
                    [&](const Expr& e) { return e * factor; });
    }
    case 3: {
      const DType other = dtype_ == DType::f32 ? DType::f64 : DType::f32;
      return record(x.expected, x, [&](const Expr& e) { return cast(cast(e, other), dtype_); });
    }
    case 4: {
      // The noise keeps the operand off the kink, where rounding would decide the gradient.
      const Value noise = input(x.shape());
      const auto positive = [&](Id id) { return oracle_.scale(id, oracle_.value(id) > 0 ? 1 : 0); };
      return record(oracle_.map(oracle_.combine(Kind::add, x.expected, noise.expected), positive),
                    x, noise, [](const Expr& a, const Expr& b) { return relu(a + b); });
    }
    default: return record(each(Kind::tanh), x, [](const Expr& e) { return tanh(e); });
  }
}

auto Program::binary(const Value& a) -> Value {
  Value b = any();
  if (!broadcasts_to(b.shape(), a.shape())) b = shaped(a.shape());
  const bool adds = choose(2) == 0, swaps = choose(2) == 0;
  return record(oracle_.combine(adds ? Kind::add : Kind::multiply, a.expected, b.expected), a, b,
                [&](Expr p, Expr q) {
                  if (swaps) std::swap(p, q);
                  return adds ? p + q : p * q;
                });
}

/// Long enough to pass a fused kernel's limits on instructions, operands and constants.
auto Program::chain(Value x) -> Value {
  if (x.shape().size() > 6) return x;
  for (std::int64_t links = 10 + choose(50); links > 0; --links) {
    x = unary(choose(3) == 0 ? binary(x) : x);
  }
  return x;
}

auto Program::view(const Value& x) -> Value {
  const Shape& shape = x.shape();
  if (shape.rank() == 0 || (choose(5) == 0 && shape.rank() < 4 && shape.size() <= 16)) {
    const Shape wider = with_leading(1 + choose(3), shape);
    return record(Oracle::broadcast(x.expected, wider), x,
                  [&](const Expr& e) { return broadcast_to(e, wider); });
  }
  const int axis = static_cast<int>(choose(shape.rank()));
  const int other = static_cast<int>(choose(shape.rank()));
  const std::int64_t size = shape[axis];
  const std::int64_t cut = size > 1 && choose(12) > 0 ? 1 + choose(size - 1) : 0;
  switch (choose(4)) {
    case 0:
      return record(Oracle::slice(x.expected, axis, cut, size), x,
                    [&](const Expr& e) { return slice(e, axis, cut, size); });
    case 1: {
      std::vector<Exprs> pieces;
      for (const Expr& e : x.lanes) pieces.push_back(split(e, {cut, size - cut}, axis));
      record(Oracle::slice(x.expected, axis, 0, cut), [&](std::size_t i) { return pieces[i][0]; });
      return record(Oracle::slice(x.expected, axis, cut, size),
                    [&](std::size_t i) { return pieces[i][1]; });
    }
    case 2:
      return record({{shape.size()}, x.expected.ids}, x, [](const Expr& e) { return flatten(e); });
    default:
      return record(Oracle::transpose(x.expected, axis, other), x,
                    [&](const Expr& e) { return transpose(e, axis, other); });
  }
}

auto Program::join(const Value& a) -> Value {
  if (2 * a.shape().size() > max_elements || a.shape().rank() > 3) return view(a);
  if (a.shape().rank() == 0 || choose(3) == 0) {
    const Value b = shaped(a.shape());
    const Shape row = with_leading(1, a.shape());
    const Array two = Oracle::concatenate({row, a.expected.ids}, {row, b.expected.ids}, 0);
    return record(Oracle::concatenate(two, {row, a.expected.ids}, 0), a, b,
                  [](const Expr& p, const Expr& q) {
                    return stack({p, q, p});
                  });
  }
  const int axis = static_cast<int>(choose(a.shape().rank()));
  Shape shape = a.shape();
  if (choose(2) == 0) shape[axis] = 1 + choose(2);
  const Value b = shaped(shape);
  Value whole = record(Oracle::concatenate(a.expected, b.expected, axis), a, b,
                       [&](const Expr& p, const Expr& q) {
                         return concatenate({p, q}, axis);
                       });
  if (choose(2) == 0) return whole;
  // Exactly one piece, which fusion can pass on without storing it.
  const std::int64_t start = a.shape()[axis], stop = whole.shape()[axis];
  return unary(record(Oracle::slice(whole.expected, axis, start, stop), whole,
                      [&](const Expr& e) { return slice(e, axis, start, stop); }));
}

auto Program::reduce(const Value& x) -> Value {
  if (x.shape().rank() == 0) return unary(x);
  const int axis = static_cast<int>(choose(x.shape().rank()));
  if (choose(2) == 0) {
    return record(oracle_.sum(x.expected, axis), x,
                  [&](const Expr& e) { return sum(e, axis, {.keep_dims = true}); });
  }
  const Array powers = oracle_.map(x.expected, [&](Id id) { return oracle_.apply(Kind::exp, id); });
  const Array scales = oracle_.map(oracle_.sum(powers, axis),
                                   [&](Id id) { return oracle_.apply(Kind::invert, id); });
  return record(oracle_.combine(Kind::multiply, powers, scales), x,
                [&](const Expr& e) { return softmax(e, axis); });
}

auto Program::product(const Value& x) -> Value {
  if (x.shape().rank() == 0 || x.shape().size() > 24) return reduce(x);
  const std::int64_t inner = x.shape()[-1], outputs = 2 + choose(3);
  if (choose(2) == 0) {
    const Value b = shaped({inner, outputs});
    return record(oracle_.matmul(x.expected, b.expected), x, b,
                  [](const Expr& p, const Expr& q) { return matmul(p, q); });
  }
  const Value weight = shaped({outputs, inner}), bias = shaped({outputs});
  const Array y = oracle_.matmul(x.expected, Oracle::transpose(weight.expected, 0, 1));
  return record(oracle_.combine(Kind::add, y, bias.expected), [&](std::size_t i) {
    const Device device = x.lanes[i].device();
    return linear(x.lanes[i], to_device(weight.lanes[i], device), to_device(bias.lanes[i], device));
  });
}

/// One geometry, since each costs a GPU a search.
auto Program::image() -> Value {
  const Value x = shaped({2, 2, 4}), filters = parameter(weights_.size() - 1);
  Value maps =
      record(oracle_.convolve(x.expected, filters.expected), x, filters,
             [](const Expr& p, const Expr& q) { return conv2d(p, q, {.padding = Padding::same}); });
  if (choose(2) == 0) return maps;
  const Value noise = input(maps.shape());
  return record(oracle_.pool(oracle_.combine(Kind::add, maps.expected, noise.expected)), maps,
                noise, [](const Expr& p, const Expr& q) { return max_pool2d(p + q); });
}

/// The mask comes from a graph of its own, with the device in the same random state.
auto Program::drop(const Value& x) -> Value {
  const Device device = x.lanes[0].device();
  const double probability = choose(2) == 0 ? 0.5 : 0.25;
  const auto with_mask = [&, state = data_()](const Expr& e) {
    device.reseed(state);
    return dropout(e, probability);
  };
  Graph fresh(context_, {.precision = dtype_});
  const Expr ones = fresh.input(x.shape(), Numbers(x.shape().size(), 1), {.device = device});
  const Array mask = oracle_.numbers(x.shape(), with_mask(ones).to_vector<double>());
  return record(oracle_.combine(Kind::multiply, x.expected, mask), x, with_mask);
}

/// A sum with random weights, so that no element's gradient can stand in for another's.
auto Program::scalar(const Value& x) -> Value {
  const Value weights = input(x.shape());
  const Array terms = oracle_.combine(Kind::multiply, x.expected, weights.expected);
  return record({{}, oracle_.sum({{terms.ids.size()}, terms.ids}, 0).ids}, x, weights,
                [](const Expr& p, const Expr& q) { return sum(p * q); });
}

auto Program::expression() -> Value {
  const Value x = any();
  const std::int64_t kind = choose(40);
  if (kind < 8) return unary(x);
  if (kind < 16) return binary(x);
  if (kind < 23) return view(x);
  if (kind < 28) return join(x);
  if (kind < 31) return reduce(x);
  if (kind < 35) return product(x);
  switch (kind) {
    case 35: return choose(2) == 0 ? chain(x) : binary(x);
    case 36: return image();
    case 37: return drop(x);
    case 38:
      return record(oracle_.numbers(x.shape(), oracle_.values(x.expected)), x,
                    [](const Expr& e) { return detach(e); });
    default:
      return record(x.expected, x,
                    [device = any_device()](const Expr& e) { return to_device(e, device); });
  }
}

}  // namespace ebb::test
