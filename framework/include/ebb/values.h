// Numbers in host memory, as an argument.
#pragma once

#include <ebb/dtype.h>
#include <ebb/error.h>

#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

namespace ebb {

/// Refers to a braced list of numbers, or to a contiguous range of float, double, int32_t, int64_t,
/// int8_t, uint8_t or bool. Use it only as an argument: it does not own them.
class Values {
 public:
  template <class Range,
            class T = std::remove_cvref_t<decltype(*std::data(std::declval<Range&>()))>>
  requires detail::Element<T> Values(const Range& range)
      : data_(std::data(range)), size_(std::size(range)), dtype_(detail::dtype_of<T>()) {}
  Values(std::initializer_list<double> list)
      : data_(std::data(list)), size_(list.size()), dtype_(DType::f64) {}

  const void* data() const { return data_; }
  std::size_t size() const { return size_; }
  DType dtype() const { return dtype_; }

 private:
  const void* data_;
  std::size_t size_;
  DType dtype_;
};

namespace detail {

/// A vector for the caller, which is allocated by the caller's code and not by the library's.
template <class T>
std::vector<T> result_vector(const char* action, std::size_t count) try {
  return std::vector<T>(count);
} catch (const std::bad_alloc&) {
  throw OutOfMemory(action);
}

}  // namespace detail
}  // namespace ebb
