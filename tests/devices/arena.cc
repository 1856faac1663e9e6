// Arenas and their marks.
#include <ebb/arena.h>
#include <ebb/context.h>

#include "tests/devices/small_device.h"
#include "tests/devices/test_devices.h"

namespace ebb::test {

TEST_ON_DEVICES("an arena reverts to nested marks, any number of times") {
  const Context context({.device = device});
  const auto used = [&] { return context.device().usage(Pool::gradients).used; };
  {
    Arena arena(context.device(), Pool::gradients);
    arena.allocate(256);
    const Arena::Mark outer = arena.mark();
    arena.allocate(512);
    const Arena::Mark inner = arena.mark();
    const void* address = arena.allocate(1);
    for (int i = 0; i < 3; ++i) {
      arena.allocate(300 * megabyte);
      arena.revert(inner);
      CHECK(used() == 768);
      CHECK(arena.allocate(1) == address);
    }
    arena.revert(outer);
    CHECK(used() == 256);
  }
  CHECK(used() == 0);
}

TEST_CASE("a mark that was passed stays invalid when the arena regrows") {
  const Device cpu = Context({.device = "cpu"}).device();
  for (const bool by_clear : {false, true}) {
    Arena arena(cpu);
    const Arena::Mark outer = arena.mark();
    arena.allocate(256);
    const Arena::Mark inner = arena.mark();
    by_clear ? arena.clear() : arena.revert(outer);
    CHECK_THROWS_AS(arena.revert(inner), Error);
    arena.mark();
    arena.allocate(256);
    const Arena::Mark fresh = arena.mark();
    arena.allocate(256);
    CHECK(contains(error_of([&] { arena.revert(inner); }), "no longer valid"));
    CHECK(cpu.usage(Pool::scratch).used == 512);
    arena.revert(fresh);
    CHECK(contains(error_of([&] { arena.revert(outer); }), by_clear ? "no longer" : "no error"));
  }
}

TEST_CASE("a mark belongs to one arena, and follows it when it moves") {
  const Device cpu = Context({.device = "cpu"}).device();
  const Arena::Mark of_destroyed = Arena(cpu).mark();
  Arena arena(cpu), other(cpu);
  const Arena::Mark mark = arena.mark();
  for (const Arena::Mark& foreign : {of_destroyed, other.mark(), Arena::Mark()}) {
    CHECK(contains(error_of([&] { arena.revert(foreign); }), "not from this arena"));
  }
  other = std::move(arena);
  CHECK_NOTHROW(other.revert(mark));
  CHECK_THROWS_AS(arena.allocate(1), Error);  // NOLINT(bugprone-use-after-move): it is specified
}

TEST_CASE("an alignment that is not a power of two up to 256 is an error") {
  Arena arena(Context({.device = "cpu"}).device());
  for (const std::size_t alignment : {0, 3, 512}) {
    CHECK_THROWS_AS(arena.allocate(1, alignment), Error);
  }
}

}  // namespace ebb::test
