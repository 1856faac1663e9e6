// Names of element types.
#include <ebb/dtype.h>

#include <array>

namespace ebb {

std::string to_string(DType dtype) {
  constexpr std::array names{"f32", "f64", "bf16", "f16", "i64", "i32", "u8", "bool"};
  return names.at(static_cast<std::size_t>(dtype));
}

}  // namespace ebb
