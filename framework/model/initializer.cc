// Drawing a parameter's first values, on the host so that all devices start alike.
#include <Eigen/QR>
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "devices/base/convert.h"
#include "devices/base/fail.h"
#include "devices/base/philox.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace {

using Rule = detail::InitializerRule;

Initializer by_rule(const Rule& rule) { return detail::PrivateAccess::make<Initializer>(rule); }

/// Turns a rule that depends on the shape into a plain uniform or normal one.
Rule resolve(const Rule& rule, const Shape& shape) {
  if (rule.kind == Rule::Kind::orthogonal) return {Rule::Kind::normal, 0, 1};
  if (rule.fan == Rule::Fan::none) return rule;
  const auto size = static_cast<double>(shape.size());
  const double in = shape.rank() < 2 ? size : size / static_cast<double>(shape[0]);
  const double out = shape.rank() < 2 ? size : size / static_cast<double>(shape[1]);
  const double fan = rule.fan == Rule::Fan::in    ? in
                     : rule.fan == Rule::Fan::out ? out
                                                  : (in + out) / 2;
  return {rule.kind, rule.first / std::sqrt(fan), rule.second / std::sqrt(fan)};
}

/// The value that has the share `share` of the truncated distribution below it.
double truncated_quantile(const Rule& rule, double share) {
  // The mass is counted from the nearer tail, where it keeps its digits.
  const double side = rule.low > rule.first ? 1 : -1;
  const auto tail = [&](double x) {
    return std::erfc(side * (x - rule.first) / (rule.second * std::numbers::sqrt2));
  };
  double low = std::max(rule.low, rule.first - 40 * rule.second);
  double high = std::min(rule.high, rule.first + 40 * rule.second);
  const double target = tail(low) + share * (tail(high) - tail(low));
  // Newton's method, with bisection wherever it would leave the bracket.
  double x = std::clamp(rule.first, rule.low, rule.high);
  for (int round = 0; round < 64 && low < high; ++round) {
    const double excess = side * (target - tail(x)), z = (x - rule.first) / rule.second;
    (excess > 0 ? high : low) = x;
    const double step =
        excess * rule.second * std::sqrt(std::numbers::pi / 2) * std::exp(z * z / 2);
    if (std::abs(step) < 1e-9 * rule.second) break;
    x = x - step > low && x - step < high ? x - step : (low + high) / 2;
  }
  return x;
}

void write_identity(const Shape& shape, std::size_t first, std::span<double> values) {
  std::ranges::fill(values, 0);
  std::int64_t window = 1, middle = 0;
  for (int axis = 2; axis < shape.rank(); ++axis) {
    window *= shape[axis];
    middle = middle * shape[axis] + shape[axis] / 2;
  }
  for (std::int64_t i = 0; i < std::min(shape[0], shape[1]); ++i) {
    const auto at = static_cast<std::size_t>((i * shape[1] + i) * window + middle);
    if (at >= first && at - first < values.size()) values[at - first] = 1;
  }
}

/// With the signs that make R's diagonal positive, the Q of normal draws is uniform among
/// orthogonal matrices.
void orthonormalize(Eigen::Index rows, double gain, std::span<double> values) try {
  const Eigen::Index columns = std::ssize(values) / rows;
  const auto [count, length] = std::minmax(rows, columns);
  const Eigen::HouseholderQR<Eigen::MatrixXd> qr(
      Eigen::MatrixXd::Map(values.data(), length, count));
  Eigen::MatrixXd q = qr.householderQ() * Eigen::MatrixXd::Identity(length, count);
  q *= (gain * qr.matrixQR().diagonal().cwiseSign()).asDiagonal();
  if (rows > columns) q.transposeInPlace();
  std::copy_n(q.data(), q.size(), values.begin());
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("init::orthogonal");
}

double checked_gain(const char* name, double gain) {
  if (!std::isfinite(gain)) detail::fail("init::{}: needs a finite gain, not {}", name, gain);
  return gain;
}

/// With mean 0 and deviation gain / sqrt(fan).
Initializer by_fan(const char* name, Rule::Kind kind, double gain, Rule::Fan fan) {
  const double bound = checked_gain(name, gain) * std::numbers::sqrt3;
  return by_rule(kind == Rule::Kind::uniform ? Rule{kind, -bound, bound, fan}
                                             : Rule{kind, 0, gain, fan});
}

Initializer kaiming(const char* name, Rule::Kind kind, const init::KaimingOptions& options) {
  return by_fan(name, kind, std::sqrt(2 / (1 + options.slope * options.slope)),
                options.fan_out ? Rule::Fan::out : Rule::Fan::in);
}

