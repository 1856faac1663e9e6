// Loading DyNet's LSTM, which has one bias where ours has two, and its gates in another order.
#include <ebb/dynet.h>

#include <algorithm>

#include "devices/base/fail.h"
#include "framework/model/model_state.h"

namespace ebb {
namespace {

/// From input, forget, output, candidate to input, forget, candidate, output.
std::vector<double> reordered_gates(const Tensor& tensor) {
  std::vector<double> values = tensor.to_vector<double>();
  const std::ptrdiff_t gate = std::ssize(values) / 4;
  std::rotate(values.begin() + 2 * gate, values.begin() + 3 * gate, values.end());
  return values;
}

}  // namespace

void load_dynet_lstm(const Scope& scope, const TensorMap& tensors, std::string builder,
                     const DynetLSTMOptions& options) {
  if (!builder.ends_with('/')) builder += '/';
  const auto own_name = [&](const char* stem, std::size_t layer) {
    return fmt::format("{}_l{}{}", stem, layer, options.reverse ? "_reverse" : "");
  };
  const auto has = [&](const std::string& name) {
    return detail::state_of(scope).find(scope.prefix() + name);
  };
  std::size_t layers = 0, records = 0;
  while (has(own_name("weight_ih", layers))) ++layers;
  while (tensors.contains(fmt::format("{}_{}", builder, records))) ++records;
  if (layers == 0 || !has(own_name("bias_ih", 0))) {
    detail::fail(
        "load_dynet_lstm: needs the scope of an LSTM with biases, but there is no \"{}{}\"",
        scope.prefix(), own_name("bias_ih", 0));
  }
  if (records != 3 * layers) {
    detail::fail(
        "load_dynet_lstm: a VanillaLSTMBuilder with {} layers has {} parameters, but \"{}\" "
        "has {}; `ebb inspect` lists a file's names",
        layers, 3 * layers, builder, records);
  }

  std::vector<std::pair<Parameter, std::vector<double>>> changes;
  for (std::size_t record = 0; record < records; ++record) {
    static constexpr std::array stems{"weight_ih", "weight_hh", "bias_ih"};
    const Parameter parameter = scope.parameter(own_name(stems[record % 3], record / 3));
    const std::string name = fmt::format("{}_{}", builder, record);
    const Tensor& tensor = tensors.at(name);
    const bool has_four_gates = record % 3 != 1 || parameter.shape()[0] == 4 * parameter.shape()[1];
    if (tensor.shape() != parameter.shape() || !has_four_gates) {
      detail::fail("load_dynet_lstm: \"{}\" is {} and \"{}\" is {}, so they are not like LSTMs",
                   name, tensor.shape(), parameter.name(), parameter.shape());
    }
    std::vector<double>& values = changes.emplace_back(parameter, reordered_gates(tensor)).second;
    if (record % 3 != 2) continue;
    const std::size_t size = values.size();
    for (std::size_t i = size / 4; i < size / 2; ++i) values[i] += options.forget_bias;
    changes.emplace_back(scope.parameter(own_name("bias_hh", record / 3)),
                         std::vector<double>(size));
  }
  for (const auto& [parameter, values] : changes) parameter.set(values);
}

}  // namespace ebb
