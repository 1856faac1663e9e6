// Turning the words of coded rows (coding.h) into vectors of weights.
#pragma once

#include "devices/cpu/simd/simd.h"
#include "devices/primitives/coding.h"

namespace ebb::detail::EBB_ISA {

/// Calls visit with the coding as a compile-time constant.
template <class Visit>
EBB_INLINE void with_coding(Coding coding, const Visit& visit) {
  with_constant<4>(static_cast<int>(coding) + 1, [&](auto number) {
    visit(std::integral_constant<Coding, static_cast<Coding>(number - 1)>{});
  });
}

/// The weights that one vector of words holds.
template <Coding coding>
struct Chunk {
  using Words = Vector<std::uint32_t>;
  static constexpr int bits = bits_of(coding), per_word = 32 / bits, size = per_word * lanes<float>;
  static constexpr std::uint32_t code_mask = (1U << bits) - 1;
  static constexpr float middle = 1 << (bits - 1);

  /// `count` words of a row, from `word` on. The other lanes are 0.
  EBB_INLINE static Chunk at(const std::uint8_t* row, Index code_bytes, Index word, Index count) {
    Chunk chunk{load(reinterpret_cast<const std::uint32_t*>(row) + word, count), {}};
    if constexpr (has_scales(coding)) {
      const auto* scales = reinterpret_cast<const std::uint16_t*>(row + code_bytes);
      chunk.scales = scales_of_words(scales + std::size_t(word) / (coded_block / per_word), count);
    }
    return chunk;
  }

  /// For codes in the low bits of each lane, with nothing above them.
  EBB_INLINE static Vector<float> number(Words codes) {
    if constexpr (coding == Coding::bf16) return Vector<float>(codes << 16);
    const auto as_float = [](Words x) {
      return __builtin_convertvector(Vector<std::int32_t>(x), Vector<float>);
    };
    if constexpr (has_scales(coding)) return as_float(codes);
    const Words rest = codes & 0x7FFF, shifted = rest << 13;
    const auto order = Vector<std::int32_t>(rest);
    const Words normal = order >= 0x7C00 ? shifted | 0x7F800000 : shifted + ((127 - 15) << 23);
    return Vector<float>((order < 0x400 ? Words(as_float(rest) * 0x1p-24F) : normal) |
                         (codes ^ rest) << 16);
  }

  /// Weight `place` of each word: before its middle and its scale, and times factor(place).
  template <int place>
  EBB_INLINE Vector<float> across() const {
    if constexpr (coding == Coding::bf16 && place == 1) return Vector<float>(words & 0xFFFF0000);
    if constexpr (place == per_word - 1) return number(words >> (32 - bits));
    return number(words & (code_mask << (place * bits)));
  }
  static constexpr float factor(int place) {
    return place == per_word - 1 ? 1 : static_cast<float>(1U << (place * bits));
  }

  /// Vector `part` of the weights in their own order.
  template <int part>
  EBB_INLINE Vector<float> along() const {
    constexpr auto word_of = [](int lane) { return (part * lanes<float> + lane) / per_word; };
    const Words shifts = generate<std::uint32_t>(
        [](int lane) { return std::uint32_t((part * lanes<float> + lane) % per_word * bits); });
    const Vector<float> numbers = number(shuffle(words, words, word_of) >> shifts & code_mask);
    return has_scales(coding) ? (numbers - middle) * shuffle(scales, scales, word_of) : numbers;
  }

  /// Calls visit with each number below `per_word` as a compile-time constant.
  template <int place = 0, class Visit>
  EBB_INLINE static void for_each_place(const Visit& visit) {
    visit(std::integral_constant<int, place>{});
    if constexpr (place + 1 < per_word) for_each_place<place + 1>(visit);
  }

  Words words;
  Vector<float> scales;  ///< of each word

 private:
  EBB_INLINE static Vector<float> scales_of_words(const std::uint16_t* scales, Index words) {
    constexpr int most = divide_up(size, coded_block);
    using Packed = std::conditional_t<most <= 2, std::uint32_t, std::uint64_t>;
    Packed packed = 0;
    if (words == lanes<float>) {
      std::memcpy(&packed, scales, 2 * most);
    } else {
      for (Index i = 0; i < words * per_word / coded_block; ++i)
        packed |= Packed{scales[i]} << (16 * i);
    }
    const auto all = Vector<std::uint16_t>(broadcast(packed));
    // Each half comes from its own 16 bytes, which one quick instruction can do.
    const auto pick = [](int half) { return half / 8 * 8 + half / 2 * per_word / coded_block; };
    return Vector<float>(Words(most == 1 ? all : shuffle(all, all, pick)) << 16);
  }
};

/// Decodes `count` rows, one after the other.
void decode_rows(const CodedRow& row, const std::uint8_t* from, Index count, float* to);

}  // namespace ebb::detail::EBB_ISA
