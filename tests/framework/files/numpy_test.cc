// NumPy's files. tools/release-check has NumPy itself read what Ebb writes.
#include <ebb/context.h>
#include <ebb/tensor_files.h>
#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "framework/files/fields.h"
#include "framework/files/zip.h"
#include "framework/formats/array_files.h"
#include "tests/devices/test_devices.h"
#include "tests/framework/files/file_size_limit.h"
#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

using detail::little_endian;

Device numpy_cpu() { return Context({.device = "cpu", .threads = 1}).device(); }

std::string npy_with_header(const std::string& header, const std::string& data) {
  return "\x93NUMPY" + little_endian(1, 2) + little_endian(header.size(), 2) + header + data;
}

std::string npy_of(const std::string& type, const std::string& shape, const std::string& data) {
  return npy_with_header(
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}\n", type, shape), data);
}

Tensor npy_as_read(const std::string& bytes) {
  return read_npy(ScratchFolder().write("a.npy", bytes), numpy_cpu());
}

void check_arrays_refused(const std::string& name, const std::string& bytes,
                          const std::string& reason) {
  const ScratchFolder folder;
  const std::string path = folder.write(name, bytes);
  check_file_error(path, reason, [&] { read_tensors(path, numpy_cpu()); });
}

/// An archive whose directory names one deflated member once for each of `names`.
std::string deflated_zip(const std::string& contents, std::uint64_t claimed,
                         const std::string& names, int level = 1) {
  const std::string member = gzip(contents, level), packed = member.substr(10, member.size() - 18);
  const std::string described =
      little_endian(0, 4) + little_endian(8, 6) + member.substr(member.size() - 8, 4) +
      little_endian(packed.size(), 4) + little_endian(claimed, 4) + little_endian(5, 4);
  const std::string start = "PK\3\4" + described + names[0] + ".npy" + packed;
  std::string directory;
  for (const char name : names)
    directory += "PK\1\2" + little_endian(0, 2) + described + std::string(14, '\0') + name + ".npy";
  const std::string count = little_endian(names.size(), 2);
  return start + directory + "PK\5\6" + little_endian(0, 4) + count + count +
         little_endian(directory.size(), 4) + little_endian(start.size(), 6);
}

/// Returns the path.
std::string zip_of(const std::string& path, const std::map<std::string, std::string>& files) {
  std::vector<detail::ZipMember> members;
  members.reserve(files.size());
  for (const auto& [name, contents] : files)
    members.push_back({name, {std::as_bytes(std::span(contents))}});
  detail::write_zip(path, members);
  return path;
}

void check_against_numpy(const Tensor& tensor, const nlohmann::json& expected) {
  const std::map<std::string, DType> types{
      {"float32", DType::f32},   {"float64", DType::f64}, {"float16", DType::f16},
      {"bfloat16", DType::bf16}, {"int64", DType::i64},   {"int32", DType::i32},
      {"int8", DType::i8},       {"uint8", DType::u8},    {"bool", DType::boolean}};
  CHECK(tensor.dtype() == types.at(expected["dtype"].get<std::string>()));
  REQUIRE(tensor.shape() == Shape(expected["shape"].get<std::vector<std::int64_t>>()));
  const bool is_float = is_floating(tensor.dtype());
  const auto floats = is_float ? tensor.to_vector<double>() : std::vector<double>();
  const auto integers = is_float ? std::vector<std::int64_t>() : tensor.to_vector<std::int64_t>();
  for (std::size_t i = 0; i < floats.size() + integers.size(); ++i) {
    const nlohmann::json& value = expected["values"][i];
    if (value.is_string()) {
      CHECK((std::isnan(floats[i]) ? "nan" : fmt::format("{}", floats[i])) ==
            value.get<std::string>());
    } else if (is_float) {
      CHECK(fmt::format("{}", floats[i]) == fmt::format("{}", value.get<double>()));
    } else {
      CHECK(integers[i] == (value.is_boolean() ? value.get<bool>() : value.get<std::int64_t>()));
    }
  }
}

}  // namespace

