// Writing elements to the places that indices name along an axis: adding, overwriting or reducing.
#include <ebb/activations.h>
#include <ebb/gather.h>
#include <ebb/sorting.h>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// The corner of x that the indices cover, and the source, with the axis last.
class Scattering {
 public:
  Scattering(const Operand& x, int axis, const Operand& indices, const Operand& source,
             const char* action)
      : whole_(type_of(x).shape), axis_(axis), last_(whole_.rank() - 1) {
    if (type_of(x).dtype != type_of(source).dtype) {
      fail_at(x.where, "{}: the operand is {} and the source {}; cast one", action,
              type_of(x).dtype, type_of(source).dtype);
    }
    const Shape& shape = type_of(indices).shape;
    corner = move_axis(covered_by(x, shape, axis, action), axis, last_);
    values = move_axis(covered_by(source, shape, -1, action), axis, last_);
    places = move_axis(indices, axis, last_);
  }

  int last() const { return last_; }
  std::int64_t length() const { return whole_[axis_]; }

  Expr sums(const Expr& terms) const { return put(terms, last_, places, length(), last_); }
  Expr greatest(const Expr& terms) const {
    return put(terms, last_, places, length(), last_, Indexing::Kind::scatter_max);
  }
  /// How many elements go to each place.
  Expr counts(DType dtype) const {
    return sums(constant_for(places, 1, type_of(places).shape, dtype));
  }

  /// For each place, 1 more than the position of the last element that goes there, or else 0.
  Expr last_numbers() const {
    const Shape& shape = type_of(places).shape;
    const DType exact = shape[-1] < 1 << 24 ? DType::f32 : DType::f64;
    return relu(greatest(broadcast_to(positions(places, shape[-1], exact) + 1, shape)));
  }
  /// The elements with those numbers. For 0 it takes one by its own place, which spares a CPU a
  /// branch, and the gradient many sums into one element.
  Expr numbered(const Expr& elements, const Expr& numbers) const {
    const DType exact = type_of(numbers).dtype;
    const auto count = static_cast<double>(type_of(elements).shape[-1]);
    const Expr spare = clamp(positions(numbers, length(), exact), {}, count - 1);
    return take_along(
        elements, last_,
        cast(where(numbers, numbers - 1, spare), exact == DType::f32 ? DType::i32 : DType::i64));
  }

  /// A value like the corner in the shape of x, with zeros around it.
  Expr restored(const Expr& part) const {
    Expr y = move_axis(part, last_, axis_);
    for (int axis = 0; axis <= last_; ++axis)
      y = pad_axis(y, axis, 0, whole_[axis] - type_of(y).shape[axis]);
    return y;
  }

  Expr corner, values, places;

 private:
  Shape whole_;
  int axis_, last_;
};

Expr scattered_sums(const Operand& x, int axis, const Operand& indices, const Operand& source) {
  const Scattering s(x, axis, indices, source, "scatter_add");
  return x + s.restored(s.sums(s.values));
}

Expr overwritten(const Operand& x, int axis, const Operand& indices, const Operand& source) {
  const Scattering s(x, axis, indices, source, "scatter");
  const Expr winners = s.last_numbers();
  return where(s.restored(winners), s.restored(s.numbered(s.values, winners)), x);
}

/// Sorted by their places, the factors of one product are neighbours.
Expr scattered_products(Scattering s) {
  const Sorted order = sort(s.places, -1);
  const Expr factors = take_along(s.values, s.last(), order.indices);
  const Expr follows =
      cast(order.values == predecessors(order.values, s.last(), -1), type_of(factors).dtype);
  const Expr running =
      weighted_cumsum(unless(follows, factors), where(follows, factors, 0), s.last());
  // There a factor of 0 drops all before it, but with one that is not finite it must give NaN.
  const Expr spoilt = s.sums(detach(s.values) * 0);
  s.places = order.values;
  const Expr ends = s.last_numbers(), products = where(ends, s.numbered(running, ends), 1);
  return products + unless(products, spoilt);
}

/// The corner's own elements join the others, so that all that tie share the gradient.
Expr scattered_maxima(Scattering s, bool includes_self) {
  if (includes_self) {
    const Expr own = positions(s.places, s.length(), type_of(s.places).dtype);
    s.places = concatenate({broadcast_to(own, type_of(s.corner).shape), s.places}, -1);
    s.values = concatenate({s.corner, s.values}, -1);
  }
  return s.greatest(s.values);
}

Expr reduced_by_place(const Operand& x, int axis, const Operand& indices, const Operand& source,
                      ScatterReduce reduce, bool includes_self) {
  if (reduce > ScatterReduce::min) fail_at(x.where, "scatter_reduce: there is no such reduction");
  Scattering s(x, axis, indices, source, "scatter_reduce");
  s.corner = widened(s.corner);
  s.values = widened(s.values);
  const Expr counts = s.counts(type_of(s.values).dtype);
  Expr y;
  if (reduce == ScatterReduce::prod) {
    y = includes_self ? s.corner * scattered_products(s) : scattered_products(s);
  } else if (reduce == ScatterReduce::max) {
    y = scattered_maxima(s, includes_self);
  } else if (reduce == ScatterReduce::min) {
    s.corner = -s.corner;
    s.values = -s.values;
    y = -scattered_maxima(s, includes_self);
  } else {
    y = includes_self ? s.corner + s.sums(s.values) : s.sums(s.values);
    if (reduce == ScatterReduce::mean) y /= includes_self ? counts + 1 : clamp(counts, 1);
  }
  return where(s.restored(counts), cast(s.restored(y), type_of(x).dtype), x);
}

/// Checks the indices, and gives the axis counted from the start.
int checked_axis(const Operand& x, Axis axis, const Operand& indices, const char* action) {
  axis = resolve_axis(x, axis, action);
  check_indices_below(x, indices, type_of(x).shape[axis], action);
  return axis;
}

}  // namespace

Expr scatter_add(Operand x, Axis axis, Operand indices, Operand source) {
  constexpr const char* name = "scatter_add";
  floating_type(x, name);
  return composite(name, scattered_sums, x, checked_axis(x, axis, indices, name), indices, source);
}

Expr scatter(Operand x, Axis axis, Operand indices, Operand source) {
  constexpr const char* name = "scatter";
  return composite(name, overwritten, x, checked_axis(x, axis, indices, name), indices, source);
}

Expr scatter(Operand x, Axis axis, Operand indices, long double value) {
  const Tape::Site site(x, "scatter");
  return scatter(x, axis, indices,
                 broadcast_to(scalar_like(x, value, "scatter"), type_of(indices, "scatter").shape));
}

Expr scatter_reduce(Operand x, Axis axis, Operand indices, Operand source, ScatterReduce reduce,
                    const ScatterReduceOptions& options) {
  constexpr const char* name = "scatter_reduce";
  floating_type(x, name);
  return composite(name, reduced_by_place, x, checked_axis(x, axis, indices, name), indices, source,
                   reduce, options.include_self);
}

}  // namespace ebb
