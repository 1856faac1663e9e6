// Listing the arrays of a model or a checkpoint, and streaming them to a file.
#pragma once

#include <algorithm>
#include <cstring>

#include "framework/formats/safetensors.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"
#include "framework/replicas/replica_state.h"

namespace ebb::detail {

/// Of models' files and checkpoints alike. docs/checkpoints.md describes the format.
inline constexpr int file_format_version = 1;

/// In a checkpoint, what starts every name but those of the first model's parameters and buffers.
inline constexpr std::string_view checkpoint_prefix = "checkpoint/";

enum class FileContent : bool { model, checkpoint };

/// The scope's parameters and then its buffers, after any pending updates of those.
inline std::vector<ParameterState*> with_buffers(const Scope& scope) {
  state_of(scope).settle_buffers();
  std::vector<ParameterState*> all = state_of(scope).members(scope.prefix());
  std::ranges::sort(all, {}, [](auto* one) { return std::pair(one->is_buffer(), one->index); });
  return all;
}

class Saving {
 public:
  /// Puts an array's bytes from `offset` on in all of `chunk`.
  using Fill = std::function<void(std::size_t offset, std::span<std::byte> chunk)>;

  /// With a replica, all of them make the same calls, and the first one writes.
  explicit Saving(ReplicaState* replica) : replica_(replica) {}
  ReplicaState* replica() const { return replica_; }

  void add(TensorEntry entry, Fill fill) {
    entries_.push_back(std::move(entry));
    fills_.push_back(std::move(fill));
  }

  /// For a `fill` that all replicas must call together.
  void add_sharded(TensorEntry entry, Fill fill) {
    add(std::move(entry),
        [this, index = sharded_.size()](std::size_t offset, std::span<std::byte> chunk) {
          exchange({index, offset, chunk.size()});
          sharded_[index](offset, chunk);
        });
    sharded_.push_back(std::move(fill));
  }

  /// The elements must stay where they are until write().
  void add_on_device(TensorEntry entry, const Device& device, const std::byte* elements) {
    add(std::move(entry), [device, elements](std::size_t offset, std::span<std::byte> chunk) {
      state_of(device).backend().download(chunk.data(), elements + offset, chunk.size());
    });
  }

  /// The same for an array with the device, type and shape of `parameter`.
  void add_like(std::string name, const ParameterState& parameter, const std::byte* elements) {
    add_on_device({std::move(name), parameter.dtype, parameter.shape}, parameter.device(),
                  elements);
  }

  /// Keeps a copy of the elements.
  void add_copy(TensorEntry entry, const void* elements) {
    const auto* first = static_cast<const std::byte*>(elements);
    std::vector<std::byte> copy(first, first + entry.bytes());
    add(std::move(entry), [copy = std::move(copy)](std::size_t offset, std::span<std::byte> chunk) {
      std::memcpy(chunk.data(), copy.data() + offset, chunk.size());
    });
  }

  template <Element T>
  void add_number(std::string name, T number) {
    add_copy({std::move(name), dtype_of<T>(), {}}, &number);
  }

  /// The parameters, in `dtype` if that is given, and the buffers, under `prefix` and their names
  /// within the scope.
  void add_values(const std::string& prefix, const Scope& scope, std::optional<DType> dtype = {}) {
    require_parameters(scope, "save");
    for (const ParameterState* parameter : with_buffers(scope)) {
      std::string name = prefix + parameter->name_within(scope);
      if (!dtype || parameter->is_buffer()) {
        add_like(std::move(name), *parameter, parameter->values());
        continue;
      }
      add({std::move(name), *dtype, parameter->shape},
          [parameter, to = *dtype](std::size_t offset, std::span<std::byte> chunk) {
            read_elements(parameter->device(),
                          parameter->values() + offset / size_of(to) * size_of(parameter->dtype),
                          parameter->dtype, chunk.data(), to, chunk.size() / size_of(to));
          });
    }
  }

  /// If the first replica fails to write, all throw, and can go on training.
  void write(const std::string& path, FileContent content) {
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

 private:
  /// The chunk of an entry in `sharded_` that the first replica asks the others to help fill.
  struct Request {
    std::size_t sharded = 0, offset = 0;
    std::size_t bytes = 0;  ///< 0 when it has finished
  };

  void write_alone(const std::string& path, FileContent content) const {
    Metadata metadata{{"format", "ebb"}, {"version", std::to_string(file_format_version)}};
    if (content == FileContent::checkpoint) metadata["content"] = "checkpoint";
    write_safetensors(path, entries_, metadata,
                      [&](std::size_t entry, std::size_t offset, std::span<std::byte> chunk) {
                        fills_[entry](offset, chunk);
                      });
  }

  Request exchange(const Request& own) const {
    std::vector<Request> all;
    replica_->announce({Announcement::Kind::checkpoint, sharded_.size()});
    replica_->gather<Request>({&own, 1}, all);
    return all[0];
  }

  ReplicaState* replica_;
  std::vector<TensorEntry> entries_;
  std::vector<Fill> fills_, sharded_;
};

}  // namespace ebb::detail
