// Turns steps into the statements of a chain.
#include "framework/passes/chain_members.h"

#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

using Role = ChainMember::Role;

std::int64_t elements_of(const LoweredGraph& lowered, const View& view) {
  return static_cast<std::int64_t>(lowered.buffers[view.buffer].bytes / size_of(view.dtype));
}

class MemberMaker {
 public:
  MemberMaker(const LoweredGraph& lowered, const Step& step, std::int64_t rows)
      : lowered_(lowered), step_(step), operands_(lowered.operands_of(step)), rows_(rows) {}

  std::optional<ChainMember> make() && {
    if (step_.loop != 0) return {};
    const bool fits =
        step_.kind == Step::Kind::program
            ? take_program()
            : step_.kind == Step::Kind::call &&
                  std::visit([&](const auto& what) { return take(what); },
                             member_.primitive = lowered_.primitives[step_.primitive]);
    if (!fits || std::ranges::count(std::span(member_.roles).last(step_.outputs), Role::given) > 0)
      return {};
    return std::move(member_);
  }

 private:
  /// For the next operand, whose rows are `pitch` apart and span so many elements.
  void add_rows(std::int64_t pitch, std::int64_t span) {
    const View& view = operands_[member_.roles.size()].view;
    const bool stays_in_row = view.access == Access::direct &&
                              pitch * rows_ == elements_of(lowered_, view) &&
                              view.offset + span <= pitch;
    member_.roles.push_back(stays_in_row ? Role::local : Role::given);
    member_.width = std::max(member_.width, span);
  }

  bool take_program() {
    const auto is_plain = [](const StepOperand& one) { return !has_own_rows(one.view.access); };
    if (!std::ranges::all_of(operands_, is_plain)) return false;
    const std::int64_t points = operands_[0].view.shape.size();
    if (points == 0 || (rows_ > 0 && points % rows_ != 0)) return false;
    auto& program = member_.primitive.emplace<Program>(to_program(lowered_, step_));
    const RowShape shape = Phases(program).shape;
    if (rows_ == 0) {
      member_.roles.assign(operands_.size(), Role::local);
      member_.width = points;
      return shape.column_sums == 0 && program.row_axes <= 1;
    }
    const std::int64_t width = points / rows_;
    if (step_.row_axes > 0 && (shape.columns != width || shape.outer > 1)) return false;
    program.extents = {rows_, width};
    program.row_axes = std::min<std::uint8_t>(program.row_axes, 1);
    program.summed_axes = std::min<std::uint8_t>(program.summed_axes, 1);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const std::optional<View> view = try_reshape(operands_[i].view, program.extents);
      if (!view) return false;
      const bool is_input = i < step_.inputs;
      (is_input ? program.inputs[i].strides : program.outputs[i - step_.inputs].strides) =
          view->strides;
      if (!is_input && program.code[operands_[i].value].opcode == Opcode::column_sum) {
        member_.roles.push_back(Role::late);
      } else {
        add_rows(view->stride(0), (width - 1) * view->stride(1) + 1);
      }
    }
    member_.width = width;
    return true;
  }

  bool take(const Product& product) {
    if (rows_ == 0 || product.batch > 1) return false;
    if (sums_rows(product)) {
      add_rows(product.a.pitch, product.m);
      add_rows(product.b.pitch, product.n);
      member_.roles.push_back(Role::late);
      return product.k == rows_ && !product.b.transposed && !product.has_epilogue() &&
             product.c.pitch == product.n;
    }
    add_rows(product.a.pitch, product.k);
    member_.roles.resize(product.biased ? 3 : 2, Role::given);
    while (member_.roles.size() < operands_.size()) add_rows(product.c.pitch, product.n);
    return product.m == rows_ && !product.accumulate;
  }

  bool take(const Reduction& reduction) {
    const auto [kind, dtype, outer, length, inner] = reduction;
    const std::int64_t points = outer * length * inner;
    if (rows_ == 0 || points % rows_ != 0 || reduction.gives_position()) return false;
    add_rows(points / rows_, points / rows_);
    if (outer == rows_ && inner == 1) {
      add_rows(1, 1);
      return true;
    }
    member_.roles.push_back(Role::late);
    return kind == Reduction::Kind::sum && outer == 1 && (length == rows_ || inner == 1);
  }

  bool take(const CodedProduct& /*product*/) {
    member_.roles = {Role::local, Role::given, Role::late};
    return rows_ == 0;
  }

  bool take(const Append& append) {
    member_.roles = {Role::given, Role::local, Role::given, Role::late};
    member_.width = append.outer * append.width;
    return rows_ == 0 && append.count == 1 &&
           lowered_.buffers[operands_.back().view.buffer].host != View::no_buffer;
  }

  static bool take(const auto& /*other*/) { return false; }

  const LoweredGraph& lowered_;
  const Step& step_;
  std::span<const StepOperand> operands_;
  std::int64_t rows_;
  ChainMember member_;
};

}  // namespace

std::optional<ChainMember> to_member(const LoweredGraph& lowered, const Step& step,
                                     std::int64_t rows) {
  return MemberMaker(lowered, step, rows).make();
}

Chain to_chain(const LoweredGraph& lowered, std::span<const Step> steps, std::int64_t rows,
               const std::function<bool(BufferId)>& is_kept) {
  Chain chain{rows, {}, {}};
  Map<BufferId, std::uint32_t> numbers;
  for (const Step& step : steps) {
    ChainMember member = to_member(lowered, step, rows).value();
    List<Chain::Link> links;
    for (const StepOperand& operand : lowered.operands_of(step)) {
      const View& view = operand.view;
      const auto [place, is_new] = numbers.emplace(view.buffer, chain.values.size());
      if (is_new) chain.values.push_back({view.dtype, elements_of(lowered, view)});
      if (links.size() >= step.inputs) {
        Chain::Value& value = chain.values[place->second];
        value = {view.dtype, value.size, true, is_kept(view.buffer),
                 member.roles[links.size()] == Role::late};
      }
      links.push_back({place->second, view.offset, view.is_aligned()});
    }
    chain.statements.push_back({std::move(member.primitive), std::move(links)});
  }
  return chain;
}

}  // namespace ebb::detail
