// Going to and from 8-bit integers, and products of those. All of it stays on the device.
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

DType byte_type(DType dtype, std::string_view what) {
  if (!is_byte(dtype)) fail("{} must be i8 or u8, not {}", what, dtype);
  return dtype;
}

/// The type that an attribute names, where 0 names none.
DType named_type(const Call& call, std::string_view attribute, DType otherwise) {
  const std::int64_t number = call.integer(attribute, 0);
  return number == 0 ? otherwise : element_type(number);
}

/// Whether the zero point is given. It must then have the type of the integers that it belongs to.
bool has_zero_point(const Call& call, std::size_t i, DType integers) {
  if (!call.has_input(i)) return false;
  const DType dtype = call.value(i).dtype();
  if (dtype != integers) fail("the zero point of {} cannot be {}", integers, dtype);
  return true;
}

/// Scales or zero points as `dtype`, in a shape that broadcasts to the first input's. There is one
/// for the whole tensor, for each position of an axis, or for each block of positions.
Expr spread(const Call& call, std::size_t i, DType dtype) {
  const Shape whole = call.shape(), given = call.shape(i);
  Expr factors = cast(call.x(i), dtype);
  if (given.size() == 1) return reshape(factors, {});
  const int axis = call.axis(1);
  const std::int64_t length = whole[axis], block = call.integer("block_size", 0);
  if (block < 0) fail("block_size = {} is negative", block);
  const Shape needed =
      block == 0 ? Shape{length} : spliced(whole, axis, axis + 1, {(length + block - 1) / block});
  if (given != needed) {
    fail("input {} must be {} for the axis {} of {}, not {}", i, needed, axis, whole, given);
  }
  if (block == 0) return reshape(factors, with_ones(given, whole.rank() - 1 - axis));
  if (needed[axis] <= 1) return factors;
  return slice(repeat_interleave(factors, block, axis), axis, 0, length);
}

/// The cast saturates. So only small numbers need rounding, which adding a large one does, in a
/// tenth of the instructions that round() has.
Expr quantized(const Expr& steps, const Expr& zero_point, DType dtype) {
  const double large = 0.75 / traits_of(steps.dtype()).rounding_unit;
  return cast((steps + large) + (zero_point - large), dtype);
}

void record_quantize(Call& call) {
  const DType usual = call.has_input(2) ? call.value(2).dtype() : DType::u8,
              dtype = byte_type(named_type(call, "output_dtype", usual), "the result"),
              asked = named_type(call, "precision", call.value(1).dtype()),
              precision = is_floating(asked) ? call.recording().type_for(asked) : DType::f64;
  const Expr steps = widened(cast(call.x(), precision) / spread(call, 1, precision));
  const Expr zero_point =
      has_zero_point(call, 2, dtype) ? spread(call, 2, steps.dtype()) : zeros_like(steps);
  call.give(quantized(steps, zero_point, dtype));
}

void record_dequantize(Call& call) {
  const DType integers = call.value(0).dtype(), dtype = call.recording().type_for(named_type(
                                                    call, "output_dtype", call.value(1).dtype()));
  if (is_floating(integers) || !is_floating(dtype)) {
    fail("it turns integers into floats, not {} into {}", integers, dtype);
  }
  const DType compute = compute_type(dtype);
  Expr steps = cast(call.x(), compute);
  if (has_zero_point(call, 2, integers)) steps -= spread(call, 2, compute);
  call.give(cast(steps * spread(call, 1, compute), dtype));
}

void record_dynamic_quantize(Call& call) {
  const DType dtype = call.value(0).dtype();
  if (!is_floating(dtype)) fail("the input must be floating, not {}", dtype);
  // Detached, since the part of the gradient that passes through the scale is no use on its own.
  const Expr x = widened(detach(call.x()));
  const Expr some = x.shape().size() > 0 ? x : widened(call.recording().filled({1}, dtype, 0));
  const Expr low = clamp(min(some), {}, 0), high = clamp(max(some), 0);
  const Expr scale = where(high == low, 1, (high - low) / 255), zero_point = round(-low / scale);
  call.give(quantized(x / scale, zero_point, DType::u8));
  call.give(cast(scale, call.recording().type_for(dtype)));
  call.give(cast(zero_point, DType::u8));
}

