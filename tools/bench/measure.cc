// Checking and timing one workload.
#include "measure.h"

#include <ebb/graphviz.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <optional>
#include <valarray>

#include "heap_count.h"
#include "timing.h"

namespace bench {
namespace {

/// The loss and then each gradient.
using Results = std::vector<std::vector<double>>;

/// A workload on a context of its own, so that its memory and first step owe nothing to another's.
class Session {
 public:
  Session(const Workload& workload, const ebb::ContextOptions& options, ebb::Passes passes = {})
      : workload_(workload),
        context_(options),
        model_(context_),
        loss_(workload.build(context_, model_)),
        optimizer_(model_),
        graph_(context_, {workload.precision_on(context_.device()), passes}),
        timer_(context_.device(), [this] {
          record();
          if (workload_.optimizes) optimizer_.step();
          graph_.clear();
        }) {}

  void use(ebb::DType precision, ebb::Passes passes) {
    graph_ = ebb::Graph(context_, {precision, passes});
  }

  bool on_gpu() const { return context_.device().is_gpu(); }

  const StepTimer& timer() const { return timer_; }
  double time(int count) const { return timer_.time(count); }

  /// In a step, on average, as JSON.
  std::string allocations() {
    constexpr int steps = 5;
    const std::optional<std::size_t> count = count_allocations([&] { time(steps); });
    return count ? fmt::format("{:.1f}", static_cast<double>(*count) / steps) : "null";
  }

  /// Of one step, without an update.
  Results results() {
    optimizer_.zero_grad();
    Results all{{record().item()}};
    for (const ebb::Parameter& parameter : model_.parameters()) {
      all.push_back(parameter.gradient().to_vector<double>());
    }
    graph_.clear();
    return all;
  }

  /// The kernels of `count` steps, and the pools' peaks.
  std::string profile(int count) {
    const ebb::Profiler profiler(context_);
    time(count);
    using enum ebb::Pool;
    const auto peak = [&](ebb::Pool pool) {
      const ebb::PoolUsage usage = context_.device().usage(pool);
      return fmt::format("{} of {}", usage.peak >> 20, usage.reserved >> 20);
    };
    return fmt::format(
        "{}\nPeak MB, of those reserved: values {}, gradients {}, parameters {}, scratch {}\n",
        profiler.table(60), peak(values), peak(gradients), peak(parameters), peak(scratch));
  }

  std::string plan() {
    const ebb::Expr loss = loss_(graph_);
    return workload_.generated_tokens == 0 ? backward_plan_to_text(loss) : plan_to_text(loss);
  }

  double peak_megabytes() const {
    std::size_t bytes = 0;
    using enum ebb::Pool;
    for (const ebb::Pool pool : {values, gradients, parameters, scratch}) {
      bytes += context_.device().usage(pool).peak;
    }
    return static_cast<double>(bytes) / (1 << 20);
  }

 private:
  ebb::Expr record() {
    ebb::Expr loss = loss_(graph_);
    if (workload_.generated_tokens == 0) graph_.backward(loss);
    return loss;
  }

