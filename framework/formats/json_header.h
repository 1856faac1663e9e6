// Parsing the JSON header of a file that may be damaged or hostile.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "devices/base/fail.h"

namespace ebb::detail {

using Json = nlohmann::json;

/// Unlike Json::parse, it refuses repeated keys, which a tree would hide, and deep nesting and long
/// lists, which would fill memory. Errors give only a reason; see naming_file().
class JsonHeader final : public nlohmann::json_sax<Json> {
 public:
  /// `language` is what errors call the text.
  explicit JsonHeader(const char* language = "JSON in UTF-8") : language_(language) {}
  ~JsonHeader() override { dismantle(root_); }
  JsonHeader(const JsonHeader&) = delete;
  JsonHeader& operator=(const JsonHeader&) = delete;

  const Json& parse(std::string_view text) {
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
    fail("its header is not valid {}, at byte {} of the header", language_, position);
  }

 private:
  // Safetensors needs 3 levels and lists of 8; the rest is for fields that other writers add.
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

  const char* language_;
  Json root_;
  Json* place_ = &root_;  ///< of the next value, unless that is in a list
  std::vector<Json*> levels_;
};

/// The list of sizes that an object has under `key`.
inline std::vector<std::int64_t> parse_sizes(const Json& object, const char* key) {
  const auto field = object.find(key);
  if (field == object.end() || !field->is_array()) fail("\"{}\" is missing or not a list", key);
  std::vector<std::int64_t> sizes;
  for (const Json& size : *field) {
    if (!size.is_number_unsigned() || size.get<std::uint64_t>() > INT64_MAX)
      fail("\"{}\" holds {}, which is not a size", key, size.dump());
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

/// The string that an object has under `key`.
inline std::string_view parse_string(const Json& object, const char* key) {
  const auto field = object.find(key);
  if (field == object.end() || !field->is_string()) fail("\"{}\" is missing or not a string", key);
  return field->get_ref<const std::string&>();
}

}  // namespace ebb::detail
