// Training curves, for TensorBoard and as CSV.
#pragma once

#include <ebb/owned.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace ebb {

/// Writes a new TensorBoard event file into a folder, and adds to `curves.csv` there. One thread
/// uses it at a time.
class Curves {
 public:
  /// Creates the folder if need be.
  explicit Curves(const std::string& folder);

  /// Adds a point, which other programs can read at once. TensorBoard groups names by what comes
  /// before a slash, as in "train/loss", and keeps values as f32.
  void add(std::string_view name, std::int64_t step, double value);

 private:
  struct Files;
  detail::Owned<Files> files_;
};

}  // namespace ebb
