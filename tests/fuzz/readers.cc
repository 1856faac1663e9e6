// The libFuzzer target for every reader. EBB_FUZZ names the reader; tools/fuzz builds and runs it.
#include <ebb/conllu.h>
#include <ebb/csv.h>
#include <ebb/idx.h>
#include <ebb/trees.h>
#include <ebb/word_vectors.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <map>

#include "framework/formats/array_files.h"
#include "framework/formats/weight_files.h"
#include "tests/fuzz/targets.h"

namespace {

using namespace ebb;
using namespace ebb::detail;
using namespace ebb::fuzz;

void check_array(const HostArray& array) { require(array.data.size() == array.bytes()); }

void fuzz_csv(const std::string& path) {
  const Table table = read_csv(path);
  require(table.rows > 0);
  for (const Column& column : table.columns) require(column.values.size() == table.rows);
  table.column(table.columns.at(0).name);
  read_csv(path, {.separator = ';', .decimal = ',', .header = false, .skip_lines = 1});
}

void fuzz_weights(const std::string& path) {
  const WeightFiles files(path);
  files.verify();
  for (const FileTensor& tensor : files.tensors()) {
    // A tensor of PyTorch may repeat its elements.
    std::vector<std::byte> bytes(std::min<std::uint64_t>(tensor.bytes(), 1 << 16));
    if (tensor.type) files.read(tensor, 0, bytes);
  }
}

void fuzz_idx(const std::string& path) {
  const IdxArrayOf<double> array = read_idx<double>(path);
  require(std::ssize(array.values) == array.shape.size());
  read_idx<std::uint8_t>(path);
}

void fuzz_vocabulary(const std::string& path) {
  Vocabulary words;
  load(path, words);
  for (int id = 0; id < words.size(); ++id) require(words.id(words.word(id)) == id);
  require(words.pruned(2).size() <= words.size());
}

void fuzz_word_vectors(const std::string& path) {
  const WordVectors vectors = read_word_vectors(path);
  require(std::ssize(vectors.values) == vectors.shape.size());
}

using Reader = void (*)(const std::string& path);

Reader chosen_reader() {
  const std::map<std::string, Reader> readers{
      {"checkpoint", fuzz_checkpoint},
      {"conllu", [](const std::string& path) { read_conllu(path); }},
      {"csv", fuzz_csv},
      {"dynet", [](const std::string& path) { read_dynet_file(path, check_array); }},
      {"idx", fuzz_idx},
      {"npy", [](const std::string& path) { check_array(read_npy_file(path)); }},
      {"npz", [](const std::string& path) { read_npz_file(path, check_array); }},
      {"options", fuzz_options},
      {"pytorch", fuzz_weights},
      {"safetensors", fuzz_weights},
      {"trees", [](const std::string& path) { read_trees(path); }},
      {"vocabulary", fuzz_vocabulary},
      {"word_vectors", fuzz_word_vectors}};
  const char* name = std::getenv("EBB_FUZZ");
  return readers.at(name ? name : "");
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Reader reader = chosen_reader();
  // Readers take paths, and a file in memory has one.
  const Descriptor file(::memfd_create("input", 0));
  require(::write(file.get(), data, size) == static_cast<ssize_t>(size));
  // Readers would wait a moment for the writer of a new file.
  require(::futimens(file.get(), std::array<timespec, 2>{}.data()) == 0);
  try {
    reader("/proc/self/fd/" + std::to_string(file.get()));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
