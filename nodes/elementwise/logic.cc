// Comparisons, logic, and the ops that choose by a condition.
#include <cmath>
#include <limits>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

void batch_broadcasting(Batching& node) {
  std::vector<Expr> operands(node.inputs());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = broadcasting_operand(node, i);
  node.give(record_list(node.op(), operands));
}

void infer_predicate(Inference& node) {
  node.require_one_type();
  node.give(broadcast_inputs(node), DType::boolean);
}

/// An op from operands of any one type to bool. With one operand, the formula ignores its second.
struct Predicate : Binary {
  constexpr Predicate(const char* op_name, Value test) : Binary(op_name, test) {
    infer = infer_predicate;
    gradient = nullptr;
    batch = batch_broadcasting;
  }
};

constexpr Predicate is_less{"less", [](Scalar a, Scalar b) { return a < b; }};
constexpr Predicate is_at_most{"less_equal", [](Scalar a, Scalar b) { return a <= b; }};
constexpr Predicate is_greater{"greater", [](Scalar a, Scalar b) { return b < a; }};
constexpr Predicate is_at_least{"greater_equal", [](Scalar a, Scalar b) { return b <= a; }};
constexpr Predicate is_equal{"equal", [](Scalar a, Scalar b) { return equal(a, b); }};
constexpr Predicate is_unequal{"not_equal",
                               [](Scalar a, Scalar b) { return equal(equal(a, b), 0); }};

/// Ops give positions as i64, while labels are often i32 or u8, so integer types may differ.
Expr compare(const Predicate& op, const Operand& a, const Operand& b) {
  const DType first = type_of(a, op.name).dtype, second = type_of(b, op.name).dtype;
  const auto is_integer = [](DType type) { return !is_floating(type) && type != DType::boolean; };
  if (first == second || !is_integer(first) || !is_integer(second)) return record(op, {a, b});
  return record(op, {{cast(a, DType::i64), a.where}, {cast(b, DType::i64), b.where}});
}

/// An integer x is compared as i64 or f64, since its own type might not hold the number.
Expr compare_with(const Predicate& op, const Operand& x, long double number) {
  const Tape::Site site(x, op.name);
  const DType dtype = type_of(x).dtype;
  if (is_floating(dtype)) return record(op, {x, scalar_like(x, number, op.name)});
  const bool in_range = number >= -0x1p63L && number < 0x1p63L;
  // For a fraction or an infinity f64 is enough: rounding never takes an integer past either.
  const Expr a = cast(x, in_range && number == std::trunc(number) ? DType::i64 : DType::f64);
  if (!in_range) number *= std::numeric_limits<long double>::infinity();
  return record(op, {a, scalar_like(a, number, op.name)});
}

/// Whether any element along the axes is true, or all are. The count of the deciding elements may
/// be rounded, since only whether it is 0 matters.
Expr any_or_all(const Operand& x, const Axes& axes, ReduceOptions options, bool all) {
  axis_mask(x, axes, all ? "all" : "any");
  const Expr count =
      sum(cast(all ? logical_not(x) : cast(x, DType::boolean), DType::f32), axes, options);
  return all ? logical_not(count) : cast(count, DType::boolean);
}

void where_gradient(Backward& node) {
  const Expr condition = node.x(0), dy = node.dy(), zero = zero_for(dy);
  if (node.wants(1)) node.give(1, sum_to(where(condition, dy, zero), node.x_type(1).shape));
  if (node.wants(2)) node.give(2, sum_to(where(condition, zero, dy), node.x_type(2).shape));
}

Expr triangle(const Operand& x, std::int64_t diagonal, bool upper, const char* action) {
  const auto body = [](Operand a, Operand edge, bool keeps_above, const char* name) {
    const Shape& shape = shape_with_axes(a, 2, name);
    const DType exact = shape[-1] + shape[-2] < 1 << 24 ? DType::f32 : DType::f64;
    const Expr ends = unsqueeze(cast(positions(a, shape[-2]) + edge, exact), 1);
    const Expr columns = positions(a, shape[-1], exact);
    return where(keeps_above ? columns >= ends : columns <= ends, a, zero_for(a));
  };
  const Expr edge = number_beside(x, DType::f64, static_cast<double>(diagonal), action);
  return composite(action, body, x, edge, upper, action);
}

}  // namespace

