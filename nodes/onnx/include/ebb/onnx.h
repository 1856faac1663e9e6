// ONNX models as functions of expressions, and back. These are in a library of their own, ebb-onnx.
#pragma once

#include <ebb/graph.h>
#include <ebb/tensor_files.h>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ebb {
namespace detail::onnx {
class Call;
struct Source;
struct Network;
}  // namespace detail::onnx

struct OnnxInput {
  std::string name;
  DType dtype = DType::f32;
  /// If the file gives one. An axis of any size is -1.
  std::optional<Shape> shape = {};
};

/// A model's file, read and checked. It never changes, and copies share it.
class OnnxFile {
 public:
  /// External data must lie inside the file's folder, or beside it in Hugging Face's cache.
  explicit OnnxFile(const std::string& path);
  /// A file's contents. They cannot refer to external data.
  static OnnxFile from_bytes(std::span<const std::byte> bytes);
  // A move makes a copy, so that no file is ever empty.
  OnnxFile(const OnnxFile&) = default;
  OnnxFile& operator=(const OnnxFile&) = default;

  /// Without those that have an initializer.
  std::vector<OnnxInput> inputs() const;
  std::vector<std::string> outputs() const;
  /// The names of all that the model's nodes compute, in order.
  std::vector<std::string> values() const;
  /// Those that a tensor can hold. Integers of 4, 16 or 32 bits that Ebb lacks are widened.
  TensorMap initializers(const Device& device) const;
  /// The names of the others, each with its type, such as STRING.
  std::map<std::string, std::string> unreadable_initializers() const;
  /// The type for a Model that holds the weights without rounding: f32 or f64.
  DType dtype() const;

 private:
  friend class OnnxFunction;
  explicit OnnxFile(std::shared_ptr<const detail::onnx::Source> source);

  std::shared_ptr<const detail::onnx::Source> source_;
};

/// What a supplied operator sees of its node. It is valid only during the operator's call.
class OnnxNode {
 public:
  explicit OnnxNode(const detail::onnx::Call& call) : call_(call) {}
  OnnxNode(const OnnxNode&) = delete;
  OnnxNode& operator=(const OnnxNode&) = delete;

  Graph& graph() const;
  /// Of the operator's domain, as the file imports it, or 0 if it does not.
  std::int64_t version() const;

  /// Those that are left out count too, and asking for one of them is an error.
  std::size_t inputs() const;
  bool has_input(std::size_t i) const;
  Expr input(std::size_t i) const;
  std::size_t outputs() const;

  // Attributes. One of another kind is an error, and so is a missing one without a default.
  bool has(const std::string& name) const;
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> otherwise = {}) const;
  double number(const std::string& name, std::optional<double> otherwise = {}) const;
  std::string text(const std::string& name, const std::optional<std::string>& otherwise = {}) const;
  std::vector<std::int64_t> integers(const std::string& name) const;
  std::vector<double> numbers(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;
  Expr tensor(const std::string& name) const;

 private:
  const detail::onnx::Call& call_;
};

/// An operator that Ebb lacks, or a replacement for one that it has.
struct OnnxOperator {
  std::string domain = {};  ///< empty for the standard one
  std::string name = {};
  /// Records a node's outputs, in order. Last ones that nothing uses may be left out. It runs for
  /// each node in each call of the model, on the calling thread.
  std::function<std::vector<Expr>(const OnnxNode& node)> record = {};
};

struct OnnxOptions {
  /// The values to give, by default the model's outputs. What they do not need is left out.
  std::vector<std::string> outputs = {};
  /// Says whether a floating initializer becomes a parameter, given its name in the file and what
  /// the importer would choose. It is not asked about settings, such as Resize's scales. Tied
  /// weights stay one parameter if it says true of both.
  std::function<bool(const std::string& name, bool by_default)> trainable = {};
  std::vector<OnnxOperator> operators = {};
};

/// Copies share the parameters, and any number of graphs and threads may call one.
class OnnxFunction {
 public:
  /// Adds the file's weights to the scope, under their own names. If Ebb lacks any of the
  /// operators, one error lists them all and nothing is added.
  OnnxFunction(const Scope& scope, const OnnxFile& file, const OnnxOptions& options = {});
  OnnxFunction(const OnnxFunction&) = default;
  OnnxFunction& operator=(const OnnxFunction&) = default;

  /// Records the model for one expression for each of the file's inputs. Not inside a cell.
  std::vector<Expr> operator()(Graph& graph, const std::vector<Expr>& inputs) const;

  /// The floating initializers that are not trained, by the names that `trainable` is asked about.
  const std::vector<std::string>& frozen() const;

 private:
  std::shared_ptr<const detail::onnx::Network> network_;
};

/// Reads a file that holds one TensorProto, as the .pb files of ONNX's test data do.
Tensor read_onnx_tensor(const std::string& path, const Device& device);

/// An axis of an input: a fixed size, or the name of a dynamic one. Axes of one name are equal.
struct OnnxAxis {
  template <std::integral T>
  OnnxAxis(T fixed) : size(static_cast<std::int64_t>(fixed)) {}
  OnnxAxis(Integer fixed) : size(fixed) {}
  OnnxAxis(std::string dynamic) : name(std::move(dynamic)) {}
  OnnxAxis(const char* dynamic) : name(dynamic) {}

  std::int64_t size = -1;
  std::string name;
};

struct OnnxExportInput {
  std::string name;
  std::vector<OnnxAxis> shape;
  DType dtype = DType::f32;
};

/// The sizes of a dynamic axis: `least`, `least + step` and so on, up to `most`.
struct OnnxSizes {
  Integer least = 1, most = 64, step = 1;
};

struct OnnxExportOptions {
  std::vector<OnnxExportInput> inputs = {};
  /// A name for each expression that the function gives.
  std::vector<std::string> outputs = {};
  /// By the name of an axis. The function must take these sizes, and the file is for them.
  std::map<std::string, OnnxSizes> sizes = {};
};

/// Writes the function, with the parameters that it uses, as a model of opset 21. It is called
/// several times, with training off and with inputs of different sizes, whose values it must not
/// read. One error lists all that cannot be exported, and then the path is left as it was.
void export_onnx(const std::string& path, const Context& context,
                 const std::function<std::vector<Expr>(Graph&, const std::vector<Expr>&)>& function,
                 const OnnxExportOptions& options);

}  // namespace ebb
