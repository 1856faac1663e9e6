// Cells: functions of expressions that are traced once and then recorded as one node.
#pragma once

#include <ebb/graph.h>

#include <array>
#include <bit>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace ebb {

struct CellOptions {
  /// Saves memory: a backward pass keeps only the cell's arguments and results, and computes the
  /// rest again when it needs it. It has no effect on a cell that another calls.
  bool recompute = false;
};

namespace detail {

/// Reaches the expressions in what a cell takes or gives, and the settings that tell their layout.
struct CellParts {
  template <class T, class Visit>
  static void of(T& value, Visit& visit) {
    if constexpr (std::is_same_v<std::remove_const_t<T>, Expr>) {
      visit(value);
    } else if constexpr (requires { T::visit_parts(value, visit); }) {
      T::visit_parts(value, visit);
    } else if constexpr (requires { std::size(value); }) {
      visit(static_cast<std::int64_t>(std::size(value)));
      for (auto& each : value) of(each, visit);
    } else {
      static_assert(
          requires { std::tuple_size<T>::value; },
          "a cell takes and gives expressions, recurrent states, and lists or tuples of "
          "them; it also takes numbers and the graph");
      std::apply([&](auto&... each) { (of(each, visit), ...); }, value);
    }
  }

  /// Gives each expression in the value, in turn, the result of `next(expression)`.
  template <class T, class Next>
  static void replace(T& value, const Next& next) {
    auto visit = [&]<class Part>(Part&& part) {
      if constexpr (std::is_same_v<Part, Expr&>) part = next(part);
    };
    of(value, visit);
  }
};

class CellPartSink {
 public:
  virtual void operator()(const Expr& value) = 0;
  virtual void operator()(std::int64_t setting) = 0;

 protected:
  ~CellPartSink() = default;
};

struct CellArgument {
  enum class Kind : std::uint8_t {
    graph,
    expression,
    integer,   ///< in `word`; it becomes an expression
    real,      ///< likewise, by its bits
    setting,   ///< a number that the function takes as it is; `word` tells it from others
    compound,  ///< `list` reaches its parts
  };
  Kind kind = Kind::graph;
  const void* object = nullptr;
  std::int64_t word = 0;
  void (*list)(const void* object, CellPartSink& sink) = nullptr;
};

/// What the user's function gave.
struct CellOutputs {
  std::vector<Expr> values;
  /// A copy whose expressions are empty, unless its type alone tells its layout.
  std::shared_ptr<const void> form = {};
};

/// Calls the user's function, with `values` in place of the arguments' expressions.
using CellBody = CellOutputs (*)(const void* function, const CellArgument* arguments,
                                 const Expr* values);

struct CellResults {
  Handle first;  ///< the others follow it
  std::uint32_t count = 0;
  const void* form = nullptr;  ///< as in CellOutputs, until the graph's next call of a cell
  Expr operator[](std::size_t k) const {
    return Expr({first.anchor, first.index + static_cast<std::uint32_t>(k), first.generation});
  }
};

CellResults call_cell(const std::shared_ptr<const void>& function, CellBody body,
                      std::span<const CellArgument> arguments, CellOptions options, Location where);

template <std::size_t I, class Result, class... Parameters>
std::decay_t<std::tuple_element_t<I, std::tuple<Parameters...>>> parameter_of(
    const std::function<Result(Parameters...)>*);

/// Whether the function declares its parameter I as a C++ number.
template <class Function, std::size_t I>
concept TakesNumber = std::is_arithmetic_v<decltype(parameter_of<I>(
    static_cast<decltype(std::function(std::declval<Function>()))*>(nullptr)))>;

/// How argument I, of type T, reaches the function.
template <class Function, std::size_t I, class T>
struct CellPassage {
  using Kind = CellArgument::Kind;
  static constexpr Kind kind = [] {
    if constexpr (std::is_arithmetic_v<T>) {
      return TakesNumber<Function, I> ? Kind::setting
             : std::integral<T>       ? Kind::integer
                                      : Kind::real;
    } else {
      return std::is_same_v<T, Graph>  ? Kind::graph
             : std::is_same_v<T, Expr> ? Kind::expression
                                       : Kind::compound;
    }
  }();

  static CellArgument describe(const T& value) {
    if constexpr (kind == Kind::compound) {
      return {kind, &value, 0, [](const void* object, CellPartSink& sink) {
                CellParts::of(*static_cast<const T*>(object), sink);
              }};
    } else if constexpr (std::floating_point<T>) {
      return {kind, &value, std::bit_cast<std::int64_t>(static_cast<double>(value))};
    } else if constexpr (std::integral<T>) {
      return {kind, &value, static_cast<std::int64_t>(value)};
    } else {
      return {kind, &value};
    }
  }

  /// What the function sees. It takes its expressions from `values`.
  static decltype(auto) traced(const CellArgument* arguments, const Expr*& values) {
    const T& value = *static_cast<const T*>(arguments[I].object);
    if constexpr (kind == Kind::graph) {
      return const_cast<Graph&>(value);  // NOLINT(*-const-cast): the caller's is not const
    } else if constexpr (kind == Kind::setting) {
      return T{value};
    } else if constexpr (kind != Kind::compound) {
      return *values++;
    } else if constexpr (std::is_array_v<T> || requires { value.subspan(0); }) {
      // A copy of these would be the caller's own expressions.
      values += std::size(value);
      return std::vector<Expr>(values - std::size(value), values);
    } else {
      T copy = value;
      CellParts::replace(copy, [&](const Expr& /*outer*/) { return *values++; });
      return copy;
    }
  }
  using Traced = decltype(traced(nullptr, std::declval<const Expr*&>()));
};

/// Whether the type alone tells where its expressions are.
template <class T>
inline constexpr bool has_fixed_parts = std::is_same_v<T, Expr>;
template <std::size_t Count>
inline constexpr bool has_fixed_parts<std::array<Expr, Count>> = true;
template <class... Each>
inline constexpr bool has_fixed_parts<std::tuple<Each...>> = (has_fixed_parts<Each> && ...);
template <class First, class Second>
inline constexpr bool has_fixed_parts<std::pair<First, Second>> =
    has_fixed_parts<std::tuple<First, Second>>;

}  // namespace detail

