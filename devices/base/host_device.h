// What a header needs so that the C++ compiler, nvcc and NVRTC can all compile it. NVRTC has no
// standard library, and only the headers of Ebb's that devices/cuda/meson.build lists.
#pragma once

#ifdef __CUDACC_RTC__
namespace std {
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using int8_t = signed char;
using int32_t = int;
using int64_t = long;
}  // namespace std
#else
#include <cstdint>
#include <cstring>
#endif

/// Marks a function for both the host and a GPU. It is always inlined, so that the linker cannot
/// hand one instruction set's copy to another.
#ifdef __CUDACC__
#define EBB_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define EBB_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace ebb::detail {

template <class A, class B>
inline constexpr bool is_same_type = false;
template <class A>
inline constexpr bool is_same_type<A, A> = true;

/// Like std::bit_cast, but a smaller `To` takes the first bytes.
template <class To, class From>
EBB_HOST_DEVICE To from_bits(From from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace ebb::detail
