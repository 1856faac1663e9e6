// From protobuf's messages to a checked Source. Of the importer, only this includes protobuf.
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <bit>
#include <cstring>
#include <unordered_map>

#include "devices/base/half.h"
#include "nodes/onnx/model_folder.h"
#include "nodes/onnx/pytorch_notes.h"

namespace ebb::detail::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "raw data is read as it lies");

using ::onnx::AttributeProto;
using ::onnx::TensorProto;

/// How a file's elements are read. Integer types that Ebb cannot compute in go into wider ones.
struct StoredType {
  DType dtype;
  std::size_t bits;  ///< of an element in the file. Of two in a byte, the first has the low bits.
  bool extends_sign = false;

  std::size_t bytes_for(const Shape& shape) const {
    const auto count = static_cast<std::size_t>(shape.size());
    return bits < 8 ? (count + 1) / 2 : count * (bits / 8);
  }
};

std::optional<StoredType> stored_type(std::int64_t number) {
  if (const auto dtype = known_type(number)) return StoredType{*dtype, 8 * size_of(*dtype)};
  constexpr int uint4 = 21, int4 = 22;  // Newer than some versions of libonnx.
  switch (number) {
    case int4: return StoredType{DType::i8, 4, true};
    case uint4: return StoredType{DType::u8, 4};
    case TensorProto::INT16: return StoredType{DType::i32, 16, true};
    case TensorProto::UINT16: return StoredType{DType::i32, 16};
    case TensorProto::UINT32: return StoredType{DType::i64, 32};
    default: return {};
  }
}

std::string type_name(std::int64_t number) {
  // Newer than some versions of libonnx.
  constexpr std::array later{"FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ",
                             "UINT4",        "INT4",           "FLOAT4E2M1", "FLOAT8E8M0",
                             "UINT2",        "INT2",           "FLOAT6E2M3", "FLOAT6E3M2"};
  if (number < 0 || number > 16 + std::ssize(later)) return fmt::format("number {}", number);
  if (number > 16) return later.at(number - 17);
  return TensorProto::DataType_Name(static_cast<TensorProto::DataType>(number));
}

void parse_message(std::string_view bytes, google::protobuf::MessageLite& message,
                   const char* what) {
  if (bytes.empty()) fail("it is empty");
  if (bytes.size() >> 31 != 0) fail("an ONNX file has less than 2 GiB");
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(64);
  if (message.ParsePartialFromCodedStream(&stream) && stream.ConsumedEntireMessage()) return;
  if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer; fetch the file");
  fail("it is not an ONNX {}, or is damaged, cut short or nested over 64 messages deep", what);
}

void set_bits(Array& array, std::size_t i, std::int64_t bits) {
  const auto low = static_cast<std::uint16_t>(bits);
  switch (array.dtype()) {
    case DType::f32:
      return array.set(i, double{std::bit_cast<float>(static_cast<std::uint32_t>(bits))});
    case DType::f64: return array.set(i, std::bit_cast<double>(bits));
    case DType::bf16: return array.set(i, double{bf16_to_float(low)});
    case DType::f16: return array.set(i, double{f16_to_float(low)});
    default: return array.set(i, bits);
  }
}

Array from_raw(std::string_view raw, StoredType stored, const Shape& shape) {
  const std::size_t width = (stored.bits + 7) / 8, spare_bits = 64 - stored.bits;
  if (raw.size() != stored.bytes_for(shape)) {
    fail("it has {} bytes, which is not {} of {}", raw.size(), shape, stored.dtype);
  }
  Array array(stored.dtype, shape);
  for (std::size_t i = 0, count = array.size(); i < count; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, raw.data() + i * stored.bits / 8, width);
    bits = bits >> (i * stored.bits % 8) << spare_bits;
    set_bits(array, i,
             stored.extends_sign ? static_cast<std::int64_t>(bits) >> spare_bits
                                 : static_cast<std::int64_t>(bits >> spare_bits));
  }
  return array;
}

template <class T>
Array from_list(const google::protobuf::RepeatedField<T>& list, DType dtype, const Shape& shape) {
  if (list.size() != shape.size()) fail("it has {} elements, which is not {}", list.size(), shape);
  Array array(dtype, shape);
  for (int i = 0; i < list.size(); ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      array.set(i, double{list[i]});
    } else {
      set_bits(array, i, list[i]);
    }
  }
  return array;
}

