// Scanning an array's elements in pieces.
#include "framework/inspection/array_summary.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "devices/base/convert.h"
#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

/// The piece's own mean and deviations are merged into the whole's, which loses no precision to a
/// large mean.
void add_piece(ArraySummary& summary, std::span<const double> values) {
  const std::int64_t first = summary.finite + summary.nans + summary.infinities;
  double count = 0, sum = 0, squares = 0;
  for (const double& value : values) {
    if (std::isfinite(value)) {
      summary.least = std::min(summary.least, value);
      summary.greatest = std::max(summary.greatest, value);
      sum += value;
      ++count;
    } else if (std::isnan(value)) {
      if (summary.nans++ == 0) summary.first_nan = first + (&value - values.data());
    } else if (summary.infinities++ == 0) {
      summary.first_infinity = first + (&value - values.data());
    }
  }
  if (count == 0) return;
  const double mean = sum / count, before = static_cast<double>(summary.finite);
  for (const double value : values) {
    if (std::isfinite(value)) squares += (value - mean) * (value - mean);
  }
  const double shift = mean - summary.mean, share = count / (before + count);
  summary.squared_deviations += squares + shift * before * share * shift;
  summary.mean += shift * share;
  summary.finite += static_cast<std::int64_t>(count);
}

}  // namespace

void ArraySummary::add(const void* elements, DType dtype, std::size_t count) {
  std::array<double, 512> piece{};
  for (std::size_t done = 0; done < count; done += piece.size()) {
    const std::size_t length = std::min(piece.size(), count - done);
    convert(static_cast<const std::byte*>(elements) + done * size_of(dtype), dtype, piece.data(),
            DType::f64, length);
    add_piece(*this, std::span(piece).first(length));
  }
}

double ArraySummary::deviation() const {
  return finite > 0 ? std::sqrt(squared_deviations / static_cast<double>(finite)) : 0;
}

ArraySummary summarize(const Device& device, const void* elements, DType dtype, std::size_t count) {
  ArraySummary summary;
  Backend& backend = state_of(device).backend();
  if (backend.is_host()) {
    summary.add(elements, dtype, count);
    return summary;
  }
  constexpr std::size_t piece = 1 << 20;
  std::vector<std::byte> bytes(std::min(piece, count) * size_of(dtype));
  for (std::size_t done = 0; done < count; done += piece) {
    const std::size_t length = std::min(piece, count - done);
    backend.download(bytes.data(), static_cast<const std::byte*>(elements) + done * size_of(dtype),
                     length * size_of(dtype));
    summary.add(bytes.data(), dtype, length);
  }
  return summary;
}

}  // namespace ebb::detail
