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
      : ChainWriter(chain, limits), product_(std::get<Product>(statements_[0].primitive)) {}

  bool fits() override {
    const auto* program = std::get_if<Program>(&statements_.back().primitive);
    const std::vector<Operand>& operands = statements_[0].operands;
    const Product& p = product_;
    if (limits_.architecture != 90 || statements_.size() != 2 || program == nullptr ||
        sums_rows(p) || p.has_residual || p.wide || !operands[0].aligned || !operands[1].aligned ||
        (p.n | p.a.pitch | p.b.pitch) % 8 != 0 || p.c.pitch != p.n || p.m * p.n < least_points ||
        std::max(p.n, p.k) > most_columns || program->extents[1] != p.n ||
        Phases(*program).shape.row_reductions > 0 || !has_room()) {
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
    const std::int64_t across = divide_up(product_.n, WideTile::columns);
    plan_.parts = std::clamp<std::int64_t>(limits_.processors / across, 1,
                                           divide_up(rows_, WideTile::rows));
    plan_.blocks = static_cast<unsigned>(plan_.parts * across);
    plan_.threads = 640;
    plan_.shared_bytes = ring_place + WideTile::ring_bytes;
    const Operand result = statements_[0].operands.back();
    values_[result.value].place = 0;
    values_[result.value].pitch = pitch;

    line("const unsigned part = blockIdx.x / {0}, left = blockIdx.x % {0} * {1};", across,
         WideTile::columns);
    line("const unsigned width = {} ? {} : min({}U - left, {}U), step = gridDim.x / {} * {};",
         product_.n % WideTile::columns == 0, WideTile::columns, product_.n, WideTile::columns,
         across, WideTile::rows);
    line("await_earlier_kernels();");
    line("float* const bias = reinterpret_cast<float*>(chain_memory + {});", bias_place);
    if (product_.biased) {
      line("if (threadIdx.x < width) bias[threadIdx.x] = convert<float>({}[left + threadIdx.x]);",
           in_memory(statements_[0].operands[2]));
    }
    line("Ring ring(chain_memory + {});", ring_place);
    // The block starts with 96 registers for each thread, which its five groups then share out.
    line("if (threadIdx.x < 256) {{\n{}", set_registers("dec", 64));
    write_programs(result);
    line("}} else if (threadIdx.x < 512) {{\n{}", set_registers("inc", 160));
    write_products(result);
    line("}} else {{\n{}", set_registers("dec", 24));
    write_fetches();
    line("}}");
    return finish("wide_chain.cuh", 1);
  }

 private:
  /// Fewer stay in the L2 cache anyway.
  static constexpr std::int64_t least_points = 1 << 22, most_columns = 1 << 14;
  static constexpr int pitch = WideTile::columns + 8;
  static constexpr int bias_place = 2 * WideTile::rows * pitch;
  static constexpr int ring_place = bias_place + 4 * WideTile::columns;

  static std::string set_registers(const char* direction, int count) {
    return fmt::format(R"(  asm volatile("setmaxnreg.{}.sync.aligned.u32 {};");)", direction, count);
  }
  static std::string for_tiles() {
    return fmt::format("for (unsigned top = part * {}; top < rows; top += step)", WideTile::rows);
  }

  void write_programs(const Operand& result) {
    const std::string before = std::exchange(body_, {});
    line("{} {{", for_tiles());
    line("announce(tile_free);");
    write_prefetches(tile_, "top");
    line("await(tile_filled);");
    if (values_[result.value].is_kept)
      write_program(make_copy(result, add_twin_in_memory(result), product_.n, product_.n), tile_);
    write_program(statements_[1], tile_);
    line("}}\n  float* const scratch = reinterpret_cast<float*>(chain_memory);");
    body_ = before + opening_ + body_ + closing_;
  }

  void write_products(const Operand& result) {
    line("{} {{", for_tiles());
    line("float sums[{}][4];\n  start_sums(sums, {});", WideTile::columns / 8, product_.biased);
    if (product_.biased) line("add_strip<{}>(sums, bias, 0);", WideTile::columns);
    line("ring.multiply<{}, {}, {}>(sums, threadIdx.x / 128 - 2);", type_name(product_.dtype),
         product_.k, product_.b.transposed);
    line("await(tile_free);");
    line("store_strip<{0}, {1}>(sums, {2} + (threadIdx.x / 32 - 8) * 16 * {3}, {3});",
         WideTile::columns, product_.rectified, on_chip(result), pitch);
    line("announce(tile_filled);\n  }}");
  }

  void write_fetches() {
    const Product& p = product_;
    // A description has 16 words, at a multiple of 64 bytes.
    const std::size_t first = round_up(plan_.words.size(), 8);
    plan_.words.resize(first + 32);
    constexpr unsigned depth = WideTile::depth;
    plan_.boxes = {{0, first, p.m, p.k, p.a.pitch, WideTile::rows, depth},
                   {1, first + 16, p.b.transposed ? p.n : p.k, p.b.transposed ? p.k : p.n, p.b.pitch,
                    p.b.transposed ? WideTile::columns : depth, depth}};
    line("if (threadIdx.x == 512) {} ring.fetch<{}, {}>(word + {}, word + {}, top, left);",
         for_tiles(), p.k, p.b.transposed, first, first + 16);
  }

  Product product_;
  const Tile tile_{.most_points = 16,
                   .rows = WideTile::rows,
                   .columns = WideTile::columns,
                   .left = "left",
                   .width = "width"};
};

}  // namespace

std::unique_ptr<ChainWriter> make_wide_writer(const Chain& chain, const ChainLimits& limits) {
  return std::make_unique<WideWriter>(chain, limits);
}

}  // namespace ebb::detail::gpu
