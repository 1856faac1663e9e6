// The numbers of an optimizer's step, worked out in f64 on the host.
#include "devices/primitives/update_rule.h"

#include <cmath>
#include <limits>

namespace ebb::detail {

const char* rule_name(Update::Rule rule) {
  constexpr std::array names{"SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSProp", "track"};
  return names.at(static_cast<std::size_t>(rule));
}

template <class T>
UpdateConstants<T> update_constants(const Update& update) {
  const bool decoupled = update.rule == Update::Rule::adamw;
  return {.factor = T(update.gradient_factor),
          .limit = T(update.gradient_limit),
          .decay = T(decoupled ? 0 : update.weight_decay),
          .shrink = T(decoupled ? 1 - update.learning_rate * update.weight_decay : 1),
          .beta1 = T(update.beta1),
          .beta2 = T(update.beta2),
          .rest1 = T(1 - update.beta1),
          .rest2 = T(1 - update.beta2),
          .epsilon = T(update.epsilon),
          .initial_sum = T(update.initial_sum),
          .resolution = std::numeric_limits<T>::epsilon(),
          .variant = update.variant};
}

template <class T>
UpdateRates<T> update_rates(const Update& update, std::int64_t step) {
  const auto steps = static_cast<double>(step);
  if (update.rule != Update::Rule::adam && update.rule != Update::Rule::adamw) {
    return {T(update.learning_rate / (1 + (steps - 1) * update.rate_decay)), 1};
  }
  return {T(update.learning_rate / (1 - std::pow(update.beta1, steps))),
          T(1 / std::sqrt(1 - std::pow(update.beta2, steps)))};
}

template UpdateConstants<float> update_constants(const Update&);
template UpdateConstants<double> update_constants(const Update&);
template UpdateRates<float> update_rates(const Update&, std::int64_t);
template UpdateRates<double> update_rates(const Update&, std::int64_t);

}  // namespace ebb::detail