Expr operator<(Operand a, Operand b) { return compare(is_less, a, b); }
Expr operator<=(Operand a, Operand b) { return compare(is_at_most, a, b); }
Expr operator>(Operand a, Operand b) { return compare(is_greater, a, b); }
Expr operator>=(Operand a, Operand b) { return compare(is_at_least, a, b); }
Expr operator==(Operand a, Operand b) { return compare(is_equal, a, b); }
Expr operator!=(Operand a, Operand b) { return compare(is_unequal, a, b); }
Expr operator<(Operand a, long double b) { return compare_with(is_less, a, b); }
Expr operator<=(Operand a, long double b) { return compare_with(is_at_most, a, b); }
Expr operator>(Operand a, long double b) { return compare_with(is_greater, a, b); }
Expr operator>=(Operand a, long double b) { return compare_with(is_at_least, a, b); }
Expr operator==(Operand a, long double b) { return compare_with(is_equal, a, b); }
Expr operator!=(Operand a, long double b) { return compare_with(is_unequal, a, b); }

Expr logical_and(Operand a, Operand b) {
  static constexpr Predicate op{"logical_and", [](Scalar p, Scalar q) { return select(p, q, 0); }};
  return record(op, {a, b});
}

Expr logical_or(Operand a, Operand b) {
  static constexpr Predicate op{"logical_or", [](Scalar p, Scalar q) { return select(p, 1, q); }};
  return record(op, {a, b});
}

Expr logical_xor(Operand a, Operand b) {
  static constexpr Predicate op{"logical_xor",
                                [](Scalar p, Scalar q) { return equal(p, 0) - equal(q, 0); }};
  return record(op, {a, b});
}

Expr logical_not(Operand x) {
  static constexpr Predicate op{"logical_not", [](Scalar a, Scalar) { return equal(a, 0); }};
  return record(op, {x});
}

Expr isnan(Operand x) {
  static constexpr Predicate op{"isnan", [](Scalar a, Scalar) { return equal(equal(a, a), 0); }};
  return record(op, {x});
}

Expr isinf(Operand x) {
  static constexpr Predicate op{
      "isinf", [](Scalar a, Scalar) { return select(is_finite(a), 0, equal(a, a)); }};
  return record(op, {x});
}

Expr isfinite(Operand x) {
  static constexpr Predicate op{"isfinite", [](Scalar a, Scalar) { return is_finite(a); }};
  return record(op, {x});
}

Expr any(Operand x) { return any({flatten(x), x.where}, 0); }
Expr all(Operand x) { return all({flatten(x), x.where}, 0); }

Expr any(Operand x, const Axes& axes, const ReduceOptions& options) {
  return composite("any", any_or_all, x, axes, options, false);
}

Expr all(Operand x, const Axes& axes, const ReduceOptions& options) {
  return composite("all", any_or_all, x, axes, options, true);
}

Expr where(Operand condition, Operand a, Operand b) {
  static constexpr Op op{
      .name = "where",
      .infer =
          [](Inference& node) {
            const DType first = node.inputs[1].dtype, second = node.inputs[2].dtype;
            if (first != second) fail("the choices are {} and {}; cast one", first, second);
            node.give(broadcast_inputs(node), first);
          },
      .gradient = where_gradient,
      .lower =
          [](Lowering& l) {
            // The choices come first, since they should decide the layout.
            l.give(l.program(std::array{l.input(1), l.input(2), l.input(0)},
                             [](const Scalar* x) { return select(x[2], x[0], x[1]); }));
          },
      .batch = batch_broadcasting,
      .no_gradient = operand_bit(0),
      .pack = pack_broadcasting};
  // A floating condition would make the program compute in floats, and so round integer choices.
  if (!is_floating(type_of(a, op.name).dtype) && is_floating(type_of(condition, op.name).dtype)) {
    return record(op, {{cast(condition, DType::boolean), condition.where}, a, b});
  }
  return record(op, {condition, a, b});
}