/// The tensor's type must be one that stored_type() knows.
Array to_array(const TensorProto& tensor, ModelFolder& folder) try {
  const StoredType stored = stored_type(tensor.data_type()).value();
  const DType dtype = stored.dtype;
  if (tensor.has_segment()) fail("segments are not supported");
  Shape shape;
  for (const std::int64_t size : tensor.dims()) {
    if (size < 0 || size >= max_axis_size) fail("it has an axis of size {}", size);
    shape.push_back(size);
  }
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
    return from_raw(folder.read(entries, stored.bytes_for(shape)), stored, shape);
  }
  if (tensor.has_raw_data()) return from_raw(tensor.raw_data(), stored, shape);
  if (stored.bits < 8) {  // Each number of the list is a byte of the raw form.
    return from_raw(std::string(tensor.int32_data().begin(), tensor.int32_data().end()), stored,
                    shape);
  }
  if (dtype == DType::f32) return from_list(tensor.float_data(), dtype, shape);
  if (dtype == DType::f64) return from_list(tensor.double_data(), dtype, shape);
  if (dtype == DType::i64 && stored.bits < 64) return from_list(tensor.uint64_data(), dtype, shape);
  if (dtype == DType::i64) return from_list(tensor.int64_data(), dtype, shape);
  return from_list(tensor.int32_data(), dtype, shape);
} catch (const Error& error) {
  fail("the tensor '{}': {}", shown(tensor.name()), error.what());
}

/// The value for `key` among a message's metadata_props, whose field number is `field`. They are
/// newer than some versions of libonnx, so they are read from the message's bytes.
std::string metadata_in(const google::protobuf::MessageLite& message, int field,
                        std::string_view key) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializePartialAsString())) return "";
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& each = fields.field(i);
    ::onnx::StringStringEntryProto entry;
    if (each.number() == field && each.type() == each.TYPE_LENGTH_DELIMITED &&
        entry.ParseFromString(each.length_delimited()) && entry.key() == key) {
      return entry.value();
    }
  }
  return "";
}

/// Empties the graph, since metadata_in() would otherwise serialize all its weights.
PytorchNotes notes_in(::onnx::GraphProto& graph) {
  PytorchNotes notes;
  for (const auto* list : {&graph.input(), &graph.value_info()}) {
    for (const ::onnx::ValueInfoProto& info : *list) {
      notes.values[info.name()] = {
          metadata_in(info, 4, "pkg.torch.export.graph_signature.InputSpec.kind"),
          metadata_in(info, 4, "pkg.onnxscript.optimizer.folded_from")};
    }
  }
  for (::onnx::NodeProto& node : *graph.mutable_node()) {
    node.clear_attribute();
    notes.calls.push_back(metadata_in(node, 9, "pkg.torch.onnx.fx_node"));
  }
  graph.clear_node();
  graph.clear_initializer();
  notes.signature = metadata_in(graph, 16, "pkg.torch.export.ExportedProgram.graph_signature");
  return notes;
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// Fills a Source. Types that Ebb lacks are only noted, so that missing operators can be reported
/// first.
class Converter {
 public:
  Converter(Source& source, const std::string& path, const ::onnx::ModelProto& model)
      : source_(source), folder_(path) {
    for (const auto& opset : model.opset_import()) versions_[opset.domain()] = opset.version();
  }

  std::size_t add_body(::onnx::GraphProto& graph) {
    scopes_.emplace_back();
    for (TensorProto& tensor : *graph.mutable_initializer()) define(convert_tensor(tensor));
    for (const auto& sparse : graph.sparse_initializer()) {
      define({.name = sparse.values().name(), .is_initializer = true, .refused = "sparse tensor"});
    }
    for (const auto& input : graph.input()) {
      if (!scopes_.back().contains(input.name())) add_input(input);
    }
    Body body;
    for (auto& node : *graph.mutable_node()) body.nodes.push_back(convert_node(node));
    for (const auto& output : graph.output()) body.outputs.push_back(find(output.name()));
    scopes_.pop_back();
    source_.bodies.push_back(std::move(body));
    return source_.bodies.size() - 1;
  }

 private:
  int define(Slot slot) {
    constexpr std::size_t limit = 1 << 20;
    if (source_.slots.size() == limit) fail("it has more than {} values", limit);
    const auto number = static_cast<int>(source_.slots.size());
    if (slot.name.empty()) fail("an input or initializer has no name");
    if (!scopes_.back().emplace(slot.name, number).second) {
      fail("the value '{}' is defined twice", shown(slot.name));
    }
    source_.slots.push_back(std::move(slot));
    return number;
  }

  int find(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    fail(
        "the value '{}' is used before anything defines it: it is missing, or the nodes are out of "
        "order or form a cycle",
        shown(name));
  }

  Slot convert_tensor(TensorProto& tensor) {
    Slot slot{.name = tensor.name(), .is_initializer = true};
    if (!known_type(tensor.data_type())) slot.refused = type_name(tensor.data_type());
    if (!stored_type(tensor.data_type())) return slot;
    if (tensor.dims_size() > max_rank) {
      slot.refused = fmt::format("tensor of {} axes", tensor.dims_size());
      return slot;
    }
    slot.initializer = std::make_shared<Array>(to_array(tensor, folder_));
    source_.elements += slot.initializer->size();
    // The message's copy is freed now, so that memory never holds all the weights twice.
    std::string().swap(*tensor.mutable_raw_data());
    return slot;
  }

  void add_input(const ::onnx::ValueInfoProto& info) {
    const auto& type = info.type().tensor_type();
    Slot slot{info.name()};
    if (!info.type().has_tensor_type()) {
      slot.refused = "sequence, map, optional or sparse tensor";
    } else if (!known_type(type.elem_type())) {
      slot.refused = type_name(type.elem_type());
    }
    if (scopes_.size() > 1) slot.refused = "input of a subgraph";
    const int number = define(std::move(slot));
    if (scopes_.size() > 1) return;
    OnnxInput input{info.name(), known_type(type.elem_type()).value_or(DType::f32)};
    if (type.has_shape()) input.shape.emplace();
    for (const auto& axis : type.shape().dim()) {
      input.shape->push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : -1);
    }
    source_.inputs.push_back(std::move(input));
    source_.input_slots.push_back(number);
  }

  Attribute convert_attribute(AttributeProto& from) {
    const auto& name = from.name();
    switch (from.type()) {
      case AttributeProto::INT: return {name, Integers{from.i()}};
      case AttributeProto::INTS: return {name, Integers(from.ints().begin(), from.ints().end())};
      case AttributeProto::FLOAT: return {name, Reals{from.f()}};
      case AttributeProto::FLOATS: return {name, Reals(from.floats().begin(), from.floats().end())};
      case AttributeProto::STRING: return {name, Texts{from.s()}};
      case AttributeProto::STRINGS:
        return {name, Texts(from.strings().begin(), from.strings().end())};
      case AttributeProto::GRAPH: return {name, add_body(*from.mutable_g())};
      case AttributeProto::TENSOR: break;
      default: return {name, {}, AttributeProto::AttributeType_Name(from.type())};
    }
    const Slot tensor = convert_tensor(*from.mutable_t());
    if (!tensor.initializer) return {name, {}, tensor.refused};
    return {name, tensor.initializer, tensor.refused};
  }

  Node convert_node(::onnx::NodeProto& from) {
    Node node{from.name(), full_name(from.domain(), from.op_type())};
    node.version = is_standard(from.domain()) ? source_.dialect.opset : versions_[from.domain()];
    if (node.name.empty() && from.output_size() > 0) node.name = from.output(0);
    if (from.attribute_size() > 64) fail("the node '{}' has over 64 attributes", shown(node.name));
    for (const auto& name : from.input()) node.inputs.push_back(name.empty() ? absent : find(name));
    for (AttributeProto& attribute : *from.mutable_attribute()) {
      node.attributes.push_back(convert_attribute(attribute));
    }
    for (const std::string& name : from.output()) {
      node.outputs.push_back(name.empty() ? absent : define({name}));
      node.named_outputs += name.empty() ? 0 : 1;
    }
    return node;
  }

  Source& source_;
  ModelFolder folder_;
  std::map<std::string, std::int64_t> versions_;  ///< by domain
  std::vector<std::unordered_map<std::string, int>> scopes_;
};

}  // namespace

