// Measuring where a context's time goes, kernel by kernel.
#pragma once

#include <ebb/context.h>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace ebb {
namespace detail {
class Timeline;
}

/// All runs of one kernel. Time, bytes and flops are sums over the calls.
struct ProfileRow {
  std::string device;     ///< or "host", for planning and transfers
  std::string kernel;     ///< "product", "loop", "program of 3" (scalar operations) and so on
  std::string op;         ///< that it computes; of fused ops, the last
  std::string where;      ///< of that op: "tagger.cc:41"
  bool backward = false;  ///< it computes the op's gradient
  std::string parameter;  ///< the first that it reads, or whose gradient it writes ("w.grad")
  std::string shapes;     ///< of the slowest call
  std::uint64_t calls = 0;
  double seconds = 0;
  double bytes = 0;  ///< of its operands, each counted once
  double flops = 0;  ///< 0 for a kernel that only moves data, or whose count is not known
};

/// Times the kernels and optimizer updates on a context's devices from its creation until stop(),
/// and marks each as an NVTX range. Meanwhile GPUs launch kernels one by one, without replay.
/// Create and stop it while no other thread uses the context.
class Profiler {
 public:
  /// A context that has a running profiler already is an error.
  explicit Profiler(const Context& context);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// What was measured stays.
  void stop();

  // These wait for the devices, and may be called while it runs.
  /// The longest first.
  std::vector<ProfileRow> rows() const;
  /// The `max_rows` longest rows, and the sum of the rest.
  std::string table(std::size_t max_rows = 30) const;
  /// The first million calls as a Chrome trace, for Perfetto or chrome://tracing.
  void write_trace(const std::string& path) const;

 private:
  std::vector<Device> devices_;
  std::unique_ptr<detail::Timeline> timeline_;
};

std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace ebb
