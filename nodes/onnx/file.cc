// OnnxFile: what a model's file holds.
#include "nodes/onnx/model_folder.h"
#include "nodes/onnx/source.h"

namespace ebb {

using namespace detail::onnx;

namespace {

/// Calls `read`, and puts the file's name before the message of any failure.
template <class Read>
auto reading(const std::string& label, const Read& read) try {
  return read();
} catch (const Error& error) {
  detail::fail("cannot read {}: {}", label, error.what());
} catch (const std::bad_alloc&) {
  detail::fail("cannot read {}: its contents do not fit in memory", label);
}

Tensor to_tensor(const Array& array, const Device& device) {
  return {device, array.shape(), array.values(), array.dtype()};
}

}  // namespace

OnnxFile::OnnxFile(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

OnnxFile::OnnxFile(const std::string& path)
    : source_(reading("'" + path + "'", [&] {
        return std::make_shared<Source>(parse_model(read_message(path), path));
      })) {}

OnnxFile OnnxFile::from_bytes(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return OnnxFile(
      reading("the ONNX model", [&] { return std::make_shared<Source>(parse_model(text, "")); }));
}

std::vector<OnnxInput> OnnxFile::inputs() const {
  for (const int number : source_->input_slots) {
    const Slot& slot = source_->slots[number];
    if (slot.refused.empty()) continue;
    detail::fail("{}: the type {} of '{}' is not supported", source_->label, slot.refused,
                 shown(slot.name));
  }
  return source_->inputs;
}

std::vector<std::string> OnnxFile::outputs() const {
  std::vector<std::string> names;
  for (const int slot : source_->bodies.back().outputs) names.push_back(source_->slots[slot].name);
  return names;
}

std::vector<std::string> OnnxFile::values() const {
  std::vector<std::string> names;
  for (const Node& node : source_->bodies.back().nodes) {
    for (const int slot : node.outputs) {
      if (slot != absent) names.push_back(source_->slots[slot].name);
    }
  }
  return names;
}

TensorMap OnnxFile::initializers(const Device& device) const {
  TensorMap tensors;
  for (const Slot& slot : source_->slots) {
    if (!slot.is_initializer || !slot.initializer) continue;
    tensors.emplace(slot.name, to_tensor(*slot.initializer, device));
  }
  return tensors;
}

std::map<std::string, std::string> OnnxFile::unreadable_initializers() const {
  std::map<std::string, std::string> types;
  for (const Slot& slot : source_->slots) {
    if (slot.is_initializer && !slot.initializer) types.emplace(slot.name, slot.refused);
  }
  return types;
}

DType OnnxFile::dtype() const {
  for (const Slot& slot : source_->slots) {
    if (slot.initializer && slot.initializer->dtype() == DType::f64) return DType::f64;
  }
  return DType::f32;
}

Tensor read_onnx_tensor(const std::string& path, const Device& device) {
  return reading("'" + path + "'",
                 [&] { return to_tensor(parse_tensor(read_message(path), path), device); });
}

}  // namespace ebb