TEST_CASE("the reference files of NumPy and safetensors read to their expected values" *
          doctest::skip(reference_folder().empty())) {
  const std::string folder = reference_folder() + "/formats/";
  const nlohmann::json expected = nlohmann::json::parse(contents_of(folder + "expected.json"));
  CHECK(expected["npy"].size() == 23);
  for (const auto& file : expected["npy"].items()) {
    INFO(file.key());
    check_against_numpy(read_npy(folder + file.key(), numpy_cpu()), file.value());
  }
  for (const auto& [format, list] : {std::pair{"npz", "arrays"}, {"safetensors", "tensors"}}) {
    for (const auto& file : expected[format].items()) {
      const TensorMap tensors = read_tensors(folder + file.key(), numpy_cpu());
      CHECK(tensors.size() == file.value()[list].size());
      for (const auto& array : file.value()[list].items()) {
        check_against_numpy(tensors.at(array.key()), array.value());
      }
    }
  }
}

TEST_ON_DEVICES("tensors of every type come back from .npz and safetensors, under any file name") {
  const Device on = Context({.device = device, .threads = 1}).device();
  TensorMap tensors{{"empty", Tensor::zeros(on, {2, 0})}, {"sc\u00e1lar", Tensor(on, {}, {7})}};
  for (std::size_t type = 0; type < std::size(detail::type_table); ++type) {
    tensors[fmt::format("/a/{}", type)] =
        Tensor(on, {2, 2}, {0, 1.5, 2, 100}, static_cast<DType>(type));
  }
  const ScratchFolder folder;
  for (const std::string name : {"t.NPZ", "t.safetensors"}) {
    write_tensors(folder.path(name), tensors);
    const TensorMap back = read_tensors(folder.write("t.bin", contents_of(folder.path(name))), on);
    CHECK(back.size() == tensors.size());
    for (const auto& entry : tensors) {
      const Tensor &given = entry.second, &read = back.at(entry.first);
      CHECK(read.shape() == given.shape());
      CHECK(read.to_vector() == given.to_vector());
      CHECK(read.dtype() ==
            (given.dtype() == DType::bf16 && name == "t.NPZ" ? DType::f32 : given.dtype()));
    }
  }
  write_tensors(folder.path("none.npz"), {});
  CHECK(read_tensors(folder.path("none.npz"), on).empty());
  CHECK_THROWS_WITH(write_tensors(folder.path("t.pt"), tensors), doctest::Contains("must end in"));
}

TEST_CASE("a .npy file has the bytes that numpy.save gives it") {
  const ScratchFolder folder;
  write_npy(folder.path("a.npy"), Tensor(numpy_cpu(), {2}, {1, 2}, DType::u8));
  const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }";
  CHECK(contents_of(folder.path("a.npy")) ==
        npy_with_header(fmt::format("{:117}\n", header), "\1\2"));
}

TEST_CASE("column-major, big-endian and narrow integers are converted") {
  const Tensor fortran = npy_as_read(
      npy_with_header(R"({"shape":(2L,3L),"fortran_order":True,"descr":"|i1"})", "\1\2\3\4\5\xff"));
  CHECK(fortran.dtype() == DType::i8);
  CHECK(fortran.to_vector<int>() == std::vector{1, 3, 5, 2, 4, -1});
  CHECK(npy_as_read(npy_of("'>i2'", "()", "\xff\xfe")).item() == -2);
  CHECK(npy_as_read(npy_of("'<u2'", "()", "\xff\xfe")).item() == 0xfeff);
  CHECK(npy_as_read(npy_of("'<u4'", "()", "\xff\xff\xff\xff")).item() == 0xffffffff);
  CHECK(npy_as_read(gzip(npy_of("'|b1'", "()", "\7"))).item() == 1);
}

