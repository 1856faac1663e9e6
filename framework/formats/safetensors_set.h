// The tensors of one safetensors file, or of all the shards that an index names, as one list.
#pragma once

#include <deque>

#include "framework/formats/safetensors.h"

namespace ebb::detail {

/// Whether a file that begins with `start` is JSON, as model.safetensors.index.json is.
bool is_safetensors_index(std::string_view start);

/// Its functions are SafetensorsReader's, for all the files.
class SafetensorsSet {
 public:
  explicit SafetensorsSet(const std::string& path);
  explicit SafetensorsSet(std::span<const std::byte> contents);

  /// The one that was named, for errors.
  const InputFile& file() const { return index_ ? *index_ : shards_[0].file(); }
  std::size_t size() const { return places_.size(); }
  const TensorEntry& entry(std::size_t index) const;
  const StoredTensor& stored(std::size_t index) const;
  /// The first shard's.
  const std::map<std::string, std::string>& metadata() const { return shards_[0].metadata(); }

  void verify() const;
  void check_unchanged() const;
  void hold(const std::vector<bool>& wanted, int threads);
  void check_held() const;
  void release();
  void read(std::size_t index, std::size_t offset, std::span<std::byte> bytes) const;

 private:
  struct Place {
    std::size_t shard, entry;
  };

  /// Leaves out the tensors for which `shard_of` names another file.
  void list_last_shard(const std::string& name = {},
                       const std::map<std::string, std::string>& shard_of = {});
  void open_shards();
  void await_other_shards() const;
  void check_none_replaced() const;

  std::optional<InputFile> index_;
  std::deque<SafetensorsReader> shards_;
  std::vector<Place> places_;
};

}  // namespace ebb::detail
