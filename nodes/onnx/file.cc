// OnnxFile: what a model's file holds.
#include "nodes/onnx/model_folder.h"
#include "nodes/onnx/source.h"

namespace ebb {
namespace {

using detail::onnx::Source;

/// Says of any failure which file it is about.
template <class Read>
auto reading(const std::string& label, const Read& read) try {
  return read();
} catch (const Error& error) {
  detail::fail("cannot read {}: {}", label, error.what());
} catch (const std::bad_alloc&) {
  detail::fail("cannot read {}: its contents do not fit in memory", label);
}

Tensor to_tensor(const detail::onnx::Array& array, const Device& device) {
  return {device, array.shape(), array.values(), array.dtype()};
}

void require_known_type(const Source& source, const detail::onnx::Slot& slot) {
  if (slot.refused.empty()) return;
  detail::fail("{}: the type {} of '{}' is not supported", source.label, slot.refused,
               detail::onnx::shown(slot.name));
}

}  // namespace

OnnxFile::OnnxFile(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

OnnxFile::OnnxFile(const std::string& path)
    : source_(reading("'" + path + "'", [&] {
        return std::make_shared<Source>(
            detail::onnx::parse_model(detail::onnx::read_message(path), path));
      })) {}

OnnxFile OnnxFile::from_bytes(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return OnnxFile(reading("the ONNX model", [&] {
    return std::make_shared<Source>(detail::onnx::parse_model(text, ""));
  }));
}

std::vector<OnnxInput> OnnxFile::inputs() const {
  for (const int slot : source_->input_slots) require_known_type(*source_, source_->slots[slot]);
  return source_->inputs;
}

std::vector<std::string> OnnxFile::outputs() const {
  std::vector<std::string> names;
  for (const int slot : source_->bodies.back().outputs) names.push_back(source_->slots[slot].name);
  return names;
}

std::vector<std::string> OnnxFile::values() const {
  std::vector<std::string> names;
  for (const detail::onnx::Node& node : source_->bodies.back().nodes) {
    for (const int slot : node.outputs) {
      if (slot != detail::onnx::absent) names.push_back(source_->slots[slot].name);
    }
  }
  return names;
}

TensorMap OnnxFile::initializers(const Device& device) const {
  TensorMap tensors;
  for (const detail::onnx::Slot& slot : source_->slots) {
    if (!slot.is_initializer || !slot.initializer) continue;
    tensors.emplace(slot.name, to_tensor(*slot.initializer, device));
  }
  return tensors;
}

std::map<std::string, std::string> OnnxFile::unreadable_initializers() const {
  std::map<std::string, std::string> types;
  for (const detail::onnx::Slot& slot : source_->slots) {
    if (slot.is_initializer && !slot.initializer) types.emplace(slot.name, slot.refused);
  }
  return types;
}

DType OnnxFile::dtype() const {
  for (const detail::onnx::Slot& slot : source_->slots) {
    if (slot.initializer && slot.initializer->dtype() == DType::f64) return DType::f64;
  }
  return DType::f32;
}

Tensor read_onnx_tensor(const std::string& path, const Device& device) {
  return reading("'" + path + "'", [&] {
    return to_tensor(detail::onnx::parse_tensor(detail::onnx::read_message(path), path), device);
  });
}

}  // namespace ebb
