// The kernel for a chain of narrow layers. Their weights stay in shared memory. Each warp takes a
// strip of 16 rows through all statements, and the warps meet only for products that sum over rows.
#include <map>

#include "devices/base/rounding.h"
#include "devices/cuda/codegen/chain_writer.h"

namespace ebb::detail::gpu {
namespace {

class NarrowWriter final : public ChainWriter {
 public:
  NarrowWriter(const Chain& chain, const ChainLimits& limits) : ChainWriter(chain, limits) {
    chip_ = "strip";
  }

  bool fits() override {
    const auto is_wide = [](const Statement& statement) {
      const auto* program = std::get_if<Program>(&statement.primitive);
      return program != nullptr && program->extents[1] > Chain::narrow;
    };
    if (std::ranges::any_of(statements_, is_wide) || !has_room() || !route_products()) return false;
    place_strips();
    plan_.shared_bytes = std::max(weight_bytes_ + warps * strip_bytes_ + overreach, scratch_bytes);
    return plan_.shared_bytes <= limits_.shared_bytes && count_kept_sums() <= most_kept_sums;
  }

  ChainPlan write() override {
    // Two blocks hide each other's waits, if they have the memory and the registers.
    const int together =
        2 * (plan_.shared_bytes + 1024) <= limits_.shared_bytes && count_kept_sums() <= 32 ? 2 : 1;
    const std::int64_t tiles = divide_up(rows_, warps * tile_.rows);
    const std::int64_t running = together * std::int64_t{limits_.processors};
    plan_.parts = std::min(tiles, running * divide_up(tiles, running * most_tiles));
    plan_.blocks = static_cast<unsigned>(plan_.parts);

    write_prefetches(tile_, "top + step");
    for (const Statement& statement : statements_) {
      const auto* product = std::get_if<Product>(&statement.primitive);
      if (product == nullptr) {
        write_program(statement, tile_);
      } else if (sums_rows(*product)) {
        write_rows_product(*product, statement.operands);
      } else {
        write_product(*product, statement.operands);
      }
      line("__syncwarp();");
    }
    const std::string each_tile = std::exchange(body_, {});
    line("await_earlier_kernels();");
    for (const Staged& matrix : staged_) {
      line("stage_matrix<{}, {}, {}, {}, {}>({}, {}, {});", matrix.lines, matrix.length,
           matrix.all_lines(), matrix.own_pitch(), plan_.threads, address_of(matrix),
           in_memory(matrix.operand), matrix.pitch);
    }
    line("__syncthreads();");
    line("const unsigned part = blockIdx.x, own = threadIdx.x / 32 * 16, step = gridDim.x * {};",
         warps * tile_.rows);
    line("char* const strip = chain_memory + {} + threadIdx.x / 32 * {};", weight_bytes_,
         strip_bytes_);
    line("{}for (unsigned top = part * {} + own; top - own < rows; top += step) {{\n{}}}", opening_,
         warps * tile_.rows, each_tile);
    line("float* const scratch = reinterpret_cast<float*>(chain_memory);\n{}", closing_);
    return finish("narrow_chain.cuh", together);
  }

 private:
  static constexpr int warps = 8;
  /// A product loads whole blocks of 16 or 32 columns, and ignores those past a row's end.
  static constexpr int overreach = 64;
  static constexpr int scratch_bytes = 32 * warps * 8 * sizeof(float);
  /// Of a thread's 255 registers.
  static constexpr int most_kept_sums = 144;
  /// A block adds up no more, so that its sums in f32 stay accurate.
  static constexpr std::int64_t most_tiles = 128;

  /// A matrix or a bias in shared memory.
  struct Staged {
    Operand operand;
    std::int64_t lines, length, pitch;
    bool is_bias;
    int place = 0;
    std::int64_t all_lines() const { return is_bias ? 1 : round_up(lines, 16); }
    std::int64_t own_pitch() const { return round_up(length, 16) + 8; }
  };

