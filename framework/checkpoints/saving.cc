// Listing a model's tensors, and writing a file alone or among replicas.
#include "framework/checkpoints/saving.h"

#include "framework/formats/strided.h"

namespace ebb::detail {
namespace {

/// With the rows first.
std::vector<std::byte> linked_bytes(const TensorEntry& entry, std::span<const LinkedRows> parts) {
  std::vector<std::byte> bytes(entry.bytes());
  for (const LinkedRows& part : parts) {
    const ParameterState& parameter = *part.parameter;
    const std::size_t width = part.row_size(), first = part.first_in_parameter * width;
    std::byte* to = bytes.data() + part.first_in_tensor * width * size_of(entry.dtype);
    if (!parameter.quantized) {
      parameter.read(first, part.rows * width, to, entry.dtype);
      continue;
    }
    const Tensor decoded = dequantized(parameter);
    read_elements(parameter.device(),
                  state_of(decoded).block.data() + first * size_of(decoded.dtype()),
                  decoded.dtype(), to, entry.dtype, part.rows * width);
  }
  return bytes;
}

}  // namespace

void Saving::add_linked(TensorEntry entry, std::vector<LinkedRows> parts) {
  Fill fill = [entry, parts = std::move(parts), bytes = std::vector<std::byte>()](
                  std::size_t offset, std::span<std::byte> chunk) mutable {
    if (offset == 0) bytes = linked_bytes(entry, parts);
    if (parts[0].transposed) {
      gather_strided(bytes.data(), entry, {1, entry.shape[0]}, offset, chunk);
    } else {
      std::memcpy(chunk.data(), &bytes[offset], chunk.size());
    }
    if (offset + chunk.size() == bytes.size()) bytes = std::vector<std::byte>();
  };
  add(std::move(entry), std::move(fill));
}

void Saving::add_values(const std::string& prefix, const Scope& scope, const SaveOptions& options) {
  require_parameters(scope, "save");
  std::map<std::string, std::vector<LinkedRows>> linked;
  for (const LinkedRows& part : resolve_links(options.links, scope, with_buffers(scope))) {
    const ParameterState* parameter = part.parameter;
    parameter->require_whole();
    if (part.is_given) {
      linked[part.tensor].push_back(part);
      continue;
    }
    const DType to =
        parameter->is_buffer() ? parameter->dtype : options.dtype.value_or(parameter->dtype);
    add({prefix + part.tensor, to, parameter->shape},
        [parameter, to](std::size_t offset, std::span<std::byte> chunk) {
          parameter->read(offset / size_of(to), chunk.size() / size_of(to), chunk.data(), to);
        });
  }
  for (const auto& [name, parts] : linked) {
    const ParameterState& first = *parts[0].parameter;
    const bool is_rounded = options.dtype && (!first.is_buffer() || first.quantized);
    add_linked({prefix + name, is_rounded ? *options.dtype : first.shown_dtype(),
                parts[0].shape_in_file()},
               parts);
  }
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

void Saving::write_alone(const std::string& path, FileContent content) const {
  Metadata metadata{{"format", "ebb"}, {"version", std::to_string(file_format_version)}};
  if (content == FileContent::checkpoint) metadata["content"] = "checkpoint";
  if (as_pytorch_) metadata = {{"format", "pt"}};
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

}  // namespace ebb::detail
