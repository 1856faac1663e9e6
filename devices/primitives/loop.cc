// Cutting a loop's statements into rows.
#include "devices/primitives/loop.h"

#include "devices/base/philox.h"

namespace ebb::detail {
namespace {

std::int64_t& outermost_size(Program& statement) { return statement.extents[0]; }
std::int64_t& outermost_size(auto& statement) { return statement.*outermost(statement); }

using Steps = List<std::size_t>;

std::size_t bytes(std::int64_t elements, DType dtype) {
  return static_cast<std::size_t>(elements) * size_of(dtype);
}

Steps steps(const Program& statement, std::int64_t rows) {
  const std::int64_t each = statement.extents[0] / rows;
  Steps result;
  result.reserve(statement.inputs.size() + statement.outputs.size());
  for (const Program::Input& input : statement.inputs) {
    if (input.access == Access::direct) {
      result.push_back(bytes(each * input.strides[0], input.dtype));
    } else if (input.access == Access::position) {
      result.push_back(0);
    } else {
      const std::size_t entry =
          input.access == Access::table ? sizeof(void*) : sizeof(RandomStream);
      result.push_back(static_cast<std::size_t>(each) * entry);
    }
  }
  for (const Program::Output& output : statement.outputs) {
    result.push_back(bytes(each * output.strides[0], output.dtype));
  }
  return result;
}

Steps steps(const Reduction& statement, std::int64_t rows) {
  const std::int64_t results = statement.outer / rows * statement.inner;
  return {bytes(results * statement.length, statement.dtype),
          bytes(results, statement.gives_position() ? DType::i64 : statement.dtype)};
}

Steps steps(const Product& statement, std::int64_t rows) {
  if (statement.batch > 1) {
    const auto step = [&](const Product::Matrix& matrix) {
      return bytes(statement.batch / rows * matrix.batch_stride, statement.dtype);
    };
    return {step(statement.a), step(statement.b), step(statement.c)};
  }
  const std::int64_t each = statement.m / rows;
  return {bytes(each * (statement.a.transposed ? 1 : statement.a.pitch), statement.dtype), 0,
          bytes(each * statement.c.pitch, statement.dtype)};
}

Steps steps(const Softmax& statement, std::int64_t rows) {
  return Steps(2, bytes(statement.rows / rows * statement.length, statement.dtype));
}

Steps steps(const Indexing& statement, std::int64_t rows) {
  const std::int64_t indices = statement.outer * statement.count / rows;
  const std::size_t whole =
      bytes(statement.outer / rows * statement.length * statement.inner, statement.dtype);
  const std::size_t picked = bytes(indices * statement.inner, statement.dtype);
  if (statement.kind == Indexing::Kind::gather)
    return {whole, bytes(indices, statement.index_type), picked};
  return {picked, bytes(indices, statement.index_type), whole};
}

}  // namespace

Loop::Statement for_rows(const Loop::Statement& statement, std::int64_t rows, std::int64_t count) {
  Loop::Statement part = statement;
  if (auto* product = std::get_if<Product>(&part)) {
    for (const std::size_t step : steps(*product, rows)) product->aligned &= step % 16 == 0;
  }
  std::int64_t& size =
      std::visit([](auto& one) -> std::int64_t& { return outermost_size(one); }, part);
  size = size / rows * count;
  return part;
}

List<std::size_t> row_bytes(const Loop::Statement& statement, std::int64_t rows) {
  return std::visit([&](const auto& one) { return steps(one, rows); }, statement);
}

}  // namespace ebb::detail
