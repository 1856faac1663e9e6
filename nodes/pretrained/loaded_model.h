// What a Pretrained refers to.
#pragma once

#include <filesystem>

#include "nodes/pretrained/families/network.h"

namespace ebb::pretrained {

struct LoadedModel {
  /// The links of all parameters, as the model names them.
  std::vector<TensorLink> all_links() const;
  bool is_in_head(const Parameter& parameter) const {
    return !parameter.name().starts_with(network.body.prefix());
  }

  Network network;
  std::filesystem::path folder;
  Json config;  ///< as it is to be saved
  DType dtype;
  std::optional<Device> device;
  std::vector<std::string> labels, new_parameters = {};
  std::set<int> end_tokens = {};
  /// The parameters that an adapter's folder has replaced, and that the next must hold too.
  mutable std::set<std::string> replaced = {};
};

}  // namespace ebb::pretrained
