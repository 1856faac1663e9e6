// Scalar arithmetic, conversions and random numbers for fused programs.
//
// The interpreter includes this file, and every generated kernel starts with its text, so that both
// give the same bits. It includes nothing, since NVRTC is given no headers.

namespace ebb::detail::gpu::scalar {

using Word = unsigned long long;

// How each DType is stored.
struct Brain {
  unsigned short bits;
};
struct Half {
  unsigned short bits;
};
struct Truth {
  unsigned char byte;
};
using f32 = float;
using f64 = double;
using bf16 = Brain;
using f16 = Half;
using i64 = long long;
using i32 = int;
using u8 = unsigned char;
using boolean = Truth;

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

/// Neighbours, moved in accesses of up to 128 bits.
template <class T, int count>
struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Lanes {
  T lane[count];
};
template <class T>
using Quad = Lanes<T, 4>;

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

// Rounding to odd keeps a second rounding, to 16 bits, from going astray.
__device__ inline float made_odd(float x, bool inexact) {
  return __uint_as_float(__float_as_uint(x) | (inexact ? 1U : 0U));
}
__device__ inline float round_to_odd(float x) { return x; }
__device__ inline float round_to_odd(double x) {
  const float truncated = __double2float_rz(x);
  return made_odd(truncated, truncated != x);
}
__device__ inline float round_to_odd(i64 x) {
  const float truncated = __ll2float_rz(x);
  return made_odd(truncated, static_cast<i64>(truncated) != x);
}

/// Follows devices/base/convert.h. One of the two types is f32, f64 or i64.
template <class To, class From>
__device__ inline To convert(From x) {
  constexpr bool from_float = same<From, f32> || same<From, f64>;
  if constexpr (same<From, Brain>) {
    return convert<To>(__uint_as_float(static_cast<unsigned>(x.bits) << 16));
  } else if constexpr (same<From, Half>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (same<From, Truth>) {
    return static_cast<To>(x.byte != 0);
  } else if constexpr (same<To, Brain>) {
    Brain brain;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(brain.bits) : "f"(round_to_odd(x)));
#else
    const unsigned bits = __float_as_uint(round_to_odd(x));
    brain.bits = (x != x ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
#endif
    return brain;
  } else if constexpr (same<To, Half>) {
    Half half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(round_to_odd(x)));
    return half;
  } else if constexpr (same<To, Truth>) {
    return {x != 0};
  } else if constexpr (from_float && same<To, i64>) {
    // These intrinsics saturate, but not all of them turn NaN into 0.
    return x != x ? 0 : same<From, f32> ? __float2ll_rz(x) : __double2ll_rz(x);
  } else if constexpr (from_float && same<To, i32>) {
    return x != x ? 0 : same<From, f32> ? __float2int_rz(x) : __double2int_rz(x);
  } else if constexpr (from_float && same<To, u8>) {
    return static_cast<u8>(min(max(convert<i32>(x), 0), 255));
  } else {
    return static_cast<To>(x);
  }
}

/// A number that travelled in the low bits of a kernel argument.
template <class T>
__device__ inline T from_bits(Word bits) {
  if constexpr (same<T, f32>) {
    return __uint_as_float(static_cast<unsigned>(bits));
  } else if constexpr (same<T, f64>) {
    return __longlong_as_double(static_cast<i64>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

/// In the order of Opcode.
enum class Function {
  negate = 2,
  abs,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  tanh,
  sigmoid,
  erf,
  sin,
  cos,
  floor,
  erfc,
  lgamma,
  add,
  subtract,
  multiply,
  divide,
  pow,
  atan2,
  fmod,
  minimum,
  maximum,
  less,
  less_equal,
  equal,
  select,
  round_bf16,
  round_f16,
};

__device__ inline float round_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned both;  // x in the upper half, and 0 in the lower
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(x), "f"(0.0F));
  return __uint_as_float(both);
#else
  return convert<float>(convert<bf16>(x));
#endif
}

/// Ignores the arguments that `function` does not take.
template <class T>
__device__ __forceinline__ T apply(Function function, T a, T b, T c) {
  switch (function) {
    case Function::negate: return -a;
    case Function::abs: return fabs(a);
    case Function::sqrt: return sqrt(a);
    case Function::exp: return exp(a);
    case Function::expm1: return expm1(a);
    case Function::log: return log(a);
    case Function::log1p: return log1p(a);
    case Function::tanh: return tanh(a);
    case Function::sigmoid: {
      const T small = exp(-fabs(a));
      return (a < 0 ? small : T(1)) / (1 + small);
    }
    case Function::erf: return erf(a);
    case Function::sin: return sin(a);
    case Function::cos: return cos(a);
    case Function::floor: return floor(a);
    case Function::erfc: return erfc(a);
    case Function::lgamma: return lgamma(a);
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::multiply: return a * b;
    case Function::divide: return a / b;
    case Function::pow: return pow(a, b);
    case Function::atan2: return atan2(a, b);
    case Function::fmod: return fmod(a, b);
    case Function::minimum: return a != a || a < b ? a : b;
    case Function::maximum: return a != a || a > b ? a : b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::equal: return a == b;
    case Function::round_bf16: return round_bf16(float(a));
    case Function::round_f16: return convert<T>(convert<f16>(a));
    default: return a != 0 ? b : c;
  }
}

/// The functions that take integers.
__device__ __forceinline__ i64 apply(Function function, i64 a, i64 b, i64 c) {
  switch (function) {
    case Function::subtract: return a - b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::equal: return a == b;
    default: return a != 0 ? b : c;
  }
}

/// Elements 4 * block to 4 * block + 3 of a RandomStream (devices/base/philox.h).
__device__ inline Quad<float> uniform_quad(const Word* stream, Word block) {
  unsigned words[4] = {unsigned(block), unsigned(block >> 32), unsigned(stream[1]),
                       unsigned(stream[1] >> 32)};
  unsigned key[2] = {unsigned(stream[0]), unsigned(stream[0] >> 32)};
  for (int round = 0; round < 10; ++round) {
    const Word first = Word(0xD2511F53U) * words[0];
    const Word second = Word(0xCD9E8D57U) * words[2];
    words[0] = unsigned(second >> 32) ^ words[1] ^ key[0];
    words[1] = unsigned(second);
    words[2] = unsigned(first >> 32) ^ words[3] ^ key[1];
    words[3] = unsigned(first);
    key[0] += 0x9E3779B9U;
    key[1] += 0xBB67AE85U;
  }
  Quad<float> quad;
  for (int lane = 0; lane < 4; ++lane) quad.lane[lane] = float(words[lane] >> 8) * 0x1p-24F;
  return quad;
}

__device__ inline float uniform_at(const Word* stream, Word index) {
  const Quad<float> quad = uniform_quad(stream, index / 4);
  const bool odd = index % 2 != 0;
  return index % 4 < 2 ? (odd ? quad.lane[1] : quad.lane[0]) : (odd ? quad.lane[3] : quad.lane[2]);
}

/// Division by a Divisor (geometry.h), for `x` below 2^31.
__device__ inline unsigned quotient(unsigned x, unsigned multiplier, unsigned shift) {
  return (__umulhi(x, multiplier) + x) >> shift;
}

}  // namespace ebb::detail::gpu::scalar
