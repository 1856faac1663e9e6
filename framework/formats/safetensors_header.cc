// Writing the JSON header of a safetensors file, and checking all that a header claims.
#include "framework/formats/safetensors_header.h"

#include <algorithm>
#include <tuple>

#include "devices/base/rounding.h"
#include "framework/files/fields.h"
#include "framework/formats/json_header.h"

namespace ebb::detail {
namespace {

constexpr const char* metadata_key = "__metadata__";

std::string json_string(const std::string& text) try {
  return Json(text).dump();
} catch (const Json::type_error&) {
  fail("tensor names and metadata must be valid UTF-8");
}

/// The values are JSON already. A Json tree is avoided because its destructor allocates.
std::string json_object(const std::map<std::string, std::string>& members) {
  const auto member = [](const auto& each) { return json_string(each.first) + ':' + each.second; };
  return '{' + joined(members, member, ",") + '}';
}

std::map<std::string, std::string> parse_strings(const Json& object, const char* what) {
  std::map<std::string, std::string> strings;
  if (object.is_null()) return strings;
  if (!object.is_object()) fail("its {} is not a JSON object", what);
  for (const auto& item : object.items()) {
    if (!item.value().is_string()) fail("its {} '{}' is not a string", what, item.key());
    strings.emplace(item.key(), item.value().get<std::string>());
  }
  return strings;
}

StoredTensor parse_tensor(const std::string& name, const Json& tensor) try {
  const std::string_view type_name = parse_string(tensor, "dtype");
  const std::vector<std::int64_t> sizes = parse_sizes(tensor, "shape");
  const std::vector<std::int64_t> range = parse_sizes(tensor, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) fail("\"data_offsets\" is not a start and an end");
  StoredTensor stored{{name, DType::u8, {0}}};
  stored.begin = range[0];
  stored.end = range[1];
  const auto type = std::ranges::find(stored_types(), type_name, &StoredType::safetensors_name);
  if (type == stored_types().end()) {
    stored.problem = fmt::format("has the type {}, which Ebb lacks", type_name);
  } else if (std::ssize(sizes) > max_rank) {
    stored.problem = fmt::format("has {} axes, and a shape at most {}", sizes.size(), max_rank);
  } else {
    stored = {{name, type->dtype, sizes}, stored.begin, stored.end, &*type};
    if (const std::uint64_t needed = stored.shape.size() * type->bytes;
        needed != stored.stored_bytes())
      fail("{} {} needs {} bytes but its offsets span {}", type_name, stored.shape, needed,
           stored.stored_bytes());
  }
  return stored;
} catch (const Error& error) {
  fail("tensor '{}': {}", name, error.what());
}

/// `tensors` is sorted by offsets.
void check_coverage(const std::vector<StoredTensor>& tensors, std::uint64_t data_bytes) {
  std::uint64_t covered = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = tensors[i].name;
    if (tensors[i].begin < covered) {
      fail("tensors '{}' and '{}' overlap", tensors[i - 1].name, name);
    }
    if (tensors[i].begin > covered) {
      fail("{} bytes before tensor '{}' belong to no tensor", tensors[i].begin - covered, name);
    }
    covered = tensors[i].end;
  }
  if (covered != data_bytes) {
    fail("its tensors need {} bytes of data but it has {}; {}", covered, data_bytes,
         covered > data_bytes ? "it may be cut short" : "other bytes follow the data");
  }
}

}  // namespace

std::string format_safetensors_header(std::span<const TensorEntry> entries,
                                      const Metadata& metadata) {
  std::map<std::string, std::string> header, notes;
  for (const auto& [name, value] : metadata) notes[name] = json_string(value);
  if (!notes.empty()) header[metadata_key] = json_object(notes);
  std::uint64_t begin = 0;
  for (const TensorEntry& entry : entries) {
    if (entry.name == metadata_key) fail("the name '{}' is reserved", entry.name);
    if (header.contains(entry.name)) fail("two tensors are named '{}'", entry.name);
    std::uint64_t end = 0;
    if (__builtin_add_overflow(begin, entry.bytes(), &end)) fail("the tensors are too large");
    const std::string sizes = joined(
        entry.shape, [](auto size) { return std::to_string(size); }, ",");
    header[entry.name] =
        fmt::format(R"({{"data_offsets":[{},{}],"dtype":"{}","shape":[{}]}})", begin, end,
                    stored_type_of(entry.dtype).safetensors_name, sizes);
    begin = end;
  }
  std::string text = json_object(header);
  text.resize(round_up(text.size(), 8), ' ');
  if (text.size() > max_header_bytes) {
    fail("names and metadata take {} bytes, of at most {}", text.size(), max_header_bytes);
  }
  return text;
}

SafetensorsHeader parse_safetensors_header(std::string_view text, std::uint64_t data_bytes) {
  if (!trim(text).starts_with('{'))
    fail("it is not a safetensors file: its header is no JSON object");
  JsonHeader json;
  SafetensorsHeader header;
  for (const auto& item : json.parse(text).items()) {
    if (item.key() == metadata_key) {
      header.metadata = parse_strings(item.value(), "metadata");
    } else {
      header.tensors.push_back(parse_tensor(item.key(), item.value()));
    }
  }
  std::ranges::sort(header.tensors, {}, [](const StoredTensor& tensor) {
    return std::tie(tensor.begin, tensor.end, tensor.name);
  });
  check_coverage(header.tensors, data_bytes);
  return header;
}

std::map<std::string, std::string> parse_safetensors_index(std::string_view text) {
  JsonHeader json;
  const Json& object = json.parse(text);
  const auto map = object.find("weight_map");
  if (map == object.end() || map->empty())
    fail("it is JSON, but has no \"weight_map\" of tensors, as an index of safetensors files has");
  return parse_strings(*map, "weight_map");
}

}  // namespace ebb::detail
