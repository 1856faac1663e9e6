// Rules for a parameter's first values.
#pragma once

#include <cstdint>

namespace ebb {

/// Made by the functions in ebb::init. One seed gives the same values on every device.
class Initializer {
 public:
  /// For Ebb's own use.
  struct Rule {
    enum class Kind : std::uint8_t { constant, uniform, normal, glorot, he } kind;
    double first, second;
  };
  explicit Initializer(const Rule& rule) : rule_(rule) {}
  const Rule& rule() const { return rule_; }

 private:
  Rule rule_;
};

/// Fans are PyTorch's: a weight is [outputs, inputs, window...]. Both fans of a vector are its
/// size.
namespace init {

Initializer constant(double value);
Initializer uniform(double low, double high);
Initializer normal(double mean = 0, double deviation = 1);
/// Uniform within gain * sqrt(6 / (fan_in + fan_out)) of 0.
Initializer glorot(double gain = 1);
/// Normal with deviation sqrt(2 / fan_in).
Initializer he();

}  // namespace init
}  // namespace ebb
