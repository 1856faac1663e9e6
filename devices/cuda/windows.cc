// Convolution and pooling: the choice between cuDNN's engines and Ebb's own kernels.
#include "devices/cuda/windows.h"

#include <algorithm>
#include <numeric>

#include "devices/cuda/geometry.h"
#include "devices/cuda/kernels.h"
#include "devices/fail.h"

namespace ebb::detail::gpu {
namespace {

/// Below this many multiply-adds, any engine takes about as long as its launch.
constexpr double tuning_threshold = 1 << 22;

Tuner::Key key_of(const Convolution& c) {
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

/// Ebb's kernels index within an image in 32 bits.
void require_small_images(const std::array<WindowAxis, 2>& axes, std::int64_t depth) {
  double elements = depth;
  for (const WindowAxis& axis : axes) elements *= axis.before + axis.input + axis.after;
  if (elements >= 0x1p31 || std::max(axes[0].stride, axes[1].stride) >= std::int64_t{1} << 31) {
    fail("on a GPU, one padded image must have fewer than 2^31 elements, not {}; cut it into tiles",
         elements);
  }
}

}  // namespace

std::unique_ptr<Kernel> Windows::prepare(const Convolution& convolution, const Scratch& scratch) {
  require_small_images(convolution.axes, std::max(convolution.channels, convolution.filters));
  return tuner_.choose(key_of(convolution), scratch, [&] { return propose(convolution); });
}

std::unique_ptr<Kernel> Windows::prepare(const Pooling& pooling, const Scratch& /*scratch*/) {
  require_small_images(pooling.axes, pooling.channels);
  return make_kernel(stream_, pooling);
}

Contest Windows::propose(const Convolution& convolution) {
  const double work = multiply_adds(convolution);
  const bool tuned = work >= tuning_threshold;
  Contest contest{{}, convolution.dtype, operand_counts(convolution)};
  const std::size_t bytes =
      size_of(convolution.dtype) *
      std::accumulate(contest.operand_counts.begin(), contest.operand_counts.end(), std::size_t{0});
  contest.candidates =
      engines_.find(describe(convolution),
                    {.count = tuned ? 12U : 1U,
                     .dtype = convolution.dtype,
                     .tf32 = tf32_ && convolution.dtype == DType::f32 && work >= tf32_threshold,
                     .nondeterministic = tuned,
                     .compiled = false,
                     .workspace_limit = std::max<std::size_t>(2 * bytes, 64 << 20)});
  if (tuned || contest.candidates.empty()) {
    contest.candidates.push_back(
        {[this, convolution] { return make_kernel(stream_, convolution); }});
  }
  return contest;
}

}  // namespace ebb::detail::gpu
