// Scanning an array's elements in pieces.
#include "framework/inspection/census.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "devices/convert.h"
#include "devices/device_state.h"

namespace ebb::detail {
namespace {

/// The piece's own mean and deviations are merged into the whole's, which loses no precision to a
/// large mean.
void add_piece_to_census(Census& census, std::span<const double> values) {
  const std::int64_t first = census.finite + census.nans + census.infinities;
  double count = 0, sum = 0, squares = 0;
  for (const double& value : values) {
    if (std::isfinite(value)) {
      census.least = std::min(census.least, value);
      census.greatest = std::max(census.greatest, value);
      sum += value;
      ++count;
    } else if (std::isnan(value)) {
      if (census.nans++ == 0) census.first_nan = first + (&value - values.data());
    } else if (census.infinities++ == 0) {
      census.first_infinity = first + (&value - values.data());
    }
  }
  if (count == 0) return;
  const double mean = sum / count, before = static_cast<double>(census.finite);
  for (const double value : values) {
    if (std::isfinite(value)) squares += (value - mean) * (value - mean);
  }
  const double shift = mean - census.mean, share = count / (before + count);
  census.squared_deviations += squares + shift * before * share * shift;
  census.mean += shift * share;
  census.finite += static_cast<std::int64_t>(count);
}

}  // namespace

void Census::add(const void* elements, DType dtype, std::size_t count) {
  std::array<double, 512> piece{};
  for (std::size_t done = 0; done < count; done += piece.size()) {
    const std::size_t length = std::min(piece.size(), count - done);
    convert(static_cast<const std::byte*>(elements) + done * size_of(dtype), dtype, piece.data(),
            DType::f64, length);
    add_piece_to_census(*this, std::span(piece).first(length));
  }
}

double Census::deviation() const {
  return finite > 0 ? std::sqrt(squared_deviations / static_cast<double>(finite)) : 0;
}

Census take_census(const Device& device, const void* elements, DType dtype, std::size_t count) {
  Census census;
  Backend& backend = state_of(device).backend();
  if (backend.is_host()) {
    census.add(elements, dtype, count);
    return census;
  }
  constexpr std::size_t piece = 1 << 20;
  std::vector<std::byte> bytes(std::min(piece, count) * size_of(dtype));
  for (std::size_t done = 0; done < count; done += piece) {
    const std::size_t length = std::min(piece, count - done);
    backend.download(bytes.data(), static_cast<const std::byte*>(elements) + done * size_of(dtype),
                     length * size_of(dtype));
    census.add(bytes.data(), dtype, length);
  }
  return census;
}

}  // namespace ebb::detail
