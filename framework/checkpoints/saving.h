// Listing the arrays of a model or a checkpoint, and streaming them to a file.
#pragma once

#include <algorithm>
#include <cstring>

#include "framework/formats/safetensors.h"
#include "framework/model/links.h"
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
  explicit Saving(ReplicaState* replica, bool as_pytorch = false)
      : replica_(replica), as_pytorch_(as_pytorch) {}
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

  /// The same, where each replica holds a share of it.
  void add_share(std::string name, const ParameterState& parameter, const Share& own) {
    add_sharded({std::move(name), parameter.dtype, parameter.shape},
                std::bind_front(&ReplicaState::read_shares, replica_, own, parameter.dtype));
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

  /// The parameters and the buffers, under `prefix` and their names within the scope, or as their
  /// links say.
  void add_values(const std::string& prefix, const Scope& scope, const SaveOptions& options = {});

  /// If the first replica fails to write, all throw, and can go on training.
  void write(const std::string& path, FileContent content);

 private:
  /// The chunk of an entry in `sharded_` that the first replica asks the others to help fill.
  struct Request {
    std::size_t sharded = 0, offset = 0;
    std::size_t bytes = 0;  ///< 0 when it has finished
  };

  /// A tensor with rows of these parameters, which is put together when it is written.
  void add_linked(TensorEntry entry, std::vector<LinkedRows> parts);
  void write_alone(const std::string& path, FileContent content) const;
  Request exchange(const Request& own) const;

  ReplicaState* replica_;
  bool as_pytorch_;
  std::vector<TensorEntry> entries_;
  std::vector<Fill> fills_, sharded_;
};

}  // namespace ebb::detail
