// One optimizer of each rule and variant, with the settings of make_torch_trajectories.py.
#pragma once

#include <ebb/ebb.h>

#include <cmath>
#include <functional>

namespace ebb::test {

struct OptimizerCase {
  std::string name;
  std::function<Optimizer(const Scope&)> make;
};

/// The case "AMSGrad" as a user would write it, in either kind of rule.
template <class Rule>
Rule users_amsgrad() {
  return {.learning_rate = 0.05,
          .weight_decay = 0.1,
          .state = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
          .update = [](auto& p) {
            using std::pow;
            const auto g = p.gradient + p.weight_decay * p.value;
            p.state[0] = 0.8 * p.state[0] + 0.2 * g;
            p.state[1] = 0.7 * p.state[1] + 0.3 * g * g;
            p.state[2] = maximum(p.state[2], p.state[1]);
            p.value -= p.learning_rate / (1 - pow(0.8, p.step)) * p.state[0] /
                       (sqrt(p.state[2] / (1 - pow(0.7, p.step))) + 1e-8);
          }};
}

inline std::vector<OptimizerCase> lion_and_muon() {
  return {{"Lion",
           [](const Scope& s) {
             return Lion(s, {0.01, 0.6, 0.8, 0.3});
           }},
          {"Muon", [](const Scope& s) {
             return Muon(s, {.learning_rate = 0.02, .precision = DType::f64});
           }}};
}

inline std::vector<OptimizerCase> every_optimizer() {
  using S = const Scope&;
  return {
      {"SGD",
       [](S s) {
         return SGD(s, {0.02, 0, 0.1});
       }},
      {"Nesterov",
       [](S s) {
         return SGD(s, {0.02, 0.9, 0.1, true});
       }},
      {"Adam", [](S s) { return Adam(s, {0.05}); }},
      {"AMSGrad",
       [](S s) {
         return Adam(s, {0.05, 0.8, 0.7, 1e-8, 0.1, true});
       }},
      {"AdamW", [](S s) { return AdamW(s, {0.05}); }},
      {"AdamW with AMSGrad",
       [](S s) {
         return AdamW(s, {0.05, 0.8, 0.7, 1e-8, 0.01, true});
       }},
      {"Adagrad", [](S s) { return Adagrad(s); }},
      {"Adagrad with options",
       [](S s) {
         return Adagrad(s, {0.2, 0.1, 0.5, 0.01, 0.1});
       }},
      {"Adadelta", [](S s) { return Adadelta(s); }},
      {"Adadelta with options",
       [](S s) {
         return Adadelta(s, {0.5, 0.7, 0.01, 0.1});
       }},
      {"RMSProp", [](S s) { return RMSProp(s); }},
      {"RMSProp with options",
       [](S s) {
         return RMSProp(s, {0.01, 0.9, 0.01, 0.1, 0.5, true});
       }},
      {"AMSGrad", [](S s) { return elementwise_optimizer(s, users_amsgrad<ElementwiseRule>()); }},
      {"AMSGrad", [](S s) { return composed_optimizer(s, users_amsgrad<ComposedRule>()); }}};
}

}  // namespace ebb::test
