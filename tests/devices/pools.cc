// Stacks, blocks, and the pools behind them.
#include <ebb/context.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "tests/devices/small_device.h"
#include "tests/devices/test_devices.h"

namespace ebb::test {
namespace {

using detail::Block;
using detail::Stack;

detail::MemoryPool& values(const Device& device) {
  return detail::state_of(device).pool(Pool::values);
}

void write(const Device& device, void* to, int value) {
  detail::state_of(device).backend().upload(to, &value, sizeof value);
}

int read(const Device& device, const void* from) {
  int value = 0;
  detail::state_of(device).backend().download(&value, from, sizeof value);
  return value;
}

bool is_aligned(const void* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

/// Field 0 is the address space in use and field 1 the resident memory.
std::size_t process_bytes(int field) {
  std::array<std::size_t, 2> pages{};
  std::ifstream("/proc/self/statm") >> pages[0] >> pages[1];
  return pages.at(field) * getpagesize();
}

#if defined(EBB_ADDRESS_SANITIZER) || defined(__SANITIZE_THREAD__)
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif

}  // namespace

TEST_ON_DEVICES("a stack takes nothing until it is used, then counts what it gives") {
  const Device on = Context({.device = device}).device();
  Stack stack(values(on));
  CHECK(on.usage(Pool::values).reserved == 0);
  CHECK(stack.allocate(0) != nullptr);
  CHECK(stack.position() == 0);
  stack.allocate(3, 1);
  const std::size_t mark = stack.position();
  CHECK(is_aligned(stack.allocate(8, 8), 8));
  CHECK(is_aligned(stack.allocate(1000), 256));
  CHECK(on.usage(Pool::values).used == 1256);
  stack.rewind(mark);
  CHECK(on.usage(Pool::values).used == 3);
  CHECK(on.usage(Pool::values).peak == 1256);
  CHECK(on.usage(Pool::values).reserved >= 1256);
  CHECK(on.usage(Pool::gradients).peak == 0);
}

TEST_ON_DEVICES("a stack grows without moving, and repeats its addresses after a rewind") {
  const Device on = Context({.device = device}).device();
  Stack stack(values(on));
  const auto fill = [&] {
    std::vector<void*> ends;
    for (const std::size_t size : {1, 3, 100, 200, 1, 400}) {
      ends.push_back(static_cast<std::byte*>(stack.allocate(size * megabyte)) + size * megabyte -
                     4);
      write(on, ends.back(), static_cast<int>(ends.size()));
    }
    return ends;
  };
  const std::vector<void*> first = fill();
  for (std::size_t i = 0; i < first.size(); ++i) CHECK(read(on, first[i]) == i + 1);
  const PoolUsage usage = on.usage(Pool::values);
  CHECK(usage.used == 705 * megabyte);
  CHECK(usage.reserved < 800 * megabyte);
  stack.rewind(0);
  CHECK(fill() == first);
  CHECK(on.usage(Pool::values).reserved == usage.reserved);
}

TEST_CASE("random allocations and rewinds over a long chain keep data and accounts right") {
  // So little address space forces short segments.
  SmallDevice small(1000 * megabyte, 0);
  Stack stack(values(small.device));
  struct Live {
    std::size_t position, used;
    std::byte* data;
    std::size_t bytes;
  };
  std::vector<Live> live;
  std::mt19937 random(1);
  for (int step = 0; step < 3000; ++step) {
    small.backend.address_space_left = 8 * megabyte;
    const std::size_t used = small.device.usage(Pool::values).used, position = stack.position();
    if (live.empty() || random() % 12 != 0) {
      const std::size_t bytes =
          random() % 2 == 0 ? (1 + random() % 5) * megabyte : 8 + random() % 999;
      auto* data = static_cast<std::byte*>(stack.allocate(bytes, 1 << (random() % 9)));
      REQUIRE(stack.position() >= position + bytes);
      REQUIRE(small.device.usage(Pool::values).used - used - bytes < 256);
      for (std::byte* at : {data, data + bytes - 4}) write(small.device, at, std::ssize(live));
      live.push_back({position, used, data, bytes});
      continue;
    }
    for (std::size_t i = 0; i < live.size(); ++i) {
      REQUIRE(read(small.device, live[i].data) == i);
      REQUIRE(read(small.device, live[i].data + live[i].bytes - 4) == i);
    }
    const std::size_t kept = random() % live.size();
    stack.rewind(live[kept].position);
    REQUIRE(stack.position() == live[kept].position);
    REQUIRE(small.device.usage(Pool::values).used == live[kept].used);
    live.resize(kept);
  }
}

TEST_CASE("stacks and blocks made over and over reuse memory without calling the device") {
  SmallDevice small(100 * megabyte);
  const auto round = [&] {
    Stack first(values(small.device)), second(values(small.device));
    first.allocate(100);
    second.allocate(5 * megabyte);
    const Block block(small.device, 4000000);
  };
  round();
  round();
  const int calls = small.backend.calls;
  for (int i = 0; i < 10000; ++i) round();
  CHECK(small.backend.calls == calls);
  CHECK(small.device.usage(Pool::values).used == 0);
  CHECK(small.device.usage(Pool::parameters).peak == 4000000);
}

TEST_CASE("a stack that grows in small pieces commits in few steps") {
  SmallDevice small(1000 * megabyte);
  Stack stack(values(small.device));
  for (int i = 0; i < 2000; ++i) stack.allocate(100000);
  CHECK(small.backend.calls < 20);
  CHECK(small.device.usage(Pool::values).reserved <= stack.position() + 32 * megabyte);
}

TEST_ON_DEVICES("hundreds of stacks live at once, and most of their memory goes when they do") {
  const Device on = Context({.device = device}).device();
  std::deque<Stack> stacks;
  for (int i = 0; i < 300; ++i) write(on, stacks.emplace_back(values(on)).allocate(256), i);
  const PoolUsage usage = on.usage(Pool::values);
  CHECK(usage.used == 300 * 256);
  stacks.clear();
  CHECK(on.usage(Pool::values).reserved < usage.reserved / 10);
}

TEST_CASE("hundreds of stacks fit under a limit on address space" * doctest::skip(sanitized)) {
  const Device cpu = Context({.device = "cpu", .threads = 1}).device();
  rlimit old{};
  REQUIRE(getrlimit(RLIMIT_AS, &old) == 0);
  const rlimit tight{std::min(old.rlim_max, process_bytes(0) + 1024 * megabyte), old.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &tight) == 0);
  std::deque<Stack> stacks;
  CHECK_NOTHROW(for (int i = 0; i < 300; ++i) stacks.emplace_back(values(cpu)).allocate(1000));
  CHECK_NOTHROW(stacks.front().allocate(200 * megabyte));
  REQUIRE(setrlimit(RLIMIT_AS, &old) == 0);
}

TEST_CASE("idle memory is released before a device is out of memory") {
  for (const bool short_of_addresses : {false, true}) {
    SmallDevice small((short_of_addresses ? 1000 : 64) * megabyte,
                      (short_of_addresses ? 64 : 100000) * megabyte);
    Stack(values(small.device)).allocate(50 * megabyte);
    CHECK(small.device.usage(Pool::values).reserved == 50 * megabyte);
    const Block block(small.device, 60 * megabyte);
    CHECK(small.device.usage(Pool::values).reserved == 0);
  }
}

TEST_CASE("running out names the device, the pool and the bytes, and changes nothing") {
  SmallDevice small(64 * megabyte);
  Stack stack(values(small.device));
  stack.allocate(60 * megabyte);
  CHECK(error_of([&] { stack.allocate(10 * megabyte); }) ==
        "gpu:7: the values pool needs 10 MB more but the device is out of memory, with 60 MB in "
        "its pools; call graph.clear() between steps");
  CHECK(contains(error_of([&] { const Block block(small.device, 6 * megabyte); }),
                 "gpu:7: the parameters pool needs 6 MB more"));
  CHECK(stack.position() == 60 * megabyte);
  CHECK(small.device.usage(Pool::values).peak == 60 * megabyte);
  stack.allocate(4 * megabyte);
  CHECK(small.backend.memory_left == 0);
}

TEST_ON_DEVICES("a request that no machine can meet is an error") {
  const Device on = Context({.device = device}).device();
  Stack stack(values(on));
  stack.allocate(1);
  for (const std::size_t bytes : {std::size_t{1} << 55, SIZE_MAX - 300, SIZE_MAX}) {
    CHECK(contains(error_of([&] { stack.allocate(bytes); }), "out of memory"));
    CHECK(contains(error_of([&] { const Block block(on, bytes); }), "out of memory"));
  }
  CHECK(on.usage(Pool::values).peak == 1);
}

TEST_ON_DEVICES("a pool's limit applies to what is in use") {
  const Device on = Context({.device = device, .memory_limit = "4,1,2,1"}).device();
  Stack stack(values(on));
  stack.allocate(3 * megabyte);
  CHECK(error_of([&] { stack.allocate(1229 * megabyte); }) ==
        on.name() +
            ": the values pool needs 1.2 GB more but is limited to 4 MB, with 3 MB in use; raise "
            "the limit");
  CHECK(error_of([&] {
          stack.allocate(2 * megabyte);
        }).ends_with("call graph.clear() between steps or raise the limit"));
  stack.allocate(megabyte);
  CHECK_THROWS_AS(stack.allocate(1), Error);
  stack.rewind(0);
  stack.allocate(4 * megabyte - 1);
  CHECK_THROWS_AS(Stack(values(on)).allocate(2), Error);
  const Block block(on, 2 * megabyte);
  CHECK_THROWS_AS(Block(on, 1), Error);
  CHECK(on.usage(Pool::values).peak == 4 * megabyte);
}

TEST_CASE("a total limit is shared by the four pools") {
  const Device cpu = Context({.device = "cpu", .memory_limit = "4"}).device();
  Stack stack(values(cpu));
  stack.allocate(3 * megabyte);
  stack.rewind(0);
  Block block(cpu, 2 * megabyte);
  CHECK(contains(error_of([&] { stack.allocate(2 * megabyte + 1); }),
                 "the four pools are limited to 4 MB, with 2 MB in use"));
  block = Block();
  stack.allocate(4 * megabyte);
  CHECK(cpu.usage(Pool::values).used == 4 * megabyte);
}

TEST_ON_DEVICES("starting sizes are committed at once and serve the first requests") {
  const Device on = Context({.device = device, .memory = "8,6,4,0"}).device();
  Stack stack(values(on));
  stack.allocate(megabyte);
  stack.allocate(7 * megabyte);
  const Block block(on, 4 * megabyte);
  CHECK(on.usage(Pool::values).reserved == 8 * megabyte);
  CHECK(on.usage(Pool::gradients).reserved == 6 * megabyte);
  CHECK(on.usage(Pool::parameters).reserved == 4 * megabyte);
  CHECK(on.usage(Pool::scratch).reserved == 0);
  stack.allocate(megabyte);
  CHECK(on.usage(Pool::values).reserved > 8 * megabyte);
}

TEST_CASE("starting sizes cost no resident memory on the host" * doctest::skip(sanitized)) {
  const std::size_t before = process_bytes(1);
  const Context context({.device = "cpu", .threads = 1, .memory = "512"});
  CHECK(context.device().usage(Pool::scratch).reserved == 128 * megabyte);
  CHECK(process_bytes(1) < before + 16 * megabyte);
}

TEST_ON_DEVICES("freed blocks merge with their neighbours and are reused first") {
  const Device on = Context({.device = device}).device();
  std::array<Block, 5> blocks;
  for (Block& block : blocks) block = Block(on, 1000);
  const std::byte* second = blocks[1].data();
  for (const int index : {1, 3, 2}) blocks.at(index) = Block();
  CHECK(on.usage(Pool::parameters).used == 2048);
  CHECK(Block(on, 3073).data() > blocks[4].data());
  CHECK(Block(on, 3072).data() == second);
  CHECK(Block(on, 0).data() != nullptr);
}

TEST_ON_DEVICES("a block keeps its device alive") {
  Block block(Context({.device = device}).device(), 100);
  const Block moved = std::move(block);
  CHECK(block.data() == nullptr);  // NOLINT(bugprone-use-after-move): the state is specified
  CHECK(moved.size() == 100);
  CHECK(is_aligned(moved.data(), 256));
}

TEST_CASE("threads share a pool without overlap, and its accounts add up") {
  const Device cpu = Context({.device = "cpu", .memory_limit = "1000"}).device();
  constexpr int count = 4;
  std::barrier all_full(count);
  std::atomic<int> damaged = 0;
  const auto work = [&](int id) {
    std::mt19937 random(id);
    std::array<Block, 50> blocks;
    Stack stack(values(cpu));
    for (int step = 0; step < 5000; ++step) {
      stack.allocate(256);
      const std::size_t slot = random() % blocks.size();
      const auto tag = static_cast<std::byte>(id * blocks.size() + slot);
      Block& block = blocks.at(slot);
      damaged += std::any_of(block.data(), block.data() + block.size(),
                             [&](std::byte byte) { return byte != tag; });
      block = Block(cpu, random() % 5000);
      std::fill_n(block.data(), block.size(), tag);
    }
    all_full.arrive_and_wait();
  };
  std::array<std::thread, count> threads;
  for (int id = 0; id < count; ++id) threads.at(id) = std::thread(work, id);
  for (std::thread& thread : threads) thread.join();
  CHECK(damaged == 0);
  CHECK(cpu.usage(Pool::values).peak == count * 5000 * 256);
  CHECK(cpu.usage(Pool::values).used == 0);
  CHECK(cpu.usage(Pool::parameters).used == 0);
  CHECK(cpu.usage(Pool::parameters).reserved <= 4 * megabyte);
}

#ifdef EBB_ADDRESS_SANITIZER
TEST_CASE("host memory is poisoned when it is rewound or freed, and not once it is released") {
  void* address = nullptr;
  {
    const Device cpu = Context({.device = "cpu"}).device();
    Stack stack(values(cpu));
    address = stack.allocate(100);
    CHECK(__asan_region_is_poisoned(address, 100) == nullptr);
    CHECK(__asan_region_is_poisoned(address, 101) != nullptr);
    stack.rewind(0);
    CHECK(__asan_address_is_poisoned(address));
    const void* freed = Block(cpu, 100).data();
    CHECK(__asan_address_is_poisoned(freed));
  }
  CHECK(!__asan_address_is_poisoned(address));
}
#endif

}  // namespace ebb::test
