// Adapters in the folders of PEFT, which hold adapter_config.json and one file of weights.
#include <ebb/read_file.h>
#include <ebb/tensor_files.h>

#include <cmath>

#include "nodes/pretrained/files/folder.h"
#include "nodes/pretrained/loaded_model.h"

namespace ebb {

using namespace pretrained;

namespace {

constexpr std::string_view peft_prefix = "base_model.model.";

std::string without_last_word(const std::string& name) { return name.substr(0, name.rfind('.')); }

/// `prefix` comes before the names of the layers. The layers of `whole` are saved as they are.
void write_adapter(const std::string& folder, const Lora& lora, const std::string& prefix,
                   const std::vector<Parameter>& whole) {
  const LoraOptions& options = lora.options();
  Json config{{"peft_type", "LORA"},
              {"r", std::int64_t{options.rank}},
              {"lora_alpha", options.alpha},
              {"lora_dropout", options.dropout},
              {"fan_in_fan_out", std::ranges::any_of(options.links, &TensorLink::transposed)}};
  for (const std::string& layer : lora.layers()) config["target_modules"].push_back(prefix + layer);
  TensorMap tensors;
  for (const Parameter& each : lora.adapters().parameters())
    tensors[fmt::format("{}{}{}", peft_prefix, prefix, each.name())] = each.value();
  std::set<std::string> layers;
  for (const Parameter& each : whole) {
    tensors[fmt::format("{}{}", peft_prefix, each.name())] = each.value();
    layers.insert(without_last_word(each.name()));
  }
  if (!layers.empty()) config["modules_to_save"] = layers;
  const std::filesystem::path to = folder_to_write(folder);
  write_tensors(to / "adapter_model.safetensors", tensors);
  write_file(to / "adapter_config.json", config.dump(2) + '\n');
}

LoraOptions read_adapter_options(const Json& json) {
  Settings config(json);
  config.choice("peft_type", {"LORA"});
  // The names of the tensors say which layers have adapters, and which are saved whole.
  config.ignore(
      "target_modules exclude_modules layers_to_transform layers_pattern modules_to_save "
      "fan_in_fan_out task_type "
      "auto_mapping peft_version base_model_name_or_path revision inference_mode megatron_core "
      "qalora_group_size");
  config.require("bias", "none");
  // Other ways of starting change the weights under the adapters.
  if (const Json* start = config.find("init_lora_weights"); start && !start->is_boolean())
    config.choice("init_lora_weights", {"gaussian", "eva", "orthogonal"});
  const int rank = config.count("r");
  const double factor = config.flag("use_rslora", false) ? std::sqrt(rank) : 1;
  LoraOptions options{.rank = rank,
                      .alpha = config.number("lora_alpha") * factor,
                      .dropout = config.number("lora_dropout", 0)};
  for (const auto& [key, value] : json.items()) {
    if (value == false || value.empty()) config.find(key);  // a variant that is not used
  }
  config.finish();
  return options;
}

std::vector<TensorLink> module_links(const Network& network) {
  std::vector<TensorLink> links = network.links;
  for (TensorLink& link : links) {
    for (const auto& [stored, loaded] : network.module_names) {
      if (const std::size_t at = link.tensor.find(stored); at != std::string::npos)
        link.tensor.replace(at, stored.size(), loaded);
    }
  }
  return links;
}

/// PEFT would replace the embedding or the head alone, and Ebb both.
void require_untied(const char* action, const Network& network, const std::string& name) {
  for (const auto& [copy, shared] : network.tied) {
    if (name == copy || (name == shared.name() && name.starts_with(network.body.prefix()))) {
      fail(
          "{}: an adapter's folder cannot hold {}, since the embedding and the head are tied; "
          "merge the adapters and save the model",
          action, name);
    }
  }
}

/// `body` is the scope of `model` that has the adapters. `loaded` is null for a user's own.
Lora read_adapter(const std::string& folder, const Scope& model, const Scope& body,
                  const LoadedModel* loaded) {
  const std::filesystem::path found = find_folder(folder);
  LoraOptions options;
  read_json(find_file(found, {"adapter_config.json"}),
            [&](const Json& json) { options = read_adapter_options(json); });
  const std::string path = find_file(found, {"adapter_model.safetensors", "adapter_model.bin"});
  const std::string prefix = body.prefix().substr(model.prefix().size());
  const Context host({.device = "cpu", .threads = 1});
  std::vector<std::pair<Parameter, Tensor>> whole;
  for (const auto& [full, tensor] : read_tensors(path, host.device())) {
    const std::string name = full.starts_with(peft_prefix) ? full.substr(peft_prefix.size()) : full;
    if (name.ends_with(".lora_A.weight") && name.starts_with(prefix)) {
      options.targets.push_back(without_last_word(without_last_word(name)).substr(prefix.size()));
    } else if (!name.ends_with(".lora_B.weight")) {
      if (loaded) require_untied("load_adapter", loaded->network, name);
      const Shape& shape = whole.emplace_back(model.parameter(name), tensor).first.shape();
      if (shape != tensor.shape())
        fail("load_adapter: {} is {} in '{}' and {} in the model", name, tensor.shape(), path,
             shape);
    }
  }
  if (options.targets.empty()) fail("load_adapter: '{}' has no adapter for this model", path);
  if (loaded) {
    const Network& network = loaded->network;
    // Older versions of transformers named all modules as their files do.
    const bool is_as_stored =
        std::ranges::count(network.links, options.targets[0] + ".weight", &TensorLink::tensor) > 0;
    options.links = is_as_stored ? network.links : module_links(network);
  }

  std::vector<Parameter> trained = body.parameters();
  std::erase_if(trained, [](const Parameter& each) { return !each.trainable(); });
  Lora lora(body, options);
  try {
    const auto only_adapters = [](const std::string& name) {
      return name.find(".lora_") == std::string::npos ? "" : name;
    };
    load(path, lora.adapters(), {std::string(peft_prefix) + prefix, only_adapters});
  } catch (...) {
    lora.remove();
    for (const Parameter& each : trained) each.set_trainable(true);
    throw;
  }
  for (const auto& [parameter, tensor] : whole) {
    parameter.set(tensor.to_vector<double>());
    if (loaded) loaded->replaced.insert(parameter.name());
  }
  return lora;
}

/// Leaves trainable only what an adapter's folder holds besides the adapters.
void freeze_for_adapters(const LoadedModel& loaded) {
  if (detail::is_low_precision(loaded.dtype)) return;
  for (const Parameter& each : loaded.network.model.parameters()) {
    each.set_trainable((loaded.is_in_head(each) && loaded.network.head != Head::language_model) ||
                       (loaded.network.head != Head::none &&
                        std::ranges::count(loaded.new_parameters, each.name()) > 0));
  }
}

}  // namespace

void save_adapter(const std::string& folder, const Lora& lora) {
  write_adapter(folder, lora, "", {});
}

Lora load_adapter(const std::string& folder, const Scope& scope) {
  return read_adapter(folder, scope, scope, nullptr);
}

Lora Pretrained::adapt(LoraOptions options) const {
  if (detail::is_low_precision(state_->dtype) && state_->network.head != Head::none &&
      !new_parameters().empty())
    fail(
        "adapt: {} is new, and cannot be trained in 16 bits; load the model in f32, with `bits` if "
        "it must be small",
        new_parameters()[0]);
  options.links = module_links(state_->network);
  // By default, as in PEFT, the layers of the blocks and not a pooler.
  for (const TensorLink& link :
       options.targets.empty() ? std::span(options.links) : std::span<TensorLink>()) {
    if (body().parameter(link.parameter).shape().rank() == 2)
      options.targets.push_back(without_last_word(link.tensor));
  }
  Lora lora(body(), options);
  freeze_for_adapters(*state_);
  return lora;
}

void Pretrained::save_adapter(const std::string& folder, const Lora& lora) const {
  std::set<std::string> trained;
  for (const Parameter& each : model().parameters()) {
    if (!each.trainable()) continue;
    if (each.name().starts_with(body().scope(state_->network.block_list).prefix()))
      fail(
          "save_adapter: {} is not frozen, and an adapter's folder cannot hold it; merge the "
          "adapters and save the model",
          each.name());
    require_untied("save_adapter", state_->network, each.name());
    trained.insert(without_last_word(each.name()));
  }
  for (const std::string& name : state_->replaced) trained.insert(without_last_word(name));
  std::vector<Parameter> whole = model().parameters();
  std::ranges::copy(model().buffers(), std::back_inserter(whole));  // Quantized weights are such.
  std::erase_if(whole, [&](const Parameter& each) {
    return !trained.contains(without_last_word(each.name()));
  });
  write_adapter(folder, lora, body().prefix(), whole);
}

Lora Pretrained::load_adapter(const std::string& folder) const {
  Lora lora = read_adapter(folder, model(), body(), state_.get());
  freeze_for_adapters(*state_);
  return lora;
}

}  // namespace ebb
