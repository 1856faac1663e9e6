// Filling protobuf's messages. Of the exporter, only this includes protobuf.
#include "nodes/onnx/export/writer.h"

#include <ebb/version.h>
#include <onnx/onnx_pb.h>

#include <set>

#include "devices/base/fail.h"

namespace ebb::detail::onnx::exporting {
namespace {

constexpr int opset = 21, ir_version = 10;

void describe(::onnx::ValueInfoProto& info, const OnnxExportInput& value) {
  info.set_name(value.name);
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(type_number(value.dtype)));
  auto& shape = *type.mutable_shape();
  for (const OnnxAxis& axis : value.shape) {
    auto& dimension = *shape.add_dim();
    if (axis.size >= 0) dimension.set_dim_value(axis.size);
    if (!axis.name.empty()) dimension.set_dim_param(axis.name);
  }
}

struct AttributeSetter {
  void operator()(std::int64_t value) const {
    to.set_type(::onnx::AttributeProto::INT);
    to.set_i(value);
  }
  void operator()(float value) const {
    to.set_type(::onnx::AttributeProto::FLOAT);
    to.set_f(value);
  }
  void operator()(const Name& value) const {
    to.set_type(::onnx::AttributeProto::STRING);
    to.set_s(value);
  }
  void operator()(const Integers& values) const {
    to.set_type(::onnx::AttributeProto::INTS);
    for (const std::int64_t value : values) to.add_ints(value);
  }
  void operator()(const Names& values) const {
    to.set_type(::onnx::AttributeProto::STRINGS);
    for (const Name& value : values) to.add_strings(value);
  }

  ::onnx::AttributeProto& to;
};

template <class Messages, class Test>
void keep_if(Messages& messages, const Test& test) {
  int kept = 0;
  for (int i = 0; i < messages.size(); ++i) {
    if (test(messages[i])) messages.SwapElements(kept++, i);
  }
  messages.DeleteSubrange(kept, messages.size() - kept);
}

}  // namespace

std::int64_t type_number(DType dtype) {
  std::int64_t number = 0;
  while (known_type(number) != dtype) ++number;
  return number;
}

struct Writer::State {
  Name claim(const Name& wish) {
    Name name = wish;
    while (!taken.insert(name).second) name = fmt::format("{}_{}", wish, ++repeats[wish]);
    return name;
  }

  ::onnx::ModelProto model;
  ::onnx::GraphProto& graph = *model.mutable_graph();
  std::set<Name> taken;
  std::map<Name, int> repeats;
  std::map<std::string, Names> added;  ///< by the contents of a node or a constant
};

Writer::Writer(const Names& reserved) : state_(std::make_unique<State>()) {
  state_->taken = {reserved.begin(), reserved.end()};
  state_->model.set_ir_version(ir_version);
  state_->model.add_opset_import()->set_version(opset);
  state_->model.set_producer_name("ebb");
  state_->model.set_producer_version(
      fmt::format("{}.{}.{}", EBB_VERSION_MAJOR, EBB_VERSION_MINOR, EBB_VERSION_PATCH));
  state_->graph.set_name("function");
}

Writer::~Writer() = default;

void Writer::add_input(const OnnxExportInput& input) {
  describe(*state_->graph.add_input(), input);
}

void Writer::add_output(const OnnxExportInput& output, const Name& value) {
  auto& node = *state_->graph.add_node();
  node.set_op_type("Identity");
  node.add_input(value);
  node.add_output(output.name);
  describe(*state_->graph.add_output(), output);
}

Name Writer::add_parameter(const Name& name, DType dtype, const Shape& shape, std::string bytes) {
  auto& tensor = *state_->graph.add_initializer();
  tensor.set_name(state_->claim(name));
  tensor.set_data_type(static_cast<int>(type_number(dtype)));
  for (const std::int64_t size : shape) tensor.add_dims(size);
  tensor.set_raw_data(std::move(bytes));
  return tensor.name();
}

Name Writer::add_constant(DType dtype, const Shape& shape, std::string bytes) {
  Names& known = state_->added[fmt::format("{} {} ", dtype, shape) + bytes];
  if (known.empty()) known = {add_parameter("/constant", dtype, shape, std::move(bytes))};
  return known[0];
}

Names Writer::add_node(const char* op, const Names& inputs, const Attributes& attributes,
                       std::size_t outputs) {
  ::onnx::NodeProto node;
  node.set_op_type(op);
  for (const Name& input : inputs) node.add_input(input);
  for (const auto& [name, value] : attributes) {
    auto& attribute = *node.add_attribute();
    attribute.set_name(name);
    std::visit(AttributeSetter{attribute}, value);
  }
  Names& known = state_->added[node.SerializeAsString()];
  if (!known.empty()) return known;
  while (known.size() < outputs) node.add_output(known.emplace_back(state_->claim('/' + Name(op))));
  node.set_name(known[0]);
  state_->graph.add_node()->Swap(&node);
  return known;
}

std::string Writer::finish() {
  ::onnx::GraphProto& graph = state_->graph;
  std::set<Name> needed;
  for (const auto& output : graph.output()) needed.insert(output.name());
  const auto is_needed = [&](const ::onnx::NodeProto& node) {
    return std::any_of(node.output().begin(), node.output().end(),
                       [&](const Name& name) { return needed.contains(name); });
  };
  for (int i = graph.node_size(); i-- > 0;) {
    const auto& node = graph.node(i);
    if (is_needed(node)) needed.insert(node.input().begin(), node.input().end());
  }
  keep_if(*graph.mutable_node(), is_needed);
  keep_if(*graph.mutable_initializer(), [&](auto& x) { return needed.contains(x.name()); });
  if (const std::size_t bytes = state_->model.ByteSizeLong(); bytes >= std::size_t{1} << 31)
    fail("the model takes {} bytes, and a file must have less than 2 GiB", bytes);
  return state_->model.SerializeAsString();
}

}  // namespace ebb::detail::onnx::exporting
