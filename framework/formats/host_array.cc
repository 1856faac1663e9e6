// Handing over one of a file's arrays, and reordering an array's elements.
#include "framework/formats/host_array.h"

#include <cstring>

#include "framework/files/fields.h"

namespace ebb::detail {

void take_or_excuse(const InputFile& file, const std::string& name,
                    const std::function<HostArray()>& read, const TakeArray& take,
                    const ExcuseArray& excuse) {
  HostArray array;
  try {
    array = read();
  } catch (const Error& error) {
    if (excuse && excuse(name, error.what())) return;
    file.reject("{}: {}; any other arrays can be read by name", excerpt(name), error.what());
  }
  array.name = name;
  take(std::move(array));
}

void check_data_bytes(const Shape& shape, std::uint64_t needed, std::uint64_t found) {
  if (found == needed) return;
  fail("its shape {} needs {} bytes of data{}", shape, needed,
       found < needed ? fmt::format(" but it has {}; it may be cut short", found)
                      : ", and other bytes follow the data");
}

void from_column_major(HostArray& array) {
  if (array.shape.rank() < 2 || array.data.empty()) return;
  const Shape& shape = array.shape;
  const auto width = static_cast<std::int64_t>(size_of(array.dtype));
  Shape strides = shape, index = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = axis == 0 ? width : strides[axis - 1] * shape[axis - 1];
    index[axis] = 0;
  }
  std::vector<std::byte> ordered(array.data.size());
  std::int64_t from = 0;
  for (std::int64_t to = 0; to < std::ssize(ordered); to += width) {
    std::memcpy(ordered.data() + to, array.data.data() + from, size_of(array.dtype));
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  array.data = std::move(ordered);
}

}  // namespace ebb::detail
