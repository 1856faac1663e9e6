// Matching a file's arrays with their places, and filling those only once all is known to be well.
#include "framework/checkpoints/loading.h"

#include <algorithm>
#include <charconv>

#include "devices/base/convert.h"
#include "framework/checkpoints/saving.h"
#include "framework/files/parallel_read.h"
#include "framework/model/model_state.h"

namespace ebb::detail {
namespace {

/// Elements that are copied at a time: few enough to stay in a core's cache.
constexpr std::size_t piece_elements = 1 << 17;

std::string metadata_of(const SafetensorsSet& file, const char* key) {
  const auto found = file.metadata().find(key);
  return found == file.metadata().end() ? "" : found->second;
}

void check_format_version(const SafetensorsSet& file) {
  const std::string text = metadata_of(file, "version");
  if (text.empty() || text == std::to_string(file_format_version)) return;
  int version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  file.file().reject("it has format version {}, but this Ebb reads version {}; {}", text,
                     file_format_version,
                     version > file_format_version ? "use a newer Ebb" : "it may be damaged");
}

/// A file's bool may be any byte, which a C++ bool must not be.
DType readable_as(DType stored) { return stored == DType::boolean ? DType::u8 : stored; }

}  // namespace

Loading::Loading(SafetensorsSet& file, FileContent wanted, const LoadOptions& options,
                 const Context& context, const ReplicaState* replica)
    : file_(file),
      options_(options),
      replica_(replica),
      threads_(state_of(context.device("cpu")).backend().threads()),
      target_(wanted == FileContent::model ? "model" : "checkpoint"),
      claimed_(file.size()) {
  const bool is_ours = metadata_of(file, "format") == "ebb";
  if (is_ours) check_format_version(file);
  const bool is_checkpoint = is_ours && metadata_of(file, "content") == "checkpoint";
  if (is_checkpoint && metadata_of(file, "checksum").empty()) {
    file.file().reject("it is a checkpoint without a checksum, so it is damaged");
  }
  if (wanted == FileContent::checkpoint && !is_checkpoint && !options.allow_missing) {
    file.file().reject("it is not a checkpoint; if it holds a model, load it into the model alone");
  }
  list_names(wanted, is_checkpoint);
  std::vector<bool> is_listed(file.size());
  for (const auto& [name, index] : names_) is_listed[index] = true;
  file.hold(is_listed, threads_);
}

void Loading::list_names(FileContent wanted, bool is_checkpoint) {
  for (std::size_t i = 0; i < file_.size(); ++i) {
    std::string name = entry(i).name;
    const bool is_extra = is_checkpoint && name.starts_with(checkpoint_prefix);
    if (!is_extra || wanted == FileContent::model) {
      if (!name.starts_with(options_.prefix)) continue;
      if (is_extra && !options_.prefix.starts_with(checkpoint_prefix)) continue;
      name.erase(0, options_.prefix.size());
    }
    if (options_.rename && (name = options_.rename(name)).empty()) continue;
    const auto [place, is_new] = names_.emplace(name, i);
    if (!is_new) {
      refuse(name, fmt::format("is what both {} and {} are renamed to", entry(place->second).name,
                               entry(i).name));
    }
  }
  if (names_.empty() && !options_.prefix.empty()) {
    file_.file().reject("none of its names starts with \"{}\"", options_.prefix);
  }
}

std::vector<std::string> Loading::names_under(const std::string& prefix) const {
  std::vector<std::string> names;
  for (auto next = names_.lower_bound(prefix);
       next != names_.end() && next->first.starts_with(prefix); ++next) {
    names.push_back(next->first);
  }
  return names;
}

std::optional<std::size_t> Loading::find(const std::string& name) {
  const auto found = names_.find(name);
  if (found != names_.end()) {
    claimed_[found->second] = true;
    const StoredTensor& stored = file_.stored(found->second);
    if (stored.type) return found->second;
    refuse(name, stored.problem);
    return {};
  }
  report_.missing.push_back(name);
  if (!options_.allow_missing) problems_ += "\n  missing: " + name;
  return {};
}

void Loading::note_misshaped(const std::string& name, const Shape& stored,
                             const std::string& wanted) {
  report_.misshaped.push_back(name);
  if (options_.allow_misshaped) return;
  problems_ += fmt::format("\n  mis-shaped: {} is {} in the file and {} in the {}", name, stored,
                           wanted, target_);
}

bool Loading::check_type(const std::string& name, DType stored, DType wanted) {
  if (is_floating(stored) == is_floating(wanted)) return true;
  problems_ +=
      fmt::format("\n  not {}: {} is {}", is_floating(wanted) ? "floating" : "whole", name, stored);
  return false;
}

std::optional<std::size_t> Loading::find(const std::string& name, const Shape& shape, DType dtype) {
  const std::optional<std::size_t> index = find(name);
  if (!index) return {};
  if (entry(*index).shape != shape) {
    note_misshaped(name, entry(*index).shape, to_string(shape));
    return {};
  }
  return check_type(name, entry(*index).dtype, dtype) ? index : std::nullopt;
}

std::optional<std::size_t> Loading::find_list(const std::string& name, DType dtype) {
  const std::optional<std::size_t> index = find(name);
  if (!index) return {};
  if (entry(*index).shape.rank() != 1) {
    note_misshaped(name, entry(*index).shape, "a list");
    return {};
  }
  return check_type(name, entry(*index).dtype, dtype) ? index : std::nullopt;
}

std::optional<double> Loading::number(const std::string& name) {
  const std::optional<std::size_t> index = find(name, {}, DType::f64);
  if (!index) return {};
  double value = 0;
  read(*index, DType::f64, &value);
  return value;
}

std::optional<std::int64_t> Loading::count(const std::string& name) {
  const std::optional<std::size_t> index = find(name, {}, DType::i64);
  if (!index) return {};
  std::int64_t value = 0;
  read(*index, DType::i64, &value);
  if (value >= 0 && value <= std::int64_t{1} << 62) return value;
  refuse(name, fmt::format("is {}, which is no count", value));
  return {};
}

void Loading::read(std::size_t index, DType dtype, void* to) const {
  const TensorEntry& stored = entry(index);
  if (stored.bytes() == 0) return;
  if (readable_as(stored.dtype) == dtype) {
    return file_.read(index, 0, {static_cast<std::byte*>(to), stored.bytes()});
  }
  std::vector<std::byte> bytes(stored.bytes());
  file_.read(index, 0, bytes);
  convert(bytes.data(), readable_as(stored.dtype), to, dtype, stored.shape.size());
  if (is_floating(dtype)) return;
  std::vector<std::byte> back(bytes.size());
  convert(to, dtype, back.data(), readable_as(stored.dtype), stored.shape.size());

  if (back != bytes)
    file_.file().reject("{} holds a number that does not fit in {}", stored.name, dtype);
}

void Loading::refuse(const std::string& name, const std::string& reason) {
  problems_ += fmt::format("\n  unusable: {} {}", name, reason);
}

void Loading::copy(std::size_t index, const Device& device, DType dtype, std::byte* to,
                   std::size_t first, std::size_t count) {
  if (!is_floating(dtype) && (entry(index).dtype != dtype || file_.stored(index).type->widen)) {
    // A number that does not fit must come to light before anything changes.
    std::vector<std::byte> trial(entry(index).shape.size() * size_of(dtype));
    read(index, dtype, trial.data());
  }
  for (std::size_t done = 0; done < count; done += piece_elements) {
    pieces_.push_back({index, device, dtype, to + done * size_of(dtype), first + done,
                       std::min(piece_elements, count - done)});
  }
}

void Loading::take_values(const std::string& prefix, const Scope& scope) {
  require_parameters(scope, "load");
  models_.push_back(&state_of(scope));
  match_imported(prefix, scope);
  for (const Parameter& handle : with_buffers(scope)) {
    ParameterState& parameter = state_of(handle);
    const std::string name = prefix + parameter.name.substr(scope.prefix().size());
    // An imported scalar that was not trained was a constant, which is not saved.
    if (!has(name) && parameter.shape.rank() == 0 && is_imported(parameter)) continue;
    const std::optional<std::size_t> index = find(name, parameter.shape, parameter.dtype);
    if (!index) continue;
    then([&parameter] { parameter.model->replaced(parameter); });
    copy(*index, parameter.device(), parameter.dtype, parameter.values(), 0, parameter.count);
  }
}

void Loading::apply() const {
  std::uint64_t bytes = 0;
  for (const Piece& piece : pieces_) bytes += piece.count * size_of(piece.dtype);
  constexpr std::size_t half = piece_elements * sizeof(double);
  // With its buffers taken first, a lack of memory still changes nothing.
  ParallelRead threads(threads_, bytes, 2 * half);
  for (const std::function<void()>& change : changes_) change();
  threads.run(pieces_.size(), [&](std::size_t number, std::byte* buffer) {
    const auto& [index, device, dtype, to, first, count] = pieces_[number];
    const DType stored = readable_as(entry(index).dtype);
    Backend& backend = state_of(device).backend();
    std::byte* on_host = backend.is_host() ? to : buffer;
    std::byte* as_stored = stored == dtype ? on_host : buffer + half;
    file_.read(index, first * size_of(stored), {as_stored, count * size_of(stored)});
    if (stored != dtype) convert(as_stored, stored, on_host, dtype, count);
    if (on_host != to) backend.upload(to, on_host, count * size_of(dtype));
  });
}

LoadReport Loading::finish() {
  for (const auto& [name, index] : names_) {
    if (claimed_[index]) continue;
    report_.unexpected.push_back(name);
    if (!options_.allow_unexpected) problems_ += "\n  unexpected: " + name;
  }
  if (!problems_.empty())
    fail("load: {} does not fit the {}:{}", file_.file().path(), target_, problems_);
  file_.check_held();
  for (ModelState* model : models_) model->begin_update();
  apply();
  file_.release();
  return std::move(report_);
}

}  // namespace ebb::detail
