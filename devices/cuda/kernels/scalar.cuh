// What precompiled kernels and generated ones have in common. The interpreter and a program's
// compiled kernel both compute with apply(), so they give the same bits.
#pragma once

#include "devices/base/philox.h"
#include "devices/base/scalar_types.h"
#include "devices/primitives/opcodes.h"

namespace ebb::detail::gpu {

using Word = std::uint64_t;

// How each DType is stored, by the name that generated source gives it.
using f32 = float;
using f64 = double;
using bf16 = Bf16;
using f16 = F16;
using i64 = std::int64_t;
using i32 = std::int32_t;
using u8 = std::uint8_t;
using boolean = Boolean;
using i8 = std::int8_t;

/// Neighbours, moved in accesses of up to 128 bits.
template <class T, int count>
struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Pack {
  T lane[count];
};
template <class T>
using Quad = Pack<T, 4>;

/// Every thread of a kernel that is launched early calls this before it touches memory. It waits
/// for the earlier kernels, and lets the next one be launched meanwhile.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A pointer that the compiler knows is not to shared memory, so that it can reorder its accesses.
template <class T>
__device__ __forceinline__ T* global(Word address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/// Elements 4 * index to 4 * index + 3 of a stream.
__device__ inline Quad<float> uniform_quad(const RandomStream& stream, Word index) {
  const PhiloxBlock<> block = philox(stream, index);
  Quad<float> quad;
  for (int lane = 0; lane < 4; ++lane) quad.lane[lane] = uniform_from(block.words[lane]);
  return quad;
}

/// Division by a Divisor (geometry.h), for `x` below 2^31.
__device__ inline unsigned quotient(unsigned x, unsigned multiplier, unsigned shift) {
  return (__umulhi(x, multiplier) + x) >> shift;
}

// The functions in the opcodes' formulas that CUDA lacks.

/// For a divisor of moderate size, to within a unit in the last place. A plain quotient branches
/// for rare operands, which keeps the work on a thread's points from overlapping.
__device__ __forceinline__ float tame_quotient(float a, float b) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
  const float guess = __fmul_rn(a, inverse);
  return fmaf(fmaf(-b, guess, a), inverse, guess);
}
__device__ __forceinline__ double tame_quotient(double a, double b) { return a / b; }

template <class T>
__device__ inline T sigmoid(T x) {
  const T small = exp(-fabs(x));
  return tame_quotient(x < 0 ? small : T(1), 1 + small);
}
template <class T>
__device__ inline T minimum(T a, T b) {
  return a != a || a < b ? a : b;
}
template <class T>
__device__ inline T maximum(T a, T b) {
  return a != a || a > b ? a : b;
}
#if __CUDA_ARCH__ >= 800
__device__ inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class... Rest>
__device__ __forceinline__ float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) > 0) return fmaf(polynomial(x, rest...), x, first);
  return first;
}
/// CUDA's own chooses among many coefficients, and GELU would wait for that more than for memory.
__device__ inline float erf(float x) {
  const float z = __fmul_rn(x, x);
  const float size = tame_quotient(__fmul_rn(fabsf(x), polynomial(z, EBB_ERF_ABOVE)),
                                   polynomial(z, EBB_ERF_BELOW));
  return copysignf(fabsf(x) >= EBB_ERF_LIMIT || size > 1 ? 1 : size, x);
}
__device__ inline double erf(double x) { return ::erf(x); }

template <class T>
__device__ inline T wrapping(T a) {
  return a;
}
template <class T>
__device__ inline T divide(T a, T b) {
  return a / b;
}
using ::fmod;
using ::pow;
__device__ inline Word wrapping(i64 a) { return a; }
__device__ inline i64 divide(i64 a, i64 b) { return whole_quotient(a, b); }
__device__ inline i64 fmod(i64 a, i64 b) { return whole_rest(a, b); }
__device__ inline i64 pow(i64 a, i64 b) { return whole_power(a, b); }
template <class T>
__device__ inline T truth(bool condition) {
  return condition;
}
__device__ inline float round_bf16(float x) { return nearest_bf16(x); }
__device__ inline float round_f16(float x) { return f16_to_float(float_to_f16(x)); }

/// Ignores the arguments that `opcode` does not take.
template <class T>
__device__ __forceinline__ T apply(Opcode opcode, T a, T b, T c) {
#define EBB_ROW(name, arity, takes_integers, is_cheap, formula) \
  if constexpr (takes_integers || !is_same_type<T, i64>) {      \
    if (opcode == Opcode::name) return formula;                 \
  }
  EBB_OPCODES(EBB_ROW)
#undef EBB_ROW
  return a;
}

}  // namespace ebb::detail::gpu
