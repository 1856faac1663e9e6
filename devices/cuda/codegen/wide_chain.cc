// The kernel for a large product and the program after it, which takes each tile of the result
// from shared memory (wide_chain.cuh). A block keeps its columns, and so its column sums.
#include "devices/base/rounding.h"
#include "devices/cuda/codegen/chain_writer.h"
#include "devices/cuda/codegen/wide_tile.h"
#include "devices/primitives/phases.h"

namespace ebb::detail::gpu {
namespace {

class WideWriter final : public ChainWriter {
 public:
  WideWriter(const Chain& chain, const ChainLimits& limits)
      : ChainWriter(chain, limits), product_(std::get<Product>(statements_[0].primitive)) {
    chip_ = "strip";
  }

  bool fits() override {
    const auto* program = std::get_if<Program>(&statements_.back().primitive);
    const std::vector<Operand>& operands = statements_[0].operands;
    const Product& p = product_;
    if (limits_.architecture != 90 || statements_.size() != 2 || program == nullptr ||
        sums_rows(p) || p.has_residual || p.wide || !operands[0].aligned || !operands[1].aligned ||
        (p.n | p.a.pitch | p.b.pitch) % 8 != 0 || p.c.pitch != p.n || p.m * p.n < least_points ||
        std::max(p.n, p.k) > most_columns || program->extents[1] != p.n ||
        Phases(*program).shape.row_reductions > 0 || !has_room() ||
        program->code.size() == Program::max_instructions) {
      return false;
    }
    for (std::size_t i = 0; i < statements_[1].operands.size(); ++i) {
      const bool is_result = statements_[1].operands[i].value == operands.back().value;
      if (is_result && (i >= program->inputs.size() || program->inputs[i].strides[1] != 1))
        return false;
    }
    return count_sums(*program, tile_) <= 16;
  }

  ChainPlan write() override {
    const std::int64_t across = divide_up(product_.n, side);
    plan_.parts =
        std::clamp<std::int64_t>(together * limits_.processors / across, 1, divide_up(rows_, side));
    plan_.blocks = static_cast<unsigned>(plan_.parts * across);
    plan_.threads = 256 + 32;
    plan_.shared_bytes = WideTile::ring_bytes + side * sizeof(float);

    write_tile();
    const std::string each_tile = std::exchange(body_, {});
    line("const unsigned part = blockIdx.x / {0}, left = blockIdx.x % {0} * {1};", across, side);
    line("const unsigned width = {0} ? {1} : min({2}U - left, {1}U), step = gridDim.x / {3} * {1};",
         product_.n % side == 0, side, product_.n, across);
    line("await_earlier_kernels();");
    line("float* const bias = reinterpret_cast<float*>(chain_memory + {});", WideTile::ring_bytes);
    if (product_.biased) {
      line("if (threadIdx.x < width) bias[threadIdx.x] = convert<float>({}[left + threadIdx.x]);",
           in_memory(statements_[0].operands[2]));
    }
    line("Ring ring;");
    const std::string for_tiles =
        fmt::format("for (unsigned first = part * {}; first < rows; first += step)", side);
    const std::size_t maps = add_boxes();
    line("if (threadIdx.x == 256) {} ring.fetch<{}, {}>(word + {}, word + {}, first, left);",
         for_tiles, product_.k, product_.b.transposed, maps, maps + map_words);
    line("if (threadIdx.x >= 256) return;\n{}  {} {{\n{}}}", opening_, for_tiles, each_tile);
    line("float* const scratch = reinterpret_cast<float*>(chain_memory);\n{}", closing_);
    return finish("wide_chain.cuh", together);
  }

 private:
  /// Fewer stay in the L2 cache anyway.
  static constexpr std::int64_t least_points = 1 << 22, most_columns = 1 << 14;
  static constexpr int side = WideTile::side, together = 2;
  static constexpr std::size_t map_words = 16;

  /// A result that is kept becomes one more output of the program, so that storing it overlaps
  /// with the arithmetic.
  void keep_result(const Operand& result) {
    auto& [primitive, operands] = statements_[1];
    auto& program = std::get<Program>(primitive);
    const auto input = std::ranges::find(operands, result.value, &Operand::value);
    const Instruction load{Opcode::load, static_cast<std::uint8_t>(input - operands.begin())};
    program.outputs.push_back(
        {product_.dtype, static_cast<std::uint8_t>(program.code.size()), -1, {product_.n, 1}});
    program.code.push_back(load);
    operands.push_back(add_twin_in_memory(result));
  }

  void write_tile() {
    const Operand result = statements_[0].operands.back();
    if (values_[result.value].is_kept) keep_result(result);
    values_[result.value].place = 0;
    values_[result.value].pitch = WideTile::pitch;
    line("const unsigned top = first + threadIdx.x / 32 * 16;");
    write_prefetches(tile_, "top");
    line("float sums[{}][4];\n  start_sums(sums, {});", side / 8, product_.biased);
    if (product_.biased) line("add_strip<{}>(sums, bias, 0);", side);
    line("char* const strip = ring.multiply<{}, {}, {}>(sums);", type_name(product_.dtype),
         product_.k, product_.b.transposed);
    line("store_strip<{}, {}>(sums, {}, {});\n  __syncwarp();", side, product_.rectified,
         on_chip(result), WideTile::pitch);
    write_program(statements_[1], tile_);
    line("ring.finish_tile();");
  }

  /// Gives the first word of A's description, which is at a multiple of 64 bytes. B's follows.
  std::size_t add_boxes() {
    const Product& p = product_;
    const std::size_t first = round_up(plan_.words.size(), 8);
    plan_.words.resize(first + 2 * map_words);
    constexpr unsigned depth = WideTile::depth;
    plan_.boxes = {{0, first, p.m, p.k, p.a.pitch, side, depth},
                   {1, first + map_words, p.b.transposed ? p.n : p.k, p.b.transposed ? p.k : p.n,
                    p.b.pitch, p.b.transposed ? side : depth, depth}};
    return first;
  }

  Product product_;
  const Tile tile_{.threads = 32, .rows = 16, .columns = side, .left = "left", .width = "width"};
};

}  // namespace

std::unique_ptr<ChainWriter> make_wide_writer(const Chain& chain, const ChainLimits& limits) {
  return std::make_unique<WideWriter>(chain, limits);
}

}  // namespace ebb::detail::gpu
