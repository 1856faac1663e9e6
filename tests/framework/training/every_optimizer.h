// One optimizer of each rule and variant, with the settings of make_torch_trajectories.py.
#pragma once

#include <ebb/optimizer.h>

#include <functional>

namespace ebb::test {

struct OptimizerCase {
  std::string name;
  std::function<Optimizer(const Scope&)> make;
};

inline std::vector<OptimizerCase> every_optimizer() {
  using S = const Scope&;
  return {{"SGD",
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
          {"RMSProp with options", [](S s) {
             return RMSProp(s, {0.01, 0.9, 0.01, 0.1, 0.5, true});
           }}};
}

}  // namespace ebb::test
