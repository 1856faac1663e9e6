// Writing and reading safetensors files, whole and damaged.
#include "framework/formats/weight_file.h"

#include <doctest/doctest.h>
#include <ebb/context.h>
#include <ebb/model_file.h>
#include <ebb/tensor_files.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {
namespace {

using namespace std::string_literals;
using detail::TensorEntry;
using detail::WeightFile;
using Entries = std::vector<TensorEntry>;
using Metadata = std::map<std::string, std::string>;

std::string length_field(std::uint64_t length) {
  std::string field;
  for (int shift = 0; shift < 64; shift += 8) field += static_cast<char>(length >> shift);
  return field;
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return length_field(header.size()) + header + data;
}

/// One member of the header.
std::string tensor(const std::string& name, const std::string& shape, const std::string& offsets,
                   const std::string& dtype = "U8") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + '}';
}

void check_rejected(const std::string& contents, const std::string& reason) {
  const ScratchFolder folder;
  const std::string path = folder.write("a", contents);
  check_file_error(path, reason, [&] { const WeightFile reader(path); });
}

void write(const std::string& path, const Entries& entries, const std::vector<std::string>& data,
           const Metadata& metadata = {}) {
  detail::write_safetensors(path, entries, metadata,
                            [&](std::size_t entry, std::size_t offset, std::span<std::byte> chunk) {
                              REQUIRE(offset + chunk.size() <= data.at(entry).size());
                              REQUIRE(chunk.size() % size_of(entries[entry].dtype) == 0);
                              std::memcpy(chunk.data(), data[entry].data() + offset, chunk.size());
                            });
}

std::string data_of(const WeightFile& reader, std::size_t entry) {
  std::string data(reader.entries()[entry].bytes(), '\0');
  reader.read(entry, 0, std::as_writable_bytes(std::span(data)));
  return data;
}

