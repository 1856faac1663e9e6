// The tensors of one safetensors file, or of all the shards that an index names, as one list.
#pragma once

#include <deque>
#include <set>

#include "devices/base/text.h"
#include "framework/files/file_beside.h"
#include "framework/formats/safetensors.h"

namespace ebb::detail {

/// Whether a file that begins with `start` is JSON, as model.safetensors.index.json is.
inline bool is_safetensors_index(std::string_view start) {
  // The length that opens a safetensors file may look like anything, but ends in zeros.
  return trim(start).starts_with('{') && start.find('\0') == std::string_view::npos;
}

/// A tensor, with the file that it is in.
struct FileTensor : StoredTensor {
  const SafetensorsReader* file;
  std::size_t index;  ///< among that file's entries

  void read(std::size_t offset, std::span<std::byte> bytes) const {
    file->read(index, offset, bytes);
  }
};

/// An index is JSON whose "weight_map" gives the file of each tensor, as Hugging Face writes it.
class SafetensorsSet {
 public:
  explicit SafetensorsSet(const std::string& path) {
    InputFile opened(path);
    if (!is_safetensors_index(opened.start(64))) {
      add_shard(std::move(opened));
      return;
    }
    index_.emplace(std::move(opened));
    shard_of_ =
        naming_file(path, [&] { return parse_safetensors_index(index_->start(max_header_bytes)); });
    std::set<std::string> shard_names, names;
    for (const auto& [tensor, shard] : shard_of_) shard_names.insert(shard);
    for (const std::string& name : shard_names) {
      try {
        add_shard(InputFile(file_beside(path, name).string()), name);
      } catch (const Error& error) {
        index_->reject("its shard '{}': {}", name, error.what());
      }
    }
    for (const FileTensor& tensor : tensors_) {
      if (!names.insert(tensor.name).second)
        index_->reject("two shards have '{}', and it does not say which counts", tensor.name);
    }
    for (const auto& [tensor, shard] : shard_of_) {
      if (!names.contains(tensor)) index_->reject("its shard '{}' lacks '{}'", shard, tensor);
    }
  }

  explicit SafetensorsSet(std::span<const std::byte> contents) { add_shard(InputFile(contents)); }

  /// The one that was named, for errors.
  const InputFile& file() const { return index_ ? *index_ : shards_[0].file(); }
  const std::vector<FileTensor>& tensors() const { return tensors_; }
  /// The first shard's.
  const Metadata& metadata() const { return shards_[0].metadata(); }

  // These do for all the files what SafetensorsReader's and InputFile's do for one.
  void verify() const {
    await_other_shards();
    for (const SafetensorsReader& shard : shards_) shard.verify();
  }

  void check_unchanged() const {
    for (const SafetensorsReader& shard : shards_) shard.file().check_unchanged();
    check_none_replaced();
  }

  void hold(const std::set<const FileTensor*>& wanted, int threads) {
    await_other_shards();
    std::map<const SafetensorsReader*, std::vector<std::size_t>> entries;
    for (const FileTensor* tensor : wanted) entries[tensor->file].push_back(tensor->index);
    for (SafetensorsReader& shard : shards_) shard.hold(entries[&shard], threads);
    check_none_replaced();
  }

  void check_held() const {
    for (const SafetensorsReader& shard : shards_) shard.check_held();
  }

  void release() {
    for (SafetensorsReader& shard : shards_) shard.release();
  }

 private:
  /// Leaves out the tensors for which the index names another file than `name`.
  void add_shard(InputFile file, const std::string& name = {}) {
    const SafetensorsReader& shard = shards_.emplace_back(std::move(file));
    for (std::size_t i = 0; i < shard.entries().size(); ++i) {
      const auto listed = shard_of_.find(shard.entries()[i].name);
      if (listed == shard_of_.end() || listed->second == name)
        tensors_.push_back({shard.entries()[i], &shard, i});
    }
  }

  /// An index is saved after its shards, so a newer shard may be the first of a save under way.
  void await_other_shards() const {
    for (const SafetensorsReader& shard : shards_) {
      if (index_ && shard.file().modified() > index_->modified()) shard.file().await_rest();
    }
  }

  /// A lone file may be replaced once it is open, but shards opened in turn may be of two saves.
  void check_none_replaced() const {
    if (!index_) return;
    index_->check_not_replaced();
    for (const SafetensorsReader& shard : shards_) shard.file().check_not_replaced();
  }

  std::optional<InputFile> index_;
  std::map<std::string, std::string> shard_of_;  ///< each tensor's file, by the index
  std::deque<SafetensorsReader> shards_;
  std::vector<FileTensor> tensors_;
};

}  // namespace ebb::detail
