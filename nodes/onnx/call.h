// What an operator sees of its node while a model is recorded, and the tables of operators.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <map>

#include "nodes/onnx/source.h"

namespace ebb::detail::onnx {

/// On the host, on the device, or both. One that is on the host never has a gradient.
struct Value {
  Value() = default;
  Value(Expr recorded) : expr(std::move(recorded)) {}
  Value(SharedArray array) : known(std::move(array)) {}
  Value(Array array) : known(std::make_shared<Array>(std::move(array))) {}

  Shape shape() const { return known ? known->shape() : expr.value().shape(); }
  DType dtype() const { return known ? known->dtype() : expr.value().dtype(); }
  /// Whether a result of that shape should be computed from this on the host.
  bool folds_to(const Shape& result) const { return known && result.size() <= 1024; }

  SharedArray known;
  std::optional<Expr> expr;
};

/// One recording of a model in a graph.
class Recording {
 public:
  Recording(Graph& graph, const std::optional<Device>& device, std::size_t slots,
            std::size_t file_elements);

  Graph& graph() const { return graph_; }
  Value& slot(int number) { return slots_[number]; }
  /// What a type in the file is in this graph, whose precision replaces every floating type.
  DType type_for(DType declared) const;

  Expr filled(const Shape& shape, DType dtype, double value) const;
  Expr upload(const Array& array) const;
  /// Uploads the value if that has not been done.
  Expr expr(Value& value) const;
  /// Evaluates the value if it is not on the host.
  static SharedArray array(Value& value);
  /// Counts what a slot holds on the host. It is an error if all that is alive is too much.
  void account_for(int number);

 private:
  Graph& graph_;
  std::optional<Device> device_;
  std::optional<DType> precision_;
  std::vector<Value> slots_;
  std::map<std::weak_ptr<const Array>, std::size_t, std::owner_less<>> held_;  ///< with their sizes
  std::size_t held_elements_ = 0, budget_;
};

class Call {
 public:
  Call(Recording& recording, const Node& node, Dialect dialect)
      : recording_(recording), node_(node), dialect_(dialect) {}

  Recording& recording() const { return recording_; }
  const std::string& op() const { return node_.op; }
  std::int64_t opset() const { return dialect_.opset; }
  bool by_pytorch() const { return dialect_.by_pytorch; }

  // Inputs. Asking for one that is left out is an error.
  std::size_t inputs() const { return node_.inputs.size(); }
  bool has_input(std::size_t i) const { return i < inputs() && node_.inputs[i] != absent; }
  Value& value(std::size_t i) const;
  Shape shape(std::size_t i = 0) const { return value(i).shape(); }
  Expr x(std::size_t i = 0) const { return recording_.expr(value(i)); }
  SharedArray array(std::size_t i) const { return Recording::array(value(i)); }
  /// The elements of an input of integers.
  const Integers& indices(std::size_t i) const;
  /// The element of an input that has one.
  double scalar(std::size_t i) const;
  /// x(i), with integers as f64. Those that it cannot hold are an error.
  Expr real(std::size_t i = 0) const;

  // Attributes. One of another kind is an error, and so is a missing one without a default.
  bool has(std::string_view name) const;
  const Attribute& attribute(std::string_view name, Attribute::Kind kind) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double number(std::string_view name, double otherwise) const;
  /// The attribute's value, which must be one of `allowed`. The first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> allowed) const;
  /// An attribute that later opsets made input `i`, or empty. Its integers may be of any size.
  Integers unbounded_list(std::string_view name, std::size_t i) const;
  /// The same, below max_axis_size in magnitude.
  Integers list(std::string_view name, std::size_t i = -1) const;
  /// The attribute "axis", as an axis of the first input.
  int axis(std::optional<std::int64_t> otherwise) const;

  std::size_t outputs() const { return node_.outputs.size(); }
  std::size_t named_outputs() const { return node_.named_outputs; }
  bool wants(std::size_t i) const { return i < outputs() && node_.outputs[i] != absent; }
  /// Sets the next output.
  void give(Value value);
  /// The same for a result of real(): it gets the first input's type back.
  void give_real(const Expr& y);
  /// Checks that no wanted output is missing.
  void finish() const;

 private:
  Recording& recording_;
  const Node& node_;
  Dialect dialect_;
  std::size_t given_ = 0;
};

/// Masks are made with the lowest f32, which must stay finite in 16 bits: 0 * inf is NaN.
double saturated(double value, DType dtype);

/// From 0 up, where a negative position counts from the end.
std::int64_t wrapped(std::int64_t position, std::int64_t size, const char* what = "index");
inline int axis_in(std::int64_t axis, int rank) {
  return static_cast<int>(wrapped(axis, rank, "axis"));
}
/// The same for each. One that is named twice is an error.
Integers axes_in(Integers axes, int rank);
/// 0, 1, ..., count - 1.
Integers counting(std::int64_t count);

/// In f32 at least.
Expr widened(const Expr& x);

// These fold on the host where they can.
Value reshaped(Call& call, Value& x, const Shape& shape);
/// The given positions of an axis, which must be in range.
Value taken(Call& call, Value& x, int axis, const Integers& positions);

/// One of ONNX's activation functions. Without alpha or beta, it has its operator's default.
Expr activation(std::string_view name, const Expr& x, std::optional<double> alpha = {},
                std::optional<double> beta = {});
/// How many of alpha and beta it takes.
int activation_settings(std::string_view name);

struct Operator {
  std::string_view name;
  std::size_t inputs;           ///< at most
  std::string_view attributes;  ///< those that it knows, with spaces between
  void (*record)(Call& call);
  /// The inputs from this one on are settings, so an initializer there is not trained.
  std::size_t first_setting = -1;
};

inline constexpr std::size_t any_number = -1;

std::span<const Operator> activation_operators();
std::span<const Operator> arithmetic_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> index_operators();
std::span<const Operator> norm_operators();
std::span<const Operator> product_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> window_operators();

}  // namespace ebb::detail::onnx
