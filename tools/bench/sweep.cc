// ebb-sweep: times each op and layer, forward and backward, and prints one JSON object a line.
#include "sweep.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <regex>

#include "networks.h"
#include "timing.h"

namespace bench {
namespace {

using ebb::DType;
using ebb::Expr;

struct Variant {
  const char* name;
  SweepSizes sizes;
  /// The first operand is stored transposed, or with its channels last if it is images.
  bool is_permuted = false;
};

/// A GPU gets so many times the rows and the batch, except in the small variant.
constexpr std::int64_t gpu_factor = 16;
constexpr SweepSizes large{512, 1024, 4, 64, 48, 512, 4, 64};
constexpr Variant variants[] = {{"small", {16, 32, 2, 8, 12, 16, 2, 16}},
                                {"large", large},
                                {"odd", {601, 650, 3, 36, 53, 301, 3, 40}},
                                {"permuted", large, true}};

/// A value of that shape from a parameter, which holds its axes in another order if `is_permuted`.
class Stored {
 public:
  Stored(const ebb::Scope& scope, ebb::Shape shape, const ebb::Initializer& values,
         bool is_permuted)
      : is_permuted_(is_permuted && shape.rank() > 1) {
    if (is_permuted_ && shape.rank() == 4) {
      shape = {shape[0], shape[2], shape[3], shape[1]};
    } else if (is_permuted_) {
      std::swap(shape[-1], shape[-2]);
    }
    parameter = scope.add("values", shape, values);
  }

  Expr operator()(ebb::Graph& graph) const {
    Expr x = graph.parameter(parameter);
    if (!is_permuted_) return x;
    return x.shape().rank() == 4 ? permute(x, {0, 3, 1, 2}) : transpose(x);
  }

  ebb::Parameter parameter;

 private:
  bool is_permuted_;
};

using Source = std::function<Expr(ebb::Graph&)>;

/// Operands take longer to draw than to use, so the rows share them.
class Sources {
 public:
  explicit Sources(const ebb::Context& context) : model(context), context_(context) {}

  const Source& get(const SweepOperand& operand, std::size_t place, bool is_permuted) {
    const auto& [shape, kind, limit] = operand;
    const std::string name =
        fmt::format("{}_{}_{}_{}", fmt::join(shape, "x"), int(kind), limit, place);
    Source& source = sources_[name];
    if (source) return source;
    if (kind >= SweepOperand::Kind::index) {
      ebb::Tensor indices = random_symbols(context_, shape, limit, 1);
      if (kind == SweepOperand::Kind::long_index)
        indices = {context_.device(), shape, indices.to_vector<std::int64_t>()};
      return source = [indices](ebb::Graph& graph) { return graph.input(indices); };
    }
    const auto values =
        kind == SweepOperand::Kind::normal ? ebb::init::normal() : ebb::init::uniform(0.1, 0.9);
    return source = Stored(model.scope(name), shape, values, is_permuted);
  }

  ebb::Model model;

 private:
  ebb::Context context_;
  std::map<std::string, Source> sources_;
};

/// Gives the JSON fields of the result's shape and of a step's time.
std::string time_row(const ebb::Context& context, Sources& shared, const SweepRow& row, DType dtype,
                     bool is_permuted, double duration, bool profiles) {
  const ebb::Model model(context);
  std::vector<Source> sources;
  for (const SweepOperand& operand : row.operands)
    sources.push_back(shared.get(operand, sources.size(), is_permuted && sources.empty()));
  const SweepOp op = row.layer ? row.layer(model.scope("layer")) : row.op;
  ebb::Graph graph(context, {dtype});
  std::vector<Expr> operands(sources.size());
  const auto record = [&] {
    for (std::size_t i = 0; i < sources.size(); ++i) operands[i] = sources[i](graph);
    return op(operands);
  };
  const ebb::Shape shape = record().shape();
  graph.clear();
  const Stored weights(model.scope("weights"), shape, ebb::init::constant(0.5),
                       is_permuted && shape.rank() == row.operands[0].shape.rank());
  weights.parameter.set_trainable(false);
  ebb::SGD of_layer(model), of_operands(shared.model);
  const StepTimer timer(context.device(), [&] {
    of_layer.zero_grad();
    of_operands.zero_grad();
    graph.backward(sum(cast(record(), dtype) * weights(graph)));
    graph.clear();
  });
  const double ms = timer.five_runs(duration)[2];
  if (profiles) {
    const ebb::Profiler profiler(context);
    timer.time(10);
    std::cout << profiler.table(20);
  }
  return fmt::format(R"("shape": [{}], "ms": {:.5f})", fmt::join(shape, ", "), ms);
}

std::string describe(const SweepRow& row, const Variant& variant, const std::string& type) {
  std::vector<std::string> operands;
  operands.reserve(row.operands.size());
  for (const auto& [shape, kind, limit] : row.operands) {
    operands.push_back(fmt::format("[[{}], {}, {}]", fmt::join(shape, ", "), int(kind), limit));
  }
  return fmt::format(
      R"("torch": "{}", "layer": "{}", "variant": "{}", "dtype": "{}", "operands": [{}])",
      row.torch, row.torch_layer, variant.name, type, fmt::join(operands, ", "));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  ebb::ContextOptions options = ebb::take_options(argc, argv, {.device = "cpu"});
  std::string pattern;
  std::pair share(0, 1);
  double duration = 4;
  bool profiles = false;
  CLI::App app("Times each op and layer, forward and backward, in milliseconds.");
  app.add_option("pattern", pattern, "A regular expression for 'type variant layer expression'");
  app.add_option("--share", share, "I N: of each N cases, runs only number I");
  app.add_option("--duration", duration, "Milliseconds for each of five runs");
  app.add_flag("--profile", profiles, "Prints a table of kernels for each case");
  app.add_option("--device", options.device, "cpu, auto, gpu or gpu:N")->capture_default_str();
  app.add_option("--threads", options.threads, "CPU threads; by default one for each core");
  CLI11_PARSE(app, argc, argv);

  const ebb::Context context(options);
  const std::regex chosen(pattern);
  int count = 0;
  for (const ebb::DType dtype : {ebb::DType::f32, ebb::DType::bf16}) {
    const std::string type = dtype == ebb::DType::f32 ? "f32" : "bf16";
    for (bench::Variant variant : bench::variants) {
      if (context.device().is_gpu() && variant.sizes.rows > 100) {
        variant.sizes.rows *= bench::gpu_factor;
        variant.sizes.batch *= bench::gpu_factor;
      }
      bench::Sources sources(context);
      for (const bench::SweepRow& row : bench::sweep_rows(variant.sizes)) {
        const auto title =
            fmt::format("{} {} {} {}", type, variant.name, row.torch_layer, row.torch);
        if (!std::regex_search(title, chosen) || count++ % share.second != share.first) continue;
        std::cout << fmt::format("{{{}, {}}}", describe(row, variant, type),
                                 bench::time_row(context, sources, row, dtype, variant.is_permuted,
                                                 duration, profiles))
                  << std::endl;
      }
    }
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
