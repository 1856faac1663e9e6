// Cutting a loop's stages into rows.
#include "devices/primitives/loop.h"

#include "devices/base/philox.h"

namespace ebb::detail {
namespace {

std::int64_t& outermost_size(Program& stage) { return stage.extents[0]; }
std::int64_t& outermost_size(auto& stage) { return stage.*outermost(stage); }

using Steps = List<std::size_t>;

std::size_t bytes(std::int64_t elements, DType dtype) {
  return static_cast<std::size_t>(elements) * size_of(dtype);
}

Steps steps(const Program& stage, std::int64_t rows) {
  const std::int64_t each = stage.extents[0] / rows;
  Steps result;
  result.reserve(stage.inputs.size() + stage.outputs.size());
  for (const Program::Input& input : stage.inputs) {
    if (input.access == Access::direct) {
      result.push_back(bytes(each * input.strides[0], input.dtype));
    } else {
      const std::size_t entry =
          input.access == Access::table ? sizeof(void*) : sizeof(RandomStream);
      result.push_back(static_cast<std::size_t>(each) * entry);
    }
  }
  for (const Program::Output& output : stage.outputs) {
    result.push_back(bytes(each * output.strides[0], output.dtype));
  }
  return result;
}

Steps steps(const Reduction& stage, std::int64_t rows) {
  const std::int64_t results = stage.outer / rows * stage.inner;
  return {bytes(results * stage.length, stage.dtype),
          bytes(results, stage.gives_position() ? DType::i64 : stage.dtype)};
}

Steps steps(const Product& stage, std::int64_t rows) {
  if (stage.batch > 1) {
    const auto step = [&](const Product::Matrix& matrix) {
      return bytes(stage.batch / rows * matrix.batch_stride, stage.dtype);
    };
    return {step(stage.a), step(stage.b), step(stage.c)};
  }
  const std::int64_t each = stage.m / rows;
  return {bytes(each * (stage.a.transposed ? 1 : stage.a.pitch), stage.dtype), 0,
          bytes(each * stage.c.pitch, stage.dtype)};
}

Steps steps(const Softmax& stage, std::int64_t rows) {
  return Steps(2, bytes(stage.rows / rows * stage.length, stage.dtype));
}

Steps steps(const Indexing& stage, std::int64_t rows) {
  const std::int64_t indices = stage.outer * stage.count / rows;
  const std::size_t whole = bytes(stage.outer / rows * stage.length * stage.inner, stage.dtype);
  const std::size_t picked = bytes(indices * stage.inner, stage.dtype);
  if (stage.kind == Indexing::Kind::gather)
    return {whole, bytes(indices, stage.index_type), picked};
  return {picked, bytes(indices, stage.index_type), whole};
}

}  // namespace

Loop::Stage for_rows(const Loop::Stage& stage, std::int64_t rows, std::int64_t count) {
  Loop::Stage part = stage;
  if (auto* product = std::get_if<Product>(&part)) {
    for (const std::size_t step : steps(*product, rows)) product->aligned &= step % 16 == 0;
  }
  std::int64_t& size =
      std::visit([](auto& one) -> std::int64_t& { return outermost_size(one); }, part);
  size = size / rows * count;
  return part;
}

List<std::size_t> row_bytes(const Loop::Stage& stage, std::int64_t rows) {
  return std::visit([&](const auto& one) { return steps(one, rows); }, stage);
}

}  // namespace ebb::detail
