// A program that does not link to Ebb loads and unloads a plug-in that does.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <unistd.h>

#include <cfenv>
#include <clocale>

#include "tests/framework/embedding/process.h"

namespace ebb::test {
namespace {

double run_plugin() {
  void* plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
  REQUIRE_MESSAGE(plugin != nullptr, dlerror());  // NOLINT(concurrency-mt-unsafe): one thread
  CHECK(count_mappings("libebb.so") > 0);
  const auto train = reinterpret_cast<double (*)(const char*)>(dlsym(plugin, "plugin_train"));
  REQUIRE((train != nullptr));
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("ebb-" + std::to_string(getpid()) + ".safetensors");
  const double loss = train(path.c_str());
  std::filesystem::remove(path);
  CHECK(dlclose(plugin) == 0);
  return loss;
}

}  // namespace

TEST_CASE("loading the library leaves denormal numbers, rounding and the locale alone") {
  const std::string locale = std::setlocale(LC_ALL, nullptr);  // NOLINT(concurrency-mt-unsafe)
  run_plugin();
  const volatile float tiny = 1e-38F;
  CHECK(tiny / 100 * 100 > 0);
  CHECK(std::fegetround() == FE_TONEAREST);
  CHECK(std::setlocale(LC_ALL, nullptr) == locale);  // NOLINT(concurrency-mt-unsafe)
}

TEST_CASE("dlclose unloads the library, and leaves no thread, file or memory behind") {
  const double first = run_plugin();
  CHECK(first > 0);
  const auto files = entries_of("/proc/self/fd");
  for (int i = 0; i < 3; ++i) run_plugin();
  const std::size_t heap = heap_bytes();
  for (int i = 0; i < 10; ++i) {
    CHECK(run_plugin() == first);
    CHECK(count_mappings("libebb.so") == 0);
  }
  CHECK(heap_bytes() <= heap + 32768);  // Freed blocks in glibc's caches count as used.
  CHECK(entries_of("/proc/self/task").size() == (is_emulated() ? 2 : 1));
  CHECK(entries_of("/proc/self/fd").size() == files.size());
}

}  // namespace ebb::test
