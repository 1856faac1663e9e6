// Cells: functions of expressions that are traced once and then recorded as one node.
#pragma once

#include <ebb/graph.h>

#include <array>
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

/// One of a graph, an expression and an integer.
struct CellArgument {
  CellArgument(Graph& value) : graph(&value) {}
  CellArgument(const Expr& value) : expr(&value) {}
  template <std::integral T>
  CellArgument(T value) : integer(static_cast<std::int64_t>(value)) {}

  Graph* graph = nullptr;
  const Expr* expr = nullptr;
  std::int64_t integer = 0;
};

/// Calls the user's function with one expression for each argument, empty for a graph.
using CellBody = std::vector<Expr> (*)(const void* function, Graph* graph, const Expr* arguments);

struct CellResults {
  Handle first;  ///< the others follow it
  std::uint32_t count = 0;
  Expr operator[](std::size_t k) const {
    return Expr({first.anchor, first.index + static_cast<std::uint32_t>(k), first.generation});
  }
};

CellResults call_cell(const std::shared_ptr<const void>& function, CellBody body,
                      std::span<const CellArgument> arguments, CellOptions options, Location where);

/// What the function sees for an argument of type T.
template <class T>
using Traced =
    std::conditional_t<std::is_same_v<std::remove_cvref_t<T>, Graph>, Graph&, const Expr&>;

}  // namespace detail

/// Made by cell(). Copies are the same cell, and any number of graphs and threads may call it.
template <class Function>
class Cell {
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

  /// Takes expressions, integers and the graph, and gives what the function does. The function gets
  /// an integer as a scalar i64 expression. The graph is needed only if no argument is an
  /// expression.
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    static_assert(std::is_invocable_v<const Function&, detail::Traced<Arguments>...>,
                  "a cell's function takes an ebb::Expr for each expression and each integer");
    using Result = std::invoke_result_t<const Function&, detail::Traced<Arguments>...>;
    const std::array<detail::CellArgument, sizeof...(Arguments)> list{arguments...};
    return pack<Result>(detail::call_cell(function_, body<Arguments...>, list, options_, where_));
  }

 private:
  template <class... Arguments>
  static std::vector<Expr> body(const void* function, Graph* graph, const Expr* arguments) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return unpack(
          (*static_cast<const Function*>(function))(pass<Arguments>(graph, arguments[I])...));
    }
    (std::index_sequence_for<Arguments...>());
  }

  template <class Argument>
  static detail::Traced<Argument> pass(Graph* graph, const Expr& expr) {
    if constexpr (std::is_same_v<detail::Traced<Argument>, Graph&>) {
      return *graph;
    } else {
      return expr;
    }
  }

  template <class Result>
  static std::vector<Expr> unpack(const Result& result) {
    if constexpr (std::is_same_v<Result, Expr>) {
      return {result};
    } else if constexpr (std::is_same_v<Result, std::vector<Expr>>) {
      return result;
    } else {
      return std::apply([](const auto&... each) { return std::vector<Expr>{each...}; }, result);
    }
  }

  template <class Result>
  static Result pack(const detail::CellResults& results) {
    if constexpr (std::is_same_v<Result, Expr>) {
      return results[0];
    } else if constexpr (std::is_same_v<Result, std::vector<Expr>>) {
      Result all = detail::result_vector<Expr>("cell", results.count);
      for (std::size_t k = 0; k < all.size(); ++k) all[k] = results[k];
      return all;
    } else {
      return [&]<std::size_t... K>(std::index_sequence<K...>) { return Result{results[K]...}; }
      (std::make_index_sequence<std::tuple_size_v<Result>>());
    }
  }

  std::shared_ptr<const void> function_;
  CellOptions options_;
  Location where_;
};

/// Wraps a function that gives an Expr, or an array, pair, tuple or vector of them. A graph calls
/// it once for each set of argument shapes, types and devices and each train/eval mode, so the C++
/// values that it captures are fixed then. It may use parameters, layers, dropout and other cells.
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
