// What all custom update rules share: the names of their state, and the rows of sparse tables.
#include "framework/training/custom_rule.h"

#include <algorithm>
#include <bit>

#include "framework/ir/tape.h"

namespace ebb::detail {
namespace {

/// Between one array of a sparse piece and its packed copy.
void move_piece_rows(FlatSweep::Kind kind, const UpdatePiece& sparse, void* table, void* packed) {
  const Update::Range& whole = sparse.range;
  FlatSweep::Range range{packed, table, whole.updated_count(), whole.rows, whole.width};
  if (kind == FlatSweep::Kind::scatter) std::swap(range.to, range.from);
  const ParameterState& parameter = *sparse.slot->parameter;
  parameter.backend().sweep({kind, parameter.dtype, {&range, 1}});
}

}  // namespace

CustomRule::CustomRule(std::string name, std::vector<std::string> state, Location where)
    : name_(std::move(name)), state_(std::move(state)) {
  if (state_.size() > moment_count)
    fail_at(where, "{}: a rule keeps at most {} arrays, not {}", name_, moment_count,
            state_.size());
  for (const std::string& array : state_) {
    // A history or a checkpoint has those three beside a parameter's arrays.
    if (array.empty() || array == "step" || array == "learning_rate_factor" ||
        array == "weight_decay" || array.find_first_of("./") != std::string::npos ||
        std::ranges::count(state_, array) > 1) {
      fail_at(where, "{}: the state's name \"{}\" is empty or taken, or has a dot or a slash",
              name_, array);
    }
  }
}

UpdatePiece CustomRule::pack_rows(const UpdatePiece& sparse) {
  const ParameterState& parameter = *sparse.slot->parameter;
  const std::int64_t count = sparse.range.updated_count();
  const std::size_t room =
      std::bit_ceil(static_cast<std::size_t>(count)) * size_of(parameter.dtype);
  RangeArrays arrays = arrays_of(sparse.range);
  Block& block = packed_rows_[&parameter];
  if (block.size() < arrays.size() * room) {
    block = Block(parameter.device(), arrays.size() * room);
    parameter.backend().zero(block.data(), block.size());
  }
  for (std::size_t k = 0; k < arrays.size(); ++k) {
    if (!arrays[k]) continue;
    move_piece_rows(FlatSweep::Kind::gather, sparse, arrays[k], block.data() + k * room);
    arrays[k] = block.data() + k * room;
  }
  return {sparse.slot,
          {arrays[0], arrays[1], arrays[2], arrays[3], count, sparse.range.step, nullptr,
           sparse.range.row_count, sparse.range.width, arrays[4]}};
}

void CustomRule::step(std::span<const UpdatePiece> pieces, const Update& settings) {
  dense_.clear();
  for (const UpdatePiece& piece : pieces)
    dense_.push_back(piece.range.rows ? pack_rows(piece) : piece);
  update(dense_, settings);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (!pieces[i].range.rows) continue;
    const RangeArrays tables = arrays_of(pieces[i].range), packed = arrays_of(dense_[i].range);
    for (std::size_t k = 0; k < tables.size(); ++k) {
      // As a device's own update does, this leaves the gradient's rows zero.
      const bool is_gradient = tables[k] == pieces[i].range.gradient;
      const auto kind = is_gradient ? FlatSweep::Kind::take : FlatSweep::Kind::scatter;
      if (tables[k]) move_piece_rows(kind, pieces[i], tables[k], packed[k]);
    }
  }
}

Optimizer make_optimizer(const Scope& scope, std::unique_ptr<CustomRule> rule,
                         const CustomSettings& settings) {
  require_range("learning_rate", settings.learning_rate);
  require_range("weight_decay", settings.weight_decay);
  auto state =
      std::make_shared<OptimizerState>(scope, Update{.learning_rate = settings.learning_rate,
                                                     .weight_decay = settings.weight_decay,
                                                     .ranges = {}});
  for (const std::string& name : rule->state())
    state->moments.push_back({state->moments.size(), name.c_str()});
  state->custom_rule = std::move(rule);
  state->needs_whole_parameters = settings.needs_whole_parameters;
  return PrivateAccess::make<Optimizer>(std::move(state));
}

}  // namespace ebb::detail
