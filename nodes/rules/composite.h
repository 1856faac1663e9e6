// Turns a function that is written with other ops into an op of its own:
//
//   Expr log_sigmoid(Operand x) {
//     return composite("log_sigmoid", [](Operand a) { return -softplus(-a); }, x);
//   }
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <tuple>

#include "framework/graph/recorder.h"
#include "framework/ir/composite.h"
#include "framework/ir/core_ops.h"

namespace ebb::detail {

/// A scalar of a floating type on the device of x. In a graph it is data, as for scalar_like().
inline Expr number_beside(const Operand& x, DType dtype, double value, const char* action) {
  Tape& tape = Tape::of(handle_of(x), action, x.where);
  const Type type{{}, dtype, tape.type(handle_of(x).index).device};
  return tape.recorder() ? tape.recorder()->number(type, value, x.where)
                         : fill(tape, tape.catalog().intern(type), value);
}

/// A number as a setting of a composite, for a kernel that must know it when it is prepared.
class Fixed {
 public:
  explicit Fixed(double value) : bits_(std::bit_cast<std::int64_t>(value)) {}
  operator double() const { return std::bit_cast<double>(bits_); }

 private:
  std::int64_t bits_;
};

template <class T>
concept BecomesOperand =
    std::same_as<T, Operand> || std::same_as<T, Expr> || std::same_as<T, double>;
template <class T>
concept IsOptional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
inline constexpr std::size_t words_in = (sizeof(T) + 7) / 8;

/// Sorts the arguments of a call into a node's operands and attributes.
template <std::size_t MostOperands, std::size_t MostWords>
class ArgumentWriter {
 public:
  ArgumentWriter(const char* name, const Operand& first)
      : name_(name), first_(first), tape_(Tape::of(handle_of(first), name, first.where)) {}

  template <class T>
  void write(const T& argument) {
    if constexpr (IsOptional<T>) {
      write(argument.has_value());
      if (argument) write(*argument);
    } else if constexpr (std::same_as<T, double>) {
      const bool is_f64 = tape_.type(handle_of(first_).index).dtype == DType::f64;
      write(number_beside(first_, is_f64 ? DType::f64 : DType::f32, argument, name_));
    } else if constexpr (BecomesOperand<T>) {
      operands_[arity_++] = tape_.id_of(handle_of(argument), name_, first_.where);
    } else if constexpr (!std::is_empty_v<T>) {
      static_assert(std::has_unique_object_representations_v<T>, "settings are compared as bytes");
      std::ranges::copy(std::as_bytes(std::span(&argument, 1)),
                        reinterpret_cast<std::byte*>(&words_[size_]));
      size_ += words_in<T>;
    }
  }

  Expansion call() const {
    return {
        name_, tape_, {operands_.data(), arity_}, std::span(words_.data(), size_), first_.where};
  }

 private:
  const char* name_;
  const Operand& first_;
  Tape& tape_;
  std::array<NodeId, MostOperands> operands_{};
  std::array<std::int64_t, MostWords> words_{};
  std::size_t arity_ = 0, size_ = 0;
};

/// Gives them back, in the same order.
class ArgumentReader {
 public:
  explicit ArgumentReader(const Expansion& call) : call_(call) {}

  template <class T>
  auto read() {
    if constexpr (IsOptional<T>) {
      using Value = typename T::value_type;
      std::optional<std::conditional_t<BecomesOperand<Value>, Expr, Value>> argument;
      if (call_.attributes.as<bool>(word_++)) argument = read<Value>();
      return argument;
    } else if constexpr (BecomesOperand<T>) {
      return Operand(call_.tape.expr(call_.operands[operand_++]), call_.where);
    } else if constexpr (std::is_empty_v<T>) {
      return T{};
    } else {
      return call_.attributes.as<T>(std::exchange(word_, word_ + words_in<T>));
    }
  }

 private:
  const Expansion& call_;
  std::size_t operand_ = 0, word_ = 0;
};

template <class Body, class... Arguments>
Expr expand_with_arguments(const Expansion& call) {
  ArgumentReader reader(call);
  reader.read<const char*>();
  const Body body = reader.read<Body>();
  // Braces, so that the arguments are read in order.
  return std::apply(body, std::tuple{reader.read<Operand>(), reader.read<Arguments>()...});
}

/// Records body(x, arguments...) as one node with that name. The body runs, with its checks, only
/// when the settings or the operands' types are new, so it cannot check indices or draw numbers.
///
/// Expressions become the node's operands. So does a double, which reaches the body as a scalar in
/// the compute type of x, and may therefore change at every step. Each other argument is a setting,
/// which is part of the structure. Any may be optional. `OpenEnded` is Op::open_ended_operands.
/// `Pack` is tried on members of different sizes before their steps are packed one by one.
template <std::uint32_t OpenEnded = 0, bool (*Pack)(Packing&) = nullptr, class Body,
          class... Arguments>
Expr composite(const char* name, Body body, const Operand& x, const Arguments&... arguments) {
  static_assert(std::is_empty_v<Body> || std::is_pointer_v<Body>, "the body may capture nothing");
  static constexpr Op op{.name = "composite",
                         .infer = Catalog::infer_key,
                         .traits = Op::spans_devices,
                         .expand = expand_with_arguments<Body, std::decay_t<const Arguments>...>,
                         .open_ended_operands = OpenEnded,
                         .pack = Pack};
  ArgumentWriter<1 + sizeof...(Arguments), (2 + ... + words_in<std::decay_t<const Arguments>>)>
      writer(name, x);
  writer.write(name);
  writer.write(body);
  writer.write(x);
  (writer.template write<std::decay_t<const Arguments>>(arguments), ...);
  return record_composite(op, writer.call());
}

}  // namespace ebb::detail
