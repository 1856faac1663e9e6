// Reading IDX files of every element type, whole and damaged.
#include <doctest/doctest.h>
#include <ebb/idx.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/framework/files/gzip.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {
namespace {

using namespace std::string_literals;

std::string idx_header(char type, const std::vector<std::uint32_t>& sizes) {
  std::string header{0, 0, type, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(size >> shift);
  }
  return header;
}

/// Both plain and compressed.
template <class T = float>
void check_rejected(const std::string& contents, const std::string& reason) {
  const ScratchFolder folder;
  for (const std::string& path : {folder.write("a", contents), folder.write("b", gzip(contents))}) {
    check_file_error(path, reason, [&] { read_idx<T>(path); });
  }
}

template <class T>
std::vector<T> values_of(const std::string& contents) {
  const ScratchFolder folder;
  return read_idx<T>(folder.write("a", contents)).values;
}

TEST_CASE("every IDX element type is read, big-endian") {
  const auto pair_of = [](char type, const std::string& data) {
    return values_of<double>(idx_header(type, {2}) + data);
  };
  using Values = std::vector<double>;
  CHECK(pair_of(0x08, "\x01\xff") == Values{1, 255});
  CHECK(pair_of(0x09, "\x7f\x80") == Values{127, -128});
  CHECK(pair_of(0x0b, "\x01\x02\xff\xfe") == Values{258, -2});
  CHECK(pair_of(0x0c, "\x7f\xff\xff\xff\x80\0\0\0"s) == Values{2147483647, -2147483648.0});
  CHECK(pair_of(0x0d, "\x3f\xc0\0\0\xc1\x20\0\0"s) == Values{1.5, -10});
  CHECK(pair_of(0x0e, "\x3f\xb9\x99\x99\x99\x99\x99\x9a\xc0\0\0\0\0\0\0\0"s) == Values{0.1, -2});
}

TEST_CASE("an IDX value that the chosen type cannot hold exactly is an error") {
  const std::string integers = idx_header(0x0c, {2}) + "\x01\0\0\0\x01\0\0\x01"s;
  check_rejected<float>(integers, "element 1 is 16777217, which f32 cannot hold");
  CHECK(values_of<int>(integers) == std::vector{16777216, 16777217});
  check_rejected<std::uint8_t>(idx_header(0x09, {1}) + "\xff", "is -1");
  check_rejected<std::uint8_t>(idx_header(0x0b, {1}) + "\x01\0"s, "is 256");
  check_rejected<int>(idx_header(0x0d, {1}) + "\x3f\xc0\0\0"s, "is 1.5");
  check_rejected<std::int64_t>(idx_header(0x0d, {1}) + "\x5f\0\0\0"s, "i64 cannot");  // 2^63
  check_rejected<float>(idx_header(0x0e, {1}) + "\x3f\xb9\x99\x99\x99\x99\x99\x9a", "is 0.1");
  check_rejected<float>(idx_header(0x0e, {1}) + "\x7f\xe0\0\0\0\0\0\0"s, "f32 cannot");  // 2^1023
}

TEST_CASE("NaN and infinity in an IDX file are kept by floating types only") {
  const std::string contents = idx_header(0x0d, {2}) + "\x7f\xc0\0\0\xff\x80\0\0"s;
  const std::vector<float> values = values_of<float>(contents);
  CHECK(std::isnan(values.at(0)));
  CHECK(values.at(1) == -INFINITY);
  check_rejected<int>(contents, "element 0 is nan");
}

TEST_CASE("an IDX file may hold a scalar, or nothing") {
  const ScratchFolder folder;
  const IdxArray scalar = read_idx(folder.write("a", idx_header(0x08, {}) + "\x07"));
  CHECK(scalar.shape == Shape{});
  CHECK(scalar.values == std::vector{7.0F});
  const IdxArray empty = read_idx(folder.write("a", idx_header(0x08, {0, 28})));
  CHECK(empty.shape == Shape{0, 28});
  CHECK(empty.values.empty());
}

TEST_CASE("an IDX file of several MB is read in order, plain or gzip") {
  std::vector<float> expected(3 * 200'001);
  std::iota(expected.begin(), expected.end(), 0.0F);
  std::string contents = idx_header(0x0c, {3, 200'001});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (const int shift : {24, 16, 8, 0}) contents += static_cast<char>(i >> shift);
  }
  const ScratchFolder folder;
  for (const std::string& path : {folder.write("a", contents), folder.write("b", gzip(contents))}) {
    const IdxArray array = read_idx(path);
    CHECK(array.shape == Shape{3, 200'001});
    CHECK(array.values == expected);
  }
}

TEST_CASE("an IDX header that claims more than the file has is refused before it is allocated") {
  check_rejected(idx_header(0x08, {32, 1 << 30}) + "abc", "34359738368 bytes of data but it has 3");
  check_rejected(idx_header(0x0e, {1 << 25, 1 << 30}) + "abc", "cut short");
  check_rejected(idx_header(0x08, {1U << 31, 1U << 31, 4}), "too many elements");
}

TEST_CASE("an IDX file that is too short, too long or of another format is an error") {
  const std::string whole = idx_header(0x08, {2, 2}) + "abcd";
  check_rejected("", "is empty");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    check_rejected(whole.substr(0, size), size < 12 ? "ends inside its IDX header" : "cut short");
  }
  check_rejected(whole + "\n", "other bytes follow");
  check_rejected("label,pixel\n", "not an IDX file");
  check_rejected("<!DOCTYPE html>", "web page");
  check_rejected(idx_header(0x0a, {1}) + "a", "code 0x0a");
  check_rejected(idx_header(0x08, std::vector<std::uint32_t>(9, 1)) + "a", "9 axes");
}

TEST_CASE("an IDX file with a wrong gzip checksum is an error, though all its data is there") {
  const ScratchFolder folder;
  std::string packed = gzip(idx_header(0x08, {4}) + "abcd");
  packed[packed.size() - 8] ^= 1;
  const std::string path = folder.write("a", packed);
  check_file_error(path, "corrupt", [&] { read_idx(path); });
}

TEST_CASE("MNIST's first digits have their published labels" *
          doctest::skip(reference_folder().empty())) {
  const std::string prefix = reference_folder() + "/onnx_mnist/t10k-200-";
  const std::vector<int> labels = read_idx<int>(prefix + "labels-idx1-ubyte").values;
  REQUIRE(labels.size() == 200);
  CHECK(std::vector(labels.begin(), labels.begin() + 10) ==
        std::vector{7, 2, 1, 0, 4, 1, 4, 9, 5, 9});
  std::vector<int> counts(10);
  for (const int label : labels) ++counts.at(label);
  CHECK(counts == std::vector{17, 28, 16, 16, 28, 20, 20, 24, 10, 21});

  const IdxArray images = read_idx(prefix + "images-idx3-ubyte");
  CHECK(images.shape == Shape{200, 28, 28});
  // The sum is NumPy's.
  CHECK(std::accumulate(images.values.begin(), images.values.end(), 0.0) == 4757429);
}

}  // namespace
}  // namespace ebb::testing
