// Keys' cubic kernel, for numbers and expressions. It is a header because ebb-onnx uses it too.
#pragma once

#include <ebb/arithmetic.h>
#include <ebb/logic.h>

namespace ebb::detail {

/// The weight of a cell at the distance `d`, which is not negative. `slope` is the kernel's at 1.
template <class T>
T cubic_weight(const T& d, double slope) {
  const T near = ((slope + 2) * d - (slope + 3)) * d * d + 1;
  const T far = slope * (d - 1) * (d - 2) * (d - 2);
  if constexpr (std::is_same_v<T, double>) {
    return d <= 1 ? near : d <= 2 ? far : 0;
  } else {
    return where(d <= 1, near, where(d > 2, 0, far));
  }
}

}  // namespace ebb::detail
