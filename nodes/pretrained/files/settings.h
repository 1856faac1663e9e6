// Reading JSON settings so that none goes unnoticed.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "devices/base/fail.h"

namespace ebb::pretrained {

using detail::fail;
using Json = nlohmann::json;

/// Its errors name the file, and so do those of `read`, which is given the file's object.
void read_json(const std::string& path, const std::function<void(const Json&)>& read);

/// A JSON object that notes which of its keys have been asked for. A null counts as absent.
class Settings {
 public:
  /// `path` is how errors call the object, or empty.
  explicit Settings(const Json& object, std::string path = "");

  const Json* find(const std::string& key);
  bool has(const std::string& key) { return find(key) != nullptr; }

  // Without a default, a setting must be there.
  std::string text(const std::string& key, const std::optional<std::string>& otherwise = {});
  bool flag(const std::string& key, bool otherwise);
  double number(const std::string& key, std::optional<double> otherwise = {});
  /// From `least` up to 2^24, which is above any size or id in use.
  int count(const std::string& key, std::optional<int> otherwise = {}, int least = 1);
  /// Empty if it is absent.
  const Json& list(const std::string& key);
  Settings object(const std::string& key);
  /// The position of its text among `choices`.
  std::size_t choice(const std::string& key, const std::vector<std::string>& choices,
                     const std::optional<std::string>& otherwise = {});

  /// It may only be absent or have this value.
  void require(const std::string& key, const Json& value);
  /// For those that change no result. Spaces separate them, and a last * stands for any ending.
  void ignore(std::string_view keys);
  /// An error if any setting has not been asked for.
  void finish() const;

  const Json& json() const { return object_; }
  std::string path_of(const std::string& key) const {
    return path_.empty() ? key : path_ + '.' + key;
  }
  [[noreturn]] void refuse(const std::string& key,
                           std::string_view reason = "is not supported") const;

 private:
  /// Null if it is absent and may be.
  const Json* typed(const std::string& key, bool is_needed, bool (Json::*is_right)() const noexcept,
                    const char* kind);

  const Json& object_;
  std::string path_;
  std::set<std::string> asked_;
};

/// A token's id, which `what` names in the error if it is none.
int id_in(const Json& value, std::string_view what);

}  // namespace ebb::pretrained