  static int unit_width(const Product& product) {
    return divide_up(product.m, 16) * divide_up(product.n, 16) <= warps ? 16 : 32;
  }

  /// A weight serves its layer's forward and backward products.
  const Staged& stage(Staged wanted) {
    const auto key = [](const Staged& one) {
      return std::tuple(one.operand.value, one.operand.offset, one.lines, one.length, one.pitch,
                        one.is_bias);
    };
    const auto found = std::ranges::find(staged_, key(wanted), key);
    if (found != staged_.end()) return *found;
    wanted.place = weight_bytes_;
    weight_bytes_ += static_cast<int>(2 * wanted.all_lines() * wanted.own_pitch());
    return staged_.emplace_back(wanted);
  }
  Staged stage_weights(const Product& product, const Operand& b) {
    const auto [transposed, pitch, unused] = product.b;
    return stage(
        {b, transposed ? product.n : product.k, transposed ? product.k : product.n, pitch, false});
  }
  Staged stage_bias(const Product& product, const Operand& bias) {
    return stage({bias, 1, product.n, 0, true});
  }
  std::string address_of(const Staged& matrix) const {
    return fmt::format("reinterpret_cast<{}*>(chain_memory + {})",
                       type_name(values_[matrix.operand.value].dtype), matrix.place);
  }

  /// Products work only on the chip. This adds the copies of their rows from memory and to it.
  bool route_products() {
    std::map<std::tuple<std::uint32_t, std::int64_t, std::int64_t, std::int64_t>, std::uint32_t>
        fetched;
    bool is_aligned = true;
    const auto fetch = [&](Operand& operand, std::int64_t columns, std::int64_t pitch) {
      if (!values_[operand.value].is_made) {
        const auto [known, is_new] =
            fetched.emplace(std::tuple(operand.value, operand.offset, columns, pitch),
                            static_cast<std::uint32_t>(values_.size()));
        const Operand given = std::exchange(operand, {{known->second, 0, true}});
        if (is_new) {
          values_.push_back({{values_[given.value].dtype, rows_ * columns, true}});
          statements_.push_back(make_copy(given, operand, columns, pitch));
        }
      }
      is_aligned &= operand.offset % 8 == 0;
    };
    for (Statement& statement : std::exchange(statements_, {})) {
      const auto* product = std::get_if<Product>(&statement.primitive);
      std::vector<Operand>& operands = statement.operands;
      if (product != nullptr) {
        fetch(operands[0], sums_rows(*product) ? product->m : product->k, product->a.pitch);
        if (sums_rows(*product)) fetch(operands[1], product->n, product->b.pitch);
        if (product->has_residual) fetch(operands.end()[-2], product->n, product->c.pitch);
      }
      statements_.push_back(statement);
      if (product == nullptr || sums_rows(*product)) continue;
      stage_weights(*product, operands[1]);
      if (product->biased) stage_bias(*product, operands[2]);
      const Operand& result = operands.back();
      // The results are stored in pairs.
      is_aligned &= result.offset % 2 == 0 &&
                    (product->n % 2 == 0 || result.offset + product->n == product->c.pitch);
      if (values_[result.value].is_kept) {
        statements_.push_back(
            make_copy(result, add_twin_in_memory(result), product->n, product->c.pitch));
      }
    }
    return is_aligned;
  }

