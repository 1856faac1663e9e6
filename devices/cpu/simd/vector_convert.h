// The common conversions between element types, with this instruction set's vectors.
#pragma once

#include "devices/base/convert.h"
#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

/// In blocks of a fixed size, which is what a compiler vectorizes unasked. Gives how many it did.
template <class From, class To>
[[gnu::flatten, gnu::noinline]] Index convert_blocks(const From* __restrict from, To* __restrict to,
                                                     Index count) {
  constexpr int block = vector_bytes / lesser(sizeof(From), sizeof(To));
  Index done = 0;
  for (; done + block <= count; done += block) {
    for (int i = 0; i < block; ++i) to[done + i] = convert<To>(from[done + i]);
  }
  return done;
}

/// As convert(), for arrays that do not overlap.
inline void convert_by_vectors(const void* from, DType from_type, void* to, DType to_type,
                               Index count) {
  using enum DType;
  Index done = 0;
  const auto offer = [&]<class From, class To>(DType source, From, DType target, To) {
    if (from_type == source && to_type == target)
      done = convert_blocks(static_cast<const From*>(from), static_cast<To*>(to), count);
  };
  offer(f32, float{}, f64, double{});
  offer(f64, double{}, f32, float{});
  offer(i32, std::int32_t{}, f32, float{});
  offer(i32, std::int32_t{}, f64, double{});
  offer(i32, std::int32_t{}, i64, Index{});
  offer(i64, Index{}, f64, double{});
  offer(boolean, Boolean{}, f32, float{});
  offer(f32, float{}, boolean, Boolean{});
  convert(static_cast<const std::byte*>(from) + done * size_of(from_type), from_type,
          static_cast<std::byte*>(to) + done * size_of(to_type), to_type, count - done);
}

}  // namespace ebb::detail::EBB_ISA
