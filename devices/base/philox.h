// Philox4x32-10 (Salmon et al., 2011): the random numbers that every device draws alike.
#pragma once

#include "devices/base/host_device.h"

namespace ebb::detail {

/// One sequence of numbers, as cuRAND's curand_init(seed, sequence, 0) names it.
struct RandomStream {
  std::uint64_t seed = 0;
  std::uint64_t sequence = 0;
};

/// Four 32-bit words. A `Word` may be a vector of 64-bit lanes, of which the low halves count.
template <class Word = std::uint32_t>
struct PhiloxBlock {
  Word words[4];
};

/// Turns counters into random words. `multiply(word, factor)` gives their product in 64 bits.
/// A CPU passes several blocks, to hide the multiplier's latency.
template <class Word, class Multiply, class... Blocks>
EBB_HOST_DEVICE void philox_rounds(Word low_key, Word high_key, Multiply multiply,
                                   Blocks&... blocks) {
  const auto mix = [&](Word* words) {
    const auto left = multiply(words[0], 0xD2511F53U), right = multiply(words[2], 0xCD9E8D57U);
    words[0] = Word(right >> 32) ^ (words[1] ^ low_key);
    words[1] = Word(right);
    words[2] = Word(left >> 32) ^ (words[3] ^ high_key);
    words[3] = Word(left);
  };
  for (int round = 0; round < 10; ++round) {
    (mix(blocks.words), ...);
    low_key += 0x9E3779B9U;
    high_key += 0xBB67AE85U;
  }
}

/// Words 4 * index to 4 * index + 3 of a stream.
EBB_HOST_DEVICE PhiloxBlock<> philox(const RandomStream& stream, std::uint64_t index) {
  using Word = std::uint32_t;
  PhiloxBlock<> block{
      {Word(index), Word(index >> 32), Word(stream.sequence), Word(stream.sequence >> 32)}};
  const auto multiply = [](std::uint64_t word, Word factor) { return word * factor; };
  philox_rounds(Word(stream.seed), Word(stream.seed >> 32), multiply, block);
  return block;
}

/// In [0, 1). It has 24 bits, so it is the same in f32 and f64.
EBB_HOST_DEVICE float uniform_from(std::uint32_t word) {
  return static_cast<float>(word >> 8) * 0x1p-24F;
}

/// Element `index` of a stream.
EBB_HOST_DEVICE float uniform_at(const RandomStream& stream, std::uint64_t index) {
  // A variable subscript would move the words out of a GPU's registers.
  const auto [first, second, third, fourth] = philox(stream, index / 4).words;
  const bool odd = index % 2 != 0;
  return uniform_from(index % 4 < 2 ? (odd ? second : first) : (odd ? fourth : third));
}

}  // namespace ebb::detail
