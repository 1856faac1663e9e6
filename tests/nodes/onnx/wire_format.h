// Writes small ONNX models in protobuf's wire format, valid or not.
#pragma once

#include <ebb/onnx.h>

#include <cstring>
#include <string>

namespace ebb::testing::wire {

using Text = std::string;
using Numbers = std::vector<std::int64_t>;

inline Text varint(std::uint64_t value) {
  Text bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline Text number(int field, std::int64_t value) { return varint(field << 3) + varint(value); }
inline Text part(int field, const Text& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

template <class T>
Text raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// TensorProto.DataType
inline constexpr int f32 = 1, u8 = 2, i8 = 3, i16 = 5, i64 = 7, boolean = 9;

// Each of these is a field of a graph.
inline Text initializer(const Text& name, int type, const Numbers& shape, const Text& data) {
  Text tensor = number(2, type) + part(8, name) + data;
  for (const std::int64_t size : shape) tensor += number(1, size);
  return part(5, tensor);
}
inline Text floats(const Text& name, const Numbers& shape, const std::vector<float>& values) {
  return initializer(name, f32, shape, part(9, raw(values)));
}
inline Text integers(const Text& name, const Numbers& shape, const Numbers& values) {
  return initializer(name, i64, shape, part(9, raw(values)));
}
/// A negative size is a dynamic one.
inline Text input(const Text& name, int type, const Numbers& shape) {
  Text axes;
  for (const std::int64_t size : shape) axes += part(1, size < 0 ? part(2, "n") : number(1, size));
  return part(11, part(1, name) + part(2, part(1, number(1, type) + part(2, axes))));
}
inline Text output(const Text& name) { return part(12, part(1, name)); }
inline Text node(const Text& op, const std::vector<Text>& inputs, const Text& result,
                 const Text& attributes = "") {
  Text fields = part(4, op) + part(2, result) + attributes;
  for (const Text& name : inputs) fields += part(1, name);
  return part(1, fields);
}

// And these of a node.
inline Text integer_attribute(const Text& name, std::int64_t value) {
  return part(5, part(1, name) + number(20, 2) + number(3, value));
}
inline Text integers_attribute(const Text& name, const Numbers& values) {
  Text fields = part(1, name) + number(20, 7);
  for (const std::int64_t value : values) fields += number(8, value);
  return part(5, fields);
}
inline Text float_attribute(const Text& name, float value) {
  return part(5, part(1, name) + number(20, 1) + varint(2 << 3 | 5) + raw(std::vector{value}));
}
inline Text text_attribute(const Text& name, const Text& value) {
  return part(5, part(1, name) + number(20, 3) + part(4, value));
}
inline Text graph_attribute(const Text& name, const Text& graph) {
  return part(5, part(1, name) + number(20, 5) + part(6, graph));
}

inline Text model(const Text& graph, int opset = 21, const Text& producer = "") {
  return number(1, 8) + (producer.empty() ? "" : part(2, producer)) + part(8, number(2, opset)) +
         part(7, graph);
}
inline OnnxFile file(const Text& graph, int opset = 21, const Text& producer = "") {
  const Text bytes = model(graph, opset, producer);
  return OnnxFile::from_bytes(std::as_bytes(std::span(bytes)));
}

}  // namespace ebb::testing::wire