namespace {

/// The type of x, or else one that also holds the number.
DType type_beside(const Operand& x, long double number, const char* action) {
  const DType own = type_of(x, action).dtype;
  if (is_floating(own)) return own;
  if (!std::isfinite(number) || number != std::trunc(number)) return fraction_type(x, action);
  return own == DType::boolean && number != 0 && number != 1 ? DType::i64 : own;
}

Operand as_choice(const Operand& x, long double number) {
  const DType dtype = type_beside(x, number, "where");
  return dtype == type_of(x).dtype ? x : Operand(cast(x, dtype), x.where);
}

const Operand& as_mask(const Operand& x, const char* action) {
  if (const DType dtype = type_of(x, action).dtype; dtype != DType::boolean)
    fail_at(x.where, "{}: needs masks, not {}; Ebb has no bitwise ops on numbers", action, dtype);
  return x;
}

}  // namespace

Expr operator&(Operand a, Operand b) { return as_mask(a, "&") && as_mask(b, "&"); }
Expr operator|(Operand a, Operand b) { return as_mask(a, "|") || as_mask(b, "|"); }
Expr operator~(Operand x) { return !as_mask(x, "~"); }

Expr where(Operand condition, Operand a, long double b) {
  const Operand choice = as_choice(a, b);
  return where(condition, choice, scalar_like(choice, b, "where"));
}

Expr where(Operand condition, long double a, Operand b) {
  const Operand choice = as_choice(b, a);
  return where(condition, scalar_like(choice, a, "where"), choice);
}

Expr where(Operand condition, double a, double b) {
  const Expr like = constant_for(condition, 0, {}, fraction_type(condition, "where"));
  return where(condition, scalar_like({like, condition.where}, a, "where"), b);
}

Expr masked_fill(Operand x, Operand mask, long double value) {
  if (type_beside(x, value, "masked_fill") != type_of(x).dtype)
    fail_at(x.where, "masked_fill: {} cannot hold the number {}", type_of(x).dtype,
            static_cast<double>(value));
  const Tape::Site site(x, "masked_fill");
  return where(mask, value, x);
}

Expr detail::at_least(Operand x, Operand low) {
  static constexpr Binary op =
      for_any_type(Binary{"clamp", [](Scalar a, Scalar bound) { return max(a, bound); },
                          [](auto& a, auto& bound, auto&, auto& dy) {
                            return where(less_equal(bound, a), dy, zero_for(dy));
                          }});
  return record(op, {x, low});
}

Expr detail::at_most(Operand x, Operand high) {
  static constexpr Binary op =
      for_any_type(Binary{"clamp", [](Scalar a, Scalar bound) { return min(a, bound); },
                          [](auto& a, auto& bound, auto&, auto& dy) {
                            return where(less_equal(a, bound), dy, zero_for(dy));
                          }});
  return record(op, {x, high});
}

Expr clamp(Operand x, std::optional<double> low, std::optional<double> high) {
  if (!low && !high) fail_at(x.where, "clamp: needs at least one bound");
  const DType dtype = type_of(x, "clamp").dtype;
  const auto bound = [&](double value) {
    if (!is_floating(dtype) && (value != std::trunc(value) || dtype == DType::boolean))
      fail_at(x.where, "clamp: {} cannot take the bound {}; cast it first", dtype, value);
    return scalar_like(x, value, "clamp");
  };
  // A bound beyond the range of an integer type binds nothing.
  Expr y = x;
  if (low && (is_floating(dtype) || !(*low <= traits_of(dtype).lowest)))
    y = at_least(x, bound(*low));
  if (high && (is_floating(dtype) || !(*high >= traits_of(dtype).highest)))
    y = at_most({y, x.where}, bound(*high));
  return y;
}

Expr tril(Operand x, Integer diagonal) { return triangle(x, diagonal, false, "tril"); }
Expr triu(Operand x, Integer diagonal) { return triangle(x, diagonal, true, "triu"); }

}  // namespace ebb
