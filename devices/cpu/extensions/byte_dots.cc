// Products with quantized weights, on instructions that add four products of bytes to each lane.
//
// The elements of A that meet one word of codes become integers of 23 bits, in a unit that suits
// their largest, and are multiplied a byte at a time. So A loses no more than rounding would take.
#include "devices/cpu/products/coded_dots.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/integer_dots.h"

namespace ebb::detail::EBB_ISA {
namespace {

using Words = WordVector;

template <Coding coding>
struct ByteTerms {
  using Own = Chunk<coding>;
  /// The codes of one byte. Each has its own three digits, and the offset and the unit follow.
  static constexpr int halves = 8 / Own::bits, digits = 3;
  static constexpr int offset = halves * digits, unit = offset + 1, vectors = unit + 1;
  /// Turning a byte's highest bit takes the middle from it.
  static constexpr bool is_centred = is_arm && halves == 1;

  EBB_INLINE static void arrange(const Vector<float>* places, Vector<float>* to) {
    Vector<float> peak = broadcast(0x1p-100F);
    EBB_UNROLL for (int place = 0; place < Own::per_word; ++place) peak =
        maximum(peak, Vector<float>(Words(places[place]) & 0x7FFFFFFF));
    // A word's sum must stay below 2^31. An infinite peak makes the unit NaN.
    constexpr float largest = 0x1p22F - 64, shift = 0x1.8p23F;
    const Vector<float> per_unit = largest / peak;
    Words bytes[offset] = {}, sum{};
    EBB_UNROLL for (int place = 0; place < Own::per_word; ++place) {
      const Words whole =
          Words(multiply_add(places[place], per_unit, broadcast(shift))) - Words(broadcast(shift));
      sum += whole;
      const Words signed_digits = (whole + 0x8080) ^ 0x8080;
      EBB_UNROLL for (int digit = 0; digit < digits; ++digit) {
        bytes[place % halves * digits + digit] |= (signed_digits >> (8 * digit) & 0xFF)
                                                  << (place / halves * 8);
      }
    }
    EBB_UNROLL for (int i = 0; i < offset; ++i) to[i] = Vector<float>(bytes[i]);
    to[offset] = Vector<float>(-(sum << (Own::bits - 1)));
    to[unit] = 1 / per_unit + peak * 0;
  }

  template <int rows, int together>
  EBB_INLINE static void add(const Own* chunks, const Vector<float>* x, Index pitch,
                             Vector<float> (&totals)[rows][together]) {
    EBB_UNROLL for (int at = 0; at < rows * together; ++at) {
      const int i = at / together, j = at % together;
      const Vector<float>* const row = x + i * pitch;
      const Words words = is_centred ? chunks[j].words ^ 0x80808080 : chunks[j].words;
      Words sum{};
      EBB_UNROLL for (int digit = digits - 1; digit >= 0; --digit) {
        sum <<= 8;
        EBB_UNROLL for (int half = 0; half < halves; ++half) {
          sum = add_dots(sum, words >> (4 * half) & Own::code_mask * 0x01010101,
                         Words(row[half * digits + digit]));
        }
      }
      if constexpr (!is_centred) sum += Words(row[offset]);
      const auto number = __builtin_convertvector(Vector<std::int32_t>(sum), Vector<float>);
      totals[i][j] = multiply_add(number * row[unit], chunks[j].scales, totals[i][j]);
    }
  }
};

template <class Visit>
EBB_INLINE auto with_dots(const CodedProduct& product, const Visit& visit) {
  if (product.row.coding == Coding::q8)
    return visit(CodedDots<Coding::q8, ByteTerms<Coding::q8>>(product));
  return visit(CodedDots<Coding::q4, ByteTerms<Coding::q4>>(product));
}

}  // namespace

extern constinit const ByteDots routines{
    {[](const CodedProduct& product, const Call& call) {
       with_dots(product, [&](const auto& dots) { dots.run(call); });
     },
     [](const CodedProduct& product, int /*threads*/) {
       return with_dots(product, [](const auto& dots) { return dots.workspace_bytes(); });
     }},
    {run_byte_product, byte_product_workspace, kept_byte_weights}};

}  // namespace ebb::detail::EBB_ISA
