// The tensors of one safetensors file, or of all the shards that an index names, as one list.
#pragma once

#include <deque>
#include <set>

#include "framework/formats/safetensors.h"

namespace ebb::detail {

/// Whether a file that begins with `start` is JSON, as model.safetensors.index.json is.
bool is_safetensors_index(std::string_view start);

/// A tensor, with the file that it is in.
struct FileTensor : StoredTensor {
  const SafetensorsReader* file;
  std::size_t index;  ///< among that file's entries

  void read(std::size_t offset, std::span<std::byte> bytes) const {
    file->read(index, offset, bytes);
  }
};

class SafetensorsSet {
 public:
  explicit SafetensorsSet(const std::string& path);
  explicit SafetensorsSet(std::span<const std::byte> contents) { add_shard(InputFile(contents)); }

  /// The one that was named, for errors.
  const InputFile& file() const { return index_ ? *index_ : shards_[0].file(); }
  const std::vector<FileTensor>& tensors() const { return tensors_; }
  /// The first shard's.
  const Metadata& metadata() const { return shards_[0].metadata(); }

  // These do for all the files what SafetensorsReader's and InputFile's do for one.
  void verify() const;
  void check_unchanged() const;
  void hold(const std::set<const FileTensor*>& wanted, int threads);
  void check_held() const {
    for (const SafetensorsReader& shard : shards_) shard.check_held();
  }
  void release() {
    for (SafetensorsReader& shard : shards_) shard.release();
  }

 private:
  /// Leaves out the tensors for which the index names another file than `name`.
  void add_shard(InputFile file, const std::string& name = {});
  void await_other_shards() const;
  void check_none_replaced() const;

  std::optional<InputFile> index_;
  std::map<std::string, std::string> shard_of_;  ///< each tensor's file, by the index
  std::deque<SafetensorsReader> shards_;
  std::vector<FileTensor> tensors_;
};

}  // namespace ebb::detail
