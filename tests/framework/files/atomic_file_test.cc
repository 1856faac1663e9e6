// Replacing files: failures, links and permissions.
#include "framework/files/atomic_file.h"

#include <doctest/doctest.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "framework/formats/weight_file.h"
#include "tests/framework/files/file_size_limit.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {
namespace {

namespace fs = std::filesystem;
using detail::AtomicFile;
using Names = std::set<std::string>;

void replace(const std::string& path, const std::string& contents) {
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(contents)));
  file.commit();
}

/// Permissions do not bind root, so root acts as nobody for a while.
class OrdinaryUser {
 public:
  OrdinaryUser() : before_(::geteuid()) {
    if (before_ == 0) REQUIRE(::seteuid(65534) == 0);
  }
  ~OrdinaryUser() { CHECK(::seteuid(before_) == 0); }

 private:
  uid_t before_;
};

TEST_CASE("a file changes at the commit and not before") {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  AtomicFile file(path);
  file.write(std::as_bytes(std::span("new", 3)));
  CHECK(contents_of(path) == "old");
  file.commit();
  CHECK(contents_of(path) == "new");
  CHECK(folder.names() == Names{"a"});
}

TEST_CASE("a write that runs out of room leaves the old file whole and no other") {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  check_file_error(path, "earlier file is unchanged", [&] {
    const FileSizeLimit limit(1000);
    replace(path, std::string(5000, 'x'));
  });
  CHECK(contents_of(path) == "old");
  CHECK(folder.names() == Names{"a"});
}

TEST_CASE("a writer killed at any moment leaves a whole file, and its litter does not add up") {
  const ScratchFolder folder;
  const std::string path = folder.path("a");
  const auto write = [&](int number) {
    const detail::TensorEntry entry{"w", DType::u8, {1'500'000}};
    detail::write_safetensors(path, {&entry, 1}, {{"format", "ebb"}},
                              [&](std::size_t, std::size_t, std::span<std::byte> chunk) {
                                std::memset(chunk.data(), number, chunk.size());
                              });
  };
  write(0);
  for (int round = 0; round < 20; ++round) {
    const pid_t child = ::fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      try {
        for (int number = 1;; ++number) write(number);
      } catch (const Error&) {
        ::_exit(1);
      }
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100 * round * round));
    int status = 0;
    REQUIRE((::kill(child, SIGKILL) == 0 && ::waitpid(child, &status, 0) == child));
    CHECK(WIFSIGNALED(status));
    CHECK_NOTHROW(detail::WeightFile(path).verify());
    CHECK(folder.names().size() <= 2);
  }
  folder.write(".ebb-0.tmp", "what a killed writer left");
  replace(folder.path("b"), "another file");
  CHECK(folder.names() == Names{"a", "b"});
}

TEST_CASE("two writers of one path do not mix their bytes") {
  const ScratchFolder folder;
  AtomicFile first(folder.path("a"));
  first.write(std::as_bytes(std::span("first", 5)));
  replace(folder.path("a"), "the second");
  first.commit();
  CHECK(contents_of(folder.path("a")) == "first");
  CHECK(folder.names() == Names{"a"});
}

TEST_CASE("writing through symbolic links replaces their target, or creates it") {
  const ScratchFolder folder;
  fs::create_directory(folder.path("runs"));
  fs::create_symlink("runs/best", folder.path("latest"));
  fs::create_symlink("model", folder.path("runs/best"));
  for (const std::string contents : {"created", "replaced"}) {
    replace(folder.path("latest"), contents);
    CHECK(contents_of(folder.path("runs/model")) == contents);
    CHECK(fs::is_symlink(folder.path("latest")));
    CHECK(fs::is_symlink(folder.path("runs/best")));
  }
}

TEST_CASE("a replaced file keeps its permissions, and a new one gets the usual ones") {
  const ScratchFolder folder;
  const std::string path = folder.write("old", "old");
  replace(folder.path("new"), "new");
  CHECK(fs::status(folder.path("new")).permissions() == fs::status(path).permissions());
  for (const fs::perms mode : {fs::perms{0600}, fs::perms{0666}, fs::perms{0750}}) {
    fs::permissions(path, mode);
    replace(path, "new");
    CHECK(fs::status(path).permissions() == mode);
  }
}

TEST_CASE("a read-only file is not replaced") {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(path, fs::perms{0444});
  check_file_error(path, "Permission denied", [&] {
    const OrdinaryUser user;
    replace(path, "new");
  });
  CHECK(contents_of(path) == "old");
}

TEST_CASE("a name of the greatest length can be written") {
  const ScratchFolder folder;
  const std::string path =
      folder.path(std::string(::pathconf(folder.path().c_str(), _PC_NAME_MAX), 'a'));
  replace(path, "new");
  CHECK(contents_of(path) == "new");
}

TEST_CASE("a destination that cannot be a regular file is an error that names it") {
  const ScratchFolder folder;
  const auto check_refused = [](const std::string& path, const std::string& reason) {
    check_file_error(path, reason, [&] { replace(path, "new"); });
  };
  REQUIRE(::mkfifo(folder.path("pipe").c_str(), 0600) == 0);
  fs::create_symlink("loop", folder.path("loop"));
  check_refused(folder.path(), "is a folder");
  check_refused(folder.path("missing/a"), "does not exist");
  check_refused(folder.path("missing/"), "does not exist");
  check_refused(folder.path("pipe"), "regular file");
  check_refused(folder.path("loop"), "symbolic links");
  check_refused("", "empty");
  CHECK(folder.names() == Names{"loop", "pipe"});
}

}  // namespace
}  // namespace ebb::testing
