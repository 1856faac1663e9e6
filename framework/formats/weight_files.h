// The tensors of one file of weights, or of all the shards that an index names, as one list.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "devices/base/text.h"
#include "framework/files/file_beside.h"
#include "framework/formats/strided.h"
#include "framework/formats/weight_file.h"

namespace ebb::detail {

/// Whether a file that begins with `start` is JSON, as model.safetensors.index.json is.
inline bool is_safetensors_index(std::string_view start) {
  // The length that opens a safetensors file may look like anything, but ends in zeros.
  return trim(start).starts_with('{') && start.find('\0') == std::string_view::npos;
}

/// A tensor, with the file that it is in.
struct FileTensor : StoredTensor {
  const WeightFile* file;
  std::size_t index;  ///< among that file's entries
};

/// An index is JSON whose "weight_map" gives the file of each tensor, as Hugging Face writes it.
class WeightFiles {
 public:
  explicit WeightFiles(const std::string& path, PytorchLister lister = list_pytorch_file)
      : lister_(lister) {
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

  explicit WeightFiles(std::span<const std::byte> contents,
                       PytorchLister lister = list_pytorch_file)
      : lister_(lister) {
    add_shard(InputFile(contents));
  }

  /// The one that was named, for errors.
  const InputFile& file() const { return index_ ? *index_ : shards_[0].file(); }
  const std::vector<FileTensor>& tensors() const { return tensors_; }
  bool is_pytorch() const { return shards_[0].is_pytorch(); }
  /// The first shard's.
  const Metadata& metadata() const { return shards_[0].metadata(); }

  /// After this, reading that tensor allocates nothing.
  void make_room_for(const FileTensor& tensor) const {
    if (tensor.strides) span_.reserve(tensor.span_bytes());
  }

  /// Fills `bytes` from byte `offset` of the tensor in row-major order. Threads may call it at
  /// once.
  void read(const FileTensor& tensor, std::size_t offset, std::span<std::byte> bytes) const {
    if (!tensor.strides) return tensor.file->read(tensor.index, offset, bytes);
    const std::lock_guard lock(span_turn_);
    if (spanned_ != &tensor) {
      spanned_ = nullptr;
      span_.resize(tensor.span_bytes());
      tensor.file->read(tensor.index, 0, span_);
      spanned_ = &tensor;
    }
    gather_strided(span_.data(), tensor, *tensor.strides, offset, bytes);
  }

  // These do for all the files what WeightFile's and InputFile's do for one.
  void verify() const {
    await_other_shards();
    for (const WeightFile& shard : shards_) shard.verify();
  }

  void check_unchanged() const {
    for (const WeightFile& shard : shards_) shard.file().check_unchanged();
    check_none_replaced();
  }

  void hold(const std::set<const FileTensor*>& wanted, int threads) {
    await_other_shards();
    std::map<const WeightFile*, std::vector<std::size_t>> entries;
    for (const FileTensor* tensor : wanted) entries[tensor->file].push_back(tensor->index);
    for (WeightFile& shard : shards_) shard.hold(entries[&shard], threads);
    check_none_replaced();
  }

  void check_held() const {
    for (const WeightFile& shard : shards_) shard.check_held();
  }

  void release() {
    for (WeightFile& shard : shards_) shard.release();
  }

 private:
  /// Leaves out the tensors for which the index names another file than `name`.
  void add_shard(InputFile file, const std::string& name = {}) {
    const WeightFile& shard = shards_.emplace_back(std::move(file), lister_);
    for (std::size_t i = 0; i < shard.entries().size(); ++i) {
      const auto listed = shard_of_.find(shard.entries()[i].name);
      if (listed == shard_of_.end() || listed->second == name)
        tensors_.push_back({shard.entries()[i], &shard, i});
    }
  }

  /// An index is saved after its shards, so a newer shard may be the first of a save under way.
  void await_other_shards() const {
    for (const WeightFile& shard : shards_) {
      if (index_ && shard.file().modified() > index_->modified()) shard.file().await_rest();
    }
  }

  /// A lone file may be replaced once it is open, but shards opened in turn may be of two saves.
  void check_none_replaced() const {
    if (!index_) return;
    index_->check_not_replaced();
    for (const WeightFile& shard : shards_) shard.file().check_not_replaced();
  }

  std::optional<InputFile> index_;
  std::map<std::string, std::string> shard_of_;  ///< each tensor's file, by the index
  PytorchLister lister_;
  std::deque<WeightFile> shards_;
  std::vector<FileTensor> tensors_;
  // The elements of the latest tensor with strides, which would take a system call each.
  mutable std::mutex span_turn_;
  mutable std::vector<std::byte> span_;
  mutable const FileTensor* spanned_ = nullptr;
};

}  // namespace ebb::detail
