// Attention as ordinary kernels, on one tile of the scores at a time.
//
// A tile is some queries with all the keys that they see, so its softmax is a plain one. It spans a
// few *lanes*, which are samples or key heads, whichever there are more of. The gradient computes
// each tile's weights and dropout again. A CPU's threads take tiles of their own, if there are
// enough.
#include <algorithm>
#include <limits>
#include <numeric>

#include "devices/base/rounding.h"
#include "devices/primitives/backend.h"

namespace ebb::detail {
namespace {

using enum AttentionSlots::Slot;
/// An operand, or one of these parts of the workspace.
using Slot = int;
constexpr Slot scores = ds, weights = ds + 1, rows_of_width = ds + 2, row_sums = ds + 3,
               draws = ds + 4, first_draws = ds + 5, slot_count = ds + 6;

/// [lanes, rows, columns] of a slot, in elements.
struct Part {
  Slot slot;
  std::int64_t offset, rows, columns, lane_stride, pitch;
  bool is_transposed = false;

  Part transposed() const { return {slot, offset, columns, rows, lane_stride, pitch, true}; }
  Strides strides() const { return {lane_stride, pitch, columns > 1 ? 1 : 0}; }
  Product::Matrix matrix() const { return {is_transposed, pitch, lane_stride}; }
};

class TiledAttention final : public Kernel {
 public:
  TiledAttention(Backend& backend, const Attention& attention, const Scratch& scratch)
      : a_(attention),
        backend_(backend),
        runner_(&backend),
        scratch_(&scratch),
        group_(a_.heads / a_.key_heads) {
    if (4 * a_.batch * a_.key_heads >= 3 * backend.threads() && backend.one_thread())
      runner_ = backend.one_thread();
    set_strides();
    const std::int64_t block = choose_tile();
    if (a_.dropout != 0) number_tiles(block);
    // The last queries see all keys, so they go first and overwrite the keys' gradients.
    for (std::int64_t member = 0; member < group_; ++member) {
      for (std::int64_t first = (a_.queries - 1) / block * block; first >= 0; first -= block)
        add_tile(member, first, std::min(block, a_.queries - first), block);
    }
  }

  void run(void* const* operands, void* workspace) override {
    const std::pair given(operands, static_cast<std::byte*>(workspace));
    if (teams() == 1) return run_share(0, operands, given.second);
    backend_.on_each_thread([this, &given](int team) {
      run_share(team, given.first, given.second + team * team_bytes());
    });
  }

  std::size_t workspace_bytes() const override { return teams() * team_bytes(); }

  bool settled() override {
    bool all = true;
    for (const auto& [primitive, kernel] : kernels_) all &= kernel->settled();
    return all;
  }

 private:
  /// A member is one of the heads that share a key head.
  struct OperandStrides {
    std::int64_t batch = 0, key_head = 0, member = 0, position = 0;
  };

  bool is_gradient() const { return a_.kind == Attention::Kind::gradient; }
  bool by_heads() const { return a_.key_heads >= a_.batch; }

  int teams() const { return backend_.threads() / runner_->threads(); }
  std::size_t team_bytes() const {
    return std::reduce(own_bytes_.begin(), own_bytes_.end(), round_up(kernel_bytes_, 256));
  }

  void run_share(int team, void* const* operands, std::byte* workspace) const {
    std::array<std::byte*, slot_count> bases{};
    for (int slot = scores; slot < slot_count; workspace += own_bytes_[slot++])
      bases[slot] = workspace;
    std::byte* const numbers = bases[first_draws];
    if (numbering_) numbering_->run(std::array<void*, 2>{numbers, numbers}.data(), workspace);
    const std::int64_t sets = a_.batch * a_.key_heads / lanes_;
    for (std::int64_t set = sets * team / teams(); set < sets * (team + 1) / teams(); ++set) {
      const std::int64_t first = set * lanes_, along = by_heads() ? a_.key_heads : a_.batch;
      const std::int64_t batch = by_heads() ? first / along : first % along;
      const std::int64_t head = by_heads() ? first % along : first / along;
      for (int slot = 0; slot <= (is_gradient() ? dv : y); ++slot) {
        const std::int64_t offset = batch * strides_[slot].batch + head * strides_[slot].key_head;
        bases[slot] = static_cast<std::byte*>(operands[slot]) + offset * size_of(a_.dtype);
      }
      bases[first_draws] = numbers + first * sizeof(std::int64_t);
      for (const auto& [kernel, parts] : calls_) {
        std::array<void*, 4> own{};
        for (std::size_t i = 0; i < parts.size(); ++i) {
          const DType dtype = parts[i].slot == first_draws ? DType::i64 : a_.dtype;
          own[i] = bases[parts[i].slot] + parts[i].offset * size_of(dtype);
        }
        kernel->run(own.data(), workspace);
      }
    }
  }