std::optional<DType> known_type(std::int64_t number) {
  switch (number) {
    case TensorProto::FLOAT: return DType::f32;
    case TensorProto::DOUBLE: return DType::f64;
    case TensorProto::BFLOAT16: return DType::bf16;
    case TensorProto::FLOAT16: return DType::f16;
    case TensorProto::INT64: return DType::i64;
    case TensorProto::INT32: return DType::i32;
    case TensorProto::INT8: return DType::i8;
    case TensorProto::UINT8: return DType::u8;
    case TensorProto::BOOL: return DType::boolean;
    default: return {};
  }
}

DType element_type(std::int64_t number) {
  if (const std::optional<DType> dtype = known_type(number)) return *dtype;
  fail("the type {} is not supported", type_name(number));
}

std::string full_name(const std::string& domain, const std::string& name) {
  return is_standard(domain) ? name : domain + '.' + name;
}

bool is_one_of(std::string_view word, std::string_view words) {
  for (std::size_t start = 0, end = 0; start < words.size(); start = end + 1) {
    end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == word) return true;
  }
  return false;
}

std::string shown(std::string_view text) {
  std::string result(text.substr(0, 200));
  for (char& letter : result) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == 0x7f) letter = '?';
  }
  return text.size() > result.size() ? result + "..." : result;
}

Source parse_model(std::string_view bytes, const std::string& path) {
  ::onnx::ModelProto model;
  parse_message(bytes, model, "model");
  if (model.graph().output_size() == 0) fail("it is not an ONNX model: it has no graph's outputs");
  Source source{path.empty() ? "the ONNX model" : "'" + path + "'"};
  // Files from before opsets were named follow the first.
  if (model.opset_import_size() == 0 && model.ir_version() < 3) source.dialect.opset = 1;
  for (const auto& opset : model.opset_import()) {
    if (is_standard(opset.domain())) source.dialect.opset = opset.version();
  }
  source.dialect.by_pytorch = model.producer_name() == "pytorch";
  Converter(source, path, model).add_body(*model.mutable_graph());
  apply_notes(notes_in(*model.mutable_graph()), source);
  return source;
}

Array parse_tensor(std::string_view bytes, const std::string& path) {
  TensorProto tensor;
  parse_message(bytes, tensor, "tensor");
  element_type(tensor.data_type());  // An error if no model could take it.
  ModelFolder folder(path);
  return to_array(tensor, folder);
}

}  // namespace ebb::detail::onnx
