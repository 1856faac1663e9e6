// Random draws. They come from the context's stream, as all of Ebb's do: ONNX names no generator,
// so a node's own seed could not give any particular numbers.
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

DType result_type(const Call& call, DType otherwise) {
  return call.has("dtype") ? element_type(call.integer("dtype")) : otherwise;
}

/// Zeros with the shape and type of the result, which are attributes or those of the input.
Expr blank(const Call& call) {
  const bool is_like = call.op().ends_with("Like");
  if (!is_like) call.attribute<Integers>("shape");  // An error if it is missing.
  const DType dtype = result_type(call, is_like ? call.value(0).dtype() : DType::f32);
  if (!is_floating(dtype)) fail("the result must be floating, not {}", dtype);
  return call.recording().filled(is_like ? call.shape() : Shape(call.list("shape")), dtype, 0);
}

void record_normal(Call& call) {
  call.give(randn_like(blank(call)) * call.number("scale", 1) + call.number("mean", 0));
}

void record_uniform(Call& call) {
  const double low = call.number("low", 0);
  call.give(rand_like(blank(call)) * (call.number("high", 1) - low) + low);
}

void record_bernoulli(Call& call) {
  const DType dtype = result_type(call, call.value(0).dtype());
  call.give(cast(bernoulli(call.x()), call.recording().type_for(dtype)));
}

void record_multinomial(Call& call) {
  if (call.shape().rank() != 2) fail("the input must be [batch, classes], not {}", call.shape());
  const DType dtype = result_type(call, DType::i32);
  if (dtype != DType::i32 && dtype != DType::i64) {
    fail("the result must be i32 or i64, not {}", dtype);
  }
  const Expr weights = softmax(widened(call.x()), -1);
  call.give(
      cast(multinomial(weights, call.integer("sample_size", 1), {.replacement = true}), dtype));
}

}  // namespace

std::span<const Operator> random_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"Bernoulli", 1, "dtype seed", record_bernoulli, 0},
      {"Multinomial", 1, "dtype sample_size seed", record_multinomial, 0},
      {"RandomNormal", 0, "dtype mean scale seed shape", record_normal},
      {"RandomNormalLike", 1, "dtype mean scale seed", record_normal},
      {"RandomUniform", 0, "dtype high low seed shape", record_uniform},
      {"RandomUniformLike", 1, "dtype high low seed", record_uniform},
  });
  return table;
}

}  // namespace ebb::detail::onnx
