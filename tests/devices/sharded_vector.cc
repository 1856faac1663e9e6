// ShardedVector: its layouts, what it transfers, and random calls against a std::vector.
#include <ebb/context.h>
#include <ebb/sharded_vector.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "tests/devices/small_device.h"
#include "tests/devices/test_devices.h"

namespace ebb::test {
namespace {

using Ints = std::vector<int>;
using Sharded = ShardedVector<int>;
using Extents = std::vector<ShardExtent>;

std::vector<Device> logical_devices(const std::string& kind, int count) {
  const std::string prefix =
      kind == "cpu" ? "cpu:" : Context({.device = kind}).device().name() + '.';
  return Context({.device = prefix + "0.." + std::to_string(count - 1), .threads = 1}).devices();
}

Ints counting(std::size_t size, int first = 0) {
  Ints values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

template <class T>
Ints held_by(const Shard<T>& shard) {
  Ints values(shard.span.size());
  detail::download_bytes(shard.device, values.data(), shard.span.data(), shard.span.size_bytes());
  return values;
}

void overwrite(const Shard<int>& shard, const Ints& values) {
  detail::upload_bytes(shard.device, shard.span.data(), values.data(), shard.span.size_bytes());
}

/// Two vectors, each beside the std::vector that it must equal, and seeded calls on them.
class ShardedModel {
 public:
  ShardedModel(const std::vector<Device>& devices, unsigned seed)
      : devices_(devices), random_(seed), vectors_(2, Sharded(devices)), plain_(2) {}

  void call() {
    const std::size_t which = below(2);
    if (below(3) == 0) return read(vectors_[which], plain_[which]);
    if (below(2) == 0) return write(vectors_[which], plain_[which]);
    replace(vectors_[which], plain_[which], 1 - which);
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  std::size_t any_size() { return below(3) == 0 ? below(4) : below(40); }
  Ints fresh(std::size_t size) { return counting(size, next_ += 100); }
  const Device& any_device() { return devices_[below(devices_.size())]; }

  ShardDistribution any_distribution(std::size_t size, std::size_t shards) {
    std::vector<std::size_t> starts(shards);
    for (std::size_t i = 1; i < shards; ++i) starts[i] = below(size + 1);
    std::sort(starts.begin(), starts.end());
    return std::vector{ShardDistribution::even(), ShardDistribution::blocks(1 + below(9)),
                       ShardDistribution::overlapping(below(12)),
                       ShardDistribution::offsets(starts),
                       ShardDistribution::replicated()}[below(5)];
  }

  template <class T>
  static void check_shard(const Shard<T>& shard, const Ints& plain) {
    const auto held = std::span(plain).subspan(shard.start, shard.size);
    REQUIRE(held_by(shard) == Ints(held.begin(), held.end()));
  }

  void read(const Sharded& vector, const Ints& plain) {
    REQUIRE(vector.size() == plain.size());
    const std::size_t kind = below(4), index = below(vector.shard_count());
    const auto look = [&] {
      if (kind == 0) REQUIRE(vector.to_vector() == plain);
      if (kind == 1) check_shard(vector.shard(index), plain);
      if (kind == 2) vector.for_each_shard([&](auto& shard) { check_shard(shard, plain); });
    };
    look();
    const TransferCounts before = vector.transfers();
    look();
    REQUIRE(vector.transfers() == before);
    if (kind < 3) return;
    Buffer<int> buffer(any_device(), any_size());
    vector.gather(buffer);
    REQUIRE(buffer.to_vector() == plain);
  }

  void write(Sharded& vector, Ints& plain) {
    const Ints before = plain;
    const auto rewrite = [&](const Shard<int>& shard) {
      check_shard(shard, before);
      const Ints values = fresh(shard.size);
      overwrite(shard, values);
      for (std::size_t i = shard.owned_start; i < shard.owned_start + shard.owned_size; ++i)
        plain[i] = values[i - shard.start];
    };
    const std::size_t kind = below(4);
    if (kind == 0) return vector.for_each_shard(rewrite);
    if (kind < 3 || plain.empty()) return rewrite(vector.shard(below(vector.shard_count())));
    const std::size_t at = below(plain.size());
    vector.host()[at] = plain[at] = fresh(1)[0];
  }

  void replace(Sharded& vector, Ints& plain, std::size_t other) {
    std::vector<Device> some = devices_;
    std::shuffle(some.begin(), some.end(), random_);
    some.erase(some.begin() + 1 + static_cast<int>(below(some.size())), some.end());
    switch (below(9)) {
      case 0: return vector.reshard(any_distribution(plain.size(), vector.shard_count()));
      case 1: return vector.reshard(some, any_distribution(plain.size(), some.size()));
      case 2: plain.resize(any_size()); return vector.resize(plain.size());
      case 3: plain.assign(plain.size(), next_ += 100); return vector.fill(next_);
      case 4: vector = plain = fresh(any_size()); return;
      case 5:
        vector = {3, 1, 4};
        plain = {3, 1, 4};
        return;
      case 6: return vector.scatter(Buffer<int>(any_device(), plain = fresh(any_size())));
      case 7: vector = vectors_[other]; break;
      default: vector = Sharded(vectors_[other]);
    }
    plain = plain_[other];
  }

  std::vector<Device> devices_;
  std::mt19937 random_;
  std::vector<Sharded> vectors_;
  std::vector<Ints> plain_;
  int next_ = 0;
};

}  // namespace

TEST_CASE("each distribution gives every element one owner") {
  CHECK(ShardDistribution::even().extents(7, 3) ==
        Extents{{0, 3, 0, 3}, {3, 2, 3, 2}, {5, 2, 5, 2}});
  CHECK(ShardDistribution::even().extents(1, 2) == Extents{{0, 1, 0, 1}, {1, 0, 1, 0}});
  CHECK(ShardDistribution::even().extents(0, 2) == Extents(2));
  CHECK(ShardDistribution::blocks(4).extents(14, 3) ==
        Extents{{0, 8, 0, 8}, {8, 4, 8, 4}, {12, 2, 12, 2}});
  CHECK(ShardDistribution::overlapping(2).extents(9, 3) ==
        Extents{{0, 5, 0, 3}, {1, 7, 3, 3}, {4, 5, 6, 3}});
  CHECK(ShardDistribution::offsets({0, 0, 5}).extents(6, 3) ==
        Extents{{0, 0, 0, 0}, {0, 5, 0, 5}, {5, 1, 5, 1}});
  CHECK(ShardDistribution::replicated().extents(4, 2) == Extents{{0, 4, 0, 4}, {0, 4, 4, 0}});
}

TEST_ON_DEVICES("a sharded vector moves data only when a stale side is read") {
  Sharded vector(logical_devices(device, 3), counting(9));
  const Sharded& reader = vector;
  CHECK(vector.host_rights() == AccessRights::write);
  CHECK(vector.shard_rights(1) == AccessRights::none);
  CHECK(vector.devices()[1].usage(Pool::parameters).used == 0);
  CHECK(held_by(reader.shard(1)) == Ints{3, 4, 5});
  CHECK(reader.host()[8] == 8);
  CHECK(vector.transfers() == TransferCounts{1, 0, 0, 12});
  CHECK(vector.host_rights() == AccessRights::read);
  CHECK(vector.shard_rights(1) == AccessRights::read);

  overwrite(vector.shard(1), {-3, -4, -5});
  vector.reshard(ShardDistribution::blocks(3));
  CHECK(vector.host_rights() == AccessRights::none);
  CHECK(vector.shard_rights(1) == AccessRights::write);
  CHECK(vector.transfers() == TransferCounts{1, 0, 0, 12});
  CHECK(reader.to_vector() == Ints{0, 1, 2, -3, -4, -5, 6, 7, 8});
  CHECK(vector.transfers() == TransferCounts{1, 1, 0, 24});

  vector.reshard(ShardDistribution::overlapping(1));
  vector.fill(7);
  reader.for_each_shard([](const auto& shard) { CHECK(held_by(shard) == Ints(shard.size, 7)); });
  CHECK(vector.transfers() == TransferCounts{1, 1, 0, 24});
  overwrite(vector.shard(0), {1, 2, 3, 4});
  CHECK(held_by(reader.shard(1)) == Ints{3, 7, 7, 7, 7});
  CHECK(held_by(reader.shard(2)) == Ints{7, 7, 7, 7});
  CHECK(vector.transfers() == TransferCounts{1, 1, 1, 28});
}

TEST_ON_DEVICES("work on each shard starts from the elements as they were before the call") {
  for (const ShardDistribution& distribution :
       {ShardDistribution::overlapping(1), ShardDistribution::replicated()}) {
    Sharded vector(logical_devices(device, 4), counting(8), distribution);
    std::size_t owned = 0;
    vector.for_each_shard([&](const Shard<int>& shard) {
      Ints shifted = held_by(shard);
      std::shift_right(shifted.begin(), shifted.end(), 1);
      for (int& value : shifted) value += 10;
      overwrite(shard, shifted);
      owned += shard.owned_size;
    });
    CHECK(owned == 8);
    CHECK(vector.to_vector() == Ints{10, 10, 11, 12, 13, 14, 15, 16});
  }
}

TEST_ON_DEVICES("replicating again, opening an empty shard and growing zeros move nothing") {
  const std::vector<Device> devices = logical_devices(device, 4);
  const auto read_all = [](const Sharded& vector, const Ints& expected) {
    vector.for_each_shard([&](const auto& shard) { CHECK(held_by(shard) == expected); });
    return vector.transfers();
  };
  Sharded copies(devices, 2, ShardDistribution::replicated());
  overwrite(copies.shard(1), {1, 2});
  const TransferCounts before = read_all(copies, {1, 2});
  copies.reshard(ShardDistribution::replicated());
  CHECK(read_all(copies, {1, 2}) == before);

  const Sharded two(devices, {1, 2});
  CHECK(two.shard(3).span.empty());
  CHECK(two.host_rights() == AccessRights::write);

  Sharded zeros(devices, 4);
  zeros.resize(4000);
  CHECK(zeros.host_rights() == AccessRights::none);
  CHECK(read_all(zeros, Ints(1000)) == TransferCounts{});
}

TEST_CASE("a copy into a sharded vector keeps its devices, and a move takes the other's") {
  const std::vector<Device> devices = logical_devices("cpu", 3);
  Sharded vector(devices), other({devices[1]}, {1, 2});
  vector = other;
  CHECK(vector.devices() == devices);
  vector = std::move(other);
  CHECK(vector.devices() == std::vector{devices[1]});
}

TEST_ON_DEVICES("random calls on sharded vectors match a std::vector") {
  const std::vector<Device> devices = logical_devices(device, 4);
  for (unsigned seed = 0; seed < (device == "cpu" ? 100 : 20); ++seed) {
    ShardedModel model(devices, seed);
    for (int call = 0; call < 150; ++call) {
      INFO("seed ", seed, ", call ", call);
      model.call();
    }
  }
}

TEST_ON_DEVICES("readers on many threads share one transfer") {
  Sharded vector(logical_devices(device, 2), 1000);
  vector.for_each_shard([](const Shard<int>& shard) {
    overwrite(shard, counting(shard.size, static_cast<int>(shard.start)));
  });
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> readers(6);
    for (std::jthread& thread : readers) {
      thread = std::jthread([&right, &reader = std::as_const(vector)] {
        right += reader.to_vector() == counting(1000) && held_by(reader.shard(1))[0] == 500;
      });
    }
  }
  CHECK(right == 6);
  CHECK(vector.transfers() == TransferCounts{0, 2, 0, 4000});
}

TEST_CASE("a sharded vector refuses what makes no sense, and a failed call loses nothing") {
  const std::vector<Device> devices =
      Context({.device = "cpu:0..1", .memory_limit = "1"}).devices();
  Sharded vector(devices, {1, 2, 3});
  overwrite(vector.shard(0), {4, 5});
  const auto refused = [](const char* text, const auto& call) {
    CHECK(contains(error_of(call), text));
  };
  refused("at least one device", [] { Sharded({}, 3); });
  refused("granule", [] { ShardDistribution::blocks(0); });
  refused("never fall", [] { ShardDistribution::offsets({0, 3, 2}); });
  refused("3 starts for 2 devices", [&] { vector.reshard(ShardDistribution::offsets({0, 1, 2})); });
  refused("only 3 elements", [&] { vector.reshard(ShardDistribution::offsets({0, 4})); });
  refused("no shard 2", [&] { vector.shard(2); });
  refused("more than memory can hold", [&] { vector.resize(~std::size_t{0} / 2); });
  refused("limited to", [&] { vector.resize(1 << 20); });
  CHECK(vector.to_vector() == Ints{4, 5, 3});
}

}  // namespace ebb::test