TEST_CASE("a .npy file that is not an array of numbers, or not whole, is refused") {
  const auto check = [](const std::string& bytes, const char* reason) {
    check_arrays_refused("a.npy", bytes, reason);
  };
  check(npy_of("'|O'", "(1,)", "pickle"), "pickled Python objects");
  check(npy_of("'<c8'", "()", "12345678"), "element type 'c8'");
  check(npy_of("[('a', '<f4')]", "()", "1234"), "structured array");
  check(npy_of("'<u8'", "()", std::string(8, '\xff')), "too large for i64");
  check(npy_of("'<f4'", "(8589934592,)", "1234"), "needs 34359738368 bytes");
  check(npy_of("'<f4'", "(4294967296, 4294967296)", ""), "4294967296");
  check(npy_of("'<f4'", "(-1,)", ""), "holds -1, which is not a size");
  check(npy_of("'<f4'", "(1,1,1,1,1,1,1,1,1)", "1234"), "axes");
  check(npy_of("'|u1'", "()", "12"), "other bytes follow");
  check(npy_of("'|u1'", "(), 'shape': ()", "1"), "names 'shape' twice");
  check(npy_of("'|u1'", "(), 'more': 1", "1"), "no other key");
  check(npy_of("'|u1'", "(1", "1"), "not valid as a Python dictionary");
  check("<!DOCTYPE html>", "web page");
  const std::string whole = npy_of("'<f4'", "(1,)", "1234");
  for (std::size_t size = 0; size < whole.size(); ++size) check(whole.substr(0, size), "");
}

