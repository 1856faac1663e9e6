// The optimizers' formulas, written once for a CPU's vectors and a GPU's scalars.
#pragma once

#include "devices/base/host_device.h"
#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// "SGD", "Adam" and so on.
const char* rule_name(Update::Rule rule);

/// An Update's numbers in the type of its elements.
template <class T>
struct UpdateConstants {
  T factor, limit;
  T decay, shrink;  ///< weight decay through the gradient, and AdamW's
  T beta1, beta2;
  T rest1, rest2;  ///< 1 - beta
  T epsilon, initial_sum;
  T resolution;  ///< the gap between 1 and the next T
  bool variant;
};

/// The numbers that depend on a range's step.
template <class T>
struct UpdateRates {
  T rate, root_correction;
};

/// Both are defined for float and double.
template <class T>
UpdateConstants<T> update_constants(const Update& update);
template <class T>
UpdateRates<T> update_rates(const Update& update, std::int64_t step);

/// A value and its history, as in Update::Range. What a range does not store is zero.
template <class V>
struct Weight {
  V value, first, second, third;
};

/// Updates the history, and returns how far the value is to move at a rate of 1.
template <class Math, class T, class V>
EBB_HOST_DEVICE V update_direction(Update::Rule rule, const UpdateConstants<T>& c,
                                   T root_correction, V g, Weight<V>& w) {
  if (rule == Update::Rule::sgd) {
    w.first = c.beta1 * w.first + g;
    return c.variant ? g + c.beta1 * w.first : w.first;
  }
  if (rule == Update::Rule::adagrad) {
    w.second += g * g;
    return g / (Math::root(w.second + c.initial_sum) + c.epsilon);
  }
  V square = w.second = c.beta2 * w.second + c.rest2 * g * g;
  if (rule == Update::Rule::adadelta) {
    const V change = Math::root(w.first + c.epsilon) / Math::root(square + c.epsilon) * g;
    w.first = c.beta2 * w.first + c.rest2 * change * change;
    return change;
  }
  if (rule == Update::Rule::rmsprop) {
    if (c.variant) {
      w.third = c.beta2 * w.third + c.rest2 * g;
      // Under a steady gradient these cancel, and leave rounding errors of either sign.
      const V variance = square - w.third * w.third, least = square * c.resolution;
      square = variance > least ? variance : least;
    }
    return w.first = c.beta1 * w.first + g / (Math::root(square) + c.epsilon);
  }
  w.first = c.beta1 * w.first + c.rest1 * g;
  if (c.variant) square = w.third = w.third > square ? w.third : square;
  return w.first / (Math::root(square) * root_correction + c.epsilon);
}

/// Math::root is the square root of a V.
template <class Math, class T, class V>
EBB_HOST_DEVICE void apply_rule(Update::Rule rule, const UpdateConstants<T>& c,
                                const UpdateRates<T>& rates, V gradient, Weight<V>& weight) {
  if (rule == Update::Rule::track) {
    weight.first = weight.value;
    const V moved = weight.value + rates.rate * (gradient - weight.value);
    weight.value = gradient * 0 == 0 ? moved : weight.value;
    return;
  }
  gradient *= c.factor;
  if (c.limit != 0) {
    const V limit = V{} + c.limit;
    gradient = gradient > limit ? limit : gradient;
    gradient = gradient < -limit ? -limit : gradient;
  }
  if (c.decay != 0) gradient += c.decay * weight.value;
  const V direction = update_direction<Math>(rule, c, rates.root_correction, gradient, weight);
  weight.value = c.shrink * weight.value - rates.rate * direction;
}

}  // namespace ebb::detail
