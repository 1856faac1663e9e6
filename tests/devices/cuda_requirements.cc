// Which drivers, GPUs and versions of cuDNN Ebb takes, decided with none of them at hand.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <ebb/context.h>
#include <sys/wait.h>
#include <unistd.h>

#include "devices/cuda/cudnn/attention_support.h"
#include "devices/cuda/runtime/requirements.h"
#include "tests/framework/embedding/process.h"

namespace ebb::detail::gpu {
namespace {

bool mentions(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

TEST_CASE("a driver must be of 12.3 or later, and of the toolkit's major version or a later one") {
  CHECK(mentions(driver_problem(12020, 12080), "for CUDA 12.2, and at least 12.3"));
  CHECK(mentions(driver_problem(11080, 12050), "for CUDA 11.8, and at least 12.3"));
  CHECK(mentions(driver_problem(12090, 13010), "for CUDA 12.9, and at least 13.0"));
  CHECK(driver_problem(12030, 12080).empty());
  CHECK(driver_problem(13000, 13010).empty());
  CHECK(driver_problem(13000, 12050).empty());
}

TEST_CASE("a GPU needs machine code of its family, or a driver that reads the toolkit's PTX") {
  const std::array built{90, 86};
  for (const int runs : {86, 89, 90})
    CHECK(architecture_problem(runs, built, 12030, 12080).empty());
  CHECK(mentions(architecture_problem(80, built, 13000, 12080), "compute capability 8.6; add 80"));
  CHECK(mentions(architecture_problem(120, built, 13000, 13010), "CUDA 13.1, not 13.0"));
  CHECK(architecture_problem(120, built, 13010, 13010).empty());
}

TEST_CASE("a driver that is missing, old or broken, or that a parent started, is turned down") {
  Machine machine;
  CHECK_FALSE(start_driver(machine, "libno-such-driver.so"));
  CHECK(machine.gpu_problem == "no NVIDIA driver is installed");

  const std::string path =
      std::filesystem::canonical("/proc/self/exe").replace_filename("libstand_in_driver.so");
  void* library = dlopen(path.c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);
  const auto starts = [&](int version, int status) {
    *static_cast<int*>(dlsym(library, "stand_in_version")) = version;
    *static_cast<int*>(dlsym(library, "stand_in_status")) = status;
    return start_driver(machine, path.c_str());
  };
  CHECK_FALSE(starts(12020, 0));
  CHECK(mentions(machine.gpu_problem, "for CUDA 12.2, and at least 12.3"));
  CHECK(machine.driver_version == "CUDA 12.2");
  CHECK_FALSE(starts(12030, 100));
  CHECK(mentions(machine.gpu_problem, "the card is unplugged"));
  CHECK(starts(12030, 0));
  CHECK(machine.gpu_problem.empty());

  const pid_t child = fork();
  if (child == 0) _exit(!starts(12030, 0) && mentions(machine.gpu_problem, "forked") ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("with no driver, auto loads no library of CUDA" *
          doctest::skip(dlopen("libcuda.so.1", RTLD_LAZY) != nullptr)) {
  CHECK(mentions(Context().reason(), "no NVIDIA driver is installed"));
  for (const char* name : {"libebb-cuda", "libcudnn", "libcublas", "libcurand"}) {
    CHECK(test::count_mappings(name) == 0);
  }
}

TEST_CASE("attention is fused only by versions of cuDNN and on GPUs that compute it rightly") {
  const Attention plain{.keys = 128, .width = 64};
  for (const std::size_t faulty : {90900, 91000, 91001}) CHECK_FALSE(can_fuse(plain, faulty, 90));
  CHECK(can_fuse(plain, 91002, 80));
  CHECK_FALSE(can_fuse(plain, 91900, 75));

  Attention dropping = plain;
  dropping.dropout = 0.1;
  for (const std::size_t faulty : {91100, 91301}) CHECK_FALSE(can_fuse(dropping, faulty, 90));
  CHECK(can_fuse(dropping, 91400, 90));
  CHECK_FALSE(can_fuse(dropping, 91900, 100));
  dropping.dropout = 0.125;
  CHECK(can_fuse(dropping, 91900, 100));
}

TEST_CASE("attention is not fused beyond cuDNN's sizes, nor with a scale that is not positive") {
  for (const Attention& refused : {Attention{.dtype = DType::f32, .keys = 128},
                                   {.keys = 1},
                                   {.keys = 128, .width = 60},
                                   {.keys = 128, .width = 136},
                                   {.batch = 65536, .keys = 128},
                                   {.keys = 1 << 26},
                                   {.keys = 128, .scale = 0},
                                   {.keys = 128, .scale = -1},
                                   {.keys = 128, .scale = 1e-50},
                                   {.keys = 128, .dropout = 1}}) {
    CHECK_FALSE(can_fuse(refused, 91900, 90));
  }
}

TEST_CASE("attention's gradient masks the keys after the last, unless they end with a tile") {
  for (const std::int64_t keys : {2, 64, 192, 197, 1216}) {
    CHECK(must_mask_tail({.kind = Attention::Kind::gradient, .keys = keys}));
  }
  CHECK_FALSE(must_mask_tail({.kind = Attention::Kind::gradient, .keys = 384}));
}

}  // namespace
}  // namespace ebb::detail::gpu
