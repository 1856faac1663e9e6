// Which files a model may name.
#include "framework/files/file_beside.h"

#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {
namespace {

/// Laid out as Hugging Face's. Each file holds its own name.
struct HubCache {
  HubCache() {
    for (const std::string name : {"repo/blobs/model", "repo/blobs/data", "repo/blobs/deep/data",
                                   "other/blobs/data", "blobs/0a/shared", "secret"}) {
      folder.write(with_parents(name), name);
    }
    link("repo/snapshots/1/model", "../../blobs/model");
  }

  std::string with_parents(const std::string& name) const {
    std::filesystem::create_directories(std::filesystem::path(folder.path(name)).parent_path());
    return name;
  }
  void link(const std::string& name, const std::string& target) const {
    std::filesystem::create_symlink(target, folder.path(with_parents(name)));
  }
  std::string read(const std::string& name, const std::string& model = "model") const {
    return contents_of(detail::file_beside(folder.path("repo/snapshots/1/" + model), name));
  }

  ScratchFolder folder;
};

TEST_CASE_FIXTURE(HubCache, "a model and its data may both be links into one folder of blobs") {
  link("repo/snapshots/1/data", "../../blobs/data");
  link("repo/snapshots/1/sub/data", "../../../blobs/data");
  link("repo/snapshots/1/sub/model", "../../../blobs/model");
  CHECK(read("data") == "repo/blobs/data");
  CHECK(read("sub/data") == "repo/blobs/data");
  CHECK(read("data", "sub/model") == "repo/blobs/data");

  link("repo/blobs/shared", "../../blobs/0a/shared");
  link("repo/snapshots/1/shared", "../../blobs/shared");
  CHECK(read("shared") == "blobs/0a/shared");
  CHECK(read("data", "shared") == "repo/blobs/data");
}

TEST_CASE_FIXTURE(HubCache, "no other link may lead out of a model's folder") {
  link("repo/blobs/onward", "../../secret");
  int count = 0;
  for (const char* target : {"../../../secret", "../../../other/blobs/data", "../../blobs/onward",
                             "../../blobs/deep/data", "../../../blobs/0a/shared"}) {
    const std::string name = std::to_string(++count);
    link("repo/snapshots/1/" + name, target);
    check_file_error("", "leads out", [&] { read(name); });
  }
  link("repo/snapshots/1/all", "../../blobs");
  check_file_error("", "leads out", [&] { read("all/data"); });
  link("repo/snapshots/1/data", "../../blobs/data");
  folder.write("repo/snapshots/1/plain", "");
  check_file_error("", "leads out", [&] { read("data", "plain"); });
  check_file_error("", "without '..'", [&] { read("../../blobs/data"); });
  check_file_error("", "No such file", [&] { read("missing"); });
}

}  // namespace
}  // namespace ebb::testing
