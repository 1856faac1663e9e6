// Typed device arrays.
#include <ebb/buffer.h>
#include <ebb/context.h>

#include <numeric>
#include <sstream>

#include "tests/devices/small_device.h"
#include "tests/devices/test_devices.h"

namespace ebb::test {
namespace {

using Ints = std::vector<int>;

struct Ledger {
  std::size_t live_bytes = 0;
  bool refuse = false;
};

/// Host memory from the heap, so that the sanitizers see any misuse.
struct HeapAllocator {
  Device cpu;
  Ledger* ledger;

  Device device() const { return cpu; }
  void* allocate(std::size_t bytes) const {
    if (ledger->refuse) return nullptr;
    ledger->live_bytes += bytes;
    return ::operator new(bytes);
  }
  void deallocate(void* data, std::size_t bytes) const noexcept {
    ledger->live_bytes -= bytes;
    ::operator delete(data);
  }
};

static_assert(!DeviceAllocator<std::allocator<int>>);
static_assert(std::is_nothrow_move_constructible_v<Buffer<int>>);

template <class T>
std::string printed(const Buffer<T>& buffer) {
  std::ostringstream out;
  out << buffer;
  return out.str();
}

}  // namespace

TEST_ON_DEVICES("a buffer converts from and to a vector, and prints") {
  const Device on = Context({.device = device}).device();
  Buffer<int> buffer(on, Ints{1, 2, 3});
  CHECK(Ints(buffer) == Ints{1, 2, 3});
  buffer = Ints{4};
  CHECK(buffer.to_vector() == Ints{4});
  buffer = {5, 6};
  CHECK(printed(buffer) == "[5, 6]");
  CHECK(printed(Buffer<int>(on, {3})) == "[3]");
  CHECK(printed(Buffer<int>(on, 3)) == "[0, 0, 0]");
  CHECK(printed(Buffer<float>(on, {1, 2.5})) == "[1, 2.5]");
  CHECK(printed(Buffer<std::uint8_t>(on, {65})) == "[65]");
  CHECK(printed(Buffer<double>(on)) == "[]");
}

TEST_ON_DEVICES("copying a buffer duplicates its memory and moving hands it over") {
  const Device on = Context({.device = device}).device();
  Buffer<int> original(on, {1, 2});
  const int* address = original.data();
  Buffer<int> copy = original;
  CHECK(copy.data() != address);
  const Buffer<int>& same = copy;
  copy = same;
  CHECK(copy.to_vector() == Ints{1, 2});
  Buffer<int> moved = std::move(original);
  CHECK(original.empty());  // NOLINT(bugprone-use-after-move): the state is specified
  copy = std::move(moved);
  CHECK(copy.data() == address);
  CHECK(on.usage(Pool::parameters).used == 256);
}

TEST_ON_DEVICES("resizing keeps the old contents and zeroes the new") {
  const Device on = Context({.device = device}).device();
  Buffer<int> buffer({on, Pool::scratch}, {1, 2, 3, 4});
  buffer.resize(2);
  CHECK(buffer.to_vector() == Ints{1, 2});
  buffer.resize(5);
  CHECK(buffer.to_vector() == Ints{1, 2, 0, 0, 0});
  CHECK(on.usage(Pool::scratch).used == 256);
  buffer.resize(0);
  CHECK(buffer.data() == nullptr);
  buffer.resize(1);
  CHECK(buffer.to_vector() == Ints{0});
}

TEST_ON_DEVICES("assignment copies across devices and allocators, and keeps the target's") {
  const Context context({.device = device});
  const SmallDevice other(100 * megabyte);
  Ints values(5000001);  // more than is staged at once between two GPUs
  std::iota(values.begin(), values.end(), 0);
  Ledger ledger;
  {
    Buffer<int, HeapAllocator> host({context.device("cpu"), &ledger}, values);
    Buffer<int> first(context.device()), second(other.device);
    first = host;
    second = first;
    CHECK(second.device() == other.device);
    host.resize(1);
    host = Buffer<int>(context.device(), second);
    CHECK(ledger.live_bytes == values.size() * sizeof(int));
    CHECK((host.to_vector() == values));
  }
  CHECK(ledger.live_bytes == 0);
}

TEST_CASE("a buffer is unchanged by a call that fails") {
  SmallDevice small(4 * megabyte);
  Buffer<int> buffer(small.device, {1, 2});
  const Buffer<int> other(small.device, 3);
  CHECK_THROWS_AS(buffer.resize(10 * megabyte), Error);
  CHECK_THROWS_AS(buffer.resize(SIZE_MAX / 4 + 2), Error);
  small.backend.broken = true;
  CHECK_THROWS_AS(buffer.resize(3), Error);
  CHECK_THROWS_AS(buffer = other, Error);
  CHECK_THROWS_AS(buffer = Ints{7}, Error);
  small.backend.broken = false;
  CHECK(buffer.to_vector() == Ints{1, 2});
  CHECK(small.device.usage(Pool::parameters).used == 512);
}

TEST_CASE("an allocator that gives null is an error") {
  Ledger ledger{.refuse = true};
  Buffer<int, HeapAllocator> buffer({Context({.device = "cpu"}).device(), &ledger});
  CHECK(error_of([&] { buffer.resize(2); }) ==
        "Buffer: the allocator gave null for 8 bytes on cpu");
}

}  // namespace ebb::test
