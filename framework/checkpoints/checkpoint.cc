// A checkpoint's list of parts, and the save and the load of a model with such parts or alone.
#include "framework/checkpoints/part.h"

namespace ebb {
namespace {

using detail::CheckpointPart;
using detail::FileContent;
using Parts = std::span<const CheckpointPart>;

/// Null unless one of the optimizers is sharded.
detail::ReplicaState* replica_of(Parts parts) {
  for (const CheckpointPart& part : parts) {
    if (detail::ReplicaState* replica = part.replica ? part.replica() : nullptr) return replica;
  }
  return nullptr;
}

void save_file(const std::string& path, FileContent content, const Scope& model, Parts parts,
               const SaveOptions& options = {}) try {
  for (const detail::ParameterState* parameter : detail::with_buffers(model)) {
    const std::string name = parameter->name_within(model);
    if (content == FileContent::model || !name.starts_with(detail::checkpoint_prefix)) continue;
    detail::fail("save: in a checkpoint no parameter's name may start with \"{}\", as \"{}\" does",
                 detail::checkpoint_prefix, name);
  }
  detail::Saving saving(replica_of(parts), options.as_pytorch);
  try {
    saving.add_values("", model, options);
    for (const CheckpointPart& part : parts) part.save(saving, part.name);
    saving.write(path, content);
  } catch (const std::exception& error) {
    if (saving.replica()) saving.replica()->interrupt(error.what());
    throw;
  }
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("save");
}

/// `source` is a path, or a file's contents.
LoadReport load_file(const auto& source, FileContent content, const Scope& model, Parts parts,
                     const LoadOptions& options,
                     detail::PytorchLister lister = detail::list_pytorch_file) try {
  detail::WeightFiles file(source, lister);
  detail::Loading loading(file, content, options, detail::state_of(model).context(),
                          replica_of(parts));
  do {
    loading.take_values("", model, options.links);
    for (const CheckpointPart& part : parts) part.load(loading, part.name);
  } while (loading.untie());
  return loading.finish();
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

void save(const std::string& path, const Scope& scope, const SaveOptions& options) {
  if (options.dtype && !is_floating(*options.dtype))
    detail::fail("save: parameters are saved in a floating type, not {}", *options.dtype);
  save_file(path, FileContent::model, scope, {}, options);
}

void save(const std::string& path, const Checkpoint& checkpoint) {
  const auto& [model, parts] = detail::state_of(checkpoint);
  save_file(path, FileContent::checkpoint, model, parts);
}

LoadReport load(const std::string& path, const Scope& scope, const LoadOptions& options) {
  return load_file(path, FileContent::model, scope, {}, options);
}

LoadReport load(std::span<const std::byte> contents, const Scope& scope,
                const LoadOptions& options) {
  return load_file(contents, FileContent::model, scope, {}, options);
}

LoadReport load_safetensors(const std::string& path, const Scope& scope,
                            const LoadOptions& options) {
  return load_file(path, FileContent::model, scope, {}, options, nullptr);
}

LoadReport load_safetensors(std::span<const std::byte> contents, const Scope& scope,
                            const LoadOptions& options) {
  return load_file(contents, FileContent::model, scope, {}, options, nullptr);
}

LoadReport load(const std::string& path, const Checkpoint& checkpoint, const LoadOptions& options) {
  const auto& [model, parts] = detail::state_of(checkpoint);
  return load_file(path, FileContent::checkpoint, model, parts, options);
}

LoadReport load(std::span<const std::byte> contents, const Checkpoint& checkpoint,
                const LoadOptions& options) {
  const auto& [model, parts] = detail::state_of(checkpoint);
  return load_file(contents, FileContent::checkpoint, model, parts, options);
}

}  // namespace ebb
