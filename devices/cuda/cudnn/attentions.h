// Fused attention on cuDNN.
#pragma once

#include <bit>
#include <limits>

#include "devices/base/fail.h"
#include "devices/cuda/cudnn/attention_support.h"
#include "devices/cuda/cudnn/engines.h"

namespace ebb::detail::gpu {

class Attentions {
 public:
  Attentions(Stream& stream, CudnnEngines& engines)
      : stream_(stream), engines_(engines), tuner_(stream) {}

  /// Whether cuDNN has sound kernels for both kinds, whatever the strides. It compiles nothing, and
  /// allocates only for sizes that are new.
  bool has_engines(const Attention& attention) {
    if (!can_fuse(attention, cudnnGetVersion(), stream_.architecture())) return false;
    const Stream::Lock lock(stream_);
    const Settings settings = settings_of(attention);
    if (const bool* known = has_engines_.find(settings)) return *known;
    Attention a = attention;
    const auto dense = [&](std::int64_t heads, std::int64_t positions) {
      return std::array{positions * heads * a.width, a.width, heads * a.width};
    };
    a.strides = {dense(a.heads, a.queries), dense(a.key_heads, a.keys), dense(a.key_heads, a.keys)};
    bool found = true;
    for (const auto kind : {Attention::Kind::forward, Attention::Kind::gradient}) {
      a.kind = kind;
      found = found && engines_.has_any(describe(a));
    }
    has_engines_.insert(settings, found);
    has_engines_.evict();
    return found;
  }

  std::unique_ptr<Kernel> prepare(const Attention& a) {
    const Settings settings = settings_of(a);
    Tuner::Key key(settings.begin(), settings.end());
    key.push_back(static_cast<int>(a.kind));
    for (const auto& strides : a.strides) key.insert(key.end(), strides.begin(), strides.end());
    // Each engine takes about a second to compile, so cuDNN's first choice is taken untimed.
    return tuner_.choose(key, {}, [&](std::size_t /*needed*/) {
      Contest contest;
      contest.candidates = engines_.find(
          describe(a), {.workspace_limit = std::numeric_limits<std::size_t>::max(), .any = true});
      if (contest.candidates.empty()) {
        fail(
            "cuDNN cannot compile its attention kernel for {} queries and {} keys of width {}; "
            "pass "
            "{{.fused = false}}",
            a.queries, a.keys, a.width);
      }
      return contest;
    });
  }

 private:
  /// All but the kind and the strides.
  using Settings = std::array<std::int64_t, 13>;
  static Settings settings_of(const Attention& a) {
    return {static_cast<int>(a.dtype),
            a.causal,
            a.batch,
            a.heads,
            a.key_heads,
            a.queries,
            a.keys,
            a.width,
            a.mask[0],
            a.mask[1],
            a.mask[2],
            std::bit_cast<std::int64_t>(a.scale),
            std::bit_cast<std::int64_t>(a.dropout)};
  }

  Stream& stream_;
  CudnnEngines& engines_;
  Tuner tuner_;
  RecentCache<Settings, bool> has_engines_{1024};
};

}  // namespace ebb::detail::gpu
