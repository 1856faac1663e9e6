// Convolutions: the choice between cuDNN's engines and Ebb's own kernels.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "devices/cuda/cudnn/engines.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {

class Convolutions {
 public:
  Convolutions(Stream& stream, CudnnEngines& engines, const BackendOptions& options)
      : stream_(stream),
        tf32_(options.tf32),
        deterministic_(options.deterministic),
        engines_(engines),
        tuner_(stream,
               deterministic_ ? "" : fmt::format("cuDNN {}, TF32 {}", cudnnGetVersion(), tf32_)) {}

  std::unique_ptr<Kernel> prepare(const Convolution& convolution, const Scratch& scratch) {
    check_limits(convolution);
    if (is_depthwise(convolution)) return make_depthwise(stream_, convolution);
    return tuner_.choose(key_of(convolution), scratch,
                         [&](std::size_t needed) { return propose(convolution, needed); });
  }

  /// Whether it runs in 16 bits, which the direct kernel does not.
  bool has_engine(const Convolution& convolution) {
    if (is_depthwise(convolution)) return true;
    const Stream::Lock lock(stream_);
    const Tuner::Key key = key_of(convolution);
    if (const bool* known = has_engine_.find(key)) return *known;
    check_limits(convolution);
    const bool found = multiply_adds(convolution) > 0 && !engines_for(convolution, 1).empty();
    has_engine_.insert(key, found);
    has_engine_.evict();
    return found;
  }

 private:
  /// Below this many multiply-adds, any engine takes about as long as its launch.
  static constexpr double least_tuned_work = 1 << 22;

  static Tuner::Key key_of(const Convolution& c) {
    Tuner::Key key{static_cast<int>(c.kind),
                   static_cast<int>(c.dtype),
                   c.batch,
                   c.channels,
                   c.filters,
                   c.groups};
    for (const WindowAxis& axis : c.axes) {
      key.insert(key.end(),
                 {axis.input, axis.size, axis.stride, axis.dilation, axis.before, axis.after});
    }
    return key;
  }

  std::vector<Candidate> engines_for(const Convolution& convolution, std::size_t count) {
    const double work = multiply_adds(convolution);
    const std::vector<std::int64_t> counts = operand_counts(convolution);
    const std::size_t bytes =
        size_of(convolution.dtype) * std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
    return engines_.find(
        describe(convolution),
        {.count = count,
         .dtype = convolution.dtype,
         .tf32 = tf32_ && convolution.dtype == DType::f32 && work >= tf32_threshold,
         .nondeterministic = !deterministic_ && work >= least_tuned_work,
         .workspace_limit = std::max<std::size_t>(2 * bytes, 64 << 20),
         // It spreads a bad pixel as Winograd's method does, but has no note that says so.
         .barred = convolution.kind == Convolution::Kind::filter_gradient ? 17 : -1});
  }

  Contest propose(const Convolution& convolution, std::size_t needed) {
    const bool tuned = !deterministic_ && multiply_adds(convolution) >= least_tuned_work;
    Contest contest{engines_for(convolution, tuned ? std::min<std::size_t>(needed, 12) : 1),
                    convolution.dtype, operand_counts(convolution)};
    if (!is_low_precision(convolution.dtype) && (tuned || contest.candidates.empty())) {
      contest.candidates.push_back(
          {[this, convolution] { return make_kernel(stream_, convolution); }});
    }
    return contest;
  }

  Stream& stream_;
  bool tf32_, deterministic_;
  CudnnEngines& engines_;
  Tuner tuner_;
  RecentCache<Tuner::Key, bool> has_engine_{1024};
};

}  // namespace ebb::detail::gpu
