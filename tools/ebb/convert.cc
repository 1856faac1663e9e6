// `ebb convert`: arrays from one file format to another.
#include <set>

#include "devices/base/fail.h"
#include "tools/ebb/onnx.h"
#include "tools/ebb/subcommands.h"

namespace ebb::command {

void convert(const std::string& from, const std::string& to, const std::vector<std::string>& only) {
  std::set<std::string> unseen(only.begin(), only.end());
  std::vector<detail::HostArray> arrays;
  detail::ArrayFileInfo info = read_arrays(
      from,
      [&](detail::HostArray array) {
        if (only.empty() || unseen.erase(array.name) > 0) arrays.push_back(std::move(array));
      },
      {}, [&](const std::string& name) { return only.empty() || unseen.contains(name); });
  if (!unseen.empty()) {
    detail::fail("'{}' has no tensor named '{}'; `ebb inspect` lists them", from, *unseen.begin());
  }
  if (arrays.size() > 1 && detail::extension_of(to) == ".npy") {
    detail::fail("a .npy file holds one array, not {}; choose it with --only NAME, or write .npz",
                 arrays.size());
  }
  // What describes a whole file would be wrong about a part.
  if (!only.empty()) info.metadata.clear();
  detail::write_array_file(to, arrays, info.metadata);
}

}  // namespace ebb::command
