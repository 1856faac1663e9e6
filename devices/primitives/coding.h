// How a matrix of weights is held in fewer bits than it is computed with, row after row.
//
// A quantized row is cut into blocks of 32 weights, the last filled up with zeros. It holds all
// its codes, the lowest bits of a byte first, then a bf16 scale for each block, and then zeros up
// to a multiple of 4 bytes. A weight is (code - 2^(bits - 1)) * scale. Files hold the same bytes.
#pragma once

#ifndef __CUDACC_RTC__
#include <ebb/dtype.h>
#endif

#include "devices/base/half.h"

namespace ebb::detail {

enum class Coding : std::uint8_t { bf16, f16, q8, q4 };

inline constexpr int coded_block = 32;
/// A GPU's thread takes so many neighbouring weights at a time.
inline constexpr int coded_run = 8;

#ifndef __CUDACC_RTC__
/// For a 16-bit type.
constexpr Coding coding_of(DType dtype) {
  return dtype == DType::bf16 ? Coding::bf16 : Coding::f16;
}
#endif
EBB_HOST_DEVICE constexpr int bits_of(Coding coding) {
  return coding == Coding::q4 ? 4 : coding == Coding::q8 ? 8 : 16;
}
EBB_HOST_DEVICE constexpr bool has_scales(Coding coding) { return bits_of(coding) < 16; }

struct CodedRow {
  Coding coding = Coding::bf16;
  std::int64_t columns = 0;

  EBB_HOST_DEVICE std::int64_t blocks() const { return (columns + coded_block - 1) / coded_block; }
  /// Where the scales start.
  EBB_HOST_DEVICE std::int64_t code_bytes() const {
    return has_scales(coding) ? blocks() * coded_block * bits_of(coding) / 8 : 2 * columns;
  }
  EBB_HOST_DEVICE std::int64_t bytes() const {
    return code_bytes() + (has_scales(coding) ? (blocks() + 1) / 2 * 4 : 0);
  }

  EBB_HOST_DEVICE float scale(const std::uint8_t* row, std::int64_t column) const {
    return bf16_to_float(half_at(row + code_bytes(), column / coded_block));
  }
  EBB_HOST_DEVICE float weight(const std::uint8_t* row, std::int64_t column) const {
    if (coding == Coding::bf16) return bf16_to_float(half_at(row, column));
    if (coding == Coding::f16) return f16_to_float(half_at(row, column));
    const int bits = bits_of(coding);
    const int code = row[column * bits / 8] >> (column * bits % 8) & ((1 << bits) - 1);
    return static_cast<float>(code - (1 << (bits - 1))) * scale(row, column);
  }

  bool operator==(const CodedRow&) const = default;

 private:
  EBB_HOST_DEVICE static std::uint16_t half_at(const std::uint8_t* halves, std::int64_t i) {
    return reinterpret_cast<const std::uint16_t*>(halves)[i];
  }
};

}  // namespace ebb::detail
