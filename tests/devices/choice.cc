// Choosing devices on made-up machines.
#include "devices/context/device_choice.h"
#include "tests/devices/small_device.h"

namespace ebb::test {
namespace {

using namespace detail;
using Ids = std::vector<int>;

Machine four_gpus() {
  const auto gpu = [](const char* model, std::size_t gigabytes, const char* problem = "") {
    return DeviceInfo{"", model, "9.0", gigabytes << 30, std::size_t{80} << 30, problem};
  };
  Machine machine;
  machine.gpus = {gpu("A", 10), gpu("B", 70, "too old"), gpu("C", 40), gpu("D", 10)};
  return machine;
}

Machine no_gpu() {
  Machine machine;
  machine.gpu_problem = "there is no driver";
  return machine;
}

DeviceChoice choose(const char* text, const Machine& machine = four_gpus()) {
  return choose_devices(parse_device_request(text), machine);
}

OpenedDevices open(const char* text, const Ids& failing) {
  return open_devices(parse_device_request(text), four_gpus(), [&](int id) {
    if (std::count(failing.begin(), failing.end(), id) > 0) throw Error("busy");
    return make_cpu_backend({});
  });
}

}  // namespace

TEST_CASE("auto takes the usable GPU with most free memory and says why") {
  const DeviceChoice choice = choose("auto");
  CHECK(choice.ids == Ids{2});
  CHECK(choice.reason ==
        "Using gpu:2 (C, 40 GB free), the usable GPU with most free memory, passing over gpu:1 (B, "
        "unusable: too old).");
}

TEST_CASE("auto takes the CPU when no GPU is usable and says why") {
  CHECK(choose("auto", no_gpu()).ids == Ids{cpu_id});
  CHECK(choose("auto", no_gpu()).reason ==
        "Using cpu, since no GPU is usable: there is no driver.");
  Machine machine = four_gpus();
  machine.gpus = {machine.gpus[1]};
  CHECK(choose("auto", machine).ids == Ids{cpu_id});
  CHECK(contains(choose("auto", machine).reason, "too old"));
}

TEST_CASE("a number of GPUs takes the freest, and the lower id in a tie") {
  CHECK(choose("gpu").ids == Ids{2});
  CHECK(choose("gpus:2").ids == Ids{2, 0});
  CHECK(choose("gpus:3").ids == Ids{2, 0, 3});
}

TEST_CASE("lists keep their order, in any letter case and with stray spaces") {
  CHECK(choose(" GPU:3 , gpu : 0,Cpu ").ids == Ids{3, 0, cpu_id});
  CHECK(choose("\tAuto ").ids == Ids{2});
  CHECK(choose("GPUs: 2").ids == Ids{2, 0});
  CHECK(choose("CPU", no_gpu()).ids == Ids{cpu_id});
}

TEST_CASE("a request that cannot be met lists what exists") {
  const std::string inventory =
      "; this machine has cpu, gpu:0 (A, 10 GB free), gpu:1 (B, unusable: too old), gpu:2 (C, 40 "
      "GB free), gpu:3 (D, 10 GB free)";
  const auto refused = [&](const char* text, const std::string& why) {
    CHECK(error_of([&] { choose(text); }) ==
          "device = \"" + std::string(text) + "\": " + why + inventory);
  };
  refused("gpu:0,GPU:00", "gpu:0 is named twice (logical devices are gpu:0.0 and gpu:0.1)");
  refused("cpu,cpu", "cpu is named twice (logical devices are cpu:0 and cpu:1)");
  refused("cpu:0..2,cpu:1", "cpu:1 is named twice (logical devices are cpu:0 and cpu:1)");
  refused("gpu:0,gpu:4", "there is no gpu:4");
  refused("gpu:1", "gpu:1 cannot be used");
  refused("gpus:4", "it needs 4 GPUs but can use only 3");
  for (const char* text : {"gpu", "gpu:0", "gpus:2"}) {
    CHECK(contains(error_of([&] { choose(text, no_gpu()); }),
                   "this machine has cpu and no GPU (there is no driver)"));
  }
}

TEST_CASE("logical devices share a processor") {
  const DeviceChoice choice = choose("cpu:0..1, gpu:2.0..1, GPU:0.5");
  CHECK(choice.ids == Ids{cpu_id, cpu_id, 2, 2, 0});
  CHECK(choice.reason == "Using cpu:0, cpu:1, gpu:2.0, gpu:2.1, gpu:0.5, as asked.");
}

TEST_CASE("a request that cannot be read shows the right forms") {
  for (const std::string text :
       {"", "cuda", "gpu:", "gpu:-1", "gpu:1x", "gpus:0", "gpus", "gpu:0,", "gpu:0,1", "auto,cpu",
        "gpu:0:1", "cpu:", "cpu:2..1", "cpu:0..99999", "gpu:0.", "gpu:0..1", "gpu:99999999999"}) {
    CAPTURE(text);
    CHECK(contains(error_of([&] { parse_device_request(text); }), "such as \"gpu:0,gpu:2\""));
  }
}

TEST_CASE("auto moves on from a GPU that fails to open, to the next and then the CPU") {
  const OpenedDevices next = open("auto", {2});
  CHECK(next.choice.ids == Ids{0});
  CHECK(next.backends.at(0) != nullptr);
  CHECK(contains(next.choice.reason, "gpu:2 (C, unusable: it failed to open: busy)"));
  const OpenedDevices last = open("auto", {0, 2, 3});
  CHECK(last.choice.ids == Ids{cpu_id});
  CHECK(contains(last.choice.reason, "gpu:3 (D, unusable: it failed to open: busy)"));
}

TEST_CASE("a request for GPUs never falls back to the CPU") {
  CHECK(open("gpus:2", {0}).choice.ids == Ids{2, 3});
  CHECK(contains(error_of([] { open("gpu", {0, 2, 3}); }), "no GPU is usable"));
  CHECK(contains(error_of([] { open("gpu:2", {2}); }), "it failed to open: busy"));
}

}  // namespace ebb::test
