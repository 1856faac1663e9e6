// Contexts, their options and flags, and their devices.
#include <dlfcn.h>
#include <ebb/context.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "devices/base/modules.h"
#include "devices/context/host.h"
#include "tests/devices/small_device.h"
#include "tests/devices/test_devices.h"

namespace ebb::test {
namespace {

using namespace detail;
using Words = std::vector<std::string>;

class CommandLine {
 public:
  explicit CommandLine(Words words) : words_(std::move(words)) {
    for (std::string& word : words_) argv_.push_back(word.data());
    argv_.push_back(nullptr);
  }
  ContextOptions take(const ContextOptions& defaults = {}) {
    return take_options(argc_, argv_.data(), defaults);
  }
  Words left() const {
    CHECK(argv_[argc_] == nullptr);
    return {argv_.begin(), argv_.begin() + argc_};
  }

 private:
  Words words_;
  std::vector<char*> argv_;
  int argc_ = static_cast<int>(words_.size());
};

float next_draw(const Device& device) {
  return uniform_at(state_of(device).next_random_stream(), 0);
}

std::array<float, 4> next_fill(const Device& device) {
  std::array<float, 4> values{};
  const Block block(device, sizeof values);
  state_of(device).fill_random({.count = 4}, block.data());
  state_of(device).backend().download(values.data(), block.data(), sizeof values);
  return values;
}

/// The quota found among made-up files of /proc and /sys.
std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  std::string root = std::filesystem::temp_directory_path() / "ebb-cgroup-XXXXXX";
  REQUIRE(mkdtemp(root.data()) != nullptr);
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }
  const std::optional<int> quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

}  // namespace

TEST_ON_DEVICES("a context finds its devices and the CPU by name") {
  const Context context({.device = device});
  REQUIRE(context.devices().size() == 1);
  CHECK(context.device().is_gpu() == (device == "gpu"));
  CHECK(context.device().name().starts_with(device));
  CHECK(context.device(context.device().name()) == context.device());
  CHECK(context.device(device) == context.device());
  CHECK(context.device(" CPU").name() == "cpu");
  CHECK(contains(context.reason(), context.device().name()));
  CHECK(contains(error_of([&] { context.device("gpu:99"); }), "only " + context.device().name()));
  CHECK(Context(context).device() == context.device());
  CHECK(Context({.device = device}).device() != context.device());
}

TEST_CASE("auto agrees with the survey of this machine") {
  const Machine machine = survey_machine();
  CHECK(machine.cpu.name == "cpu");
  CHECK(machine.cpu.capability == cpu_instruction_sets().front());
  CHECK(machine.cpu.free_bytes > 0);
  CHECK(machine.cpu.free_bytes <= machine.cpu.total_bytes);
  CHECK(machine.gpus.empty() != machine.gpu_problem.empty());
  CHECK(Context().device().is_gpu() == has_gpu());
  CHECK(contains(error_of([] { Context({.device = "gpu:999"}); }), "this machine has cpu"));
}

TEST_CASE("asking for the CPU does not load the CUDA back end") {
  // A small part of glibc that nothing else loads takes the module's place.
  const char* stand_in = "libanl.so.1";
  const auto loaded = [&] { return dlopen(stand_in, RTLD_NOW | RTLD_NOLOAD) != nullptr; };
  const char* setting = std::getenv("EBB_CUDA_MODULE");
  const std::string old = setting != nullptr ? setting : "";
  setenv("EBB_CUDA_MODULE", stand_in, 1);
  CHECK_NOTHROW(Context({.device = " CPU "}));
  CHECK(!loaded());
  std::string problem;
  CHECK(load_module(cuda_module_file, problem) == nullptr);
  CHECK(contains(problem, "libanl.so.1 is not"));
  CHECK(loaded());
  setenv("EBB_CUDA_MODULE", old.c_str(), 1);
}

TEST_CASE("a number of threads out of range is an error") {
  CHECK(contains(error_of([] { Context({.device = "cpu", .threads = -1}); }), "threads = -1"));
  CHECK_THROWS_AS(Context({.device = "cpu", .threads = 1000000}), Error);
}

