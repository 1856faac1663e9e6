// Philox with one block in each lane, and the fills built on it.
#include <numbers>

#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/vector_math.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Each lane holds a 32-bit word in its low half; its high half is of no account.
using Words = Vector<std::uint64_t>;
constexpr int word_lanes = lanes<std::uint64_t>;
constexpr int ways = 2;  ///< independent vectors, to hide the multiplier's latency
constexpr Index batch_blocks = ways * word_lanes, batch_size = 4 * batch_blocks;

/// uniform_from(), for both halves of each lane.
EBB_INLINE Vector<float> to_uniform(Words pairs) {
  const auto top_bits = Vector<std::int32_t>(Vector<std::uint32_t>(pairs) >> 8);
  return __builtin_convertvector(top_bits, Vector<float>) * 0x1p-24F;
}

/// The `batch_size` numbers that start at block `first`.
EBB_INLINE void draw_batch(const RandomStream& stream, std::uint64_t first, float* to) {
  const auto counters = [&](int way) {
    const Words indices = first + generate<std::uint64_t>([&](int lane) {
                            return static_cast<std::uint64_t>(way * word_lanes + lane);
                          });
    return PhiloxBlock<Words>{
        {indices, indices >> 32, broadcast(stream.sequence), broadcast(stream.sequence >> 32)}};
  };
  const auto multiply = [](Words word, std::uint64_t factor) {
    return multiply_halves(word, broadcast(factor));
  };
  PhiloxBlock<Words> blocks[ways] = {counters(0), counters(1)};
  philox_rounds(broadcast(stream.seed), broadcast(stream.seed >> 32), multiply, blocks[0],
                blocks[1]);
  EBB_UNROLL for (const auto& [word] : blocks) {
    const Words front = (word[0] & 0xFFFFFFFF) | (word[1] << 32);
    const Words back = (word[2] & 0xFFFFFFFF) | (word[3] << 32);
    store(to, to_uniform(interleave<word_lanes, 0>(front, back)));
    store(to + lanes<float>, to_uniform(interleave<word_lanes, 1>(front, back)));
    to += 2 * lanes<float>;
  }
}

constexpr Index normal_group = 64;

/// Box and Muller's method. In each group, the first half gives radii and the second angles.
template <class T>
void draw_normal(const RandomStream& stream, Span span, T* to) {
  constexpr Index half = normal_group / 2;
  for (Index start = span.begin; start < span.end; start += normal_group) {
    T group[normal_group];
    draw_uniform(stream, start, 1, group, normal_group);
    for (Index i = 0; i < half; i += lanes<T>) {
      const Vector<T> radius = sqrt(T{-2} * log(T{1} - load(group + i)));
      const Vector<T> angle = 2 * std::numbers::pi_v<T> * load(group + half + i);
      store(group + i, radius * cos(angle));
      store(group + half + i, radius * sin(angle));
    }
    std::memcpy(to + start, group, lesser(normal_group, span.end - start) * sizeof(T));
  }
}

}  // namespace

template <class T>
void draw_uniform(const RandomStream& stream, Index first, Index stride, T* to, Index count) {
  for (Index i = 0; i < count;) {
    const Index position = first + i * stride;
    float batch[batch_size];
    draw_batch(stream, position / 4, batch);
    if (stride == 1 && position % 4 == 0 && count - i >= batch_size) {
      for (Index j = 0; j < batch_size; ++j) to[i + j] = batch[j];
      i += batch_size;
    } else {
      for (Index j = position % 4; j < batch_size && i < count; j += stride) to[i++] = batch[j];
    }
  }
}

template <class T>
void fill_random(const RandomFill& fill, void* to, ThreadPool& pool) {
  // Far from the sequences that random nodes count up through.
  const RandomStream stream{fill.seed, std::uint64_t{1} << 63};
  T* values = static_cast<T*>(to);
  parallel_for(pool, fill.count, normal_group, 4.0 * fill.count, [&](Span span) {
    if (fill.kind == RandomFill::Kind::normal) return draw_normal(stream, span, values);
    draw_uniform(stream, span.begin, 1, values + span.begin, span.size());
  });
}

template void draw_uniform(const RandomStream&, Index, Index, float*, Index);
template void draw_uniform(const RandomStream&, Index, Index, double*, Index);
template void draw_uniform(const RandomStream&, Index, Index, Index*, Index);
template void fill_random<float>(const RandomFill&, void*, ThreadPool&);
template void fill_random<double>(const RandomFill&, void*, ThreadPool&);

}  // namespace ebb::detail::EBB_ISA
