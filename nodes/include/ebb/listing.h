// The ops that a function records, as plain data. This serves ebb-onnx, and is not for programs.
#pragma once

#include <ebb/graph.h>
#include <ebb/model.h>

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {
namespace detail {

/// One result of the op at a position in the listing.
struct ListedValue {
  std::size_t op = 0, result = 0;
  auto operator<=>(const ListedValue&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct ListedType {
  Shape shape;
  DType dtype = DType::f32;
  bool operator==(const ListedType&) const = default;
};

/// A scalar instruction, whose arguments are earlier ones. That of a load is an operand of the op.
struct ListedInstruction {
  std::string_view opcode;
  std::array<std::uint8_t, 3> arguments = {};
  double constant = 0;
  bool operator==(const ListedInstruction&) const = default;
};

struct ListedOp {
  enum class Kind : std::uint8_t {
    argument,  ///< of the function; its setting says which
    stored,    ///< a parameter, or numbers from the host
    basic,     ///< a split is listed as slices
    whole,     ///< a composite that was not opened, or a layer
    custom,
  };

  Kind kind = Kind::basic;
  std::string name = {};
  std::vector<ListedValue> operands = {};
  std::vector<std::int64_t> settings = {};  ///< the op's attributes
  std::vector<ListedType> results = {};
  std::string called = {};  ///< the op or layer that the user wrote
  Location where = {};
  std::vector<ListedInstruction> formula = {};  ///< of an elementwise op; the last is its result
  Expr stored = {};
  std::optional<Parameter> parameter = {};
};

struct Listing {
  std::vector<ListedOp> ops;  ///< each after its operands
  std::vector<ListedValue> outputs;
  std::vector<std::pair<ListedValue, Location>> reads;  ///< that the function made
};

/// Calls `record`, which gives the outputs, and lists the graph. It opens cells, and the composites
/// whose names are not among `whole`.
Listing list_ops(Graph& graph, std::span<const Expr> arguments,
                 const std::function<std::vector<Expr>()>& record,
                 std::span<const std::string_view> whole);
/// Whether that call is under way.
bool is_being_listed(const Graph& graph);

}  // namespace detail
}  // namespace ebb