  void set_strides() {
    for (const Slot slot : {q, k, v, mask, y, dy, dq, dk, dv}) {
      const auto [batch, head, position] = a_.strides_of(slot);
      const bool is_shared = slot == k || slot == v || slot == dk || slot == dv;
      strides_[slot] = {batch, is_shared ? head : group_ * head, is_shared ? 0 : head, position};
    }
  }

  /// Sets the lanes of a tile, and gives its queries. A CPU's tile stays in the threads' caches.
  std::int64_t choose_tile() {
    const std::int64_t threads = backend_.is_host() ? runner_->threads() : 0;
    const std::int64_t room = threads > 0 ? threads << 16 : 1 << 23;
    const std::int64_t all = std::max(a_.batch, a_.key_heads);
    const std::int64_t busy = threads > 0 ? std::min(threads, all) : all;
    std::int64_t block = std::max<std::int64_t>(room / (busy * a_.keys) / 64 * 64, 128);
    // Under a causal mask, smaller blocks leave out more of the keys.
    if (a_.causal)
      block = std::min<std::int64_t>(block, round_up(divide_up(a_.queries, 8), threads ? 64 : 128));
    block = std::min(block, a_.queries);
    lanes_ = threads > 0 ? busy : std::clamp<std::int64_t>(room / (block * a_.keys), 1, all);
    while (all % lanes_ != 0) --lanes_;
    return block;
  }

  /// Has each run list the number of every tile's first draw, as [member, block, lane]. So tiles
  /// can share their kernels.
  void number_tiles(std::int64_t block) {
    const std::int64_t head = a_.queries * a_.keys;
    Shape extents{group_, divide_up(a_.queries, block), a_.batch, a_.key_heads};
    Strides steps{head, block * a_.keys, a_.heads * head, group_ * head};
    if (!by_heads()) {
      std::swap(extents[2], extents[3]);
      std::swap(steps[2], steps[3]);
    }
    const Strides dense{extents.size() / group_, extents[2] * extents[3], extents[3], 1};
    own_bytes_[first_draws] = round_up(extents.size() * sizeof(std::int64_t), 256);
    numbering_ = kernel_for(Program{DType::i64,
                                    extents,
                                    {{DType::i64, Access::position, steps}},
                                    {{DType::i64, 0, -1, dense}},
                                    {{Opcode::load, 0}},
                                    {}});
  }

  Part of_operand(Slot slot, std::int64_t member, std::int64_t first, std::int64_t rows,
                  std::int64_t columns) const {
    const OperandStrides& own = strides_[slot];
    return {slot,    member * own.member + first * own.position, rows,
            columns, by_heads() ? own.key_head : own.batch,      own.position};
  }

  Part temporary(Slot slot, std::int64_t rows, std::int64_t columns) {
    const std::size_t bytes = round_up(lanes_ * rows * columns * size_of(a_.dtype), 256);
    own_bytes_[slot] = std::max(own_bytes_[slot], bytes);
    return {slot, 0, rows, columns, rows * columns, columns};
  }

  void add_tile(std::int64_t member, std::int64_t first, std::int64_t count, std::int64_t block) {
    using enum Opcode;
    const bool is_last = first + count == a_.queries;
    const std::int64_t seen = a_.causal && !is_last ? std::min(a_.keys, first + count) : a_.keys;
    const auto queries = [&](Slot slot) {
      return of_operand(slot, member, first, count, a_.width);
    };
    const auto keys = [&](Slot slot) { return of_operand(slot, member, 0, seen, a_.width); };
    const Part s = temporary(scores, count, seen), p = temporary(weights, count, seen);
    const Part narrow = temporary(rows_of_width, count, a_.width);

    add_program(narrow, {queries(q)}, {{load, 0}, {constant}, {multiply, 0, 1}}, a_.scale);
    add_product(s, narrow, keys(k).transposed());
    if (a_.mask[0] != 0) {
      add_program(s, {s, of_operand(mask, member, first, count, seen)},
                  {{load, 0}, {load, 1}, {add, 0, 1}});
    }
    if (a_.causal && first + 1 < seen) hide_later_keys(s, first);
    add_call(Softmax{a_.dtype, false, lanes_ * count, seen}, {s, p});
    const bool drops = a_.dropout != 0;
    const Part kept = drops ? s : p, drawn = drops ? temporary(draws, count, seen) : p;
    if (drops) {
      const std::int64_t tile = member * divide_up(a_.queries, block) + first / block;
      add_call(Segments{Segments::Kind::draw_part, a_.dtype, lanes_, count, seen, a_.keys},
               {of_operand(seeds, 0, 0, 1, 1),
                {first_draws, tile * a_.batch * a_.key_heads, 1, 1, 1, 1},
                drawn});
      add_dropout(kept, p, drawn);
    }
    if (!is_gradient()) return add_product(queries(y), kept, keys(v));

    const bool accumulates = member > 0 || !is_last;
    const Part sums = temporary(row_sums, count, 1);
    add_product(keys(dv), kept.transposed(), queries(dy), accumulates);
    add_program(narrow, {queries(dy), queries(y)}, {{load, 0}, {load, 1}, {multiply, 0, 1}});
    add_call(Reduction{Reduction::Kind::sum, a_.dtype, lanes_ * count, a_.width}, {narrow, sums});
    add_product(s, queries(dy), keys(v).transposed());
    if (drops) add_dropout(s, s, drawn);
    add_program(s, {s, sums, p},
                {{load, 0},
                 {load, 1},
                 {load, 2},
                 {constant},
                 {subtract, 0, 1},
                 {multiply, 4, 2},
                 {multiply, 5, 3}},
                a_.scale);
    add_product(queries(dq), s, keys(k));
    add_product(keys(dk), s.transposed(), queries(q), accumulates);
  }

