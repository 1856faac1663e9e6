// Rolling up code that is written for one position: stack(f(unbind(x))) becomes f(x).
#include <algorithm>

#include "nodes/onnx/export/probes.h"
#include "nodes/rules/shapes.h"

namespace ebb::detail::onnx::exporting {
namespace {

class Roller {
 public:
  using Values = std::vector<ListedValue>;

  explicit Roller(std::vector<ListedOp>& ops) : ops_(ops) {}

  /// A value that has these as its rows, if one can be had without naming each.
  std::optional<ListedValue> rolled(const Values& rows, int depth = 0) {
    if (const auto known = rolled_.find(rows); known != rolled_.end()) return known->second;
    std::optional<ListedOp> op = whole_axis(rows);
    if (!op && depth < 1000) op = on_all_rows(rows, depth);
    if (!op) return rolled_[rows] = std::nullopt;
    op->results[0].shape = joined({rows.size()}, shape_of(rows[0]));
    ops_.push_back(std::move(*op));
    return rolled_[rows] = ListedValue{ops_.size() - 1};
  }

 private:
  const Shape& shape_of(ListedValue x) const { return ops_[x.op].results[x.result].shape; }
  bool is(ListedValue x, std::string_view name) const {
    return ops_[x.op].kind == ListedOp::Kind::basic && ops_[x.op].name == name;
  }

  /// For rows that are all the positions of one axis, in order.
  std::optional<ListedOp> whole_axis(const Values& rows) const {
    if (!is(rows[0], "reshape") || !is(ops_[rows[0].op].operands[0], "slice")) return {};
    ListedOp op = ops_[ops_[rows[0].op].operands[0].op];
    const auto axis = static_cast<int>(op.settings[0]);
    const Shape& whole = shape_of(op.operands[0]);
    if (whole[axis] != std::ssize(rows)) return {};
    for (std::int64_t i = 0; const ListedValue& row : rows) {
      if (!is(row, "reshape") || shape_of(row) != spliced(whole, axis, axis + 1)) return {};
      const ListedValue piece = ops_[row.op].operands[0];
      if (!is(piece, "slice") || ops_[piece.op].operands != op.operands ||
          ops_[piece.op].settings != std::vector<std::int64_t>{axis, i, i + 1}) {
        return {};
      }
      ++i;
    }
    op.name = "axis_to_front";
    return op;
  }

  /// For rows that one op computes, each from its own operands or from shared ones.
  std::optional<ListedOp> on_all_rows(const Values& rows, int depth) {
    ListedOp op = ops_[rows[0].op];
    const bool has_axis = is(rows[0], "concatenate") || is(rows[0], "softmax") ||
                          is(rows[0], "log_softmax") || is(rows[0], "slice");
    // The one operand of such an op that may have more axes.
    const int open = is(rows[0], "linear") ? 0 : is(rows[0], "embedding") ? 1 : -1;
    const bool broadcasts = !op.formula.empty() || is(rows[0], "cast");
    const auto is_alike = [&](ListedValue row) {
      const ListedOp& own = ops_[row.op];
      return own.kind == op.kind && own.name == op.name && own.settings == op.settings &&
             own.formula == op.formula && own.results == op.results &&
             own.operands.size() == op.operands.size();
    };
    if ((!has_axis && open < 0 && !broadcasts) || !std::ranges::all_of(rows, is_alike)) return {};
    bool has_rows = false;
    for (int i = 0; i < std::ssize(op.operands); ++i) {
      Values column;
      for (const ListedValue& row : rows) column.push_back(ops_[row.op].operands[i]);
      if (!has_axis && std::ranges::count(column, column[0]) == std::ssize(column)) continue;
      const bool fits =
          open >= 0 ? i == open : shape_of(column[0]).rank() == op.results[0].shape.rank();
      const std::optional<ListedValue> all = fits ? rolled(column, depth + 1) : std::nullopt;
      if (!all) return {};
      op.operands[i] = *all;
      has_rows = true;
    }
    if (has_axis) ++op.settings[0];
    return has_rows ? std::optional(op) : std::nullopt;
  }

  std::vector<ListedOp>& ops_;
  std::map<Values, std::optional<ListedValue>> rolled_;
};

}  // namespace

void roll_up_sequences(Listing& listing) {
  std::vector<ListedOp>& ops = listing.ops;
  Roller roller(ops);
  for (std::size_t i = 0, end = ops.size(); i < end; ++i) {
    if (ops[i].kind != ListedOp::Kind::basic || ops[i].name != "stack") continue;
    // A copy, since the list of ops grows.
    const std::optional<ListedValue> all = roller.rolled(Roller::Values(ops[i].operands));
    if (all) ops[i] = ops[all->op];
  }
}

}  // namespace ebb::detail::onnx::exporting
