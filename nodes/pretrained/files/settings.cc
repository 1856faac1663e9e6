// Parsing a file of settings, and checking their types.
#include "nodes/pretrained/files/settings.h"

#include <ebb/read_file.h>

#include "devices/base/text.h"
#include "framework/files/file_kind.h"
#include "framework/files/input_file.h"

namespace ebb::pretrained {
namespace {

constexpr int most_count = 1 << 24;

/// Copying, comparing and printing a value all recurse.
void check_depth(const Json& value, int depth) {
  if (!value.is_structured()) return;
  if (depth == 32) fail("it is nested more than {} deep", depth);
  for (const Json& member : value) check_depth(member, depth + 1);
}

std::string brief(const Json& value) {
  const std::string text = value.dump(-1, ' ', true);
  return text.size() <= 60 ? text : text.substr(0, 60) + "...";
}

}  // namespace

void read_json(const std::string& path, const std::function<void(const Json&)>& read) {
  const std::string text = read_text(path);
  detail::naming_file(path, [&] {
    try {
      const Json root = Json::parse(text);
      check_depth(root, 0);
      read(root);
    } catch (const Json::parse_error& error) {
      const std::string_view reason = error.what();
      fail("it is not JSON: {}{}", reason.substr(reason.find(' ') + 1, 200),
           detail::hint_at_file_kind(text));
    } catch (const Json::exception& error) {
      fail("it is damaged: {}", error.what());
    }
  });
}

Settings::Settings(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (!object.is_object())
    fail("{} is {}, and not a JSON object", path_.empty() ? "it" : path_, brief(object));
}

const Json* Settings::find(const std::string& key) {
  asked_.insert(key);
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

void Settings::refuse(const std::string& key, std::string_view reason) const {
  if (!object_.contains(key)) fail("the setting {} is missing", path_of(key));
  fail("the setting {} = {} {}", path_of(key), brief(object_.at(key)), reason);
}

const Json* Settings::typed(const std::string& key, bool is_needed,
                            bool (Json::*is_right)() const noexcept, const char* kind) {
  const Json* value = find(key);
  if (value ? !(value->*is_right)() : is_needed) refuse(key, fmt::format("must be {}", kind));
  return value;
}

std::string Settings::text(const std::string& key, const std::optional<std::string>& otherwise) {
  const Json* value = typed(key, !otherwise, &Json::is_string, "a string");
  return value ? value->get<std::string>() : otherwise.value_or("");
}

bool Settings::flag(const std::string& key, bool otherwise) {
  const Json* value = typed(key, false, &Json::is_boolean, "true or false");
  return value ? value->get<bool>() : otherwise;
}

double Settings::number(const std::string& key, std::optional<double> otherwise) {
  const Json* value = typed(key, !otherwise, &Json::is_number, "a number");
  return value ? value->get<double>() : otherwise.value_or(0);
}

int Settings::count(const std::string& key, std::optional<int> otherwise, int least) {
  const Json* value = typed(key, !otherwise, &Json::is_number_integer, "a whole number");
  if (!value) return otherwise.value_or(0);
  if (value->get<double>() < least || value->get<double>() > most_count)
    refuse(key, fmt::format("must be from {} to {}", least, most_count));
  return value->get<int>();
}

const Json& Settings::list(const std::string& key) {
  static const Json nothing;
  const Json* value = typed(key, false, &Json::is_array, "a list");
  return value ? *value : nothing;
}

Settings Settings::object(const std::string& key) {
  return Settings(*typed(key, true, &Json::is_object, "an object"), path_of(key));
}

std::size_t Settings::choice(const std::string& key, const std::vector<std::string>& choices,
                             const std::optional<std::string>& otherwise) {
  const auto found = std::ranges::find(choices, text(key, otherwise));
  if (found != choices.end()) return found - choices.begin();
  std::string known;
  for (const std::string& each : choices) known += (known.empty() ? "" : ", ") + each;
  refuse(key, "is not supported, unlike " + known);
}

void Settings::require(const std::string& key, const Json& value) {
  if (const Json* given = find(key); given && *given != value) refuse(key);
}

void Settings::ignore(std::string_view keys) {
  for (const std::string_view key : detail::split_at(keys, ' ')) {
    for (const auto& [name, value] : object_.items()) {
      if (key.ends_with('*') ? name.starts_with(key.substr(0, key.size() - 1)) : name == key)
        asked_.insert(name);
    }
  }
}

void Settings::finish() const {
  for (const auto& [name, value] : object_.items()) {
    if (!value.is_null() && !asked_.contains(name)) refuse(name, "is not understood");
  }
}

int id_in(const Json& value, std::string_view what) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most_count)
    fail("{} has {}, which is no id from 0 to {}", what, brief(value), most_count);
  return value.get<int>();
}

}  // namespace ebb::pretrained
