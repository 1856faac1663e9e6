// Rotary embeddings, composed from other ops.
#include <ebb/attention.h>
#include <ebb/logic.h>

#include <cmath>
#include <numbers>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// A pair's speed is divided by `factor`, but for a share of it, which lies in [0, 1] and is linear
/// in that speed and in the pair's number.
struct Slowing {
  Fixed factor, magnitude, share, share_by_speed, share_by_pair;
};

std::optional<Slowing> slowing_of(const RotaryOptions& options, std::int64_t width,
                                  Location where) {
  const auto& [kind, factor, length, few, many, magnitude] = options.scaling;
  const bool is_linear = kind == RotaryScaling::Kind::linear;
  const bool valid = factor > 0 && std::isfinite(factor + magnitude + many) &&
                     (is_linear || (length > 0 && few > 0 && many > few && options.base > 1));
  if (!valid) {
    fail_at(where,
            "rotary_embedding: scaling needs a positive factor and, unless it is linear, a trained "
            "length, 0 < few_turns < many_turns and a base above 1");
  }
  if (factor == 1 && magnitude == 1) return {};
  const auto with_share = [&](double share, double by_speed, double by_pair) {
    return Slowing{Fixed(options.scaling.factor), Fixed(options.scaling.magnitude), Fixed(share),
                   Fixed(by_speed), Fixed(by_pair)};
  };
  if (is_linear) return with_share(0, 0, 0);
  const double most_turns = static_cast<double>(length) / (2 * std::numbers::pi);
  if (kind == RotaryScaling::Kind::llama3)
    return with_share(-few / (many - few), most_turns / (many - few), 0);
  const auto size = static_cast<double>(width);
  const auto pair_with = [&](double turns) {
    return size * std::log(most_turns / turns) / (2 * std::log(options.base));
  };
  const double first = std::max(std::floor(pair_with(many)), 0.0);
  const double span = std::min(std::ceil(pair_with(few)), size - 1) - first;
  const double slope = span == 0 ? 1 : 1 / span;
  return with_share(1 + first * slope, 0, -slope);
}

/// `offset` is the first position, and pair i turns by exp(i * decay) for each position. Both are
/// f64, since in f32 the angles of late positions would have few digits left.
Expr rotated(const Operand& x, const Operand& offset, const Operand& decay, bool interleaved,
             const std::optional<Slowing>& slowing) {
  const Type& type = type_of(x);
  const std::int64_t pairs = type.shape[-1] / 2;
  const Expr places = positions(x, type.shape[-2], DType::f64) + offset;
  const Expr numbers = positions(x, pairs, DType::f64);
  Expr speeds = exp(numbers * decay);
  if (slowing) {
    const Expr share = clamp(
        slowing->share + slowing->share_by_speed * speeds + slowing->share_by_pair * numbers, 0, 1);
    speeds = speeds * (share + (1 - share) / slowing->factor);
  }
  Expr angles = unsqueeze(places, 1) * speeds;
  Expr rows = x;
  if (interleaved) {
    angles = unsqueeze(angles, -1);
    rows = reshape(x, joined(leading_axes(type.shape, 1), {pairs, 2}));
  }
  const auto rounded = [&](const Expr& wave) {
    return cast(slowing ? wave * slowing->magnitude : wave, compute_type(type.dtype));
  };
  const Expr cosine = rounded(cos(angles)), sine = rounded(sin(angles));
  const std::int64_t half = interleaved ? 1 : pairs;
  const std::vector<Expr> halves = split(rows, {half, half}, -1);
  const Expr a = widened(halves[0]), b = widened(halves[1]);
  const Expr first = cast(a * cosine - b * sine, type.dtype);
  return reshape(concatenate({first, cast(b * cosine + a * sine, type.dtype)}, -1), type.shape);
}

}  // namespace

Expr rotary_embedding(Operand x, const RotaryOptions& options) {
  constexpr const char* name = "rotary_embedding";
  const Type& type = type_of(x, name);
  if (type.shape.rank() < 2 || type.shape[-1] % 2 != 0 || !is_floating(type.dtype)) {
    fail_at(x.where, "rotary_embedding: needs floating [..., positions, even width], not {} {}",
            type.dtype, type.shape);
  }
  if (!std::isfinite(options.base) || options.base <= 0) {
    fail_at(x.where, "rotary_embedding: the base must be positive, not {}", options.base);
  }
  const std::optional<Slowing> slowing = slowing_of(options, type.shape[-1], x.where);
  const auto number = [&](double value) { return number_beside(x, DType::f64, value, name); };
  const Expr offset = number(static_cast<double>(options.offset));
  const Expr decay = number(-2 * std::log(options.base) / static_cast<double>(type.shape[-1]));
  return composite(name, rotated, x, offset, decay, options.interleaved, slowing);
}

}  // namespace ebb
