// Conversion between element types in host memory.
#pragma once

#include <ebb/dtype.h>

#include "devices/base/scalar_types.h"

namespace ebb::detail {

/// Calls use(T{}), where T is the type that stores `dtype`.
template <class Use>
EBB_HOST_DEVICE auto with_scalar_type(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::f32: return use(float{});
    case DType::f64: return use(double{});
    case DType::bf16: return use(Bf16{});
    case DType::f16: return use(F16{});
    case DType::i64: return use(std::int64_t{});
    case DType::i32: return use(std::int32_t{});
    case DType::u8: return use(std::uint8_t{});
    case DType::i8: return use(std::int8_t{});
    case DType::boolean: break;
  }
  return use(Boolean{});
}

/// Converts `count` dense elements, each as scalar_types.h does.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

/// The number that the type stores for `value`.
double rounded_to(DType dtype, double value);

/// Whether `dtype` stores the number exactly. bool always passes, as any value but 0 is true.
bool holds(DType dtype, std::int64_t number);

/// An error if the elements are integers, and `to_type` does not hold one of them.
void require_exact(const void* from, DType from_type, DType to_type, std::size_t count);

}  // namespace ebb::detail
