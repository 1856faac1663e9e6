// Listing the arrays of a model or a checkpoint, and streaming them to a file.
#include "framework/checkpoints/saving.h"

#include <algorithm>
#include <cstring>

#include "framework/model/model_state.h"
#include "framework/replicas/replica_state.h"

namespace ebb::detail {

std::vector<ParameterState*> with_buffers(const Scope& scope) {
  state_of(scope).settle_buffers();
  std::vector<ParameterState*> all = state_of(scope).members(scope.prefix());
  std::ranges::sort(all, {}, [](auto* one) { return std::pair(one->is_buffer(), one->index); });
  return all;
}

void Saving::add(TensorEntry entry, Fill fill) {
  entries_.push_back(std::move(entry));
  fills_.push_back(std::move(fill));
}

void Saving::add_sharded(TensorEntry entry, Fill fill) {
  add(std::move(entry),
      [this, index = sharded_.size()](std::size_t offset, std::span<std::byte> chunk) {
        exchange({index, offset, chunk.size()});
        sharded_[index](offset, chunk);
      });
  sharded_.push_back(std::move(fill));
}

void Saving::add_on_device(TensorEntry entry, const Device& device, const std::byte* elements) {
  add(std::move(entry), [device, elements](std::size_t offset, std::span<std::byte> chunk) {
    state_of(device).backend().download(chunk.data(), elements + offset, chunk.size());
  });
}

void Saving::add_like(std::string name, const ParameterState& parameter,
                      const std::byte* elements) {
  add_on_device({std::move(name), parameter.dtype, parameter.shape}, parameter.device(), elements);
}

void Saving::add_copy(TensorEntry entry, const void* elements) {
  const auto* first = static_cast<const std::byte*>(elements);
  std::vector<std::byte> copy(first, first + entry.bytes());
  add(std::move(entry), [copy = std::move(copy)](std::size_t offset, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), copy.data() + offset, chunk.size());
  });
}

void Saving::add_values(const std::string& prefix, const Scope& scope) {
  require_parameters(scope, "save");
  for (const ParameterState* parameter : with_buffers(scope))
    add_like(prefix + parameter->name_within(scope), *parameter, parameter->values());
}

void Saving::write_alone(const std::string& path, FileContent content) const {
  std::map<std::string, std::string> metadata{{"format", "ebb"},
                                              {"version", std::to_string(file_format_version)}};
  if (content == FileContent::checkpoint) metadata["content"] = "checkpoint";
  write_safetensors(path, entries_, metadata,
                    [&](std::size_t entry, std::size_t offset, std::span<std::byte> chunk) {
                      fills_[entry](offset, chunk);
                    });
}

Saving::Request Saving::exchange(const Request& own) const {
  std::vector<Request> all;
  replica_->announce({Announcement::Kind::checkpoint, sharded_.size()});
  replica_->gather<Request>({&own, 1}, all);
  return all[0];
}

void Saving::write(const std::string& path, FileContent content) {
  if (!replica_) return write_alone(path, content);
  std::string failure;
  if (replica_->rank() == 0) {
    try {
      write_alone(path, content);
    } catch (const std::exception& error) {
      // This disconnects the replicas only if the failure came in the middle of an exchange.
      replica_->interrupt(error.what());
      failure = error.what();
    }
  }
  std::vector<std::byte> unused;
  for (Request asked = exchange({}); asked.bytes > 0; asked = exchange({})) {
    unused.resize(asked.bytes);
    sharded_[asked.sharded](asked.offset, unused);
  }
  failure = replica_->gather_texts(failure)[0];
  replica_->end_exchange();
  if (!failure.empty()) throw Error(failure);
}

}  // namespace ebb::detail
