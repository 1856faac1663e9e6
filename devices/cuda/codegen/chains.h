// Chains as one generated kernel each. Their statements run in turn until it is compiled.
#pragma once

#include "devices/cuda/codegen/chain_source.h"
#include "devices/cuda/codegen/generated_kernels.h"

namespace ebb::detail::gpu {

class Chains {
 public:
  Chains(Stream& stream, CompileQueue& queue, bool deterministic)
      : stream_(stream), queue_(queue), deterministic_(deterministic) {}

  /// As Backend::chain_length and Backend::prepare_chain.
  std::size_t length_of(const Chain& chain) const;
  std::unique_ptr<Kernel> prepare(const Chain& chain, const PrepareAlone& prepare_alone);

 private:
  class ChainKernel;
  ChainLimits limits() const;

  Stream& stream_;
  CompileQueue& queue_;
  bool deterministic_;
  /// By source and rows: whether one kernel has beaten the statements' own. Needs the stream's
  /// lock.
  RecentCache<std::string, bool> verdicts_{256};
};

}  // namespace ebb::detail::gpu
