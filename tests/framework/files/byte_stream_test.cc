// Reading plain and gzip files, whole and damaged.
#include "framework/files/byte_stream.h"

#include <doctest/doctest.h>

#include <array>
#include <random>

#include "tests/framework/files/gzip.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {
namespace {

std::string read_all(const std::string& path, std::size_t step = 4096) {
  detail::ByteStream stream(path);
  std::string contents;
  std::string piece(step, '\0');
  for (std::size_t count = step; count == step;) {
    count = stream.read(std::as_writable_bytes(std::span(piece)));
    contents.append(piece, 0, count);
  }
  return contents;
}

std::string random_letters(std::size_t size) {
  std::mt19937 random(7);
  std::string text(size, '\0');
  for (char& letter : text) letter = static_cast<char>('0' + random() % 64);
  return text;
}

TEST_CASE("gzip may unpack to hundreds of MB of zeros, but not to all the machine's memory") {
  const std::string member = gzip(std::string(1 << 20, '\0'), 9);
  std::string members;
  for (int i = 0; i < 400; ++i) members += member;
  const ScratchFolder folder;
  detail::ByteStream stream(folder.write("zeros.gz", members));
  std::vector<std::byte> chunk(1 << 20);
  std::size_t total = 0;
  while (const std::size_t count = stream.read(chunk)) total += count;
  CHECK(total == 400 << 20);
  CHECK(detail::max_unpacked_bytes(members.size()) / ::sysconf(_SC_PAGESIZE) <
        static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) / 2);
}

TEST_CASE("plain and gzip files give the same bytes, whatever their names and the size of reads") {
  const ScratchFolder folder;
  for (const std::size_t size : {0, 1, 1000, 1 << 18, 700'001}) {
    const std::string contents = random_letters(size);
    const std::string plain = folder.write("plain.gz", contents);
    const std::string packed = folder.write("packed.txt", gzip(contents));
    for (const std::size_t step : {7, 1000, 1 << 20}) {
      CHECK((read_all(plain, step) == contents));
      CHECK((read_all(packed, step) == contents));
    }
    CHECK(detail::ByteStream(plain).size().value() == size);
    CHECK_FALSE(detail::ByteStream(packed).size().has_value());
  }
}

TEST_CASE("the members of a gzip file are read as one") {
  const ScratchFolder folder;
  const std::string path = folder.write("a", gzip("ebb ") + gzip("") + gzip("and flow") + gzip(""));
  CHECK(read_all(path) == "ebb and flow");
  CHECK(read_all(path, 1) == "ebb and flow");
}

TEST_CASE("a gzip file cut at any byte is an error") {
  const ScratchFolder folder;
  const std::string whole = gzip(random_letters(100));
  for (std::size_t size = 2; size < whole.size(); ++size) {
    for (const std::string& before : {std::string(), whole}) {
      const std::string path = folder.write("cut", before + whole.substr(0, size));
      check_file_error(path, "cut short", [&] { read_all(path); });
    }
  }
}

TEST_CASE("a changed byte in gzip's data or checksum is an error") {
  const ScratchFolder folder;
  const std::string whole = gzip(random_letters(100));
  constexpr std::size_t header_bytes = 10;  // no checksum covers them
  for (std::size_t position = header_bytes; position < whole.size(); ++position) {
    std::string damaged = whole;
    damaged[position] = static_cast<char>(~damaged[position]);
    const std::string path = folder.write("damaged", damaged);
    check_file_error(path, "gzip data", [&] { read_all(path); });
  }
}

TEST_CASE("a gzip file that is cut just where a read ends is an error") {
  const ScratchFolder folder;
  for (const std::size_t size : {1 << 16, 1 << 20}) {
    const std::string whole = gzip(random_letters(size));
    constexpr std::size_t checksum_and_size = 8;
    const std::string path = folder.write("cut", whole.substr(0, whole.size() - checksum_and_size));
    for (const std::size_t step : {std::size_t{4096}, size})
      check_file_error(path, "cut short", [&] { read_all(path, step); });
  }
}

TEST_CASE("padding may follow the last gzip member, but data that would be lost may not") {
  const ScratchFolder folder;
  CHECK(read_all(folder.write("a", gzip("ebb") + std::string(512, '\0'))) == "ebb");
  CHECK(read_all(folder.write("a", gzip("ebb") + "\n")) == "ebb");
  const std::string path = folder.write("a", gzip("a,1\n") + "\nb,2\n");
  check_file_error(path, "other bytes follow", [&] { read_all(path); });
}

TEST_CASE("a file may grow while it is read, but not be rewritten") {
  const ScratchFolder folder;
  const std::string text = random_letters(600'000), path = folder.write("a", text);
  std::string contents;
  detail::ByteStream appended(path);
  std::ofstream(path, std::ios::app) << "more";
  appended.append_to(contents);
  CHECK((contents == text + "more"));
  detail::ByteStream rewritten(path);
  std::ofstream(path) << text;
  check_file_error(path, "being written", [&] { rewritten.append_to(contents); });
}

TEST_CASE("a pipe is read like a file") {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const detail::Descriptor reading(ends[0]);
  detail::Descriptor writing(ends[1]);
  const std::string packed = gzip("ebb");
  REQUIRE(::write(writing.get(), packed.data(), packed.size()) == std::ssize(packed));
  // Opening a pipe waits for a writer, so the writing end stays open until then.
  detail::InputFile file("/dev/fd/" + std::to_string(reading.get()));
  writing = detail::Descriptor();
  CHECK_FALSE(file.size().has_value());
  std::string received;
  detail::ByteStream(std::move(file)).append_to(received);
  CHECK(received == "ebb");
}

TEST_CASE("reading a missing file or a folder is an error that names it") {
  const ScratchFolder folder;
  check_file_error(folder.path("a"), "No such file", [&] { read_all(folder.path("a")); });
  check_file_error(folder.path(), "is a folder", [&] { read_all(folder.path()); });
  CHECK_THROWS_AS(read_all(folder.write("a", "ebb") + '\0' + "b"), Error);
}

}  // namespace
}  // namespace ebb::testing
