// What an array's elements are like: their range and spread, and those that are not finite.
#pragma once

#include <ebb/device.h>
#include <ebb/dtype.h>

#include <cstdint>
#include <limits>

namespace ebb::detail {

struct ArraySummary {
  std::int64_t finite = 0, nans = 0, infinities = 0;
  std::int64_t first_nan = -1, first_infinity = -1;  ///< positions
  // Of the finite elements.
  double least = std::numeric_limits<double>::infinity(), greatest = -least;
  double mean = 0, squared_deviations = 0;

  /// Takes in the next `count` elements, from the host's memory.
  void add(const void* elements, DType dtype, std::size_t count);
  double deviation() const;
};

ArraySummary summarize(const Device& device, const void* elements, DType dtype, std::size_t count);

}  // namespace ebb::detail
