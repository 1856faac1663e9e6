// Philox4x32-10 (Salmon et al., 2011): the random numbers that every device draws alike.
#pragma once

#include <array>
#include <cstdint>

namespace ebb::detail {

/// One sequence of numbers, as cuRAND's curand_init(seed, sequence, 0) names it.
struct RandomStream {
  std::uint64_t seed = 0;
  std::uint64_t sequence = 0;
};

/// Words 4 * block to 4 * block + 3 of a stream.
constexpr std::array<std::uint32_t, 4> philox(const RandomStream& stream, std::uint64_t block) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32); };
  std::array words{low(block), high(block), low(stream.sequence), high(stream.sequence)};
  std::array key{low(stream.seed), high(stream.seed)};
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ key[0], low(second), high(first) ^ words[3] ^ key[1],
             low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return words;
}

/// Element `index` of a stream, in [0, 1). It has 24 bits, so it is the same in f32 and f64.
constexpr float uniform_at(const RandomStream& stream, std::uint64_t index) {
  return static_cast<float>(philox(stream, index / 4)[index % 4] >> 8) * 0x1p-24F;
}

}  // namespace ebb::detail
