// Training curves. tools/release-check has TensorBoard itself read them.
#include <algorithm>

#include "tests/framework/expectations.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::test {

TEST_CASE("a point is on disk at once, in the bytes that TensorBoard's writer gives it") {
  using namespace std::string_literals;
  const testing::ScratchFolder folder;
  Curves curves(folder.path());
  curves.add("loss", 300, 0.5);
  const std::string events = testing::contents_of(folder.path(*folder.names().rbegin()));
  // A record is a length, its checksum, an event that starts with the time, and its checksum.
  REQUIRE(events.size() == 40 + 43);
  CHECK(events.substr(0, 13) == "\x18\x00\x00\x00\x00\x00\x00\x00\xa3\x7f\x4b\x22\x09"s);
  CHECK(events.substr(21, 15) == "\x1a\rbrain.Event:2");
  CHECK(events.substr(40, 13) == "\x1b\x00\x00\x00\x00\x00\x00\x00\x1a\x0d\x9e\x13\x09"s);
  CHECK(events.substr(61, 18) ==
        "\x10\xac\x02\x2a\x0d\x0a\x0b\x0a\x04\x6c\x6f\x73\x73\x15\x00\x00\x00\x3f"s);
}

TEST_CASE("a second run adds an event file, and rows under the same heading") {
  const testing::ScratchFolder folder;
  Curves(folder.path("a/b")).add("train/loss", 1, 0.1);
  Curves(folder.path("a/b")).add("top \"5\", dev", 2, NAN);
  Curves(folder.path("c")).add("=1+2", 1, -3);
  CHECK(testing::contents_of(folder.path("c/curves.csv")).find("\n'=1+2,1,-3,") !=
        std::string::npos);
  const std::string table = testing::contents_of(folder.path("a/b/curves.csv"));
  CHECK(table.starts_with("name,step,value,time\ntrain/loss,1,0.1,"));
  CHECK(table.find("\n\"top \"\"5\"\", dev\",2,nan,") != std::string::npos);
  CHECK(std::ranges::count(table, '\n') == 3);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path("a/b")), {}) == 3);
}

TEST_CASE("curves that cannot be written are an error") {
  const testing::ScratchFolder folder;
  CHECK_ERROR(Curves(folder.write("file", "") + "/run"), "cannot create the folder");
  CHECK_ERROR(Curves(folder.path()).add("", 0, 1), "needs a name");
}

}  // namespace ebb::test
