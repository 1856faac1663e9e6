// Rules for a parameter's first values.
#pragma once

#include <cstdint>

namespace ebb {
namespace detail {

struct PrivateAccess;

struct InitializerRule {
  enum class Kind : std::uint8_t {
    constant,
    uniform,
    normal,
    truncated_normal,
    identity,
    orthogonal
  };
  /// What a uniform or normal rule's numbers are divided by the root of.
  enum class Fan : std::uint8_t { none, in, out, mean };
  Kind kind;
  double first, second;
  Fan fan = Fan::none;
  double low = 0, high = 0;
  std::int64_t zero_row = -1;  ///< if any, a row of a matrix that is all 0
};

}  // namespace detail

/// Made by the functions in ebb::init. One seed gives the same values on every device.
class Initializer {
 private:
  friend struct detail::PrivateAccess;
  explicit Initializer(const detail::InitializerRule& rule) : rule_(rule) {}
  const detail::InitializerRule& state() const { return rule_; }

  detail::InitializerRule rule_;
};

/// Fans are PyTorch's: a weight is [outputs, inputs, window...]. Both fans of a vector are its
/// size.
namespace init {

Initializer constant(double value);
Initializer uniform(double low, double high);
Initializer normal(double mean = 0, double deviation = 1);
/// Uniform within gain * sqrt(6 / (fan_in + fan_out)) of 0.
Initializer glorot(double gain = 1);

struct KaimingOptions {
  double slope = 0;  ///< of the leaky relu that follows: the gain is sqrt(2 / (1 + slope^2))
  bool fan_out = false;
};

// These follow the functions of the same names in torch.nn.init.
Initializer xavier_uniform(double gain = 1);
Initializer xavier_normal(double gain = 1);
Initializer kaiming_uniform(const KaimingOptions& options = {});
Initializer kaiming_normal(const KaimingOptions& options = {});
/// A normal distribution without its values outside [low, high].
Initializer trunc_normal(double mean = 0, double deviation = 1, double low = -2, double high = 2);
/// For a matrix, ones on the diagonal. For filters, those that pass their channels on unchanged.
Initializer eye();
/// As [outputs, all else], it has orthonormal rows or columns, whichever are fewer, times `gain`.
Initializer orthogonal(double gain = 1);

}  // namespace init
}  // namespace ebb
