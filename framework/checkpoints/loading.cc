// Matching a file's tensors with their destinations, and filling those only once all of them fit.
#include "framework/checkpoints/loading.h"

#include <algorithm>
#include <utility>

#include "devices/base/convert.h"
#include "framework/files/fields.h"
#include "framework/files/parallel_read.h"
#include "framework/model/model_state.h"

namespace ebb::detail {
namespace {

/// Elements that are copied at a time: few enough to stay in a core's cache.
constexpr std::size_t piece_elements = 1 << 17;

void check_format_version(const WeightFiles& file) {
  const std::string text = value_of(file.metadata(), "version");
  if (text.empty() || text == std::to_string(file_format_version)) return;
  const bool is_newer = parse_count(text.substr(0, text.find('.'))) > file_format_version;
  file.file().reject("it has format version {}, but this Ebb reads version {}; {}", text,
                     file_format_version, is_newer ? "use a newer Ebb" : "it may be damaged");
}

/// A file's bool may be any byte, which a C++ bool must not be.
DType readable_as(DType stored) { return stored == DType::boolean ? DType::u8 : stored; }

}  // namespace

Loading::Loading(WeightFiles& file, FileContent wanted, const LoadOptions& options,
                 const Context& context, const ReplicaState* replica)
    : file_(file),
      options_(options),
      replica_(replica),
      threads_(state_of(context.device("cpu")).backend().threads()),
      extent_(wanted == FileContent::model ? TornBy::model : TornBy::checkpoint),
      target_(wanted == FileContent::model ? "model" : "checkpoint") {
  const bool is_ours = value_of(file.metadata(), "format") == "ebb";
  if (is_ours) check_format_version(file);
  const bool is_checkpoint = is_ours && value_of(file.metadata(), "content") == "checkpoint";
  if (is_checkpoint && value_of(file.metadata(), "checksum").empty()) {
    file.file().reject("it is a checkpoint without a checksum, so it is damaged");
  }
  if (wanted == FileContent::checkpoint && !is_checkpoint && !options.allow_missing) {
    file.file().reject("it is not a checkpoint; if it holds a model, load it into the model alone");
  }
  list_names(wanted, is_checkpoint);
  std::set<const FileTensor*> listed;
  for (const auto& [name, tensor] : names_) listed.insert(tensor);
  file.hold(listed, threads_);
}

void Loading::list_names(FileContent wanted, bool is_checkpoint) {
  for (const FileTensor& tensor : file_.tensors()) {
    std::string name = tensor.name;
    const bool is_extra = is_checkpoint && name.starts_with(checkpoint_prefix);
    if (!is_extra || wanted == FileContent::model) {
      if (!name.starts_with(options_.prefix)) continue;
      if (is_extra && !options_.prefix.starts_with(checkpoint_prefix)) continue;
      name.erase(0, options_.prefix.size());
    }
    if (options_.rename && (name = options_.rename(name)).empty()) continue;
    const FileTensor* first = names_.emplace(name, &tensor).first->second;
    if (first != &tensor)
      refuse(name, fmt::format("is what both {} and {} are renamed to", first->name, tensor.name));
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

const FileTensor* Loading::find(const std::string& name) {
  if (!has(name)) {
    report_.missing.push_back(name);
    if (!options_.allow_missing) problems_ += "\n  missing: " + name;
    return nullptr;
  }
  const FileTensor* tensor = names_.at(name);
  claimed_.insert(tensor);
  if (!tensor->type) refuse(name, tensor->problem);
  return tensor->type ? tensor : nullptr;
}

const FileTensor* Loading::find(const std::string& name, const std::optional<Shape>& shape,
                                DType dtype) {
  const FileTensor* tensor = find(name);
  if (!tensor) return nullptr;
  if (shape ? tensor->shape != *shape : tensor->shape.rank() != 1) {
    report_.misshaped.push_back(name);
    if (options_.allow_misshaped) return nullptr;
    problems_ += fmt::format("\n  mis-shaped: {} is {} in the file and {} in the {}", name,
                             tensor->shape, shape ? to_string(*shape) : "a list", target_);
    if (tensor->dtype == DType::u8 && tensor->shape.rank() == 2)
      problems_ += "; if it was saved quantized, quantize the model to the same bits first";
    return nullptr;
  }
  if (is_floating(tensor->dtype) == is_floating(dtype)) return tensor;
  problems_ += fmt::format("\n  not {}: {} is {}", is_floating(dtype) ? "floating" : "whole", name,
                           tensor->dtype);
  return nullptr;
}

std::optional<std::int64_t> Loading::count(const std::string& name) {
  const std::optional<std::int64_t> value = number<std::int64_t>(name);
  if (!value || (*value >= 0 && *value <= std::int64_t{1} << 62)) return value;
  refuse(name, fmt::format("is {}, which is no count", *value));
  return {};
}

void Loading::read(const FileTensor& tensor, DType dtype, void* to) const {
  if (tensor.bytes() == 0) return;
  const DType stored = readable_as(tensor.dtype);
  if (stored == dtype) return file_.read(tensor, 0, {static_cast<std::byte*>(to), tensor.bytes()});
  std::vector<std::byte> bytes(tensor.bytes());
  file_.read(tensor, 0, bytes);
  convert(bytes.data(), stored, to, dtype, tensor.shape.size());
  if (is_floating(dtype)) return;
  std::vector<std::byte> back(bytes.size());
  convert(to, dtype, back.data(), stored, tensor.shape.size());
  if (back != bytes)
    file_.file().reject("{} holds a number that does not fit in {}", tensor.name, dtype);
}

void Loading::copy(const FileTensor& tensor, const Device& device, DType dtype, std::byte* to,
                   std::size_t first, std::size_t count) {
  if (!is_floating(dtype) && (tensor.dtype != dtype || tensor.type->widen)) {
    // A number that does not fit must come to light before anything changes.
    std::vector<std::byte> trial(tensor.shape.size() * size_of(dtype));
    read(tensor, dtype, trial.data());
  }
  for (std::size_t done = 0; done < count; done += piece_elements) {
    pieces_.push_back({&tensor, device, dtype, to + done * size_of(dtype), first + done,
                       std::min(piece_elements, count - done)});
  }
}

void Loading::take_values(const std::string& prefix, const Scope& scope,
                          std::span<const TensorLink> links) {
  require_parameters(scope, "load");
  match_imported(prefix, scope);
  for (const LinkedRows& part : resolve_links(links, scope, with_buffers(scope))) {
    ParameterState* parameter = part.parameter;
    const std::string name = prefix + part.tensor;
    // An imported scalar that was not trained was a constant, which is not saved.
    if (!has(name) && parameter->shape.rank() == 0 && is_imported(*parameter)) continue;
    if (take_rows(name, part)) {
      replaced_.push_back(parameter);
    } else if (part.is_given && problems_.empty() &&
               std::cmp_less(part.rows * part.row_size(), parameter->shown_shape().size())) {
      parameter->own_values();  // The rows that are not loaded must have been drawn.
    }
  }
}

bool Loading::take_rows(const std::string& name, const LinkedRows& part) {
  const ParameterState& parameter = *part.parameter;
  if (parameter.quantized && !part.is_given && !(has(name) && is_floating(names_.at(name)->dtype)))
    return take_like(name, parameter, parameter.own_memory());
  const FileTensor* tensor = find(name, part.shape_in_file(), parameter.shown_dtype());
  if (!tensor) return false;
  if (part.transposed) {
    FileTensor& view = transposed_.emplace_back(*tensor);
    const Shape strides = view.strides.value_or(row_major_strides(view.shape));
    view.shape = part.shape;
    view.strides = {strides[1], strides[0]};
    tensor = &view;
  }
  const std::size_t width = part.row_size();
  const std::optional<CodedRow> row = parameter.quantized ? parameter.coded_row() : std::nullopt;
  if (!row) {
    const std::size_t first = part.first_in_parameter * width;
    const Share own =
        parameter.own_memory().within(first, part.rows * width, size_of(parameter.dtype));
    copy(*tensor, parameter.device(), parameter.dtype, own.data,
         part.first_in_tensor * width + own.first - first, own.count);
    return true;
  }
  static_assert(widest_quantized <= piece_elements);
  const std::size_t group = rows_coded_together(row->columns);
  const std::size_t step = piece_elements / row->columns / group * group;
  for (std::size_t first = 0; first < part.rows; first += step) {
    pieces_.push_back({tensor, parameter.device(), DType::f32,
                       parameter.memory() + (part.first_in_parameter + first) * row->bytes(),
                       (part.first_in_tensor + first) * width,
                       std::min(step, part.rows - first) * width, row, parameter.is_table});
  }
  return true;
}

void Loading::apply() const {
  std::uint64_t bytes = 0;
  for (const Piece& piece : pieces_) {
    bytes += piece.count * size_of(piece.dtype);
    file_.make_room_for(*piece.tensor);
  }
  constexpr std::size_t half = piece_elements * sizeof(double);
  // With its buffers taken first, a lack of memory still changes nothing.
  ParallelRead threads(threads_, bytes, 2 * half);
  for (ParameterState* parameter : replaced_) {
    parameter->model->replaced(*parameter);
    parameter->pending.reset();
    parameter->torn_by = std::max(parameter->torn_by, extent_);
  }
  for (const std::function<void()>& change : changes_) change();
  threads.run(pieces_.size(), [&](std::size_t number, std::byte* buffer) {
    const auto& [tensor, device, dtype, to, first, count, coded, is_table] = pieces_[number];
    const DType stored = readable_as(tensor->dtype);
    Backend& backend = state_of(device).backend();
    std::byte* on_host = backend.is_host() && !coded ? to : buffer;
    std::byte* as_stored = stored == dtype ? on_host : buffer + half;
    file_.read(*tensor, first * size_of(stored), {as_stored, count * size_of(stored)});
    if (stored != dtype) convert(as_stored, stored, on_host, dtype, count);
    if (coded) {
      encode_rows(*coded, is_table, {reinterpret_cast<const float*>(on_host), count},
                  buffer + half);
      return backend.upload(to, buffer + half, count / coded->columns * coded->bytes());
    }
    if (on_host != to) backend.upload(to, on_host, count * size_of(dtype));
  });
}

/// Each replica reads only its part of a file, so one with no checksum is known by samples.
std::uint64_t Loading::digest() const {
  std::string text = value_of(file_.metadata(), "checksum");
  for (const auto& [name, tensor] : names_) {
    if (!claimed_.contains(tensor) || !tensor->type) continue;
    std::array<char, 256> sample{};
    const std::size_t bytes = std::min(sample.size(), tensor->bytes());
    for (const std::size_t offset : {std::size_t{0}, tensor->bytes() - bytes}) {
      if (bytes > 0)
        file_.read(*tensor, offset, std::as_writable_bytes(std::span(sample).first(bytes)));
      text.append(name).append(sample.data(), bytes);
    }
  }
  return std::hash<std::string>()(text);
}

LoadReport Loading::finish() {
  for (const auto& [name, tensor] : names_) {
    if (claimed_.contains(tensor)) continue;
    report_.unexpected.push_back(name);
    if (!options_.allow_unexpected) problems_ += "\n  unexpected: " + name;
  }
  if (!problems_.empty())
    fail("load: {} does not fit the {}:{}", file_.file().path(), target_, problems_);
  file_.check_held();
  for (ParameterState* parameter : replaced_) parameter->model->begin_update();
  const auto sharded =
      std::ranges::find_if(replaced_, [](auto* one) { return one->sharded != nullptr; });
  if (sharded != replaced_.end()) (*sharded)->sharded->begin_change(digest());
  apply();
  file_.release();
  for (ParameterState* parameter : replaced_) {
    if (parameter->torn_by == extent_) parameter->torn_by = TornBy::nothing;
  }
  return std::move(report_);
}

}  // namespace ebb::detail