  const Workload& workload_;
  ebb::Context context_;
  ebb::Model model_;
  Loss loss_;
  ebb::Adam optimizer_;
  ebb::Graph graph_;
  StepTimer timer_;
};

/// A squared length for each result.
using Squares = std::valarray<double>;

Squares distances(const Results& got, const Results& expected) {
  Squares squares(got.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    for (std::size_t j = 0; j < got[i].size(); ++j)
      squares[i] += std::pow(got[i][j] - expected[i][j], 2);
  }
  return squares;
}

Squares sizes_of(const Results& results) {
  Squares squares(results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    squares[i] = std::inner_product(results[i].begin(), results[i].end(), results[i].begin(), 0.0);
  return squares;
}

/// The first result whose error is beyond both the tolerance and its `allowance`.
std::optional<std::string> find_fault(const Squares& errors, const Squares& sizes, double tolerance,
                                      const Squares& allowance) {
  for (std::size_t i = 0; i < errors.size(); ++i) {
    if (errors[i] <= tolerance * tolerance * sizes[i] || errors[i] <= allowance[i]) continue;
    return fmt::format("{} is {:.2g} away from the reference executor's",
                       i == 0 ? "the loss" : "a gradient", std::sqrt(errors[i] / sizes[i]));
  }
  return {};
}

void refuse(const Workload& workload, const std::optional<std::string>& fault) {
  if (fault) throw ebb::Error(fmt::format("{} ({}): {}", workload.name, workload.mode, *fault));
}

/// A deep network magnifies roundings, and fused sums add in another order. So the truth comes from
/// a wider type, and a result may be three times as far from it as the reference executor is in the
/// workload's own type.
///
/// One draw of the model can understate that distance a hundredfold. Most of it comes from the few
/// relus that a rounding tips the other way, and in a late layer there may be none. So while the
/// check fails, both sides' errors are pooled over more draws. In f64 nothing tips, and there the
/// passes must agree with the reference almost exactly.
void check_small(Workload workload, ebb::ContextOptions options) {
  using enum ebb::DType;
  constexpr int most_draws = 8;
  workload.build = workload.build_small;
  options.tf32 = false;
  Squares errors, yardstick, sizes;
  std::optional<std::string> fault;
  for (int draw = 0; draw == 0 || (fault && draw < most_draws); ++draw, ++options.seed) {
    Session session(workload, options, ebb::Passes::none());
    const Results rounded = session.results();
    const ebb::DType own =
        (session.on_gpu() ? workload.gpu_precision : workload.cpu_precision).value_or(f32);
    session.use(own == f32 ? f64 : f32, ebb::Passes::none());
    const Results expected = session.results();
    if (draw == 0) errors = yardstick = sizes = Squares(expected.size());
    sizes += sizes_of(expected);
    yardstick += distances(rounded, expected);
    if (draw == 0 && own == f32) {
      session.use(f64, {});
      refuse(workload, find_fault(distances(session.results(), expected), sizes, 1e-9,
                                  1e-5 * 1e-5 * yardstick));
    }
    // Later runs reuse the plan and, on a GPU, replay it. The worst counts, and NaN stays.
    session.use(own, {});
    const Squares before = errors;
    for (int run = 0; run < 3; ++run) {
      const Squares pooled = before + distances(session.results(), expected);
      for (std::size_t i = 0; i < pooled.size(); ++i) {
        if (pooled[i] > errors[i] || std::isnan(pooled[i])) errors[i] = pooled[i];
      }
    }
    fault = find_fault(errors, sizes, own == f32 ? 1e-3 : 0x1p-7, 3.0 * 3.0 * yardstick);
  }
  refuse(workload, fault);
}

/// Without TF32: two contexts may tune their way to kernels that round differently, and a relu or
/// a maximum that tips the other way would hide what the check is for.
void check_whole(const Workload& workload, ebb::ContextOptions options) {
  options.tf32 = false;
  constexpr std::size_t runs = 4;
  std::vector<Results> references(workload.varies ? runs : 1);
  {
    Session reference(workload, options, ebb::Passes::none());
    for (Results& results : references) results = reference.results();
  }
  // Later runs reuse the plan and, on a GPU, replay it.
  const auto compare_runs = [&](Session& session) {
    for (std::size_t run = 0; run < runs; ++run) {
      const Results& expected = references[run % references.size()];
      refuse(workload, find_fault(distances(session.results(), expected), sizes_of(expected), 1e-3,
                                  Squares(expected.size())));
    }
  };
  Session session(workload, options);
  compare_runs(session);
  if (!session.on_gpu()) return;
  // Those runs may have ended before any kernel was compiled. The next find them on disk.
  session.timer().warm_up();
  Session compiled(workload, options);
  compare_runs(compiled);
}

void report_times(const Workload& workload, Session& session, double first) {
  const auto report = [&](const std::string& mode) {
    std::array<double, 5> times = session.timer().five_runs();
    for (double& time : times) time /= std::max(1, workload.generated_tokens);
    fmt::print(R"({{"workload": "{}", "mode": "{}", "ms": {:.4f}, "min": {:.4f}, "max": {:.4f}, )"
               R"("first_ms": {:.2f}, "peak_mb": {:.2f}, "allocations": {}}})"
               "\n",
               workload.name, mode, times[2], times[0], times[4], first, session.peak_megabytes(),
               session.allocations());
    std::fflush(stdout);
  };
  report(workload.mode);
  if (workload.retime_after == 0) return;
  session.time(workload.retime_after);
  report(fmt::format("{}-after-{}", workload.mode, workload.retime_after));
}

}  // namespace

void check(const Workload& workload, const ebb::ContextOptions& options) {
  if (workload.build_small) return check_small(workload, options);
  check_whole(workload, options);
}

void profile(const Workload& workload, const ebb::ContextOptions& options) {
  constexpr int steps = 10;
  Session session(workload, options);
  session.timer().warm_up();
  const double each = session.time(steps);
  fmt::print("{} ({}): {} steps, of {:.3f} ms each when not profiled\n{}", workload.name,
             workload.mode, steps, each, session.profile(steps));
}

void print_plan(const Workload& workload, const ebb::ContextOptions& options) {
  fmt::print("{}", Session(workload, options).plan());
}

void measure(const Workload& workload, const ebb::ContextOptions& options) {
  // The first step comes before the check, which would have loaded the vendor's libraries for it.
  Session session(workload, options);
  const double first = session.time(1);
  check(workload, options);
  report_times(workload, session, first);
}

void measure_unchecked(const Workload& workload, const ebb::ContextOptions& options) {
  Session session(workload, options);
  report_times(workload, session, session.time(1));
}

void measure_first_step(const Workload& workload, const ebb::ContextOptions& options) {
  fmt::print(R"({{"workload": "{}", "mode": "{}", "first_ms": {:.2f}}})"
             "\n",
             workload.name, workload.mode, Session(workload, options).time(1));
}

}  // namespace bench
