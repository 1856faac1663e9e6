// The table of passes.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

bool always(const PassContext& /*context*/) { return true; }

template <bool Passes::*own>
bool with_fusion(const PassContext& context) {
  return context.passes.fusion && context.passes.*own;
}

/// For passes that move a value to another buffer in order to save memory. A read goes without
/// them, since it keeps what it stores, and finds that by the buffer that it was lowered to.
template <bool Passes::*own>
bool in_backward(const PassContext& context) {
  return with_fusion<own>(context) && context.passes.placement && context.is_backward;
}

template <void (*pass)(LoweredGraph&)>
void alone(LoweredGraph& lowered, const PassContext& /*context*/) {
  pass(lowered);
}

constexpr Pass table[] = {
    {"eliminate_common_reductions", with_fusion<&Passes::common_subexpressions>,
     alone<eliminate_common_reductions>},
    {"elide_copies", with_fusion<&Passes::copy_elision>, alone<elide_copies>},
    {"split_programs", with_fusion<&Passes::program_splitting>, alone<split_programs>},
    {"form_loops", [](const PassContext& context) { return context.passes.loops; },
     [](LoweredGraph& lowered, const PassContext& context) {
       form_loops(lowered, with_fusion<&Passes::program_fusion>(context));
     }},
    {"legalize", always,
     [](LoweredGraph& lowered, const PassContext& context) {
       // The cast of a product's result may be read in slices too.
       const bool has_widened = legalize(lowered, context.devices, context.passes.narrow_kernels);
       if (has_widened && with_fusion<&Passes::program_splitting>(context)) split_programs(lowered);
     }},
    {"fuse_epilogues", with_fusion<&Passes::epilogues>, alone<fuse_epilogues>},
    {"postpone_small_steps", with_fusion<&Passes::reduction_fusion>, alone<postpone_small_steps>},
    {"fuse_programs", with_fusion<&Passes::program_fusion>,
     [](LoweredGraph& lowered, const PassContext& context) {
       fuse_programs(lowered,
                     context.passes.reduction_fusion ? context.devices : std::span<const Device>());
     }},
    {"duplicate_producers", in_backward<&Passes::producer_duplication>,
     [](LoweredGraph& lowered, const PassContext& context) {
       duplicate_producers(lowered, context.devices, context.passes.reduction_fusion);
     }},
    {"merge_siblings", with_fusion<&Passes::sibling_fusion>, alone<merge_siblings>},
    {"rematerialize", in_backward<&Passes::rematerialization>, alone<rematerialize>},
    {"form_chains", with_fusion<&Passes::chains>,
     [](LoweredGraph& lowered, const PassContext& context) {
       form_chains(lowered, context.devices, context.is_backward);
     }},
};

}  // namespace

std::span<const Pass> all_passes() { return table; }

}  // namespace ebb::detail