std::array<double, 4> draw_four(const Rule& rule, const std::uint32_t* words) {
  std::array<double, 4> values{};
  for (std::size_t i = 0; i < 4; ++i) values[i] = (words[i] + 0.5) * 0x1p-32;
  if (rule.kind == Rule::Kind::uniform) {
    for (double& value : values) value = rule.first + (rule.second - rule.first) * value;
    return values;
  }
  if (rule.kind == Rule::Kind::truncated_normal) {
    for (double& value : values) value = truncated_quantile(rule, value);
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

/// Fills `values` with a parameter's elements from `first` on, which is a multiple of 4.
void draw_values(const Rule& rule, const Shape& shape, const detail::RandomStream& stream,
                 std::size_t first, std::span<double> values) {
  if (rule.kind == Rule::Kind::identity) return write_identity(shape, first, values);
  if (rule.kind == Rule::Kind::constant) return std::fill(values.begin(), values.end(), rule.first);
  const Rule plain = resolve(rule, shape);
  for (std::size_t i = 0; i < values.size(); i += 4) {
    const auto four = draw_four(plain, detail::philox(stream, (first + i) / 4).words);
    std::copy_n(four.begin(), std::min<std::size_t>(4, values.size() - i), &values[i]);
  }
  if (rule.kind == Rule::Kind::orthogonal) orthonormalize(shape[0], rule.first, values);
}

void draw(const detail::ParameterState& parameter, const Rule& rule,
          const detail::RandomStream& stream) {
  const Shape& shape = parameter.shown_shape();
  const auto count = static_cast<std::size_t>(shape.size());
  // Random numbers come in fours, so a chunk must start at a multiple of that.
  std::size_t most =
      parameter.quantized ? 4 * detail::rows_coded_together(shape[1]) * shape[1] : 1 << 15;
  // The elements of an orthogonal matrix depend on each other, so they are drawn all at once.
  if (rule.kind == Rule::Kind::orthogonal) most = count;
  const detail::Share own =
      parameter.sharded ? parameter.own_memory() : detail::Share{{}, 0, count};
  std::vector<double> chunk;
  for (std::size_t first = own.first / most * most; first < own.first + own.count;
       first += chunk.size()) {
    chunk.resize(std::min(most, count - first));
    draw_values(rule, shape, stream, first, chunk);
    for (std::size_t i = 0; rule.zero_row >= 0 && i < chunk.size(); ++i) {
      if (first + i - rule.zero_row * shape[1] < static_cast<std::size_t>(shape[1])) chunk[i] = 0;
    }
    if (parameter.quantized) {  // As if they had been drawn before.
      for (double& value : chunk) value = detail::rounded_to(parameter.model->dtype(), value);
    }
    write_weights(parameter, first, chunk);
  }
}

}  // namespace

void detail::initialize(ParameterState& parameter, const Initializer& initializer, bool may_wait) {
  const Rule& rule = state_of(initializer);
  // The first device's generator serves all, so that where a parameter lies does not change it.
  DeviceState& generator = state_of(parameter.model->context().device());
  RandomStream stream =
      rule.kind == Rule::Kind::constant ? RandomStream{} : generator.next_random_stream();
  if (parameter.count == 0) return;
  if (parameter.sharded) {
    const auto numbers = std::bit_cast<std::uint64_t>(rule.first + std::numbers::pi * rule.second);
    stream = parameter.sharded->begin_change(
        numbers + 8 * parameter.index + static_cast<unsigned>(rule.kind), stream);
  }
  const bool is_orthogonal = rule.kind == Rule::Kind::orthogonal;
  if ((is_orthogonal || rule.kind == Rule::Kind::identity) && parameter.shape.rank() < 2)
    fail("init::eye and init::orthogonal need at least two axes, not {}", parameter.shape);
  constexpr std::size_t least_waiting = 1 << 14;
  const bool is_worth_it =
      (!is_orthogonal && parameter.count >= least_waiting) || !parameter.bucket->values.data();
  if (may_wait && is_worth_it && is_floating(parameter.shown_dtype())) {
    parameter.pending = std::make_unique<PendingDraw>(rule, stream);
    return;
  }
  draw(parameter, rule, stream);
  parameter.pending.reset();
}

void detail::draw_pending(const ParameterState& parameter) {
  PendingDraw& pending = *parameter.pending;
  const std::lock_guard lock(parameter.model->drawing);
  if (!pending.is_done) draw(parameter, pending.rule, pending.stream);
  pending.is_done.store(true, std::memory_order_release);
}

namespace init {

Initializer constant(double value) { return by_rule({Rule::Kind::constant, value, 0}); }

Initializer uniform(double low, double high) {
  if (!std::isfinite(high - low) || low > high) {
    detail::fail("init::uniform: needs finite bounds with low <= high, not {} and {}", low, high);
  }
  return by_rule({Rule::Kind::uniform, low, high});
}

Initializer normal(double mean, double deviation) {
  if (!std::isfinite(mean + deviation) || deviation < 0) {
    detail::fail("init::normal: needs a finite mean and a finite deviation >= 0, not {} and {}",
                 mean, deviation);
  }
  return by_rule({Rule::Kind::normal, mean, deviation});
}

Initializer glorot(double gain) {
  return by_fan("glorot", Rule::Kind::uniform, gain, Rule::Fan::mean);
}

Initializer xavier_uniform(double gain) {
  return by_fan("xavier_uniform", Rule::Kind::uniform, gain, Rule::Fan::mean);
}

Initializer xavier_normal(double gain) {
  return by_fan("xavier_normal", Rule::Kind::normal, gain, Rule::Fan::mean);
}

Initializer kaiming_uniform(const KaimingOptions& options) {
  return kaiming("kaiming_uniform", Rule::Kind::uniform, options);
}

Initializer kaiming_normal(const KaimingOptions& options) {
  return kaiming("kaiming_normal", Rule::Kind::normal, options);
}

Initializer trunc_normal(double mean, double deviation, double low, double high) {
  const bool valid = std::isfinite(mean + deviation) && deviation > 0 && low <= high;
  if (!valid) {
    detail::fail("init::trunc_normal: needs a finite mean, a finite deviation > 0 and low <= high");
  }
  return by_rule({Rule::Kind::truncated_normal, mean, deviation, Rule::Fan::none, low, high});
}

Initializer eye() { return by_rule({Rule::Kind::identity, 0, 0}); }

Initializer orthogonal(double gain) {
  return by_rule({Rule::Kind::orthogonal, checked_gain("orthogonal", gain), 0});
}

}  // namespace init
}  // namespace ebb
