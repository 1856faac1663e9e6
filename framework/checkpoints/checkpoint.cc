// A checkpoint's list, and saving and loading all that is on it.
#include "framework/checkpoints/part.h"
#include "framework/replicas/model_agreement.h"

namespace ebb {
namespace {

using detail::CheckpointPart;
using detail::FileContent;

/// Null unless one of the optimizers is sharded.
detail::ReplicaState* replica_of(const Checkpoint& checkpoint) {
  for (const CheckpointPart& part : detail::state_of(checkpoint).parts) {
    if (detail::ReplicaState* replica = part.replica ? part.replica() : nullptr) return replica;
  }
  return nullptr;
}

/// `source` is a path, or a file's contents.
LoadReport load_checkpoint(const auto& source, const Checkpoint& checkpoint,
                           const LoadOptions& options) try {
  const auto& [model, parts] = detail::state_of(checkpoint);
  detail::SafetensorsSet file(source);
  detail::Loading loading(file, FileContent::checkpoint, options, detail::state_of(model).context(),
                          replica_of(checkpoint));
  do {
    loading.take_values("", model);
    for (const CheckpointPart& part : parts) part.load(loading, part.name);
  } while (loading.untie());
  // Every replica loads the same values. Were they taken for one replica's own, the next step
  // would copy its running statistics to the others instead of averaging them.
  std::vector<std::pair<std::shared_ptr<detail::ModelAgreement>, std::uint64_t>> agreements;
  if (const detail::ReplicaState* replica = replica_of(checkpoint)) {
    for (const auto& [sharded, agreement] : replica->models) {
      if (!agreement.expired()) agreements.emplace_back(agreement.lock(), sharded->version());
    }
  }
  LoadReport report = loading.finish();
  for (const auto& [agreement, version] : agreements) agreement->replaced_alike_since(version);
  return report;
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("load");
}

}  // namespace

Checkpoint::Checkpoint(const Scope& model) : model_(model) {
  add_part("random_state", detail::random_state_part(detail::state_of(model).context()));
  add_part("gradients", detail::gradients_part(model));
}

Checkpoint::Checkpoint(const Checkpoint&) = default;
Checkpoint& Checkpoint::operator=(const Checkpoint&) = default;
Checkpoint::~Checkpoint() = default;

void Checkpoint::add_part(const std::string& name, CheckpointPart part) {
  if (name.empty() || name.find('/') != std::string::npos) {
    detail::fail("Checkpoint: the name \"{}\" is empty or has a slash", name);
  }
  part.name = std::string(detail::checkpoint_prefix) + name;
  for (const CheckpointPart& other : parts_) {
    if (other.name == part.name) detail::fail("Checkpoint: the name \"{}\" is taken", name);
  }
  parts_.push_back(std::move(part));
}

void Checkpoint::add(const std::string& name, const Scope& model) {
  add_part(name, {[model](detail::Saving& saving, const std::string& own) {
                    saving.add_values(own + '/', model);
                  },
                  [model](detail::Loading& loading, const std::string& own) {
                    loading.take_values(own + '/', model);
                  }});
}

void save(const std::string& path, const Checkpoint& checkpoint) try {
  const auto& [model, parts] = detail::state_of(checkpoint);
  for (const detail::ParameterState* parameter : detail::with_buffers(model)) {
    const std::string name = parameter->name_within(model);
    if (!name.starts_with(detail::checkpoint_prefix)) continue;
    detail::fail("save: in a checkpoint no parameter's name may start with \"{}\", as \"{}\" does",
                 detail::checkpoint_prefix, name);
  }
  detail::Saving saving(replica_of(checkpoint));
  try {
    saving.add_values("", model);
    for (const CheckpointPart& part : parts) part.save(saving, part.name);
    saving.write(path, FileContent::checkpoint);
  } catch (const std::exception& error) {
    if (saving.replica()) saving.replica()->interrupt(error.what());
    throw;
  }
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("save");
}

LoadReport load(const std::string& path, const Checkpoint& checkpoint, const LoadOptions& options) {
  return load_checkpoint(path, checkpoint, options);
}

LoadReport load(std::span<const std::byte> contents, const Checkpoint& checkpoint,
                const LoadOptions& options) {
  return load_checkpoint(contents, checkpoint, options);
}

}  // namespace ebb
