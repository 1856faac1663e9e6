// The hub's cache has a folder models--OWNER--NAME for each repository. In that, refs/main names a
// folder in snapshots, whose files are links to blobs.
#include "nodes/pretrained/files/folder.h"

#include <ebb/read_file.h>

#include <cstdlib>

#include "devices/base/fail.h"
#include "devices/base/text.h"

namespace ebb::pretrained {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path hub_cache() {
  for (const auto& [variable, rest] : {std::pair{"HF_HUB_CACHE", ""},
                                       {"HF_HOME", "hub"},
                                       {"XDG_CACHE_HOME", "huggingface/hub"},
                                       {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): Ebb sets none
    if (value && *value != '\0') return fs::path(value) / rest;
  }
  return {};
}

}  // namespace

fs::path find_folder(const std::string& name) {
  fs::path folder = name;
  if (!is_there(folder)) {
    std::string cached = "models";
    for (const std::string_view part : detail::split_at(name, '/')) (cached += "--") += part;
    folder = hub_cache() / cached;
    if (!is_there(folder))
      detail::fail("there is no folder '{}', nor a model of that name in '{}'; download it first",
                   name, hub_cache().string());
  }
  if (!is_there(folder / "refs/main")) return fs::absolute(folder);
  return fs::absolute(folder) / "snapshots" / detail::trim(read_file(folder / "refs/main"));
}

std::string find_file(const fs::path& folder, std::initializer_list<const char*> names) {
  std::string all;
  for (const char* name : names) {
    if (is_there(folder / name)) return folder / name;
    (all += all.empty() ? "" : " or ") += name;
  }
  detail::fail("'{}' is not a folder with {}", folder.string(), all);
}

fs::path folder_to_write(const std::string& path) try {
  const fs::path repository = fs::weakly_canonical(fs::absolute(path) / "../..");
  if (is_there(repository / "blobs") && is_there(repository / "snapshots"))
    detail::fail("cannot save to '{}', which is in the hub's cache; name another folder", path);
  fs::create_directories(path);
  return path;
} catch (const fs::filesystem_error& error) {
  detail::fail("cannot create the folder '{}': {}", path, error.code().message());
}

}  // namespace ebb::pretrained
