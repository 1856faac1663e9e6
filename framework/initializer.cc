// Drawing a parameter's first values, on the host so that all devices start alike.
#include "framework/initializer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "devices/fail.h"

namespace ebb {
namespace {

using Rule = Initializer::Rule;

/// Turns the rules that depend on a shape into plain ones.
Rule resolve(const Rule& rule, const Shape& shape) {
  const auto size = static_cast<double>(shape.size());
  const double fan_in = shape.rank() < 2 ? size : size / static_cast<double>(shape[0]);
  const double fan_out = shape.rank() < 2 ? size : size / static_cast<double>(shape[1]);
  if (rule.kind == Rule::Kind::he) return {Rule::Kind::normal, 0, std::sqrt(2 / fan_in)};
  if (rule.kind != Rule::Kind::glorot) return rule;
  const double bound = rule.first * std::sqrt(6 / (fan_in + fan_out));
  return {Rule::Kind::uniform, -bound, bound};
}

std::array<double, 4> draw_four(const Rule& rule, const std::array<std::uint32_t, 4>& words) {
  std::array<double, 4> values{};
  for (std::size_t i = 0; i < 4; ++i) values[i] = (words[i] + 0.5) * 0x1p-32;
  if (rule.kind == Rule::Kind::uniform) {
    for (double& value : values) value = rule.first + (rule.second - rule.first) * value;
    return values;
  }
  for (std::size_t i = 0; i < 4; i += 2) {  // Box and Muller's transform.
    const double radius = rule.second * std::sqrt(-2 * std::log(values[i]));
    const double angle = 2 * std::numbers::pi * values[i + 1];
    values[i] = rule.first + radius * std::cos(angle);
    values[i + 1] = rule.first + radius * std::sin(angle);
  }
  return values;
}

}  // namespace

void detail::draw(const Initializer& initializer, const Shape& shape, const RandomStream& stream,
                  std::size_t first, std::span<double> values) {
  const Rule rule = resolve(initializer.rule(), shape);
  if (rule.kind == Rule::Kind::constant) return std::fill(values.begin(), values.end(), rule.first);
  for (std::size_t i = 0; i < values.size(); i += 4) {
    const auto four = draw_four(rule, philox(stream, (first + i) / 4));
    std::copy_n(four.begin(), std::min<std::size_t>(4, values.size() - i), &values[i]);
  }
}

namespace init {

Initializer constant(double value) { return Initializer({Rule::Kind::constant, value, 0}); }

Initializer uniform(double low, double high) {
  if (!std::isfinite(high - low) || low > high) {
    detail::fail("init::uniform: needs finite bounds with low <= high, not {} and {}", low, high);
  }
  return Initializer({Rule::Kind::uniform, low, high});
}

Initializer normal(double mean, double deviation) {
  if (!std::isfinite(mean + deviation) || deviation < 0) {
    detail::fail("init::normal: needs a finite mean and a finite deviation >= 0, not {} and {}",
                 mean, deviation);
  }
  return Initializer({Rule::Kind::normal, mean, deviation});
}

Initializer glorot(double gain) {
  if (!std::isfinite(gain)) detail::fail("init::glorot: needs a finite gain, not {}", gain);
  return Initializer({Rule::Kind::glorot, gain, 0});
}

Initializer he() { return Initializer({Rule::Kind::he, 0, 0}); }

}  // namespace init
}  // namespace ebb
