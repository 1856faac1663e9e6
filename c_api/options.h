// Reads a list of ebb_option into the members of a C++ struct of options.
#pragma once

#include <ebb/losses.h>
#include <ebb/rearranging.h>
#include <ebb/spatial.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string_view>

#include "c_api/arguments.h"

namespace ebb::c_api {

/// Beyond this a double may not be the integer that the caller meant.
inline constexpr std::int64_t largest_whole = std::int64_t{1} << 53;

class OptionList {
 public:
  /// An option that is not `known` is an error.
  OptionList(const ebb_option* options, std::initializer_list<std::string_view> known);

  /// Leaves the member as it is if the list lacks the option.
  template <class T>
  void read(const char* name, T& member) const {
    if (has(name)) member = value(name, std::type_identity<T>());
  }

 private:
  using Activation = Expr (*)(Operand);
  template <class T>
  using As = std::type_identity<T>;

  bool has(std::string_view name) const;
  /// The value of an option that may be given only once.
  double number(const char* name) const;
  std::int64_t integer(const char* name, std::int64_t least, std::int64_t most) const;
  /// The values of an option that may be repeated, in `room`.
  std::span<const std::int64_t> integers(const char* name, std::span<std::int64_t> room) const;

  template <std::floating_point T>
  T value(const char* name, As<T>) const {
    return number(name);
  }
  template <std::integral T>
  T value(const char* name, As<T>) const {
    using Limits = std::numeric_limits<T>;
    return integer(name, Limits::min(), std::min<std::uint64_t>(Limits::max(), largest_whole));
  }
  template <class T>
  T value(const char* name, As<std::optional<T>>) const {
    return value(name, As<T>());
  }
  Integer value(const char* name, As<Integer>) const;
  DType value(const char* name, As<DType>) const;
  Reduce value(const char* name, As<Reduce>) const;
  PadMode value(const char* name, As<PadMode>) const;
  Interpolation value(const char* name, As<Interpolation>) const;
  GridPadding value(const char* name, As<GridPadding>) const;
  Activation value(const char* name, As<Activation>) const;
  Sizes value(const char* name, As<Sizes>) const;
  Padding value(const char* name, As<Padding>) const;
  /// The sizes of pools, as in "256,128,64,64".
  std::string value(const char* name, As<std::string>) const;

  std::span<const ebb_option> options_;
};

}  // namespace ebb::c_api
