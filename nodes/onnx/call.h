// What an operator sees of its node while a model is recorded, and the tables of operators.
#pragma once

#include <ebb/ebb.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "nodes/onnx/source.h"

namespace ebb::detail::onnx {

/// What flows between a model's nodes: an array on the host, an expression, or both. Each form is
/// made from the other when first needed, and kept. A value on the host never has a gradient.
struct Value {
  Value() = default;
  Value(Expr recorded) : expr(std::move(recorded)) {}
  Value(SharedArray array) : known(std::move(array)) {}
  Value(Array array) : known(std::make_shared<Array>(std::move(array))) {}

  Shape shape() const { return known ? known->shape() : expr.value().shape(); }
  DType dtype() const { return known ? known->dtype() : expr.value().dtype(); }
  /// Whether a result of that shape should be computed from this on the host.
  bool folds_to(const Shape& result) const { return known && result.size() <= 1024; }
  /// The elements, which are evaluated now if they are not on the host.
  SharedArray array() const;

  mutable SharedArray known;
  mutable std::optional<Expr> expr;
  /// For integers that are quicker to compute as f32 than to cast.
  std::optional<Expr> as_f32 = {};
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
  Expr expr(const Value& value) const;
  /// Counts what a slot holds on the host, and fails if the arrays that are alive exceed the
  /// budget.
  void account_for(int number);

 private:
  Graph& graph_;
  std::optional<Device> device_;
  std::optional<DType> precision_;
  std::vector<Value> slots_;
  std::map<std::weak_ptr<const Array>, std::size_t, std::owner_less<>> held_;  ///< with their sizes
  std::size_t held_elements_ = 0, budget_;
};

/// One node while its operator records it.
class Call {
 public:
  Call(Recording& recording, const Node& node, Dialect dialect)
      : recording_(recording), node_(node), dialect_(dialect) {}

  Recording& recording() const { return recording_; }
  Expr expr(const Value& value) const { return recording_.expr(value); }
  Expr upload(const Array& array) const { return recording_.upload(array); }
  const std::string& op() const { return node_.op; }
  std::int64_t opset() const { return dialect_.opset; }
  std::int64_t version() const { return node_.version; }
  bool by_pytorch() const { return dialect_.by_pytorch; }

  // Inputs. Asking for one that is left out is an error.
  std::size_t inputs() const { return node_.inputs.size(); }
  bool has_input(std::size_t i) const { return i < inputs() && node_.inputs[i] != absent; }
  const Value& value(std::size_t i) const;
  Shape shape(std::size_t i = 0) const { return value(i).shape(); }
  Expr x(std::size_t i = 0) const { return expr(value(i)); }
  SharedArray array(std::size_t i) const { return value(i).array(); }
  /// The elements of an input of integers.
  const Integers& indices(std::size_t i) const;
  /// The element of an input that has one.
  double scalar(std::size_t i) const;
  /// x(i), with integers as f64. Those that it cannot hold are an error.
  Expr real(std::size_t i = 0) const;

  // Attributes. One of another kind is an error, and so is a missing one without a default.
  bool has(std::string_view name) const { return find(name) != nullptr; }
  template <class Kind>
  const Kind& attribute(std::string_view name) const {
    if (!has(name)) fail("the attribute {} is missing", name);
    if (const Kind* value = std::get_if<Kind>(&find(name)->value)) return *value;
    fail("the attribute {} has the wrong type", name);
  }
  /// The value of one that is not a list.
  template <class Kind>
  const typename Kind::value_type& single(std::string_view name) const {
    const Kind& list = attribute<Kind>(name);
    if (list.size() != 1) fail("the attribute {} needs one value, not {}", name, list.size());
    return list[0];
  }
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
  const Attribute* find(std::string_view name) const;

  Recording& recording_;
  const Node& node_;
  Dialect dialect_;
  std::size_t given_ = 0;
};

/// Clamps a finite number to the range of a 16-bit type. Models multiply masks by the lowest f32,
/// which must stay finite since 0 * inf is NaN.
double saturated(double value, DType dtype);

/// The position counted from 0, if a negative one counts from the end. Out of range is an error.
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

// These two compute on the host if x is there and the result is small.
Value reshaped(const Call& call, const Value& x, const Shape& shape);
/// The given positions of an axis, which must be in range.
Value taken(const Call& call, const Value& x, int axis, const Integers& positions);
/// ONNX's Gather, on two of the call's inputs.
Value gathered(const Call& call, std::size_t table, int axis, std::size_t indices);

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

// One table for each family, in the file of that name.
std::span<const Operator> activation_operators();
std::span<const Operator> arithmetic_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> box_operators();
std::span<const Operator> index_operators();
std::span<const Operator> norm_operators();
std::span<const Operator> product_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> window_operators();

using SuppliedOperators = std::map<std::string, std::shared_ptr<const OnnxOperator>>;

/// One that is incomplete or given twice is an error.
SuppliedOperators by_full_name(const std::vector<OnnxOperator>& operators);
void record_supplied(const OnnxOperator& op, Call& call);

}  // namespace ebb::detail::onnx
