// Writing, and distrustfully reading, the JSON header of a safetensors file.
#include "framework/formats/safetensors_header.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>

#include "devices/base/fail.h"
#include "framework/files/fields.h"

namespace ebb::detail {
namespace {

using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";

std::string_view name_of(DType dtype) {
  return std::ranges::find(stored_types(), dtype, &StoredType::dtype)->safetensors_name;
}

/// Parses a header, and refuses what a tree would hide (repeated keys) or pay for in memory (deep
/// nesting, long lists).
class HeaderTree final : public nlohmann::json_sax<Json> {
 public:
  HeaderTree() = default;
  ~HeaderTree() override { dismantle(root_); }
  HeaderTree(const HeaderTree&) = delete;
  HeaderTree& operator=(const HeaderTree&) = delete;

  const Json& parse(std::string_view text) {
    const std::size_t first = text.find_first_not_of(" \t\r\n");
    if (first == std::string_view::npos || text[first] != '{')
      fail("it is not a safetensors file: its header is no JSON object");
    // The parser would take a null character for the end of the text.
    if (text.find('\0') != std::string_view::npos) fail("its header has a null character");
    Json::sax_parse(text, this);
    return root_;
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return add(nullptr); }
  bool start_object(std::size_t /*size*/) override { return enter(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) override { return enter(Json::value_t::array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    if (levels_.back()->contains(key)) fail("its header names '{}' twice", key);
    place_ = &(*levels_.back())[key];
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail("its header is not valid JSON in UTF-8, at byte {} of the header", position);
  }

 private:
  // The format needs 3 levels and lists of 8; the rest is room for fields that other writers add.
  static constexpr std::size_t max_depth = 8;
  static constexpr std::size_t max_list_length = 64;

  /// The destructor of a Json that has members allocates, and would end the program if that failed.
  static void dismantle(Json& value) {
    if (!value.is_structured()) return;
    for (Json& member : value) dismantle(member);
    value.clear();
  }

  bool add(Json value) {
    if (!levels_.empty() && levels_.back()->is_array()) {
      if (levels_.back()->size() == max_list_length) {
        fail("its header has a list of more than {} values", max_list_length);
      }
      place_ = &levels_.back()->emplace_back();
    }
    *place_ = std::move(value);
    return true;
  }
  bool enter(Json::value_t kind) {
    add(Json(kind));
    if (levels_.size() == max_depth) fail("its header is nested more than {} deep", max_depth);
    levels_.push_back(place_);
    return true;
  }
  bool leave() {
    levels_.pop_back();
    return true;
  }

  Json root_;
  Json* place_ = &root_;  ///< of the next value, unless that is in a list
  std::vector<Json*> levels_;
};

std::string json_string(const std::string& text) try {
  return Json(text).dump();
} catch (const Json::type_error&) {
  fail("tensor names and metadata must be valid UTF-8");
}

/// The values are JSON already.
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

std::string_view parse_type_name(const Json& tensor) {
  const auto field = tensor.find("dtype");
  if (field == tensor.end() || !field->is_string()) fail("\"dtype\" is missing or not a string");
  return field->get_ref<const std::string&>();
}

std::vector<std::int64_t> parse_sizes(const Json& tensor, const char* key) {
  const auto field = tensor.find(key);
  if (field == tensor.end() || !field->is_array()) fail("\"{}\" is missing or not a list", key);
  std::vector<std::int64_t> sizes;
  for (const Json& size : *field) {
    if (!size.is_number_unsigned() ||
        size.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
      fail("\"{}\" holds {}, which is not a size", key, size.dump());
    }
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

struct PlacedEntry : StoredTensor {
  TensorEntry entry;
};

PlacedEntry parse_tensor(const std::string& name, const Json& tensor) try {
  const std::string_view type_name = parse_type_name(tensor);
  const std::vector<std::int64_t> sizes = parse_sizes(tensor, "shape");
  const std::vector<std::int64_t> range = parse_sizes(tensor, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) fail("\"data_offsets\" is not a start and an end");
  const auto begin = static_cast<std::uint64_t>(range[0]);
  const auto end = static_cast<std::uint64_t>(range[1]);
  const auto unreadable = [&](std::string problem) {
    return PlacedEntry{{begin, end, nullptr, std::move(problem)}, {name, DType::u8, {0}}};
  };
  const auto type = std::ranges::find(stored_types(), type_name, &StoredType::safetensors_name);
  if (type == stored_types().end())
    return unreadable(fmt::format("has the type {}, which Ebb lacks", type_name));
  if (std::ssize(sizes) > max_rank)
    return unreadable(fmt::format("has {} axes, and a shape at most {}", sizes.size(), max_rank));
  TensorEntry entry{name, type->dtype, sizes};
  if (const std::uint64_t needed = entry.shape.size() * type->bytes; needed != end - begin) {
    fail("{} {} needs {} bytes but its offsets span {}", type_name, entry.shape, needed,
         end - begin);
  }
  return {{begin, end, &*type}, std::move(entry)};
} catch (const Error& error) {
  fail("tensor '{}': {}", name, error.what());
}

/// `tensors` is sorted by offsets.
void check_coverage(const std::vector<PlacedEntry>& tensors, std::uint64_t data_bytes) {
  std::uint64_t covered = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = tensors[i].entry.name;
    if (tensors[i].begin < covered) {
      fail("tensors '{}' and '{}' overlap", tensors[i - 1].entry.name, name);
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
                                      const std::map<std::string, std::string>& metadata) {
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
    header[entry.name] = fmt::format(R"({{"data_offsets":[{},{}],"dtype":"{}","shape":[{}]}})",
                                     begin, end, name_of(entry.dtype), sizes);
    begin = end;
  }
  std::string text = json_object(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > max_header_bytes) {
    fail("names and metadata take {} bytes, of at most {}", text.size(), max_header_bytes);
  }
  return text;
}

SafetensorsHeader parse_safetensors_header(std::string_view text, std::uint64_t data_bytes) {
  HeaderTree tree;
  const Json& object = tree.parse(text);
  SafetensorsHeader header;
  std::vector<PlacedEntry> tensors;
  for (const auto& item : object.items()) {
    if (item.key() == metadata_key) {
      header.metadata = parse_strings(item.value(), "metadata");
    } else {
      tensors.push_back(parse_tensor(item.key(), item.value()));
    }
  }
  std::sort(tensors.begin(), tensors.end(), [](const PlacedEntry& a, const PlacedEntry& b) {
    return std::tie(a.begin, a.end, a.entry.name) < std::tie(b.begin, b.end, b.entry.name);
  });
  check_coverage(tensors, data_bytes);
  for (PlacedEntry& tensor : tensors) {
    header.entries.push_back(std::move(tensor.entry));
    header.stored.push_back(tensor);
  }
  return header;
}

std::map<std::string, std::string> parse_safetensors_index(std::string_view text) {
  HeaderTree tree;
  const Json& object = tree.parse(text);
  const auto map = object.find("weight_map");
  if (map == object.end() || map->empty())
    fail("it is JSON, but has no \"weight_map\" of tensors, as an index of safetensors files has");
  return parse_strings(*map, "weight_map");
}

}  // namespace ebb::detail