TEST_CASE("safetensors keeps names, types, shapes, metadata and every bit, NaNs included") {
  const Entries entries{{"mask", DType::boolean, {3}},
                        {"odd \"name\"\n\xc3\xa9", DType::bf16, {1, 3}},
                        {"several chunks", DType::f32, {3, 800'001}},
                        {"", DType::f64, {}},
                        {"empty", DType::i64, {2, 0}},
                        {"half", DType::f16, {1, 1, 1, 1, 1, 1, 1, 5}},
                        {"counts", DType::i32, {2}},
                        {"pixels", DType::u8, {7}}};
  std::mt19937 random(7);
  std::vector<std::string> data;
  for (const TensorEntry& entry : entries) {
    for (char& byte : data.emplace_back(entry.bytes(), '\0')) byte = static_cast<char>(random());
  }
  data[2].replace(0, 4, "\x01\x00\xc0\x7f"s);  // a NaN with a payload
  const Metadata metadata{{"format", "pt"}, {"note", "a\\b\0c"s}};
  const ScratchFolder folder;
  write(folder.path("a"), entries, data, metadata);

  const WeightFile reader(folder.path("a"));
  CHECK(reader.metadata() == metadata);
  REQUIRE(reader.entries().size() == entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto found = std::find(reader.entries().begin(), reader.entries().end(), entries[i]);
    REQUIRE(found != reader.entries().end());
    CHECK((data_of(reader, found - reader.entries().begin()) == data[i]));
  }
}

TEST_CASE("a written safetensors file has a padded header and aligned tensors") {
  const ScratchFolder folder;
  write(folder.path("a"), {{"a", DType::u8, {1}}, {"b", DType::i32, {1}}}, {"x", "1234"});
  CHECK(contents_of(folder.path("a")) ==
        file_of(R"({"a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                R"("b":{"data_offsets":[0,4],"dtype":"I32","shape":[1]}}      )",
                "1234x"));
  write(folder.path("a"), {}, {});
  CHECK(contents_of(folder.path("a")) == file_of("{}      "));
}

TEST_CASE("a failed safetensors write leaves the old file whole and no other") {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  const TensorEntry entry{"w", DType::u8, {1}};
  check_file_error(path, "two tensors", [&] { write(path, {entry, entry}, {}); });
  check_file_error(path, "reserved", [&] { write(path, {{"__metadata__", DType::u8, {}}}, {}); });
  check_file_error(path, "UTF-8", [&] { write(path, {{"\xff", DType::u8, {}}}, {}); });
  check_file_error(path, "UTF-8", [&] { write(path, {}, {}, {{"note", "\xff"}}); });
  check_file_error(path, "negative", [&] { write(path, {{"w", DType::u8, {-1}}}, {}); });
  const auto lose_device = [](std::size_t, std::size_t, std::span<std::byte>) {
    throw Error("lost");
  };
  CHECK_THROWS_WITH(detail::write_safetensors(path, {&entry, 1}, {}, lose_device), "lost");
  CHECK(contents_of(path) == "old");
  CHECK(folder.names() == std::set{"a"s});
}

TEST_CASE("part of a tensor can be read, but nothing outside it") {
  const ScratchFolder folder;
  const std::string path = folder.path("a");
  write(path, {{"a", DType::u8, {4}}, {"b", DType::u8, {4}}}, {"abcd", "efgh"});
  const WeightFile reader(path);
  std::string part(2, '\0');
  const auto bytes = std::as_writable_bytes(std::span(part));
  reader.read(1, 1, bytes);
  CHECK(part == "fg");
  check_file_error(path, "'a' has 4 bytes", [&] { reader.read(0, 3, bytes); });
  check_file_error(path, "'a' has 4 bytes", [&] { reader.read(0, SIZE_MAX, bytes); });
  check_file_error(path, "index 2", [&] { reader.read(2, 0, bytes); });
}

TEST_CASE("an open safetensors file outlives a save over it, and notices being cut") {
  const ScratchFolder folder;
  const std::string path = folder.path("a");
  write(path, {{"a", DType::u8, {3}}}, {"old"});
  const WeightFile before(path);
  write(path, {{"a", DType::u8, {3}}}, {"new"});
  CHECK(data_of(before, 0) == "old");
  const WeightFile after(path);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  check_file_error(path, "cut short", [&] { data_of(after, 0); });
}

TEST_CASE("a safetensors file cut at any byte, or with bytes added, is an error") {
  const std::string whole = file_of('{' + tensor("a", "[4]", "[0,4]") + '}', "abcd");
  check_rejected("", "is empty");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    check_rejected(whole.substr(0, size), size < 8 ? "too few" : "cut short");
  }
  check_rejected(whole + '\n', "other bytes follow");
}

TEST_CASE("safetensors sizes are checked against the file before they are allocated") {
  check_rejected(length_field(32ULL << 30) + "{}", "34359738368 bytes");
  check_rejected(length_field(UINT64_MAX) + "{}", "not a safetensors file");
  check_rejected(length_field(99'000'000) + "{}", "the file has 10");
  check_rejected(file_of('{' + tensor("a", "[34359738368]", "[0,34359738368]") + '}', "abcd"),
                 "34359738368 bytes of data but it has 4");
}

TEST_CASE("a safetensors header that contradicts itself is an error that says how") {
  const std::string first = tensor("a", "[2]", "[0,2]") + ',';
  const std::vector<std::pair<std::string, std::string>> cases{
      {first + tensor("a", "[2]", "[2,4]"), "names 'a' twice"},
      {first + tensor("\\u0061", "[2]", "[2,4]"), "names 'a' twice"},
      {first + tensor("b", "[3]", "[1,4]"), "'a' and 'b' overlap"},
      {first + tensor("b", "[1]", "[3,4]"), "belong to no tensor"},
      {tensor("a", "[2]", "[0,4]", "F32"), "F32 [2] needs 8 bytes"},
      {tensor("a", "[4]", "[4,0]"), "a start and an end"},
      {tensor("a", "[4]", "[0,4,4]"), "a start and an end"},
      {tensor("a", "[-4]", "[0,4]"), "-4, which is not a size"},
      {tensor("a", "[4.0]", "[0,4]"), "not a size"},
      {tensor("a", "[[4]]", "[0,4]"), "not a size"},
      {tensor("a", "[4]", "[18446744073709551612,0]"), "not a size"},
      {tensor("a", "[4611686018427387905]", "[0,4]", "F32"), "too many elements"},
      {tensor("a", "[4294967296,4294967296]", "[0,0]"), "too many elements"},
      {tensor("a", "4", "[0,4]"), "\"shape\" is missing"},
      {tensor("a", "[4]", "[0,4]", "I16"), "tensor 'a': I16 [4] needs 8 bytes"},
      {R"("a":7)", "\"dtype\" is missing"},
      {R"("a":{"dtype":"U8","dtype":"U8"})", "names 'dtype' twice"},
      {R"("__metadata__":{"epoch":3})", "'epoch' is not a string"},
      {R"("__metadata__":[])", "not a JSON object"},
  };
  for (const auto& [members, reason] : cases) {
    check_rejected(file_of('{' + members + '}', "abcd"), reason);
  }
}

TEST_CASE("a safetensors header that is not plain, shallow JSON is an error") {
  check_rejected(file_of(""), "no JSON object");
  check_rejected(file_of("[]"), "no JSON object");
  check_rejected(file_of("{"), "not valid JSON");
  check_rejected(file_of("{}x"), "not valid JSON");
  check_rejected(file_of("{\"\xff\":1}"), "not valid JSON");
  check_rejected(file_of("{\"a\":1e999}"), "not valid JSON");
  check_rejected(file_of("{}\0x"s), "null character");
  check_rejected(file_of("{\"a\":" + std::string(100'000, '[')), "nested");
  std::string list = "{\"a\":[0";
  for (int i = 0; i < 100; ++i) list += ",0";
  check_rejected(file_of(list + "]}"), "list of more than");
}

TEST_CASE("files mistaken for safetensors are named for what they are") {
  check_rejected("PK\x03\x04\0\0\x08\x08\0\0"s, "zip directory");
  check_rejected("version 1 of a pointer\n", "Git LFS");
  check_rejected("\x1f\x8b\x08\0\0\0\0\0\0\x03"s, "gunzip");
}

TEST_CASE("null metadata and unknown fields of a tensor are allowed") {
  const ScratchFolder folder;
  const WeightFile reader(folder.write(
      "a", file_of(R"({"__metadata__":null,)"
                   R"("a":{"dtype":"U8","shape":[],"data_offsets":[0,1],"more":{"b":[true]}}})",
                   "x")));
  CHECK(reader.metadata().empty());
  CHECK(Entries(reader.entries().begin(), reader.entries().end()) == Entries{{"a", DType::u8, {}}});
}

TEST_CASE("integers and 8-bit floats that Ebb lacks are widened exactly") {
  struct Case {
    std::string type, data, values;
    DType dtype;
  };
  const Context context({.device = "cpu", .threads = 1});
  const ScratchFolder folder;
  // The floats are each format's largest, its least above zero, and one that is not finite.
  for (const Case& each : std::vector<Case>{
           {"I8", "\x80\x7f\xff", "-128 127 -1 ", DType::i8},
           {"I16", "\0\x80\1\2\xff\xff"s, "-32768 513 -1 ", DType::i32},
           {"U16", "\0\x80\1\2\xff\xff"s, "32768 513 65535 ", DType::i32},
           {"U32", "\1\0\0\0\0\0\0\x80\xff\xff\xff\xff"s, "1 2147483648 4294967295 ", DType::i64},
           {"U64", length_field(1) + length_field(0) + length_field(1ULL << 40),
            "1 0 1099511627776 ", DType::i64},
           {"F8_E4M3", "\x7e\x81\x7f", "448 -0.001953125 nan ", DType::f32},
           {"F8_E5M2", "\x7b\x01\xfc", "57344 1.52587890625e-05 -inf ", DType::f32},
           {"F8_E4M3FNUZ", "\xff\x01\x80", "-240 0.0009765625 nan ", DType::f32},
           {"F8_E5M2FNUZ", "\x7f\x01\x80", "57344 7.62939453125e-06 nan ", DType::f32},
           {"F8_E8M0", "\xfe\0\xff"s, "1.7014118346046923e+38 5.877471754111438e-39 nan ",
            DType::f32},
       }) {
    INFO(each.type);
    const std::string member =
        tensor("a", "[3]", fmt::format("[0,{}]", each.data.size()), each.type);
    const std::string path = folder.write("a", file_of(" {" + member + '}', each.data));
    const Tensor read = read_tensors(path, context.device()).at("a");
    std::string values;
    for (const double value : read.to_vector<double>()) values += fmt::format("{} ", value);
    CHECK(read.dtype() == each.dtype);
    CHECK(values == each.values);
  }
}

TEST_CASE("a tensor that Ebb cannot hold is an error only for whoever asks for it") {
  const Context context({.device = "cpu", .threads = 1});
  const ScratchFolder folder;
  for (const auto& [odd, reason] : std::vector<std::pair<std::string, std::string>>{
           {tensor("odd", "[1]", "[0,8]", "C64"), "type C64"},
           {tensor("odd", "[16]", "[0,8]", "F4"), "type F4"},
           {tensor("odd", "[1,1,1,1,1,1,1,1,8]", "[0,8]"), "9 axes"},
           {tensor("odd", "[1]", "[0,8]", "U64"), "too large for i64"}}) {
    const std::string path =
        folder.write("a", file_of('{' + odd + ',' + tensor("w", "[1]", "[8,9]", "F8_E5M2") + '}',
                                  length_field(UINT64_MAX) + '\x44'));
    CHECK(read_tensors(path, context.device(), {"w"}).at("w").item() == 4);
    const TensorMap all = read_tensors(path, context.device());
    CHECK((all.size() == 1 && all.at("w").item() == 4));
    check_file_error(path, reason, [&] { read_tensors(path, context.device(), {"odd"}); });
    const Model model(context);
    const Parameter w = model.add("w", {1}, init::constant(0));
    CHECK(load(path, model, {.allow_unexpected = true}).unexpected == std::vector{"odd"s});
    CHECK(w.value().item() == 4);
    w.set({0});
    model.add_buffer("odd", {1}, init::constant(0), {.dtype = DType::i64});
    check_file_error(path, reason, [&] { load(path, model); });
    CHECK(w.value().item() == 0);
  }
}

TEST_CASE("an index gives the tensors of all its shards, also through the links of a cache") {
  const Context context({.device = "cpu", .threads = 1});
  const ScratchFolder folder;
  for (const char* name : {"blobs", "snapshot"})
    std::filesystem::create_directory(folder.path(name));
  const Tensor three(context.device(), {1}, {3}), five(context.device(), {1}, {5});
  write_tensors(folder.path("blobs/one.safetensors"), {{"u", three}, {"v", three}});
  write_tensors(folder.path("blobs/two.safetensors"), {{"v", five}});
  const auto index = [&](const std::string& second) {
    return folder.write("blobs/index", R"({"metadata": {"total_size": 8}, "weight_map": )"
                                       R"({"u": "one.safetensors", )" +
                                           second + "}}");
  };
  const std::string plain = index(R"("v": "two.safetensors")");
  for (const std::string name : {"one.safetensors", "two.safetensors", "index"})
    std::filesystem::create_symlink("../blobs/" + name, folder.path("snapshot/" + name));
  const Model model(context);
  const Parameter u = model.add("u", {1}, init::constant(0)),
                  v = model.add("v", {1}, init::constant(0));
  for (const std::string& path : {plain, folder.path("snapshot/index")}) {
    v.set({0});
    load(path, model);
    CHECK((u.value().item() == 3 && v.value().item() == 5));
    CHECK(read_tensors(path, context.device()).at("v").item() == 5);
  }

  u.set({0});
  const auto replace_shard = [&](const std::string& name) {
    write_tensors(folder.path("blobs/one.safetensors"), {{"u", five}});
    std::filesystem::last_write_time(folder.path("blobs/one.safetensors"),
                                     std::filesystem::last_write_time(plain));
    return name;
  };
  check_file_error("one.safetensors", "being written",
                   [&] { load(plain, model, {.rename = replace_shard}); });
  for (const auto& [second, reason] : std::vector<std::pair<std::string, std::string>>{
           {R"("v": "three.safetensors")", "its shard 'three.safetensors': No such file"},
           {R"("v": "../blobs/two.safetensors")", "without '..'"},
           {R"("x": "two.safetensors")", "its shard 'two.safetensors' lacks 'x'"},
           {R"("v": 2)", "not a string"}}) {
    const std::string path = index(second);
    check_file_error(path, reason, [&] { load(path, model); });
  }
  CHECK(u.value().item() == 0);
  const std::string config = folder.write("config.json", R"({"layers": 2})");
  check_file_error(config, "no \"weight_map\"", [&] { load(config, model); });
}

TEST_CASE("a safetensors file with random damage is refused or still reads within its bounds") {
  const ScratchFolder folder;
  const std::string whole =
      file_of(R"({"__metadata__":{"a":"b"},)" + tensor("a", "[2,2]", "[0,4]") + ',' +
                  tensor("b", "[1]", "[4,8]", "F32") + '}',
              "abcdefgh");
  const std::string letters = "0123456789-.e[]{},:\" \0\xff"s;
  std::mt19937 random(7);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = letters[random() % letters.size()];
    std::optional<WeightFile> reader;
    try {
      reader.emplace(folder.write("a", damaged));
    } catch (const Error&) {
      ++refused;
      continue;
    }
    if (!reader->entries()[0].type || !reader->entries()[1].type) continue;
    CHECK(data_of(*reader, 0) + data_of(*reader, 1) == damaged.substr(damaged.size() - 8));
  }
  CHECK(refused > 500);
}

template <class T>
T number_at(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

double decode_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 ? -size : size;
}

double decode(DType dtype, const char* bytes) {
  switch (dtype) {
    case DType::f32: return number_at<float>(bytes);
    case DType::f64: return number_at<double>(bytes);
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{number_at<std::uint16_t>(bytes)} << 16);
    case DType::f16: return decode_half(number_at<std::uint16_t>(bytes));
    case DType::i64: return static_cast<double>(number_at<std::int64_t>(bytes));
    case DType::i32: return number_at<std::int32_t>(bytes);
    default: return number_at<std::uint8_t>(bytes);
  }
}

void check_values(const std::string& data, DType dtype, const nlohmann::json& expected) {
  REQUIRE(data.size() == expected.size() * size_of(dtype));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double value = decode(dtype, data.data() + i * size_of(dtype));
    if (expected[i].is_string()) {  // "inf", "-inf" or "nan"
      CHECK((std::isnan(value) ? "nan" : std::to_string(value)) == expected[i].get<std::string>());
    } else if (expected[i].is_boolean()) {
      CHECK(value == static_cast<double>(expected[i].get<bool>()));
    } else {
      CHECK(value == expected[i].get<double>());
    }
  }
}

TEST_CASE("files from the safetensors library have the values that it reads from them" *
          doctest::skip(reference_folder().empty())) {
  const std::string folder = reference_folder() + "/formats/";
  const auto files = nlohmann::json::parse(contents_of(folder + "expected.json")).at("safetensors");
  REQUIRE_FALSE(files.empty());
  for (const auto& file : files.items()) {
    const WeightFile reader(folder + file.key());
    const nlohmann::json& metadata = file.value().at("metadata");
    CHECK(reader.metadata() == (metadata.is_null() ? Metadata{} : metadata.get<Metadata>()));
    const nlohmann::json& tensors = file.value().at("tensors");
    REQUIRE(reader.entries().size() == tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const TensorEntry& entry = reader.entries()[i];
      INFO(file.key(), ": ", entry.name);
      const nlohmann::json& expected = tensors.at(entry.name);
      std::string type = expected.at("stored_dtype");
      for (char& letter : type) letter = static_cast<char>(std::tolower(letter));
      CHECK(to_string(entry.dtype) == type);
      CHECK(entry.shape == Shape(expected.at("shape").get<std::vector<std::int64_t>>()));
      check_values(data_of(reader, i), entry.dtype, expected.at("values"));
    }
  }
}

}  // namespace
}  // namespace ebb::testing
