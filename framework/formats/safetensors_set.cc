// An index is JSON whose "weight_map" gives the file of each tensor, as Hugging Face writes it.
#include "framework/formats/safetensors_set.h"

#include <set>

#include "framework/files/file_beside.h"

namespace ebb::detail {

bool is_safetensors_index(std::string_view start) {
  // The length that opens a safetensors file may look like anything, but ends in zeros.
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && start[first] == '{' &&
         start.find('\0') == std::string_view::npos;
}

SafetensorsSet::SafetensorsSet(const std::string& path) {
  InputFile opened(path);
  if (is_safetensors_index(opened.start(64))) {
    index_.emplace(std::move(opened));
    open_shards();
  } else {
    shards_.emplace_back(std::move(opened));
    list_last_shard();
  }
}

SafetensorsSet::SafetensorsSet(std::span<const std::byte> contents) {
  shards_.emplace_back(InputFile(contents));
  list_last_shard();
}

void SafetensorsSet::list_last_shard(const std::string& name,
                                     const std::map<std::string, std::string>& shard_of) {
  const std::vector<TensorEntry>& entries = shards_.back().entries();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto listed = shard_of.find(entries[i].name);
    if (listed == shard_of.end() || listed->second == name)
      places_.push_back({shards_.size() - 1, i});
  }
}

void SafetensorsSet::open_shards() {
  const std::map<std::string, std::string> shard_of = naming_file(
      index_->path(), [&] { return parse_safetensors_index(index_->start(max_header_bytes)); });
  std::set<std::string> shard_names, names;
  for (const auto& [tensor, shard] : shard_of) shard_names.insert(shard);
  for (const std::string& name : shard_names) {
    try {
      shards_.emplace_back(file_beside(index_->path(), name).string());
    } catch (const Error& error) {
      index_->reject("its shard '{}': {}", name, error.what());
    }
    list_last_shard(name, shard_of);
  }
  for (std::size_t i = 0; i < size(); ++i) {
    if (!names.insert(entry(i).name).second)
      index_->reject("two shards have '{}', and it does not say which counts", entry(i).name);
  }
  for (const auto& [tensor, shard] : shard_of) {
    if (!names.contains(tensor)) index_->reject("its shard '{}' lacks '{}'", shard, tensor);
  }
}

const TensorEntry& SafetensorsSet::entry(std::size_t index) const {
  return shards_[places_[index].shard].entries()[places_[index].entry];
}

const StoredTensor& SafetensorsSet::stored(std::size_t index) const {
  return shards_[places_[index].shard].stored(places_[index].entry);
}

/// An index is saved after its shards, so a newer shard may be the first of a save under way.
void SafetensorsSet::await_other_shards() const {
  for (const SafetensorsReader& shard : shards_) {
    if (index_ && shard.file().modified() > index_->modified()) shard.file().await_rest();
  }
}

/// One file stays whole when another takes its name, but shards opened in turn may be of two saves.
void SafetensorsSet::check_none_replaced() const {
  if (!index_) return;
  index_->check_not_replaced();
  for (const SafetensorsReader& shard : shards_) shard.file().check_not_replaced();
}

void SafetensorsSet::verify() const {
  await_other_shards();
  for (const SafetensorsReader& shard : shards_) shard.verify();
}

void SafetensorsSet::check_unchanged() const {
  for (const SafetensorsReader& shard : shards_) shard.file().check_unchanged();
  check_none_replaced();
}

void SafetensorsSet::hold(const std::vector<bool>& wanted, int threads) {
  await_other_shards();
  std::vector<std::vector<std::size_t>> entries(shards_.size());
  for (std::size_t i = 0; i < size(); ++i) {
    if (wanted[i]) entries[places_[i].shard].push_back(places_[i].entry);
  }
  for (std::size_t i = 0; i < shards_.size(); ++i) shards_[i].hold(entries[i], threads);
  check_none_replaced();
}

void SafetensorsSet::check_held() const {
  for (const SafetensorsReader& shard : shards_) shard.check_held();
}

void SafetensorsSet::release() {
  for (SafetensorsReader& shard : shards_) shard.release();
}

void SafetensorsSet::read(std::size_t index, std::size_t offset, std::span<std::byte> bytes) const {
  shards_[places_[index].shard].read(places_[index].entry, offset, bytes);
}

}  // namespace ebb::detail
