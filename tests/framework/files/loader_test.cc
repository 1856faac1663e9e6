// The loader's batches, their order and its errors.
#include <doctest/doctest.h>
#include <ebb/context.h>
#include <ebb/error.h>
#include <ebb/loader.h>

#include <algorithm>
#include <set>

#include "tests/devices/test_devices.h"

namespace {

/// Each batch holds its samples' numbers, and then its seed.
ebb::Loader numbers_loader(const ebb::Context& context, int count,
                           const ebb::LoaderOptions& options) {
  const auto make = [context](std::span<const std::size_t> samples, std::uint64_t seed) {
    std::vector<std::int64_t> values(samples.begin(), samples.end());
    values.push_back(static_cast<std::int64_t>(seed));
    return ebb::Loader::Batch{{context.device(), {values.size()}, values}};
  };
  return {count, make, options};
}

struct LoadedEpoch {
  explicit LoadedEpoch(ebb::Loader& loader) {
    while (const auto batch = loader.next()) {
      const auto values = batch->front().to_vector<std::int64_t>();
      samples.insert(samples.end(), values.begin(), values.end() - 1);
      seeds.insert(values.back());
    }
  }
  bool operator==(const LoadedEpoch&) const = default;

  std::vector<std::int64_t> samples;
  std::set<std::int64_t> seeds;
};

TEST_ON_DEVICES("each epoch has every sample once, in a new order that threads do not change") {
  const ebb::Context context({.device = device});
  ebb::Loader alone = numbers_loader(context, 11, {.batch_size = 4, .threads = 0});
  ebb::Loader helped = numbers_loader(context, 11, {.batch_size = 4, .threads = 3});
  ebb::Loader reseeded = numbers_loader(context, 11, {.batch_size = 4, .seed = 1});
  std::set<std::vector<std::int64_t>> orders;
  std::set<std::int64_t> seeds;
  for (int i = 0; i < 4; ++i) {
    LoadedEpoch epoch(alone);
    CHECK(epoch == LoadedEpoch(helped));
    orders.insert({epoch.samples, LoadedEpoch(reseeded).samples});
    seeds.merge(epoch.seeds);
    std::ranges::sort(epoch.samples);
    CHECK(epoch.samples == std::vector<std::int64_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  }
  CHECK(orders.size() == 8);
  CHECK(seeds.size() == 12);
}

TEST_CASE("a loader can keep the order, drop a last small batch, or have none") {
  const ebb::Context context({.device = "cpu"});
  ebb::Loader five =
      numbers_loader(context, 5, {.batch_size = 2, .shuffle = false, .drop_last = true});
  CHECK(five.batches() == 2);
  CHECK(LoadedEpoch(five).samples == std::vector<std::int64_t>{0, 1, 2, 3});
  CHECK_FALSE(numbers_loader(context, 0, {}).next());
  CHECK_THROWS_AS(numbers_loader(context, 5, {.batch_size = 0}), ebb::Error);
}

TEST_CASE("what the maker throws takes the place of its batch") {
  const auto make = [](std::span<const std::size_t> samples, std::uint64_t) {
    if (samples[0] == 1) throw ebb::Error("bad sample");
    return ebb::Loader::Batch(samples[0]);
  };
  ebb::Loader loader(3, make, {.shuffle = false, .threads = 2});
  CHECK(loader.next());
  CHECK_THROWS_WITH(loader.next(), "bad sample");
  CHECK(loader.next().value_or(ebb::Loader::Batch{}).size() == 2);
  CHECK_FALSE(loader.next());
}

}  // namespace