TEST_CASE("the number of cores follows the affinity mask") {
  cpu_set_t all, one{};
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CHECK(usable_cores() <= CPU_COUNT(&all));
  const int current = sched_getcpu();
  CPU_SET(current, &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(usable_cores() == 1);
  REQUIRE(sched_setaffinity(0, sizeof all, &all) == 0);
}

TEST_CASE("processes share the cores that their masks have in common, and the quota") {
  using Shares = std::vector<int>;
  const auto cores = [](int first, int count) { return ~(~CoreSet() << count) << first; };
  const auto shares = [](const std::vector<CoreSet>& masks, std::optional<int> quota = {}) {
    Shares all;
    all.reserve(masks.size());
    for (const CoreSet& own : masks) all.push_back(share_of_cores(own, masks, quota));
    return all;
  };
  CHECK(shares({cores(0, 8), cores(0, 8)}) == Shares{4, 4});
  CHECK(shares(std::vector(3, cores(2000, 6))) == Shares{2, 2, 2});
  CHECK(shares(std::vector(3, cores(0, 2))) == Shares{1, 1, 1});
  CHECK(shares({cores(0, 2), cores(2, 6)}) == Shares{2, 6});
  CHECK(shares({cores(0, 8), cores(0, 8), cores(8, 8)}) == Shares{4, 4, 8});
  CHECK(shares({cores(0, 4), cores(0, 8)}) == Shares{2, 6});

  CHECK(shares({cores(0, 64)}, 5) == Shares{5});
  CHECK(shares(std::vector(4, cores(0, 64)), 8) == Shares{2, 2, 2, 2});
  CHECK(shares({cores(0, 2), cores(2, 6)}, 8) == Shares{2, 6});
  CHECK(shares({cores(0, 4), cores(4, 12)}, 8) == Shares{2, 6});
  CHECK(shares({cores(0, 4), cores(4, 4)}, 1) == Shares{1, 1});
}

TEST_CASE("the CPU quota is the tightest of the control groups, rounded up") {
  CHECK(!quota_with({}));
  CHECK(!quota_with({{"/proc/self/cgroup", "0::/"}, {"/sys/fs/cgroup/cpu.max", "max 100000"}}));
  CHECK(quota_with({{"/proc/self/cgroup", "0::/a/b"},
                    {"/sys/fs/cgroup/a/b/cpu.max", "800000 100000"},
                    {"/sys/fs/cgroup/a/cpu.max", "250000 100000"}}) == 3);
  CHECK(quota_with({{"/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/hidden"},
                    {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"},
                    {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}) == 1);
  CHECK(!quota_with({{"/proc/self/cgroup", "4:cpu:/"},
                     {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                     {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}));
}

TEST_CASE("size descriptors are a total or four numbers of MB") {
  CHECK(parse_pool_sizes("") == PoolSizes{});
  CHECK(parse_pool_sizes(" 8 ") == PoolSizes{2 << 20, 2 << 20, 2 << 20, 2 << 20});
  CHECK(parse_pool_sizes("1, 2,3 ,0") == PoolSizes{1 << 20, 2 << 20, 3 << 20, 0});
  CHECK(parse_pool_limits("8").total == 8 * megabyte);
  CHECK(!parse_pool_limits("8").each);
  CHECK(!parse_pool_limits("").total);
}

TEST_CASE("a bad size descriptor shows the right forms") {
  for (const std::string text : {"1,2", "abc", "-5", "12x", "+5", "1.5", "1e3", "0x10", "1 2", ",",
                                 "1,2,3,", "1,2,3,4,5", "17592186044416", "99999999999999999999"}) {
    const std::string error = error_of([&] { Context({.device = "cpu", .memory = text}); });
    CAPTURE(error);
    CHECK(error.starts_with("memory = \"" + text + '"'));
    CHECK((contains(error, "\"512\"") && contains(error, "\"256,128,64,64\"")));
    CHECK(error_of([&] { Context({.memory_limit = text}); }).starts_with("memory_limit = "));
  }
}

TEST_CASE("byte counts print in the largest unit that fits") {
  CHECK(format_bytes(1023) == "1023 bytes");
  CHECK(format_bytes(1536) == "1.5 KB");
  CHECK(format_bytes(512 * megabyte) == "512 MB");
  CHECK(format_bytes(SIZE_MAX) == "16 EB");
}

TEST_ON_DEVICES("a seed fixes a device's random numbers, and reseed restarts them") {
  const Device on = Context({.device = device, .seed = 7}).device();
  const float first = next_draw(on);
  const std::array<float, 4> fill = next_fill(on);
  CHECK(next_draw(on) != first);
  CHECK(fill[0] != first);
  CHECK(next_draw(Context({.device = "cpu", .seed = 7}).device()) == first);
  CHECK(next_draw(Context({.device = device, .seed = 8}).device()) != first);
  on.reseed(7);
  CHECK(next_draw(on) == first);
  CHECK(next_fill(on) == fill);
}

TEST_CASE("devices with one seed and different ordinals draw different numbers") {
  const SmallDevice first(4 * megabyte), second(4 * megabyte, 1000 * megabyte, 1);
  CHECK(next_draw(first.device) != next_draw(second.device));
  CHECK(next_fill(first.device) != next_fill(second.device));
}

TEST_CASE("a context's GPU and CPU draw different numbers [gpu]" * doctest::skip(!has_gpu())) {
  const Context context({.device = "gpu"});
  CHECK(next_draw(context.device()) != next_draw(context.device("cpu")));
}

TEST_CASE("take_options takes Ebb's flags and leaves the rest in order") {
  CommandLine line({"train", "--ebb-device", "gpu:1", "-v", "--ebb-seed=18446744073709551615",
                    "--ebb-memory=1,2,3,4", "data", "--ebb-threads", "3", "--", "--ebb-seed=1"});
  const ContextOptions options = line.take({.tf32 = false});
  CHECK(options.device == "gpu:1");
  CHECK(options.seed == UINT64_MAX);
  CHECK(options.memory == "1,2,3,4");
  CHECK(options.threads == 3);
  CHECK(!options.tf32);
  CHECK(line.left() == Words{"train", "-v", "data", "--", "--ebb-seed=1"});
  CHECK(CommandLine({}).take({.seed = 4}).seed == 4);
}

TEST_CASE("take_options leaves argv alone when a flag is wrong") {
  for (const char* wrong : {"--ebb-seed", "--ebb-seed=", "--ebb-seed=-1", "--ebb-threads=2x",
                            "--ebb-memory=1,2", "--ebb-device=tpu", "--ebb-sed=1"}) {
    const Words words{"train", "--ebb-threads=2", "data", wrong, "--verbose"};
    CommandLine line(words);
    CHECK_THROWS_AS(line.take(), Error);
    CHECK(line.left() == words);
  }
  CHECK(error_of([] { CommandLine({"a", "--ebb-seed"}).take(); }) == "--ebb-seed needs a value");
}

}  // namespace ebb::test
