// Shapes, types and lists between C and C++.
#include "c_api/arguments.h"

#include <algorithm>

namespace ebb::c_api {

static_assert(EBB_MAX_RANK == max_rank, "compiled programs have room for no more sizes");
static_assert(DType{EBB_F32} == DType::f32 && DType{EBB_F64} == DType::f64 &&
              DType{EBB_BF16} == DType::bf16 && DType{EBB_F16} == DType::f16 &&
              DType{EBB_I64} == DType::i64 && DType{EBB_I32} == DType::i32 &&
              DType{EBB_U8} == DType::u8 && DType{EBB_BOOL} == DType::boolean &&
              DType{EBB_I8} == DType::i8);

void refuse_null(const char* name) { refuse(EBB_INVALID_ARGUMENT, "`{}` is a null pointer", name); }

DType to_dtype(ebb_dtype dtype) {
  if (dtype < EBB_F32 || dtype > EBB_I8) refuse(EBB_INVALID_ARGUMENT, "{} is no ebb_dtype", dtype);
  return static_cast<DType>(dtype);
}

Shape to_shape(std::span<const std::int64_t> sizes) {
  if (sizes.size() > max_rank) {
    refuse(EBB_INVALID_ARGUMENT, "a shape has at most {} axes, not {}", max_rank, sizes.size());
  }
  Shape shape;
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

Sizes to_sizes(std::span<const std::int64_t> sizes, const char* name) {
  switch (sizes.size()) {
    case 1: return {sizes[0]};
    case 2: return {sizes[0], sizes[1]};
    case 3: return {sizes[0], sizes[1], sizes[2]};
    case 4: return {sizes[0], sizes[1], sizes[2], sizes[3]};
    case 6: return {sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]};
    default:
      refuse(EBB_INVALID_ARGUMENT, "`{}` has {} numbers; give one, or one for each axis", name,
             sizes.size());
  }
}

std::vector<std::int64_t> to_vector(std::span<const std::int64_t> numbers) {
  return {numbers.begin(), numbers.end()};
}

std::vector<std::string> to_strings(std::span<const char* const> texts, const char* name) {
  std::vector<std::string> strings;
  for (const char* text : texts) strings.emplace_back(not_null(text, name));
  return strings;
}

Scope subscope(const Scope& scope, const char* name) { return name ? scope.scope(name) : scope; }

void give_shape(const Shape& shape, std::int64_t* sizes, std::size_t* rank) {
  std::ranges::copy(shape, sizes);
  *rank = static_cast<std::size_t>(shape.rank());
}

}  // namespace ebb::c_api
