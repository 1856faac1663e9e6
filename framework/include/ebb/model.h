// Named parameters, and the scopes and models that hold them.
#pragma once

#include <ebb/context.h>
#include <ebb/expr.h>
#include <ebb/init.h>
#include <ebb/tensor.h>

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {
namespace detail {
class ModelState;
struct ParameterState;
}  // namespace detail

/// A handle to a trainable array and its gradient. It keeps its model alive.
class Parameter {
 public:
  /// Refers to nothing; any use but assignment is an error.
  Parameter() = default;

  /// With its scopes: "hidden.weight".
  const std::string& name() const;
  const Shape& shape() const;
  DType dtype() const;
  const Device& device() const;

  /// A copy of the values.
  Tensor value() const;
  /// A copy of the gradient gathered since it was last zeroed.
  Tensor gradient() const;
  /// Replaces the values, in row-major order. Like an optimizer's step, this is an update.
  void set(Values values) const;
  /// The same on the device, from values of the parameter's shape. Floating types are converted.
  void set(Operand values) const;
  // A template, so that a braced list such as {0} is never taken for a tensor.
  void set(const std::same_as<Tensor> auto& values) const { set_from(values); }
  void set(const std::same_as<Parameter> auto& other) const { set_from(other.value()); }
  /// The same with new first values.
  void initialize(const Initializer& initializer) const;
  /// Replaces the gradient in the same way. A later backward pass adds to it.
  void set_gradient(Operand gradient) const;
  void set_gradient(const Tensor& gradient) const;

  bool trainable() const;
  /// Takes effect for what is recorded from now on.
  void set_trainable(bool trainable) const;

 private:
  friend struct detail::PrivateAccess;
  explicit Parameter(std::shared_ptr<detail::ParameterState> state) : state_(std::move(state)) {}
  detail::ParameterState& state() const {
    if (!state_) refuse();
    return *state_;
  }

  [[noreturn]] static void refuse();
  void set_from(const Tensor& values) const;

  std::shared_ptr<detail::ParameterState> state_;
};

struct ParameterOptions {
  /// By default the model's.
  std::optional<Device> device = {};
};

/// By default the model's.
struct BufferOptions {
  std::optional<Device> device = {};
  std::optional<DType> dtype = {};
};

/// The parameters of a model whose names start with one prefix, those added later included.
class Scope {
 public:
  // A move makes a copy, so that no scope is ever empty.
  Scope(const Scope&) = default;
  Scope& operator=(const Scope&) = default;

  /// Empty for a model, and otherwise with its last dot: "encoder.hidden.".
  const std::string& prefix() const { return prefix_; }
  /// The scope whose names start with this one's prefix, `name` and a dot.
  Scope scope(std::string_view name) const;
  /// Creates a parameter. A name that is taken is an error.
  Parameter add(std::string_view name, const Shape& shape, const Initializer& initializer,
                const ParameterOptions& options = {}) const;
  /// Creates a buffer: a parameter that is saved and loaded, but never trained.
  Parameter add_buffer(std::string_view name, const Shape& shape, const Initializer& initializer,
                       const BufferOptions& options = {}) const;
  /// Finds a parameter or a buffer by its name within this scope.
  Parameter parameter(std::string_view name) const;
  /// In the order of their creation, without the buffers.
  std::vector<Parameter> parameters() const;
  std::vector<Parameter> buffers() const;
  /// Freezes or thaws the parameters that the scope has now.
  void set_trainable(bool trainable) const;

 private:
  friend struct detail::PrivateAccess;
  friend class Model;
  detail::ModelState& state() const { return *state_; }
  Scope(std::shared_ptr<detail::ModelState> state, std::string prefix)
      : state_(std::move(state)), prefix_(std::move(prefix)) {}

  std::shared_ptr<detail::ModelState> state_;
  std::string prefix_;
};

struct ModelOptions {
  /// With 16 bits, the parameters cannot be trained, and a graph with no precision computes in f32.
  DType dtype = DType::f32;
  /// By default the context's first device.
  std::optional<Device> device = {};
  /// Puts the values, but not the gradients, in memory that forked processes share. CPU only.
  bool shared = false;
};

/// The outermost scope. Copies share the parameters. Graphs on several threads may read one model,
/// as long as nothing adds to it or updates it meanwhile.
class Model : public Scope {
 public:
  explicit Model(const Context& context, const ModelOptions& options = {});
};

/// Holds the weights of the scope's linear layers and embeddings in 8 or 4 bits from now on, with a
/// scale for each 32 of a row. They become buffers, and gradients still pass through their layers.
/// It leaves those that are quantized already, or have under 32 or over 131,072 columns.
void quantize(const Scope& scope, int bits);

}  // namespace ebb
