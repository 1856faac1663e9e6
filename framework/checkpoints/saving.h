// Listing the arrays of a model or a checkpoint, and streaming them to a file.
#pragma once

#include <ebb/model.h>

#include "framework/formats/safetensors.h"

namespace ebb::detail {

class ReplicaState;

/// Of models' files and checkpoints alike. docs/checkpoints.md describes the format.
inline constexpr int file_format_version = 1;

/// In a checkpoint, what starts every name but those of the first model's parameters and buffers.
inline constexpr std::string_view checkpoint_prefix = "checkpoint/";

enum class FileContent : bool { model, checkpoint };

class Saving {
 public:
  /// Puts an array's bytes from `offset` on in all of `chunk`.
  using Fill = std::function<void(std::size_t offset, std::span<std::byte> chunk)>;

  /// With a replica, all of them make the same calls, and the first one writes.
  explicit Saving(ReplicaState* replica = nullptr) : replica_(replica) {}
  ReplicaState* replica() const { return replica_; }

  void add(TensorEntry entry, Fill fill);
  /// For a `fill` that all replicas must call together.
  void add_sharded(TensorEntry entry, Fill fill);
  /// The elements must stay where they are until write().
  void add_on_device(TensorEntry entry, const Device& device, const std::byte* elements);
  /// The same for an array with the device, type and shape of `parameter`.
  void add_like(std::string name, const ParameterState& parameter, const std::byte* elements);
  /// Keeps a copy of the elements.
  void add_copy(TensorEntry entry, const void* elements);
  template <Element T>
  void add_number(std::string name, T number) {
    add_copy({std::move(name), dtype_of<T>(), {}}, &number);
  }
  /// The parameters and buffers, under `prefix` and their names within the scope.
  void add_values(const std::string& prefix, const Scope& scope);

  /// If the first replica fails to write, all throw, and can go on training.
  void write(const std::string& path, FileContent content);

 private:
  /// The chunk of an entry in `sharded_` that the first replica asks the others to help fill.
  struct Request {
    std::size_t sharded = 0, offset = 0;
    std::size_t bytes = 0;  ///< 0 when it has finished
  };

  void write_alone(const std::string& path, FileContent content) const;
  Request exchange(const Request& own) const;

  ReplicaState* replica_;
  std::vector<TensorEntry> entries_;
  std::vector<Fill> fills_, sharded_;
};

/// The scope's parameters and then its buffers, with the pending updates of those made.
std::vector<ParameterState*> with_buffers(const Scope& scope);

}  // namespace ebb::detail
