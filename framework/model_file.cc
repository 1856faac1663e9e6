// Saving and loading parameters.
#include <ebb/model_file.h>

#include <set>

#include "devices/convert.h"
#include "devices/fail.h"
#include "framework/files/safetensors.h"
#include "framework/model_state.h"

namespace ebb {
namespace {

using detail::ParameterState;
using detail::TensorEntry;

constexpr const char* format_version = "1";

void check_version(const std::string& path, const std::map<std::string, std::string>& metadata) {
  const auto format = metadata.find("format"), version = metadata.find("version");
  if (format == metadata.end() || format->second != "ebb" || version == metadata.end()) return;
  if (version->second != format_version) {
    detail::fail("load: {} has format version {}, but this Ebb reads version {}; use a newer one",
                 path, version->second, format_version);
  }
}

std::vector<Parameter> with_buffers(const Scope& scope) {
  std::vector<Parameter> all = scope.parameters();
  for (const Parameter& buffer : scope.buffers()) all.push_back(buffer);
  return all;
}

/// The parameter for each entry. The error lists all that does not fit.
std::vector<ParameterState*> match(const std::string& path, std::span<const TensorEntry> entries,
                                   const Scope& scope) {
  std::vector<ParameterState*> matched;
  std::string problems;
  for (const TensorEntry& entry : entries) {
    const ParameterState* parameter =
        matched.emplace_back(scope.state().find(scope.prefix() + entry.name));
    if (!parameter) {
      problems += fmt::format("\n  unexpected: {}", entry.name);
    } else if (parameter->shape != entry.shape) {
      problems += fmt::format("\n  mis-shaped: {} is {} in the file and {} in the model",
                              entry.name, entry.shape, parameter->shape);
    } else if (is_floating(parameter->dtype) && !is_floating(entry.dtype)) {
      problems += fmt::format("\n  not floating: {} is {}", entry.name, entry.dtype);
    }
  }
  const std::set<const ParameterState*> found(matched.begin(), matched.end());
  for (const Parameter& parameter : with_buffers(scope)) {
    if (found.contains(&parameter.state())) continue;
    problems += "\n  missing: " + parameter.name().substr(scope.prefix().size());
  }
  if (!problems.empty()) detail::fail("load: {} does not fit the model:{}", path, problems);
  return matched;
}

std::vector<std::byte> read_as(const detail::SafetensorsReader& reader, std::size_t entry,
                               const ParameterState& parameter) {
  const DType stored = reader.entries()[entry].dtype;
  std::vector<std::byte> bytes(parameter.count * size_of(stored));
  reader.read(entry, 0, bytes);
  if (stored == parameter.dtype) return bytes;
  std::vector<std::byte> converted(parameter.bytes());
  detail::convert(bytes.data(), stored, converted.data(), parameter.dtype, parameter.count);
  return converted;
}

}  // namespace

void save(const std::string& path, const Scope& scope) {
  const std::vector<Parameter> parameters = with_buffers(scope);
  detail::require_parameters(scope, "save");
  std::vector<TensorEntry> entries;
  entries.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    entries.push_back(
        {parameter.name().substr(scope.prefix().size()), parameter.dtype(), parameter.shape()});
  }
  const auto fill = [&](std::size_t entry, std::size_t offset, std::span<std::byte> chunk) {
    const ParameterState& parameter = parameters[entry].state();
    parameter.device().state().backend().download(chunk.data(), parameter.values() + offset,
                                                  chunk.size());
  };
  detail::write_safetensors(path, entries, {{"format", "ebb"}, {"version", format_version}}, fill);
}

void load(const std::string& path, const Scope& scope) {
  const detail::SafetensorsReader reader(path);
  check_version(path, reader.metadata());
  const std::vector<ParameterState*> parameters = match(path, reader.entries(), scope);
  // All is read before anything is replaced, since reading can still fail.
  std::vector<std::vector<std::byte>> values(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i)
    values[i] = read_as(reader, i, *parameters[i]);

  scope.state().begin_update();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    ParameterState& parameter = *parameters[i];
    scope.state().replaced(parameter);
    if (values[i].empty()) continue;
    parameter.device().state().backend().upload(parameter.values(), values[i].data(),
                                                values[i].size());
  }
}

}  // namespace ebb