/// The zero points of an operand of MatMulInteger, in a shape that broadcasts to it. The first
/// operand may have one for each row, and the second for each column.
std::optional<Expr> zero_points(const Call& call, std::size_t i) {
  if (!has_zero_point(call, i + 2, byte_type(call.value(i).dtype(), "an operand"))) return {};
  const Shape shape = call.shape(i), given = call.shape(i + 2);
  Shape lined_up = given.size() == 1 ? Shape() : given;
  if (i == 0 && lined_up.rank() == 1) lined_up.push_back(1);
  const int summed = i == 0 || shape.rank() == 1 ? -1 : -2;
  if (broadcast_shapes(shape, lined_up) != shape ||
      (lined_up.rank() >= -summed && lined_up[summed] != 1)) {
    fail("the zero points {} do not fit the {} of {}", given, i == 0 ? "rows" : "columns", shape);
  }
  // Weights are usually symmetric, and subtracting their zeros would be a pass over all of them.
  const SharedArray& known = call.value(i + 2).known;
  if (known && std::ranges::all_of(known->integers(), std::logical_not())) return {};
  return reshape(call.x(i + 2), lined_up);
}

Expr centered(const Expr& x, const std::optional<Expr>& zeros) {
  return zeros ? cast(x, DType::f32) - cast(*zeros, DType::f32) : cast(x, DType::f32);
}

/// The product of whole numbers from -255 to 255, as i32 arithmetic gives it.
Expr integer_product(const Expr& a, const Expr& b) {
  const std::int64_t terms = a.shape()[-1];
  const int rows = b.shape().rank() == 1 ? -1 : -2;
  if (terms * 255 * 255 > INT32_MAX) {  // The sum may overflow, and then wraps around.
    const Expr whole = matmul(cast(a, DType::f64), cast(b, DType::f64));
    return cast(remainder(whole + 0x1p31, full_like(whole, 0x1p32)) - 0x1p31, DType::i32);
  }
  // Sums of this many terms stay below 2^24, so they are exact in f32, in any order.
  constexpr std::int64_t run = 256;
  const auto part = [&](std::int64_t first) {
    const std::int64_t end = std::min(first + run, terms);
    return cast(matmul(slice(a, -1, first, end), slice(b, rows, first, end)), DType::f64);
  };
  Expr total = part(0);
  for (std::int64_t first = run; first < terms; first += run) total += part(first);
  return cast(total, DType::i32);
}

void record_integer_product(Call& call) {
  if (call.recording().type_for(DType::f32) == DType::f16) {
    fail("its sums would overflow when the model casts them to f16; use another precision");
  }
  const Expr a = call.x(0), b = call.x(1);
  const std::optional<Expr> a_zero = zero_points(call, 0), b_zero = zero_points(call, 1);
  const Shape left = a.shape(), right = b.shape();
  if (left[-1] != right[right.rank() == 1 ? -1 : -2]) fail("cannot multiply {} by {}", left, right);
  if (right.rank() != 2 || !multiplies_bytes(a.device()))
    return call.give(integer_product(centered(a, a_zero), centered(b, b_zero)));

  const auto each = [&](const std::optional<Expr>& zeros, const Expr& of, const Shape& shape) {
    if (!zeros) return call.recording().filled({}, of.dtype(), 0);
    return zeros->shape().rank() == 0 ? *zeros : broadcast_to(*zeros, shape);
  };
  const Expr of_rows = each(a_zero, a, spliced(left, left.rank() - 1, left.rank(), {1})),
             of_columns = each(b_zero, b, {1, right[1]});
  Value sums = byte_product(a, b, of_rows, of_columns, DType::i32);
  sums.as_f32 = byte_product(a, b, of_rows, of_columns, DType::f32);
  call.give(sums);
}

}  // namespace

std::span<const Operator> quantization_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"DequantizeLinear", 3, "axis block_size output_dtype", record_dequantize},
      {"DynamicQuantizeLinear", 1, "", record_dynamic_quantize},
      {"MatMulInteger", 4, "", record_integer_product, 2},
      // `saturate` concerns only 8-bit floats.
      {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate", record_quantize, 1},
  });
  return table;
}

}  // namespace ebb::detail::onnx
