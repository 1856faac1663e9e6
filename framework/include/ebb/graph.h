// The graph: records expressions, and evaluates and differentiates them on demand.
#pragma once

#include <ebb/context.h>
#include <ebb/expr.h>
#include <ebb/model.h>
#include <ebb/owned.h>

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace ebb {
namespace detail {
class GraphState;
}
class Publisher;

/// The planner's optimisations. None changes a result beyond rounding.
struct Passes {
  bool fusion = true;      ///< Elementwise chains become one kernel; results skip needless copies.
  bool placement = true;   ///< Memory is reused once its value is dead.
  bool plan_reuse = true;  ///< A step whose structure repeats is not planned again.
  bool replay = true;      ///< On a GPU, a reused plan runs as one CUDA graph.
  bool batching = true;    ///< Like nodes run as one, and each weight's gradient is one product.

  // The parts of `fusion`, which run only with it. The last two need `placement` too, and run only
  // in a backward pass.
  bool common_subexpressions = true;  ///< A large reduction that several ops ask for runs once.
  bool copy_elision = true;           ///< A result is written straight to where it would be copied.
  bool program_splitting = true;      ///< Elementwise ops are cut into the slices that are read.
  bool program_fusion = true;         ///< Elementwise chains become one kernel.
  bool producer_duplication = true;   ///< A large, cheap value is computed by each of its readers.
  bool rematerialization = true;  ///< A few such values are dropped while memory is at its peak.

  bool reduction_fusion = true;  ///< With `program_fusion`, sums and extremes join those kernels.
  bool sibling_fusion = true;    ///< Large kernels that read the same value become one.
  bool epilogues =
      true;  ///< A product adds a residual and applies a relu, where a device offers that.
  bool chains = true;          ///< Products and the steps around them share a kernel.
  bool loops = true;           ///< A recurrence that `batching` finds runs as one loop.
  bool narrow_kernels = true;  ///< Products and the like run in 16 bits where a device offers that.

  /// Checks the planner's own work after each pass, and throws if it is wrong. A debug build of Ebb
  /// does so anyway, as does any with EBB_VERIFY=1 in the environment.
  bool verify = false;

  /// The reference executor: one node at a time, each into memory of its own.
  static constexpr Passes none() { return {false, false, false, false, false}; }
};

struct GraphOptions {
  /// A floating type to which all floating inputs and parameters are converted as they enter.
  /// Gradients still reach each parameter in its own type. With 16 bits, an input that is given a
  /// type of its own keeps it.
  std::optional<DType> precision = {};
  Passes passes = {};
};

struct InputOptions {
  /// By default float and double become the graph's precision, or f32; integers keep their type.
  std::optional<DType> dtype = {};
  /// By default the context's first device.
  std::optional<Device> device = {};
};

struct BackwardOptions {
  /// Only these parameters get gradients, and only the paths to them are visited.
  std::optional<Scope> only = {};
};

/// `nodes` is the number now in the graph. The others count from its creation.
struct GraphStatistics {
  std::uint64_t nodes = 0;
  std::uint64_t nodes_evaluated = 0;
  std::uint64_t nodes_differentiated = 0;
  std::uint64_t kernels_run = 0;
  std::uint64_t plans_built = 0;
  std::uint64_t plans_reused = 0;
  std::uint64_t replays = 0;
  std::uint64_t cells_traced = 0;
};

/// How the latest read or backward pass ran.
struct PlanReport {
  /// Nodes of one op and line that cost more than one batch in place would.
  struct Unbatched {
    std::string op;
    Location where;
    std::uint64_t nodes = 0, batches = 0;
    std::string reason;
    std::uint64_t kernels = 0;       ///< gradients included
    std::uint64_t bytes = 0;         ///< that those read and write
    std::uint64_t copied_bytes = 0;  ///< of which so many only to bring values together
    double seconds = 0;              ///< an estimate, from the kernels and the bytes
  };

  std::uint64_t nodes = 0;           ///< ops, without inputs and values that were there already
  std::uint64_t batches = 0;         ///< that they ran as; a recurrence counts one for each level
  std::uint64_t kernels = 0;         ///< gradients included; the loop of a recurrence is one
  bool reused = false;               ///< the plan came from the cache
  std::vector<Unbatched> unbatched;  ///< those that take longest first
};

std::ostream& operator<<(std::ostream& out, const PlanReport& report);

/// A point in a graph's recording to come back to.
class Mark {
 private:
  friend class Graph;
  Expr owner_;  // Only its anchor counts: it tells graphs apart.
  std::uint64_t serial_ = 0;
};

/// A graph and its expressions belong to one thread at a time. Reuse one graph for all steps: it
/// keeps its memory and its plans across clear().
class Graph {
 public:
  explicit Graph(const Context& context, const GraphOptions& options = {});

  /// Copies `values`, in row-major order.
  Expr input(const Shape& shape, Values values, const InputOptions& options = {},
             Location where = Location::here());
  /// A scalar.
  template <detail::Element T>
  Expr input(T value, const InputOptions& options = {}, Location where = Location::here()) {
    return input(Shape{}, std::span(&value, 1), options, where);
  }
  /// Copies a tensor, on its own device.
  Expr input(const Tensor& tensor, Location where = Location::here());
  /// An input on the CPU that is the caller's range, with its type. The range must stay as it is
  /// until the ops that read it have been computed. They keep to the values that they saw.
  template <class Range>
  requires std::ranges::borrowed_range<Range> && std::is_constructible_v<Values, Range> Expr
  wrap(const Shape& shape, Range&& range, Location where = Location::here()) {
    return wrap_values(shape, range, where);
  }
  /// The same for memory on any of the context's devices.
  Expr wrap(const Device& device, const Shape& shape, DType dtype, const void* data,
            Location where = Location::here());
  /// Takes no memory. Its type is as for an input of floats.
  Expr zeros(const Shape& shape, const InputOptions& options = {},
             Location where = Location::here());
  /// The parameter as it is now. Once it is updated, what depends on this expression can no longer
  /// be evaluated or differentiated, except for the values that keep() describes.
  Expr parameter(const Parameter& parameter, Location where = Location::here());

  /// Adds the gradient of `loss`, which has one element, to each trainable parameter that it
  /// depends on. It can be called again, on the same loss or as the graph grows.
  void backward(Operand loss, const BackwardOptions& options = {});
  /// Makes a value stay readable after parameters are updated, as losses passed to backward() and
  /// values already read do.
  void keep(Operand value);

  /// Calls `work(i)` for each i from 0 up to `count`, taking turns on this thread. A call waits
  /// when it reads a value, until all others wait or have ended; then their values are computed as
  /// one batch. If a call throws, the others are unwound, and then this throws the same.
  template <std::invocable<std::int64_t> Work>
  void for_each_sample(Integer count, Work work, Location where = Location::here()) {
    run_samples(
        count, [](void* own, std::int64_t i) { (*static_cast<Work*>(own))(i); }, &work, where);
  }

  Mark mark();
  /// Forgets what was recorded after the mark, later marks included. Older values stay computed.
  void revert(const Mark& mark, Location where = Location::here());
  /// Forgets all expressions and marks. The pools revert; nothing is freed. Like revert(), it first
  /// makes the updates of running statistics that still wait.
  void clear();

  /// Clears the graph, which from now on reads the publisher's copies in place of its model's
  /// parameters. Each step, up to the next clear(), sees the one copy that was the latest when it
  /// first used a parameter. The copies get no gradients. A graph follows one publisher for each
  /// model.
  void follow(const Publisher& publisher);

  /// Whether dropout acts on what is recorded from now on. True at first.
  void set_training(bool training);
  bool training() const;

  /// While on, each read and backward pass first runs its ops one by one, which is slow. The first
  /// to make a NaN, or an infinity that was not given to it, is an error that names its line.
  void set_anomaly_mode(bool on);

  GraphStatistics statistics() const;
  PlanReport report() const;

 private:
  friend struct detail::PrivateAccess;
  detail::GraphState& state() const { return state_.of("Graph"); }

  void run_samples(std::int64_t count, void (*call)(void*, std::int64_t), void* work,
                   Location where);
  Expr wrap_values(const Shape& shape, const Values& values, Location where);

  detail::Owned<detail::GraphState> state_;
};

}  // namespace ebb