  /// Gives a place in each strip to the values that need one, for as long as they do.
  void place_strips() {
    std::map<std::uint32_t, const Statement*> last_use;
    for (const Statement& statement : statements_) {
      const auto* program = std::get_if<Program>(&statement.primitive);
      for (std::size_t i = 0; i < statement.operands.size(); ++i) {
        const std::uint32_t id = statement.operands[i].value;
        const bool is_needed = !program || i < program->inputs.size() || last_use.contains(id);
        if (is_needed && values_[id].is_made && !values_[id].is_late) last_use[id] = &statement;
      }
    }
    std::map<int, std::pair<int, const Statement*>> taken;  // by start: the end, and the last use
    for (const Statement& statement : statements_) {
      for (const Operand& operand : statement.operands) {
        Value& value = values_[operand.value];
        if (value.place >= 0 || !last_use.contains(operand.value)) continue;
        // An odd count of 16 bytes in a row spreads eight rows over all banks.
        const auto element = static_cast<std::int64_t>(size_of(value.dtype));
        const std::int64_t row_bytes = 16 * (divide_up(value.size / rows_ * element, 16) | 1);
        const auto bytes = static_cast<int>(std::min<std::int64_t>(16 * row_bytes, 1 << 20));
        value.pitch = row_bytes / element;
        value.place = 0;
        for (auto other = taken.begin(); other != taken.end() && other->first < value.place + bytes;
             ++other)
          value.place = other->second.first;
        taken[value.place] = {value.place + bytes, last_use[operand.value]};
        strip_bytes_ = std::max(strip_bytes_, value.place + bytes);
      }
      std::erase_if(taken, [&](const auto& one) { return one.second.second <= &statement; });
    }
  }

  /// The registers in which a thread keeps sums from tile to tile.
  std::int64_t count_kept_sums() const {
    std::int64_t count = 0;
    for (const Statement& statement : statements_) {
      const auto* product = std::get_if<Product>(&statement.primitive);
      if (product == nullptr) {
        count += count_sums(std::get<Program>(statement.primitive), tile_);
      } else if (sums_rows(*product)) {
        const int across = unit_width(*product);
        const std::int64_t units = divide_up(product->m, 16) * divide_up(product->n, across);
        count += divide_up(units, warps) * across / 2;
      }
    }
    return count;
  }

  std::string strip_of(const Operand& operand) const {
    return fmt::format("{}, {}", on_chip(operand), values_[operand.value].pitch);
  }

  void write_product(const Product& product, const std::vector<Operand>& operands) {
    const Staged weights = stage_weights(product, operands[1]);
    line("{{ float sums[{}][4];", divide_up(product.n, 8));
    line("start_sums(sums, {});", product.biased || product.has_residual);
    if (product.biased)
      line("add_strip<{}>(sums, {}, 0);", product.n, address_of(stage_bias(product, operands[2])));
    if (product.has_residual)
      line("add_strip<{}>(sums, {});", product.n, strip_of(operands.end()[-2]));
    line("multiply_strip<{}, {}, {}>(sums, {}, {}, {});", product.n, product.k,
         product.b.transposed, strip_of(operands[0]), address_of(weights), weights.own_pitch());
    line("store_strip<{}, {}>(sums, {}); }}", product.n, product.rectified,
         strip_of(operands.back()));
  }

  void write_rows_product(const Product& product, const std::vector<Operand>& operands) {
    const std::string name = fmt::format("sum{}", operands[2].word);
    opening_ += fmt::format("  RowsProduct<{}, {}, {}, {}> {};\n", product.m, product.n,
                            unit_width(product), warps, name);
    closing_ += fmt::format("  {}.store({});\n", name,
                            add_sum(operands[2], product.m * product.n, product.accumulate));
    line("if (top + 16 > rows) {{");
    line("clear_rows({}, {}, int(rows - top));", strip_of(operands[0]), product.m);
    line("clear_rows({}, {}, int(rows - top)); }}", strip_of(operands[1]), product.n);
    line("__syncthreads();");
    line("{{ char* const strip = chain_memory + {};", weight_bytes_);
    line("{}.add({}, {}, {}); }}", name, strip_of(operands[0]), strip_of(operands[1]),
         strip_bytes_ / 2);
    line("__syncthreads();");
  }

  const Tile tile_{.threads = 32, .rows = 16};
  std::vector<Staged> staged_;
  int weight_bytes_ = 0, strip_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ChainWriter> make_narrow_writer(const Chain& chain, const ChainLimits& limits) {
  return std::make_unique<NarrowWriter>(chain, limits);
}

}  // namespace ebb::detail::gpu
