// An ONNX file as plain structures, in which a value is known by the number of its slot.
#pragma once

#include <ebb/onnx.h>

#include <string_view>
#include <variant>

#include "nodes/onnx/array.h"

namespace ebb::detail::onnx {

inline constexpr int newest_opset = 29;
/// The slot of an optional input or output that is left out.
inline constexpr int absent = -1;

using Texts = std::vector<std::string>;
/// A subgraph, by its position in Source::bodies.
using BodyIndex = std::size_t;

struct Attribute {
  std::string name;
  /// A single number or string is a list of one. There is no value if Ebb cannot hold it.
  std::variant<std::monostate, Integers, Reals, Texts, SharedArray, BodyIndex> value = {};
  std::string refused = {};  ///< the name of a type that Ebb lacks
};

struct Node {
  std::string name;
  std::string op;  ///< with its domain, unless that is the standard one
  std::vector<int> inputs = {}, outputs = {};
  std::vector<Attribute> attributes = {};
  std::int64_t version = 0;       ///< of its domain
  std::size_t named_outputs = 0;  ///< in the file, whether or not anything uses them
};

/// Whether it is an Identity with nothing unusual about it.
inline bool is_copy(const Node& node) {
  return node.op == "Identity" && node.attributes.empty() && node.inputs.size() == 1 &&
         node.outputs.size() == 1 && node.inputs[0] != absent && node.outputs[0] != absent;
}

/// Each node uses only slots that are filled before it, here or in a body around this one.
struct Body {
  std::vector<Node> nodes;
  std::vector<int> outputs;
};

/// What an initializer was in the exporter's model, or what it was computed from.
enum class Origin : std::uint8_t { unknown, parameter, constant };

struct Slot {
  std::string name;
  bool is_initializer = false;
  SharedArray initializer = {};
  std::string refused = {};  ///< of an input or initializer, the name of a type that Ebb lacks
  Origin origin = Origin::unknown;
  std::string member = {};   ///< the one parameter or buffer that it holds, if that is known
  bool is_computed = false;  ///< by the exporter, from several values
  int parted_from = absent;  ///< the initializer that the exporter merged it into
};

/// What decides a node's meaning, besides the node.
struct Dialect {
  std::int64_t opset = 0;
  bool by_pytorch = false;
};

struct Source {
  std::string label;  ///< what errors call the file
  Dialect dialect = {};
  std::size_t elements = 0;  ///< of all its tensors
  std::vector<Slot> slots = {};
  std::vector<Body> bodies = {};  ///< subgraphs, and last the model's own
  std::vector<OnnxInput> inputs = {};
  std::vector<int> input_slots = {};
};

/// Keeps a small file from asking for any number of copies of its initializers.
class CopyBudget {
 public:
  explicit CopyBudget(const Source& source) : limit_(128 * source.elements + (1 << 24)) {}

  void count(const Array& copy) {
    if ((used_ += copy.size()) <= limit_) return;
    fail("the copies of its initializers have over {} elements", limit_);
  }

 private:
  std::size_t limit_, used_ = 0;
};

/// `path` is empty for a model in memory.
Source parse_model(std::string_view bytes, const std::string& path);
Array parse_tensor(std::string_view bytes, const std::string& path);

/// The type with that number in TensorProto.DataType, if Ebb has it.
std::optional<DType> known_type(std::int64_t number);
/// The same, where one that Ebb lacks is an error.
DType element_type(std::int64_t number);

/// What Node::op is for that operator.
std::string full_name(const std::string& domain, const std::string& name);

/// `words` has spaces between them.
bool is_one_of(std::string_view word, std::string_view words);

/// A file's text, fit for a message: short, and with nothing that acts on a terminal.
std::string shown(std::string_view text);

}  // namespace ebb::detail::onnx
