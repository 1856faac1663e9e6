// A list of axes, as an argument.
#pragma once

#include <ebb/shape.h>

namespace ebb {

/// One axis, or several in braces or a vector. Negative axes count from the end.
class Axes {
 public:
  template <std::integral T>
  Axes(T axis) : axes_{axis} {}
  Axes(std::initializer_list<Integer> axes) : axes_(axes) {}
  template <std::integral T>
  Axes(const std::vector<T>& axes) : axes_(axes) {}

  const std::int64_t* begin() const { return axes_.begin(); }
  const std::int64_t* end() const { return axes_.end(); }

 private:
  Shape axes_;
};

}  // namespace ebb