  /// As the op dropout.
  void add_dropout(const Part& to, const Part& from, const Part& drawn) {
    using enum Opcode;
    Program program = program_for(to, {from, drawn},
                                  {{load, 0},
                                   {load, 1},
                                   {constant, 0},
                                   {constant, 1},
                                   {constant, 2},
                                   {less, 1, 3},
                                   {multiply, 0, 4},
                                   {select, 5, 2, 6}},
                                  0);
    program.constants.push_back(static_cast<float>(a_.dropout));
    program.constants.push_back(a_.dropout < 1 ? 1 / (1 - a_.dropout) : 0);
    add_call(program, {from, drawn, to});
  }

  /// `first` is the position of the tile's first query.
  void hide_later_keys(Part s, std::int64_t first) {
    using enum Opcode;
    s.offset += first;
    s.columns -= first;
    Program program = program_for(
        s, {s},
        {{load, 0}, {load, 1}, {load, 2}, {constant}, {less_equal, 2, 1}, {select, 4, 0, 3}},
        -std::numeric_limits<double>::infinity());
    program.inputs.push_back({a_.dtype, Access::position, {0, 1, 0}});
    program.inputs.push_back({a_.dtype, Access::position, {0, 0, 1}});
    add_call(program, {s, s, s, s});
  }

  /// It stores the last instruction's value, and works in place if `to` is its first input.
  Program program_for(const Part& to, std::initializer_list<Part> inputs, List<Instruction> code,
                      double constant) const {
    Program program{a_.dtype, {lanes_, to.rows, to.columns}, {}, {}, std::move(code), {constant}};
    for (const Part& input : inputs)
      program.inputs.push_back({a_.dtype, Access::direct, input.strides()});
    program.outputs.push_back({a_.dtype, static_cast<std::uint8_t>(program.code.size() - 1),
                               static_cast<std::int8_t>(inputs.begin()->slot == to.slot ? 0 : -1),
                               to.strides()});
    return program;
  }

  void add_program(const Part& to, std::initializer_list<Part> inputs, List<Instruction> code,
                   double constant = 0) {
    List<Part> parts(inputs);
    parts.push_back(to);
    add_call(program_for(to, inputs, std::move(code), constant), std::move(parts));
  }

  void add_product(const Part& to, const Part& left, const Part& right, bool accumulates = false) {
    // Operands and their strides are aligned if the width is.
    add_call(Product{a_.dtype, lanes_, to.rows, to.columns, left.columns, left.matrix(),
                     right.matrix(), to.matrix(), accumulates, a_.width % 4 == 0},
             {left, right, to});
  }

  void add_call(const Primitive& primitive, List<Part> parts) {
    calls_.emplace_back(kernel_for(primitive), std::move(parts));
  }

  Kernel* kernel_for(const Primitive& primitive) {
    auto known = std::ranges::find(kernels_, primitive, &Prepared::first);
    if (known == kernels_.end()) {
      known = kernels_.emplace(known, primitive, runner_->prepare(primitive, *scratch_));
      kernel_bytes_ = std::max(kernel_bytes_, known->second->workspace_bytes());
    }
    return known->second.get();
  }

  using Prepared = std::pair<Primitive, std::unique_ptr<Kernel>>;

  Attention a_;
  Backend& backend_;
  Backend* runner_;         ///< of the kernels
  const Scratch* scratch_;  ///< only while it is being made
  std::int64_t group_, lanes_ = 1;
  std::array<OperandStrides, scores> strides_{};
  std::array<std::size_t, slot_count> own_bytes_{};
  std::size_t kernel_bytes_ = 0;
  List<Prepared> kernels_;
  Kernel* numbering_ = nullptr;                 ///< fills `first_draws`
  List<std::pair<Kernel*, List<Part>>> calls_;  ///< for one set of lanes
};

}  // namespace

std::unique_ptr<Kernel> tiled_attention(Backend& backend, const Attention& attention,
                                        const Scratch& scratch) {
  return std::make_unique<TiledAttention>(backend, attention, scratch);
}

}  // namespace ebb::detail
