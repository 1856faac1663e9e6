// Checks the plain arguments of C functions, and converts them and their results.
#pragma once

#include <ebb/convolution.h>
#include <ebb/model.h>

#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "c_api/status.h"

namespace ebb::c_api {

[[noreturn]] void refuse_null(const char* name);

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return pointer;
}

/// An empty one may be null.
template <class T>
std::span<T> array(T* first, std::size_t count, const char* name) {
  return {count > 0 ? not_null(first, name) : first, count};
}

template <class Range>
const auto& element(const Range& range, std::size_t index) {
  if (index >= range.size()) {
    refuse(EBB_INVALID_ARGUMENT, "the index is {}, but the count is {}", index, range.size());
  }
  return *std::next(range.begin(), static_cast<std::ptrdiff_t>(index));
}

DType to_dtype(ebb_dtype dtype);
Shape to_shape(std::span<const std::int64_t> sizes);
Sizes to_sizes(std::span<const std::int64_t> sizes, const char* name);
std::vector<std::int64_t> to_vector(std::span<const std::int64_t> numbers);
std::vector<std::string> to_strings(std::span<const char* const> texts, const char* name);
Scope subscope(const Scope& scope, const char* name);

void give_shape(const Shape& shape, std::int64_t* sizes, std::size_t* rank);
inline const char* lasting_text(const std::string& text) { return text.c_str(); }
const char* lasting_text(std::string&& text) = delete;

}  // namespace ebb::c_api