TEST_CASE("a .npz file is checked before and after it is unpacked") {
  const std::string array = npy_of("'|u1'", "(3,)", "abc");
  const std::string whole = deflated_zip(array, array.size(), "a");
  CHECK(read_tensors(ScratchFolder().write("a", whole), numpy_cpu()).at("a").to_vector()[2] == 'c');
  for (std::size_t size = 0; size < whole.size(); ++size) {
    check_arrays_refused("a.npz", whole.substr(0, size), "");
  }
  check_arrays_refused("a", deflated_zip(array, array.size() + 1, "a"), "corrupt");
  check_arrays_refused("a", deflated_zip(array, array.size() - 1, "a"), "corrupt");
  check_arrays_refused("a", deflated_zip(array, 4'000'000'000, "a"), "which the file cannot hold");
  check_arrays_refused("a", deflated_zip(array, array.size(), "aa"), "twice");
  check_arrays_refused("a", deflated_zip(array, array.size(), "abcdefghijklmnopqrstuvwxyz"),
                       "cannot hold");

  const ScratchFolder folder;
  write_tensors(folder.path("a.npz"),
                {{"a", Tensor(numpy_cpu(), {3}, {'x', 'y', 'z'}, DType::u8)}});
  std::string changed = contents_of(folder.path("a.npz"));
  changed[changed.find("xyz")] = 'X';
  check_arrays_refused("a", changed, "corrupt");
}

TEST_CASE("a .npz file with all its sizes and offsets in ZIP64 fields is read") {
  const auto number = little_endian;
  const std::string array = npy_of("'|u1'", "(2,)", "\3\7"), packed = gzip(array);
  const std::string see_extra = number(UINT32_MAX, 4),
                    sizes = number(array.size(), 8) + number(array.size(), 8);
  const std::string described = number(45, 2) + number(0, 8) + packed.substr(packed.size() - 8, 4) +
                                see_extra + see_extra + number(5, 2);
  const std::string member =
      "PK\3\4" + described + number(20, 2) + "x.npy" + number(1, 2) + number(16, 2) + sizes + array;
  const std::string directory = "PK\1\2" + number(45, 2) + described + number(28, 2) +
                                std::string(10, '\0') + see_extra + "x.npy" + number(1, 2) +
                                number(24, 2) + sizes + number(0, 8);
  const std::string end = "PK\5\6" + number(0, 4) + number(1, 2) + number(1, 2) +
                          number(directory.size(), 4) + number(member.size(), 6);
  const TensorMap tensors =
      read_tensors(ScratchFolder().write("a.npz", member + directory + end), numpy_cpu());
  CHECK(tensors.at("x").to_vector() == std::vector<float>{3, 7});
}

TEST_CASE("the numbers of an .npz that also holds strings are read") {
  const ScratchFolder folder;
  const std::string path =
      zip_of(folder.path("a.npz"), {{"labels.npy", npy_of("'|S1'", "(2,)", "ab")},
                                    {"x.npy", npy_of("'|u1'", "(2,)", "\3\7")},
                                    {"y.npy", npy_of("'|u1'", "()", "\5")}});
  const TensorMap tensors = read_tensors(path, numpy_cpu(), {"x"});
  CHECK(tensors.size() == 1);
  CHECK(tensors.at("x").to_vector() == std::vector<float>{3, 7});
  CHECK(read_tensors(path, numpy_cpu(), {"y", "x"}).at("y").item() == 5);
  check_file_error(path, "labels", [&] { read_tensors(path, numpy_cpu(), {"x", "labels"}); });
  check_file_error(path, "no tensor named 'z'", [&] { read_tensors(path, numpy_cpu(), {"z"}); });

  std::string warnings;
  const Context context(
      {.device = "cpu", .threads = 1, .log = [&](LogLevel level, std::string_view message) {
         if (level == LogLevel::warning) warnings += message;
       }});
  const TensorMap all = read_tensors(path, context.device());
  CHECK((all.size() == 2 && all.at("y").item() == 5));
  CHECK(warnings.find("'labels'") != std::string::npos);
  zip_of(path, {{"labels.npy", npy_of("'|S1'", "(2,)", "ab")}});
  check_file_error(path, "'labels'", [&] { read_tensors(path, numpy_cpu()); });
}

TEST_CASE("a member of an .npz that is no array, or is corrupt, does not block the others") {
  const ScratchFolder folder;
  zip_of(folder.path("a.npz"), {{"notes.txt", "by hand"},
                                {"z.npy", npy_of("'<c8'", "()", "12345678")},
                                {"x.npy", npy_of("'|u1'", "()", "\5")}});
  std::string damaged = contents_of(folder.path("a.npz"));
  damaged[damaged.find("12345678")] = '0';
  CHECK(read_tensors(folder.write("b.npz", damaged), numpy_cpu(), {"x"}).at("x").item() == 5);
  CHECK(read_tensors(folder.path("a.npz"), numpy_cpu()).size() == 1);
  CHECK_THROWS_AS(read_tensors(folder.path("b.npz"), numpy_cpu()), Error);
}

TEST_CASE("a .npz file that cannot be written whole leaves the old one") {
  const ScratchFolder folder;
  const std::string path = folder.write("a.npz", "old");
  const TensorMap small{{"a", Tensor::zeros(numpy_cpu(), {300})}},
      large{{"a", Tensor::zeros(numpy_cpu(), {300'000})}}, misnamed{{"\xff", small.at("a")}};
  check_file_error(path, "must be UTF-8", [&] { write_tensors(path, misnamed); });
  for (const TensorMap& tensors : {small, large}) {
    check_file_error(path, "too large", [&] {
      const FileSizeLimit limit(1000);
      write_tensors(path, tensors);
    });
  }
  CHECK(contents_of(path) == "old");
  CHECK(folder.names() == std::set<std::string>{"a.npz"});
}

TEST_CASE("a compressed array of 300 MB of zeros is read") {
  constexpr std::int64_t count = 300'000'000;
  const std::string array = npy_of("'|u1'", fmt::format("({},)", count), std::string(count, '\0'));
  const ScratchFolder folder;
  std::int64_t found = 0;
  detail::read_npz_file(folder.write("a.npz", deflated_zip(array, array.size(), "a", 9)),
                        [&](const detail::HostArray& zeros) { found = std::ssize(zeros.data); });
  CHECK(found == count);
}

}  // namespace ebb::testing