/// Made by cell(). Copies are the same cell, and any number of graphs and threads may call it.
template <class Function>
class Cell {
  using Braced = std::initializer_list<Expr>;

 public:
  explicit Cell(Function function, CellOptions options = {}, Location where = Location::here()) try
      : function_(std::make_shared<const Function>(std::move(function))),
        options_(options),
        where_(where) {
  } catch (const std::bad_alloc&) {
    throw detail::OutOfMemory("cell");
  }
  // A move makes a copy, so that no cell is ever empty.
  Cell(const Cell&) = default;
  Cell& operator=(const Cell&) = default;

  /// Takes expressions, recurrent states, lists or tuples of those, numbers and the graph, and
  /// gives what the function does. If the function takes a number as an Expr, it is a scalar that
  /// may change from call to call: i64, or else of the type of the first floating expression. If it
  /// takes it as a C++ number, it is traced for each value. The graph is needed only if the
  /// arguments hold no expression.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return call(std::index_sequence_for<Arguments...>(), listed(arguments)...);
  }
  // Any of the first four arguments may be expressions in braces, which arrive as a vector.
  template <class A = Braced>
  auto operator()(A&& a) const {
    return call(std::make_index_sequence<1>(), listed(a));
  }
  template <class A = Braced, class B = Braced>
  auto operator()(A&& a, B&& b) const {
    return call(std::make_index_sequence<2>(), listed(a), listed(b));
  }
  template <class A = Braced, class B = Braced, class C = Braced>
  auto operator()(A&& a, B&& b, C&& c) const {
    return call(std::make_index_sequence<3>(), listed(a), listed(b), listed(c));
  }
  template <class A = Braced, class B = Braced, class C = Braced, class D = Braced, class... Rest>
  auto operator()(A&& a, B&& b, C&& c, D&& d, Rest&&... rest) const {
    return call(std::make_index_sequence<4 + sizeof...(Rest)>(), listed(a), listed(b), listed(c),
                listed(d), listed(rest)...);
  }

 private:
  template <class T>
  static const T& listed(const T& argument) {
    return argument;
  }
  static std::span<const Expr> listed(const Braced& list) { return {list.begin(), list.size()}; }

  template <std::size_t... I, class... T>
  auto call(std::index_sequence<I...> /*places*/, const T&... arguments) const {
    using Call = Signature<detail::CellPassage<Function, I, T>...>;
    const std::array<detail::CellArgument, sizeof...(T)> list{
        detail::CellPassage<Function, I, T>::describe(arguments)...};
    return Call::pack(detail::call_cell(function_, Call::body, list, options_, where_));
  }

  template <class... Passages>
  struct Signature {
    static_assert(std::is_invocable_v<const Function&, typename Passages::Traced...>,
                  "a cell's function must take these arguments; if it has an auto parameter, it "
                  "takes each number as an ebb::Expr");
    using Result =
        std::decay_t<std::invoke_result_t<const Function&, typename Passages::Traced...>>;

    static detail::CellOutputs body(const void* function, const detail::CellArgument* arguments,
                                    const Expr* values) {
      // Braces, so that the arguments take their values in order.
      Result result = std::apply(
          *static_cast<const Function*>(function),
          std::tuple<typename Passages::Traced...>{Passages::traced(arguments, values)...});
      detail::CellOutputs outputs;
      detail::CellParts::replace(result, [&](const Expr& value) {
        outputs.values.push_back(value);
        return Expr();
      });
      if constexpr (!detail::has_fixed_parts<Result>)
        outputs.form = std::make_shared<Result>(std::move(result));
      return outputs;
    }

    static Result pack(const detail::CellResults& results) try {
      if constexpr (std::is_same_v<Result, Expr>) {
        return results[0];
      } else {
        Result all;
        if constexpr (!detail::has_fixed_parts<Result>)
          all = *static_cast<const Result*>(results.form);
        std::size_t next = 0;
        detail::CellParts::replace(all, [&](const Expr& /*empty*/) { return results[next++]; });
        return all;
      }
    } catch (const std::bad_alloc&) {
      throw detail::OutOfMemory("cell");
    }
  };

  std::shared_ptr<const void> function_;
  CellOptions options_;
  Location where_;
};

/// Wraps a function that gives an Expr, a recurrent state, or a list or tuple of those. A graph
/// calls it once for each set of argument shapes, types and devices and each train/eval mode, so
/// the C++ values that it captures are fixed then. It may use parameters, layers, dropout and other
/// cells.
/// Reading a value, making an input or using an expression from outside is an error.
template <class Function>
Cell<Function> cell(Function function, Location where = Location::here()) {
  return Cell<Function>(std::move(function), {}, where);
}
template <class Function>
Cell<Function> cell(Function function, CellOptions options, Location where = Location::here()) {
  return Cell<Function>(std::move(function), options, where);
}

}  // namespace ebb
